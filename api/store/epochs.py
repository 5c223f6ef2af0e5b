"""Jobs, as workers change them.

An *epoch* is one period of work on a job. Reloading a job, or resuming a parked one, starts the
next. The epoch is a fencing token: every write names it, and the write is refused if it is stale.
So a worker that was given up for dead cannot undo anything.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from aoe.api.store.database import Database
from aoe.api.store.jobs import OPEN, Row, change
from aoe.api.store.log import has_line, storable, write_line
from aoe.api.store.schema import checkpoints, files, jobs, tasks, trials, uses
from aoe.client.job_status import Kind, State, Summary

_MOST_WARNINGS = 100
_MORE_WARNINGS = "There are more warnings, which only the log holds."


class Epoch(NamedTuple):
    """A job's id, and the number of one period of work on it."""

    job: str
    number: int


class StaleEpochError(Exception):
    """The job was cancelled, reloaded, deleted or ended by someone else."""


@dataclass(frozen=True, slots=True)
class JobSpec:
    """What a planner needs to know about its job."""

    kind: Kind
    model: str | None
    name: str
    options: dict[str, Any]
    started_at: float


@dataclass(frozen=True, slots=True)
class JobResult:
    """What a job that succeeded stores: its JSON, its summary, and any remark for the user."""

    result: dict[str, Any]
    summary: Summary
    note: str | None = None


def is_current(epoch: Epoch) -> sa.ColumnElement[bool]:
    """Return the SQL condition that the job is open and still in this epoch."""
    return (jobs.c.id == epoch.job) & (jobs.c.epoch == epoch.number) & jobs.c.state.in_(OPEN)


def lock_job(connection: sa.Connection, epoch: Epoch) -> Row:
    """Lock a job's row until the transaction ends and return it, or raise `StaleEpochError`."""
    row = connection.execute(sa.select(jobs).where(is_current(epoch)).with_for_update()).first()
    if row is None:
        raise StaleEpochError
    return row


