"""How a finished tile goes from L0C, through the kernel's other steps, to global memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from aoe.kernels.ir.counting import Quantity
from aoe.kernels.ir.primitives import Map
from aoe.kernels.ir.quantized import SCALE_SHIFT, multiplies_bytes
from aoe.kernels.ir.workload import TensorType, Workload
from aoe.kernels.npu.access import Access, Extents
from aoe.kernels.npu.chain import Chain
from aoe.kernels.npu.chip import Chip, Memory
from aoe.kernels.npu.cube.problem import CubeProblem
from aoe.kernels.npu.program import BufferPlan

Route: TypeAlias = Literal["fixpipe", "vector", "staged"]
"""Sums go straight out, through the core's vector unit, or through L2 to separate vector cores."""


@dataclass(frozen=True, eq=False)
class Drain:
    """A cube kernel's epilogue: the steps after the matmul, and the route by which sums leave."""

    route: Route
    chain: Chain
    sums: Access
    side_inputs: dict[int, Access]
    """The tensors that the steps read beside the sums: a bias, a residual."""
    output: Access
    adds: bool = False
    """Whether it adds the sums into a workspace with no steps, as cores that split the depth do."""

    @classmethod
    def of(cls, problem: CubeProblem) -> Drain:
        """Return the drain that applies the kernel's other steps and stores its output."""
        workload, chip = problem.workload, problem.chip
        first, last = len(workload.inputs), len(workload.shapes) - 1
        chain = Chain.extract(
            workload,
            last,
            workload.output,
            [first],
            problem.native_format,
            free_steps=_free_steps(workload, problem.column_axis),
        )
        side_inputs = {
            value: Access.of(value, workload.inputs[value], problem.spans)
            for value in chain.values
            if value < first and workload.inputs[value].place != "register"
        }
        route: Route = "staged" if chip.is_separated else "vector"
        if chip.cores.fixpipe and _suits_fixpipe(workload, problem.column_axis):
            route = "fixpipe"
        output = Access.of(first, workload.output, problem.spans)
        return cls(route, chain, _sums(problem), side_inputs, output)

    @classmethod
    def of_partial_sums(cls, problem: CubeProblem, *, in_chunks: bool = False) -> Drain:
        """Return the drain that adds into a workspace, for cores that split the depth.

        A core that works `in_chunks` comes back to a panel of sums while it is still in L2.
        """
        sums, value = _sums(problem), len(problem.workload.inputs)
        output = replace(sums, place="l2") if in_chunks else sums
        chain = Chain.extract(problem.workload, value, sums.type, [value], problem.native_format)
        route: Route = "fixpipe" if problem.chip.cores.fixpipe else "vector"
        return cls(route, chain, sums, {}, output, adds=True)

    def buffers(
        self, tile: Extents, chunk: Extents, tile_slots: Quantity, chunk_slots: Quantity
    ) -> dict[int | str, BufferPlan]:
        """Return the buffers that the drain needs.

        Side inputs are loaded for a whole tile. The vector unit takes the sums a chunk at a time.
        """
        memory: Memory = "L1" if self.route == "fixpipe" else "UB"
        buffers: dict[int | str, BufferPlan] = {
            value: BufferPlan(f"input {value}", memory, side.tile_bytes(tile), tile_slots)
            for value, side in self.side_inputs.items()
        }
        if self.route == "fixpipe":
            return buffers
        buffers["result"] = BufferPlan("result", "UB", self.output.tile_bytes(chunk), chunk_slots)
        if self.route == "staged":
            buffers["stage"] = BufferPlan("stage", "L2", self.sums.tile_bytes(tile), 2)
        if not self.adds:
            slots = chunk_slots if self.route == "staged" else 1
            buffers["sums"] = BufferPlan("sums", "UB", self.sums.tile_bytes(chunk), slots)
            buffers["scratch"] = BufferPlan("scratch", "UB", self.chain.scratch_bytes(chunk))
        return buffers

    def vector_units(self, chip: Chip) -> int:
        """Return how many vector cores work on each of its instructions."""
        return chip.cores.vector_cores_each if self.route == "staged" else 1


def _sums(problem: CubeProblem) -> Access:
    """Return the 32-bit result, which is also the workspace of cores that split the depth."""
    workload = problem.workload
    sums = TensorType(workload.output.shape, problem.sums_dtype, problem.native_format)
    fits = sums.layout.nbytes <= problem.chip.streaming_bytes
    sums = TensorType(sums.shape, sums.dtype, sums.format, "l2" if fits else "dram")
    return Access.of(len(workload.inputs) + 1, sums, problem.spans)


def _free_steps(workload: Workload, column_axis: int) -> int:
    """Count the leading steps that cost the vector unit nothing.

    Sums start from the bias, and the copy out of L0C can apply a ReLU.
    """
    if multiplies_bytes(workload):
        return int(_scales_columns(workload, column_axis))
    count, sums = 0, len(workload.inputs)
    for function in ("add", "relu"):
        for step in workload.steps[count + 1 : count + 2]:
            side_inputs = [
                workload.shapes[value] for value in step.arguments if value != sums + count
            ]
            long_axes = {
                axis for shape in side_inputs for axis, size in enumerate(shape) if size > 1
            }
            is_own = len(side_inputs) == len(step.arguments) - 1 and long_axes <= {column_axis}
            if step.primitive == Map(function) and is_own:
                count += 1
    return count


def _scales_columns(workload: Workload, column_axis: int) -> bool:
    """Return whether the first step scales and shifts integer sums by column.

    On any route, that can be done as they leave L0C.
    """
    if not multiplies_bytes(workload) or len(workload.steps) < 2:
        return False
    step, sums = workload.steps[1], len(workload.inputs)
    shapes = workload.argument_shapes(step)[1:]
    long_axes = {axis for shape in shapes for axis, size in enumerate(shape) if size > 1}
    return (
        step.primitive == SCALE_SHIFT and step.arguments[0] == sums and long_axes <= {column_axis}
    )


def _suits_fixpipe(workload: Workload, column_axis: int) -> bool:
    """Return whether the FixPipe can do all the steps.

    It can add a number to each column, or rescale integers, and then apply a ReLU.
    """
    steps = [step.primitive for step in workload.steps[1:]]
    if _scales_columns(workload, column_axis):
        # Of quantized numbers, a ReLU is the larger of each and the zero point.
        has_floor = steps[1:] == [Map("max")] and () in workload.argument_shapes(workload.steps[2])
        return has_floor or steps[1:] in ([], [Map("relu")])
    side_inputs = [x for i, x in enumerate(workload.inputs) if i not in workload.head.arguments]
    long_axes = {axis for side in side_inputs for axis, size in enumerate(side.shape) if size > 1}
    add, relu = Map("add"), Map("relu")
    has_bias = (
        steps in ([add], [add, relu]) and len(side_inputs) == 1 and long_axes <= {column_axis}
    )
    return has_bias or steps in ([], [relu])
