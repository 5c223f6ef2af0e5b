"""Recognises computed indices that just count along each axis, as in `x[..., :n] = y`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import Node, Value
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.primitives import Concat, Iota, Map, Reshape, Slice


class _Ramp(NamedTuple):
    """A tensor in which each element is `start` plus its position on `axis`, if that is given."""

    start: int
    axis: int | None


def box_corner(indices: Expr) -> list[int] | None:
    """Return where a box starts, if the indices list just its positions, in their own order."""
    producers = {node.output: node for node in indices.graph.nodes if node.outputs}
    match producers.get(indices.value):
        case Node(Concat(axis), parts) if (
            axis == len(parts) == indices.shape[-1] == indices.rank - 1
        ):
            ramps = [_ramp(part, producers) for part in parts]
        case _ if indices.rank == 2 and indices.shape[1] == 1:
            ramps = [_ramp(indices.value, producers)]
        case _:
            return None
    starts = [
        ramp.start
        for axis, ramp in enumerate(ramps)
        if ramp and ramp.axis == (None if indices.shape[axis] == 1 else axis)
    ]
    return starts if len(starts) == len(ramps) else None


def _ramp(value: Value, producers: Mapping[Value, Node]) -> _Ramp | None:
    long_axes = _long_axes(value)
    if value.is_constant:
        return _constant_ramp(value.elements())
    match producers.get(value):
        case Node(Iota(start)):
            return _Ramp(start, 0 if long_axes else None)
        case Node(Map("where"), [_, source, other]) if (
            source is other and source.shape == value.shape
        ):
            return _ramp(source, producers)
        case Node(Reshape(), [source]) if _keeps_axes(source, value):
            if (inner := _ramp(source, producers)) and inner.axis is not None:
                return inner._replace(axis=long_axes[_long_axes(source).index(inner.axis)])
            return inner
        case Node(Slice(starts, steps), [source]):
            if not (inner := _ramp(source, producers)) or (axis := inner.axis) is None:
                return inner
            if steps[axis] == 1:
                return _Ramp(inner.start + starts[axis], axis if axis in long_axes else None)
    return None


def _constant_ramp(numbers: Array) -> _Ramp | None:
    if not numbers.size:
        return None
    start = int(numbers.flat[0])
    offsets = [(None, 0), *enumerate(np.indices(numbers.shape, sparse=True))]
    return next((_Ramp(start, axis) for axis, n in offsets if (numbers == start + n).all()), None)


def _long_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if size != 1]


def _keeps_axes(source: Value, view: Value) -> bool:
    """Return whether a view only adds or drops axes of 1. A lone size can differ only in form."""
    old, new = ([size for size in value.shape if size != 1] for value in (source, view))
    return len(old) == len(new) and sum(a != b for a, b in zip(old, new, strict=True)) < 2
