import numpy as np
import onnx
import pytest
from model_builders import (
    ModelBuilder,
    centred_cosine,
    one_node,
    run_onnxruntime,
    save,
    small_cnn,
    structured_inputs,
)
from onnx import numpy_helper

import aoe


def assert_matches(model):
    inputs = structured_inputs(model)
    outputs = aoe.compile(model).run(inputs)
    for name, expected in run_onnxruntime(model, inputs).items():
        assert centred_cosine(outputs[name], expected) > 0.9999


def between_convolutions(middle):
    b = ModelBuilder()
    return b.model(b.conv(middle(b, b.conv(b.input("x", [1, 3, 8, 8]), 3, 8)), 8, 8))


def grid_sample(b, x):
    return b.node("GridSample", x, b.weight(1, 6, 6, 2, scale=0.4), name="warp")


@pytest.fixture
def compile_(cli, tmp_path):
    def run(model, *flags):
        return cli("compile", "--model", save(model, tmp_path), "--output", tmp_path / "m", *flags)

    return run


def test_json_describes_the_file_that_was_written(compile_, tmp_path):
    summary = compile_(small_cnn(), "--json").json
    loaded = aoe.load(tmp_path / "m.aoem")
    assert summary["output"] == str(tmp_path / "m.aoem")
    assert summary["latency_us"] == loaded.latency_us > 0
    assert summary["timing"] == loaded.timing == "simulated"
    assert summary["bank"] == {"hits": 0, "misses": loaded.bank_misses}
    assert summary["host_operators"] == []
    assert loaded.inputs == {"x": ((1, 3, 16, 16), "float32")}
    assert list(loaded.outputs.values()) == [((1, 10), "float32")]


@pytest.mark.parametrize(("given", "written"), [("a.aoem", "a.aoem"), ("v1.5", "v1.5.aoem")])
def test_the_suffix_is_added_once(cli, tmp_path, given, written):
    model = save(one_node("Relu", [4]), tmp_path)
    assert cli("compile", "--model", model, "--output", tmp_path / given).status == 0
    assert (tmp_path / written).exists()


def test_custom_operators_are_listed_in_one_message(compile_, tmp_path):
    def custom(b, x):
        x = b.node("Foo", x, name="first", domain="com.example")
        return b.node("Bar", x, name="second", domain="org.other")

    outcome = compile_(between_convolutions(custom))
    assert outcome.status == 2
    assert outcome.stderr.count("first") == 1
    assert "'first', type Foo, domain com.example" in outcome.stderr
    assert "'second', type Bar, domain org.other" in outcome.stderr
    assert "ONNX function" in outcome.stderr
    assert not (tmp_path / "m.aoem").exists()


def test_a_host_operator_runs_and_is_shown_with_its_share(compile_):
    model = between_convolutions(grid_sample)
    assert_matches(model)
    outcome = compile_(model, "--json")
    [host] = outcome.json["host_operators"]
    assert (host["name"], host["type"]) == ("warp", "GridSample")
    assert 0 < host["share"] == host["us"] / outcome.json["latency_us"] < 1
    assert outcome.stderr.count("warning") == 1
    assert f"{host['share']:.1%}" in compile_(model).stdout


def test_shapes_that_depend_on_data_stay_on_the_host():
    b = ModelBuilder()
    positive = b.node("Relu", b.input("x", [3, 4]))
    model = b.model(b.node("Transpose", b.node("NonZero", positive)))
    x = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
    [found] = aoe.compile(model).run({"x": x}).values()
    np.testing.assert_array_equal(found, np.argwhere(x > 0))


@pytest.mark.parametrize("source", ["Constant", "input"])
def test_a_weight_need_not_be_an_initializer(source):
    b = ModelBuilder()
    x, values = b.input("x", [1, 3, 8, 8]), b.random.normal(size=(4, 3, 3, 3)).astype("float32")
    if source == "input":
        weights = b.input("w", values.shape)
    else:
        weights = b.node("Constant", value=numpy_helper.from_array(values))
    assert_matches(b.model(b.batch_norm(b.node("Conv", x, weights), 4)))


