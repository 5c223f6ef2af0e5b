"""The host: ONNX Runtime, what stands in for it, the types of its results, and empty tensors."""

import numpy as np
import onnx
import pytest
from graph_interpreter import host_nodes, interpret
from importing import assert_matches, parse, refusal
from model_builders import ModelBuilder, one_node, run_onnxruntime, save, structured_inputs
from paths import SHARED

import aoe
from aoe.frontend.importer import import_model
from aoe.kernels.ir.graph import OPAQUE

FAULTS = SHARED / "samples" / "faults"
WITH_CONTRIB = '"": 18, "com.microsoft": 1'


def assert_runs_right(model, inputs, tolerance=2e-4, **options):
    results = aoe.compile(model, **options).run(inputs)
    for name, expected in run_onnxruntime(model, inputs).items():
        allowed = tolerance * np.abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(results[name], expected, 0, allowed, strict=True)


@pytest.mark.acceptance
@pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared")
@pytest.mark.parametrize(("soc_version", "tolerance"), [("Ascend310P3", 2e-2), ("cpu", 2e-4)])
@pytest.mark.parametrize("kind", ["host", "constant", "empty"])
def test_the_sample_faults(kind, soc_version, tolerance):
    paths = sorted(FAULTS.glob(f"{kind}_*.onnx"))
    assert paths
    for path in paths:
        inputs = dict(np.load(path.with_suffix(".npz")))
        assert_runs_right(path, inputs, tolerance, soc_version=soc_version)


class TestOldOpsets:
    @pytest.mark.parametrize(
        ("opset", "constants", "node"),
        [
            (13, "float[1, 4] r = {0, 1, 4, 5}, int64[1] i = {0}", "RoiAlign(x, r, i)"),
            (13, "float[1, 5] r = {0, 0, 0, 4, 4}", "MaxRoiPool<pooled_shape = [2, 2]>(x, r)"),
            (10, "float[4] s = {1, 1, 0.5, 0.5}", 'Resize<mode = "linear">(x, s)'),
        ],
    )
    def test_they_keep_their_meaning(self, opset, constants, node):
        text = f"g (float[1, 2, 6, 6] x) => (float[] y) <{constants}> {{ y = {node} }}"
        model = parse(text, f'"": {opset}')
        assert_runs_right(model, structured_inputs(model), 2e-3)

    def test_a_softmax_in_a_branch(self):
        text = """g (float[2, 3, 4] x, bool c) => (float[] y) {
            y = If(c) <then_branch = a () => (float[] p) { p = Softmax<axis = 1>(x) },
                       else_branch = b () => (float[] q) { q = Softmax<axis = 0>(x) }> }"""
        assert_matches(parse(text, '"": 11'))

    def test_a_constant_node_is_folded_by_the_same_host(self):
        text = """g (float[1] x) => (float[] y)
            <float[1, 1, 2, 2] w = {1, 2, 4, 8}, float[1, 4] r = {0, 0, 1, 1}, int64[1] i = {0}> {
            pooled = RoiAlign(w, r, i)  y = Mul(x, pooled) }"""
        assert_matches(parse(text, '"": 13'))

    def test_a_last_window_in_the_padding_is_dropped(self):
        text = """g (float[1, 1, 2] x) => (int64[] y) { p, y = MaxPool
            <kernel_shape = [2], strides = [3], pads = [1, 1], ceil_mode = 1>(x) }"""
        assert_matches(parse(text), ["MaxPool"])


class TestWhatOnnxRuntimeLacks:
    def test_an_opset_newer_than_it_knows(self):
        text = "g (float[1, 3, 4] x) => (int64[] y) { p, y = MaxPool<kernel_shape = [2]>(x) }"
        model = parse(text, '"": 22')
        inputs = structured_inputs(model)
        expected = run_onnxruntime(model, inputs)
        model.opset_import[0].version = onnx.defs.onnx_opset_version()
        np.testing.assert_equal(interpret(import_model(model, {}), inputs), expected)

    def test_a_type_without_a_kernel_runs_in_numpy(self):
        model = parse("g (uint8[4] x) => (int64[] y) { b = Cast<to = 16>(x)  y = NonZero(b) }")
        results = aoe.compile(model).run({"x": np.array([0, 3, 0, 1], "uint8")})
        assert results["y"].tolist() == [[1, 3]]

    def test_so_does_a_form_that_it_refuses_only_as_it_runs(self):
        model = parse("g (bool[2, 0] x) => (bool[] y) { y = ReduceMax<keepdims = 0>(x) }", '"": 20')
        assert aoe.compile(model).run({"x": np.empty((2, 0), bool)})["y"].tolist() is False

    @pytest.mark.parametrize(
        ("node", "cause"),
        [
            ("MaxRoiPool<pooled_shape = [2, 2]>(x, r)", "does not implement it"),
            ('Resize<mode = "linear">(x, s)', "mishandles Resize before opset 11"),
        ],
    )
    def test_a_node_that_nothing_computes_is_refused_by_the_compile(self, node, cause):
        text = (
            f"g (double[1, 1, 4, 4] x, double[1, 5] r, float[4] s) => (double[] y) {{y = {node}}}"
        )
        with pytest.raises(aoe.InputError, match=f"ONNX Runtime cannot load it .* {cause}"):
            aoe.compile(parse(text, '"": 10'))


