"""How a tensor's elements lie in memory.

A blocked format cuts one axis into *lanes* that fill 32 bytes and stores them innermost. A fractal
format also pads one axis to whole blocks of 16 rows. Padding is zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import starmap
from math import prod
from types import EllipsisType
from typing import Any, ClassVar, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from aoe.kernels.ir.counting import Num, ceil_div, product, round_up, where

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[tuple[int, int], ...]
"""A half-open range of positions on each axis."""
Index: TypeAlias = tuple[slice | EllipsisType, ...]
Format: TypeAlias = Literal[
    "ND", "NHWC", "NC1HWC0", "NC1HWC0_C04", "FRACTAL_Z", "FRACTAL_Z_C04", "FRACTAL_NZ"
]
"""ND is row-major, so for an image it is NCHW."""

BFLOAT16 = np.dtype(ml_dtypes.bfloat16).name
"""numpy knows this name only once `ml_dtypes` has been imported."""
HALF_TYPES = ("float16", BFLOAT16)

BLOCK_BYTES = 32
_CACHE_LINE = 64
FRACTAL_ROWS = 16
FEW_CHANNELS = 4
"""The lanes of the C04 formats, which spare an RGB image most of its padding."""


def whole(shape: Sequence[int]) -> Box:
    """Return the box that covers all of a shape."""
    return tuple((0, extent) for extent in shape)


def extents_of(box: Box) -> Shape:
    """Return the box's size on each axis."""
    return tuple([stop - start for start, stop in box])


def slices_of(box: Box) -> Index:
    """Return the numpy index that selects the box."""
    return (*starmap(slice, box), ...)


def _is_long(size: int) -> bool:
    return size not in (0, 1)


def is_float(dtype: str) -> bool:
    return dtype.startswith("float") or dtype == BFLOAT16


def kind_of(dtype: np.dtype[Any]) -> str:
    """Return numpy's letter for a kind of element. To numpy itself, bfloat16 is just bytes."""
    return "f" if dtype.type is ml_dtypes.bfloat16 else dtype.kind


