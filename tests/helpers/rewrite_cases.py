"""Small graphs for each rule: some that it must rewrite, and near misses that it must not."""

# ruff: noqa: E501

from dataclasses import dataclass
from math import pi, sqrt

import numpy as np
from model_builders import ModelBuilder

END = 2**63 - 1
IMAGE, TOKENS = ("n", 4, 6, 6), ("n", "s", 8)


class Builder(ModelBuilder):
    """Builds nodes by calls like `b.Add(x, 1.0)`, where numbers become constants."""

    def __getattr__(self, op_type):
        return lambda *inputs, **more: self.node(op_type, *map(self._named, inputs), **more)

    def _named(self, value):
        if isinstance(value, str):
            return value
        return self.constant(value, "float32" if np.asarray(value).dtype.kind == "f" else None)


@dataclass
class Case:
    rule: str
    shape: tuple
    build: object
    left: str | None = None
    """The operators that remain after the rule, or None for a near miss."""
    opset: int = 17

    def model(self):
        b = Builder(self.opset)
        outputs = self.build(b, b.input("x", self.shape))
        return b.model(*([outputs] if isinstance(outputs, str) else outputs))


def size(b, x, axis):
    return b.Unsqueeze(b.Gather(b.Shape(x), axis), [0])


def reshaped(b, x, *sizes):
    return b.Reshape(x, b.Concat(*(size(b, x, s) if type(s) is int else s for s in sizes), axis=0))


def norm(b, x, centre=True, axes=(-1,), power=2.0):
    if centre:
        x = b.Sub(x, b.ReduceMean(x, axes=axes))
    return b.Div(x, b.Sqrt(b.Add(b.ReduceMean(b.Pow(x, power), axes=axes), 1e-2)))


def layer_norm(b, x, bias=(8,)):
    return b.Add(b.Mul(norm(b, x), b.weight(8)), b.weight(*bias))


def inverse_rms(b, x):
    return b.Reciprocal(b.Sqrt(b.Add(b.ReduceMean(b.Mul(x, x), axes=[-1]), 1e-2)))


def erf_gelu(b, x, divisor=2**0.5, half=0.5):
    return b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, divisor)), 1.0)), half)


def tanh_gelu(b, x, cubic=0.044715):
    inner = b.Mul(b.Add(x, b.Mul(b.Pow(x, 3.0), cubic)), sqrt(2 / pi))
    return b.Mul(b.Mul(0.5, x), b.Add(1.0, b.Tanh(inner)))


def attention(b, x, mask=None, axis=-1, divisor=3.0):
    scores = b.Div(b.MatMul(x, b.Transpose(b.Neg(x), perm=[0, 1, 3, 2])), divisor)
    if mask:
        scores = b.Add(b.input("mask", mask), scores)
    return b.MatMul(b.Softmax(scores, axis=axis), b.Abs(x))


def shared_heads(b, q, mask=None, axis=-1, repeated_axis=2):
    """Build attention with six heads of queries, and two of keys and values."""
    copies = [2, 2, 3, 5, 4] if repeated_axis == 2 else [2, 3, 2, 5, 4]
    k, v = (b.Unsqueeze(b.input(name, [2, 2, 5, 4]), [repeated_axis]) for name in "kv")
    k, v = (b.Reshape(b.Expand(each, copies), [2, 6, 5, 4]) for each in (k, v))
    scores = b.Tanh(b.MatMul(q, b.Transpose(k, perm=[0, 1, 3, 2])))
    scores = b.Add(scores, b.input("mask", mask)) if mask else scores
    return b.MatMul(b.Softmax(scores, axis=axis), v)


def rotated(b, x, batch="n", is_doubled=True, middle=2):
    angles = b.input("angles", [batch, "s", 2])
    angles = b.Concat(angles, angles if is_doubled else b.Neg(angles), axis=-1)
    cos, sin = (b.Unsqueeze(wave(angles), [1]) for wave in (b.Cos, b.Sin))
    turned = b.Concat(b.Neg(cut(b, x, middle, END, 3)), cut(b, x, 0, middle, -1), axis=-1)
    return b.Add(b.Mul(x, cos), b.Mul(turned, sin))


def padded(b, x, pads=(0, 0, 1, 0, 0, 0, 2, 1), value=0.0, **mode):
    return b.conv(b.Pad(x, pads, value, **mode), 4, 4)


def conv(b, x):
    return b.conv(x, 4, 6, group=2)


def cut(b, x, start, end, axis, step=1):
    return b.Slice(x, [start], [end], [axis], [step])


