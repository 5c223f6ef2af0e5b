"""Takes a gradient back through one primitive, as reverse-mode differentiation does.

It only serves to rank roundings, so a step such as Floor counts as the slope that it follows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from aoe.kernels.ir.elementwise import FUNCTIONS, neutral_element
from aoe.kernels.ir.formats import Array, Shape
from aoe.kernels.ir.primitives import (
    Concat,
    Conv,
    Gather,
    Map,
    MatMul,
    Move,
    Pad,
    Primitive,
    Reduce,
    Reshape,
    Slide,
    Transpose,
    Window,
)

_RELATIVE_STEP = 1e-5

_SLOPES: dict[str, Sequence[Callable[..., Any]]] = {
    "add": (lambda y, a, b: 1, lambda y, a, b: 1),
    "sub": (lambda y, a, b: 1, lambda y, a, b: -1),
    "mul": (lambda y, a, b: b, lambda y, a, b: a),
    "div": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "exp": (lambda y, x: y,),
    "relu": (lambda y, x: x > 0,),
    "where": (lambda y, c, a, b: y.dtype.kind != "f", lambda y, c, *_: c, lambda y, c, *_: ~c),
    "quantize": (lambda y, x, s, z: 1 / s, lambda y, x, s, z: -x / s / s, lambda *_: 1),
    "cast": (lambda y, x: x.dtype.kind != "b" or y.dtype.kind != "f",),
    **dict.fromkeys(("floor", "ceil", "round"), (lambda y, x: 1,)),
}
"""For each operand, the slope given the result and the operands. Others are found numerically."""


def operand_gradient(
    primitive: Primitive, operands: Sequence[Array], result: Array, gradient: Array, position: int
) -> Array:
    """Return the gradient of the operand at `position`, given the gradient of the result."""
    x = operands[position]
    match primitive:
        case Map():
            return _summed_to(x.shape, gradient * _slope(primitive, operands, result, position))
        case MatMul():
            return _summed_to(x.shape, _of_factor(primitive, operands, gradient, position))
        case Conv() if position < 2:
            return _of_convolution(primitive, operands, gradient, position)
        case Reduce(reducer="sum"):
            return np.broadcast_to(gradient, x.shape)
        case Reduce():
            return np.asarray(
                gradient * (result / x if primitive.reducer == "prod" else x == result), np.float32
            )
        case Window():
            return _of_window(primitive, x, result, gradient)
        case Reshape():
            return gradient.reshape(x.shape)
        case Transpose():
            return gradient.transpose(np.argsort(primitive.permutation))
        case Concat():
            ends = np.cumsum([each.shape[primitive.axis] for each in operands])
            return np.split(gradient, ends[:-1], primitive.axis)[position]
        case Move() | Gather() if position == 0:
            return _moved_back(primitive, operands, gradient)
    return assumed_gradient(x, [(result, gradient)])


def assumed_gradient(operand: Array, results: Sequence[tuple[Array, Array]]) -> Array:
    """Return a gradient for an operand of an opaque step, given its results and their gradients.

    The step is assumed to pass a relative error on unchanged.
    """
    effect = np.linalg.norm([_norm(g * y if y.dtype.kind == "f" else g) for y, g in results])
    size = _norm(operand) if operand.dtype.kind == "f" else operand.size**0.5
    return random_signs(operand.shape) * np.float32(effect / (size or 1))


def random_signs(shape: Shape) -> Array:
    """Return ones of either sign. They are seeded, so that a search can be repeated."""
    bits = np.random.default_rng(shape).integers(0, 2, shape, np.int8)
    return np.asarray(bits * 2 - 1, np.float32)


def _norm(values: Array) -> float:
    return float(np.linalg.norm(values[np.isfinite(values)].astype(np.float64)))


def _summed_to(shape: Shape, gradient: Array) -> Array:
    """Undo a broadcast."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return np.asarray(gradient.sum(axes) if axes else gradient, np.float32).reshape(shape)


