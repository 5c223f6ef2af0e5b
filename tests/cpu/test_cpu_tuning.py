"""Tuning by measurement: what is kept, what fails, and what survives a kill."""

import json
import os
import random
import signal
import sys

import numpy as np
import pytest
from model_builders import (
    ModelBuilder,
    attention,
    run_onnxruntime,
    save,
    structured_inputs,
)
from processes import finish

import aoe
from aoe.job.journal import Journal
from aoe.kernels.cores import available_cores
from aoe.kernels.cpu import stopwatch
from aoe.kernels.cpu.instructions import INSTRUCTION_SETS
from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.runner import CpuRunner
from aoe.kernels.cpu.target import CpuTarget
from aoe.kernels.runner import Timing
from aoe.options.targets import find_target
from aoe.tuners.measured import tune_measured, wins_beyond_noise

pytestmark = pytest.mark.usefixtures("compile_cache")


@pytest.fixture(autouse=True)
def _kernels_alone(monkeypatch):
    """Leave out the runs of the whole model, which `test_cpu_in_place.py` is about."""
    monkeypatch.setattr("aoe.job.job.search_in_place", lambda bench, tasks: None)
    monkeypatch.setattr("aoe.job.job.with_whole_times", lambda report, bench, tasks: report)


def dense_layer(rows=48):
    b = ModelBuilder()
    return b.model(
        b.node("Relu", b.node("MatMul", b.input("x", [rows, 96]), b.weight(96, 80), name="dense"))
    )


def workload_of(model):
    [kernel] = aoe.compile(model, soc_version="cpu").build.plan.kernels
    return kernel.workload


def assert_is_right(compiled, model):
    inputs = structured_inputs(model)
    for name, expected in run_onnxruntime(model, inputs).items():
        np.testing.assert_allclose(
            compiled.run(inputs)[name], expected, atol=1e-4 * np.abs(expected).max()
        )


def test_a_tune_is_banked_for_its_processor_threads_and_compiler(cli, tmp_path, monkeypatch):
    path = save(model := dense_layer(), tmp_path)
    [report] = cli("tune", "--model", path, "--soc_version", "cpu", "--json").json["models"]
    assert (report["timing"], report["failed_candidates"]) == ("measured", 0)
    assert report["evaluations"] > 10
    assert 0 < report["bound_us"] < report["tuned_us"] <= report["default_us"]
    assert aoe.tune(path, soc_version="cpu").evaluations == 0
    compiled = aoe.compile(path, soc_version="cpu")
    assert (compiled.bank_misses, compiled.latency_us) == (0, report["tuned_us"])
    assert_is_right(compiled, model)

    [record] = cli("bank", "list", "--json").json["records"]
    assert (record["timing"], record["state"]) == ("measured", "current")
    assert "int STAGE(" in cli("bank", "show", record["key"]).stdout
    assert cli("bank", "verify").status == 0
    (tmp_path / "export").write_text(cli("bank", "export").stdout)

    if available_cores() > 1:
        assert aoe.compile(path, soc_version="cpu", ncore=1).bank_hits == 0
    other = tmp_path / "other-cc"
    other.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo "patched $(cc --version)" || exec cc "$@"\n'
    )
    other.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("CC", str(other))
        assert aoe.compile(path, soc_version="cpu").bank_hits == 0

    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "second"))
    with monkeypatch.context() as patch:
        patch.setattr(CpuRunner, "_times", lambda *_: pytest.fail("an import ran code"))
        assert cli("bank", "import", tmp_path / "export").status == 0
    assert len(cli("bank", "list", "--json").json["records"]) == 1


def test_job_type_1_tunes_the_groups_and_formats_are_searched():
    report = aoe.tune(model := attention(length=24), soc_version="cpu", job_type=1)
    assert report.tasks.run == 1
    assert aoe.tune(dense_layer(), soc_version="cpu", job_type=1).tasks.total == 0
    assert aoe.tune(model, soc_version="cpu", Fop_format=True).tasks.reused == 1
    assert_is_right(aoe.compile(model, soc_version="cpu"), model)


