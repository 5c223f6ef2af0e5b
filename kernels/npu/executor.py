"""Runs a tile program in numpy: each instruction moves or computes the tile that it names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from aoe.kernels.errors import ProgramError
from aoe.kernels.halves import widened
from aoe.kernels.ir.elementwise import REDUCERS
from aoe.kernels.ir.formats import Array, Box, Layout, Shape, Tensor, extents_of, whole
from aoe.kernels.ir.primitives import check_indices
from aoe.kernels.npu import cube_unit
from aoe.kernels.npu.access import Access
from aoe.kernels.npu.batching import BATCH_ELEMENTS, Batch, batches_of
from aoe.kernels.npu.chain import Chain
from aoe.kernels.npu.hazards import check_room, cube_bytes
from aoe.kernels.npu.memories import SparseTensor, Tile
from aoe.kernels.npu.program import (
    Begin,
    Body,
    Buffer,
    Compute,
    Copy,
    Fill,
    FixPipe,
    Load,
    Loop,
    Mmad,
    Operation,
    Phase,
    Program,
    Store,
    Unfold,
)
from aoe.kernels.npu.vector_unit import on_vector_unit

_Result: TypeAlias = Tensor | SparseTensor


class BatchedProgram:
    """A tile program that is ready to run, with its equal tiles joined in batches."""

    def __init__(self, program: Program, limit: int = BATCH_ELEMENTS) -> None:
        self._program = program
        self._conversions = [(t, BatchedProgram(each, limit)) for t, each in program.conversions]
        self.phases = [batches_of(phase, limit) for phase in program.phases]
        """Each phase's batches, or None if it must run a tile at a time."""

    def __call__(self, inputs: Sequence[Array]) -> Array:
        """Run it on stored inputs, and return the stored output."""
        inputs = list(inputs)
        for tensor, convert in self._conversions:
            inputs[tensor] = convert([inputs[tensor]])
        layouts = _result_layouts(self._program)
        results = [Tensor(each, np.zeros(each.stored_shape, each.dtype)) for each in layouts]
        with np.errstate(all="ignore"):
            for phase, batches in zip(self._program.phases, self.phases, strict=True):
                core = _Core(inputs, results, batches is None, {})
                if batches is None:
                    core.run_tiles(phase)
                for batch in batches or ():
                    core.run_batch(batch)
        return results[0].stored


def execute_tiles(
    program: Program, inputs: Sequence[Array], only: Shape | None = None
) -> list[SparseTensor]:
    """Run a program a tile at a time, and return what it wrote to the output and the workspace.

    With `only`, just the tiles that lead to that element of the output are run.
    """
    # A few tiles need little of a converted input, so they convert just what they read.
    layouts = {tensor: each.tensors[0].layout for tensor, each in program.conversions}
    if only is None:
        inputs, layouts = list(inputs), {}
        for tensor, conversion in program.conversions:
            [result] = execute_tiles(conversion, [inputs[tensor]])
            inputs[tensor] = result.layout.pack(result.read(whole(result.layout.shape)))
    results = list(map(SparseTensor, _result_layouts(program)))
    with np.errstate(all="ignore"):
        for phase in program.phases:
            _Core(inputs, results, True, layouts).run_tiles(phase, only)
    return results


def _result_layouts(program: Program) -> list[Layout]:
    return [each.layout for each in (program.tensors[-1], program.workspace) if each]


