"""Numbers that a pass could lose, on both targets and after `aoe optimize`."""

import numpy as np
import pytest
from importing import parse
from model_builders import run_onnxruntime, save, structured_inputs, write_chip
from onnx import TensorProto, helper, numpy_helper
from paths import SHARED
from rewrite_cases import Builder

import aoe
from aoe.frontend.host.session import load_session

FAULTS = SHARED / "samples" / "faults"
TOLERANCES = {"Ascend310P3": 2e-2, "cpu": 2e-4, "optimize": 2e-4}
LOWEST = float(np.finfo("float32").min)
FLOAT, INT32, INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64


def answers(path, inputs):
    return load_session(path, path.parent)(inputs)


@pytest.fixture(params=TOLERANCES)
def check_file(request, cli, tmp_path):
    """Compare a model's outputs with ONNX Runtime's: floats nearly, and all others exactly."""

    def check(path, inputs):
        if request.param == "optimize":
            outcome = cli("optimize", "--model", path, "--output", tmp_path / "optimized.onnx")
            assert outcome.status == 0, outcome.stderr
            outputs = answers(tmp_path / "optimized.onnx", inputs)
        else:
            outputs = aoe.compile(path, soc_version=request.param).run(inputs)
        for name, expected in answers(path, inputs).items():
            actual = outputs[name]
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.kind == "f":
                largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                margin = TOLERANCES[request.param] * float(largest)
                np.testing.assert_allclose(actual, expected, rtol=0, atol=margin, err_msg=name)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=name)

    return check


@pytest.fixture
def check(check_file, tmp_path):
    """Check the model whose outputs `build` makes from inputs like `arrays`."""

    def check(build, *arrays, opset=17):
        b = Builder(opset)
        inputs = {
            f"x{number}": array if isinstance(array, np.ndarray) else np.array(array, "float32")
            for number, array in enumerate(arrays)
        }
        outputs = build(b, *(b.input(name, x.shape, x.dtype) for name, x in inputs.items()))
        model = b.model(*([outputs] if isinstance(outputs, str) else outputs))
        check_file(save(model, tmp_path), inputs)

    return check


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


@pytest.mark.skipif(not FAULTS.exists(), reason="needs ../shared")
@pytest.mark.parametrize("name", [path.stem for path in sorted(FAULTS.glob("*.onnx"))] or ["none"])
def test_sample_faults(check_file, name):
    check_file(FAULTS / f"{name}.onnx", dict(np.load(FAULTS / f"{name}.npz")))


def test_scores_are_padded_with_a_mask(check):
    def build(b, x):
        return b.Softmax(b.Pad(x, b.constant([0, 0, 0, 2], "int64"), -1e9))

    check(build, normal(3, 4))


def test_a_reduction_is_broadcast_to_another_length(check):
    def build(b, x, y):
        peaks = b.ReduceMax(b.Transpose(x, perm=[0, 2, 1]), axes=[2])
        return b.Softmax(b.Mul(peaks, y)), b.Sub(y, b.ReduceMean(b.Exp(x), axes=[1, 2]))

    check(build, normal(2, 5, 3), normal(2, 3, 7))


@pytest.mark.parametrize("side", [32, 34, 40, 48, 56, 64])
@pytest.mark.parametrize("follows_conv", [True, False])
def test_instance_normalization_fits_at_every_side(side, follows_conv):
    b = Builder()
    x = b.input("x", [1, 64, side, side])
    x = b.InstanceNormalization(b.conv(x, 64, 64) if follows_conv else x, *[b.weight(64)] * 2)
    assert aoe.compile(b.model(b.conv(b.LeakyRelu(x), 64, 64))).latency_us > 0


def test_a_fused_matmul_that_does_not_fit_is_taken_apart(tmp_path):
    b = Builder()
    y = b.MatMul(b.input("x", [64, 64]), b.weight(64, 64))
    for number in range(6):
        y = b.Add(y, b.input(f"side{number}", [64, 64]))
    model = b.model(y)
    inputs = structured_inputs(model)
    outputs = aoe.compile(model, soc_version=str(write_chip(tmp_path, ub_kib=4))).run(inputs)
    np.testing.assert_allclose(outputs[y], run_onnxruntime(model, inputs)[y], atol=0.1)


