"""What `aoe verify` says that it showed, and that it did not."""

import numpy as np
import pytest
from model_builders import ModelBuilder, run_onnxruntime, save, small_cnn, structured_inputs

import aoe
from aoe.artifact.accuracy import Accuracy
from aoe.runtime.accuracy import accuracy_of
from aoe.verify.layers import verify_model


@pytest.fixture
def verify(cli, tmp_path):
    def run(model, *flags, inputs=None):
        aoe.compile(model).save(tmp_path / "m.aoem")
        if inputs is not None:
            np.savez(tmp_path / "in.npz", **inputs)
            flags = (*flags, "--input", tmp_path / "in.npz")
        return cli("verify", tmp_path / "m.aoem", "--model", save(model, tmp_path), *flags)

    return run


def quantized_chain():
    """Its first rounding often goes the other way in float16, and later layers spread that."""
    b = ModelBuilder()
    x = b.node("Tanh", b.node("MatMul", b.input("x", [32, 64]), b.weight(64, 64, scale=0.1)))
    scale, zero = b.constant(0.02, "float32"), b.constant(0, "int8")
    for _ in range(6):
        rounded = b.node("DequantizeLinear", b.node("QuantizeLinear", x, scale, zero), scale, zero)
        x = b.node("Tanh", b.node("MatMul", rounded, b.weight(64, 64, scale=0.3)))
    return b.model(x)


@pytest.mark.parametrize(("build", "is_close"), [(small_cnn, True), (quantized_chain, False)])
def test_the_accuracy_is_that_of_a_plain_run(verify, build, is_close):
    model = build()
    inputs = structured_inputs(model)
    [actual] = aoe.compile(model).run(inputs).values()
    [expected] = run_onnxruntime(model, inputs).values()
    report = verify(model, "--json", inputs=inputs).json
    cosine = np.vdot(actual, expected) / np.linalg.norm(actual) / np.linalg.norm(expected)
    assert report["accuracy"] == {
        "max_error": pytest.approx(np.abs(actual - expected).max() / np.abs(expected).max(), 1e-2),
        "cosine": pytest.approx(cosine, abs=1e-5),
        "passed": is_close,
    }
    assert (report["passed"], report["made_up_inputs"]) == (True, False)


def test_it_leads_with_the_error_and_says_whose_inputs_ran(verify):
    made_up = verify(small_cnn()).stdout
    assert made_up.startswith("End to end")
    assert "made up" in made_up
    assert "made up" not in verify(small_cnn(), inputs=structured_inputs(small_cnn())).stdout


def test_the_peak_leaves_masks_out_and_an_overflow_fails_end_to_end(verify):
    b = ModelBuilder()
    large = b.node("MatMul", b.input("x", [2, 16]), b.constant(np.eye(16), "float32"), name="large")
    masked = b.node("Add", large, b.constant([0] * 15 + [-3.4e38], "float32"))
    model, x = (
        b.model(b.node("Softmax", b.node("Transpose", masked), axis=0), large),
        np.ones((2, 16), "float32"),
    )
    assert verify(model, "--json", inputs={"x": 16376 * x}).json["float16_peak"]["value"] == 16376
    assert "25.00% of the limit" in verify(model, inputs={"x": 16376 * x}).stdout
    failed = verify(model, inputs={"x": 1e5 * x})
    assert failed.status == 1
    assert "100.000%" in failed.stdout.splitlines()[0]


def test_a_region_that_magnifies_its_inputs_errors_is_not_blamed_on_its_first_node(verify):
    b = ModelBuilder()
    x = b.node("Tanh", b.input("x", [8, 16]))
    rest = b.node("Mod", x, b.constant(1e-4, "float32"), fmod=1, name="rest")
    failed = verify(b.model(rest))
    assert failed.status == 1
    assert "region that starts at node 'rest'" in failed.stderr
    assert "magnifies small errors" in failed.stderr


def test_host_nodes_are_said_to_be_unchecked(verify):
    b = ModelBuilder()
    model = b.model(b.node("Tanh", b.node("Det", b.input("x", [6, 3, 3]), name="det")))
    assert verify(model, "--json").json["host_nodes"] == ["det"]
    assert "Not checked independently: 1 node(s)" in verify(model).stdout


@pytest.mark.parametrize(("operator", "reason"), [("Det", "on the host"), ("Sqrt", "only NaNs")])
def test_comparing_nothing_is_not_a_pass(verify, operator, reason):
    b = ModelBuilder()
    model = b.model(b.node(operator, b.input("x", [6, 3, 3])))
    outcome = verify(model, inputs={"x": np.full((6, 3, 3), -1, "float32")})
    assert outcome.status == 1
    assert reason in outcome.stderr


@pytest.mark.parametrize("target", ["Ascend310P3", "cpu"])
@pytest.mark.parametrize("operator", ["RandomNormalLike", "RandomUniformLike", "Bernoulli"])
def test_both_sides_get_the_same_draws(operator, target):
    def noisy(gain):
        b = ModelBuilder()
        x = b.node("Sigmoid", b.input("x", [8, 32]))
        noise = b.node("Mul", b.node(operator, x, name="noise"), b.constant(gain, "float32"))
        return b.model(b.node("Add", x, noise))

    compiled = aoe.compile(noisy(2), soc_version=target)
    verification = verify_model(compiled, noisy(2))
    assert (verification.failure, verification.accuracy.passed) == (None, True)
    assert verification.random_nodes == ["noise"]
    assert not verify_model(compiled, noisy(3)).passed


def test_progress_is_reported_but_not_printed_to_a_pipe(verify):
    texts, compiled = [], aoe.compile(small_cnn())
    verify_model(compiled, small_cnn(), on_progress=texts.append)
    steps = len(compiled.build.plan.steps)
    assert texts[-1] == f"Comparing layers: input 2 of 2, step {steps} of {steps}"
    assert verify(small_cnn()).stderr == ""


@pytest.mark.parametrize(
    ("actual", "expected", "accuracy"),
    [
        ([3.0, 4, -np.inf], [3.0, 4, -3.4e38], Accuracy(0, pytest.approx(1), passed=True)),
        ([4.0, 3], [3.0, 4], Accuracy(0.25, pytest.approx(0.96))),
        ([0.0], [0.0], Accuracy(0, 1, passed=True)),
        ([np.nan], [1.0], Accuracy(1, 0)),
        ([1.0], [1.0, 1], Accuracy(1, 0)),
        ([np.nan], [np.nan], Accuracy()),
        (["a"], ["b"], Accuracy(1, 0)),
    ],
)
def test_the_accuracy_of_an_output(actual, expected, accuracy):
    assert accuracy_of(np.array(actual), np.array(expected)) == accuracy


def test_one_step_of_a_quantized_output_is_no_error():
    b = ModelBuilder()
    product = b.node("MatMul", b.input("x", [64, 32]), b.weight(32, 64, scale=1))
    scale, zero = b.constant(0.2, "float32"), b.constant(0, "int8")
    model = b.model(b.node("QuantizeLinear", product, scale, zero))
    compiled, inputs = aoe.compile(model), structured_inputs(model)
    [actual], [expected] = compiled.run(inputs).values(), run_onnxruntime(model, inputs).values()
    assert np.abs(actual.astype(int) - expected).max() == 1
    assert verify_model(compiled, model, inputs).accuracy.passed
