"""Schedules that say what CANN's MatMulV3 can: their numbers, their times and their records."""

from dataclasses import replace
from itertools import product
from math import prod

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from npu_strategies import TARGETS, convolutions, in_some_format, legal_schedule, matmuls
from random_graphs import SEEDED
from workloads import matmul, npu, random_inputs

from aoe.kernels import tables
from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.ir.counting import round_up
from aoe.kernels.ir.primitives import MatMul
from aoe.kernels.ir.workload import Step, TensorType, Workload
from aoe.kernels.npu.cann import bridge
from aoe.kernels.npu.cann.knowledge import Knowledge, MatmulShape, Template
from aoe.kernels.npu.chip import load_chip, with_figures
from aoe.kernels.npu.cube import standard
from aoe.kernels.npu.cube.panels import COLUMN_RUNS, DIAGONALS, ROW_RUNS, PanelGrid, Panels
from aoe.kernels.npu.simulator import simulate
from aoe.kernels.runner import cost_us
from aoe.tuners.deeper import tune_deeper
from aoe.tuners.operator import tune_operator

B3 = npu("Ascend910B3")
LARGE = MatmulShape(2560, 3072, 5120)
STANDARD = Knowledge(
    20, 128, 256, 5120, 128, 256, 64, 16, 8, 1, 1, 0, 8, 4, 2, 2, 1, 5, 3, 4, 5, 0, 0
)
SHAPES = [
    MatmulShape(1100, 1500, 320, trans_a=True),
    MatmulShape(700, 2049, 1040, trans_b=True, bias=True),
    MatmulShape(130, 200, 8000),
    MatmulShape(1, 17, 16),
    MatmulShape(48, 4096, 512, b_fractal=True),
]


def assert_matches_numpy(target, workload, schedule):
    arrays = random_inputs(workload)
    stored = [x.layout.pack(array) for x, array in zip(workload.inputs, arrays, strict=True)]
    output = workload.output.layout.unpack(target.packager.executable(workload, schedule)(stored))
    np.testing.assert_allclose(output, workload.evaluate(arrays), rtol=4e-3, atol=8e-3, strict=True)


@settings(SEEDED, max_examples=150)
@given(st.data())
def test_any_use_of_the_optional_knobs_matches_numpy_and_a_full_simulation(data):
    draw, target = data.draw, data.draw(st.sampled_from(TARGETS))
    workload = draw(matmuls() | convolutions().map(lambda w: in_some_format(data.draw, target, w)))
    space = target.space(workload)
    sizes = st.sampled_from([1, 16, 32, 48, 100])
    knobs = dict.fromkeys(("cores", "panel_m", "panel_n", "l0b_buffers"), st.integers(1, 3))
    knobs |= dict.fromkeys(("k_chunk", "kb", *space.problem.loops.size_knobs.values()), sizes)
    extra = draw(st.fixed_dictionaries({"panel_order": st.integers(0, 2)}, optional=knobs))
    try:
        schedule = space.completed({**legal_schedule(draw, space), **extra})
    except IllegalScheduleError:
        assume(False)

    assert_matches_numpy(target, workload, schedule)
    target.runner.check(workload, schedule)
    in_full = simulate(space.lower(schedule), target.costs, in_full=True)
    assert cost_us(target.runner, workload, schedule) == pytest.approx(in_full, rel=0.1)


def test_panels_deal_every_block_once_and_evenly():
    for rows, columns, cores, order in product((1, 2, 6), (1, 4, 7), (1, 4, 5), range(3)):
        grid = PanelGrid([2, 6, 7], cores, Panels(1, 2, rows, columns, order))
        dealt = [grid.blocks_of(core) for core in range(cores)]
        assert sorted(tuple(b) for each in dealt for b in each) == list(np.ndindex(2, 6, 7))
        assert max(map(len, dealt)) == grid.waves


@pytest.mark.parametrize(
    ("order", "first_core"),
    [
        (DIAGONALS, [[0, 0], [0, 2], [0, 1], [0, 3], [2, 0], [2, 2]]),
        (ROW_RUNS, [[0, 0], [0, 1], [0, 2], [0, 3], [2, 0], [2, 1]]),
        (COLUMN_RUNS, [[0, 0], [1, 0], [0, 1], [1, 1], [2, 0], [2, 1]]),
    ],
)
def test_each_order_within_a_panel(order, first_core):
    assert PanelGrid([3, 4], 2, Panels(0, 1, 2, 4, order)).blocks_of(0) == first_core


def test_panels_spare_dram_where_the_operands_outgrow_l2():
    shape = MatmulShape(16384, 16384, 8192)
    workload, square = bridge.workload_of(shape, B3.chip), bridge.standard_knowledge(B3.chip, shape)
    one_panel = replace(square, l2MTileCnt=1, l2NTileCnt=1)
    in_panels, whole = (
        B3.runner.usage(workload, bridge.schedule_of(B3, shape, tiling)).dram_bytes
        for tiling in (square, one_panel)
    )
    assert in_panels < whole / 5


def test_the_default_is_canns_standard_record():
    assert bridge.standard_knowledge(B3.chip, LARGE) == STANDARD
    default = B3.space(bridge.workload_of(LARGE, B3.chip)).default()
    assert bridge.schedule_of(B3, LARGE, STANDARD) == default
    assert bridge.knowledge_of(B3, LARGE, default) == STANDARD


