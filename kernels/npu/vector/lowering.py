"""Lowers a vector kernel's tiling to its tile program."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache

from aoe.kernels.ir.elementwise import neutral_element
from aoe.kernels.ir.formats import Shape
from aoe.kernels.npu.access import as_shape
from aoe.kernels.npu.chain import Chain
from aoe.kernels.npu.loop_nest import (
    Level,
    TileLoop,
    body_of_core,
    busiest_cores,
    consumer,
    load_and_hold,
    loop_nest,
    producer,
)
from aoe.kernels.npu.program import (
    Body,
    Buffer,
    Compute,
    Fill,
    Instruction,
    Loop,
    Phase,
    Pipe,
    Store,
)
from aoe.kernels.npu.vector.problem import Section
from aoe.kernels.npu.vector.tiling import RESULT, VectorTiling


def lower_vector(tiling: VectorTiling) -> Phase:
    """Return the phase that loads, computes and stores the tiles of one schedule."""
    problem, grid = tiling.problem, tiling.grid.as_ints()
    buffers = {value: plan.allocate() for value, plan in tiling.buffers.items()}
    nests = [(section, _loop_nest_of(section, tiling, buffers)) for section in problem.sections]

    @cache
    def body_of(core: int) -> Body:
        axis = problem.section_axis
        body: list[Instruction | Loop] = []
        for section, build in nests:
            block = as_shape(tiling.block_of(section))
            part = body_of_core(core, grid, block, section.shape, build)
            body += part if axis < 0 else (Loop(axis, section.start, section.shape[axis], 1, part),)
        return tuple(body)

    sources = [operand.source for operand in problem.distinct_operands]
    busiest = busiest_cores(grid, as_shape(tiling.block), problem.loops.shape, sources)
    return Phase(grid, tuple(buffers.values()), body_of, problem.output, busiest=busiest)


def _loop_nest_of(
    section: Section, tiling: VectorTiling, buffers: Mapping[int, Buffer]
) -> Callable[[Shape], Body]:
    problem = tiling.problem
    fold, result = problem.fold, buffers[RESULT]

    def sources(chain: Chain) -> tuple[Buffer | int, ...]:
        found = (buffers.get(problem.buffer_of(value)) for value in chain.values)
        return tuple(b or problem.tensors[v] for b, v in zip(found, chain.values, strict=True))

    def finish(extents: Shape, inside: Body) -> Body:
        if fold:
            neutral = neutral_element(fold.reduce.reducer, fold.sums.layout.dtype)
            clear = Fill(buffers[fold.value], fold.sums, extents, neutral)
            inside = (Instruction(Pipe.V, clear), *inside)
        chain = problem.chain.in_part(section.part)
        compute = Compute(chain, sources(chain), result, problem.output, extents)
        store = Store(result, problem.output, extents)
        return (*inside, producer(result, Pipe.V, compute), consumer(result, Pipe.MTE3, store))

    def accumulate(extents: Shape, _: Body) -> Body:
        assert fold
        target, chain = buffers[fold.value], fold.chain.in_part(section.part)
        compute = Compute(chain, sources(chain), target, fold.terms, extents, fold.reduce)
        return (Instruction(Pipe.V, compute),)

    kept_axes = sum(axis not in problem.reduced_axes for axis in problem.order)
    levels: list[Level] = []
    for depth in range(len(problem.order) + 1):
        if depth:
            axis = problem.order[depth - 1]
            levels.append(TileLoop(axis, int(tiling.tile[axis])))
        levels += [
            load_and_hold(o.source, buffers[o.buffer], Pipe.V, o.stored_as, o.indices)
            for o in section.operands
            if tiling.loop_depth(o.source) == depth
        ]
        if depth == kept_axes:
            levels.append(finish)
    return loop_nest([*levels, accumulate] if fold else levels)
