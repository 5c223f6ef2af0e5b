"""Arithmetic that reads the same for one schedule (ints) and a table of them (numpy columns).

Columns are float64: whole numbers are exact there, and division is several times faster.
"""

from collections.abc import Iterable
from typing import TypeAlias, TypeVar, overload

import numpy as np
from numpy import ndarray  # Python cannot cache a look-up in a module that has `__getattr__`.
from numpy.typing import NDArray

from aoe.kernels.ir.sizes import is_open

Quantity: TypeAlias = float | NDArray[np.float64]
"""A number, or a column with one number for each schedule."""
Condition: TypeAlias = bool | NDArray[np.bool_]
"""A truth value, or a column with one for each schedule."""
Num = TypeVar("Num", int, float, Quantity)
"""For a function whose result is an int if its arguments are, and a scalar if they are."""
Real = TypeVar("Real", float, Quantity)
"""For a function whose result is a scalar if its arguments are, but may be a fraction."""


def ceil_div(a: Num, b: Num) -> Num:
    """Divide and round up."""
    if type(b) is int:
        if type(a) is int:
            return -(-a // b)
        if b == 1:
            return a
    if is_open(a, b):
        return (a + b - 1) // b
    quotient: Num = np.ceil(a / b)
    return quotient


def floor_div(a: Num, b: Num) -> Num:
    """Divide and round down. On columns this is much faster than `//`."""
    if type(a) is int and type(b) is int:
        return a // b
    if is_open(a, b):
        return a // b
    quotient: Num = np.floor(a / b)
    return quotient


def round_up(a: Num, unit: Num) -> Num:
    """Round up to a multiple of `unit`."""
    if type(unit) is int and unit == 1:
        return a
    return ceil_div(a, unit) * unit


def round_down(a: Num, unit: Num) -> Num:
    """Round down to a multiple of `unit`."""
    return floor_div(a, unit) * unit


def minimum(a: Num, b: Num) -> Num:
    """Return the smaller value, row by row."""
    if type(a) is ndarray or type(b) is ndarray:
        return np.minimum(a, b)
    return a if a < b else b  # noqa: FURB136 (`min` takes several times as long)


def maximum(a: Num, b: Num) -> Num:
    """Return the larger value, row by row."""
    if type(a) is ndarray or type(b) is ndarray:
        return np.maximum(a, b)
    return a if a > b else b  # noqa: FURB136


@overload
def where(condition: bool, a: Num, b: Num) -> Num: ...
@overload
def where(condition: Condition, a: Quantity, b: Quantity) -> Quantity: ...
def where(condition: Condition, a: Quantity, b: Quantity) -> Quantity:
    """Return `a` in the rows where the condition holds, and `b` in the others."""
    if type(condition) is ndarray:
        return np.where(condition, a, b)
    return a if condition else b


def product(factors: Iterable[Num]) -> Num:
    """Multiply the factors. The ints are multiplied first, which spares passes over columns."""
    whole = 1
    columns: Num | None = None
    for factor in factors:
        if type(factor) is int:
            whole *= factor
        else:
            columns = factor if columns is None else columns * factor
    if columns is None:
        return whole
    return columns if whole == 1 else columns * whole


def balanced(extent: Num, limit: Num, unit: int = 1) -> Num:
    """Return the most even tile, in whole units and within `limit`, that needs fewest pieces."""
    count = ceil_div(extent, snap(limit, extent, unit))
    return minimum(round_up(ceil_div(extent, count), unit), extent)


def last_piece(extent: Num, tile: Num) -> Num:
    """Return the size of the last tile that an extent is cut into, which may be short."""
    return extent - (ceil_div(extent, tile) - 1) * tile


def snap(size: Num, extent: Num, unit: int = 1) -> Num:
    """Return the largest tile within `size` that is whole units or the whole extent.

    It is never less than one unit, unless the extent is.
    """
    if type(size) is int and type(extent) is int:
        return extent if size >= extent else min(max(size - size % unit, unit), extent)
    units = minimum(maximum(round_down(size, unit), unit), extent)
    return where(size >= extent, extent, units)


def pieces(extent: Num, tile: Num, *inner: Num) -> Num:
    """Count the pieces from cutting into tiles, and each tile into the `inner` sizes in turn."""
    if not inner:
        return ceil_div(extent, tile)
    full = floor_div(extent, tile)
    return full * pieces(tile, *inner) + pieces(extent - full * tile, *inner)
