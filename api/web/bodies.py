"""Readers of request bodies, within the service's limits. Files go straight to disk."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool

from aoe.api.errors import MediaTypeError, RequestError, TooLargeError
from aoe.api.settings import MIB, ServiceSettings
from aoe.api.web.service import Service
from aoe.api.work.unpacking import Part, check_count, decoded_name, too_large
from aoe.errors import InputError, option_error

MULTIPART = "multipart/form-data"

_MAX_HEADER_BYTES = 8192
_ENVELOPE_BYTES = MIB
_ESCAPED = re.compile(rb"%(22|0A|0D)")
"""Browsers, curl and httpx send a name's quotes and line breaks so, and leave a % as it is."""
_HOW_TO_SEND = "Send each file in the multipart field 'file', as `curl -F file=@model.onnx` does."


def media_type(request: Request) -> str:
    """Return the request's content type, without its parameters."""
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read_json(request: Request, settings: ServiceSettings) -> dict[str, Any]:
    """Return the JSON object in a request's body, within the limits on size and nesting."""
    if media_type(request) != "application/json":
        raise MediaTypeError("The body must be JSON. Add `Content-Type: application/json`.")
    limit = settings.max_json_kib
    refusal = TooLargeError(
        f"The body is over {limit} KiB, the service's max_json_kib. Shorten it."
    )
    body = b"".join([data async for data in _stream(request, limit * 1024, refusal)])
    try:
        document = json.loads(body)
        _check_json(document, settings.max_nesting)
    except RecursionError:
        raise InputError(
            f"The body is nested over {settings.max_nesting} deep, the service's max_nesting."
        ) from None
    except ValueError as error:
        raise InputError(f"The body is not valid JSON: {error}. Check its quoting.") from None
    if not isinstance(document, dict):
        raise InputError('The body must be a JSON object, such as {"model": "ID"}.')
    return document


def _check_json(value: Any, depth_left: int) -> None:
    if isinstance(value, str):
        value.encode()  # JSON's escapes can spell half a character.
    elif isinstance(value, dict | list):
        if depth_left == 0:
            raise RecursionError
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_json(item, depth_left - 1)


@asynccontextmanager
async def received_files(request: Request, service: Service) -> AsyncIterator[list[Part]]:
    """Save a request's files in a temporary folder. A body that is not multipart is one file."""
    settings, folder = service.settings, TemporaryDirectory(dir=service.node.scratch)
    receiver = _Receiver(Path(folder.name), settings)
    limit = settings.max_upload_mib * MIB + _ENVELOPE_BYTES
    try:
        write = receiver.begin(request)
        async for data in _stream(request, limit, too_large("The upload", settings)):
            await run_in_threadpool(write, data)
        yield receiver.end()
    except FormParserError:
        raise option_error("file", f"The body is not valid multipart. {_HOW_TO_SEND}") from None
    finally:
        receiver.close()
        await run_in_threadpool(folder.cleanup)


async def _stream(request: Request, limit: int, refusal: RequestError) -> AsyncIterator[bytes]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    async for data in request.stream():
        if (limit := limit - len(data)) < 0:
            raise refusal
        yield data


class _Receiver:
    """A writer that splits a body into files as it arrives, and hashes each."""

    def __init__(self, folder: Path, settings: ServiceSettings) -> None:
        self._folder, self._settings = folder, settings
        self._bytes_left = settings.max_upload_mib * MIB
        self._parts: list[Part] = []
        self._headers, self._name, self._hash = b"", "", hashlib.sha256()
        self._file: IO[bytes] | None = None
        self._is_multipart = self._is_complete = False

    def begin(self, request: Request) -> Any:
        """Return the function to which each piece of the body is to be passed."""
        if media_type(request) != MULTIPART:
            self._open("upload")
            return self._write
        self._is_multipart = True
        if not (
            boundary := parse_options_header(request.headers["content-type"])[1].get(b"boundary")
        ):
            raise FormParserError
        return MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._add_header(
                    data[start:end].lower()
                ),
                "on_header_value": lambda data, start, end: self._add_header(data[start:end]),
                "on_header_end": lambda: self._add_header(b"\n"),
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: self._write(data[start:end]),
                "on_part_end": self._end_part,
                "on_end": lambda: setattr(self, "_is_complete", True),
            },
        ).write

    def end(self) -> list[Part]:
        if not self._is_multipart:
            self._end_part()
        elif not self._is_complete or not self._parts:
            raise option_error("file", f"The body is cut short, or has no file. {_HOW_TO_SEND}")
        return self._parts

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _add_header(self, data: bytes) -> None:
        self._headers += data
        if len(self._headers) > _MAX_HEADER_BYTES:
            raise FormParserError

    def _begin_part(self) -> None:
        disposition = self._headers.partition(b"content-disposition")[2].partition(b"\n")[0]
        self._headers, options = b"", parse_options_header(disposition)[1]
        if options.get(b"name") != b"file" or b"filename" not in options:
            raise option_error("file", f"The body has a part that is not a file. {_HOW_TO_SEND}")
        check_count(len(self._parts) + 1, self._settings)
        name = _ESCAPED.sub(lambda found: bytes.fromhex(found[1].decode()), options[b"filename"])
        self._open(decoded_name(name))

    def _open(self, name: str) -> None:
        self._name, self._hash = name, hashlib.sha256()
        self._file = (self._folder / str(len(self._parts))).open("wb")

    def _write(self, data: bytes) -> None:
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise too_large("The upload", self._settings)
        if self._file is not None:
            self._hash.update(data)
            self._file.write(data)

    def _end_part(self) -> None:
        if self._file is not None:
            self._file.close()
            self._parts.append(Part(self._name, Path(self._file.name), self._hash.hexdigest()))
            self._file = None
