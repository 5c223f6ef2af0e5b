"""A gear's first run warns when rounding to 16 bits moves its outputs, and only then."""

import re

import numpy as np
import pytest
from fragile_models import error_of, overflowing, rows_of
from model_builders import ModelBuilder
from onnx import TensorProto

import aoe
from aoe.runtime.unrounded import UnroundedInterpreter

INPUTS = rows_of(64)


def cancelling(offset, ending=lambda b, x: x, rows=64, beginning=lambda b, x: x):
    """Adding a large number and taking it away again loses the low digits."""
    b = ModelBuilder()
    x = b.node("MatMul", beginning(b, b.input("x", [rows, 32])), b.weight(32, 32, scale=0.2))
    amount = b.constant(offset + np.arange(32), "float32")
    x = b.node("Sub", b.node("Abs", b.node("Add", x, amount)), amount)
    return b.model(ending(b, b.node("MatMul", x, b.weight(32, 16, scale=0.2))))


def with_noise(b, x):
    return b.node("Add", x, b.node("RandomNormalLike", b.node("Relu", x)))


@pytest.fixture
def second_runs(monkeypatch):
    calls, run = [], UnroundedInterpreter.run
    monkeypatch.setattr(UnroundedInterpreter, "run", lambda *a: calls.append(a) or run(*a))
    return calls


def compiled(model, caplog, **options):
    result = aoe.compile(model, **options)
    caplog.clear()
    return result


def test_a_loaded_model_warns_once_with_an_estimate_near_the_true_error(caplog, tmp_path):
    model = cancelling(1000)
    compiled(model, caplog).save(tmp_path / "net.aoem")
    loaded = aoe.load(tmp_path / "net.aoem")
    error = error_of(loaded, model, INPUTS)
    loaded.run(INPUTS)
    [warning] = caplog.messages
    assert error > 0.02
    assert float(re.search(r"off by ([\d.]+)%", warning)[1]) == pytest.approx(100 * error, rel=0.1)
    assert f"output '{model.graph.output[0].name}'" in warning
    assert "--sample_input" in warning


def test_a_second_run_that_fails_is_a_warning(caplog):
    b = ModelBuilder()
    # In float16 the input is 1024, and the index 0. In float32 the index is out of range.
    x = b.node("MatMul", b.input("x", [1, 4]), b.constant(np.full((4, 4), 8), "float32"))
    index = b.node("Cast", b.node("Sub", x, b.constant(32768, "float32")), to=TensorProto.INT64)
    model = b.model(b.node("Gather", b.weight(4, 8), index))
    compiled(model, caplog).run({"x": np.full((1, 4), 1024.25, "float32")})
    [warning] = caplog.messages
    assert "A second run in float32 fails" in warning


def test_a_sound_model_is_checked_once_and_does_not_warn(caplog, second_runs):
    model = cancelling(8)
    sound = compiled(model, caplog)
    assert max(error_of(sound, model, INPUTS) for _ in range(2)) < 0.01
    assert (caplog.messages, len(second_runs)) == ([], 1)


@pytest.mark.parametrize(
    "options", [{"sample_input": INPUTS}, {"precision_mode": "must_keep_origin_dtype"}]
)
def test_each_fix_cures_it_and_spares_the_second_run(options, caplog, second_runs):
    model = cancelling(1000)
    assert error_of(compiled(model, caplog, **options), model, INPUTS) < 0.01
    assert (caplog.messages, second_runs) == ([], [])


def test_a_cured_model_does_not_warn_once_it_is_loaded(caplog, tmp_path):
    compiled(cancelling(1000), caplog, sample_input=INPUTS).save(tmp_path / "net.aoem")
    aoe.load(tmp_path / "net.aoem").run(INPUTS)
    assert not caplog.messages


def test_a_warm_up_on_zeros_does_not_stand_for_real_inputs(caplog, second_runs):
    model = compiled(cancelling(1000), caplog)
    for _ in range(2):
        model.run({"x": np.zeros_like(INPUTS["x"])})
    assert (caplog.messages, len(second_runs)) == ([], 1)
    model.run(INPUTS)
    assert len(caplog.messages) == 1


def test_zeros_are_checked_too(caplog):
    model = cancelling(1000, beginning=lambda b, x: b.node("Sigmoid", x))
    zeros = {"x": np.zeros_like(INPUTS["x"])}
    assert error_of(compiled(model, caplog), model, zeros) > 0.02
    assert len(caplog.messages) == 1


def test_each_gear_is_checked(caplog, second_runs):
    options = {"input_shape": "x:-1,32", "dynamic_batch_size": "4,8"}
    model = compiled(cancelling(8, rows="n"), caplog, **options)
    for rows in (4, 8, 4, 8):
        model.run(rows_of(rows))
    assert len(second_runs) == 2


def test_an_overflow_is_the_only_warning(caplog, second_runs):
    compiled(overflowing(), caplog).run(rows_of())
    [warning] = caplog.messages
    assert "overflowed" in warning
    assert not second_runs


@pytest.mark.parametrize(("offset", "warnings"), [(8, 0), (1000, 1)])
def test_random_draws_are_no_drift_and_hide_none(offset, warnings, caplog):
    model = compiled(cancelling(offset, with_noise), caplog)
    [first], [second] = (model.run(INPUTS).values() for _ in range(2))
    assert len(caplog.messages) == warnings
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (lambda b, x: b.node("ArgMax", x, axis=1), "of 64 elements"),
        (lambda b, x: b.node("NonZero", b.node("Relu", x)), "has the shape"),
    ],
)
def test_integers_and_shapes_that_rounding_changes_warn(ending, words, caplog):
    compiled(cancelling(1000, ending), caplog).run(INPUTS)
    [warning] = caplog.messages
    assert words in warning


def test_the_rounding_of_weights_counts_unless_the_matmul_is_exact(caplog, tmp_path):
    b = ModelBuilder()
    # The inputs are exact in float16, and the weights' large parts cancel in each sum.
    weight = b.constant(500 + b.random.normal(size=(32, 16)), "float32")
    model = b.model(b.node("MatMul", b.input("x", [64, 32]), weight, name="fc"))
    half = np.sign(INPUTS["x"][:, :16])
    inputs = {"x": np.hstack([half, -half])}
    assert error_of(compiled(model, caplog), model, inputs) > 0.02
    assert len(caplog.messages) == 1
    compiled(model, caplog, sample_input=inputs).save(tmp_path / "net.aoem")
    assert error_of(aoe.load(tmp_path / "net.aoem"), model, inputs) < 0.01
    assert not caplog.messages


@pytest.mark.parametrize("lead", [0.1, -0.1])
def test_a_near_tie_that_the_rounding_of_weights_decides_warns(lead, caplog):
    b = ModelBuilder()
    # Both columns round to 1025, so the first always wins, whichever was the larger.
    weight = b.constant([[1025 + lead, 1025 - lead]], "float32")
    scores = b.node("MatMul", b.input("x", [2, 1]), weight)
    model = b.model(b.node("ArgMax", scores, axis=1))
    for sign in (1, -1):
        compiled(model, caplog).run({"x": np.full((2, 1), sign, "float32")})
        assert len(caplog.messages) == 1