def projection(rows, depth, columns):
    weights = (*[1] * (len(rows) - 1), depth, columns)
    inputs = TensorType((*rows, depth), "float16"), TensorType(weights, "float16")
    steps = (Step(MatMul(False, False), (0, 1), "float32"),)
    return Workload(inputs, steps, TensorType((*rows, columns), "float16"))


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        ((8, 128), 3072, 3072),
        ((4, 8, 64), 4096, 4096),
        ((4, 1024), 1024, 4096),
        ((4, 16), 32768, 256),
        ((16, 77), 2048, 8192),
        ((8, 129), 2048, 2048),
    ],
)
def test_a_batchs_default_is_about_as_fast_as_canns_for_the_same_rows(rows, depth, columns):
    batched, folded = (
        cost_us(B3.runner, workload, B3.space(workload).default())
        for workload in (projection(each, depth, columns) for each in (rows, [prod(rows)]))
    )
    padding = round_up(rows[-1], 16) / rows[-1]
    assert batched < 1.05 * padding * folded


@pytest.mark.parametrize("rows", [(3, 3, 48), (2, 200)])
def test_canns_tiling_of_a_batch_matches_numpy(rows):
    workload = projection(rows, 64, 1280)
    space = B3.space(workload)
    schedule = space.completed(standard.plain(space.problem, 128, 256, 64))
    assert_matches_numpy(B3, workload, schedule)


@pytest.mark.parametrize(
    ("shape", "template", "measured_us"),
    [
        (LARGE, Template.PLAIN, 297),
        (MatmulShape(2113, 2801, 4867), Template.PLAIN, 322),
        (MatmulShape(1280, 4096, 49152, trans_a=True, trans_b=True), Template.K_WITHIN_CORE, 2225),
        (MatmulShape(192, 128, 24576), Template.K_AMONG_CORES, 34.6),
    ],
)
def test_the_default_takes_about_canns_untuned_time(shape, template, measured_us):
    """The times are a real 910B3's. They are in the fit, so this only guards against a slip."""
    workload = bridge.workload_of(shape, B3.chip, warm=True)
    default_us = cost_us(B3.runner, workload, B3.space(workload).default())
    standard = bridge.standard_knowledge(B3.chip, shape)
    assert standard.template is template
    assert bridge.time_us(B3, shape, standard, warm=True) == pytest.approx(default_us)
    assert default_us == pytest.approx(measured_us, rel=0.1)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_template_that_is_offered_computes_the_product(shape):
    workload, offered = bridge.workload_of(shape, B3.chip), bridge.candidates(B3, shape, 60)
    for tiling in {tiling.template: tiling for tiling in reversed(offered)}.values():
        schedule = bridge.schedule_of(B3, shape, tiling)
        B3.runner.check(workload, schedule)
        [estimate] = B3.space(workload).estimate(tables.table_of([schedule]))
        assert estimate == pytest.approx(bridge.time_us(B3, shape, tiling), rel=0.2)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_safe_candidates_make_a_round_trip(shape):
    for tiling in bridge.safe_candidates(B3, shape, 4):
        assert bridge.knowledge_of(B3, shape, bridge.schedule_of(B3, shape, tiling)) == tiling


def test_a_share_of_many_tiles_is_no_plain_record():
    space = B3.space(bridge.workload_of(LARGE, B3.chip))
    assert bridge.knowledge_of(B3, LARGE, space.completed({"split_0": 4, "split_1": 5})) is None
    many_tiles = space.completed({**space.default(), "block_0": 512})
    assert bridge.knowledge_of(B3, LARGE, many_tiles) is None
    for change in ({"singleCoreM": 512}, {"baseK": 0}, {"baseK": 128}, {"tilingEnable": 1020}):
        assert bridge.time_us(B3, LARGE, replace(STANDARD, **change)) is None


@pytest.mark.parametrize(("length", "converted"), [(128, 0), (96, 0), (192, 0), (130, 2), (144, 2)])
def test_ragged_rows_are_converted_first(length, converted):
    workload = matmul((40, length), (length, length), formats=["ND"] * 3)
    schedule = B3.space(workload).default()
    assert len(B3.space(workload).lower(schedule).conversions) == converted
    assert_matches_numpy(B3, workload, schedule)


def test_searches_start_from_a_standard_tiling():
    workload = bridge.workload_of(MatmulShape(1024, 1280, 256), B3.chip)
    assert "panel_order" in B3.space(workload).default()
    found = tune_operator(workload, B3)
    assert tune_deeper(workload, B3, 4, seeds=[found.schedule]).cost_us <= found.cost_us


def test_a_chip_that_was_fitted_before_an_overhead_existed_stays_calibrated():
    chip = load_chip("Ascend310P3")
    assert "merge_us" not in chip.speeds["overheads"]
    assert not with_figures(chip, {"merge_us": "1"}).is_calibrated


def test_the_910b4_streams_weights_at_the_rate_that_a_board_did():
    target, shape = npu("Ascend910B4"), MatmulShape(1, 51200, 5120)
    workload = bridge.workload_of(shape, target.chip)
    us = cost_us(target.runner, workload, target.space(workload).default())
    assert 2 * shape.n * shape.k / us / 1e3 == pytest.approx(1200, rel=0.06)