class Epochs:
    """The changes of state that workers make to jobs, each fenced by an epoch."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def is_stale(self, epoch: Epoch) -> bool:
        with self._database.reading() as connection:
            return connection.execute(sa.select(jobs.c.id).where(is_current(epoch))).first() is None

    def queued(self, job: str) -> Epoch | None:
        """Return a job's epoch if it is waiting for a planner, and otherwise None."""
        query = sa.select(jobs.c.epoch).filter_by(id=job, state="queued")
        with self._database.reading() as connection:
            number = connection.execute(query).scalar()
        return None if number is None else Epoch(job, number)

    def current(self) -> dict[Epoch, bool]:
        """Return each open job's epoch, oldest first, and whether the job is parked."""
        query = sa.select(jobs.c.id, jobs.c.epoch, jobs.c.is_parked).where(jobs.c.state.in_(OPEN))
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(jobs.c.number))
            return {Epoch(id, number): is_parked for id, number, is_parked in rows}

    def begin(self, epoch: Epoch, worker: str) -> JobSpec:
        """Mark a job as running, and return what its planner needs."""
        with self._fenced_write(epoch) as (connection, row):
            if row.is_parked:
                raise StaleEpochError
            started_at = row.started_at or time.time()
            change(connection, epoch.job, state="running", started_at=started_at, ready_at=None)
            write_line(connection, epoch.job, f"Worker {worker} is reading the model.")
            return JobSpec(row.kind, row.model, row.name, json.loads(row.options), started_at)

    def warn(self, epoch: Epoch, text: str) -> None:
        """Add to a job's warnings only once, though each epoch gives the same ones."""
        with self._fenced_write(epoch) as (connection, row):
            warnings, text = json.loads(row.warnings), storable(text)
            if text not in warnings and _MORE_WARNINGS not in warnings:
                warnings.append(text if len(warnings) < _MOST_WARNINGS else _MORE_WARNINGS)
                change(connection, epoch.job, warnings=json.dumps(warnings))

    def log(self, epoch: Epoch, text: str) -> None:
        """Add a line to a job's log, unless an earlier epoch has."""
        with self._fenced_write(epoch) as (connection, _):
            if not has_line(connection, epoch.job, text):
                write_line(connection, epoch.job, text)

    def other_jobs_waited(self, seconds: float) -> bool:
        """Return whether any job has waited more than `seconds` for a planner."""
        waiting = jobs.c.state.in_(OPEN) & (jobs.c.ready_at < time.time() - seconds)
        with self._database.reading() as connection:
            return bool(connection.execute(sa.select(sa.exists().where(waiting))).scalar())

    def park(self, epoch: Epoch) -> None:
        """Mark a job as having no planner, while its searches go on."""
        with self._fenced_write(epoch) as (connection, _):
            change(connection, epoch.job, is_parked=True)
            write_line(connection, epoch.job, "Its searches go on while other jobs are read.")

    def resume_parked(self, on_resumed: Callable[[Epoch], None]) -> None:
        """Start a new epoch for each parked job whose searches have all ended."""
        searching = sa.exists().where(
            tasks.c.job == jobs.c.id, tasks.c.search.is_not(None), tasks.c.outcome.is_(None)
        )
        due = jobs.c.state.in_(OPEN) & jobs.c.is_parked & ~searching
        with self._database.reading() as connection:
            rows = connection.execute(sa.select(jobs.c.id, jobs.c.epoch).where(due)).all()
        for id, number in rows:
            with suppress(StaleEpochError):
                with self._fenced_write(Epoch(id, number)) as (connection, _):
                    change(connection, id, epoch=number + 1, is_parked=False, ready_at=time.time())
                on_resumed(Epoch(id, number + 1))

    def publish(self, epoch: Epoch, result: JobResult, kinds: Iterable[str]) -> None:
        """Show a job as succeeded, while its downloads of these kinds are stored.

        To workers it stays open, with its checkpoint. If this one dies, another makes them again.
        """
        with self._fenced_write(epoch) as (connection, row):
            _set_result(connection, row, result, dict.fromkeys(kinds, ("", "")))

    def succeed(
        self, epoch: Epoch, result: JobResult, downloads: dict[str, tuple[str, str]]
    ) -> bool:
        """Store a job's result and drop its checkpoint.

        Returns False, and changes nothing, if a download's file has just been deleted.
        """
        ids = {id for id, _ in downloads.values()}
        with self._database.exclusive() as connection:
            row = lock_job(connection, epoch)
            if len(
                connection.execute(sa.select(files.c.id).where(files.c.id.in_(ids))).all()
            ) < len(ids):
                return False
            for table in (tasks, checkpoints, trials, uses):
                connection.execute(sa.delete(table).filter_by(job=epoch.job))
            for id in ids:
                connection.execute(sa.insert(uses), {"job": epoch.job, "file": id})
            _set_result(connection, row, result, downloads)
            change(connection, epoch.job, state="succeeded")
        return True

    def end_with_error(self, epoch: Epoch, state: State, error: str) -> None:
        """End a job as failed or interrupted, unless the epoch is stale."""
        with suppress(StaleEpochError), self._fenced_write(epoch) as (connection, _):
            ended = {"state": state, "ended_at": time.time(), "error": storable(error)}
            change(connection, epoch.job, **ended, result=None, summary=None, downloads="{}")
            write_line(connection, epoch.job, f"{state.capitalize()}: {error}")

    @contextmanager
    def _fenced_write(self, epoch: Epoch) -> Iterator[tuple[sa.Connection, Row]]:
        with self._database.writing() as connection:
            yield connection, lock_job(connection, epoch)


def _set_result(
    connection: sa.Connection, row: Row, result: JobResult, downloads: dict[str, tuple[str, str]]
) -> None:
    change(
        connection,
        row.id,
        ended_at=row.ended_at or time.time(),
        total=row.done,
        result=json.dumps(result.result),
        summary=result.summary.model_dump_json(),
        downloads=json.dumps(downloads),
        note=storable(result.note) if result.note else row.note,
    )
    if row.ended_at is None:
        write_line(connection, row.id, "Succeeded.")
