"""The DBOS queues: one for jobs that need a planner, and one for searches.

Each kind of processor has its own two, for the `cpu` jobs that were begun on it.

Workflows carry only ids, and write to our own tables. So the queues can be rebuilt from
the job database at any time, and running a workflow twice does no harm.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

from dbos import (
    DBOS,
    DBOSConfig,
    DBOSPortableJSONSerializer,
    SetEnqueueOptions,
    SetWorkflowID,
)
from dbos import error as dbos_errors

from aoe.api.settings import WorkerSettings
from aoe.api.store.engines import SqliteWriter, postgres_engine, sqlite_engine
from aoe.api.store.epochs import Epoch
from aoe.options.targets import measured_structure

MAX_RECOVERIES = 20

_PLANS, _SEARCHES = "turns", "searches"  # The queues' names are stored.
_POLL_SECONDS = {_PLANS: 0.5, _SEARCHES: 0.25}
"""For what other processes enqueue. A process wakes its queues for its own items."""
_MEASURING_POLL_SECONDS = 1.0
_VERSION = "1"
"""A fixed version: DBOS ignores other versions' workflows, and any edit changes its default."""
_ACTIVE = ["ENQUEUED", "PENDING"]
_DEAD_LETTERED = "MAX_RECOVERY_ATTEMPTS_EXCEEDED"


class WorkItem(NamedTuple):
    """A job's epoch to plan or, if it has a key, one of that epoch's searches."""

    epoch: Epoch
    key: str = ""

    @property
    def workflow_id(self) -> str:
        return f"{self.epoch.job}.{self.epoch.number}.{self.key}"

    @classmethod
    def of(cls, workflow_id: str) -> WorkItem:
        """Return the item that a workflow's id stands for."""
        job, number, key = workflow_id.split(".", 2)
        return cls(Epoch(job, int(number)), key)


def is_worth_logging(record: logging.LogRecord) -> bool:
    """Return false for DBOS's error that a workflow has gone, which is no fault.

    A worker that was taken for dead may wake after another has ended and deleted its workflow.
    """
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, dbos_errors.DBOSNonExistentWorkflowError)


