"""Each lowering against ONNX Runtime."""

import numpy as np
import pytest
from graph_interpreter import host_nodes, interpret
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from model_builders import ModelBuilder, run_onnxruntime, small_cnn, structured_inputs

from aoe.frontend.importer import import_model

seeded = settings(derandomize=True, deadline=None, max_examples=80, database=None)


def assert_lowered(model):
    graph = import_model(model, {})
    assert not host_nodes(graph)
    inputs = structured_inputs(model)
    results = interpret(graph, inputs)
    for name, expected in run_onnxruntime(model, inputs).items():
        np.testing.assert_allclose(results[name], expected, rtol=1e-4, atol=2e-5, strict=True)
    return graph


def build(op_type, *operands, opset=21, outputs=1, **attributes):
    """A list is the shape of an input, None is an omitted one, and the rest are constants."""
    b = ModelBuilder(opset)
    names = [
        b.input(f"x{i}", each)
        if isinstance(each, list)
        else ""
        if each is None
        else b.constant(each)
        for i, each in enumerate(operands)
    ]
    results = b.node(op_type, *names, outputs=outputs, **attributes)
    return b.model(*([results] if outputs == 1 else results))


def case(op_type, *operands, **attributes):
    return pytest.param(op_type, operands, attributes, id=op_type)


def ints(*values):
    return np.array(values, "int64")


def floats(*values):
    return np.array(values, "float32")


