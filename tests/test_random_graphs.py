"""Random graphs with branches, compiled and run, against ONNX Runtime."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from model_builders import ModelBuilder, run_onnxruntime, structured_inputs

import aoe

UNARY = ["Relu", "Tanh", "Sigmoid", "Neg", "Softplus", "Atan"]


def grow(draw, b, tensors):
    """A new tensor of rank 4, and its shape."""
    x, shape = draw(st.sampled_from(tensors))
    n, c, h, w = shape
    size = draw(st.sampled_from([1, 3, 16, 20]))
    match draw(st.sampled_from(range(12))):
        case 0:
            return b.conv(x, c, size, kernel=draw(st.sampled_from([1, 3]))), (n, size, h, w)
        case 1:
            return b.conv(x, c, c, group=c), shape
        case 2:
            return b.batch_norm(x, c), shape
        case 3:
            return b.node(draw(st.sampled_from(UNARY)), x), shape
        case 4 | 5:
            fitting = [
                t for t, s in tensors if all(a in (1, z) for a, z in zip(s, shape, strict=True))
            ]
            operator = draw(st.sampled_from(["Add", "Mul", "Max"]))
            return b.node(operator, x, draw(st.sampled_from(fitting))), shape
        case 6:
            order = draw(st.permutations(range(4)))
            return b.node("Transpose", x, perm=order), tuple(shape[axis] for axis in order)
        case 7:
            new = tuple(draw(st.permutations(shape)))
            return b.node("Reshape", x, b.constant(new)), new
        case 8:
            return b.node("MatMul", x, b.weight(w, size, scale=w**-0.5)), (n, c, h, size)
        case 9:
            return b.node("Softmax", x, axis=draw(st.integers(0, 3))), shape
        case 10:
            fitting = [(t, s[1]) for t, s in tensors if (s[0], *s[2:]) == (n, h, w)]
            other, channels = draw(st.sampled_from(fitting))
            return b.node("Concat", x, other, axis=1), (n, c + channels, h, w)
    if draw(st.booleans()):
        return b.node("GlobalAveragePool", x), (n, c, 1, 1)
    return b.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), shape


@st.composite
def models(draw):
    b = ModelBuilder()
    shape = tuple(draw(st.sampled_from(s)) for s in ([1, 2], [1, 3, 16, 18], [1, 5], [1, 4, 16]))
    tensors = [(b.input("x", shape), shape)]
    for _ in range(draw(st.integers(2, 9))):
        tensors.append(grow(draw, b, tensors[-3:]))
    extra = draw(st.lists(st.sampled_from(tensors[1:-1]), max_size=2, unique=True))
    return b.model(*(name for name, _ in (tensors[-1], *extra)))


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(models())
def test_a_random_graph_matches_onnx_runtime(model):
    inputs = structured_inputs(model)
    outputs = aoe.compile(model).run(inputs)
    for name, expected in run_onnxruntime(model, inputs).items():
        tolerance = 0.01 * max(np.abs(expected).max(), 0.3)
        np.testing.assert_allclose(outputs[name], expected, atol=tolerance, strict=True)
