"""One process of the fleet. `aoe worker` is a node, and `aoe serve` is a node with routes."""

from __future__ import annotations

import gc
import os
import shutil
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from aoe.api.errors import OutageError
from aoe.api.settings import ServiceSettings, WorkerSettings
from aoe.api.store.state import Store
from aoe.api.work.maintenance import Maintenance
from aoe.api.work.queues import Queues, WorkItem
from aoe.api.work.scratch import claim_scratch, clear_abandoned, startup_lock
from aoe.api.work.worker import RunSearch, Worker
from aoe.job.search import run_search
from aoe.support import environment


class Node:
    """A process that has joined the fleet, takes work from the queues, and runs maintenance."""

    def __init__(self, settings: WorkerSettings, search: RunSearch = run_search) -> None:
        environment.repeat_tune()  # A bad value is the operator's to fix, not each job's.
        self._has_started = threading.Event()
        with startup_lock(settings.data):
            self.scratch = claim_scratch(settings.data)
            self.id, self.store = self.scratch.name, Store(settings, self.scratch)
            self.store.prepare(is_service=isinstance(settings, ServiceSettings))
            self.store.fleet.drop(clear_abandoned(settings.data))
            self._worker = Worker(settings, self.store, self.scratch, self._enqueue, search)
            self._maintenance = Maintenance(settings, self.store, self.id)
            # The queues can be slow to start, and without heartbeats we would count as dead.
            self._maintenance.join_fleet()
            self._queues = Queues(
                settings, self.id, self._worker.run, self.store.tasks.processor_of
            )
        gc.freeze()  # Or each full collection stops every thread for a tenth of a second.
        self._has_started.set()
        self._maintenance.start_recovery(self._queues)

    def dispatch(self, job: str) -> None:
        """Put a job in the queue now. If that fails, the maintenance does it later."""
        with suppress(OutageError):
            if epoch := self.store.epochs.queued(job):
                self._queues.enqueue_soon(WorkItem(epoch))

    def require_health(self) -> None:
        """Raise `OutageError` unless the databases answer, and no other process locks them."""
        self.store.database.require_unlocked()
        self._queues.require_unlocked()
        self.store.fleet.members()

    def _enqueue(self, items: Iterable[tuple[WorkItem, int]]) -> None:
        self._has_started.wait()
        self._queues.enqueue(items)

    def exit(self, status: int) -> NoReturn:
        """Leave the fleet and exit at once. The others take over the unfinished work."""
        self._worker.close()
        self._maintenance.leave_fleet()
        shutil.rmtree(self.scratch, ignore_errors=True)
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