def test_group_normalization_of_opset_18(check):
    def build(b, x):
        y = b.GroupNormalization(b.conv(x, 8, 8), b.weight(2), b.weight(2), num_groups=2)
        return b.Mul(b.Mul(y, b.Add(b.Erf(b.Div(y, 2**0.5)), 1.0)), 0.5)

    check(build, normal(1, 8, 4, 4), opset=18)


def test_old_operators_fold_as_they_run(check):
    check(lambda b, x: b.Mul(x, b.Softmax(b.weight(2, 3, 4))), [1.5], opset=11)


@pytest.mark.parametrize("guard", [1e-7, 1e-12, 1e-30])
def test_guards(check, guard):
    def build(b, x):
        squares = b.ReduceSum(b.Mul(x, x), [1])
        weights = b.constant(np.eye(4), "float32")
        return (
            b.Log(b.Max(b.Abs(x), guard)),
            b.Log(b.Transpose(b.Add(b.MatMul(b.Abs(x), weights), guard))),
            b.Log(b.Add(b.Relu(x), [guard] * 4)),
            b.Log(b.Where(b.Equal(x, 0.0), guard, b.Abs(x))),
            b.Div(x, b.Reshape(b.Add(b.Sqrt(b.Reshape(squares, [2])), guard), [2, 1])),
            b.Mul(b.Transpose(x), b.Transpose(b.Pow(b.Add(squares, guard), -0.5))),
            b.Mul(x, b.Reciprocal(b.Add(b.Abs(x), guard))),
            b.Less(b.Abs(x), guard),
        )

    check(build, [[0, 0, 0, 0], [1, -2, 0, 4]])


def test_extreme_scales(check):
    def build(b, large, small):
        return (
            b.Div(large, 1e6),
            b.Tanh(b.Mul(b.Transpose(large), 1e-6)),
            b.Mul(small, 1e8),
            b.Mul(b.Transpose(b.Mul(b.Sigmoid(small), 1e-9)), 1e9),
            b.Pad(small, [0, 1, 0, 1], -1e9),
        )

    check(build, normal(2, 4) * 1e6, normal(2, 4) * 1e-8)


@pytest.mark.parametrize(
    ("pixels", "weights", "scale"), [(1e4, 1e-3, 1e-5), (1e4, 4, 1e-6), (1e-3, 30, 1e4)]
)
def test_a_folded_scale_stays_in_range(check, pixels, weights, scale):
    def build(b, x):
        scales = np.linspace(scale, 2 * scale, 4)
        conv = b.Mul(b.Conv(x, b.weight(4, 3, 3, 3, scale=weights)), scales.reshape(4, 1, 1))
        return b.Relu(conv), b.Div(b.MatMul(x, b.weight(4, 4, scale=weights)), 1 / scale)

    check(build, normal(1, 3, 4, 4) * np.float32(pixels))


def test_a_quotient_that_is_rounded_is_exact(check):
    def build(b, x):
        def share(y):
            return b.Div(y, b.ReduceMax(y, axes=[3]))

        sums = b.Conv(x, np.ones((1, 1, 1, 1)))
        return (
            b.Floor(b.Mul(b.Reshape(share(x), [-1]), 255.0)),
            b.GreaterOrEqual(share(b.Add(x, 1.0)), 1.0),
            b.Cast(b.Div(sums, 41.0), to=INT32),
        )

    check(build, np.arange(1, 129, dtype="float32").reshape(1, 1, 64, 2))


@pytest.mark.parametrize(("low", "high"), [(-9, -6), (-20, -16)])
def test_softplus_and_mish_keep_small_results(check, low, high):
    values = [*np.linspace(low, high, 5)]
    check(lambda b, x, y: (b.Softplus(x), b.Mish(y)), values, values, opset=18)