@dataclass(frozen=True)
class Layout:
    """Where the elements of a shape lie in one format. Build one with `layout_of`."""

    shape: Shape
    dtype: str
    format: Format
    itemsize: int
    order: tuple[int, ...]
    """The logical axes, outermost in memory first."""
    lane_axis: int | None
    lanes: int
    row_axis: int | None

    is_tileable: ClassVar[bool] = True
    """Whether kernels can read and write parts of it. If not, it is only for constants."""

    def resized(self, shape: Shape) -> Layout:
        """Return the layout of another shape, in the same type and format."""
        return layout_of(shape, self.dtype, self.format)

    def granule(self, axis: int) -> int:
        """Return the multiple at which a tile must start on `axis` to cover whole blocks."""
        if axis == self.lane_axis:
            return self.lanes
        return FRACTAL_ROWS if axis == self.row_axis else 1

    def stored_extents(self, extents: Sequence[Num]) -> list[Num]:
        """Return the physical dimensions, outermost first, of a tile with these extents."""
        stored: list[Num] = []
        for axis in self.order:
            extent = extents[axis]
            if axis == self.lane_axis:
                extent = ceil_div(extent, self.lanes)
            elif axis == self.row_axis:
                extent = round_up(extent, FRACTAL_ROWS)
            stored.append(extent)
        if self.lane_axis is not None:
            stored.append(self.lanes)
        return stored

    @cached_property
    def stored_shape(self) -> Shape:
        """The tensor's physical dimensions, padding included."""
        return tuple(self.stored_extents(self.shape))

    @cached_property
    def nbytes(self) -> int:
        return prod(self.stored_shape) * self.itemsize

    @property
    def innermost_axis(self) -> int | None:
        """The logical axis along which neighbouring elements are neighbours in memory."""
        if self.lane_axis is not None:
            return self.lane_axis
        return next((axis for axis in reversed(self.order) if _is_long(self.shape[axis])), None)

    @property
    def is_row_major(self) -> bool:
        """Whether the bytes are those of the same tensor in ND."""
        if self.nbytes != prod(self.shape) * self.itemsize:
            return False
        axes = self.order if self.lane_axis is None else (*self.order, self.lane_axis)
        moving = [axis for axis, n in zip(axes, self.stored_shape, strict=True) if _is_long(n)]
        return moving == sorted(moving)

    def tile_bytes(self, extents: Sequence[Num]) -> Num:
        """Return the bytes that a tile with these extents takes, padding included."""
        return product(self.stored_extents(extents)) * self.itemsize

    def traffic(self, extents: Sequence[Num]) -> tuple[Num, Num]:
        """Return the bytes in a tile, and the bytes in each contiguous run of it."""
        tile = self.stored_extents(extents)
        run: Num = self.itemsize
        is_contiguous: Any = True
        for extent, full in zip(reversed(tile), reversed(self.stored_shape), strict=True):
            if full > 1:
                run = run * where(is_contiguous, extent, 1)
                is_contiguous = is_contiguous & (extent == full)
        return product(tile) * self.itemsize, run

    def is_aligned(self, box: Box) -> bool:
        """Return whether the box starts at the start of a block on every axis."""
        return all(
            axis is None or box[axis][0] % self.granule(axis) == 0
            for axis in (self.lane_axis, self.row_axis)
        )

    def blocks(self, box: Box) -> Index:
        """Return the index, into the stored array, of the whole blocks that `box` touches."""
        index = []
        for axis in self.order:
            start, stop = box[axis]
            if axis == self.lane_axis:
                start, stop = start // self.lanes, ceil_div(stop, self.lanes)
            elif axis == self.row_axis:
                start, stop = start - start % FRACTAL_ROWS, round_up(stop, FRACTAL_ROWS)
            index.append((start, stop))
        return slices_of(tuple(index))

    def pack(self, values: Array, stored: Array | None = None) -> Array:
        """Lay logical values out in this format, into `stored` if given."""
        if stored is None:
            stored = np.empty(self.stored_shape, self.dtype)
        padded_shape = self._padded_shape()
        if padded_shape != self.shape:
            padded = np.zeros(padded_shape, values.dtype)
            padded[slices_of(whole(self.shape))] = values
            values = padded
        elif values.shape != padded_shape:
            values = np.broadcast_to(values, padded_shape)
        view = self._in_logical_order(stored)
        values = values.reshape(view.shape)
        if self.lane_axis is None:
            view[...] = values
        else:
            copy_blocks(self._lanes_last(values), self._lanes_last(view))
        return stored

    def unpack(self, stored: Array) -> Array:
        """Return the logical values of an array that is stored in this format."""
        padded = self._in_logical_order(stored).reshape(self._padded_shape())
        return padded[slices_of(whole(self.shape))]

    def unpack_lanes_last(self, stored: Array) -> Array:
        """Return what `unpack` does, with the lane axis innermost in memory, which is faster."""
        if (axis := self.lane_axis) is None:
            return self.unpack(stored)
        blocks = copy_blocks(self._lanes_last(self._in_logical_order(stored)))
        rows, last = (
            blocks.reshape(*blocks.shape[:-2], prod(blocks.shape[-2:])),
            len(self.shape) - 1,
        )
        return rows.transpose(*range(axis), last, *range(axis, last))[slices_of(whole(self.shape))]

    def _lanes_last(self, split: Array) -> Array:
        """Move the blocks and the lanes to the end of an array that has both in logical order."""
        axis = self.lane_axis
        assert axis is not None
        return split.transpose(*range(axis), *range(axis + 2, split.ndim), axis, axis + 1)

    def _padded_shape(self) -> Shape:
        return tuple(round_up(size, self.granule(axis)) for axis, size in enumerate(self.shape))

    def _in_logical_order(self, stored: Array) -> Array:
        axes = [self.order.index(axis) for axis in range(len(self.shape))]
        if self.lane_axis is not None:
            axes.insert(self.lane_axis + 1, len(self.shape))
        return stored.transpose(axes)


