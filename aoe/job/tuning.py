"""A tune on this machine: its bank, its checkpoint, its processes and what it writes."""

from __future__ import annotations

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from pathlib import Path

from aoe.artifact.build import Build
from aoe.artifact.recipe import recipe_of
from aoe.compiler.host_warnings import warn_if_host_dominates
from aoe.compiler.outputs import output_path, write_outputs
from aoe.errors import InputError, TuningError
from aoe.frontend.importer import ModelFile, ModelSource, read_model
from aoe.frontend.sources import ModelCollection, models_in, read_source
from aoe.job.checked import tune_checked, with_accuracy
from aoe.job.checkpoint import STRUCTURE, Checkpoint, JobIdentity
from aoe.job.dispatch import LocalDispatcher
from aoe.job.job import Job
from aoe.job.report import TuningReport
from aoe.job.tasks import OnProgress, Tasks, TaskStats
from aoe.kernels.runner import timing_label
from aoe.kernels.target import Target
from aoe.knowledge_bank.views import guarding
from aoe.options import NO_BEARING_ON_RESULTS, TuningOption, named_files, sample_paths, target_of
from aoe.records.operators import CostTable, open_bank
from aoe.support import environment
from aoe.support.collector import collecting_for

_ONLY_FOR_THE_OUTPUT = ("host_env_os", "host_env_cpu", "disable_reuse_memory")
_NOT_IN_THE_CHECKPOINT = {*NO_BEARING_ON_RESULTS, *_ONLY_FOR_THE_OUTPUT, "output", "op_debug_level"}
_NOT_IN_THE_CHECKPOINT.add("runner_timeout")
_NOT_IN_THE_CHECKPOINT.add("ncore")  # The target's structure covers it.


@dataclass(frozen=True, slots=True)
class JobContext:
    """Where a job runs, which has no bearing on what it finds."""

    bank_folder: Path | None = None
    work_folder: Path | None = None
    on_progress: OnProgress = lambda done, total: None
    started: float | None = None
    """When the time budget began, by the wall clock. By default, now."""
    on_model: Callable[[str, Tasks, TuningReport | None], None] = lambda name, tasks, report: None
    """It is told of each model before its searches and after, with a report if they went well."""
    debug_dir: Path | None = None
    on_plan: Callable[[TuningReport, Build], None] | None = None
    """It is shown each model's tuned plan."""
    searches: bool = True
    """If not, the job only reports what the bank gives."""


def tune_model(
    model: ModelSource, options: TuningOption, context: JobContext | None = None
) -> TuningReport:
    """Tune one model on this machine, and return its report."""
    is_path = isinstance(model, str | os.PathLike)
    source = os.path.abspath(str(model)) if is_path else read_model(model).name
    with _session(source, [model], options, context or JobContext()) as session:
        return session.tune(read_source(model, options), options)


def tune_several(
    options: TuningOption, context: JobContext | None = None
) -> dict[str, TuningReport | InputError | TuningError]:
    """Tune each model that the options name, and return its report or its error."""
    sources, paths = ModelCollection(options), models_in(options) if options.model_path else []
    source = os.path.abspath(options.model_path or options.singleop or options.profile or "")
    results: dict[str, TuningReport | InputError | TuningError] = {}
    with _session(source, paths, options, context or JobContext()) as session:
        for name in sources.names:
            try:
                results[name] = session.tune(*sources.read(name))
            except (InputError, TuningError) as error:
                results[name] = error
    sources.warn_of_unused_shapes()
    return results


