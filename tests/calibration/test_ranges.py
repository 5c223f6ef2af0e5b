"""The range of a simulated time: where it comes from, when there is none, and how it is shown."""

import re
import tomllib
from math import exp

import numpy as np
import pytest
from cann_records import matmul_model
from hypothesis import given
from hypothesis import strategies as st
from model_builders import ModelBuilder, one_node, save, small_cnn, write_chip
from paths import ROOT
from quantized_models import dynamically_quantized
from ranged_models import convolutional, transformer

import aoe
from aoe.calibration.evidence import Prediction, factor_of, with_evidence
from aoe.job.report import report_from_json
from aoe.kernels.npu.cann import bridge
from aoe.kernels.npu.cann.knowledge import MatmulShape
from aoe.kernels.npu.chip import load_chip, preset_names, preset_text
from aoe.kernels.npu.evidence import matmul_gain_error
from aoe.support.figures import rounded, span


def errors_of(chip, kind):
    return tomllib.loads(preset_text(chip))["evidence"]["kinds"][kind]


def number(text):
    return float(text.replace(",", ""))


def mostly_on_the_host():
    b = ModelBuilder()
    x = b.input("x", [1, 16, 112, 112])
    for _ in range(3):
        x = b.on_host(b.conv(x, 16, 16))
    return b.model(x)


def chain_of_matmuls():
    b = ModelBuilder()
    x = b.input("x", [4096, 512])
    for _ in range(6):
        x = b.node("MatMul", x, b.weight(512, 512))
    return b.model(x)


def test_the_presets_evidence_is_for_their_present_figures():
    chips = [chip for chip in map(load_chip, preset_names()) if chip.evidence]
    assert [chip.name[6:] for chip in chips] == ["310", "310B1", "310P3", "910B3"]
    assert all(chip.evidence.figures == chip.fingerprint for chip in chips), "run `make refit`"


@pytest.mark.parametrize(
    ("make", "chip", "kind"),
    [
        (convolutional, "Ascend310P3", "convolutional"),
        (lambda: convolutional(name="bert/attention"), "Ascend310", "convolutional"),
        (transformer, "Ascend310P3", "transformer"),
        (lambda: matmul_model(MatmulShape(4096, 2048, 2048)), "Ascend910B3", "aligned_matmul"),
        (lambda: matmul_model(MatmulShape(4096, 2048, 2047)), "Ascend910B3", "unaligned_matmul"),
    ],
)
def test_the_work_decides_which_errors_apply(make, chip, kind):
    compiled, factor = aoe.compile(make(), soc_version=chip), errors_of(chip, kind)["factor"]
    us = compiled.latency_us
    assert compiled.latency_us_range == pytest.approx([us / factor, us * factor])


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (transformer, {"soc_version": "Ascend310"}, "transformers is not known"),
        (convolutional, {"soc_version": "Ascend910A"}, "on this chip is not known"),
        (convolutional, {"soc_version": "Ascend910B3"}, "convolutional networks is not known"),
        (convolutional, {"ncore": 4}, "not those that were measured"),
        (lambda: convolutional(layers=2), {}, "fewer layers"),
        (lambda: transformer(tokens=1, batch=1, width=2048), {}, "decoder"),
        (lambda: one_node("Softmax", [4096, 1024]), {}, "too little of the time"),
        (convolutional, {"precision_mode": "must_keep_origin_dtype"}, "16-bit"),
        (mostly_on_the_host, {}, "the host's"),
        (chain_of_matmuls, {}, "neither"),
        (
            lambda: matmul_model(MatmulShape(1024, 1024, 1024)),
            {"soc_version": "Ascend910B3"},
            "outside its one matmul",
        ),
        (
            lambda: one_node("MatMul", [2048, 2048], [2048, 2048]),
            {"soc_version": "Ascend910B3", "precision_mode": "force_fp32"},
            "16-bit",
        ),
    ],
)
def test_there_is_no_range_without_evidence(cli, tmp_path, make, options, reason):
    flags = [f"--{name}={value}" for name, value in options.items()]
    flags += ["-m", save(make(), tmp_path), "-o", tmp_path / "out"]
    summary = cli("compile", *flags, "--json").json
    assert summary["latency_us_range"] is None and reason in summary["no_range_reason"]


def test_int8_and_tiny_models_have_no_range(tmp_path):
    quantized = aoe.compile(dynamically_quantized(convolutional(channels=256, batch=1), tmp_path))
    assert quantized.latency_us_range is None and "16-bit" in quantized.margins.no_range_reason
    assert aoe.compile(small_cnn()).latency_us_range is None


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"clock_mhz": 999}, "not those that were measured"),
        ({"factor": 1.74}, "wider than threefold"),
        ({"factor": 1.73}, None),
        ({"shortest_us": 1e5}, "far shorter"),
        ({"shortest_us": 1, "longest_us": 10}, "far longer"),
    ],
)
def test_a_chip_file_decides_too(tmp_path, changes, reason):
    text = preset_text("Ascend310P3")
    for name, value in changes.items():
        text = re.sub(rf"(?m)^{name} = .*", f"{name} = {value}", text)
    (chip := tmp_path / "chip.toml").write_text(text)
    compiled = aoe.compile(convolutional(), soc_version=str(chip))
    assert (compiled.latency_us_range is None) == bool(reason)
    assert not reason or reason in compiled.margins.no_range_reason


