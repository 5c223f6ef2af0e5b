"""Which part of a tensor a tile of a kernel's loops touches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, TypeAlias, TypeVar, cast

from aoe.kernels.ir.counting import Num, Quantity, Real, ceil_div, minimum, product
from aoe.kernels.ir.formats import Box, Format, Layout, Shape
from aoe.kernels.ir.workload import Place, TensorType

Extents: TypeAlias = Sequence[Quantity]
"""A tile's size on each loop axis."""
_Method = TypeVar("_Method", bound=Callable[..., Any])

GROUP = -1
"""The last loop axis counts a convolution's groups. It has size 1 in other kernels."""


def resized(extents: Sequence[Num], axis: int, size: Num) -> tuple[Num, ...]:
    """Return the extents with another size on one axis."""
    changed = list(extents)
    changed[axis] = size
    return tuple(changed)


def as_shape(extents: Extents) -> Shape:
    """Convert the extents of a single schedule to ints."""
    return tuple(map(int, extents))


@dataclass(frozen=True, slots=True)
class Span:
    """How one axis of a tensor follows a loop axis, if any.

    Loop position p on `axis` touches `reach` elements from `p // per * stride + offset`.
    """

    axis: int | None
    stride: int = 1
    offset: int = 0
    reach: int = 1
    per: int = 1
    group_stride: int = 0

    def extent(self, extents: Sequence[Num]) -> Num:
        """Return how many elements a tile with these extents touches."""
        if self.axis is None:
            return self.reach
        steps = extents[self.axis] if self.per == 1 else ceil_div(extents[self.axis], self.per)
        if self.stride == self.reach == 1:
            return steps
        return (steps - 1) * abs(self.stride) + self.reach

    def start(self, position: Sequence[int], extents: Shape) -> int:
        """Return the first element that the tile at `position` touches, which may be padding."""
        start = self.offset + position[GROUP] * self.group_stride
        if self.axis is None:
            return start
        lowest = position[self.axis] + (extents[self.axis] - 1 if self.stride < 0 else 0)
        return start + lowest // self.per * self.stride


def _kept_for_ints(method: _Method) -> _Method:
    """Keep an access's figures for single tiles, since a search's schedules share most sizes."""

    @wraps(method)
    def kept(self: Access, extents: Extents) -> Any:
        for extent in extents:
            if type(extent) is not int:
                return method(self, extents)
        if (figure := self._figures.get(key := (method, *extents))) is None:
            figure = self._figures[key] = method(self, extents)
        return figure

    return cast(_Method, kept)


@dataclass(frozen=True, eq=False)
class Access:
    """A tensor, and how a kernel's loops move over each of its axes."""

    tensor: int
    """The workload's inputs are numbered first, then the output, then the workspace."""
    layout: Layout
    place: Place
    spans: tuple[Span, ...]

    @classmethod
    def of(cls, tensor: int, operand: TensorType, spans: Sequence[Span]) -> Access:
        """Build an access in which axes of size 1 broadcast, whatever their spans say."""
        pairs = zip(spans, operand.shape, strict=False)
        kept = tuple(span if size > 1 else Span(None) for span, size in pairs)
        return cls(tensor, operand.layout, operand.place, kept)

    def in_format(self, format: Format) -> Access:
        """Return the same access to a copy of the tensor in another format."""
        return replace(self, layout=replace(self.type, format=format).layout)

    @property
    def type(self) -> TensorType:
        return TensorType(self.layout.shape, self.layout.dtype, self.layout.format, self.place)

    @cached_property
    def axes(self) -> frozenset[int]:
        """The loop axes along which the touched part moves."""
        moving = {span.axis for span in self.spans if span.axis is not None and span.stride}
        return frozenset(moving | {GROUP for span in self.spans if span.group_stride})

    def tile(self, extents: Sequence[Num]) -> list[Num]:
        """Return the most that a tile touches on each axis of the tensor, wherever it lies."""
        return [
            minimum(span.extent(extents) + slack if slack else span.extent(extents), size)
            for span, slack, size in self._axes_with_slack
        ]

    @_kept_for_ints
    def tile_bytes(self, extents: Sequence[Num]) -> Num:
        """Return the most bytes of the tensor that a tile touches."""
        return self.layout.tile_bytes(self.tile(extents))

    @_kept_for_ints
    def traffic(self, extents: Sequence[Num]) -> tuple[Num, Num]:
        """Return the bytes that a tile moves, and the bytes in each contiguous run of them."""
        return self.layout.traffic(self.tile(extents))

    @_kept_for_ints
    def fresh_part(self, extents: Sequence[Real]) -> Real:
        """Return the fraction of a tile that its neighbours' windows do not overlap."""
        return product(
            minimum(
                extents[span.axis] * abs(span.stride) / minimum(span.extent(extents), size), 1.0
            )
            for span, _, size in self._axes_with_slack
            if span.axis is not None and span.reach > abs(span.stride) > 0
        )

    def box(self, position: Sequence[int], extents: Shape) -> Box:
        """Return the part of the tensor that the tile at `position` touches. It may be empty."""
        box = []
        for span, size in zip(self.spans, self.layout.shape, strict=True):
            start = span.start(position, extents)
            stop = start + span.extent(extents) + (extents[GROUP] - 1) * span.group_stride
            if not 0 <= start <= stop <= size:
                start, stop = min(max(start, 0), size), min(max(stop, 0), size)
            box.append((start, stop))
        return tuple(box)

    def locate(self, point: Sequence[int]) -> dict[int, int]:
        """Return the loop position at which an element of the output is written."""
        position = {}
        for span, coordinate in zip(self.spans, point, strict=True):
            if span.group_stride:
                position[GROUP], coordinate = divmod(coordinate, span.group_stride)
            if span.axis is not None:
                position[span.axis] = coordinate
        return position

    @cached_property
    def _figures(self) -> dict[tuple[object, ...], Any]:
        return {}

    @cached_property
    def _axes_with_slack(self) -> list[tuple[Span, int, int]]:
        """Each axis's span, slack and size.

        A tile that may start inside a format's block brings the start of that block with it. The
        slack is the most elements that this adds.
        """
        axes = []
        for axis, span in enumerate(self.spans):
            granule = self.layout.granule(axis)
            slack = 0 if span.stride == 1 and span.offset % granule == 0 else granule - 1
            axes.append((span, slack, self.layout.shape[axis]))
        return axes
