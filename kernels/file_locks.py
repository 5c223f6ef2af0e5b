"""Locks on open files, which the system releases when their process ends, however that happens.

Windows has no `fcntl`, so taking a lock there raises `ImportError`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext


@contextmanager
def locked(
    descriptor: int,
    *,
    is_exclusive: bool = True,
    waiting: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Iterator[None]:
    """Hold a file's lock, and then close the file. Any wait for the lock is inside `waiting`."""
    with ExitStack() as stack:
        stack.callback(os.close, descriptor)
        import fcntl

        kind = fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            with waiting():
                fcntl.flock(descriptor, kind)
        stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child may have it open.
        yield
