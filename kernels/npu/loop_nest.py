"""Builds loop nests from levels, and gives each core the nests of its blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from aoe.kernels.ir.formats import Array, Shape
from aoe.kernels.npu.access import Access, resized
from aoe.kernels.npu.grid import Grid
from aoe.kernels.npu.program import Body, Buffer, Instruction, Load, Loop, Operation, Pipe


class TileLoop(NamedTuple):
    """A loop over tiles of one axis. The last tile may be short."""

    axis: int
    tile: int


Wrapper: TypeAlias = Callable[[Shape, Body], Body]
"""Takes a tile's extents and the body of the levels inside, and returns its own body."""
Level: TypeAlias = TileLoop | Wrapper


def loop_nest(levels: Sequence[Level]) -> Callable[[Shape], Body]:
    """Return a function that builds the body for any extents, from levels outermost first."""
    return _Nest(levels).body


class _Nest:
    """Builds each body once. Closures that called each other would wait for the collector."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self._levels = levels
        self._built: dict[tuple[int, Shape], Body] = {}

    def body(self, extents: Shape, first: int = 0) -> Body:
        """Return the body of the levels from `first` on. A loop of one tile is left out."""
        for depth, level in enumerate(self._levels[first:], first):
            if type(level) is TileLoop and level.tile >= extents[level.axis]:
                continue
            if (body := self._built.get((depth, extents))) is None:
                body = self._built[depth, extents] = (
                    self._loops(depth, extents, *level)
                    if isinstance(level, TileLoop)
                    else level(extents, self.body(extents, depth + 1))
                )
            return body
        return ()

    def _loops(self, depth: int, extents: Shape, axis: int, tile: int) -> Body:
        def loop(start: int, size: int, count: int) -> Loop:
            body = self.body(resized(extents, axis, size), depth + 1)
            return Loop(axis, start, size, count, body)

        count, tail = divmod(extents[axis], tile)
        full = loop(0, tile, count)
        return (full, loop(count * tile, tail, 1)) if tail else (full,)


def _block_extents(index: Sequence[int], block: Shape, shape: Shape) -> Shape:
    return tuple(min(size, n - i * size) for i, size, n in zip(index, block, shape, strict=True))


def body_of_core(
    core: int, grid: Grid[int], block: Shape, shape: Shape, body_for: Callable[[Shape], Body]
) -> Body:
    """Return one core's part of a loop nest over `shape`. Blocks past the end are left out."""
    bodies: Body = ()
    for index in grid.blocks_of(core):
        extents = _block_extents(index, block, shape)
        if min(extents) > 0:
            body = body_for(extents)
            for axis, split in enumerate(grid.splits):
                if split > 1:
                    body = (Loop(axis, index[axis] * block[axis], extents[axis], 1, body),)
            bodies += body
    return bodies


def outlines_of_cores(
    indices: Array, cores: int, block: Shape, shape: Shape, body_for: Callable[[Shape], Body]
) -> tuple[list[Body], tuple[int, ...]]:
    """Gather each core's equal blocks in loops, and name the cores that could take the longest.

    Core `c` takes the blocks in rows `c`, `c + cores`, and so on, of `indices`.
    """
    uneven = [axis for axis, size in enumerate(block) if shape[axis] % size]
    is_short = indices[:, uneven] == [shape[axis] // block[axis] for axis in uneven]
    kinds = is_short @ (1 << np.arange(len(uneven)))
    counts = np.zeros((cores, 1 << len(uneven)), int)
    np.add.at(counts, (np.arange(len(kinds)) % cores, kinds), 1)

    @cache
    def loop(kind: int, count: int) -> Loop:
        short = [axis for bit, axis in enumerate(uneven) if kind >> bit & 1]
        extents = tuple(shape[a] % size if a in short else size for a, size in enumerate(block))
        return Loop(0, 0, 0, count, body_for(extents))

    rows = list(map(tuple, counts.tolist()))
    bodies = {row: tuple(loop(kind, n) for kind, n in enumerate(row) if n) for row in rows}

    def outlasts(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
        """Return whether full blocks can stand in for all that one core lacks of another's."""
        lacking = sum(max(theirs - own, 0) for own, theirs in zip(one[1:], other[1:], strict=True))
        return one != other and one[0] - other[0] >= lacking

    longest = [row for row in bodies if not any(outlasts(other, row) for other in bodies)]
    return [bodies[row] for row in rows], tuple(map(rows.index, longest))


def busiest_cores(
    grid: Grid[int],
    block: Shape,
    shape: Shape,
    sources: Iterable[Access],
    axes: Iterable[int] = (),
) -> tuple[int, ...]:
    """Return one core for each distinct list of blocks that could take the longest.

    In one wave, the first core has a full block. A shorter one can be slower only along `axes`, or
    where a full block's halo spans a tensor's whole axis, which joins its runs into longer ones.
    """
    uneven = {axis for axis, size in enumerate(block) if shape[axis] % size}
    if grid.waves == 1 and uneven:
        spanning = set(axes)
        for access in sources:
            sides = zip(access.spans, access.tile(block), access.layout.shape, strict=True)
            spanning.update(
                s.axis for s, part, size in sides if part == size and s.axis is not None
            )
        uneven &= spanning
    distinct = {}
    for core in reversed(range(grid.cores if uneven else 1)):
        blocks = (_block_extents(index, block, shape) for index in grid.blocks_of(core))
        distinct[tuple(extents[axis] for extents in blocks for axis in uneven)] = core
    return tuple(distinct.values())


def load_and_hold(
    source: Access,
    buffer: Buffer,
    reader: Pipe,
    stored_as: Access | None = None,
    indices: Access | None = None,
    loader: Pipe = Pipe.MTE2,
) -> Wrapper:
    """Load an operand's tile, and keep it for as long as the levels inside run."""
    flag = (buffer,)
    wait, free = Instruction(reader, wait_filled=flag), Instruction(reader, set_free=flag)

    def wrap(extents: Shape, inside: Body) -> Body:
        load = Load(source, buffer, extents, stored_as or source, indices)
        return (producer(buffer, loader, load), wait, *inside, free)

    return wrap


def producer(target: Buffer, pipe: Pipe, operation: Operation) -> Instruction:
    """Return an instruction that fills a buffer's next slot, for another pipe to read."""
    return Instruction(pipe, operation, wait_free=(target,), set_filled=(target,))


def consumer(source: Buffer, pipe: Pipe, operation: Operation) -> Instruction:
    """Return an instruction that reads a slot which another pipe has filled, then frees it."""
    return Instruction(pipe, operation, wait_filled=(source,), set_free=(source,))
