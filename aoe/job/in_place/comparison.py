"""Adds to a tune's report the times of the whole model: ours, and ONNX Runtime's."""

from __future__ import annotations

from dataclasses import replace

from aoe.compiler.variants import Variants
from aoe.job.in_place.bench import FAILURES, Bench
from aoe.job.report import TuningReport
from aoe.job.tasks import Tasks
from aoe.kernels.runner import Failure

_ROUNDS = 5


def with_whole_times(
    report: TuningReport, bench: Bench, variants: Variants, tasks: Tasks
) -> TuningReport:
    """Return the report with both times, or with the reason why one is missing."""
    if tasks.is_out_of_time():
        return replace(report, no_onnxruntime_reason="the time budget ran out")
    try:
        [ours], theirs = bench.measure([bench.build(variants, tasks.costs)], _ROUNDS)
    except FAILURES as error:
        return replace(report, no_onnxruntime_reason=f"the model was not run ({cause_of(error)})")
    assert not isinstance(ours, Failure)
    if isinstance(theirs, Failure):
        return replace(report, whole_us=ours.whole.us, no_onnxruntime_reason=theirs.detail)
    return replace(report, whole_us=ours.whole.us, onnxruntime_us=theirs.us)


def cause_of(error: Exception) -> str:
    """Return an error's first sentence, without the fix, which is for a compile."""
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".:")
