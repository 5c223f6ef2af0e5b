"""A batched run gives what the program gives a tile at a time, also where the program is wrong."""

import tracemalloc
from dataclasses import replace
from math import prod

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from npu_strategies import (
    SMALL,
    TARGETS,
    convolutions,
    edited,
    legal_schedule,
    matmuls,
    vector_workloads,
)
from random_graphs import SEEDED
from workloads import conv, half, matmul, npu, random_inputs, square, workload_of

from aoe.kernels.errors import ProgramError
from aoe.kernels.ir.formats import whole
from aoe.kernels.ir.primitives import Map, Reduce, Slide, Window
from aoe.kernels.npu.batching import BATCH_ELEMENTS
from aoe.kernels.npu.chain import Chain
from aoe.kernels.npu.check import check_results
from aoe.kernels.npu.executor import BatchedProgram, execute_tiles
from aoe.kernels.npu.program import Begin, Compute, Load, Loop, Mmad

TARGET = npu(cores=3, **SMALL)
WORKLOADS = {
    "conv": conv((1, 40, 13, 21), 72, square(3), ("bias", "residual", "relu")),
    "groups": conv((2, 72, 9, 9), 72, square(3), ("bias",), (16, 16)),
    "attention": matmul((3, 70, 150), (3, 150, 50), ("bias",)),
    "pool": workload_of(
        [half((2, 5, 90, 70))], [(Window("sum", (Slide(), Slide(), *square(3))), 0)]
    ),
    "sum": workload_of([half((40, 9000))], [(Reduce("sum", (1,)), 0)]),
}


def program_of(workload, target=TARGET):
    space = target.space(workload)
    return space.lower(space.default())


def stored_inputs(workload):
    pairs = zip(workload.inputs, random_inputs(workload), strict=True)
    return [operand.layout.pack(array) for operand, array in pairs]


def run_both_ways(program, workload, limit=BATCH_ELEMENTS):
    """Return the output, or None if the program is refused, after checking that both ways agree."""
    stored, layout = stored_inputs(workload), workload.output.layout
    try:
        expected = execute_tiles(program, stored)[0].read(whole(layout.shape))
    except ProgramError:
        with pytest.raises(ProgramError):
            BatchedProgram(program, limit)(stored)
        return None
    actual = layout.unpack(BatchedProgram(program, limit)(stored))
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=4e-3)
    return actual


def on_operations(kind, change):
    def edit(item):
        if isinstance(getattr(item, "operation", None), kind):
            return [replace(item, operation=change(item.operation))]
        return [item]

    return edit


def on_loops(change, axis=None):
    def edit(item):
        is_chosen = isinstance(item, Loop) and axis in (None, item.axis) and item.count > 1
        return change(item) if is_chosen else [item]

    return edit


def misloading(**changes):
    """Change how each load's last axis follows the loops."""

    def change(load):
        *others, last = load.stored_as.spans
        last = replace(last, **{name: getattr(last, name) + by for name, by in changes.items()})
        return replace(load, stored_as=replace(load.stored_as, spans=(*others, last)))

    return on_operations(Load, change)


def swapping_tensors(load):
    return replace(load, source=replace(load.source, tensor=1 - load.source.tensor))