def _slope(primitive: Map, operands: Sequence[Array], result: Array, position: int) -> Any:
    function = FUNCTIONS[primitive.function]
    if slopes := _SLOPES.get(primitive.function):
        return slopes[position](result, *operands)
    if function.is_predicate or not (function.rescales or result.dtype.kind == "f"):
        # A decision has no slope. It is at risk from any error that is large for its operands.
        largest = np.abs(operands[position].astype(np.float32)).max()
        return (-1) ** position / (largest or 1)
    wide = [each.astype(np.float64) for each in operands]
    step = _RELATIVE_STEP * np.abs(wide[position]) + 1e-12
    above, below = (
        function.compute(*wide[:position], wide[position] + change, *wide[position + 1 :])
        for change in (step, -step)
    )
    return (above - below) / (2 * step)


def _of_factor(matmul: MatMul, operands: Sequence[Array], gradient: Array, position: int) -> Array:
    other = operands[1 - position].astype(np.float32, copy=False)
    is_transposed = (matmul.transpose_a, matmul.transpose_b)
    other = other if is_transposed[1 - position] else other.swapaxes(-1, -2)
    own: Array = other @ gradient if position else gradient @ other
    return own.swapaxes(-1, -2) if is_transposed[position] else own


def _of_convolution(conv: Conv, operands: Sequence[Array], gradient: Array, position: int) -> Array:
    x, weights = (each.astype(np.float32, copy=False) for each in operands[:2])
    slides, batch, depth = (Slide(), Slide(), *conv.slides), len(x), weights.shape[1]
    padded, inner = _padded(x, slides, 0)
    own = np.zeros_like(weights if position else padded)
    for group, first in enumerate(range(0, len(weights), conv.group_outputs)):
        outputs = slice(first, first + conv.group_outputs)
        channels = slice(group * depth, (group + 1) * depth)
        by_pixel = gradient[:, outputs].reshape(batch, -1, gradient[0, 0].size)
        for tap, reach in _taps(slides, x.shape):
            read = padded[:, channels][reach]
            weight: tuple[slice | int, ...] = (outputs, slice(read.shape[1]), *tap[2:])
            if position:
                pixels = read.reshape(batch, read.shape[1], -1)
                own[weight] = (by_pixel @ pixels.swapaxes(1, 2)).sum(0)
            else:
                spread = np.ascontiguousarray(weights[weight].T) @ by_pixel
                own[:, channels][reach] += spread.reshape(read.shape)
    return own if position else own[inner]


def _of_window(window: Window, x: Array, result: Array, gradient: Array) -> Array:
    fill = neutral_element(window.reducer, "float32")
    padded, inner = _padded(x.astype(np.promote_types(x.dtype, np.float32)), window.slides, fill)
    own = np.zeros_like(padded)
    for _, reach in _taps(window.slides, x.shape):
        own[reach] += gradient if window.reducer == "sum" else gradient * (padded[reach] == result)
    return own[inner]


def _padded(x: Array, slides: Sequence[Slide], fill: float) -> tuple[Array, tuple[slice, ...]]:
    """Return the array with the slides' padding, and where in it the array lies."""
    inner = tuple(slice(s.before, s.before + n) for s, n in zip(slides, x.shape, strict=True))
    return np.pad(x, [(s.before, s.after) for s in slides], constant_values=fill), inner


def _taps(
    slides: Sequence[Slide], shape: Shape
) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
    """Yield each place in the window, and the elements of the padded array that it meets."""
    spans = [(s.positions(n) - 1) * s.stride + 1 for s, n in zip(slides, shape, strict=True)]
    for tap in product(*(range(slide.size) for slide in slides)):
        axes = zip(tap, slides, spans, strict=True)
        yield tap, tuple(slice(t * s.dilation, t * s.dilation + n, s.stride) for t, s, n in axes)


def _moved_back(primitive: Primitive, operands: Sequence[Array], gradient: Array) -> Array:
    """Move the elements' numbers as the primitive would, and add up what arrives for each."""
    x = operands[0]
    numbers = np.arange(1, x.size + 1).reshape(x.shape)
    mover = replace(primitive, value=0) if isinstance(primitive, Pad) else primitive
    sources = mover.evaluate([numbers, *operands[1:]], "int64")
    sums = np.bincount(sources.ravel(), gradient.ravel(), x.size + 1)
    return sums[1:].reshape(x.shape).astype(np.float32)
