"""Fills the cache from a child process, so that a compile's memory is never the caller's."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from aoe.errors import AoeError
from aoe.support.process_log import collected_warnings

LARGE_BYTES = 2**24
"""A smaller model's compile takes less memory than a child does."""

_log = logging.getLogger("aoe")


def is_worth_a_child(sources: Iterable[Path | bytes]) -> bool:
    """Return whether a child can start, and a model's files or bytes are large enough for one."""
    from aoe.kernels.worker import CAN_START_WORKERS

    has_python = CAN_START_WORKERS and bool(sys.executable) and not hasattr(sys, "frozen")
    return has_python and sum(map(_size_of, sources)) >= LARGE_BYTES


def call_in_child(fill: Callable[[], object]) -> None:
    """Call a function in a child, and log its warnings. If it fails, the caller does the work."""
    from aoe.kernels.worker import WorkerDiedError, WorkerProcess

    with suppress(AoeError, WorkerDiedError, OSError):
        child = WorkerProcess()
        try:
            for warning in child.call(_warnings_of, fill):
                _log.warning("%s", warning)
        finally:
            child.stop()


def _size_of(source: Path | bytes) -> int:
    if isinstance(source, bytes):
        return len(source)
    return os.path.getsize(source) if os.path.isfile(source) else 0


def _warnings_of(fill: Callable[[], object]) -> list[str]:
    with collected_warnings() as warnings:
        fill()
    return warnings
