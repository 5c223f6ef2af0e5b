"""Plans where each tensor lies in DRAM. Tensors that are never live together share memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from heapq import heappop, heappush

from aoe.artifact.first_fit import FirstFit
from aoe.artifact.host_costs import host_memory
from aoe.kernels.ir.counting import round_up
from aoe.kernels.ir.flow import Flow
from aoe.kernels.ir.plan import Plan
from aoe.kernels.ir.sizes import nominal
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target

_ALIGNMENT = 512


@dataclass(frozen=True, slots=True)
class Arena:
    """One block of memory that holds all of a plan's tensors but its weights."""

    offsets: Mapping[int, int]
    """The offset of each tensor that owns its bytes."""
    nbytes: int


@dataclass(frozen=True, slots=True)
class MemoryUse:
    """The bytes that a model needs, by purpose."""

    weights: int
    tensors: int
    """L2 is a cache, so the tensors that stay in it have addresses too."""
    workspace: int
    """On a processor, it includes the weights as they are laid out for the kernels."""
    host: int = 0
    """The part of the weights and the tensors that the host's regions hold."""

    @property
    def peak(self) -> int:
        return self.weights + self.tensors + self.workspace

    @property
    def on_target(self) -> int:
        return self.peak - self.host

    def shortage(self, target: Target, plan: Plan | None = None) -> str | None:
        """Return a message if the model does not fit the target's memory, and else None.

        Given the plan, it names the node with the largest result.
        """
        if self.on_target <= target.hardware.memory_bytes:
            return None
        return (
            f"The model needs {self.on_target:,} bytes of memory ({self.weights:,} for weights), "
            f"and {target.name} has {target.hardware.memory_bytes:,}. "
            f"{_largest_result(plan) if plan else ''}"
            "Use a smaller batch, or a larger chip."
        )


def lifetimes(plan: Plan) -> dict[int, tuple[int, int]]:
    """Return the first and the last step that needs each buffer, ordered by the first."""
    buffers = plan.buffers()
    spans = {buffers[tensor]: (0, 0) for tensor in plan.inputs.values()}
    uses = Flow(plan).uses()
    for time, tensors in enumerate([*uses, plan.outputs.values()]):
        for buffer in (buffers[tensor] for tensor in tensors):
            if buffer not in plan.constants:
                spans[buffer] = spans.get(buffer, (time,))[0], time
    pinned = {buffers[tensor] for tensor in plan.kept_to_the_end}.intersection(spans)
    return dict.fromkeys(sorted(pinned), (0, len(uses))) | {
        buffer: span for buffer, span in spans.items() if buffer not in pinned
    }


def open_lifetimes(plan: Plan) -> dict[int, tuple[int, int]]:
    """Return the lifetimes in an open plan's arena, which holds no inputs and no outputs.

    They stay in the order of first use, so that a size that is found in mid-run moves no buffer.
    """
    buffers = plan.buffers()
    outside = {buffers[tensor] for tensor in (*plan.inputs.values(), *plan.outputs.values())}
    pinned = {buffers[tensor] for tensor in plan.kept_to_the_end}
    return {
        buffer: (first, len(plan.steps) if buffer in pinned else last)
        for buffer, (first, last) in lifetimes(replace(plan, kept_to_the_end=())).items()
        if buffer not in outside
    }


def plan_arena(plan: Plan) -> Arena:
    """Lay out the tensors by first fit: each takes the lowest gap that holds it."""
    spans = lifetimes(plan)
    sizes = {b: round_up(max(nominal(plan.tensors[b].nbytes), 0), _ALIGNMENT) for b in spans}
    memory, offsets = FirstFit(sizes.values()), dict.fromkeys(spans, 0)
    live: list[tuple[int, int]] = []
    for buffer, (first, last) in spans.items():
        while live and live[0][0] < first:
            _, ended = heappop(live)
            memory.release(offsets[ended], sizes[ended])
        if sizes[buffer]:
            offsets[buffer] = memory.take(sizes[buffer])
            heappush(live, (last, buffer))
    return Arena(offsets, max((offsets[b] + sizes[b] for b in spans), default=0))


def memory_use(plan: Plan, target: Target, schedules: Mapping[str, Schedule]) -> MemoryUse:
    """Return the memory that a plan needs with these schedules, at its nominal sizes."""
    weights = sum(plan.tensors[tensor].nbytes for tensor in plan.constants)
    workspace, host = target.packager.workspace_bytes(plan, schedules), host_memory(plan)
    return MemoryUse(
        weights + host.own_weights,
        plan_arena(plan).nbytes + host.tensors,
        workspace,
        host.own_weights + host.tensors + sum(plan.tensors[t].nbytes for t in host.constants),
    )


def _largest_result(plan: Plan) -> str:
    results = ((plan.tensors[t].nbytes, step) for step in plan.steps for t in step.outputs)
    nbytes, step = max(results, key=lambda result: nominal(result[0]), default=(0, None))
    return f"Node '{step.name}' ({step.type}) alone makes {nominal(nbytes):,}. " if step else ""
