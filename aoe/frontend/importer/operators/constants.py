"""Lowers the operators whose result is a constant once shapes are known."""

from collections.abc import Sequence
from math import ceil, prod
from typing import Any, cast

import numpy as np

from aoe.frontend.importer.registry import extent, extents, lowers
from aoe.kernels.errors import OpenSizeError, ShapeError
from aoe.kernels.ir.graph import Graph, constant
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.size_arithmetic import Ratio
from aoe.kernels.ir.sizes import is_open, largest


@lowers("Constant")
def literal(
    *,
    graph: Graph,
    value: Expr | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
) -> Expr:
    if value is not None:
        return value
    if value_int is not None or value_ints is not None:
        return Expr(graph, constant(value_ints if value_int is None else value_int, "int64"))
    return Expr(graph, constant(value_floats if value_float is None else value_float, "float32"))


@lowers("ConstantOfShape")
def constant_of_shape(shape: Expr, *, value: Expr | None = None) -> Expr:
    fill = shape.constant(0, "float32") if value is None else value.reshape([])
    sizes = tuple(extents(shape))
    if is_open(*sizes) or prod(sizes) > fill.graph.fold_limit:
        for size in sizes:
            fill.graph.assume_at_most(0, size)
        return fill.broadcast(sizes)
    return fill.deferred(sizes, lambda: np.full(sizes, fill.value.elements()))


@lowers("Shape")
def shape_of(x: Expr, *, start: int = 0, end: int | None = None) -> Expr:
    return x.constant(x.shape[start:end], "int64")


@lowers("Size")
def size_of(x: Expr) -> Expr:
    return x.constant(x.value.size, "int64")


def _whole(bound: Any) -> int:
    if not is_open(bound) and bound % 1:
        raise OpenSizeError("it counts in fractions up to an open size")
    return cast(int, bound) if is_open(bound) else int(bound)


def _bound(x: Expr) -> Any:
    """Return a range's start, limit or step. Exporters cast a length to count in floats."""
    match None if x.value.sizes is None else x.value.sizes.ravel().tolist():
        case [Ratio(_, 1) as length]:
            return length.whole(x.graph)
    return extent(x)


@lowers("Range", ignoring=("stash_type",))
def number_range(start: Expr, limit: Expr, delta: Expr) -> Expr:
    first, last, step = map(_bound, (start, limit, delta))
    if step == 0:
        raise ShapeError("its step is 0")
    if is_open(first, last, step):
        first, last, stride = map(_whole, (first, last, step))
        count = largest((last - first + stride - (1 if stride > 0 else -1)) // int(stride), 0)
        if stride == 1:
            return start.counting(count, start.dtype, first)
        return start.counting(count, start.dtype) * stride + first
    count = max(ceil((last - first) / step), 0)
    return start.deferred((count,), lambda: first + np.arange(count) * step)
