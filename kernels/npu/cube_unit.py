"""What the cube's own data paths compute: matrices from tiles in L1, and their products."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from aoe.kernels.errors import ProgramError
from aoe.kernels.halves import widened
from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.formats import Array, Shape, copy_blocks, slices_of
from aoe.kernels.npu.access import GROUP, resized
from aoe.kernels.npu.memories import Tile, overlap, relative
from aoe.kernels.npu.program import Matrix


class _Unfolded(NamedTuple):
    """Whole blocks of channels of an unfolded image, from the depth `start`."""

    tile: Tile
    place: tuple[object, ...]
    start: int
    columns: Array


class Unfolder:
    """Unfolds tiles in L1. It keeps an image's last blocks, as a step often takes part of one."""

    def __init__(self) -> None:
        self._last: _Unfolded | None = None

    def unfold(
        self, matrix: Matrix, tile: Tile, position: Sequence[int], extents: Shape, padding: int
    ) -> Array:
        """Return an operand as [..., rows, depth], in the type that it is multiplied in.

        An image of several groups has them on an extra first axis.
        """
        if not matrix.window:
            values = _factor(tile.read(matrix.access.box(position, extents)))
            return values.swapaxes(-1, -2) if matrix.is_transposed else values
        axis, last = matrix.depth_axis, self._last
        start, stop = position[axis], position[axis] + extents[axis]
        place = matrix, padding, resized(position, axis, 0), resized(extents, axis, 0)
        if not (
            last
            and (last.tile is tile and last.place == place)
            and last.start <= start < stop <= last.start + last.columns.shape[-1]
        ):
            last = _Unfolded(tile, place, *_im2col(matrix, tile, position, extents, padding))
        self._last = last if stop < last.start + last.columns.shape[-1] else None
        return last.columns[..., start - last.start : stop - last.start]


def _im2col(
    matrix: Matrix, tile: Tile, position: Sequence[int], extents: Shape, padding: int
) -> tuple[int, Array]:
    """Unfold the blocks of channels that a step touches, and return the depth where they start.

    The depth runs over blocks of channels, then taps, then a block's lanes.
    """
    access, lanes = matrix.access, matrix.access.layout.lanes
    slab, depth = prod(matrix.window) * lanes, extents[matrix.depth_axis]
    first_block, skipped = divmod(position[matrix.depth_axis], slab)
    blocks = ceil_div(skipped + depth, slab)
    groups, group_inputs = extents[GROUP], access.spans[1].group_stride
    first = first_block * lanes + position[GROUP] * group_inputs

    spans = access.spans[2:]
    counts = extents[2 : 2 + len(spans)]
    area = []
    for span, count, size, gap in zip(spans, counts, matrix.window, matrix.dilations, strict=True):
        start = span.start(position, extents)
        area.append((start, start + (count - 1) * span.stride + (size - 1) * gap + 1))
    images, _, *pixels = access.box(position, extents)
    wanted = (images, (first, first + (groups - 1) * group_inputs + blocks * lanes), *area)
    real = (images, (0, access.layout.shape[1]), *pixels)

    inside = overlap(wanted, real)
    if inside == wanted:
        image = np.ascontiguousarray(_factor(_channels_last(tile.read(wanted))))
    else:
        sizes = [stop - start for start, stop in (images, *area, wanted[1])]
        image = np.zeros(sizes, _factor_type(tile.values))
        if padding:  # Lanes past the last channel stay zero.
            image[..., : max(access.layout.shape[1] - first, 0)] = padding
        if inside is not None:
            batch, channels, *plane = relative(inside, wanted)
            image[slices_of((batch, *plane, channels))] = _factor(_channels_last(tile.read(inside)))

    per_image, *per_pixel, per_channel = image.strides
    steps = [step * span.stride for step, span in zip(per_pixel, spans, strict=True)]
    taps = [step * gap for step, gap in zip(per_pixel, matrix.dilations, strict=True)]
    rows = (groups, len(image), *counts)
    shape = (*rows, blocks, *matrix.window, lanes)
    strides = (
        group_inputs * per_channel,
        per_image,
        *steps,
        lanes * per_channel,
        *taps,
        per_channel,
    )
    windows: Array = np.ndarray(shape, image.dtype, image, 0, strides)
    columns = windows if windows.flags.c_contiguous else copy_blocks(windows)
    columns = columns.reshape(*rows, blocks * slab)
    return first_block * slab, columns if groups > 1 else columns[0]


def _channels_last(image: Array) -> Array:
    return image.transpose(0, *range(2, image.ndim), 1)


def _factor_type(values: Array) -> type:
    # Sums of products of bytes are exact in float64, and far faster to find than in integers.
    return np.float64 if values.itemsize == 1 else np.float32


def _factor(values: Array) -> Array:
    return widened(values).astype(_factor_type(values), copy=False)


def multiply_add(
    left: Array, right: Array, sums: Array, column_axis: int, group_columns: int
) -> Array:
    """Return `sums` plus the product of two unfolded operands."""
    others = [axis for axis in range(sums.ndim) if axis != column_axis]
    by_rows = sums.transpose(*others, column_axis)
    try:
        if left.ndim > sums.ndim:
            product = _grouped_product(left, right, group_columns)
        elif prod(right.shape[:-2]) == 1:  # One large product is faster than one for each image.
            rows = left.reshape(prod(left.shape[:-1]), left.shape[-1])
            product = rows @ right.reshape(right.shape[-2:]).T
            product = product.reshape(*left.shape[:-1], right.shape[-2])
        else:
            product = left @ right.swapaxes(-1, -2)
    except ValueError:
        product = None
    if product is None or product.shape != by_rows.shape:
        raise ProgramError(
            f"operands of {list(left.shape)} and {list(right.shape)} "
            f"do not multiply to sums of {list(by_rows.shape)}"
        )
    if product.dtype == np.float64:  # Through int64, so that an int32 wraps as on the chip.
        product = product.astype(np.int64)
    product = product.astype(sums.dtype, copy=False)
    product += by_rows
    return product.transpose(*range(column_axis), -1, *range(column_axis, sums.ndim - 1))


def _grouped_product(left: Array, weights: Array, group_columns: int) -> Array:
    """Multiply each group's image by its own rows of the weights. The last group may be short."""
    groups, *rows, depth = left.shape
    columns = len(weights)
    if missing := groups * group_columns - columns:
        weights = np.pad(weights, [(0, missing), (0, 0)])
    product = np.empty((prod(rows), groups, group_columns), left.dtype)
    np.matmul(
        left.reshape(groups, prod(rows), depth),
        np.ascontiguousarray(weights.reshape(groups, group_columns, -1).swapaxes(1, 2)),
        out=product.swapaxes(0, 1),
    )
    return product.reshape(*rows, groups * group_columns)[..., :columns]
