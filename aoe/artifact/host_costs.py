"""Gives each host step of a plan a cost, whether or not the compiler has run it."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from aoe.kernels.ir.graph import HostProgram
from aoe.kernels.ir.host_cost import HostCost
from aoe.kernels.ir.plan import HostStep, Plan
from aoe.kernels.ir.sizes import nominal
from aoe.kernels.target import Target

_estimates: WeakKeyDictionary[HostProgram, HostCost] = WeakKeyDictionary()


def cost_of(step: HostStep) -> HostCost:
    """Return the cost that the compiler found, or else an estimate from the step's shapes."""
    program = step.program
    if program.cost is None and program not in _estimates:
        from aoe.frontend.host.costs import estimated_cost  # Most models need no ONNX to load.

        _estimates[program] = estimated_cost(program)
    return program.cost or _estimates[program]


def host_step_us(step: HostStep, plan: Plan, target: Target) -> float:
    """Return a step's time, with the crossing of its tensors. Its weights stay on the host."""
    crossing = {*step.inputs, *step.outputs}.difference(plan.constants)
    nbytes = sum(nominal(plan.tensors[tensor].nbytes) for tensor in crossing)
    return cost_of(step).us + target.hardware.host.us(nbytes)


class HostMemory(NamedTuple):
    """What a plan's host regions hold."""

    constants: set[int]
    """The plan's weights that nothing else reads."""
    own_weights: int
    """The bytes of the weights inside their programs."""
    tensors: int
    """The peak bytes of one region's tensors, since they run one at a time."""


def host_memory(plan: Plan) -> HostMemory:
    steps = plan.host_steps
    constants = {tensor for step in steps for tensor in step.inputs if tensor in plan.constants}
    constants.difference_update(*(s.inputs for s in plan.steps if not isinstance(s, HostStep)))
    costs = list(map(cost_of, steps))
    return HostMemory(
        constants,
        sum(cost.weight_bytes for cost in costs),
        max((cost.tensor_bytes for cost in costs), default=0),
    )
