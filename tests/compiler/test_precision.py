"""Precision modes and their files, and what `aoe verify` advises."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_builders import (
    ModelBuilder,
    one_node,
    run_onnxruntime,
    save,
    small_cnn,
    structured_inputs,
)
from random_graphs import models

import aoe
from aoe.verify.layers import verify_model

MODES = ["force_fp16", "allow_fp32_to_fp16", "force_fp32", "must_keep_origin_dtype"]


def error_of(compiled, model, inputs):
    outputs = compiled.run(inputs)
    return max(
        np.abs(outputs[name] - expected).max() / max(np.abs(expected).max(), 1e-30)
        for name, expected in run_onnxruntime(model, inputs).items()
    )


@pytest.mark.parametrize("chip", ["Ascend310", "Ascend310P3", "Ascend910B4"])
def test_each_mode_is_right_and_the_widest_is_nearly_exact(chip):
    model, errors, times = small_cnn(batch=8), {}, {}
    for mode in (*MODES, "allow_mix_precision"):
        compiled = aoe.compile(model, precision_mode=mode, soc_version=chip)
        errors[mode], times[mode] = (
            error_of(compiled, model, structured_inputs(model)),
            compiled.latency_us,
        )
    assert max(errors.values()) < 3e-3
    assert errors["must_keep_origin_dtype"] < 3e-6 < errors["force_fp32"] < errors["force_fp16"]
    assert times["force_fp16"] < times["allow_fp32_to_fp16"]
    assert times["force_fp16"] < times["force_fp32"] < times["must_keep_origin_dtype"]


@settings(max_examples=12, derandomize=True, deadline=None)
@given(
    model=models(),
    mode=st.sampled_from(MODES[1:]),
    chip=st.sampled_from(["Ascend310P3", "Ascend910B4"]),
)
def test_random_models_in_wide_modes(model, mode, chip):
    compiled = aoe.compile(model, precision_mode=mode, soc_version=chip)
    assert error_of(compiled, model, structured_inputs(model)) < (
        2e-5 if mode == MODES[-1] else 1e-2
    )


def test_bfloat16_on_a_chip_without_it_warns_once(caplog):
    aoe.compile(one_node("Relu", [4, 16]), precision_mode="allow_fp32_to_bf16")
    [warning] = caplog.messages
    assert "no bfloat16" in warning


@pytest.mark.parametrize(
    ("input_format", "rank", "warns"),
    [
        ("NCDHW", 4, True),
        ("NDHWC", 4, True),
        ("NHWC", 5, True),
        ("NCDHW", 5, False),
        ("NCHW", 2, False),
        ("ND", 4, False),
    ],
)
def test_an_input_format_of_another_rank_warns(caplog, input_format, rank, warns):
    aoe.compile(one_node("Relu", [2] * rank), input_format=input_format)
    assert (f"input_format {input_format} changes nothing" in caplog.text) == warns


def test_a_wide_model_is_tuned_with_every_switch():
    model, wide = small_cnn(), {"precision_mode": "force_fp32"}
    report = aoe.tune(model, Fop_format=True, jobs=1, **wide)
    compiled = aoe.compile(model, **wide)
    assert (compiled.latency_us, compiled.bank_misses) == (report.tuned_us, 0)
    assert verify_model(compiled, model).failure is None


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_an_exact_matmul_takes_any_range(scale):
    model = one_node("Gemm", [40, 24], [33, 40], transA=1, transB=1)
    inputs = {name: values * np.float32(scale) for name, values in structured_inputs(model).items()}
    inputs["x0"][:, 3] = 0
    assert error_of(aoe.compile(model, precision_mode="origin"), model, inputs) < 2e-6


@pytest.mark.parametrize("is_large_first", [True, False])
def test_verify_names_an_overflow_and_suggests_dtypes(cli, tmp_path, is_large_first):
    b = ModelBuilder()
    scales = (2e4, 1e-4) if is_large_first else (1, 2e3)
    x = b.node("MatMul", b.input("x", [16, 64]), b.weight(64, 64, scale=scales[0]), name="first")
    model = save(
        b.model(b.node("MatMul", x, b.weight(64, 48, scale=scales[1] * 4), name="second")), tmp_path
    )
    culprit, flags = (
        "first" if is_large_first else "second",
        ("--model", model, "--output", tmp_path / "net"),
    )
    cli("compile", *flags)
    failed = cli("verify", tmp_path / "net.aoem", "--model", model)
    message, *lines = failed.stderr.splitlines()
    assert (failed.status, lines) == (1, [culprit])
    assert f"Node '{culprit}'" in message
    assert "65504" in message
    (tmp_path / "keep.cfg").write_text("\n".join(lines))
    cli("compile", *flags, "--keep_dtype", tmp_path / "keep.cfg")
    assert cli("verify", tmp_path / "net.aoem", "--model", model).status == 0


def test_a_drift_is_fixed_where_it_starts(tmp_path):
    """The subtraction shows it, but the digits are lost in the matmul before."""
    b = ModelBuilder()
    near = b.node("MatMul", b.input("x", [8, 32]), b.weight(32, 16, scale=0.01), name="matmul")
    shifted = b.node(
        "Transpose",
        b.node("Add", near, b.constant(np.full((8, 16), 300), "float32"), name="up"),
        name="turn",
    )
    model = b.model(b.node("Sub", shifted, b.constant(300, "float32"), name="down"))
    verification = verify_model(aoe.compile(model), model)
    assert "cosine" in verification.failure
    assert "up" in verification.keep_dtype
    (tmp_path / "keep.cfg").write_text("\n".join(verification.keep_dtype))
    assert verify_model(aoe.compile(model, keep_dtype=tmp_path / "keep.cfg"), model).passed


def test_no_dtypes_are_suggested_for_another_models_weights():
    verification = verify_model(aoe.compile(small_cnn(seed=1)), small_cnn())
    assert (verification.passed, verification.keep_dtype) == (False, None)


def test_a_name_beats_a_type_and_customize_beats_keep(tmp_path, caplog):
    model = one_node("Tanh", [4, 64], name="t")

    def is_exact(**texts):
        paths = {name: tmp_path / name for name in texts}
        for name, text in texts.items():
            paths[name].write_text(text)
        return error_of(aoe.compile(model, **paths), model, structured_inputs(model)) < 1e-6

    assert not is_exact(
        op_precision_mode="[ByNodeName]\nt=keep_fp16\n[ByOpType]\nTanh=high_precision"
    )
    assert is_exact(op_precision_mode="t=keep_fp16\nTanh=high_precision")
    assert is_exact(keep_dtype="t\nabsent", op_precision_mode="Tanh=keep_fp16")
    assert "No node matches 'absent', in keep_dtype" in caplog.text
    assert not is_exact(
        keep_dtype="t", customize_dtypes="t::InputDtype:float16,OutputDtype:float16"
    )
    assert is_exact(customize_dtypes="OpType::Tanh:InputDtype:float32,OutputDtype:float32")


def test_implementation_modes():
    model = one_node("Gelu", [128, 1024], opset=20)

    def latency(**options):
        return aoe.compile(model, **options).latency_us

    listed = latency(optypelist_for_implmode="Gelu,Sigmoid")
    assert listed == latency(op_select_implmode="high_performance_for_all") < latency()
    assert (
        latency(op_select_implmode="high_performance")
        == latency()
        < latency(op_select_implmode="high_precision")
    )


def test_a_layer_norm_in_pieces_is_one_type(tmp_path):
    b = ModelBuilder(opset=14)
    x = b.node("MatMul", b.input("x", [4, 32]), b.weight(32, 32))
    centred = b.node("Sub", x, b.node("ReduceMean", x, axes=[-1]))
    variance = b.node("ReduceMean", b.node("Pow", centred, b.constant(2, "float32")), axes=[-1])
    root = b.node("Sqrt", b.node("Add", variance, b.constant(1e-5, "float32")))
    model = b.model(
        b.node("Add", b.node("Mul", b.node("Div", centred, root), b.weight(32)), b.weight(32))
    )
    (tmp_path / "keep.cfg").write_text("OpType::LayerNorm")
    plans = [
        aoe.compile(model, keep_dtype=path).build.plan for path in (None, tmp_path / "keep.cfg")
    ]
    weights = [
        {plan.tensors[tensor].type.dtype for tensor in plan.kernels[-1].inputs[-2:]}
        for plan in plans
    ]
    assert weights == [{"float16"}, {"float32"}]


def test_the_nodes_that_options_add_round_nothing(tmp_path):
    b = ModelBuilder()
    choice = b.model(b.node("ArgMax", b.input("x", [1, 5000]), axis=1))
    scores = np.eye(1, 5000, 4097, "float32")
    assert list(aoe.compile(choice, output_type="FP32").run({"x": scores}).values()) == [4097]

    x = np.array([32750, 32767, 3e9, -3e9], "float32")
    for name, expected in {
        "INT16": [32750, 32767, 32767, -32768],
        "INT32": [32750, 32767, 2**31 - 128, -(2**31)],
    }.items():
        [cast] = aoe.compile(one_node("Identity", [4]), output_type=name).run({"x0": x}).values()
        assert cast.tolist() == expected

    b = ModelBuilder()
    model = b.model(
        b.node(
            "Conv",
            b.input("x", [1, 3, 2, 5]),
            b.constant(np.ones((1, 3, 1, 1)), "float32"),
            name="c",
        )
    )
    (tmp_path / "keep.cfg").write_text("c")
    compiled = aoe.compile(
        model, input_format="NHWC", keep_dtype=tmp_path / "keep.cfg", output_type="DOUBLE"
    )
    np.testing.assert_allclose(
        *compiled.run({"x": np.full((1, 2, 5, 3), 1e5, "float32")}).values(), 3e5, 1e-6
    )
