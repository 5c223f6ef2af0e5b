"""`aoe profile`, PROFILING_MODE and the trace: all three must tell the same story."""

import csv
import json
import re
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from model_builders import (
    ModelBuilder,
    attention,
    cramped_chip,
    one_node,
    residual_network,
    save,
    seeded_model,
    small_cnn,
    write_chip,
)
from paths import ROOT
from quantized_models import quantized
from random_graphs import models

import aoe
from aoe.frontend.importer import read_model
from aoe.frontend.importer.inputs import example_shapes, model_inputs
from aoe.profiling.advice import advice_for
from aoe.runtime.profile import trace
from aoe.runtime.profile.layers import profile_of

ODD_NAMES = ['=HYPERLINK("x")', "+1", "-2", "@a", " =b", '<img src="x">', "a,b\r\n'c", "层\x1b[2J"]


def named_chain(names):
    b = ModelBuilder()
    x = b.input("x", [1, 16, 8, 8])
    for name in names:
        x = b.conv(x, 16, 16, name=name)
    return b.model(x)


def with_a_host_step():
    b = ModelBuilder()
    return b.model(b.conv(b.on_host(b.conv(b.input("x", [1, 16, 8, 8]), 16, 16)), 16, 16))


def product(m, k, n):
    b = ModelBuilder()
    return b.model(b.node("MatMul", b.input("x", [m, k]), b.weight(k, n)))


