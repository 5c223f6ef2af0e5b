"""Cuts a kernel's loops into a grid of blocks, and assigns the blocks to cores.

A block here is one core's piece of work, as in CUDA and Ascend C. It has nothing to do with the
32-byte blocks of a format.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Generic, TypeVar

from aoe.kernels.ir.counting import Condition, Quantity, ceil_div, minimum, product, where

_Size_co = TypeVar("_Size_co", int, Quantity, covariant=True)


class Grid(Generic[_Size_co]):
    """The blocks that the splits give, of which core `c` takes `c`, `c + cores`, and so on.

    Usually each core has one block. With more blocks than cores, they run in waves: cores get
    unequal work, but what one wave touches may fit L2 where the whole does not.
    """

    def __init__(
        self,
        splits: Sequence[_Size_co],
        limit: _Size_co | None = None,
        last_first: Condition = False,
    ) -> None:
        """Use at most `limit` cores. `last_first` numbers blocks along the last axis first."""
        self.splits: Sequence[_Size_co] = splits
        self._is_limited, self._last_first = limit is not None, last_first
        self.blocks: _Size_co = product(splits)
        self.cores: _Size_co = self.blocks if limit is None else minimum(self.blocks, limit)
        self.waves: _Size_co = 1 if limit is None else ceil_div(self.blocks, limit)
        self.busy_cores: Quantity = self.cores if limit is None else self.blocks / self.waves
        """The mean number of cores at work, since the last wave may leave some idle."""

    def as_ints(self) -> Grid[int]:
        """Convert the grid of a single schedule to ints."""
        limit = int(self.cores) if self._is_limited else None
        return Grid([int(split) for split in self.splits], limit, bool(self._last_first))

    def blocks_of(self: Grid[int], core: int) -> list[list[int]]:
        """Return the index in the grid of each block that a core runs."""
        axes = range(len(self.splits))
        indices = []
        for number in range(core, self.blocks, self.cores):
            index = [0] * len(axes)
            for axis in reversed(axes) if self._last_first else axes:
                number, index[axis] = divmod(number, self.splits[axis])
            indices.append(index)
        return indices

    def parts_per_wave(self, axes: Collection[int]) -> tuple[Quantity, Quantity]:
        """Count the parts of a tensor that varies along `axes`: those in one wave, and all."""
        parts = product(self.splits[axis] for axis in axes)
        if type(self.waves) is int and self.waves == 1:
            return parts, parts
        return minimum(product(self._wave_shape[axis] for axis in axes), self.cores), parts

    def parts_per_panel(self, axes: Collection[int]) -> tuple[Quantity, Quantity]:
        """Count such a tensor's parts in one panel, and the panels that read each part."""
        return product(self.splits[axis] for axis in axes), 1

    @cached_property
    def _wave_shape(self) -> list[Quantity]:
        """How many blocks a wave spans along each axis of the grid."""

        def reach(splits: Sequence[Quantity]) -> list[Quantity]:
            inner = (product(splits[:axis]) for axis in range(len(splits)))
            return [minimum(n, ceil_div(self.cores, i)) for n, i in zip(splits, inner, strict=True)]

        both = zip(reach(self.splits[::-1])[::-1], reach(self.splits), strict=True)
        return [where(self._last_first, *pair) for pair in both]
