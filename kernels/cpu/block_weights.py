"""Keeps weights of a few bits as they are, since a product of few rows only waits for them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from aoe.kernels.ir.block_weights import zero_points
from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.formats import Array, Shape
from aoe.kernels.ir.graph import Blocks, Graph, Node, Value
from aoe.kernels.ir.primitives import BLOCK_COLUMNS, BlockMatMul, MatMul


def keep_block_weights(graph: Graph) -> Graph:
    """Replace each matmul by dequantized blocks with one that reads the blocks themselves."""
    laid_out: dict[Blocks, list[Value]] = {}

    def keep(new: Graph, node: Node) -> Value | None:
        if type(matmul := node.operation) is not MatMul or matmul.transpose_b:
            return None
        a, b = node.inputs
        if not (blocks := b.blocks) or node.output.dtype not in ("float16", "float32"):
            return None
        operands = laid_out.setdefault(blocks, _operands_of(blocks))
        product = BlockMatMul(matmul.transpose_a, bits=blocks.bits, columns=b.shape[-1])
        return new.add(product, [a, *operands], node.output.dtype)

    return graph.rewritten(keep)


def _operands_of(blocks: Blocks) -> list[Value]:
    """Return the codes, the scales and any zero points, as `BlockMatMul` takes them."""
    columns, count, block_bytes = blocks.codes.shape

    def grouped(load: Callable[[], Array], shape: Shape, dtype: str) -> Value:
        groups = ceil_div(columns, BLOCK_COLUMNS)

        def elements() -> Array:
            padded = np.zeros((groups * BLOCK_COLUMNS, *shape), dtype)
            padded[:columns] = load().reshape(columns, *shape)
            in_groups = padded.reshape(groups, BLOCK_COLUMNS, *shape)
            return np.ascontiguousarray(np.moveaxis(in_groups, 1, -1))

        return Value((groups, *shape, BLOCK_COLUMNS), dtype, load=elements)

    def words() -> Array:
        return np.ascontiguousarray(blocks.codes.elements()).view("uint32")

    operands = [
        grouped(words, (count, block_bytes // 4), "uint32"),
        grouped(blocks.scales.elements, (count,), "float32"),
    ]
    if zeros := blocks.zeros:
        operands.append(
            grouped(
                lambda: zero_points(zeros.elements(), columns, count, blocks.bits),
                (count,),
                "uint8" if zeros.dtype == "uint8" else "float32",
            )
        )
    return operands
