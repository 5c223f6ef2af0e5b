"""Emulates float32 matmuls and convolutions on a cube that multiplies only 16-bit floats.

Each operand is scaled into range by a power of two, and split into a float16 and the float16 that
is left over. Three matmuls of those parts give about 21 bits of the 24.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import log

from aoe.kernels.ir.formats import HALF_TYPES
from aoe.kernels.ir.graph import Graph, Node, Value
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.primitives import Conv, MatMul
from aoe.kernels.ir.quantized import BYTES

_TOP_EXPONENT = 13


def split_float32_matmuls(graph: Graph, is_exact: Callable[[Node], bool]) -> Graph:
    """Replace each float32 matmul or convolution that must be exact by three in float16."""
    return graph.rewritten(lambda new, node: _split_matmul(new, node) if is_exact(node) else None)


def _split_matmul(graph: Graph, node: Node) -> Value | None:
    matmul = node.operation
    if not isinstance(matmul, Conv | MatMul):
        return None
    if {value.dtype for value in node.inputs} <= {*HALF_TYPES, *BYTES}:
        return None
    a, b = (Expr(graph, value).cast("float32") for value in node.inputs)
    if isinstance(matmul, Conv):
        a_scale, b_scale = _scale(a, range(1, a.rank)), _scale(b, range(1, b.rank))
        factors = a_scale, b_scale.along(1, b.rank)
    else:
        a_scale = _scale(a, [-2 if matmul.transpose_a else -1])
        b_scale = _scale(b, [-1 if matmul.transpose_b else -2])
        factors = a_scale.reshape([*a.shape[:-2], -1, 1]), b_scale.reshape([*b.shape[:-2], 1, -1])
    (a_high, a_low), (b_high, b_low) = _halves(a / a_scale), _halves(b / b_scale)

    def times(left: Expr, right: Expr) -> Expr:
        return Expr(graph, graph.add(matmul, [left.value, right.value], "float32"))

    small = times(a_low, b_high) + times(a_high, b_low)
    return ((times(a_high, b_high) + small) * factors[0] * factors[1]).cast(node.output.dtype).value


def _scale(x: Expr, axes: Iterable[int]) -> Expr:
    """Return the powers of two that bring the largest values along `axes` into float16's range."""
    largest = x.map("abs").reduce("max", axes).clip(1e-30, 1e38)
    exponent = (largest.map("log") / log(2)).map("ceil") - _TOP_EXPONENT
    return x.constant(2).map("pow", exponent)


def _halves(x: Expr) -> tuple[Expr, Expr]:
    """Split a float32 into the nearest float16 and the float16 that is left over."""
    high = x.cast("float16")
    return high, (x - high.cast("float32")).cast("float16")
