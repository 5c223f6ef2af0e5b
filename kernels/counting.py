"""Arithmetic that reads the same for one schedule (ints) and a table of them (numpy columns).

Columns are float64: whole numbers are exact there, and division is several times faster.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

Count: TypeAlias = Any
"""A number, or a column with one number for each schedule."""


def ceil_div(a: Count, b: Count) -> Count:
    if type(a) is int and type(b) is int:
        return -(-a // b)
    return np.ceil(a / b)


def floor_div(a: Count, b: Count) -> Count:
    if type(a) is int and type(b) is int:
        return a // b
    return np.floor(a / b)


def round_up(a: Count, unit: Count) -> Count:
    return ceil_div(a, unit) * unit


def round_down(a: Count, unit: Count) -> Count:
    return floor_div(a, unit) * unit


def least(a: Count, b: Count) -> Count:
    if type(a) is np.ndarray or type(b) is np.ndarray:
        return np.minimum(a, b)
    return min(a, b)


def most(a: Count, b: Count) -> Count:
    if type(a) is np.ndarray or type(b) is np.ndarray:
        return np.maximum(a, b)
    return max(a, b)


def choose(condition: Count, a: Count, b: Count) -> Count:
    if type(condition) is np.ndarray:
        return np.where(condition, a, b)
    return a if condition else b


def product(factors: Iterable[Count]) -> Count:
    result: Count = 1
    for factor in factors:
        result = result * factor
    return result


def balanced(extent: Count, limit: Count, unit: Count = 1) -> Count:
    """The most even tile, in whole units and within `limit`, that needs the fewest pieces."""
    count = ceil_div(extent, snap(limit, extent, unit))
    return least(round_up(ceil_div(extent, count), unit), extent)


def last_piece(extent: Count, tile: Count) -> Count:
    return extent - (ceil_div(extent, tile) - 1) * tile


def snap(wish: Count, extent: Count, unit: Count = 1) -> Count:
    """The largest tile within `wish` that is whole units, or the whole extent; at least a unit."""
    units = least(most(round_down(wish, unit), unit), extent)
    return choose(wish >= extent, extent, units)


def pieces(extent: Count, tile: Count, *inner: Count) -> Count:
    """How many pieces come of cutting into tiles, and each tile into the `inner` sizes in turn."""
    if not inner:
        return ceil_div(extent, tile)
    full = floor_div(extent, tile)
    return full * pieces(tile, *inner) + pieces(extent - full * tile, *inner)
