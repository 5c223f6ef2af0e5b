"""Solves what an import assumed of the open sizes, so that the next import need not assume it.

A mask turns out to be as long as the past and the new tokens together, and an image's height to be
near a multiple of 32. With inputs written so, sizes that must be equal have one form, and so no
view stands between the nodes that could be fused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import lcm

from aoe.kernels.ir.sizes import (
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


def solved(conditions: Iterable[Condition]) -> dict[Symbol, int]:
    """Return a better form for some symbols, which equals them wherever the conditions hold."""
    always = [each for each in dict.fromkeys(conditions) if each.when == 1]
    forms: dict[Symbol, int] = {}
    for condition in (each for each in always if each.relation == "=="):
        if found := _eliminated(_rewritten(condition.left - condition.right, forms)):
            forms = {symbol: _rewritten(form, found) for symbol, form in forms.items()} | found
    own: dict[Symbol, list[Condition]] = {}
    for each in always:
        left, right = _rewritten(each.left, forms), _rewritten(each.right, forms)
        if len(symbols := symbols_in(left - right)) == 1:
            own.setdefault(symbols[0], []).append(replace(each, left=left - right, right=0))
    narrower = {symbol: _narrower(symbol, limits) for symbol, limits in own.items()}
    narrower = {symbol: form for symbol, form in narrower.items() if form != symbol.size}
    return {symbol: _rewritten(form, narrower) for symbol, form in forms.items()} | narrower


def rewriter(forms: Mapping[Symbol, int]) -> Callable[[int], int]:
    """Return the function that writes a size in these forms of its symbols."""
    return lambda size: _rewritten(size, forms)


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


def _narrower(symbol: Symbol, conditions: Sequence[Condition]) -> int:
    """Return a form of a symbol that shows its least valid value, and its valid remainders."""
    candidates = range(symbol.low, min(symbol.high, symbol.low + _LONGEST_SEARCH) + 1)
    valid = (n for n in candidates if all(each.holds({symbol.name: n}) for each in conditions))
    low = next(valid, symbol.low)
    size = replace(symbol, low=low).size if low > 1 else symbol.size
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
