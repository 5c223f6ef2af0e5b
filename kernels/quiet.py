"""A machine-wide lock, so that no measurement runs beside another or beside a compiler."""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from aoe.kernels.errors import ToolError
from aoe.kernels.file_locks import locked

_NAME = "aoe-measuring.lock"
_WARNING_SECONDS = 20
_PROBE_SECONDS, _PROBES = 0.03, 3
_QUIET_SHARE = 0.85


def measuring() -> AbstractContextManager[None]:
    """Hold the lock alone, for a measurement."""
    return _holding(is_exclusive=True)


def making_noise() -> AbstractContextManager[None]:
    """Share the lock, for heavy work that would disturb a measurement."""
    return _holding(is_exclusive=False)


def is_busy(threads: int) -> bool:
    """Return whether other programs keep so many threads from having a core each.

    It takes the lock, and asks a few times, since a short disturbance spoils no median.
    """
    with measuring(), ThreadPoolExecutor(threads) as pool:
        for _ in range(_PROBES):
            started = time.perf_counter()
            used = sum(pool.map(_processor_seconds_until, [started + _PROBE_SECONDS] * threads))
            if used >= _QUIET_SHARE * threads * (time.perf_counter() - started):
                return False
    return True


def _processor_seconds_until(deadline: float) -> float:
    block, before = bytes(1 << 19), time.thread_time()
    while time.perf_counter() < deadline:
        hashlib.sha512(block)  # It releases Python's lock.
    return time.thread_time() - before


@contextmanager
def _holding(*, is_exclusive: bool) -> Iterator[None]:
    """Hold the lock, which a thread that holds it must not ask for again.

    `flock` lets sharers pass one who waits to be alone, for as long as they overlap. So each waits
    inside a turnstile, which keeps later ones out.
    """
    with ExitStack() as held:
        with _locked(f"{_NAME}.turnstile", is_exclusive=True):
            held.enter_context(_locked(_NAME, is_exclusive=is_exclusive))
        yield


def _locked(name: str, *, is_exclusive: bool) -> AbstractContextManager[None]:
    try:
        descriptor = _open_lock(name)
    except OSError as error:
        raise ToolError(
            f"Cannot open the lock {error.filename}: {error.strerror}. Delete it, or make room."
        ) from None
    return locked(descriptor, is_exclusive=is_exclusive, waiting=_warning_if_slow)


@contextmanager
def _warning_if_slow() -> Iterator[None]:
    message = "Waiting for another aoe process, which is measuring on this machine."
    notice = threading.Timer(_WARNING_SECONDS, logging.getLogger("aoe").warning, [message])
    notice.start()
    try:
        yield
    finally:
        notice.cancel()


def _open_lock(name: str) -> int:
    # TMPDIR differs among users and jobs, who must all find the same file.
    path = os.path.join("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir(), name)
    with suppress(FileExistsError):
        os.fchmod(descriptor := os.open(path, os.O_CREAT | os.O_EXCL), 0o444)
        return descriptor
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