LOOP_FAULTS = {
    "skips the last tile": lambda loop: [replace(loop, count=loop.count - 1)],
    "skips the second tile": lambda loop: [
        replace(loop, count=1),
        replace(loop, start=loop.start + 2 * loop.step, count=loop.count - 2),
    ],
    "skips every other tile": lambda loop: [
        replace(loop, step=2 * loop.step, count=loop.count // 2)
    ],
    "stays on the first tile": lambda loop: [replace(loop, count=1)] * loop.count,
}
FAULTS = {
    **{name: on_loops(change) for name, change in LOOP_FAULTS.items()},
    "loads from too far on": misloading(offset=16),
    "loads only the first column": misloading(stride=-1),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_faulty_program_gives_no_right_answer(name, fault):
    workload = WORKLOADS[name]
    output = run_both_ways(edited(program_of(workload), FAULTS[fault]), workload)
    expected = workload.evaluate(random_inputs(workload))
    assert output is None or np.abs(output - expected).max() > 0.1


def test_a_tile_that_is_added_twice_counts_twice():
    workload = matmul((40, 300), (300, 40))
    program = program_of(workload)
    twice = edited(program, lambda x: [x, x] if isinstance(x, Loop) and x.axis == 2 else [x])
    once = run_both_ways(program, workload)
    assert np.abs(run_both_ways(twice, workload) - once).max() > 1


def test_a_load_from_the_wrong_tensor_gives_that_tensors_numbers():
    workload = workload_of([half((90, 300))] * 2, [(Map("sub"), 0, 1)])
    output = run_both_ways(
        edited(program_of(workload), on_operations(Load, swapping_tensors)), workload
    )
    np.testing.assert_array_equal(output, -workload.evaluate(random_inputs(workload)))


def test_a_halo_that_is_too_short_is_refused():
    # Of the whole image, only padding would be missing.
    workload = WORKLOADS["conv"]

    def shorten(load):
        spans = tuple(replace(s, reach=2) if s.reach == 3 else s for s in load.stored_as.spans)
        return replace(load, stored_as=replace(load.stored_as, spans=spans))

    assert (
        run_both_ways(edited(program_of(workload), on_operations(Load, shorten)), workload) is None
    )


def test_a_missing_multiplication_leaves_zeros():
    workload = matmul((40, 300), (300, 40))
    program = edited(program_of(workload), on_operations(Mmad, lambda _: None))
    assert not run_both_ways(program, workload).any()


def test_a_tile_that_overflows_its_buffer_is_refused():
    program = program_of(workload := WORKLOADS["conv"])
    for buffer in (b for b in program.phases[0].buffers if b.name != "scratch"):
        buffer.slot_bytes //= 2
        with pytest.raises(ProgramError, match=f"{buffer.memory} overflows"):
            BatchedProgram(program)(stored_inputs(workload))
        buffer.slot_bytes *= 2


def test_sums_that_are_kept_in_float16_lose_digits():
    workload = matmul((32, 4096), (4096, 32))
    stored = stored_inputs(workload)
    expected = workload.output.layout.pack(workload.evaluate(random_inputs(workload)))

    def narrow(begin):
        layout = replace(begin.result.type, dtype="float16").layout
        return replace(begin, result=replace(begin.result, layout=layout))

    program = program_of(workload)
    assert (BatchedProgram(program)(stored) != expected).mean() < 0.02
    rounding = BatchedProgram(edited(program, on_operations(Begin, narrow)))
    assert (rounding(stored) != expected).mean() > 0.3


def test_each_step_rounds_to_the_type_that_the_program_gives_it():
    workload = workload_of([half((90, 300))] * 2, [(Map("add"), 0, 1), (Map("sub"), -1, 1)])
    stored = stored_inputs(workload)

    def widen(compute):
        own = compute.chain.workload
        steps = tuple(replace(step, dtype="float32") for step in own.steps)
        return replace(compute, chain=Chain(replace(own, steps=steps), compute.chain.values))

    program = program_of(workload)
    rounded = stored[0] + stored[1] - stored[1]
    assert (rounded != stored[0]).any()
    np.testing.assert_array_equal(BatchedProgram(program)(stored), rounded)
    unrounded = BatchedProgram(edited(program, on_operations(Compute, widen)))(stored)
    np.testing.assert_array_equal(unrounded, stored[0])


@settings(SEEDED, max_examples=120)
@given(st.data())
def test_batches_of_any_size_agree_with_single_tiles(data):
    target = data.draw(st.sampled_from(TARGETS))
    workload = data.draw(convolutions() | matmuls() | vector_workloads(target))
    space = target.space(workload)
    program = space.lower(legal_schedule(data.draw, space))
    limit = data.draw(st.sampled_from([1, 2000, 30_000, BATCH_ELEMENTS]))
    assert None not in BatchedProgram(program, limit).phases
    if fault := data.draw(st.sampled_from([None, *LOOP_FAULTS.values()])):
        assume(len(program.phases) == 1)
        program = edited(program, on_loops(fault, data.draw(st.integers(0, 5))))
    run_both_ways(program, workload, limit)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_small_kernel_is_one_batch(name):
    [batches] = BatchedProgram(program_of(WORKLOADS[name])).phases
    assert len(batches) == 1


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_memory_beside_the_output_does_not_grow_with_the_batch():
    def extra_bytes(batch):
        workload = conv((batch, 16, 32, 32), 16, square(3), ("relu",))
        run, stored = BatchedProgram(program_of(workload, npu()), 1 << 18), stored_inputs(workload)
        return peak_bytes(lambda: run(stored)) - workload.output.layout.nbytes

    assert extra_bytes(64) < 1.5 * extra_bytes(4)


def test_a_check_takes_memory_only_for_its_tiles():
    workload, target = conv((1024, 64, 224, 224), 64, square(3), ("bias", "relu")), npu()
    program = program_of(workload, target)
    peak = peak_bytes(lambda: check_results(program, workload, target.chip))
    assert peak < 2 * prod(workload.output.shape) / 100
