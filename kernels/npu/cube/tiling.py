"""The knobs of a cube kernel, and their default rule.

`split_<axis>`, `split_k`, `split_group`  how many blocks an axis is split into
`m0`, `n0`, `k0`    rows, columns and depth of one cube instruction; L0C holds `m0` by `n0` sums
`hold_m`, `hold_n`  how many tiles of rows (columns) stay in L1 with all their depth; 0 streams
`n_outer`           1 if the loop over columns is outside the loop over rows
`ka`, `kb`          the depth of a streamed left and right tile in L1; the deeper is the outer loop
`ub_columns`        how many of a finished tile's columns the vector unit takes at a time
`*_buffers`         1 or 2 slots for: `a`, `b` in L1; `l0` in L0A and L0B; `c` in L0C; `ub`

A schedule may leave out these, which say what CANN's MatMulV3 can:

`block_<axis>`      a block's extent, where it is not an even share; the split follows from it
`cores`, `panel_m`, `panel_n`, `panel_order`  how many cores take the blocks, and in which order
`k_chunk`           a core adds its sums to a workspace after each chunk of this depth
`l0b_buffers`       the slots in L0B, where they differ from those in L0A
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from math import isqrt

import numpy as np

from aoe.kernels.ir.counting import (
    Quantity,
    balanced,
    ceil_div,
    floor_div,
    maximum,
    minimum,
    pieces,
    product,
    round_down,
    round_up,
    snap,
    where,
)
from aoe.kernels.ir.formats import FRACTAL_ROWS
from aoe.kernels.npu.access import Extents, resized
from aoe.kernels.npu.chip import Memory
from aoe.kernels.npu.cube.drain import Drain
from aoe.kernels.npu.cube.panels import COLUMN_RUNS, DIAGONALS, MAX_BLOCKS, PanelGrid, Panels
from aoe.kernels.npu.cube.problem import CubeProblem, Operand
from aoe.kernels.npu.program import BufferPlan, memory_use
from aoe.kernels.npu.tiling import BLOCK_ORDER, PartialSchedule, Tiling

PANEL_KNOBS = ("cores", "panel_m", "panel_n", "panel_order")
CHUNK = "k_chunk"

_SIDE = FRACTAL_ROWS
_INSTRUCTIONS_PER_LOAD = 4
_HELD_PART_OF_L1 = 0.6
_DEEP_BYTES = 2048
"""A tile of this depth takes some eight times as long to multiply as to leave L0C."""
_ALL_EVICTED = 2.5
"""Nothing stays in L2 of a working set that is this many times what it holds safely."""


class CubeTiling(Tiling):
    """A cube kernel's legal knobs, with the tiles, trip counts and buffers that follow."""

    def __init__(
        self, problem: CubeProblem, drains: tuple[Drain, Drain], partial: PartialSchedule
    ) -> None:
        super().__init__(problem.loops, partial)
        self.problem, self._drains = problem, drains
        self._capacity = problem.chip.capacity
        if not partial.keys().isdisjoint(PANEL_KNOBS):
            self._legalize_panels()
        self._legalize_chunks()
        outer = (self.block[axis] for axis in problem.outer_axes)
        self.repeats = product([self.grid.waves, self.depth_chunks, *outer])
        self._legalize_tile()
        self._legalize_residency()
        self._legalize_depths()
        self._legalize_drain()
        self.memory = memory_use(self.buffers.values())
        memories: tuple[Memory, ...] = ("L1", "UB", "L2")

        def drain_memory(drain: Drain) -> list[Quantity]:
            used = memory_use(self.drain_buffers(drain).values())
            return [used.get(memory, 0) for memory in memories]

        for memory, used in zip(memories, self.for_drain(drain_memory), strict=True):
            self.memory[memory] = self.memory.get(memory, 0) + used

    def for_drain(self, figures: Callable[[Drain], Sequence[Quantity]]) -> Sequence[Quantity]:
        """Compute figures from the drain that each row uses, which depends on `split_k`."""
        whole, split_k = self._drains
        if type(self.splits_depth) is not np.ndarray:
            return figures(split_k if self.splits_depth else whole)
        if not self.splits_depth.any():
            return figures(whole)
        pairs = zip(figures(split_k), figures(whole), strict=True)
        return [np.where(self.splits_depth, *pair) for pair in pairs]

    def drain_buffers(self, drain: Drain) -> dict[int | str, BufferPlan]:
        return drain.buffers(self.tile, self.chunk, self.c_slots, self.ub_slots)

    def _legalize_panels(self) -> None:
        problem, cores = self.problem, self.problem.loops.cores
        axes = problem.plane_axes[0], problem.column_axis
        rows, columns = (self.splits[axis] for axis in axes)
        panels = Panels(
            *axes,
            self._optional("panel_m", rows, rows),
            self._optional("panel_n", columns, columns),
            self._optional("panel_order", DIAGONALS, COLUMN_RUNS, DIAGONALS),
        )
        if BLOCK_ORDER in self.knobs:
            self._set_knob(BLOCK_ORDER, 0)
        limit = self._optional("cores", cores, minimum(cores, self.grid.blocks))
        self.grid, self.max_waves = PanelGrid(self.splits, limit, panels), MAX_BLOCKS // cores

    def _legalize_chunks(self) -> None:
        """Cut the block's depth into chunks. From here on, `block` has the depth of one."""
        axis = self.problem.depth_axis
        self.whole_block = tuple(self.block)
        self.is_chunked = CHUNK in self._partial
        self.depth_chunks: Quantity = 1
        if self.is_chunked:
            chunk = snap(self._partial[CHUNK], self.block[axis], self.problem.loops.units[axis])
            self.depth_chunks = ceil_div(self.block[axis], chunk)
            self.block[axis] = self._set_knob(CHUNK, chunk)
        self.depth = self.block[axis]
        self.splits_depth = self.splits[axis] * self.depth_chunks > 1
        """Whether the sums are added up in a workspace."""

    @property
    def spilled_bytes(self) -> Quantity:
        """The DRAM traffic of the partial sums of chunks, which a core otherwise keeps in L2.

        In CANN's kernel, each core that shares K has two panels of sums of its own, which vector
        cores add up. As those outgrow L2, more of them are written to DRAM and read back.
        """
        if not self.is_chunked:
            return 0.0
        problem, sums = self.problem, self._drains[1].sums
        sharers, room = self.splits[problem.depth_axis], problem.chip.reread_bytes
        by_rows = problem.rows(self.panel) * problem.columns(self.block)
        by_columns = problem.rows(self.block) * problem.columns(self.panel)
        live = 2 * 4 * self.grid.cores * where(self.n_outer, by_columns, by_rows)
        evicted = minimum(maximum((live / room - 1) / (_ALL_EVICTED - 1), 0.0), 1.0)
        return where(sharers > 1, 2 * evicted * sharers * sums.layout.nbytes, 0.0)

    def _legalize_tile(self) -> None:
        problem, block, units = self.problem, self.block, self.problem.loops.units
        rows, columns = problem.row_axes, problem.column_axis
        self.tile = [1 if axis in problem.outer_axes else size for axis, size in enumerate(block)]
        """The extents of the sums in L0C, with all of the block's depth."""
        n0 = snap(self._requested("n0", self._default_n0), block[columns], problem.column_unit)
        self.tile[columns] = self._set_knob("n0", n0)
        box = _box(self._requested("m0", self._default_m0), block, units, rows)
        for axis, size in box.items():
            self.tile[axis] = size
        self._set_knob("m0", product(box.values()))
        self.rows, self.columns = problem.rows(self.tile), problem.columns(self.tile)
        self.tile_counts = {axis: ceil_div(block[axis], size) for axis, size in box.items()}
        self.row_tiles, self.column_tiles = (
            product(self.tile_counts.values()),
            ceil_div(block[columns], n0),
        )
        self.tiles = self.repeats * self.row_tiles * self.column_tiles
        slots = where(8 * self.rows * self.columns <= self._capacity("L0C"), 2, 1)
        self.c_slots = self._slots("c_buffers", self.tiles, lambda: slots)

    def _longest_side(self, memory: Memory) -> Quantity:
        """Return the default limit on the rows or columns of a tile in L0A or L0B.

        It allows two slots, each twice as long as it is deep in bytes: 256 by 128 in 64 KiB.
        """
        nbytes = 2 * max(isqrt(self._capacity(memory)) // 4, _SIDE)
        return self._capacity(memory) // (2 * minimum(self.depth * self.problem.itemsize, nbytes))

    def _default_n0(self) -> Quantity:
        limit = minimum(self._longest_side("L0B"), isqrt(self._capacity("L0C") // 2))
        return balanced(self.block[self.problem.column_axis], limit, self.problem.column_unit)

    def _default_m0(self) -> Quantity:
        problem, block = self.problem, self.block
        columns = problem.columns(self.tile)
        limit = self._capacity("L0C") // (8 * columns)
        # Where half of L0C is too small a tile to hide its loads, a deep one takes all of it.
        starves = (limit + columns) * 2 / problem.chip.rates.load > limit * columns / _SIDE**3
        limit = where(starves & (self.depth * problem.itemsize >= _DEEP_BYTES), 2 * limit, limit)
        limit = minimum(limit, self._longest_side("L0A"))

        # The UB must hold the side inputs and a chunk; half of L1, two of the thinnest left tiles.
        probe = resized(problem.loops.units, problem.column_axis, columns)
        narrow = resized(probe, problem.column_axis, problem.column_unit)
        ub = memory_use(self._drains[0].buffers(probe, narrow, 2, 2).values()).get("UB", 1)
        limit = minimum(limit, self._capacity("UB") * _SIDE // ub)
        thinnest = resized(block, problem.depth_axis, problem.loops.units[problem.depth_axis])
        l1 = 4 * problem.left.matrix.access.tile_bytes(thinnest)
        limit = minimum(limit, self._capacity("L1") * problem.rows(block) // l1)

        limit, plane = round_down(limit, _SIDE), problem.plane(block)
        volume = where(limit < plane, limit, floor_div(limit, round_up(plane, _SIDE)) * plane)
        box = _box(volume, block, problem.loops.units, problem.row_axes)
        return product(balanced(block[a], size, problem.loops.units[a]) for a, size in box.items())

    def _legalize_residency(self) -> None:
        problem, block, columns = self.problem, self.block, self.problem.column_axis
        requested = self._requested("hold_m", lambda: self._default_residency[0])
        self.holds_a = requested > 0
        box = _box(requested, self.tile_counts, [1] * len(block), problem.row_axes)
        self._set_knob("hold_m", where(self.holds_a, product(box.values()), 0))
        requested = self._requested("hold_n", lambda: self._default_residency[1])
        self.holds_b = requested > 0
        held = snap(requested, self.column_tiles)
        self._set_knob("hold_n", where(self.holds_b, held, 0))

        self.panel = list(self.tile)
        """The extents of the tiles whose operands are in L1 together."""
        for axis, count in (*box.items(), (columns, held)):
            self.panel[axis] = minimum(self.tile[axis] * count, block[axis])
        self.row_panels = product(
            ceil_div(self.tile_counts[axis], count) for axis, count in box.items()
        )
        self.column_panels = ceil_div(self.column_tiles, held)

        many_rows, many_columns = self.row_tiles > 1, self.column_tiles > 1
        holds = self.holds_a | self.holds_b
        matters = (many_rows & many_columns) | ((many_rows | many_columns) & holds)
        requested = self._requested("n_outer", lambda: self._default_residency[2])
        self.n_outer = self._set_knob("n_outer", where((requested > 0) & matters, 1, 0)) > 0

    @cached_property
    def _default_residency(self) -> tuple[Quantity, Quantity, Quantity]:
        """The default `hold_m`, `hold_n` and `n_outer`.

        They hold what is used again, as far as it fits: first the weights, then the rows.
        """
        problem, room = self.problem, self._capacity("L1")
        left, right = (operand.matrix.access for operand in (problem.left, problem.right))
        many_rows, many_columns = self.row_tiles > 1, self.column_tiles > 1
        a_tile = left.tile_bytes(self.tile) * minimum(self.row_tiles * self.repeats, 2)
        b_tile = right.tile_bytes(self.tile) * minimum(self.column_tiles * self.repeats, 2)
        all_columns = resized(self.tile, problem.column_axis, self.block[problem.column_axis])
        b_whole = right.tile_bytes(all_columns) * minimum(self.repeats, 2)

        holds_all_b = many_rows & (b_whole <= room * _HELD_PART_OF_L1)
        holds_b = holds_all_b | (many_rows & (b_tile <= room * _HELD_PART_OF_L1))
        a_room = where(holds_all_b, room - b_whole, where(holds_b, 0, room * _HELD_PART_OF_L1))
        holds_a = many_columns & (a_tile <= a_room)
        hold_m, n_outer = where(holds_a, 1, 0), where(holds_b, 1, 0)
        return hold_m, where(holds_all_b, self.column_tiles, n_outer), n_outer

    def _legalize_depths(self) -> None:
        problem, depth, axis = self.problem, self.depth, self.problem.depth_axis
        lanes = problem.lanes
        requested = where(self.holds_a, depth, self._requested("ka", self._default_ka))
        self.ka = self._set_knob("ka", snap(requested, depth, problem.loops.units[axis]))
        requested = where(self.holds_b, self.ka, self._requested("kb", self._default_kb))
        shallow = snap(requested, self.ka, lanes)
        deep = where(requested >= depth, depth, maximum(round_down(requested, self.ka), self.ka))
        self.kb = self._set_knob("kb", where(requested > self.ka, deep, shallow))
        outer = maximum(self.ka, self.kb)
        requested = self._requested("k0", lambda: balanced(shallow, self._deepest_k0, lanes))
        self.k0 = self._set_knob("k0", snap(requested, shallow, lanes))
        self.steps = pieces(depth, self.ka, shallow, self.k0)

        # A held operand is loaded again for each panel of the loop outside it, if there is one.
        outside_a = where(self.n_outer, self.column_panels, 1)
        outside_b = where(self.n_outer, 1, self.row_panels)
        self.a_passes = self.repeats * where(self.holds_a, outside_a, self.column_tiles)
        self.b_passes = self.repeats * where(self.holds_b, outside_b, self.row_tiles)
        self.a_loads = self.a_passes * self.row_panels * pieces(depth, self.ka)
        b_pieces = where(self.holds_b, 1, pieces(depth, outer, self.kb))
        self.b_loads = self.b_passes * self.column_panels * b_pieces
        self.a_extents = resized(self.panel, axis, self.ka)
        self.b_extents = resized(self.panel, axis, where(self.holds_b, depth, self.kb))

        a = problem.left.matrix.access.tile_bytes(self.a_extents)
        b = problem.right.matrix.access.tile_bytes(self.b_extents)
        l0a, l0b = (problem.itemsize * side * self.k0 for side in (self.rows, self.columns))
        l0_fits = (2 * l0a <= self._capacity("L0A")) & (2 * l0b <= self._capacity("L0B"))
        self.l0_slots = self._slots(
            "l0_buffers", self.tiles * self.steps, lambda: where(l0_fits, 2, 1)
        )
        uses = minimum(self.tiles * self.steps, 2)
        self.l0b_slots = self._optional("l0b_buffers", self.l0_slots, uses)
        room: Quantity = self._capacity("L1")
        self.a_slots = self._slots(
            "a_buffers", self.a_loads, lambda: where(2 * a + b <= room, 2, 1)
        )
        room = room - a * self.a_slots
        self.b_slots = self._slots("b_buffers", self.b_loads, lambda: where(2 * b <= room, 2, 1))
        self.buffers = {
            "a": BufferPlan("left operand", "L1", a, self.a_slots),
            "b": BufferPlan("right operand", "L1", b, self.b_slots),
            "l0a": BufferPlan("left fractals", "L0A", l0a, self.l0_slots),
            "l0b": BufferPlan("right fractals", "L0B", l0b, self.l0b_slots),
            "c": BufferPlan("accumulator", "L0C", 4 * self.rows * self.columns, self.c_slots),
        }

    @cached_property
    def _deepest_k0(self) -> Quantity:
        depth = minimum(self._capacity("L0A") // self.rows, self._capacity("L0B") // self.columns)
        lanes = self.problem.lanes
        return maximum(round_down(depth // (2 * self.problem.itemsize), lanes), lanes)

    def _default_ka(self) -> Quantity:
        unit = self.problem.loops.units[self.problem.depth_axis]
        return balanced(self.depth, self._streamed_depth(self.problem.left, unit), unit)

    def _default_kb(self) -> Quantity:
        lanes = self.problem.lanes
        return balanced(self.ka, self._streamed_depth(self.problem.right, lanes), lanes)

    def _streamed_depth(self, operand: Operand, unit: int) -> Quantity:
        """Return a depth that hides a load's start, with two slots in the room that is left."""
        part = where(self.holds_a | self.holds_b, 0.95 - _HELD_PART_OF_L1, 0.49)
        thinnest = resized(self.tile, self.problem.depth_axis, unit)
        units = floor_div(
            self._capacity("L1") * part, 2 * operand.matrix.access.tile_bytes(thinnest)
        )
        return minimum(units * unit, _INSTRUCTIONS_PER_LOAD * self._deepest_k0)

    def _legalize_drain(self) -> None:
        axis = self.problem.column_axis
        n0 = self.tile[axis]
        [uses_fixpipe] = self.for_drain(lambda drain: [drain.route == "fixpipe"])
        is_direct = uses_fixpipe > 0
        requested = where(is_direct, n0, self._requested("ub_columns", self._default_ub_columns))
        columns = self._set_knob("ub_columns", snap(requested, n0, self.problem.column_unit))
        self.chunk = resized(self.tile, axis, columns)
        self.chunks = self.repeats * self.row_tiles * pieces(self.block[axis], n0, columns)
        self.ub_slots = self._slots("ub_buffers", where(is_direct, 1, self.chunks))

    def _default_ub_columns(self) -> Quantity:
        axis, unit = self.problem.column_axis, self.problem.column_unit

        def units_that_fit(drain: Drain) -> list[Quantity]:
            buffers = drain.buffers(self.tile, resized(self.tile, axis, unit), self.c_slots, 2)
            side_bytes = memory_use(buffers.pop(value) for value in drain.side_inputs).get("UB", 0)
            return [
                (self._capacity("UB") - side_bytes) // memory_use(buffers.values()).get("UB", 1)
            ]

        [units] = self.for_drain(units_that_fit)
        return balanced(self.tile[axis], units * unit, unit)


def _box(
    volume: Quantity,
    extents: Extents | dict[int, Quantity],
    units: Sequence[int],
    axes: Sequence[int],
) -> dict[int, Quantity]:
    """Return the largest box in a volume: inner axes whole, one axis cut, and 1 outside it."""
    box: dict[int, Quantity] = {}
    for axis in reversed(axes):
        if type(extents[axis]) is int and extents[axis] == 1:
            box[axis] = 1
            continue
        box[axis] = snap(volume, extents[axis], units[axis])
        volume = floor_div(volume, extents[axis])
    return box