class _Core:
    """Runs instructions in program order.

    That is one of the orders that the flags allow; `hazards` checks the others.
    """

    def __init__(
        self,
        inputs: Sequence[Array],
        results: Sequence[_Result],
        checks_room: bool,
        unconverted: Mapping[int, Layout],
    ) -> None:
        """`unconverted` has the layouts of any inputs that are not as the program expects them."""
        self._unconverted = unconverted
        self._inputs, self._results, self._checks_room = inputs, results, checks_room
        self._contents: dict[Buffer, Any] = {}
        self._column_axes: dict[Buffer, int] = {}
        self._views: dict[Access, Tensor] = {}
        self._unfolder = cube_unit.Unfolder()
        self._workload = cache(on_vector_unit)
        self._position: list[int] = []
        self._extents: Shape = ()

    def run_batch(self, batch: Batch) -> None:
        self._position, self._extents = list(batch.origin), batch.extents
        for step in batch.steps:
            if isinstance(step, Buffer):
                self._contents.pop(step, None)
            else:
                self._do(step)

    def run_tiles(self, phase: Phase, only: Shape | None = None) -> None:
        rank = len(phase.grid.splits)
        wanted = {} if only is None else phase.output.locate(only)
        self._position = [0] * rank
        for core in range(phase.grid.cores):
            self._run(phase.body_of(core), {axis % rank: at for axis, at in wanted.items()})

    def _run(self, body: Body, wanted: dict[int, int]) -> None:
        for item in body:
            if isinstance(item, Loop):
                self._loop(item, wanted)
                continue
            if (operation := item.operation) is not None:
                if not isinstance(operation, Mmad):
                    self._extents = operation.extents
                self._do(operation)
            for buffer in item.set_free:
                self._contents.pop(buffer, None)

    def _loop(self, loop: Loop, wanted: dict[int, int]) -> None:
        origin, at = self._position[loop.axis], wanted.get(loop.axis)
        first = origin + loop.start
        for start in range(first, first + loop.count * loop.step, loop.step):
            if at is None or start <= at < start + loop.step:
                self._position[loop.axis] = start
                self._run(loop.body, wanted)
        self._position[loop.axis] = origin

    def _do(self, operation: Operation) -> None:
        match operation:
            case Unfold():
                self._unfold(operation)
            case Mmad():
                self._multiply(operation)
            case Load():
                self._load(operation)
            case Begin():
                self._begin(operation)
            case Fill():
                box = self._box(operation.tile)
                values = np.full(extents_of(box), operation.value, operation.tile.layout.dtype)
                self._put(operation.target, operation.tile, box, values)
            case Copy():
                for box in self._visible(operation.tile):
                    values = self._held(operation.source).read(box)
                    self._put(operation.target, operation.tile, box, values)
            case Compute():
                self._compute(operation)
            case Store():
                self._store(operation)
            case FixPipe():
                for box in self._visible(operation.target):
                    values = self._evaluate(operation.chain, operation.sources, box)
                    self._write(operation.target, box, values, operation.adds)

    def _box(self, access: Access) -> Box:
        return access.box(self._position, self._extents)

    def _visible(self, access: Access) -> list[Box]:
        """Return the tile's box, or nothing where it lies past the end of a short last group."""
        box = self._box(access)
        return [] if 0 in extents_of(box) else [box]

    def _global(self, access: Access) -> _Result:
        if access.tensor >= len(self._inputs):
            return self._results[access.tensor - len(self._inputs)]
        if access not in self._views:
            layout = self._unconverted.get(access.tensor, access.layout)
            stored = self._inputs[access.tensor].reshape(layout.stored_shape)
            self._views[access] = Tensor(layout, stored)
        return self._views[access]

    def _held(self, buffer: Buffer) -> Any:
        if buffer not in self._contents:
            raise ProgramError(f"buffer {buffer.name} is read while it holds nothing")
        return self._contents[buffer]

    def _put(self, buffer: Buffer, access: Access, box: Box, values: Array) -> None:
        if self._checks_room:
            check_room(buffer, access.layout.tile_bytes(values.shape))
        self._contents[buffer] = Tile(values.astype(access.layout.dtype, copy=False), box)

    def _load(self, load: Load) -> None:
        box, layout = self._box(load.stored_as), load.source.layout
        if load.indices is not None:
            self._put(load.target, load.stored_as, box, self._look_up(load, load.indices, box))
            return
        if load.stored_as.layout.format == layout.format and 0 not in extents_of(box):
            box = tuple((a - a % layout.granule(axis), b) for axis, (a, b) in enumerate(box))
        self._put(load.target, load.stored_as, box, self._global(load.source).read(box))

    def _look_up(self, load: Load, indices: Access, box: Box) -> Array:
        picked = self._global(indices).read(self._box(indices))
        axis = next(iter(indices.axes))
        rows = load.source.layout.shape[axis]
        check_indices(picked, rows)
        table = self._global(load.source).read((*box[:axis], (0, rows), *box[axis + 1 :]))
        index: Any = (*[slice(None)] * axis, picked)
        return np.asarray(table[index])

    def _unfold(self, unfold: Unfold) -> None:
        if self._checks_room:
            check_room(unfold.target, cube_bytes(unfold))
        matrix, tile = unfold.matrix, self._held(unfold.source)
        padding = 0 if matrix.padding is None else self._inputs[matrix.padding].item()
        operand = self._unfolder.unfold(matrix, tile, self._position, self._extents, padding)
        self._contents[unfold.target] = operand

    def _begin(self, begin: Begin) -> None:
        if self._checks_room:
            check_room(begin.target, cube_bytes(begin))
        box, zero = self._box(begin.result), np.zeros((), begin.result.layout.dtype)
        self._contents[begin.target] = Tile(np.broadcast_to(zero, extents_of(box)), box)
        self._column_axes[begin.target] = begin.column_axis

    def _multiply(self, mmad: Mmad) -> None:
        left, right, sums = map(self._held, (mmad.left, mmad.right, mmad.target))
        axis = self._column_axes[mmad.target]
        values = cube_unit.multiply_add(left, right, sums.values, axis, self._extents[axis])
        self._contents[mmad.target] = Tile(values, sums.box)

    def _compute(self, compute: Compute) -> None:
        for box in self._visible(compute.tile):
            values = self._evaluate(compute.chain, compute.sources, box)
            if compute.fold is None:
                self._put(compute.target, compute.tile, box, values)
            else:
                sums = self._held(compute.target)
                part = compute.fold.evaluate([widened(values)], sums.values.dtype.name)
                folded = REDUCERS[compute.fold.reducer](sums.values, part)
                self._contents[compute.target] = Tile(folded, sums.box)

    def _evaluate(self, chain: Chain, sources: Sequence[Buffer | int], box: Box) -> Array:
        def read(operand: int, wanted: Box) -> Array:
            source = sources[operand]
            if isinstance(source, int):
                return self._inputs[source].reshape(())
            if 0 in extents_of(wanted):
                return np.empty(extents_of(wanted), chain.workload.dtypes[operand])
            values: Array = self._held(source).read(wanted)
            return values

        return self._workload(chain.workload).evaluate_box(box, read)

    def _store(self, store: Store) -> None:
        for box in self._visible(store.target):
            tile = self._held(store.source)
            if tile.box != box:
                raise ProgramError(f"elements {box} are stored from a buffer that holds {tile.box}")
            self._write(store.target, box, tile.values, store.adds)

    def _write(self, target: Access, box: Box, values: Array, adds: bool) -> None:
        if not target.layout.is_aligned(box):
            raise ProgramError(f"a store of {box} starts inside a block of {target.layout.format}")
        tensor = self._global(target)
        tensor.write(box, tensor.read(box) + values if adds else values)
