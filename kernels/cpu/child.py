"""The process in which untried machine code runs, so that a crash or a hang costs only that."""

from __future__ import annotations

import os
import resource
import signal
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from aoe.kernels.errors import ProgramError
from aoe.kernels.worker import Worker

Result = TypeVar("Result")


class Child:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: _Process | None = None

    def call(self, function: Callable[..., Result], *arguments: Any, seconds: float) -> Result:
        """Raises `ProgramError`. After a fault, the next call has a clean new process."""
        with self._lock:
            process, self._process = self._process, None
            if process is None or process.parent != os.getpid():
                process = _Process()
            try:
                result: Result = process.call(function, arguments, seconds)
            except BaseException:
                process.stop()
                raise
            self._process = process
            return result


class _Process:
    def __init__(self) -> None:
        self._worker, self.parent = Worker(), os.getpid()
        self.stop = weakref.finalize(self, _stop, self._worker, self.parent)

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float) -> Any:
        self._worker.send(_answer, (function, arguments))
        try:
            if not self._worker.connection.poll(seconds):
                raise ProgramError(f"it was still hanging after {seconds:.0f} s")
            has_raised, value = self._worker.connection.recv()
        except (EOFError, ConnectionError):
            status = self._worker.process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise ProgramError(f"it crashed ({cause})") from None
        if has_raised:
            raise value
        return value


def _stop(worker: Worker, parent: int) -> None:
    if parent == os.getpid():
        worker.stop()


def _answer(call: tuple[Callable[..., Any], tuple[Any, ...]]) -> tuple[bool, Any]:
    """In the child: whether the call raised, and with what it ended."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    function, arguments = call
    try:
        return False, function(*arguments)
    except MemoryError:
        return True, ProgramError("it ran out of memory")
    except Exception as error:  # noqa: BLE001 - the parent raises it
        return True, error
