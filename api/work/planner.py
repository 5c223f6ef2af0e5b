"""The planner, a child process that runs the command line's job with its searches on the fleet.

A planner holds a model in memory, so there are few. One that is only waiting for searches makes way
for other jobs: its job is *parked*, and is later planned again from its checkpoint.
"""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

from aoe.api.errors import OutageError
from aoe.api.settings import WorkerSettings
from aoe.api.store.epochs import Epoch, JobResult, JobSpec
from aoe.api.store.state import Store, store_of
from aoe.api.work.artifacts import MODEL, Artifacts
from aoe.api.work.sources import Sources
from aoe.client.job_status import Summary
from aoe.compiler.driver import compile_model
from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.job.checked import tune_checked, with_accuracy
from aoe.job.device_stage import device_stage
from aoe.job.job import Job
from aoe.job.report import TuningReport
from aoe.job.search import Outcome, SearchTask
from aoe.job.tasks import Tasks, TaskStats
from aoe.kernels.target import Target
from aoe.kernels.worker import report_progress
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.views import Guarded
from aoe.options import TuningOption, target_of
from aoe.options.targets import measured_structure
from aoe.precision.tuner import compile_checked
from aoe.records.operators import CostTable, as_bank_errors
from aoe.runtime.model import miss_reasons
from aoe.support import environment
from aoe.support.process_log import logging_to
from aoe.tuners.estimates import OutOfTimeError
from aoe.tuners.search import Tuned

_POLL_SECONDS = 0.05
_SECONDS_BEFORE_PARKING = 3.0
_MAX_WAIT_OF_OTHERS_SECONDS = 1.0


class _ParkedError(Exception):
    pass


def connect(settings: WorkerSettings) -> None:
    """Load the database's driver and connect, so that the first job need not wait for that."""
    with suppress(OutageError), store_of(settings).database.reading():
        pass


def plan(
    settings: WorkerSettings, epoch: Epoch, spec: JobSpec, sources: Sources, folder: Path
) -> JobResult | None:
    """Run a job and write its downloads into `folder`. Return None if the job was parked."""
    store, artifacts = store_of(settings), Artifacts(folder, sources.options, sources.name)
    with (
        sources.hiding_paths(),
        as_bank_errors(),
        logging_to(_JobLog(store, epoch, sources), sources.options.log or "warning"),
        logging_to(_JobWarnings(store, epoch, sources), "warning"),
    ):
        try:
            run = partial(_tune, settings) if spec.kind == "tune" else _compile
            result = run(store, epoch, spec, sources, artifacts)
        except _ParkedError:
            store.epochs.park(epoch)
            return None
    artifacts.close()
    return result


def _compile(
    store: Store, epoch: Epoch, spec: JobSpec, sources: Sources, artifacts: Artifacts
) -> JobResult:
    results: list[dict[str, Any]] = []
    for file, options in sources.models():
        compiled = compile_checked(file, options, store.bank, on_progress=_report_a_run)
        result = artifacts.add(compiled, options, file.name)
        result["bank"]["reasons"] = miss_reasons(compiled)
        results.append(result if sources.path else {"model": file.name} | result)
        report_progress()
    first, total_us = results[0], sum(result["latency_us"] for result in results)
    summary = Summary(
        target=first["target"],
        timing=first["timing"],
        calibrated=first["calibrated"],
        default_us=None,
        tuned_us=total_us,
    )
    return JobResult(first if sources.path else {"models": results}, summary)


def _tune(
    settings: WorkerSettings,
    store: Store,
    epoch: Epoch,
    spec: JobSpec,
    sources: Sources,
    artifacts: Artifacts,
) -> JobResult:
    target = target_of(sources.options)
    checkpoint = _Checkpoint(store, epoch, is_measured=target.runner.is_noisy)
    if target.timing == "measured" and not store.tasks.bind_to_processor(
        epoch, measured_structure()
    ):
        raise _ParkedError  # Its next epoch is queued for the right kind.
    deadline = spec.started_at + (sources.options.time_budget or inf)
    dispatcher, bank = _FleetDispatcher(store, epoch), Guarded(store.bank)
    tasks = Tasks(
        CostTable(bank, target), checkpoint, dispatcher, environment.repeat_tune(), deadline
    )

    def search(file: ModelFile, options: TuningOption) -> TuningReport:
        report = Job(file, options, target).tune(tasks)
        reason = report.no_onnxruntime_reason
        return replace(report, no_onnxruntime_reason=reason and sources.with_display_names(reason))

    if settings.runner and target.name.casefold() == str(settings.runner_soc_version).casefold():
        stage = device_stage(settings.runner, target, settings.runner_timeout, report_progress)
        tasks.on_device = stage
    reports, compile_error = [], None
    for file, options in sources.models():
        tasks.stats = TaskStats(earlier=checkpoint.earlier)
        if options.sample_input:
            report, compiled = tune_checked(file, options, tasks, search, _report_a_run)
            artifacts.add(compiled, options, file.name)
            reports.append(with_accuracy(report, compiled))
            continue
        reports.append(search(file, options))
        report_progress()
        if options.profile:  # Its operators are no model that could run.
            continue
        try:
            compiled = compile_model(file, options, bank)
            if sources.path and store.database.is_postgres:  # To write the model is slow too.
                bank.restore()
                store.epochs.publish(epoch, _result_of(reports, target, None), [MODEL])
            artifacts.add(compiled, options, file.name)
            del compiled  # The next model needs the memory.
        except InputError as error:
            compile_error = compile_error or sources.with_display_names(
                f"{file.name} cannot be compiled. {error}"
            )
    bank.restore()
    return _result_of(reports, target, compile_error)


