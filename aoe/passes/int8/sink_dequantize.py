"""Moves each dequantization as late as it can go: past moves, pools, convolutions and matmuls."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from aoe.kernels.ir.graph import Graph, Node, Value
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.primitives import (
    Concat,
    Conv,
    Gather,
    Map,
    MatMul,
    Pad,
    Primitive,
    Reduce,
    Reshape,
    Slice,
    Slide,
    Transpose,
    Window,
)
from aoe.kernels.ir.quantized import (
    BYTES,
    DEQUANTIZE,
    as_in_result,
    integer_matmul,
    is_positive,
    is_zero,
    number_in,
    summed_axes,
)
from aoe.kernels.ir.sizes import surely_at_most

_MAX_POOLED = np.iinfo("int32").max // 255
_MAX_SUMMED_PRODUCTS = _MAX_POOLED // 255


class _Quantized(NamedTuple):
    """The operands of a dequantization."""

    codes: Expr
    scale: Expr
    zero: Expr

    def varies_along(self, axis: int) -> bool:
        return any(each.shape[axis] not in (0, 1) for each in (self.scale, self.zero))

    @property
    def varying_axes(self) -> list[int]:
        return list(filter(self.varies_along, range(self.codes.rank)))


def sink_dequantize(graph: Graph) -> Graph:
    """Rewrite f(dequantize(q)) as dequantize(f(q)), then fold the weights that remain floats."""
    sources: dict[Value, list[Value]] = {}

    def sink(rewritten: Graph, node: Node) -> Value | None:
        if node.operation == DEQUANTIZE and node.inputs[0].dtype in BYTES:
            sources[node.output] = node.inputs
        if not node.inputs or node.inputs[0] not in sources:
            return None
        operands = [
            _Quantized(*(Expr(rewritten, each) for each in sources[value]))
            for value in node.inputs
            if value in sources
        ]
        if (result := _on_integers(node, operands)) is None:
            return None
        # Not `Graph.add`, which would fold weights that a Conv or MatMul may yet take as bytes.
        inputs = [each.with_rank(node.output.rank).value for each in result]
        output = Value(node.output.shape, node.output.dtype)
        rewritten.nodes.append(Node(DEQUANTIZE, inputs, [output], node.origins))
        if result.codes.dtype in BYTES:
            sources[output] = inputs
        return output

    return graph.rewritten(sink).rewritten(_folded)


def _folded(graph: Graph, node: Node) -> Value | None:
    if isinstance(node.operation, Primitive) and all(value.is_constant for value in node.inputs):
        return graph.add(node.operation, node.inputs, node.output.dtype)
    return None


def _on_integers(node: Node, operands: list[_Quantized]) -> _Quantized | None:
    """Apply a node to its operands' integers, or return None if it needs their floats."""
    x, operation = operands[0], node.operation
    graph, is_uniform = x.codes.graph, not x.varying_axes

    def applied(primitive: Primitive, to: Expr, *others: Value) -> Expr:
        return Expr(graph, graph.add(primitive, [to.value, *others], to.dtype))

    match operation:
        case Conv() | MatMul() if len(operands) == 2:
            return _multiplied(operation, *operands)
        case Concat(axis) if len(operands) == len(node.inputs):
            return _concatenated(operands, axis)
        case Reshape(shape):
            return _reshaped(x, shape)
        case Transpose(permutation):
            return _Quantized(*(each.transpose(permutation) for each in x))
        case Slice(starts, steps, shape) if all(
            (starts[axis], steps[axis], shape[axis]) == (0, 1, x.codes.shape[axis])
            for axis in x.varying_axes
        ):
            return x._replace(codes=applied(operation, x.codes))
        case Gather(axis) if not x.varies_along(axis):
            return x._replace(codes=applied(operation, x.codes, node.inputs[1]))
        case Pad(before, after, 0) if is_uniform and (zero := number_in(x.zero)) is not None:
            return x._replace(codes=x.codes.pad(before, after, zero))
        case Window("max") if is_uniform and is_positive(x.scale):
            return x._replace(codes=applied(operation, x.codes))
        case Window("sum") | Reduce("sum") if is_uniform:
            return _pooled(x, operation)
        case Map("relu") if is_positive(x.scale):
            return x._replace(codes=x.codes.map("max", x.zero))
    return None


def _multiplied(operation: Conv | MatMul, a: _Quantized, b: _Quantized) -> _Quantized | None:
    """Multiply the integers, unless a scale changes within a sum or a sum could overflow."""
    a_axes, b_axes = summed_axes(operation, a.codes.rank)
    if any(map(a.varies_along, a_axes)) or any(map(b.varies_along, b_axes)):
        return None
    if isinstance(operation, Conv) and a.varying_axes:
        return None
    if not surely_at_most(prod(b.codes.shape[axis] for axis in b_axes), _MAX_SUMMED_PRODUCTS):
        return None
    sums = integer_matmul(operation, a.codes, a.zero, b.codes, b.zero)
    row, column = as_in_result(operation, a.scale.cast("float32"), b.scale.cast("float32"))
    return _Quantized(sums, column * row, sums.constant(0))


def _pooled(x: _Quantized, pool: Window | Reduce) -> _Quantized | None:
    """Sum the integers. A sum holds the zero point once for each term that is not padding."""
    graph, shape = x.codes.graph, x.codes.shape
    if isinstance(pool, Reduce):
        terms = prod(shape[axis] for axis in pool.axes)
    else:
        terms = prod(slide.size for slide in pool.slides)
    if not surely_at_most(terms, _MAX_POOLED):
        return None
    counts = x.codes.counting(1, "int32", terms).reshape([])
    if isinstance(pool, Window) and any(slide.before or slide.after for slide in pool.slides):
        plane = [1 if s == Slide() else size for s, size in zip(pool.slides, shape, strict=True)]
        counts = counts.constant(1).broadcast(plane).window("sum", pool.slides)
    sums = Expr(graph, graph.add(pool, [x.codes.value], "int32"))
    zero = sums.constant(0) if is_zero(x.zero) else x.zero.cast("int32") * counts
    return _Quantized(sums, x.scale, zero)


def _reshaped(x: _Quantized, shape: tuple[int, ...]) -> _Quantized | None:
    """Reshape the integers, if the one axis along which the scale varies comes through whole."""
    codes, before = x.codes.reshape(shape), x.codes.shape
    if not x.varying_axes:
        return _Quantized(codes, x.scale.reshape([]), x.zero.reshape([]))
    axis, *others = x.varying_axes
    for new, size in enumerate(shape):
        if not others and (size, prod(shape[:new])) == (before[axis], prod(before[:axis])):
            return _Quantized(codes, *(each.along(new, len(shape)) for each in x[1:]))
    return None


def _concatenated(parts: list[_Quantized], axis: int) -> _Quantized | None:
    """Concatenate the integers. Parts of unlike scales give each position its own scale."""
    first = parts[0]
    if any(
        part.codes.dtype != first.codes.dtype or set(part.varying_axes) - {axis} for part in parts
    ):
        return None

    def joined(pieces: list[Expr]) -> Expr:
        numbers = set(map(number_in, pieces))
        if len(numbers) == 1 and None not in numbers:
            return pieces[0]
        head, *rest = (
            piece.cast(pieces[0].dtype).reshape([-1]).broadcast([part.codes.shape[axis]])
            for piece, part in zip(pieces, parts, strict=True)
        )
        return head.concat(rest, 0).along(axis, first.codes.rank)

    codes = first.codes.concat([part.codes for part in parts[1:]], axis)
    return _Quantized(codes, joined([p.scale for p in parts]), joined([p.zero for p in parts]))
