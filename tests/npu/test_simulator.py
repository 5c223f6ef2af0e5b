"""The simulator, against a full simulation and sums done by hand."""

from dataclasses import replace

import pytest
from workloads import conv, half, matmul, npu, softmax, square, workload_of

from aoe.kernels import tables
from aoe.kernels.ir.primitives import Gather, Map, Reduce, Slice
from aoe.kernels.ir.workload import TensorType, placed
from aoe.kernels.npu.chip import with_figures
from aoe.kernels.npu.simulator import simulate
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.runner import cost_us
from aoe.tuners.operator import tune_operator

LONG = [
    conv((8, 64, 56, 56), 96, square(3), ("bias", "residual", "relu")),
    conv((3, 3, 224, 224), 64, square(7, 2), ("bias", "relu")),
    matmul((2000, 1100), (1100, 1500), ("bias", "erf")),
    matmul((7, 9001), (9001, 300)),
    softmax((96, 197, 197), 2),
]


@pytest.mark.parametrize("preset", ["Ascend310", "Ascend310B1", "Ascend910B1"])
@pytest.mark.parametrize("workload", LONG, ids=lambda workload: workload.describe())
def test_long_loops_take_what_a_full_simulation_gives(workload, preset):
    target = npu(preset)
    space = target.space(workload)
    for schedule in (space.default(), tune_operator(workload, target).schedule):
        [estimate] = space.estimate(tables.table_of([schedule]))
        in_full = simulate(target.space(workload).lower(schedule), target.costs, in_full=True)
        assert cost_us(target.runner, workload, schedule) == pytest.approx(in_full, rel=0.01)
        assert estimate == pytest.approx(in_full, rel=0.15)


def test_one_tile_takes_the_sum_of_its_stages():
    figures = {"load_cycles": "110", "vector": "256", "dram_efficiency": "0.75", "queueing": "0.1"}
    target = NpuTarget(with_figures(npu("Ascend310P3", cores=1).chip, figures))
    workload = workload_of([half((4096,))], [(Map("relu"), 0)])
    load, work, store = 110 + 8192 / 114, 8 + 8192 / 256, 71 + 8192 / 114
    core, dram = (4 + load + work + store) / 1060, 16384 / 153_600
    expected = core + 0.1 * dram**2 / core + 0.02
    assert cost_us(
        target.runner, workload, {"split_0": 1, "tile_0": 4096, "buffers": 1}
    ) == pytest.approx(expected)


def test_a_second_slot_hides_all_but_the_slowest_stage():
    target = npu("Ascend910A", cores=1)
    workload = workload_of([half((1 << 22,))], [(Map("exp"), 0)])
    single, double = (
        cost_us(target.runner, workload, {"split_0": 1, "tile_0": 1 << 14, "buffers": n})
        for n in (1, 2)
    )
    work = 8 + (1 << 14) / 32
    load = target.chip.overheads.load_cycles + (1 << 15) / 110
    store = target.chip.overheads.store_cycles + (1 << 15) / target.chip.rates.store
    assert double == pytest.approx(256 * max(load, work, store) / 1000, rel=0.02)
    assert single == pytest.approx(256 * (work + max(load, store)) / 1000, rel=0.02)


def test_a_large_matmul_nears_the_peak():
    """A hand-tuned matmul of this size reaches 75% of the peak on an Ascend 910B."""
    target, workload = npu("Ascend910B1"), matmul((8192, 8192), (8192, 8192))
    part_of_peak = (
        target.runner.roofline.bound(8192**3, 0) / tune_operator(workload, target).cost_us
    )
    assert 0.65 < part_of_peak < 0.95


def test_work_runs_in_whole_waves():
    target = npu("Ascend910B4")
    full, one_more = (placed(matmul((n, 256, 1024), (n, 1024, 256)), ("l2",) * 3) for n in (20, 21))

    def by_batch(workload):
        space = target.space(workload)
        knobs = space.legalize(dict.fromkeys(space.levels[0], 1) | {"split_0": 20}).knobs
        return cost_us(target.runner, workload, {knob: int(value) for knob, value in knobs.items()})

    assert by_batch(one_more) > 1.5 * by_batch(full)


def test_rows_that_windows_share_come_from_dram_once():
    target, workload = npu("Ascend310B1"), conv((8, 64, 224, 224), 64, square(3))
    schedule = target.space(workload).default()
    assert schedule["m0"] <= 2 * 224
    each_once = sum(tensor.layout.nbytes for tensor in (*workload.inputs, workload.output))
    assert target.runner.usage(workload, schedule).dram_bytes == pytest.approx(each_once, rel=0.01)


@pytest.mark.parametrize("preset", ["Ascend310", "Ascend310B1", "Ascend310P3"])
@pytest.mark.parametrize(("channels", "side"), [(256, 56), (512, 28), (512, 14), (1024, 20)])
def test_the_default_copes_with_weights_larger_than_l1(preset, channels, side):
    target, workload = npu(preset), conv((16, channels, side, side), channels, square(3))
    found = tune_operator(workload, target)
    assert cost_us(target.runner, workload, target.space(workload).default()) < 2 * found.cost_us


@pytest.mark.parametrize("rows", [1, 4000])
def test_the_default_copes_with_summing_a_broadcast_that_overflows_the_ub(rows):
    spread = Slice((0, 0), (int(rows > 1), 0), (4000, 100_000))
    steps = [(spread, 0), (Map("tanh"), -1), (Reduce("sum", (0, 1)), -1)]
    target, workload = npu(), workload_of([half((rows, 1))], steps)
    found = tune_operator(workload, target)
    assert cost_us(target.runner, workload, target.space(workload).default()) < 2 * found.cost_us


@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [((3, 512, 256), 2, 512), ((64, 64, 64), 1, 128), ((30522, 8, 3), 1, 128)],
)
def test_the_default_copes_with_gathering_along_an_inner_axis(shape, axis, count):
    indices = TensorType((count,), "int32", "ND")
    target, workload = npu(), workload_of([half(shape), indices], [(Gather(axis), 0, 1)])
    found = tune_operator(workload, target)
    assert cost_us(target.runner, workload, target.space(workload).default()) < 1.3 * found.cost_us


def test_a_shorter_ragged_row_takes_no_longer_to_store():
    target, workload = npu("Ascend910B4"), matmul((16, 16), (16, 17))
    space = target.space(replace(workload, output=half((16, 17))))
    [split_columns] = space.levels[0]
    program = space.lower(space.completed({split_columns: 2}))
    assert simulate(program, target.costs, in_full=True) == simulate(program, target.costs)


def test_a_bias_and_a_relu_cost_the_vector_unit_nothing():
    def vector_us(*epilogue):
        target, workload = npu(), conv((1, 64, 56, 56), 64, square(1), epilogue)
        return target.runner.usage(workload, target.space(workload).default()).busy_us["vector"]

    assert vector_us("bias", "relu") <= vector_us() < vector_us("bias", "residual", "relu", "exp")
