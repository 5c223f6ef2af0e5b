"""CANN's `*_runtime_kb.json` files, which have one JSON record on each line."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import IO, Any

from pydantic import ValidationError

from aoe.kernels.npu.cann.key import Key
from aoe.kernels.npu.cann.knowledge import FIELDS, Knowledge
from aoe.kernels.npu.cann.safety import Judgement
from aoe.kernels.npu.chip import Chip

OPERATOR = "MatMulV3"
_VERSION = 0
_REQUIRED = ("id", "info_dict", "knowledge", "op", "version")
_LONGEST_LINE = 1 << 20
_FILE_NAME = re.compile(r"(?P<chip>.+?)_\d+_AiCore_\w+_runtime_kb\.json")


@dataclass(frozen=True, slots=True)
class Line:
    """A line that is not blank, and as much of its record as could be read."""

    number: int
    text: bytes
    key: Key | None = None
    tiling: Knowledge | None = None
    flaw: Judgement | None = None
    """Why there is no tiling."""

    @property
    def is_malformed(self) -> bool:
        return self.flaw is not None and self.flaw.verdict == "unsafe"


def location(chip: Chip) -> PurePosixPath:
    """Return where CANN looks for the chip's records, under its TUNE_BANK_PATH."""
    name = f"{chip.name}_{chip.cores.count}_AiCore_{OPERATOR}_runtime_kb.json"
    return PurePosixPath(chip.name, "unified_bank", name)


def chip_in_name(file_name: str) -> str | None:
    """Return the chip that a file is for, if it has the name that CANN looks for."""
    found = _FILE_NAME.fullmatch(file_name)
    return found["chip"] if found else None


def line_of(key: Key, tiling: Knowledge) -> str:
    """Return a record as a line, without its line break."""
    values = key.id, key.model_dump(), asdict(tiling), OPERATOR, _VERSION
    record = dict(zip(_REQUIRED, values, strict=True))
    return json.dumps(record, sort_keys=True, separators=(",", ":"))


def read_lines(file: IO[bytes]) -> Iterator[Line]:
    """Yield each line that is not blank. Raises `ValueError` for a file in UTF-16."""
    for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
        if number == 1 and text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ValueError("it is in UTF-16, which CANN does not read. Save it as UTF-8")
        rest = text
        while len(rest) == _LONGEST_LINE and not rest.endswith(b"\n"):
            rest = file.readline(_LONGEST_LINE)
        if rest is not text:
            yield Line(number, b"", flaw=Judgement("unsafe", "it is too long to be a record"))
        elif content := text.removeprefix(codecs.BOM_UTF8).strip():
            yield _parse(number, content)


def tiling_from(fields: Any) -> Knowledge:
    """Return the tiling in a JSON object. Raises `ValueError`, which names the field at fault."""
    given = fields if isinstance(fields, dict) else {}
    if missing := [name for name in FIELDS if name not in given]:
        raise ValueError(f"its knowledge lacks {', '.join(missing)}")
    for name in FIELDS:
        if type(fields[name]) is not int or not 0 <= fields[name] < 2**32:
            raise ValueError(f"its {name} is not an unsigned 32-bit integer")
    return Knowledge(*(fields[name] for name in FIELDS))


def _parse(number: int, text: bytes) -> Line:
    def unsafe(reason: str) -> Line:
        return Line(number, text, flaw=Judgement("unsafe", reason))

    def unknown(reason: str, key: Key | None = None) -> Line:
        return Line(number, text, key, flaw=Judgement("unknown", reason))

    try:
        record = json.loads(text.decode())
    except (ValueError, RecursionError):
        return unsafe(
            "it is cut short, or is not JSON with one record a line; that stops CANN's loader"
        )
    if not isinstance(record, dict):
        return unsafe("it is not a JSON object")
    if missing := [name for name in _REQUIRED if name not in record]:
        return unsafe(f"it lacks {', '.join(missing)}")
    if record["op"] != OPERATOR:
        return unknown(f"its operator is {record['op']!r:.60}, and we know only {OPERATOR}")
    if type(record["id"]) is not int or type(record["version"]) is not int:
        return unsafe("its id or its version is not an integer")
    if record["version"] != _VERSION:
        return unknown(f"its version is {record['version']!r:.20}, and we know only {_VERSION}")
    try:
        key = Key.model_validate(record["info_dict"])
        tiling = tiling_from(record["knowledge"])
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, ["info_dict", *problem["loc"]]))
        return unsafe(f"bad {field} ({problem['msg'].lower()})")
    except ValueError as error:
        return unsafe(str(error))
    if extra := {*record["knowledge"], *record["info_dict"]} - {*FIELDS, *Key.model_fields}:
        return unknown(f"it has a field that we do not know, {min(extra)!r:.60}", key)
    return Line(number, text, key, tiling)
