"""Streams of server-sent events. One task polls the database, however many streams are open."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.concurrency import run_in_threadpool

from aoe.api.errors import OutageError
from aoe.api.store.jobs import Jobs, Standing
from aoe.client.job_status import Job

_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.05, 0.4
_SECONDS_UNTIL_IDLE = 3
_KEEPALIVE_SECONDS = 10


@dataclass
class _Feed:
    """The latest of one job, for all its streams."""

    job: Job | None
    """None once the job is deleted."""
    standing: Standing | None = None
    read_at: float = 0
    listeners: set[asyncio.Event] = field(default_factory=set)

    def wake(self) -> None:
        for listener in self.listeners:
            listener.set()


class JobWatcher:
    def __init__(self, jobs: Jobs, is_stopping: Callable[[], bool]) -> None:
        self._jobs, self._is_stopping = jobs, is_stopping
        self._feeds: dict[str, _Feed] = {}
        self._polling: asyncio.Task[None] | None = None
        self._moved_at = 0.0

    async def events(self, job: Job) -> AsyncIterator[str]:
        """Yield the job now, at each change and every ten seconds, until it ends or is deleted."""
        yield _event(job)
        if job.has_ended:
            return
        feed, changed = self._feeds.setdefault(job.id, _Feed(job)), asyncio.Event()
        feed.listeners.add(changed)
        self._moved_at = time.monotonic()
        if feed.job is None or _shown(feed.job) != _shown(job):
            feed.standing = None  # Either may be the newer, so the next poll reads the job afresh.
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        due_at = time.monotonic() + _KEEPALIVE_SECONDS
        try:
            while not job.has_ended:
                with suppress(TimeoutError):
                    async with asyncio.timeout(due_at - time.monotonic()):
                        await changed.wait()
                changed.clear()
                if feed.job is None or self._polling.done():
                    return
                if time.monotonic() >= due_at or _shown(feed.job) != _shown(job):
                    due_at = time.monotonic() + _KEEPALIVE_SECONDS
                    yield _event(job := feed.job)
        finally:
            feed.listeners.remove(changed)
            if not feed.listeners:
                del self._feeds[job.id]

    async def _poll(self) -> None:
        try:
            while self._feeds and not self._is_stopping():
                is_idle = time.monotonic() - self._moved_at > _SECONDS_UNTIL_IDLE
                await asyncio.sleep(_IDLE_POLL_SECONDS if is_idle else _POLL_SECONDS)
                with suppress(OutageError):
                    await self._refresh(await run_in_threadpool(self._jobs.standings))
        finally:
            for feed in self._feeds.values():
                feed.wake()

    async def _refresh(self, standings: Mapping[str, tuple[object, ...]]) -> None:
        """Read the jobs that have moved or ended, and renew the guesses of those that run."""
        now = time.monotonic()
        due = {
            id: feed
            for id, feed in self._feeds.items()
            if feed.standing is None
            or feed.standing != standings.get(id)
            or (feed.standing.state == "running" and now - feed.read_at > _KEEPALIVE_SECONDS / 2)
        }
        if not due:
            return
        found = await run_in_threadpool(self._jobs.several, list(due))
        for id, feed in due.items():
            feed.job, standing = found.get(id, (None, None))
            if standing != feed.standing:
                self._moved_at = now
            feed.standing, feed.read_at = standing, now
            feed.wake()


def _shown(job: Job) -> tuple[object, ...]:
    return job.state, job.progress.done, job.progress.total, job.note, job.has_ended


def _event(job: Job) -> str:
    return f"data: {job.model_dump_json()}\n\n"