def test_height_and_width_are_not_swapped():
    b = ModelBuilder()
    x = b.node("Conv", b.input("x", [1, 3, 8, 32]), b.weight(4, 3, 1, 3), strides=[1, 2])
    assert_matches(b.model(x))


def test_batch_and_broadcast_count_in_numbers_and_time():
    def latency(batch):
        return aoe.compile(one_node("MatMul", [*batch, 8, 16], [16, 8])).latency_us

    assert_matches(one_node("MatMul", [2, 4, 8, 16], [16, 8]))
    assert latency([1, 1]) < latency([2, 4]) < latency([20, 40])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_inputs_and_outputs_keep_their_types(dtype):
    b = ModelBuilder()
    x = b.node("MatMul", b.input("x", [5, 6], dtype), b.constant(np.eye(6)[::-1], dtype))
    model = b.model(x, b.node("Neg", x))
    values = np.arange(30, dtype=dtype).reshape(5, 6)
    product, negated = aoe.compile(model).run({"x": values}).values()
    np.testing.assert_array_equal(product, values[:, ::-1], strict=True)
    np.testing.assert_array_equal(negated, -values[:, ::-1], strict=True)


def test_an_output_may_be_an_input_or_a_constant_and_is_a_copy():
    b = ModelBuilder()
    x, constant = b.input("x", [3]), b.constant([0.1, 1e9], "float32")
    compiled = aoe.compile(b.model(b.node("Identity", x), b.node("Identity", constant)))
    values = np.float32([1e-9, 2, 3])
    for _ in range(2):
        same, fixed = compiled.run({"x": values}).values()
        np.testing.assert_array_equal(same, np.float32([1e-9, 2, 3]))
        np.testing.assert_array_equal(fixed, np.float32([0.1, 1e9]))
        same[:], fixed[:] = 0, 0


def test_compile_tune_compile(bank_folder):
    model = small_cnn()
    before = aoe.compile(model)
    assert list(bank_folder.iterdir()) == []
    report = aoe.tune(model, jobs=1)
    after = aoe.compile(model)
    assert (before.bank_hits, after.bank_misses) == (0, 0)
    assert after.bank_hits == before.bank_misses
    assert (before.latency_us, after.latency_us) == (report.default_us, report.tuned_us)
    assert report.bound_us < after.latency_us <= before.latency_us
    assert aoe.compile(model, soc_version="Ascend910B1").bank_hits == 0
    assert_matches(model)


def test_misses_get_one_summary_and_reasons_on_request(compile_):
    def chains(count):
        b = ModelBuilder()
        inputs = [b.input(f"x{size}", [size]) for size in range(1, count + 1)]
        return b.model(*(b.node("Relu", x, name=f"relu_{x}") for x in inputs))

    aoe.tune(chains(10), jobs=1)
    outcome = compile_(chains(30))
    assert "10 hit(s), 20 miss(es)" in outcome.stdout
    assert (len(outcome.stdout.splitlines()), outcome.stderr) == (4, "")
    assert compile_(chains(30), "--explain").stdout.count("not been tuned") == 20
    reasons = compile_(chains(30), "--explain", "--json").json["bank"]["reasons"]
    assert [miss["name"] for miss in reasons] == [f"relu_x{size}" for size in range(11, 31)]


def test_absent_external_weights_are_named(cli, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(small_cnn(), path, save_as_external_data=True, location="weights.data")
    words = ["--model", path, "--output", tmp_path / "m"]
    assert cli("compile", *words).status == 0
    assert cli("verify", tmp_path / "m.aoem", "--model", path).status == 0
    (tmp_path / "weights.data").unlink()
    outcome = cli("compile", *words)
    assert outcome.status == 2
    assert "weights.data" in outcome.stderr


def test_an_output_in_no_folder_is_refused(cli, tmp_path):
    model = save(one_node("Relu", [4]), tmp_path)
    for output in (model / "m", f"{tmp_path}/", ""):
        outcome = cli("compile", "--model", model, "--output", output)
        assert (outcome.status, len(outcome.stderr.splitlines())) == (2, 1)
