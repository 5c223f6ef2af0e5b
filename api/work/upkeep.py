"""What every process does each second: show that it lives, and mend what the dead have left."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa

from aoe.api.errors import OutageError
from aoe.api.settings import ServiceSettings, WorkerSettings
from aoe.api.store.state import Store
from aoe.api.store.turns import TurnOverError
from aoe.api.work.queues import MOST_RECOVERIES, Item, Queues

BEAT_SECONDS = 0.5

_MENDING_SECONDS = 1.0
_TIDYING_SECONDS = 5.0
_DAY_SECONDS = 24 * 3600

_log = logging.getLogger("aoe")


class Upkeep:
    def __init__(self, settings: WorkerSettings, store: Store, queues: Queues, id: str) -> None:
        self._settings, self._store, self._queues, self._id = settings, store, queues, id
        self._last_heard: dict[str, tuple[int, float]] = {}
        self._last_look = time.monotonic()
        self._stopping = threading.Event()

    def start(self) -> None:
        chores = {
            BEAT_SECONDS: self._beat,
            _MENDING_SECONDS: self._mend,
            _TIDYING_SECONDS: self._tidy,
        }
        for seconds, chore in chores.items():
            threading.Thread(target=self._repeat, args=(chore, seconds), daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        while not self._stopping.is_set():
            try:
                with suppress(OutageError, sa.exc.OperationalError, TurnOverError):
                    chore()
            except Exception:  # noqa: BLE001 - without its heartbeat, the process counts as dead
                _log.exception("The service's upkeep met an error, and will try again.")
            self._stopping.wait(seconds)

    def _beat(self) -> None:
        fleet, timeout = self._store.fleet, self._settings.worker_timeout
        fleet.beat(self._id, self._settings.jobs)
        with suppress(OSError):
            (self._settings.data / "heartbeat").touch()  # A worker has no /healthz to check.
        members, now = fleet.members(), time.monotonic()
        # If we could not reach the database, the others' silence says nothing about them.
        heard = self._last_heard if now - self._last_look < timeout / 2 else {}
        self._last_look = now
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

    def _mend(self) -> None:
        # A worker joins the fleet before it takes an item, so this order blames none that lives.
        holders = self._queues.holders()
        self._queues.take_back_from(holders - self._store.fleet.members().keys())
        # A time budget must hold even if every worker is busy with other jobs.
        for turn, key, _ in self._store.tasks.waiting(overdue=True):
            with suppress(TurnOverError):
                self._store.tasks.end(turn, key, None, is_finished=False)
        self._store.turns.wake_parked(then=lambda turn: self._queues.enqueue([(Item(turn), 0)]))

    def _tidy(self) -> None:
        self._give_up_on_lost_items()
        self._queues.forget_ended()
        self._match_queues_to_jobs()
        settings = self._settings
        if isinstance(settings, ServiceSettings) and settings.keep_days:
            before = time.time() - settings.keep_days * _DAY_SECONDS
            self._store.jobs.expire(before)
            self._store.files.expire(before)
        self._store.files.remove_strays()

    def _give_up_on_lost_items(self) -> None:
        lost = self._queues.lost()
        for item in lost:
            error = f"{MOST_RECOVERIES} workers died while they ran it. Check them, and reload it."
            self._store.turns.give_up(item.turn, "interrupted", error)
        self._queues.forget(lost)

    def _match_queues_to_jobs(self) -> None:
        """A job and its items are written apart, and a process can die in between."""
        active, turns = self._queues.active(), self._store.turns.current()
        self._queues.forget(i for i, holder in active.items() if not holder and i.turn not in turns)
        wanted = [(Item(turn), 0) for turn, is_parked in turns.items() if not is_parked]
        wanted += [(Item(turn, key), rank) for turn, key, rank in self._store.tasks.waiting()]
        self._queues.enqueue((item, rank) for item, rank in wanted if item not in active)
