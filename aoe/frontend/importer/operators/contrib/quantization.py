"""Lowers ONNX Runtime's quantized operators.

Most are written as floats between a dequantization and a quantization, which is the form that the
int8 passes turn into arithmetic on bytes.
"""

from collections.abc import Callable, Sequence

from aoe.frontend.importer.operators.activations import leaky_relu
from aoe.frontend.importer.operators.contrib.checks import (
    Bytes,
    Floats,
    Indices,
    lowers_checked,
    plus,
    require_shape,
)
from aoe.frontend.importer.operators.contrib.standard import standard
from aoe.frontend.importer.operators.matrices import gemm_of_matrices, matmul
from aoe.frontend.importer.operators.quantization import (
    dequantize,
    matmul_of_integers,
    quantize,
    quantize_by_range,
)
from aoe.frontend.importer.operators.reductions import global_average_pool
from aoe.frontend.importer.operators.windows import average_pool
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.block_weights import block_weights
from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import Blocks
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.quantized import BYTES


def _require_scalars(*parameters: Expr | None) -> None:
    for each in parameters:
        require_shape("scale or zero point", each, [], [1])


def _floats(codes: Expr, scale: Expr, zero: Expr | None) -> Expr:
    """Dequantize a tensor that has one scale."""
    _require_scalars(scale, zero)
    return dequantize(codes, scale, zero)


def _codes(x: Expr, scale: Expr, zero: Expr | None, like: Expr) -> Expr:
    """Quantize a result with one scale. With no zero point, it has the type of `like`."""
    _require_scalars(scale, zero)
    return quantize(x, scale, zero or like.constant(0))


@lowers_checked("QuantizeLinear")
def quantize_linear(x: Floats, scale: Floats, zero: Expr | None = None, *, axis: int = 1) -> Expr:
    return quantize(x, scale, zero, axis=axis)


@lowers_checked("DequantizeLinear")
def dequantize_linear(q: Expr, scale: Floats, zero: Expr | None = None, *, axis: int = 1) -> Expr:
    if q.dtype not in (*BYTES, "int16", "uint16", "int32") or (zero and zero.dtype != q.dtype):
        raise UnsupportedError("its input and zero point are not integers of one type")
    return dequantize(q, scale, zero, axis=axis)


def _binary(function: str) -> Callable[..., Expr]:
    def lowering(
        a: Bytes,
        a_scale: Floats,
        a_zero: Bytes | None,
        b: Bytes,
        b_scale: Floats,
        b_zero: Bytes | None,
        scale: Floats,
        zero: Bytes | None = None,
    ) -> Expr:
        result = _floats(a, a_scale, a_zero).map(function, _floats(b, b_scale, b_zero))
        return _codes(result, scale, zero, a)

    return lowering


lowers_checked("QLinearAdd")(_binary("add"))
lowers_checked("QLinearMul")(_binary("mul"))


@lowers_checked("QLinearSigmoid")
def quantized_sigmoid(
    x: Bytes, x_scale: Floats, x_zero: Bytes | None, scale: Floats, zero: Bytes | None = None
) -> Expr:
    return _codes(_floats(x, x_scale, x_zero).map("sigmoid"), scale, zero, x)


@lowers_checked("QLinearLeakyRelu")
def quantized_leaky_relu(
    x: Bytes,
    x_scale: Floats,
    x_zero: Bytes | None,
    scale: Floats,
    zero: Bytes | None = None,
    *,
    alpha: float = 0.01,
) -> Expr:
    return _codes(leaky_relu(_floats(x, x_scale, x_zero), alpha), scale, zero, x)


@lowers_checked("QLinearSoftmax")
def quantized_softmax(
    x: Bytes,
    x_scale: Floats,
    x_zero: Bytes | None,
    scale: Floats,
    zero: Bytes,
    *,
    opset: int,
    axis: int = -1,
) -> Expr:
    result = standard("Softmax", _floats(x, x_scale, x_zero), opset=opset, axis=axis)
    # ONNX Runtime divides a probability of 1 into a whole number of steps.
    steps = scale.map("reciprocal").map("floor")
    return _codes(result, steps.map("reciprocal"), zero, x)


def _pooled(pool: Callable[[Expr], Expr], x: Expr, channels_last: int) -> Expr:
    if x.rank < 3:
        raise ShapeError(f"{list(x.shape)} has no axis to pool")
    if not channels_last:
        return pool(x)
    result = pool(x.transpose([0, x.rank - 1, *range(1, x.rank - 1)]))
    return result.transpose([0, *range(2, x.rank), 1])


@lowers_checked("QLinearGlobalAveragePool")
def quantized_global_average_pool(
    x: Bytes, x_scale: Floats, x_zero: Bytes, scale: Floats, zero: Bytes, *, channels_last: int = 0
) -> Expr:
    result = _pooled(global_average_pool, _floats(x, x_scale, x_zero), channels_last)
    return _codes(result, scale, zero, x)