def rows_of(path):
    """The spans of each (process, thread), by the names that a viewer shows."""
    events = json.loads(path.read_text())["traceEvents"]
    titles = {(e["name"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    rows = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        process = titles["process_name", event["tid"]].partition(" (simulated")[0]
        rows[process, titles["thread_name", event["tid"]]].append(event)
    return rows


def end_of(span):
    return span["ts"] + span["dur"]


def check_agreement(cli, folder, model, chip="Ascend310P3", **options):
    """Against the latency that the compiler reports."""
    compiled = aoe.compile(model, soc_version=str(chip), **options)
    compiled.save(folder / "m.aoem")
    profile = cli("profile", folder / "m.aoem", "--json", "--trace", folder / "t.json").json
    rows, target = rows_of(folder / "t.json"), compiled.build.target
    assert 1000 * profile["total_ms"] == pytest.approx(compiled.latency_us)
    assert 1000 * (profile["total_ms"] - profile["kernel_ms"]) == pytest.approx(
        target.hardware.inference_us
    )
    for table in (profile["by_name"], profile["by_type"]):
        assert sum(row["avg_ms"] for row in table) == pytest.approx(profile["kernel_ms"])
        assert sum(row["percent"] for row in table) == pytest.approx(100 * bool(table))

    for spans in rows.values():
        assert all(end_of(a) <= b["ts"] + 1e-6 for a, b in pairwise(spans))
    [host], layers = rows.pop((target.name, "host")), rows.pop((target.name, "layers"), [])
    assert end_of([host, *layers][-1]) == pytest.approx(compiled.latency_us, abs=1e-3)
    assert all(end_of(a) == pytest.approx(b["ts"]) for a, b in pairwise([host, *layers]))
    for row in profile["by_name"]:
        own = [s for s in layers if (s["name"], s["args"]["does"]) == (row["name"], row["type"])]
        assert 100 * len(own) == row["calledTimes"]
        assert sum(s["dur"] for s in own) == pytest.approx(
            1000 * row["avg_ms"], abs=len(own) * 2e-3
        )

    # Every instruction lies in a layer of its own name, and the last one ends with that layer.
    starts, last = [layer["ts"] for layer in layers], {}
    for span in (span for spans in rows.values() for span in spans if span["dur"] > 4e-3):
        at = np.searchsorted(starts, span["ts"] + 2e-3, "right") - 1
        assert span["name"] == layers[at]["name"]
        last[at] = max(last.get(at, 0), end_of(span))
    assert len(last) == len(compiled.build.plan.kernels)
    assert last == pytest.approx({at: end_of(layers[at]) for at in last}, abs=5e-3)
    return profile, rows


@pytest.mark.parametrize("chip", ["Ascend310P3", "Ascend910B4"])
@pytest.mark.parametrize("model", [small_cnn, attention, with_a_host_step])
def test_the_layers_the_total_and_the_trace_agree(cli, tmp_path, model, chip):
    profile, rows = check_agreement(cli, tmp_path, model(), chip)
    assert {("core 0", "cube (M)"), ("core 0", "load (MTE2)")} <= set(rows)
    on_host = [row["type"] for row in profile["by_name"] if row["bound"] == "host"]
    assert on_host == (["Mod"] if model is with_a_host_step else [])


@settings(max_examples=10, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(models())
def test_they_agree_for_random_graphs(cli, tmp_path, model):
    check_agreement(cli, tmp_path, model)


def test_they_agree_for_a_hand_written_kernel(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", str(ROOT / "examples/operators"))
    b = ModelBuilder()
    x, w = b.input("x", [200, 150]), b.weight(150, 300)
    profile, _ = check_agreement(
        cli, tmp_path, b.model(b.node("MatMulRelu", x, w, domain="com.example"))
    )
    assert "host" not in [row["bound"] for row in profile["by_name"]]
    build = aoe.load(tmp_path / "m.aoem").build
    [workload] = [k.workload for k in build.plan.kernels if k.workload.multiply_adds]
    assert "+= mmad" in build.target.packager.listing(
        workload, build.choices[workload.key].schedule
    )


def test_int8_stays_under_the_roofline(cli, tmp_path):
    check_agreement(cli, tmp_path, quantized(product(512, 2048, 512), tmp_path))
    profile = profile_of(aoe.load(tmp_path / "m.aoem").build)
    [layer] = [layer for layer in profile.by_name if layer.multiply_adds]
    assert layer.multiply_adds == 512 * 2048 * 512 // 2
    assert layer.multiply_adds / layer.busy_us["cube"] <= profile.peak_multiply_adds_per_us
    assert "quantize" not in advice_for(replace(layer, is_tuned=True), profile).remedy


@pytest.mark.acceptance
@pytest.mark.parametrize("chip", ["Ascend310P3", "Ascend910B4"])
@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2", "bert_base"])
def test_they_agree_for_whole_models(cli, tmp_path, name, chip):
    path = seeded_model(name, tmp_path)
    shapes = example_shapes(model_inputs(read_model(path).proto.graph), {})
    check_agreement(cli, tmp_path, path, chip, input_shape=shapes)


def test_they_agree_for_a_model_in_pieces(cli, tmp_path):
    chip, model = cramped_chip(tmp_path), residual_network()
    report = aoe.tune(model, soc_version=str(chip), job_type=1, jobs=1)
    profile, _ = check_agreement(cli, tmp_path, model, chip)
    assert max(row["calledTimes"] for row in profile["by_name"]) > 100
    cuts = profile_of(aoe.load(tmp_path / "m.aoem").build).cuts
    assert [cut.group for cut in cuts] == report.groups != []


def test_they_agree_for_a_model_that_does_nothing(cli, tmp_path):
    profile, _ = check_agreement(cli, tmp_path, one_node("Flatten", [2, 3, 4]))
    assert profile["by_name"] == []
    assert cli("profile", tmp_path / "m.aoem", "--report", tmp_path / "r.html").status == 0


def test_the_traces_products_are_the_models(cli, tmp_path):
    _, rows = check_agreement(cli, tmp_path, product(256, 512, 1024))
    cubes = [spans for (_, unit), spans in rows.items() if unit == "cube (M)"]
    sizes = (re.findall(r"\d+", span["args"]["does"]) for spans in cubes for span in spans)
    assert sum(int(m) * int(k) * int(n) for m, k, _, n in sizes) == 256 * 512 * 1024
    assert len(cubes) > 1


def test_a_long_trace_is_shortened_and_still_agrees(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "MAX_SPANS", 3000)
    _, rows = check_agreement(cli, tmp_path, one_node("MatMul", [2048, 2048], [2048, 2048]))
    does = [span["args"]["does"] for spans in rows.values() for span in spans]
    assert len(does) <= 3000 and any("more tile" in each for each in does)


def test_a_file_of_an_older_simulator_is_timed_anew(cli, tmp_path):
    model = aoe.compile(small_cnn())
    choices = {key: replace(choice, us=1.0) for key, choice in model.build.choices.items()}
    type(model)(replace(model.build, stamp="old", running_choices=choices)).save(
        tmp_path / "m.aoem"
    )
    outcome = cli("profile", tmp_path / "m.aoem", "--json")
    assert 1000 * outcome.json["total_ms"] == pytest.approx(model.latency_us)
    assert "worked out anew" in outcome.stderr


@pytest.mark.parametrize(
    ("bound", "model", "figures", "word"),
    [
        ("DRAM", product(1, 1024, 1024), {"dram_gb_per_s": 1}, "mostly weights"),
        ("DRAM", one_node("Relu", [1 << 20]), {"dram_gb_per_s": 1}, "mostly activations"),
        ("launch", one_node("Relu", [16]), {"launch_us": 500}, "Starting it"),
        ("vector", one_node("Exp", [1 << 18]), {"vector": 1}, "vector"),
        ("cube", product(512, 512, 512), {"mmad_cycles": 100_000}, "cube"),
        ("unfold", product(512, 512, 512), {"l1_to_l0a": 1}, "unfold"),
        ("transfer", product(512, 512, 512), {"load": 0.1}, "load"),
    ],
)
def test_a_layer_is_bound_by_the_part_that_was_made_slow(tmp_path, bound, model, figures, word):
    chip = str(write_chip(tmp_path, **figures))
    profile = profile_of(aoe.compile(model, soc_version=chip).build)
    slowest = max(profile.by_name, key=lambda layer: layer.us)
    evidence, remedy = advice_for(slowest, profile)
    assert slowest.bound == bound and word in evidence
    assert ("Tune the model" in remedy) == (bound != "launch")
    assert "Tune the model" not in advice_for(replace(slowest, is_tuned=True), profile).remedy


@pytest.mark.parametrize(
    ("operator", "given", "advised", "word"),
    [
        ("Erf", {}, {"op_select_implmode": "high_performance_for_all"}, "high_performance_for_all"),
        ("Relu", {"precision_mode": "force_fp32"}, {}, "float32"),
    ],
)
def test_advice_for_the_vector_unit_helps(tmp_path, operator, given, advised, word):
    b, chip = ModelBuilder(), str(write_chip(tmp_path, vector=4))
    x = b.input("x", [1 << 16])
    for _ in range(8):
        x = b.node(operator, b.node("Neg", x))
    before, after = (aoe.compile(b.model(x), soc_version=chip, **each) for each in (given, advised))
    profile = profile_of(before.build)
    assert word in advice_for(replace(profile.by_type[0], is_tuned=True), profile).remedy
    assert after.latency_us < before.latency_us


def test_memory_over_time_counts_what_is_live():
    b = ModelBuilder()
    first = b.on_host(b.input("x", [1000]))
    noise = b.node("RandomNormalLike", b.node("RandomNormalLike", first))  # They join no region.
    model = b.model(b.node("Mod", noise, first, fmod=1))
    # Each tensor is 4,000 bytes, and `first` waits for the last step.
    assert profile_of(aoe.compile(model).build).live_bytes == [8000, 8000, 12_000, 12_000]


def test_the_text_has_time_profilers_tables(cli, tmp_path):
    path = save(small_cnn(), tmp_path)
    lines = cli("profile", f"--modelPath={path}", "--loopCount=7").stdout.splitlines()
    columns = ["avg(ms)", "percent", "calledTimes", "opTotalTime", "bound"]
    headers = [line.split() for line in lines if line.startswith("op")]
    assert headers == [["opName", *columns], ["opType", *columns]]
    average, _, calls, total = next(x.split()[1:5] for x in lines if x.startswith("Conv "))
    assert (int(calls), float(total)) == (3 * 7, pytest.approx(7 * float(average), abs=1e-5))
    assert "simulated" in lines[-2]
    found = re.fullmatch(r"total time : (\S+) ms, kernel cost : \S+ ms", lines[-1])
    assert 1000 * float(found[1]) == pytest.approx(aoe.compile(path).latency_us, abs=0.01)


def test_an_edited_chip_is_called_uncalibrated_everywhere(cli, tmp_path):
    model, chip = save(small_cnn(), tmp_path), write_chip(tmp_path, clock_mhz=999)
    files = [f"--{kind}={tmp_path / kind}" for kind in ("csv", "trace", "report")]
    assert "uncalibrated" in cli("profile", model, "--soc_version", chip, *files).stdout
    assert "uncalibrated" in cli("perf", "-m", model, "--soc_version", chip).stdout
    assert all("uncalibrated" in (tmp_path / kind).read_text() for kind in ("trace", "report"))
    assert (tmp_path / "csv").read_text().splitlines()[1].endswith("simulated,False")


def test_names_stay_text(cli, tmp_path):
    model, table = save(named_chain(ODD_NAMES), tmp_path), tmp_path / "new" / "p.csv"
    outcome = cli("profile", model, "--csv", table, "--trace", tmp_path / "t.json")
    assert "\x1b" not in outcome.stdout
    with table.open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["table"] == "by_name"]
    defused = [f"'{name}" for name in ODD_NAMES[:5]] + ODD_NAMES[5:]
    assert [row["name"] for row in rows if row["type"] == "Conv"] == defused
    cubes = rows_of(tmp_path / "t.json")["core 0", "cube (M)"]
    assert list(Counter(span["name"] for span in cubes)) == ODD_NAMES


def test_the_inputs_choose_the_gear(cli, tmp_path):
    model = aoe.compile(small_cnn(batch="n"), input_shape="x:-1,3,16,16", dynamic_batch_size="1,8")
    model.save(path := tmp_path / "m.aoem")
    np.zeros((1, 3, 16, 16), "float32").tofile(tmp_path / "x.bin")
    small = cli("profile", path, "--inDataPath", tmp_path / "x.bin", "--json").json
    assert (small["gear"], cli("profile", path, "--json").json["gear"]) == ("1", "8")
    assert 1000 * small["total_ms"] == pytest.approx(model.gears[0].latency_us)


def test_fp16_priority_sets_the_precision(cli, tmp_path):
    path = save(small_cnn(), tmp_path)
    for flag, mode in (("True", "force_fp16"), ("false", "must_keep_origin_dtype")):
        profile = cli("profile", path, f"--fp16Priority={flag}", "--json").json
        expected = aoe.compile(path, precision_mode=mode).latency_us
        assert 1000 * profile["total_ms"] == pytest.approx(expected)


def test_a_processors_flags_are_not_ignored_in_silence(cli, tmp_path):
    outcome = cli("profile", save(small_cnn(), tmp_path), "--numThreads=2", "--cpuBindMode=-1")
    assert outcome.status == 0
    assert re.findall(r"warning: --(\w+)", outcome.stderr) == ["numThreads", "cpuBindMode"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name one model"),
        ("model.onnx --modelPath m.aoem", "Name one model"),
        ("missing.aoem", "Cannot read"),
        ("m.aoem --loopCount 0", "at least 1"),
        ("m.aoem --soc_version Ascend310", "compiled already"),
        ("m.aoem --fp16Priority", "--fp16Priority cannot apply"),
        ("model.onnx --fp16Priority --precision_mode force_fp32", "Keep one"),
        ("m.aoem --inDataPath missing.bin", "missing.bin"),
        ("m.aoem --report ./m.aoem", "--report and the model are both"),
        ("m.aoem --csv out --trace out", "--trace and --csv are both"),
        ("m.aoem --csv .", "is a folder"),
        ("m.aoem --trace m.aoem/t.json", "is a file"),
    ],
)
def test_bad_input(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    aoe.compile(save(one_node("Relu", [4]), tmp_path)).save("m.aoem")
    outcome = cli("profile", *words.split())
    assert outcome.status == 2 and message in outcome.stderr


def test_profiling_mode_makes_a_run_write_its_profile(cli, tmp_path, work_folder, monkeypatch):
    model, inputs = aoe.compile(small_cnn()), {"x": np.ones((1, 3, 16, 16), "float32")}
    model.run(inputs)
    assert not list(work_folder.glob("PROF_*"))
    monkeypatch.setenv("PROFILING_MODE", "true")
    model.run(inputs), model.run(inputs)
    [folder] = work_folder.glob("PROF_*")
    profile = json.loads((folder / "profile.json").read_text())
    assert 1000 * profile["total_ms"] == pytest.approx(model.latency_us)
    assert rows_of(folder / "trace.json") and (folder / "profile.csv").stat().st_size

    model.save(tmp_path / "m.aoem"), np.savez(tmp_path / "in.npz", **inputs)
    outcome = cli("run", tmp_path / "m.aoem", "-i", tmp_path / "in.npz", "-o", tmp_path / "o.npz")
    told = Path(re.fullmatch(r"The profile is in (.*)\.\n", outcome.stderr)[1])
    assert set(work_folder.glob("PROF_*")) == {folder, told}
