"""The option `runner`, with scripts that stand in for a device."""

import csv
import json
import shlex
import signal
import subprocess
import sys
from dataclasses import asdict, replace

import pytest
from cann_records import CHIP, FILE, SHAPE, SHARED_K, STANDARD, matmul_model, read_records
from model_builders import save
from paths import ROOT
from processes import is_alive, wait_for
from workloads import npu

import aoe
from aoe.kernels.npu.cann.device import DeviceRunner
from aoe.kernels.npu.cann.knowledge import FIELDS
from aoe.kernels.npu.cann.replay import answer, read_trials
from aoe.kernels.runner import Failure, Timing
from aoe.tuners.device import hold_contest

DEVICE = """
import json, sys
request = json.load(sys.stdin)
with open(sys.argv[0] + ".calls", "a+") as log:
    print(json.dumps(request["knowledge"]), file=log)
    log.seek(0)
    place = list(dict.fromkeys(log)).index(json.dumps(request["knowledge"]) + "\\n")
correct, us = ANSWERS[place]
print("[INFO] a log line")
print(json.dumps({"protocol": 1, "correct": correct, "us": [us]}))
"""
ANSWERS = [(True, 100), (True, 99), (False, 10), (True, 80), (True, 90), (True, 120)]
"""Those of the untuned run, and of each candidate in turn."""


def script(folder, text):
    (path := folder / "device.py").write_text(text)
    return [sys.executable, "-S", str(path)]


def device(folder, answers=ANSWERS):
    return shlex.join(script(folder, f"ANSWERS = {answers}{DEVICE}"))


def calls(folder):
    return read_records(folder / "device.py.calls")


def tune(**options):
    return aoe.tune(matmul_model(), **{"soc_version": CHIP, "job_type": 2, "jobs": 1} | options)


def device_records(cli):
    return [r for r in cli("bank", "list", "--json").json["records"] if r["kind"] == "device"]


def export(cli, folder):
    return cli("bank", "export", "--format", "cann", "--output", folder, "--min_gain", 1).stdout


def test_the_fastest_correct_candidate_is_banked_as_measured(cli, tmp_path, monkeypatch):
    model, runner = save(matmul_model(), tmp_path), device(tmp_path)
    outcome = cli("tune", "-m", model, "--soc_version", CHIP, "-j", 2, "--runner", runner)
    assert "measured us" in outcome.stdout and "1.25x faster" in outcome.stdout
    assert "wrong numbers" in outcome.stderr
    asked = calls(tmp_path)
    assert asked[0] is None and asked[6:] == [None, asked[3]]
    [entry] = device_records(cli)
    assert (entry["timing"], entry["cost_us"], entry["default_us"]) == ("measured", 80, 100)
    assert "80.0 (measured)" in cli("bank", "show", entry["key"]).stdout
    assert "measured for each MatMulV3" in cli("bank", "list").stdout
    assert cli("bank", "verify").status == 0

    [reused] = tune(runner=runner).measured
    assert (reused.us, reused.timing, calls(tmp_path)) == (80, "measured", asked)
    monkeypatch.setenv("REPEAT_TUNE", "True")
    tune()
    assert cli("bank", "prune", "--stale").status == 0 and device_records(cli) == [entry]

    cli("bank", "export", "--output", tmp_path / "bank.jsonl")
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "another"))
    assert cli("bank", "import", tmp_path / "bank.jsonl").status == 0
    assert "80.0 us against CANN's 100 (measured)" in export(cli, tmp_path)
    assert [r["knowledge"] for r in read_records(tmp_path / FILE)] == [asked[3]]


def test_a_simulated_gain_that_the_device_denies_is_not_exported(cli, tmp_path):
    [found] = tune(runner=device(tmp_path, [(True, 100)] + [(True, 98)] * 5)).measured
    assert found.us == found.untuned_us == 100
    assert "no correct candidate beat" in export(cli, tmp_path) and not (tmp_path / FILE).exists()


@pytest.mark.parametrize(("reply", "us"), [((True, "nonsense"), 80), ((False, 1), 100)])
def test_a_winner_outlives_a_broken_runner_but_not_wrong_numbers(tmp_path, monkeypatch, reply, us):
    tune(runner=device(tmp_path))
    monkeypatch.setenv("REPEAT_TUNE", "True")
    [found] = tune(runner=device(tmp_path, [(True, 100)] + [reply] * 5)).measured
    assert found.us == us


