"""The tiles that a core's buffers hold, and the tensors in global memory that they go to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from aoe.kernels.errors import ProgramError
from aoe.kernels.ir.formats import Array, Box, Layout, extents_of, slices_of


def relative(box: Box, within: Box) -> Box:
    """Return `box` in the coordinates of a tile. Raises `ProgramError` if it lies outside."""
    inside = []
    for (start, stop), (first, last) in zip(box, within, strict=True):
        if start < first or stop > last:
            raise ProgramError(f"elements {box} are read from a buffer that holds {within}")
        inside.append((start - first, stop - first))
    return tuple(inside)


def overlap(box: Box, other: Box) -> Box | None:
    """Return the box that lies in both, if any does."""
    both = tuple((max(a, c), min(b, d)) for (a, b), (c, d) in zip(box, other, strict=True))
    return both if all(start < stop for start, stop in both) else None


@dataclass(frozen=True, slots=True)
class Tile:
    """The logical values of the part `box` of a tensor. They are never changed in place."""

    values: Array
    box: Box

    def read(self, box: Box) -> Array:
        """Return the values in a box. Raises `ProgramError` if the tile does not hold them all."""
        if box == self.box:
            return self.values
        if 0 in (extents := extents_of(box)):
            return np.empty(extents, self.values.dtype)
        return self.values[slices_of(relative(box, self.box))]


class SparseTensor:
    """A tensor of zeros that takes memory only for the tiles that are written to it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.tiles: list[Tile] = []
        """What was written, oldest first."""

    def read(self, box: Box) -> Array:
        """Return the logical values in a box."""
        values = np.zeros(extents_of(box), self.layout.dtype)
        for tile in self.tiles:
            if (both := overlap(box, tile.box)) is not None:
                values[slices_of(relative(both, box))] = tile.read(both)
        return values

    def write(self, box: Box, values: Array) -> None:
        """Replace the logical values in a box."""
        self.tiles.append(Tile(values.astype(self.layout.dtype), box))
