"""`aoe optimize`, as its users meet it."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from importing import parse
from model_builders import (
    SEEDED_MODELS,
    run_onnxruntime,
    save,
    seeded_model,
    small_cnn,
    structured_inputs,
)
from onnx import helper
from paths import ROOT
from rewrite_cases import TOKENS, Builder, erf_gelu, layer_norm, size

from aoe.rewrites import serialization

EXAMPLE = ROOT / "examples" / "rules.py"
RULES = """
from aoe.rewrites.rule import rule

@rule("Flatten")
def harmless(net, node):
    return net.add("Reshape", node.input, shape=[0, -1])

@rule("Relu")
def culprit(net, node):
    return {}

@rule("Softmax")
def bystander(net, node):
    return net.add("Exp", net.add("LogSoftmax", node.input))
"""


@pytest.fixture
def output(tmp_path):
    return tmp_path / "new.onnx"


@pytest.fixture
def optimize(cli, tmp_path, output):
    def run(model, *flags):
        path = model if isinstance(model, Path) else save(model, tmp_path)
        return cli("optimize", "--model", path, "--output", output, *flags)

    return run


def written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def operators(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]


def transformer_tail():
    b = Builder(opset=13)
    return b.model(erf_gelu(b, layer_norm(b, b.input("x", TOKENS))))


@pytest.mark.parametrize(
    ("flags", "opset", "count"), [((), 20, 2), (("--opset", 19), 17, 6), (("--opset", 13), 13, 14)]
)
def test_the_opset_rises_as_far_as_is_needed_and_allowed(optimize, output, flags, opset, count):
    report = optimize(transformer_tail(), "--json", *flags).json
    assert (report["opset_after"], report["nodes_after"]) == (opset, count)
    assert report["checked_inputs"] == 2
    assert onnx.load(output).opset_import[0].version == opset
    onnx.checker.check_model(output, full_check=True)


def test_input_shape_fixes_shapes_and_lets_more_fold(optimize, output):
    b = Builder()
    model = b.model(b.Mul(b.input("x", TOKENS), b.Cast(size(b, "x", 1), to=1)))
    assert "Wrote" in optimize(model, "--input_shape", "x:2,5,8").stdout
    assert operators(output) == ["Mul"]
    [result] = onnx.load(output).graph.output
    assert [axis.dim_value for axis in result.type.tensor_type.shape.dim] == [2, 5, 8]


@pytest.mark.parametrize(
    ("text", "fired"),
    [
        ("GeluONNXFusionPass:off", {"recognise_layer_norm"}),
        ("recognition:off\nrecognise_gelu:on", {"recognise_gelu"}),
        ('{"Switch": {"GraphFusion": {"ALL": "off"}}}', set()),
    ],
)
def test_switches(optimize, tmp_path, text, fired):
    file = written(tmp_path, "switches.cfg", text)
    report = optimize(transformer_tail(), "--json", "--fusion_switch_file", file).json
    assert {name for name in report["changes"] if name.startswith("recognise")} == fired


def test_the_list_shows_switches_and_own_rules(cli, tmp_path):
    file = written(tmp_path, "switches.cfg", "folding:off\nfold_pads:off")
    flags = ("--list_rules", "--rules", EXAMPLE, "--fusion_switch_file", file)
    listed = cli("optimize", *flags, "--json")
    states = {row["rule"]: row["state"] for row in listed.json}
    assert (states["fold_pad"], states["max_to_relu"]) == ("off", "on")
    assert "fold_pads" in listed.stderr
    assert "ConvBatchnormFusionPass" in cli("optimize", *flags).stdout


def test_the_example_rule(optimize, output):
    b = Builder()
    assert optimize(b.model(b.Max(b.input("x", TOKENS), 0.0)), "--rules", EXAMPLE).status == 0
    assert operators(output) == ["Relu"]


@pytest.mark.parametrize("level", ["end", "class", "rule"])
@pytest.mark.parametrize("wrong", ['net.add("Abs", node.input)', 'net.add("Not", node.input)'])
def test_a_wrong_rule_is_named_and_nothing_is_written(optimize, tmp_path, output, level, wrong):
    rules = written(tmp_path, "rules.py", RULES.format(wrong))
    outcome = optimize(small_cnn(batch="n"), "--rules", rules, "--check", level)
    assert outcome.status == 1
    assert "Rule 'culprit' changed the outputs" in outcome.stderr
    assert not output.exists()


def test_finer_levels_see_mistakes_that_cancel(optimize, tmp_path):
    text = (
        "from aoe.rewrites.rule import rule\n"
        "@rule('Sin')\ndef there(net, node): return net.add('Cos', node.input)\n"
        "@rule('Cos')\ndef back(net, node): return node.input\n"
    )
    b = Builder()
    # sin(x) is x, within the tolerance, for so small an x.
    model = b.model(b.Sin(b.Mul(b.input("x", [4]), 1e-4)))
    flags = ("--rules", written(tmp_path, "rules.py", text), "--check")
    assert [optimize(model, *flags, level).status for level in ("end", "class")] == [0, 0]
    assert "Rule 'there'" in optimize(model, *flags, "rule").stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def (", "failed with SyntaxError"),
        ("x = 1", "defines no rule"),
        (RULES.format("1 / 0"), "Rule 'culprit' failed with ZeroDivisionError"),
        (RULES.format("node"), "not a tensor"),
        (RULES.format("net.add('Neg', node.output)"), "reads the output that it replaces"),
        (RULES.format("net.add('Relux', node.input)"), "no operator 'Relux'"),
        (RULES.format("None").replace("culprit", "fold_pad"), "'fold_pad' is taken"),
    ],
)
def test_a_bad_rules_file_is_explained(optimize, tmp_path, text, message):
    outcome = optimize(small_cnn(), "--rules", written(tmp_path, "rules.py", text))
    assert (outcome.status, message in outcome.stderr) == (2, True), outcome.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--opset", 11), "never lowered"),
        (("--opset", 999), "out of range"),
        (("--input_shape", "y:1"), "not an input"),
        (("--rules", "absent.py"), "does not exist"),
        (("--list_rules",), "drop --model"),
        (("--output", "absent/new.onnx"), "Create its folder"),
    ],
)
def test_a_bad_flag_is_explained(optimize, flags, message):
    outcome = optimize(small_cnn(), *flags)
    assert (outcome.status, message in outcome.stderr) == (2, True), outcome.stderr


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: b.Add(x, "nowhere"), "gives 'nowhere'"),
        (lambda b, x: b.Add(x), "is invalid"),
        (lambda b, x: b.Neg(b.Add(x, "t1_0")), "is invalid"),
        (lambda b, x: b.Transpose(x, perm="abc"), "is invalid"),
        (lambda b, x: b.conv(b.Pad(x, [1, 1, 1]), 4, 4), "Rule 'fold_pad' failed"),
        (lambda b, x: b.RandomNormalLike(b.Identity(x)), "draws random numbers"),
        (lambda b, x: b.Secret(x, domain="custom"), "--check none"),
    ],
)
def test_a_bad_model_is_explained(optimize, output, build, message):
    b = Builder()
    outcome = optimize(b.model(build(b, b.input("x", TOKENS))))
    assert (outcome.status, message in outcome.stderr) == (2, True), outcome.stderr
    assert not output.exists()


def test_a_classifier_that_gives_maps_keeps_them(optimize, output):
    text = """g (float[2, 2] x) => (seq(map(int64, float[])) y) {
        same = Identity(x)
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(same) }"""
    model = parse(text, '"": 18, "ai.onnx.ml": 3')
    assert optimize(model).status == 0
    assert operators(output) == ["ZipMap"]
    assert onnx.load(output).graph.output == model.graph.output


def test_a_model_that_refuses_the_example_sizes_is_checked_on_others(optimize):
    text = """g (float[N, 1, T] x) => (float[] y) <int64[3] shape = {1, 1, 400}> {
        weights = ConstantOfShape<value = float[1] {0.5}>(shape)
        y = Conv(x, weights) }"""
    assert "agree in ONNX Runtime on 2 input(s)" in optimize(parse(text)).stdout


NUDGE = """
import numpy
from aoe.rewrites.rule import rule

