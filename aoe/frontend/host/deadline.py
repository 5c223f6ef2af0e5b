"""Gives the runs on the host a time limit, which stops them between two nodes."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_run_options: ContextVar[Any] = ContextVar("run_options", default=None)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `TimeoutError` in place of the failure of a run that is stopped after `seconds`."""
    import onnxruntime  # Slow to import.

    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    timer = threading.Timer(
        min(seconds, threading.TIMEOUT_MAX), setattr, (options, "terminate", True)
    )
    token = _run_options.set(options)
    timer.start()
    try:
        yield
    except Exception:
        if options.terminate:
            raise TimeoutError from None
        raise
    finally:
        timer.cancel()
        _run_options.reset(token)


def run_options() -> Any:
    """Return the options by which ONNX Runtime heeds the time limit, or None if there is none."""
    return _run_options.get()


def check_time() -> None:
    """Raise `TimeoutError` if the time limit has passed."""
    if (options := _run_options.get()) is not None and options.terminate:
        raise TimeoutError
