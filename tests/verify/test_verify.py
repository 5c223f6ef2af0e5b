import json

import numpy as np
import onnx
import pytest
from compiled_files import edit_document
from model_builders import ModelBuilder, save, small_cnn, structured_inputs
from onnx import numpy_helper

import aoe
from aoe.runtime.seeded_inputs import seeded_inputs
from aoe.verify.compare import compare
from aoe.verify.layers import verify_model

WAVE = np.sin(np.arange(500.0))


@pytest.fixture
def verify(cli, tmp_path):
    """Verifies the compiled small CNN against a model."""
    aoe.compile(small_cnn()).save(tmp_path / "m.aoem")

    def run(model, *flags):
        return cli("verify", tmp_path / "m.aoem", "--model", save(model, tmp_path), *flags)

    return run


def test_every_kernel_is_compared_on_two_inputs(verify):
    report = verify(small_cnn(), "--json").json
    assert report["passed"]
    assert report["samples"] == 2
    assert report["compared_kernels"] >= report["kernels"] - 1  # The input's conversion is not.
    assert 0.9999 < report["lowest_cosine"] < 1
    assert "agree" in verify(small_cnn()).stdout


def test_the_users_input_is_used(verify, tmp_path):
    np.savez(tmp_path / "good.npz", **structured_inputs(small_cnn()))
    np.save(tmp_path / "huge.npy", 1e6 * structured_inputs(small_cnn())["x"])
    assert verify(small_cnn(), "--input", tmp_path / "good.npz", "--json").json["samples"] == 1
    assert verify(small_cnn(), "--input", tmp_path / "huge.npy").status == 1


def test_another_models_weights_fail(verify):
    outcome = verify(small_cnn(seed=1), "--json")
    assert outcome.status == 1
    assert "'conv0'" in outcome.stderr
    assert json.loads(outcome.stdout)["passed"] is False


def test_a_gain_is_found_in_the_layer_that_has_it(verify):
    model = small_cnn()
    node = [node for node in model.graph.node if node.op_type == "Conv"][1]
    for tensor in model.graph.initializer:
        if tensor.name in node.input:
            tensor.CopyFrom(
                numpy_helper.from_array(1.1 * numpy_helper.to_array(tensor), tensor.name)
            )
    outcome = verify(model)
    assert outcome.status == 1
    assert f"'{node.name}'" in outcome.stderr
    assert "scale" in outcome.stderr


def test_a_model_with_other_inputs_is_refused(verify):
    outcome = verify(small_cnn("image"))
    assert outcome.status == 2
    assert "['image']" in outcome.stderr


@pytest.mark.parametrize("value", [0, -1, 10**6, 10**400])
def test_a_corrupted_schedule_fails(verify, tmp_path, value):
    def corrupt(document):
        document["schedules"][1] = dict.fromkeys(document["schedules"][1], value)

    edit_document(tmp_path / "m.aoem", corrupt)
    outcome = verify(small_cnn())
    assert outcome.status == 1
    assert "schedule of node 'conv0'" in outcome.stderr


def test_a_legal_schedule_that_was_not_the_one_timed_fails(verify, tmp_path):
    aoe.tune(small_cnn(), jobs=1)
    aoe.compile(small_cnn()).save(tmp_path / "tuned.aoem")
    tuned = {}
    edit_document(tmp_path / "tuned.aoem", tuned.update)
    edit_document(tmp_path / "m.aoem", lambda d: d.update(schedules=tuned["schedules"]))
    outcome = verify(small_cnn())
    assert outcome.status == 1
    assert "not the recorded" in outcome.stderr


def test_sums_beyond_float16_name_their_node():
    b = ModelBuilder()
    x = b.node("MatMul", b.input("x", [4, 64]), b.weight(64, 64), name="fine")
    model = b.model(
        b.node(
            "Tanh", b.node("Softmax", b.node("MatMul", x, b.weight(64, 8, scale=1e4), name="large"))
        )
    )
    failure = verify_model(aoe.compile(model), model).failure
    assert "'large'" in failure
    assert "65504" in failure


@pytest.mark.parametrize("ir_version", [3, onnx.IR_VERSION])
def test_old_and_new_files_with_open_dimensions(ir_version):
    b = ModelBuilder(opset=9)
    model = b.model(b.node("Relu", b.conv(b.input("x", ["batch", 3, 6, 6]), 3, 4)))
    model.ir_version = ir_version
    for weight in model.graph.initializer if ir_version == 3 else ():
        info = onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        model.graph.input.append(info)
    before = model.SerializeToString()
    assert verify_model(aoe.compile(model, input_shape="x:2,3,6,6"), model).passed
    assert model.SerializeToString() == before


def test_indices_span_the_smallest_table_and_masks_have_padding():
    b = ModelBuilder()
    ids, mask = b.input("a", [2, 50], "int32"), b.input("b", [2, 50, 8], "int64")
    wide, narrow = (b.node("Gather", b.weight(n, 8), b.node("Cast", ids, to=7)) for n in (90, 7))
    model = b.model(b.node("Mul", b.node("Add", wide, narrow), b.node("Cast", mask, to=1)))
    compiled = aoe.compile(model)
    inputs = seeded_inputs(compiled.build.plan, seed=0)
    assert set(inputs["a"].ravel()) == set(range(7))
    assert set(inputs["b"].ravel()) == {0, 1}
    assert verify_model(compiled, model).passed


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (WAVE.astype("float16"), WAVE),
        (np.zeros(4), np.zeros(4)),
        (np.float16([0.1] * 4), np.full(4, 0.1)),
        (np.float16(3.14), 3.14),
        (np.float16(1e-9 * WAVE), 1e-9 * WAVE),
        ([0, -65504, -np.inf, np.nan], np.array([0, -3.4e38, -1e9, np.nan])),
        (np.zeros((0, 3)), np.zeros((0, 3))),
        ([WAVE, WAVE[:3]], [WAVE, WAVE[:3]]),
    ],
)
def test_tensors_that_agree(actual, expected):
    assert compare(actual, expected).fault is None


@pytest.mark.parametrize(
    ("actual", "expected", "fault"),
    [
        (1.05 * WAVE, WAVE, "scale"),
        (WAVE + 0.1, WAVE, "scale"),
        (10 + WAVE[::-1], 10 + WAVE, "cosine"),
        (np.zeros(500), WAVE, "cosine"),
        (np.ones(4), np.zeros(4), "scale"),
        ([1, np.nan], np.array([1.0, 2]), "NaN"),
        ([1, 2], np.array([1, np.nan]), "NaN"),
        ([1, np.inf], np.array([1, 1e5]), "65504"),
        ([1, 0], np.array([1, -3.4e38]), "scale"),
        (WAVE[:5], WAVE, "shape"),
        ([WAVE, -WAVE], [WAVE, WAVE], "cosine"),
        (np.array(["a"]), np.array(["b"]), "differ"),
    ],
)
def test_tensors_that_differ(actual, expected, fault):
    assert fault in compare(actual, expected).fault
