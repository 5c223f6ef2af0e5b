"""Keeps the tensors between kernels in the chip's cache, as far as they fit."""

from collections import defaultdict
from dataclasses import replace

from aoe.kernels.ir.plan import Kernel, Plan, PlanStep
from aoe.kernels.ir.sizes import nominal
from aoe.kernels.ir.workload import placed


def assign_places(plan: Plan, cache_bytes: int) -> Plan:
    """Place each tensor in L2 if it fits beside those that are there when it is written."""
    buffers = plan.buffers()
    cached = _cached_buffers(plan, buffers, cache_bytes)
    tensors = tuple(
        replace(tensor, type=replace(tensor.type, place="l2")) if buffer in cached else tensor
        for tensor, buffer in zip(plan.tensors, buffers, strict=True)
    )

    def in_place(step: PlanStep) -> PlanStep:
        if not isinstance(step, Kernel):
            return step
        places = tuple(tensors[tensor].type.place for tensor in (*step.inputs, *step.outputs))
        return replace(step, workload=placed(step.workload, places))

    return replace(plan, tensors=tensors, steps=tuple(map(in_place, plan.steps)))


def _cached_buffers(plan: Plan, buffers: list[int], cache_bytes: int) -> set[int]:
    kernels = plan.kernels
    host_operands = [
        tensor for step in (*plan.host_steps, *plan.control_steps) for tensor in step.inputs
    ]
    in_dram = {buffers[tensor] for tensor in (*plan.outputs.values(), *host_operands)}
    last_read = {buffers[t]: time for time, kernel in enumerate(kernels) for t in kernel.inputs}

    cached = set()
    room = cache_bytes
    freed_after: dict[int, int] = defaultdict(int)
    for time, kernel in enumerate(kernels):
        [output] = kernel.outputs
        size = nominal(plan.tensors[output].nbytes)
        if buffers[output] not in in_dram and size <= room:
            cached.add(output)
            room -= size
            freed_after[last_read[output]] += size
        room += freed_after[time]
    return cached
