"""What the HTML report shows of a compiled model that no tune has just reported on."""

from __future__ import annotations

from collections import defaultdict

from aoe.artifact.build import Build
from aoe.artifact.latency import plan_latency, plan_margins, roofline_us
from aoe.job.report import OperatorReport, TaskCounts, TuningReport
from aoe.kernels.ir.plan import Plan
from aoe.kernels.runner import cost_us
from aoe.profiling.page import Section
from aoe.runtime.profile.layers import Profile


def section_for(build: Build, profile: Profile, name: str, untuned: Plan | None) -> Section:
    """Return the report's section for a compiled model, with the `untuned` plan as its "before".

    A compiled file does not hold that plan, so its own plan with default schedules stands in.
    """
    plan, target = untuned or build.plan, build.target
    default_us = {
        key: cost_us(target.runner, kernel.workload, target.space(kernel.workload).default())
        for key, kernel in plan.distinct_kernels.items()
    }
    before, old = plan_latency(plan, target, default_us), defaultdict[tuple[str, str], float](float)
    for step in (each for each in before.steps if each.workload_key):
        old[step.name, step.type] += step.us
    # The host's regions are the same before and after, and only the profile has run them.
    for region in (each for each in profile.steps if each.bound == "host"):
        old[region.name, region.type] += region.us
    operators = [
        OperatorReport(
            layer.name,
            layer.type,
            old.pop((layer.name, layer.type), 0.0),
            layer.us,
            "bank" if layer.is_tuned and layer.bound != "host" else "default",
            is_on_host=layer.bound == "host",
        )
        for layer in profile.by_name
    ]
    operators += [OperatorReport(*node, us, 0.0, "default") for node, us in old.items()]
    before_us = before.total_us - before.host_us + profile.host_us
    report = TuningReport(
        model=name,
        target=target.name,
        timing=target.timing,
        calibrated=target.calibrated,
        default_us=before_us,
        tuned_us=profile.total_us,
        default_us_range=plan_margins(plan, target, before).around(before_us),
        tuned_us_range=profile.margins.around(profile.total_us),
        no_range_reason=profile.margins.no_range_reason,
        gain_error=profile.margins.gain_error,
        host_us=profile.host_us,
        bound_us=roofline_us(plan, target, min(before_us, profile.total_us)),
        evaluations=0,
        tasks=TaskCounts(0, 0, 0),
        operators=operators,
        groups=[cut.group for cut in profile.cuts],
        left=[],
    )
    if untuned:
        return Section(report, profile)
    return Section(report, profile, "the same formats and cuts, with default schedules")
