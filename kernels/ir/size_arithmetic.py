"""Follows a model's own arithmetic on shapes, whose elements are open sizes.

It is constant folding on arrays of objects. A truth value is a size that is 0 or 1, and a float is
a `Ratio`, since exporters scale a shape by casting it to floats and back. The arithmetic is exact,
so each run must check that float32 would not have rounded it, nor int32 have wrapped it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import gcd, isfinite
from typing import Any

import numpy as np

from aoe.kernels.errors import OpenSizeError, UnsupportedError
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import Graph, Value
from aoe.kernels.ir.primitives import Gather, Map, Move, Pad, Primitive, Reduce
from aoe.kernels.ir.sizes import bounds, is_open, largest, nominal, smallest, surely_less, terms_of

LONGEST = 64
"""The most elements that are followed in one tensor."""
WHOLE_TYPES = ("int64", "int32", "bool")
_FLOAT_TYPES = ("float32", "float64")
_FINEST_DENOMINATOR = 256
_FLOAT32_WHOLE = 2**24
"""float32 holds every whole number up to this."""
_STEEPEST = 16
"""A larger multiple of a size may pass that limit in ordinary runs, and so is left to kernels."""
_INT32_END = 2**31


@dataclass(frozen=True, slots=True)
class Ratio:
    """A float that is a size over a positive number."""

    numerator: int
    denominator: int = 1
    mantissas: frozenset[int] = frozenset()
    """What float32 has had to hold on the way to it. The ratio is right only if each one fits."""

    @property
    def is_exact(self) -> bool:
        """Whether a float holds it without rounding, so that further arithmetic can be followed."""
        return _FINEST_DENOMINATOR % self.denominator == 0

    def whole(self, graph: Graph) -> int:
        """Return it rounded toward 0, and have each run check that no float was rounded before."""
        unsure = [size for size in self.mantissas if max(map(abs, bounds(size))) > _FLOAT32_WHOLE]
        if any(_factor_of(size) > _STEEPEST or not _fits(size) for size in unsure):
            raise OpenSizeError("float32 may round its arithmetic on an open size")
        for size in sorted(unsure, key=repr):
            _assume_within(graph, size, -_FLOAT32_WHOLE, _FLOAT32_WHOLE)
        return _truncated(self.numerator, self.denominator)


def _factor_of(size: int) -> int:
    return max((abs(factor) for atoms, factor in terms_of(size) if atoms), default=0)


def _fits(size: int) -> bool:
    return abs(nominal(size)) <= _FLOAT32_WHOLE


def _assume_within(graph: Graph, size: int, low: int, high: int) -> None:
    graph.assume_at_most(low, size)
    graph.assume_at_most(size, high)


def _as_float(function: Callable[..., Ratio], dtype: str, *operands: Any) -> Ratio:
    """Apply a function, and note what its result's type must hold."""
    result = function(*operands)
    held = {size for each in operands if isinstance(each, Ratio) for size in each.mantissas}
    if dtype == "float32" and (common := gcd(*(n for _, n in terms_of(result.numerator)))):
        # What the denominator cancels takes no digits, and nor does a power of two if it is exact.
        spare = common & -common if result.is_exact else gcd(common, result.denominator)
        held.add(result.numerator // spare)
    return replace(result, mantissas=frozenset(held))


def _as_int32(graph: Graph, size: int) -> int:
    """Wrap a number, or have each run check that an open size needs no wrapping."""
    if not is_open(size):
        return (size + _INT32_END) % (2 * _INT32_END) - _INT32_END
    if not -_INT32_END <= nominal(size) < _INT32_END:
        raise OpenSizeError("int32 wraps it")
    _assume_within(graph, size, -_INT32_END, _INT32_END - 1)
    return size


def is_less(a: int, b: int) -> int:
    """Return 1 in the runs where `a < b`, and 0 in the others."""
    return smallest(largest(b - a, 0), 1)


def is_equal(a: int, b: int) -> int:
    return 1 - smallest(abs(a - b), 1)


def selected(truth: int, a: int, b: int) -> int:
    """Return `a` in the runs where `truth` is 1, and `b` where it is 0."""
    return b + truth * (a - b)


def _truncated(dividend: int, divisor: int) -> int:
    # No valid run divides by 0, so a divisor that may be 0 is as good as a positive one.
    if divisor == 0 or divisor < 0:
        raise UnsupportedError("only a positive divisor is followed")
    return largest(dividend, 0) // divisor - largest(-dividend, 0) // divisor


def _exact(*ratios: Ratio) -> Sequence[Ratio]:
    if not all(ratio.is_exact for ratio in ratios):
        raise UnsupportedError("a float has been rounded")
    return ratios


def _ratio_sum(a: Ratio, b: Ratio) -> Ratio:
    common = max(ratio.denominator for ratio in _exact(a, b))
    return Ratio(sum(each.numerator * (common // each.denominator) for each in (a, b)), common)


def _ratio_product(a: Ratio, b: Ratio) -> Ratio:
    _exact(a, b, product := Ratio(a.numerator * b.numerator, a.denominator * b.denominator))
    return product


def _ratio_quotient(a: Ratio, b: Ratio) -> Ratio:
    if not surely_less(0, _exact(a, b)[1].numerator):
        raise UnsupportedError("only a positive divisor is followed")
    return Ratio(a.numerator * b.denominator, a.denominator * int(b.numerator))


_ON_WHOLE_NUMBERS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncated,
    "neg": operator.neg,
    "abs": abs,
    "min": smallest,
    "max": largest,
    "relu": lambda x: largest(x, 0),
    "sign": lambda x: largest(smallest(x, 1), -1),
    "where": selected,
    "equal": is_equal,
    "less": is_less,
    "less_equal": lambda a, b: is_less(a, b + 1),
    "not": lambda x: 1 - x,
    "and": smallest,
    "or": largest,
}
_ON_RATIOS: dict[str, Callable[..., Ratio]] = {
    "add": _ratio_sum,
    "sub": lambda a, b: _ratio_sum(a, Ratio(-b.numerator, b.denominator)),
    "mul": _ratio_product,
    "div": _ratio_quotient,
    "floor": lambda x: Ratio(x.numerator // x.denominator),
    "ceil": lambda x: Ratio((x.numerator + x.denominator - 1) // x.denominator),
}
_REDUCERS: dict[str, Callable[[int, int], int]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": smallest,
    "max": largest,
}


def result_sizes(
    graph: Graph, primitive: Primitive, inputs: Sequence[Value], dtype: str
) -> Array | None:
    """Return the elements of a result that follows from shapes alone, or else None."""
    if dtype not in (*WHOLE_TYPES, *_FLOAT_TYPES) or primitive.is_open:
        return None
    try:
        if isinstance(primitive, Gather):
            return primitive.evaluate([_elements(inputs[0]), inputs[1].elements()], "object")
        operands = list(map(_elements, inputs))
        if isinstance(primitive, Move) and not isinstance(primitive, Pad):
            return np.asarray(primitive.evaluate(operands, "object"), object)
        if isinstance(primitive, Reduce) and dtype in WHOLE_TYPES:
            sizes = _reduced(operands[0], primitive)
        elif isinstance(primitive, Map) and (apply := _function(graph, primitive, inputs, dtype)):
            is_float = dtype in _FLOAT_TYPES
            sizes = _mapped(partial(_as_float, apply, dtype) if is_float else apply, *operands)
        else:
            return None
        return _mapped(partial(_as_int32, graph), sizes) if dtype == "int32" else sizes
    except (UnsupportedError, FileNotFoundError):
        return None


def _mapped(function: Callable[..., Any], *operands: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


def as_numbers(sizes: Array, dtype: str) -> Array | None:
    """Return the elements as an ordinary array, or None if one of them is open."""
    ratios = [each if isinstance(each, Ratio) else Ratio(each) for each in sizes.flat]
    if is_open(*(ratio.numerator for ratio in ratios)):
        return None
    numbers = [r.numerator / r.denominator if r.denominator > 1 else r.numerator for r in ratios]
    return np.array(numbers).astype(dtype).reshape(sizes.shape)


def _elements(value: Value) -> Array:
    if value.sizes is not None:
        return value.sizes
    if not value.is_constant or value.size > LONGEST:
        raise UnsupportedError("it is data")
    numbers = value.elements().ravel().tolist()
    if value.dtype in WHOLE_TYPES:
        return np.array(list(map(int, numbers)), object).reshape(value.shape)
    if value.dtype not in _FLOAT_TYPES or not all(map(isfinite, numbers)):
        raise UnsupportedError("it is no size")
    ratios = _exact(*(Ratio(*number.as_integer_ratio()) for number in numbers))
    return np.array(ratios, object).reshape(value.shape)


def _function(
    graph: Graph, primitive: Map, inputs: Sequence[Value], dtype: str
) -> Callable[..., Any] | None:
    has_floats = inputs[-1].dtype in _FLOAT_TYPES
    if primitive.function != "cast":
        return (_ON_RATIOS if has_floats else _ON_WHOLE_NUMBERS).get(primitive.function)
    if dtype in _FLOAT_TYPES:
        return (lambda x: x) if has_floats else Ratio
    if dtype == "bool":
        return None if has_floats else lambda x: 1 - is_equal(x, 0)
    return (lambda x: x.whole(graph)) if has_floats else lambda x: x


def _reduced(sizes: Array, primitive: Reduce) -> Array:
    combine = np.frompyfunc(_REDUCERS[primitive.reducer], 2, 1)
    for axis in primitive.axes:
        sizes = reduce(combine, np.split(sizes, sizes.shape[axis], axis))
    return sizes
