"""Models with open sizes, against ONNX Runtime at shapes drawn from their ranges."""

import logging
import random

import numpy as np
import onnx
import pytest
from llamas import Llama
from model_builders import run_onnxruntime
from open_graphs import OpenModel, compiled
from open_idioms import IDIOMS, ON_THE_HOST, feature_pyramid, parsed

import aoe
from aoe.errors import InputError
from aoe.kernels.errors import ShapeError

pytestmark = pytest.mark.usefixtures("compile_cache")


def assert_matches(outputs, model, inputs):
    for name, expected in run_onnxruntime(model, inputs).items():
        shapes = {name: x.shape for name, x in inputs.items()}
        assert outputs[name].shape == expected.shape, shapes
        np.testing.assert_allclose(outputs[name], expected, 1e-4, 1e-4, err_msg=str(shapes))


def drawn_inputs(model, ranges, rng, turn):
    """Return inputs at the bottom of the ranges, then at the top, and then anywhere."""
    sizes = {n: ends[turn] if turn < 2 else rng.randint(*ends) for n, ends in ranges.items()}
    numbers, inputs = np.random.default_rng(turn), {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        shape = [
            sizes[axis.dim_param] if axis.dim_param else axis.dim_value for axis in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = (
            numbers.normal(size=shape) if dtype.kind == "f" else numbers.integers(2, size=shape)
        )
        inputs[info.name] = values.astype(dtype)
    return inputs


def input_shape(model, ranges=None):
    """Return the option with these ranges, or with -1 for every open size."""

    def text(axis):
        if not axis.dim_param:
            return str(axis.dim_value)
        return "{}~{}".format(*ranges[axis.dim_param]) if ranges else "-1"

    shapes = ((info.name, info.type.tensor_type.shape.dim) for info in model.graph.input)
    return ";".join(f"{name}:{','.join(map(text, axes))}" for name, axes in shapes if axes)


def check_idiom(name, make, draws):
    text, ranges = (IDIOMS | ON_THE_HOST)[name]
    model, rng = parsed(text), random.Random(name)
    subject, plan = make(model, input_shape(model, ranges if len(name) % 2 else None))
    assert bool(plan.host_steps) == (name in ON_THE_HOST)
    for turn in range(draws):
        inputs = drawn_inputs(model, ranges, rng, turn)
        assert_matches(subject.run(inputs), model, inputs)


@pytest.mark.parametrize("name", IDIOMS | ON_THE_HOST)
def test_an_idiom_stays_open(name):
    check_idiom(name, lambda *given: ((subject := OpenModel(*given)), subject.plan), draws=7)


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("scaled_by_length", "predicted_length")
        else pytest.param(name, marks=pytest.mark.acceptance)
        for name in IDIOMS | ON_THE_HOST
    ],
)
def test_an_idiom_runs_as_c(name):
    check_idiom(
        name, lambda *given: ((model := compiled(*given)), model.build.opened.plan), draws=20
    )


def decoder_inputs(llama, model, batch, tokens, past, *, uses_cache=True):
    numbers = np.random.default_rng([batch, tokens, past])
    total = tokens + past * uses_cache
    known = {
        "input_ids": numbers.integers(llama.vocabulary, size=(batch, tokens)),
        "attention_mask": np.ones((batch, total), "int64"),
        "position_ids": np.tile(np.arange(total - tokens, total), (batch, 1)),
        "use_cache_branch": np.array([uses_cache]),
    }
    shape = (batch, llama.kv_heads, past, llama.head)
    return {
        each.name: known.get(each.name, numbers.normal(size=shape).astype("float32"))
        for each in model.graph.input
    }


DECODERS = {
    "with_past": (Llama(layers=1), "with_past"),
    "merged": (Llama(layers=1), "merged"),
    "fused": (Llama(layers=1, is_fused=True), "with_past"),
    "fused_rotary": (Llama(layers=1, is_fused=True, takes_positions=False), "with_past"),
}


