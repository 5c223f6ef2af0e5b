"""A vector kernel as loops over its elements, and what each tile of them reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import lcm

from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.formats import BLOCK_BYTES, Shape, layout_of
from aoe.kernels.ir.primitives import (
    Concat,
    Gather,
    Map,
    Pad,
    Primitive,
    Reduce,
    Slice,
    Transpose,
    Window,
    accumulator_dtype,
    broadcast_shapes,
)
from aoe.kernels.ir.workload import TensorType, Workload
from aoe.kernels.npu.access import Access, Span, resized
from aoe.kernels.npu.chain import Chain
from aoe.kernels.npu.chip import Chip
from aoe.kernels.npu.tiling import Loops


@dataclass(frozen=True, eq=False)
class Operand:
    """What one buffer of the UB is loaded with."""

    buffer: int
    source: Access
    stored_as: Access
    indices: Access | None = None


@dataclass(frozen=True, eq=False)
class Section:
    """A part of the loops. A concatenation has one for each input; other kernels have one."""

    start: int
    shape: Shape
    operands: tuple[Operand, ...]
    part: int = 0
    """The position of its input among those of the concatenation."""


@dataclass(frozen=True, eq=False)
class Fold:
    """A reduction whose rows may be cut, since each tile is folded into an accumulator."""

    reduce: Reduce
    value: int
    chain: Chain
    terms: Access
    sums: Access


def domain_of(workload: Workload) -> Shape:
    """Return the shape that the kernel's loops run over."""
    return broadcast_shapes(looped_shapes(workload))


def looped_shapes(workload: Workload) -> list[Shape]:
    """Return the shapes that the kernel's loops must cover: what it computes and reduces."""
    reduced = [s.arguments[0] for s in workload.steps if isinstance(s.primitive, Reduce)]
    computed = workload.shapes[len(workload.inputs) :]
    return [*computed, *(workload.shapes[value] for value in reduced)]


