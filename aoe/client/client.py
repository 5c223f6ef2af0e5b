"""The class `aoe.Client`, which submits and follows the jobs of a service."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from urllib.parse import quote

from pydantic import ValidationError

from aoe.client.connection import Connection, RetryWindow
from aoe.client.downloads import download, save_outputs
from aoe.client.job_status import Job, State
from aoe.client.local_files import files_of, open_file, side_files_of
from aoe.client.samples import sample_uploads
from aoe.compiler.outputs import keep_dtype_path, write_outputs
from aoe.errors import InputError, ServiceError
from aoe.job.report import TuningReport, report_from_json
from aoe.options import (
    TuningOption,
    changed,
    merged,
    merged_for_compiling,
    require_one_source,
    with_bypass_applied,
)
from aoe.support import environment

if TYPE_CHECKING:
    from aoe.frontend.importer import ModelSource
    from aoe.runtime.model import CompiledModel

FilePath: TypeAlias = str | os.PathLike[str]

DEFAULT_URL = "http://127.0.0.1:8000"

_RETRY_SECONDS = 60


class Client:
    """A client of a tuning service.

    By default, `AOE_SERVICE` is the service's URL and `AOE_TOKEN` its token. Wherever a method
    takes a job, the job's id will do.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        url = environment.service_setting("service") or DEFAULT_URL if url is None else url
        self.connection = Connection(url, token or environment.service_setting("token"))
        """Internal."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to the service."""
        self.connection.close()

    def submit(
        self, model: ModelSource | None = None, options: TuningOption | None = None, **fields: Any
    ) -> Job:
        """Upload a model, its external data and its side files, and start a job that tunes it.

        Keyword arguments are fields of `TuningOption`, and take precedence over `options`.
        """
        require_one_source(model, options := merged(options, fields))
        uploads: list[str] = []
        body = self._request(model, options, uploads, may_be_held=True)
        try:
            return self._start(body)
        except InputError:
            if all(map(self._is_uploaded, uploads)):
                raise
        # The service died, or its database failed, before it had stored an upload.
        return self._start(self._request(model, options, [], may_be_held=False))

    def job(self, job: Job | str) -> Job:
        """Fetch the current state of a job."""
        return self._job(self.connection.json("GET", _route(job)))

    def jobs(self, state: State | None = None) -> Iterator[Job]:
        """Yield the jobs, newest first. Pages are fetched as they are needed."""
        query = {"state": state} if state else {}
        while True:
            page = self.connection.json("GET", "/v1/jobs", params=query)
            if not isinstance(page, dict) or "jobs" not in page:
                raise self.connection.not_a_service_error()
            yield from map(self._job, page["jobs"])
            if page["next"] is None:
                return
            query["cursor"] = page["next"]

    def watch(self, job: Job | str) -> Iterator[Job]:
        """Yield a job each time that it changes, until it ends, even across a service's restart."""
        route, retries = f"{_route(self.job(job))}/events", RetryWindow(_RETRY_SECONDS)
        while True:
            with (
                retries.suppressing_outage(),
                self.connection.stream("GET", route, timeout=60) as events,
            ):
                for line in _lines(events.iter_text()):
                    if line.startswith("data:"):
                        retries.restart()
                        yield (latest := Job.model_validate_json(line.removeprefix("data:")))
                        if latest.has_ended:
                            return
                time.sleep(0.2)

    def wait(self, job: Job | str, timeout: float | None = None) -> Job:
        """Wait until a job has ended, well or not, and return it.

        Raises `TimeoutError` after `timeout` seconds.
        """
        deadline = time.monotonic() + (inf if timeout is None else timeout)
        latest, retries, pause = self.job(job), RetryWindow(_RETRY_SECONDS), 0.02
        while not latest.has_ended:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Job {latest.id} is still {latest.state}.")
            time.sleep(pause := min(pause * 1.2, 0.5))
            with retries.suppressing_outage():
                latest = self.job(latest)
                retries.restart()
        return latest

    def cancel(self, job: Job | str) -> Job:
        """Stop a job. Its finished searches are kept, and `reload` continues it."""
        return self._job(self.connection.json("POST", f"{_route(job)}/cancel"))

    def reload(self, job: Job | str) -> Job:
        """Continue a cancelled, failed or interrupted job."""
        return self._job(self.connection.json("POST", f"{_route(job)}/reload"))

    def delete(self, job: Job | str) -> None:
        """Delete a job that has ended, with its log, result and compiled model."""
        self.connection.json("DELETE", _route(job))

    def log(self, job: Job | str) -> str:
        """Fetch a job's log: its warnings, and where and when each search ran."""
        with self.connection.stream("GET", f"{_route(job)}/log") as response:
            return response.read().decode()

    def result(self, job: Job | str) -> dict[str, Any]:
        """Fetch the JSON of `aoe tune`, or for a compilation, of `aoe compile`."""
        document: dict[str, Any] = self.connection.json("GET", f"{_route(job)}/result")
        return document

    def download(self, job: Job | str, path: FilePath) -> None:
        """Save the job's compiled model."""
        download(self.connection, f"{_route(job)}/model", path)

    def tune(
        self, model: ModelSource, options: TuningOption | None = None, **fields: Any
    ) -> TuningReport:
        """Tune one model on the service, and return what `aoe.tune` would."""
        require_success(job := self.wait(self.submit(model, options := merged(options, fields))))
        report = report_from_json(self.result(job)["models"][0])
        output, precision = save_outputs(self.connection, job, options), report.precision
        if precision and precision.keep_dtype:
            precision = replace(precision, keep_dtype=output and keep_dtype_path(output, options))
        return replace(report, output=output, precision=precision)

    def compile(
        self, model: ModelSource, options: TuningOption | None = None, **fields: Any
    ) -> CompiledModel:
        """Compile one model here, as `aoe.compile` does, with the service's bank.

        Nothing is uploaded.
        """
        from aoe.client.remote_bank import compile_with_service
        from aoe.support.process_log import process_log

        options = with_bypass_applied(merged_for_compiling(options, fields))
        require_one_source(model, options)
        with process_log(options.log):
            compiled = compile_with_service(self.connection, model, options)
            write_outputs(compiled, options, "")
        return compiled

    def _request(
        self,
        model: ModelSource | None,
        options: TuningOption,
        uploads: list[str],
        *,
        may_be_held: bool,
    ) -> dict[str, Any]:
        """Upload a job's files, add their ids to `uploads`, and return the job's body.

        If they `may_be_held`, the service starts the job while it stores them.
        """

        def upload(files: dict[str, Path]) -> str:
            uploads.append(self._upload(files, {"Prefer": "respond-async"} if may_be_held else {}))
            return uploads[-1]

        side_files = {name: upload(files) for name, files in side_files_of(options).items()}
        body: dict[str, Any] = {"options": changed(options) | side_files}
        if options.sample_input:
            with sample_uploads(options) as samples:
                body["options"]["sample_input"] = list(map(upload, samples))
        if model is not None:
            with files_of(model) as files:
                body["model"] = upload(files)
        return body

    def _start(self, body: dict[str, Any]) -> Job:
        headers, retries = {"Idempotency-Key": secrets.token_hex(16)}, RetryWindow(_RETRY_SECONDS)
        while True:
            with retries.suppressing_outage():
                return self._job(
                    self.connection.json("POST", "/v1/jobs", json=body, headers=headers)
                )

    def _upload(self, files: dict[str, Path], headers: dict[str, str]) -> str:
        with ExitStack() as stack:
            parts = [
                ("file", (name, stack.enter_context(open_file(p)))) for name, p in files.items()
            ]
            answer = self.connection.json("POST", "/v1/files", files=parts, headers=headers)
        if not isinstance(answer, dict) or "id" not in answer:
            raise self.connection.not_a_service_error()
        return str(answer["id"])

    def _is_uploaded(self, id: str) -> bool:
        try:
            self.connection.json("GET", f"/v1/files/{quote(id, safe='')}")
        except InputError:
            return False
        return True

    def _job(self, document: Any) -> Job:
        try:
            return Job.model_validate(document)
        except ValidationError:
            raise self.connection.not_a_service_error() from None


def require_success(job: Job) -> None:
    """Raise `ServiceError`, with the cause, unless the job has succeeded."""
    if job.state != "succeeded":
        cause = job.error or f"`aoe jobs reload {job.id}` continues it."
        raise ServiceError(f"Job {job.id} ended as {job.state}. {cause}")


def _route(job: Job | str) -> str:
    id = job.id if isinstance(job, Job) else job.strip()
    if not id.isalnum():
        raise InputError(f"{id!r} is not a job's id. `aoe jobs` lists them.")
    return f"/v1/jobs/{quote(id)}"


def _lines(texts: Iterator[str]) -> Iterator[str]:
    """Split text only at line feeds, since a name may hold Python's other line breaks."""
    rest = ""
    for text in texts:
        *lines, rest = (rest + text).split("\n")
        yield from lines
