"""Each of AOE's 29 options has an effect and refuses a bad value, however it is given."""

import json
import os

import numpy as np
import pytest
from fronts import Http
from model_builders import (
    ModelBuilder,
    convolutions,
    cramped_chip,
    one_node,
    residual_network,
    run_onnxruntime,
    save,
    small_cnn,
    structured_inputs,
)

import aoe
from aoe.artifact.recipe import this_host

RELU = one_node("Relu", [1, 16])
PROTOTXT = (
    'input: "x" input_shape { dim: 1 dim: 8 } layer { name: "f" type: "%s" bottom: "x" top: "y" }'
)


def error_of(compiled, model, inputs=None):
    """The largest, as a share of the largest value."""
    inputs = inputs or structured_inputs(model)
    [expected], [actual] = run_onnxruntime(model, inputs).values(), compiled.run(inputs).values()
    return np.abs(actual - expected).max() / np.abs(expected).max()


def open_convolution(*shape):
    b = ModelBuilder()
    return b.model(b.node("Relu", b.conv(b.input("x", shape), 3, 16, name="conv"), name="relu"))


def perceptron():
    b = ModelBuilder()
    hidden = b.node("MatMul", b.input("x", [64, 96]), b.weight(96, 128, scale=0.1), name="fc1")
    return b.model(
        b.node("MatMul", b.node("Tanh", hidden, name="tanh"), b.weight(128, 32), name="fc2")
    )


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({"input_shape": "x:2,3,9,7"}, [(2, 3, 9, 7)]),
        ({"input_shape": "x:[1~2,3,4~9,7]"}, [(2, 3, 9, 7)]),
        ({"input_shape": "x:1\N{FULLWIDTH TILDE}2\N{FULLWIDTH COMMA}3,9,7"}, [(2, 3, 9, 7)]),
        ({"input_shape": "x:-1,3,8,8", "dynamic_batch_size": "4,1,"}, [(1, 3, 8, 8), (4, 3, 8, 8)]),
        (
            {"input_shape": "x:1,3,-1,-1", "dynamic_image_size": "8,6;6,8"},
            [(1, 3, 6, 8), (1, 3, 8, 6)],
        ),
        (
            {"input_shape": "x:-1,3,48,-1", "dynamic_dims": "1,8;1,16;2,8;2,16"},
            [(1, 3, 48, 8), (1, 3, 48, 16), (2, 3, 48, 8), (2, 3, 48, 16)],
        ),
    ],
    ids=[
        "input_shape",
        "a range",
        "full width",
        "dynamic_batch_size",
        "dynamic_image_size",
        "dynamic_dims",
    ],
)
def test_each_shape_is_tuned_compiled_and_picked_by_its_input(front, options, shapes):
    model = open_convolution("N", 3, "H", "W")
    [report], compiled = front.tune(model, **options), front.compile(model, **options)
    assert [gear.inputs["x"].shape for gear in compiled.gears] == shapes
    assert [gear.bank_misses for gear in compiled.gears] == [0] * len(shapes)
    assert [g.latency_us for g in compiled.gears] == [
        g["tuned_us"] for g in report["gears"] or [report]
    ]
    for shape in shapes:
        assert error_of(compiled, model, structured_inputs(model, shapes={"x": shape})) < 2e-3


def test_input_format(front):
    model = open_convolution(1, 3, "H", "W")
    compiled = front.compile(model, input_format="NHWC", input_shape="x:1,6,8,3")
    image = structured_inputs(model, shapes={"x": (1, 3, 6, 8)})["x"]
    [actual] = compiled.run({"x": image.transpose(0, 2, 3, 1)}).values()
    np.testing.assert_allclose(actual, *run_onnxruntime(model, {"x": image}).values(), atol=5e-3)
    assert (
        front.compile(model, input_format="NCHW", input_shape="x:1,3,6,8").inputs["x"].shape
        == image.shape
    )


def test_input_fp16_nodes(front):
    model = open_convolution(8, 3, 64, 64)
    half, full = (
        front.compile(model, input_fp16_nodes="x"),
        front.compile(model, input_fp16_nodes=""),
    )
    assert (half.inputs["x"].dtype, full.inputs["x"].dtype) == ("float16", "float32")
    assert half.latency_us < full.latency_us
    assert error_of(half, model) < 2e-3


