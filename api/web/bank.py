"""The routes under `/v1/bank`, which search, export and import the bank."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, TypeAdapter
from starlette.concurrency import run_in_threadpool

from aoe.api.web.bodies import received_files
from aoe.api.web.files import BINARY, multipart_of
from aoe.api.web.paging import DEFAULT_LIMIT, Cursor, Limit
from aoe.api.web.problems import problems
from aoe.api.web.service import ServiceDependency
from aoe.api.work.banking import import_export
from aoe.api.work.cann_bank import export_for_cann, import_from_cann, is_for_cann
from aoe.errors import option_error
from aoe.knowledge_bank.exchange import line_of
from aoe.knowledge_bank.record import Name, Record
from aoe.knowledge_bank.store import Bank
from aoe.records.maintenance import KnownChips, describe, timing_of

router = APIRouter(prefix="/v1/bank", tags=["Bank"])

_JSON_LINES = "application/x-ndjson"
_ZIP = "application/zip"
_RECORDS_PER_READ = 500
_CHIP_NAME = r"^[^\x00]*$"
_IDENTITY = TypeAdapter(tuple[Name, Name, Name, Name])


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


class BankPage(BaseModel):
    records: list[BankEntry]
    total: int = Field(description="The whole bank's records, whatever the search.")
    next: str | None


class Imported(BaseModel):
    read: int
    stored: int = Field(description="The others were no better than the bank's, or left out.")
    left_out: list[str] | None = Field(None, description="For CANN's file: which lines, and why.")


@router.get("", responses=problems(422))
def list_records(
    service: ServiceDependency,
    q: Annotated[str, Query(max_length=200, description="Words that a record must all have.")] = "",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> BankPage:
    """Search the records by workload, chip, kind, method or key."""
    bank, words = service.store.bank, q.casefold().split()
    records, chips = _records_after(bank, _identity_in(cursor)), KnownChips()
    entries = ((record, _entry(record, chips)) for record in records)
    found = list(islice((pair for pair in entries if _has_all(pair[1], words)), limit + 1))
    last = found[limit - 1][0].identity if len(found) > limit else None
    return BankPage(
        records=[entry for _, entry in found[:limit]],
        total=bank.count(),
        next=None if last is None else json.dumps(last).encode().hex(),
    )


@router.get(
    "/export",
    response_class=Response,
    responses=problems(422, 429) | {200: {"content": {_JSON_LINES: {}, _ZIP: {}}}},
)
def export_bank(
    service: ServiceDependency,
    target: Annotated[str | None, Query(pattern=_CHIP_NAME, description="A chip's name.")] = None,
    format: Literal["aoe", "cann"] = "aoe",
    min_gain: Annotated[
        float | None,
        Query(gt=0, allow_inf_nan=False, description="For `cann`: the least gain to write."),
    ] = None,
) -> Response:
    """Export the bank as `aoe bank export` does: as sorted JSON Lines, or for CANN.

    CANN's files come as a zip archive of their folder. Its `README.txt` says what was left out.
    """
    if format == "cann":
        call = "the bank", export_for_cann, service.settings, target, min_gain
        headers = {"Content-Disposition": "attachment; filename=cann_bank.zip"}
        return Response(service.read_in_child(*call), headers=headers, media_type=_ZIP)
    if min_gain is not None:
        raise option_error("min_gain", "min_gain is for CANN's format. Add format=cann.")
    text = "".join(f"{line_of(record)}\n" for record in service.store.bank.records(target))
    headers = {"Content-Disposition": "attachment; filename=bank.jsonl"}
    return Response(text, headers=headers, media_type=_JSON_LINES)


_EXPORT_BODY = multipart_of(BINARY) | {"application/octet-stream": {"schema": BINARY}}


@router.post(
    "/import",
    responses=problems(413, 422, 429),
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
) -> Imported:
    """Import an export or one of CANN's files, given as the body or as the multipart field `file`.

    Each record's cost is computed again, and the better ones are kept. One bad line stops it all.
    """
    settings = service.settings
    async with received_files(request, service) as parts:
        if len(parts) > 1:
            raise option_error("file", "There are several files. Join them, or send one at a time.")
        path, name = parts[0].path, parts[0].name
        if await run_in_threadpool(is_for_cann, path, name):
            call = import_from_cann, settings, path, name, soc_version
            done = await run_in_threadpool(service.read_in_child, "CANN's file", *call)
            left_out = [f"line {finding.line}: {finding.reason}" for finding in done.left_out]
            return Imported(read=done.read, stored=done.stored, left_out=left_out)
        if soc_version is not None:
            raise option_error("soc_version", "soc_version is only for CANN's files. Drop it.")
        read, stored = await run_in_threadpool(
            service.read_in_child, "the export", import_export, settings, path
        )
    return Imported(read=read, stored=stored, left_out=None)


def _identity_in(cursor: str | None) -> tuple[str, ...] | None:
    try:
        return None if cursor is None else _IDENTITY.validate_json(bytes.fromhex(cursor))
    except ValueError:
        raise option_error("cursor", "Bad cursor: give the `next` of the last page.") from None


def _records_after(bank: Bank, after: tuple[str, ...] | None) -> Iterator[Record]:
    while records := bank.page(after, _RECORDS_PER_READ):
        yield from records
        after = records[-1].identity


def _entry(record: Record, chips: KnownChips) -> BankEntry:
    fields = record.model_dump(include={*BankEntry.model_fields} - {"workload"})
    workload = describe(record).encode(errors="replace").decode()
    return BankEntry(
        **fields,
        workload=workload,
        timing=timing_of(record),
        calibrated=chips.is_calibrated(record),
    )


def _has_all(entry: BankEntry, words: list[str]) -> bool:
    text = f"{entry.workload} {entry.target} {entry.kind} {entry.found_by}".casefold()
    # A short word would be in most keys by chance.
    return all(word in text or (len(word) >= 6 and entry.key.startswith(word)) for word in words)
