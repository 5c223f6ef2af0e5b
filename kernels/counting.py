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
    pieces = ceil_div(extent, most(round_down(limit, unit), unit))
    return least(round_up(ceil_div(extent, pieces), unit), extent)


def last_piece(extent: Count, tile: Count) -> Count:
    return extent - (ceil_div(extent, tile) - 1) * tile
