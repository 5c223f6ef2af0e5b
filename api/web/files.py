"""The routes under `/v1/files`, which store, list and delete uploads."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from aoe.api.errors import MediaTypeError
from aoe.api.store.files import StoredFile, single_file
from aoe.api.web.bodies import MULTIPART, media_type, received_files
from aoe.api.web.paging import DEFAULT_LIMIT, Cursor, Limit
from aoe.api.web.problems import problems
from aoe.api.web.service import Service, ServiceDependency
from aoe.api.work.unpacking import Part, gather, is_archive, plain_name, unpack
from aoe.errors import blaming_option

router = APIRouter(prefix="/v1/files", tags=["Files"])

BINARY = {"type": "string", "format": "binary"}


def multipart_of(file: dict[str, Any]) -> dict[str, Any]:
    """Return the OpenAPI content of a multipart body whose field `file` has this schema."""
    form = {"type": "object", "required": ["file"], "properties": {"file": file}}
    return {MULTIPART: {"schema": form}}


class File(BaseModel):
    id: str = Field(description="A hash of the contents; for one file, its SHA-256.")
    name: str
    size: int = Field(description="In bytes.")
    members: list[str] = Field(description="The paths of its files, if it has several.")


class FilePage(BaseModel):
    files: list[File]
    next: str | None


_UPLOAD_BODY = multipart_of({"type": "array", "items": BINARY, "minItems": 1})
_HELD = "It can be used, and is still being stored. A job that names it is accepted after that."
_PREFER = "With `respond-async`, the answer may come before the upload is stored."


@router.post(
    "",
    status_code=201,
    responses=problems(413, 415, 422, 429) | {202: {"model": File, "description": _HELD}},
    openapi_extra={"requestBody": {"required": True, "content": _UPLOAD_BODY}},
)
async def upload_file(
    request: Request,
    response: Response,
    service: ServiceDependency,
    prefer: Annotated[str, Header(description=_PREFER)] = "",
) -> File:
    """Upload a model or a side file.

    Send a model with external data as several files, or as one zip or tar archive.
    """
    if media_type(request) != MULTIPART:
        raise MediaTypeError("The body must be multipart, as `curl -F file=@model.onnx` sends it.")
    async with received_files(request, service) as parts:
        files, folder = service.store.files, parts[0].path.with_name("files")
        file = await run_in_threadpool(_unpacked, service, parts, folder)
        if "respond-async" in prefer and await run_in_threadpool(files.hold, file, folder):
            response.status_code = 202
        else:
            await run_in_threadpool(files.add, file, folder, is_upload=True)
    return _file_of(file)


@router.get("", responses=problems(422))
def list_files(
    service: ServiceDependency, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> FilePage:
    """List the uploads, in the order of their ids."""
    found = service.store.files.uploads(cursor or "", limit + 1)
    following = found[limit - 1].id if len(found) > limit else None
    return FilePage(files=list(map(_file_of, found[:limit])), next=following)


@router.get("/{id}", responses=problems(404, 422))
def get_file(service: ServiceDependency, id: str) -> File:
    """Show an upload's name, size and members."""
    return _file_of(service.store.files.get(id))


# Older versions of FastAPI take the postponed annotation `None` for a body.
@router.delete("/{id}", status_code=204, response_model=None, responses=problems(404, 409, 422))
def delete_file(service: ServiceDependency, id: str) -> None:
    """Delete an upload. This is refused while a job that has not succeeded names it."""
    service.store.jobs.wait_for_users_of(id)
    service.store.files.delete(id)


def _unpacked(service: Service, parts: list[Part], folder: Path) -> StoredFile:
    """Put a request's files into a new folder, as one upload."""
    first, settings = parts[0], service.settings
    name = plain_name(first.name)
    folder.mkdir()
    file: StoredFile
    with blaming_option("file"):
        if len(parts) > 1:
            file = gather(parts, folder, settings)
        elif is_archive(first.path):
            file = service.read_in_child(name, unpack, first, folder, settings)
        else:
            file = single_file(first.path.rename(folder / "file"), name, first.sha256)
    return file


def _file_of(file: StoredFile) -> File:
    members = [] if file.is_single else file.members
    return File(id=file.id, name=file.name, size=file.size, members=members)
