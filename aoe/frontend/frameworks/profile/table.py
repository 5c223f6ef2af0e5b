"""Reads `kernel_details.csv` or `op_summary*.csv` as a stream, and adds up equal operators."""

from __future__ import annotations

import csv
import logging
import os
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import fsum, nan
from operator import itemgetter
from statistics import median
from typing import NamedTuple, TextIO

from aoe.errors import option_error
from aoe.text import open_text

MAX_OPERATORS = 200_000
"""The limit on distinct operators. Rows that repeat one cost 8 bytes each, and have no limit."""

_MAX_TITLE_LINES = 20
_MAX_LINE = 1 << 20
_ALIASES = {
    "opname": "name",
    "optype": "type",
    "tasktype": "acceleratorcore",
    "taskduration": "duration",
    "blocknum": "blockdim",
    "totalcycles": "aictotalcycles",
}
_SIGNATURE = (
    *("type", "acceleratorcore"),
    *(side + part for side in ("input", "output") for part in ("shapes", "datatypes", "formats")),
)
_US_PER_UNIT = {"": 1.0, "us": 1.0, "μs": 1.0, "ns": 1e-3, "ms": 1e3, "s": 1e6}
_CUBE_CORES = ("AI_CORE", "MIX_AIC")
_FIX = "Give the kernel_details.csv or op_summary*.csv that the profiler wrote."

_log = logging.getLogger("aoe")


class Operand(NamedTuple):
    shape: tuple[int, ...]
    type: str
    format: str


class Signature(NamedTuple):
    """What equal operators have in common, as the table writes it."""

    type: str
    core: str
    input_shapes: str
    input_types: str
    input_formats: str
    output_shapes: str
    output_types: str
    output_formats: str

    @property
    def is_communication(self) -> bool:
        return self.core.upper() in ("HCCL", "COMMUNICATION") or self.type.lower()[:4] == "hcom"

    @property
    def is_total(self) -> bool:
        """Whether it is a sum that someone added in a spreadsheet."""
        return self.type.lower() in ("", "total", "sum") and not any(self[1:])

    @property
    def is_on_a_cpu(self) -> bool:
        """Whether it ran on the chip's own processor or on the host, and not on an AI Core."""
        return "CPU" in self.core.upper()

    @property
    def inputs(self) -> list[Operand]:
        """Raises `ValueError` if the table does not give them."""
        return _operands(self.input_shapes, self.input_types, self.input_formats)

    @property
    def outputs(self) -> list[Operand]:
        return _operands(self.output_shapes, self.output_types, self.output_formats)


@dataclass(slots=True)
class Profiled:
    """All the runs of one operator at one set of shapes."""

    signature: Signature
    name: str
    """That of its first run."""
    line: int
    durations_us: array[float] = field(default_factory=lambda: array("d"))

    @property
    def total_us(self) -> float:
        return fsum(self.durations_us)

    @property
    def median_us(self) -> float:
        return median(self.durations_us)


class Device(NamedTuple):
    """What the rows show of the chip, which the table does not name."""

    cube_cores: int | None
    """The most that any operator ran on."""
    clock_mhz: int | None


class Table(NamedTuple):
    operators: list[Profiled]
    """The costliest first."""
    device: Device


class _Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]
    units: list[str]


def read_table(path: str) -> Table:
    """Read a profiler's table, whatever its delimiter and the order of its columns."""
    try:
        with open_text(os.path.expanduser(path)) as file:
            if (header := _find_header(file)) is None:
                raise ValueError("it has no header with an operator's type and its duration")
            return _summed(_lines(file), header)
    except OSError as error:
        message = f"Cannot read profile '{path}': {error.strerror}. Check the path."
        code = "E10410" if isinstance(error, FileNotFoundError) else "E19001"
        raise option_error("profile", message, code) from None
    except (ValueError, csv.Error) as error:
        message = f"profile {path} is not valid: {error}. {_FIX}"
        raise option_error("profile", message, "E19005") from None


def is_profile(path: str) -> bool:
    """Return whether a file starts as a profiler's table does. A pipe is left unread."""
    if not os.path.isfile(path := os.path.expanduser(path)):
        return False
    try:
        with open_text(path) as file:
            return _find_header(file) is not None
    except (OSError, ValueError, csv.Error):
        return False


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(_MAX_LINE):
        if len(line) == _MAX_LINE:
            raise ValueError(f"it has a line of over {_MAX_LINE:,} characters")
        yield line