class VectorProblem:
    """A vector kernel's loops, operands and steps, which no schedule changes."""

    def __init__(self, workload: Workload, chip: Chip, tensors: Sequence[int] = ()) -> None:
        """If the kernel is a phase of another, `tensors` numbers its inputs and its output."""
        self.workload, self.chip = workload, chip
        self.tensors = tuple(tensors or range(len(workload.inputs) + 1))
        head, domain = workload.head, domain_of(workload)
        self._spans = [Span(axis) for axis in range(len(domain))]
        self.output = Access.of(self.tensors[-1], workload.output, self._spans)

        reduces = [step.primitive for step in workload.steps if isinstance(step.primitive, Reduce)]
        self.reduced_axes = tuple(sorted({axis for reduce in reduces for axis in reduce.axes}))
        self._given = [len(workload.inputs)] if isinstance(head.primitive, Gather) else []
        self.fold = self._fold() if len(reduces) == 1 else None
        given = [*self._given, *([self.fold.value] if self.fold else [])]
        last = len(workload.shapes) - 1
        self.chain = Chain.extract(workload, last, workload.output, given, workload.output.format)

        self.section_axis = head.primitive.axis if isinstance(head.primitive, Concat) else -1
        self._parts = frozenset(head.arguments if isinstance(head.primitive, Concat) else ())
        self.sections = self._sections((*domain, 1))
        operands = [operand for section in self.sections for operand in section.operands]
        self.distinct_operands = list({(o.buffer, o.source.type): o for o in operands}.values())
        shape = max(section.shape for section in self.sections)
        units = self._units(shape)
        names = tuple(map(str, range(len(shape))))
        self.loops = Loops(names, shape, units, chip.vector_cores, self.reduced_axes)
        in_memory = [axis for axis in self.output.layout.order if shape[axis] > units[axis]]
        self.order = sorted(in_memory, key=lambda axis: axis in self.reduced_axes)
        """The axes that can be cut, outermost loop first."""
        self.gathered_axis = head.primitive.axis if isinstance(head.primitive, Gather) else None
        self.cut_order = sorted(self.order, key=lambda axis: axis != self.gathered_axis)
        """The order in which they are cut. A cut of any other axis repeats a gather's look-ups."""

    def buffer_of(self, value: int) -> int:
        """Return the buffer that holds a value. The inputs of a concatenation share one."""
        return self.workload.head.arguments[0] if value in self._parts else value

    def burst_extent(self, axis: int) -> int:
        """Return the least tile on this axis that fetches no input in parts of a burst."""
        if axis == self.gathered_axis:
            _, row_bytes = self.output.traffic(resized(self.loops.shape, axis, 1))
            return ceil_div(self.chip.rates.burst_bytes, row_bytes)
        for operand in self.distinct_operands:
            layout, spans = operand.source.layout, operand.source.spans
            innermost = layout.innermost_axis
            if layout.format == "ND" and innermost is not None and spans[innermost].axis == axis:
                return self.chip.rates.burst_bytes // layout.itemsize
        return 1

    def _fold(self) -> Fold | None:
        workload = self.workload
        if any(workload.output.shape[axis] > 1 for axis in self.reduced_axes):
            return None
        value, reduce, [terms] = next(
            (value, step.primitive, step.arguments)
            for value, step in enumerate(workload.steps, len(workload.inputs))
            if isinstance(step.primitive, Reduce)
        )
        dtype, format = workload.dtypes[value], workload.output.format
        before = TensorType(workload.shapes[terms], dtype, format)
        after = TensorType(workload.shapes[value], accumulator_dtype(dtype), format)
        chain = Chain.extract(workload, terms, before, self._given, format)
        accesses = (Access.of(-1, tensor, self._spans) for tensor in (before, after))
        return Fold(reduce, value, chain, *accesses)

    def _sections(self, shape: Shape) -> list[Section]:
        workload, head = self.workload, self.workload.head
        own = () if isinstance(head.primitive, Map | Reduce) else head.arguments
        side_inputs = tuple(
            self._operand(value, self._spans)
            for value in sorted(set(range(len(workload.inputs))).difference(own))
            if workload.inputs[value].place != "register"
        )
        if not isinstance(head.primitive, Concat):
            return [Section(0, shape, (*self._head_operands(), *side_inputs))]
        axis = head.primitive.axis
        sizes = [workload.shapes[value][axis] for value in own]
        sections: list[Section] = []
        for value, start, size in zip(own, accumulate([0, *sizes]), sizes, strict=False):
            spans = [Span(a, offset=-start if a == axis else 0) for a in range(len(self._spans))]
            operands = (self._operand(value, spans, broadcasts=False), *side_inputs)
            sections.append(Section(start, resized(shape, axis, size), operands, len(sections)))
        return [section for section in sections if 0 not in section.shape]

    def _head_operands(self) -> list[Operand]:
        workload, head = self.workload, self.workload.head
        if isinstance(head.primitive, Map | Reduce):
            return []
        if not isinstance(head.primitive, Gather):
            return [self._operand(head.arguments[0], spans_of(head.primitive), broadcasts=False)]
        [result], (table, picks) = self._given, head.arguments
        rows = layout_of(workload.shapes[result], workload.dtypes[result])
        source = self._operand(table, self._spans, broadcasts=False).source
        indices = self._operand(picks, [Span(head.primitive.axis)], broadcasts=False).source
        return [Operand(result, source, replace(source, layout=rows), indices)]

    def _operand(self, value: int, spans: Sequence[Span], *, broadcasts: bool = True) -> Operand:
        tensor, operand = self.tensors[value], self.workload.inputs[value]
        if broadcasts:
            access = Access.of(tensor, operand, spans)
        else:
            access = Access(tensor, operand.layout, operand.place, tuple(spans))
        return Operand(self.buffer_of(value), access, access)

    def _units(self, shape: Shape) -> Shape:
        units = [1] * len(shape)
        for access in (self.output, *(operand.stored_as for operand in self.distinct_operands)):
            layout = access.layout
            for axis, span in enumerate(access.spans):
                if span.axis is not None:
                    is_innermost = axis == layout.innermost_axis
                    unit = BLOCK_BYTES // layout.itemsize if is_innermost else layout.granule(axis)
                    units[span.axis] = lcm(units[span.axis], unit)
        for axis in () if self.fold else self.reduced_axes:
            units[axis] = shape[axis]
        return tuple(units)


def spans_of(primitive: Primitive) -> list[Span]:
    """Return how the operand of a step that moves elements follows the loops."""
    match primitive:
        case Window() | Pad():
            slides = enumerate(primitive.slides)
            return [Span(axis, s.stride, -s.before, s.reach) for axis, s in slides]
        case Slice(starts, steps):
            return [Span(axis, step, starts[axis]) for axis, step in enumerate(steps)]
        case Transpose(permutation):
            return [Span(permutation.index(axis)) for axis in range(len(permutation))]
    raise TypeError(f"{primitive} does not run on the vector unit")