class TestOperatorsOfOnnxRuntime:
    def test_a_result_has_its_true_shape_and_type(self):
        text = """g (float[3, 4] x, float[5, 4] z) => (float[] y) <float[5] w = {1, 2, 3, 4, 5}> {
            d = com.microsoft.CDist<metric = "sqeuclidean">(x, z)  y = Add(d, w) }"""
        graph = assert_matches(parse(text, WITH_CONTRIB), ["CDist"])
        assert host_nodes(graph)[0].output.shape == (3, 5)

    def test_a_size_that_depends_on_data_stays_open(self):
        text = """g (float[6] x) => (float[] y) {
            u, i, n = com.microsoft.Unique(x)  y = Neg(u) }"""
        graph = assert_matches(parse(text, WITH_CONTRIB), ["Unique", "Neg"])
        dtypes = [value.dtype for value in host_nodes(graph)[0].outputs]
        assert dtypes == [OPAQUE, "int64", OPAQUE]

    def test_an_invalid_one_is_refused(self):
        text = "g (float[3, 4] x) => (float[] y) { y = com.microsoft.Inverse(x) }"
        assert "(Inverse) is invalid" in refusal(parse(text, WITH_CONTRIB))

    def test_a_signal_of_rank_2(self):
        text = """g (float[2, 32] x) => (float[] y) <int64 step = {4}, int64 length = {8}> {
            s = STFT(x, step, "", length)  y = Abs(s) }"""
        assert_matches(parse(text), ["STFT"])


def test_a_transform_keeps_its_small_bins():
    x = np.full((1, 10, 1), 1000, "float32")
    (y,) = interpret(import_model(one_node("DFT", x.shape), {}), {"x0": x}).values()
    assert y.dtype == "float32"
    assert np.abs(y[0, 1:]).max() < 1e-6


def test_two_generators_draw_different_numbers():
    b = ModelBuilder()
    x = b.input("x", [16])
    model = b.model(b.node("RandomNormalLike", x), b.node("RandomNormalLike", x))
    first, second = aoe.compile(model).run(structured_inputs(model)).values()
    assert not np.array_equal(first, second)


class TestEmptyTensors:
    @pytest.mark.parametrize(
        "body",
        [
            "y = Concat<axis = 1>(none, x)",
            "y = Concat<axis = 0>(none, none)",
            "y = Concat<axis = -1>(none, none)",
            "t = Transpose(none)  y = Concat<axis = 1>(t, t)",
            "t = Transpose(none)  y = MatMul(none, t)",
            "t = Transpose(none)  y = MatMul(t, x)",
        ],
    )
    def test_they_have_the_right_shapes(self, body):
        model = parse(f"g (float[2, 0] none, float[2, 3] x) => (float[] y) {{ {body} }}")
        assert_runs_right(model, structured_inputs(model), 2e-3)

    def test_an_empty_constant_is_reduced(self):
        model = parse(
            "g () => (float[] y) <float[0, 30] none = {}> { y = Softmax<axis = 0>(none) }"
        )
        assert_runs_right(model, {})

    def test_a_size_of_0_is_fixed_unless_another_is_given(self, cli, tmp_path):
        path = save(one_node("Concat", [2, 0], [2, 3], axis=1), tmp_path)
        first = cli("inspect", path, "--json").json["inputs"][0]
        assert (first["shape"], first["unfixed"]) == ([2, 0], False)
        assert import_model(path, {"x0": (2, 4)}).nodes[-1].output.shape == (2, 7)


def test_what_follows_a_machine_learning_operator_returns_to_the_chip():
    text = """g (float[2, 3] x) => (float[2, 3] y) {
        scaled = ai.onnx.ml.Scaler<offset = [1.0, 2.0, 3.0], scale = [0.5, 2.0, 4.0]>(x)
        y = Tanh(scaled) }"""
    assert_matches(parse(text, '"": 18, "ai.onnx.ml": 3'), on_host=["Scaler"])


def test_a_model_in_blocks_of_channels_is_told_how_to_reach_the_chip(caplog):
    text = """g (float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y) {
        y = com.microsoft.nchwc.ReorderInput(x) }"""
    aoe.compile(parse(text, '"": 18, "com.microsoft.nchwc": 1'))
    assert "saved with ORT_ENABLE_EXTENDED" in caplog.text
