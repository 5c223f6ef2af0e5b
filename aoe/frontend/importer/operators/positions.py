"""Lowers arg-reductions, one-hot encodings and cumulative sums and products along one axis."""

from collections.abc import Callable

import numpy as np

from aoe.frontend.importer.registry import lowers, number
from aoe.frontend.importer.tensors import dtype_name
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.formats import is_float
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.sizes import is_open


def _arg_extreme(reducer: str, x: Expr, axis: int, *, last: bool = False) -> Expr:
    """Return the index of the largest or smallest element. As in numpy, NaN wins."""
    extent = x.shape[axis]
    if extent == 0:
        raise UnsupportedError("a tensor has no elements")
    # The extreme comes first, so that the comparison is made in the type it was rounded to.
    hits = x.reduce(reducer, [axis]).map("equal", x)
    if is_float(x.dtype):
        hits = hits.map("or", x.map("equal", x).map("not"))
    x.graph.assume_at_most(1, extent)
    places = x.positions(axis, "int32" if is_open(extent) or extent < 2**31 else "int64")
    return places.where(hits, 0 if last else extent - 1).reduce("max" if last else "min", [axis])


def _arg_reduction(reducer: str) -> Callable[..., Expr]:
    def lowering(x: Expr, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Expr:
        axis = x.axis(axis)
        places = _arg_extreme(reducer, x, axis, last=bool(select_last_index)).cast("int64")
        return places if keepdims else places.reshape(x.shape[:axis] + x.shape[axis + 1 :])

    return lowering


lowers("ArgMax")(_arg_reduction("max"))
lowers("ArgMin")(_arg_reduction("min"))


@lowers("Hardmax", since=13)
def hardmax(x: Expr, *, axis: int = -1) -> Expr:
    places = _arg_extreme("max", x, x.axis(axis))
    return places.map("equal", x.positions(axis, places.dtype)).cast(x.dtype)


@lowers("Hardmax")
def hardmax_of_rows(x: Expr, *, axis: int = 1) -> Expr:
    """Lower the form before opset 13, which spans every axis from `axis` on."""
    return hardmax(x.reshape([*x.shape[: x.axis(axis)], -1])).reshape(x.shape)


@lowers("OneHot")
def one_hot(indices: Expr, depth: Expr, values: Expr, *, axis: int = -1) -> Expr:
    classes, rank = int(number(depth)), indices.rank + 1
    if classes < 1 or values.shape != (2,) or not -rank <= axis < rank:
        raise ShapeError("it needs a positive depth, two values, and an axis of its result")
    axis %= rank
    places = indices.reshape([*indices.shape[:axis], 1, *indices.shape[axis:]]).cast("int64")
    every = places.deferred((classes,), lambda: np.arange(classes)).along(axis, rank)
    off, on = values.unstack(0)
    return on.where((places + classes).where(places < 0, places).map("equal", every), off)


def _cumulative(function: str, neutral: int) -> Callable[..., Expr]:
    def lowering(x: Expr, axis: Expr, *, exclusive: int = 0, reverse: int = 0) -> Expr:
        """Lower a prefix scan. Each round doubles the elements that every position covers."""
        along = x.axis(number(axis))
        extent = x.shape[along]
        if is_open(extent) and not is_float(x.dtype):
            # The rounds below cannot be counted, so each position reduces all that it covers.
            rows = x.reshape([*x.shape[:along], 1, *x.shape[along:]])
            own, others = (x.counting(extent).along(a, rows.rank) for a in (along, along + 1))
            low, high = (own, others) if reverse else (others, own)
            covered = rows.where(low.map("less" if exclusive else "less_equal", high), neutral)
            return covered.reduce("sum" if function == "add" else "prod", [along + 1]).reshape(
                x.shape
            )

        def shifted(y: Expr, distance: int) -> Expr:
            ahead = [distance if a == along else 0 for a in range(x.rank)]
            behind = [-amount for amount in ahead]
            return y.pad(behind, ahead, neutral) if reverse else y.pad(ahead, behind, neutral)

        total = shifted(x.widened(), 1) if exclusive else x.widened()
        for round_ in range(max(int(extent) - 1, 0).bit_length()):
            total = shifted(total, 2**round_).map(function, total)
        return total.cast(x.dtype)

    return lowering


lowers("CumSum")(_cumulative("add", 0))
lowers("CumProd")(_cumulative("mul", 1))


@lowers("EyeLike")
def eye_like(x: Expr, *, k: int = 0, dtype: int | None = None) -> Expr:
    if x.rank != 2:
        raise ShapeError(f"{list(x.shape)} is not a matrix")
    rows, columns = x.shape
    if is_open(rows, columns):
        ones = (x.positions(0) + k).map("equal", x.positions(1))
        return ones.cast(dtype_name(dtype) if dtype else x.dtype)
    return x.deferred(
        x.shape, lambda: np.eye(rows, columns, k), dtype_name(dtype) if dtype else None
    )
