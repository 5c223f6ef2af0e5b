"""The state that all routes share."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

from fastapi import Depends, Request

from aoe.api.errors import QueueFullError
from aoe.api.settings import ServiceSettings
from aoe.api.web.events import JobWatcher
from aoe.api.work.children import CappedPool, CrashError, LazyFunction, LimitError
from aoe.api.work.node import Node
from aoe.errors import InputError

CHECK_SUBMISSION = LazyFunction("aoe.api.work.checking", "check_submission")
INSPECT_UPLOAD = LazyFunction("aoe.api.work.checking", "inspect_upload")

_READERS = 3
_MAX_WAITING = 128


class Service:
    """A node of the fleet, with the child processes that read what clients send."""

    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self._checkers = CappedPool(_READERS, settings.memory_mib, CHECK_SUBMISSION.module)
        # Archives and exports may take long, and must not keep submissions waiting.
        self._readers = CappedPool(_READERS, settings.memory_mib, "aoe.api.work.banking", warm=0)
        self._slots = threading.Semaphore(_MAX_WAITING)
        self.node = Node(settings)
        self.store = self.node.store
        self.is_stopping: Callable[[], bool] = lambda: False
        self.import_cancels: dict[str, threading.Event] = {}
        """What cancels each import that this process is running, by the import's id."""
        self.watcher = JobWatcher(self.store.jobs, lambda: self.is_stopping())

    def exit(self, status: int) -> NoReturn:
        """Kill the children, as one that is still starting would outlive us, and exit at once."""
        self._checkers.close()
        self._readers.close()
        self.node.exit(status)

    def read_in_child(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: Any,
        check: Callable[[], None] | None = None,
        on_progress: Callable[[Any], None] | None = None,
    ) -> Any:
        """Call a function that reads a user's file in a capped child.

        Errors call the file `name`. The callbacks are those of `CappedPool.call`.
        """
        is_check = function in (CHECK_SUBMISSION, INSPECT_UPLOAD)
        pool = self._checkers if is_check else self._readers
        setting = "parse_seconds" if is_check else "step_seconds"
        if not self._slots.acquire(blocking=False):
            raise QueueFullError(
                f"{_MAX_WAITING} requests are waiting to be read. Try again later."
            )
        try:
            return pool.call(
                function,
                *arguments,
                seconds=getattr(self.settings, setting),
                setting=setting,
                check=check,
                on_progress=on_progress,
            )
        except LimitError as error:
            fix = "Send a smaller one, or raise the service's limits."
            raise InputError(f"Cannot read {name}: {error}. {fix}") from None
        except CrashError as error:
            fix = "It may be damaged; export it again."
            raise InputError(f"Cannot read {name}: the reader crashed ({error}). {fix}") from None
        finally:
            self._slots.release()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDependency = Annotated[Service, Depends(_service)]
