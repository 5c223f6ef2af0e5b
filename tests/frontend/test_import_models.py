"""Whole models: folding, laziness, the host, functions and refusals."""

import os
import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graph_interpreter import host_nodes, interpret
from importing import assert_matches, parse, refusal
from model_builders import (
    LIGHT_MODELS,
    SEEDED_MODELS,
    ModelBuilder,
    one_node,
    run_onnxruntime,
    save,
    seeded_model,
    small_cnn,
    structured_inputs,
)
from onnx import helper, numpy_helper

from aoe.errors import AoeError, InputError
from aoe.frontend.host.evaluator import run_on_host
from aoe.frontend.importer import import_model, read_model
from aoe.frontend.importer.inputs import example_shapes, model_inputs
from aoe.kernels.ir.graph import OPAQUE
from aoe.options import TuningOption


def save_with_external_weights(model, folder):
    path = folder / "model.onnx"
    options = {"location": "weights.bin", "size_threshold": 0}
    onnx.save(model, path, save_as_external_data=True, **options)
    return path


class TestGraph:
    def test_shape_arithmetic_folds_and_dead_nodes_go(self):
        model = parse("""g (float[N, 3, 4] x) => (float[N, 12] y) {
            unused = Exp(x)
            rows = Shape<end = 1>(x)
            rest = Constant<value_ints = [-1]>()
            shape = Concat<axis = 0>(rows, rest)
            y = Reshape(x, shape) }""")
        (node,) = assert_matches(model, shapes={"x": (5, 3, 4)}).nodes
        assert (node.output.name, node.output.shape) == ("y", (5, 12))

    @pytest.mark.parametrize("seed", range(6))
    def test_nodes_may_come_in_any_order(self, seed):
        model = parse("""g (float[2, 3] x) => (float[2, 3] y) <bool yes = {1}> {
            a = Exp(x)
            b = Neg(a)
            c = If(yes) <
                then_branch = t () => (float[2, 3] v) { u = Mul(a, b)  v = Sub(u, x) },
                else_branch = e () => (float[2, 3] w) { w = Abs(x) }>
            y = Add(c, a) }""")
        inputs = structured_inputs(model)
        expected = run_onnxruntime(model, inputs)["y"]
        model.graph.node[2].attribute[0].g.node.reverse()
        ranks = dict(zip("abcy", np.random.default_rng(seed).permutation(4), strict=True))
        model.graph.node.sort(key=lambda node: ranks[node.output[0]])
        given = model.SerializeToString()
        np.testing.assert_allclose(interpret(import_model(model, {}), inputs)["y"], expected, 1e-5)
        assert model.SerializeToString() == given

    def test_weights_may_be_constant_nodes_or_listed_as_inputs(self):
        b = ModelBuilder(opset=9)
        literal = b.node(
            "Constant", value=numpy_helper.from_array(np.ones((2, 3, 3, 3), "float32"))
        )
        listed = b.input(b.weight(4, 2, 1, 1), [4, 2, 1, 1])
        model = b.model(b.node("Conv", b.node("Conv", b.input("x", [1, 3, 5, 5]), literal), listed))
        assert list(assert_matches(model).inputs) == ["x"]

    def test_nodes_get_distinct_names_that_do_not_change(self):
        b = ModelBuilder()
        x = b.input("x", [2])
        for name in ("", "Relu_0", "twin", "twin"):
            x = b.node("Relu", x, name=name)
        names = [node.origins[0].name for node in import_model(b.model(x), {}).nodes]
        assert names == ["Relu_0_", "Relu_0", "twin", "twin_3"]

    @pytest.mark.parametrize("name", ["input:0", "gpu_0/data_0", "input.1"])
    def test_odd_input_names(self, name):
        shapes = TuningOption(input_shape=f"{name}:2,3,16,16").input_shape
        assert list(assert_matches(small_cnn(name, batch="N"), shapes=shapes).inputs) == [name]

    def test_local_functions_are_inlined_with_their_defaults(self):
        text = """g (float[2, 3] x) => (float[2, 3] y) <float[1] w = {-2}> {
                t = my.Outer(x, w)  y = my.Outer<tilt = 0.5>(t, w) }
            <domain: "my", opset_import: ["": 18]> Leaky <slope: float = 0.25> (a) => (b) {
                b = LeakyRelu<alpha: float = @slope>(a) }
            <domain: "my", opset_import: ["": 18, "my": 1]> Outer <tilt> (a, k) => (b) {
                w = Mul(a, k)  b = my.Leaky<slope: float = @tilt>(w) }"""
        graph = import_model(parse(text, '"": 18, "my": 1'), {})
        x = np.array([[1, 2, 3], [-1, -2, -3]], "float32")
        np.testing.assert_array_equal(interpret(graph, {"x": x})["y"], [[1, 2, 3], [-2, -4, -6]])

    def test_importing_stays_clear_of_slow_modules(self, tmp_path):
        path = save(small_cnn(), tmp_path)
        code = (
            "import sys; from aoe.frontend.importer import import_model;"
            "import_model(sys.argv[1], {});"
            "assert not {'onnx.reference', 'onnxruntime', 'onnx_ir'} & set(sys.modules)"
        )
        subprocess.run([sys.executable, "-c", code, path], check=True)


