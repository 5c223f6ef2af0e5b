"""The reader of a CSV file of whole-model measurements."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass

from aoe.kernels.ir.formats import Shape
from aoe.options.side_files.text import reading

MAX_ROWS = 2000

_MICROSECONDS: dict[str, Callable[[float, int], float]] = {
    "fps": lambda value, batch: 1e6 * batch / value,
    "fps_card_x4": lambda value, batch: 4e6 * batch / value,
    "ms": lambda value, _: 1e3 * value,
    "us": lambda value, _: value,
}
_REQUIRED = ("model", "batch", "value", "unit")
_HEADER = re.compile("(?im)^" + "".join(rf"(?=.*\b{name}\b)" for name in _REQUIRED) + ".*")
_FIX = (
    f"It needs the columns {', '.join(_REQUIRED)}, with a unit of {', '.join(_MICROSECONDS)}; "
    "or give a table that the profiler wrote."
)


@dataclass(frozen=True, slots=True)
class Measurement:
    """One row of the file: a model's time on a real chip."""

    line: int
    model: str
    batch: int
    sample_shape: Shape
    """The input's sizes after the batch. It is empty where the model fixes them."""
    us: float
    """The time of one inference of the whole batch."""
    chip: str = ""
    precision: str = "fp16"
    is_tuned: bool = False
    notes: frozenset[str] = frozenset()

    def is_of(self, chip: str) -> bool:
        """Return whether the row applies to a chip.

        A row that names no chip applies to any, and one that names no variant applies to each.
        """
        own = self.chip.lower()
        return not own or bool(re.fullmatch(rf"{re.escape(own)}((?<=\D)\d)?", chip.lower()))


def read_measurements(path: str) -> list[Measurement]:
    """Read the rows of a CSV file, whatever its delimiter, and skip any title above its header."""
    with reading("the measurements", path, _FIX) as text:
        header = _HEADER.search(text)
        delimiter = max(",;\t", key=(header[0] if header else text).count)
        title_lines = text.count("\n", 0, header.start()) if header else 0
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num}: {error}") from None
        lines = [(line, cells) for line, cells in lines if line > title_lines]
        if not 1 < len(lines) <= MAX_ROWS + 1:
            raise ValueError(f"it must have a header, and 1 to {MAX_ROWS} rows")
        columns = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in lines[0][1]]
        if missing := [column for column in _REQUIRED if column not in columns]:
            raise ValueError(f"it has no column '{missing[0]}'")
        if twice := [column for column in columns if column and columns.count(column) > 1]:
            raise ValueError(f"it has the column '{twice[0]}' twice")
        return [_measurement(line, columns, cells) for line, cells in lines[1:]]


def _measurement(line: int, columns: list[str], cells: list[str]) -> Measurement:
    row = dict.fromkeys(columns, "") | dict(zip(columns, map(str.strip, cells), strict=False))

    def checked(column: str, pattern: str, expected: str) -> str:
        if not re.fullmatch(pattern, text := row.get(column, ""), re.IGNORECASE | re.ASCII):
            raise ValueError(f"line {line}: {column} is '{text[:40]}', not {expected}")
        return text.lower()

    if "".join(cells[len(columns) :]).strip():
        raise ValueError(f"line {line} has more cells than the header; quote those with a comma")
    checked("model", r".+", "a name")
    batch = int(float(checked("batch", r"0*[1-9]\d{0,5}(\.0*)?", "a whole number from 1 up")))
    value = float(checked("value", r"(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", "a number such as 12.5"))
    if not 1e-9 < value < 1e12:
        raise ValueError(f"line {line}: value is {value:g}, which no chip gives")
    unit = checked("unit", "|".join(_MICROSECONDS), "a known unit")
    shape = checked("input_shape", r"((seq)?\d{1,9}( *x *\d{1,9})*)?", "like 3x224x224 or seq128")
    return Measurement(
        line=line,
        model=row["model"],
        batch=batch,
        sample_shape=tuple(map(int, re.findall(r"\d+", shape))),
        us=_MICROSECONDS[unit](value, batch),
        chip=row.get("chip", ""),
        precision=row.get("precision", "").lower() or "fp16",
        is_tuned=row.get("tuned_with_aoe", "").lower() in ("yes", "true", "1"),
        notes=frozenset(note.strip() for note in re.split("[;,]", row.get("notes", "").lower())),
    )
