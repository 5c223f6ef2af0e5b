"""A job's tasks and other checkpoint entries. A task's first outcome is its only one."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from dataclasses import asdict
from math import isfinite
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from aoe.api.store.database import Database
from aoe.api.store.epochs import Epoch, StaleEpochError, is_current, lock_job
from aoe.api.store.jobs import OPEN, change
from aoe.api.store.log import has_line, storable, write_line
from aoe.api.store.schema import checkpoints, jobs, tasks
from aoe.job.search import Outcome, SearchTask
from aoe.job.workers import TaskFailure
from aoe.kernels.ir.workload import Workload
from aoe.tuners.search import Tuned

_IS_WAITING = tasks.c.outcome.is_(None)

_PROCESSOR_KEY = "the processor"


class TaskStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, epoch: Epoch, searches: Mapping[str, SearchTask | str]) -> dict[str, int]:
        """Add searches by their keys, and return the rank of each in the queue.

        A rank is how many of the job's searches come before it. A description in place of a
        `SearchTask` stands for a search that the planner runs itself.
        """
        rows = [_row_of(epoch.job, key, search) for key, search in searches.items()]
        with self._database.writing() as connection:
            job = lock_job(connection, epoch)
            rows = [row | {"rank": rank} for rank, row in enumerate(rows, job.done)]
            connection.execute(self._database.insert(tasks).on_conflict_do_nothing(), rows)
            total = sa.select(sa.func.count()).where(tasks.c.job == epoch.job).scalar_subquery()
            stage = {"stage_at": time.time(), "done_before_stage": job.done}
            change(connection, epoch.job, total=total, **stage)
        return {row["key"]: row["rank"] for row in rows}

    def start(self, epoch: Epoch, key: str, worker: str, at: float) -> SearchTask | None:
        """Log that a task has begun, and return its search, or None if it has an outcome.

        `at` is the time of this attempt. A call that is repeated with it, because the answer to a
        commit was lost, logs nothing more.
        """
        with self._database.writing() as connection:
            lock_job(connection, epoch)
            query = sa.select(tasks).filter_by(job=epoch.job, key=key).where(_IS_WAITING)
            if (task := connection.execute(query).first()) is None:
                return None
            if task.deadline is not None:
                connection.execute(
                    sa.update(tasks).filter_by(job=epoch.job, key=key).values(deadline=None)
                )
            line = f"Task {key} began on worker {worker}: {task.about}"
            if not has_line(connection, epoch.job, line, at):
                write_line(connection, epoch.job, line, at)
        return _search_of(task.search)

    def end(self, epoch: Epoch, key: str, outcome: Outcome, *, is_finished: bool) -> bool:
        """Store a task's outcome, unless it has one.

        Returns whether the job is parked, and so has no planner to bank the outcome.
        """
        values = {"outcome": _outcome_text(outcome), "is_finished": is_finished}
        with self._database.writing() as connection:
            job = lock_job(connection, epoch)
            update = sa.update(tasks).filter_by(job=epoch.job, key=key).where(_IS_WAITING)
            if connection.execute(update.values(values)).rowcount:
                change(connection, epoch.job, done=job.done + 1)
                write_line(
                    connection, epoch.job, f"Task {key} {_describe_outcome(outcome, is_finished)}"
                )
            return bool(job.is_parked)

    def outcomes(self, epoch: Epoch, seen: int) -> dict[str, Outcome] | None:
        """Return all the outcomes of a job's tasks, or None if there are no more than `seen`."""
        query = sa.select(tasks.c.key, tasks.c.outcome).filter_by(job=epoch.job).where(~_IS_WAITING)
        with self._database.reading() as connection:
            done = connection.execute(sa.select(jobs.c.done).where(is_current(epoch))).scalar()
            if done is None:
                raise StaleEpochError
            if done <= seen:
                return None
            return {key: _outcome_of(text) for key, text in connection.execute(query)}

    def finished(self, job: str) -> dict[str, Outcome]:
        """Return the outcomes of the tasks that need never run again."""
        query = sa.select(tasks.c.key, tasks.c.outcome).filter_by(job=job, is_finished=True)
        with self._database.reading() as connection:
            return {key: _outcome_of(text) for key, text in connection.execute(query)}

    def waiting(self, *, overdue: bool = False) -> list[tuple[Epoch, str, int]]:
        """Return the epoch, key and rank of each search that open jobs still need from workers.

        With `overdue`, return only those that did not begin within their job's time budget.
        """
        query = sa.select(jobs.c.id, jobs.c.epoch, tasks.c.key, tasks.c.rank).join_from(jobs, tasks)
        query = query.where(jobs.c.state.in_(OPEN), _IS_WAITING, tasks.c.search.is_not(None))
        query = query.where(tasks.c.deadline < time.time()) if overdue else query
        with self._database.reading() as connection:
            return [
                (Epoch(id, epoch), key, rank) for id, epoch, key, rank in connection.execute(query)
            ]

    def count_waiting(self) -> int:
        """Return how many tasks of running jobs have no outcome yet."""
        query = sa.select(sa.func.sum(jobs.c.total - jobs.c.done)).where(jobs.c.state == "running")
        with self._database.reading() as connection:
            return int(connection.execute(query).scalar() or 0)

    def checkpoint_entries(self, job: str) -> dict[str, Any]:
        """Return all that `save_entry` has stored for a job."""
        with self._database.reading() as connection:
            rows = connection.execute(sa.select(checkpoints).filter_by(job=job))
            return {row.key: json.loads(row.value) for row in rows}

    def processor_of(self, job: str) -> str | None:
        """Return the kind of processor that a `cpu` job is bound to, once it has been planned."""
        query = sa.select(checkpoints.c.value).filter_by(job=job, key=_PROCESSOR_KEY)
        with self._database.reading() as connection:
            kind: str | None = json.loads(connection.execute(query).scalar() or "null")
        return kind

    def bind_to_processor(self, epoch: Epoch, processor: str | None) -> bool:
        """Bind a job to a kind of processor. Return False if it is already bound to another."""
        self.save_entry(epoch, _PROCESSOR_KEY, processor)
        return self.processor_of(epoch.job) == processor

    def save_entry(self, epoch: Epoch, key: str, value: Any) -> None:
        """Store an entry of a job's checkpoint, unless that key already has one."""
        row = {"job": epoch.job, "key": key, "value": json.dumps(value)}
        with self._database.writing() as connection:
            lock_job(connection, epoch)
            connection.execute(self._database.insert(checkpoints).on_conflict_do_nothing(), row)


