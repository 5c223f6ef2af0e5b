"""The steps that ONNX Runtime's attention operators share.

Queries, keys and values are [batch, heads, tokens, width]. Scores are
[batch, heads, queries, keys].
"""

from ml_dtypes import finfo

from aoe.frontend.importer.operators.contrib.checks import require_shape
from aoe.kernels.errors import ShapeError
from aoe.kernels.ir.language import Expr


def split_heads(x: Expr, heads: int) -> Expr:
    """Turn [batch, tokens, heads * width] into [batch, heads, tokens, width]."""
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise ShapeError(f"{list(x.shape)} does not split into {heads} heads")
    return x.reshape([*x.shape[:2], heads, x.shape[2] // heads]).transpose([0, 2, 1, 3])


def scores_of(queries: Expr, keys: Expr, scale: float) -> Expr:
    """Return the scaled products of queries and keys. A scale of 0 means 1 / sqrt(width)."""
    batch, _, _, width = queries.shape
    require_shape("key, in heads,", keys, [batch, None, None, width])
    products = _grouped_matmul(queries, keys.transpose([0, 1, 3, 2]))
    return products * (scale or width**-0.5)


def with_bias(scores: Expr, bias: Expr | None) -> Expr:
    batch, heads, *matrix = scores.shape
    require_shape(
        "attention_bias", bias, *((b, h, *matrix) for b in {batch, 1} for h in {heads, 1})
    )
    return scores + bias if bias else scores


def lowest(x: Expr) -> Expr:
    """Return the lowest number of a value's type, which as a score gives a key no weight."""
    return x.constant(finfo(x.dtype).min)


def weighted_values(weights: Expr, values: Expr) -> Expr:
    """Return each query's weighted sum of the values, as [batch, queries, heads * width]."""
    batch, heads, queries, keys = weights.shape
    require_shape("value, in heads,", values, [batch, None, keys, None])
    sums = _grouped_matmul(weights, values)
    return sums.transpose([0, 2, 1, 3]).reshape([batch, queries, heads * values.shape[3]])


def _grouped_matmul(a: Expr, b: Expr) -> Expr:
    """Multiply each group of `a`'s heads by one head of `b`, which is thus never repeated."""
    (batch, heads, rows, depth), groups = a.shape, b.shape[1]
    if heads % groups:
        raise ShapeError(f"{heads} heads cannot form {groups} groups")
    product = a.reshape([batch, groups, heads // groups * rows, depth]).matmul(b)
    return product.reshape([batch, heads, rows, b.shape[3]])
