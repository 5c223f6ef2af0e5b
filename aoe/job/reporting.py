"""A job's report on one model: the default plan beside the one that a compile now gives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from aoe.artifact.groups import GroupReport
from aoe.artifact.latency import PlanTime, plan_latency, plan_margins, roofline_us
from aoe.compiler.variants import Variant
from aoe.job.report import (
    GearReport,
    MeasuredMatmul,
    OperatorReport,
    Source,
    TaskCounts,
    TuningReport,
)
from aoe.job.tasks import TaskStats
from aoe.kernels.ir.flow import Flow
from aoe.kernels.ir.plan import Plan
from aoe.records.maintenance import describe
from aoe.records.operators import CostTable


def report_on(
    name: str, plain: Plan, best: Variant, costs: CostTable, stats: TaskStats
) -> TuningReport:
    """Return the report that compares the default plan with the best one."""
    target, steps = costs.target, best.uncut.plan.steps
    choices = costs.choices(k.workload for k in (*plain.kernels, *best.plan.kernels)).items()
    before = plan_latency(plain, target, {key: choice.default_us for key, choice in choices})
    after = plan_latency(best.plan, target, {key: choice.cost_us for key, choice in choices})
    margins = plan_margins(best.plan, target, after)
    return TuningReport(
        model=name,
        target=target.name,
        timing=target.timing,
        calibrated=target.calibrated,
        default_us=before.total_us,
        tuned_us=after.total_us,
        default_us_range=plan_margins(plain, target, before).around(before.total_us),
        tuned_us_range=margins.around(after.total_us),
        no_range_reason=margins.no_range_reason,
        gain_error=margins.gain_error,
        is_slower_branch=(flow := Flow(best.plan)).times_slower_branch,
        is_sampled_branch=bool(flow.untimed),
        host_us=after.host_us,
        bound_us=roofline_us(plain, target, after.total_us),
        evaluations=stats.evaluations,
        failed_candidates=stats.failed_candidates,
        tasks=_counts(stats),
        operators=_operators(before, after, costs, stats),
        groups=[
            GroupReport(steps[cut.start].name, steps[cut.stop - 1].name, cut.axis, list(cut.sizes))
            for cut in best.cuts
        ],
        left=list(stats.left.values()),
    )


def over_gears(reports: Mapping[str | None, TuningReport], stats: TaskStats) -> TuningReport:
    """Merge the reports of a model's gears, of which the largest is the last."""
    return replace(
        list(reports.values())[-1],
        evaluations=stats.evaluations,
        failed_candidates=stats.failed_candidates,
        tasks=_counts(stats),
        left=list(stats.left.values()),
        measured=[
            MeasuredMatmul(node.name, describe(record), record.default_us, record.cost_us)
            for node, record in stats.measured.values()
        ],
        gears=[
            GearReport(g, r.default_us, r.tuned_us, r.bound_us, r.tuned_us_range)
            for g, r in reports.items()
            if g
        ],
    )


def _counts(stats: TaskStats) -> TaskCounts:
    return TaskCounts(
        len(stats.seen), len(stats.run), len(stats.seen - stats.run - set(stats.left))
    )


def _operators(
    before: PlanTime, after: PlanTime, costs: CostTable, stats: TaskStats
) -> list[OperatorReport]:
    times: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    keys: dict[tuple[str, str], set[str]] = defaultdict(set)
    for column, plan_time in ((1, after), (0, before)):
        for step in plan_time.steps:
            times[step.name, step.type][column] += step.us
    for step in after.steps:
        keys[step.name, step.type].update(filter(None, [step.workload_key]))

    def source(node: tuple[str, str]) -> Source:
        if not (own := keys.get(node, set())).isdisjoint(stats.run):
            return "searched"
        return "bank" if any(costs.known[key].miss is None for key in own) else "default"

    return [
        OperatorReport(*node, old, new, source(node), is_on_host=node in keys and not keys[node])
        for node, (old, new) in times.items()
    ]
