"""The overflow flag, which a kernel that runs in numpy raises as a chip's status register would."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from aoe.kernels.halves import widened
from aoe.kernels.ir.elementwise import LARGEST_HALF, SMALLEST_NORMAL_HALF
from aoe.kernels.ir.formats import Array, Box, Shape, kind_of
from aoe.kernels.ir.primitives import Primitive
from aoe.kernels.ir.workload import Workload

MASK_MAGNITUDE = 1e9
"""Models write numbers of this size and above, such as -3.4e38, to stand for infinity."""

_LARGEST_HALF_BITS, _SIGN_BIT = 0x7BFF, 0x8000
_FIRST_LOOK = 61

Interceptor: TypeAlias = Callable[[int, Primitive, Sequence[Array], str], Array]
"""Computes a step, given the number of its value, its primitive, its operands and its type."""


@dataclass(slots=True)
class OverflowFlag:
    """Whether a step has read a NaN, an infinity, or a number at the end of float16's range."""

    is_raised: bool = False


_flag: ContextVar[OverflowFlag | None] = ContextVar("overflow_flag", default=None)


@contextmanager
def overflow_flag() -> Iterator[OverflowFlag]:
    """Yield a new flag, for the kernels that this thread runs inside the block."""
    token = _flag.set(flag := OverflowFlag())
    try:
        yield flag
    finally:
        _flag.reset(token)


def note_operands(arrays: Sequence[Array], has_halves: bool) -> None:
    """Raise the current flag, if any, should a step's operands reach the end of their range."""
    if (flag := _flag.get()) is not None and not flag.is_raised:
        flag.is_raised = any(reaches(x, LARGEST_HALF if has_halves else np.inf) for x in arrays)


def reaches(values: Array, limit: float) -> bool:
    """Return whether there is a NaN, or a float at or past `limit` or the end of its own type."""
    if kind_of(values.dtype) != "f" or not values.size:
        return False
    if values.dtype == np.float16:
        # Floats are ordered as their bits are, and numpy compares integers many times faster.
        positive, negative = values.view(np.int16).max(), values.view(np.uint16).max()
        return bool(positive >= _LARGEST_HALF_BITS or negative >= _SIGN_BIT | _LARGEST_HALF_BITS)
    values = widened(values)
    return not (-limit < values.min() and values.max() < limit)


def is_faint(values: Array) -> bool:
    """Return whether these are floats, and all lie below float16's normal range. Zeros do."""
    if values.dtype.kind != "f" or not values.size:
        return False
    # A few elements settle it for nearly every tensor.
    parts = values.flat[:: values.size // _FIRST_LOOK + 1], values
    return all((np.abs(part) < SMALLEST_NORMAL_HALF).all() for part in parts)


def intercepted(workload: Workload, evaluate: Interceptor) -> Workload:
    """Return a workload whose `evaluate_box` leaves the arithmetic of each step to `evaluate`."""
    steps = (
        replace(step, primitive=_Intercepted(step.primitive, partial(evaluate, value)))
        for value, step in enumerate(workload.steps, len(workload.inputs))
    )
    return replace(workload, steps=tuple(steps))


@dataclass(frozen=True, slots=True)
class _Intercepted(Primitive):
    primitive: Primitive
    compute: Callable[[Primitive, Sequence[Array], str], Array]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return self.primitive.result_shape(shapes)

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        return self.compute(self.primitive, arrays, dtype)

    def widen(self, box: Box, shape: Shape) -> Box:
        return self.primitive.widen(box, shape)

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        part, boxes = self.primitive.restrict(box, shapes)
        return _Intercepted(part, self.compute), boxes
