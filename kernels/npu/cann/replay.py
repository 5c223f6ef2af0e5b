"""A table of trials that a device once ran, which can stand in for that device."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import isfinite
from typing import Any

from aoe.kernels.npu.cann.knowledge import FIELDS, ElementType, Knowledge, MatmulShape

PROTOCOL = 1

_TYPES: dict[str, ElementType] = {
    **dict.fromkeys(("fp16", "float16"), "float16"),
    **dict.fromkeys(("bf16", "bfloat16"), "bfloat16"),
    **dict.fromkeys(("fp32", "float32"), "float32"),
}
_SWITCHES = {"": False, "0": False, "false": False, "1": True, "true": True}
_HEADER = re.compile(r"(?im)^.*\bdtype\b.*$")
_TRAITS = ("trans_a", "trans_b", "bias", "a_fractal", "b_fractal")
_REQUIRED = ("m", "n", "k", "dtype", *FIELDS, "outcome", "us", "shape_untuned_us")


@dataclass
class Trials:
    """What a device did with one shape."""

    untuned_us: float
    times: dict[Knowledge, list[float]] = field(default_factory=dict)
    """The steady times of each tiling that gave correct numbers."""
    rejected: set[Knowledge] = field(default_factory=set)


def read_trials(text: str) -> dict[MatmulShape, Trials]:
    """Read a CSV table. Raises `ValueError`, which names the line or the columns at fault."""
    text = re.sub(r"\r\n?", "\n", text)
    if (header := _HEADER.search(text)) is None:
        raise ValueError("it has no header with the column dtype")
    title_lines = text.count("\n", 0, header.start())
    rows = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=header[0].count))
    filled = (row for row in rows if rows.line_num > title_lines and "".join(row).strip())
    table: dict[MatmulShape, Trials] = {}
    try:
        names = [name.strip().casefold() for name in next(filled, [])]
        if missing := [name for name in _REQUIRED if name.casefold() not in names]:
            raise ValueError(f"the header lacks {', '.join(missing)}")
        for row in filled:
            if len(row) != len(names):
                raise ValueError(f"it has {len(row)} cells, and the header has {len(names)}")
            _add(table, {n: cell.strip().casefold() for n, cell in zip(names, row, strict=True)})
    except KeyError as error:
        raise ValueError(f"line {rows.line_num}: {error} is no type or switch") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {rows.line_num}: {error}") from None
    return table


def _add(table: dict[MatmulShape, Trials], row: Mapping[str, str]) -> None:
    traits = {name: _SWITCHES[row.get(name, "")] for name in _TRAITS}
    shape = MatmulShape(int(row["m"]), int(row["n"]), int(row["k"]), _TYPES[row["dtype"]], **traits)
    trials = table.setdefault(shape, Trials(_microseconds(row["shape_untuned_us"])))
    tiling = Knowledge(*(int(row[name.casefold()]) for name in FIELDS))
    if row["outcome"] == "rejected":
        trials.rejected.add(tiling)
    elif row["outcome"] != "timed":
        raise ValueError(f"the outcome is '{row['outcome']}', not timed or rejected")
    elif _SWITCHES[row.get("steady", "1")]:
        trials.times.setdefault(tiling, []).append(_microseconds(row["us"]))


def _microseconds(cell: str) -> float:
    if not (isfinite(us := float(cell)) and us > 0):
        raise ValueError(f"{cell} is not a time")
    return us


def answer(table: Mapping[MatmulShape, Trials], request: Any) -> dict[str, Any]:
    """Answer one request of the runner's protocol. Raises `ValueError` if it is none."""
    try:
        if request["protocol"] != PROTOCOL:
            raise ValueError(f"it has protocol {request['protocol']}, not {PROTOCOL}")
        trials = table.get(MatmulShape(**request["shape"]))
        tiling = request["knowledge"] and Knowledge(**request["knowledge"])
        return {"protocol": PROTOCOL, **_recorded(trials, tiling)}
    except (KeyError, TypeError):
        raise ValueError("it has no protocol, shape or knowledge that can be read") from None


def _recorded(trials: Trials | None, tiling: Knowledge | None) -> dict[str, Any]:
    if trials is None:
        return {"error": "the table has no trial of this shape"}
    if tiling is None:
        # They are sorted, so that their order tells nothing of their outcomes.
        only = sorted(map(asdict, {*trials.times, *trials.rejected}), key=lambda t: [*t.values()])
        return {"correct": True, "us": [trials.untuned_us], "only": only}
    if tiling in trials.rejected:
        return {"correct": False}
    if tiling not in trials.times:
        return {"error": "the table has no steady time of this tiling"}
    return {"correct": True, "us": trials.times[tiling]}
