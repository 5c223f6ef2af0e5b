"""A process in which untried code runs, so that a crash or a hang costs only that."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from aoe.kernels.errors import ProgramError
from aoe.kernels.worker import WorkerDiedError, WorkerProcess, WorkerTimeoutError, limit_resources

Result = TypeVar("Result")

OUT_OF_MEMORY = "it ran out of memory"


def limit_to_half_the_memory() -> None:
    """A `setup` for code that may ask for any amount."""
    limit_resources(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)


class HangError(ProgramError):
    """A call did not end in its time."""


class Child:
    """One worker process, which starts at the first call and is replaced after any fault."""

    def __init__(self, setup: Callable[[], None] = limit_resources) -> None:
        self._setup = setup
        self._lock = threading.Lock()
        self._worker: WorkerProcess | None = None

    def call(self, function: Callable[..., Result], *arguments: Any, seconds: float) -> Result:
        """Call a function in the process, and return or raise what it does.

        A crash, a lack of memory, or a call that takes over `seconds` raises `ProgramError`.
        """
        try:
            return self._call(function, arguments, seconds)
        except WorkerTimeoutError:
            raise HangError(f"it was still hanging after {seconds:.0f} s") from None
        except WorkerDiedError as error:
            raise ProgramError(f"it crashed ({error})") from None
        except MemoryError:
            raise ProgramError(OUT_OF_MEMORY) from None

    def _call(
        self, function: Callable[..., Result], arguments: tuple[Any, ...], seconds: float
    ) -> Result:
        with self._lock:
            if self._worker is None or not self._worker.is_usable:
                self._worker = WorkerProcess(setup=self._setup)
            try:
                return self._worker.call(function, *arguments, seconds=seconds)
            except BaseException:
                self._worker.stop()  # A faulty kernel may have corrupted its memory.
                raise