class Queues:
    """This process's access to the queues. DBOS is a singleton, so a process has only one."""

    def __init__(
        self,
        settings: WorkerSettings,
        worker: str,
        run: Callable[[WorkItem], None],
        processor_of: Callable[[str], str | None],
    ) -> None:
        """Start passing items to `run`. `processor_of` gives the kind that a job is bound to."""
        self._sqlite: SqliteWriter | None = None
        if settings.database is None:
            engine = sqlite_engine(path := settings.data / "queues.sqlite", is_durable=False)
            self._sqlite, url = SqliteWriter(path, is_durable=False), engine.url
        else:
            engine = postgres_engine(settings.database, settings.worker_timeout, is_durable=False)
            url = engine.url.set(database=engine.url.database or "default")  # DBOS wants a name.
        config: DBOSConfig = {
            "name": "aoe",
            "system_database_url": url.render_as_string(hide_password=False),
            "system_database_engine": engine,
            "dbos_system_schema": "aoe_queues",
            "executor_id": worker,
            "application_version": _VERSION,
            "serializer": DBOSPortableJSONSerializer(),
            "enable_otlp": False,
            "use_listen_notify": False,
            "log_level": "ERROR",
        }
        logging.getLogger("dbos").setLevel(logging.ERROR)
        logging.getLogger("dbos").addFilter(is_worth_logging)
        dbos = DBOS(config=config)

        @DBOS.workflow(name="item", max_recovery_attempts=MAX_RECOVERIES)
        def workflow(workflow_id: str, queue: str = "") -> None:  # Old items name no queue.
            self._queue_of[workflow_id] = queue
            run(WorkItem.of(workflow_id))

        self._workflow, self._processor_of = workflow, processor_of
        sizes = {_PLANS: settings.planners, _SEARCHES: settings.jobs} if settings.jobs else {}
        if sizes and (kind := measured_structure()):
            sizes |= {f"{name}-{kind}": 1 for name in sizes}  # Only one can measure at a time.
        self._sizes = sizes
        self._queue_of: dict[str, str] = {}
        # An item keeps its place until DBOS has stored its end, and only this hook tells when.
        self._running = dbos._active_workflows_set
        self._running.on_idle = lambda id: self._wake(self._queue_of.pop(id, ""))
        for name, size in sizes.items():
            # `register_queue` stores one limit for the whole fleet, but machines differ in size.
            dbos._registry._register_internal_queue(
                name,
                worker_concurrency=size,
                polling_interval_sec=_POLL_SECONDS.get(name, _MEASURING_POLL_SECONDS),
            )
        DBOS.listen_queues(list(sizes))
        # DBOS would replay what a workflow enqueues, and knows a workflow by its thread.
        self._outside_workflows = ThreadPoolExecutor(4)
        DBOS.launch()

    def enqueue(self, items: Iterable[tuple[WorkItem, int]]) -> None:
        """Queue items with their ranks. The lowest runs first, and a queued item stays as it is."""
        self._outside_workflows.submit(self._enqueue, items).result()

    def enqueue_soon(self, item: WorkItem) -> None:
        """Queue an item without waiting. If that fails, the maintenance does it later."""
        self._outside_workflows.submit(self._enqueue, [(item, 0)])

    def try_lock(self) -> None:
        """Take SQLite's write lock for a moment, so that `require_unlocked` knows its state."""
        if self._sqlite:
            with self._sqlite.transaction():
                pass

    def require_unlocked(self) -> None:
        """Raise `LockedError` if another process keeps the queues from changing."""
        if self._sqlite:
            self._sqlite.require_unlocked()

    def _wake(self, queue: str) -> None:
        """Look in a queue now, if this process has room for one of its items."""
        if self._running.count_for_queue(queue) < self._sizes.get(queue, 0):
            DBOS.wake_queue(queue)

    def _enqueue(self, items: Iterable[tuple[WorkItem, int]]) -> None:
        processor_of = cache(self._processor_of)
        for item, rank in items:
            kind = processor_of(item.epoch.job)
            queue = (_SEARCHES if item.key else _PLANS) + (f"-{kind}" if kind else "")
            with SetWorkflowID(item.workflow_id), SetEnqueueOptions(priority=rank + 1):
                DBOS.enqueue_workflow(queue, self._workflow, item.workflow_id, queue)
            self._wake(queue)

    def active(self) -> dict[WorkItem, str | None]:
        """Return each item that has not ended, with the worker that has taken it, if any."""
        found = DBOS.list_workflows(status=_ACTIVE, load_input=False, load_output=False)
        return {
            WorkItem.of(each.workflow_id): each.executor_id if each.status == "PENDING" else None
            for each in found
        }

    def busy_workers(self) -> set[str]:
        """Return the workers that have taken an item."""
        found = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        return {each.executor_id for each in found if each.executor_id}

    def recover_from(self, workers: set[str]) -> None:
        """Put the items that these dead workers had taken back in their queues."""
        if workers:
            DBOS.recover_workflows(sorted(workers))

    def dead_lettered(self) -> list[WorkItem]:
        """Return the items that DBOS no longer retries, as too many workers died running them."""
        found = DBOS.list_workflows(status=_DEAD_LETTERED, load_input=False, load_output=False)
        return [WorkItem.of(each.workflow_id) for each in found]

    def delete(self, items: Iterable[WorkItem]) -> None:
        if ids := [item.workflow_id for item in items]:
            DBOS.delete_workflows(ids)

    def delete_ended(self) -> None:
        ended = ["SUCCESS", "ERROR", "CANCELLED"]
        found = DBOS.list_workflows(status=ended, load_input=False, load_output=False, limit=5000)
        self.delete(WorkItem.of(each.workflow_id) for each in found)
