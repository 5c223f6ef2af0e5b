"""The *points* of an open kernel: the few sizes for which it has schedules.

A run takes the schedule of the nearest point, so each serves a bucket of sizes around it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from aoe.kernels.errors import KernelError
from aoe.kernels.ir.primitives import MatMul, Slice
from aoe.kernels.ir.sizes import Sizes, Symbol, substituted
from aoe.kernels.ir.sizing import Holder, at_sizes, with_each_size
from aoe.kernels.ir.workload import WEIGHT_PLACES, Workload

TUNED_POINTS = 3
"""So many of a kernel's first points are tuned, and looked up in the bank."""

_MOST_POINTS = 10
_SPACING = 3
"""The least distance between two points."""
_NEAR_HALVINGS, _HALVINGS = 5, 12
_LARGE = 1024
"""A ladder goes up to this size, or to four times the top. Larger sizes want the same blocks."""


class Position(NamedTuple):
    """What decides which schedule suits a kernel's sizes."""

    rows: int
    """The rows that share the packing of a computed matrix, which for one row does not pay."""
    work: int

    def distance(self, other: Position) -> float:
        """Return the product of the ratios, as `nearest` in `sizing.c` does."""
        pairs = zip(self, other, strict=True)
        return prod((max(a, b) + 0.5) / (min(a, b) + 0.5) for a, b in pairs)


def position_of(workload: Workload) -> Position:
    """Return a workload's position, which is open where its sizes are."""
    head, result = workload.head, workload.shapes[len(workload.inputs)]
    is_matmul = isinstance(head.primitive, MatMul)
    packs = is_matmul and workload.inputs[head.arguments[1]].place not in WEIGHT_PLACES
    work = (
        workload.multiply_adds if workload.multiply_adds != 0 else sum(map(prod, workload.shapes))
    )
    return Position(result[-2] if packs else 1, work)


def points_of(workload: Workload, samples: Sequence[Sizes] = ()) -> list[Sizes]:
    """Return an open workload's points, the likeliest first: the samples, and then a ladder."""
    symbols, position = workload.symbols, position_of(workload)
    top = {symbol.name: symbol.nominal for symbol in symbols}
    sampled = [top | {n: max(each[n], 1) for n in top.keys() & each.keys()} for each in samples]
    found: dict[Position, Sizes] = {}
    for point in (*sampled[:TUNED_POINTS], top, *_ladder(symbols, top)):
        own = at_sizes(position, point)
        is_apart = all(own.distance(other) >= _SPACING for other in found)
        if is_apart and len(found) < _MOST_POINTS and is_filled(workload, point):
            found[own] = point
    return list(found.values())


def at_point(holder: Holder, point: Sizes) -> Holder:
    """Return a workload or a plan, still open, with this point as its nominal sizes."""

    def moved(symbol: Symbol) -> int:
        return replace(symbol, nominal=point.get(symbol.name, symbol.nominal)).size

    return with_each_size(holder, lambda size: substituted(size, moved))


def is_filled(workload: Workload, point: Sizes) -> bool:
    """Return whether a workload is valid at a point, with no empty tensor."""
    try:
        fixed = at_sizes(workload, point)
        shapes = fixed.shapes
    except KernelError:
        return False
    if isinstance(head := fixed.head.primitive, Slice):
        axes = zip(
            head.starts, head.steps, head.shape, shapes[fixed.head.arguments[0]], strict=True
        )
        if not all(0 <= at + i * step < n for at, step, count, n in axes for i in (0, count - 1)):
            return False
    return all(extent > 0 for shape in shapes for extent in shape)


def _ladder(symbols: Sequence[Symbol], top: Sizes) -> Iterator[Sizes]:
    """Yield smaller and smaller points, then those with one size at its least, then larger ones."""

    def scaled(factor: float, chosen: Sequence[Symbol]) -> Sizes:
        own = {s.name: min(max(round(s.nominal * factor), s.low, 1), s.high) for s in chosen}
        return {**top, **own}

    # A size that is usually 1, as a batch is, would make the others' steps too large.
    long = [symbol for symbol in symbols if symbol.nominal > 1]
    long = long or [symbol for symbol in symbols if symbol.nominal]
    yield from (scaled(2**-n, long) for n in range(1, _NEAR_HALVINGS + 1))
    yield from (scaled(0, [symbol]) for symbol in long if len(long) > 1)
    doublings = (_LARGE // max((symbol.nominal for symbol in long), default=1)).bit_length()
    yield from (scaled(2**n, long) for n in range(1, max(doublings, 3)))
    yield from (scaled(2**-n, long) for n in range(_NEAR_HALVINGS + 1, _HALVINGS + 1))