def _row_of(job: str, key: str, search: SearchTask | str) -> dict[str, Any]:
    if isinstance(search, str):
        return {"job": job, "key": key, "about": search, "search": None, "deadline": None}
    fields = {
        "workload": search.workload.to_json(),
        "target_description": search.target_description,
        "seeds": search.seeds,
        "deadline": search.deadline,
        "trials": search.trials,
        "random_seed": search.random_seed,
        "trials_file": search.trials_file and search.trials_file.name,
    }
    about = storable(search.workload.describe())
    deadline = search.deadline if isfinite(search.deadline) else None
    return {
        "job": job,
        "key": key,
        "about": about,
        "search": json.dumps(fields),
        "deadline": deadline,
    }


def _search_of(text: str) -> SearchTask:
    fields = json.loads(text)
    workload = Workload.from_json(fields.pop("workload"), may_be_open=True)
    seeds, name = tuple(fields.pop("seeds")), fields.pop("trials_file", None)
    return SearchTask(workload, seeds=seeds, trials_file=Path(name) if name else None, **fields)


def _outcome_text(outcome: Outcome) -> str:
    return json.dumps(outcome and asdict(outcome))


def _outcome_of(text: str) -> Outcome:
    if (fields := json.loads(text)) is None:
        return None
    return TaskFailure(**fields) if "reason" in fields else Tuned(**fields)


def _describe_outcome(outcome: Outcome, is_finished: bool) -> str:
    if isinstance(outcome, TaskFailure):
        return f"failed: {outcome.reason}"
    return "finished." if is_finished else "ran out of time."
