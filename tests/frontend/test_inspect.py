import shlex

import onnx
import pytest
from importing import parse
from model_builders import ModelBuilder, one_node, save, small_cnn
from onnx import numpy_helper


def test_it_lists_inputs_and_weights(cli, tmp_path):
    model = small_cnn("input:0", batch="N")
    path = save(model, tmp_path)
    found = cli("inspect", path, "--json").json
    assert found["inputs"] == [
        {"name": "input:0", "dtype": "float32", "shape": ["N", 3, 16, 16], "unfixed": True}
    ]
    weights = sum(numpy_helper.to_array(tensor).nbytes for tensor in model.graph.initializer)
    assert (found["weight_bytes"], found["host_operators"]) == (weights, [])
    text = cli("inspect", path).stdout
    assert "[N, 3, 16, 16]" in text
    assert found["tune_command"] in text


def test_its_command_tunes_a_model_whose_weights_are_absent(cli, tmp_path):
    path = tmp_path / "it's $HOME; here.onnx"
    onnx.save(small_cnn("a b", batch="N"), path, save_as_external_data=True, location="w.bin")
    (tmp_path / "w.bin").unlink()
    found = cli("inspect", path, "--json").json
    assert found["absent_files"] == [str(tmp_path / "w.bin")]
    program, *words = shlex.split(found["tune_command"])
    assert program == "aoe"
    assert cli(*words, "--json").json["models"][0]["tasks"]["run"] > 0


def test_it_lists_host_operators_as_plain_text(cli, tmp_path):
    b = ModelBuilder()
    x = b.node("Foo", b.on_host(b.input("x", [4])), domain="my", name="[red]\x1b[2J")
    path = save(b.model(x), tmp_path)
    found = cli("inspect", path, "--json").json["host_operators"]
    assert [(op["type"], op["domain"], op["runnable"]) for op in found] == [
        ("Mod", "ai.onnx", True),
        ("Foo", "my", False),
    ]
    assert "[red]\\x1b[2J" in cli("inspect", path).stdout


def test_a_wrong_guess_is_reported_and_can_be_corrected(cli, tmp_path):
    path = save(one_node("MatMul", ["N", "K"], [70_000, 2]), tmp_path)
    guessed = cli("inspect", path)
    assert guessed.status == 0
    assert "cannot be multiplied" in guessed.stdout
    found = cli("inspect", path, "--input_shape=x0:3,70000", "--json").json
    assert (found["problem"], found["guessed_shapes"]) == (None, {})
    assert found["tune_command"].endswith("--input_shape=x0:3,70000")
    assert cli("inspect", path, "--input_shape=x0:3,6").status == 2


def test_a_missing_model_is_bad_input(cli, tmp_path):
    outcome = cli("inspect", tmp_path / "absent.onnx", "--json")
    assert (outcome.status, outcome.stdout) == (2, "")
    assert "does not exist" in outcome.stderr


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        (
            (
                "g (float[?, 8] x, float[2, ?, 8] state) => (float[] y) <int64[1] first = {0}> {"
                "h = Unsqueeze(x, first)  y = Concat<axis = 0>(h, state) }"
            ),
            {"x": [1, 8], "state": [2, 1, 8]},
        ),
        (
            (
                "g (float[batch, bands, frames] x, float[4, 80, 2] w, float[150] positions)"
                "=> (float[] y) { h = Conv<strides = [2]>(x, w)  y = Add(h, positions) }"
            ),
            {"x": [1, 80, 300]},
        ),
        (
            (
                "g (float[1, 1, n] x, float[1, 1, 200] w, bool c) => (float[] y) { y = If(c) <"
                "then_branch = a () => (float[] p) { p = Conv(x, w) },"
                "else_branch = b () => (float[] q) { q = Neg(x) }> }"
            ),
            {"x": [1, 1, 200]},
        ),
    ],
    ids=["state", "stride", "branch"],
)
def test_example_sizes_suit_the_nodes_that_tie_them(cli, tmp_path, text, shapes):
    found = cli("inspect", save(parse(text), tmp_path), "--json").json
    assert (found["guessed_shapes"], found["problem"]) == (shapes, None)
    assert found["invalid_branches"] == []


def test_it_suggests_fixing_the_inputs_that_decide_something_alone(cli, tmp_path):
    model = parse("""g (float[64] x, int64 rate, int64[2] shape, float limit) => (float[] y)
        <int64 usual = {16000}> {
        is_usual = Equal(rate, usual)  top = ReduceMax<keepdims = 0>(x)  over = Less(limit, top)
        [pick] h = If(is_usual) <then_branch = a () => (float[] p) { p = Neg(x) },
                                 else_branch = b () => (float[] q) { q = Abs(x) }>
        k = If(over) <then_branch = a () => (float[] p) { p = Neg(h) },
                      else_branch = b () => (float[] q) { q = Abs(h) }>
        [fold] y = Reshape(k, shape) }""")
    path = save(model, tmp_path)
    assert cli("inspect", path, "--json").json["deciding_inputs"] == [
        {"name": "rate", "decides": "the branch of 'pick' (If)", "values": [16000]},
        {"name": "shape", "decides": "a shape in 'fold' (Reshape)", "values": []},
    ]
    assert "--fixed_input='rate=16000;shape=...'" in cli("inspect", path).stdout
    found = cli("inspect", path, "--fixed_input=rate=8000;shape=8,8", "--json").json
    assert (found["deciding_inputs"], found["host_operators"]) == ([], [])
    assert found["tune_command"].endswith("--fixed_input='rate=8000;shape=8,8'")
