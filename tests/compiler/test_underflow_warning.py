"""A run warns when a tensor lies wholly below float16's range and that spoils its outputs."""

import numpy as np
import pytest
from rewrite_cases import Builder

import aoe

WAVE = np.sin(np.arange(64, dtype="float32")).reshape(4, 16)
MATRIX = np.cos(np.arange(256)).reshape(16, 16)


def warnings_of(caplog, build, x):
    b = Builder()
    compiled = aoe.compile(b.model(build(b, b.input("x", x.shape))))
    caplog.clear()
    compiled.run({"x": x})
    return caplog.messages


@pytest.mark.parametrize(
    ("build", "scale", "subject"),
    [
        (lambda b, x: b.Add(x, x), 1e-9, "Input 'x'"),
        (lambda b, x: b.MatMul(b.Mul(x, x, name="square"), MATRIX * 1e4), 3e-4, "Node 'square'"),
        (lambda b, x: b.MatMul(x, MATRIX * 3e-7), 1e4, "Weight"),
        (lambda b, x: b.MatMul(x, MATRIX * 1e-9), 1e4, "Weight"),
    ],
)
def test_the_warning_names_what_underflowed(caplog, build, scale, subject):
    [warning] = warnings_of(caplog, build, WAVE * np.float32(scale))
    assert warning.startswith(subject) and "underflowed" in warning


def test_a_lost_divisor_is_seen_beside_a_given_infinity(caplog):
    divisors = np.array([2, 1e-12, 3], "float32")
    x = np.array([-np.inf, 1, 1], "float32")
    [warning] = warnings_of(caplog, lambda b, x: b.Div(x, divisors), x)
    assert "made an infinity" in warning


@pytest.mark.parametrize(("gamma", "event"), [(1e6, "overflowed"), (1e-9, "underflowed")])
def test_a_batch_norm_whose_folded_weights_leave_the_range(caplog, gamma, event):
    def build(b, x):
        statistics = np.zeros(16), np.zeros(16), np.ones(16)
        return b.BatchNormalization(b.MatMul(x, MATRIX), np.full(16, gamma), *statistics)

    [warning] = warnings_of(caplog, build, WAVE * np.float32(gamma**-0.5))
    assert event in warning


@pytest.mark.parametrize(
    ("build", "scale"),
    [
        (lambda b, x: b.MatMul(x, MATRIX), 0),
        (lambda b, x: b.Add(b.MatMul(b.Mul(x, x), MATRIX), 1.0), 3e-4),
        (lambda b, x: b.Add(b.MatMul(x, MATRIX), np.full(16, 2e-7)), 1),
    ],
)
def test_zeros_and_tiny_numbers_that_do_not_matter_are_quiet(caplog, build, scale):
    assert warnings_of(caplog, build, WAVE * np.float32(scale)) == []
