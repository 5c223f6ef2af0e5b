"""Rules that recognise the operators which exporters decompose."""

from math import inf, pi, sqrt
from typing import NamedTuple

import numpy as np
from ml_dtypes import finfo
from onnx import numpy_helper

from aoe.kernels.ir.formats import Array
from aoe.rewrites.net import Net
from aoe.rewrites.nodes import Node, Tensor
from aoe.rewrites.rule import rule
from aoe.rewrites.rules.patterns import axes_of, axis_of, operands, scalar, with_scalar

_TOLERANCES = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 4e-3}
"""The error allowed in constants. float64 is left out, as these operators compute in float32."""
_GELU_CURVES = {
    "Erf": ("none", [0, sqrt(0.5)]),
    "Tanh": ("tanh", [0, sqrt(2 / pi), 0, 0.044715 * sqrt(2 / pi)]),
}
_DEEPEST = 5


class _Norm(NamedTuple):
    """A match of x / sqrt(mean(x * x) + epsilon) * scale, over the axes from `axis` on."""

    x: Tensor
    axis: int
    epsilon: float
    scale: Tensor | None = None


@rule("Add", "Mul", "Div", backwards=True)
def recognise_layer_norm(net: Net, node: Node) -> Tensor | None:
    """Make LayerNormalization (opset 17)."""
    for last, bias in _without_vector(node) if node.op == "Add" else [(node, None)]:
        if (norm := _scaled_norm(last)) and (x := _uncentred(norm)):
            if bias and not _is_vector(bias, norm):
                continue
            return _add_norm(net, "LayerNormalization", x, norm, *filter(None, [bias]))
    return None


@rule("Mul", "Div", backwards=True)
def recognise_rms_norm(net: Net, node: Node) -> Tensor | None:
    """Make RMSNormalization (opset 23)."""
    norm = _scaled_norm(node)
    if not norm or _uncentred(norm):
        return None
    return _add_norm(net, "RMSNormalization", norm.x, norm)


@rule("Mul", "Div")
def recognise_gelu(net: Net, node: Node) -> Tensor | None:
    """Make Gelu (opset 20) of its erf form or its tanh form."""
    if (tolerance := _TOLERANCES.get(node.output.dtype or "")) is None or node.output.size == 0:
        return None
    half, factors = _factors(node)
    if len(factors) != 2 or abs(half - 0.5) > tolerance:
        return None
    for x, gate in (factors, factors[::-1]):
        add = gate.only_from("Add")
        curved, one = with_scalar(add) if add else (gate, None)
        if one == 1 and (curve := curved.only_from(*_GELU_CURVES)):
            approximate, wanted = _GELU_CURVES[curve.op]
            found = _polynomial(curve.input, x)
            if len(found) == len(wanted) and np.allclose(found, wanted, tolerance, 0):
                return net.add("Gelu", x, approximate=approximate)
    return None


@rule("MatMul")
def recognise_attention(net: Net, node: Node) -> Tensor | None:
    """Make Attention (opset 23) of softmax(q k * scale + mask) v, with separate heads."""
    softmax, v = node.input.only_from("Softmax"), node.inputs[1]
    if not softmax or v.dtype not in _TOLERANCES or not softmax.schema:
        return None
    if axis_of(softmax, -1 if softmax.schema.since_version >= 13 else 1) != 3:
        return None
    add = softmax.input.only_from("Add")
    for scores, mask in operands(add) if add else [(softmax.input, None)]:
        outer, scores = _unscaled(scores)
        if not (matmul := scores.only_from("MatMul")):
            continue
        (left, q), (right, k) = map(_unscaled, matmul.inputs)
        scale = outer * left * right
        if not (q.shape and k.shape and v.shape and q.rank == k.rank == v.rank == 4):
            continue
        if 0 in (*q.shape, *v.shape):  # ONNX Runtime's Attention takes no empty tensors.
            continue
        is_aligned = q.shape[:2] == k.shape[:2] == v.shape[:2] and k.shape[3] == v.shape[2]
        if mask and not (mask := _mask_of_no_whole_row(net, mask)):
            continue
        masks = [_full_mask(net, mask, q, v)] if mask else []
        if is_aligned and 0 < scale < inf and all(masks):
            k = net.add("Transpose", k, perm=[0, 1, 3, 2])
            return net.add("Attention", q, k, v, *filter(None, masks), scale=scale)
    return None


