"""Lowers the normalisation layers. Statistics are taken in float32 at least."""

from collections.abc import Callable, Sequence
from math import sqrt

from aoe.frontend.importer.registry import lowers
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.primitives import Slide
from aoe.kernels.ir.sizes import is_open


def per_channel(vector: Expr, x: Expr) -> Expr:
    """Return a vector of one number for each channel, cast and shaped to broadcast with `x`."""
    if x.rank > 1 and vector.rank == 1 and is_open(x.shape[1], *vector.shape):
        x.graph.assume_equal(x.shape[1], vector.shape[0])
    elif x.rank < 2 or vector.shape != x.shape[1:2]:
        raise ShapeError(f"{list(vector.shape)} is not one number per channel of {list(x.shape)}")
    return vector.cast(x.dtype).along(1, x.rank)


def _standardised(x: Expr, axes: Sequence[int], epsilon: float) -> tuple[Expr, Expr, Expr]:
    """Return `x` standardised over `axes`, its mean, and its reciprocal standard deviation."""
    wide = x.widened()
    mean = wide.mean(axes)
    centred = wide - mean
    deviation = ((centred * centred).mean(axes) + epsilon).map("sqrt")
    return (centred / deviation).cast(x.dtype), mean, deviation.map("reciprocal")


@lowers("BatchNormalization", ignoring=("momentum",))
def batch_normalization(
    x: Expr,
    gamma: Expr,
    beta: Expr,
    mean: Expr,
    variance: Expr,
    *,
    output_count: int,
    epsilon: float = 1e-5,
    spatial: int = 1,
    training_mode: int = 0,
) -> Expr:
    if training_mode or output_count > 1 or not spatial:
        raise UnsupportedError("it does not use fixed statistics for each channel")
    gamma, beta, mean, variance = map(Expr.widened, (gamma, beta, mean, variance))
    scale = gamma / (variance + epsilon).map("sqrt")
    return x * per_channel(scale, x) + per_channel(beta - mean * scale, x)


@lowers("LayerNormalization", ignoring=("stash_type",))
def layer_normalization(
    x: Expr, scale: Expr, bias: Expr | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Expr]:
    standard, *statistics = _standardised(x, range(x.axis(axis), x.rank), epsilon)
    result = standard * scale if bias is None else standard * scale + bias
    return [result, *(each.cast("float32") for each in statistics)]


@lowers("RMSNormalization", ignoring=("stash_type",))
def rms_normalization(x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5) -> Expr:
    wide = x.widened()
    root = ((wide * wide).mean(range(x.axis(axis), x.rank)) + epsilon).map("sqrt")
    return (wide / root).cast(scale.dtype) * scale


@lowers("InstanceNormalization")
def instance_normalization(x: Expr, scale: Expr, bias: Expr, *, epsilon: float = 1e-5) -> Expr:
    standard, _, _ = _standardised(x, range(2, x.rank), epsilon)
    return standard * per_channel(scale, x) + per_channel(bias, x)


@lowers("GroupNormalization", since=21, ignoring=("stash_type",))
def group_normalization(
    x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float = 1e-5
) -> Expr:
    if num_groups < 1 or x.shape[x.axis(1)] % num_groups:
        raise ShapeError(f"the channels of {list(x.shape)} cannot form {num_groups} groups")
    standard, _, _ = _standardised(x.reshape([x.shape[0], num_groups, -1]), [2], epsilon)
    return standard.reshape(x.shape) * per_channel(scale, x) + per_channel(bias, x)


@lowers("GroupNormalization")
def group_normalization_by_group(
    x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float = 1e-5
) -> Expr:
    """Lower the form before opset 21, in which scale and bias have one number for each group."""
    if num_groups < 1 or x.shape[x.axis(1)] % num_groups:
        raise ShapeError(f"the channels of {list(x.shape)} cannot form {num_groups} groups")
    groups = x.reshape([x.shape[0], num_groups, -1])
    return instance_normalization(groups, scale, bias, epsilon=epsilon).reshape(x.shape)


def lp_norm(x: Expr, p: int, total: Callable[[Expr], Expr]) -> Expr:
    """Return the Lp norm, computed in float32 at least. `total` sums the powers."""
    if p < 1:
        raise ShapeError(f"p is {p}, and must be at least 1")
    wide = x.widened()
    if p == 1:
        return total(wide.map("abs"))
    if p == 2:
        return total(wide * wide).map("sqrt")
    return total(wide.map("abs").map("pow", p)).map("pow", 1 / p)


@lowers("LpNormalization")
def lp_normalization(x: Expr, *, axis: int = -1, p: int = 2) -> Expr:
    norm = lp_norm(x, p, lambda powers: powers.reduce("sum", [axis]))
    return (x.widened() / norm.constant(1).where(norm.map("equal", 0), norm)).cast(x.dtype)


@lowers("LRN")
def local_response_normalization(
    x: Expr, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Expr:
    slides = [Slide()] * x.rank
    slides[x.axis(1)] = Slide(size, before=(size - 1) // 2, after=size // 2)
    wide = x.widened()
    scaled = wide * sqrt(alpha / size)  # Before squaring, which could overflow fp16.
    return (wide * ((scaled * scaled).window("sum", slides) + bias).map("pow", -beta)).cast(x.dtype)
