"""QDQ models in forms that are valid, but that the usual quantizers seldom write."""

import numpy as np
import onnxruntime
import pytest
from importing import parse
from model_builders import structured_inputs
from quantized_models import QuantizedBuilder

import aoe

IMAGE = [2, 4, 6, 6]
FORMS = {}


def form(build):
    FORMS[build.__name__] = build
    return build


def image(b, scale=1 / 32, zero=5, dtype="int8"):
    return b.rounded(b.input("x", IMAGE), scale, zero, dtype)


def weight(b, *shape, axis, dtype="int8"):
    """Add a quantized weight with a scale and a zero point for each position of `axis`."""
    scales = b.random.uniform(0.001, 0.004, shape[axis])
    parameters = b.parameters(scales, b.codes(shape[axis], dtype=dtype), dtype)
    codes = b.constant(b.codes(*shape, dtype=dtype))
    return b.node("DequantizeLinear", codes, *parameters, axis=axis)


def conv(b, x):
    return b.node("Conv", x, weight(b, 4, 4, 3, 3, axis=0), pads=[1] * 4)


def number(b, value):
    return b.constant(value, "float32")


@form
def shared_operands_that_are_outputs_too(b):
    x, w = image(b), weight(b, 4, 4, 1, 1, axis=0)
    y = b.node("Conv", x, w)
    return x, w, y, b.node("Conv", x, w, strides=[2, 2]), b.node("Add", y, y), b.node("Sub", x, x)


@form
def bytes_that_are_read_with_two_scales(b):
    codes = b.node("QuantizeLinear", b.input("x", IMAGE), *b.parameters(1 / 32, 3))
    x, y = (b.node("DequantizeLinear", codes, *b.parameters(*p)) for p in [(0.1, 9), (-0.02, -7)])
    pooled = b.node("MaxPool", y, kernel_shape=[2, 2])
    return codes, b.node("Sub", y, conv(b, x)), conv(b, y), pooled, b.node("Relu", y)


@form
def weights_with_scales_on_any_axis(b):
    x = image(b)
    weights = [weight(b, 4, 4, 3, 3, axis=axis) for axis in (-4, 1, 2, -1)]
    return [b.node("Conv", x, w, pads=[1, 0, 2, 1], dilations=[2, 1]) for w in weights]


@form
def inputs_with_scales_on_any_axis(b):
    source, outputs = b.input("x", IMAGE), []
    for axis, size in enumerate(IMAGE):
        x = b.rounded(source, 2.0 ** -(3 + np.arange(size) % 3), np.arange(size), axis=axis)
        outputs += [conv(b, x), b.node("MatMul", x, weight(b, 6, 6, axis=1))]
        outputs += [b.node("MatMul", weight(b, 6, 6, axis=0), x), b.node("Flatten", x, axis=2)]
    return outputs