def test_without_an_untuned_time_nothing_is_measured(cli, tmp_path, caplog):
    report = tune(runner=device(tmp_path, [(False, 1)]))
    assert (report.measured, report.failed_candidates, device_records(cli)) == ([], 1, [])
    assert "untuned run failed" in caplog.text and calls(tmp_path) == [None]


def test_reload_repeats_no_call(tmp_path, monkeypatch):
    runner, ask = device(tmp_path), DeviceRunner.ask

    def interrupt_the_fifth(*arguments):
        if (tmp_path / "device.py.calls").exists() and len(calls(tmp_path)) == 4:
            raise KeyboardInterrupt
        return ask(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DeviceRunner, "ask", interrupt_the_fifth)
        tune(runner=runner)
    [found] = tune(runner=runner, reload=True).measured
    assert found.us == 80 and len(calls(tmp_path)) == 8


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("raise SystemExit('no NPU found')", "status 1: no NPU found"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
        ("print('hello')", "no line of JSON"),
        ("print('{\"protocol\": 1, ')", "bad line"),
        ('print(\'{"protocol": 2, "correct": true, "us": [1]}\')', "bad protocol"),
        ('print(\'{"protocol": 1, "correct": true, "us": [NaN]}\')', "bad us"),
        ('print(\'{"protocol": 1, "correct": true, "us": [0]}\')', "bad us"),
        ('print(\'{"protocol": 1, "correct": "yes", "us": [1]}\')', "bad correct"),
        ('print(\'{"protocol": 1, "us": [1]}\')', "lacks"),
        ('print(\'{"protocol": 1, "correct": true, "us": [1], "only": [3]}\')', "bad tiling"),
        ('print(\'{"protocol": 1, "error": "out of memory"}\')', "out of memory"),
    ],
)
def test_a_crash_or_nonsense_is_a_failure(tmp_path, text, words):
    [outcome] = DeviceRunner(script(tmp_path, text), npu(CHIP).chip, 60).measure(SHAPE, [STANDARD])
    assert isinstance(outcome, Failure) and words in outcome.detail


def test_a_hang_is_a_failure_and_leaves_no_process(tmp_path):
    pid = tmp_path / "pid"
    command = ["sh", "-c", f"sleep 600 & echo $! > {pid}; wait"]

    def wait_until_it_has_started():
        wait_for(lambda: pid.exists() and pid.read_text())

    runner = DeviceRunner(command, npu(CHIP).chip, 0.2, wait_until_it_has_started)
    assert runner.measure(SHAPE, [None]) == [Failure("the runner gave no answer in 0.2 seconds")]
    wait_for(lambda: not is_alive(int(pid.read_text())))


KILLED_WHILE_WAITING = """
import os, sys
from aoe.kernels.npu.cann.device import DeviceRunner
from aoe.kernels.npu.cann.knowledge import MatmulShape
from aoe.kernels.npu.chip import load_chip

def die_once_it_has_started():
    if os.path.exists(sys.argv[1]) and os.path.getsize(sys.argv[1]):
        os.kill(os.getpid(), 9)

command = ["sh", "-c", 'sleep 300 & echo $! > "$0"; wait', sys.argv[1]]
runner = DeviceRunner(command, load_chip("Ascend910B3"), 300, die_once_it_has_started)
runner.ask(MatmulShape(16, 16, 16), None)
"""


def test_the_command_ends_when_the_tune_is_killed(tmp_path):
    pid = tmp_path / "pid"
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WAITING, pid], check=False)
    assert killed.returncode == -signal.SIGKILL
    wait_for(lambda: not is_alive(int(pid.read_text())))


def test_a_winner_must_win_twice():
    times = {None: [100, 100, 100], "lucky": [50, 99], "flaky": [60, None], "good": [80, 82]}

    def measure(candidate):
        us = times[candidate].pop(0)
        return Timing((us,)) if us else Failure("wrong")

    contest = hold_contest(measure, ["good", "flaky", "lucky"], untuned_us=101)
    assert (contest.winner, contest.us, contest.untuned_us) == ("good", 82, 100)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"runner": "no-such-program x"}, "starts with no program"),
        ({"runner": "sh 'x"}, "quotes"),
        ({"runner": "sh", "ncore": 2}, "whole Ascend chip"),
    ],
)
def test_a_runner_that_cannot_work_is_refused(options, words):
    with pytest.raises(aoe.InputError, match=words):
        tune(**options)