def _find_header(file: TextIO) -> _Header | None:
    for number, line in enumerate(islice(_lines(file), _MAX_TITLE_LINES), 1):
        delimiter = max(",;\t", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter), [])
        parts = [unicodedata.normalize("NFKC", cell).lower().partition("(") for cell in cells]
        names = [re.sub(r"[^a-z0-9]", "", name) for name, _, _ in parts]
        columns = [_ALIASES.get(name, name) for name in names]
        if {"type", "duration"} <= set(columns):
            return _Header(number, delimiter, columns, [unit.strip(" )") for *_, unit in parts])
    return None


def _summed(lines: Iterator[str], header: _Header) -> Table:
    width = len(header.columns)

    def position(column: str) -> int:
        """A column that is absent reads the empty cell that is added to each row."""
        return header.columns.index(column) if column in header.columns else -1

    if (us_per_unit := _US_PER_UNIT.get(unit := header.units[position("duration")])) is None:
        raise ValueError(f"its durations are in '{unit[:20]}', which is not a unit of time")
    duration, name = position("duration"), position("name")
    signature_of = itemgetter(*map(position, _SIGNATURE))
    clocking_of = itemgetter(*map(position, ("blockdim", "aictotalcycles", "aicoretime")))
    by_cells: dict[tuple[str, ...], Profiled] = {}
    operators: dict[Signature, Profiled] = {}
    clockings, untimed, first_untimed = [], 0, 0
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    for row in rows:
        us = _number(row[duration], header.delimiter) if len(row) >= width else nan
        if not 0 <= us < 1e15:
            if any(map(str.strip, row)):
                untimed, first_untimed = untimed + 1, first_untimed or header.line + rows.line_num
            continue
        row.append("")
        if (operator := by_cells.get(cells := signature_of(row))) is None:
            if len(by_cells) == MAX_OPERATORS:
                raise ValueError(f"it has over {MAX_OPERATORS:,} distinct operators. Cut it short")
            signature = Signature(*(cell.strip(' \t"') for cell in cells))
            new = Profiled(signature, row[name].strip(), header.line + rows.line_num)
            operator = by_cells[cells] = operators.setdefault(signature, new)
            if signature.core.upper() in _CUBE_CORES:
                clockings.append([_number(cell, header.delimiter) for cell in clocking_of(row)])
        operator.durations_us.append(us * us_per_unit)
    for signature in [each for each in operators if each.is_total]:
        line = operators.pop(signature).line
        _log.warning("Line %d of the profile names no operator, and is left out as a total.", line)
    if not any(each.total_us for each in operators.values()):
        raise ValueError("no row has a duration")
    if untimed:
        _log.warning(
            "%d row(s) of the profile are cut short or have no duration, and are left out. The "
            "first is line %d.",
            untimed,
            first_untimed,
        )
    return Table(sorted(operators.values(), key=lambda each: -each.total_us), _device(clockings))


def _number(cell: str, delimiter: str) -> float:
    """Return a cell's number, or NaN. A lone comma is decimal unless commas divide the file."""
    if cell.count(".") > 1 or (
        cell.rfind(",") > cell.rfind(".") and (delimiter != "," or "." in cell)
    ):
        cell = cell.replace(".", "").replace(",", ".")
    try:
        return float("".join(cell.replace(",", "").split()))
    except ValueError:
        return nan


def _device(clockings: Sequence[Sequence[float]]) -> Device:
    """Work out the chip from rows of a block count, those blocks' cycles, and their time."""
    cores = max((int(blocks) for blocks, _, _ in clockings if 0 < blocks < 2**16), default=None)
    clocks = Counter(
        10 * round(mhz / 10)
        for blocks, cycles, us in clockings
        if blocks * us > 0 and 0 < (mhz := cycles / blocks / us) < 1e5
    )
    return Device(cores, clocks.most_common(1)[0][0] if clocks else None)


def _operands(shapes: str, types: str, formats: str) -> list[Operand]:
    if types.upper() in ("", "N/A") or shapes.upper() == "N/A":
        raise ValueError("the table does not give its operands")
    if not re.fullmatch(r"[\d,; ]*", shapes, re.ASCII):
        raise ValueError("its shapes are not lists of sizes")
    kinds = [each.strip() for each in types.upper().split(";")]
    sizes, layouts = (each.split(";") + [""] * len(kinds) for each in (shapes, formats.upper()))
    return [
        Operand(
            tuple(int(size) for size in re.findall(r"\d+", shape)),
            kind.removeprefix("DT_"),
            layout.strip().removeprefix("FORMAT_").partition(":")[0] or "ND",
        )
        for shape, kind, layout in zip(sizes, kinds, layouts, strict=False)
        if kind != "DT_UNDEFINED"
    ]
