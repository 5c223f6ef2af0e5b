"""Rules that fold padding, scales and biases into the Conv or MatMul beside them."""

from typing import Any

import numpy as np

from aoe.kernels.ir.formats import Array
from aoe.passes.affine import compose_affine, suits_float16
from aoe.rewrites.net import Net
from aoe.rewrites.nodes import ABSENT, Node, Tensor
from aoe.rewrites.rule import rule
from aoe.rewrites.rules.patterns import axes_of, operands

_ROUNDINGS = frozenset(
    {"Floor", "Ceil", "Round", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
)
_ARITHMETIC = frozenset(
    {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Min", "Max", "Clip", "Relu", "Where", "Cast"}
    | {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"}
    | {"Slice", "Split", "Concat", "Pad", "Gather", "MaxPool", "ReduceMax", "ReduceMin"}
)


@rule("Conv")
def fold_pad(net: Net, node: Node) -> Tensor | None:
    """Let a Conv do the zero padding before it."""
    pad, rank = node.input.only_from("Pad"), node.inputs[1].rank
    if not pad or not rank or node.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None
    amounts, axes = pad.get("pads"), axes_of(pad, rank, range(rank))
    is_zero = pad.get("constant_value", [pad.get("value", 0)]) == [0]
    if not (amounts and axes and is_zero) or pad.get("mode", "constant") != "constant":
        return None
    sides = np.zeros((2, rank), int)
    sides[:, axes] = np.reshape(amounts, (2, -1))
    if sides[:, :2].any() or sides.min() < 0:
        return None
    attributes = node.attributes | {"pads": (sides[:, 2:].ravel() + node.get("pads", 0)).tolist()}
    attributes.pop("auto_pad", None)
    return net.add("Conv", pad.input, *node.inputs[1:], **attributes)


@rule("BatchNormalization")
def fold_batch_norm(net: Net, node: Node) -> Tensor | None:
    """Fold BatchNormalization into the Conv before it."""
    conv, statistics = _constant_conv(node.input), node.inputs[1:]
    if not conv or len(node.outputs) > 1 or node.get("training_mode") or not node.get("spatial", 1):
        return None
    if not all(each.is_constant and each.shape == _filters(conv) for each in statistics):
        return None
    gamma, beta, mean, variance = map(_as_float64, statistics)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + node.get("epsilon", 1e-5))
    return _folded_conv(net, conv, [("sub", mean), ("mul", scale), ("add", beta)])


@rule("Mul", "Div")
def fold_scale(net: Net, node: Node) -> Tensor | None:
    """Fold a factor for each channel into the Conv before it."""
    # A ninth of each weight does not sum to a ninth of the sum, and a Floor would show it.
    if not any(map(_constant_conv, node.inputs)) or node.output in net.found_once(_rounded):
        return None
    return _fold_channel_vector(net, node)


@rule("Add", "Sub")
def fold_bias(net: Net, node: Node) -> Tensor | None:
    """Fold a shift for each channel into the Conv before it."""
    return _fold_channel_vector(net, node)


@rule("Add")
def make_gemm(net: Net, node: Node) -> Tensor | None:
    """Make a Gemm of a MatMul of two matrices and its bias."""
    for x, bias in operands(node):
        matmul = x.only_from("MatMul")
        if not matmul or x is bias or x.dtype not in ("float16", "float32", "float64"):
            continue
        if [each.rank for each in matmul.inputs] == [2, 2] and bias.shape is not None:
            pairs = zip(bias.shape[::-1], (x.shape or ())[::-1], strict=False)
            if x.shape and len(bias.shape) <= 2 and all(own in (1, full) for own, full in pairs):
                return net.add("Gemm", *matmul.inputs, bias)
    return None


def _rounded(net: Net) -> set[Tensor]:
    """Return the tensors that plain arithmetic takes to a rounding or a comparison."""
    rounded: set[Tensor] = set()
    for node in reversed(net.nodes):
        makes_integers = node.op == "Cast" and "int" in (node.output.dtype or "")
        passes_on = node.op in _ARITHMETIC and not rounded.isdisjoint(node.outputs)
        if not node.is_removed and (makes_integers or passes_on or node.op in _ROUNDINGS):
            rounded.update(node.reads)
    return rounded


def _constant_conv(x: Tensor) -> Node | None:
    conv = x.only_from("Conv")
    return conv if conv and all(t.is_constant or t is ABSENT for t in conv.inputs[1:]) else None


def _filters(conv: Node) -> tuple[Any, ...]:
    return (conv.inputs[1].shape or ())[:1]


def _fold_channel_vector(net: Net, node: Node) -> Tensor | None:
    """Fold a per-channel constant operand of this node into the Conv before it."""
    for x, other in operands(node):
        if (conv := _constant_conv(x)) and other.is_constant and other.shape is not None:
            rank = conv.inputs[1].rank or 0
            shape = (1,) * (rank - len(other.shape)) + other.shape
            if shape in ((1,) * rank, (1, *_filters(conv), *[1] * (rank - 2))):
                vector = np.broadcast_to(_as_float64(other).ravel(), _filters(conv))
                return _folded_conv(net, conv, [(node.op.lower(), vector)])
    return None


def _folded_conv(net: Net, conv: Node, steps: list[tuple[str, Array]]) -> Tensor | None:
    """Return a Conv that also does `steps`, or None if its new constants are out of range.

    The range of weights is that of float16, in which a chip will take them.
    """
    x, weights, bias = (*conv.inputs, ABSENT)[:3]
    functions, new = {function for function, _ in steps}, []
    with np.errstate(all="ignore"):
        shift = np.zeros(()) if bias is ABSENT else _as_float64(bias)
        scale, shift = compose_affine(np.ones(()), shift, steps)
        if functions & {"add", "sub"} or bias is not ABSENT:
            new.append(bias := net.constant(shift, weights.dtype))
        if functions & {"mul", "div"}:
            new.append(weights := net.constant((_as_float64(weights).T * scale).T, weights.dtype))
            if not suits_float16(weights.array):
                return None
    if not all(np.isfinite(each.array).all() for each in new):
        return None
    inputs = [x, weights] if bias is ABSENT else [x, weights, bias]
    return net.add("Conv", *inputs, **conv.attributes)


def _as_float64(tensor: Tensor) -> Array:
    return tensor.array.astype(np.float64)
