"""Fills the cache from a child process, so that a compile's memory is never the caller's."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from aoe.errors import AoeError

LARGE_BYTES = 2**24
"""A smaller model's compile takes less memory than a child does."""

_log = logging.getLogger("aoe")


class CacheFiller:
    """Calls `fill` in a child, once at most. If that fails, the caller does the work itself."""

    is_in_child = False

    def __init__(self, fill: Callable[..., object], *arguments: Any) -> None:
        self._call, self._is_done = (fill, arguments), self.is_in_child

    def run_if_large(self, sources: Iterable[Path | bytes]) -> None:
        """Fill the cache now, if the model's files or bytes are large enough for that to help."""
        from aoe.kernels.worker import CAN_START_WORKERS, WorkerDiedError, WorkerProcess

        has_python = CAN_START_WORKERS and sys.executable and not hasattr(sys, "frozen")
        if self._is_done or not has_python or sum(map(_size_of, sources)) < LARGE_BYTES:
            return
        self._is_done = True
        with suppress(AoeError, WorkerDiedError, OSError):
            child = WorkerProcess()
            try:
                for warning in child.call(_warnings_of, *self._call):
                    _log.warning("%s", warning)
            finally:
                child.stop()


def _size_of(source: Path | bytes) -> int:
    if isinstance(source, bytes):
        return len(source)
    return os.path.getsize(source) if os.path.isfile(source) else 0


def _warnings_of(fill: Callable[..., object], arguments: tuple[Any, ...]) -> list[str]:
    CacheFiller.is_in_child = True
    _log.addHandler(kept := BufferingHandler(capacity=sys.maxsize))
    fill(*arguments)
    return [record.getMessage() for record in kept.buffer if record.levelno >= logging.WARNING]