@lowers_checked("QLinearAveragePool")
def quantized_average_pool(
    x: Bytes,
    x_scale: Floats,
    x_zero: Bytes | None,
    scale: Floats,
    zero: Bytes | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Expr:
    if ceil_mode and count_include_pad:
        raise UnsupportedError("it counts the padding that ceil_mode adds")

    def pool(image: Expr) -> Expr:
        return average_pool(
            image,
            kernel_shape=kernel_shape,
            strides=strides,
            pads=pads,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
        )

    return _codes(_pooled(pool, _floats(x, x_scale, x_zero), channels_last), scale, zero, x)


@lowers_checked("QLinearConcat")
def quantized_concat(scale: Floats, zero: Bytes, *inputs: Expr | None, axis: int) -> Expr:
    given = [x for x in inputs if x]
    triples = (zero.dtype, scale.dtype, zero.dtype) * (len(inputs) // 3)
    if not given or len(given) < len(inputs) or tuple(x.dtype for x in given) != triples:
        raise ShapeError("each part needs bytes, a scale and a zero point, of the result's types")
    first, *rest = map(_floats, given[::3], given[1::3], given[2::3])
    return _codes(first.concat(rest, axis), scale, zero, zero)


@lowers_checked("QGemm")
def quantized_gemm(
    a: Bytes,
    a_scale: Floats,
    a_zero: Bytes,
    b: Bytes,
    b_scale: Floats,
    b_zero: Bytes,
    bias: Indices | None = None,
    scale: Floats | None = None,
    zero: Bytes | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    """Lower a Gemm of bytes, whose bias is in steps of the sums. With no scale, it gives floats."""
    require_shape("b", b, [None, None])
    if (scale is None) != (zero is None):
        raise UnsupportedError("its result has only one of a scale and a zero point")
    a_scale, axis = a_scale * alpha, 0 if transB else 1
    left, right = _floats(a, a_scale, a_zero), dequantize(b, b_scale, b_zero, axis=axis)
    if bias:
        bias = dequantize(bias.broadcast([b.shape[axis]]), a_scale * b_scale, axis=-1)
    result = gemm_of_matrices(left, right, bias, transA=transA, transB=transB)
    return _codes(result, scale, zero, a) if scale else result


@lowers_checked("MatMulIntegerToFloat")
def matmul_of_integers_to_float(
    a: Bytes,
    b: Bytes,
    a_scale: Floats,
    b_scale: Floats,
    a_zero: Bytes | None = None,
    b_zero: Bytes | None = None,
    bias: Floats | None = None,
) -> Expr:
    scales = [each for each in (a_scale, b_scale) if each.value.size > 1]
    is_per_column = len(scales) < 2 and all(each.shape == b.shape[-1:] for each in scales)
    if b.rank < 2 or not is_per_column or (a_zero and a_zero.value.size > 1):
        raise UnsupportedError(
            "only a matrix's columns may have scales and zero points of their own"
        )
    if bias and bias.value.size == b.shape[-1]:
        bias = bias.reshape([-1])  # ONNX Runtime also fuses an Add of, say, [1, 1, columns].
    require_shape("bias", bias, b.shape[-1:])
    sums = matmul_of_integers(a, b, a_zero, b_zero).cast("float32")
    row, column = (each.reshape([-1]).cast("float32") for each in (a_scale, b_scale))
    return plus((sums * (row * column)).cast(a_scale.dtype), bias)


@lowers_checked("DynamicQuantizeMatMul")
def dynamically_quantized_matmul(
    a: Floats, b: Bytes, b_scale: Floats, b_zero: Bytes | None = None, bias: Floats | None = None
) -> Expr:
    codes, scale, zero = quantize_by_range(a)
    return matmul_of_integers_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


# `accuracy_level` only permits rounding the left operand, which is left as it is.
@lowers_checked("MatMulNBits", ignoring=("accuracy_level",))
def matmul_of_packed_weights(
    a: Floats,
    packed: Bytes,
    scales: Floats,
    zeros: Expr | None = None,
    group_indices: Indices | None = None,
    bias: Floats | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Expr:
    """Multiply by weights of a few bits, which a target may keep, or have dequantized."""
    if bits not in (2, 4, 8) or group_indices or weight_prepacked or packed.dtype != "uint8":
        raise UnsupportedError("only plain blocks of 2, 4 or 8 bits are supported")
    if not all(x.value.is_constant and x.value.size for x in (packed, scales, zeros) if x):
        raise UnsupportedError("its weights are empty, or not known until the model runs")
    if block_size < 16 or block_size.bit_count() != 1:
        raise ShapeError(f"block_size is {block_size}, and not a power of two from 16 on")
    blocks = ceil_div(K, block_size)
    require_shape("packed", packed, [N, blocks, block_size * bits // 8])
    require_shape("scales", scales, [N, blocks], [N * blocks])
    require_shape("bias", bias, [N])
    if zeros and zeros.dtype not in ("uint8", a.dtype):
        raise UnsupportedError(f"its zero points are {zeros.dtype}")
    per_row = ceil_div(blocks * bits, 8) if zeros and zeros.dtype == "uint8" else blocks
    require_shape("zeros", zeros, [N, per_row], [N * per_row])

    def weights() -> Array:
        zero_points = zeros.value.elements() if zeros else None
        return block_weights(packed.value.elements(), scales.value.elements(), zero_points, bits, K)

    shape = (*[1] * (a.rank - 2), K, N)
    matrix = a.deferred(shape, lambda: weights().reshape(shape))
    matrix.value.blocks = Blocks(packed.value, scales.value, zeros.value if zeros else None, bits)
    return plus(matmul(a, matrix), bias)
