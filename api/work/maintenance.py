"""The background work of every process: heartbeats, recovery from dead workers, and cleanup."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from aoe.api.errors import OutageError
from aoe.api.settings import ServiceSettings, WorkerSettings
from aoe.api.store.epochs import StaleEpochError
from aoe.api.store.state import Store
from aoe.api.work.queues import MAX_RECOVERIES, Queues, WorkItem

_HEARTBEAT_SECONDS = 0.5
_RECOVERY_SECONDS = 1.0
_CLEANUP_SECONDS = 5.0
_DAY_SECONDS = 24 * 3600

_log = logging.getLogger("aoe")


class Maintenance:
    """Threads that each repeat one routine, and outlast an outage of the database."""

    def __init__(self, settings: WorkerSettings, store: Store, id: str) -> None:
        self._settings, self._store, self._id = settings, store, id
        self._last_heard: dict[str, tuple[int, float]] = {}
        self._last_check = time.monotonic()
        self._stopping = threading.Event()
        self._heartbeats = self._thread(self._heartbeat, _HEARTBEAT_SECONDS)

    def join_fleet(self) -> None:
        """Add this process to the fleet, and start its heartbeats."""
        self._store.fleet.heartbeat(self._id, self._settings.jobs)
        self._heartbeats.start()

    def start_recovery(self, queues: Queues) -> None:
        """Start the routines that need the queues."""
        self._thread(partial(self._recover, queues), _RECOVERY_SECONDS).start()
        self._thread(partial(self._clean_up, queues), _CLEANUP_SECONDS).start()
        if isinstance(self._settings, ServiceSettings):
            self._thread(queues.try_lock, _RECOVERY_SECONDS).start()

    def leave_fleet(self) -> None:
        """Stop the routines, and remove this process from the fleet."""
        self._stopping.set()
        self._heartbeats.join()  # A heartbeat that is under way would add this process again.
        with suppress(OutageError):
            self._store.fleet.drop([self._id])

    def _thread(self, routine: Callable[[], None], seconds: float) -> threading.Thread:
        return threading.Thread(target=self._repeat, args=(routine, seconds), daemon=True)

    def _repeat(self, routine: Callable[[], None], seconds: float) -> None:
        while not self._stopping.is_set():
            try:
                with suppress(OutageError, sa.exc.OperationalError, StaleEpochError):
                    routine()
            except Exception:  # noqa: BLE001 - without its heartbeat, the process counts as dead
                _log.exception("The service's maintenance met an error, and will try again.")
            self._stopping.wait(seconds)

    def _heartbeat(self) -> None:
        """Show that this process lives, and drop from the fleet those that have gone silent."""
        fleet, timeout = self._store.fleet, self._settings.worker_timeout
        fleet.heartbeat(self._id, self._settings.jobs)
        with suppress(OSError):
            (self._settings.data / "heartbeat").touch()  # A worker has no /healthz to check.
        members, now = fleet.members(), time.monotonic()
        # If we could not reach the database, the others' silence says nothing about them.
        heard = self._last_heard if now - self._last_check < timeout / 2 else {}
        self._last_check = now
        self._last_heard = {
            id: heard[id] if id in heard and heard[id][0] == member.beats else (member.beats, now)
            for id, member in members.items()
        }
        dead = [id for id, (_, at) in self._last_heard.items() if now - at > timeout]
        fleet.drop(dead)
        for id in dead:
            _log.warning(
                "Worker %s has been silent for %g s. Its work goes to others.", id, timeout
            )

    def _recover(self, queues: Queues) -> None:
        """Undo dead workers' claims, end overdue searches, and resume parked jobs."""
        # A worker joins the fleet before it takes an item, so in this order no live one seems dead.
        busy_workers = queues.busy_workers()
        queues.recover_from(busy_workers - self._store.fleet.members().keys())
        self._store.jobs.drop_lost_uploads()
        # A time budget must hold even if every worker is busy with other jobs.
        for epoch, key, _ in self._store.tasks.waiting(overdue=True):
            with suppress(StaleEpochError):
                self._store.tasks.end(epoch, key, None, is_finished=False)
        self._store.epochs.resume_parked(
            on_resumed=lambda epoch: queues.enqueue([(WorkItem(epoch), 0)])
        )

    def _clean_up(self, queues: Queues) -> None:
        """Bring the queues into line with the jobs, and delete what has expired."""
        self._interrupt_dead_lettered(queues)
        queues.delete_ended()
        self._reconcile_queues(queues)
        settings = self._settings
        if isinstance(settings, ServiceSettings) and settings.keep_days:
            before = time.time() - settings.keep_days * _DAY_SECONDS
            self._store.jobs.expire(before)
            self._store.files.expire(before)
        self._store.files.remove_orphans()

    def _interrupt_dead_lettered(self, queues: Queues) -> None:
        lost = queues.dead_lettered()
        for item in lost:
            error = f"{MAX_RECOVERIES} workers died while they ran it. Check them, and reload it."
            self._store.epochs.end_with_error(item.epoch, "interrupted", error)
        queues.delete(lost)

    def _reconcile_queues(self, queues: Queues) -> None:
        """Queue missing items and delete stale ones.

        A job and its items are written in separate transactions, and a process can die in between.
        """
        active, epochs = queues.active(), self._store.epochs.current()
        queues.delete(i for i, worker in active.items() if not worker and i.epoch not in epochs)
        wanted = [(WorkItem(epoch), 0) for epoch, is_parked in epochs.items() if not is_parked]
        wanted += [(WorkItem(epoch, key), rank) for epoch, key, rank in self._store.tasks.waiting()]
        queues.enqueue((item, rank) for item, rank in wanted if item not in active)