def test_a_tiny_result_that_two_kernels_read(check):
    check(lambda b, x: (b.Softplus(x), b.Mish(x)), [*np.linspace(-20, -16, 5)], opset=18)


def test_exponential_units_keep_small_results(check):
    check(lambda b, x: (b.Elu(x), b.Selu(x), b.Celu(x, alpha=2.0)), [-2e-3, -1e-3, -2e-4])


def attend(b, q, k, mask):
    scores = b.Mul(b.MatMul(q, b.Transpose(k, perm=[0, 1, 3, 2])), 0.5)
    return b.MatMul(b.Softmax(mask(scores)), k)


@pytest.mark.parametrize("fill", [LOWEST, -1e30, -1e4, -np.inf])
def test_wholly_masked_rows(check, fill):
    def build(b, q, k, is_kept, given):
        padding = b.Where(is_kept, 0.0, fill)
        causal = np.triu(np.full((4, 4), fill), 1)
        masks = (
            lambda scores: b.Add(scores, padding),
            lambda scores: b.Add(scores, given),
            lambda scores: b.Add(scores, np.triu(np.full((4, 4), fill))),
            lambda scores: b.Add(b.Add(scores, causal), padding),
            lambda scores: b.Where(is_kept, scores, fill),
        )
        return [attend(b, q, k, mask) for mask in masks]

    is_kept = np.array([[0, 1, 1, 1], [0, 0, 0, 0]], bool).reshape(2, 1, 1, 4)
    # The scores are near -20 in one head and near 20 in the other.
    q = np.full((2, 2, 4, 8), 2, "float32") * np.array([-1, 1], "float32").reshape(2, 1, 1)
    k = normal(2, 2, 4, 8) / 4 + 2.5
    check(build, q, k, is_kept, np.where(is_kept, 0, fill).astype("float32"))


def test_a_given_mask_with_a_row_of_minus_infinity(check):
    mask = np.zeros((1, 1, 4, 4), "float32")
    mask[..., 1, :] = mask[..., 2, 1] = -np.inf

    def build(b, q, given):
        return attend(b, q, q, lambda scores: b.Add(scores, given))

    check(build, normal(1, 2, 4, 8), mask)


def test_wide_integers_pass_through_a_matmul(check):
    def build(b, positions):
        column = b.Unsqueeze(b.Cast(positions, to=FLOAT), [1])
        angles = b.MatMul(column, [[1.0, 0.1, 0.01]])
        return b.Sin(b.Concat(angles, angles, axis=1)), b.Cast(b.MatMul(column, [[3.0]]), to=INT64)

    check(build, np.array([5, 2049, 4099, 9001]))


def test_erf_keeps_small_results(check):
    check(lambda b, x: b.Log(b.Erf(b.Add(x, 1e-8))), [0, 1e-6, 1e-4, 0.1, 0.13, 2])


def test_layers_on_empty_tensors(check):
    def build(b, images, rows):
        root = b.Sqrt(b.Add(b.ReduceMean(b.Mul(rows, rows), axes=[-1]), 1e-5))
        return b.Conv(images, normal(4, 3, 2), pads=[0, 1]), b.Div(rows, root)

    check(build, normal(0, 3, 3), normal(2, 0, 4))


def test_an_integer_constant_before_opset_9(check):
    sizes = numpy_helper.from_array(np.array([3, 2]))
    check(lambda b, x: b.Reshape(x, b.Constant(value=sizes)), normal(2, 3), opset=8)


def test_a_norm_over_no_elements_in_an_open_batch(cli, tmp_path):
    b = Builder()
    x = b.input("x", ["n", 0])
    model = b.model(b.Div(x, b.Sqrt(b.Add(b.ReduceMean(b.Mul(x, x), axes=[-1]), 1e-5))))
    outcome = cli("optimize", "--model", save(model, tmp_path), "--output", tmp_path / "new.onnx")
    assert outcome.status == 0, outcome.stderr


