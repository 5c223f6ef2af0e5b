"""Whole models on this processor, against ONNX Runtime."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import conformance_cases as suite
import numpy as np
import pytest
from hypothesis import given, settings
from llamas import Llama, greedy_by_onnxruntime
from model_builders import (
    SEEDED_MODELS,
    ModelBuilder,
    attention,
    inverted_residual,
    one_node,
    run_onnxruntime,
    save,
    seeded_model,
    shapes_of,
    small_cnn,
    structured_inputs,
)
from onnx import TensorProto
from open_idioms import parsed
from paths import DATA
from processes import wait_for
from quantized_models import products, quantized, steps_off
from random_graphs import SEEDED, models
from task_models import detector, refiner, tagger, unet

import aoe
import aoe.backend
from aoe.kernels.cores import available_cores, usable_cores
from aoe.kernels.cpu import machine
from aoe.kernels.cpu.machine import this_architecture
from aoe.options.targets import find_target
from aoe.runtime.interpreter import accepted_inputs
from aoe.verify.layers import verify_model

pytestmark = pytest.mark.usefixtures("compile_cache")


def on_cpu(model, **options):
    return aoe.compile(model, soc_version="cpu", **options)


def error_of(compiled, model, shapes=None):
    """Return the largest error against ONNX Runtime, as a share of its output's largest value."""
    inputs = structured_inputs(model, 3, shapes)
    expected, outputs = run_onnxruntime(model, inputs), compiled.run(inputs)
    assert {n: (y.shape, y.dtype) for n, y in outputs.items()} == {
        n: (y.shape, y.dtype) for n, y in expected.items()
    }
    return max(
        np.abs(outputs[n] - y).max() / max(np.abs(y).max(), 1e-3) for n, y in expected.items()
    )


def test_a_model_survives_its_file_and_needs_no_compiler_to_run(cli, tmp_path, monkeypatch):
    path = save(model := small_cnn(), tmp_path)
    summary = cli(
        "compile", "-m", path, "--soc_version", "CPU", "--output", tmp_path / "m", "--json"
    ).json
    assert (summary["target"], summary["timing"]) == ("cpu", "measured")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert error_of(compiled := aoe.load(tmp_path / "m.aoem"), model) < 1e-5
    assert compiled.latency_us == summary["latency_us"] > 0
    verified = cli("verify", tmp_path / "m.aoem", "--model", path, "--json").json
    assert verified["passed"] and verified["compared_kernels"] == verified["kernels"]


@pytest.mark.parametrize(
    "model", [inverted_residual(), attention(length=40)], ids=["images", "attention"]
)
def test_a_group_of_layers_is_one_kernel(model, monkeypatch):
    # Layers are not grouped if L2 holds their images, and some virtual machines claim 4 MiB.
    monkeypatch.setattr(machine, "_cache_sizes", lambda: (32 << 10, 512 << 10, 8 << 20))
    compiled = on_cpu(model)
    assert max(len(k.origins) for k in compiled.build.plan.kernels) >= 3
    assert any("strip" in choice.schedule for choice in compiled.build.choices.values())
    assert error_of(compiled, model) < 1e-5


def test_a_float16_model_keeps_only_its_ends_and_its_weights_in_16_bits():
    model = parsed("""(float16[2, 4] x) => (y) {
        w = Cast<to = 10>([0.5, -1.0, 2.0, 0.25]) bias = Neg(w) square = Expand(w, [4, 4])
        a = MatMul(x, square) b = Add(a, bias) c = Erf(b) y = MatMul(c, square) }""")
    compiled = on_cpu(model)
    first, second = (kernel.workload for kernel in compiled.build.plan.kernels)
    assert [each.dtype for each in first.inputs] == ["float16", "float16", "float32"]
    assert (first.output.dtype, second.output.dtype) == ("float32", "float16")
    assert error_of(compiled, model) < 2e-3


@pytest.mark.parametrize(
    ("outputs", "steps"),
    [
        ("", "a = Tanh(x) best = ReduceMax(a, [1])"),
        ("", "t = Transpose(x) p = Tanh(t) a = MatMul(x, p) best = ReduceMin(a, [1])"),
        ("best,", "a = Softmax(x) best = ReduceMax(a, [1])"),
        ("best,", "p = Softmax(x) a = Reshape(p, [16, 8]) best = ReduceMax(a, [1])"),
    ],
)
def test_a_float16_tensor_holds_its_own_extremes(outputs, steps):
    model = parsed(f"(float16[8, 16] x) => ({outputs} same) {{ {steps} same = Equal(a, best) }}")
    x = np.random.default_rng(0).normal(size=(8, 16)).astype("float16")
    assert on_cpu(model).run({"x": x})["same"].any(axis=1).all()


