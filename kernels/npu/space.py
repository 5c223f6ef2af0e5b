"""Listing, checking and completing the schedules of one workload."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from aoe.kernels import tables
from aoe.kernels.counting import Count, balanced, snap
from aoe.kernels.errors import EmptySpaceError, IllegalScheduleError
from aoe.kernels.formats import Array
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.program import Program
from aoe.kernels.npu.tiling import Loops, Tiling, Wishes
from aoe.kernels.target import Column, Schedule, Table

T = TypeVar("T", bound=Tiling)

ONE_OR_TWO = np.array([1.0, 2.0])
_LADDER = np.array(sorted({round(1.12**step) for step in range(120)}), np.float64)
"""Every size up to 10, then steps of an eighth."""
_LARGEST_KNOB = 1 << 40


def tile_sizes(extent: Count, unit: int, limit: float, *, uneven: bool) -> Array:
    """A row of sizes for each extent. Sizes that leave a short last tile come with `uneven`."""
    extent = np.reshape(extent, (-1, 1))
    steps = np.searchsorted(_LADDER, min(limit, extent.max()) / unit)
    wishes = np.minimum(_LADDER[: steps + 1] * unit, limit)
    even = balanced(extent, wishes, unit)
    return np.hstack([even, snap(wishes, extent, unit)]) if uneven else np.asarray(even)


class TiledSpace(ABC, Generic[T]):
    levels: Sequence[Sequence[str]]
    """The first level holds the splits."""

    def __init__(self, loops: Loops, costs: Costs) -> None:
        self._loops, self._costs = loops, costs

    @abstractmethod
    def settle(self, wishes: Wishes) -> T: ...

    @abstractmethod
    def lower(self, schedule: Schedule) -> Program:
        """Raises `IllegalScheduleError`."""

    @abstractmethod
    def estimate(self, table: Table) -> Column: ...

    @abstractmethod
    def _options(self, knob: str, parents: T, *, uneven: bool) -> Array: ...

    @abstractmethod
    def _burden(self, splits: Table) -> Count:
        """The default rule takes the split that gives a core the least of this."""

    def _plausible(self, knobs: Sequence[str], wishes: Table) -> Count:
        """A quick test that spares the full one."""
        return True

    @cached_property
    def _least(self) -> Schedule:
        """Wishes that need the least memory."""
        return {knob: 0 for level in self.levels[1:] for knob in level}

    def default(self) -> Schedule:
        return dict(self._default)

    @cached_property
    def _default(self) -> Schedule:
        splits = self._loops.all_splits
        chosen = tables.schedule_at(splits, int(np.argmin(self._burden(splits)))) if splits else {}
        # Where the rule overflows a memory, give up its choices from the last level backwards.
        for level in range(len(self.levels), 0, -1):
            tiling = self.settle({**chosen, **dict.fromkeys(self._knobs_from(level), 0)})
            if (fault := self._excess(tiling)) is None:
                return {knob: int(value) for knob, value in tiling.knobs.items()}
        raise EmptySpaceError(f"its smallest tile {fault}. Use a chip with more of that memory.")

    def _knobs_from(self, level: int) -> list[str]:
        return [knob for knobs in self.levels[level:] for knob in knobs]

    def check(self, schedule: Schedule) -> None:
        self._checked(schedule)

    def _checked(self, schedule: Schedule) -> T:
        knobs = self._knobs_from(0)
        if set(schedule) != set(knobs):
            raise IllegalScheduleError(f"the knobs must be {', '.join(knobs)}")
        if not all(type(v) is int and 0 <= v < _LARGEST_KNOB for v in schedule.values()):
            raise IllegalScheduleError("each knob must be a whole number, from 0 up")
        tiling = self.settle(schedule)
        for knob, value in tiling.knobs.items():
            if value != schedule[knob]:
                raise IllegalScheduleError(f"{knob} cannot be {schedule[knob]}; it can be {value}")
        if (fault := self._excess(tiling)) is not None:
            raise IllegalScheduleError(f"it {fault}")
        return tiling

    def _limits(self, tiling: T) -> list[tuple[str, Count, int]]:
        capacity = self._costs.chip.capacity
        memories = [(f"bytes of {m}", used, capacity(m)) for m, used in tiling.memory.items()]
        return [("cores", tiling.cores, self._loops.cores), *memories]

    def _excess(self, tiling: T) -> str | None:
        for what, needed, available in self._limits(tiling):
            if needed > available:
                return f"needs {int(needed)} {what}, and the chip has {available}"
        return None

    def expand(self, level: int, parents: Table) -> Table:
        if not self.levels[level]:
            return parents
        wishes = self._loops.all_splits
        if level:
            varied = self._varied(parents, self.settle(parents), self.levels[level], uneven=False)
            wishes = {knob: varied[knob] for knobs in self.levels[: level + 1] for knob in knobs}
        rows = self._legal(wishes)
        if tables.length(rows) < tables.length(parents):
            rows = tables.stack([rows, self._legal(wishes, self._least)])
        return rows

    def neighbours(self, schedule: Schedule) -> Table:
        parent = tables.table_of([schedule])
        tiling = self.settle(schedule)
        varied = [self._varied(parent, tiling, knobs, uneven=True) for knobs in self._moves()]
        if splits := self._loops.all_splits:
            varied.append(tables.select(parent, np.zeros(tables.length(splits), int)) | splits)
        return self._legal(tables.stack(varied))

    def _moves(self) -> Sequence[Sequence[str]]:
        """The groups of knobs that change together in a step to a neighbour."""
        return self.levels[1:]

    def _varied(self, parents: Table, tiling: T, knobs: Sequence[str], *, uneven: bool) -> Table:
        """Each parent with every combination of options for these knobs."""
        options = {knob: self._options(knob, tiling, uneven=uneven) for knob in knobs}
        rows, chosen = tables.cross(tables.length(parents), options)
        wishes = tables.select(parents, rows) | chosen
        return tables.select(wishes, np.broadcast_to(self._plausible(knobs, wishes), len(rows)))

    def _legal(self, wishes: Table, others: Wishes | None = None) -> Table:
        tiling = self.settle({**(others or {}), **wishes})
        fits = np.ones(tables.length(wishes), bool)
        for _, needed, available in self._limits(tiling):
            fits &= needed <= available
        rows = np.flatnonzero(fits)
        return {
            knob: value[rows] if np.ndim(value) else np.full(len(rows), float(value))
            for knob, value in tiling.knobs.items()
        }
