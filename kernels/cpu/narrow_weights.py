"""Finds the float32 weights that 16 bits hold exactly, as most published decoders' are."""

from __future__ import annotations

import numpy as np

from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import Graph, Node, Value
from aoe.kernels.ir.primitives import MatMul, NarrowMatMul
from aoe.kernels.ir.sizes import bounds

MOST_NARROW_ROWS = 32
"""A product of more rows does not wait for its weights."""

_LEAST_WEIGHTS = 1 << 16
_PATIENCE = 4
"""So many weights in a row that need all their bits end the search, since each must be read."""
_CHUNK = 1 << 16


def mark_narrow_weights(graph: Graph) -> Graph:
    """Mark each matmul that may have few rows, and whose weights lose nothing in 16 bits."""
    misses = 0

    def mark(new: Graph, node: Node) -> Value | None:
        nonlocal misses
        if type(matmul := node.operation) is not MatMul or misses >= _PATIENCE:
            return None
        b, rows = node.inputs[1], node.output.size // node.output.shape[-1]
        if not b.is_constant or b.dtype != "float32" or b.size < _LEAST_WEIGHTS:
            return None
        if bounds(rows)[0] > MOST_NARROW_ROWS:
            return None
        try:
            dtype = _narrow_type_of(b.elements())
        except FileNotFoundError:
            dtype = None  # Only tuning goes on without the weights.
        misses = 0 if dtype else misses + 1
        if not dtype:
            return None
        marked = NarrowMatMul(matmul.transpose_a, matmul.transpose_b, dtype)
        return new.add(marked, node.inputs, node.output.dtype)

    return graph.rewritten(mark)


def _narrow_type_of(weights: Array) -> str | None:
    flat = weights.ravel("K")
    chunks = [flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK)]
    if not any(np.bitwise_or.reduce(chunk.view("uint32")) & 0xFFFF for chunk in chunks):
        return "bfloat16"
    with np.errstate(over="ignore"):
        return "float16" if all((x.astype("float16") == x).all() for x in chunks) else None
