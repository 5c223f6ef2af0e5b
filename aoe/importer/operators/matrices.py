"""Matrix products."""

from aoe.importer.registry import lowers
from aoe.kernels.errors import ShapeError
from aoe.kernels.language import Expr


@lowers("MatMul")
def matmul(a: Expr, b: Expr) -> Expr:
    if min(a.rank, b.rank) == 0:
        raise ShapeError("an operand is a scalar")
    product = a.matmul(b.along(0, 2) if b.rank == 1 else b)
    *batch, rows, columns = product.shape
    return product.reshape(batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))


@lowers("Gemm")
def gemm(
    a: Expr,
    b: Expr,
    bias: Expr | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    if not a.rank == b.rank == 2:
        raise ShapeError(f"operands {list(a.shape)} and {list(b.shape)} are not both matrices")
    product = _scaled(a.matmul(b, transpose_a=bool(transA), transpose_b=bool(transB)), alpha)
    if bias is None or beta == 0:
        return product
    result = product + _scaled(bias, beta)
    if result.shape != product.shape:
        raise ShapeError(f"bias {list(bias.shape)} does not fit the result {list(product.shape)}")
    return result


def _scaled(x: Expr, factor: float) -> Expr:
    return x if factor == 1 else x * factor
