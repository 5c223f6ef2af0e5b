"""`aoe llm-perf`, against sums by hand."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from llamas import LLAMA_7B, Llama, without_weights
from model_builders import save, small_cnn, write_chip
from rewrite_cases import Builder

import aoe
from aoe.compiler.driver import compile_model
from aoe.frontend.importer import read_model
from aoe.job.tuning import tune_model
from aoe.kernels.npu.chip import preset_names
from aoe.llm.decoder import Decoder, Step
from aoe.llm.stages import stage_model
from aoe.options.targets import find_target
from aoe.support.figures import rounded

TINY = Llama(layers=1)
CHIP = find_target("Ascend310P3")
PARTS = ("embedding_ms", "set_input_ms", "inference_ms", "get_output_ms")


@pytest.fixture
def perf(cli):
    """Return a function that times a model and gives its one case: `perf(path, input=8)`."""

    def run(path, **flags):
        flags = {"input": 20, "output": 5} | flags
        words = (
            f"--{name}" if value is True else f"--{name}={value}" for name, value in flags.items()
        )
        [model] = cli("llm-perf", "--prefill", path, *words, "--json").json["models"]
        return model["cases"][0] | {"bank": model["bank"]}

    return run


def transfers_ms(*sizes):
    link = CHIP.chip.link
    return sum(link.start_us / 1e3 + size / link.gb_per_s / 1e6 for size in sizes)


def stage(path, step):
    return stage_model(Decoder(read_model(path), with_past=True), step)


def test_the_figures_add_up_and_are_those_of_the_compiled_stages(perf, tmp_path):
    path = TINY.save(tmp_path)
    case = perf(path, batch=3)
    prefill, decode = case["prefill"], case["decode"]
    for times, step in ((prefill, Step(3, 20, 0)), (decode, Step(3, 1, 31))):
        compiled = compile_model(stage(path, step), aoe.TuningOption())
        on_chip = times["embedding_ms"] + times["inference_ms"]
        assert on_chip == pytest.approx(compiled.latency_us / 1e3)
        assert times["total_ms"] == pytest.approx(sum(times[part] for part in PARTS))
        assert times["embedding_ms"] > 0
        # Tokens, positions and the mask go in, and one token's logits come out. No cache does.
        ids, mask = 3 * step.tokens * 8, 3 * (step.past + step.tokens) * 8
        assert times["set_input_ms"] == pytest.approx(transfers_ms(ids, ids, mask))
        assert times["get_output_ms"] == pytest.approx(transfers_ms(3 * 200 * 4))
    assert (case["ttft_ms"], case["tpot_ms"]) == (prefill["total_ms"], decode["total_ms"])
    assert case["e2e_ms"] == pytest.approx(case["ttft_ms"] + 4 * case["tpot_ms"])
    assert case["tokens_per_s"] == pytest.approx(3 * 5 / case["e2e_ms"] * 1e3)
    assert case["memory_bytes"]["kv_cache"] == 3 * TINY.cache_bytes(32)


def test_a_long_answer_costs_the_sum_of_its_steps(cli, tmp_path):
    path = Llama(1, 1024, 8, 8, limit=4096, has_weights=False).save(tmp_path)
    contexts = [1 + 384 + 768 * each for each in range(4)]
    inputs, outputs = ",".join(map(str, [1, *contexts])), "3073" + ",2" * 4
    outcome = cli("llm-perf", "--decode", path, "--input", inputs, "--output", outputs, "--json")
    long, *steps = outcome.json["models"][0]["cases"]
    times = [step["tpot_ms"] for step in steps]
    assert times[-1] > 1.1 * times[0]
    assert long["tpot_ms"] == pytest.approx(np.mean(times), rel=0.03)
    assert long["memory_bytes"]["kv_cache"] == 2 * 3088 * 1024 * 2


@pytest.mark.parametrize("name", preset_names())
def test_no_token_comes_faster_than_its_weights(name, perf, tmp_path):
    llama = Llama(1, 8192, 64, 8, 28672, 32000, has_weights=False)
    chip = find_target(name).chip
    unavoidable = 2 * llama.matrix_elements - chip.memory.l2_mib * 2**20
    floor_ms = unavoidable / chip.rates.dram_gb_per_s / 1e6
    case = perf(llama.save(tmp_path), soc_version=name, input=1, output=2)
    assert 0 < floor_ms < case["decode"]["inference_ms"] < 4 * floor_ms


def test_the_three_forms_of_an_export_give_the_same_figures(perf, tmp_path):
    one, first, merged = (TINY.save(tmp_path, k) for k in ("with_past", "without_past", "merged"))
    assert perf(one) == perf(first, decode=one) == perf(merged)


def test_without_warm_up_the_first_request_loads_the_weights(cli, perf, tmp_path):
    path = TINY.save(tmp_path)
    warm, cold = perf(path, output=1), perf(path, output=1, no_warm_up=True, loop=4)
    load_ms = transfers_ms(cold["memory_bytes"]["weights"])
    assert (warm["load_ms"], warm["tpot_ms"], warm["decode"]) == (0, None, None)
    assert cold["load_ms"] == pytest.approx(load_ms)
    assert cold["ttft_ms"] == pytest.approx(warm["ttft_ms"] + load_ms / 4)
    outcome = cli("llm-perf", "--prefill", path, "--output", 1, "--loop", 4)
    assert "loop changes nothing" in outcome.stderr


def test_devices_share_the_layers_and_pass_the_state_through_the_host(perf, tmp_path):
    llama = Llama(4, 1024, 8, 8, 2048, has_weights=False)
    path = llama.save(tmp_path)
    one, two = perf(path, input=1, output=2), perf(path, input=1, output=2, devices="0,1")
    assert two["memory_bytes"]["kv_cache"] == llama.cache_bytes(16) // 2
    assert two["memory_bytes"]["weights"] / one["memory_bytes"]["weights"] == pytest.approx(
        0.5, 0.02
    )
    # The hidden state, a rotary matrix for each pair of a head, and the mask.
    passing_ms = 2 * transfers_ms(1024 * 2, 64 * 4 * 2, 16 * 2)
    added_ms = two["decode"]["inference_ms"] - one["decode"]["inference_ms"]
    assert added_ms == pytest.approx(CHIP.hardware.inference_us / 1e3 + passing_ms, rel=0.01)


def test_an_embedding_file_moves_the_look_up_to_the_host(perf, tmp_path):
    table = tmp_path / "embedding.pt"
    table.write_bytes(b"not a pickle".ljust(200 * 64 * 2 + 700))
    on_chip, on_host = perf(path := TINY.save(tmp_path)), perf(path, embedding=table)
    assert on_host["prefill"]["embedding_ms"] == CHIP.hardware.host.us(2 * 20 * 64 * 2) / 1e3
    assert on_host["prefill"]["set_input_ms"] == pytest.approx(transfers_ms(20 * 64 * 4, 160, 160))
    saved = on_chip["memory_bytes"]["weights"] - on_host["memory_bytes"]["weights"]
    assert saved == 200 * 64 * 2
    headless = replace(TINY, takes_embeddings=True).save(tmp_path)
    assert perf(headless, embedding=table)["tpot_ms"] == on_host["tpot_ms"]


def test_an_image_encoder_runs_before_the_first_token(perf, tmp_path):
    path, visual = TINY.save(tmp_path), save(small_cnn(batch="n"), tmp_path)
    plain, seeing = perf(path, batch=2, output=1), perf(path, batch=2, output=1, visual=visual)
    encoder, vision = aoe.compile(visual, input_shape="x:2,3,16,16"), seeing["vision"]
    assert vision["inference_ms"] == pytest.approx(encoder.latency_us / 1e3)
    assert vision["set_input_ms"] == pytest.approx(transfers_ms(2 * 3 * 16 * 16 * 4))
    assert seeing["ttft_ms"] == pytest.approx(plain["ttft_ms"] + vision["total_ms"])
    added = seeing["memory_bytes"]["weights"] - plain["memory_bytes"]["weights"]
    assert added == encoder.memory_use().weights
    one_by_one = perf(path, batch=2, output=1, visual=visual, input_shape="x:1,3,16,16")
    assert one_by_one["vision"]["set_input_ms"] == pytest.approx(2 * transfers_ms(3 * 16 * 16 * 4))


@pytest.mark.acceptance
def test_what_is_tuned_is_banked_for_later_runs(perf, tmp_path):
    path = TINY.save(tmp_path)
    before, tuned = perf(path), perf(path, tune=True)
    assert (before["bank"]["hits"], tuned["bank"]["misses"]) == (0, 0)
    assert tuned["e2e_ms"] < before["e2e_ms"]
    assert perf(path) == tuned


def test_tuning_many_layers_costs_what_one_does(tmp_path, monkeypatch):
    reports = []
    for layers in (1, 8):
        monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / f"bank{layers}"))
        model = stage(Llama(layers).save(tmp_path), Step(1, 1, 63))
        reports.append(tune_model(model, aoe.TuningOption(jobs=1)))
    one, many = reports
    assert many.tasks.total <= one.tasks.total + 2
    assert 0 < many.evaluations <= 1.1 * one.evaluations


@pytest.mark.parametrize("name", ["models.json", "models.yaml"])
def test_a_config_lists_several_models(name, cli, perf, tmp_path):
    path, config = TINY.save(tmp_path / "tiny"), tmp_path / name
    good = {"name": "tiny", "decode": "tiny/with_past.onnx", "input": [20, 8], "output": 1}
    listed = {"models": [{"prefill": "absent.onnx"}, good], "dump_file": "out.yaml"}
    config.write_text((json.dumps if name.endswith("json") else yaml.safe_dump)(listed))
    outcome = cli("llm-perf", "--config", config)
    assert outcome.status == 2
    assert "time to first token" in outcome.stdout
    failed, tiny = yaml.safe_load((tmp_path / "out.yaml").read_text())["models"]
    assert "does not exist" in failed["error"]
    assert (tiny["model"], tiny["timing"]) == ("tiny", "simulated")
    assert tiny["calibrated"] is CHIP.calibrated
    assert [case["input"] for case in tiny["cases"]] == [20, 8]
    assert tiny["cases"][0]["ttft_ms"] == perf(path, output=1)["ttft_ms"]


def test_a_model_too_large_for_the_chip_is_timed_with_a_warning(cli, tmp_path):
    path, chip = TINY.save(tmp_path), write_chip(tmp_path, dram_gib=0.00001)
    dump = tmp_path / "out.yaml"
    outcome = cli("llm-perf", "--decode", path, "--soc_version", chip, "--dump_file", dump)
    assert "Use more devices" in outcome.stderr
    [case] = yaml.safe_load(dump.read_text())["models"][0]["cases"]
    assert f"{rounded(case['tpot_ms'])} ms (simulated" in outcome.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input 2049", "A prompt of 2,049 tokens is longer than with_past.onnx's limit of 2,048"),
        ("--input 8,2000 --output 50", "ask for at most 49"),
        ("--input 1,2 --output 1,2,3", "they go in pairs"),
        ("--input 1,024", "write 1024"),
        ("--input 0", "each from 1 to"),
        ("--output 1e9", "give a whole number"),
        ("--batch 0", "Bad batch"),
        ("--devices 2", "1 layer(s) cannot be shared among 2 devices"),
        ("--devices 1,1", "named twice"),
        ("--input_shape x:1", "input_shape is for visual"),
        ("--embedding config.json", "200 x 64 elements"),
        ("--embedding absent.pt", "no embedding file"),
        ("--decode without_past.onnx", "takes no key-value cache"),
        ("--decode model.onnx", "is not a decoder"),
        ("--dump_file absent/out.yaml", "Cannot write"),
        ("--dump_file ./with_past.onnx", "is an input"),
        ("--dump_file with_past.onnx_data", "is an input"),
        ("--dump_file config.json", "is an input"),
        ("--visual model.onnx --dump_file model.onnx", "is an input"),
        ("--visual ~nobody-at-all/model.onnx", "does not exist"),
        ("--config a.yaml", "Drop --prefill"),
    ],
)
def test_bad_flags_give_one_message(flags, message, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TINY.save(tmp_path, "without_past")
    onnx.save(small_cnn(), "model.onnx")
    outcome = cli("llm-perf", "--prefill", TINY.save(tmp_path), *flags.split())
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert message in outcome.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no key 'models'"),
        ("{models: [{decode: a}], dump_file: config.yml}", "is an input"),
        ("models: []", "Bad models"),
        ("models: [{prefil: a}]", "model 1: There is no key 'prefil'. Did you mean 'prefill'?"),
        ("models: [{input: 3}]", "give prefill, decode or both"),
        ("models: [{decode: a, batch: yes}]", "not true or false"),
        ("models: [{decode: a, precision_mode: fast}]", "precision_mode"),
    ],
)
def test_a_bad_config_gives_one_message(text, message, cli, tmp_path):
    (config := tmp_path / "config.yml").write_text(text)
    outcome = cli("llm-perf", "--config", config)
    assert (outcome.status, outcome.stderr.count("\n")) == (2, 1)
    assert message in outcome.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": 2}, "gives 2 cache tensor(s)"),
        ({"hidden": 128}, "width is 64 in the prefill graph, but 128"),
        ({"vocabulary": 300}, "vocabulary is 200 in the prefill graph, but 300"),
    ],
)
def test_graphs_of_two_models_are_refused(change, message, cli, tmp_path):
    first, second = TINY.save(tmp_path, "without_past"), replace(TINY, **change).save(tmp_path)
    outcome = cli("llm-perf", "--prefill", first, "--decode", second)
    assert outcome.status == 2
    assert message in outcome.stderr


def test_a_step_too_large_to_import_is_named_by_its_length(cli, tmp_path):
    outcome = cli(
        "llm-perf", "--decode", replace(TINY, limit=None).save(tmp_path), "--input", 2**20
    )
    assert outcome.status == 2
    assert "At batch 1 and 1,048,576 token(s): " in outcome.stderr


def test_each_stage_looks_tokens_up_where_its_own_graph_does(perf, tmp_path):
    headless = replace(TINY, takes_embeddings=True).save(tmp_path, "without_past")
    path = TINY.save(tmp_path)
    mixed = perf(headless, decode=path)
    assert mixed["prefill"]["embedding_ms"] == CHIP.hardware.host.us(2 * 20 * 64 * 4) / 1e3
    assert mixed["decode"] == perf(path)["decode"]


def test_an_encoder_of_patches_needs_their_count_and_tells_of_host_operators(cli, tmp_path):
    b = Builder()
    features = b.MatMul(b.input("patches", ["count", 12]), b.weight(12, 4))
    visual = save(b.model(b.Det(b.Reshape(features, [-1, 2, 2]))), tmp_path)
    words = ("llm-perf", "--decode", TINY.save(tmp_path), "--visual", visual, "--output", 1)
    assert "In visual: The model leaves dimensions unfixed" in cli(*words).stderr
    outcome = cli(*words, "--batch", 2, "--input_shape", "patches:9,12", "--json")
    vision = outcome.json["models"][0]["cases"][0]["vision"]
    assert vision["set_input_ms"] == pytest.approx(2 * transfers_ms(9 * 12 * 4))
    assert "type Det" in outcome.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_the_limit_is_read_however_config_json_was_saved(encoding, cli, tmp_path):
    path = TINY.save(tmp_path)
    config = '{"_name_or_path": "模型/对话模型", "max_position_embeddings": 24}'
    (tmp_path / "config.json").write_text(config, encoding)
    refusal = cli("llm-perf", "--decode", path, "--input", 25).stderr
    assert "limit of 24 (max_position_embeddings in config.json)" in refusal


@pytest.mark.parametrize("config", ["{", "[]", '{"n_positions": "many"}'])
def test_a_bad_config_json_gives_a_warning_and_no_limit(config, caplog, tmp_path):
    path = TINY.save(tmp_path)
    (tmp_path / "config.json").write_text(config)
    assert Decoder(read_model(path), with_past=True).limit is None
    assert "No limit can be read" in caplog.text


def test_the_table_of_positions_is_a_limit_too(cli, tmp_path):
    b = Builder()
    tokens, positions = (b.input(n, ["b", "s"], "int64") for n in ("input_ids", "position_ids"))
    x = b.Add(b.Gather(b.weight(50, 8), tokens), b.Gather(b.weight(24, 8), positions))
    cache = b.Concat(b.input("past", ["b", "p", 8]), x, axis=1)
    path = save(b.model(b.MatMul(x, b.Transpose(cache, perm=[0, 2, 1])), cache), tmp_path)
    assert cli("llm-perf", "--decode", path, "--input", 20, "--output", 5).status == 0
    refusal = cli("llm-perf", "--decode", path, "--input", 25).stderr
    assert "limit of 24 (its table of positions)" in refusal


def routing_decoder(folder, dtype):
    b = Builder()
    chosen = b.NonZero(b.input("input_ids", ["b", "s"], "int64"))
    routed = b.Gather(b.weight(500, 8), b.Reshape(chosen, [1, -1]))
    cache = b.Concat(b.input("past", ["b", "p", 8], dtype), routed, axis=1)
    expert = b.MatMul(b.Relu(b.MatMul(routed, b.weight(8, 2048))), b.weight(2048, 2048))
    return save(b.model(expert, cache), folder)


def test_a_type_that_the_chip_lacks_is_refused(cli, tmp_path):
    outcome = cli("llm-perf", "--decode", routing_decoder(tmp_path, "bfloat16"))
    assert (outcome.status, outcome.stderr.count("\n")) == (2, 1)
    assert "--dtype fp16" in outcome.stderr


def test_what_follows_a_size_that_depends_on_data_is_the_hosts_time(cli, tmp_path):
    flags = ("--decode", routing_decoder(tmp_path, "float32"), "--input", 8, "--output", 3)
    outcome = cli("llm-perf", *flags, "--json")
    [case] = outcome.json["models"][0]["cases"]
    assert case["host_ms"] == pytest.approx(
        case["prefill"]["host_ms"] + 2 * case["decode"]["host_ms"]
    )
    assert case["e2e_ms"] / 2 < case["host_ms"] < case["e2e_ms"]
    assert 500 * 8 * 4 <= case["memory_bytes"]["host"] <= case["memory_bytes"]["peak"]
    assert outcome.stderr.startswith("warning: The host takes")


def test_the_other_commands_guess_a_mask_that_fits_the_cache(cli, tmp_path):
    path = TINY.save(tmp_path)
    assert "attention_mask:1,352" in cli("inspect", path).stdout  # 224 cached, and 128 new.
    assert cli("optimize", "--model", path, "--output", tmp_path / "new.onnx").status == 0


def in_own_process(*words):
    """Run `aoe llm-perf` in a process, and return its one case and its peak memory."""
    script = (
        "import sys; from aoe.cli import main; status = main(sys.argv[1:]);"
        "print(open('/proc/self/status').read(), file=sys.stderr); sys.exit(status)"
    )
    command = [sys.executable, "-c", script, "llm-perf", "--json", *map(str, words)]
    done = subprocess.run(command, capture_output=True, check=True, text=True)
    kib = int(done.stderr.partition("VmHWM:")[2].split()[0])
    return json.loads(done.stdout)["models"][0]["cases"][0], kib * 1024


@pytest.mark.acceptance
def test_a_7b_graph_is_sized_within_2_gib_and_with_no_weights(tmp_path):
    path = LLAMA_7B.save(tmp_path)
    case, peak_bytes = in_own_process("--prefill", path, "--input", 2048, "--output", 2049)
    memory = case["memory_bytes"]
    assert peak_bytes < 2 * 2**30
    assert memory["weights"] == pytest.approx(2 * 6.74e9, rel=0.005)
    assert memory["kv_cache"] == LLAMA_7B.cache_bytes(4096) == 2 * 2**30
    assert 1 < memory["peak"] / (memory["weights"] + memory["kv_cache"]) < 1.02


@pytest.fixture(scope="module")
def smollm2_graph(tmp_path_factory):
    if "AOE_PRETRAINED" not in os.environ:
        pytest.skip("AOE_PRETRAINED is not set")
    path = Path(os.environ["AOE_PRETRAINED"]) / "smollm2" / "model.onnx"
    return without_weights(path, tmp_path_factory.mktemp("smollm2"))


@pytest.mark.acceptance
@pytest.mark.parametrize("name", preset_names())
def test_smollm2_is_timed_with_no_weights_and_no_faster_than_they_stream(name, perf, smollm2_graph):
    weight_bytes = 2 * Llama(30, 576, 9, 3, 1536, 49152).matrix_elements
    chip = find_target(name).chip
    floor_ms = (weight_bytes - chip.memory.l2_mib * 2**20) / chip.rates.dram_gb_per_s / 1e6
    case = perf(smollm2_graph, soc_version=name)
    assert case["decode"]["inference_ms"] > floor_ms > 0
