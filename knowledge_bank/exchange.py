"""Records as JSON Lines, the form for exchange and review."""

import codecs
import io
import json
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from aoe.knowledge_bank.errors import RecordError
from aoe.knowledge_bank.record import Record, canonical

FORMAT = 1
MAX_LINE_CHARACTERS = 1_000_000


def line_of(record: Record) -> str:
    return canonical({"format": FORMAT, **record.model_dump()})


def read_lines(file: "io.BufferedReader[Any]") -> Iterator[tuple[int, Record]]:
    """Each record with the number of its line. Raises `RecordError`, which names the line."""
    # Windows PowerShell redirects output as UTF-16.
    is_wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8", errors="replace") as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
            # Joined files have a byte order mark in the middle, and DOS tools add an end mark.
            content = line.strip().strip("\ufeff\x1a")
            try:
                if len(line) == MAX_LINE_CHARACTERS:
                    raise RecordError(f"it has over {MAX_LINE_CHARACTERS:,} characters")
                if content:
                    yield number, _parse(content)
            except RecordError as error:
                raise RecordError(f"line {number}: {error}") from None


def _parse(line: str) -> Record:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        raise RecordError("it is cut short, or is not JSON") from None
    version = fields.pop("format", None) if isinstance(fields, dict) else None
    if type(version) is int and version > FORMAT:
        raise RecordError(f"it has format {version}, which needs a newer aoe")
    if version != FORMAT:
        raise RecordError(f'it is not a record with "format": {FORMAT}')
    try:
        return Record.model_validate(fields | {"checked": False})
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        raise RecordError(f"bad '{field}' ({problem['msg'].lower()})") from None