def _result_of(reports: Sequence[TuningReport], target: Target, note: str | None) -> JobResult:
    summary = Summary(
        target=target.name,
        timing=target.timing,
        calibrated=target.calibrated,
        default_us=sum(report.default_us for report in reports),
        tuned_us=sum(report.tuned_us for report in reports),
    )
    return JobResult({"models": [report.to_json() for report in reports]}, summary, note)


def _report_a_run(about: str) -> None:
    """Restart the planner's time limit, which is for one run of a model and not for them all."""
    report_progress()


class _Checkpoint:
    """A job's checkpoint, kept in the job database in place of a file."""

    def __init__(self, store: Store, epoch: Epoch, *, is_measured: bool) -> None:
        self._store, self._epoch, self._is_measured = store, epoch, is_measured
        self.entries = store.tasks.checkpoint_entries(epoch.job)
        self.earlier = Counter[str]()
        """The job's report counts the searches of all its epochs."""
        for key, outcome in store.tasks.finished(epoch.job).items():
            self.earlier[SearchTask.workload_key_in(key)] += getattr(outcome, "evaluations", 0)
            if isinstance(outcome, Tuned):
                self.entries[key] = asdict(outcome)

    def begin(self) -> None:
        pass

    def save(self, key: str, value: Any) -> None:
        self.entries[key] = value
        if SearchTask.workload_key_in(key) == key:  # An operator's outcome is stored with its task.
            self._store.tasks.save_entry(self._epoch, key, value)

    def trials_file(self, key: str) -> Path | None:
        """Return the name under which workers store a search's trials, if those are measured.

        A simulated search that is cut short starts again, with the same steps.
        """
        return Path(key) if self._is_measured else None


@dataclass
class _FleetDispatcher:
    """A dispatcher that queues searches for the fleet, and waits for their outcomes."""

    store: Store
    epoch: Epoch
    _searched_here_seconds: float = 0

    def run(
        self, searches: Sequence[SearchTask]
    ) -> Generator[tuple[SearchTask, Outcome], None, None]:
        waiting = {search.key: search for search in searches}
        report_progress(self.store.tasks.add(self.epoch, waiting))
        seen, next_check = 0, time.monotonic() + _SECONDS_BEFORE_PARKING
        while waiting:
            if (outcomes := self.store.tasks.outcomes(self.epoch, seen)) is None:
                time.sleep(_POLL_SECONDS)
            else:
                seen = len(outcomes)
                yield from [(waiting.pop(key), outcomes[key]) for key in outcomes if key in waiting]
            report_progress()
            if waiting and time.monotonic() > next_check:
                if self.store.epochs.other_jobs_waited(_MAX_WAIT_OF_OTHERS_SECONDS):
                    raise _ParkedError
                next_check = time.monotonic() + _MAX_WAIT_OF_OTHERS_SECONDS / 2

    def run_here(self, key: str, about: str, search: Callable[[], Record]) -> Record:
        tasks, started = self.store.tasks, time.monotonic()
        has_used_time_slice = self._searched_here_seconds > _SECONDS_BEFORE_PARKING
        if has_used_time_slice and self.store.epochs.other_jobs_waited(_MAX_WAIT_OF_OTHERS_SECONDS):
            raise _ParkedError
        tasks.add(self.epoch, {key: about})
        report_progress()
        try:
            record = search()
        except OutOfTimeError:
            tasks.end(self.epoch, key, None, is_finished=False)
            raise
        # The entry is saved first, so that a task which the log calls finished never runs again.
        tasks.save_entry(self.epoch, key, record.model_dump())
        tasks.end(self.epoch, key, None, is_finished=True)
        report_progress()
        self._searched_here_seconds += time.monotonic() - started
        return record


class _JobLog(logging.Handler):
    """A logging handler that writes to the job's log."""

    def __init__(self, store: Store, epoch: Epoch, sources: Sources) -> None:
        super().__init__()
        self._store, self._epoch, self._sources = store, epoch, sources

    def emit(self, record: logging.LogRecord) -> None:
        message = self._sources.with_display_names(record.getMessage())
        self._store.epochs.log(self._epoch, f"{record.levelname.capitalize()}: {message}")


class _JobWarnings(_JobLog):
    """A logging handler that adds to the job's warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        self._store.epochs.warn(self._epoch, self._sources.with_display_names(record.getMessage()))
