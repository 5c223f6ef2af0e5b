"""The deeper operator search: a wider space, in which the target's runner times every trial.

Optuna proposes knobs, and the trial is the nearest legal schedule that has not been tried. The
candidates are those with promising estimates, and the neighbours of each new leader.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from aoe.kernels import tables
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.workload import Workload
from aoe.kernels.runner import Failure
from aoe.kernels.space import ESTIMATE, Schedule, Table
from aoe.kernels.target import Target
from aoe.tuners.estimates import ShouldStop
from aoe.tuners.search import OnTrial, Search, Trial, Tuned, varied_best

if TYPE_CHECKING:
    import optuna

_BEAM = 192
_SEEDED_PART = 3
"""One in so many trials comes from the estimate and from similar workloads."""
_ESTIMATE_TOLERANCE = 1.1
"""A neighbour is a candidate only if its estimate is within this factor of the leader's."""


def tune_deeper(
    workload: Workload,
    target: Target,
    trials: int,
    *,
    seeds: Sequence[Schedule] = (),
    seed: int = 0,
    earlier: Sequence[Trial] = (),
    on_trial: OnTrial = lambda schedule, outcome: None,
    should_stop: ShouldStop = lambda: False,
    sampler: optuna.samplers.BaseSampler | None = None,
) -> Tuned:
    """Return a schedule no slower than the first of `seeds`. The rest are similar workloads'.

    With `earlier` trials, the search retraces its steps without timing them again, so it ends as an
    unbroken one would. `Tuned.trials` falls short only if it was told to stop. The sampler is TPE
    unless a benchmark gives another.
    """
    search = Search(workload, target, target.space(workload).widened(), earlier, on_trial)
    return search.winner(explore(search, trials, seeds, seed, should_stop, sampler))


def explore(
    search: Search,
    trials: int,
    seeds: Sequence[Schedule],
    seed: int,
    should_stop: ShouldStop,
    sampler: optuna.samplers.BaseSampler | None = None,
) -> int:
    """Run the trials, and return their number, which is less than `trials` if told to stop."""
    space, seeds = search.space, seeds or [search.default]
    search.measure(seeds[0])
    if should_stop():
        return 0
    pool = _Pool(tables.stack([*map(space.adapted, seeds), search.beam(_BEAM)]), space.levels)
    study = _new_study(seed, sampler)

    leader = None
    for done in range(trials):
        if should_stop():
            return done
        if (best := pool.leader()) != leader and best is not None:
            leader = best
            pool.add(space.neighbours(leader))
        if pool.is_exhausted:
            break
        is_seeded = done < trials // _SEEDED_PART
        row = pool.next_in_order() if is_seeded else pool.nearest(_propose(study, pool))
        pool.record(row, search.measure(pool.schedule(row)))
        study.add_trial(pool.as_trial(row))
    return trials


def _propose(study: optuna.Study, pool: _Pool) -> dict[str, float]:
    """Return Optuna's next point. It is never timed, so the sampler must learn nothing from it."""
    import optuna

    proposal = study.ask(pool.distributions)
    study.tell(proposal, state=optuna.trial.TrialState.FAIL)
    return proposal.params


def _new_study(seed: int, sampler: optuna.samplers.BaseSampler | None) -> optuna.Study:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(
            sampler=sampler or optuna.samplers.TPESampler(seed=seed, n_startup_trials=1)
        )
    finally:
        optuna.logging.set_verbosity(verbosity)


class _Pool:
    """The candidates. Optuna sees each as a point: its knobs' logarithms, scaled from 0 to 1."""

    def __init__(self, table: Table, levels: Sequence[Sequence[str]]) -> None:
        import optuna

        self._levels = levels
        self._knobs = [knob for level in levels for knob in level]
        self._table = tables.select(table, slice(0))
        self._is_tried = np.empty(0, bool)
        self._cost_us: dict[int, float] = {}
        """The cost of each timed row. A row that was tried and is not here has failed."""
        self._append(table)
        logs = {knob: np.log1p(self._table[knob]) for knob in self._knobs}
        self._scales = {k: (x.min(), np.ptp(x)) for k, x in logs.items() if np.ptp(x) > 0}
        unit = optuna.distributions.FloatDistribution(0, 1)
        self.distributions: dict[str, optuna.distributions.BaseDistribution] = dict.fromkeys(
            self._scales, unit
        )

    def add(self, neighbours: Table) -> None:
        """Add the promising neighbours of a leader, which is the table's first row."""
        limit_us = neighbours[ESTIMATE][0] * _ESTIMATE_TOLERANCE
        promising = tables.select(neighbours, neighbours[ESTIMATE] <= limit_us)
        self._append(tables.select(promising, varied_best(promising, self._levels)[:_BEAM]))

    def _append(self, table: Table) -> None:
        both = tables.stack([self._table, table])
        _, firsts = np.unique(tables.fingerprints(both, self._knobs), return_index=True)
        self._table = tables.select(both, np.sort(firsts))
        self._is_tried = np.pad(self._is_tried, (0, len(firsts) - len(self._is_tried)))

    @property
    def is_exhausted(self) -> bool:
        return bool(self._is_tried.all())

    def schedule(self, row: int) -> Schedule:
        return tables.schedule_at(self._table, row)

    def record(self, row: int, outcome: float | Failure) -> None:
        self._is_tried[row] = True
        if not isinstance(outcome, Failure):
            self._cost_us[row] = outcome

    def leader(self) -> Schedule | None:
        timed = [(us, row) for row, us in self._cost_us.items()]
        return self.schedule(min(timed)[1]) if timed else None

    def next_in_order(self) -> int:
        return int(np.argmin(self._is_tried))

    def _points(self, knob: str) -> Array:
        low, width = self._scales[knob]
        points: Array = (np.log1p(self._table[knob]) - low) / width
        return points

    def nearest(self, point: dict[str, float]) -> int:
        """Return the untried row that is nearest to a point."""
        distance = np.where(self._is_tried, np.inf, 0.0)
        for knob, value in point.items():
            distance += np.abs(self._points(knob) - value)
        return int(np.argmin(distance))

    def as_trial(self, row: int) -> optuna.trial.FrozenTrial:
        """Return a tried row as Optuna's trial.

        A failure is a pruned trial: it has no value, and the sampler ranks it after all that have.
        """
        import optuna

        point = {knob: float(self._points(knob)[row].clip(0, 1)) for knob in self._scales}
        value, states = self._cost_us.get(row), optuna.trial.TrialState
        state = states.PRUNED if value is None else states.COMPLETE
        return optuna.trial.create_trial(
            state=state, params=point, distributions=self.distributions, value=value
        )
