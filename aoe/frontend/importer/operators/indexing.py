"""Lowers the operators that slice, gather, scatter or pad."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from math import prod
from typing import Literal

import numpy as np

from aoe.frontend.importer.operators.grids import box_corner
from aoe.frontend.importer.registry import Integers, extent, extents, integers, lowers, number
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.formats import Array, Shape
from aoe.kernels.ir.language import Expr, Span
from aoe.kernels.ir.primitives import check_indices
from aoe.kernels.ir.sizes import (
    UNBOUNDED,
    bounds,
    is_open,
    largest,
    may_be_equal,
    nominal,
    smallest,
    surely_less,
)

_COPYING_PADS: dict[str, Literal["reflect", "edge", "wrap"]] = {
    "reflect": "reflect",
    "edge": "edge",
    "wrap": "wrap",
}


@lowers("Slice")
def slice_of(
    x: Expr,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Expr:
    firsts, lasts = extents(starts), extents(ends)
    chosen = [x.axis(axis) for axis in integers(axes) or range(len(firsts))]
    strides = integers(steps) or [1] * len(firsts)
    if not len(firsts) == len(lasts) == len(set(chosen)) == len(strides) or 0 in strides:
        raise ShapeError("it needs one start, one end and one non-zero step for each axis")
    cuts = zip(chosen, firsts, lasts, strides, strict=True)
    return x.slice({axis: _clamped(x, axis, *cut) for axis, *cut in cuts})


def _clamped(x: Expr, axis: int, first: int, last: int, stride: int) -> range | Span:
    """Return the positions that a slice keeps of an axis."""
    size = x.shape[axis]
    if not is_open(size, first, last):
        # ONNX clamps as Python does, except that a start before the axis gives its first element.
        return range(size)[max(first, -size) : last : stride]

    def position(index: int, low: int, high: int) -> int:
        if not is_open(index) and abs(index) >= UNBOUNDED:
            return high if index > 0 else smallest(low, high)  # The axis may be empty.
        return smallest(largest(_from_the_front(x, index, size), low), high)

    if stride > 0:
        start, stop = position(first, 0, size), position(last, 0, size)
        return Span(start, ceil_div(largest(stop - start, 0), stride), stride)
    start, stop = position(first, 0, size - 1), position(last, -1, size - 1)
    return Span(start, ceil_div(largest(start - stop, 0), -stride), stride)


def _from_the_front(x: Expr, index: int, size: int) -> int:
    """Count a negative index from the front. An open one is taken to keep its usual sign."""
    if bounds(index)[0] < 0 and (bounds(index)[1] <= 0 or nominal(index) < 0):
        x.graph.assume_at_most(index, -1)
        return size + index
    x.graph.assume_at_most(0, index)
    return index


@lowers("Split")
def split_up(
    x: Expr,
    split: Integers | None = None,
    *,
    output_count: int,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Expr]:
    axis = x.axis(axis)
    whole, parts = x.shape[axis], num_outputs or output_count
    even = ceil_div(whole, parts)
    sizes = extents(split) or [even] * (parts - 1) + [whole - even * (parts - 1)]
    has_negative = any(surely_less(size, 0) for size in sizes)
    if not may_be_equal(sum(sizes), whole) or has_negative or len(sizes) != output_count:
        raise ShapeError(f"an axis of {whole} does not split into {output_count} parts of {sizes}")
    x.graph.assume_equal(sum(sizes), whole)
    for size in sizes:
        x.graph.assume_at_most(0, size)
    spans = map(Span, accumulate(sizes, initial=0), sizes)
    return [x.slice({axis: span}) for span in spans]


@lowers("Gather")
def gather(x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    axis = x.axis(axis)
    if (indices.value.is_constant or indices.value.sizes is not None) and indices.value.size == 1:
        with suppress(FileNotFoundError):
            index, size = extent(indices), x.shape[axis]
            if not is_open(index, size):
                check_indices(indices.value.elements(), size)
            index = _from_the_front(x, index, size)
            x.graph.assume_at_most(0, index)
            x.graph.assume_at_most(index + 1, size)
            picked = x.slice({axis: Span(index, 1)})
            return picked.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])
    return x.gather(indices, axis)


def _flat_positions(coordinates: list[Array], shape: tuple[int, ...]) -> Array:
    """Return the flat index of constant coordinates, after checking their bounds."""
    for indices, size in zip(coordinates, shape, strict=True):
        check_indices(indices, size)
    return np.asarray(np.ravel_multi_index(coordinates, shape, mode="wrap"))


def _require_constant(indices: Expr) -> None:
    if not indices.value.is_constant:
        raise UnsupportedError("its indices are not known until the model runs")


def _computed_positions(coordinates: Sequence[Expr], shape: tuple[int, ...]) -> Expr:
    """Compute the flat index of coordinates on the chip.

    A bad coordinate gives an index past the end, which Gather refuses.
    """
    flat = coordinates[0].constant(0, "int64")
    end = flat.constant(prod(shape))
    for axis, (given, size) in enumerate(zip(coordinates, shape, strict=True)):
        index = given.cast("int64")
        offset = (index + size).where(index < 0, index) * prod(shape[axis + 1 :])
        flat = offset.where(index.clip(-size, size - 1).map("equal", index), end) + flat
    return flat


@lowers("GatherND")
def gather_nd(x: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    outer, depth = indices.shape[:-1], batch_dims + indices.shape[indices.axis(-1)]
    if not 0 <= batch_dims < depth <= x.rank or outer[:batch_dims] != x.shape[:batch_dims]:
        raise ShapeError(f"indices {list(indices.shape)} do not suit {list(x.shape)}")

    def positions() -> Array:
        batches = np.indices(outer, sparse=True)[:batch_dims]
        given = np.moveaxis(indices.value.elements(), -1, 0)
        return _flat_positions([*batches, *given], x.shape[:depth])

    rows = x.reshape([prod(x.shape[:depth]), *x.shape[depth:]])
    if indices.value.is_constant and not is_open(*x.shape[:depth]):
        return rows.gather(indices.deferred(outer, positions, "int64"), 0)
    given = indices.unstack(-1)
    coordinates = [*(given[0].positions(axis) for axis in range(batch_dims)), *given]
    return rows.gather(_computed_positions(coordinates, x.shape[:depth]), 0)


@lowers("GatherElements")
def gather_elements(x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    axis = x.axis(axis)
    if indices.rank != x.rank:
        raise ShapeError(f"indices {list(indices.shape)} do not suit {list(x.shape)}")

    def positions() -> Array:
        coordinates = list(np.indices(indices.shape, sparse=True))
        coordinates[axis] = indices.value.elements()
        return _flat_positions(coordinates, x.shape)

    flat = x.reshape([x.value.size])
    if indices.value.is_constant and not is_open(*x.shape):
        return flat.gather(indices.deferred(indices.shape, positions, "int64"), 0)
    places = [indices if each == axis else indices.positions(each) for each in range(x.rank)]
    return flat.gather(_computed_positions(places, x.shape), 0)


@lowers("ScatterND")
def scatter_nd(x: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    """Lower ScatterND with constant indices, which exporters write for `x[..., :2] = y`.

    It becomes a gather, in which each row comes from `x` or from the updates.
    """
    if reduction != "none":
        raise UnsupportedError(f"reduction {reduction!r} is not supported")
    if is_open(*x.shape, *indices.shape) and (corner := box_corner(indices)):
        return _with_box(x, corner, indices.shape[:-1], updates)
    _require_constant(indices)
    depth = indices.shape[indices.axis(-1)]
    if not 0 < depth <= x.rank or updates.shape != indices.shape[:-1] + x.shape[depth:]:
        raise ShapeError(f"indices {list(indices.shape)} do not suit its data and updates")
    old, new, width = prod(x.shape[:depth]), prod(indices.shape[:-1]), prod(x.shape[depth:])

    def sources() -> Array:
        given = np.moveaxis(indices.value.elements(), -1, 0)
        picks = np.arange(old)
        picks[_flat_positions(list(given), x.shape[:depth]).ravel()] = old + np.arange(new)
        return picks

    row = [width] if width != 1 else []
    rows = x.reshape([old, *row]).concat([updates.reshape([new, *row])], 0)
    return rows.gather(x.deferred((old,), sources, "int64"), 0).reshape(x.shape)


def _with_box(x: Expr, corner: Sequence[int], box: Shape, updates: Expr) -> Expr:
    """Return `x` with updates in a box of its leading axes."""
    shape, rest = (*box, *x.shape[len(box) :]), [0] * (x.rank - len(box))
    if not updates.rank == len(shape) == x.rank:
        raise ShapeError(f"updates {list(updates.shape)} do not suit {list(x.shape)}")
    before = [*corner, *rest]
    after = [whole - start - n for whole, start, n in zip(x.shape, before, shape, strict=True)]
    for given, wanted in zip(updates.shape, shape, strict=True):
        x.graph.assume_equal(given, wanted)
    for amount in (*before, *after):
        x.graph.assume_at_most(0, amount)
    if shape == x.shape and not any(amount != 0 for amount in before):
        return updates.reshape(shape)
    inside = x.constant(True, "bool").broadcast([*box, *[1] * len(rest)]).pad(before, after)
    return updates.reshape(shape).pad(before, after).where(inside, x)


@lowers("Trilu")
def triangle(x: Expr, k: Expr | None = None, *, upper: int = 1) -> Expr:
    rows, columns = x.shape[x.axis(-2) :]
    if is_open(rows, columns):
        k = k or x.constant(0, "int64")
    if k is not None and (not k.value.is_constant or is_open(rows, columns)):
        offsets, k = x.positions(-1) - x.positions(-2), k.reshape([])
        return x.where(k.map("less_equal", offsets) if upper else offsets.map("less_equal", k), 0)
    diagonal = 0 if k is None else min(max(number(k), -rows), columns)

    def kept() -> Array:
        below = np.tri(rows, columns, diagonal - 1 if upper else diagonal, dtype=bool)
        return ~below if upper else below

    return x.where(x.deferred((rows, columns), kept, "bool"), 0)


@lowers("Pad")
def pad(
    x: Expr,
    pads: Integers,
    value: Expr | float | None = None,
    axes: Expr | None = None,
    *,
    mode: str = "constant",
) -> Expr:
    amounts = extents(pads)
    chosen = [x.axis(axis) for axis in integers(axes) or range(x.rank)]
    if len(amounts) != 2 * len(chosen):
        raise ShapeError(f"pads {amounts} are not two numbers for each of {len(chosen)} axes")
    before, after = [0] * x.rank, [0] * x.rank
    for index, axis in enumerate(chosen):
        before[axis], after[axis] = amounts[index], amounts[index + len(chosen)]
    if mode == "constant" and isinstance(value, Expr) and not value.value.is_constant:
        inside = x.constant(True, "bool").broadcast(x.shape).pad(before, after)
        return x.pad(before, after).where(inside, value.reshape([]))
    if mode == "constant":
        return x.pad(before, after, 0 if value is None else number(value))
    if mode not in _COPYING_PADS or any(not is_open(n) and n < 0 for n in amounts):
        raise UnsupportedError(f"pads {amounts} in mode {mode!r} are not supported")
    for axis in chosen:
        x = _pad_with_copies(x, axis, (before[axis], after[axis]), mode)
    return x


def _pad_with_copies(x: Expr, axis: int, sides: tuple[int, int], mode: str) -> Expr:
    if sides == (0, 0):
        return x
    size = x.shape[axis]
    if is_open(size, *sides):
        # An open amount may be negative in some runs. It then crops, before anything is copied.
        skipped, dropped = (largest(-amount, 0) for amount in sides)
        places = x.counting(size + sum(sides), start=-largest(sides[0], 0))
        sources = _copied_positions(places, size - skipped - dropped, mode)
        return x.gather(sources if skipped == 0 else sources + skipped, axis)
    sources = x.deferred(
        (size + sum(sides),),
        lambda: np.pad(np.arange(size), sides, _COPYING_PADS[mode]),
        "int64",
    )
    return x.gather(sources, axis)


def _copied_positions(places: Expr, size: int, mode: str) -> Expr:
    """Compute which position of an open axis `np.pad` copies to each of some places."""
    places.graph.assume_at_most(2 if mode == "reflect" else 1, size)
    if mode == "edge":
        return places.clip(0, size - 1)
    period = places.constant(size if mode == "wrap" else 2 * size - 2)
    rest = places - places / period * period
    if mode == "wrap":
        return (rest + period).where(rest.map("less", 0), rest)
    return rest.map("abs").map("min", period - rest.map("abs"))
