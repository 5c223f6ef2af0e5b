"""The explanations of schedules' knobs."""

import json

import pytest
from model_builders import small_cnn
from paths import ROOT

import aoe
from aoe.kernels.cpu.candidates import STAGE_KNOBS
from aoe.kernels.npu.cube.tiling import CHUNK, PANEL_KNOBS
from aoe.kernels.npu.tiling import BLOCK_ORDER
from aoe.profiling.knobs import meaning_of


@pytest.fixture(scope="module")
def workload():
    return next(iter(aoe.compile(small_cnn()).build.workloads.values()))


def test_every_knob_is_explained(workload):
    knobs = {*STAGE_KNOBS, *PANEL_KNOBS, CHUNK, BLOCK_ORDER}
    for index in (ROOT / "tests" / "snapshots" / "pinned").glob("*/index.json"):
        for entry in json.loads(index.read_text())["entries"].values():
            knobs.update(entry.get("default", ()))
    assert {"m0", "tile_rows", "buffers"} < knobs
    assert [knob for knob in knobs if not meaning_of(knob, workload)] == []


def test_a_meaning_names_its_axis_or_its_stage(workload):
    assert "axis 12 " in meaning_of("split_12", workload)
    assert meaning_of("s1_narrow", workload) == f"Stage 1. {meaning_of('narrow', workload)}"
    assert meaning_of("s1_unknown", workload) == ""
