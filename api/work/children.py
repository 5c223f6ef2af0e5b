"""Pools of child processes with caps on memory and time, in which users' files are read."""

from __future__ import annotations

import gc
import logging
import mmap
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from aoe.api.settings import MIB
from aoe.api.store.epochs import StaleEpochError
from aoe.errors import AoeError, InputError
from aoe.kernels.errors import KernelError
from aoe.kernels.registry import DEFAULT_TARGET
from aoe.kernels.worker import WorkerDiedError, WorkerProcess, WorkerTimeoutError, limit_resources
from aoe.options.targets import find_target

Result = TypeVar("Result")

_MAX_IDLE_BYTES = 512 * MIB
"""A process that still holds more after a call is replaced."""


class LimitError(InputError):
    """The work needs more memory or time than the service allows."""


class CrashError(Exception):
    """The child died, or met an error that is not the user's. The message says how."""


class ClosedError(Exception):
    """The pool was closed, because this process is stopping."""


@dataclass(frozen=True, slots=True)
class LazyFunction:
    """A reference to a function whose module only the child needs to import."""

    module: str
    name: str

    def __call__(self, *arguments: Any) -> Any:
        return getattr(import_module(self.module), self.name)(*arguments)


class CappedPool:
    """Up to `size` worker processes, which are kept from call to call since imports are slow.

    Each imports `module` and calls `prepare` when it starts, and `warm` of them start at once.
    """

    def __init__(
        self,
        size: int,
        memory_mib: int,
        module: str,
        *,
        warm: int = 1,
        prepare: Callable[[], None] | None = None,
    ) -> None:
        self._memory_mib = memory_mib
        self._set_up = partial(_set_up_child, module, prepare, memory_mib * MIB)
        self._slots = threading.Semaphore(size)
        self._lock = threading.Lock()
        self._all: set[WorkerProcess] = set()
        self._is_closed = False
        self._idle = [self._start() for _ in range(min(warm, size))]

    def call(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        seconds: float,
        setting: str,
        check: Callable[[], None] | None = None,
        on_progress: Callable[[Any], None] | None = None,
    ) -> Result:
        """Call a function in a free process, as `WorkerProcess.call` does.

        Raises `LimitError` if it needs too much time or memory, and `CrashError` if it crashes.
        `setting` is the name by which users know `seconds`.
        """
        with self._borrow() as child:
            try:
                result: Result = child.call(
                    partial(_call_in_child, function, arguments),
                    seconds=seconds,
                    check=check,
                    on_progress=on_progress,
                )
            except WorkerTimeoutError:
                raise LimitError(
                    f"it took over {seconds:g} seconds, the service's {setting}"
                ) from None
            except WorkerDiedError as error:
                # Native code that is refused memory mostly aborts.
                cause = f"{error}, perhaps at the service's memory_mib of {self._memory_mib:,}"
                raise (ClosedError() if self._is_closed else CrashError(cause)) from None
            except MemoryError:
                child.stop()
                raise self.memory_error() from None
            return result

    def memory_error(self) -> LimitError:
        """Return the error for a call that ran out of memory."""
        return LimitError(f"it needs over {self._memory_mib:,} MiB, the service's memory_mib")

    def close(self) -> None:
        """Kill every process. Calls that are under way raise `ClosedError`."""
        with self._lock:
            self._is_closed = True
            for child in self._all:
                child.kill()

    @contextmanager
    def _borrow(self) -> Iterator[WorkerProcess]:
        with self._slots:
            with self._lock:
                idle = self._idle.pop() if self._idle else None
            child = self._start() if idle is None else self._keep_or_replace(idle)
            try:
                yield child
            finally:
                with suppress(ClosedError):
                    successor = self._keep_or_replace(child)
                    with self._lock:
                        self._idle.append(successor)

    def _keep_or_replace(self, child: WorkerProcess) -> WorkerProcess:
        if child.is_usable and _resident_bytes(child.pid) < _MAX_IDLE_BYTES:
            return child
        with self._lock:
            self._all.discard(child)
        child.stop()
        return self._start()

    def _start(self) -> WorkerProcess:
        with self._lock:
            if self._is_closed:
                raise ClosedError
            child = WorkerProcess(self._set_up)
            self._all.add(child)
        return child


def _set_up_child(module: str, prepare: Callable[[], None] | None, memory_bytes: int) -> None:
    import_module(module)
    find_target(DEFAULT_TARGET)  # A target's modules are imported when it is first asked for.
    if prepare:
        prepare()
    gc.freeze()
    logging.getLogger("aoe").addHandler(logging.NullHandler())
    limit_resources(memory_bytes)


def _call_in_child(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Call a function, and turn an error that the service does not expect into a `CrashError`."""
    failure: Exception
    try:
        return function(*arguments)
    except (AoeError, StaleEpochError, OSError) as error:
        failure = error.with_traceback(None)
    except MemoryError:
        failure = MemoryError()
    except KernelError as error:
        failure = InputError(str(error))
    except Exception as error:  # noqa: BLE001 - one request's fault must not stop the others
        traceback.print_exc(file=sys.stderr)
        failure = CrashError(f"{type(error).__name__}: {error}")
    finally:
        gc.collect()  # A model's graph has cycles, which would keep its weights.
    raise failure


def _resident_bytes(pid: int) -> int:
    try:
        pages = Path(f"/proc/{pid}/statm").read_text().split()[1]
    except OSError:
        return 0
    return int(pages) * mmap.PAGESIZE