@settings(SEEDED, max_examples=8)
@given(models())
def test_a_random_graph(model):
    assert error_of(on_cpu(model), model) < 1e-4


@pytest.mark.acceptance
@settings(SEEDED, max_examples=60)
@given(models())
def test_many_random_graphs(model):
    assert error_of(on_cpu(model), model) < 1e-4


@pytest.mark.acceptance
@pytest.mark.parametrize("build", [unet, detector, tagger, refiner])
def test_other_tasks(build):
    assert verify_model(on_cpu(model := build()), model).failure is None


@pytest.mark.acceptance
@pytest.mark.parametrize("name", SEEDED_MODELS)
def test_every_seeded_model(name, tmp_path):
    shapes = shapes_of(path := seeded_model(name, tmp_path))
    compiled = on_cpu(path, input_shape=shapes)
    assert compiled.build.plan.host_steps == []
    assert error_of(compiled, path, shapes) < 1e-4
    verification = verify_model(compiled, path, structured_inputs(path, 7, shapes))
    assert verification.failure is None and verification.lowest_cosine > 0.99999
    path.unlink()


@pytest.mark.acceptance
@pytest.mark.parametrize("shard", range(2))
def test_a_spread_of_onnx_s_node_cases(shard):
    """The processor passes each case that the simulated chip passes."""
    passed = 0
    for case in suite.ordinary_cases()[shard * 4 :: 8]:
        with suppress(aoe.InputError):
            if suite.run_through_backend(case)[0] is suite.Outcome.ON_CHIP:
                outputs = aoe.backend.prepare(case.model, soc_version="cpu").run(
                    suite.inputs_of(case)
                )
                looser = replace(case, atol=max(case.atol, 2e-6))  # The tail of erf needs it.
                assert suite.difference(looser, outputs) is None, case.name
                passed += 1
    assert passed > 150


def test_steps_on_the_host_and_outputs_that_share_bytes(caplog):
    b = ModelBuilder()
    y = b.node("Relu", b.on_host(b.node("Neg", x := b.input("x", [2, 6]))))
    model = b.model(y, b.node("Reshape", y, b.constant([3, 4])), b.node("Identity", x))
    compiled, given = on_cpu(model), np.linspace(-1, 1, 12, dtype="float32").reshape(2, 6)
    assert "left to the host" in caplog.text
    assert error_of(compiled, model) == 0
    first, second, third = compiled.run({"x": given}).values()
    assert not np.shares_memory(first, second) and not np.shares_memory(third, given)


def test_an_index_out_of_range_names_its_node():
    b = ModelBuilder()
    compiled = on_cpu(
        b.model(b.node("Gather", b.weight(5, 40), b.input("i", [2], "int64"), name="pick"))
    )
    for index in (5, -6, 2**62):
        with pytest.raises(aoe.InputError, match=r"'pick'.*outside its axis"):
            compiled.run({"i": np.array([0, index])})
    [rows] = compiled.run({"i": np.array([4, -1])}).values()
    np.testing.assert_array_equal(rows[0], rows[1])


def test_the_check_allows_for_winograd_before_an_abrupt_step():
    b = ModelBuilder()
    y = b.conv(b.input("x", [1, 32, 24, 24]), 32, 32)
    model = b.model(b.node("QuantizeLinear", y, b.constant(0.05, "float32"), b.constant(0, "int8")))
    inputs = structured_inputs(model)
    [actual], [expected] = (
        on_cpu(model).run(inputs).values(),
        run_onnxruntime(model, inputs).values(),
    )
    assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("function", "reduction", "shape", "attributes"),
    [
        ("Log", "ReduceMax", [40, 33], {"axes": [1]}),
        ("Sqrt", "ArgMax", [40, 33], {"axis": 1}),
        ("Exp", "ReduceMean", [2_000_000, 2], {"axes": [0]}),
    ],
)
def test_the_check_allows_for_nan_and_long_sums(function, reduction, shape, attributes):
    b = ModelBuilder()
    model = b.model(b.node(reduction, b.node(function, b.input("x", shape)), **attributes))
    x = np.random.default_rng(0).uniform(1, 2, shape)
    expected = {"Log": np.log(x.max(1)), "Sqrt": x.argmax(1), "Exp": np.exp(x).mean(0)}[function]
    [actual] = on_cpu(model).run({"x": x}).values()
    np.testing.assert_allclose(actual.ravel(), expected, 1e-5)


def test_a_negative_float_wraps_into_any_unsigned_type():
    b = ModelBuilder()
    x, kinds = b.input("x", [64]), (TensorProto.UINT8, TensorProto.UINT32, TensorProto.UINT64)
    compiled = on_cpu(b.model(*(b.node("Cast", b.node("Floor", x), to=to) for to in kinds)))
    for y in compiled.run({"x": np.arange(-32.0, 32)}).values():
        np.testing.assert_array_equal(y, np.arange(-32, 32).astype(y.dtype))
    *_, widest = compiled.run({"x": np.full(64, 1.5 * 2**63)}).values()
    assert (widest == 3 << 62).all()


