"""Folds per-channel scales and shifts, such as batch norm, into the Conv or MatMul before them.

A compile folds here, on primitives, because these constants are lazy: a layer's weights are read
only if its scale is far from 1. A batch norm's statistics are weights too, and are not read.
The rules of `aoe optimize` fold ONNX nodes, with the same `compose_affine`.
"""

import operator
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

import numpy as np

from aoe.kernels.ir.elementwise import LARGEST_HALF, SMALLEST_NORMAL_HALF
from aoe.kernels.ir.formats import Array, is_float
from aoe.kernels.ir.graph import Graph, Node, Value
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.primitives import Conv, Map, MatMul
from aoe.kernels.ir.rounding import values_before_rounding

_LONGEST_CHAIN = 32
"""The most steps that are folded into one layer."""
_SHORT = 8
"""The graph has computed such short constants already, so to look at one reads nothing."""
_MILD_SCALE = 16
"""A scale within this factor of 1 is taken to leave the weights in float16's range."""
_OPERATORS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}

Vector = TypeVar("Vector", Array, Expr)


def compose_affine(
    scale: Vector, shift: Vector, steps: Iterable[tuple[str, Vector]]
) -> tuple[Vector, Vector]:
    """Return the scale and shift of `x * scale + shift` followed by `steps`.

    A step is "add", "sub", "mul" or "div", with its right operand.
    """
    for function, operand in steps:
        shift = _OPERATORS[function](shift, operand)
        if function in ("mul", "div"):
            scale = _OPERATORS[function](scale, operand)
    return scale, shift


def suits_float16(weights: Array) -> bool:
    """Return whether float16 holds the largest of some weights with all its digits."""
    largest = float(np.abs(weights).max(initial=0))
    return largest == 0 or SMALLEST_NORMAL_HALF <= largest <= LARGEST_HALF


def fold_affine_maps(graph: Graph) -> Graph:
    """Rewrite (conv(x, w) + b) * s + t as conv(x, w * s) + (b * s + t), and a MatMul likewise."""
    readers, outputs = graph.readers(), set(graph.outputs.values())
    sensitive = values_before_rounding(graph)
    chains: dict[Value, tuple[Node, list[Node]]] = {}

    def fold(rewritten: Graph, node: Node) -> Value | None:
        if isinstance(node.operation, Conv | MatMul) and _has_float_weights(node):
            maps = _affine_chain(node, readers, outputs)
            is_idle = [step.operation for step in maps] in ([], [Map("add")])
            if not is_idle and not any(_must_stay(step, sensitive) for step in maps):
                chains[maps[-1].output] = node, maps
        return _folded(rewritten, *chains[node.output]) if node.output in chains else None

    return graph.rewritten(fold)


def _must_stay(step: Node, sensitive: Container[Value]) -> bool:
    """Return whether a step scales sums that may be exact, and whose result is then rounded.

    A ninth of each weight does not sum to a ninth of the sum, and a Floor would show it.
    """
    by_scalar = step.operation == Map("mul") and any(value.size == 1 for value in step.inputs)
    return step.output in sensitive and (by_scalar or step.operation == Map("div"))


def _has_float_weights(layer: Node) -> bool:
    weights = layer.inputs[1]
    return weights.is_constant and is_float(weights.dtype) and not weights.blocks


def _affine_chain(
    layer: Node, readers: Mapping[Value, list[Node]], outputs: Container[Value]
) -> list[Node]:
    value = layer.output
    maps: list[Node] = []
    channels = 1 if isinstance(layer.operation, Conv) else value.rank - 1
    while value not in outputs and len(readers[value]) == 1 and len(maps) < _LONGEST_CHAIN:
        [reader] = readers[value]
        if not _is_affine(reader, value, channels):
            break
        maps.append(reader)
        value = reader.output
    return maps


def _is_affine(node: Node, value: Value, channels: int) -> bool:
    if node.operation in (Map("sub"), Map("div")):
        other = node.inputs[1]
    elif node.operation in (Map("add"), Map("mul")):
        other = node.inputs[1 if node.inputs[0] is value else 0]
    else:
        return False
    per_channel = other.is_constant and other.size == other.shape[channels]
    return per_channel and node.output.shape == value.shape


def _folded(graph: Graph, layer: Node, maps: list[Node]) -> Value | None:
    graph.origins = tuple(origin for node in (layer, *maps) for origin in node.origins)
    operation = layer.operation
    assert isinstance(operation, Conv | MatMul)
    x, weights = layer.inputs[0], Expr(graph, layer.inputs[1]).cast("float32")
    steps = []
    for node in maps:
        assert isinstance(node.operation, Map)
        operand = Expr(graph, next(v for v in node.inputs if v.is_constant)).cast("float32")
        steps.append((node.operation.function, operand))
    scale, shift = compose_affine(weights.constant(1), weights.constant(0), steps)
    kept_out = 1.0
    if scale.rank:
        weights = weights * scale.along(_output_axis(operation, weights.rank), weights.rank)
        if scale.value.size <= _SHORT or not all(map(_is_batch_norm_or_shift, maps)):
            kept_out = _factor_to_keep_out(weights, scale)
    if not np.isfinite(kept_out):
        return None
    if kept_out != 1:
        weights = weights / kept_out
    result = Expr(graph, graph.add(operation, [x, weights.value], layer.output.dtype))
    if kept_out != 1:
        result = result * kept_out
    is_shifted = any(node.operation in (Map("add"), Map("sub")) for node in maps)
    return (result + shift if is_shifted else result).value


def _is_batch_norm_or_shift(step: Node) -> bool:
    is_shift = step.operation in (Map("add"), Map("sub"))
    return is_shift or step.origins[0].type == "BatchNormalization"


def _factor_to_keep_out(folded: Expr, scale: Expr) -> float:
    """Return the power of two by which folded weights are beyond float16's range, or else 1."""
    with suppress(FileNotFoundError), np.errstate(all="ignore"):
        if 1 / _MILD_SCALE <= np.abs(scale.value.elements()).max() <= _MILD_SCALE:
            return 1
        if not suits_float16(weights := folded.value.elements()):
            return float(np.exp2(np.floor(np.log2(np.abs(weights).max()))))
    return 1


def _output_axis(operation: Conv | MatMul, rank: int) -> int:
    """Return the axis of the weights that runs over the result's channels."""
    if isinstance(operation, Conv):
        return 0
    return rank - 2 if operation.transpose_b else rank - 1
