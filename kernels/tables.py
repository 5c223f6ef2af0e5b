"""Tables of schedules: a column for each knob, a row for each schedule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from aoe.kernels.ir.formats import Array
from aoe.kernels.space import ESTIMATE, Column, Schedule, Table


def table_of(schedules: Sequence[Schedule]) -> Table:
    """Build a table with a row for each schedule."""
    return {name: np.array([s[name] for s in schedules], np.float64) for name in schedules[0]}


def schedule_at(table: Table, row: int) -> Schedule:
    """Return one row as a schedule, without its estimate."""
    return {name: int(column[row]) for name, column in table.items() if name != ESTIMATE}


def length(table: Table) -> int:
    """Count the table's rows."""
    return len(next(iter(table.values())))


def select(table: Table, rows: Any) -> Table:
    """Return the rows that a mask, a slice or an array of indices picks."""
    if isinstance(rows, np.ndarray) and rows.dtype == bool:
        [rows] = rows.nonzero()  # Once, and not for each column.
    return {name: column[rows] for name, column in table.items()}


def stack(tables: Sequence[Table]) -> Table:
    """Join tables that have the same columns, one below another."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def fingerprints(table: Table, names: Iterable[str]) -> Column:
    """Return a number for each row, which is equal for rows that agree on these knobs."""
    total = np.zeros(length(table))
    for position, name in enumerate(names):
        total += table[name] * (position + 2) ** (1 / np.e)
    return total


def cross(count: int, options: Mapping[str, Array]) -> tuple[Array, Table]:
    """Combine the knobs' options in every way, for each of `count` rows.

    Return the row that each combination belongs to, and the combinations. A knob's options are one
    list, or a list for each row. Repeats in a list count once.
    """
    rows = np.arange(count)
    chosen: Table = {}
    for name, values in options.items():
        ordered = np.empty((count, values.shape[-1]))
        ordered[:] = np.sort(values)
        is_new = np.ones(ordered.shape, bool)
        is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
        kept, position = is_new[rows].nonzero()
        rows = rows[kept]
        chosen = select(chosen, kept) | {name: ordered[rows, position]}
    return rows, chosen