class Noisy(CpuTarget):
    """The default takes 100 us and all the others `other_us`, give or take a tenth."""

    def __init__(self, other_us, seed):
        # One machine everywhere, so that a seed gives the same luck everywhere.
        machine = Machine("test", INSTRUCTION_SETS["avx2"], 32 << 10, 512 << 10, 8 << 20, 2)
        super().__init__(machine, find_target("cpu").build_env)
        self._other_us, self._random = other_us, random.Random(seed)
        self.runner = self

    def measure(self, workload, schedules, *, interleaved=False):
        rounds, default = range(31 if interleaved else 1), self.space(workload).default()
        true_us = (100 if schedule == default else self._other_us for schedule in schedules)
        return [
            Timing(tuple(us * self._random.uniform(0.9, 1.1) for _ in rounds)) for us in true_us
        ]


def test_luck_does_not_win_and_a_real_gain_does():
    workload = workload_of(dense_layer())
    default = Noisy(0, 0).space(workload).default()
    lucky = [tune_measured(workload, Noisy(100, seed)) for seed in range(10)]
    assert sum(tuned.schedule != default for tuned in lucky) <= 1
    better = tune_measured(workload, Noisy(85, 0))
    assert better.schedule != default
    assert better.cost_us == pytest.approx(85, rel=0.04)  # The best of the trials was about 77.
    assert not wins_beyond_noise([99.5] * 50, [100] * 50)


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("__builtin_trap();", "crashed"),
        ("for (;;);", "hanging"),
        ("first_row += 12;", "differ from the reference"),
    ],
)
def test_a_bad_candidate_is_recorded_and_tuning_goes_on(sabotage, cause, monkeypatch, caplog):
    space = find_target("cpu").space(workload_of(model := dense_layer()))
    [(default, _)] = space.stages(space.default())
    victims, times = [], stopwatch.Stopwatch.times

    def sabotaging(self, workload, programs, *arguments):
        """Break the first code that the search tries after the default's."""
        with monkeypatch.context() as patch:
            for program in programs:
                [code] = program.codes
                if not victims and code.symbol != default.symbol:
                    victims.append(code.symbol)
                if code.symbol in victims:
                    first = "const Operands operands"
                    source = code.source.replace(first, f"{sabotage} {first}")
                    program.codes[0] = code._replace(source=source)
                    if cause == "hanging":
                        patch.setattr(stopwatch, "BASE_TIMEOUT_SECONDS", 0.1)
            return times(self, workload, programs, *arguments)

    monkeypatch.setattr(stopwatch.Stopwatch, "times", sabotaging)

    report = aoe.tune(model, soc_version="cpu", jobs=1)

    assert 0 < report.failed_candidates < report.evaluations
    assert "for 'dense' failed" in caplog.text and cause in caplog.text
    compiled = aoe.compile(model, soc_version="cpu")
    assert compiled.bank_misses == 0 and victims[0].encode() not in compiled.build.library
    assert_is_right(compiled, model)


_KILLED_IN_THE_SECOND_SEARCH = """
import collections, os, signal, sys
from aoe.cli import main
from aoe.kernels.cpu.runner import CpuRunner

calls, measure = collections.Counter(), CpuRunner.measure

def measure_or_die(runner, workload, *arguments, **settings):
    calls[workload.key] += 1
    if sum(count > 6 for count in calls.values()) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return measure(runner, workload, *arguments, **settings)

CpuRunner.measure = measure_or_die
main(sys.argv[1:])
"""


def test_a_kill_loses_no_finished_measurement(cli, tmp_path, work_folder):
    b = ModelBuilder()
    hidden = b.node("Relu", b.node("MatMul", b.input("x", [48, 96]), b.weight(96, 80)))
    path = save(b.model(b.node("MatMul", hidden, b.weight(80, 64))), tmp_path)
    words = ["tune", "--model", path, "--soc_version", "cpu", "--jobs", "1", "--json"]

    killed = finish(sys.executable, "-P", "-c", _KILLED_IN_THE_SECOND_SEARCH, *words)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    before = {file: Journal(file).read() for file in work_folder.glob("*/*/trials-*")}
    for number, file in enumerate(before):
        os.link(file, tmp_path / str(number))  # The checkpoint goes when the job ends.

    [report] = cli(*words, "--reload").json["models"]
    after = [Journal(tmp_path / str(number)).read() for number in range(len(before))]
    assert report["tasks"]["reused"] == 1
    assert [len(trials) >= 4 for trials in before.values()] == [True, True]
    assert report["evaluations"] == sum(map(len, after)) - sum(map(len, before.values()))
    for old, new in zip(before.values(), after, strict=True):
        assert new[: len(old)] == old
        assert len({json.dumps(schedule, sort_keys=True) for schedule, _ in new}) == len(new)
