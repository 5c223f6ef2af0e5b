"""Jobs from the dashboard on other sources than one ONNX file, and for the real processor."""

import re
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from fragile_models import overflowing, rows_of
from model_builders import ModelBuilder, convolutions, save
from playwright.sync_api import expect
from profiler_tables import row, text_of
from wire_format import field

import aoe
from aoe.kernels.cores import available_cores
from aoe.support.figures import rounded

pytestmark = pytest.mark.acceptance

PROTOTXT = """input: "x" input_dim: 1 input_dim: 4 input_dim: 10 input_dim: 8
layer { name: "stem" type: "Convolution" bottom: "x" top: "y"
        convolution_param { num_output: 6 kernel_size: 3 bias_term: false } }
"""
FREEZE = """
import sys, numpy as np, tensorflow.compat.v1 as tf
with tf.Graph().as_default() as graph:
    x = tf.placeholder(tf.float32, [None, 12, 12, 3], "image")
    tf.nn.relu(tf.nn.conv2d(x, np.ones((3, 3, 3, 8), "f"), 1, "VALID", name="stem"), "y")
open(sys.argv[1], "wb").write(graph.as_graph_def().SerializeToString())
"""


def test_caffe_asks_for_its_weights(dashboard, tmp_path):
    shape = field(7, *(field(1, size) for size in (6, 4, 3, 3)))
    blob = field(7, shape + field(5, np.ones(216, "<f4").tobytes()))
    (weights := tmp_path / "net.caffemodel").write_bytes(field(100, field(1, "stem"), blob))
    (prototxt := tmp_path / "net.prototxt").write_text(PROTOTXT)
    dashboard.field("Model").set_input_files(prototxt)
    expect(dashboard.refusal).to_contain_text("“Caffe weights”")
    expect(dashboard.field("Caffe weights")).to_be_in_viewport()
    dashboard.field("Caffe weights").set_input_files(weights)
    expect(dashboard.page.get_by_label("Shape of x")).to_be_visible()
    expect(dashboard.refusal).to_be_hidden()
    dashboard.run("Tune")
    expect(dashboard.layer("stem")).to_contain_text("Bound by")
    [y] = aoe.load(dashboard.download("Download")).run({"x": np.ones((1, 4, 10, 8), "f")}).values()
    np.testing.assert_array_equal(y, np.full((1, 6, 8, 6), 36))


def test_a_frozen_tensorflow_graph(dashboard, tmp_path, require_tool):
    require_tool("the tensorflow extra", find_spec("tf2onnx"))
    subprocess.run([sys.executable, "-c", FREEZE, tmp_path / "net.pb"], check=True)
    dashboard.choose(tmp_path / "net.pb")
    expect(dashboard.page.get_by_label("Shape of image")).to_have_value("1,12,12,3")
    dashboard.page.get_by_label("Shape of image").fill("2,12,12,3")
    dashboard.run("Tune")
    model = aoe.load(dashboard.download("Download"))
    [y] = model.run({"image": np.ones((2, 12, 12, 3), "f")}).values()
    np.testing.assert_array_equal(y, np.full((2, 10, 10, 8), 27))


def test_a_profile(dashboard, tmp_path):
    rows = [row("MatMulV3", 100.5, "512,256;1024,256", "512,1024"), row("Mystery", 30, "8", "8")]
    (table := tmp_path / "kernel_details.csv").write_text(text_of(rows))
    dashboard.unfold()
    dashboard.field("Chip").select_option("Ascend910B3")
    dashboard.field("Profile").set_input_files(table)
    job = dashboard.run("Tune")
    expect(dashboard.panel).to_contain_text(re.compile(r"Your profile1\d\d µsmeasured"))
    profile = dashboard.service.client.result(job)["models"][0]["profile"]
    expect(dashboard.panel).to_contain_text(f"Tuning may save{rounded(profile['saving_us'])} µs")
    reason = profile["operators"][1]["reason"]
    expect(dashboard.panel.get_by_role("row", name="Mystery")).to_contain_text(reason)
    assert (bool(reason), job.has_model, job.note) == (True, False, None)
    assert "no model" in dashboard.service.http.get(f"/v1/jobs/{job.id}/model").text
    expect(dashboard.report().get_by_role("heading", level=1)).to_contain_text("kernel_details")


def test_several_models(dashboard, tmp_path):
    dashboard.unfold()
    paths = [save(convolutions(n, channels=6), tmp_path, f"net{n}.onnx") for n in (8, 16)]
    dashboard.field("Several models").set_input_files(paths)
    assert dashboard.run("Tune").name == "net8.onnx and 1 more"
    for path in paths:
        expect(dashboard.panel.get_by_role("heading", name=path.name, level=2)).to_be_visible()
    with tarfile.open(dashboard.download("Download")) as archive:
        assert {"./net8.aoem", "./net16.aoem"} <= set(archive.getnames())


def test_a_tune_without_weights_says_why_there_is_no_download(dashboard, tmp_path):
    path = tmp_path / "bare.onnx"
    onnx.save(convolutions(24), path, save_as_external_data=True, location="w", size_threshold=0)
    dashboard.choose(path)
    dashboard.page.get_by_label("Tune without them").check()
    assert not dashboard.run("Tune").has_model
    expect(dashboard.panel.locator(".note")).to_contain_text("Upload that file together with")


def test_the_kept_nodes_and_the_kernels_programs(dashboard, tmp_path):
    np.savez(samples := tmp_path / "in.npz", **rows_of())
    dashboard.choose(save(overflowing(), tmp_path))
    dashboard.unfold()
    dashboard.field("Samples").set_input_files(samples)
    dashboard.field("Debug level").fill("1")
    job = dashboard.run("Tune")
    kept = dashboard.service.client.result(job)["models"][0]["precision"]["kept"]
    assert dashboard.download("Nodes kept in float32").read_text().splitlines() == kept != []
    with tarfile.open(dashboard.download("Kernels' programs")) as archive:
        assert any(name.endswith(".txt") for name in archive.getnames())


def test_a_tune_for_a_busy_processor(browser, gated_site, tmp_path):
    b = ModelBuilder()
    product = b.node("MatMul", b.input("x", [48, 96]), b.weight(96, 80), name="dense")
    with gated_site.dashboard(browser) as dashboard:
        dashboard.choose(save(b.model(product), tmp_path))
        dashboard.field("Chip").select_option("cpu")
        with ExitStack() as busy:
            for _ in range(available_cores()):
                spinner = busy.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
                busy.callback(spinner.kill)
            dashboard.press("Tune")
            gated_site.gate.catch()
        gated_site.gate.open()
        [report] = gated_site.service.client.result(dashboard.finished_job())["models"]
        expect(dashboard.panel).to_contain_text(re.compile("was noisy.*measured.*ONNX Runtime"))
        assert report["bound_us"] <= report["tuned_us"]
        expect(record := dashboard.layer("dense")).to_contain_text("Bound by")
        if not report["faster_on_host"]:
            expect(record).to_contain_text("stay in registers")
        expect((page := dashboard.report()).locator("main")).to_contain_text("was noisy")
        text = record.inner_text() + page.locator("main").inner_text()
        assert all(int(n) <= 100 for n in re.findall(r"(\d+)% of (?:the peak|its speed)", text))