class _FewChannelWeights(Layout):
    """FRACTAL_Z_C04: a fractal matrix of outputs by taps, with four channels to a tap."""

    is_tileable = False

    @property
    def _matrix(self) -> Layout:
        depth = prod(self.shape[2:]) * FEW_CHANNELS
        return layout_of((self.shape[0], depth), self.dtype, "FRACTAL_NZ")

    @cached_property
    def stored_shape(self) -> Shape:
        return self._matrix.stored_shape

    @property
    def is_row_major(self) -> bool:
        return False

    def pack(self, values: Array, stored: Array | None = None) -> Array:
        taps = np.zeros((self.shape[0], *self.shape[2:], FEW_CHANNELS), values.dtype)
        taps[..., : self.shape[1]] = np.moveaxis(values, 1, -1)
        return self._matrix.pack(taps.reshape(self._matrix.shape), stored)

    def unpack(self, stored: Array) -> Array:
        taps = self._matrix.unpack(stored).reshape(self.shape[0], *self.shape[2:], FEW_CHANNELS)
        return np.moveaxis(taps[..., : self.shape[1]], -1, 1)


@lru_cache(maxsize=8192)
def layout_of(shape: Shape, dtype: str, format: Format = "ND") -> Layout:
    """Return the layout of a tensor with this shape, type and format."""
    itemsize = np.dtype(dtype).itemsize
    axes = tuple(range(len(shape)))
    lanes = BLOCK_BYTES // itemsize
    match format:
        case "ND":
            return Layout(shape, dtype, format, itemsize, axes, None, 1, None)
        case "NC1HWC0":
            return Layout(shape, dtype, format, itemsize, axes, 1, lanes, None)
        case "NHWC":
            return Layout(shape, dtype, format, itemsize, (0, *axes[2:], 1), None, 1, None)
        case "NC1HWC0_C04":
            return Layout(shape, dtype, format, itemsize, axes, 1, FEW_CHANNELS, None)
        case "FRACTAL_Z_C04":
            return _FewChannelWeights(shape, dtype, format, itemsize, axes, None, 1, None)
        case "FRACTAL_Z":
            return Layout(shape, dtype, format, itemsize, (*axes[1:], 0), 1, lanes, 0)
        case "FRACTAL_NZ":
            *batch, row, column = axes
            order = (*batch, column, row)
            return Layout(shape, dtype, format, itemsize, order, column, lanes, row)
    raise ValueError(f"unknown format {format!r}")


@dataclass(frozen=True, slots=True)
class Tensor:
    """An array in some format, which is read and written by logical position."""

    layout: Layout
    stored: Array

    @classmethod
    def of(cls, layout: Layout, values: Array) -> Tensor:
        """Pack logical values into a new tensor."""
        return cls(layout, layout.pack(values))

    def values(self) -> Array:
        """Return all the logical values."""
        return self.layout.unpack(self.stored)

    def read(self, box: Box) -> Array:
        """Return the logical values in a box."""
        if 0 in extents_of(box):
            return np.empty(extents_of(box), self.layout.dtype)
        if not self.layout.is_tileable:
            return self.values()[slices_of(box)]
        hull, inside = self._hull(box)
        return hull.layout.unpack_lanes_last(hull.stored)[inside]

    def write(self, box: Box, values: Array) -> None:
        """Replace the logical values in a box."""
        hull, inside = self._hull(box)
        if hull.layout.shape != extents_of(box):
            merged = hull.values().copy()
            merged[inside] = values
            values = merged
        hull.layout.pack(values, hull.stored)

    def _hull(self, box: Box) -> tuple[Tensor, Index]:
        """Return a view of the whole blocks around `box`, and where `box` lies in it."""
        layout = self.layout
        shape, inside = [], []
        for axis, (start, stop) in enumerate(box):
            granule = layout.granule(axis)
            first = start - start % granule
            shape.append(min(round_up(stop, granule), layout.shape[axis]) - first)
            inside.append((start - first, stop - first))
        hull = Tensor(layout.resized(tuple(shape)), self.stored[layout.blocks(box)])
        return hull, slices_of(tuple(inside))


def copy_blocks(source: Array, target: Array | None = None) -> Array:
    """Copy an array whose last axis is short, into `target` or else a new row-major array."""
    if target is None:
        target = np.empty(source.shape, source.dtype)
    if source.dtype == target.dtype and source.strides[-1] == target.strides[-1] == source.itemsize:
        # numpy starts a loop for each run of the last axis, unless the run is a single element.
        block = f"V{source.shape[-1] * source.itemsize}"
        target.view(block)[...] = source.view(block)
    else:
        target[...] = source
    return target


def aligned_array(shape: Shape, dtype: str) -> Array:
    """Allocate an array that starts on a cache line, since a load across two costs double."""
    memory = np.empty(prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)
