"""Solves what an import assumed of the open sizes, so that the next import need not assume it.

A mask turns out to be as long as the past and the new tokens together, and an image's height to be
near a multiple of 32. With inputs written so, sizes that must be equal have one form, and so no
view stands between the nodes that could be fused.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import lcm
from typing import NamedTuple

from aoe.kernels.ir.formats import Shape
from aoe.kernels.ir.sizes import (
    UNBOUNDED,
    Quotient,
    Symbol,
    atoms_in,
    bounds,
    is_open,
    narrowed,
    substituted,
    symbols_in,
    terms_of,
)
from aoe.kernels.ir.sizing import Condition

_LONGEST_SEARCH = 4096


class Solution(NamedTuple):
    """Better forms for some symbols, and the conditions under which they equal those."""

    forms: Mapping[Symbol, int]
    conditions: list[Condition]

    def applied(self, shape: Shape) -> Shape:
        return tuple(_rewritten(size, self.forms) for size in shape)


def solved(conditions: Iterable[Condition]) -> Solution | None:
    """Solve the conditions that every run must meet. Return None if that would gain nothing."""
    always = [each for each in dict.fromkeys(conditions) if each.when == 1]
    kept = [each for each in always if each.relation == "=="]
    forms: dict[Symbol, int] = {}
    for condition in kept:
        if found := _eliminated(_rewritten(condition.left - condition.right, forms)):
            forms = {symbol: _rewritten(form, found) for symbol, form in forms.items()} | found
    own: dict[Symbol, list[Condition]] = {}
    for each in always:
        if len(symbols := symbols_in(difference := _rewritten(each.left - each.right, forms))) == 1:
            own.setdefault(symbols[0], []).append(replace(each, left=difference, right=0))
    narrower, is_gain = {}, bool(forms)
    for symbol, limits in own.items():
        low, high = _least_valid(symbol, limits), _greatest_valid(symbol, limits)
        for edge, left, right in ((low - 1, low, symbol.size), (high + 1, symbol.size, high)):
            if symbol.low <= edge <= symbol.high:
                broken = next(each for each in limits if not each.holds({symbol.name: edge}))
                kept.insert(0, Condition(left, "<=", right, broken.reason))
        size = replace(symbol, low=low, high=high).size
        narrower[symbol] = _with_remainder(symbol, size, limits)
        is_gain |= low > 1 or any(each.relation == "==" for each in limits)
    forms = {symbol: _rewritten(form, narrower) for symbol, form in forms.items()} | narrower
    return Solution(forms, kept) if is_gain else None


def _rewritten(size: int, forms: Mapping[Symbol, int]) -> int:
    return substituted(size, lambda symbol: forms.get(symbol, symbol.size))


def _eliminated(difference: int) -> dict[Symbol, int]:
    """Solve `difference == 0` for a symbol that is then a sum of the others, if there is one."""
    for symbol in reversed(symbols_in(difference)):
        factor = dict(terms_of(difference)).get((symbol,))
        if factor in (1, -1):
            form = symbol.size - difference * factor
            if symbol not in symbols_in(form) and bounds(form)[0] >= 0:
                return {symbol: form}
    return {}


def _least_valid(symbol: Symbol, conditions: Sequence[Condition]) -> int:
    candidates = range(symbol.low, min(symbol.high, symbol.low + _LONGEST_SEARCH) + 1)
    valid = (n for n in candidates if all(each.holds({symbol.name: n}) for each in conditions))
    return next(valid, symbol.low)


def _greatest_valid(symbol: Symbol, conditions: Sequence[Condition]) -> int:
    """Return a value above which the bounds show that a condition fails."""

    def fails_from(first: int) -> bool:
        beyond = {symbol: replace(symbol, low=first).size}
        ends = ((bounds(_rewritten(c.left, beyond)), c.relation) for c in conditions)
        return any(low > 0 or (high < 0 and relation == "==") for (low, high), relation in ends)

    # Near a top that stands for no limit, one bad remainder would seem to be a limit.
    last = min(symbol.high, UNBOUNDED // 2)
    if not fails_from(last) or fails_from(symbol.low):
        return symbol.high
    return symbol.low - 1 + bisect_left(range(symbol.low, last + 1), True, key=fails_from)


def _with_remainder(symbol: Symbol, size: int, conditions: Sequence[Condition]) -> int:
    """Write a symbol's size as a multiple and a remainder, if only some remainders are valid."""
    differences = [each.left for each in conditions if each.relation == "=="]
    period = lcm(*map(_period, differences))
    if not 1 < period <= _LONGEST_SEARCH:
        return size
    repeating = [d for d in differences if _rewritten(d, {symbol: symbol.size + period}) == d]
    met = [n for n in range(period) if all(_rewritten(d, {symbol: n}) == 0 for d in repeating)]
    if not 0 < len(met) < period:
        return size
    # The valid remainders are those from the end of the longest gap to its start.
    last, first = max(zip(met, [*met[1:], met[0] + period], strict=True), key=lambda g: g[1] - g[0])
    first -= period
    whole = (size - first) // period * period
    return whole + narrowed(size - whole, first, last)


def _period(size: int) -> int:
    """Return a step after which the roundings in a size repeat."""
    quotients = (atom for atom in atoms_in(size) if isinstance(atom, Quotient))
    return lcm(*(q.divisor * _period(q.dividend) for q in quotients if not is_open(q.divisor)))
