"""Keeps Python's garbage collector from searching objects that are only being built up."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect no cycles during short work that makes many objects, and little garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Import modules, and never search them for cycles. It is for a command, not for a library."""
    loaded = len(sys.modules)
    with collector_paused():
        yield
        if len(sys.modules) > loaded:
            gc.freeze()
