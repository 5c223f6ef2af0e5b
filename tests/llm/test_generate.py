"""Decoders run on the simulated chip, against ONNX Runtime."""

import os
from pathlib import Path

import numpy as np
import pytest
from llamas import Llama, greedy_by_onnxruntime
from model_builders import run_onnxruntime, write_chip

import aoe
from aoe.compiler.driver import compile_model
from aoe.frontend.importer import read_model
from aoe.kernels.ir.plan import Join
from aoe.kernels.ir.primitives import MatMul
from aoe.llm.decoder import Decoder, Step
from aoe.llm.stages import NEXT_LOGITS, stage_model

PROMPT = [5, 199, 17, 0, 42, 42, 108, 3, 77, 150, 9, 61, 23]


@pytest.mark.parametrize(
    ("llama", "kind", "options"),
    [
        (Llama(), "with_past", {}),
        (Llama(layers=1, kv_heads=4), "merged", {"soc_version": "Ascend910B4"}),
        (Llama(layers=1, takes_positions=False), "with_past", {}),
        (Llama(layers=1, takes_cache_position=True), "with_past", {}),
        (Llama(is_fused=True), "with_past", {}),
        (Llama(is_fused=True, takes_positions=False), "with_past", {}),
        (Llama(layers=1, limit=18), "with_past", {"precision_mode": "must_keep_origin_dtype"}),
    ],
)
def test_greedy_tokens_are_onnx_runtimes(llama, kind, options, tmp_path):
    path = llama.save(tmp_path, kind)
    wanted = greedy_by_onnxruntime(path, PROMPT, 6)
    assert len(set(wanted)) > 3
    assert aoe.generate(path, PROMPT, 6, **options) == wanted


@pytest.mark.parametrize(("tokens", "past"), [(5, 0), (1, 5)], ids=["prefill", "decode"])
def test_an_export_compiles_and_runs_like_any_other_model(tokens, past, cli, tmp_path):
    path, random = Llama(layers=1).save(tmp_path), np.random.default_rng(0)
    feeds = {
        "input_ids": random.integers(200, size=(1, tokens)),
        "attention_mask": np.ones((1, past + tokens), "int64"),
        "position_ids": np.arange(past, past + tokens)[None],
    }
    for kind in ("key", "value"):
        feeds[f"past_key_values.0.{kind}"] = random.normal(size=(1, 2, past, 16)).astype("float32")
    step, given, taken = (tmp_path / name for name in ("step.aoem", "in.npz", "out.npz"))
    np.savez(given, **feeds)
    shapes = ";".join(f"{name}:{','.join(map(str, x.shape))}" for name, x in feeds.items())
    compiling = cli("compile", "--model", path, "--output", step, "--input_shape", shapes, "--json")
    assert compiling.json["host_operators"] == []
    assert cli("run", step, "--input", given, "--output", taken).status == 0
    with np.load(taken) as got:
        for name, wanted in run_onnxruntime(path, feeds).items():
            np.testing.assert_allclose(got[name], wanted, atol=0.03)


def compiled_step(path, step, **options):
    model = stage_model(Decoder(read_model(path), with_past=True), step)
    return compile_model(model, aoe.TuningOption(**options))


@pytest.mark.parametrize("chip", ["Ascend310P3", "Ascend910B4"])
@pytest.mark.parametrize("step", [Step(2, 1, 37), Step(2, 19, 0)], ids=["decode", "prefill"])
def test_a_stage_gives_the_logits_and_caches_of_its_source(chip, step, tmp_path):
    """The positions are so far along that float16 could not hold their angles."""
    path, random = Llama().save(tmp_path), np.random.default_rng(0)
    feeds = {
        "input_ids": random.integers(200, size=(2, step.tokens)),
        "attention_mask": np.ones((2, step.past + step.tokens), "int64"),
        "position_ids": np.arange(2 * step.tokens).reshape(2, -1) + 5001,
    }
    feeds["attention_mask"][1, 1:4] = 0
    for name in (f"past_key_values.{n}.{kind}" for n in (0, 1) for kind in ("key", "value")):
        feeds[name] = random.normal(size=(2, 2, step.past, 16)).astype("float32")
    stage, wanted = compiled_step(path, step, soc_version=chip), run_onnxruntime(path, feeds)
    wanted[NEXT_LOGITS] = wanted.pop("logits")[:, -1:]
    got = stage.run({name: feeds[name] for name in stage.inputs})
    assert got.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], atol=0.03)


