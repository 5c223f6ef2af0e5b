"""A child process that calls the functions that it is sent.

It is a fresh interpreter that runs this module. Unlike those of `multiprocessing`, it never imports
the caller's script, so that needs no `__main__` guard.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, Pipe
from typing import Any


class Worker:
    """A process that calls the functions that it is sent, and sends back what they give."""

    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        settings = {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | settings,
                process_group=0,  # Ctrl-C reaches only the parent, which stops the workers.
            )

    def send(self, function: Callable[[Any], Any], task: object) -> None:
        with suppress(OSError):  # A dead worker is noticed when its result is read.
            self.connection.send((function, task))

    def stop(self) -> int:
        self.process.kill()
        self.process.wait()
        self.connection.close()
        if self.process.stdin:
            self.process.stdin.close()
        return self.process.returncode


@cache
def connection_to_parent() -> Connection:
    """In a worker process."""
    return Connection(os.dup(int(sys.argv[1])))


def _serve(connection: Connection) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            function, task = connection.recv()
            connection.send(function(task))


def _exit_with_parent() -> None:
    """The parent never writes to our input, which ends when the parent does."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    _serve(connection_to_parent())