def _mask_of_no_whole_row(net: Net, mask: Tensor) -> Tensor | None:
    """Return a mask that means to Attention what `mask` means to Softmax, if there is one.

    Attention gives zeros for a row that is all -inf, or all the lowest float. Softmax gives NaN for
    the first. For the second it gives equal weights, as both do for the next float up.
    """
    if mask.dtype not in _TOLERANCES or not mask.rank:
        return None
    lowest = finfo(mask.dtype).min
    if mask.is_constant and (np.atleast_1d(mask.array).max(axis=-1) > lowest).all():
        return mask
    raised = net.constant(np.nextafter(lowest, lowest.dtype.type(0)), mask.dtype)
    safe = net.add("Where", net.add("Equal", mask, net.constant(lowest, mask.dtype)), raised, mask)
    if not _may_hold_infinity(mask):
        return safe
    peaks = net.add("ReduceMax", safe, axes=[-1])
    return net.add("Add", safe, net.add("Sub", peaks, peaks))  # NaN where a row is all -inf.


def _may_hold_infinity(mask: Tensor) -> bool:
    """Return whether a mask is put together from a float input, or from a constant with -inf."""
    reached, waiting = {mask}, [mask]
    while waiting:
        x = waiting.pop()
        if x.dtype not in _TOLERANCES:
            continue
        if x.is_constant:
            if np.isneginf(x.array).any():
                return True
        elif not (node := x.producer):
            return True
        elif node.op not in ("MatMul", "Gemm", "Conv"):
            fill = node.get("value") if node.op == "ConstantOfShape" else None
            if fill is not None and np.isneginf(numpy_helper.to_array(fill)).any():
                return True
            waiting += set(node.inputs) - reached
            reached.update(node.inputs)
    return False


def _full_mask(net: Net, mask: Tensor, q: Tensor, v: Tensor) -> Tensor | None:
    """Expand a mask over queries and keys, as Attention broadcasts only batches and heads."""
    assert q.shape and v.shape
    if mask.shape is None or len(mask.shape) > 4:
        return None
    shape = (1,) * (4 - len(mask.shape)) + mask.shape
    if any(own not in (1, full) for own, full in zip(shape[:3], q.shape[:3], strict=True)):
        return None
    if mask.rank == 4 and shape[2:] == (q.shape[2], v.shape[2]):
        return mask
    lengths = [net.add("Gather", net.add("Shape", each), indices=[2]) for each in (q, v)]
    target = net.add("Concat", net.constant([1, 1], "int64"), *lengths, axis=0)
    return net.add("Expand", mask, target)


def _unscaled(x: Tensor) -> tuple[float, Tensor]:
    node = x.only_from("Mul", "Div")
    coefficient, factors = _factors(node) if node else (1.0, [x])
    return (coefficient, factors[0]) if len(factors) == 1 else (1.0, x)


def _factors(node: Node, depth: int = _DEEPEST) -> tuple[float, list[Tensor]]:
    """Flatten a tree of multiplications into a coefficient and the tensors that it multiplies."""
    x, number = with_scalar(node)
    if number:
        coefficient, parts = number if node.op == "Mul" else 1 / number, [x]
    elif node.op == "Mul":
        coefficient, parts = 1.0, node.inputs
    else:
        return 1.0, [node.output]
    factors = []
    for part in parts:
        inner = part.only_from("Mul", "Div") if depth else None
        number, found = _factors(inner, depth - 1) if inner else (1.0, [part])
        coefficient *= number
        factors += found
    return coefficient, factors


