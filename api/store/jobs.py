"""Jobs, as clients see and change them. `epochs.py` has the workers' side."""

from __future__ import annotations

import hashlib
import json
import re
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from aoe.api.errors import ConflictError, NotFoundError, OutageError, QueueFullError
from aoe.api.store.database import Database
from aoe.api.store.files import Files, is_file_id
from aoe.api.store.log import write_line
from aoe.api.store.schema import files, jobs, submissions, tasks, uses, workers
from aoe.client.job_status import Job, Kind, Progress, State
from aoe.errors import InputError, option_error
from aoe.knowledge_bank.record import canonical
from aoe.options import NO_BEARING_ON_RESULTS, TuningOption, changed, named_files, sample_paths

Row: TypeAlias = "sa.Row[*tuple[Any, ...]]"

OPEN = ("queued", "running")
_STOPPED = ("cancelled", "failed", "interrupted")
_POLL_SECONDS = 0.03
_SECONDS_FOR_DOWNLOADS = 50
"""Less than the minute for which a proxy usually waits."""

_HAS_WORKERS = sa.exists().where(workers.c.processes > 0)
_IS_OPEN = jobs.c.state.in_(OPEN)
_IS_STORING = _IS_OPEN & jobs.c.ended_at.is_not(None)
"""The job has its result, and is open only until its downloads are stored."""
_STATE = sa.case(
    (_IS_STORING, "succeeded"),
    ((jobs.c.state == "running") & ~_HAS_WORKERS, "interrupted"),
    else_=jobs.c.state,
)
_LACKS_WORKERS = _IS_OPEN & ~_HAS_WORKERS
_JOB_QUERY = sa.select(
    *(column for column in jobs.c if column.name not in ("result", "state")),
    _STATE.label("state"),
    _LACKS_WORKERS.label("lacks_workers"),
)
_STANDINGS = sa.select(jobs.c.id, _STATE, jobs.c.done, jobs.c.total, _LACKS_WORKERS).where(_IS_OPEN)
_NO_WORKERS = "No worker is running. Start one with `aoe worker`, and this job will go on."
_HOW_TO_GET = {
    "model": "A tune of a profile only fills the bank, and has no model.",
    "debug": "Submit it with an op_debug_level.",
    "keep_dtype": "Only a job with sample_input, for one model and a simulated chip, has that "
    "file. Those of several models are in their archive.",
}


@dataclass(frozen=True, slots=True)
class Submission:
    """A client's request for a job."""

    kind: Kind
    model: str | None
    options: TuningOption
    idempotency_key: str | None = None
    note: str | None = None

    def digest(self, exclude: set[str] | None = None) -> str:
        """Return a hash of the request, without the options in `exclude`."""
        options = self.options.model_dump(mode="json", exclude_defaults=True, exclude=exclude)
        return _hash(canonical([self.kind, self.model, options]))


class Standing(NamedTuple):
    """What shows that a job has moved. It is much cheaper to read than the job."""

    state: State
    done: int
    total: int
    lacks_workers: bool


