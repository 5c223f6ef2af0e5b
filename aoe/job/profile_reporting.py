"""Sets a tune's simulated times beside the measured ones of the profile that it started from."""

from __future__ import annotations

from dataclasses import replace
from math import fsum

from aoe.artifact.latency import roofline_us
from aoe.frontend.frameworks.profile.model import ProfileModel, Rebuilt, by_operator
from aoe.job.profile_report import ProfiledOperator, ProfileReport
from aoe.job.report import OperatorReport, TuningReport
from aoe.kernels.ir.plan import Kernel, Plan, PlanStep
from aoe.kernels.margins import Margins, is_within_error
from aoe.kernels.target import Target

_MAX_OTHERS_LISTED = 100


def with_profile(
    report: TuningReport, profile: ProfileModel, plan: Plan, target: Target
) -> TuningReport:
    """Return the report with each operator counted as often as it ran, and with the profile."""
    nodes, steps = by_operator(report.operators), by_operator(plan.steps)
    rows, operators, others = [], [], 0
    for each in profile.rebuilt:
        if each.file:
            own = [n for n in nodes[each.file.name] if each.counts(n.type)]
            bound_us = roofline_us(replace(plan, steps=tuple(steps[each.file.name])), target)
            margins = _margins_of(own, steps[each.file.name], target)
            rows.append(row := _simulated(_measured(each), own, bound_us, margins))
            operators.append(_for_all_runs(row, own))
        elif (others := others + 1) <= _MAX_OTHERS_LISTED:
            rows.append(_measured(each))
    rebuilt = [(row, row.count * row.bound_us) for row in rows if row.bound_us is not None]
    measured = [each.operator for each in profile.rebuilt]
    return replace(
        report,
        default_us=fsum(each.default_us for each in operators),
        tuned_us=fsum(each.tuned_us for each in operators),
        bound_us=fsum(bound_us for _, bound_us in rebuilt),
        default_us_range=None,
        tuned_us_range=None,
        no_range_reason="a profile's times are sums over unrelated operators",
        gain_error=None,
        operators=operators,
        profile=ProfileReport(
            measured_us=fsum(each.total_us for each in measured),
            communication_us=fsum(o.total_us for o in measured if o.signature.is_communication),
            rebuilt_us=fsum(row.total_us for row, _ in rebuilt),
            saving_us=fsum(row.total_saving_us for row in rows),
            saving_beyond_error_us=fsum(r.total_saving_us for r in rows if _is_beyond_error(r)),
            above_bound_us=fsum(max(row.total_us - bound_us, 0) for row, bound_us in rebuilt),
            cube_cores=profile.device.cube_cores,
            clock_mhz=profile.device.clock_mhz,
            distinct_operators=len(measured),
            operators=rows,
        ),
    )


def _measured(rebuilt: Rebuilt) -> ProfiledOperator:
    operator, signature = rebuilt.operator, rebuilt.operator.signature
    count = len(operator.durations_us)
    return ProfiledOperator(
        name=operator.name or signature.type,
        type=signature.type,
        line=operator.line,
        input_shapes=signature.input_shapes,
        input_types=signature.input_types,
        count=count,
        measured_us=operator.total_us / count,
        total_us=operator.total_us,
        reason=rebuilt.reason,
    )


def _margins_of(nodes: list[OperatorReport], steps: list[PlanStep], target: Target) -> Margins:
    kernels = {(step.name, step.type): step for step in steps if isinstance(step, Kernel)}
    work = [(kernels[n.name, n.type], n.tuned_us) for n in nodes if (n.name, n.type) in kernels]
    return target.margins(work, fsum(node.tuned_us for node in nodes))


def _is_beyond_error(row: ProfiledOperator) -> bool:
    if row.gain_error is None or not (row.default_us and row.tuned_us):
        return False
    return not is_within_error(row.default_us / row.tuned_us, row.gain_error)


def _simulated(
    row: ProfiledOperator, nodes: list[OperatorReport], bound_us: float, margins: Margins
) -> ProfiledOperator:
    default_us, tuned_us = fsum(n.default_us for n in nodes), fsum(n.tuned_us for n in nodes)
    ratio = tuned_us / default_us if default_us else 1
    # A gain over our default is none for a user whose chip already beats our tuned time.
    saving_us = max(row.measured_us - max(row.measured_us * ratio, tuned_us), 0)
    return replace(
        row,
        default_us=default_us,
        tuned_us=tuned_us,
        tuned_us_range=margins.around(tuned_us),
        gain_error=margins.gain_error,
        bound_us=bound_us,
        total_saving_us=row.count * saving_us,
    )


def _for_all_runs(row: ProfiledOperator, nodes: list[OperatorReport]) -> OperatorReport:
    source = max(nodes, key=lambda node: node.tuned_us).source if nodes else "default"
    default_us, tuned_us = (row.count * (us or 0) for us in (row.default_us, row.tuned_us))
    name, is_on_host = f"{row.name}, line {row.line}", {n.is_on_host for n in nodes} == {True}
    return OperatorReport(name, row.type, default_us, tuned_us, source, is_on_host)
