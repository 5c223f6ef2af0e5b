"""What the tilings of cube and vector kernels have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from aoe.kernels.ir.counting import (
    Num,
    Quantity,
    ceil_div,
    maximum,
    minimum,
    round_up,
    snap,
    where,
)
from aoe.kernels.ir.formats import Shape
from aoe.kernels.npu.chip import Memory
from aoe.kernels.npu.grid import Grid
from aoe.kernels.space import Table

PartialSchedule: TypeAlias = Mapping[str, Quantity]
"""Requested values for some knobs, which need not be legal. Only the splits must be given."""

BLOCK_ORDER = "cell_order"
"""A schedule with this knob may have more blocks than cores. 1 numbers the last axis first."""
MAX_WAVES = 16


@dataclass(frozen=True)
class Loops:
    """A kernel's loop axes, and the cores that can split them."""

    names: tuple[str, ...]
    shape: Shape
    units: Shape
    """Blocks and tiles are multiples of these. An axis of one unit is never cut."""
    cores: int
    unsplit: tuple[int, ...] = ()

    @cached_property
    def split_knobs(self) -> dict[int, str]:
        """The name of the knob for each axis that cores can split."""
        return {
            axis: f"split_{name}"
            for axis, name in enumerate(self.names)
            if self.shape[axis] > self.units[axis] and axis not in self.unsplit
        }

    @cached_property
    def size_knobs(self) -> dict[int, str]:
        """The optional knobs that give a block's extent, where an even split is not wanted."""
        return {axis: f"block_{self.names[axis]}" for axis in self.split_knobs}

    @cached_property
    def one_wave(self) -> Table:
        """The grids that give no core more than one block."""
        return self.splits(self.cores)

    def block_extent(self, axis: int, split: Num, extent: int | None = None) -> Num:
        """Return a full block's extent on an axis that is split `split` ways."""
        extent = extent or self.shape[axis]
        return minimum(round_up(ceil_div(extent, split), self.units[axis]), extent)

    def splits(self, blocks: int) -> Table:
        """List the grids of up to `blocks` blocks, none empty. Outer axes are split first."""
        table: Table = {}
        used = np.ones(1)
        for axis, knob in reversed(self.split_knobs.items()):
            tried = np.arange(1.0, blocks + 1)
            splits = tried[ceil_div(self.shape[axis], self.block_extent(axis, tried)) == tried]
            rows, picks = np.nonzero(used[:, None] * splits <= blocks)
            table = {name: column[rows] for name, column in table.items()} | {knob: splits[picks]}
            used = used[rows] * splits[picks]
        return table


class Tiling:
    """Completes a partial schedule, or a table of them, and clamps each knob to a legal value.

    Knobs are legalized in order. A requested value becomes the nearest one that the earlier knobs
    allow, and a knob that is not given follows the default rule. So a schedule is legal if
    legalizing leaves it as it is, and it needs no more cores and memory than the chip has.
    """

    memory: dict[Memory, Quantity]
    max_waves = MAX_WAVES

    def __init__(self, loops: Loops, partial: PartialSchedule) -> None:
        self._partial = partial
        self.knobs: dict[str, Quantity] = {}
        self.block: list[Quantity] = list(loops.shape)
        """The extents of the grid's first block, which is the largest."""
        self.splits: list[Quantity] = [1] * len(loops.shape)
        for axis, knob in loops.split_knobs.items():
            if (size_knob := loops.size_knobs[axis]) in partial:
                size = snap(partial[size_knob], loops.shape[axis], loops.units[axis])
                self.block[axis] = self._set_knob(size_knob, size)
            else:
                self.block[axis] = loops.block_extent(axis, maximum(partial[knob], 1))
            self.splits[axis] = self._set_knob(knob, ceil_div(loops.shape[axis], self.block[axis]))
        self.grid: Grid[Quantity] = Grid(self.splits)
        if BLOCK_ORDER in partial:
            order = where(self.grid.blocks > loops.cores, minimum(partial[BLOCK_ORDER], 1), 0)
            self.grid = Grid(self.splits, loops.cores, self._set_knob(BLOCK_ORDER, order) > 0)

    def _requested(self, knob: str, rule: Callable[[], Quantity]) -> Quantity:
        """Return the knob's value in the partial schedule, or else the default rule's."""
        return self._partial[knob] if knob in self._partial else rule()

    def _optional(self, knob: str, usual: Quantity, most: Quantity, least: int = 1) -> Quantity:
        """Clamp a knob that a schedule may leave out, in which case it has its usual value."""
        if knob not in self._partial:
            return usual
        return self._set_knob(knob, minimum(maximum(self._partial[knob], least), most))

    def _set_knob(self, knob: str, value: Quantity) -> Quantity:
        self.knobs[knob] = value
        return value

    def _slots(
        self, knob: str, uses: Quantity, rule: Callable[[], Quantity] = lambda: 2
    ) -> Quantity:
        """Set a buffer's slots to 1 or 2. One that is filled only once has no use for two."""
        return self._set_knob(
            knob, minimum(maximum(self._requested(knob, rule), 1), minimum(uses, 2))
        )
