"""Lowers the convolutions, matmuls and GELUs into which ONNX Runtime fuses their neighbours."""

from collections.abc import Mapping, Sequence

from aoe.frontend.importer.operators.activations import gelu, swish
from aoe.frontend.importer.operators.contrib.checks import (
    Floats,
    lowers_checked,
    plus,
    require_shape,
)
from aoe.frontend.importer.operators.contrib.standard import standard
from aoe.frontend.importer.operators.matrices import gemm_of_matrices, matmul
from aoe.frontend.importer.operators.windows import conv
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.language import Expr

ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "HardSwish", "Softplus", "Softsign"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
"""The activations that can be fused, each with its parameters in order."""


def _activated(x: Expr, activation: str, parameters: Mapping[str, float]) -> Expr:
    if not activation and not parameters:
        return x
    if activation not in ACTIVATIONS or set(parameters) != set(ACTIVATIONS[activation]):
        raise UnsupportedError(
            f"activation {activation!r} with {list(parameters)} is not supported"
        )
    return standard(activation, x, **parameters)  # type: ignore[arg-type]


@lowers_checked("FusedConv")
def fused_conv(
    x: Floats,
    weights: Floats,
    bias: Floats | None = None,
    residual: Floats | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Expr:
    result = conv(
        x,
        weights,
        bias,
        kernel_shape=kernel_shape,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
        group=group,
    )
    require_shape("residual", residual, result.shape)
    names = ACTIVATIONS.get(activation, ())
    if len(names) != len(activation_params):
        raise UnsupportedError(
            f"activation {activation!r} with {len(activation_params)} parameters is not supported"
        )
    parameters = dict(zip(names, activation_params, strict=True))
    return _activated(plus(result, residual), activation, parameters)


@lowers_checked("FusedGemm")
def fused_gemm(
    a: Floats,
    b: Floats,
    bias: Floats | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Expr:
    result = gemm_of_matrices(a, b, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(result, activation, {n: x for n, x in given.items() if x is not None})


@lowers_checked("FusedMatMul")
def fused_matmul(
    a: Floats,
    b: Floats,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    if (transBatchA or transBatchB) and not a.rank == b.rank > 2:
        raise ShapeError(f"{list(a.shape)} and {list(b.shape)} have no batches to transpose alike")
    if (transA or transB) and min(a.rank, b.rank) < 2:
        raise UnsupportedError("it transposes, and an operand is a vector")
    product = matmul(_transposed(a, transBatchA, transA), _transposed(b, transBatchB, transB))
    return product if alpha == 1 else product * alpha


def _transposed(x: Expr, batch: int, matrix: int) -> Expr:
    """Move the first axis behind the batch's axes if `batch`, and swap the last two if `matrix`."""
    order = [*range(1, x.rank - 1), 0, x.rank - 1] if batch else list(range(x.rank))
    if matrix:
        order[-2:] = reversed(order[-2:])
    return x.transpose(order)


@lowers_checked("Gelu")
def exact_gelu(x: Floats) -> Expr:
    return gelu(x)


@lowers_checked("BiasGelu")
def bias_gelu(x: Floats, bias: Floats) -> Expr:
    require_shape("bias", bias, x.shape[-1:])
    return gelu(x + bias)


@lowers_checked("FastGelu")
def fast_gelu(x: Floats, bias: Floats | None = None) -> Expr:
    require_shape("bias", bias, x.shape[-1:])
    return gelu(plus(x, bias), approximate="tanh")


@lowers_checked("QuickGelu")
def quick_gelu(x: Floats, *, alpha: float = 1.702) -> Expr:
    return swish(x, alpha=alpha)