@pytest.mark.parametrize("in_c", [False, pytest.param(True, marks=pytest.mark.acceptance)])
@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_is_open_in_its_batch_its_tokens_and_its_past(name, in_c, tmp_path):
    llama, kind = DECODERS[name]
    model = onnx.load(llama.save(tmp_path, kind))
    subject = (compiled if in_c else OpenModel)(model, input_shape(model))
    assert not (subject.build.opened.plan if in_c else subject.plan).host_steps
    for sizes in [(1, 1, 0), (2, 5, 0), (3, 1, 7), (1, 4, 9)]:
        for uses_cache in (True, False) if kind == "merged" else (True,):
            inputs = decoder_inputs(llama, model, *sizes, uses_cache=uses_cache)
            assert_matches(subject.run(inputs), model, inputs)


def test_an_open_model_has_the_fusions_of_a_fixed_one(tmp_path):
    def products(plan):
        labels = (kernel.workload.describe().split()[0] for kernel in plan.kernels)
        return [
            label.removeprefix("Narrow") for label in labels if "MatMul" in label or "Conv" in label
        ]

    decoder = onnx.load(Llama(layers=1).save(tmp_path))
    for model in (decoder, feature_pyramid()):
        subject = OpenModel(model, input_shape(model))
        assert products(subject.plan) == products(subject.at_the_top())


def test_a_product_stays_ours_after_a_host_result_is_added_to_its_operand():
    model = parsed("""(float[1, 1, h, 3] x) => (y) {
        shape = Shape(x) table = Constant<value = float[1, 1, 2, 2] {1, 5, 2, 8}>()
        positions = Resize<mode = "linear", antialias = 1>(table, , , shape) sum = Add(x, positions)
        w = Constant<value = float[3, 1] {1, 2, 3}>() y = MatMul(sum, w) }""")
    # A compile that measures also checks the kernel that gives the host the size.
    subject = aoe.compile(model, soc_version="cpu", input_shape="x:1,1,1~9,3")
    [region] = subject.build.opened.plan.host_steps
    assert [origin.type for origin in region.origins] == ["Resize"]
    for height in (1, 4, 9):
        inputs = {"x": np.arange(3 * height, dtype="f").reshape(1, 1, height, 3)}
        assert_matches(subject.run(inputs), model, inputs)


@pytest.mark.parametrize(
    "transform", ["STFT(x, 3, [1.0, 2.0, 2.0, 1.0])", "STFT<onesided = 0>(x, 2, , 5)"]
)
def test_what_follows_the_spectrum_of_an_open_signal_stays_ours(transform):
    model = parsed(f"(float[n, t, 1] x) => (y) {{ z = {transform} y = Relu(z) }}")
    subject = OpenModel(model, "x:1~2,5~20,1")
    [region] = subject.plan.host_steps
    assert [origin.type for origin in region.origins] == ["STFT"]
    for samples in range(5, 12):
        inputs = {"x": np.random.default_rng(samples).normal(size=(2, samples, 1)).astype("f")}
        assert_matches(subject.run(inputs), model, inputs)


def test_a_network_takes_just_the_sizes_that_its_joins_allow():
    model = feature_pyramid()
    subject, taken = OpenModel(model, "x:1,3,1~40,8"), []
    for height in range(3, 41):
        inputs = {"x": np.random.default_rng(height).normal(size=(1, 3, height, 8)).astype("f")}
        try:
            outputs = subject.run(inputs)
        except ShapeError:
            with pytest.raises(Exception, match="Concat"):
                run_onnxruntime(model, inputs)
        else:
            assert_matches(outputs, model, inputs)
            taken.append(height)
    assert taken[:4] == [7, 8, 15, 16]


def test_sizes_that_do_not_suit_are_named_with_some_that_do(caplog, tmp_path):
    with caplog.at_level(logging.WARNING, "aoe"):
        compiled(feature_pyramid(layers=1), "x:1,3,4~41,8").save(tmp_path / "model.aoem")
    assert "does not suit node" in caplog.text and "x:1,3,40,8" in caplog.text
    model = aoe.load(tmp_path / "model.aoem")
    assert tuple(model.inputs["x"].shape) == (1, 3, 40, 8)
    with pytest.raises(InputError, match=r"\(Concat\) needs .* height is 9\. Make it 8 or 10"):
        model.run({"x": np.zeros((1, 3, 9, 8), "float32")})
    with pytest.raises(InputError, match=r"Input 'x' .* 4~41"):
        model.run({"x": np.zeros((1, 3, 42, 8), "float32")})
    inputs = {"x": np.random.default_rng(0).normal(size=(1, 3, 10, 8)).astype("float32")}
    assert_matches(model.run(inputs), feature_pyramid(layers=1), inputs)


