"""Records as JSON Lines, the form for exchange and review."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from pydantic import ValidationError

from aoe.knowledge_bank.errors import NotAnExportError, RecordError
from aoe.knowledge_bank.record import Record, canonical
from aoe.text import decode_blocks

FORMAT = 1
_DEVICE_FORMAT = 2
"""Only a device's records have it, so a release that knows none reads all other exports."""
MAX_LINE_CHARACTERS = 1_000_000
_BLOCK_BYTES = 4 * (MAX_LINE_CHARACTERS + 2)
"""More than a line may have, in any encoding."""
_LIKE_A_RECORD = re.compile(r'"format"\s*:\s*\d|^\W*"cost_us"')
_LINES_TO_RECOGNISE = 20


def line_of(record: Record) -> str:
    """Return a record as one line of an export."""
    version = _DEVICE_FORMAT if record.kind == "device" else FORMAT
    return canonical({"format": version, **record.model_dump()})


def read_lines(file: IO[bytes]) -> Iterator[tuple[int, Record]]:
    """Yield each record of an export with the number of its line.

    Raises `RecordError`, which names the line, or else `NotAnExportError`.
    """
    lines, has_records = _lines_of(file), False
    for number, line in enumerate(lines, 1):
        try:
            if len(line) > MAX_LINE_CHARACTERS:
                raise RecordError(f"it has over {MAX_LINE_CHARACTERS:,} characters")
            # Joined files have a byte order mark in the middle, and DOS tools add an end mark.
            if content := line.strip().strip("\ufeff\x1a"):
                yield number, _parse(content)
                has_records = True
        except RecordError as error:
            nearby = chain([line], islice(lines, _LINES_TO_RECOGNISE))
            if not (has_records or any(map(_LIKE_A_RECORD.search, nearby))):
                raise NotAnExportError("its lines are not records") from None
            raise RecordError(f"line {number}: {error}") from None


def _lines_of(file: IO[bytes]) -> Iterator[str]:
    newlines, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
    try:
        for text in decode_blocks(_blocks_up_to_an_endless_line(file)):
            *lines, rest = (rest + newlines.decode(text)).split("\n")
            yield from lines
            if len(rest) > MAX_LINE_CHARACTERS:
                break
    except ValueError as error:
        raise NotAnExportError(f"{error}, if it was one") from None
    yield rest


def _blocks_up_to_an_endless_line(file: IO[bytes]) -> Iterator[bytes]:
    """Read the file, but stop within a line that is too long, so that it cannot fill a disk."""
    while block := file.read(_BLOCK_BYTES):
        yield block
        if len(block) == _BLOCK_BYTES and b"\n" not in block and b"\r" not in block:
            break


def _parse(line: str) -> Record:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        raise RecordError("it is cut short, or is not JSON") from None
    version = fields.pop("format", None) if isinstance(fields, dict) else None
    is_of_a_device = version == _DEVICE_FORMAT and fields.get("kind") == "device"
    if type(version) is int and version > FORMAT and not is_of_a_device:
        raise RecordError(f"it has format {version}, which needs a newer aoe")
    if version != FORMAT and not is_of_a_device:
        raise RecordError(f'it is not a record with "format": {FORMAT}')
    try:
        return Record.model_validate(fields | {"checked": False})
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        raise RecordError(f"bad '{field}' ({problem['msg'].lower()})") from None
