"""Cuts a plan into the ranges of kernels that machine code runs in one call each."""

from __future__ import annotations

from types import UnionType
from typing import NamedTuple

from aoe.kernels.ir.flow import TOP, Flow
from aoe.kernels.ir.plan import Kernel, PlanStep


class Segment(NamedTuple):
    """A range of kernels for the engine, and then a step that Python must run or observe."""

    scope: int
    first: int
    last: int
    position: int
    step: PlanStep | None


def segments_between(flow: Flow, kind: type | UnionType) -> tuple[list[Segment], dict[int, int]]:
    """Return the segments that end at steps of this kind, and each such step's segment."""
    segments: list[Segment] = []
    first, last, current = 0, 0, TOP
    for position, step in enumerate(flow.plan.steps):
        if (scope := flow.scopes[position]) != current and first < last:
            segments.append(Segment(current, first, last, -1, None))
            first = last
        current, last = scope, last + isinstance(step, Kernel)
        if isinstance(step, kind):
            segments.append(Segment(scope, first, last, position, step))
            first = last
    segments.append(Segment(current, first, last, -1, None))
    return segments, {segment.position: number for number, segment in enumerate(segments)}