def _polynomial(y: Tensor, x: Tensor, depth: int = _DEEPEST) -> Array:
    """Return the coefficients of y in x, lowest first, or NaN if y is no polynomial of x."""
    if y is x:
        return np.array([0.0, 1.0])
    if (number := scalar(y, x)) is not None:
        return np.array([number])
    if depth and (node := y.only_from("Add", "Mul", "Div", "Pow")):
        a, b = (_polynomial(each, x, depth - 1) for each in node.inputs)
        if node.op == "Add":
            length = max(len(a), len(b))
            return np.asarray(np.pad(a, (0, length - len(a))) + np.pad(b, (0, length - len(b))))
        if node.op == "Mul":
            return np.convolve(a, b)
        if node.op == "Div" and len(b) == 1 and b[0]:
            return np.asarray(a / b[0])
        if node.op == "Pow" and b.tolist() in ([2], [3]):
            return np.convolve(np.convolve(a, a), a if b[0] == 3 else [1.0])
    return np.array([np.nan])


def _without_vector(node: Node) -> list[tuple[Node, Tensor]]:
    producers = ((x.only_from("Mul", "Div"), other) for x, other in operands(node))
    return [(producer, other) for producer, other in producers if producer]


def _is_vector(tensor: Tensor, norm: _Norm) -> bool:
    return tensor.shape == (norm.x.shape or ())[norm.axis :]


def _scaled_norm(node: Node) -> _Norm | None:
    for inner, scale in _without_vector(node) if node.op == "Mul" else ():
        if (norm := _norm(inner)) and _is_vector(scale, norm):
            return norm._replace(scale=scale)
    return _norm(node)


def _norm(node: Node) -> _Norm | None:
    for x, other in operands(node):
        radicand = _under_root(other, is_inverse=node.op == "Mul")
        add = radicand.only_from("Add") if radicand else None
        if not add or x.dtype not in _TOLERANCES or x.size == 0:
            continue
        variance, epsilon = with_scalar(add)
        mean = variance.only_from("ReduceMean")
        if not mean or epsilon is None or (axis := _first_of_last_axes(mean)) is None:
            continue
        if _polynomial(mean.input, x, 1).tolist() == [0, 0, 1]:
            return _Norm(x, axis, epsilon)
    return None


def _under_root(y: Tensor, *, is_inverse: bool) -> Tensor | None:
    """Return the r of y = sqrt(r), or with `is_inverse` the r of y = 1 / sqrt(r)."""
    if (power := y.only_from("Pow")) and with_scalar(power)[1] == (-0.5 if is_inverse else 0.5):
        return power.input
    if is_inverse:
        inverse = y.only_from("Reciprocal", "Div")
        if not inverse or (inverse.op == "Div" and scalar(*inverse.inputs) != 1):
            return None
        y = inverse.inputs[-1]
    root = y.only_from("Sqrt")
    return root.input if root else None


def _first_of_last_axes(mean: Node) -> int | None:
    """Return a mean's first axis, counted from the end, if it suits a norm.

    The mean must be over the last axes and keep them, and their sizes must be fixed, and not 0.
    """
    shape = mean.input.shape or ()
    axes = axes_of(mean, len(shape))
    if not axes or not mean.get("keepdims", 1) or min(axes) != len(shape) - len(axes):
        return None
    sizes = [shape[axis] for axis in axes]
    return -len(axes) if all(isinstance(size, int) and size for size in sizes) else None


def _uncentred(norm: _Norm) -> Tensor | None:
    """Return the x of a norm of x - mean(x), or None if the norm's input is not centred."""
    if (sub := norm.x.made_by("Sub")) and (mean := sub.inputs[1].made_by("ReduceMean")):
        is_own = mean.input is sub.input and _first_of_last_axes(mean) == norm.axis
        return sub.input if is_own else None
    return None


def _add_norm(net: Net, op_type: str, x: Tensor, norm: _Norm, *bias: Tensor) -> Tensor:
    sizes = [int(size) for size in (norm.x.shape or ())[norm.axis :]]
    scale = norm.scale or net.constant(np.ones(sizes), norm.x.dtype)
    return net.add(op_type, x, scale, *bias, axis=norm.axis, epsilon=norm.epsilon)
