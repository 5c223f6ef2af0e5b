"""The simulator, against a full simulation, sums done by hand, and published rates."""

import csv

import pytest
from model_builders import SHARED, filled_model
from workloads import conv, half, matmul, npu, softmax, square, workload_of

import aoe
from aoe.kernels import tables
from aoe.kernels.npu.simulator import simulate
from aoe.kernels.primitives import Map
from aoe.kernels.workload import placed
from aoe.tuners.operator import tune_operator

TOO_SLOW = pytest.mark.xfail(strict=True, reason="at batch 32 it gives 0.44 of the published rate")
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
    schedules = [space.default(), tune_operator(workload, target).schedule]
    estimates = space.estimate(tables.table_of(schedules))
    for schedule, estimate in zip(schedules, estimates, strict=True):
        in_full = simulate(target.lower(workload, schedule), target.costs, in_full=True)
        assert target.cost(workload, schedule) == pytest.approx(in_full, rel=0.01)
        assert estimate == pytest.approx(in_full, rel=0.15)


def test_one_tile_takes_the_sum_of_its_stages():
    target = npu("Ascend310P3", cores=1)
    workload = workload_of([half((4096,))], [(Map("relu"), 0)])
    load, work, store = 110 + 8192 / 114, 8 + 8192 / 256, 71 + 8192 / 114
    expected = (4 + load + work + store) / 1060 + 0.02
    assert target.cost(workload, {"split_0": 1, "tile_0": 4096, "buffers": 1}) == pytest.approx(
        expected
    )


def test_a_second_slot_hides_all_but_the_slowest_stage():
    target = npu("Ascend910A", cores=1)
    workload = workload_of([half((1 << 22,))], [(Map("exp"), 0)])
    single, double = (
        target.cost(workload, {"split_0": 1, "tile_0": 1 << 14, "buffers": n}) for n in (1, 2)
    )
    work = 8 + (1 << 14) / 32
    load = target.chip.overheads.load_cycles + (1 << 15) / 110
    store = target.chip.overheads.store_cycles + (1 << 15) / target.chip.rates.store
    assert double == pytest.approx(256 * max(load, work, store) / 1000, rel=0.02)
    assert single == pytest.approx(256 * (work + max(load, store)) / 1000, rel=0.02)


def test_a_large_product_nears_the_peak():
    """A hand-tuned product of this size reaches 75% of the peak on an Ascend 910B."""
    target, workload = npu("Ascend910B1"), matmul((8192, 8192), (8192, 8192))
    part_of_peak = target.bound(8192**3, 0) / tune_operator(workload, target).cost_us
    assert 0.65 < part_of_peak < 0.95


def test_work_runs_in_whole_waves():
    target = npu("Ascend910B4")
    full, one_more = (placed(matmul((n, 256, 1024), (n, 1024, 256)), ("l2",) * 3) for n in (20, 21))

    def by_batch(workload):
        space = target.space(workload)
        knobs = space.settle(dict.fromkeys(space.levels[0], 1) | {"split_0": 20}).knobs
        return target.cost(workload, {knob: int(value) for knob, value in knobs.items()})

    assert by_batch(one_more) > 1.5 * by_batch(full)


@pytest.mark.acceptance
@pytest.mark.parametrize(
    "name", ["resnet18", "vgg16", pytest.param("mobilenet_v1", marks=TOO_SLOW)]
)
def test_an_untuned_model_is_near_its_published_rate(name, tmp_path):
    path = filled_model(name, tmp_path)
    with open(SHARED / "measurements" / "published_models.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["model"] == name]
    rows = [row for row in rows if (row["chip"], row["precision"]) == ("Ascend310P3", "fp16")]
    assert rows
    for row in rows:
        batch = int(row["batch"])
        report = aoe.tune(path, input_shape={"image": (batch, 3, 224, 224)}, time_budget=1e-3)
        assert 0.5 < batch * 1e6 / report.default_us / float(row["value"]) < 2
