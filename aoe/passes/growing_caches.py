"""Lets a decoder's key-value caches grow where they lie, in buffers that have room to spare.

A *cache* is an input to which a kernel appends lines, to give an output. Both get `spare` lines
after each of their matrices: an open size, which is 0 for dense arrays. When the caller gives one
buffer for the two, the kernel writes only the new lines.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from aoe.kernels.ir.plan import Kernel, Plan, PlanStep, View
from aoe.kernels.ir.primitives import Concat
from aoe.kernels.ir.sizes import UNBOUNDED, Symbol, is_open

SPARE_IN_INPUTS = Symbol("(spare lines in inputs)", 0, UNBOUNDED, 0)
SPARE_IN_OUTPUTS = Symbol("(spare lines in outputs)", 0, UNBOUNDED, 0)


def with_growing_caches(plan: Plan) -> Plan:
    """Give spare lines to the caches of open length that only kernels read, line by line."""
    buffers = plan.buffers()
    aliases, readers = defaultdict(list), defaultdict[int, list[PlanStep]](list)
    for tensor, buffer in enumerate(buffers):
        aliases[buffer].append(plan.tensors[tensor].type)
    for step in plan.steps:
        for tensor in step.inputs:
            readers[buffers[tensor]].append(step)
    outputs = [buffers[tensor] for tensor in plan.outputs.values()]

    def keeps_its_lines(buffer: int) -> bool:
        matrices = {(type.format, type.shape[-2:]) for type in aliases[buffer]}
        is_direct = all(isinstance(step, Kernel | View) for step in readers[buffer])
        return is_direct and [format for format, _ in matrices] == ["ND"]

    spare: dict[int, int] = {}
    for kernel in filter(_appends_lines, plan.kernels):
        past = buffers[kernel.inputs[kernel.workload.head.arguments[0]]]
        present = kernel.outputs[0]
        is_cache = past in plan.inputs.values() and past not in outputs
        is_cache &= outputs.count(present) == 1 and present in plan.outputs.values()
        if is_cache and all(map(keeps_its_lines, (past, present))):
            spare |= {past: SPARE_IN_INPUTS.size, present: SPARE_IN_OUTPUTS.size}
    if not spare:
        return plan

    def widened(step: PlanStep) -> PlanStep:
        lines = [spare.get(buffers[tensor], 0) for tensor in step.inputs + step.outputs]
        if not isinstance(step, Kernel) or not is_open(*lines):
            return step
        types = zip((*step.workload.inputs, step.workload.output), lines, strict=True)
        *inputs, output = (replace(type, spare=own) for type, own in types)
        return replace(step, workload=replace(step.workload, inputs=tuple(inputs), output=output))

    tensors = (
        replace(tensor, type=replace(tensor.type, spare=spare.get(buffer, 0)))
        for tensor, buffer in zip(plan.tensors, buffers, strict=True)
    )
    return replace(plan, tensors=tuple(tensors), steps=tuple(map(widened, plan.steps)))


def _appends_lines(kernel: Kernel) -> bool:
    workload, rank = kernel.workload, len(kernel.workload.output.shape)
    if rank < 3 or [step.primitive for step in workload.steps] != [Concat(rank - 2)]:
        return False
    past = workload.inputs[workload.head.arguments[0]]
    return is_open(past.shape[-2]) and {past.dtype} == {workload.head.dtype, workload.output.dtype}
