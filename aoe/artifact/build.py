"""One gear of a compiled model, as it is in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from aoe.artifact.interface import Interface
from aoe.artifact.latency import PlanTime, plan_latency
from aoe.artifact.recipe import Recipe
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import Value
from aoe.kernels.ir.plan import (
    Kernel,
    Plan,
    PlanTensor,
)
from aoe.kernels.ir.points import at_point
from aoe.kernels.ir.sizes import Sizes
from aoe.kernels.ir.sizing import Sizing, at_nominal
from aoe.kernels.ir.workload import Workload
from aoe.kernels.packager import OpenPlan
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target

if TYPE_CHECKING:
    from aoe.artifact.source import Source  # Only a model that has one need import ONNX.


@dataclass(frozen=True, slots=True)
class KernelChoice:
    """The schedule that a kernel runs, and its time."""

    schedule: Schedule
    us: float
    miss: str | None
    """Why the schedule is the default and not the bank's."""


@dataclass(frozen=True)
class Build:
    """One gear of a compiled model: its plan, target, schedules and weights."""

    running_plan: Plan
    """The plan that runs. Its shapes may be open, and it is then `opened`'s."""
    target: Target
    stamp: str
    """The target's stamp when the kernels were timed."""
    running_choices: Mapping[str, KernelChoice]
    """The choice for each kernel of the running plan, by its workload's key."""
    weights: Mapping[int, Array]
    """The weights by tensor, in their stored formats. Gears share equal ones; a report has none."""
    recipe: Recipe = field(default_factory=Recipe)
    interface: Interface = field(default_factory=Interface)
    library: bytes = b""
    """The machine code of the whole plan, if the target has a linker."""
    source: Source | None = None
    """What other shapes are planned from. A file then has the weights only there."""
    opened: OpenPlan | None = None
    """What the library was made from, if the shapes are open."""
    sizes: Sizes | None = None
    """The open sizes that `plan` is for, if they are not the top."""
    is_estimated: bool = False
    """Whether the kernels that the bank lacked were only estimated, and not timed."""
    for_library: Callable[[], Build] | None = None
    """If the host runs something only for speed, what compiles it without. A file lacks this."""

    @cached_property
    def plan(self) -> Plan:
        """The plan that reports describe: the running one, at `sizes` or the top of each range."""
        return _fixed_plan(self.running_plan, self.sizes) if self.opened else self.running_plan

    @cached_property
    def choices(self) -> Mapping[str, KernelChoice]:
        """The choice for each kernel of either plan. Its time is the top's, whatever `sizes` is."""
        if not self.opened:
            return self.running_choices
        running = self.running_choices
        pairs = zip(self.plan.kernels, self.running_plan.kernels, strict=True)
        return {**{own.workload.key: running[k.workload.key] for own, k in pairs}, **running}

    @cached_property
    def workloads(self) -> Mapping[str, Workload]:
        """What each kernel of `plan` runs, by its key: an open workload, if the shapes are open."""
        pairs = zip(self.plan.kernels, self.running_plan.kernels, strict=True)
        running = {fixed.workload.key: kernel.workload for fixed, kernel in pairs}
        return (
            {key: at_point(each, self.sizes) for key, each in running.items()}
            if self.sizes
            else running
        )

    @property
    def schedules(self) -> dict[str, Schedule]:
        """The schedule of each kernel of the running plan, at the top."""
        return {k: self.running_choices[k].schedule for k in self.running_plan.distinct_kernels}


def _fixed_plan(plan: Plan, sizes: Sizes | None) -> Plan:
    fixed = cache(lambda x: at_nominal(at_point(x, sizes) if sizes else x))
    return replace(
        plan,
        tensors=tuple(PlanTensor(fixed(t.type), t.name, t.strip) for t in plan.tensors),
        steps=tuple(
            Kernel(s.inputs, s.outputs, s.origins, fixed(s.workload))
            if isinstance(s, Kernel)
            else s
            for s in plan.steps
        ),
        sizing=Sizing(),
    )


def time_of(build: Build) -> PlanTime:
    """Return the latency of a build, from the kernel times that it was compiled with."""
    kernel_us = {key: choice.us for key, choice in build.choices.items()}
    return plan_latency(build.plan, build.target, kernel_us)


def constant_of(tensor: PlanTensor, stored: Array | None) -> Value:
    """Return the source of a weight that is already in its stored format."""
    layout = tensor.type.layout
    load = None if stored is None else partial(layout.unpack, stored)
    return Value(layout.shape, layout.dtype, tensor.name, load)
