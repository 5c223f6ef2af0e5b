"""Rewrites a graph's primitives into the forms that a processor computes fastest."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from math import prod

from aoe.kernels.cpu.block_weights import keep_block_weights
from aoe.kernels.cpu.instructions import InstructionSet
from aoe.kernels.cpu.narrow_weights import mark_narrow_weights
from aoe.kernels.cpu.upsampling import split_phases
from aoe.kernels.ir.graph import Graph, Node, Value
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.primitives import (
    Bfloat16Conv,
    Bfloat16MatMul,
    Conv,
    ExactConv,
    ExactMatMul,
    Map,
    MatMul,
    Primitive,
    Reshape,
    SevenBitMatMul,
    Slice,
)
from aoe.kernels.ir.quantized import is_integer_matmul, number_in
from aoe.kernels.ir.rounding import values_before_poles, values_before_rounding
from aoe.kernels.ir.sizes import surely_at_most

_FEW_ROWS = 4
_SEVEN_BITS = 64


def prepare(graph: Graph, instructions: InstructionSet, is_exact: Callable[[Node], bool]) -> Graph:
    """Apply the rewrites. Matmuls and convolutions that need not be exact use bfloat16."""
    graph = split_phases(graph)
    producers = {node.output: node for node in graph.nodes if node.outputs}
    graph = graph.rewritten(
        lambda new, node: (
            _expand_small_power(new, node) or _merge_shared_heads(new, node, producers)
        )
    )
    graph = keep_block_weights(graph)
    if instructions.favours_seven_bits:
        graph = graph.rewritten(_mark_seven_bit_weights)
    rounding = {
        node.origins for node in graph.nodes if _can_use_bfloat16(node) and not is_exact(node)
    }
    if rounding and not instructions.bfloat16_products:
        logging.getLogger("aoe").warning(
            "With %s there is no instruction for bfloat16, so multiplications stay in float32.",
            instructions.name,
        )
    elif rounding:
        graph = graph.rewritten(
            lambda new, node: _use_bfloat16(new, node) if node.origins in rounding else None
        )
    return mark_narrow_weights(_mark_exact_steps(graph))


def _mark_exact_steps(graph: Graph) -> Graph:
    """Keep shortcuts out of the results that are later rounded, or whose smallest values matter.

    x * (1 / x) can be below 1. Winograd's methods can miss a sum of whole numbers, or make a small
    sum of positive terms negative.
    """
    products = {node.output for node in graph.nodes if isinstance(node.operation, Conv | MatMul)}
    sensitive = values_before_rounding(graph) | (values_before_poles(graph) & products)

    def mark(new: Graph, node: Node) -> Value | None:
        if sensitive.isdisjoint(node.outputs) or not (exact := _exact_form(node)):
            return None
        return new.add(exact, node.inputs, node.output.dtype)

    return graph.rewritten(mark)


def _exact_form(node: Node) -> Primitive | None:
    if type(operation := node.operation) is Conv and node.inputs[1].is_constant:
        is_depthwise = node.inputs[1].shape[1] == 1 < node.inputs[0].shape[1]
        return None if is_depthwise else ExactConv(operation.slides, operation.group_outputs)
    if type(operation) is MatMul and node.inputs[1].is_constant:
        return ExactMatMul(operation.transpose_a, operation.transpose_b)
    return Map("exact_div") if operation == Map("div") else None


def _expand_small_power(graph: Graph, node: Node) -> Value | None:
    """Turn a square or a cube into multiplications, since libm's `pow` is not vectorised."""
    if node.operation != Map("pow") or node.inputs[0].dtype != node.output.dtype:
        return None
    x, exponent = (Expr(graph, value) for value in node.inputs)
    power = number_in(exponent)
    return (x * x).value if power == 2 else (x * x * x).value if power == 3 else None


def _merge_shared_heads(graph: Graph, node: Node, producers: Mapping[Value, Node]) -> Value | None:
    """Multiply all attention heads that share their keys at once, so that no keys are copied."""
    if not isinstance(node.operation, MatMul) or node.operation.transpose_a:
        return None
    a, b = node.inputs
    match producers.get(b):
        case Node(Reshape(), [repeated]) if repeated.shape[-2:] == b.shape[-2:]:
            pass
        case _:
            return None
    match producers.get(repeated):
        case Node(Slice(starts, steps), [keys]) if (
            set(starts) == {0} and a.shape[:-2] == b.shape[:-2]
        ):
            *batch, repeats, rows, columns = repeated.shape if repeated.rank > 3 else (0, 0, 0)
            repeating_steps = (*[1] * len(batch), 0, 1, 1)
            is_repeat = keys.shape == (*batch, 1, rows, columns) and steps == repeating_steps
        case _:
            return None
    # Longer queries gain little, and could no longer be chained with their softmax.
    if not is_repeat or not surely_at_most(a.shape[-2], _FEW_ROWS):
        return None
    queries = Expr(graph, a).reshape([prod(batch), repeats * a.shape[-2], a.shape[-1]])
    operands = [queries.value, Expr(graph, keys).reshape([prod(batch), rows, columns]).value]
    return (
        Expr(graph, graph.add(node.operation, operands, node.output.dtype))
        .reshape(node.output.shape)
        .value
    )


def _mark_seven_bit_weights(graph: Graph, node: Node) -> Value | None:
    """Mark a matmul whose weights have a reduced range, as quantizers give them for AVX2."""
    if not isinstance(matmul := node.operation, MatMul) or not is_integer_matmul(node):
        return None
    if (b := node.inputs[1]).dtype != "int8" or not b.is_constant:
        return None
    try:
        weights = b.elements()
    except FileNotFoundError:
        return None  # Only tuning goes on without the weights.
    if weights.min(initial=0) < -_SEVEN_BITS or weights.max(initial=0) > _SEVEN_BITS:
        return None
    marked = SevenBitMatMul(matmul.transpose_a, matmul.transpose_b)
    return graph.add(marked, node.inputs, node.output.dtype)


def _can_use_bfloat16(node: Node) -> bool:
    """Return whether a node can use the bfloat16 dot product.

    A depthwise convolution cannot, as it has no two channels to sum at once.
    """
    is_depthwise = isinstance(node.operation, Conv) and node.inputs[1].shape[1] == 1
    is_gemm = type(node.operation) in (Conv, MatMul) and not is_depthwise
    return is_gemm and node.output.dtype in ("float16", "float32")


def _use_bfloat16(graph: Graph, node: Node) -> Value | None:
    match node.operation:
        case Conv(slides, group_outputs) if _can_use_bfloat16(node):
            return graph.add(Bfloat16Conv(slides, group_outputs), node.inputs, node.output.dtype)
        case MatMul(transpose_a, transpose_b) if _can_use_bfloat16(node):
            return graph.add(
                Bfloat16MatMul(transpose_a, transpose_b), node.inputs, node.output.dtype
            )
    return None
