"""Custom operators in models: finding them, tuning them, and their mistakes."""

import io
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from model_builders import ModelBuilder, one_node, save
from paths import DATA, ROOT
from services import Fleet

import aoe
from aoe import dsl

EXAMPLES = ROOT / "examples" / "operators"
VARIABLE = "ASCEND_CUSTOM_OPP_PATH"
SCALE = """from aoe import dsl

FACTOR = 2.0


@dsl.operator("test", "Scale")
def scale(x):
    return x * FACTOR
"""


def vocoder():
    """Return a model of MatMul, Snake and a residual Add, and the same in numpy."""
    b = ModelBuilder()
    w, alpha = b.random.normal(0, 0.15, (48, 48)), b.random.uniform(0.5, 2, 48)
    x = b.input("x", [200, 48])
    product = b.node("MatMul", x, b.constant(w, "f4"), name="project")
    operands = product, b.constant(alpha, "f4")
    snake = b.node("Snake", *operands, name="snake", domain="com.example", epsilon=0.25)
    model = b.model(b.node("Add", snake, x, name="residual"))
    return model, lambda x: x + x @ w + np.sin(alpha * (x @ w)) ** 2 / (alpha + 0.25)


def around(op_type, domain="test", outputs=1, **attributes):
    b = ModelBuilder()
    x = b.input("x", [8, 40])
    made = b.node(op_type, x, name="mine", domain=domain, outputs=outputs, **attributes)
    return b.model(*([made] if outputs == 1 else made))


def run(model, x, **options):
    return list(aoe.compile(model, **options).run({"x": x}).values())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (operators := tmp_path / "operators").mkdir()
    monkeypatch.setenv(VARIABLE, str(operators))
    return operators


@pytest.fixture
def x():
    return np.arange(320, dtype="f4").reshape(8, 40) / 8


def test_the_example_tunes_fuses_verifies_and_runs_without_its_code(tmp_path, monkeypatch, cli):
    assert len((EXAMPLES / "snake.py").read_text().splitlines()) < 20
    model, reference = vocoder()
    path, compiled = save(model, tmp_path), tmp_path / "vocoder.aoem"
    assert [op["type"] for op in cli("inspect", path, "--json").json["host_operators"]] == ["Snake"]
    refused = cli("compile", "--model", path, "--output", compiled)
    assert refused.status == 2 and VARIABLE in refused.stderr

    monkeypatch.setenv(VARIABLE, str(EXAMPLES))
    assert cli("inspect", path, "--json").json["host_operators"] == []
    [report] = cli("tune", "--model", path, "--jobs", 2, "--json").json["models"]
    assert report["tuned_us"] < report["default_us"]
    summary = cli("compile", "--model", path, "--output", compiled, "--json").json
    assert summary["bank"]["misses"] == 0 and summary["latency_us"] == report["tuned_us"]
    assert cli("verify", compiled, "--model", path, "--json").json["passed"]

    monkeypatch.delenv(VARIABLE)
    loaded = aoe.load(compiled)
    nodes = [[origin.name for origin in kernel.origins] for kernel in loaded.build.plan.kernels]
    assert ["project", "snake", "residual"] in nodes
    x = np.random.default_rng(1).normal(size=(200, 48)).astype("f4")
    np.testing.assert_allclose(*loaded.run({"x": x}).values(), reference(x), 1e-2, 1e-2)
    assert VARIABLE in cli("verify", compiled, "--model", path).stderr


def test_a_hand_written_kernel_is_an_operator_too(tmp_path, monkeypatch, cli):
    monkeypatch.setenv(VARIABLE, str(EXAMPLES / "tiled_matmul.py"))
    b = ModelBuilder()
    w = b.random.normal(0, 0.1, (150, 90))
    operands = b.node("Abs", b.input("x", [140, 150])), b.constant(w, "f4")
    path = save(
        b.model(b.node("Neg", b.node("MatMulRelu", *operands, domain="com.example"))), tmp_path
    )
    report = aoe.tune(path, Fop_format=True, jobs=2, output=str(tmp_path / "m.aoem"))
    [own] = [each for each in report.operators if each.type == "MatMulRelu"]
    assert own.source == "searched" and own.tuned_us < own.default_us
    assert report.bound_us < report.tuned_us
    assert cli("verify", report.output, "--model", path, "--json").json["passed"]

    monkeypatch.delenv(VARIABLE)
    assert cli("bank", "verify").status == 0
    assert str(EXAMPLES) not in (exported := cli("bank", "export").stdout) and "m0" in exported
    assert cli("profile", report.output, "--json").json["timing"] == "simulated"
    x = b.random.normal(size=(140, 150)).astype("f4")
    [actual] = aoe.load(report.output).run({"x": x}).values()
    np.testing.assert_allclose(actual, -np.maximum(abs(x) @ w, 0), 1e-2, 1e-2)


