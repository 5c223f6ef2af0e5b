"""Where one inference spends its time and its memory, and what bounds each layer."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from math import fsum
from typing import Literal, NamedTuple, TypeAlias

from aoe.artifact.build import Build, time_of
from aoe.artifact.groups import GroupReport
from aoe.artifact.latency import PlanTime, StepTime, plan_margins
from aoe.artifact.memory import lifetimes
from aoe.kernels.ir.plan import HostStep, Join, Kernel, Plan
from aoe.kernels.ir.quantized import multiplies_bytes
from aoe.kernels.ir.workload import Workload
from aoe.kernels.margins import Margins
from aoe.kernels.runner import TimeSource, Usage, cost_us

Trait: TypeAlias = Literal["int8", "float32", "erf"]
"""A property of a layer that decides which advice can help it."""

_DOMINANT, _AS_BUSY = 0.5, 0.9
COPYING = ("load", "vector load", "store", "fixpipe")


@dataclass(frozen=True, slots=True)
class Layer:
    """The time and traffic of one step, or the sum of those of a node or of a type."""

    name: str
    type: str
    us: float
    busy_us: dict[str, float]
    bound: str
    """The unit that limits it. For a sum, that is the one which limits most of its time."""
    steps: int = 1
    multiply_adds: int = 0
    """They are counted as the peak is, so on the cube two in int8 count as one."""
    dram_bytes: float = 0
    weight_bytes: int = 0
    """A weight counts once for each step that reads it."""
    is_tuned: bool = True
    traits: frozenset[Trait] = frozenset()


class Cut(NamedTuple):
    """A group of kernels that runs in pieces."""

    group: GroupReport
    steps: range
    """Its positions in `Profile.steps`."""


@dataclass(frozen=True)
class Profile:
    """The layers of one inference, with the peak rates to compare them with."""

    target: str
    timing: TimeSource
    calibrated: bool
    total_us: float
    """The sum of the steps, and of the host's cost to start an inference and wait for it."""
    steps: list[Layer]
    """The kernels and host steps, in running order."""
    live_bytes: list[int]
    """The bytes of the tensors that are in use during each step."""
    cuts: list[Cut]
    peak_multiply_adds_per_us: float
    peak_bytes_per_us: float
    margins: Margins
    """How far a real chip may be from `total_us`."""

    @cached_property
    def whole(self) -> Layer:
        """The sum of all steps."""
        return _sum_of(self.steps, "", "")

    @property
    def host_us(self) -> float:
        """The part of the total that the host's regions take."""
        return self.by_bound.get("host", 0.0)

    @cached_property
    def by_name(self) -> list[Layer]:
        """The sum for each node, in the order in which each first runs."""
        return _sums(((step.name, step.type), step) for step in self.steps)

    @cached_property
    def by_type(self) -> list[Layer]:
        """The sum for each operator type, the costliest first."""
        types = _sums(((step.type, step.type), step) for step in self.steps)
        return sorted(types, key=lambda each: -each.us)

    @cached_property
    def by_bound(self) -> dict[str, float]:
        """The microseconds of the steps that each unit bounds, the largest first."""
        return _by_bound(self.steps)


def retimed(build: Build) -> Build:
    """Simulate a build again if an older cost model timed it, so that its pipes add up."""
    target = build.target
    if build.stamp == target.stamp or target.runner.is_noisy:
        return build
    logging.getLogger("aoe").warning(
        "The model was compiled by another version of aoe, so its times are worked out anew."
    )
    choices = dict(build.running_choices)
    for key, kernel in build.running_plan.distinct_kernels.items():
        choices[key] = replace(
            choices[key], us=cost_us(target.runner, kernel.workload, choices[key].schedule)
        )
    return replace(build, stamp=target.stamp, running_choices=choices)


def profile_of(build: Build, time: PlanTime | None = None) -> Profile:
    """Profile a build, by default with the times that it was compiled with."""
    plan, target, time = build.plan, build.target, time or time_of(build)
    if target.runner.is_noisy and not build.is_estimated:
        _note_fastest_rates(build, time)
    usages = _usages(build)
    buffers = plan.buffers()

    def layer(step: object, timed: StepTime) -> Layer:
        if not isinstance(step, Kernel):
            return Layer(timed.name, timed.type, timed.us, {"host": timed.us}, "host")
        key, weights = step.workload.key, (t for t in step.inputs if buffers[t] in plan.constants)
        busy_us = {unit: us * timed.runs for unit, us in usages[key].busy_us.items()}
        return Layer(
            timed.name,
            timed.type,
            timed.us,
            busy_us,
            _bound_of(busy_us, timed.us),
            multiply_adds=usages[key].multiply_adds * timed.runs,
            dram_bytes=usages[key].dram_bytes * timed.runs,
            weight_bytes=sum(plan.tensors[tensor].nbytes for tensor in weights),
            is_tuned=build.choices[key].miss is None,
            traits=_traits(step.workload),
        )

    places = [at for at, step in enumerate(plan.steps) if isinstance(step, Kernel | HostStep)]
    ran = {at: timed for at, timed in zip(places, time.steps, strict=True) if timed.runs}
    live = _live_bytes(plan)
    return Profile(
        target=target.name,
        timing=target.timing,
        calibrated=target.calibrated,
        total_us=time.total_us,
        steps=[layer(plan.steps[at], timed) for at, timed in ran.items()],
        live_bytes=[live[at] for at in ran],
        cuts=_cuts(plan, set(places).difference(ran)),
        peak_multiply_adds_per_us=target.runner.roofline.multiply_adds_per_us,
        peak_bytes_per_us=target.runner.roofline.bytes_per_us,
        margins=plan_margins(plan, target, time),
    )