def test_out_nodes_and_output_type(front):
    model, inputs = perceptron(), structured_inputs(perceptron())
    compiled = front.compile(model, out_nodes="tanh:0;t0_0", output_type="tanh:0:FP16")
    assert compiled.outputs == {"t1_0": ((64, 128), "float16"), "t0_0": ((64, 128), "float32")}
    outputs = compiled.run(inputs)
    np.testing.assert_allclose(outputs["t1_0"], np.tanh(outputs["t0_0"]), atol=2e-3)
    assert len(model.graph.node) == 3
    x = np.linspace(-40, 300, 16, dtype="float32")[None]
    [pixels] = (
        front.compile(one_node("Identity", [1, 16]), output_type="uint8").run({"x0": x}).values()
    )
    np.testing.assert_array_equal(pixels, x.clip(0, 255).astype("uint8"), strict=True)


def test_insert_op_conf(front):
    conf = front.file("aipp_op { aipp_mode: static input_format: RGB888_U8 mean_chn_1: 7 }")
    compiled = front.compile(one_node("Identity", [1, 3, 5, 6]), insert_op_conf=conf)
    image = np.arange(90, dtype="uint8").reshape(1, 5, 6, 3)
    np.testing.assert_array_equal(
        *compiled.run({"x0": image}).values(), (image - [0, 7, 0]).transpose(0, 3, 1, 2)
    )


def test_precision_mode_and_keep_dtype(front):
    model = perceptron()
    half, exact = (
        front.compile(model),
        front.compile(model, precision_mode="must_keep_origin_dtype"),
    )
    kept = front.compile(model, keep_dtype=front.file("OpType::MatMulV2"))
    assert max(error_of(exact, model), error_of(kept, model)) < 1e-5
    assert error_of(half, model) > 1e-4
    assert half.latency_us < min(exact.latency_us, kept.latency_us)


def test_modify_mixlist(front):
    model, mixed = one_node("Exp", [256, 1024]), {"precision_mode": "allow_mix_precision"}
    white = front.file({"white-list": {"to-add": ["Exp"]}})
    usual, changed = (
        front.compile(model, **mixed),
        front.compile(model, **mixed, modify_mixlist=white),
    )
    assert error_of(usual, model) < 1e-6
    assert error_of(changed, model) > 1e-4


def test_op_precision_mode(front):
    model = one_node("Gelu", [128, 1024], opset=20)
    fast, precise = (
        front.compile(model, op_precision_mode=front.file(f"Gelu = high_{mode}"))
        for mode in ("performance", "precision")
    )
    assert fast.latency_us < front.compile(model).latency_us < precise.latency_us
    assert error_of(precise, model) < 1e-6 < error_of(fast, model) < 2e-3


def test_build_bypass(front):
    model = perceptron()
    inline = "ge.exec.precision_mode=must_keep_origin_dtype; ge.deterministic=1"
    assert error_of(front.compile(model, build_bypass=inline), model) < 1e-5
    unshared = front.compile(model, build_bypass=front.file({"ge.exec.disableReuseMemory": "1"}))
    assert unshared.memory_bytes > front.compile(model).memory_bytes
    assert error_of(unshared, model) < 2e-3


def test_build_bypass_as_json_beside_other_options(tmp_path):
    mixed = json.dumps({"ge.exec.precision_mode": "allow_mix_precision"})
    (tmp_path / "list").write_text('{"black-list": {"to-add": ["Relu"]}}')
    assert (
        error_of(aoe.compile(RELU, build_bypass=mixed, modify_mixlist=tmp_path / "list"), RELU) == 0
    )
    with pytest.raises(aoe.InputError, match="set already"):
        aoe.compile(RELU, build_bypass=mixed, precision_mode="force_fp16")


def test_a_shape_in_the_models_own_order_is_not_turned(caplog):
    compiled = aoe.compile(
        open_convolution(1, 3, "H", "W"), input_format="NHWC", input_shape="x:1,3,6,8"
    )
    assert (compiled.inputs["x"].shape, "keeps that" in caplog.text) == ((1, 3, 6, 8), True)


def test_framework_and_op_name_map(front):
    model, renaming = front.file(PROTOTXT % "Squash", ".txt"), front.file("Squash:TanH")
    caffe = {"framework": 0, "weight": front.file("\n\3net")}  # A name, and no layers.
    compiled = front.compile(model, op_name_map=renaming, **caffe)
    x = np.linspace(-2, 2, 8, dtype="float32")[None]
    np.testing.assert_allclose(compiled.run({"x": x})["y"], np.tanh(x), atol=1e-3)
    with pytest.raises(aoe.InputError, match="op_name_map"):
        front.compile(model, **caffe)
    with pytest.raises(aoe.InputError, match="not an ONNX"):
        front.compile(model)


