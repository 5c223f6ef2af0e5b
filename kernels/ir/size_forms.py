"""Writes open sizes as C and as JSON data, and reads them back."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from aoe.kernels.ir.sizes import (
    Atom,
    Extreme,
    Narrowed,
    Quotient,
    Size,
    Symbol,
    bounds,
    operands_of,
    spelled,
    sum_of,
)

C_FUNCTIONS = """\
static inline long size_min(long a, long b) { return a < b ? a : b; }
static inline long size_max(long a, long b) { return a > b ? a : b; }
static inline long size_div(long a, long b) {
  return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
}
"""
"""What the expressions of `as_c` call."""


def as_c(extent: int, name_of: Callable[[Symbol], str]) -> str:
    """Return a C expression that needs no further brackets. `name_of` gives a `long` variable."""

    def spell(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return name_of(atom)
        first, *rest = (as_c(operand, name_of) for operand in operands_of(atom))
        if isinstance(atom, Narrowed):
            return first
        if isinstance(atom, Extreme):
            return f"size_{'max' if atom.is_max else 'min'}({first}, {rest[0]})"
        if bounds(atom.dividend)[0] >= 0 and bounds(atom.divisor)[0] > 0:
            return f"({first} / {rest[0]})"
        return f"size_div({first}, {rest[0]})"

    text = spelled(extent, spell)
    return f"({text})" if " " in text or text.startswith("-") else text


def size_to_json(extent: int) -> Any:
    """Return a number as it is, and an open size as `{"sum": [[coefficient, *atoms], ...]}`."""
    if not isinstance(extent, Size):
        return extent
    return {"sum": [[factor, *map(_atom_to_json, atoms)] for atoms, factor in extent.terms]}


def size_from_json(data: Any) -> int:
    """Read what `size_to_json` gave. Raises `TypeError`, `ValueError` or `KeyError` if damaged."""
    if not isinstance(data, dict):
        return _whole(data)
    return _size_of(_Terms(data["sum"]))


class _Terms:
    """A sum's JSON data as a key. A plan repeats a few sizes thousands of times."""

    def __init__(self, terms: Any) -> None:
        self.terms, self._text = terms, repr(terms)

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Terms) and self._text == other._text


@lru_cache(1024)
def _size_of(key: _Terms) -> int:
    return sum_of((map(_atom_from_json, atoms), _whole(factor)) for factor, *atoms in key.terms)


def _atom_to_json(atom: Atom) -> list[Any]:
    operands = list(map(size_to_json, operands_of(atom)))
    match atom:
        case Quotient():
            return ["quotient", *operands]
        case Extreme():
            return ["max" if atom.is_max else "min", *operands]
        case Narrowed():
            return ["narrowed", *operands, atom.low, atom.high]
    return ["symbol", atom.name, atom.low, atom.high, atom.nominal]


def _atom_from_json(data: Any) -> Atom:
    match data:
        case ["symbol", str(name), int(low), int(high), int(nominal)]:
            return Symbol(name, low, high, nominal)
        case ["quotient", dividend, divisor]:
            return Quotient(size_from_json(dividend), size_from_json(divisor))
        case ["max" | "min" as kind, first, second]:
            return Extreme(kind == "max", size_from_json(first), size_from_json(second))
        case ["narrowed", size, int(low), int(high)]:
            return Narrowed(size_from_json(size), low, high)
    raise ValueError("it has an unknown kind of size")


def _whole(number: Any) -> int:
    if type(number) is not int:
        raise TypeError("a size is not a whole number")
    return number
