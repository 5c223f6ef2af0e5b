"""A loaded generator, and models with an encoder, against ONNX Runtime."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from encoder_decoders import FEATURES, FRAMES, START, greedy_without_a_cache, save_export
from llamas import Llama, greedy_by_onnxruntime

import aoe
from aoe.llm import generation, open_steps

PROMPT = [5, 199, 17, 0, 42, 42, 108, 3, 77, 150, 9, 61, 23]
SOUND = np.random.default_rng(0).standard_normal((FEATURES, FRAMES), np.float32)

pytestmark = pytest.mark.usefixtures("compile_cache")
full_size = pytest.mark.acceptance


def forbid_compiling(monkeypatch):
    monkeypatch.setattr("aoe.kernels.cpu.toolchain.Toolchain.library", None)
    monkeypatch.setattr("aoe.llm.exact_steps.compile_model", None)


@pytest.mark.parametrize(
    ("llama", "kind"),
    [
        (Llama(layers=1), "with_past"),
        pytest.param(Llama(kv_heads=4), "merged", marks=full_size),
        pytest.param(Llama(takes_positions=False), "with_past", marks=full_size),
        pytest.param(Llama(takes_cache_position=True), "with_past", marks=full_size),
        pytest.param(Llama(is_fused=True), "with_past", marks=full_size),
        pytest.param(Llama(is_fused=True, takes_positions=False), "with_past", marks=full_size),
    ],
)
def test_one_compile_serves_every_prompt_and_thread(llama, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(open_steps, "SPARE_ROWS", 3)
    path = llama.save(tmp_path, kind)
    aoe.Generator(path, soc_version="cpu")
    forbid_compiling(monkeypatch)
    generator = aoe.Generator(path, soc_version="cpu")
    requests = [(PROMPT[:1], 12), (PROMPT, 30), (PROMPT[3:], 1), (PROMPT * 3, 2)]
    wanted = [greedy_by_onnxruntime(path, *request) for request in requests]
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda request: generator.generate(*request), requests)) == wanted

    end = wanted[1][4]
    assert generator.generate(PROMPT, 30, stop=[end]) == wanted[1][: wanted[1].index(end) + 1]
    decode = generator._steps._gears[0].build.running_plan
    assert not decode.host_steps
    assert all(decode.tensors[t].type.spare != 0 for n, t in decode.inputs.items() if "past" in n)


@pytest.mark.parametrize(
    ("soc_version", "prompt", "is_merged"),
    [
        ("Ascend310P3", PROMPT, True),
        pytest.param("Ascend310P3", SOUND, False, marks=full_size),
        pytest.param("cpu", PROMPT, True, marks=full_size),
        pytest.param("cpu", SOUND, False, marks=full_size),
    ],
    ids=["text", "sound", "text on cpu", "sound on cpu"],
)
def test_an_encoder_decoder_gives_onnx_runtimes_tokens(soc_version, prompt, is_merged, tmp_path):
    folder = save_export(tmp_path, is_text=prompt is PROMPT, is_merged=is_merged)
    exact = {"soc_version": soc_version, "precision_mode": "must_keep_origin_dtype"}
    wanted = greedy_without_a_cache(prompt, [START], 6)
    assert len(set(wanted)) > 2
    assert wanted != greedy_without_a_cache(prompt[::-1][: 8 if prompt is SOUND else 5], [START], 6)
    assert aoe.generate(folder, prompt, 6, **exact) == wanted
    if soc_version == "cpu":
        other = prompt[:4] if prompt is PROMPT else -prompt
        wanted = greedy_without_a_cache(other, [3, 4, 5], 9)
        assert aoe.generate(folder, other, 9, start=[3, 4, 5], **exact) == wanted


@pytest.mark.parametrize(
    ("missing", "request_", "message"),
    [
        ("encoder_model.onnx", {}, "no encoder_model.onnx lies beside it"),
        ("decoder_model.onnx", {}, "caches of an encoder's states, which .* does not give"),
        ("decoder_with_past_model.onnx", {}, "has none of decoder_model_merged.onnx"),
        ("config.json", {}, "Give `start`"),
        (None, {"prompt": SOUND.T}, r"\[1, 12, 8\], but .* 'input_features' as \[1, 8, 12\]"),
        (None, {"prompt": "Hello"}, "feature extractor"),
        (None, {"prompt": SOUND * np.nan}, "The prompt has a NaN"),
        (None, {"start": [200]}, "outside the vocabulary"),
        (None, {"stop": ["</s>"]}, "stop is not a list of token ids"),
    ],
)
def test_a_bad_export_or_request_is_refused(missing, request_, message, tmp_path):
    folder = save_export(tmp_path, is_text=False, is_merged=False)
    if missing:
        (folder / missing).unlink()
    with pytest.raises(aoe.InputError, match=message):
        aoe.generate(folder, **{"prompt": SOUND, "count": 2} | request_)


def test_a_stream_answers_the_sound_that_it_was_given_though_its_buffer_is_refilled(tmp_path):
    folder, buffer = save_export(tmp_path, is_text=False, is_merged=False), SOUND.copy()
    wanted = greedy_without_a_cache(SOUND, [START], 1)
    assert wanted != greedy_without_a_cache(-SOUND, [START], 1)
    stream = aoe.Generator(folder, precision_mode="must_keep_origin_dtype").stream(buffer, 1)
    buffer *= -1
    assert list(stream) == wanted


def test_a_count_of_a_small_type_does_not_wrap_under_the_limit(tmp_path):
    generator = aoe.Generator(Llama(layers=1, limit=64).save(tmp_path))
    with pytest.raises(aoe.InputError, match="with 255 new ones is longer"):
        generator.stream(PROMPT, np.uint8(255))


def test_generate_keeps_its_last_model_until_the_file_changes(tmp_path):
    options, path = aoe.TuningOption(), Llama(layers=1).save(tmp_path)
    first = generation.generator_for(path, options)
    assert generation.generator_for(path, options) is first
    Llama(layers=1, inner=32).save(tmp_path)
    assert (second := generation.generator_for(path, options)) is not first
    assert generation.generator_for(path, aoe.TuningOption(ncore=1)) is not second


def pretrained(name):
    if "AOE_PRETRAINED" not in os.environ:
        pytest.skip("AOE_PRETRAINED is not set")
    return Path(os.environ["AOE_PRETRAINED"]) / name


@full_size
@pytest.mark.parametrize("name", ["smollm2", "smollm2_int4"])
def test_smollm2_tells_onnx_runtimes_story(name):
    story, path = [6403, 1980, 253, 655, 28, 665, 436, 253], pretrained(name) / "model.onnx"
    wanted = greedy_by_onnxruntime(path, story, 64)
    assert aoe.generate(path, story, 64, soc_version="cpu") == wanted


@full_size
@pytest.mark.parametrize(
    ("name", "prompt", "start"),
    [
        ("whisper_tiny", np.sin(np.arange(240_000, dtype="f")).reshape(80, -1), [50258, 50259]),
        ("flan_t5_small", [13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1], [0]),
    ],
)
def test_a_pretrained_encoder_decoder_gives_onnx_runtimes_tokens(name, prompt, start):
    folder = pretrained(name)
    graphs = folder / "encoder_model.onnx", folder / "decoder_model.onnx"
    wanted = greedy_without_a_cache(prompt, start, 12, graphs)
    assert aoe.generate(folder, prompt, 12, start=start, soc_version="cpu") == wanted
