"""Adds up the time of a whole plan. Every latency and bound of a model comes from here."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import fsum

from aoe.artifact.host_costs import host_step_us
from aoe.kernels.ir.graph import Value
from aoe.kernels.ir.plan import CONVERSION, HostStep, Kernel, Plan
from aoe.kernels.target import Target


@dataclass(frozen=True, slots=True)
class StepTime:
    """The time of one kernel or host step. A region has its first node's name and type."""

    name: str
    type: str
    us: float
    workload_key: str | None
    """It is None for a step on the host."""


@dataclass(frozen=True, slots=True)
class PlanTime:
    """The time of one inference, and of each of its steps."""

    total_us: float
    """The sum of the steps, and of the host's cost to start an inference and wait for it."""
    steps: tuple[StepTime, ...]

    @property
    def host_us(self) -> float:
        """The part of the total that the host's regions take, with their crossings."""
        return fsum(step.us for step in self.steps if step.workload_key is None)


def plan_latency(plan: Plan, target: Target, kernel_us: Mapping[str, float]) -> PlanTime:
    """Return a plan's time, given each kernel's time by its workload's key."""
    steps = []
    for step in plan.steps:
        if isinstance(step, Kernel):
            key = step.workload.key
            steps.append(StepTime(step.name, step.type, kernel_us[key], key))
        elif isinstance(step, HostStep):
            steps.append(StepTime(step.name, step.type, host_step_us(step, plan, target), None))
    return PlanTime(target.hardware.inference_us + fsum(step.us for step in steps), tuple(steps))


def roofline_us(uncut: Plan, target: Target) -> float:
    """Return the time that no plan of this model can beat."""
    # One roofline for the whole model: another plan might overlap one layer's traffic with
    # another layer's work, so a sum of the layers' rooflines would not be a bound.
    multiply_adds = sum(
        target.lowering.least_multiply_adds(kernel.workload) for kernel in uncut.kernels
    )
    return target.runner.roofline.bound(multiply_adds, _unavoidable_bytes(uncut))


def _unavoidable_bytes(plan: Plan) -> int:
    """Return the DRAM traffic of reading weights and inputs once, and writing outputs once."""
    buffers = plan.buffers()
    sources = {tensor: tensor for tensor in (*plan.inputs.values(), *plan.constants)}
    needed: dict[Value | int, int] = {}
    for kernel in plan.kernels:
        for position, tensor in enumerate(kernel.inputs):
            source = sources.get(buffers[tensor])
            operand = kernel.workload.inputs[position]
            if source is None or operand.place == "register":
                continue
            if kernel.type == CONVERSION:
                sources[kernel.outputs[0]] = source
                continue
            elements = kernel.workload.bytes_needed(position) // operand.layout.itemsize
            # A weight that is laid out in two ways counts once.
            identity = plan.constants.get(source, source)
            nbytes = elements * plan.tensors[source].type.layout.itemsize
            needed[identity] = max(needed.get(identity, 0), nbytes)

    written = {kernel.outputs[0] for kernel in plan.kernels}
    results = written.intersection(buffers[tensor] for tensor in plan.outputs.values())
    return sum(needed.values()) + sum(plan.tensors[tensor].nbytes for tensor in results)