HEADS = ("n", 2, "s", 4)
# fmt: off
CASES = [
    Case("remove_dead_nodes", TOKENS, lambda b, x: [b.Abs(b.Neg(x)), b.Relu(x)][1], "Relu"),
    Case("fold_constants", TOKENS, lambda b, x: b.Add(x, b.Sqrt(b.Cast(size(b, x, 2), to=1))), "Add"),
    Case("fold_constants", TOKENS, lambda b, x: b.Add(x, b.Cast(size(b, x, 1), to=1))),
    Case("fold_constants", (1,), lambda b, x: b.Add(x, b.ConstantOfShape([300, 300]))),
    Case("fold_reshape_targets", TOKENS, lambda b, x: reshaped(b, x, 0, 1, [-1], [2]), "Reshape"),
    Case("fold_reshape_targets", TOKENS, lambda b, x: reshaped(b, x, b.Mul(size(b, x, 0), size(b, x, 1)), [8]), "Reshape"),
    Case("fold_reshape_targets", TOKENS, lambda b, x: reshaped(b, x, 1, 0, [8])),
    Case("merge_equal_constants", TOKENS, lambda b, x: b.Mul(b.Add(x, 2.0), 2.0), "Add Mul"),
    Case("merge_equal_constants", TOKENS, lambda b, x: b.Mul(b.Add(x, 2.0), [2.0])),
    Case("merge_repeats", TOKENS, lambda b, x: b.Add(b.Elu(x), b.Elu(x)), "Elu Add"),
    Case("merge_repeats", TOKENS, lambda b, x: b.Add(b.Elu(x), b.Elu(x, alpha=2.0))),
    Case("merge_repeats", TOKENS, lambda b, x: b.Sub(*(b.RandomNormalLike(x, seed=1.0) for _ in "ab"))),
    Case("remove_identities", TOKENS, lambda b, x: b.Identity(b.Relu(b.Dropout(b.Cast(x, to=1)))), "Relu"),
    Case("remove_identities", TOKENS, lambda b, x: b.Identity(x)),
    Case("remove_identities", TOKENS, lambda b, x: [y := b.Relu(x), b.Identity(y)]),
    Case("remove_identities", TOKENS, lambda b, x: b.Cast(b.Cast(x, to=7), to=1)),
    Case("remove_idle_arithmetic", TOKENS, lambda b, x: b.Relu(b.Mul(1.0, b.Sub(x, 0.0))), "Relu"),
    Case("remove_idle_arithmetic", ("n",), lambda b, x: b.Mul(b.Sub(0.0, x), [[1.0]])),
    Case("remove_idle_pools", IMAGE, lambda b, x: b.Relu(b.MaxPool(x, kernel_shape=[1, 1])), "Relu"),
    Case("remove_idle_pools", ("n", 4, 1, 1), lambda b, x: b.GlobalAveragePool(x), "Identity"),
    Case("remove_idle_pools", IMAGE, lambda b, x: b.MaxPool(x, kernel_shape=[1, 1], strides=[2, 2])),
    Case("remove_idle_moves", TOKENS, lambda b, x: b.Relu(b.Concat(cut(b, b.Reshape(x, [0, 0, 8]), 0, END, 1), axis=0)), "Relu"),
    Case("remove_idle_moves", TOKENS, lambda b, x: cut(b, x, -1, -END, 2, -1)),
    Case("remove_idle_moves", TOKENS, lambda b, x: b.Pad(x, [0, 0, 1, 0, 0, -1])),
    Case("remove_idle_moves", (3,), lambda b, x: b.Gather(x, [0, 2, 1])),
    Case("merge_transposes", TOKENS, lambda b, x: b.Transpose(b.Transpose(x, perm=[1, 2, 0])), "Transpose"),
    Case("merge_reshapes", TOKENS, lambda b, x: b.Unsqueeze(b.Unsqueeze(x, [1]), [-2]), "Unsqueeze"),
    Case("merge_reshapes", TOKENS, lambda b, x: b.Unsqueeze(b.Unsqueeze(x, axes=[1]), axes=[0]), "Unsqueeze", opset=9),
    Case("merge_reshapes", ("n", 1, 1, 4), lambda b, x: b.Flatten(b.Transpose(x, perm=[0, 3, 1, 2])), "Reshape"),
    Case("merge_reshapes", IMAGE, lambda b, x: b.Flatten(b.Transpose(x, perm=[0, 1, 3, 2]))),
    Case("merge_slices", TOKENS, lambda b, x: cut(b, cut(b, cut(b, x, 1, END, 1), 0, 3, 1, 2), -3, -1, 2), "Slice"),
    Case("merge_slices", TOKENS, lambda b, x: b.Slice(b.Slice(x, starts=[1], ends=[7], axes=[2]), starts=[1], ends=[-1], axes=[2]), "Slice", opset=9),
    Case("merge_slices", TOKENS, lambda b, x: cut(b, cut(b, x, 0, 4, 1), -2, END, 1)),
    Case("merge_gathers", TOKENS, lambda b, x: b.Gather(b.Gather(x, [5, -1, 2], axis=2), [1, -1], axis=-1), "Gather"),
    Case("merge_gathers", TOKENS, lambda b, x: b.Gather(cut(b, x, 1, END, 1), 1, axis=1), "Gather"),
    Case("merge_gathers", TOKENS, lambda b, x: b.Gather(cut(b, x, 1, 4, 1), -1, axis=1)),
    Case("merge_gather_axes", TOKENS, lambda b, x: b.Unsqueeze(b.Gather(x, 3, axis=2), [-1]), "Gather"),
    Case("merge_gather_axes", TOKENS, lambda b, x: b.Unsqueeze(b.Gather(x, 3, axis=2), [0])),
    Case("fold_pad", IMAGE, padded, "Conv"),
    Case("fold_pad", IMAGE, lambda b, x: padded(b, x, value=1.0)),
    Case("fold_pad", IMAGE, lambda b, x: padded(b, x, mode="edge")),
    Case("fold_pad", IMAGE, lambda b, x: padded(b, x, pads=[0, 0, -1, 0, 0, 0, 0, 0])),
    Case("fold_pad", IMAGE, lambda b, x: padded(b, x, pads=[1, 0, 0, 0, 0, 0, 0, 0])),
    Case("fold_batch_norm", IMAGE, lambda b, x: b.batch_norm(conv(b, x), 6), "Conv"),
    Case("fold_batch_norm", IMAGE, lambda b, x: [y := conv(b, x), b.batch_norm(y, 6)]),
    Case("fold_scale", IMAGE, lambda b, x: b.Div(b.Mul(b.weight(6, 1, 1), conv(b, x)), 3.0), "Conv"),
    Case("fold_scale", IMAGE, lambda b, x: b.Mul(conv(b, x), b.weight(6))),
    Case("fold_scale", IMAGE, lambda b, x: b.Div(conv(b, x), 0.0)),
    Case("fold_bias", IMAGE, lambda b, x: b.Sub(b.Conv(x, b.weight(6, 4, 1, 1)), b.weight(1, 6, 1, 1)), "Conv"),
    Case("fold_bias", IMAGE, lambda b, x: b.Sub(b.weight(6, 1, 1), conv(b, x))),
    Case("fold_bias", IMAGE, lambda b, x: b.Mul(b.Add(y := conv(b, x), 2.0), y)),
    Case("make_gemm", ("n", 8), lambda b, x: b.Add(b.weight(3), b.MatMul(x, b.weight(8, 3))), "Gemm"),
    Case("make_gemm", (1, 8), lambda b, x: b.Add(b.weight(2, 3), b.MatMul(x, b.weight(8, 3)))),
    Case("make_gemm", TOKENS, lambda b, x: b.Add(b.weight(3), b.MatMul(x, b.weight(8, 3)))),
    Case("recognise_layer_norm", TOKENS, layer_norm, "LayerNormalization", opset=11),
    Case("recognise_layer_norm", IMAGE, lambda b, x: norm(b, x, axes=[2, 3]), "LayerNormalization"),
    Case("recognise_layer_norm", TOKENS, lambda b, x: layer_norm(b, x, bias=(2, 1, 1, 8)), "LayerNormalization Add"),
    Case("recognise_layer_norm", IMAGE, lambda b, x: norm(b, x, axes=[2])),
    Case("recognise_layer_norm", TOKENS, lambda b, x: norm(b, x, power=4.0)),
    Case("recognise_rms_norm", TOKENS, lambda b, x: norm(b, x, centre=False), "RMSNormalization"),
    Case("recognise_rms_norm", TOKENS, lambda b, x: b.Mul(b.weight(8), b.Mul(x, inverse_rms(b, x))), "RMSNormalization"),
    Case("recognise_rms_norm", TOKENS, lambda b, x: b.Mul(b.Relu(x), inverse_rms(b, x))),
    Case("recognise_gelu", TOKENS, erf_gelu, "Gelu", opset=13),
    Case("recognise_gelu", TOKENS, tanh_gelu, "Gelu"),
    Case("recognise_gelu", TOKENS, lambda b, x: erf_gelu(b, x, divisor=1.4)),
    Case("recognise_gelu", TOKENS, lambda b, x: erf_gelu(b, x, half=0.6)),
    Case("recognise_gelu", TOKENS, lambda b, x: tanh_gelu(b, x, cubic=0.05)),
    Case("recognise_attention", HEADS, attention, "Neg Abs Attention"),
    Case("recognise_attention", HEADS, lambda b, x: attention(b, x, ["n", 1, "s", "s"]), "Neg Abs Equal Where ReduceMax Sub Add Attention"),
    Case("recognise_attention", HEADS, lambda b, x: attention(b, x, ["n", 1, 1, "s"]), "Neg Abs Equal Where ReduceMax Sub Add Shape Gather Concat Expand Attention"),
    Case("recognise_attention", HEADS, lambda b, x: attention(b, x, axis=2)),
    Case("recognise_attention", HEADS, lambda b, x: attention(b, x, divisor=-3.0)),
    Case("recognise_attention", (1, 2, "s", 4), lambda b, x: attention(b, x, ["n", 1, 1, "s"])),
    Case("recognise_rotary", HEADS, rotated, "Concat Cos Unsqueeze Sin Unsqueeze Slice Squeeze Slice Squeeze RotaryEmbedding"),
    Case("recognise_rotary", HEADS, lambda b, x: rotated(b, x, batch=1)),
    Case("recognise_rotary", HEADS, lambda b, x: rotated(b, x, is_doubled=False)),
    Case("recognise_rotary", HEADS, lambda b, x: rotated(b, x, middle=1)),
    Case("scale_queries", (2, 6, 1, 4), lambda b, x: b.MatMul(x, b.Div(b.input("k", [2, 6, 4, 9]), 3.0)), "Div MatMul"),
    Case("scale_queries", (2, 6, 1, 4), lambda b, x: b.MatMul(x, b.Div(b.input("k", [2, 6, 4, 9]), 6e4))),
    Case("scale_queries", (2, 6, 1, 4), lambda b, x: b.MatMul(x, b.Mul(b.input("k", [2, 6, 4, 9]), 8.0))),
    Case("scale_queries", (4, 9), lambda b, x: b.MatMul(b.weight(2, 4), b.Div(x, 255.0))),
    Case("scale_queries", (2, 6, 9, 4), lambda b, x: b.MatMul(x, b.Div(b.input("k", [2, 6, 4, 9]), 3.0))),
    Case("group_queries", (2, 6, 3, 4), shared_heads, "Reshape Transpose MatMul Tanh Softmax MatMul Reshape"),
    Case("group_queries", (2, 6, 3, 4), lambda b, x: shared_heads(b, x, [2, 1, 3, 5]), "Reshape Transpose MatMul Tanh Tile Add Softmax MatMul Reshape"),
    Case("group_queries", (2, 6, 3, 4), lambda b, x: shared_heads(b, x, [1, 6, 1, 5]), "Reshape Transpose MatMul Tanh Reshape Add Softmax Reshape MatMul Reshape"),
    Case("group_queries", (2, 6, 3, 4), lambda b, x: shared_heads(b, x, axis=2), "Reshape Transpose MatMul Tanh Reshape Softmax Reshape MatMul Reshape"),
    Case("group_queries", (2, 6, 3, 4), lambda b, x: shared_heads(b, x, repeated_axis=1)),
]
# fmt: on


