"""Arithmetic, comparisons, casts and activations."""

import numpy as np

from differential.arrays import DTYPES, draw_dtype
from differential.families.table import generates
from differential.oracle import CONTRIB, element_type

_PARAMETERS = {
    "Celu": {"alpha": (0.5, 2.0)},
    "Elu": {"alpha": (0.5, 2.0, -1.0)},
    "Gelu": {"approximate": ("none", "tanh")},
    "HardSigmoid": {"alpha": (0.5, -0.3), "beta": (0.0, 0.6)},
    "IsInf": {"detect_negative": (0, 1), "detect_positive": (0, 1)},
    "LeakyRelu": {"alpha": (0.2, 1.5, -0.5)},
    "Selu": {"alpha": (0.5, 2.0), "gamma": (0.5, 3.0)},
    "Shrink": {"bias": (0.0, 1.0), "lambd": (0.0, 1.0)},
    "Swish": {"alpha": (0.5, 1.702)},
    "ThresholdedRelu": {"alpha": (0.0, 0.5, -1.0)},
    f"{CONTRIB}::QuickGelu": {"alpha": (1.0, -0.5)},
}


@generates("Gelu QuickGelu", CONTRIB)
@generates(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor
    Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
)
def unary(g, op):
    x = g.operand(op)
    if op in ("Log", "Sqrt") and g.chance(0.7):
        x = g.add("Abs", x)
    g.add(op, x, **{name: g.maybe(*options) for name, options in _PARAMETERS.get(op, {}).items()})


@generates(
    """Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Mod
    Mul Or Sub Xor"""
)
def binary(g, op):
    x = g.operand(op)
    y = g.beside(x)
    if g.chance(0.2):
        y = g.constant(g.choice(0, 1, 1, 2, 3, 7), x.dtype)
    operands = (x, y) if g.chance(0.7) else (y, x)
    g.add(op, *operands, fmod=g.choice(0, 1))


@generates("Max Mean Min Sum")
def variadic(g, op):
    x = g.operand(op)
    g.add(op, x, *(g.beside(x) for _ in range(g.choice(0, 1, 1, 1, 2, 3))))


@generates("BitShift")
def shift(g, op):
    x = g.operand(op)
    distance = g.uniform(0, 8 * x.array.itemsize - 1, g.choice((), x.shape), x.dtype)
    g.add(op, x, g.given(distance, 0.5), direction=g.choice("LEFT", "RIGHT"))


@generates("Pow")
def power(g, op):
    x = g.operand(op)
    dtype = g.choice(x.dtype, x.dtype, "float32", "int64")
    exponent = np.full(g.choice((), (1,)), g.choice(2, 2, 3, 0.5, 1, 0, -1, -0.5, 1.5, 4), dtype)
    g.add(op, x, g.given(exponent) if g.chance(0.7) else g.beside(x, dtype))


@generates("PRelu")
def parametric_relu(g, op):
    x = g.operand(op)
    g.add(op, x, g.beside(x, may_grow=False))


@generates("Clip")
def clip(g, op):
    g.add(op, g.operand(op), min=g.maybe(0.0, 0.0, 1.0, 3.0), max=g.maybe(0.5, 2.0, 6.0))


@generates("Dropout")
def dropout(g, op):
    # ONNX says what the mask holds only from opset 12 on.
    outputs = g.choice(1, 2) if g.opset >= 12 else 1
    g.add(op, g.operand(op), ratio=g.maybe(0.0, 0.5), outputs=outputs)


@generates("Where")
def where(g, op):
    x = g.tensor(DTYPES)
    condition = g.add("Less", x, g.beside(x)) if g.chance(0.4) else g.beside(x, "bool")
    g.add(op, condition, *g.random.sample([x, g.beside(x, may_grow=False)], 2))


@generates("Cast")
def cast(g, op):
    g.add(op, g.tensor(DTYPES), to=element_type(np.dtype(draw_dtype(g.random, DTYPES))))


@generates("CastLike")
def cast_like(g, op):
    g.add(op, g.tensor(DTYPES), g.shaped([2], g.choice(*DTYPES)))


@generates("BitCast")
def bit_cast(g, op):
    x = g.shaped([3], g.choice("int8", "int32", "int64"))
    g.add(op, x, to=element_type(np.dtype(f"u{x.dtype}")))


@generates("BiasGelu FastGelu", CONTRIB)
def biased_gelu(g, op):
    x = g.operand(op, (1, 2, 3))
    g.add(op, x, g.weight(x.shape[-1:], x.dtype) if g.chance(0.7) else None)