class _Session:
    def __init__(self, tasks: Tasks, context: JobContext) -> None:
        self._tasks, self._context = tasks, context
        self.has_work_left = False

    def tune(self, file: ModelFile, options: TuningOption) -> TuningReport:
        with collecting_for(len(file.proto.graph.node)):
            return self._tune(file, options)

    def _tune(self, file: ModelFile, options: TuningOption) -> TuningReport:
        output_path(options, file.name)  # A bad one is refused before the search, not after.
        self._tasks.stats = TaskStats()
        if options.sample_input:
            report, compiled = tune_checked(file, options, self._tasks, self._search)
        else:
            report = self._search(file, options)
            if not (options.output or options.op_debug_level):
                return report
            from aoe.compiler.driver import compile_model  # Most tunes need no runtime.

            compiled = compile_model(file, options, self._tasks.costs.bank)
        output = write_outputs(compiled, options, file.name, self._context.debug_dir)
        return with_accuracy(replace(report, output=output), compiled)

    def _search(self, file: ModelFile, options: TuningOption) -> TuningReport:
        tasks, report = self._tasks, None
        job = Job(file, options, tasks.costs.target)
        self._context.on_model(file.name, tasks, None)
        try:
            report = job.tune(tasks) if self._context.searches else job.report(tasks)
        finally:
            self._context.on_model(file.name, tasks, report)
        self.has_work_left |= bool(report.left)
        if not report.faster_on_host:
            warn_if_host_dominates(report.host_us, report.tuned_us, timing_label(report))
        if self._context.on_plan:
            self._context.on_plan(report, job.tuned_plan(tasks.costs))
        return report


@contextmanager
def _session(
    source: str, models: Sequence[ModelSource], options: TuningOption, context: JobContext
) -> Iterator[_Session]:
    deadline = (context.started or time.time()) + (options.time_budget or inf)
    target, repeat = target_of(options), environment.repeat_tune()
    recipe_of(options)  # A bad side file is one error, and not one for each model.
    if unused := [
        name for name in _ONLY_FOR_THE_OUTPUT if getattr(options, name) and not options.output
    ]:
        logging.getLogger("aoe").warning("Without output, %s changes nothing.", " or ".join(unused))

    with open_bank(context.bank_folder) as own_bank, guarding(own_bank) as bank:
        identify = partial(_identity, models, options, target, repeat, own_bank.path)
        checkpoint = Checkpoint(context.work_folder or environment.work_folder(), source, identify)
        costs, dispatcher = (
            CostTable(bank, target),
            LocalDispatcher(options.jobs or environment.processes()),
        )
        with closing(checkpoint):
            if options.reload:
                checkpoint.reload()
            tasks = Tasks(costs, checkpoint, dispatcher, repeat, deadline, context.on_progress)
            if options.runner:
                from aoe.job.device_stage import device_stage

                tasks.on_device = device_stage(options.runner, target, options.runner_timeout)
            session = _Session(tasks, context)
            yield session
            if not session.has_work_left:
                checkpoint.remove()


def _identity(
    models: Sequence[ModelSource], options: TuningOption, target: Target, repeat: bool, bank: Path
) -> JobIdentity:
    """Return what makes two runs one job. The stamp is not in it, as each result has its own."""
    files = named_files(options).items()
    values = (
        _options_as_text(options)
        | {name: _fingerprint([os.path.expanduser(path)]) for name, path in files}
        | _samples_as_text(options)
        | {
            "the model": _fingerprint(models),
            "soc_version": target.name,
            STRUCTURE: target.structure,
            "REPEAT_TUNE": str(repeat),
            "the tune bank": str(bank),
        }
    )
    return JobIdentity(values, defaults=_options_as_text(type(options).model_construct()))


def _options_as_text(options: TuningOption) -> dict[str, str]:
    chosen = options.model_dump(exclude=_NOT_IN_THE_CHECKPOINT)
    shapes = (f"{n}:{','.join(map(str, s))}" for n, s in sorted(options.input_shape.items()))
    texts = {name: "" if value in (None, ()) else str(value) for name, value in chosen.items()}
    return texts | {"input_shape": ";".join(shapes)}


def _samples_as_text(options: TuningOption) -> dict[str, str]:
    """Return the samples' digest if they are files. Arrays show theirs as their text."""
    paths = [Path(os.path.expanduser(path)) for path in sample_paths(options)]
    files = [file for p in paths for file in (sorted(p.glob("*")) if p.is_dir() else [p])]
    return {"sample_input": _fingerprint(files)} if paths else {}


def _fingerprint(models: Sequence[ModelSource]) -> str:
    total = hashlib.sha256()
    for model in models:
        if isinstance(model, str | os.PathLike):
            with suppress(OSError):  # Reading the model will say what is wrong with it.
                if os.path.isfile(model):
                    with open(model, "rb") as file:
                        total.update(hashlib.file_digest(file, "sha256").digest())
        else:
            total.update(read_model(model).proto.SerializeToString())
    return total.hexdigest()
