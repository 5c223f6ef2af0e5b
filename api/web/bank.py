"""The routes under `/v1/bank`, which search, export and import the bank."""

from __future__ import annotations

import json
from contextlib import AsyncExitStack
from itertools import chain
from typing import Annotated, Literal

from anyio import from_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, TypeAdapter
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from aoe.api.errors import NotFoundError
from aoe.api.store.log import storable
from aoe.api.web.bank_import import JSON_LINES, BankImport, Imported, ProgressResponse
from aoe.api.web.bodies import received_files
from aoe.api.web.files import BINARY, multipart_of
from aoe.api.web.paging import DEFAULT_LIMIT, Cursor, Limit
from aoe.api.web.problems import problems
from aoe.api.web.service import ServiceDependency
from aoe.api.work.cann_bank import export_for_cann
from aoe.errors import option_error
from aoe.knowledge_bank.exchange import line_of
from aoe.knowledge_bank.index import Layer, layers_of, searchable
from aoe.knowledge_bank.record import Identity, Kind, Name, Record
from aoe.knowledge_bank.rows import batches
from aoe.records.catalog import find_by_words
from aoe.records.maintenance import KnownChips, describe, timing_of

router = APIRouter(prefix="/v1/bank", tags=["Bank"])

_ZIP = "application/zip"
_LAYERS_SHOWN = 3
_PRESETS = KnownChips()
_CHIP_NAME = r"^[^\x00]*$"
_IDENTITY = TypeAdapter(tuple[Name, Name, Name, Name])


class BankLayer(BaseModel):
    name: str
    type: str


class BankEntry(BaseModel):
    key: str
    kind: str
    target: str
    workload: str
    timing: str
    calibrated: bool
    cost_us: float
    default_us: float
    found_by: str
    layers: list[BankLayer] = Field(
        description="Some layers that it has served in tunes, first those that the search names."
    )
    layer_count: int


class BankPage(BaseModel):
    records: list[BankEntry]
    total: int = Field(description="The whole bank's records, whatever the search.")
    next: str | None


