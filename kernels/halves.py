"""Fast conversions between float16 and float32, which give the same bits as numpy's own.

numpy converts one element at a time, and so also adds or compares float16 some forty times more
slowly than float32. These work on the bits, and keep an array's order in memory.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from aoe.kernels.ir.formats import BFLOAT16, Array

_FEW = 2048
"""Below this many elements, numpy's one call beats our several."""
_PIECE = 1 << 16
"""So many elements are converted at a time, which keeps the temporaries in the cache."""

_SIGN, _EXPONENT = np.uint32(0x8000_0000), np.uint32(0x7F80_0000)
_DROPPED_BITS = 13
_SMALLEST_NORMAL = np.full(_PIECE, 2.0**-14, np.float32)
_ROUNDS_TO_INFINITY = 65520


def widened(values: Array) -> Array:
    """Convert either 16-bit type to float32, and return any other array as it is."""
    if values.dtype == BFLOAT16:
        return values.astype(np.float32)
    if values.dtype != np.float16:
        return values
    if values.size < _FEW:
        return values.astype(np.float32)
    return _in_pieces(_widen, values, "float32")


def rounded(values: Array) -> Array:
    """Round float32 to the nearest float16, but keep it in float32."""
    if values.size < _FEW:
        return values.astype(np.float16).astype(np.float32)
    return _in_pieces(_round, values, "float32")


def narrowed(values: Array) -> Array:
    """Convert to float16 the float32 numbers that it holds exactly, such as `rounded` gives."""
    if values.size < _FEW:
        return values.astype(np.float16)
    return _in_pieces(_narrow, values, "float16")


def _in_pieces(convert: Callable[[Array, Array], None], values: Array, dtype: str) -> Array:
    result = np.empty_like(values, dtype)
    order = sorted(range(result.ndim), key=lambda axis: -result.strides[axis])
    source, target = values.transpose(order).reshape(-1), result.transpose(order).reshape(-1)
    for start in range(0, len(source), _PIECE):
        convert(source[start : start + _PIECE], target[start : start + _PIECE])
    return result


def _widen(halves: Array, out: Array) -> None:
    _float32_table().take(halves.view(np.uint16), mode="wrap", out=out)


def _narrow(floats: Array, out: Array) -> None:
    _float16_table().take(floats.view(np.uint32) >> _DROPPED_BITS, mode="wrap", out=out)


def _round(floats: Array, out: Array) -> None:
    """Add and subtract a number so large that its last bit is worth that of the float16."""
    bits = floats.view(np.uint32)
    large = (bits & _EXPONENT).view(np.float32)
    may_overflow = large.max() >= 2.0**15
    np.maximum(large, _SMALLEST_NORMAL[: len(large)], out=large)
    large *= np.float32(1.5 * 2**_DROPPED_BITS)
    np.add(floats, large, out=out)
    out -= large
    if may_overflow:
        np.copyto(out, np.inf, where=np.abs(floats) >= _ROUNDS_TO_INFINITY)
    signed = out.view(np.uint32)
    signed |= np.bitwise_and(bits, _SIGN, out=large.view(np.uint32))


@cache
def _float32_table() -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


@cache
def _float16_table() -> Array:
    """Return the float16 for each pattern of a float32's leading bits."""
    table = np.full(1 << (32 - _DROPPED_BITS), np.nan, np.float16)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    table[_float32_table().view(np.uint32) >> _DROPPED_BITS] = halves
    return table
