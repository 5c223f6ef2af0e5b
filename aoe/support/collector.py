"""Keeps Python's garbage collector from searching objects that are only being built up."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_NODES_PER_COLLECTION = 10


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect no cycles during short work that makes many objects, and little garbage."""
    # If another thread's pause ended just now, to disable it again would be for good.
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collecting_for(nodes: int) -> Iterator[None]:
    """Space full collections by a model's size, so that there are as many for any large model.

    Each walks every object. At the usual spacing they take half the time of 20,000 nodes.
    """
    young, middle, old = gc.get_threshold()
    wanted = nodes // _NODES_PER_COLLECTION
    if wanted <= old:
        yield
        return
    gc.set_threshold(young, middle, wanted)
    try:
        yield
    finally:
        # Another thread may have raised it since, or put it back already.
        if gc.get_threshold()[2] >= old:
            gc.set_threshold(young, middle, old)


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Import modules, and never search them for cycles. It is for a command, not for a library."""
    loaded = len(sys.modules)
    with collector_paused():
        yield
        if len(sys.modules) > loaded:
            gc.freeze()