@form
def grouped_convolutions_with_zero_points(b):
    x, settings = image(b, zero=100, dtype="uint8"), {"pads": [1] * 4, "strides": [2, 2]}
    return [
        b.node(kind, x, weight(b, 4, 4 // group, 3, 3, axis=axis), group=group, **settings)
        for kind, axis in [("Conv", 0), ("ConvTranspose", 0), ("ConvTranspose", 1)]
        for group in (1, 2, 4)
    ]


@form
def gemms_with_every_attribute(b):
    x = b.rounded(b.input("x", [8, 8]), 1 / 32, -9)
    settings = {"alpha": -0.5, "beta": 2.0}
    return [
        b.node("Gemm", x, weight(b, 8, 8, axis=axis), b.weight(8, 1), **settings, **turns)
        for axis in (0, 1)
        for turns in ({}, {"transA": 1}, {"transB": 1}, {"transA": 1, "transB": 1})
    ]


@form
def matmuls_of_vectors_and_batches(b):
    x = image(b)
    shapes = [((6,), 0), ((4, 6, 3), 0), ((4, 6, 3), 2), ((3, 1, 1, 6, 2), 0)]
    return [b.node("MatMul", x, weight(b, *shape, axis=axis)) for shape, axis in shapes]


@form
def clips_of_any_bounds(b):
    x = image(b)
    bounds = [(0.3, 0.9), (-50, 50), (-2, -1), (1, -1), (-np.inf, np.inf), (40, 50)]
    clips = [b.node("Clip", conv(b, x), *(number(b, n) for n in pair)) for pair in bounds]
    return [b.rounded(clip, 1 / 256, -20) for clip in clips]


@form
def arithmetic_around_a_bound(b):
    x = image(b)
    negated = b.node("Mul", b.node("Relu", conv(b, x)), number(b, -2))
    taken = b.node("Sub", number(b, 1), conv(b, x))
    widened = b.node("Add", conv(b, x), b.node("GlobalAveragePool", x))
    return [b.rounded(y, 1 / 256, 7) for y in (negated, taken, widened)]


@form
def sixteen_bits(b):
    source = b.input("x", IMAGE)
    xs = [b.rounded(source, 2**-12, *zero) for zero in [(-300, "int16"), (40_000, "uint16")]]
    results = [conv(b, x) for x in xs]
    return *results, b.rounded(conv(b, b.rounded(source, 1 / 32)), 2**-11, 30_000, "uint16")


@form
def blocks_along_either_axis(b):
    x, outputs = image(b), []
    for axis, shape in enumerate([(2, 7), (6, 2)]):
        parameters = b.parameters(b.random.uniform(0.001, 0.004, shape), b.codes(*shape))
        codes = b.constant(b.codes(6, 7))
        w = b.node("DequantizeLinear", codes, *parameters, axis=axis, block_size=4)
        outputs.append(b.node("MatMul", x, w))
    return outputs


@form
def a_wide_bias_and_no_zero_points(b):
    scale = number(b, 1 / 32)
    x = b.node("DequantizeLinear", b.node("QuantizeLinear", b.input("x", IMAGE), scale), scale)
    w = b.node("DequantizeLinear", b.constant(b.codes(4, 4, 1, 1)), number(b, 0.002))
    sums = b.constant([-3_000_000, 70_000, 0, 5], "int32")
    return [b.node("Conv", x, w, b.node("DequantizeLinear", sums, number(b, 1e-6)))]


@form
def pools_and_pads_about_a_zero_point(b):
    x, window = image(b, zero=-40), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    pads = b.constant([0, 0, 1, 2, 0, 0, 2, 0])
    return [
        *(b.node("AveragePool", x, count_include_pad=n, ceil_mode=1, **window) for n in (0, 1)),
        b.node("MaxPool", x, ceil_mode=1, **window),
        conv(b, b.node("Pad", x, pads)),
        conv(b, b.node("Pad", x, pads, number(b, 1))),
        conv(b, b.node("Pad", x, pads, mode="reflect")),
    ]


def as_defined(model, inputs):
    """Run without ONNX Runtime's own fusions, which refuse or change some of these forms."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(
        zip((o.name for o in session.get_outputs()), session.run(None, inputs), strict=True)
    )


@pytest.mark.parametrize("name", FORMS)
def test_an_unusual_form_matches_onnx_runtime(name):
    b = QuantizedBuilder(21)
    model = b.model(*FORMS[name](b))
    inputs = structured_inputs(model, 1)
    found = aoe.compile(model).run(inputs)
    for output, expected in as_defined(model, inputs).items():
        # A step of the finest 8-bit output, and float16's rounding of the largest term.
        tolerance = 1 / 256 + 2e-3 * np.abs(expected.astype(float)).max()
        np.testing.assert_allclose(
            found[output], expected, 0, tolerance, err_msg=output, strict=True
        )


def test_a_mask_whose_calibrated_scale_is_infinite_compiles():
    text = """g (uint8[4] a, uint8[4] b) => (uint8[4] masked, uint8[4] y)
        <float half = {0.5}, float huge = {inf}, uint8 zero = {3}> {
        masked = com.microsoft.QLinearAdd(a, half, zero, b, huge, zero, huge, zero)
        y = com.microsoft.QLinearAdd(a, half, zero, b, half, zero, half, zero) }"""
    model = parse(text, '"": 18, "com.microsoft": 1')
    inputs = {"a": np.uint8([0, 3, 9, 200]), "b": np.uint8([7, 3, 0, 100])}
    found = aoe.compile(model).run(inputs)
    np.testing.assert_equal(found, as_defined(model, inputs))
