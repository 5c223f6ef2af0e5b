"""Adds up the time of a whole plan. Every latency and bound of a model comes from here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from math import fsum

from aoe.artifact.host_costs import host_step_us
from aoe.kernels.ir.control import Merge
from aoe.kernels.ir.flow import Flow
from aoe.kernels.ir.graph import Value
from aoe.kernels.ir.plan import CONVERSION, ControlStep, HostStep, Kernel, Plan, PlanStep
from aoe.kernels.ir.sizing import at_nominal
from aoe.kernels.margins import Margins, Work
from aoe.kernels.target import Target


@dataclass(frozen=True, slots=True)
class StepTime:
    """The time of one kernel or host step. A region has its first node's name and type."""

    name: str
    type: str
    us: float
    workload_key: str | None
    """It is None for a step on the host."""
    runs: int = 1
    """How many runs `us` is for: none in the faster branch of an `If`, and many in a loop."""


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
    """Return a plan's time, given each kernel's time by its workload's key.

    Each `If` on a run-time value counts as its slower branch.
    """

    def us_of(step: PlanStep) -> float:
        if isinstance(step, Kernel):
            return kernel_us[step.workload.key]
        if isinstance(step, ControlStep) and isinstance(step.control, Merge):
            return target.hardware.host.us(1)  # The host has waited to read the condition.
        return host_step_us(step, plan, target) if isinstance(step, HostStep) else 0.0

    once = list(map(us_of, plan.steps))
    runs = Flow(plan).runs(once)
    times = [us * count for us, count in zip(once, runs, strict=True)]
    hardware = target.hardware
    call_us = hardware.inference_us + hardware.tensor_us * (len(plan.inputs) + len(plan.outputs))
    return PlanTime(call_us + fsum(times), step_times(plan, times, runs))


def step_times(plan: Plan, times: Sequence[float], runs: Sequence[int]) -> tuple[StepTime, ...]:
    """Describe the kernels and the host steps, given the time and the runs of every step."""
    return tuple(
        StepTime(
            step.name, step.type, us, step.workload.key if isinstance(step, Kernel) else None, n
        )
        for step, us, n in zip(plan.steps, times, runs, strict=True)
        if isinstance(step, Kernel | HostStep)
    )


def work_of(plan: Plan, time: PlanTime) -> Work:
    """Return the kernels that a time counts, each with its part of it."""
    times = (step for step in time.steps if step.workload_key)
    return [
        (kernel, step.us) for kernel, step in zip(plan.kernels, times, strict=True) if step.runs
    ]


def plan_margins(plan: Plan, target: Target, time: PlanTime) -> Margins:
    """Return how far a real chip may be from a plan's time."""
    return target.margins(work_of(plan, time), time.total_us)


def roofline_us(uncut: Plan, target: Target, reached_us: float = 0) -> float:
    """Return the time that no plan of this model can beat. One has taken `reached_us`, if given."""
    uncut = at_nominal(uncut)
    # One roofline for the whole model: another plan might overlap one layer's traffic with
    # another layer's work, so a sum of the layers' rooflines would not be a bound.
    work = [
        target.lowering.least_multiply_adds(step.workload) if isinstance(step, Kernel) else 0
        for step in uncut.steps
    ]
    runs = Flow(uncut).runs(work)
    kernels = [step for step in compress(uncut.steps, runs) if isinstance(step, Kernel)]
    multiply_adds = sum(each * count for each, count in zip(work, runs, strict=True))
    nbytes, runner = _unavoidable_bytes(uncut, kernels), target.runner
    if reached_us:
        uncached = max(nbytes - runner.roofline.cached_bytes, 0)
        runner.note_rates(multiply_adds / reached_us, uncached / reached_us)
    return runner.roofline.bound(multiply_adds, nbytes)


def _unavoidable_bytes(plan: Plan, kernels: Sequence[Kernel]) -> int:
    """Return the DRAM traffic of reading weights and inputs once, and writing outputs once."""
    buffers = plan.buffers()
    sources = {tensor: tensor for tensor in (*plan.inputs.values(), *plan.constants)}
    needed: dict[Value | int, int] = {}
    for kernel in kernels:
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

    written = {kernel.outputs[0] for kernel in kernels}
    results = written.intersection(buffers[tensor] for tensor in plan.outputs.values())
    return sum(needed.values()) + sum(plan.tensors[tensor].nbytes for tensor in results)