def test_model_path(front, tmp_path):
    (folder := tmp_path / "models").mkdir()
    save(open_convolution("N", 3, 8, 8), folder, "a.onnx"), save(RELU, folder, "b.onnx")
    gears = {"input_shape": "x:0:-1,3,8,8", "dynamic_batch_size": "1,2", "input_fp16_nodes": "x"}
    reports = front.tune(model_path=folder, output=tmp_path / "out", **gears)
    assert [(r["model"], len(r["gears"])) for r in reports] == [("a.onnx", 2), ("b.onnx", 0)]
    assert [aoe.load(path).bank_misses for path in (tmp_path / "out").iterdir()] == [0, 0]


def test_singleop(front, tmp_path):
    tensor = {"format": "ND", "shape": [4, 10], "type": "float16"}
    entry = {"op": "SoftmaxV2", "input_desc": [tensor], "output_desc": [tensor]}
    [report] = front.tune(singleop=front.file([entry]), job_type=2)
    front.write(singleop=front.file([entry]), output=tmp_path / "operators")
    compiled = aoe.load(tmp_path / "operators" / "0_SoftmaxV2_1_2_4_10_1_2_4_10.aoem")
    assert (compiled.latency_us, compiled.bank_misses) == (report["tuned_us"], 0)


def test_output_and_the_hosts_name(front, tmp_path):
    [report] = front.tune(RELU, output=tmp_path / "new" / "net")
    assert aoe.load(tmp_path / "new" / "net.aoem").latency_us == report["tuned_us"]
    front.write(RELU, output=tmp_path / "net", host_env_os="linux")
    assert aoe.load(tmp_path / f"net_{this_host()}.aoem").inputs
    other = "x86_64" if this_host().endswith("aarch64") else "aarch64"
    front.write(RELU, output=tmp_path / "net", host_env_cpu=other)
    with pytest.raises(aoe.InputError, match=f"compiled for the host linux_{other}"):
        aoe.load(tmp_path / f"net_linux_{other}.aoem")
    if isinstance(front, Http):
        named = front.service.http.get(f"/v1/jobs/{front.job.id}/model").headers[
            "content-disposition"
        ]
        assert named.endswith(f"''net_linux_{other}.aoem")


def test_log(front, work_folder):
    def log_at(level):
        front.compile(RELU, log=level)
        if isinstance(front, Http):
            return front.service.client.log(front.job)
        return "".join(path.read_text() for path in work_folder.glob("log/*"))

    assert "Compiled" not in log_at("error")
    assert "Compiled" in (info := log_at("INFO"))
    assert " runs " not in info
    assert " runs " in log_at("debug")


def test_op_debug_level(front, work_folder):
    model, described = convolutions(48), {}
    front.tune(model)
    for level in (0, 3, 4, 1, 2):
        compiled = front.compile(model, op_debug_level=level)
        kernels = [json.loads(path.read_text()) for path in work_folder.glob("kernel_meta/*.json")]
        described[level] = {key for kernel in kernels for key in kernel} & {
            "schedule",
            "nodes",
            "proved",
        }
        assert (compiled.bank_hits == 0) == (level == 2)
    assert [len(described[level]) for level in (0, 3, 4, 1, 2)] == [0, 1, 2, 3, 3]
    assert any("mmad" in path.read_text() for path in work_folder.glob("kernel_meta/*.txt"))


def test_tune_ops_file(front):
    chosen = front.file({"tune_ops_name": ["conv56"]})
    [report] = front.tune(convolutions(56, 72, channels=24), tune_ops_file=chosen)
    assert [op["name"] for op in report["operators"] if op["source"] != "default"] == ["conv56"]


@pytest.mark.parametrize("option", [{"Fdeeper_opat": "true"}, {"tune_optimization_level": "O1"}])
def test_the_deeper_searches(front, option):
    b = ModelBuilder()
    model = b.model(b.node("Neg", b.input("x", [37, 1000 + len(*option)])))
    [usual], [deeper] = front.tune(model), front.tune(model, **option)
    assert deeper["evaluations"] > 0
    assert deeper["tuned_us"] <= usual["tuned_us"]
    assert front.tune(model)[0]["evaluations"] == 0