def test_an_input_may_be_unaligned_read_only_or_strided():
    compiled = on_cpu(one_node("Neg", [99]))
    x = np.arange(99, dtype="float32")
    for odd in (np.frombuffer(b"." + x.tobytes(), "float32", offset=1), x[::-1].copy()[::-1]):
        assert all(
            a.flags.aligned for a in accepted_inputs(compiled.build.plan, {"x0": odd}).values()
        )
        np.testing.assert_array_equal(*compiled.run({"x0": odd}).values(), -x)


def test_gears(tmp_path):
    model = one_node("Softmax", ["batch", 9])
    on_cpu(model, input_shape="x0:-1,9", dynamic_batch_size="1,3").save(tmp_path / "m.aoem")
    compiled = aoe.load(tmp_path / "m.aoem")
    assert all(error_of(compiled, model, {"x0": (batch, 9)}) < 1e-6 for batch in (1, 3))


def test_threads_call_one_model_at_once_and_so_does_a_fork():
    compiled = on_cpu(model := inverted_residual())
    inputs = [structured_inputs(model, seed) for seed in range(4)]
    expected = [compiled.run(each) for each in inputs]

    def agrees(number):
        runs = (compiled.run(inputs[number]) for _ in range(40))
        return all(
            np.array_equal(run[name], y) for run in runs for name, y in expected[number].items()
        )

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(agrees, range(4)))
    if not (child := os.fork()):
        os._exit(0 if agrees(0) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_model_s_threads_end_with_it():
    def threads():
        return set(os.listdir("/proc/self/task"))

    compiled = on_cpu(one_node("Relu", [4]))
    before = threads()
    compiled.run({"x0": np.zeros(4, "float32")})
    started = threads() - before
    assert len(started) == available_cores() - 1
    del compiled.gears, compiled
    wait_for(lambda: started.isdisjoint(threads()))  # A joined thread is listed a moment longer.


def test_int8_is_within_a_step_of_onnx_runtime(tmp_path):
    b = ModelBuilder()
    x = b.node("Relu", b.conv(b.input("x", [1, 10, 9, 9]), 10, 24))
    compiled = on_cpu(model := quantized(b.model(x), tmp_path, ("uint8", "int8")))
    assert products(compiled) == [True]
    assert steps_off(compiled, model).max() <= 1


def test_bfloat16_where_there_are_instructions_and_else_a_warning(caplog):
    model = one_node("MatMul", [9, 64], [64, 20])
    error = error_of(on_cpu(model, precision_mode="allow_fp32_to_bf16"), model)
    if find_target("cpu").machine.instructions.bfloat16_products:
        assert 1e-4 < error < 2e-2
    else:
        assert error < 1e-6 and "no instruction for bfloat16" in caplog.text


def test_a_decoder_gives_onnx_runtime_s_tokens(tmp_path):
    path, prompt = Llama(layers=1).save(tmp_path), [5, 199, 17, 0, 42]
    assert aoe.generate(path, prompt, 5, soc_version="cpu") == greedy_by_onnxruntime(
        path, prompt, 5
    )


def test_options_that_cannot_act_say_so(caplog, cli, tmp_path, monkeypatch):
    path = save(one_node("Relu", [4]), tmp_path)
    on_cpu(path, precision_mode="force_fp16", enable_small_channel=True)
    assert "enable_small_channel or precision_mode force_fp16 changes nothing" in caplog.text
    with pytest.raises(aoe.InputError, match="may use"):
        on_cpu(path, ncore=len(usable_cores()) + 1)
    for name, value, cause in [
        ("CC", "no-such-compiler", "Set CC"),
        ("AOE_CPU_INSTRUCTIONS", "mmx", "one of sse2"),
        ("ASCEND_MAX_OP_CACHE_SIZE", "1.5", "whole number"),
        ("ASCEND_REMAIN_CACHE_SIZE_RATIO", "101", "0 to 100"),
    ]:
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            with pytest.raises(aoe.AoeError, match=cause):
                on_cpu(path)
            assert cause in cli("tune", "--model", path, "--soc_version", "cpu").stderr


@pytest.mark.skipif(this_architecture() != "x86_64", reason="its machine code is for x86_64")
def test_a_version_1_model_runs_and_its_schedules_are_still_legal():
    compiled = aoe.load(DATA / "cpu_v1.aoem")
    assert error_of(compiled, small_cnn()) < 1e-5
    build = compiled.build
    for key, kernel in build.plan.distinct_kernels.items():
        build.target.space(kernel.workload).check(build.choices[key].schedule)
