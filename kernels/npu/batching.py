"""Joins a tile program's equal tiles into batches, so that numpy runs each instruction once.

Neighbouring tiles that run the same instructions become one larger tile. The batches come from the
program's own loops, so a tile that it skips is in none, and one that it repeats is in two. Tiles
are joined only where that changes nothing but the order of a sum.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from itertools import groupby
from math import lcm, prod
from typing import NamedTuple, TypeAlias

from aoe.kernels.ir.formats import HALF_TYPES, Shape
from aoe.kernels.ir.primitives import Concat, Pad, Reduce, Slice, Transpose, Window
from aoe.kernels.npu.access import GROUP, Access, Span, resized
from aoe.kernels.npu.hazards import buffers_of, cube_bytes
from aoe.kernels.npu.program import (
    Begin,
    Body,
    Buffer,
    Compute,
    Copy,
    Fill,
    FixPipe,
    Instruction,
    Load,
    Loop,
    Mmad,
    Operation,
    Phase,
    Store,
    Unfold,
)
from aoe.kernels.npu.vector.problem import spans_of

BATCH_ELEMENTS = 1 << 22
"""Tiles are joined until one of a batch's arrays would have more elements than this."""

Steps: TypeAlias = tuple[Operation | Buffer, ...]
"""Operations, and among them the buffers that are freed."""

_SIZES = frozenset(("extents", "rows", "columns", "depth", "images"))


class Batch(NamedTuple):
    """Steps that all work on one box of the loops. Its `extents` replace their own."""

    origin: Shape
    extents: Shape
    steps: Steps


class _IrregularError(Exception):
    """An operation does something to each tile that it would not do to a batch."""


def batches_of(phase: Phase, limit: int = BATCH_ELEMENTS) -> list[Batch] | None:
    """Return what all the cores do, in batches, or None if it must run a tile at a time."""
    batcher = _Batcher(len(phase.grid.splits), limit)
    try:
        cores = [batcher.body(phase.body_of(core)) for core in range(phase.grid.cores)]
    except _IrregularError:
        return None
    return batcher.joined([batch for batches in cores for batch in batches])