def test_a_stored_hand_written_kernel_still_runs():
    model = aoe.load(DATA / "handwritten_v1.aoem")
    a, b = (np.random.default_rng(n).integers(-3, 4, s) for n, s in enumerate([(20, 70), (70, 40)]))
    actual = model.run({"a": a.astype("f2"), "b": b.astype("f2")})["c"]
    np.testing.assert_array_equal(actual, np.maximum(a @ b, 0))


@pytest.mark.acceptance
def test_the_service_uses_its_own_operators_and_no_uploaded_one(folder, monkeypatch, tmp_path):
    monkeypatch.setenv(VARIABLE, f"{EXAMPLES}:{folder}")
    b = ModelBuilder()
    x, w = b.input("x", [64, 48]), b.random.normal(0, 0.1, (48, 32))
    product = b.node("MatMulRelu", x, b.constant(w, "f4"), domain="com.example")
    model = b.model(b.node("Snake", product, b.constant([2], "f4"), domain="com.example"))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("model.onnx", around("Scale").SerializeToString())
        files.writestr("scale.py", SCALE)

    with Fleet(tmp_path) as fleet:
        service = fleet.serve()
        monkeypatch.delenv(VARIABLE)
        service.client.download(service.succeed(service.client.submit(model)), tmp_path / "m.aoem")
        uploaded = service.upload(archive.getvalue(), "model.zip")

        def compilation():
            job = service.http.post("/v1/compilations", json={"model": uploaded}).json()
            return service.client.wait(job["id"]).error if "id" in job else json.dumps(job)

        assert "no implementation" in compilation()
        (folder / "scale.py").write_text(SCALE.replace("FACTOR\n", "missing\n"))
        assert "scale.py:8: NameError" in compilation()
        (folder / "scale.py").write_text(SCALE)
        assert compilation() is None

    compiled, x = aoe.load(tmp_path / "m.aoem"), b.random.normal(size=(64, 48))
    y = np.maximum(x @ w, 0)
    assert compiled.bank_misses == 0
    np.testing.assert_allclose(
        *compiled.run({"x": x}).values(), y + np.sin(2 * y) ** 2 / 2, 0, 1e-2
    )


def test_an_edit_makes_the_old_records_miss(folder, x):
    def misses(source):
        (folder / "scale.py").write_text(source)
        return aoe.compile(around("Scale")).bank_misses

    assert misses(SCALE) == 1
    aoe.tune(around("Scale"))
    assert misses(SCALE) == 0
    assert misses("# A comment.\n" + SCALE + "\n\ndef unrelated():\n    pass\n") == 0
    assert misses(SCALE.replace("x * FACTOR", "x * FACTOR + 1")) == 1
    assert misses(SCALE.replace("x * FACTOR", "x * 5.0")) == 1
    assert misses(SCALE.replace("2.0", "3.0")) == 1
    np.testing.assert_array_equal(run(around("Scale"), x), [3 * x])


@pytest.mark.parametrize(
    "source",
    [
        SCALE.replace("2.0", "{'by': (2.0,)}").replace("* FACTOR", "* FACTOR['by'][0]"),
        SCALE.replace("FACTOR = 2.0", "") + "FACTOR = 2.0",
        SCALE + "def by(n):\n    return lambda x: x * n\ndsl.operator('test', 'Scale')(by(2.0))",
    ],
)
def test_an_edit_to_a_table_or_a_later_or_enclosed_number_is_seen(folder, source):
    (folder / "scale.py").write_text(source)
    aoe.tune(around("Scale"))
    assert aoe.compile(around("Scale")).bank_misses == 0
    (folder / "scale.py").write_text(source.replace("2.0", "3.0"))
    assert aoe.compile(around("Scale")).bank_misses == 1


