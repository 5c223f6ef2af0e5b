"""A run of steps on the vector unit: the work and the room that it takes for a tile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from aoe.kernels.ir.counting import Quantity, product, round_up
from aoe.kernels.ir.elementwise import FUNCTIONS
from aoe.kernels.ir.formats import BLOCK_BYTES, Format, Layout, Shape, layout_of
from aoe.kernels.ir.primitives import Concat, Map, Reduce, Slice, Transpose, Window
from aoe.kernels.ir.quantized import rescales
from aoe.kernels.ir.workload import Step, TensorType, Workload
from aoe.kernels.npu.access import Extents, resized

_Axes: TypeAlias = tuple[int, ...]
"""The axes on which a value is longer than 1. They give its size in any tile."""

_SLOW_BYTES = 8
"""An exponential, root or division does 32 elements in the time of 256 bytes of adds."""
_ROW_SUM_BYTES = 7 * 256
"""Reducing across the lanes of a vector takes seven steps for each result."""
_SHUFFLE_PASSES = 2
_MOST_PARTS = 16
_LANES = BLOCK_BYTES // 2


class Chain:
    """Steps that the vector unit applies to a tile, with their work and their scratch space.

    Work is counted in bytes that pass through the vector unit.
    """

    def __init__(self, workload: Workload, values: Sequence[int], free_steps: int = 0) -> None:
        """Count the work of all but the first `free_steps`, which are done as operands arrive."""
        self.workload = workload
        self.values = tuple(values)
        """For each input, the value of the whole kernel that it stands for."""
        self.instructions = 0
        self._work: Counter[_Axes] = Counter()
        self._lane_axis = self._innermost(self._widest_value())
        self._count_steps(free_steps)
        self._count_shuffles()
        if not self.instructions:
            self._add_passes(workload.output.shape, workload.output.layout.itemsize)
        self._scratch = self._peak_temporaries()

    @classmethod
    def extract(
        cls,
        workload: Workload,
        result: int,
        output: TensorType,
        given: Collection[int] = (),
        given_format: Format = "ND",
        free_steps: int = 0,
    ) -> Chain:
        """Return the steps that compute the value `result` from inputs and `given` values."""
        first_step = len(workload.inputs)
        needed = {result}
        for value in range(result, first_step - 1, -1):
            if value in needed and value not in given:
                needed.update(workload.steps[value - first_step].arguments)
        leaves = sorted(v for v in needed if v < first_step or v in given)
        inner = sorted(needed.difference(leaves))
        number = {value: i for i, value in enumerate((*leaves, *inner))}
        inputs = tuple(
            workload.inputs[v]
            if v < first_step
            else TensorType(workload.shapes[v], workload.dtypes[v], given_format)
            for v in leaves
        )
        steps = tuple(
            replace(step, arguments=tuple(number[v] for v in step.arguments))
            for step in (workload.steps[v - first_step] for v in inner)
        )
        steps = steps or (Step(Map("cast"), (0,), output.dtype),)
        return cls(Workload(inputs, steps, output), leaves, free_steps)

    def in_part(self, position: int) -> Chain:
        """Return the chain for the tiles in one operand of the concatenation that it starts with.

        The other operands are merged, so that a tile costs no more to run if there are many.
        """
        head = self.workload.head
        is_wide = isinstance(head.primitive, Concat) and len(head.arguments) > _MOST_PARTS
        return self._by_part[position] if is_wide else self

    @cached_property
    def _by_part(self) -> list[Chain]:
        workload = self.workload
        (head, *later), first_step = workload.steps, len(workload.inputs)
        assert isinstance(head.primitive, Concat)
        axis, chains = head.primitive.axis, []
        beside = sorted({v for step in later for v in step.arguments if v < first_step})
        number = {
            v: at for at, v in enumerate([*beside, *range(first_step, len(workload.shapes))], 3)
        }
        steps = (
            replace(head, arguments=(0, 1, 2)),
            *(replace(s, arguments=tuple(number[v] for v in s.arguments)) for s in later),
        )
        edges = list(accumulate((workload.shapes[v][axis] for v in head.arguments), initial=0))
        for value, start, stop in zip(head.arguments, edges, edges[1:], strict=False):
            part = workload.inputs[value]
            before, after = (
                replace(part, shape=resized(part.shape, axis, n)) for n in (start, edges[-1] - stop)
            )
            inputs = (before, part, after, *(workload.inputs[v] for v in beside))
            chain = copy(self)
            chain.workload = Workload(inputs, steps, workload.output)
            chain.values = tuple(self.values[v] for v in (value, value, value, *beside))
            chains.append(chain)
        return chains

    def work_bytes(self, extents: Extents) -> Quantity:
        """Return the bytes that pass through the vector unit for one tile."""
        return sum(each * self._elements(axes, extents) for axes, each in self._work.items())

    def scratch_bytes(self, extents: Extents) -> Quantity:
        """Return the bytes of UB that one tile's intermediate results need."""
        return sum(each * self._elements(axes, extents) for axes, each in self._scratch.items())

    def fold_bytes(self, reduce: Reduce, extents: Extents) -> Quantity:
        """Return the work of reducing one tile of this chain's result into an accumulator."""
        axes = _long_axes(self.workload.output.shape)
        work = self._elements(axes, extents) * self.workload.output.layout.itemsize
        if self._lane_axis in reduce.axes:
            kept = tuple(axis for axis in axes if axis not in reduce.axes)
            work = work + self._elements(kept, extents) * _ROW_SUM_BYTES
        return work

    def _elements(self, axes: _Axes, extents: Extents) -> Quantity:
        return product(
            round_up(extents[axis], _LANES) if axis == self._lane_axis else extents[axis]
            for axis in axes
        )

    def _widest_value(self) -> Layout:
        workload = self.workload
        widest = max(workload.shapes[len(workload.inputs) :], key=product)
        return layout_of(widest, workload.output.dtype, workload.output.format)

    def _innermost(self, layout: Layout) -> int | None:
        axis = layout.innermost_axis
        return axis if axis is not None and layout.shape[axis] > 1 else None

    def _add_passes(self, shape: Shape, bytes_each: int, passes: int = 1) -> None:
        self._work[_long_axes(shape)] += bytes_each * passes
        self.instructions += passes

    def _count_steps(self, skipped: int) -> None:
        workload = self.workload
        # The last free step also narrows its result.
        converted = (
            {(len(workload.inputs) + skipped - 1, ("float32", "float16"))} if skipped else set()
        )
        for value, step in enumerate(workload.steps[skipped:], len(workload.inputs) + skipped):
            shape = workload.shapes[value]
            working = "float32" if rescales(step.primitive) else step.dtype
            width = max(map(_width, [working, *(workload.dtypes[v] for v in self._tensors(step))]))
            self._count_step(step, shape, width)
            if working != step.dtype:
                self._add_passes(shape, width)
            for argument in self._tensors(step):
                pair = (workload.dtypes[argument], working)
                if pair[0] != pair[1] and "bool" not in pair and (argument, pair) not in converted:
                    converted.add((argument, pair))
                    self._add_passes(min(workload.shapes[argument], shape, key=product), width)
        if workload.dtypes[-1] != workload.output.dtype:
            widest = max(_width(workload.dtypes[-1]), _width(workload.output.dtype))
            self._add_passes(workload.output.shape, widest)

    def _count_step(self, step: Step, shape: Shape, width: int) -> None:
        match step.primitive:
            case Map(name) if name != "cast":
                self._add_passes(shape, width, FUNCTIONS[name].simple_steps)
                self._add_passes(shape, _SLOW_BYTES, FUNCTIONS[name].slow_steps)
            case Reduce(_, axes):
                self._add_passes(self.workload.shapes[step.arguments[0]], width)
                if self._lane_axis in axes:
                    self._add_passes(shape, _ROW_SUM_BYTES)
            case Window(_, slides):
                stride = 1 if self._lane_axis is None else slides[self._lane_axis].stride
                self._add_passes(shape, width * stride, product(slide.size for slide in slides))
            case Slice(_, steps) if self._lane_axis is not None and steps[self._lane_axis] != 1:
                self._add_passes(shape, width, _SHUFFLE_PASSES)

    def _count_shuffles(self) -> None:
        """Add a transpose for each operand that is contiguous along another axis."""
        workload, head = self.workload, self.workload.head
        moved = set(() if isinstance(head.primitive, Map | Reduce) else head.arguments)
        for value, operand in enumerate(workload.inputs):
            axis, shape = self._innermost(operand.layout), operand.shape
            if value in moved:
                shape = workload.shapes[len(workload.inputs)]
                if isinstance(head.primitive, Transpose) and axis is not None:
                    axis = head.primitive.permutation.index(axis)
            if axis not in (None, self._lane_axis) and self._lane_axis in _long_axes(shape):
                self._add_passes(shape, _width(operand.dtype), _SHUFFLE_PASSES)

    def _tensors(self, step: Step) -> list[int]:
        return [value for value in step.arguments if self.workload.shapes[value]]

    def _peak_temporaries(self) -> Counter[_Axes]:
        """Return the peak bytes, for each element, of the results that await a reader."""
        workload = self.workload
        first = len(workload.inputs)
        last_read = {v: i for i, step in enumerate(workload.steps, first) for v in step.arguments}
        peak: Counter[_Axes] = Counter()
        for now in range(first, len(workload.shapes)):
            live: Counter[_Axes] = Counter()
            for value in range(first, now + 1):
                if last_read.get(value, 0) > now:
                    live[_long_axes(workload.shapes[value])] += _width(workload.dtypes[value])
            peak |= live
        return peak


def _long_axes(shape: Shape) -> _Axes:
    return tuple(axis for axis, size in enumerate(shape) if size > 1)


def _width(dtype: str) -> int:
    return max(np.dtype(dtype).itemsize, 2)
