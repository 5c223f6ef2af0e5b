"""The process in which untried machine code runs, so that a crash or a hang costs only that."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from aoe.kernels.errors import ProgramError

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
        self._connection, theirs = Pipe()
        settings = {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | settings,
                process_group=0,  # Ctrl-C reaches only the parent.
            )
        self.parent = os.getpid()
        self.stop = weakref.finalize(self, _stop, self._process, self.parent)

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float) -> Any:
        try:
            self._connection.send((function, arguments))
            if not self._connection.poll(seconds):
                raise ProgramError(f"it was still hanging after {seconds:.0f} s")
            has_raised, value = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise ProgramError(f"it crashed ({cause})") from None
        if has_raised:
            raise value
        return value


def _stop(process: subprocess.Popen[bytes], parent: int) -> None:
    if parent == os.getpid():
        with process:
            process.kill()


def _serve(connection: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            try:
                answer = False, function(*arguments)
            except MemoryError:
                answer = True, ProgramError("it ran out of memory")
            except Exception as error:  # noqa: BLE001 - the parent raises it
                answer = True, error
            connection.send(answer)


def _exit_with_parent() -> None:
    """The parent never writes to our input, which ends when the parent does."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
