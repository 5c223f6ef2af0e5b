"""The subgraph tuner: which runs of kernels to cut into pieces that fit L2, and how.

It is dynamic programming over the plan's steps: the best plan up to a step ends with that step
alone, or with one group. A piece counts with a lower bound until a candidate that holds it comes
first, and only then gets its estimate, so most pieces are never estimated.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from math import inf

import numpy as np

from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.formats import FRACTAL_ROWS, Array
from aoe.kernels.ir.groups import Cut, Groups, Piece, traced_back
from aoe.kernels.ir.plan import Kernel
from aoe.kernels.ir.strips import Strip
from aoe.kernels.ir.workload import Place, TensorType, Workload, placed
from aoe.tuners.estimates import Estimates

_EVERY_WAY_UP_TO = 8
_MAX_PIECES = 64
_MAX_BANDS = 16
"""The most pieces of rows or of a sequence, where halos and small shapes soon eat the gain."""
_BEST_CASE = 0.85
"""A piece may do its share of a kernel in this part of the time, by a luckier tiling."""
_INFEASIBLE_US = 1e9


def tune_cuts(groups: Groups, estimates: Estimates, *, unequal: bool) -> tuple[list[Cut], float]:
    """Return the best cuts of a plan, and the estimated microseconds of all its kernels."""
    steps = groups.plan.steps
    costs = _PieceCosts(groups, estimates)
    best, last_cut = [0.0], dict[int, Cut]()
    endings: dict[Hashable, _LastGroups] = {}
    for stop, step in enumerate(steps, 1):
        alone = min(estimates(step.workload), _INFEASIBLE_US) if isinstance(step, Kernel) else 0.0
        best.append(best[-1] + alone)
        if groups.can_gain(stop):
            if (context := groups.context(stop)) not in endings:
                endings[context] = _LastGroups(stop, costs, unequal)
            if found := endings[context].best(groups.earliest_start(stop), stop, best):
                best[stop], last_cut[stop] = found
    return traced_back(last_cut, len(steps)), best[-1]


def ways_to_cut(result: TensorType, *, unequal: bool) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield each axis with the pieces' sizes: for the batch, and for rows or a text's sequence."""
    rank = len(result.shape)
    rows = rank - 1 if rank == 3 and result.format == "NC1HWC0" else rank - 2
    for axis in sorted({0, max(rows, 0)}) if rank else ():
        extent, most = result.shape[axis], _MAX_BANDS if axis else _MAX_PIECES
        ways = [(extent // n,) * n for n in range(2, min(extent, most) + 1) if extent % n == 0]
        if unequal:
            ways += _unequal_ways(extent, most, is_batch=axis == 0)
        yield from ((axis, sizes) for sizes in dict.fromkeys(ways) if 1 < len(sizes) <= most)


def _unequal_ways(extent: int, most: int, *, is_batch: bool) -> Iterator[tuple[int, ...]]:
    """Yield the sizes of unequal pieces, each with its largest pieces first."""
    if is_batch and extent <= _EVERY_WAY_UP_TO:
        yield from _partitions(extent, extent)
        return
    for count in range(2, min(extent, _MAX_BANDS if is_batch else _EVERY_WAY_UP_TO) + 1):
        size, larger = divmod(extent, count)
        yield (size + 1,) * larger + (size,) * (count - larger)
    # Sizes that suit a chip's cores or its fractals, and what is left over.
    unit = 1 if is_batch else FRACTAL_ROWS
    for count in range(2, _EVERY_WAY_UP_TO + 1):
        size = ceil_div(ceil_div(extent, count), unit) * unit
        size = 1 << size.bit_length() - 1 if is_batch else size
        whole, rest = divmod(extent, size)
        yield (size,) * whole + ((rest,) if rest else ())


def _partitions(total: int, largest: int) -> Iterator[tuple[int, ...]]:
    if total == 0:
        yield ()
    for first in range(min(total, largest), 0, -1):
        yield from ((first, *rest) for rest in _partitions(total - first, first))


class _LastGroups:
    """The groups that end at one step: each way to cut its result, from each possible start."""

    def __init__(self, stop: int, costs: _PieceCosts, unequal: bool) -> None:
        self._costs, groups = costs, costs.groups
        first = groups.earliest_start(stop)
        result = groups.plan.tensors[groups.plan.steps[stop - 1].outputs[0]].type
        curve_of = cache(lambda strip: _CostCurve(first, stop, strip, costs))
        self._ways, uses = [], []
        for axis, sizes in ways_to_cut(result, unequal=unequal):
            costs.estimates.check_time()
            # Pieces of a batch differ only in size.
            strips = (
                Cut(first, stop, axis, sizes).strips if axis else [Strip(0, 0, n) for n in sizes]
            )
            if all(curve_of(strip).has_a_start for strip in strips):
                self._ways.append((axis, sizes))
                uses.append(Counter(map(curve_of, strips)))
        self._curves = list(dict.fromkeys(curve for used in uses for curve in used))
        self._counts = np.array([[used[curve] for curve in self._curves] for used in uses])

    def best(self, first: int, stop: int, best: Sequence[float]) -> tuple[float, Cut] | None:
        """Return the cost and the cut of the best plan to end here, if it beats `best[stop]`."""
        before = np.array(best[first:stop])
        while self._ways:
            totals = before + self._counts @ np.array([curve.costs() for curve in self._curves])
            way, offset = map(int, np.unravel_index(np.argmin(totals), totals.shape))
            if totals[way, offset] >= best[stop] - 1e-9:
                break
            used = (self._curves[i] for i in np.flatnonzero(self._counts[way]))
            if not sum(self._costs.refine(curve.entries_at(offset)) for curve in used):
                return float(totals[way, offset]), Cut(first + offset, stop, *self._ways[way])
        return None


class _PieceCosts:
    """The numbered costs of pieces in their places: at first lower bounds, later estimates."""

    def __init__(self, groups: Groups, estimates: Estimates) -> None:
        self.groups, self.estimates = groups, estimates
        self.us = np.zeros(1024)
        self._numbers: dict[tuple[Workload, tuple[Place, ...]], int] = {}
        self._only_bounded: dict[int, tuple[Workload, tuple[Place, ...]]] = {}

    def entry(self, piece: Piece, places: tuple[Place, ...]) -> int:
        """Return the number of a piece's cost, which starts as a lower bound."""
        assert piece.workload is not None
        key = piece.workload, places
        if (number := self._numbers.get(key)) is None:
            number = self._numbers[key] = len(self._numbers)
            if number == len(self.us):
                self.us = np.resize(self.us, 2 * number)
            self.us[number], self._only_bounded[number] = self._bound(piece, *key), key
        return number

    def refine(self, numbers: Array) -> int:
        """Replace these entries' lower bounds with estimates, and return how many were replaced."""
        pending = [number for number in set(numbers.tolist()) if number in self._only_bounded]
        for number in pending:
            self.us[number] = min(
                self.estimates(placed(*self._only_bounded.pop(number))), _INFEASIBLE_US
            )
        return len(pending)

    def _bound(self, piece: Piece, workload: Workload, places: tuple[Place, ...]) -> float:
        target, kernel = self.estimates.target, self.groups.plan.steps[piece.position]
        assert isinstance(kernel, Kernel)
        moved = sum(workload.bytes_needed(i) for i, at in enumerate(places[:-1]) if at == "dram")
        if places[-1] == "dram":
            moved += workload.output.layout.nbytes

        uncut = kernel.workload
        in_l2 = tuple(at if at == "register" else "l2" for at in places)
        share = (piece.result.stop - piece.result.start) / uncut.output.shape[piece.result.axis]
        launch, ideal = target.hardware.dram.us(0), self.estimates(placed(uncut, in_l2))
        work = launch + _BEST_CASE * share * (ideal - launch) if ideal < inf else 0
        return max(target.hardware.dram.us(moved), work)


class _CostCurve:
    """The cost of one strip, for each step at which its group could start."""

    def __init__(self, first: int, stop: int, strip: Strip, costs: _PieceCosts) -> None:
        self._costs = costs
        groups = costs.groups
        pieces = list(groups.trace(stop, strip))
        starts = [piece.position for piece in pieces if piece.can_start]
        self.has_a_start = bool(starts)
        self._penalty = np.full(stop - first, _INFEASIBLE_US)
        self._penalty[[start - first for start in starts]] = 0

        # A piece's places change each time that the group grows past a writer of its inputs.
        spans = []
        for piece in pieces:
            if piece.workload is not None and starts and piece.position >= starts[-1]:
                inputs = groups.plan.steps[piece.position].inputs
                writers = {groups.writer[t] for t in inputs if groups.writer[t] >= starts[-1]}
                edges = [first - 1, *sorted(writers), piece.position]
                for low, high in pairwise(edges):
                    entry = costs.entry(piece, groups.places(piece.position, high, stop))
                    spans.append((low + 1 - first, high + 1 - first, entry))
        self._from, self._to, self._entries = np.array(spans, np.int64).reshape(-1, 3).T

    def costs(self) -> Array:
        us, size = self._costs.us[self._entries], len(self._penalty) + 1
        steps = np.bincount(self._from, us, size) - np.bincount(self._to, us, size)
        costs: Array = np.cumsum(steps[:-1]) + self._penalty
        return costs

    def entries_at(self, offset: int) -> Array:
        entries: Array = self._entries[(self._from <= offset) & (offset < self._to)]
        return entries
