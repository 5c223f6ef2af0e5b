"""A concatenation of many parts takes other ways on both targets, and gives the same numbers."""

import numpy as np
import pytest
from model_builders import ModelBuilder, run_onnxruntime

import aoe

PARTS = 70


def joined(shape, axis, ending=None):
    """Parts of three lengths, some from a convolution, which has a format of its own."""
    b = ModelBuilder()
    x, parts = b.input("x", shape), []
    bases = [x, b.node("Concat", x, b.node("Neg", x), axis=axis)]
    bases.append(b.node("ReduceMax", x, axes=[axis]))
    if len(shape) == 4:
        bases.append(b.conv(x, shape[1], shape[1], kernel=1))
    for number in range(PARTS):
        parts.append(b.node("Add", bases[number % len(bases)], b.constant(number / 8, "float32")))
    y = b.node("Concat", *parts, axis=axis)
    if ending == "scale":
        y = b.node("Tanh", b.node("Mul", y, b.weight(shape[-1], scale=0.1)))
    elif ending == "mean":
        y = b.node("ReduceMean", y, axes=[-1])
    return b.model(y)


def assert_right(model, shapes, tolerance, **options):
    compiled = aoe.compile(model, **options)
    for shape in shapes:
        inputs = {"x": np.random.default_rng(0).normal(size=shape).astype("float32")}
        [actual], [expected] = (
            compiled.run(inputs).values(),
            run_onnxruntime(model, inputs).values(),
        )
        np.testing.assert_allclose(actual, expected, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("shape", "axis", "ending"),
    [([2, 16, 3, 3], 1, "scale"), ([3, 5], 1, None), ([2, 3, 20], 0, "mean")],
)
def test_on_the_npu(shape, axis, ending):
    assert_right(joined(shape, axis, ending), [shape], 2e-2)


def test_its_tuned_schedule_passes_the_check_of_its_results():
    model = joined([2, 3, 20], 1, "scale")
    aoe.tune(model, job_type=2, jobs=1)
    assert_right(model, [[2, 3, 20]], 2e-2)


slow = pytest.mark.acceptance


@pytest.mark.parametrize(
    ("shape", "axis", "ending"),
    [
        ([2, 3, 5], 1, "scale"),
        pytest.param([2, 16, 3, 3], 1, "scale", marks=slow),
        pytest.param([2, 16, 3, 3], 2, None, marks=slow),
        pytest.param([3, 5], 1, None, marks=slow),
        pytest.param([1], 0, None, marks=slow),
        pytest.param([2, 3, 20], 0, "mean", marks=slow),
    ],
)
def test_on_the_processor(compile_cache, shape, axis, ending):
    assert_right(joined(shape, axis, ending), [shape], 1e-4, soc_version="cpu")


@pytest.mark.parametrize("axis", [pytest.param(0, marks=slow), 1, pytest.param(2, marks=slow)])
def test_on_the_processor_with_open_sizes(compile_cache, axis):
    model, shapes = joined(["rows", "length", 3], axis), [[1, 1, 3], [2, 7, 3], [4, 2, 3]]
    assert_right(model, shapes, 1e-4, soc_version="cpu", input_shape="x:1~4,1~9,3")
