"""bfloat16 on the simulated chips: its modes, and models whose own tensors have it."""

import json

import numpy as np
import onnx
import pytest
from cann_records import read_records
from llamas import Llama, greedy_by_onnxruntime
from ml_dtypes import bfloat16
from model_builders import run_onnxruntime, save, small_cnn, structured_inputs
from onnx import TensorProto, numpy_helper
from rewrite_cases import Builder

import aoe
from aoe.frontend.frameworks.profile.model import read_profile
from aoe.kernels.npu.cann.key import Key
from aoe.kernels.npu.cann.knowledge import MatmulShape
from aoe.kernels.npu.chip import chip_from_file_data, load_chip, preset_names
from aoe.kernels.npu.identity import stamp_of, structure_of
from aoe.options.targets import find_target

CHIP = "Ascend910B3"
MODES = ["allow_fp32_to_bf16", "allow_mix_precision_bf16", "mixed_bfloat16"]
ROUNDING = 2**-8
"""The largest relative error of one rounding to 8 bits."""
PROMPT = [5, 199, 17, 0, 42, 42, 108, 3, 77, 150, 9, 61, 23]


def rounded(x):
    return x.astype(bfloat16).astype(np.float32)


def exported_in(model, dtype="bfloat16"):
    """Return a float32 model with every float in another type."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, code = model.graph, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for info in (*graph.input, *graph.output):
        if info.type.tensor_type.elem_type == TensorProto.FLOAT:
            info.type.tensor_type.elem_type = code
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = code
    return model


def layers(scale=1.0):
    b = Builder()
    x = b.MatMul(b.input("x", [24, 64]), b.weight(64, 48, scale=scale / 8), name="first")
    x = b.Add(b.Mul(x, b.Tanh(x)), b.weight(48))
    return b.model(b.MatMul(x, b.weight(48, 40, scale=48**-0.5), name="second"))


def error_of(compiled, model, inputs):
    [actual], [expected] = compiled.run(inputs).values(), run_onnxruntime(model, inputs).values()
    return np.abs(actual.astype(float) - expected).max() / np.abs(expected).max()


def cube_types(compiled):
    workloads = (kernel.workload for kernel in compiled.build.plan.kernels)
    return {w.dtypes[v] for w in workloads if w.multiply_adds for v in w.head.arguments}


def llama_in(dtype, folder, **sizes):
    path = Llama(layers=1, **sizes).save(folder / dtype)
    return save(exported_in(onnx.load(path), dtype), path.parent, path.name)


def test_a_product_rounds_its_operands_as_ml_dtypes_does():
    b, random = Builder(), np.random.default_rng(0)
    model = b.model(b.MatMul(b.input("x", [33, 8]), b.input("w", [8, 50])))
    # Eight products of such numbers, once they are rounded, have an exact sum in float32.
    x, w = (random.uniform(1, 2, shape).astype("float32") for shape in ([33, 8], [8, 50]))
    compiled = aoe.compile(model, soc_version=CHIP, precision_mode="mixed_bfloat16")
    [y] = compiled.run({"x": x, "w": w}).values()
    np.testing.assert_array_equal(y, rounded(x) @ rounded(w))


def test_the_vector_unit_computes_in_float32_and_rounds_once():
    b = Builder()
    x, y = (b.input(name, [40, 100], "bfloat16") for name in "xy")
    compiled = aoe.compile(b.model(b.Div(b.Add(b.Mul(x, y), x), y)), soc_version=CHIP)
    x, y = rounded(np.random.default_rng(0).normal(0, 1e6, (2, 40, 100)))
    [result] = compiled.run({"x": x.astype(bfloat16), "y": y}).values()
    assert result.dtype == bfloat16
    np.testing.assert_array_equal(result, ((x * y + x) / y).astype(bfloat16))


@pytest.mark.parametrize("chip", [CHIP, "Ascend310B1"])
@pytest.mark.parametrize("mode", MODES[::2])
def test_a_network_is_as_accurate_as_8_bits_allow(mode, chip, caplog):
    model = small_cnn()
    compiled = aoe.compile(model, soc_version=chip, precision_mode=mode)
    assert cube_types(compiled) == {"bfloat16"} and not caplog.messages
    assert 1e-5 < error_of(compiled, model, structured_inputs(model)) < 4 * ROUNDING


@pytest.mark.parametrize("mode", MODES)
def test_a_model_that_overflows_float16_is_right(mode, caplog):
    model = layers(scale=1e7)
    inputs = structured_inputs(model)
    compiled = aoe.compile(model, soc_version=CHIP, precision_mode=mode)
    assert error_of(compiled, model, inputs) < 4 * ROUNDING and not caplog.messages
    assert not error_of(aoe.compile(model, soc_version=CHIP), model, inputs) < 0.5


def test_the_modes_differ_in_what_lies_between_products(tmp_path):
    b = Builder()
    x = b.MatMul(b.input("x", [32, 32]), b.weight(32, 32))
    model = b.model(b.Transpose(b.Relu(x), perm=[1, 0]))

    def stored(mode, **more):
        plan = aoe.compile(model, soc_version=CHIP, precision_mode=mode, **more).build.plan
        return next(k.workload.output.dtype for k in plan.kernels if k.workload.multiply_adds)

    (lists := tmp_path / "lists.json").write_text('{"black-list": {"to-add": ["Relu"]}}')
    assert stored("allow_fp32_to_bf16") == "float32"
    assert stored("mixed_bfloat16") == "bfloat16"
    assert stored("mixed_bfloat16", modify_mixlist=str(lists)) == "float32"


@pytest.mark.parametrize("mode", MODES)
def test_a_chip_without_it_warns_and_keeps_the_models_types(mode, caplog):
    compiled = aoe.compile(model := layers(), soc_version="Ascend910A", precision_mode=mode)
    [warning] = caplog.messages
    assert "no bfloat16" in warning
    assert error_of(compiled, model, structured_inputs(model)) < 1e-5


def test_a_float16_model_stays_in_float16():
    model = exported_in(layers(), "float16")
    assert cube_types(aoe.compile(model, soc_version=CHIP, precision_mode=MODES[1])) == {"float16"}


@pytest.mark.parametrize("mode", [None, "must_keep_origin_dtype"])
def test_a_bfloat16_model_runs_in_kernels(mode):
    model = layers(scale=1e7)
    compiled = aoe.compile(exported_in(model), soc_version=CHIP, precision_mode=mode)
    plan = compiled.build.plan
    assert cube_types(compiled) == {"bfloat16"} and not plan.host_steps
    assert sum(bool(kernel.workload.multiply_adds) for kernel in plan.kernels) == 2
    assert error_of(compiled, model, structured_inputs(model)) < 4 * ROUNDING


@pytest.mark.parametrize("chip", ["Ascend310P3", "cpu"])
def test_elsewhere_the_host_runs_it(chip):
    model = layers()
    compiled = aoe.compile(exported_in(model), soc_version=chip)
    assert not compiled.build.plan.kernels
    inputs = {"x": structured_inputs(model)["x"].astype(bfloat16)}
    [actual] = compiled.run(inputs).values()
    [expected] = run_onnxruntime(model, {"x": inputs["x"].astype("float32")}).values()
    np.testing.assert_allclose(actual.astype(float), expected, atol=8 * ROUNDING * expected.max())


def test_elsewhere_its_input_cannot_be_transposed():
    options = {"input_format": "NHWC", "input_shape": "x:1,16,16,3"}
    model = exported_in(small_cnn())
    assert cube_types(aoe.compile(model, soc_version=CHIP, **options)) == {"bfloat16"}
    model.opset_import[0].version = 22
    with pytest.raises(aoe.InputError, match="only the host has"):
        aoe.compile(model, soc_version="cpu", **options)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_move_of_16_bits_in_a_kernel_of_float32(dtype):
    b = Builder()
    model = b.model(b.Slice(b.input("x", [64, 256], dtype), [128], [256], [1]))
    compiled = aoe.compile(model, soc_version=CHIP, precision_mode="must_keep_origin_dtype")
    x = np.random.default_rng(0).normal(size=(64, 256)).astype(dtype)
    [y] = compiled.run({"x": x}).values()
    np.testing.assert_array_equal(y, x[:, 128:], strict=True)


def test_a_cast_to_it_is_no_kernel_on_a_chip_without_it():
    b = Builder()
    narrow = b.Cast(b.Relu(b.input("x", [8, 32])), to=TensorProto.BFLOAT16)
    model = b.model(b.Cast(narrow, to=TensorProto.FLOAT))
    plan = aoe.compile(model, soc_version="Ascend310P3").build.plan
    assert plan.host_steps and not any(k.workload.uses("bfloat16") for k in plan.kernels)


def test_a_host_node_between_kernels():
    b = Builder()
    x = b.Abs(b.MatMul(b.input("x", [16, 32]), b.weight(32, 32)))
    model = b.model(b.MatMul(b.on_host(x), b.weight(32, 16)))
    compiled = aoe.compile(exported_in(model), soc_version=CHIP)
    assert len(compiled.build.plan.host_steps) == 1
    assert error_of(compiled, model, structured_inputs(model)) < 4 * ROUNDING


def test_files_of_its_inputs_and_outputs(cli, tmp_path):
    source, path = save(exported_in(layers()), tmp_path), tmp_path / "net.aoem"
    assert cli("compile", "--model", source, "--output", path, "--soc_version", CHIP).status == 0
    x = structured_inputs(layers())["x"].astype(bfloat16)
    [expected] = aoe.compile(source, soc_version=CHIP).run({"x": x}).values()
    np.save(tmp_path / "wide.npy", x.astype("float32"))
    np.save(tmp_path / "bytes.npy", x)
    np.savez(tmp_path / "bytes.npz", x=x)
    (tmp_path / "raw.bin").write_bytes(x.tobytes())
    for name in ("wide.npy", "bytes.npy", "bytes.npz", "raw.bin"):
        for output in ("y.npy", "y.bin"):
            files = ("--input", tmp_path / name, "--output", tmp_path / output)
            assert cli("run", path, *files).status == 0
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), rounded(expected), strict=True)
        assert (tmp_path / "y.bin").read_bytes() == expected.tobytes()


@pytest.mark.parametrize("is_own", [False, True])
def test_verify_passes_the_model_and_fails_another(is_own, cli, tmp_path):
    export = exported_in if is_own else lambda model: model
    source, path = save(export(layers(scale=1e7)), tmp_path), tmp_path / "net.aoem"
    flags = ("--soc_version", CHIP, "--precision_mode", "mixed_bfloat16")
    assert cli("compile", "--model", source, "--output", path, *flags).status == 0
    assert cli("verify", path, "--model", source).status == 0
    other = save(export(layers(scale=1.05e7)), tmp_path, "other.onnx")
    assert "is the first to differ" in cli("verify", path, "--model", other).stderr


def test_the_precision_search_keeps_the_node_that_needs_more_bits():
    b = Builder()
    x, w = b.input("x", [16, 64]), b.random.normal(0, 1e5, (64, 32))
    fragile = b.Sin(b.MatMul(b.Mul(x, 1e-4), w, name="angles"))
    model = b.model(b.MatMul(b.Relu(fragile), b.weight(32, 32), name="sturdy"))
    inputs = structured_inputs(model)
    options = {"soc_version": CHIP, "precision_mode": "mixed_bfloat16"}
    assert error_of(aoe.compile(model, **options), model, inputs) > 0.05
    compiled = aoe.compile(model, sample_input=inputs, tolerance=0.02, **options)
    assert error_of(compiled, model, inputs) < 0.02
    products = (kernel for kernel in compiled.build.plan.kernels if kernel.workload.multiply_adds)
    in_bfloat16 = [each.name for each in products if each.workload.dtypes[0] == "bfloat16"]
    assert in_bfloat16 == ["sturdy"]


def test_a_run_warns_of_a_nan_and_not_of_a_mask(caplog):
    b = Builder()
    x = b.input("x", [16, 32])
    masked = b.Softmax(b.Add(b.MatMul(x, b.weight(32, 16)), np.triu(np.full((16, 16), -np.inf), 1)))
    inputs = {"x": np.random.default_rng(0).normal(size=(16, 32)).astype(bfloat16)}
    aoe.compile(exported_in(b.model(masked)), soc_version=CHIP).run(inputs)
    assert not caplog.messages
    aoe.compile(exported_in(b.model(b.Log(x, name="log"))), soc_version=CHIP).run(inputs)
    [warning] = caplog.messages
    assert "'log' (Log) made a NaN" in warning and " float16" not in warning


def test_a_single_operator_is_tuned_banked_and_exported_with_float16s_key(cli, tmp_path):
    def described(*shapes):
        return [{"shape": shape, "type": "bf16", "format": "ND"} for shape in shapes]

    entry = {"input_desc": described([512, 768], [768, 1024]), "op": "MatMul"}
    entry["output_desc"] = described([512, 1024])
    (path := tmp_path / "op.json").write_text(json.dumps([entry]))
    flags = ("--singleop", path, "--soc_version", CHIP)
    assert cli("tune", *flags, "--job_type", 2, "--jobs", 1).status == 0
    assert (
        "bfloat16"
        in cli("bank", "export", "--output", bank := tmp_path / "b.jsonl").stdout + bank.read_text()
    )
    exporting = ("--format", "cann", "--output", tmp_path / "out", "--min_gain", 1)
    assert cli("bank", "export", *exporting).status == 0
    [written] = read_records(next((tmp_path / "out").rglob("*_runtime_kb.json")))
    assert written["info_dict"]["a_dtype"] == written["info_dict"]["out_dtype"] == 1
    assert written["id"] == Key.of(MatmulShape(512, 1024, 768, "float16")).id


@pytest.mark.parametrize(("chip", "dtype"), [(CHIP, "bfloat16"), ("Ascend910A", "float16")])
def test_a_profile_keeps_its_type_where_the_chip_has_it(chip, dtype, tmp_path):
    (path := tmp_path / "kernel_details.csv").write_text(
        "Name,Type,Duration(us),Input Shapes,Input Data Types,Input Formats,"
        "Output Shapes,Output Data Types,Output Formats\n"
        'a,MatMulV3,9,"64,32;32,48",DT_BF16;DT_BF16,ND;ND,"64,48",DT_BF16,ND\n'
    )
    file = read_profile(str(path), find_target(chip).lowering.dtypes)
    assert cube_types(aoe.compile(file.proto, soc_version=chip)) == {dtype}


def test_a_single_convolution(cli, tmp_path):
    x, w, y = (
        {"shape": shape, "type": "BF16", "format": "NCHW"}
        for shape in ([1, 16, 8, 8], [32, 16, 3, 3], [1, 32, 6, 6])
    )
    entry = {"op": "Conv", "input_desc": [x, w], "output_desc": [y]}
    (path := tmp_path / "op.json").write_text(json.dumps([entry]))
    flags = ("--singleop", path, "--soc_version", CHIP, "--output", tmp_path / "out")
    assert cli("compile", *flags).status == 0
    assert cube_types(aoe.load(next((tmp_path / "out").glob("*.aoem")))) == {"bfloat16"}


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_decoder_takes_about_as_long_as_in_float16(is_fused, cli, tmp_path):
    def case(dtype):
        path = llama_in(dtype, tmp_path, is_fused=is_fused)
        flags = ("--soc_version", CHIP, "--input", 16, "--output", 2, "--json")
        return cli("llm-perf", "--decode", path, *flags).json["models"][0]["cases"][0]

    own, other = case("bfloat16"), case("float16")
    assert own["host_ms"] == 0
    assert own["decode"] == pytest.approx(other["decode"], rel=0.1)


def test_a_decoder_generates_onnx_runtimes_tokens(tmp_path):
    wanted = greedy_by_onnxruntime(path := Llama(layers=1).save(tmp_path), PROMPT, 4)
    assert aoe.generate(llama_in("bfloat16", tmp_path), PROMPT, 4, soc_version=CHIP) == wanted
    assert aoe.generate(path, PROMPT, 4, soc_version=CHIP, precision_mode=MODES[1]) == wanted


def test_which_chips_have_it_and_that_their_records_do_not_depend_on_it():
    having = [
        name.removeprefix("Ascend") for name in preset_names() if load_chip(name).cores.bfloat16
    ]
    assert having == ["310B1", "910B1", "910B2", "910B3", "910B4"]
    own = {"inherits": CHIP, "name": "mine"}
    chips = [chip_from_file_data(own | {"cores": {"bfloat16": has}}) for has in (False, True)]
    assert len({(structure_of(chip), stamp_of(chip), chip.fingerprint) for chip in chips}) == 1
