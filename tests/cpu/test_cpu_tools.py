"""The profilers and the service, on this processor."""

import json
import os
import threading
import time
from contextlib import suppress

import pytest
from llamas import Llama
from model_builders import (
    ModelBuilder,
    one_node,
    run_onnxruntime,
    save,
    small_cnn,
    structured_inputs,
)
from processes import wait_for

import aoe
from aoe import dsl
from aoe.kernels import cores as cores_module
from aoe.kernels.cpu import machine
from aoe.kernels.cpu.engine import Engine
from aoe.runtime.native import NativeExecutor

pytestmark = pytest.mark.usefixtures("compile_cache")


@pytest.fixture
def compiled(tmp_path):
    aoe.compile(small_cnn(), soc_version="cpu").save(path := tmp_path / "m.aoem")
    return path


class FakeClock:
    """Stands in for `time.perf_counter`, and moves only when it is told to."""

    def __init__(self):
        self.seconds = 0.0

    def advance(self, seconds):
        self.seconds += seconds


@pytest.fixture
def clock(monkeypatch):
    fake = FakeClock()
    monkeypatch.setattr(time, "perf_counter", lambda: fake.seconds)
    return fake


def test_a_profile_times_real_runs(cli, compiled, tmp_path, clock, monkeypatch):
    execute, runs = Engine.execute, []

    def execute_in_a_minute(*arguments):
        runs.append(clock.advance(60))
        return execute(*arguments)

    monkeypatch.setattr(Engine, "execute", execute_in_a_minute)
    files = {flag: tmp_path / flag for flag in ("trace", "report", "csv")}
    words = [word for flag, path in files.items() for word in (f"--{flag}", path)]
    profile = cli("profile", compiled, "--loopCount", 7, "--json", *words).json
    assert len(runs) == 1 + 7
    assert (profile["timing"], profile["target"]) == ("measured", "cpu")
    assert 60_000 == profile["total_ms"] > profile["kernel_ms"] > 0
    assert {row["type"]: row["calledTimes"] for row in profile["by_type"]}["Conv"] == 21
    assert (
        "measured" in files["report"].read_text() and "simulated" not in files["report"].read_text()
    )
    spans = [e for e in json.loads(files["trace"].read_text())["traceEvents"] if e["ph"] == "X"]
    assert sum(each["dur"] for each in spans) == pytest.approx(1000 * profile["total_ms"], abs=0.1)


def test_a_profile_measures_the_host_too(cli, tmp_path, clock, monkeypatch):
    monkeypatch.setattr(
        "aoe.runtime.host_steps.HostRunner.run",
        lambda _, operands: clock.advance(60) or operands[:1],
    )
    b = ModelBuilder()
    path = save(b.model(b.node("Relu", b.on_host(b.input("x", [4])))), tmp_path)
    profile = cli("profile", path, "--soc_version=cpu", "--loopCount=2", "--json").json
    slowest = profile["by_type"][0]
    assert (slowest["type"], slowest["avg_ms"]) == ("Mod", 60_000)
    assert profile["host_ms"] == 60_000


def test_threads_and_binding(cli, compiled, monkeypatch):
    seen, timed, cores = [], NativeExecutor.timed, cores_module.usable_cores()

    pinned = sorted(cores_module.cores_to_bind(1, cores_module.available_cores()))
    others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}

    def bound():
        masks = []
        for thread in set(os.listdir("/proc/self/task")) - others:
            with suppress(ProcessLookupError):
                masks.append(os.sched_getaffinity(int(thread)))
        return sorted({min(mask) for mask in masks if len(mask) == 1 < len(cores)})

    def spy(executor, *arguments):
        result = timed(executor, *arguments)
        if executor.threads > 1:
            wait_for(lambda: bound() == pinned)
        seen.append((executor.threads, bound()))
        return result

    monkeypatch.setattr(NativeExecutor, "timed", spy)
    assert cli("profile", compiled, "--numThreads", 1, "--cpuBindMode", 0).status == 0
    assert cli("profile", compiled, "--cpuBindMode", 1).status == 0
    assert [threads for threads, _ in seen] == [1, len(pinned)]
    assert len(cores) == 1 or [own for _, own in seen] == [[], pinned]
    assert cores_module.usable_cores() == cores
    assert "may use" in cli("profile", compiled, "--numThreads", len(cores) + 1).stderr


