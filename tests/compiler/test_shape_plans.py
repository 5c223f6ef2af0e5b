"""Open sizes on a simulated chip, where each shape is planned when it is first run."""

import numpy as np
import onnx
import pytest
from model_builders import ModelBuilder, run_onnxruntime, save

import aoe
from aoe.runtime import shape_plans
from aoe.verify.layers import verify_model


def encoder(width=32):
    """It reads its own length, to slice a table of positions."""
    b = ModelBuilder()
    x, mask = b.input("x", ["N", "L", width]), b.input("mask", ["N", "L"])
    length = b.node("Shape", x, start=1, end=2)
    positions = b.node("Slice", b.weight(40, width), b.constant([0]), length)
    hidden = b.node("MatMul", b.node("Add", x, positions), b.weight(width, width, scale=0.2))
    return b.model(b.node("Mul", hidden, b.node("Unsqueeze", mask, b.constant([2]))))


def feeds(batch, length, width=32):
    random = np.random.default_rng([batch, length])
    shapes = {"x": (batch, length, width), "mask": (batch, length)}
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def assert_right(compiled, model, inputs):
    [actual], [expected] = compiled.run(inputs).values(), run_onnxruntime(model, inputs).values()
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=5e-3 * np.abs(expected).max())


RANGES = "mask:1~3,2~40;x:1~3,2~40,32"


def test_every_shape_of_a_range_runs_and_the_top_is_what_is_described(tmp_path):
    model = encoder()
    compiled = aoe.compile(model, input_shape=RANGES, output=tmp_path / "open")
    top = aoe.compile(model, input_shape="x:3,40,32;mask:3,40")
    for each in (compiled, aoe.load(tmp_path / "open.aoem")):
        for batch, length in [(1, 2), (2, 17), (3, 40)]:
            assert_right(each, model, feeds(batch, length))
        assert (each.inputs, each.outputs) == (top.inputs, top.outputs)
        assert (each.latency_us, each.memory_bytes) == (top.latency_us, top.memory_bytes)
        assert each.input_ranges == {"x": ["1~3", "2~40", 32], "mask": ["1~3", "2~40"]}
    assert verify_model(compiled, model, feeds(1, 5)).passed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (feeds(1, 41), r"'x' has shape \[1, 41, 32\], but .* for \[1~3, 2~40, 32\]"),
        (feeds(1, 1), r"'x' has shape \[1, 1, 32\]"),
        ({"x": np.zeros((1, 5, 31), "f")}, r"'x' has shape \[1, 5, 31\]"),
        ({"mask": np.zeros(5, "f")}, r"'mask' has shape \[5\], but .* for \[1~3, 2~40\]"),
        ({"mask": np.zeros((1, 6), "f")}, r"With 'x' \[1, 5, 32\], 'mask' \[1, 6\]: .*Mul"),
        ({"x": [[1.0], [1.0, 2.0]]}, "'x' is ragged"),
        ({"y": 1}, "no input 'y'"),
    ],
)
def test_inputs_that_do_not_fit_are_named(changes, message):
    with pytest.raises(aoe.InputError, match=message):
        aoe.compile(encoder(), input_shape=RANGES).run(feeds(1, 5) | changes)


def test_a_size_with_no_limit_is_described_at_the_largest_sample():
    model, samples = encoder(), [feeds(1, 9), feeds(1, 20)]
    compiled = aoe.compile(model, input_shape="x:1,-1,32;mask:1,-1", sample_input=samples)
    assert compiled.inputs["x"].shape == (1, 20, 32)
    assert compiled.accuracy.passed
    assert compiled.precision.samples == 2
    assert_right(compiled, model, feeds(1, 33))
    with pytest.raises(aoe.InputError, match=r"sample 2: Input 'x' .* \[1, 1~10, 32\]"):
        aoe.compile(model, input_shape="x:1,1~10,32;mask:1,1~10", sample_input=samples)


def test_a_size_with_no_limit_needs_no_sample_even_if_the_usual_one_is_too_large():
    model = encoder()
    assert_right(aoe.compile(model, input_shape="x:-1,-1,32;mask:-1,-1"), model, feeds(2, 7))


def test_the_order_of_axes_is_the_users():
    b = ModelBuilder()
    model = b.model(b.conv(b.input("x", [1, 3, "H", "W"]), 3, 16))
    compiled = aoe.compile(model, input_format="NHWC", input_shape="x:1,4~8,-1,3")
    image = np.random.default_rng(0).standard_normal((1, 3, 5, 11), np.float32)
    [actual] = compiled.run({"x": image.transpose(0, 2, 3, 1)}).values()
    np.testing.assert_allclose(actual, *run_onnxruntime(model, {"x": image}).values(), atol=1e-2)
    assert compiled.input_ranges == {"x": [1, "4~8", "0~-1", 3]}


def test_weights_are_held_once_and_plans_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(shape_plans, "KEPT_PLANS", 2)
    model, path = encoder(256), tmp_path / "model.onnx"
    size = model.ByteSize()
    onnx.save(model, path, save_as_external_data=True, location="weights")
    aoe.compile(path, input_shape=RANGES.replace("32", "256"), output=tmp_path / "open")
    (tmp_path / "weights").unlink()
    assert (tmp_path / "open.aoem").stat().st_size < 1.1 * size
    compiled = aoe.load(tmp_path / "open.aoem")

    def planned(length):
        return compiled.gear_for(feeds(1, length, 256))[0]

    def matrix(gear):
        return max(gear.build.weights.values(), key=np.size)

    first = planned(3)
    assert matrix(first) is matrix(planned(4)) is matrix(compiled)
    assert planned(3) is first
    planned(5), planned(6)
    assert planned(3) is not first
    assert_right(compiled, encoder(256), feeds(1, 3, 256))


def test_shapes_take_the_banks_schedules_and_a_file_keeps_its_tops(tmp_path, monkeypatch):
    model = encoder()
    report = aoe.tune(model, input_shape=RANGES, output=tmp_path / "open", jobs=1)
    assert report.timed_shapes == {"x": [3, 40, 32], "mask": [3, 40]}
    other = aoe.tune(model, input_shape="x:1,8,32;mask:1,8", jobs=1)
    gear, _ = aoe.load(tmp_path / "open.aoem").gear_for(feeds(1, 8))
    assert (gear.bank_misses, gear.latency_us) == (0, other.tuned_us)
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path))
    elsewhere = aoe.load(tmp_path / "open.aoem")
    assert (elsewhere.bank_misses, elsewhere.latency_us) == (0, report.tuned_us)


def test_commands_say_which_shape_a_time_is_for(cli, tmp_path):
    path, out = save(encoder(), tmp_path), tmp_path / "open.aoem"
    printed = cli("compile", "--model", path, "--input_shape", RANGES, "--output", out).stdout
    assert f"The figures are for mask:3,40;x:3,40,32. The model takes {RANGES}." in printed
    np.savez(tmp_path / "in.npz", **feeds(1, 5))
    run = ("run", out, "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert "us at mask:1,5;x:1,5,32 on" in cli(*run).stdout
    exact = aoe.compile(path, input_shape="x:1,5,32;mask:1,5")
    assert cli(*run, "--json").json["latency_us"] == exact.latency_us
