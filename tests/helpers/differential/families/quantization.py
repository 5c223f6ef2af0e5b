"""Quantization, and the operators on quantized tensors."""

import numpy as np

from differential.arrays import BYTES
from differential.families.layers import filters, right_operand_shape, width, window
from differential.families.shapes import RANKED
from differential.families.table import generates
from differential.oracle import CONTRIB


def scale(g, shape=(), typical=0.05, dtype="float32"):
    """Return scales: now and then a power of two, with which many results are ties."""
    if g.chance(0.2):
        return g.given(np.full(shape, 2 ** np.round(np.log2(typical)), dtype), 0.92)
    return g.given(g.uniform(typical / 2, typical * 2, shape, dtype), 0.92)


def zero(g, dtype, shape=()):
    middle, reach = 128 if dtype[0] == "u" else 0, g.choice(0, 20)
    return g.given(g.uniform(middle - reach, middle + reach, shape, dtype), 0.92)


def codes(g, ranks=RANKED):
    """Return a tensor of bytes, with a scale and a zero point."""
    if g.opset >= 10 and g.chance(0.4):
        parameters = scale(g), zero(g, g.choice(*BYTES))
        return g.add("QuantizeLinear", g.tensor(["float32"], ranks), *parameters), *parameters
    x = g.tensor(BYTES, ranks)
    return x, scale(g), zero(g, x.dtype)


def weights(g, shape, channels=None):
    """Return weights of 7 bits, since without VNNI ONNX Runtime saturates on wider ones."""
    dtype, each = g.choice(*BYTES), g.choice((), [channels] if channels else ())
    low = -64 if dtype == "int8" else 64
    return (
        g.given(g.uniform(low, low + 127, shape, dtype)),
        scale(g, each, 0.01),
        zero(g, dtype, each),
    )


@generates("DequantizeLinear QuantizeLinear", CONTRIB)
@generates("DequantizeLinear QuantizeLinear")
def linear(g, op):
    dtype, real = g.choice(*BYTES, *BYTES, "int16", "uint16"), g.choice(*["float32"] * 4, "float16")
    x = g.tensor([dtype if "Dequantize" in op else real], RANKED)
    axis, shape, block = g.axis(x.rank), (), None
    if g.opset >= 13 and g.chance(0.4):
        shape = [x.shape[axis]]
    elif g.opset >= 21 and "::" not in op and g.chance(0.3):
        shape, block = list(x.shape), 2
        shape[axis] = -(-shape[axis] // block)
    parameters = scale(g, shape, dtype=real), g.maybe(zero(g, dtype, shape))
    g.add(op, x, *parameters, axis=axis, block_size=block)


@generates("DynamicQuantizeLinear")
def dynamic(g, op):
    g.add(op, g.operand(op), outputs=3)


@generates("DynamicQuantizeMatMul MatMulIntegerToFloat", CONTRIB)
@generates("MatMulInteger QLinearMatMul")
def matmul(g, op):
    a, a_scale, a_zero = codes(g, (2, 3)) if "Dynamic" not in op else [None] * 3
    a = a or g.tensor(["float32"], (2, 3))
    shape = right_operand_shape(g, a)
    b, b_scale, b_zero = weights(g, shape, shape[-1] if len(shape) == 2 else None)
    bias = g.maybe(g.weight(shape[-1:], "float32")) if len(shape) > 1 else None
    if op == "MatMulInteger":
        g.add(op, a, b, g.maybe(a_zero), g.maybe(b_zero))
    elif op == "QLinearMatMul":
        g.add(op, a, a_scale, a_zero, b, b_scale, b_zero, scale(g), zero(g, a.dtype))
    elif "Dynamic" in op:
        g.add(op, a, b, b_scale, g.maybe(b_zero), bias)
    else:
        g.add(op, a, b, a_scale, b_scale, g.maybe(a_zero), g.maybe(b_zero), bias)


@generates("QGemm", CONTRIB)
def gemm(g, op):
    left, n, flip_a, flip_b = codes(g, [2]), width(g), g.choice(0, 1), g.choice(0, 1)
    k = left[0].shape[1 - flip_a]
    right = weights(g, (n, k) if flip_b else (k, n), n)
    bias = g.maybe(g.given(g.uniform(-999, 999, [n], "int32")))
    result = g.choice((), (scale(g), zero(g, left[0].dtype)))
    g.add(op, *left, *right, bias, *result, transA=flip_a, transB=flip_b, alpha=g.maybe(0.5))


@generates("ConvInteger QLinearConv")
def conv(g, op):
    x, x_scale, x_zero = codes(g, (3, 4, 4))
    shape, attributes = filters(g, x)
    w, w_scale, w_zero = weights(g, shape, shape[0] if op == "QLinearConv" else None)
    if op == "ConvInteger":
        g.add(op, x, w, g.maybe(x_zero), g.maybe(w_zero), **attributes)
        return
    bias = g.maybe(g.given(g.uniform(-999, 999, shape[:1], "int32")))
    g.add(
        op, x, x_scale, x_zero, w, w_scale, w_zero, scale(g), zero(g, x.dtype), bias, **attributes
    )


@generates("QLinearAdd QLinearMul", CONTRIB)
def binary(g, op):
    left = codes(g)
    dtype = left[0].dtype
    g.add(op, *left, g.beside(left[0]), scale(g), zero(g, dtype), scale(g), zero(g, dtype))


@generates("QLinearLeakyRelu QLinearSigmoid", CONTRIB)
def activation(g, op):
    x = codes(g)
    alpha = g.maybe(0.2) if "Leaky" in op else None
    g.add(op, *x, scale(g, typical=0.02), zero(g, x[0].dtype), alpha=alpha)


@generates("QLinearSoftmax", CONTRIB)
def softmax(g, op):
    x = codes(g)
    result = g.constant(1 / 256, "float32"), g.constant(np.iinfo(x[0].dtype).min, x[0].dtype)
    g.add(op, *x, *result, axis=g.axis(x[0].rank), opset=g.choice(11, 13))


@generates("QLinearAveragePool QLinearGlobalAveragePool", CONTRIB)
def pool(g, op):
    x, last = codes(g, (3, 4, 4)), g.choice(0, 1)
    attributes = {}
    if "Global" not in op:
        attributes = window(g, x[0].shape[1:-1] if last else x[0].shape[2:], dilates=False)
        attributes["count_include_pad"] = g.maybe(0, 1)
    g.add(op, *x, scale(g), zero(g, x[0].dtype), channels_last=last, **attributes)


@generates("QLinearConcat", CONTRIB)
def concat(g, op):
    first = codes(g)
    x = first[0]
    second = g.shaped(x.shape, x.dtype), scale(g), zero(g, x.dtype)
    g.add(op, scale(g), zero(g, x.dtype), *first, *second, axis=g.axis(x.rank))


@generates("MatMulNBits", CONTRIB)
def packed_matmul(g, op):
    a, n, bits, block = g.operand(op, (2, 3)), width(g), g.choice(2, 4, 4, 8), g.choice(16, 32)
    blocks = -(-a.shape[-1] // block)
    packed = g.given(g.uniform(0, 255, (n, blocks, block * bits // 8), "uint8"), 0.95)
    zeros = g.maybe(g.given(g.uniform(0, 255, (n, -(-blocks * bits // 8)), "uint8"), 0.95))
    operands = packed, scale(g, (n, blocks), dtype=a.dtype), zeros, None
    bias = g.maybe(g.weight([n], a.dtype))
    g.add(op, a, *operands, bias, K=a.shape[-1], N=n, bits=bits, block_size=block)
