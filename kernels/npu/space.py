"""Lists, checks and completes the schedules of one workload."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Generic, Self, TypeVar

import numpy as np

from aoe.kernels import tables
from aoe.kernels.errors import EmptySpaceError, IllegalScheduleError
from aoe.kernels.ir.counting import Condition, Quantity, balanced, snap
from aoe.kernels.ir.formats import Array
from aoe.kernels.npu.access import Extents
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.program import Program
from aoe.kernels.npu.tiling import Loops, PartialSchedule, Tiling
from aoe.kernels.space import ESTIMATE, Column, Schedule, Table

T = TypeVar("T", bound=Tiling)

ONE_OR_TWO = np.array([1.0, 2.0])
_LADDER = np.array(sorted({round(1.12**step) for step in range(120)}), np.float64)
"""The tile sizes to try, in units: every size up to 10, then steps of an eighth."""
_ENOUGH_ROWS = 256
_LARGEST_KNOB = 1 << 40


def tile_sizes(extent: Quantity, unit: int, limit: float) -> Array:
    """Return a row of sizes for each extent: each step of the ladder, as is and evened out."""
    if (extent := np.atleast_2d(extent)).size == 1:
        return _sizes_of_one(extent.item(), unit, limit)
    return _sizes_of_each(extent, unit, limit)


@lru_cache(1024)
def _sizes_of_one(extent: float, unit: int, limit: float) -> Array:
    """A climb asks for the same few extents again and again."""
    sizes = _sizes_of_each(np.array([[extent]]), unit, limit)
    sizes.flags.writeable = False
    return sizes


def _sizes_of_each(extent: Array, unit: int, limit: float) -> Array:
    steps = np.searchsorted(_LADDER, min(limit, extent.max()) / unit)
    sizes = np.minimum(_LADDER[: steps + 1] * unit, limit)
    return np.hstack([balanced(extent, sizes, unit), snap(sizes, extent, unit)])


class TiledSpace(ABC, Generic[T]):
    """What the spaces of cube and vector kernels share. It implements the Space role."""

    levels: Sequence[Sequence[str]]
    """The first level holds the splits."""
    _optional_knobs: frozenset[str] = frozenset()

    def __init__(self, loops: Loops, costs: Costs) -> None:
        self._loops, self.costs = loops, costs

    @abstractmethod
    def legalize(self, partial: PartialSchedule) -> T:
        """Complete a partial schedule, and clamp each knob to a legal value."""

    @abstractmethod
    def lower(self, schedule: Schedule) -> Program:
        """Return the schedule's tile program. Raises `IllegalScheduleError`."""

    @abstractmethod
    def estimate_with(self, costs: Costs, tiling: T) -> Quantity:
        """Estimate microseconds. The tiling may be a table, or the chip's figures columns."""

    @abstractmethod
    def _options(self, knob: str, parents: Table, block: Extents) -> Array:
        """Return a knob's values: one list, or a row of them for each parent.

        The columns of `parents` and `block` have the shape [n, 1].
        """

    @abstractmethod
    def _rough_cost(self, splits: Table) -> Quantity:
        """Return a core's load under each split. The default rule takes the least."""

    def _refine_default(self, splits: Schedule) -> Schedule:
        """Add any knobs that the default rule can choose better once the split is known."""
        return splits

    def _may_fit(self, knobs: Sequence[str], partial: Table) -> Condition:
        """Rule out rows by a quick test, which spares legalizing them."""
        return True

    @cached_property
    def _splits(self) -> Table:
        return self._loops.one_wave

    def widened(self) -> Self:
        return self

    def adapted(self, schedule: Schedule) -> Table:
        partial = dict.fromkeys(self.levels[0], 0)
        partial |= {knob: schedule[knob] for knob in self._knobs_from(0) if knob in schedule}
        return self._legal_rows(tables.table_of([partial or self._default]))[0]

    def default(self) -> Schedule:
        return dict(self._default)

    @cached_property
    def _default(self) -> Schedule:
        return self._by_rule()

    def _by_rule(self) -> Schedule:
        """Return the default schedule. Raises `EmptySpaceError` if none is legal."""
        splits = self._loops.one_wave
        chosen = (
            tables.schedule_at(splits, int(np.argmin(self._rough_cost(splits)))) if splits else {}
        )
        chosen = self._refine_default(chosen)
        # Where the rule overflows a memory, give up its choices from the last level backwards.
        for level in range(len(self.levels), 0, -1):
            tiling = self.legalize({**chosen, **dict.fromkeys(self._knobs_from(level), 0)})
            if (fault := self._exceeded_limit(tiling)) is None:
                return {knob: int(value) for knob, value in tiling.knobs.items()}
        raise EmptySpaceError(f"its smallest tile {fault}. Use a chip with more of that memory.")

    def smallest_fits(self) -> bool:
        """Return whether the smallest tile fits on one core. If it does, there is a default."""
        return self._exceeded_limit(self.legalize(dict.fromkeys(self._knobs_from(0), 0))) is None

    def _knobs_from(self, level: int) -> list[str]:
        return [knob for knobs in self.levels[level:] for knob in knobs]

    def check(self, schedule: Schedule) -> None:
        self._checked(schedule)

    def _checked(self, schedule: Schedule) -> T:
        """Return the schedule's tiling. Raises `IllegalScheduleError`."""
        knobs = self._knobs_from(0)
        if set(schedule) - self._optional_knobs != set(knobs) - self._optional_knobs:
            raise IllegalScheduleError(f"the knobs must be {', '.join(knobs)}")
        if not all(type(v) is int and 0 <= v < _LARGEST_KNOB for v in schedule.values()):
            raise IllegalScheduleError("each knob must be a whole number, from 0 up")
        tiling = self.legalize(schedule)
        for knob, value in tiling.knobs.items():
            if value != schedule[knob]:
                raise IllegalScheduleError(f"{knob} cannot be {schedule[knob]}; it can be {value}")
        if (fault := self._exceeded_limit(tiling)) is not None:
            raise IllegalScheduleError(f"it {fault}")
        return tiling

    def _limits(self, tiling: T) -> list[tuple[str, Quantity, int]]:
        """Return each resource's name, how much the tiling needs, and how much there is."""
        capacity = self.costs.chip.capacity
        memories = [(f"bytes of {m}", used, capacity(m)) for m, used in tiling.memory.items()]
        grid = tiling.grid
        cores, waves = (
            ("cores", grid.cores, self._loops.cores),
            ("waves", grid.waves, tiling.max_waves),
        )
        return [cores, waves, *memories]

    def _exceeded_limit(self, tiling: T) -> str | None:
        """Describe the first resource of which a schedule needs too much, if there is one."""
        for what, needed, available in self._limits(tiling):
            if needed > available:
                return f"needs {int(needed)} {what}, and the chip has {available}"
        return None

    def estimate(self, table: Table) -> Column:
        return np.broadcast_to(
            self.estimate_with(self.costs, self.legalize(table)), tables.length(table)
        )

    def expand(self, level: int, parents: Table) -> Table:
        if not self.levels[level]:
            return self._legal_rows(tables.table_of([self._default]))[0]
        partial = self._varied(parents, [self.levels[level]])[0] if level else self._splits
        partial = {knob: partial[knob] for knobs in self.levels[: level + 1] for knob in knobs}
        rows, too_large = self._legal_rows(partial)
        later = self._knobs_from(level + 1)
        if not later or not too_large.any() or tables.length(rows) > _ENOUGH_ROWS:
            return rows
        # The default rule may overflow a memory where the smallest choices would not.
        smallest, _ = self._legal_rows(tables.select(partial, too_large), dict.fromkeys(later, 0))
        return tables.stack([rows, smallest])

    def neighbours(self, schedule: Schedule) -> Table:
        parent = tables.table_of([schedule])
        varied = [parent, *self._varied(parent, self._moves())]
        if splits := self._splits:
            varied.append(tables.select(parent, np.zeros(tables.length(splits), int)) | splits)
        return self._legal_rows(tables.stack(varied))[0]

    def _moves(self) -> Sequence[Sequence[str]]:
        """Return the groups of knobs that change together in a step to a neighbour."""
        return self.levels[1:]

    def _varied(self, parents: Table, moves: Sequence[Sequence[str]]) -> list[Table]:
        """For each group of knobs, combine each parent with every combination of their options."""
        upright = {knob: column[:, None] for knob, column in parents.items()}
        block = Tiling(self._loops, upright).block
        options = {knob: self._options(knob, upright, block) for knob in set().union(*moves)}
        varied = []
        for knobs in moves:
            rows, chosen = tables.cross(tables.length(parents), {k: options[k] for k in knobs})
            fits = self._may_fit(knobs, partial := tables.select(parents, rows) | chosen)
            varied.append(partial if fits is True else tables.select(partial, fits))
        return varied

    def _legal_rows(
        self, partial: Table, others: PartialSchedule | None = None
    ) -> tuple[Table, Array]:
        """Legalize partial schedules. Return those that fit, estimated, and a mask of the rest."""
        tiling = self.legalize({**(others or {}), **partial})
        too_large = np.zeros(tables.length(partial), bool)
        for _, needed, available in self._limits(tiling):
            too_large |= needed > available
        rows = np.flatnonzero(~too_large)
        columns = tiling.knobs | {ESTIMATE: self.estimate_with(self.costs, tiling)}
        return {
            name: value[rows] if isinstance(value, np.ndarray) else np.full(len(rows), float(value))
            for name, value in columns.items()
        }, too_large