@pytest.mark.parametrize(
    ("chip", "llama"),
    [
        ("Ascend310", Llama(kv_heads=1)),
        ("Ascend310P3", Llama(kv_heads=4)),
        ("Ascend910B4", Llama(kv_heads=2)),
        ("Ascend310P3", Llama(is_fused=True, takes_positions=False)),
    ],
)
def test_a_decode_step_reads_its_cache_once_and_copies_neither_it_nor_a_weight(
    chip, llama, tmp_path
):
    plan = compiled_step(llama.save(tmp_path), Step(1, 1, 1023), soc_version=chip).build.plan
    cache = llama.kv_heads * 1024 * llama.head
    readers = [k for k in plan.kernels if any(np.prod(x.shape) >= cache for x in k.workload.inputs)]
    assert [type(k.workload.head.primitive) for k in readers] == [MatMul] * 2 * llama.layers
    assert max(np.prod(k.workload.output.shape) for k in plan.kernels) == llama.heads * 1024
    assert not [k for k in plan.kernels if set(k.inputs) <= plan.constants.keys()]
    assert not plan.host_steps


@pytest.mark.parametrize(
    ("prompt", "count", "options", "message"),
    [
        ([1] * 33, 1, {}, "A prompt of 33 tokens is longer than .* limit of 32"),
        ([1] * 30, 4, {}, "ask for at most 3"),
        ("Hello", 1, {}, "not a list of token ids"),
        ([[1, 2]], 1, {}, "not a list of token ids"),
        ([], 1, {}, "not a list of token ids"),
        ([200], 1, {}, "outside the vocabulary of 200"),
        ([1], 0, {}, "positive whole number"),
        ([1], 1, {"output_type": "FP16"}, "does not take output_type"),
    ],
)
def test_a_bad_request_is_refused(prompt, count, options, message, tmp_path):
    with pytest.raises(aoe.InputError, match=message):
        aoe.generate(Llama(limit=32).save(tmp_path), prompt, count, **options)


@pytest.mark.acceptance
def test_tuned_steps_that_run_in_pieces_give_the_same_tokens(cli, tmp_path):
    path, prompt = Llama().save(tmp_path), list(range(3, 195))
    chip = write_chip(tmp_path, l2_mib=0.25, dram_gb_per_s=12.8)
    flags = ("--input", len(prompt), "--output", 3, "--soc_version", chip, "--devices", 2)
    assert cli("llm-perf", "--prefill", path, "--tune", *flags).status == 0
    prefill = compiled_step(path, Step(1, len(prompt), 0), soc_version=chip)
    assert any(isinstance(step, Join) for step in prefill.build.plan.steps)
    assert aoe.generate(path, prompt, 3, soc_version=chip) == greedy_by_onnxruntime(path, prompt, 3)


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("name", "prompt", "count"),
    [
        ("smollm2", [6403, 1980, 253, 655, 28, 665, 436, 253], 16),  # Once upon a time, there was a
        ("distilgpt2", [7454, 2402, 257, 640, 11, 612, 373, 257], 4),
    ],
)
def test_a_pretrained_decoder_generates_onnx_runtimes_tokens(name, prompt, count):
    if "AOE_PRETRAINED" not in os.environ:
        pytest.skip("AOE_PRETRAINED is not set")
    path = Path(os.environ["AOE_PRETRAINED"]) / name / "model.onnx"
    assert aoe.generate(path, prompt, count) == greedy_by_onnxruntime(path, prompt, count)


def test_a_fused_decoder_applies_its_head_to_the_last_token_alone(tmp_path):
    llama = Llama(layers=1, is_fused=True)
    plan = compiled_step(llama.save(tmp_path), Step(1, 19, 0)).build.plan
    [head] = [kernel for kernel in plan.kernels if kernel.name == "head"]
    assert np.prod(head.workload.output.shape) == llama.vocabulary


def test_a_table_of_rotary_angles_limits_the_length(tmp_path):
    path = Llama(layers=1, limit=32, is_fused=True).save(tmp_path)
    (tmp_path / "config.json").unlink()
    with pytest.raises(aoe.InputError, match=r"limit of 32 \(its table of rotary angles\)"):
        aoe.generate(path, [1] * 33, 1)
