"""What the operator searches share: trials, a beam search over the estimate, and the check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from aoe.kernels import tables
from aoe.kernels.errors import KernelError, ProgramError
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.workload import Workload
from aoe.kernels.runner import Failure
from aoe.kernels.space import ESTIMATE, Schedule, Space, Table
from aoe.kernels.target import Target

_Key = tuple[tuple[str, int], ...]


Trial: TypeAlias = tuple[Schedule, float | Failure]
"""A schedule with its microseconds, or with the reason why it has none."""
OnTrial: TypeAlias = Callable[[Schedule, float | Failure], None]


@dataclass(frozen=True, slots=True)
class Tuned:
    """The result of one operator search. Checkpoints and job databases store its fields."""

    schedule: Schedule
    cost_us: float
    default_us: float
    evaluations: int
    """The number of schedules that the runner timed."""
    rejected: int
    """The number of faster schedules that failed their check."""
    trials: int = 0
    """The number of trials beyond the usual search."""
    failures: Sequence[str] = ()
    """Why each candidate that could not be timed failed."""
    stamp: str = ""
    """The stamp of the target that gave the costs. The first release stored none."""


def with_current_costs(tuned: Tuned, workload: Workload, target: Target) -> Tuned | None:
    """Return a stored result with the costs that the target gives now.

    Returns None if its schedule has become illegal, fails its check, or is slower than the default.
    """
    if tuned.stamp == target.stamp:
        return tuned
    try:
        schedules = [tuned.schedule, target.space(workload).default()]
        own, default = target.runner.measure(workload, schedules, interleaved=True)
        target.runner.check(workload, tuned.schedule)
    except KernelError:
        return None
    if isinstance(own, Failure) or isinstance(default, Failure):
        return None
    if schedules[0] == schedules[1]:  # Noise must not make the default lose to itself.
        own = default
    current = replace(tuned, cost_us=own.us, default_us=default.us, stamp=target.stamp)
    return current if own.us <= default.us else None


class Search:
    """The trials of one workload. It begins with the default schedule, which must work."""

    def __init__(
        self,
        workload: Workload,
        target: Target,
        space: Space,
        earlier: Iterable[Trial] = (),
        on_trial: OnTrial = lambda schedule, outcome: None,
    ) -> None:
        """Start a search that reuses `earlier` trials, and tells `on_trial` of each new one."""
        self._workload, self._runner, self.space = workload, target.runner, space
        self._stamp = target.stamp
        self._earlier = {_key_of(schedule): outcome for schedule, outcome in earlier}
        self._on_trial = on_trial
        self.outcomes: dict[_Key, float | Failure] = {}
        self.estimates = 0
        self.default = target.space(workload).default()
        if isinstance(default_us := self.measure(self.default), Failure):
            raise default_us.as_error()
        self.default_us = default_us

    def measure(self, schedule: Schedule) -> float | Failure:
        """Return the schedule's microseconds or its failure, timing it at most once."""
        key = _key_of(schedule)
        if key in self._earlier:
            self.outcomes[key] = self._earlier[key]
        elif key not in self.outcomes:
            [outcome] = self._runner.measure(self._workload, [schedule])
            self.outcomes[key] = outcome if isinstance(outcome, Failure) else outcome.us
            # The default's failure ends the search, and a resumed one must try it again.
            if not isinstance(outcome, Failure) or schedule != self.default:
                self._on_trial(schedule, self.outcomes[key])
        return self.outcomes[key]

    def ranking(self) -> Iterator[tuple[float, Schedule]]:
        """Yield the working schedules, fastest first. Ties do not depend on the trials' order."""
        timed = ((us, key) for key, us in self.outcomes.items() if not isinstance(us, Failure))
        for cost_us, key in sorted(timed):
            yield cost_us, dict(key)

    def result(self, schedule: Schedule, cost_us: float, trials: int, rejected: int = 0) -> Tuned:
        """Return the search's result, with this schedule as the winner."""
        evaluations = len(self.outcomes.keys() - self._earlier.keys())
        failures = tuple(x.detail for x in self.outcomes.values() if isinstance(x, Failure))
        return Tuned(
            schedule, cost_us, self.default_us, evaluations, rejected, trials, failures, self._stamp
        )

    def beam(self, width: int) -> Table:
        """Return the most promising schedules, found by a beam search over their estimates."""
        table: Table = {}
        for level in range(len(self.space.levels)):
            children = self.space.expand(level, table)
            self.estimates += tables.length(children)
            table = tables.stack([table, children]) if level else children
            table = tables.select(table, varied_best(table, self.space.levels[: level + 1])[:width])
        return table

    def winner(self, trials: int = 0) -> Tuned:
        """Return the fastest schedule that passes its check and does not lose to the default."""
        faults: Counter[str] = Counter()
        for cost_us, schedule in self.ranking():
            if cost_us > self.default_us:
                break
            try:
                self._runner.check(self._workload, schedule)
            except ProgramError as error:
                faults[error.cause] += 1
            else:
                return self.result(schedule, cost_us, trials, faults.total())
        causes = ", ".join(f"{count} by {cause}" for cause, count in faults.most_common())
        raise ProgramError(f"all {faults.total()} schedules failed their check ({causes})")


def _key_of(schedule: Schedule) -> _Key:
    return tuple(sorted(schedule.items()))


def varied_best(table: Table, levels: Sequence[Sequence[str]]) -> Array:
    """Return the numbers of the table's distinct rows, the most promising first.

    The very best are mostly one schedule with small changes, and share its estimate's error. So the
    levels alternate, each naming its next best choice of the knobs up to that level.
    """
    order = np.argsort(table[ESTIMATE], kind="stable")
    prefixes = [np.zeros(len(order))]
    for knobs in levels:
        prefixes.append(prefixes[-1] * np.pi + tables.fingerprints(table, knobs))
    rank, firsts = np.full(len(order), np.inf), np.arange(len(order))
    # The first row of a shorter prefix is also the first of a longer one, so few rows stay long.
    for prefix in reversed(prefixes[1:]):
        firsts = firsts[_first_places(prefix[order[firsts]])]
        rank[firsts] = np.arange(len(firsts))
    return order[np.argsort(rank, kind="stable")[: np.isfinite(rank).sum()]]


def _first_places(values: Array) -> Array:
    """Return where each distinct value first is, in order. `np.unique` would sort more slowly."""
    places = values.argsort()
    ordered, is_new = values[places], np.ones(len(values), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return np.sort(np.minimum.reduceat(places, is_new.nonzero()[0]))