X, IMAGE, F = [2, 3, 5], [2, 4, 5, 7], np.float32
POSITIVE = floats(0.5, 1, 2, 3)
UNARY = (
    "Abs Ceil Celu Cos Dropout Elu Erf Exp Floor Gelu GlobalAveragePool GlobalMaxPool HardSigmoid "
    "HardSwish Identity IsInf IsNaN LeakyRelu Log LogSoftmax Mish Neg Reciprocal Relu Round Selu "
    "Shape Sigmoid Sign Sin Size Softmax Softplus Softsign Sqrt Tanh ThresholdedRelu Transpose "
    "Acos Acosh ArgMax ArgMin Asin Asinh Atan Atanh Cosh GlobalLpPool Hardmax LpNormalization Sinh "
    "Tan"
)
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Pow PRelu Sub Sum"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
CASES = [
    *(case(op_type, X) for op_type in UNARY.split()),
    *(case(op_type, X, [3, 1]) for op_type in BINARY.split()),
    *(case(f"Reduce{kind}", X, ints(0, -1), keepdims=0) for kind in REDUCTIONS.split()),
    *(case("Pow", X, F(exponent)) for exponent in (2, 3, 0.5, -1)),
    *(case("Pad", X, ints(0, 1, 2, 0, 2, 1), mode=m) for m in ("edge", "reflect", "wrap")),
    *(case("DepthToSpace", [2, 8, 3, 5], blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    *(case("CumSum", X, np.array(-1), exclusive=e, reverse=r) for e in (0, 1) for r in (0, 1)),
    case("ArgMax", floats(1, 3, 3, 2), select_last_index=1, keepdims=0),
    case("ArgMin", floats(2, 1, 1, 3)),
    case("Hardmax", IMAGE, opset=11),
    case("OneHot", ints([0, -1], [7, 2]), np.array(4), [2], axis=1),
    case("EyeLike", [3, 4], k=1, dtype=7),
    case("Einsum", [2, 3, 4, 5], [2, 6, 5], equation="bhwc,bkc->bkhw"),
    case("Einsum", [2, 1, 3, 4], [1, 5, 4, 2], equation="...ij, ...jk"),
    case("Einsum", [3, 4, 3], [4, 5], [5, 2], equation="iji,jk,kl->li"),
    case("Einsum", [3], [4, 2], equation="i,jk->ji"),
    case("ScatterND", X, ints([1, -1], [0, 1]), [2, 5]),
    case("LpPool", IMAGE, kernel_shape=[2, 3], strides=[2, 1], pads=[1, 0, 0, 1], p=3),
    case("LpNormalization", X, p=1, axis=1),
    case("GroupNormalization", IMAGE, [2], [2], num_groups=2, opset=18),
    case("ConvTranspose", [1, 1, 3, 3], [1, 2, 3, 3], strides=[3, 2], output_shape=[10, 6]),
    case("Pad", X, ints(0, 1, 2, 0, -1, 1), []),
    case("ReduceMean", X, axes=[1], opset=11),
    case("ReduceSum", X),
    case("ReduceSum", X, noop_with_empty_axes=1),
    case("Softmax", IMAGE, opset=9),
    case("Softmax", IMAGE, axis=2, opset=11),
    case("Softmax", IMAGE, axis=1, opset=13),
    case("LogSoftmax", IMAGE, opset=11),
    case("Sum", X, X, X),
    case("Gelu", X, approximate="tanh"),
    case("Clip", X, None, F(0.3)),
    case("Clip", X, [], []),
    case("Clip", X, min=-0.1, max=0.4, opset=7),
    case("Cast", X, to=6),
    case("CastLike", X, np.array(True)),
    case("Where", np.array([[True], [False], [True]]), X, [5]),
    case("Mod", ints(7, -7, 7, -7, 6), ints(3, 3, -3, -3, -3)),
    case("Mod", ints(7, -7, 7, -7), ints(3, 3, -3, -3), fmod=1),
    case("MatMul", [2, 4, 8, 16], [16, 8]),
    case("MatMul", [2, 1, 3, 4], [5, 4, 2]),
    case("MatMul", [4], [2, 4, 3]),
    case("MatMul", [2, 3, 4], [4]),
    case("MatMul", [4], [4]),
    case("Gemm", [4, 3], [5, 4], [3, 1], transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Gemm", [3, 4], [4, 5]),
    case("Conv", [1, 3, 8, 32], [4, 3, 1, 3], strides=[1, 2]),
    case("BatchNormalization", IMAGE, [4], [4], [4], POSITIVE, epsilon=0.1),
    case("BatchNormalization", [3, 4], *[POSITIVE] * 4, opset=7),
    case("LayerNormalization", X, [3, 5], [5], axis=1, outputs=3),
    case("RMSNormalization", X, [5], opset=23),
    case("InstanceNormalization", IMAGE, [4], [4]),
    case("GroupNormalization", IMAGE, [4], [4], num_groups=2),
    case("LRN", IMAGE, size=3, alpha=0.5, beta=0.6, bias=2.0),
    case("Reshape", X, ints(0, -1)),
    case("Flatten", X, axis=-1),
    case("Flatten", X, axis=3),
    case("Squeeze", [1, 3, 1]),
    case("Squeeze", [1, 3, 1], axes=[-1], opset=11),
    case("Unsqueeze", X, ints(-1, 1)),
    case("Transpose", X, perm=[1, 2, 0]),
    case("Expand", [3, 1], ints(2, 1, 4)),
    case("Tile", X, ints(2, 1, 3)),
    case("Concat", X, [2, 1, 5], np.zeros((2, 0, 5), F), axis=-2),
    case("SpaceToDepth", [2, 3, 4, 6], blocksize=2),
    case("Slice", X, starts=[1], ends=[99], axes=[2], opset=9),
    case("Split", X, axis=2, num_outputs=2, outputs=2),
    case("Split", X, axis=2, split=[1, 4], outputs=2, opset=11),
    case("Gather", X, np.array(-1), axis=1),
    case("Gather", X, ints([0, -1], [2, 2]), axis=2),
    case("GatherND", X, ints([[2], [0]], [[-1], [1]]), batch_dims=1),
    case("GatherND", X, ints([1, 2], [0, -3])),
    case("GatherElements", [3, 3], ints([2, 0], [-1, 1]), axis=1),
    case("Trilu", X, np.array(1)),
    case("Trilu", X, upper=0),
    case("Pad", X, ints(2, -1), F(7), ints(-1)),
    case("Pad", X, pads=[0, 1, 0, 0, 0, 2], value=1.5, opset=7),
    case("Range", F(5), F(1), F(-1.5)),
    case("ConstantOfShape", ints(2, 3)),
    case("Constant", value_ints=[1, 2]),
    case("Constant", value_float=0.0),
    case("Upsample", IMAGE, floats(1, 1, 2, 3), opset=9),
    case("Resize", IMAGE, floats(1, 1, 2, 1.5), mode="linear", opset=10),
]


@pytest.mark.parametrize(("op_type", "operands", "attributes"), CASES)
def test_operator(op_type, operands, attributes):
    assert_lowered(build(op_type, *operands, **attributes))


def test_network():
    assert_lowered(small_cnn(batch=2))


@st.composite
def windows(draw):
    """Draw the spatial sizes of an input, and the attributes of a window that fits it."""
    rank = draw(st.integers(1, 3))

    def each_axis(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel, dilations = each_axis(1, 3), each_axis(1, 2)
    pads = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    sizes = [(k - 1) * d + n for k, d, n in zip(kernel, dilations, each_axis(1, 6), strict=True)]
    window = {"kernel_shape": kernel, "strides": each_axis(1, 3)}
    auto_pad = draw(st.sampled_from([None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER"]))
    return sizes, window | (
        {"auto_pad": auto_pad} if auto_pad else {"pads": pads, "dilations": dilations}
    )


@seeded
@given(windows(), st.integers(1, 3), st.integers(1, 3), st.integers(1, 2))
def test_convolutions(window, group, inputs, outputs):
    sizes, attributes = window
    weights = [group * outputs, inputs, *attributes["kernel_shape"]]
    x = [2, group * inputs, *sizes]
    assert_lowered(build("Conv", x, weights, [group * outputs], group=group, **attributes))


@seeded
@given(windows(), st.integers(1, 2), st.booleans())
def test_transposed_convolutions(window, group, padded):
    sizes, attributes = window
    # With SAME and gaps between windows, ONNX Runtime's result is shorter than ONNX says.
    gaps = any(np.greater(attributes["strides"], attributes["kernel_shape"]))
    assume(not (gaps and attributes.get("auto_pad", "").startswith("SAME")))
    extra = [(stride - 1) * padded for stride in attributes["strides"]]
    operands = [2, group * 2, *sizes], [group * 2, 3, *attributes["kernel_shape"]], [group * 3]
    assert_lowered(
        build("ConvTranspose", *operands, group=group, output_padding=extra, **attributes)
    )


@seeded
@given(windows(), st.integers(0, 1), st.sampled_from([None, 0, 1]))
def test_pools(window, ceil_mode, count_include_pad):
    sizes, attributes = window
    # With SAME and gaps between windows, ONNX Runtime pads by a negative amount.
    gaps = any(np.greater(attributes["strides"], attributes["kernel_shape"]))
    assume(not (gaps and attributes.get("auto_pad", "").startswith("SAME")))
    op_type = "MaxPool" if count_include_pad is None else "AveragePool"
    attributes |= {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    assert_lowered(build(op_type, [2, 2, *sizes], **attributes))


@seeded
@given(st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([-3, -1, 1, 2]))
def test_slices(start, end, step):
    model = build("Slice", np.arange(6), ints(start), ints(end), None, ints(step))
    assert_lowered(model)


@seeded
@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]),
    st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    st.tuples(st.integers(1, 21), st.integers(1, 21)),
    st.booleans(),
)
def test_resizing(mode, coordinates, rounding, sizes, by_scale):
    scales = floats(1, 1, *(0.2 + size / 10 for size in sizes))
    operands = (None, scales) if by_scale else (None, None, ints(1, 2, *sizes))
    options = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    assert_lowered(build("Resize", [1, 2, 10, 7], *operands, mode=mode, **options))


@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_cubic_resizing_with_another_kernel(exclude_outside):
    options = {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": exclude_outside}
    assert_lowered(build("Resize", [1, 2, 10, 7], None, None, ints(1, 2, 23, 4), **options))