@router.get("", responses=problems(422))
def list_records(
    request: Request,
    service: ServiceDependency,
    q: Annotated[str, Query(max_length=200, description="Words that a record must all have.")] = "",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> BankPage:
    """Search the records by layer, operator, shape, chip, kind, method or key."""

    def stop_if_abandoned() -> None:
        if from_thread.run(request.is_disconnected):
            raise ClientDisconnect

    bank = service.store.bank
    found = find_by_words(bank, q, _identity_in(cursor), limit + 1, stop_if_abandoned)
    shown, has_more = found[:limit], len(found) > limit
    layers = layers_of(bank, [record.identity for record in shown])
    return BankPage(
        records=[_entry(record, layers.get(record.identity, []), q) for record in shown],
        total=bank.count(),
        next=json.dumps(shown[-1].identity).encode().hex() if has_more else None,
    )


@router.get(
    "/export",
    response_class=Response,
    responses=problems(422, 429) | {200: {"content": {JSON_LINES: {}, _ZIP: {}}}},
)
def export_bank(
    service: ServiceDependency,
    target: Annotated[str | None, Query(pattern=_CHIP_NAME, description="A chip's name.")] = None,
    format: Literal["aoe", "cann"] = "aoe",
    min_gain: Annotated[
        float | None,
        Query(gt=0, allow_inf_nan=False, description="For `cann`: the least gain to write."),
    ] = None,
    kind: Annotated[Kind | None, Query(description="For a look-up.")] = None,
    structure: Annotated[Name | None, Query(description="For a look-up.")] = None,
    key: Annotated[list[Name] | None, Query(description="Keys to look up.")] = None,
    family: Annotated[list[Name] | None, Query(description="Groups' last steps.")] = None,
) -> Response:
    """Export the bank as `aoe bank export` does: as sorted JSON Lines, or for CANN.

    CANN's files come as a zip archive of their folder. Its `README.txt` says what was left out.

    A compile on another machine looks up only what it needs. It gives `target`, `kind` and
    `structure`, and one or more of `key` or of `family`.
    """
    bank, found = service.store.bank, None
    if kind or structure or key or family:
        if not (kind and target and structure and format == "aoe" and bool(key) != bool(family)):
            needs = "target, kind, structure, and either key or family, in our own format"
            raise option_error("key", f"A look-up needs {needs}.")
        scope = kind, target, structure
        found = (
            bank.in_families(*scope, family) if family else [*bank.find(*scope, key or ()).values()]
        )
    if format == "cann":
        call = "the bank", export_for_cann, service.settings, target, min_gain
        headers = {"Content-Disposition": "attachment; filename=cann_bank.zip"}
        return Response(service.read_in_child(*call), headers=headers, media_type=_ZIP)
    if min_gain is not None:
        raise option_error("min_gain", "min_gain is for CANN's format. Add format=cann.")
    records = batches(bank.scan(target) if found is None else found)
    pieces = ("".join(f"{line_of(record)}\n" for record in batch) for batch in records)
    first = next(pieces, "")  # A bank that cannot be read is refused before the answer starts.
    headers = {"Content-Disposition": "attachment; filename=bank.jsonl"}
    return StreamingResponse(chain([first], pieces), headers=headers, media_type=JSON_LINES)


_EXPORT_BODY = multipart_of(BINARY) | {"application/octet-stream": {"schema": BINARY}}


@router.post(
    "/import",
    responses=problems(413, 422, 429) | {200: {"content": {JSON_LINES: {}}}},
    response_model=Imported,
    response_model_exclude_none=True,
    openapi_extra={"requestBody": {"content": _EXPORT_BODY}},
)
async def import_bank(
    request: Request,
    service: ServiceDependency,
    soc_version: Annotated[
        str | None,
        Query(description="The preset that CANN's file is for, if its name does not say."),
    ] = None,
    progress: Annotated[
        bool, Query(description="Answer with lines of progress, and cancel if the client leaves.")
    ] = False,
) -> Imported | Response:
    """Import an export or one of CANN's files, given as the body or as the multipart field `file`.

    Each record's cost is computed again, and the better ones are kept. One bad line stops it all.

    With `progress`, each line of the answer has a `stage`. `checking`, `storing` and `indexing`
    come with `done` and `total`. The last is `done`, with the result and its `warnings`,
    `failed`, with a `detail`, or `cancelled`. The header `Import-Id` names it for a cancel.
    Closing the connection also cancels it, unless it has begun to store.
    """
    async with AsyncExitStack() as upload:
        parts = await upload.enter_async_context(received_files(request, service))
        if len(parts) > 1:
            raise option_error("file", "There are several files. Join them, or send one at a time.")
        task = await run_in_threadpool(BankImport, service, parts[0], soc_version)
        if progress:
            return ProgressResponse(service, task, upload.pop_all())
        return await run_in_threadpool(task.run)


@router.post("/import/{id}/cancel", status_code=204, response_model=None, responses=problems(404))
def cancel_import(service: ServiceDependency, id: str) -> None:
    """Ask an import to stop.

    Its last line is `cancelled` if nothing was stored, and `done` if this came too late.
    """
    if (request := service.import_cancels.get(id)) is None:
        raise NotFoundError("No such import is running here. Its last line says how it ended.")
    request.set()


def _identity_in(cursor: str | None) -> Identity | None:
    try:
        return None if cursor is None else _IDENTITY.validate_json(bytes.fromhex(cursor))
    except ValueError:
        raise option_error("cursor", "Bad cursor: give the `next` of the last page.") from None


def _entry(record: Record, layers: list[Layer], query: str) -> BankEntry:
    words = searchable(query).split()
    named_first = sorted(
        layers, key=lambda layer: -sum(word in searchable(" ".join(layer)) for word in words)
    )
    return BankEntry(
        **record.model_dump(include={*BankEntry.model_fields} - {"workload"}),
        workload=storable(describe(record)),
        timing=timing_of(record),
        calibrated=_PRESETS.is_calibrated(record),
        layers=[
            BankLayer(name=storable(layer.name), type=storable(layer.type))
            for layer in named_first[:_LAYERS_SHOWN]
        ],
        layer_count=len(layers),
    )
