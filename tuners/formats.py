"""The format tuner, which chooses the formats of each kernel's operands over the whole graph.

It is dynamic programming in running order. A state is the formats in which each live tensor is
held, so a conversion is paid for once, by its first reader. A state leaves out the tensors on
which all states agree, so a wide graph costs no more than a deep one. It is exact while the states
fit the beam.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import inf
from typing import Any, Generic, TypeAlias, TypeVar

from aoe.kernels.ir.workload import TensorType, Workload
from aoe.tuners.estimates import Estimates

_BEAM = 96
_MOST_CONTESTED = 64
"""The most tensors on which states may differ. Beyond that, the best state decides the oldest."""

Choice = TypeVar("Choice")
Copies: TypeAlias = tuple[TensorType, ...]
"""The copies of one tensor, the original first."""
_Paths: TypeAlias = dict[tuple[int, ...], tuple[float, Any]]
"""The cost and the trail of choices to each state, which has the numbers of its `Copies`."""


@dataclass(frozen=True)
class Stage(Generic[Choice]):
    """One step of the graph, with the ways in which it can take its operands."""

    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    choices: Sequence[Choice]
    apply: Callable[[Choice, Sequence[Copies]], tuple[Sequence[Workload], Sequence[Copies]]]
    """Given the copies of `reads`, gives the kernels and the copies of `reads` and `writes`."""


def tune_formats(
    stages: Sequence[Stage[Choice]], estimates: Estimates
) -> tuple[list[Choice], float]:
    """Return a choice for each stage, and the estimated microseconds of all their kernels."""
    last_read = {tensor: time for time, stage in enumerate(stages) for tensor in stage.reads}
    numbers = _Numbers()
    agreed: dict[Hashable, int] = {}
    contested: list[Hashable] = []
    paths: _Paths = {(): (0.0, None)}
    for time, stage in enumerate(stages):
        estimates.check_time()
        touched = [*stage.reads, *stage.writes]
        changed = [i for i, tensor in enumerate(touched) if last_read.get(tensor, time) > time]
        column = {tensor: i for i, tensor in enumerate(contested)}
        read = [(column.pop(tensor, None), agreed.pop(tensor, 0)) for tensor in stage.reads]
        kept = list(column.values())
        outcome = cache(partial(_outcome, stage, estimates, numbers, changed))

        longer: _Paths = {}
        for state, (us, trail) in paths.items():
            others = tuple(map(state.__getitem__, kept))
            given = tuple(held if i is None else state[i] for i, held in read)
            for number, choice in enumerate(stage.choices):
                cost, left = outcome(number, given)
                if us + cost < longer.get(after := others + left, (inf,))[0] or not longer:
                    longer[after] = us + cost, (trail, choice)
        paths = dict(sorted(longer.items(), key=lambda path: path[1][0])[:_BEAM])
        paths, contested = _settled(paths, [*column, *(touched[i] for i in changed)], agreed)

    [(us, trail)] = paths.values()
    choices = []
    while trail:
        trail, choice = trail
        choices.append(choice)
    return choices[::-1], us


class _Numbers:
    """Numbers each `Copies`, since states of numbers are quick to compare."""

    def __init__(self) -> None:
        self.copies: list[Copies] = []
        self._numbers: dict[Copies, int] = {}

    def of(self, copies: Copies) -> int:
        if (number := self._numbers.setdefault(copies, len(self.copies))) == len(self.copies):
            self.copies.append(copies)
        return number


def _outcome(
    stage: Stage[Any],
    estimates: Estimates,
    numbers: _Numbers,
    changed: Sequence[int],
    choice: int,
    given: Sequence[int],
) -> tuple[float, tuple[int, ...]]:
    """Return a choice's cost, and how it leaves the tensors that are read later."""
    workloads, after = stage.apply(stage.choices[choice], [numbers.copies[n] for n in given])
    return sum(map(estimates, workloads)), tuple(numbers.of(after[i]) for i in changed)


def _settled(
    paths: _Paths, tensors: Sequence[Hashable], agreed: dict[Hashable, int]
) -> tuple[_Paths, list[Hashable]]:
    """Move the tensors on which the paths agree to `agreed`, and return the rest with the paths."""
    best = next(iter(paths))
    columns = [i for i, held in enumerate(zip(*paths, strict=True)) if len(set(held)) > 1]
    oldest, columns = columns[:-_MOST_CONTESTED], columns[-_MOST_CONTESTED:]
    agreed.update((tensors[i], best[i]) for i in set(range(len(tensors))).difference(columns))
    shorter = {
        tuple(map(state.__getitem__, columns)): path
        for state, path in paths.items()
        if all(state[i] == best[i] for i in oldest)
    }
    return shorter, [tensors[i] for i in columns]
