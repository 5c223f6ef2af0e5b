"""The worker, which runs the items that its process takes from the queues."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import sqlalchemy as sa

from aoe.api.errors import OutageError
from aoe.api.settings import WorkerSettings
from aoe.api.store.epochs import Epoch, JobResult, StaleEpochError
from aoe.api.store.files import single_file
from aoe.api.store.state import Store
from aoe.api.work.banking import bank_outcome
from aoe.api.work.children import CappedPool, CrashError, LazyFunction, LimitError
from aoe.api.work.queues import WorkItem
from aoe.api.work.sources import sources_of
from aoe.api.work.trial_journal import TrialJournal
from aoe.errors import AoeError
from aoe.job.search import Outcome, SearchTask, run_search
from aoe.job.workers import TaskFailure
from aoe.kernels.child import OUT_OF_MEMORY
from aoe.options import parse_options
from aoe.tuners.search import Tuned

Result = TypeVar("Result")
Enqueue = Callable[[Iterable[tuple[WorkItem, int]]], None]
RunSearch = Callable[[SearchTask], Outcome]

_ATTEMPTS = 3
_RETRY_SECONDS = 0.5
_PLANNER = "aoe.api.work.planner"
_DOWNLOADS = ("model", "debug", "keep_dtype")

_log = logging.getLogger("aoe")


class Worker:
    """The pools of planners and search processes, and what is done with their results."""

    def __init__(
        self,
        settings: WorkerSettings,
        store: Store,
        scratch: Path,
        enqueue: Enqueue,
        search: RunSearch = run_search,
    ) -> None:
        self._settings, self._store, self._scratch = settings, store, scratch
        self._enqueue, self._search, self._id = enqueue, search, scratch.name
        size, memory = settings.jobs, settings.memory_mib
        self._searchers = CappedPool(size, memory, search.__module__, warm=size)
        planners = settings.planners if size else 0
        connect = partial(LazyFunction(_PLANNER, "connect"), settings)
        self._planners = CappedPool(planners, memory, _PLANNER, prepare=connect)
        self._is_closed = False

    def run(self, item: WorkItem) -> None:
        """Plan a job or run a search. An error fails the job, and is not raised."""
        try:
            if item.key:
                self._run_search(item.epoch, item.key)
            else:
                self._retry_during_outage(self._plan, item.epoch)
        except StaleEpochError:
            pass
        except Exception as error:  # noqa: BLE001 - no job may be left "running"
            if self._is_closed:
                # Ending the workflow would call it done. Left open, it goes to another worker.
                threading.Event().wait()
            if not isinstance(error, AoeError):
                _log.exception("Job %s failed.", item.epoch.job)
            self._retry_during_outage(
                self._store.epochs.end_with_error, item.epoch, "failed", _explain(error)
            )

    def close(self) -> None:
        self._is_closed = True
        self._searchers.close()
        self._planners.close()

    def _plan(self, epoch: Epoch) -> None:
        files, epochs = self._store.files, self._store.epochs
        spec = epochs.begin(epoch, self._id)

        def enqueue(ranks: dict[str, int] | None) -> None:
            if ranks:
                self._enqueue((WorkItem(epoch, key), rank) for key, rank in ranks.items())

        with (
            sources_of(files, spec.model, parse_options(spec.options)) as sources,
            TemporaryDirectory(dir=self._scratch) as folder,
        ):
            arguments = self._settings, epoch, spec, sources.named(spec.name), Path(folder)
            try:
                result: JobResult | None = self._call(
                    self._planners, epoch, LazyFunction(_PLANNER, "plan"), arguments, enqueue
                )
            except (LimitError, CrashError) as error:
                raise AoeError(f"Cannot {spec.kind} {spec.name}: {_reason(error)}.") from None
            if result is not None and not self._finish(epoch, result, Path(folder)):
                self._plan(epoch)

    def _finish(self, epoch: Epoch, result: JobResult, folder: Path) -> bool:
        """Store a job's result and its downloads. Return False if they must be made again."""
        files, epochs = self._store.files, self._store.epochs
        paths = {kind: path for kind in _DOWNLOADS for path in (folder / kind).glob("*")}
        if paths and self._store.database.is_postgres:  # It takes a second for 100 MB.
            epochs.publish(epoch, result, paths)
        downloads = {}
        for kind, path in paths.items():
            files.add(file := single_file(path, path.name), path.parent, is_upload=False)
            downloads[kind] = file.id, file.name
        try:
            return epochs.succeed(epoch, result, downloads)
        except StaleEpochError:
            files.drop_downloads([id for id, _ in downloads.values()])
            raise

    def _run_search(self, epoch: Epoch, key: str) -> None:
        tasks = self._store.tasks
        search = self._retry_during_outage(tasks.start, epoch, key, self._id, time.time())
        if search is None:
            return
        outcome: Outcome
        try:
            outcome = self._search_in_child(epoch, search)
        except (LimitError, CrashError) as error:
            outcome = TaskFailure(_reason(error))
        if isinstance(outcome, TaskFailure) and OUT_OF_MEMORY in outcome.reason:
            outcome = TaskFailure(_reason(self._searchers.memory_error()))
        end = partial(tasks.end, epoch, key, outcome, is_finished=search.is_finished_by(outcome))
        if self._retry_during_outage(end) and isinstance(outcome, Tuned):
            # Other jobs can use it at once. If this fails, the job's next planner banks it.
            with suppress(AoeError, CrashError, OSError):
                self._call(self._searchers, epoch, bank_outcome, (self._settings, search, outcome))

    def _search_in_child(self, epoch: Epoch, search: SearchTask) -> Outcome:
        """Run a search. If it keeps trials, give it the earlier ones and store its new ones."""
        if search.trials_file is None:
            return self._call(self._searchers, epoch, self._search, (search,))
        with TemporaryDirectory(dir=self._scratch) as folder:
            name, path = search.trials_file.name, Path(folder, "trials")
            journal = self._retry_during_outage(TrialJournal, self._store.trials, epoch, name, path)
            here = replace(search, trials_file=path)
            try:
                return self._call(
                    self._searchers, epoch, self._search, (here,), on_check=journal.store_new
                )
            finally:
                with suppress(OutageError):
                    journal.store_new()

    def _call(
        self,
        pool: CappedPool,
        epoch: Epoch,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
        on_progress: Callable[[Any], None] | None = None,
        on_check: Callable[[], None] = lambda: None,
    ) -> Result:
        """Call a function in a child, again if it crashes, and stop if the epoch goes stale."""

        def check() -> None:
            with suppress(OutageError):
                if self._store.epochs.is_stale(epoch):
                    raise StaleEpochError
                on_check()

        call = partial(
            pool.call,
            function,
            *arguments,
            seconds=self._settings.step_seconds,
            setting="step_seconds",
            check=check,
            on_progress=on_progress,
        )
        for _ in range(_ATTEMPTS - 1):
            with suppress(CrashError):
                return call()
        return call()

    def _retry_during_outage(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function until the database answers. The function must be idempotent."""
        while True:
            with suppress(OutageError, sa.exc.OperationalError):
                return function(*arguments)
            time.sleep(_RETRY_SECONDS)


def _reason(error: LimitError | CrashError) -> str:
    if isinstance(error, LimitError):
        return f"{error}; use a smaller model or batch, or raise the service's limits"
    return f"its process failed {_ATTEMPTS} times ({error})"


def _explain(error: Exception) -> str:
    if isinstance(error, AoeError):
        return str(error)
    cause = error.strerror if isinstance(error, OSError) else type(error).__name__
    return f"The worker met an error ({cause}), which is in its output. Mend that, and reload."