@rule("Neg")
def nudge(net, node):
    return net.add("Mul", node.input, net.constant(numpy.array(-1.002, "float32")))
"""


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("h = Cast<to = 10>(x)  t = Cast<to = 1>(h)", 0),
        ("h = Gather(half, index)  g = Cast<to = 1>(h)  t = Mul(x, g)", 0),
        ("w = Cast<to = 1>(half)  t = Mul(x, w)", 1),
        ("unread = Cast<to = 10>(x)  t = Abs(x)", 1),
    ],
)
def test_an_output_that_is_computed_in_float16_has_its_tolerance(optimize, tmp_path, body, status):
    head = "g (float[2] x, int64[2] index) => (float[2] y) <float16[2] half = {15360, 16384}>"
    model = parse(f"{head} {{ {body}  y = Neg(t) }}")
    outcome = optimize(model, "--rules", written(tmp_path, "rules.py", NUDGE), "--json")
    assert outcome.status == status
    assert "nudge" in (outcome.stderr if status else outcome.stdout)


def test_a_quantized_model_goes_without_a_rule_that_turns_its_roundings(optimize, output):
    # The scale is so fine that the last bits of the norm decide the steps.
    b = Builder(opset=17)
    norm = layer_norm(b, b.input("x", TOKENS))
    model = b.model(norm)
    tail = parse(f"""g () => (float[] y) <float scale = {{1e-7}}, int8 zero = {{0}},
        float period = {{1e-5}}> {{
        rest = Mod<fmod = 1>("{model.graph.output[0].name}", period)
        codes = QuantizeLinear(rest, scale, zero)
        y = DequantizeLinear(codes, scale, zero) }}""").graph
    model.graph.node.extend(tail.node)
    model.graph.initializer.extend(tail.initializer)
    model.graph.output[0].name = "y"
    outcome = optimize(model)
    assert outcome.status == 0
    assert "Rule 'recognise_layer_norm' is left out" in outcome.stderr
    assert "LayerNormalization" not in operators(output)


def test_an_operator_of_another_domain_is_left_alone(optimize, output):
    b = Builder()
    model = b.model(b.Identity(b.Identity(b.input("x", TOKENS), domain="custom")))
    assert optimize(model, "--check", "none").status == 0
    assert [node.domain for node in onnx.load(output).graph.node] == ["custom"]


def test_functions_are_inlined(optimize, output):
    b = Builder()
    model = b.model(b.Turn(b.Turn(b.input("x", TOKENS), domain="own"), domain="own"))
    body = [helper.make_node("Transpose", ["a"], ["b"])]
    opsets = [helper.make_opsetid("", 17)]
    model.functions.append(helper.make_function("own", "Turn", ["a"], ["b"], body, opsets))
    assert optimize(model).status == 0
    assert operators(output) == ["Identity"]


def test_external_data_stays_external_even_in_place(cli, optimize, tmp_path, output):
    model, path = small_cnn(), tmp_path / "old.onnx"
    feeds = structured_inputs(model)
    [wanted] = run_onnxruntime(model, feeds).values()
    onnx.save(model, path, save_as_external_data=True, location="old.data", size_threshold=0)
    assert "holds the weights" in optimize(path, "--output", tmp_path / "old.data").stderr
    assert optimize(path).status == 0
    (tmp_path / "old.data").unlink()
    assert "which is missing" in optimize(path).stderr
    assert optimize(output).status == 0
    assert output.stat().st_size < (tmp_path / "new.onnx.data").stat().st_size
    np.testing.assert_allclose(*run_onnxruntime(output, feeds).values(), wanted, 1e-4)


def test_weights_too_large_for_one_file_go_beside_it(optimize, tmp_path, monkeypatch):
    monkeypatch.setattr(serialization, "MAX_EMBEDDED_BYTES", 1000)
    assert optimize(small_cnn()).status == 0
    assert (tmp_path / "new.onnx.data").stat().st_size > 2 * 16 * 16 * 9 * 4


@pytest.mark.acceptance
@pytest.mark.parametrize("name", SEEDED_MODELS)
def test_no_more_nodes_are_left_than_by_onnxslim(optimize, tmp_path, output, name):
    import onnxslim

    path = seeded_model(name, tmp_path)
    report = optimize(path, "--json").json
    old, new = onnx.load(path), onnx.load(output)
    assert (new.graph.input, new.graph.output) == (old.graph.input, old.graph.output)
    onnx.checker.check_model(output, full_check=True)
    for sizes in ({"batch": 1, "sequence": 24}, {"batch": 2, "sequence": 9}):
        shapes = {
            info.name: [
                sizes.get(d.dim_param, d.dim_value) for d in info.type.tensor_type.shape.dim
            ]
            for info in old.graph.input
        }
        feeds = structured_inputs(old, shapes=shapes)
        [wanted], [got] = (run_onnxruntime(each, feeds).values() for each in (path, output))
        np.testing.assert_allclose(got, wanted, 0, 1e-4 * np.abs(wanted).max(), strict=True)
    slim = len(onnxslim.slim(old).graph.node)
    print(name, report["nodes_before"], slim, len(new.graph.node), report["opset_after"])
    assert len(new.graph.node) <= slim