def test_earlier_places_come_first_and_files_may_be_saved_any_way(tmp_path, monkeypatch, caplog, x):
    for name, factor in (("first", "4.0"), ("second", "2.0")):
        (tmp_path / name).mkdir()
        text = SCALE.replace("2.0", factor).replace("\n", "\r\n")
        (tmp_path / name / "Scale.PY").write_text(text, "utf-8-sig", newline="")
    monkeypatch.setenv(VARIABLE, f"{tmp_path}/absent::{tmp_path}/first: {tmp_path}/second/:")
    np.testing.assert_array_equal(run(around("Scale"), x), [4 * x])
    assert "absent, which cannot be read" in caplog.text


def test_two_definitions_in_one_folder_are_refused(folder):
    (folder / "a.py").write_text(SCALE)
    (folder / "b.py").write_text(SCALE.replace("2.0", "3.0"))
    with pytest.raises(aoe.InputError, match=r"a\.py and .*b\.py both define test::Scale"):
        aoe.compile(around("Scale"))


def test_code_beside_a_model_is_not_run(tmp_path, monkeypatch):
    (tmp_path / "scale.py").write_text(SCALE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(VARIABLE, ":")
    with pytest.raises(aoe.InputError, match="no implementation"):
        aoe.compile(save(around("Scale"), tmp_path))


def test_an_installed_package_gives_operators(tmp_path):
    (tmp_path / "my_operators.py").write_text(SCALE)
    (info := tmp_path / "my_operators-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-operators\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[aoe.operators]\nmine = my_operators\n")
    command = [sys.executable, "-m", "aoe", "inspect", save(around("Scale"), tmp_path), "--json"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    printed = subprocess.run(command, env=variables, capture_output=True, check=True).stdout
    assert json.loads(printed)["host_operators"] == []


def test_attributes_omitted_inputs_and_several_outputs(x):
    @dsl.operator("test", "Halves")
    def halves(x, absent=None, *, mode, axes, table):
        assert (absent, mode, axes) == (None, "split", [1, 0])
        return x[:4].transpose(axes), x[4:] + dsl.constant(table, x.dtype)

    table = onnx.numpy_helper.from_array(np.arange(40, dtype="f4"))
    model = around("Halves", outputs=2, mode="split", axes=[1, 0], table=table)
    model.graph.node[0].input.append("")
    first, second = run(model, x)
    np.testing.assert_array_equal(first, x[:4].T)
    np.testing.assert_array_equal(second, x[4:] + np.arange(40))


def test_a_standard_operator_of_the_host_can_be_brought_onto_the_chip(folder, cli):
    path = save(one_node("Det", [50, 2, 2]), folder)
    assert cli("inspect", path, "--json").json["host_operators"]
    (folder / "det.py").write_text(
        "from aoe import dsl\n@dsl.operator('', 'Det')\ndef det(m):\n"
        "    print('Not in the JSON:', m)\n"
        "    return m[:, 0, 0] * m[:, 1, 1] - m[:, 0, 1] * m[:, 1, 0]"
    )
    assert not cli("inspect", path, "--json").json["host_operators"]
    x = np.random.default_rng(0).integers(-9, 9, (50, 2, 2)).astype("f4")
    np.testing.assert_allclose(
        *aoe.compile(path).run({"x0": x}).values(), np.linalg.det(x), 0, 1e-4
    )


@pytest.mark.parametrize(("reference", "passes"), [(None, True), ("2 * x", True), ("-x", False)])
def test_verify_uses_the_reference_or_else_the_definition(folder, cli, reference, passes):
    given = f'"Scale", reference=lambda x: {reference}' if reference else '"Scale"'
    (folder / "scale.py").write_text(SCALE.replace('"Scale"', given))
    b = ModelBuilder()
    x = b.node("Tanh", b.input("x", [8, 40]))
    twice = b.node("Scale", b.node("Scale", x, domain="test"), domain="test")
    scaled = b.node("Scale", b.node("MatMul", twice, b.weight(40, 40)), domain="test")
    path = save(b.model(b.node("Add", scaled, x)), folder)
    aoe.compile(path).save(folder / "m.aoem")
    verdict = json.loads(cli("verify", folder / "m.aoem", "--model", path, "--json").stdout)
    assert verdict["passed"] is passes and verdict["custom_operators"] == ["test::Scale"]


def scaled_inside(kind, *, is_decided=True):
    """Build a model with Scale in an If's branch, or in each of a Loop's three iterations."""

    def body(nodes, inputs, outputs):
        types = {"iteration": (7, []), "go": (9, []), "on": (9, [])}
        ends = (
            [helper.make_tensor_value_info(n, *types.get(n, (1, [8, 40]))) for n in names]
            for names in (inputs, outputs)
        )
        return helper.make_graph(nodes, "body", *ends)

    b, helper = ModelBuilder(), onnx.helper
    b.opsets["test"] = 1
    x = b.node("Abs", b.input("x", [8, 40]))
    condition = b.constant(True) if is_decided else b.input("condition", [], "bool")
    scale = helper.make_node("Scale", [x if kind == "If" else "old"], ["new"], domain="test")
    if kind == "If":
        other = body([helper.make_node("Neg", [x], ["other"])], [], ["other"])
        y = b.node("If", condition, then_branch=body([scale], [], ["new"]), else_branch=other)
    else:
        nodes = [scale, helper.make_node("Identity", ["go"], ["on"])]
        iteration = body(nodes, ["iteration", "go", "old"], ["on", "new"])
        y = b.node("Loop", b.constant(3, "i8"), condition, x, body=iteration)
    return b.model(b.node("Neg", y))


@pytest.mark.parametrize(("kind", "factor"), [("If", -2), ("Loop", -8)])
def test_an_operator_inside_a_subgraph(folder, cli, x, kind, factor):
    (folder / "scale.py").write_text(SCALE)
    path = save(scaled_inside(kind), folder)
    np.testing.assert_array_equal(run(path, x), [factor * x])
    aoe.compile(path).save(folder / "m.aoem")
    verify = "verify", folder / "m.aoem", "--model", path
    assert "ONNX Runtime (numpy for test::Scale)" in cli(*verify).stdout
    assert cli("optimize", "--model", path, "--output", folder / "o.onnx").status == 0
    if kind == "If":
        assert not aoe.compile(scaled_inside(kind, is_decided=False)).build.plan.host_steps
    else:
        with pytest.raises(aoe.InputError, match="condition is not known until the model runs"):
            aoe.compile(scaled_inside(kind, is_decided=False))
    (folder / "scale.py").write_text(SCALE.replace("2.0", "3.0"))
    assert cli(*verify).status == 1


@pytest.mark.parametrize("external", [False, True])
def test_optimize_checks_a_model_with_a_custom_operator(folder, cli, external):
    b = ModelBuilder()
    x = b.batch_norm(b.conv(b.input("x", ["n", 8, 5, 5]), 8, 32), 32)
    model, path = b.model(b.node("Scale", x, domain="test")), folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=external)
    words = "optimize", "--model", path, "--output", folder / "out.onnx"
    assert VARIABLE in cli(*words).stderr
    (folder / "scale.py").write_text(SCALE)
    assert "agree in ONNX Runtime (numpy for test::Scale) on 2" in cli(*words).stdout
    assert [node.op_type for node in onnx.load(folder / "out.onnx").graph.node] == ["Conv", "Scale"]
    (folder / "scale.py").write_text(SCALE.replace("FACTOR\n", "missing\n"))
    outcome = cli(*words)
    assert outcome.status == 2 and "scale.py:8: NameError" in outcome.stderr
    assert "ONNX Runtime" not in outcome.stderr


@pytest.mark.parametrize("command", ["tune", "compile"])
@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("x * FACTOR", "x * (1 // 0)", 8, "ZeroDivisionError: integer division"),
        ("x * FACTOR", "x + x.transpose()", 8, "[8, 40] and [40, 8] do not broadcast"),
        ("x * FACTOR", "x * __import__('json').loads('{')", 8, "JSONDecodeError"),
        ("return x * FACTOR", "raise SystemExit(0)", 8, "SystemExit"),
        ("x * FACTOR", "None", 6, "it gives None"),
        ("scale(x)", "scale(x, *, size)", 6, "missing a required"),
        ("x * FACTOR", "x *", 8, "SyntaxError"),
        ("2.0", "undefined", 3, "NameError"),
    ],
)
def test_a_mistake_is_one_line_with_its_place(folder, cli, command, old, new, line, cause):
    (file := folder / "scale.py").write_text(SCALE.replace(old, new))
    outcome = cli(command, "--model", save(around("Scale"), folder), "--output", folder / "m")
    [message] = outcome.stderr.splitlines()
    assert outcome.status == 2 and f"{file}:{line}: " in message and cause in message


