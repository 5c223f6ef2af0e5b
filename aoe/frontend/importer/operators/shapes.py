"""Lowers the operators that give the same elements another shape or order."""

from collections.abc import Sequence
from math import prod

import numpy as np

from aoe.frontend.importer.registry import Integers, extents, integers, lowers
from aoe.kernels.errors import OpenSizeError, ShapeError
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.primitives import Concat
from aoe.kernels.ir.sizes import is_open, may_be_equal, surely_less


@lowers("Identity")
def identity(x: Expr) -> Expr:
    return x


@lowers("Reshape")
def reshape(x: Expr, shape: Expr, *, allowzero: int = 0) -> Expr:
    sizes = extents(shape)
    for axis, size in enumerate(sizes):
        if is_open(size) and (size,) != x.shape[axis : axis + 1]:
            # A 0 would mean the input's own size, and a -1 whatever is left.
            x.graph.assume_at_most(0 if allowzero else 1, size)
    return x.reshape(n if n != 0 or allowzero else x.shape[x.axis(i)] for i, n in enumerate(sizes))


@lowers("Flatten")
def flatten(x: Expr, *, axis: int = 1) -> Expr:
    cut = axis if axis == x.rank else x.axis(axis)
    return x.reshape([prod(x.shape[:cut]), prod(x.shape[cut:])])


@lowers("Squeeze")
def squeeze(x: Expr, axes: Integers | None = None) -> Expr:
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    dropped = {x.axis(axis) for axis in integers(axes)}
    unsure = {axis for axis, size in enumerate(x.shape) if is_open(size) and may_be_equal(size, 1)}
    if unsure and not dropped:
        raise OpenSizeError("its rank depends on whether an open size is 1")
    for axis in dropped & unsure:
        x.graph.assume_equal(x.shape[axis], 1)
    dropped, ones = dropped or ones, ones | unsure
    if not dropped <= ones:
        raise ShapeError(f"axis {min(dropped - ones)} of {list(x.shape)} does not have size 1")
    return x.reshape(size for axis, size in enumerate(x.shape) if axis not in dropped)


@lowers("Unsqueeze")
def unsqueeze(x: Expr, axes: Integers) -> Expr:
    listed = integers(axes)
    rank = x.rank + len(listed)
    added = {axis % rank for axis in listed if -rank <= axis < rank}
    if len(added) != len(listed):
        raise ShapeError(f"axes {listed} are not distinct axes of a tensor of rank {rank}")
    sizes = iter(x.shape)
    return x.reshape([1 if axis in added else next(sizes) for axis in range(rank)])


@lowers("Transpose")
def transpose(x: Expr, *, perm: Sequence[int] = ()) -> Expr:
    return x.transpose(perm or reversed(range(x.rank)))


@lowers("Expand")
def expand(x: Expr, shape: Expr) -> Expr:
    sizes = extents(shape)
    for size in filter(is_open, sizes):
        x.graph.assume_at_most(0, size)
    return x.broadcast(sizes)


@lowers("Tile")
def tile(x: Expr, repeats: Expr) -> Expr:
    counts = extents(repeats)
    if len(counts) != x.rank or any(surely_less(count, 0) for count in counts):
        raise ShapeError(f"repeats {counts} do not suit {list(x.shape)}")
    for axis, count in enumerate(counts):
        if count != 1:
            x.graph.assume_at_most(0, count)
            outer, (size, *inner) = x.shape[:axis], x.shape[axis:]
            copies = x.reshape([prod(outer), 1, size * prod(inner)]).broadcast([1, count, 1])
            x = copies.reshape([*outer, count * size, *inner])
    return x


@lowers("Concat")
def concat(first: Expr, *others: Expr, axis: int) -> Expr:
    if not all(isinstance(part, Expr) for part in (first, *others)):
        raise ShapeError("an operand has no name")
    parts = (first, *others)
    if any(part.value.size != 0 for part in parts):
        return first.concat(others, axis)
    # A vector of no elements stands for nothing at all, as old PyTorch exports have it.
    shapes = [part.shape for part in parts if part.shape != (0,)] or [first.shape]
    if not -len(shapes[0]) <= axis < len(shapes[0]):
        raise ShapeError(f"{list(shapes[0])} has no axis {axis}")
    shape = Concat(axis % len(shapes[0])).result_shape(shapes)
    return first.constant(np.empty(shape), first.dtype)


def _image_shape(x: Expr, blocksize: int, mode: str) -> Sequence[int]:
    if x.rank != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise ShapeError(f"blocks of {blocksize} in mode {mode!r} do not suit {list(x.shape)}")
    return x.shape


@lowers("DepthToSpace")
def depth_to_space(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    (n, c, h, w), b = _image_shape(x, blocksize, mode), blocksize
    if mode == "DCR":
        blocks = x.reshape([n, b, b, c // b**2, h, w]).transpose([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([n, c // b**2, b, b, h, w]).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape([n, c // b**2, h * b, w * b])


@lowers("SpaceToDepth")
def space_to_depth(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    (n, c, h, w), b = _image_shape(x, blocksize, mode), blocksize
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    blocks = x.reshape([n, c, h // b, b, w // b, b]).transpose(order)
    return blocks.reshape([n, c * b**2, h // b, w // b])
