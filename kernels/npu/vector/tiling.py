"""The knobs of a vector kernel, and their default rule.

`split_<axis>`  how many blocks the axis is split into
`tile_<axis>`   the extent of a tile in the UB
`buffers`       1, or 2 to overlap loads, work and stores
"""

from __future__ import annotations

import functools

from aoe.kernels.ir.counting import (
    Quantity,
    balanced,
    ceil_div,
    maximum,
    minimum,
    product,
    snap,
    where,
)
from aoe.kernels.npu.access import Access, Extents, resized
from aoe.kernels.npu.program import BufferPlan, memory_use
from aoe.kernels.npu.tiling import PartialSchedule, Tiling
from aoe.kernels.npu.vector.problem import Section, VectorProblem

SCRATCH, RESULT = -1, -2
"""Buffers that no value of the workload names."""


class VectorTiling(Tiling):
    """A vector kernel's legal knobs, with the tile and the buffers that follow."""

    def __init__(self, problem: VectorProblem, partial: PartialSchedule) -> None:
        super().__init__(problem.loops, partial)
        self.problem = problem
        self.tile = list(self.block)
        for axis in problem.cut_order:
            knob = f"tile_{axis}"
            requested = self._requested(knob, functools.partial(self._largest_that_fits, axis))
            size = snap(requested, self.block[axis], problem.loops.units[axis])
            self.tile[axis] = self._set_knob(knob, size)
        tiles = product(ceil_div(self.block[axis], self.tile[axis]) for axis in problem.order)
        self.slots = self._slots("buffers", tiles * len(problem.sections))
        self.buffers = self._buffers(self.tile, self.slots)
        self.memory = memory_use(self.buffers.values())

    def block_of(self, section: Section) -> Extents:
        """Return the extents of a full block of one section."""
        axis = self.problem.section_axis
        size = self.problem.loops.block_extent(axis, self.splits[axis], section.shape[axis])
        return resized(self.block, axis, size)

    def loop_depth(self, access: Access) -> Quantity:
        """Count the loops around an operand's load, down to the last that it depends on."""
        depth: Quantity = 0
        for position, axis in enumerate(self.problem.order, 1):
            if axis in access.axes:
                depth = where(self.tile[axis] < self.block[axis], position, depth)
        return depth

    def _buffers(self, tile: Extents, slots: Quantity) -> dict[int, BufferPlan]:
        problem = self.problem
        sizes: dict[int, Quantity] = {}
        for operand in problem.distinct_operands:
            size = operand.stored_as.tile_bytes(tile)
            sizes[operand.buffer] = maximum(sizes.get(operand.buffer, 0), size)
        buffers = {v: BufferPlan(f"input {v}", "UB", size, slots) for v, size in sizes.items()}
        buffers[RESULT] = BufferPlan("result", "UB", problem.output.tile_bytes(tile), slots)
        scratch = problem.chain.scratch_bytes(tile)
        if fold := problem.fold:
            buffers[fold.value] = BufferPlan("sums", "UB", fold.sums.tile_bytes(tile))
            scratch = scratch + fold.chain.scratch_bytes(tile) + fold.terms.tile_bytes(tile)
        buffers[SCRATCH] = BufferPlan("scratch", "UB", scratch)
        return buffers

    def _largest_that_fits(self, axis: int) -> Quantity:
        """Return an axis's default tile. Outer axes shrink first, to keep transfers long."""
        problem = self.problem
        unit, block = problem.loops.units[axis], self.block[axis]
        slots = self._requested("buffers", lambda: 2)
        one, two = (
            memory_use(self._buffers(resized(self.tile, axis, n * unit), slots).values())["UB"]
            for n in (1, 2)
        )
        units = 1 + (problem.chip.capacity("UB") - one) / maximum(two - one, 1)
        floor = unit if axis == problem.cut_order[-1] else problem.burst_extent(axis)
        return balanced(block, maximum(units * unit, minimum(floor, block)), unit)