@pytest.mark.acceptance
@pytest.mark.parametrize("option", ["Fop_format", "Fnonhomo_split"])
def test_the_graph_searches(front, tmp_path, option):
    chip = cramped_chip(tmp_path, launch_us=1.0 + (option == "Fop_format") / 10)
    model = residual_network(1, batch=7 if option == "Fnonhomo_split" else 5)
    [usual] = front.tune(model, soc_version=chip)
    assert (
        front.tune(model, soc_version=chip, **{option: "true"})[0]["tuned_us"] < usual["tuned_us"]
    )


def test_reload(front, caplog):
    """What it continues is in test_resume.py and test_service_jobs.py."""
    front.tune(RELU, reload="true")
    said = front.service.client.log(front.job) if isinstance(front, Http) else caplog.text
    assert "no interrupted job to continue" in said


GEARED = {"input_shape": "x:-1,3,16,16"}
BAD_VALUES = [
    ("input_format", "CHW", {}, "E10001"),
    ("input_shape", "x:1,3,16,16,1", {}, "E10049"),
    ("input_shape", "x=1", {}, "E10002"),
    ("input_shape", "x:-2,3,16,16", {}, "E10011"),
    ("input_shape", "y:1", {}, "E10016"),
    ("op_name_map", b"no colon", {"framework": 0}, "E19005"),
    ("dynamic_batch_size", "1,1", GEARED, "E10039"),
    ("dynamic_batch_size", "1,0", GEARED, "E10038"),
    ("dynamic_batch_size", "1,two", GEARED, "E10014"),
    ("dynamic_batch_size", "1,2", {}, "E10031"),
    ("dynamic_image_size", "8,8;9,9", GEARED, "E10019"),
    ("dynamic_image_size", "8,8;9", GEARED, "E10037"),
    ("dynamic_dims", "1;2", GEARED | {"dynamic_batch_size": "1,2"}, "E10009"),
    ("dynamic_dims", "1,32;1,64", {"input_shape": "ids:1,-1"}, "E10046"),
    ("precision_mode", "force_fp8", {}, "E10001"),
    ("output_type", "FP8", {}, "E10001"),
    ("output_type", "conv0:0:FP16", {}, "E10016"),
    ("out_nodes", "conv0:1", {}, "E11017"),
    ("input_fp16_nodes", "y", {}, "E10016"),
    ("log", "verbose", {}, "E10010"),
    ("op_debug_level", "5", {}, "E10013"),
    ("insert_op_conf", b"aipp_op { colour: red }", {}, "E10052"),
    ("reload", "perhaps", {}, "E10005"),
    ("framework", "4", {}, "E10001"),
    ("framework", "1", {}, "E10055"),
    ("model_path", "absent", {}, "E10047"),
    ("tune_ops_file", b"{", {}, "E10032"),
    ("op_precision_mode", b"Gelu", {}, "E19005"),
    ("keep_dtype", b"name\0\0", {}, "E19005"),
    ("singleop", b"[]", {}, "E10047"),
    ("tune_optimization_level", "O3", {}, "E10001"),
    ("Fdeeper_opat", "2", {}, "E10005"),
    ("Fnonhomo_split", "true", {"job_type": 2}, "E10047"),
    ("Fop_format", "true", {"job_type": 1}, "E10047"),
    ("host_env_os", "windows", {}, "E10001"),
    ("host_env_cpu", "mips", {}, "E10001"),
    ("modify_mixlist", b"{}", {}, "E10057"),
    ("modify_mixlist", b'{"red-list": {}}', {"precision_mode": "allow_mix_precision"}, "E19005"),
    ("build_bypass", "level=1", {}, "E10001"),
]


@pytest.mark.parametrize(("name", "value", "others", "code"), BAD_VALUES)
def test_a_bad_value_is_refused_with_atcs_code(front, name, value, others, code):
    value = front.file(value.decode()) if isinstance(value, bytes) else value
    with pytest.raises(
        aoe.InputError, match=rf"(?i){name}|\.air|graph-engine|not just its"
    ) as raised:
        front.tune(save(small_cnn(), front.folder), **{name: value}, **others)
    assert (raised.value.code or "E10001") == code


def test_a_bad_output_is_refused_before_the_search(cli, tmp_path, bank_folder):
    outcome = cli("--model", save(RELU, tmp_path), f"--output={tmp_path}/")
    assert (outcome.status, "E10022" in outcome.stderr, os.listdir(bank_folder)) == (2, True, [])


def test_all_29_have_a_bad_value():
    assert len({name for name, *_ in BAD_VALUES} | {"output"}) == 29