def test_quantize_calibrates_through_a_custom_operator(folder, cli):
    b = ModelBuilder()
    first, second = b.random.normal(0, 0.2, (2, 40, 40))
    product = b.node("MatMul", b.input("x", [8, 40]), b.constant(first, "f4"))
    y = b.node("MatMul", b.node("Scale", product, domain="test"), b.constant(second, "f4"))
    (data := folder / "data").mkdir()
    np.save(data / "x.npy", x := b.random.normal(size=(24, 40)).astype("f4"))
    output = folder / "int8.onnx"
    words = "quantize", "-m", save(b.model(y), folder), "-o", output, "--calib_data", data
    refused = cli(*words)
    assert refused.status == 2 and VARIABLE in refused.stderr
    (folder / "scale.py").write_text(SCALE)
    assert cli(*words).status == 0
    assert [node.op_type for node in onnx.load(output).graph.node].count("QuantizeLinear") >= 2
    np.testing.assert_allclose(*run(output, x[:8]), 2 * x[:8] @ first @ second, 0, 0.25)


def test_outputs_must_be_those_of_the_node(folder):
    (folder / "scale.py").write_text(SCALE)
    with pytest.raises(aoe.InputError, match=r"gives 1 output\(s\), and the node has 2"):
        aoe.compile(around("Scale", outputs=2))
    model = around("Scale")
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT32
    with pytest.raises(aoe.InputError, match=r"gives float32, and the model says .* int32"):
        aoe.compile(model)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("snake", []),
        ("tiled_matmul", ["--no_search"]),
        pytest.param("tiled_matmul", [], marks=pytest.mark.acceptance),
    ],
)
def test_the_examples_pass_op_test(cli, name, flags):
    words = "op", "test", EXAMPLES / f"{name}.py", "--cases", EXAMPLES / f"{name}.json", "--json"
    report = cli(*words, *flags).json
    assert report["passed"] and report["timing"] == "simulated"
    assert all(0 < case["tuned_us"] <= case["default_us"] for case in report["cases"])
    assert all(case["max_abs_error"] < 0.05 for case in report["cases"])