def test_a_size_that_the_model_fixes_is_blamed_on_the_node_that_does():
    model = compiled(parsed("(float[n] x) => (y) { y = Add(x, [1.0, 2.0, 3.0]) }"), "x:2~3")
    with pytest.raises(InputError, match=r"\(Add\) needs .*n is 2\. Make it 3"):
        model.run({"x": np.zeros(2, "float32")})


def test_an_open_size_broadcasts_if_it_does_at_the_top():
    model = parsed("(float[n, 2] x, float[m, 2] bias) => (y) { y = Add(x, bias) }")
    subject = OpenModel(model, "x:1~8,2;bias:-1,2")
    for rows in (1, 5):
        inputs = {"x": np.ones((5, 2), "f"), "bias": np.arange(2 * rows, dtype="f").reshape(-1, 2)}
        assert_matches(subject.run(inputs), model, inputs)


_RESAMPLED = "f = Cast<to = 1>(n) a = Mul(f, 16000.0) b = Div(a, 22050.0) c = Ceil(b)"


@pytest.mark.parametrize("ranges", ["1~-1", "1~100000"])
def test_a_size_is_rounded_as_float32_rounds_it(ranges):
    body = f"n = Shape(x) {_RESAMPLED} end = Cast<to = 7>(c) y = Slice(x, [0], end)"
    subject = OpenModel(model := parsed(f"(float[s] x) => (y) {{ {body} }}"), f"x:{ranges}")
    for length in (441, 90569):  # Exact arithmetic would keep one more of the latter.
        inputs = {"x": np.ones(length, np.float32)}
        assert_matches(subject.run(inputs), model, inputs)


@pytest.mark.parametrize(
    ("body", "largest"),
    [
        ("a = Mul(n, 1000000) y = Cast<to = 6>(a)", 2147),
        ("a = Cast<to = 6>(n) b = Mul(a, a) y = Div(b, a)", 46340),
        ("f = Cast<to = 1>(n) g = Mul(f, 3.75) y = Cast<to = 7>(g)", 2**24 // 15),
    ],
)
def test_a_size_that_its_type_cannot_hold_is_refused_or_computed_in_that_type(body, largest):
    model = parsed(f"(float[s] x) => (y) {{ n = Shape(x) {body} }}")
    within, beyond = ({"x": np.ones(n, np.float32)} for n in (largest, largest + 1))

    assert_matches((unbounded := OpenModel(model, "x:-1")).run(within), model, within)
    with pytest.raises(ShapeError, match=f"Make it {largest},"):
        unbounded.run(beyond)
    assert_matches(OpenModel(model, f"x:1~{largest + 1}").run(beyond), model, beyond)


def test_an_index_into_an_empty_table_reads_nothing():
    model = parsed("(float[n, 4000000] x, int64[1] i) => (y) { y = Gather(x, i) }")
    inputs = {"x": np.ones((0, 4_000_000), np.float32), "i": np.zeros(1, np.int64)}
    with pytest.raises(InputError, match="outside its axis"):
        compiled(model, "x:0~2,4000000").run(inputs)


def test_an_input_in_another_format_stays_open():
    model = feature_pyramid(layers=1)
    subject = OpenModel(model, "x:1,2~20,2~20,3", input_format="NHWC")
    image = np.random.default_rng(0).normal(size=(1, 3, 6, 10)).astype("float32")
    assert_matches(subject.run({"x": image.transpose(0, 2, 3, 1)}), model, {"x": image})


def test_an_invalid_model_is_blamed_as_with_fixed_shapes():
    model = parsed(
        "(float[n, 3] x) => (y) { w = Constant<value = float[2, 1] {1, 2}>() y = MatMul(x, w) }"
    )
    with pytest.raises(InputError, match=r"\(MatMul\) is invalid"):
        compiled(model, "x:1~4,3")