def test_a_measured_time_has_no_range_and_needs_no_excuse(cli, tmp_path):
    flags = "-m", save(one_node("Relu", [8]), tmp_path), "--soc_version=cpu", "-o", tmp_path / "m"
    summary = cli("compile", *flags, "--json").json
    assert (summary["latency_us_range"], summary["no_range_reason"]) == (None, None)


def test_every_command_shows_the_same_range(cli, tmp_path):
    model, output = save(convolutional(), tmp_path), tmp_path / "out.aoem"
    said = cli("tune", "-m", model, "-j", 2, "--jobs", 1).stdout
    report = aoe.tune(model, job_type=2, jobs=1)
    sentence = f"A real chip takes {span(report.tuned_us_range)} us, four times in five."
    assert sentence in said and sentence in cli("compile", "-m", model, "-o", output).stdout
    assert aoe.load(output).latency_us_range == report.tuned_us_range
    assert report.default_us_range[0] < report.default_us < report.default_us_range[1]
    in_ms = f"takes {span([us / 1000 for us in report.tuned_us_range])} ms"
    assert in_ms in cli("profile", output).stdout and in_ms in cli("perf", "-m", output).stdout
    assert span(report.tuned_us_range) in cli("sweep", "-m", model, "-j", 2, "--jobs", 1).stdout

    assert 1 < report.default_us / report.tuned_us < 1 + report.gain_error
    assert f"faster; within our error of {report.gain_error:.0%}" in said
    assert re.search(r"(?m)process finished\. Performance improved by [\d.]+% \(simulated\)$", said)

    stored = report.to_json()
    assert report_from_json(stored) == report
    for name in ("default_us_range", "tuned_us_range", "no_range_reason", "gain_error"):
        del stored[name]
    assert report_from_json(stored).tuned_us_range is None


def test_a_file_of_an_earlier_release_has_no_range():
    assert aoe.load(ROOT / "tests" / "data" / "model_v1.aoem").latency_us_range is None


def test_a_range_holds_four_in_five_of_new_errors():
    random = np.random.default_rng(0)
    # One model with many rows and a large error must count as one model.
    seen = [Prediction(n, "transformer", 1, exp(random.normal(0, 0.2))) for n in range(400)]
    factor = factor_of(seen + [Prediction("outlier", "transformer", 1, 9)] * 400)
    assert np.mean(abs(random.normal(0, 0.2, 10_000)) < np.log(factor)) == pytest.approx(
        0.8, abs=0.04
    )


def test_an_error_that_two_times_share_is_none_of_their_ratio():
    pairs = [
        (Prediction(n, "transformer", 100, 150), Prediction(n, "transformer", 50, 75 * 1.1))
        for n in range(4)
    ]
    chip, predictions = load_chip("Ascend910A"), [first for first, _ in pairs]
    [errors] = with_evidence(chip, predictions, pairs).evidence.kinds.values()
    assert (errors.factor, errors.gain_error) == (1.5, 0.1)
    assert with_evidence(chip, predictions[:3], pairs).evidence is None


def test_calibrating_gives_a_device_ranges_of_its_own(cli, tmp_path):
    lines, device = ["model,batch,value,unit"], str(write_chip(tmp_path, launch_us=5))
    for layers, noise in zip((3, 4, 6, 8), (0.85, 1.15, 1.1, 0.9), strict=True):
        model = save(convolutional(layers, batch="N"), tmp_path, f"m{layers}.onnx")
        for batch in (2, 8):
            compiled = aoe.compile(model, soc_version=device, input_shape=f"x:{batch},64,56,56")
            lines.append(f"m{layers},{batch},{compiled.latency_us * noise},us")
    times, fitted = tmp_path / "times.csv", tmp_path / "fitted.toml"

    def range_after(rows):
        times.write_text("\n".join(rows))
        said = cli("targets", "calibrate", times, "-o", fitted).stdout
        return said, aoe.compile(convolutional(5), soc_version=str(fitted)).latency_us_range

    said, (low, high) = range_after(lines)
    real = aoe.compile(convolutional(5), soc_version=device).latency_us
    assert low < real < high and 1.1**2 < high / low < 1.4**2 and "4 convolutional" in said
    # The preset's errors must not outlive its constants.
    said, none = range_after(lines[:3])
    assert none is None and "no range" in said


def test_other_chips_export_by_the_910b3s_error_in_a_gain():
    chip = load_chip("Ascend910B4")
    error = matmul_gain_error(chip, bridge.workload_of(MatmulShape(256, 256, 256), chip))
    assert error == errors_of("Ascend910B3", "aligned_matmul")["gain_error"]


def test_times_are_written_with_three_digits():
    times = (0, 0.012345, 0.5, 12, 99.96, 718.4, 1234567.8)
    assert list(map(rounded, times)) == ["0", "0.0123", "0.500", "12.0", "100", "718", "1,230,000"]
    assert span([561.2, 9934]) == "560 to 10,000"


@given(st.floats(1e-4, 1e12), st.floats(1, 3))
def test_a_written_range_holds_the_true_one(low, width):
    ends = list(map(number, span([low, low * width]).split(" to ")))
    assert 0.9 * low < ends[0] <= low and low * width <= ends[1] < 1.101 * low * width
    assert number(rounded(low)) == pytest.approx(low, rel=0.0051)
