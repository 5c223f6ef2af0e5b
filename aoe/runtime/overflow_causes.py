"""Names the node, input or weight at which a number left float16's range, and the fix."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from aoe.kernels.ir.elementwise import LARGEST_HALF, SMALLEST_NORMAL_HALF
from aoe.kernels.ir.plan import CONVERSION, ControlStep, HostStep, Kernel, Plan, PlanStep
from aoe.kernels.overflow import MASK_MAGNITUDE
from aoe.options.operator_names import listed
from aoe.runtime.unbounded import Extremes

_LIMIT = f"float16's limit of {LARGEST_HALF:.0f}"
_FLOOR = f"float16's normal range, which starts at {SMALLEST_NORMAL_HALF:.2g}"
KEEP_IN_FLOAT32 = (
    "Compile with --sample_input and these inputs, which keeps in float32 the nodes that need it, "
    "or with --precision_mode must_keep_origin_dtype"
)
_CHECK = "Check the inputs. If the source model is right on them, rounding lost a small number"


class Cause(NamedTuple):
    """What happened and what to do about it, as the parts of a warning."""

    event: str
    fix: str = KEEP_IN_FLOAT32
    is_overflow: bool = True
    may_be_mask: bool = False
    """Whether the number was given, and is so large that it may stand for infinity."""


class Causes:
    """Describes causes in the terms of one plan's source model."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def within(
        self, kernel: Kernel, extremes: Mapping[int, Extremes], shadowed: Collection[int]
    ) -> Iterator[Cause]:
        """Yield each overflow, NaN or infinity that starts in a kernel, in the order of its steps.

        The operands at the positions `shadowed` have their causes already.
        """
        workload, nothing = kernel.workload, Extremes()
        for position in range(len(workload.inputs)):
            own = extremes.get(position, nothing)
            if position not in shadowed and (largest := own.largest or own.faint):
                yield self._operand(kernel, kernel.inputs[position], largest)
        for value, step in enumerate(workload.steps, len(workload.inputs)):
            own = extremes.get(value, nothing)
            read = [extremes.get(argument, nothing) for argument in step.arguments]
            reads_nan = any(each.has_nan for each in read)
            reads_only_numbers = not reads_nan and not any(each.has_infinity for each in read)
            if own.largest and not any(each.largest for each in read):
                yield self.overflow(kernel, value, own.largest)
            elif own.faint and not any(each.faint for each in read):
                yield self.overflow(kernel, value, own.faint)
            elif own.has_nan and not reads_nan:
                yield _not_finite(kernel, value, "a NaN")
            elif own.has_new_infinity or (own.has_infinity and reads_only_numbers):
                yield _not_finite(kernel, value, "an infinity")

    def overflow(self, kernel: Kernel, value: int, largest: float | None) -> Cause:
        """Return the cause that is an overflow, or an underflow, of one of a kernel's values."""
        return _out_of_range(_subject(kernel, value), largest)

    def faint_weight(self, reader: PlanStep, tensor: int, largest: float) -> Cause:
        """Return the cause that is a weight which lost its digits when the model was compiled."""
        return _out_of_range(self._constant(reader, tensor), largest)

    def weight(self, reader: PlanStep, tensor: int) -> Cause:
        """Return the cause that is a weight which was clipped when the model was compiled."""
        return Cause(f"{self._constant(reader, tensor)} overflowed, and was clipped to {_LIMIT}")

    def _operand(self, reader: Kernel, tensor: int, largest: float) -> Cause:
        subject, source = self._constant(reader, tensor), tensor
        for step in reversed(self._plan.steps):
            if source in step.outputs:
                if isinstance(step, Kernel) and step.type != CONVERSION:
                    return self.overflow(step, len(step.workload.shapes) - 1, largest)
                subject = f"The result of node '{step.name}' ({step.type})"
                if isinstance(step, ControlStep) and source in step.aliases:
                    source = step.aliases[source]
                elif isinstance(step, HostStep | ControlStep):
                    break
                else:
                    source = step.inputs[0]
        for name, number in self._plan.inputs.items():
            if number == source:
                subject = f"Input '{name}' of {self._reader_of(reader)}"
        return _out_of_range(subject, largest)._replace(may_be_mask=largest >= MASK_MAGNITUDE)

    def _constant(self, reader: PlanStep, tensor: int) -> str:
        name = self._plan.tensors[tensor].name
        subject = f"Weight '{name}'" if name else "A weight"
        return f"{subject} of {self._reader_of(reader)}"

    def _reader_of(self, step: PlanStep) -> str:
        """Name a step's node, or for a conversion, the node that it is made for."""
        for later in self._plan.steps:
            if step.type == CONVERSION and step.outputs[0] in later.inputs:
                step = later
        return f"node '{step.name}' ({step.type})"


def _out_of_range(subject: str, largest: float | None) -> Cause:
    if largest and largest < 1:
        event = f"{subject} underflowed: it reached only {largest:.3g}, below {_FLOOR}"
        return Cause(event, is_overflow=False)
    reached = f"reached {largest:.3g}, past" if largest else "passed"
    return Cause(f"{subject} overflowed: it {reached} {_LIMIT}")


def _not_finite(kernel: Kernel, value: int, what: str) -> Cause:
    return Cause(
        f"{_subject(kernel, value)} made {what}", f"{_CHECK}. {KEEP_IN_FLOAT32}", is_overflow=False
    )


def _subject(kernel: Kernel, value: int) -> str:
    """Name the node that computes a value. A plan records only the nodes of the whole kernel."""
    workload, origins = kernel.workload, kernel.origins
    position = value - len(workload.inputs)
    if len(origins) == len(workload.steps):
        node = origins[position]
    else:
        node = origins[-1] if 0 < position == len(workload.steps) - 1 else origins[0]
    others = listed([origin.name for origin in origins if origin != node])
    subject = f"Node '{node.name}' ({node.type})"
    return f"{subject}, fused with {others}," if others else subject