class _Batcher:
    """Batches bodies from the innermost loop outwards."""

    def __init__(self, rank: int, limit: int) -> None:
        self._origin, self._limit = (0,) * rank, limit
        self._bodies: dict[int, tuple[Body, list[Batch]]] = {}
        self._operations: dict[Hashable, Operation] = {}
        self._unit = cache(partial(_unit, group_axis=rank - 1))

    def body(self, body: Body) -> list[Batch]:
        """Return a body's batches, placed from the start of the enclosing tile."""
        if id(body) not in self._bodies:
            batches: list[Batch] = []
            for batch in self._parts(body):
                last = batches[-1] if batches else None
                if last and (not batch.extents or batch[:2] == last[:2]):
                    batches[-1] = last._replace(steps=last.steps + batch.steps)
                else:
                    batches.append(batch)
            self._bodies[id(body)] = body, batches
        return self._bodies[id(body)][1]

    def _parts(self, body: Body) -> Iterator[Batch]:
        for _, run in groupby(body, type):
            items = list(run)
            yield from self.joined([b for x in items if isinstance(x, Loop) for b in self._loop(x)])
            for item in items:
                if isinstance(item, Instruction) and (item.operation or item.set_free):
                    yield self._instruction(item)

    def _instruction(self, instruction: Instruction) -> Batch:
        if (operation := instruction.operation) is None:
            return Batch(self._origin, (), instruction.set_free)
        if not _is_regular(operation):
            raise _IrregularError
        # Operations that differ only in size become one object, so their steps compare equal.
        own = (getattr(operation, x.name) for x in fields(operation) if x.name not in _SIZES)
        key: tuple[object, ...] = (type(operation), *own)
        steps = (self._operations.setdefault(key, operation), *instruction.set_free)
        return Batch(self._origin, () if isinstance(operation, Mmad) else operation.extents, steps)

    def _loop(self, loop: Loop) -> Iterator[Batch]:
        inside, axis, together = self.body(loop.body), loop.axis, 1
        if len(inside) == 1 and loop.count > 1 and self._can_grow(inside[0], axis):
            [tile] = inside
            if tile.extents[axis] == loop.step:
                together = loop.count
            while together > 1 and not self._fits(_grown(tile, axis, together * loop.step)):
                together = (together + 1) // 2
        for first in range(0, loop.count, together):
            for batch in inside:
                start = batch.origin[axis] + loop.start + first * loop.step
                batch = batch._replace(origin=resized(batch.origin, axis, start))
                size = min(together, loop.count - first) * loop.step
                yield _grown(batch, axis, size) if together > 1 else batch

    def joined(self, batches: list[Batch]) -> list[Batch]:
        """Join the neighbours among batches, if their order does not matter."""
        kinds = defaultdict[Steps, list[Batch]](list)
        for batch in batches:
            kinds[batch.steps].append(batch)
        axes = range(len(self._origin))
        if len(batches) < 2 or not all(any(self._unit(s, a) for a in axes) for s in kinds):
            return batches
        if len(kinds) > 1 and not all(map(_is_self_contained, kinds)):
            return batches
        result = []
        for alike in kinds.values():
            for axis in reversed(axes):
                if len({batch.origin[axis] for batch in alike}) > 1:
                    alike = self._joined_along(alike, axis)
            result += alike
        return result

    def _joined_along(self, alike: Iterable[Batch], axis: int) -> list[Batch]:
        lines = defaultdict[Hashable, list[Batch]](list)
        for batch in sorted(alike, key=lambda batch: batch.origin[axis]):
            line = lines[resized(batch.origin, axis, 0), resized(batch.extents, axis, 0)]
            if line and self._can_grow(last := line[-1], axis):
                both = _grown(last, axis, last.extents[axis] + batch.extents[axis])
                if last.origin[axis] + last.extents[axis] == batch.origin[axis] and self._fits(
                    both
                ):
                    line[-1] = both
                    continue
            line.append(batch)
        return [batch for line in lines.values() for batch in line]

    def _can_grow(self, batch: Batch, axis: int) -> bool:
        unit, extents = self._unit(batch.steps, axis), batch.extents
        if not unit or extents[axis] % unit:
            return False
        # Part of each of several groups would not be a box of the output.
        targets = (step.target for step in batch.steps if isinstance(step, Store | FixPipe))
        spans = (span for target in targets for span in target.spans if span.group_stride)
        if axis == len(extents) - 1:
            return all(span.extent(extents) == span.group_stride for span in spans)
        return extents[GROUP] == 1 or all(span.axis != axis for span in spans)

    def _fits(self, batch: Batch) -> bool:
        return all(_elements(step, batch.extents) <= self._limit for step in batch.steps)


def _grown(batch: Batch, axis: int, size: int) -> Batch:
    return batch._replace(extents=resized(batch.extents, axis, size))


def _elements(step: Operation | Buffer, extents: Shape) -> int:
    """Return about how many elements the largest array has that a step makes."""
    match step:
        case Unfold() if step.matrix.window:
            pixels = extents[2 : 2 + len(step.matrix.window)]
            return extents[GROUP] * extents[0] * prod(pixels) * extents[step.matrix.depth_axis]
        case Load() | Begin() | Compute():
            # A vector kernel's steps may be larger than both its inputs and its result.
            is_vector = isinstance(step, Compute) and len(extents) == len(step.tile.spans) + 1
            sizes = (span.extent(extents) for span in _written(step).spans)
            return prod(extents) if is_vector else extents[GROUP] * prod(sizes)
    return 0


def _written(operation: Load | Begin | Copy | Fill | Compute) -> Access:
    if isinstance(operation, Load):
        return operation.stored_as
    return operation.result if isinstance(operation, Begin) else operation.tile


def _is_regular(operation: Operation) -> bool:
    """Return whether each tile surely fits its buffer, and no sum is rounded on the way."""
    match operation:
        case Unfold():
            matrix = operation.matrix
            windows = zip(matrix.access.spans[2:], matrix.window, matrix.dilations, strict=False)
            if any((size - 1) * gap >= span.reach for span, size, gap in windows):
                return False
            nbytes = cube_bytes(operation)
        case Begin() | Fill() if _written(operation).layout.dtype in HALF_TYPES:
            return False
        case Begin():
            nbytes = cube_bytes(operation)
        case Mmad() | Store() | FixPipe() | Compute(fold=Reduce()):
            return True
        case _:
            nbytes = _written(operation).tile_bytes(operation.extents)
    return nbytes <= operation.target.slot_bytes


