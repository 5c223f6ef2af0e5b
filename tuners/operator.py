"""The operator tuner: the best schedule for one workload on one target.

The estimate ranks thousands of schedules, a level of knobs at a time. The target then prices the
best few, and the search climbs from the winner until no promising neighbour beats it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from aoe.kernels import tables
from aoe.kernels.errors import IllegalScheduleError, ProgramError
from aoe.kernels.formats import Array
from aoe.kernels.target import ESTIMATE, Schedule, Table, Target
from aoe.kernels.workload import Workload

METHOD = "beam and climb"

_BEAM = 32
_FIRST_PRICED = 10
_PRICED_IN_A_CLIMB = 6
_MOST_CLIMBS = 3
_HOPE = 1.02
"""A neighbour is priced only if its estimate is within this of the leader's."""


@dataclass(frozen=True, slots=True)
class Tuned:
    schedule: Schedule
    cost_us: float
    default_us: float
    evaluations: int
    """Schedules that the target priced."""
    estimates: int
    rejected: int
    """Faster schedules that failed their proof."""


def tune_operator(workload: Workload, target: Target, seeds: Sequence[Schedule] = ()) -> Tuned:
    """The result is proved, never slower than the default or a seed, and the same on every run."""
    search = _Search(workload, target)
    default_us = search.price(search.space.default())
    search.price_best(search.beam(), _FIRST_PRICED)
    search.climb()
    # Seeds come last, so that they can only add to what a search without them finds.
    leader = next(search.ranking())
    for seed in seeds:
        with suppress(IllegalScheduleError):
            search.price(seed)
    if next(search.ranking()) != leader:
        search.climb()

    fault = None
    for rejected, (cost_us, schedule) in enumerate(search.ranking()):
        if cost_us > default_us:
            break
        try:
            target.prove(workload, schedule)
        except ProgramError as error:
            fault = error
        else:
            return Tuned(
                schedule, cost_us, default_us, len(search.costs), search.estimates, rejected
            )
    raise ProgramError(f"no schedule passed its proof: {fault}")


class _Search:
    def __init__(self, workload: Workload, target: Target) -> None:
        self._workload, self._target = workload, target
        self.space = target.space(workload)
        self._knobs = [knob for level in self.space.levels for knob in level]
        self.costs: dict[tuple[int, ...], float] = {}
        self.estimates = 0
        self._climbed: set[tuple[int, ...]] = set()

    def price(self, schedule: Schedule) -> float:
        key = tuple(schedule.get(knob, -1) for knob in self._knobs)
        if key not in self.costs:
            self.costs[key] = self._target.cost(self._workload, schedule)
        return self.costs[key]

    def ranking(self) -> Iterator[tuple[float, Schedule]]:
        for cost_us, key in sorted((cost_us, key) for key, cost_us in self.costs.items()):
            yield cost_us, dict(zip(self._knobs, key, strict=True))

    def beam(self) -> Table:
        """The most promising schedules, by their estimates."""
        table: Table = {}
        for level in range(len(self.space.levels)):
            children = self.space.expand(level, table)
            self.estimates += tables.length(children)
            table = tables.stack([table, children]) if level else children
            rows = _varied_best(table, self.space.levels[: level + 1])
            table = tables.select(table, rows[:_BEAM])
        return table

    def climb(self) -> None:
        for _ in range(_MOST_CLIMBS):
            _, leader = next(self.ranking())
            if (key := tuple(leader.values())) in self._climbed:
                return
            self._climbed.add(key)
            table = self.space.neighbours(leader)
            self.estimates += tables.length(table)
            hopeful = table[ESTIMATE] <= table[ESTIMATE][0] * _HOPE
            self.price_best(tables.select(table, hopeful), _PRICED_IN_A_CLIMB)

    def price_best(self, table: Table, count: int) -> None:
        """Price so many schedules that have no price yet."""
        goal = len(self.costs) + count
        for row in _varied_best(table, self.space.levels):
            if len(self.costs) >= goal:
                break
            self.price(tables.schedule_at(table, row))


def _varied_best(table: Table, levels: Sequence[Sequence[str]]) -> Array:
    """Distinct rows, the most promising first.

    The very best are mostly one schedule with small changes, and share its estimate's error. So
    the levels take turns, each naming its next best choice of the knobs up to that level.
    """
    order = np.argsort(table[ESTIMATE], kind="stable")
    turn = np.full(len(order), np.inf)
    prefixes = np.zeros(len(order))
    for knobs in levels:
        prefixes = prefixes * np.pi + tables.fingerprints(table, knobs)[order]
        firsts = np.sort(np.unique(prefixes, return_index=True)[1])
        turn[firsts] = np.minimum(turn[firsts], np.arange(len(firsts)))
    return order[np.argsort(turn, kind="stable")[: np.isfinite(turn).sum()]]
