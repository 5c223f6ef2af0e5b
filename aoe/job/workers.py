"""A pool of worker processes.

Workers are fresh interpreters that run this module. Unlike those of `multiprocessing`, they never
import the caller's script, so it needs no `__main__` guard, and losing one loses no task.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Failure:
    """The result of a task that went wrong, or that took down every worker that tried it."""

    reason: str


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_tasks(
    function: Callable[[Task], Result], tasks: Sequence[Task], processes: int
) -> Generator[tuple[Task, Result | Failure], None, None]:
    """Start tasks in order, and give each with its result as it ends. Closing stops the workers.

    A single process is this one.
    """
    if processes <= 1:
        yield from ((task, function(task)) for task in tasks)
        return
    waiting = deque(range(len(tasks)))
    deaths: Counter[int] = Counter()
    workers: list[Worker] = []
    running: dict[Worker, int] = {}
    try:
        while waiting or running:
            while waiting and len(running) < processes:
                if len(workers) == len(running):
                    workers.append(Worker())
                idle = next(worker for worker in workers if worker not in running)
                running[idle] = waiting.popleft()
                idle.send(function, tasks[running[idle]])
            ready = wait([worker.connection for worker in running])
            worker = next(worker for worker in running if worker.connection in ready)
            index = running.pop(worker)
            try:
                result = worker.connection.recv()
            except (EOFError, OSError):
                result = Failure(
                    f"its worker process died {_ATTEMPTS} times (status {worker.stop()})"
                )
                workers.remove(worker)
                deaths[index] += 1
                if deaths[index] < _ATTEMPTS:
                    waiting.appendleft(index)
                    continue
            yield tasks[index], result
    finally:
        for worker in workers:
            worker.stop()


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