def test_a_transposed_conv_whose_output_shape_is_smaller_than_its_input(check):
    def build(b, x, is_kept):
        y = b.ConvTranspose(b.Compress(x, is_kept, axis=0), normal(2, 2, 1), output_shape=[4])
        return b.Shape(y, start=2)

    check(build, normal(2, 2, 5), np.array([True, False]))


def test_a_host_operator_that_needs_the_shape_of_its_bias(check_file, tmp_path):
    b = Builder()
    inputs = {"x": normal(2, 16), "scales": normal(3, 1)}
    x, scales = (b.input(name, array.shape) for name, array in inputs.items())
    packed = b.constant(np.arange(24).reshape(3, 1, 8), "uint8")
    sizes = {"K": 16, "N": 3, "bits": 4, "block_size": 16}
    model = b.model(b.MatMulNBits(x, packed, scales, "", "", normal(3), **sizes))
    model.graph.node[0].domain = "com.microsoft"
    model.opset_import.add(domain="com.microsoft", version=1)
    check_file(save(model, tmp_path), inputs)


def test_scores_that_clipping_makes_equal_give_a_warning(caplog):
    b = Builder()
    compiled = aoe.compile(b.model(b.Softmax(b.Add(b.input("x", [1, 3]), [0, 5e5, 6e5]))))
    compiled.run({"x": np.zeros((1, 3), "float32")})
    assert "clipped" in caplog.text


def test_attention_over_no_tokens(check):
    check(lambda b, q: attend(b, q, q, lambda scores: scores), normal(1, 2, 0, 4))


def test_optimize_raises_no_opset_past_onnx_runtimes_kernels(check):
    def build(b, x, boxes):
        root = b.Sqrt(b.Add(b.ReduceMean(b.Mul(x, x), axes=[-1]), 1e-5))
        return b.RoiAlign(b.Div(x, root), boxes, [0])

    check(build, normal(1, 2, 4, 4), [[0, 0, 3, 3]])


def test_the_check_of_optimize_masks_whole_rows(cli, tmp_path):
    b = Builder()
    model = b.model(b.ReduceMax(b.input("mask", [1, 64], "int64")))
    rules = tmp_path / "rules.py"
    rules.write_text(
        "from aoe.rewrites.rule import rule\n"
        "@rule('ReduceMax')\n"
        "def assume_a_token(net, node):\n"
        "    return net.constant([[1]], 'int64')\n"
    )
    flags = ("--output", tmp_path / "new.onnx", "--rules", rules)
    outcome = cli("optimize", "--model", save(model, tmp_path), *flags)
    assert outcome.status == 1
    assert "Rule 'assume_a_token' changed the outputs" in outcome.stderr


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "int64"])
def test_integers_pass_through_floats(check, dtype):
    def build(b, x):
        floats = b.Cast(x, to=FLOAT)
        rows = b.Floor(b.Div(b.Transpose(floats), 80.0))
        return (
            b.Cast(b.Sub(b.Transpose(floats), b.Mul(rows, 80.0)), to=INT64),
            b.Cast(b.Reshape(b.Add(floats, 1.0), [-1]), to=INT32),
            b.Equal(floats, 4479.0),
            b.Sin(floats),
            b.ArgMax(floats, axis=1),
        )

    check(
        build, np.array([[4479, 4480, 2049], [23999, 3, min(np.iinfo(dtype).max, 671999)]], dtype)
    )


def test_a_count_passes_through_floats(check):
    check(lambda b, x: b.Cast(b.CumSum(b.Cast(x, to=FLOAT), 0), to=INT64), np.ones(2100, bool))


@pytest.mark.parametrize(
    ("dtype", "fill"), [("int64", 2**53 + 1), ("int64", 1 - 2**63), ("uint64", 2**64 - 1)]
)
def test_padding_with_a_wide_integer(check, dtype, fill):
    check(lambda b, x: b.Pad(x, [1, 1], b.constant(fill, dtype)), np.array([1, 2], dtype))


