"""Folds all between a dequantization and the next quantization into one scale and shift.

A bias, a batch norm, a residual and the two conversions are all linear. So they become one step
on the integers, in float32, and a ReLU or a Clip among them becomes a bound on its result.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from aoe.kernels.ir.formats import Array, is_float
from aoe.kernels.ir.graph import Graph, Node, Origin, Value
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.primitives import Map, Reduce, Window
from aoe.kernels.ir.quantized import (
    BYTES,
    DEQUANTIZE,
    QUANTIZE,
    SCALE_SHIFT,
    SCALED_SUM,
    is_integer_matmul,
    is_positive,
    number_in,
    rescaled,
)

_LONGEST_CHAIN = 32
"""Folded constants are computed recursively, so their depth needs a limit."""
_NEGLIGIBLE_STEPS = 1e-3


@dataclass(frozen=True, slots=True)
class _Linear:
    """A sum of one or two scaled integer tensors and a shift, which bounds may then clamp."""

    terms: tuple[tuple[Expr, Expr], ...]
    shift: Expr
    origins: tuple[Origin, ...]
    bounds: tuple[tuple[str, Expr], ...] = ()
    length: int = 0
    """The number of nodes that have been folded in."""

    @property
    def is_of_bytes(self) -> bool:
        return all(codes.dtype in BYTES for codes, _ in self.terms)

    def scaled(self, function: str, by: Expr) -> _Linear:
        terms = tuple((codes, factor.map(function, by)) for codes, factor in self.terms)
        shift = self.shift if number_in(self.shift) == 0 else self.shift.map(function, by)
        return replace(self, terms=terms, shift=shift)

    def computed(self, dtype: str) -> Expr:
        """Add the node that computes this sum, without its bounds."""
        (codes, factor), *others = self.terms
        if not others and codes.dtype == dtype and _is_identity(factor, self.shift):
            return codes
        operands = (operand for term in self.terms for operand in term)
        return rescaled(SCALED_SUM if others else SCALE_SHIFT, dtype, *operands, self.shift)


def fold_rescaling(graph: Graph) -> Graph:
    """Replace each linear chain after a dequantization by one step on its integers."""
    return graph.rewritten(_Folding(graph).fold)


class _Folding:
    def __init__(self, graph: Graph) -> None:
        self._shared = graph.shared_values()
        self._forms: dict[Value, _Linear] = {}
        self._sums: dict[Value, Node] = {}
        """Maps each sum of bytes, with or without its zero point subtracted, to its node."""

    def fold(self, graph: Graph, node: Node) -> Value | None:
        if _sums_bytes(node) or (node.operation == Map("sub") and node.inputs[0] in self._sums):
            self._sums[node.output] = node
        if not isinstance(node.operation, Map):
            return None
        operands = [Expr(graph, value) for value in node.inputs]
        form = self._started(node, operands) or self._continued(node, operands)
        if form is None:
            return None
        graph.origins = form.origins
        if node.operation == QUANTIZE:
            return _quantized(form, operands[1], operands[2], node.output.dtype).value
        # Bytes are cheaper to read again than their floats, so each reader starts from them.
        is_plain = form.is_of_bytes and not form.length
        result = None if is_plain or form.bounds else form.computed(node.output.dtype).value
        if is_plain or (node.output not in self._shared and form.length < _LONGEST_CHAIN):
            self._forms[result or node.output] = form
        return result

    def _started(self, node: Node, operands: list[Expr]) -> _Linear | None:
        codes, *parameters = operands
        if not is_float(node.output.dtype):
            return None
        if codes.value in self._sums and node.operation in (DEQUANTIZE, Map("cast")):
            zero, producer = codes.constant(0), self._sums[codes.value]
            if producer.operation == Map("sub") and codes.value not in self._shared:
                codes, zero = (Expr(codes.graph, value) for value in producer.inputs)
            if parameters and number_in(parameters[1]) != 0:
                zero += parameters[1]
            parameters = [parameters[0] if parameters else codes.constant(1, "float32"), zero]
        elif node.operation != DEQUANTIZE or codes.dtype not in BYTES:
            return None
        if codes.shape != node.output.shape:
            return None
        scale, zero = (each.cast("float32") for each in parameters)
        shift = zero if number_in(zero) == 0 else (zero * scale).map("neg")
        return _Linear(((codes, scale),), shift, node.origins)

    def _continued(self, node: Node, operands: list[Expr]) -> _Linear | None:
        assert isinstance(node.operation, Map)
        function = node.operation.function
        if function in ("add", "mul", "max", "min") and operands[0].value not in self._forms:
            operands = operands[::-1]
        x, *others = operands
        if (form := self._forms.get(x.value)) is None or x.shape != node.output.shape:
            return None
        # A kernel is called after its first node, which a dequantization should not be.
        earlier = form.origins if form.length or not form.is_of_bytes else ()
        origins = tuple(dict.fromkeys((*earlier, *node.origins)))
        folded = self._applied(form, function, others)
        return folded and replace(folded, origins=origins, length=folded.length + 1)

    def _applied(self, form: _Linear, function: str, others: list[Expr]) -> _Linear | None:
        if function == "relu":
            function, others = "max", [form.shift.constant(0)]
        if not others:
            return None
        other, is_constant = others[0], all(each.value.is_constant for each in others)
        if function == "quantize":
            return form if is_constant and is_positive(other) else None
        if function in ("max", "min") and number_in(other) is not None:
            return replace(form, bounds=(*form.bounds, (function, other)))
        if form.bounds:
            return None
        if function in ("add", "sub") and (second := self._forms.get(other.value)):
            return _combined(form, second, function)
        # Dynamic quantization scales its sums by numbers that are known only as the model runs.
        is_scale = function == "mul" and not form.is_of_bytes and not form.length
        if not is_constant and not (is_scale and sum(size != 1 for size in other.shape) <= 1):
            return None
        if function in ("mul", "div"):
            return form.scaled(function, other.cast("float32"))
        if function in ("add", "sub"):
            return replace(form, shift=form.shift.map(function, other.cast("float32")))
        return None


def _sums_bytes(node: Node) -> bool:
    is_pool = isinstance(node.operation, Reduce | Window) and node.output.dtype == "int32"
    return is_integer_matmul(node) or (is_pool and node.inputs[0].dtype in BYTES)


def _combined(first: _Linear, second: _Linear, function: str) -> _Linear | None:
    """Add or subtract two forms, unless both are int32 sums, of which one would be stored."""
    if second.bounds or len(first.terms + second.terms) > 2:
        return None
    if not (first.is_of_bytes or second.is_of_bytes):
        return None
    if function == "sub":
        second = second.scaled("mul", second.shift.constant(-1))
    terms, length = first.terms + second.terms, max(first.length, second.length)
    return replace(first, terms=terms, shift=first.shift + second.shift, length=length)


def _quantized(form: _Linear, scale: Expr, zero: Expr, dtype: str) -> Expr:
    """Quantize a form. Rounding keeps the order of numbers, so its bounds are quantized too."""
    steps = form.scaled("div", scale.cast("float32"))
    if divisor := _divisor_of_ties(steps, scale, zero):
        multiples = _snapped(steps, divisor) if divisor > 1 else steps
        exact = multiples.computed("float32")
        codes = rescaled(QUANTIZE, dtype, exact, exact.constant(divisor), zero)
    else:
        codes = replace(steps, shift=steps.shift + zero.cast("float32")).computed(dtype)
    for function, bound in form.bounds:
        limit = rescaled(QUANTIZE, dtype, bound, scale, zero)
        if number_in(limit) != (np.iinfo(dtype).min if function == "max" else np.iinfo(dtype).max):
            codes = codes.map(function, limit)
    return codes


def _divisor_of_ties(steps: _Linear, scale: Expr, zero: Expr) -> int | None:
    """Return a divisor for a separate rounding step, if one step would round ties the wrong way.

    Ties go to the even number before the zero point is added, so an odd one cannot join the shift.
    And a sixth of a sum is exactly a half only if it is divided out. Ties are common only where
    the factors are such simple fractions.
    """
    with suppress(FileNotFoundError):
        if not all(factor.value.is_constant for _, factor in steps.terms):
            return None
        factors = np.concatenate([factor.value.elements().ravel() for _, factor in steps.terms])
        if not np.isfinite(factors).all():
            return None
        if _has_few_bits(factors):
            if not (steps.shift.value.is_constant and zero.value.is_constant):
                return 1
            numbers = np.append(factors, steps.shift.value.elements())
            has_fractions = np.abs(numbers - np.rint(numbers)).max() > _NEGLIGIBLE_STEPS
            return 1 if has_fractions and (zero.value.elements() % 2).any() else None
        divisor = round(1 / max(float(np.abs(factors).max()), 2.0**-24))
        is_mean = divisor % 2 == 0 and np.allclose(factors * divisor, 1, rtol=3e-7, atol=0)
        if is_mean and scale.value.is_constant and _has_few_bits(scale.value.elements()):
            return divisor
    return None


def _has_few_bits(numbers: Array) -> bool:
    """Return whether all the numbers are a byte times a power of two."""
    return not (np.frexp(numbers)[0] * 256 % 1).any()


def _snapped(steps: _Linear, divisor: int) -> _Linear:
    """Multiply a mean by its divisor, and remove what rounding the reciprocal left in its shift."""
    terms = tuple((codes, factor.constant(1)) for codes, factor in steps.terms)
    shift = steps.shift * divisor
    whole = shift.map("round")
    is_whole = (shift - whole).map("abs") < whole.map("abs") * 1e-6
    return replace(steps, terms=terms, shift=whole.where(is_whole, shift))


def _is_identity(factor: Expr, shift: Expr) -> bool:
    offset = number_in(shift)
    return number_in(factor) == 1 and offset is not None and abs(offset) < _NEGLIGIBLE_STEPS