def _usages(build: Build) -> dict[str, Usage]:
    return {
        key: build.target.runner.usage(workload, build.choices[key].schedule)
        for key, workload in build.workloads.items()
    }


def _note_fastest_rates(build: Build, time: PlanTime) -> None:
    """Tell the runner what the kernels have reached, so that none is shown above the peaks."""
    usages = _usages(build)
    timed = [(usages[k.workload.key], us) for k, us in _us_of_one_run(build.plan, time)]
    build.target.runner.note_rates(
        max((usage.multiply_adds / us for usage, us in timed), default=0),
        max((usage.dram_bytes / us for usage, us in timed), default=0),
    )


def _us_of_one_run(plan: Plan, time: PlanTime) -> list[tuple[Kernel, float]]:
    pairs = zip(plan.kernels, (step for step in time.steps if step.workload_key), strict=True)
    return [(kernel, step.us / step.runs) for kernel, step in pairs if step.runs and step.us]


def _bound_of(busy: dict[str, float], us: float) -> str:
    """Return the unit that is busy longest, if that is for at least half the time."""
    unit = max(busy, key=busy.__getitem__)
    if busy[unit] < _DOMINANT * us:
        return "waiting"
    if unit not in COPYING:
        return unit
    if busy.get("cube", 0) > _AS_BUSY * busy[unit]:
        return "cube"  # Faster copies would gain next to nothing.
    # A copy's time includes its wait for DRAM.
    return "DRAM" if busy["DRAM"] > _DOMINANT * busy[unit] else "transfer"


def _by_bound(steps: Iterable[Layer]) -> dict[str, float]:
    times = defaultdict[str, float](float)
    for step in steps:
        times[step.bound] += step.us
    return dict(sorted(times.items(), key=lambda each: -each[1]))


def _traits(workload: Workload) -> frozenset[Trait]:
    tensors = (each for each in workload.inputs if each.place != "register")
    found: dict[Trait, bool] = {
        "int8": multiplies_bytes(workload),
        "float32": all(each.dtype == "float32" for each in (*tensors, workload.output)),
        "erf": any(getattr(step.primitive, "function", None) == "erf" for step in workload.steps),
    }
    return frozenset(trait for trait, has in found.items() if has)


def _live_bytes(plan: Plan) -> list[int]:
    changes = [0] * (len(plan.steps) + 2)
    for buffer, (first, last) in lifetimes(plan).items():
        changes[first] += plan.tensors[buffer].nbytes
        changes[last + 1] -= plan.tensors[buffer].nbytes
    return list(accumulate(changes))


def _cuts(plan: Plan, skipped: set[int]) -> list[Cut]:
    """Find the cut groups: each runs from its first kernel that writes a strip to its join."""
    cuts, pieces, position = [], list[Kernel](), 0
    for step in (step for at, step in enumerate(plan.steps) if at not in skipped):
        position += isinstance(step, Kernel | HostStep)
        if isinstance(step, Kernel) and plan.tensors[step.outputs[0]].strip is not None:
            pieces.append(step)
        elif isinstance(step, Join) and pieces:
            strips = [strip for piece in step.inputs if (strip := plan.tensors[piece].strip)]
            sizes = [strip.stop - strip.start for strip in strips]
            group = GroupReport(pieces[0].name, pieces[-1].name, strips[0].axis, sizes)
            cuts.append(Cut(group, range(position - len(pieces), position)))
            pieces = []
    return cuts


def _sums(named: Iterable[tuple[tuple[str, str], Layer]]) -> list[Layer]:
    groups = defaultdict(list)
    for key, step in named:
        groups[key].append(step)
    return [_sum_of(steps, *key) for key, steps in groups.items()]


def _sum_of(steps: list[Layer], name: str, type: str) -> Layer:
    busy: Counter[str] = Counter()
    for step in steps:
        busy.update(step.busy_us)
    return Layer(
        name,
        type,
        fsum(step.us for step in steps),
        dict(busy),
        next(iter(_by_bound(steps)), "launch"),
        steps=len(steps),
        multiply_adds=sum(step.multiply_adds for step in steps),
        dram_bytes=fsum(step.dram_bytes for step in steps),
        weight_bytes=sum(step.weight_bytes for step in steps),
        is_tuned=all(step.is_tuned for step in steps),
        traits=frozenset().union(*(step.traits for step in steps)),
    )
