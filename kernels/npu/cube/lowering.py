"""Lowers a cube kernel's tiling to its tile program."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, partial

from aoe.kernels.ir.formats import Shape
from aoe.kernels.npu.access import Extents, as_shape
from aoe.kernels.npu.cube.drain import Drain
from aoe.kernels.npu.cube.panels import PanelGrid
from aoe.kernels.npu.cube.tiling import CubeTiling
from aoe.kernels.npu.loop_nest import (
    Level,
    TileLoop,
    body_of_core,
    busiest_cores,
    consumer,
    load_and_hold,
    loop_nest,
    outlines_of_cores,
    producer,
)
from aoe.kernels.npu.program import (
    Begin,
    Body,
    Buffer,
    Compute,
    Copy,
    FixPipe,
    Instruction,
    Mmad,
    Phase,
    Pipe,
    Store,
    Unfold,
)


def lower_cube(tiling: CubeTiling, drain: Drain) -> Phase:
    """Return the phase that loads and multiplies the tiles of one schedule, and drains them."""
    problem = tiling.problem
    buffers = {key: plan.allocate() for key, plan in tiling.buffers.items()}
    drain_buffers = {key: plan.allocate() for key, plan in tiling.drain_buffers(drain).items()}
    sums = buffers["c"]
    finish = loop_nest(_drain_levels(tiling, drain, sums, drain_buffers))

    def accumulate(extents: Shape, inside: Body) -> Body:
        images, rows = problem.images(extents), problem.rows(extents)
        begin = Begin(sums, drain.sums, extents, problem.column_axis, images, rows)
        done = Instruction(Pipe.M, set_filled=(sums,))
        return (Instruction(Pipe.M, begin, wait_free=(sums,)), *inside, done, *finish(extents))

    def multiply(extents: Shape, _: Body) -> Body:
        rows, columns = problem.rows(extents), problem.columns(extents)
        left, right = operands = buffers["l0a"], buffers["l0b"]
        depth, lanes = extents[problem.depth_axis], problem.left.matrix.lanes
        mmad = Mmad(left, right, sums, rows, columns, depth, lanes)
        unfold_left = Unfold(buffers["a"], left, problem.left.matrix, extents, rows)
        unfold_right = Unfold(buffers["b"], right, problem.right.matrix, extents, columns)
        return (
            producer(left, Pipe.MTE1, unfold_left),
            producer(right, Pipe.MTE1, unfold_right),
            Instruction(Pipe.M, mmad, wait_filled=operands, set_free=operands),
        )

    def tile_loops(axes: Iterable[int], sizes: Extents) -> list[Level]:
        return [TileLoop(axis, int(sizes[axis])) for axis in axes]

    load_a = load_and_hold(problem.left.source, buffers["a"], Pipe.MTE1, problem.left.matrix.access)
    load_b = load_and_hold(
        problem.right.source, buffers["b"], Pipe.MTE1, problem.right.matrix.access
    )
    outer_first = [(problem.row_axes, load_a, tiling.holds_a)]
    outer_first.insert(0 if tiling.n_outer else 1, ((problem.column_axis,), load_b, tiling.holds_b))

    levels = tile_loops(problem.outer_axes, tiling.tile)
    for position, (axes, load, is_held) in enumerate(outer_first):
        levels += tile_loops(axes, tiling.panel)
        if position == 0:
            levels.append(TileLoop(problem.depth_axis, int(tiling.depth)))
        if is_held:
            levels.append(load)
    for axes, _, _ in outer_first:
        levels += tile_loops(axes, tiling.tile)
    levels.append(accumulate)
    streams = [(tiling.ka, load_a, tiling.holds_a), (tiling.kb, load_b, tiling.holds_b)]
    for depth, load, is_held in reversed(streams) if tiling.kb > tiling.ka else streams:
        if not is_held:
            levels += [TileLoop(problem.depth_axis, int(depth)), load]
    levels += [TileLoop(problem.depth_axis, int(tiling.k0)), multiply]

    grid, block, shape = tiling.grid.as_ints(), as_shape(tiling.whole_block), problem.loops.shape
    body_for = loop_nest(levels)
    body_of = cache(partial(body_of_core, grid=grid, block=block, shape=shape, body_for=body_for))
    every_buffer = (*buffers.values(), *drain_buffers.values())
    units = drain.vector_units(problem.chip)
    gathered = None
    if isinstance(grid, PanelGrid):
        outlines, busiest = outlines_of_cores(grid.indices, grid.cores, block, shape, body_for)
        gathered = outlines.__getitem__
    else:
        # im2col reads more rows for each fractal of a narrower image.
        width = problem.plane_axes[-1:] if problem.left.matrix.window else ()
        busiest = busiest_cores(grid, block, shape, [problem.left.source], width)
    return Phase(
        grid,
        every_buffer,
        body_of,
        drain.output,
        units,
        busiest,
        gathered,
        float(tiling.spilled_bytes),
        problem.is_matmul,
    )


def _drain_levels(
    tiling: CubeTiling, drain: Drain, accumulator: Buffer, buffers: dict[int | str, Buffer]
) -> list[Level]:
    """Return the levels of the loop nest that take a finished tile to global memory."""
    is_staged = drain.route == "staged"
    reader = Pipe.FIX if drain.route == "fixpipe" else Pipe.V
    loader = Pipe.VECTOR_MTE2 if is_staged else Pipe.MTE2
    sums = buffers.get("sums", accumulator)
    head = len(tiling.problem.workload.inputs)
    sources = tuple(sums if v == head else buffers.get(v, v) for v in drain.chain.values)

    def fixpipe(extents: Shape, _: Body) -> Body:
        operation = FixPipe(drain.chain, sources, drain.output, extents, drain.adds)
        return (consumer(accumulator, Pipe.FIX, operation),)

    def keep(buffer: Buffer, pipe: Pipe, inside: Body) -> Body:
        flag = (buffer,)
        return (Instruction(pipe, wait_filled=flag), *inside, Instruction(pipe, set_free=flag))

    def hand_over(extents: Shape, inside: Body) -> Body:
        if not is_staged:
            return keep(accumulator, Pipe.V, inside)
        stage = buffers["stage"]
        copy = producer(stage, Pipe.FIX, Copy(accumulator, stage, drain.sums, extents))
        return (*keep(accumulator, Pipe.FIX, (copy,)), *keep(stage, loader, inside))

    def apply_steps(extents: Shape, _: Body) -> Body:
        result = buffers["result"]
        store = consumer(result, Pipe.MTE3, Store(result, drain.output, extents, drain.adds))
        if drain.adds:
            return (producer(result, Pipe.V, Copy(accumulator, result, drain.sums, extents)), store)
        compute = Compute(drain.chain, sources, result, drain.output, extents)
        work = producer(result, Pipe.V, compute)
        if is_staged:
            fetch = producer(sums, loader, Copy(buffers["stage"], sums, drain.sums, extents))
            return (fetch, *keep(sums, Pipe.V, (work,)), store)
        return (Instruction(Pipe.V, Copy(accumulator, sums, drain.sums, extents)), work, store)

    levels: list[Level] = [
        load_and_hold(side, buffers[value], reader, loader=loader)
        for value, side in drain.side_inputs.items()
    ]
    if drain.route == "fixpipe":
        return [*levels, fixpipe]
    axis = tiling.problem.column_axis
    return [*levels, hand_over, TileLoop(axis, int(tiling.chunk[axis])), apply_steps]
