"""Adds to a tune's report what runs of the whole model show, in our runtime and in ONNX's."""

from __future__ import annotations

from dataclasses import replace

from aoe.job.in_place.bench import FAILURES, Bench, cause_of
from aoe.job.report import TuningReport
from aoe.job.tasks import Tasks
from aoe.kernels.runner import Failure
from aoe.records import placements
from aoe.records.operators import CostTable

_ROUNDS = 5


def with_whole_times(report: TuningReport, bench: Bench, tasks: Tasks) -> TuningReport:
    """Return the report with both times, or with the reason why one is missing."""
    if tasks.is_out_of_time():
        return replace(report, no_onnxruntime_reason="the time budget ran out")
    try:
        [ours], theirs = bench.measure([bench.build(tasks.costs)], _ROUNDS)
    except FAILURES as error:
        return replace(report, no_onnxruntime_reason=f"the model was not run ({cause_of(error)})")
    assert not isinstance(ours, Failure)
    if isinstance(theirs, Failure):
        return replace(report, whole_us=ours.whole.us, no_onnxruntime_reason=theirs.detail)
    return replace(report, whole_us=ours.whole.us, onnxruntime_us=theirs.us)


def with_placement(report: TuningReport, bench: Bench, costs: CostTable) -> TuningReport:
    """Return the report of a plan that runs of the whole model preferred to the default one.

    The two plans' sums were measured at other moments, and may not show the gain that was found.
    """
    record = placements.find(costs.graph_bank, costs.target, bench.variants.layouts.key)
    if record is None:
        return report
    is_hosted = bench.placed(costs) is not bench.variants
    placement = placements.placement_in(record)
    gain = record.default_us / record.cost_us if is_hosted or not placement.on_host else 1
    return replace(
        report,
        default_us=max(report.default_us, report.tuned_us * gain),
        faster_on_host=list(placement.on_host) if is_hosted else [],
    )