def test_cores_are_chosen_by_their_class(monkeypatch):
    monkeypatch.setattr(cores_module, "usable_cores", lambda: list(range(6)))
    monkeypatch.setattr(cores_module, "_speed_of", [300, 300, 700, 700, 700, 1024].__getitem__)
    assert [cores_module.cores_to_bind(mode, 3) for mode in (1, -1, 0)] == [
        [5, 2, 3],
        [2, 3, 4],
        None,
    ]


def test_profiling_mode(compiled, work_folder, monkeypatch):
    monkeypatch.setenv("PROFILING_MODE", "true")
    aoe.load(compiled).run(structured_inputs(small_cnn()))
    [path] = work_folder.glob("PROF_*/profile.json")
    assert json.loads(path.read_text())["timing"] == "measured"


def test_perf_under_real_load(cli, compiled):
    figures = cli("perf", "-m", compiled, "-s", 20, "-t", 3, "--json").json
    assert figures["timing"] == "measured"
    assert 0 < figures["ms"]["inference"]["min"] < figures["ms"]["end_to_end"]["max"]
    assert "one device" in cli("perf", "-m", compiled, "-d", 2).stderr


def test_perf_tells_a_paced_load_from_a_swamping_one(cli, compiled, clock, monkeypatch):
    class EventOnTheClock(threading.Event):
        def wait(self, timeout=None):
            return super().wait() if timeout is None else clock.advance(timeout) or self.is_set()

    monkeypatch.setattr(threading, "Event", EventOnTheClock)
    monkeypatch.setattr(NativeExecutor, "run_accepted", lambda *_: clock.advance(0.02))
    paced = cli("perf", "-m", compiled, "-s", 4, "-l", 2, "-v", 200, "--json").json
    assert (paced["qps"], paced["diagnosis"]) == (pytest.approx(10), "settings")
    assert paced["ms"]["end_to_end"]["min"] == pytest.approx(40)
    swamped = cli("perf", "-m", compiled, "-s", 8, "-v", 1, "-q", 3)
    assert swamped.status == 1 and "Up to 7 request(s) waited" in swamped.stderr
    assert "contention" in swamped.stdout


def test_llm_perf(cli, tmp_path):
    path = Llama(layers=1).save(tmp_path)
    words = [
        "llm-perf",
        "--prefill",
        path,
        "--decode",
        path,
        "--input",
        5,
        "--output",
        2,
        "--soc_version",
        "cpu",
    ]
    [report] = cli(*words, "--json").json["models"]
    assert report["timing"] == "measured" and report["cases"][0]["ttft_ms"] > 0
    assert "Drop it" in cli(*words, "--devices", 2).stderr


@pytest.mark.skipif(machine.this_architecture() != "x86_64", reason="needs x86_64")
def test_a_job_stays_with_the_kind_of_processor_that_began_it(fleet, tmp_path, monkeypatch):
    model, gate = one_node("Softmax", [8, 16]), fleet.gate_searches()
    service = fleet.serve(jobs=0)
    monkeypatch.setenv("AOE_CPU_INSTRUCTIONS", "sse2")
    first = fleet.work()
    job = service.client.submit(save(model, tmp_path), soc_version="cpu")
    gate.catch()
    first.kill()
    gate.open()

    monkeypatch.delenv("AOE_CPU_INSTRUCTIONS")
    other = fleet.work(worker_timeout=4)
    wait_for(lambda: service.http.get("/v1/status").json()["workers"] == 1)  # The task is free.
    service.succeed(
        service.client.submit(save(one_node("Relu", [4]), tmp_path, "b.onnx"), soc_version="cpu")
    )
    assert not service.client.job(job).has_ended
    monkeypatch.setenv("AOE_CPU_INSTRUCTIONS", "sse2")
    fleet.work()

    assert service.succeed(job).summary.timing == "measured"
    assert other.id not in {worker for *_, worker in service.task_events(job)}
    service.client.download(job, tmp_path / "m.aoem")
    compiled, inputs = aoe.load(tmp_path / "m.aoem"), structured_inputs(model)
    assert compiled.build.target.machine.instructions.name == "sse2" and compiled.bank_misses == 0
    for name, expected in run_onnxruntime(model, inputs).items():
        assert compiled.run(inputs)[name] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(aoe.InputError):
        service.client.submit(tmp_path / "m.aoem", soc_version="cpu")


def test_an_operator_that_is_not_tuned_shows_no_gain(caplog):
    x = dsl.placeholder((64, 64), "float16")
    schedule = dsl.auto_schedule(x * x + 1, soc_version="cpu", search=False)
    assert schedule.us == schedule.default_us
    assert not caplog.records
