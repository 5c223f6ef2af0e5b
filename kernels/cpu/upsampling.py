"""Takes the zeros out of a transposed convolution, which the importer writes with them.

Each *phase* of the result, its place within one stride, meets only some of the weights. So the
phases are the channels of one small convolution of the plain input, and are then interleaved.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from math import prod
from typing import NamedTuple

from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.formats import is_float
from aoe.kernels.ir.graph import Graph, Node, Value
from aoe.kernels.ir.language import Expr, Span
from aoe.kernels.ir.primitives import Conv, Pad, Reshape, Slice, Slide
from aoe.kernels.ir.sizes import is_open, largest

_LEAST_GROUP_CHANNELS = 8
"""Narrower groups would become more matmuls than they repay."""


class _Axis(NamedTuple):
    """One axis of the small convolution, and where the result starts among its phases."""

    phases: int
    slide: Slide
    start: int


def split_phases(graph: Graph) -> Graph:
    """Rewrite each convolution of an input that is stuffed with zeros."""
    producers: dict[Value, Node] = {}

    def rule(new: Graph, node: Node) -> Value | None:
        result = _without_zeros(new, node, producers)
        if result is None and node.outputs:
            producers[node.output] = node
        return result

    return graph.rewritten(rule)


def _without_zeros(graph: Graph, node: Node, producers: Mapping[Value, Node]) -> Value | None:
    conv = node.operation
    if type(conv) is not Conv or not is_float(node.output.dtype) or len(node.inputs) != 2:
        return None
    stuffed, weights = node.inputs
    groups = stuffed.shape[1] // weights.shape[1]
    if any(slide.stride > 1 or slide.dilation > 1 for slide in conv.slides) or (
        groups > 1 and weights.shape[1] < _LEAST_GROUP_CHANNELS
    ):
        return None
    stuffed, skipped = _uncropped(stuffed, conv.slides, producers)
    source, strides = _unstuffed(stuffed, producers)
    if prod(strides) == 1 or strides[:2] != [1, 1]:
        return None
    x = Expr(graph, source).reshape(n // s for n, s in zip(stuffed.shape, strides, strict=True))
    space = node.output.shape[2:]
    axes = list(map(_axis_of, conv.slides, skipped, strides[2:], x.shape[2:], space))
    if any(axis.start < 0 for axis in axes):
        return None
    by_phase = _weights_by_phase(Expr(graph, weights), axes, groups)
    result = _interleaved(x.conv(by_phase, [axis.slide for axis in axes], groups), axes, groups)
    kept = (Span(axis.start, n) for axis, n in zip(axes, space, strict=True))
    return result.slice(dict(enumerate(kept, 2))).value


def _uncropped(
    value: Value, slides: Sequence[Slide], producers: Mapping[Value, Node]
) -> tuple[Value, Sequence[int]]:
    """Look through a crop of sides that are not padded. Also return where each axis then starts."""
    match producers.get(value):
        case Node(Slice(starts, steps), [whole]) if set(steps) == {1} and not is_open(*starts):
            sides = zip(slides, starts[2:], value.shape[2:], whole.shape[2:], strict=True)
            pads_a_cut = any(
                (start and slide.before) or (start + count != extent and slide.after)
                for slide, start, count, extent in sides
            )
            if value.shape[:2] == whole.shape[:2] and not pads_a_cut:
                return whole, starts[2:]
    return value, [0] * len(slides)


def _unstuffed(value: Value, producers: Mapping[Value, Node]) -> tuple[Value, list[int]]:
    """Return what was stuffed with zeros to give a value, and the stride on each of its axes."""
    shape, strides = list(value.shape), [1] * value.rank
    while True:
        match producers.get(value):
            case Node(Reshape(), [source]):
                value = source
            case Node(Pad((0, 0, 0), (0, zeros, 0), 0), [source]) if source.shape[
                1
            ] == 1 and not is_open(zeros):
                fitting = [
                    axis
                    for axis, extent in enumerate(shape)
                    if prod(shape[axis + 1 :]) == source.shape[2]
                    if extent % (zeros + 1) == 0 and strides[axis] == 1
                ]
                if not fitting:
                    return value, strides
                value, strides[fitting[0]] = source, zeros + 1
                shape[fitting[0]] //= zeros + 1
            case _:
                return value, strides


def _axis_of(slide: Slide, skipped: int, stride: int, extent: int, results: int) -> _Axis:
    taps = ceil_div(slide.size, stride)
    # Where the last weight lies in the stuffed input, for the first result.
    first = skipped - slide.before + slide.size - 1
    before = min(max(taps - 1 - first // stride, 0), taps - 1)
    after = largest((first + results - 1) // stride + 1 - extent, 0)
    return _Axis(stride, Slide(taps, 1, 1, before, after), first - (taps - 1 - before) * stride)


def _weights_by_phase(weights: Expr, axes: Sequence[_Axis], groups: int) -> Expr:
    """Return weights whose outputs are ordered by group, then phase, and then channel."""
    outputs, channels, *sizes = weights.shape
    missing = [axis.slide.size * axis.phases - n for axis, n in zip(axes, sizes, strict=True)]
    split = chain.from_iterable((axis.slide.size, axis.phases) for axis in axes)
    parts = weights.pad([0, 0, *missing], [0] * weights.rank).reshape(
        [groups, -1, channels, *split]
    )
    taps, phases = range(3, parts.rank, 2), range(4, parts.rank, 2)
    parts = parts.slice({axis: range(parts.shape[axis])[::-1] for axis in phases})
    return parts.transpose([0, *phases, 1, 2, *taps]).reshape(
        [outputs * prod(axis.phases for axis in axes), channels, *(a.slide.size for a in axes)]
    )


def _interleaved(result: Expr, axes: Sequence[_Axis], groups: int) -> Expr:
    """Move each phase to its pixel. With the channels last, every move copies whole runs."""
    images, channels, *space = result.shape
    rank, phases = len(space), [axis.phases for axis in axes]
    parts = result.transpose([0, *range(2, 2 + rank), 1]).reshape(
        [images, *space, groups, *phases, channels // (groups * prod(phases))]
    )
    pairs = chain.from_iterable((1 + axis, 2 + rank + axis) for axis in range(rank))
    pixels = parts.transpose([0, *pairs, 1 + rank, parts.rank - 1]).reshape(
        [
            images,
            *(n * count for n, count in zip(space, phases, strict=True)),
            channels // prod(phases),
        ]
    )
    return pixels.transpose([0, 1 + rank, *range(1, 1 + rank)])
