"""Finds whether the arrays of a decoder's caches can be used where they lie, with spare lines."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.plan import Plan


class Caches:
    """A plan's inputs, or its outputs, that may have spare lines. All must have as many."""

    def __init__(self, plan: Plan, tensors: Mapping[str, int], *, are_written: bool) -> None:
        types = {name: plan.tensors[tensor].type for name, tensor in tensors.items()}
        self.dtypes = {name: np.dtype(t.dtype) for name, t in types.items() if t.spare != 0}
        self._are_written = are_written

    def spare_lines(self, arrays: Mapping[str, Any]) -> int | None:
        """Return the spare lines of their arrays, or None if those must be copied."""
        examples = {}
        for name, dtype in self.dtypes.items():
            if (array := arrays.get(name)).__class__ is not np.ndarray or array.dtype != dtype:
                return None
            if not (flags := array.flags).aligned or (self._are_written and not flags.writeable):
                return None
            examples[array.shape, array.strides, dtype] = array
        counts = set(map(_spare_lines, examples.values()))
        return counts.pop() if len(counts) == 1 else None


def _spare_lines(array: Array) -> int | None:
    if array.flags.c_contiguous:
        return 0
    if array.ndim < 3:
        return None
    *batch, lines, width = array.shape
    line_bytes = width * array.itemsize
    room = next((s for n, s in zip(batch[::-1], array.strides[-3::-1], strict=True) if n > 1), 0)
    room //= line_bytes
    strides = [line_bytes, array.itemsize]
    for extent in (room, *batch[:0:-1]):
        strides.insert(0, strides[0] * extent)
    axes = zip(array.shape, array.strides, strides, strict=True)
    is_regular = all(extent == 1 or given == wanted for extent, given, wanted in axes)
    return room - lines if is_regular and room >= lines else None
