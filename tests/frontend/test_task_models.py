"""Segmentation, detection, sequence and looping models, from tuning to outputs."""

from functools import partial

import numpy as np
import onnx
import pytest
from model_builders import ModelBuilder, centred_cosine, run_onnxruntime, save, structured_inputs
from task_models import detector, refiner, tagger, unet

import aoe
from aoe.verify.layers import verify_model

FULL_SIZE = partial(pytest.param, marks=pytest.mark.acceptance)


def tuned_and_verified(model, folder, cli, **options):
    """Return the compiled model, saved and reloaded, its inputs, and ONNX Runtime's outputs."""
    path, compiled_path = save(model, folder), folder / "model.aoem"
    report = aoe.tune(path, jobs=1, **options)
    aoe.compile(path, **options).save(compiled_path)
    compiled = aoe.load(compiled_path)
    assert (compiled.bank_misses, compiled.latency_us) == (0, report.tuned_us)
    verdict = cli("verify", compiled_path, "--model", path)
    assert verdict.status == 0, verdict.stdout + verdict.stderr
    inputs = structured_inputs(model, seed=7)
    return compiled, inputs, run_onnxruntime(model, inputs)


def host_types(compiled):
    return [origin.type for step in compiled.build.plan.host_steps for origin in step.origins]


@pytest.mark.parametrize(
    ("build", "on_host"),
    [
        pytest.param(partial(unet, depth=1), [], id="unet"),
        pytest.param(tagger, [], id="lstm"),
        pytest.param(refiner, ["Loop"], id="if-loop"),
        FULL_SIZE(partial(unet, side=256, width=32, depth=4), [], id="full-unet"),
        FULL_SIZE(partial(tagger, 64, 8, 10_000, 256, layers=2), [], id="full-lstm"),
        FULL_SIZE(partial(refiner, 128, 512, trips=12), ["Loop"], id="full-if-loop"),
    ],
)
def test_a_model_matches_onnx_runtime(build, on_host, tmp_path, cli):
    compiled, inputs, expected = tuned_and_verified(build(), tmp_path, cli)
    assert host_types(compiled) == on_host
    for name, output in compiled.run(inputs).items():
        assert centred_cosine(output, expected[name]) >= 0.9999


@pytest.mark.parametrize(
    "size",
    [
        pytest.param({}, id="small"),
        FULL_SIZE({"side": 416, "width": 16, "classes": 20, "most_per_class": 5}, id="full"),
    ],
)
def test_a_detector_selects_what_onnx_runtime_does(size, tmp_path, cli):
    """It keeps the model's types, since float16 changes the order of scores that nearly tie."""
    options = {"precision_mode": "must_keep_origin_dtype"}
    compiled, inputs, expected = tuned_and_verified(detector(**size), tmp_path, cli, **options)
    assert host_types(compiled) == ["NonMaxSuppression", "Gather", "Gather"]
    _, scores, rows, _ = expected.values()
    assert 10 < len(rows) < scores.size
    for name, output in compiled.run(inputs).items():
        np.testing.assert_allclose(output, expected[name], atol=1e-2, strict=True)


def test_in_float16_a_detector_selects_nearly_the_same():
    model = detector()
    inputs = structured_inputs(model)
    runs = aoe.compile(model).run(inputs), run_onnxruntime(model, inputs)
    (boxes, _, ours, _), (wanted_boxes, _, theirs, _) = (run.values() for run in runs)
    np.testing.assert_allclose(boxes, wanted_boxes, atol=0.1)
    ours, theirs = ({tuple(row) for row in rows} for rows in (ours, theirs))
    assert len(ours & theirs) >= 0.9 * len(ours | theirs) > 0


def test_verify_takes_no_near_tie_for_a_fault():
    b = ModelBuilder()
    model = b.model(*b.node("TopK", b.node("Neg", b.input("x", [64])), b.constant([8]), outputs=2))
    near_ties = {"x": np.linspace(1, 1.0001, 64, dtype="float32")[::-1].copy()}
    compiled = aoe.compile(model)
    chosen = list(compiled.run(near_ties).values())[1]
    assert chosen.tolist() != list(run_onnxruntime(model, near_ties).values())[1].tolist()
    assert verify_model(compiled, model, near_ties).failure is None


def test_a_detector_may_find_nothing():
    model = detector(threshold=1.0)
    *_, rows, boxes = aoe.compile(model).run(structured_inputs(model)).values()
    assert (rows.shape, boxes.shape) == ((0, 3), (1, 0, 4))


@pytest.mark.acceptance
def test_external_data_over_2_gib(tmp_path):
    """The last rows, and the whole of the second weight, lie past byte 2^31 of the file."""
    rows, width = 540_000, 1024
    picks = np.array([0, 1, 2**19 - 1, 2**19, rows - 1])
    b = ModelBuilder()
    model = b.model(b.node("Add", b.node("Gather", "table", b.input("ids", [5], "int64")), "bias"))
    data = np.memmap(tmp_path / "weights.bin", "float32", "w+", shape=(rows + 1, width))
    data[[*picks, rows]] = b.random.normal(0, 1, (6, width))
    data.flush()
    for name, dims, first_row in (("table", [rows, width], 0), ("bias", [width], rows)):
        tensor = model.graph.initializer.add(
            name=name, dims=dims, data_type=1, data_location=onnx.TensorProto.EXTERNAL
        )
        place = {"location": "weights.bin", "offset": first_row * width * 4}
        for key, value in (place | {"length": 4 * np.prod(dims)}).items():
            tensor.external_data.add(key=key, value=str(value))
    path, compiled_path = save(model, tmp_path), tmp_path / "model.aoem"
    try:
        aoe.compile(path, precision_mode="must_keep_origin_dtype").save(compiled_path)
        assert compiled_path.stat().st_size > 2**31
        (result,) = aoe.load(compiled_path).run({"ids": picks}).values()
        np.testing.assert_array_equal(result, data[picks] + data[rows])
    finally:
        (tmp_path / "weights.bin").unlink()
        compiled_path.unlink(missing_ok=True)
