import numpy as np
import onnx
import pytest
from importing import parse
from model_builders import run_onnxruntime, save

import aoe
from aoe.errors import InputError

X = np.arange(6, dtype="float32")
VALUES = {"flag": np.array([True]), "shape": np.array([3, 2]), "scale": np.array(0.1, "float32")}
TEXT = "flag=True; shape = [3, 2] ;scale=0.1"


def model():
    return parse("""g (float[6] x, bool[1] flag, int64[n] shape, float scale) => (float[] y) {
        h = If(flag) <then_branch = a () => (float[] p) { p = Mul(x, scale) },
                      else_branch = b () => (float[] q) { q = Neg(x) }>
        y = Reshape(h, shape) }""")


EXPECTED = (X * VALUES["scale"]).reshape(3, 2)


@pytest.mark.parametrize("fixed", [TEXT, VALUES], ids=["text", "arrays"])
def test_they_become_constants(fixed, tmp_path):
    source = model()
    aoe.compile(source, fixed_input=fixed).save(tmp_path / "m.aoem")
    compiled = aoe.load(tmp_path / "m.aoem")
    assert source == model()
    assert list(compiled.inputs) == ["x"]
    assert not compiled.build.plan.host_steps + compiled.build.plan.control_steps
    for inputs in ({"x": X}, {"x": X, **VALUES}):
        np.testing.assert_allclose(compiled.run(inputs)["y"], EXPECTED, atol=1e-3)
    for name, other in {"flag": [False], "shape": [2, 3], "scale": 0.2}.items():
        with pytest.raises(InputError, match=f"'{name}' was fixed at"):
            compiled.run({"x": X, name: np.array(other)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flg=true", "Did you mean 'flag'"),
        ("flag", "NAME=VALUE"),
        ("flag=2", "Give true or false"),
        ("flag=true;flag=false", "twice"),
        ("flag=true,true", r"2 value.s., but its shape is \[1\]"),
        ("shape=1.5", "whole number"),
        ("shape=true", "whole number"),
        (f"shape={2**63}", "whole number from"),
        ("scale=1e39", "a number within"),
        ("scale=nan", "finite number"),
    ],
)
def test_bad_values_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        aoe.compile(model(), fixed_input=text)


def test_input_shape_must_agree():
    assert aoe.compile(model(), fixed_input=TEXT, input_shape="shape:2").outputs["y"].shape == (
        3,
        2,
    )
    with pytest.raises(InputError, match="input_shape gives it"):
        aoe.compile(model(), fixed_input=TEXT, input_shape="shape:3")


def test_the_commands_take_it(cli, tmp_path):
    path, flag, compiled = save(model(), tmp_path), f"--fixed_input={TEXT}", tmp_path / "m.aoem"
    assert cli("tune", "--model", path, flag, "--output", compiled, "--jobs=1").status == 0
    assert cli("verify", compiled, "--model", path).status == 0
    for status, value in enumerate([True, False]):
        np.savez(tmp_path / "in.npz", x=X, flag=[value])
        ran = cli("run", compiled, "--input", tmp_path / "in.npz", "--output", tmp_path / "y.npy")
        assert ran.status == 2 * status
    assert cli("optimize", "-m", path, "-o", tmp_path / "new.onnx", flag).status == 0
    outputs = run_onnxruntime(onnx.load(tmp_path / "new.onnx"), {"x": X})
    np.testing.assert_allclose(outputs["y"], EXPECTED)


def test_a_quantized_model_no_longer_has_it(cli, tmp_path):
    source = parse(
        "g (float[4, 16] x, float scale) => (float[] y) { h = Mul(x, scale) y = MatMul(h, w) }"
    )
    random = np.random.default_rng(0)
    x, w = (random.standard_normal((rows, 16), "float32") for rows in (4, 16))
    source.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    np.savez(tmp_path / "in.npz", x=x)
    files = "-m", save(source, tmp_path), "-o", tmp_path / "q.onnx"
    outcome = cli("quantize", *files, "--calib_data", tmp_path / "in.npz", "--fixed_input=scale=2")
    assert outcome.status == 0, outcome.stderr
    y = run_onnxruntime(onnx.load(tmp_path / "q.onnx"), {"x": x})["y"]
    np.testing.assert_allclose(y, 2 * x @ w, atol=0.5)
