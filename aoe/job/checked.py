"""Tunes a model that has samples: its precisions first, so that the right kernels are tuned."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from aoe.frontend.importer import ModelFile
from aoe.job.report import TuningReport
from aoe.job.tasks import Tasks
from aoe.kernels.ir.workload import digest
from aoe.options import TuningOption

if TYPE_CHECKING:
    from aoe.runtime.model import CompiledModel


def tune_checked(
    file: ModelFile,
    options: TuningOption,
    tasks: Tasks,
    tune: Callable[[ModelFile, TuningOption], TuningReport],
    on_progress: Callable[[str], None] = lambda text: None,
) -> tuple[TuningReport, CompiledModel]:
    """Return the report of `tune` for the chosen precisions, and the model that was checked."""
    from aoe.precision.tuner import PrecisionTuner

    def remembered(about: str, compute: Callable[[], Any]) -> Any:
        if (key := digest([file.name, about])) not in tasks.checkpoint.entries:
            tasks.checkpoint.save(key, compute())
        return tasks.checkpoint.entries[key]

    tuner, reports = PrecisionTuner(file, options, on_progress, tasks.is_out_of_time), []
    compiled = tuner.compile(
        tasks.costs.bank,
        tune=lambda chosen: reports.append(tune(chosen, tuner.options)),
        remembered=remembered,
    )
    return reports[-1], compiled


def with_accuracy(report: TuningReport, compiled: CompiledModel) -> TuningReport:
    """Return the report with what the check found, and the `keep_dtype` file if one was written."""
    return replace(report, accuracy=compiled.accuracy, precision=compiled.precision)
