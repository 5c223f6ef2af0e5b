"""The operator tuner: the best schedule for one workload on one target.

The estimate ranks thousands of schedules, a level of knobs at a time. The target then prices the
best few, and the search climbs from the winner until no promising neighbour beats it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from aoe.kernels import tables
from aoe.kernels.errors import IllegalScheduleError, ProgramError
from aoe.kernels.formats import Array
from aoe.kernels.target import Column, Schedule, Table, Target
from aoe.kernels.workload import Workload

METHOD = "beam and climb"

_BEAM = 16
_FIRST_PRICED = 12
_PRICED_IN_A_CLIMB = 10
_MOST_CLIMBS = 6
_HOPE = 1.05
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
    search.price_best(*search.beam(), _FIRST_PRICED)
    search.climb()
    # Seeds come last, so that they can only add to what a search without them finds.
    for seed in seeds:
        try:
            search.price(seed)
        except IllegalScheduleError:
            continue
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

    def beam(self) -> tuple[Table, Column]:
        """The schedules with the best estimates, best first."""
        table = tables.table_of([self.space.default()])
        estimates = self._estimate(table)
        settled: list[str] = []
        for level, knobs in enumerate(self.space.levels):
            children = self.space.expand(level, table)
            table = tables.stack([table, children])
            estimates = np.concatenate([estimates, self._estimate(children)])
            settled += knobs
            rows = _best_distinct(table, estimates, settled, _BEAM)
            table, estimates = tables.select(table, rows), estimates[rows]
        return table, estimates

    def climb(self) -> None:
        for _ in range(_MOST_CLIMBS):
            _, leader = next(self.ranking())
            if (key := tuple(leader.values())) in self._climbed:
                return
            self._climbed.add(key)
            table = tables.stack([tables.table_of([leader]), self.space.neighbours(leader)])
            estimates = self._estimate(table)
            hopeful = estimates <= estimates[0] * _HOPE
            self.price_best(tables.select(table, hopeful), estimates[hopeful], _PRICED_IN_A_CLIMB)

    def price_best(self, table: Table, estimates: Column, count: int) -> None:
        """Price so many schedules that have no price yet."""
        goal = len(self.costs) + count
        for row in _best_distinct(table, estimates, self._knobs, goal):
            if len(self.costs) < goal:
                self.price(tables.schedule_at(table, row))

    def _estimate(self, table: Table) -> Column:
        self.estimates += tables.length(table)
        return self.space.estimate(table) if tables.length(table) else np.empty(0)


def _best_distinct(table: Table, estimates: Column, knobs: Sequence[str], count: int) -> Array:
    """The rows with the least estimates that differ in these knobs."""
    order = np.argsort(estimates, kind="stable")
    _, firsts = np.unique(tables.fingerprints(table, knobs)[order], return_index=True)
    return order[np.sort(firsts)[:count]]
