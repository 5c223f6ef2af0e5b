"""Keeps Python's garbage collector from walking a large graph again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NODES_PER_COLLECTION = 10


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