class Jobs:
    def __init__(self, database: Database, stored_files: Files) -> None:
        self._database, self._files = database, stored_files

    def get(self, id: str) -> Job:
        with self._database.reading() as connection:
            return _job_of(_find(connection, id))

    def standings(self) -> dict[str, tuple[Any, ...]]:
        """Return the fields of `Standing` for each job that has not ended."""
        with self._database.reading() as connection:
            return {row[0]: row[1:] for row in connection.execute(_STANDINGS).all()}

    def several(self, ids: Collection[str]) -> dict[str, tuple[Job, Standing]]:
        """Return those of these jobs that exist, each with its standing at the same moment."""
        with self._database.reading() as connection:
            rows = connection.execute(_JOB_QUERY.where(jobs.c.id.in_(ids))).all()
        return {
            row.id: (_job_of(row), Standing(row.state, row.done, row.total, row.lacks_workers))
            for row in rows
        }

    def page(self, state: State | None, before: int | None, limit: int) -> list[tuple[int, Job]]:
        """Return up to `limit` jobs, newest first, each with its serial number."""
        query = _JOB_QUERY.order_by(jobs.c.number.desc()).limit(limit)
        query = query if state is None else query.where(_STATE.in_([state]))
        query = query if before is None else query.where(jobs.c.number < before)
        with self._database.reading() as connection:
            return [(row.number, _job_of(row)) for row in connection.execute(query)]

    def counts(self) -> dict[str, int]:
        """Return the number of jobs in each state."""
        states = sa.select(_STATE.label("state")).subquery()
        query = sa.select(states.c.state, sa.func.count()).group_by(states.c.state)
        with self._database.reading() as connection:
            return dict(connection.execute(query).tuples().all())

    def result(self, id: str) -> str:
        """Return the result of a job that has succeeded, as JSON text."""
        with self._database.reading() as connection:
            _require_success(_find(connection, id))
            return str(connection.execute(sa.select(jobs.c.result).filter_by(id=id)).scalar())

    def download(self, id: str, kind: str) -> tuple[str, str]:
        """Return the id and the name of a file that the job made."""
        self._wait_for_downloads(_is_job(id))
        with self._database.reading() as connection:
            row = _require_success(_find(connection, id))
        if (found := json.loads(row.downloads).get(kind)) is None:
            raise ConflictError((kind == "model" and row.note) or _HOW_TO_GET[kind])
        return found[0], found[1]

    def find_duplicate(self, submission: Submission, max_queue: int) -> str | None:
        """Return the job that this submission's idempotency key already has, or None.

        Raises if a new job would be refused, which spares the caller from checking the model.
        """
        with self._database.reading() as connection:
            return _find_duplicate(connection, submission, max_queue)

    def submit(self, submission: Submission, name: str, max_queue: int) -> str:
        """Return the id of a new job, or of the one that the submission repeats or reloads."""
        with self._database.exclusive() as connection:
            if id := _find_duplicate(connection, submission, max_queue):
                return id
            id = _continue_match(connection, submission) or _create(connection, submission, name)
            if key := submission.idempotency_key:
                row = {"idempotency_key": _hash(key), "request": submission.digest(), "job": id}
                connection.execute(sa.insert(submissions), row)
        return id

    def cancel(self, id: str) -> None:
        with self._database.exclusive() as connection:
            state = _find(connection, id, for_update=True).state
            if state in ("succeeded", "failed"):
                raise ConflictError(f"Job {id} has already {state}, so there is nothing to stop.")
            if state != "cancelled":
                change(connection, id, state="cancelled", ended_at=time.time())
                write_line(connection, id, "Cancelled.")

    def reload(self, id: str, max_queue: int) -> None:
        """Queue a stopped job again, in a new epoch. A job that is under way is left alone."""
        with self._database.exclusive() as connection:
            state = _find(connection, id, for_update=True).state
            if state == "succeeded":
                raise ConflictError(f"Job {id} has succeeded. To tune again, submit a new job.")
            if state in _STOPPED:
                _require_queue_space(connection, max_queue, except_job=id)
                _reopen(connection, id)

    def delete(self, id: str) -> None:
        with self._database.exclusive() as connection:
            if (state := _find(connection, id, for_update=True).state) in OPEN:
                raise ConflictError(f"Job {id} is {state}. Cancel it first.")
            self._delete(connection, jobs.c.id == id)
        self._files.remove_orphans()

    def expire(self, before: float) -> None:
        """Delete the jobs that ended before this time."""
        with self._database.exclusive() as connection:
            self._delete(connection, jobs.c.state.not_in(OPEN) & (jobs.c.ended_at < before))

    def wait_for_users_of(self, file: str) -> None:
        """Wait until no job that has succeeded still needs an upload, to make its downloads."""
        if is_file_id(file):
            self._wait_for_downloads(jobs.c.id.in_(sa.select(uses.c.job).filter_by(file=file)))

    def _wait_for_downloads(self, chosen: sa.ColumnElement[bool]) -> None:
        query = sa.select(jobs.c.id, _HAS_WORKERS).where(chosen, _IS_STORING)
        deadline = time.monotonic() + _SECONDS_FOR_DOWNLOADS
        while True:
            with self._database.reading() as connection:
                if (row := connection.execute(query).first()) is None:
                    return
            id, has_workers = row
            if not has_workers or time.monotonic() > deadline:
                fix = "Try again soon." if has_workers else _NO_WORKERS
                raise OutageError(f"The files of job {id} are not stored yet. {fix}")
            time.sleep(_POLL_SECONDS)

    def wait_for_uploads(self, id: str) -> None:
        """Wait until the job's uploads are stored, or until it is deleted as one was lost."""
        self._files.wait_until_stored(files.c.id.in_(sa.select(uses.c.file).filter_by(job=id)))

    def drop_lost_uploads(self) -> None:
        """Delete the uploads whose holder is dead, or is this process and has given them up.

        Their jobs go too. No client was told that those were accepted.
        """
        given_up = self._files.given_up.copy()
        is_lost = files.c.holder.is_not(None) & (
            files.c.holder.not_in(sa.select(workers.c.id)) | files.c.location.in_(given_up)
        )
        with self._database.reading() as connection:
            has_lost = connection.execute(sa.select(sa.exists().where(is_lost))).scalar()
        if has_lost:
            with self._database.exclusive() as connection:
                lost = set(connection.scalars(sa.select(files.c.location).where(is_lost)))
                is_chosen = files.c.location.in_(lost)
                users = sa.select(uses.c.job).join(files).where(is_chosen)
                self._delete(connection, jobs.c.id.in_(users))
                self._files.delete_unused(connection, is_chosen)
                for location in lost & given_up:
                    self._files.discard(connection, location)
        self._files.given_up -= given_up

    def _delete(self, connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> None:
        outputs = connection.execute(sa.delete(jobs).where(chosen).returning(jobs.c.downloads))
        for output in {id for text in outputs.scalars() for id, _ in json.loads(text).values()}:
            self._files.delete_unused(connection, files.c.id == output, ~files.c.is_upload)


def change(connection: sa.Connection, id: str, **values: Any) -> None:
    """Set columns of a job's row."""
    connection.execute(sa.update(jobs).filter_by(id=id).values(values))


def _is_job(id: str) -> sa.ColumnElement[bool]:
    return jobs.c.id == id if re.fullmatch("[0-9a-f]+", id) else sa.false()


def _find(connection: sa.Connection, id: str, *, for_update: bool = False) -> Row:
    query = _JOB_QUERY.where(_is_job(id))
    if row := connection.execute(query.with_for_update(of=jobs) if for_update else query).first():
        return row
    raise NotFoundError(f"There is no job {id[:80]!r}. It may have expired; list the jobs.")


def _require_success(row: Row) -> Row:
    if row.state != "succeeded":
        fix = "Wait for it." if row.state in OPEN else "Reload it."
        fix = _NO_WORKERS if row.lacks_workers else fix
        raise ConflictError(f"Job {row.id} has no result, as its state is {row.state}. {fix}")
    return row


def _find_duplicate(
    connection: sa.Connection, submission: Submission, max_queue: int
) -> str | None:
    key = _hash(submission.idempotency_key or "")
    earlier = connection.execute(sa.select(submissions).filter_by(idempotency_key=key)).first()
    if earlier is None:
        _require_queue_space(connection, max_queue)
        return None
    if earlier.request != submission.digest():
        raise InputError("This Idempotency-Key came with another request before. Use a new key.")
    return str(earlier.job)


def _require_queue_space(connection: sa.Connection, max_queue: int, except_job: str = "") -> None:
    count = sa.select(sa.func.count()).where(_IS_OPEN, ~_IS_STORING, jobs.c.id != except_job)
    if connection.execute(count).scalar_one() >= max_queue:
        raise QueueFullError(
            f"{max_queue} job(s) have not ended, which is the service's max_queue. Try again later."
        )


def _continue_match(connection: sa.Connection, submission: Submission) -> str | None:
    """For a submission with `reload`, continue the latest matching job and return its id."""
    if not submission.options.reload:
        return None
    alike = _JOB_QUERY.where(jobs.c.identity == submission.digest(NO_BEARING_ON_RESULTS))
    latest = alike.order_by(jobs.c.number.desc()).limit(1).with_for_update(of=jobs)
    row = connection.execute(latest).first()
    if row is None or row.state == "succeeded":
        return None
    options = json.dumps(changed(submission.options))
    if row.state in _STOPPED or json.loads(row.options).get("time_budget") != (
        submission.options.time_budget
    ):
        change(connection, row.id, options=options)
        _reopen(connection, row.id)
    return str(row.id)


def _create(connection: sa.Connection, submission: Submission, name: str) -> str:
    id, now = secrets.token_hex(6), time.time()
    used = {*filter(None, [submission.model]), *named_files(submission.options).values()}
    used.update(sample_paths(submission.options))
    touch = sa.update(files).where(files.c.id.in_(used)).values(used_at=now)
    if connection.execute(touch).rowcount != len(used):
        raise option_error("model", "A file of this job has just been deleted. Upload it again.")
    connection.execute(
        sa.insert(jobs).values(
            id=id,
            kind=submission.kind,
            model=submission.model,
            name=name,
            options=json.dumps(changed(submission.options)),
            identity=submission.digest(NO_BEARING_ON_RESULTS),
            note=submission.note,
            state="queued",
            epoch=1,
            created_at=now,
            ready_at=now,
        )
    )
    connection.execute(sa.insert(uses), [{"job": id, "file": file} for file in used])
    write_line(connection, id, f"Accepted: {submission.kind} {name}.")
    if submission.options.reload:
        write_line(connection, id, "There is no interrupted job to continue. Starting afresh.")
    return id


def _reopen(connection: sa.Connection, id: str) -> None:
    connection.execute(sa.delete(tasks).where(tasks.c.job == id, ~tasks.c.is_finished))
    finished = sa.select(sa.func.count()).where(tasks.c.job == id).scalar_subquery()
    blank = dict.fromkeys(("error", "started_at", "ended_at", "stage_at"))
    waiting = {"state": "queued", "is_parked": False, "ready_at": time.time()}
    last_run = sa.func.coalesce(jobs.c.ended_at, time.time()) - jobs.c.started_at
    ran = {"earlier_seconds": jobs.c.earlier_seconds + sa.func.coalesce(last_run, 0)}
    change(connection, id, epoch=jobs.c.epoch + 1, done=finished, **waiting, **ran, **blank)
    write_line(connection, id, "Reloaded.")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _job_of(row: Row) -> Job:
    def moment(seconds: float | None) -> Any:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC)

    return Job(
        id=row.id,
        kind=row.kind,
        state=row.state,
        model=row.model,
        name=row.name,
        options=json.loads(row.options),
        progress=Progress(done=row.done, total=row.total, seconds_left=_seconds_left(row)),
        error=row.error,
        note=_NO_WORKERS if row.lacks_workers else row.note,
        warnings=json.loads(row.warnings),
        summary=row.summary and json.loads(row.summary),
        has_model="model" in json.loads(row.downloads),
        created_at=moment(row.created_at),
        started_at=moment(row.started_at),
        ended_at=moment(row.ended_at),
        run_seconds=_run_seconds(row),
    )


def _run_seconds(row: Row) -> float | None:
    if row.ended_at is None:
        return None
    return round(float(row.earlier_seconds + row.ended_at - (row.started_at or row.ended_at)), 3)


def _seconds_left(row: Row) -> float | None:
    """Estimate the time that the known tasks still need, at the pace of the current stage."""
    done = row.done - row.done_before_stage
    if row.state != "running" or row.stage_at is None or done <= 0:
        return None
    return round(float(max(time.time() - row.stage_at, 0) / done * (row.total - row.done)), 1)
