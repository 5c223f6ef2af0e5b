"""The check of a submission before it is accepted. It runs in a child process."""

from __future__ import annotations

from aoe.api.work.sources import Sources
from aoe.client.job_status import Kind
from aoe.compiler.pipeline import require_runnable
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
