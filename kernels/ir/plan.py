"""A plan: the kernels and host steps of a model in running order, with no schedules."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from aoe.kernels.ir.control import Control
from aoe.kernels.ir.graph import ALL_DTYPES, FASTER_ON_HOST, HostNode, HostProgram, Origin, Value
from aoe.kernels.ir.sizing import Sizing
from aoe.kernels.ir.strips import Strip
from aoe.kernels.ir.workload import TensorType, Workload

CONVERSION = "TransData"
"""The operator type of a kernel that only changes a tensor's format or element type."""


@dataclass(frozen=True, slots=True)
class PlanTensor:
    """A tensor of a plan, in one format and one place."""

    type: TensorType
    name: str
    """The model's tensor that this one equals, if any."""
    strip: Strip | None = None
    """Which part of that tensor this is, in a group that is cut."""

    @property
    def is_array(self) -> bool:
        """Whether it is an array, and not what only the host can hold, such as a sequence."""
        return self.type.dtype in ALL_DTYPES

    @property
    def nbytes(self) -> int:
        return self.type.layout.nbytes if self.is_array else 0


@dataclass(frozen=True, slots=True)
class _Step:
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    origins: tuple[Origin, ...]
    """The model's nodes that the step computes, the leading one first."""

    @property
    def name(self) -> str:
        return self.origins[0].name

    @property
    def type(self) -> str:
        return self.origins[0].type


@dataclass(frozen=True, slots=True)
class Kernel(_Step):
    """A step that runs a workload on the target."""

    workload: Workload


@dataclass(frozen=True, slots=True)
class HostStep(_Step):
    """A step that runs an operator, or a region of connected ones, on the host."""

    program: HostProgram

    @property
    def nodes(self) -> tuple[HostNode, ...]:
        """Its nodes with their reasons. A plan that was read from a file knows only the first."""
        program = self.program
        own = HostNode(self.origins[0], program.domain, program.reason, program.runnable)
        return program.members or (own,)


@dataclass(frozen=True, slots=True)
class View(_Step):
    """The same bytes under another shape or format. It takes no time."""


@dataclass(frozen=True, slots=True)
class Part(_Step):
    """A strip of a tensor, which kernels read where it lies. It takes no time."""

    strip: Strip


@dataclass(frozen=True, slots=True)
class Join(_Step):
    """Pieces that were written straight into their strips of one tensor. It takes no time."""


@dataclass(frozen=True, slots=True)
class ControlStep(_Step):
    """A step that opens or closes a branch or a loop. `Flow` tells which steps lie inside."""

    control: Control

    @property
    def aliases(self) -> dict[int, int]:
        """The results that are operands under another number, each with its operand."""
        first = self.control.first_alias()
        sources = () if first is None else self.inputs[first:]
        return dict(zip(reversed(self.outputs), reversed(sources), strict=False))


PlanStep: TypeAlias = Kernel | HostStep | View | Part | Join | ControlStep


@dataclass(frozen=True, slots=True)
class Plan:
    """A model's steps in running order. Tensors are known by their position in `tensors`."""

    tensors: tuple[PlanTensor, ...]
    steps: tuple[PlanStep, ...]
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    constants: Mapping[int, Value]
    """The source of each weight, which is not read until the model is built."""
    kept_to_the_end: tuple[int, ...] = ()
    """Tensors whose memory no other may take, before them or after."""
    sizing: Sizing = field(default_factory=Sizing)
    """What each run must check, if the shapes have open sizes."""

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if isinstance(step, Kernel)]

    @property
    def host_steps(self) -> list[HostStep]:
        return [step for step in self.steps if isinstance(step, HostStep)]

    @property
    def host_nodes(self) -> list[HostNode]:
        return [node for step in self.host_steps for node in step.nodes]

    @property
    def is_hosted_for_speed(self) -> bool:
        """Whether the host runs some node only because that is faster."""
        return any(node.reason == FASTER_ON_HOST for node in self.host_nodes)

    @property
    def control_steps(self) -> list[ControlStep]:
        return [step for step in self.steps if isinstance(step, ControlStep)]

    @property
    def distinct_kernels(self) -> dict[str, Kernel]:
        """The first kernel of each workload, by the workload's key."""
        first: dict[str, Kernel] = {}
        for kernel in self.kernels:
            first.setdefault(kernel.workload.key, kernel)
        return first

    def buffers(self) -> list[int]:
        """Return the owner of each tensor's bytes: itself, unless it lies in another."""
        owners = list(range(len(self.tensors)))
        for step in self.steps:
            if isinstance(step, Join):
                for piece in step.inputs:
                    owners[piece] = step.outputs[0]
            elif isinstance(step, View | Part):
                owners[step.outputs[0]] = owners[step.inputs[0]]
            elif isinstance(step, ControlStep):
                for result, source in step.aliases.items():
                    owners[result] = owners[source]
        return owners
