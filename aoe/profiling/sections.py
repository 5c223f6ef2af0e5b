"""What the HTML report shows of a compiled model that no tune has just reported on."""

from __future__ import annotations

from collections import defaultdict

from aoe.compiled import CompiledModel, time_of
from aoe.kernels.plan import Join, Kernel, Plan
from aoe.pricing import price_plan, roofline_us
from aoe.profiling.page import Section
from aoe.profiling.profile import Profile
from aoe.report import GroupReport, OperatorReport, TaskCounts, TuningReport


def section_for(model: CompiledModel, name: str, profile: Profile) -> Section:
    """Its untuned plan is not in the file, so "before" is its own plan with default schedules."""
    build, target = model.build, model.build.target
    default_us = {
        key: target.cost(kernel.workload, target.space(kernel.workload).default())
        for key, kernel in build.plan.distinct_kernels.items()
    }
    before, after = price_plan(build.plan, target, default_us), time_of(build)
    times: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    banked = set()
    for old, new in zip(before.steps, after.steps, strict=True):
        times[old.name, old.type][0] += old.us
        times[old.name, old.type][1] += new.us
        if new.workload_key and build.choices[new.workload_key].miss is None:
            banked.add((old.name, old.type))
    operators = [
        OperatorReport(*node, old, new, "bank" if node in banked else "default")
        for node, (old, new) in times.items()
    ]
    report = TuningReport(
        model=name,
        target=target.name,
        timing=target.timing,
        default_us=before.total_us,
        tuned_us=after.total_us,
        bound_us=roofline_us(build.plan, target),
        evaluations=0,
        tasks=TaskCounts(0, 0, 0),
        operators=operators,
        groups=_groups(build.plan),
        left=[],
    )
    return Section(report, profile)


def _groups(plan: Plan) -> list[GroupReport]:
    groups, kernels = [], list[Kernel]()
    for step in plan.steps:
        if isinstance(step, Kernel) and plan.tensors[step.outputs[0]].strip is not None:
            kernels.append(step)
        elif isinstance(step, Join) and kernels:
            strips = [strip for piece in step.inputs if (strip := plan.tensors[piece].strip)]
            sizes = [strip.stop - strip.start for strip in strips]
            groups.append(GroupReport(kernels[0].name, kernels[-1].name, strips[0].axis, sizes))
            kernels = []
    return groups