def test_op_test_compares_int64_exactly(folder, cli):
    (file := folder / "scale.py").write_text(SCALE + "def reference(x): return 2 * x + 1")
    case = {"inputs": [{"shape": [4], "dtype": "int64", "range": [2**60, 2**61]}]}
    (cases := folder / "cases.json").write_text(json.dumps([case]))
    outcome = cli("op", "test", file, "--reference", file, "--cases", cases, "--no_search")
    assert outcome.status == 1 and "4 of 4 elements" in outcome.stdout


def test_op_test_reports_each_failure_and_goes_on(folder, cli):
    (folder / "scale.py").write_text(SCALE)
    (folder / "_right.py").write_text("def reference(x): return 2 * abs(x)")
    inputs = [
        {"shape": [4, 9], "dtype": "int8", "range": [-3, -1]},
        {"shape": [4], "dtype": "bool"},
        {"Shape": [50], "dtype": " FP16", "range": [0, 4]},
    ]
    (cases := folder / "cases.json").write_text(json.dumps([{"inputs": [x]} for x in inputs]))
    words = "op", "test", "test::Scale", "--cases", cases, "--no_search"
    assert "has no reference" in cli(*words).stderr
    outcome = cli(*words, "--reference", folder / "_right.py")
    assert outcome.status == 1 and "1 of 3 case(s) passed. Times are simulated" in outcome.stdout
    assert "Case 1: 36 of 36 elements of output 0 differ" in outcome.stdout
    assert "scale.py:8: mul takes numbers, not bool" in outcome.stdout
    assert cli("bank", "export").stdout == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}", "holds no list of cases"),
        ("[3]", "case 1: it is not a JSON object"),
        ('[{"input": []}]', "Did you mean 'inputs'"),
        ('[{"inputs": [{"shape": [4]}]}]', "input 1: The key 'dtype' is missing"),
        ('[{"inputs": [{"shape": [-1], "dtype": "int8"}]}]', "Bad shape"),
        ('[{"inputs": [{"shape": [4], "dtype": "int4"}]}]', "no type 'int4'"),
        ('[{"inputs": [{"shape": [4], "dtype": "int8", "range": [0, 300]}]}]', "beyond int8"),
        ('[{"inputs": [{"shape": [99999, 99999], "dtype": "int8"}]}]', "over 67,108,864"),
    ],
)
def test_bad_cases_are_refused(tmp_path, cli, text, message):
    (cases := tmp_path / "cases.json").write_text(text)
    outcome = cli("op", "test", EXAMPLES / "snake.py", "--cases", cases)
    assert outcome.status == 2 and message in outcome.stderr
