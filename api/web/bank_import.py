"""An import into the bank, which a client may follow line by line, and cancel."""

from __future__ import annotations

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from typing import Any
from uuid import uuid4

from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from aoe.api.errors import RequestError
from aoe.api.store.log import storable
from aoe.api.web.service import Service
from aoe.api.work.banking import ImportProgress, claim_upload, import_export
from aoe.api.work.cann_bank import import_from_cann, is_for_cann
from aoe.api.work.children import ClosedError
from aoe.api.work.unpacking import Part
from aoe.errors import AoeError, option_error

JSON_LINES = "application/x-ndjson"

_REPORT_SECONDS = 0.2
_STOPPING = "The service is stopping. Import the file again."


class Imported(BaseModel):
    read: int
    stored: int = Field(description="The others were no better than the bank's, or left out.")
    left_out: list[str] | None = Field(None, description="For CANN's file: which lines, and why.")


class _CancelledError(Exception):
    """The client has cancelled or left, in time for nothing to be stored."""


class BankImport:
    """The import of one uploaded file, in a child process."""

    def __init__(self, service: Service, file: Part, soc_version: str | None) -> None:
        self._service, self._file, self._soc_version = service, file, soc_version
        self._is_for_cann = is_for_cann(file.path, file.name)
        if soc_version is not None and not self._is_for_cann:
            raise option_error("soc_version", "soc_version is only for CANN's files. Drop it.")
        self.progress = ImportProgress(stage="checking", done=0, total=0)
        self.cancel_request = threading.Event()
        self.warnings: list[str] = []

    def run(self) -> Imported:
        settings, path, name = self._service.settings, self._file.path, self._file.name
        if not self._is_for_cann:
            counts, self.warnings = self._in_child("the export", import_export, settings, path)
            return Imported(read=counts.read, stored=counts.stored, left_out=None)
        call = import_from_cann, settings, path, name, self._soc_version
        done = self._in_child("CANN's file", *call)
        left_out = [f"line {finding.line}: {finding.reason}" for finding in done.left_out]
        return Imported(read=done.read, stored=done.stored, left_out=left_out)

    def _in_child(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        hooks: dict[str, Any] = {"check": self._stop_if_cancelled, "on_progress": self._advance}
        return self._service.read_in_child(name, function, *arguments, **hooks)

    def _advance(self, progress: ImportProgress) -> None:
        self._stop_if_cancelled()
        self.progress = progress

    def _stop_if_cancelled(self) -> None:
        if self.cancel_request.is_set() and claim_upload(self._file.path):
            raise _CancelledError


class ProgressResponse(StreamingResponse):
    """Runs an import while it sends lines of progress, and then deletes the upload."""

    def __init__(self, service: Service, task: BankImport, upload: AsyncExitStack) -> None:
        self._task, self._upload, id = task, upload, uuid4().hex
        service.import_cancels[id] = task.cancel_request
        upload.callback(service.import_cancels.pop, id)
        self._outcome = asyncio.ensure_future(run_in_threadpool(self._last_line))
        headers = {"X-Accel-Buffering": "no", "Import-Id": id}
        super().__init__(self._lines(), headers=headers, media_type=JSON_LINES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._upload:
            try:
                await super().__call__(scope, receive, send)
            finally:
                self._task.cancel_request.set()
                await self._outcome

    async def _lines(self) -> AsyncIterator[str]:
        while not self._outcome.done():
            yield f"{self._task.progress.model_dump_json()}\n"
            await asyncio.wait([self._outcome], timeout=_REPORT_SECONDS)
        yield f"{json.dumps(self._outcome.result(), separators=(',', ':'))}\n"

    def _last_line(self) -> dict[str, Any]:
        try:
            result = self._task.run().model_dump(exclude_none=True)
            return {"stage": "done", **result, "warnings": list(map(storable, self._task.warnings))}
        except _CancelledError:
            return {"stage": "cancelled"}
        except ClosedError:
            return {"stage": "failed", "detail": _STOPPING}
        except (AoeError, RequestError, OSError) as error:
            return {"stage": "failed", "detail": storable(str(error))}