def write_trials(path, *trials):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        table = csv.writer(file)
        table.writerow(["M", "N", "K", "dtype", *FIELDS, "outcome", "us", "shape_untuned_us"])
        for tiling, outcome, us in trials:
            table.writerow([512, 1024, 768, "fp16", *asdict(tiling).values(), outcome, us, 30])
    return path


def test_a_replayed_winner_of_any_template_is_exported(cli, tmp_path):
    unsafe = replace(STANDARD, singleCoreM=256), "timed", 1
    table = write_trials(tmp_path / "trials.csv", (SHARED_K, "timed", 20), unsafe)
    [found] = tune(runner=shlex.join([sys.executable, "-m", "aoe", "replay", str(table)])).measured
    assert (found.untuned_us, found.us) == (30, 20)
    export(cli, tmp_path)
    assert [r["knowledge"] for r in read_records(tmp_path / FILE)] == [asdict(SHARED_K)]


def test_the_replay_answers_only_what_was_recorded(cli, tmp_path):
    path = write_trials(tmp_path / "trials.csv", (STANDARD, "rejected", ""))
    table = read_trials(path.read_text(encoding="utf-8-sig"))

    def ask(shape, tiling):
        return answer(table, {"protocol": 1, "shape": asdict(shape), "knowledge": asdict(tiling)})

    assert ask(SHAPE, STANDARD) == {"protocol": 1, "correct": False}
    assert "error" in ask(SHAPE, SHARED_K) and "error" in ask(replace(SHAPE, m=16), STANDARD)
    saved = "Trials of May\r\n \r\n" + path.read_text(encoding="utf-8-sig").replace(",", ";")
    assert read_trials(saved) == table
    assert "line 2" in cli("replay", write_trials(path, (STANDARD, "timed", "fast"))).stderr


def test_the_example_writes_the_bank_before_it_starts_torch(tmp_path, monkeypatch):
    """Its work on the device is not tested: a `torch` that shows the bank stands in."""
    (tmp_path / "torch.py").write_text(
        "import os, pathlib\n"
        f"line = pathlib.Path(os.environ['TUNE_BANK_PATH'], {FILE!r}).read_text()\n"
        "raise SystemExit(line[line.index('\"knowledge'):])"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [sys.executable, "-S", str(ROOT / "examples" / "torch_npu_runner.py")]
    [outcome] = DeviceRunner(command, npu(CHIP).chip, 60).measure(SHAPE, [STANDARD])
    assert '"baseK":64,"baseM":128' in outcome.detail


@pytest.mark.parametrize("route", ["/v1/jobs", "/v1/compilations"])
def test_a_clients_command_is_refused(service, tmp_path, route):
    options = {"soc_version": CHIP, "runner": device(tmp_path)}
    body = {"model": service.upload(matmul_model()), "options": options}
    response = service.http.post(route, json=body)
    assert response.status_code == 422 and "no client's command" in response.text


@pytest.mark.acceptance
def test_a_worker_takes_a_runner_as_a_setting(sqlite_fleet, tmp_path):
    service = sqlite_fleet.serve(runner=device(tmp_path), runner_soc_version=CHIP)
    for chip, times in (("Ascend910B1", []), (CHIP, [80])):
        body = {"model": service.upload(matmul_model()), "soc_version": chip, "job_type": 2}
        job = service.succeed(service.http.post("/v1/jobs", json=body).json()["id"])
        [report] = service.http.get(f"/v1/jobs/{job.id}/result").json()["models"]
        assert [found["us"] for found in report["measured"]] == times
    lines = map(json.loads, service.export().splitlines())
    assert [line["format"] for line in lines if line["kind"] == "device"] == [2]


def test_a_time_that_the_chip_cannot_reach_never_wins(tmp_path, caplog):
    answers = [(True, 100), (True, 0.08), (True, 90)] + [(True, 120)] * 3
    [found] = tune(runner=device(tmp_path, answers)).measured
    assert found.us == 90 and "answer in microseconds" in caplog.text
