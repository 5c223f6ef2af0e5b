"""Any legal schedule computes what numpy does, and a faulty program is caught."""

import gc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from npu_strategies import (
    SMALL,
    TARGETS,
    convolutions,
    edited,
    in_some_format,
    legal_schedule,
    matmuls,
    vector_workloads,
)
from random_graphs import SEEDED
from workloads import conv, npu, random_inputs, square

from aoe.kernels.errors import ProgramError
from aoe.kernels.ir.primitives import (
    Conv,
)
from aoe.kernels.npu import executor
from aoe.kernels.npu.check import check_results
from aoe.kernels.npu.memories import Tile
from aoe.kernels.npu.program import Loop, Unfold
from aoe.kernels.npu.simulator import simulate
from aoe.kernels.runner import cost_us
from aoe.kernels.target import Target
from aoe.support.collector import collector_paused


def check_a_random_schedule(data):
    target = data.draw(st.sampled_from(TARGETS))
    workload = data.draw(convolutions() | matmuls() | vector_workloads(target))
    if isinstance(workload.head.primitive, Conv):
        workload = in_some_format(data.draw, target, workload)
    space = target.space(workload)
    schedule = legal_schedule(data.draw, space.widened() if data.draw(st.booleans()) else space)
    arrays = random_inputs(workload)
    stored = [x.layout.pack(array) for x, array in zip(workload.inputs, arrays, strict=True)]
    layout, expected = workload.output.layout, workload.evaluate(arrays)

    output = target.packager.executable(workload, schedule)(stored)

    np.testing.assert_allclose(layout.unpack(output), expected, rtol=4e-3, atol=8e-3, strict=True)
    np.testing.assert_array_equal(output, layout.pack(layout.unpack(output)), "padding is not zero")
    target.runner.check(workload, schedule)
    program = target.space(workload).lower(schedule)
    in_full = simulate(program, target.costs, in_full=True)
    assert cost_us(target.runner, workload, schedule) == pytest.approx(in_full, rel=0.01)
    needed = sum(map(workload.bytes_needed, range(len(arrays)))) + expected.nbytes
    assert in_full > target.runner.roofline.bound(workload.multiply_adds, needed)


@settings(SEEDED, max_examples=100)
@given(st.data())
def test_the_quick_test_for_a_schedule_agrees_with_the_default_rule(data):
    sizes = st.sampled_from([0.5, 1, 2, 4, 16])
    memory = {f"{name}_kib": data.draw(sizes) for name in ("l0a", "l0b", "l0c", "l1", "ub")}
    target = npu(data.draw(st.sampled_from(["Ascend310P3", "Ascend910B1"])), **memory)
    workload = data.draw(convolutions() | matmuls() | vector_workloads(target))
    assert target.has_schedule(workload) == Target.has_schedule(target, workload)


@settings(SEEDED, max_examples=400)
@given(st.data())
def test_a_legal_schedule_matches_numpy(data):
    check_a_random_schedule(data)


@pytest.mark.acceptance
@settings(SEEDED, max_examples=5000)
@given(st.data())
def test_thousands_of_legal_schedules_match_numpy(data):
    check_a_random_schedule(data)


@pytest.fixture(params=[(1, 40, 21, 21), (2, 40, 75, 75)], ids=["small", "sampled"])
def checked_program(request):
    """Return a program with tails on every axis, and a function that checks a variant of it."""
    target = npu(cores=2, **SMALL)
    workload = conv(request.param, 72, square(3), ("bias", "residual", "relu"))
    space = target.space(workload)
    partial = dict.fromkeys(space.levels[0], 1) | {"m0": 16, "n0": 32, "k0": 32, "kb": 144}
    schedule = {knob: int(value) for knob, value in space.legalize(partial).knobs.items()}
    program = target.space(workload).lower(schedule)
    check_results(program, workload, target.chip)
    return program, lambda variant: check_results(variant, workload, target.chip)


def test_a_fault_in_the_interior_tiles_alone_is_caught(checked_program, monkeypatch):
    program, check = checked_program
    write, rows = executor._Core._write, program.tensors[-1].shape[2]

    def spoil(self, target, box, values, adds):
        is_interior = box[2][0] > 0 and box[2][1] < rows
        write(self, target, box, values + is_interior, adds)

    monkeypatch.setattr(executor._Core, "_write", spoil)
    with pytest.raises(ProgramError, match="differ from the reference"):
        check(program)


def test_a_check_leaves_no_tiles_for_the_collector(checked_program):
    program, check = checked_program
    with collector_paused():
        before = sum(type(each) is Tile for each in gc.get_objects())
        check(program)
        assert sum(type(each) is Tile for each in gc.get_objects()) == before


def test_a_tile_that_overflows_its_buffer_is_caught(checked_program):
    program, check = checked_program
    for buffer in (b for b in program.phases[0].buffers if b.name != "scratch"):
        buffer.slot_bytes //= 2
        with pytest.raises(ProgramError, match=f"{buffer.memory} overflows"):
            check(program)
        buffer.slot_bytes *= 2


def test_buffers_that_overflow_their_memory_are_caught(checked_program):
    program, check = checked_program
    next(b for b in program.phases[0].buffers if b.memory == "L1").slot_bytes *= 50
    with pytest.raises(ProgramError, match="L1 overflows"):
        check(program)


@pytest.mark.parametrize("axis", [1, 3, 4], ids=["columns", "rows", "depth"])
def test_a_dropped_tail_is_caught(checked_program, axis):
    program, check = checked_program

    def drop(item):
        return [] if isinstance(item, Loop) and item.axis == axis and item.start else [item]

    with pytest.raises(ProgramError, match=r"are written|differ from the reference"):
        check(edited(program, drop))


@pytest.mark.parametrize("flag", ["wait_filled", "wait_free", "set_filled", "set_free"])
def test_a_missing_flag_is_caught(checked_program, flag):
    program, check = checked_program
    flagged = [b for b in program.phases[0].buffers if b.name not in ("sums", "scratch")]
    for buffer in flagged:

        def forget(item, buffer=buffer):
            if isinstance(item, Loop):
                return [item]
            return [replace(item, **{flag: tuple(b for b in getattr(item, flag) if b != buffer)})]

        with pytest.raises(ProgramError, match=r"race|deadlock"):
            check(edited(program, forget))


def test_a_window_that_reads_the_wrong_pixels_is_caught(checked_program):
    program, check = checked_program

    def dilate(item):
        if isinstance(getattr(item, "operation", None), Unfold) and item.operation.matrix.window:
            matrix = replace(item.operation.matrix, dilations=(1, 2))
            return [replace(item, operation=replace(item.operation, matrix=matrix))]
        return [item]

    with pytest.raises(ProgramError, match="differ from the reference"):
        check(edited(program, dilate))