class TestExternalWeights:
    def test_they_are_read_from_beside_the_model(self, tmp_path):
        assert_matches(save_with_external_weights(small_cnn(), tmp_path))

    def test_they_may_be_absent_until_loaded(self, tmp_path):
        path = save_with_external_weights(small_cnn(), tmp_path)
        (tmp_path / "weights.bin").unlink()
        weights = import_model(path, {}).nodes[0].inputs[1]
        assert weights.shape == (16, 3, 3, 3)
        with pytest.raises(FileNotFoundError, match=r"weights\.bin"):
            weights.elements()

    def test_a_cut_file_is_named(self, tmp_path):
        path = save_with_external_weights(small_cnn(), tmp_path)
        os.truncate(tmp_path / "weights.bin", 10)
        with pytest.raises(InputError, match="Weight 'constant0' cannot be read"):
            import_model(path, {}).nodes[0].inputs[1].elements()

    def test_an_absent_shape_is_named(self, tmp_path):
        b = ModelBuilder()
        model = b.model(b.node("Reshape", b.input("x", [2, 3]), b.constant([3, 2])))
        path = save_with_external_weights(model, tmp_path)
        (tmp_path / "weights.bin").unlink()
        assert "weights.bin, which is absent" in refusal(path)

    @pytest.mark.parametrize("location", ["../weights.bin", "{root}/weights.bin", "link.bin"])
    def test_they_stay_in_the_models_folder(self, tmp_path, location):
        model = onnx.load(
            save_with_external_weights(small_cnn(), tmp_path), load_external_data=False
        )
        folder = tmp_path / "inner"
        folder.mkdir()
        (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
        model.graph.initializer[0].external_data[0].value = location.format(root=tmp_path)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        assert "outside the model's folder" in refusal(folder / "model.onnx")


class TestHost:
    def test_an_operator_with_no_lowering_runs_between_lowered_ones(self):
        b = ModelBuilder(opset=20)
        x = b.conv(b.input("x", [1, 3, 8, 8]), 3, 4)
        x = b.node("GridSample", x, b.weight(1, 5, 6, 2, scale=0.5))
        graph = assert_matches(b.model(b.conv(x, 4, 4)), ["GridSample"])
        assert host_nodes(graph)[0].output.shape == (1, 4, 5, 6)

    def test_an_unsupported_attribute_is_not_ignored(self):
        model = parse("""g (float[4] x) => (float[] y) <float[1] scales = {0.5}> {
            y = Resize<mode = "linear", antialias = 1>(x, "", scales) }""")
        (node,) = host_nodes(import_model(model, {}))
        assert "sampling" in node.operation.reason
        assert node.output.shape == (2,)

    @pytest.mark.parametrize(("wanted", "on_host"), [(1, []), (2, ["MaxPool"])])
    def test_an_extra_output_matters_only_if_it_is_used(self, wanted, on_host):
        b = ModelBuilder()
        x = b.input("x", [2, 3, 4, 6])
        pooled = b.node("MaxPool", x, outputs=2, kernel_shape=[2, 2], strides=[2, 2])
        assert_matches(b.model(*pooled[:wanted]), on_host)

    @pytest.mark.parametrize(
        ("body", "on_host"),
        [
            ("p, y = MaxPool<kernel_shape = [2]>(x)", ["MaxPool"]),
            ("p = Compress<axis = 1>(x, c)  y = Hardmax(p)", ["Compress", "Hardmax"]),
        ],
    )
    def test_forms_that_onnx_reference_gets_wrong(self, body, on_host):
        element = "int64" if "MaxPool" in body else "float"
        text = f"g (float[1, 3, 4] x) => ({element}[] y) <bool[3] c = {{1, 0, 1}}> {{ {body} }}"
        assert_matches(parse(text, '"": 11'), on_host)

    def test_an_optional_value(self):
        model = parse(
            "g (float[3] x) => (float[3] y) { o = Optional(x)  y = OptionalGetElement(o) }"
        )
        assert_matches(model, ["Optional", "OptionalGetElement"])

    def test_shapes_that_depend_on_data_stay_there_until_they_are_fixed_again(self):
        model = parse("""g (float[4, 5] x) => (float[1, 1] y) {
            positive = Relu(x)  places = NonZero(positive)  floats = Cast<to = 1>(places)
            total = ReduceSum(floats)  y = Sqrt(total) }""")
        graph = assert_matches(model, ["NonZero", "Cast", "ReduceSum"])
        assert [n.output.dtype for n in host_nodes(graph)] == [OPAQUE, OPAQUE, "float32"]

    def test_subgraphs_capture_outer_tensors(self):
        model = parse("""g (float[3] x) => (float[3] y) <float zero = {0}, float[3] w = {1, 2, 3}> {
            e = Exp(x)  top = ReduceMax(e)  above = Greater(top, zero)
            test = Compress(above, above)
            picked = If(test) <then_branch = a () => (float[3] p) { p = Mul(e, w) },
                               else_branch = b () => (float[3] q) { q = Sub(e, x) }>
            y = Relu(picked) }""")
        assert_matches(model, ["Compress", "If"])

    def test_sequences(self):
        model = parse("""g (float[2, 3] x) => (float[4, 3] y) {
            pair = SequenceConstruct(x, x)  y = ConcatFromSequence<axis = 0>(pair) }""")
        assert_matches(model, ["SequenceConstruct", "ConcatFromSequence"])

    def test_constant_operators_fold(self):
        model = parse("""g (float[3] x) => (float[1, 2] y)
            <float[3] w = {1, 0, 2}, bfloat16[1] half = {16128}, float w0 = {0.3}> {
            places = NonZero(w)  picked = Gather(x, places)  scale = Cast<to = 1>(half)
            bent = Mod<fmod = 1>(scale, w0)  y = Mul(picked, bent) }""")
        assert_matches(model)

    def test_random_numbers_do_not_fold(self):
        model = parse("g () => (float[3] y) { y = RandomNormal<shape = [3]>() }")
        assert len(host_nodes(import_model(model, {}))) == 1

    def test_custom_operators_keep_the_shapes_going(self):
        b = ModelBuilder()
        foo = b.node("Foo", b.conv(b.input("x", ["N", 3, 8, 8]), 3, 4), domain="my")
        bar = b.node("Bar", foo, domain="my")
        model = b.model(b.conv(bar, 6, 5))
        model.graph.value_info.append(helper.make_tensor_value_info(bar, 1, ["N", 6, 4, 4]))
        graph = import_model(model, {"x": (2, 3, 8, 8)})
        found = [
            (n.operation.domain, n.operation.runnable, n.output.shape) for n in host_nodes(graph)
        ]
        assert found == [("my", False, (2, 4, 8, 8)), ("my", False, (2, 6, 4, 4))]
        assert graph.nodes[-1].output.shape == (2, 5, 4, 4)

    def test_it_takes_the_chips_float16(self):
        (node,) = import_model(one_node("Det", [1, 2, 2]), {}).nodes
        (result,) = run_on_host(node.operation, [np.array([[[1, 2], [3, 4]]], "float16")])
        np.testing.assert_allclose(result, np.array([-2], "float32"), strict=True)

    def test_a_failure_names_the_node(self):
        model = parse("g (float[6] x, int64[2] s) => (float[A, B] y) { [fold] y = Reshape(x, s) }")
        with pytest.raises(AoeError, match=r"'fold' \(Reshape\) failed on the host"):
            interpret(import_model(model, {}), {"x": np.zeros(6, "float32"), "s": np.array([4, 4])})


class TestRefusals:
    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            (b"", "is empty"),
            (b"hello, world\n", "not an ONNX"),
            (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
            (b"PK\x03\x04....", "zip archive"),
        ],
    )
    def test_other_files(self, tmp_path, content, cause):
        (tmp_path / "m.onnx").write_bytes(content)
        assert cause in refusal(tmp_path / "m.onnx")

    def test_paths_that_hold_no_model(self, tmp_path):
        assert "is a folder" in refusal(tmp_path)
        assert "does not exist" in refusal(tmp_path / "absent.onnx")
        with open(tmp_path / "huge.onnx", "wb") as file:
            file.truncate(2**31)
        assert "over 2 GiB" in refusal(tmp_path / "huge.onnx")

    def test_a_model_cut_anywhere(self, tmp_path):
        data = one_node("Relu", [2]).SerializeToString()
        for length in range(1, len(data)):
            (tmp_path / "cut.onnx").write_bytes(data[:length])
            assert "truncated" in refusal(tmp_path / "cut.onnx")

    def test_damaged_bytes_give_a_graph_or_an_input_error(self, tmp_path):
        model = small_cnn()
        data = save_with_external_weights(model, tmp_path).read_bytes()
        random, refused = np.random.default_rng(0), 0
        for _ in range(500):
            damaged = bytearray(data)
            damaged[random.integers(len(data))] = random.integers(256)
            (tmp_path / "model.onnx").write_bytes(damaged)
            try:
                import_model(tmp_path / "model.onnx", {})
            except InputError:
                refused += 1
        assert 100 < refused < 500

    @pytest.mark.parametrize(("opset", "fix"), [(6, "version_converter"), (999, "upgrade onnx")])
    def test_opsets(self, opset, fix):
        assert fix in refusal(one_node("Relu", [2], opset=opset))

    @pytest.mark.parametrize(
        ("shapes", "cause"),
        [
            ({"imput": (1, 3, 16, 16)}, "Its inputs are: 'input'. Did you mean 'input'?"),
            ({"input": (1, 3, 16)}, "4 dimensions, not 3"),
            ({"input": (1, 3, 16, 17)}, "fixes dimension 3 at 16"),
            ({"input": (10**12, 3, 16, 16)}, "over the limit"),
        ],
    )
    def test_input_shapes(self, shapes, cause):
        assert cause in refusal(small_cnn("input", batch="N"), shapes)

    def test_an_unfixed_dimension_comes_with_a_flag_that_works(self):
        model = one_node("Add", ["batch", "length"], ["batch", "length"])
        model.graph.input[1].name = model.graph.node[0].input[1] = "it's:0"
        message = refusal(model, {"x0": (4, 9)})
        assert "[batch, length]" in message
        (text,) = shlex.split(message.partition("--input_shape=")[2])
        graph = import_model(model, TuningOption(input_shape=text).input_shape)
        assert graph.inputs["it's:0"].shape == (4, 9)

    @pytest.mark.parametrize(
        ("body", "cause"),
        [
            ("[bad] y = Gemm(x, x)", "not a matrix"),
            ("[bad] y = Conv(x, x, x, x)", "input size 4"),
            ("[bad] y = Conv<strides = [0]>(x, x)", "must be positive"),
            ("[bad] y = MaxPool(x)", "kernel_shape"),
            ("[bad] y = Relu<slope = 2>(x)", "slope"),
            ("[bad] y = Softmax<axis = 3>(x)", "axis 3"),
            ("[bad] y = Add(x, big)", "int64"),
            ("[bad] y = Reshape(x, big)", "cannot be reshaped"),
            ("[bad] y = ConstantOfShape(big)", "over the limit"),
            ("[bad] y = Det(big)", "rank"),
            ("[bad] y = Relu(t)  t = Relu(y)", "there is a cycle"),
            ("[bad] y = Relu(ghost)", "no input, weight or node gives 'ghost'"),
            ("y = Relu(x)  [bad] y = Relu(x)", "defined twice"),
        ],
    )
    def test_invalid_nodes(self, body, cause):
        head = "g (float[2, 3, 4] x) => (float[] y) <int64[2] big = {9000000, 9000000}>"
        message = refusal(parse(f"{head} {{ {body} }}"))
        assert message.startswith("Node 'bad' (")
        assert cause in message

    def test_a_function_that_calls_itself(self):
        text = """g (float[2] x) => (float[2] y) { y = my.F(x) }
            <domain: "my", opset_import: ["my": 1]> F (a) => (b) { b = my.F(a) }"""
        assert "function" in refusal(parse(text, '"": 18, "my": 1'))


@pytest.mark.parametrize("path", LIGHT_MODELS, ids=lambda path: path.stem)
def test_light_models_need_no_host(path):
    assert not host_nodes(import_model(path, {}))


@pytest.mark.acceptance
@pytest.mark.parametrize("path", LIGHT_MODELS, ids=lambda path: path.stem)
def test_light_models_match(path):
    assert_matches(path)


@pytest.mark.acceptance
@pytest.mark.parametrize("name", SEEDED_MODELS)
def test_full_models_match(name, tmp_path):
    path = seeded_model(name, tmp_path)
    assert_matches(path, shapes=example_shapes(model_inputs(read_model(path).proto.graph), {}))
    path.unlink()
