"""Arrays that lie in a file, and so take memory only while they are being read."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from tempfile import TemporaryFile

import numpy as np

from aoe.kernels.ir.formats import Array, aligned_array

LARGE_BYTES = 2**16
"""A smaller array is not worth keeping in a file."""
WORTH_SPILLING = 2**25
"""Nor are arrays that have fewer bytes in all."""
_PIECE_BYTES = 2**23


def spilled(arrays: Iterable[Array]) -> dict[int, Array]:
    """Move arrays to a temporary file, and return each one's stand-in by its `id`.

    With no room for the file there are no stand-ins, which only costs memory.
    """
    distinct, offsets = {id(array): array for array in arrays}, {}
    with suppress(OSError), TemporaryFile() as file:
        for key, array in distinct.items():
            offsets[key] = file.seek(-file.tell() % mmap.PAGESIZE, 1)
            file.write(array.reshape(-1).view(np.uint8).data)
            release(array)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return {k: np.ndarray(a.shape, a.dtype, mapping, offsets[k]) for k, a in distinct.items()}
    return {}


def detached(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return arrays that no change to their file can touch, in a temporary one if large."""
    mapped = [array for array in arrays.values() if _mapping_of(array) is not None]
    moved = spilled(mapped) if sum(array.nbytes for array in mapped) >= WORTH_SPILLING else {}
    return {name: moved[id(x)] if id(x) in moved else in_memory(x) for name, x in arrays.items()}


def release(array: Array) -> None:
    """Give back the memory of an array that lies in a file. It returns if it is read again."""
    if (mapping := _mapping_of(array)) is not None and hasattr(mapping, "madvise"):
        start = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
        before = start % mmap.PAGESIZE
        mapping.madvise(mmap.MADV_DONTNEED, start - before, before + array.nbytes)


def in_memory(array: Array) -> Array:
    """Return an array that no change to a file can touch: itself, or else a copy."""
    if _mapping_of(array) is None:
        return array
    copy = aligned_array(array.shape, array.dtype.name)
    source, target = array.reshape(-1), copy.reshape(-1)
    step = _PIECE_BYTES // array.itemsize
    for start in range(0, source.size, step):
        target[start : start + step] = piece = source[start : start + step]
        release(piece)
    return copy


def _mapping_of(array: Array) -> mmap.mmap | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, mmap.mmap) else None
