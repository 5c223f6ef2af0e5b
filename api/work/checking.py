"""The reading of a model before a job is accepted. It runs in a child process."""

from __future__ import annotations

from typing import Any

from aoe.api.work.sources import Sources
from aoe.client.job_status import Kind
from aoe.compiler.pipeline import require_runnable
from aoe.frontend.inspection import inspect_file
from aoe.job.job import Job
from aoe.options import target_of
from aoe.precision.tuner import PrecisionTuner


def check_submission(kind: Kind, sources: Sources) -> None:
    """Raise `InputError` unless the models can be read, and the options fit them."""
    with sources.hiding_paths():
        target = target_of(sources.options)
        for file, options in sources.models():
            sized = PrecisionTuner(file, options).options if options.sample_input else options
            # To run the model on the samples is for the job, and not for this check.
            unsampled = sized.model_copy(update={"sample_input": ()})
            for variants in Job(file, unsampled, target).gears.values():
                if kind == "compile":
                    require_runnable(variants.plain.plan)


def inspect_upload(sources: Sources) -> dict[str, Any]:
    """Return what `aoe inspect --json` prints, less the command, and with no local path."""
    with sources.hiding_paths():
        [(file, options)] = sources.models()
        found = inspect_file(file, sources.name, options).to_json()
    del found["tune_command"]
    for key in ("absent_files", "invalid_branches"):
        found[key] = list(map(sources.with_display_names, found[key]))
    return found | {"problem": found["problem"] and sources.with_display_names(found["problem"])}