@pytest.mark.parametrize(("dtype", "zero"), [("int8", -3), ("uint8", 127), ("uint8", 128)])
def test_requantizing_rounds_ties_to_even(check, dtype, zero):
    def build(b, x):
        point = b.constant(zero, dtype)
        real = b.DequantizeLinear(x, 0.25, point)
        weights = b.DequantizeLinear(b.constant(np.eye(6), "int8"), 0.5, b.constant(0, "int8"))
        results = (
            b.AveragePool(real, kernel_shape=[2, 2]),
            b.AveragePool(real, kernel_shape=[2, 3]),
            b.Mul(real, 0.5),
            b.Mul(b.Add(real, b.Transpose(real, perm=[0, 1, 3, 2])), 0.5),
            b.MatMul(real, weights),
        )
        return [b.QuantizeLinear(each, 0.25, point) for each in results]

    check(build, np.random.default_rng(0).integers(0, 256, (1, 4, 6, 6)).astype(dtype))


@pytest.mark.parametrize("opset", [9, 10, 11])
def test_optimize_keeps_a_slice_of_an_open_axis(cli, tmp_path, opset):
    b = Builder(opset)
    x = b.input("x", ["n", 4])
    cut = b.Slice(x, starts=[1], ends=[3], axes=[0]) if opset < 10 else b.Slice(x, [1], [3], [0])
    path, inputs = save(b.model(b.Relu(cut)), tmp_path), {"x": normal(4, 4)}
    assert cli("optimize", "--model", path, "--output", tmp_path / "new.onnx").status == 0
    np.testing.assert_equal(answers(tmp_path / "new.onnx", inputs), answers(path, inputs))


def test_a_loop_that_only_its_body_stops(check_file, tmp_path):
    model = parse("""g (float[2] x) => (float[2] y) { y = Loop("", "", x) <body =
        step (int64 i, bool going, float[2] sum) => (bool goes_on, float[2] next) {
            last = Constant<value = int64 {2}>()
            goes_on = Less(i, last)
            next = Add(sum, x) }> }""")
    check_file(save(model, tmp_path), {"x": normal(2)})


def with_sparse_weight(indices, shape=(3, 4)):
    model = parse("g (float[2, 3] x) => (float[2, 4] y) { y = MatMul(x, w) }")
    values = numpy_helper.from_array(normal(len(indices)), "w")
    positions = numpy_helper.from_array(np.array(indices), "positions")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, positions, shape))
    return model


@pytest.mark.parametrize("indices", [[1, 6, 11], [[0, 1], [1, 2], [2, 3]]])
def test_sparse_weights(check_file, tmp_path, indices):
    check_file(save(with_sparse_weight(indices), tmp_path), {"x": normal(2, 3)})


@pytest.mark.parametrize(
    ("indices", "shape"), [([12], (3, 4)), ([-1], (3, 4)), ([[0, 4]], (3, 4)), ([0], (2**20,) * 2)]
)
def test_a_bad_sparse_weight_is_named(indices, shape):
    with pytest.raises(aoe.InputError, match="sparse weight 'w'"):
        aoe.compile(with_sparse_weight(indices, shape))


def test_a_constant_length_beyond_the_sequence_is_refused():
    b = Builder()
    lengths = b.constant([5], "int32")
    y = b.RNN(b.input("x", [4, 1, 2]), b.weight(1, 3, 2), b.weight(1, 3, 3), "", lengths)
    with pytest.raises(aoe.InputError, match="sequence_lens must be from 0 to 4"):
        aoe.compile(b.model(y))


def test_a_classifiers_maps_are_written_as_fields(cli, tmp_path):
    model = parse(
        """g (float[2, 2] x) => (seq(map(int64, float)) y) {
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 4]>(x) }""",
        '"": 18, "ai.onnx.ml": 3',
    )
    aoe.compile(model).save(tmp_path / "net.aoem")
    np.save(tmp_path / "x.npy", x := normal(2, 2))
    files = "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy"
    assert cli("run", tmp_path / "net.aoem", *files).status == 0
    written = np.load(tmp_path / "y.npy")
    np.testing.assert_array_equal([written["7"], written["4"]], x.T)
