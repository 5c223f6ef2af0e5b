"""How a loop nest reads its first step, if that moves elements or slides a window over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from aoe.kernels.cpu.expressions import conversion, reduce_expression
from aoe.kernels.cpu.source import block, linear, literal, loop, number, register_type, strides_of
from aoe.kernels.errors import EmptySpaceError
from aoe.kernels.ir.elementwise import narrow, neutral_element
from aoe.kernels.ir.primitives import (
    Concat,
    Gather,
    Iota,
    Pad,
    Slice,
    Slide,
    Transpose,
    Window,
    accumulator_dtype,
)
from aoe.kernels.ir.sizes import bounds, is_open
from aoe.kernels.ir.workload import Workload

Reader = Callable[[str, Callable[[int], str]], tuple[list[str], str]]
"""Returns the C that reads one element: some statements, and then an expression.

It takes the element's offset, and a function that gives the coordinate on each axis of `spans`.
"""


@dataclass(frozen=True)
class Region:
    """A box of the result, all of which is read from its source in one way."""

    read: Reader
    strides: Sequence[int]
    base: int = 0
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Its range on each axis where it is not the whole.

    Those axes must not be merged with others.
    """
    condition: str = ""
    """C that is false if the result holds these elements already."""
    look_up: Callable[[Callable[[int], str]], list[str]] | None = None
    """Gives statements that `read` needs before it. They depend only on the axes of `spans`."""


def regions_of(workload: Workload) -> list[Region]:
    """Return the regions that together cover the result of a workload's head."""
    head, shape = workload.head, workload.shapes[len(workload.inputs)]
    if isinstance(head.primitive, Iota):
        return [
            Region(lambda at, _: ([], conversion(at, "", head.dtype)), [1], head.primitive.start)
        ]
    source = head.arguments[0]
    strides, extents = strides_of(workload.inputs[source]), workload.shapes[source]

    def plain(value: int) -> Reader:
        return lambda at, _: (
            [],
            conversion(f"o->x{value}[{at}]", workload.dtypes[value], head.dtype),
        )

    match head.primitive:
        case Transpose(permutation):
            return [Region(plain(source), [strides[axis] for axis in permutation])]
        case Slice(starts, steps):
            for start, step, count, extent in zip(starts, steps, shape, extents, strict=True):
                if is_open(start, step, count, extent):
                    continue  # The model's conditions keep it inside.
                if not (0 <= start < extent and 0 <= start + (count - 1) * step < extent):
                    raise EmptySpaceError("it slices beyond its operand")
            walked = [stride * step for stride, step in zip(strides, steps, strict=True)]
            return [Region(plain(source), walked, _offset(starts, strides))]
        case Concat(axis):
            regions, start = [], 0
            for value in head.arguments:
                own, stop = strides_of(workload.inputs[value]), start + workload.shapes[value][axis]
                regions.append(Region(plain(value), own, -start * own[axis], {axis: (start, stop)}))
                start = stop
            if workload.output.spare != 0:
                regions[0] = replace(regions[0], condition=f"o->x{source} != o->result")
            return regions
        case Pad(before, after, value):
            fill = literal(narrow(np.array(value), head.dtype).item(), head.dtype)
            regions, inside = [], dict[int, tuple[int, int]]()
            for axis in (
                axis for axis in range(len(shape)) if (before[axis], after[axis]) != (0, 0)
            ):
                start, stop = before[axis], shape[axis] - after[axis]
                for span in (
                    span for span in ((0, start), (stop, shape[axis])) if span[0] != span[1]
                ):
                    regions.append(
                        Region(lambda *_: ([], fill), [0] * len(shape), 0, inside | {axis: span})
                    )
                inside[axis] = start, stop
            return [*regions, Region(plain(source), strides, -_offset(before, strides), inside)]
        case Gather(axis):
            return [_gather_region(workload, axis)]
        case Window(reducer, slides):
            return [_window_region(workload, reducer, slides)]
    raise EmptySpaceError(f"a processor has no kernel for {type(head.primitive).__name__}")


def _offset(place: Sequence[int], strides: Sequence[int]) -> int:
    return sum(at * stride for at, stride in zip(place, strides, strict=True))


def _gather_region(workload: Workload, axis: int) -> Region:
    table, indices = workload.head.arguments
    strides, extent = strides_of(workload.inputs[table]), workload.shapes[table][axis]
    stride, strides[axis] = strides[axis], 0

    def look_up(coordinate: Callable[[int], str]) -> list[str]:
        return [
            f"const long given = o->x{indices}[{coordinate(axis)}];",
            f"const long picked = given < 0 ? given + {number(extent)} : given;",
            f"const int is_outside = (uint64_t)picked >= {number(extent)};",
            "is_faulty |= is_outside;",
            f"const long found = (is_outside ? 0 : picked) * {number(stride)};",
        ]

    def read(at: str, _: Callable[[int], str]) -> tuple[list[str], str]:
        element = f"o->x{table}[{at} + found]"
        if bounds(extent)[0] < 1:  # An empty table has no first element to stand in.
            element = f"({number(extent)} ? {element} : 0)"
        return [], conversion(element, workload.dtypes[table], workload.head.dtype)

    return Region(read, strides, 0, {axis: (0, workload.shapes[indices][0])}, look_up=look_up)


def _window_region(workload: Workload, reducer: str, slides: Sequence[Slide]) -> Region:
    source, dtype = workload.head.arguments[0], accumulator_dtype(workload.head.dtype)
    strides, shape = strides_of(workload.inputs[source]), workload.shapes[len(workload.inputs)]
    sliding = {axis: slide for axis, slide in enumerate(slides) if slide != Slide()}

    def read(at: str, coordinate: Callable[[int], str]) -> tuple[list[str], str]:
        taps = linear([(at, 1), *((f"at{axis}", strides[axis]) for axis in sliding)])
        lines = [
            f"const {register_type(dtype)} tap = o->x{source}[{taps}];",
            f"pooled = {reduce_expression(reducer, 'pooled', 'tap')};",
        ]
        for axis, slide in reversed(sliding.items()):
            place = linear(
                [(coordinate(axis), slide.stride), (f"t{axis}", slide.dilation)], -slide.before
            )
            extent = number(workload.shapes[source][axis])
            inside = block(f"if ((uint64_t)at{axis} < {extent})", lines)
            lines = loop(f"t{axis}", 0, slide.size, [f"const long at{axis} = {place};", *inside])
        start = literal(neutral_element(reducer, dtype), dtype)
        return [f"{register_type(dtype)} pooled = {start};", *lines], conversion(
            "pooled", dtype, workload.head.dtype
        )

    walked = [0 if axis in sliding else stride for axis, stride in enumerate(strides)]
    return Region(read, walked, 0, {axis: (0, shape[axis]) for axis in sliding})
