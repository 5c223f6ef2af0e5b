"""Whole models, measured in turn with ONNX Runtime, and the choices that follow from that."""

import onnx
import pytest
from model_builders import ModelBuilder, save

import aoe

pytestmark = pytest.mark.usefixtures("compile_cache")


def dense_layer(rows=48):
    b = ModelBuilder()
    return b.model(
        b.node("Relu", b.node("MatMul", b.input("x", [rows, 96]), b.weight(96, 80), name="dense"))
    )


def report_only(cli, path, *words):
    return cli("tune", "--model", path, "--soc_version", "cpu", "--opt_level", "O0", *words)


def test_the_report_gives_onnx_runtimes_time_beside_ours(cli, tmp_path):
    path, page = save(dense_layer(), tmp_path), tmp_path / "report.html"
    [report] = report_only(cli, path, "--json", "--report", page).json["models"]
    assert report["onnxruntime_us"] > 0 and report["whole_us"] > 0
    assert report["no_onnxruntime_reason"] is None
    assert "<dt>ONNX Runtime</dt>" in page.read_text()
    assert "us in ONNX Runtime" in report_only(cli, path).stdout
    assert aoe.tune(path, soc_version="Ascend310P3").onnxruntime_us is None


def test_external_weights_are_found_and_missing_ones_are_a_reason(cli, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(dense_layer(), path, save_as_external_data=True, location="weights")
    assert report_only(cli, path, "--json").json["models"][0]["onnxruntime_us"] > 0
    (tmp_path / "weights").unlink()
    [report] = report_only(cli, path, "--json").json["models"]
    assert report["onnxruntime_us"] is None and "missing" in report["no_onnxruntime_reason"]
    assert report["tuned_us"] > 0