def _accumulates(operation: Operation) -> bool:
    return isinstance(operation, Mmad) or (isinstance(operation, Compute) and bool(operation.fold))


def _is_self_contained(steps: Steps) -> bool:
    """Return whether the steps use only buffers that they have filled."""
    filled: set[Buffer | None] = set()
    for operation in (step for step in steps if not isinstance(step, Buffer)):
        read, written = buffers_of(operation)
        if not filled.issuperset([*read, written] if _accumulates(operation) else read):
            return False
        filled.add(written)
    return True


def _unit(steps: Steps, axis: int, group_axis: int) -> int:
    """Return the multiple at which tiles can be joined along a loop axis, or 0 if they cannot.

    Each tile must either store its own part of a result, or add to a sum over that axis. It must
    use up all that it puts in a buffer, and read just the part that it put there.
    """
    operations = [step for step in steps if not isinstance(step, Buffer)]
    filled = {buffers_of(each)[1] for each in operations if not _accumulates(each)}
    writers: dict[Buffer, Operation] = {}
    unread, stores, sums = set(), [], []
    for operation in operations:
        read, written = buffers_of(operation)
        for buffer in dict.fromkeys(read):
            if buffer in filled and not _reads_all_of(operation, buffer, writers.get(buffer)):
                return 0
            unread.discard(buffer)
        if isinstance(operation, Store | FixPipe):
            stores.append(operation.target)
        elif not _accumulates(operation):
            writers[operation.target] = operation
            unread.add(operation.target)
        elif written not in writers:
            sums.append(written not in filled and _sums_over(operation, axis, writers))
    if unread or bool(stores) == bool(sums) or not all(sums):
        return 0
    return lcm(*(_store_unit(target, GROUP if axis == group_axis else axis) for target in stores))


def _store_unit(target: Access, axis: int) -> int:
    for own, span in enumerate(target.spans):
        if axis == GROUP and span.group_stride:
            return int(span.group_stride % target.layout.granule(own) == 0)
        if span.axis == axis and span.stride == span.reach == span.per == 1:
            return target.layout.granule(own)
    return 0


def _sums_over(operation: Operation, axis: int, writers: dict[Buffer, Operation]) -> bool:
    if isinstance(operation, Mmad):
        unfolds = writers.get(operation.left), writers.get(operation.right)
        return all(isinstance(x, Unfold) and x.matrix.depth_axis == axis for x in unfolds)
    return isinstance(operation, Compute) and bool(operation.fold and axis in operation.fold.axes)


def _reads_all_of(reader: Operation, buffer: Buffer, writer: Operation | None) -> bool:
    """Return whether the part that is read moves with the loops as the written part does."""
    if not isinstance(writer, Load | Begin | Copy | Fill | Compute):
        return isinstance(writer, Unfold) and isinstance(reader, Mmad)
    written = _written(writer)
    match reader:
        case Unfold():
            choices: Iterable[Sequence[Span]] = [reader.matrix.access.spans]
        case Copy():
            choices = [reader.tile.spans]
        case Store():
            choices = [reader.target.spans]
        case Compute() | FixPipe():
            choices = _spans_read(reader, buffer)
        case _:
            return False
    return any(
        all(
            size == 1 or own == other
            for size, own, other in zip(written.layout.shape, written.spans, spans, strict=True)
        )
        for spans in choices
    )


def _spans_read(reader: Compute | FixPipe, buffer: Buffer) -> Iterator[Sequence[Span]]:
    """Yield the spans of each operand in a buffer. All the parts of a concatenation share one."""
    workload = reader.chain.workload
    head, result = workload.head, reader.tile if isinstance(reader, Compute) else reader.target
    spans = [
        span if span.axis is not None else replace(span, axis=axis)
        for axis, span in enumerate(result.spans)
    ]
    operands = {i for i, source in enumerate(reader.sources) if source is buffer}
    if isinstance(head.primitive, Concat):
        axis, start = head.primitive.axis, 0
        for part in head.arguments:
            if part in operands:
                operands.remove(part)
                yield [*spans[:axis], Span(axis, offset=-start), *spans[axis + 1 :]]
            start += workload.shapes[part][axis]
    elif isinstance(head.primitive, Window | Pad | Slice | Transpose):
        if not operands.isdisjoint(head.arguments):
            yield spans_of(head.primitive)
        operands.difference_update(head.arguments)
    if operands:
        yield spans
