"""Runs of nodes that exporters write, and that passes and rules recognise, fold or protect."""

import numpy as np
from onnx import TensorProto

from differential.arrays import BYTES
from differential.families import layers, quantization
from differential.families.normalization import batch_norm_of
from differential.families.shapes import RANKED
from differential.families.table import idiom

FLOAT = "float32"


def _with(g, op, x, number):
    return g.add(op, x, g.constant(number, x.dtype))


@idiom
def scaled_layer(g):
    op = g.choice("Conv", "Conv", "ConvTranspose", "Gemm", "MatMul")
    make = {"Conv": layers.conv, "Gemm": layers.gemm, "MatMul": layers.matmul}
    y = make.get(op, layers.transposed_conv)(g, op)
    for _ in range(g.integer(1, 3)):
        if y.rank > 1 and g.chance(0.3):
            y = batch_norm_of(g, y)
            continue
        channels = (y.shape[1], *[1] * (y.rank - 2)) if "Conv" in op else y.shape[-1:]
        y = g.add(
            g.choice("Add", "Sub", "Mul", "Div"), y, g.weight(g.choice((), channels), y.dtype)
        )


@idiom
def padded_window(g):
    x = g.tensor([FLOAT], [4])
    g.add("Pad", x, pads=[0, 0, 1, g.choice(0, 1), 0, 0, 1, 1], mode=g.maybe("constant", "edge"))
    op = g.choice("Conv", "AveragePool", "MaxPool")
    (layers.conv if op == "Conv" else layers.pool)(g, op)


@idiom
def written_out_norm(g):
    x = g.tensor([FLOAT], RANKED)
    axes = g.choice([x.rank - 1], [x.rank - 1], g.axes(x.rank))
    if g.chance(0.6):
        x = g.add("Sub", x, g.add("ReduceMean", x, axes=axes))
    squares = _with(g, "Pow", x, 2) if g.chance() else g.add("Mul", x, x)
    variance = _with(g, "Add", g.add("ReduceMean", squares, axes=axes), g.choice(1e-5, 1e-12))
    root = g.add("Sqrt", variance)
    y = g.add("Div", x, root) if g.chance() else g.add("Mul", x, g.add("Reciprocal", root))
    for op in ("Mul", "Add")[: g.integer(0, 2)]:
        y = g.add(op, y, g.weight(g.choice(x.shape[-1:], x.shape[-1:], x.shape), FLOAT))


@idiom
def written_out_activation(g):
    x = g.tensor([FLOAT])
    match g.integer(0, 3):
        case 0:
            curve = _with(g, "Add", g.add("Erf", _with(g, "Div", x, g.choice(2**0.5, 1.4))), 1)
            _with(g, "Mul", g.add("Mul", x, curve), 0.5)
        case 1:
            ramp = g.add("Clip", _with(g, "Add", x, 3), min=0.0, max=g.choice(6.0, 5.0))
            _with(g, "Div", g.add("Mul", x, ramp), 6)
        case 2:
            g.add("Mul", x, g.add("Sigmoid", x))
        case 3:
            g.add("Mul", x, g.add("Tanh", g.add("Softplus", x)))


@idiom
def guard(g):
    x = g.add(g.choice("Abs", "Relu"), g.tensor([FLOAT]))
    guarded = _with(g, g.choice("Add", "Max"), x, g.choice(1e-5, 1e-8, 1e-12))
    if g.chance():
        g.add(g.choice("Log", "Sqrt", "Reciprocal"), guarded)
    else:
        g.add("Div", x, guarded)


@idiom
def masked_attention(g):
    q = g.tensor([FLOAT], (3, 4, 4))
    k, last = g.shaped(q.shape, FLOAT), q.rank - 1
    scores = g.add("MatMul", q, g.add("Transpose", k, perm=[*range(last - 1), last, last - 1]))
    scores = _with(g, g.choice("Mul", "Div"), scores, g.choice(0.5, 2))
    fill = g.constant(g.choice(-1e4, -1e9, np.finfo(FLOAT).min, -np.inf), FLOAT)
    is_kept = g.beside(scores, "bool", may_grow=False)
    if g.chance():
        scores = g.add("Where", is_kept, scores, fill)
    else:
        scores = g.add("Add", scores, g.add("Where", is_kept, g.constant(0, FLOAT), fill))
    g.add("MatMul", g.add("Softmax", scores, axis=last), g.shaped(q.shape, FLOAT))


@idiom
def computed_shape(g):
    x = g.tensor([FLOAT, "int64"], RANKED)
    size = g.add("Gather", g.add("Shape", x), g.constant(g.axis(x.rank), "int64"))
    parts = [g.add("Unsqueeze", size, axes=[0]), g.constant([-1], "int64")]
    g.add("Reshape", x, g.add("Concat", *g.random.sample(parts, 2), axis=0))


@idiom
def integers_through_floats(g):
    x = g.add("Cast", g.tensor(["int64", "int32"]), to=TensorProto.FLOAT)
    y = _with(g, g.choice("Add", "Mul", "Div"), x, g.choice(2, 3, 7))
    g.add("Cast", g.add("Floor", y) if g.chance() else y, to=TensorProto.INT64)


@idiom
def quantized_layer(g):
    def rounded(x):
        parameters = quantization.scale(g), quantization.zero(g, g.choice(*BYTES))
        return g.add("DequantizeLinear", g.add("QuantizeLinear", x, *parameters), *parameters)

    x = rounded(g.tensor([FLOAT], (2, 3, 4, 4)))
    if x.rank == 4:
        op, axis, (shape, attributes) = "Conv", 0, layers.filters(g, x)
    else:
        op, axis, shape, attributes = "MatMul", 1, (x.shape[-1], layers.width(g)), {}
    stored = quantization.weights(g, shape, shape[axis] if g.opset >= 13 else None)
    y = g.add(op, x, g.add("DequantizeLinear", *stored, axis=axis), **attributes)
    if g.chance():
        y = g.add("Add", y, g.beside(y, may_grow=False))
    rounded(g.add("Relu", y) if g.chance() else y)
