"""Whole models, measured in turn with ONNX Runtime, and the choices that follow from that."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from model_builders import (
    ModelBuilder,
    inverted_residual,
    run_onnxruntime,
    save,
    structured_inputs,
)

import aoe
from aoe.artifact.interface import Interface
from aoe.artifact.recipe import Recipe
from aoe.compiler.pipeline import variants_of
from aoe.frontend.importer import read_model
from aoe.job.in_place.bench import Bench
from aoe.job.in_place.rounds import Entry, Results
from aoe.kernels.cpu.instructions import INSTRUCTION_SETS
from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.runner import CpuRunner
from aoe.kernels.cpu.target import CpuTarget
from aoe.kernels.errors import ProgramError
from aoe.kernels.runner import Timing
from aoe.options.targets import find_target

CPU = {"soc_version": "cpu", "ncore": 1}

pytestmark = pytest.mark.usefixtures("compile_cache")


def dense_layer(rows=48):
    b = ModelBuilder()
    return b.model(
        b.node("Relu", b.node("MatMul", b.input("x", [rows, 96]), b.weight(96, 80), name="dense"))
    )


def report_only(cli, path, *words):
    return cli("tune", "--model", path, "--soc_version", "cpu", "--opt_level", "O0", *words)


def test_the_report_gives_onnx_runtimes_time_beside_ours(cli, tmp_path):
    path, page = save(dense_layer(), tmp_path), tmp_path / "report.html"
    [report] = report_only(cli, path, "--json", "--report", page).json["models"]
    assert report["onnxruntime_us"] > 0 and report["whole_us"] > 0
    assert report["no_onnxruntime_reason"] is None
    assert "<dt>ONNX Runtime</dt>" in page.read_text()
    assert "us in ONNX Runtime" in report_only(cli, path).stdout
    assert aoe.tune(path, soc_version="Ascend310P3").onnxruntime_us is None


def test_external_weights_are_found_and_missing_ones_are_a_reason(cli, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(dense_layer(), path, save_as_external_data=True, location="weights")
    assert report_only(cli, path, "--json").json["models"][0]["onnxruntime_us"] > 0
    (tmp_path / "weights").unlink()
    [report] = report_only(cli, path, "--json").json["models"]
    assert report["onnxruntime_us"] is None and "missing" in report["no_onnxruntime_reason"]
    assert report["tuned_us"] > 0


@pytest.fixture
def clock(monkeypatch):
    """Decide what each run in place takes, and search no kernel alone. Nothing is really timed."""
    clock = SimpleNamespace(
        races=0,
        onnxruntime_us=1e6,
        host_us=1e6,
        kernel_us=lambda build, kernel: 1000.0,
    )

    def steady(us):
        return Timing((us,) * 15)

    def entry(build):
        kernels = {k.workload.key: clock.kernel_us(build, k) for k in build.running_plan.kernels}
        whole = sum(kernels.values()) + clock.host_us * len(build.plan.host_steps)
        return Entry(steady(whole), {key: steady(us) for key, us in kernels.items()})

    def measure(bench, builds, rounds):
        clock.races += 1
        return Results(list(map(entry, builds)), steady(clock.onnxruntime_us))

    monkeypatch.setattr(Bench, "measure", measure)
    monkeypatch.setattr("aoe.job.in_place.search._SHORTEST_US", 0)
    monkeypatch.setattr("aoe.job.in_place.search._TYPES_TRIED", 0)  # Each costs a compile.
    monkeypatch.setattr("aoe.tuners.measured._USUAL_TRIALS", 0)
    monkeypatch.setattr("aoe.job.job.is_busy", lambda threads: False)
    return clock


def tuned(model, **options):
    return aoe.tune(model, jobs=1, **CPU, **options)


def assert_is_right(compiled, model, shapes=None):
    inputs = structured_inputs(model, shapes=shapes)
    outputs = compiled.run(inputs)
    for name, expected in run_onnxruntime(model, inputs).items():
        np.testing.assert_allclose(outputs[name], expected, atol=1e-4 * np.abs(expected).max())


def test_rivals_are_legal_and_differ_in_method_strips_or_threads():
    # One machine everywhere, since the estimates decide which rivals are close enough.
    machine = Machine("test", INSTRUCTION_SETS["avx2"], 32 << 10, 512 << 10, 8 << 20, 2)
    target = CpuTarget(machine, find_target("cpu").build_env)
    b = ModelBuilder()
    convolution = b.model(b.conv(b.input("x", [1, 16, 14, 14]), 16, 16))
    cases = {
        "winograd": convolution,
        "strip": inverted_residual(),
        "row_parts": dense_layer(),
    }
    for knob, model in cases.items():
        plan = variants_of(read_model(model), Recipe(), Interface(), target).plain.plan
        workload = max((k.workload for k in plan.kernels), key=lambda w: w.multiply_adds)
        default = (space := target.space(workload)).default()
        rivals = target.packager.linker.rivals(workload, default)
        assert default not in rivals and any(each[knob] != default[knob] for each in rivals)
        for each in rivals:
            space.check(each)


@pytest.mark.parametrize("outcome", ["wins", "slows the next", "is wrong"])
def test_a_rival_is_banked_if_it_is_right_and_the_whole_model_gains(
    outcome, clock, monkeypatch, caplog
):
    b = ModelBuilder()
    model = b.model(b.conv(b.input("x", [1, 32, 8, 8]), 32, 32))

    def has_rival(build):
        convolution = next(k.workload for k in build.plan.kernels if k.workload.multiply_adds)
        return build.schedules[convolution.key] != build.target.space(convolution).default()

    def kernel_us(build, kernel):
        if kernel.workload.multiply_adds:
            return 8.0 if has_rival(build) else 10.0
        return 5.0 if has_rival(build) and outcome == "slows the next" else 1.0

    def fail(runner, workload, schedule):
        raise ProgramError("3 of 9 results differ")

    clock.kernel_us = kernel_us
    if outcome == "is wrong":
        monkeypatch.setattr(CpuRunner, "check", fail)

    report = tuned(model)

    compiled = aoe.compile(model, **CPU)
    assert has_rival(compiled.build) == (outcome == "wins") == (report.tuned_us < report.default_us)
    assert (compiled.bank_misses, compiled.latency_us) == (0, report.tuned_us)
    assert bool(report.failed_candidates) == ("3 of 9" in caplog.text) == (outcome == "is wrong")
    assert_is_right(compiled, model)


def test_a_model_that_the_host_runs_faster_goes_there_but_not_into_a_library(
    cli, clock, tmp_path, monkeypatch, caplog
):
    path = save(model := dense_layer(), tmp_path)
    clock.onnxruntime_us = clock.host_us = 500.0

    report = tuned(path)

    assert report.faster_on_host == ["*"] and 500 < report.tuned_us < report.default_us
    compiled = aoe.compile(path, **CPU)
    assert not compiled.build.plan.kernels and compiled.latency_us == report.tuned_us
    assert {choice.miss for choice in compiled.build.for_library().choices.values()} == {None}
    assert not caplog.records
    assert_is_right(compiled, model)
    assert (again := tuned(path)).tasks.run == 0 and again.tuned_us == report.tuned_us
    records = cli("bank", "list", "--json").json["records"]
    assert {(each["timing"], each["state"]) for each in records} == {("measured", "current")}

    words = ["--model", path, "--soc_version", "cpu", "--ncore", "1", "--output", tmp_path / "m"]
    assert cli("compile", *words, "--shared_library").status == 0
    assert (tmp_path / "m.so").stat().st_size > 96 * 80 * 4
    assert_is_right(loaded := aoe.load(tmp_path / "m.aoem"), model)
    assert cli("verify", tmp_path / "m.aoem", "--model", path).status == 0
    with pytest.raises(aoe.InputError, match="shared_library"):
        loaded.export(tmp_path / "other")

    clock.onnxruntime_us = clock.host_us = 1050.0
    monkeypatch.setenv("REPEAT_TUNE", "True")
    assert not tuned(path).faster_on_host and not aoe.compile(path, **CPU).host_us


@pytest.mark.acceptance
def test_a_range_on_the_host_keeps_its_sizes_and_its_limits(clock):
    model, shape = dense_layer("rows"), {"input_shape": "x:1~8,96"}
    clock.onnxruntime_us = clock.host_us = 500.0
    assert tuned(model, **shape).faster_on_host == ["*"]
    compiled = aoe.compile(model, **CPU, **shape)
    assert not compiled.build.plan.kernels and compiled.outputs["t1_0"].shape == (8, 80)
    for rows in (1, 5, 8):
        assert_is_right(compiled, model, {"x": [rows, 96]})
    with pytest.raises(aoe.InputError, match="1~8"):
        compiled.run({"x": np.zeros((9, 96), "float32")})


@pytest.mark.acceptance
def test_one_slow_type_goes_to_the_host_and_the_rest_stays(clock, monkeypatch):
    monkeypatch.setattr("aoe.job.in_place.search._TYPES_TRIED", 2)
    b = ModelBuilder()
    product = b.node("MatMul", b.input("x", [48, 96]), b.weight(96, 80))
    model = b.model(b.node("Softmax", product))
    clock.host_us = 100.0
    clock.kernel_us = lambda build, kernel: 1000.0 if kernel.type == "Softmax" else 10.0

    report = tuned(model)

    assert report.faster_on_host == ["Softmax"] and report.tuned_us < report.default_us
    plan = (compiled := aoe.compile(model, **CPU)).build.plan
    assert [[s.type for s in x] for x in (plan.kernels, plan.host_steps)] == [
        ["MatMul"],
        ["Softmax"],
    ]
    assert_is_right(compiled, model)


@pytest.mark.acceptance
@pytest.mark.parametrize("kernel_count", [3, 1], ids=["default", "searched"])
def test_each_gear_takes_the_layout_that_runs_faster_whole(kernel_count, clock):
    b, gears = ModelBuilder(), {"input_shape": "x:-1,32,8,8", "dynamic_batch_size": "1,2"}
    model = b.model(b.conv(b.input("x", ["batch", 32, 8, 8]), 32, 32, kernel=1))
    clock.kernel_us = lambda build, _: 1.0 if len(build.plan.kernels) == kernel_count else 10.0

    report = tuned(model, Fop_format=True, **gears)

    compiled = aoe.compile(model, **CPU, **gears)
    assert [len(build.plan.kernels) for build in compiled.builds] == [kernel_count] * 2
    assert compiled.latency_us == report.tuned_us <= report.default_us
    assert_is_right(compiled, model, {"x": [2, 32, 8, 8]})


def test_an_interrupted_or_late_search_in_place_is_finished_by_reload(clock, tmp_path, monkeypatch):
    path, measure = save(dense_layer(), tmp_path), Bench.measure
    clock.onnxruntime_us = clock.host_us = 500.0

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Bench, "measure", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tuned(path)
    monkeypatch.setattr(Bench, "measure", measure)
    late = tuned(path, reload=True, time_budget=1e-9)
    assert (late.left, late.faster_on_host, clock.races) == (["placement of a model"], [], 0)
    report = tuned(path, reload=True)
    assert (report.tasks.run, report.evaluations, report.faster_on_host) == (1, 0, ["*"])


@pytest.mark.acceptance
def test_the_service_tunes_in_place_and_gives_onnx_runtimes_time(fleet, tmp_path):
    service, path = fleet.serve(), save(model := dense_layer(1024), tmp_path)
    job = service.client.submit(path, **CPU)
    service.succeed(job)
    [report] = service.client.result(job)["models"]
    assert report["onnxruntime_us"] > 0 and report["tasks"]["run"] == 2
    assert '"measured in place"' in service.http.get("/v1/bank/export").text
    service.client.download(job, tmp_path / "m.aoem")
    assert_is_right(aoe.load(tmp_path / "m.aoem"), model)