def random_moves(seed):
    """Return a model of a chain of moves that is valid for any n and s of 3 or more."""
    b = Builder(seed=seed)
    random, shape = b.random, ["n", 1, "s", 6, 4]
    outputs = [x := b.input("x", shape)]
    for _ in range(8):
        axis = int(random.integers(len(shape)))
        spelled = axis - len(shape) * int(random.integers(2))
        for _ in range(random.integers(1, 3)):
            length, kind = shape[axis], random.integers(6)
            if kind == 0:
                order = random.permutation(len(shape)).tolist()
                x, shape = b.Transpose(x, perm=order), [shape[each] for each in order]
            elif kind == 1 and len(shape) < 7:
                x, shape = b.Unsqueeze(x, [axis]), [*shape[:axis], 1, *shape[axis:]]
                break
            elif kind == 2 and 1 in shape and len(shape) > 1:
                x = b.Squeeze(x, [shape.index(1)])
                shape.remove(1)
                break
            elif kind == 3:
                bounds = [(0, END, 1), (0, 3, 2), (-2, END, 1), (-1, -END, -1), (0, 2, 1)]
                start, end, step = bounds[random.integers(len(bounds))]
                x = cut(b, x, start, end, spelled, step)
                shape[axis] = len(range(length)[start:end:step]) if type(length) is int else "?"
            elif kind == 4:
                reach = length if type(length) is int else 1
                shape[axis] = int(random.integers(1, 4))
                x = b.Gather(x, random.integers(-reach, reach, shape[axis]), axis=spelled)
            elif kind == 5 and axis < len(shape) - 1:
                rest = shape[axis:]
                shape[axis:] = [int(np.prod(rest)) if all(type(s) is int for s in rest) else "?"]
                x = b.Reshape(x, [0] * axis + [-1])
                break
        if random.random() < 0.15:
            outputs.append(x)
    return b.model(*dict.fromkeys([*outputs[1:], b.Neg(x)]))
