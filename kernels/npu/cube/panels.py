"""Deals many blocks of the output to few cores, a panel at a time, as CANN's MatMulV3 does."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from math import lcm, prod
from typing import NamedTuple, TypeVar

import numpy as np

from aoe.kernels.ir.counting import Quantity, ceil_div, minimum, product, where
from aoe.kernels.ir.formats import Array
from aoe.kernels.npu.grid import Grid

DIAGONALS, ROW_RUNS, COLUMN_RUNS = range(3)
MAX_BLOCKS = 1 << 20

_Size_co = TypeVar("_Size_co", int, Quantity, covariant=True)


class Panels(NamedTuple):
    """How a grid is cut into panels, which are small enough for their operands to stay in L2."""

    row_axis: int
    column_axis: int
    rows: Quantity
    columns: Quantity
    """A panel's size in blocks."""
    order: Quantity
    """`DIAGONALS` deals its blocks in turn; the others give each core a run of them."""


class PanelGrid(Grid[_Size_co]):
    """A grid whose panels are taken in a snake order, within each block of its other axes."""

    def __init__(self, splits: Sequence[_Size_co], limit: _Size_co, panels: Panels) -> None:
        Grid.__init__(self, splits, limit)
        self._panels = panels

    def as_ints(self) -> PanelGrid[int]:
        splits = [int(split) for split in self.splits]
        return PanelGrid(splits, int(self.cores), Panels(*map(int, self._panels)))

    def blocks_of(self: PanelGrid[int], core: int) -> list[list[int]]:
        indices: list[list[int]] = self.indices[core :: self.cores].tolist()
        return indices

    @cached_property
    def indices(self: PanelGrid[int]) -> Array:
        """Every block's index in the grid. Core `c` takes rows `c`, `c + cores`, and so on."""
        row_axis, column_axis, height, width, _ = map(int, self._panels)
        rows, columns = self.splits[row_axis], self.splits[column_axis]
        corners = [
            (top, left)
            for band, top in enumerate(range(0, rows, height))
            for left in range(0, columns, width)[:: -1 if band % 2 else 1]
        ]
        sizes = [(min(height, rows - top), min(width, columns - left)) for top, left in corners]
        within = {size: self._order_within(*size) for size in set(sizes)}
        plane = np.concatenate([within[size] for size in sizes])
        plane += np.repeat(corners, [prod(size) for size in sizes], axis=0)
        others = [1 if a in (row_axis, column_axis) else n for a, n in enumerate(self.splits)]
        indices = np.repeat(np.indices(others).reshape(len(others), -1).T, len(plane), axis=0)
        indices[:, [row_axis, column_axis]] = np.tile(plane, (prod(others), 1))
        return indices

    def _order_within(self: PanelGrid[int], rows: int, columns: int) -> Array:
        """Return the row and column of each block of a panel, in the order of dealing."""
        turn = np.arange(rows * columns)
        if self._panels.order == DIAGONALS:
            return np.stack([turn % rows, (turn + turn // lcm(rows, columns)) % columns], axis=1)
        each, longer = divmod(rows * columns, self.cores)
        wave, core = np.divmod(turn, self.cores)
        number = core * each + np.minimum(core, longer) + wave
        if self._panels.order == ROW_RUNS:
            return np.stack(np.divmod(number, columns), axis=1)
        return np.stack(np.divmod(number, rows)[::-1], axis=1)

    def parts_per_panel(self, axes: Collection[int]) -> tuple[Quantity, Quantity]:
        row_axis, column_axis, rows, columns, _ = self._panels
        sides = {row_axis: rows, column_axis: columns}
        passes = product(
            ceil_div(split, sides.get(axis, 1))
            for axis, split in enumerate(self.splits)
            if axis not in {each % len(self.splits) for each in axes}
        )
        return product(sides.get(axis, 1) for axis in axes), passes

    @cached_property
    def _wave_shape(self) -> list[Quantity]:
        row_axis, column_axis, rows, columns, order = self._panels
        shape: list[Quantity] = [1] * len(self.splits)
        panels = ceil_div(self.cores, rows * columns)
        run = ceil_div(rows * columns, self.cores)
        # Cores whose runs are whole rows, or columns, are all at the same place in them.
        shape[row_axis] = where((order == COLUMN_RUNS) & (run % rows == 0), 1, rows)
        shape[column_axis] = where((order == ROW_RUNS) & (run % columns == 0), 1, columns * panels)
        return [minimum(reach, split) for reach, split in zip(shape, self.splits, strict=True)]
