import re

import numpy as np
import onnx
import pytest
from model_builders import run_onnxruntime, small_cnn, structured_inputs

from aoe.cli.demo_model import resnet50
from aoe.support.figures import rounded


def test_the_model_is_resnet50_and_suits_float16():
    model = resnet50()
    learned = [t for t in model.graph.initializer if not t.name.endswith(("mean", "variance"))]
    assert sum(np.prod(tensor.dims) for tensor in learned) == 25_557_032  # As in torchvision.
    sums = [node.output[0] for node in model.graph.node if node.op_type == "Add"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sums)
    for name, values in run_onnxruntime(model, structured_inputs(model)).items():
        assert 0.1 < values.std() < 20, name


def check_demo(outcome, bank_folder):
    assert outcome.status == 0, outcome.stderr
    before, after = (
        float(re.search(rf"{label} +([\d,.]+) us simulated", outcome.stdout)[1].replace(",", ""))
        for label in ("before", "after")
    )
    assert after <= before
    assert f" 0 miss(es): {rounded(after)} us" in outcome.stdout
    assert "Verified" in outcome.stdout
    assert not list(bank_folder.iterdir())


def test_the_steps_on_a_small_model(cli, bank_folder, monkeypatch):
    monkeypatch.setattr("aoe.cli.demo.resnet50", small_cnn)
    outcome = cli("demo", "--soc_version=Ascend310B1", "--jobs=1")
    check_demo(outcome, bank_folder)
    assert "on Ascend310B1" in outcome.stdout


def test_an_unknown_chip_is_refused_before_any_work(cli):
    outcome = cli("demo", "--soc_version=Nope")
    assert (outcome.status, outcome.stdout) == (2, "")


@pytest.mark.acceptance
def test_the_whole_demo(cli, bank_folder):
    check_demo(cli("demo"), bank_folder)
