"""Computes folded constants when they are first read, and says how large one may be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from aoe.kernels.ir.formats import Array

FOLDED_ELEMENTS = 2**27
"""The most elements in a folded constant, unless the model's weights justify more."""
TERMS_PER_ELEMENT = 512
"""Folding a node may take this many terms of sums or maxima for each element of the limit."""

_MOST_UNPACKED = 4
"""One stored byte may hold this many weights."""
_KEPT_ELEMENTS = 4096
_KEPT_DEPTHS = 32
"""A long chain keeps one result in so many, or else reading each link would be quadratic."""


def fold_limit(stored_elements: int) -> int:
    """Return the most elements in a folded constant, for a model that stores so many."""
    return max(FOLDED_ELEMENTS, _MOST_UNPACKED * stored_elements)


class Constant(Protocol):
    """What folding needs of a graph's `Value`."""

    load: Callable[[], Any] | None

    @property
    def size(self) -> int: ...

    def elements(self) -> Array: ...


class Fold:
    """The `load` of a constant that is computed from others."""

    __slots__ = ("compute", "depth", "operands")

    def __init__(
        self, compute: Callable[[list[Array]], Array], operands: Sequence[Constant]
    ) -> None:
        self.compute, self.operands = compute, operands
        folds = (each.load for each in operands if isinstance(each.load, Fold))
        self.depth: int = 1 + max((fold.depth for fold in folds), default=0)

    def __call__(self) -> Array:
        """Compute each constant that leads here once, with no recursion."""
        order, reads = _in_running_order(self.operands)
        arrays: dict[Constant, Array] = {}
        for value, load in order:
            if not isinstance(load, Fold):
                arrays[value] = value.elements()
                continue
            arrays[value] = load.compute([arrays[each] for each in load.operands])
            keep_if_worthwhile(value, arrays[value])
            for operand in load.operands:
                reads[operand] -= 1
                if not reads[operand]:
                    del arrays[operand]
        return self.compute([arrays[each] for each in self.operands])


def keep_if_worthwhile(value: Constant, array: Array) -> None:
    """Have a constant hold its elements, if they are few or were a long way to compute."""
    is_deep = isinstance(value.load, Fold) and value.load.depth % _KEPT_DEPTHS == 0
    if is_deep or value.size <= _KEPT_ELEMENTS:
        value.load = lambda: array


def _in_running_order(
    wanted: Sequence[Constant],
) -> tuple[list[tuple[Constant, object]], Counter[Constant]]:
    """Return the constants that lead to these, each with its `load`, and how often each is read."""
    order: list[tuple[Constant, object]] = []
    reads: Counter[Constant] = Counter()
    path: list[Constant] = []
    unvisited = [iter(wanted)]
    while unvisited:
        if (value := next(unvisited[-1], None)) is None:
            unvisited.pop()
            if path:
                order.append((path[-1], path.pop().load))
            continue
        reads[value] += 1
        if reads[value] == 1:
            path.append(value)
            unvisited.append(iter(value.load.operands if isinstance(value.load, Fold) else ()))
    return order, reads
