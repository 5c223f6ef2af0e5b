"""The tuning job, end to end on small models."""

import os
import pty
import re
import resource
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest
from model_builders import ModelBuilder, convolutions, save, seeded_model, small_cnn, write_chip
from processes import (
    AOE,
    bound_by_permissions,
    children_of,
    finish,
    is_alive,
    needs_proc,
    start,
    wait_for,
)

import aoe
from aoe.job import search
from aoe.job.tuning import JobContext, tune_model
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.options import TuningOption
from aoe.support.figures import rounded


@pytest.fixture
def model(tmp_path):
    return save(convolutions(32, 96, 64), tmp_path)


@pytest.fixture
def bank(bank_folder):
    return SqliteBank.under(bank_folder)


@pytest.fixture
def compile_(cli, tmp_path):
    def run(model, *flags):
        return cli("compile", "--model", model, "--output", tmp_path / "out", "--json", *flags)

    return run


@pytest.fixture
def searches(monkeypatch):
    """The workload and the seeds of each search in this process."""
    calls, tune_operator = [], search.tune_operator

    def spy(workload, target, seeds):
        calls.append((workload, seeds))
        return tune_operator(workload, target, seeds)

    monkeypatch.setattr(search, "tune_operator", spy)
    return calls


def keep_the_default(monkeypatch):
    tune_operator = search.tune_operator

    def keep_default(workload, target, seeds):
        tuned = tune_operator(workload, target)
        return replace(tuned, schedule=target.space(workload).default(), cost_us=tuned.default_us)

    monkeypatch.setattr(search, "tune_operator", keep_default)


def test_the_json_report(cli, tmp_path):
    [report] = cli("--job_type=2", f"--model={save(small_cnn(), tmp_path)}", "--json").json[
        "models"
    ]
    times = ["default_us", "tuned_us"]
    released = [
        *("model", "target", "timing", *times, "bound_us", "evaluations", "tasks", "operators"),
        *("groups", "left", "gears", "output", "calibrated", "failed_candidates"),
    ]
    assert list(report)[: len(released)] == released
    assert {"host_us", "accuracy", "tuned_us_range"} <= set(report)
    assert list(report.values())[:3] == ["model.onnx", "Ascend310P3", "simulated"]
    assert 0 < report["bound_us"] < report["tuned_us"] <= report["default_us"]
    total = report["tasks"]["total"]
    assert report["tasks"] == {"total": total, "run": total, "reused": 0}
    assert report["evaluations"] >= total > 0
    for operator in report["operators"]:
        assert list(operator) == ["name", "type", *times, "source", "is_on_host"]
        assert operator["tuned_us"] <= operator["default_us"]
        assert operator["source"] == "searched"


def test_the_report_for_people(cli, model):
    result = cli("tune", "--model", model)
    report = aoe.tune(model)
    assert (result.status, result.stderr) == (0, "")
    for time_us in (report.default_us, report.tuned_us, report.bound_us):
        assert f"{rounded(time_us)} us simulated" in result.stdout
    assert f"{report.default_us / report.tuned_us:.2f}x faster" in result.stdout
    assert "conv96" in result.stdout


def test_a_terminal_shows_progress(model):
    ours, theirs = pty.openpty()
    process = start(*AOE, "--model", model, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert "before" in process.communicate()[0]
    assert re.search(rb"Tuning.*\b(\d+)/\1\b", re.sub(rb"\x1b\[[\d;]*m", b"", shown))


def test_a_host_operator_has_its_default_time():
    b = ModelBuilder()
    x = b.node("Foo", b.conv(b.input("x", [1, 16, 8, 8]), 16, 16), domain="custom")
    operators = aoe.tune(b.model(x)).operators
    sources = {op.type: op.source for op in operators}
    assert (sources["Conv"], sources["Foo"]) == ("searched", "default")
    assert [op.type for op in operators if op.source_label == "none (host)"] == ["Foo"]


def test_each_distinct_workload_is_searched_once_and_the_costliest_first(searches):
    b = ModelBuilder()
    x = b.input("x", [1, 64, 14, 14])
    report = aoe.tune(b.model(*(b.conv(x, 64, count) for count in (32, 256, 128, 32))))
    assert len(searches) == len({w for w, _ in searches}) == report.tasks.run
    assert [w.output.shape[1] for w, _ in searches if w.multiply_adds] == [256, 128, 32]


def test_each_result_is_banked_at_once(model, bank):
    seen = []
    setting = JobContext(on_progress=lambda done, _: seen.append((done, len(bank.records()))))
    tune_model(model, TuningOption(), setting)
    assert seen == [(n, n) for n in range(len(bank.records()) + 1)]


def test_a_second_tune_searches_nothing(model, searches):
    first = aoe.tune(model)
    searches.clear()
    second = aoe.tune(model)
    assert (searches, second.evaluations, second.tasks.reused) == ([], 0, first.tasks.total)
    assert (second.default_us, second.tuned_us) == (first.default_us, first.tuned_us)
    assert {operator.source for operator in second.operators} == {"bank"}


def test_no_gain_is_reported_and_banked(cli, model, monkeypatch):
    keep_the_default(monkeypatch)
    assert "no gain" in cli("--model", model).stdout
    assert aoe.tune(model).evaluations == 0


def test_repeat_tune_searches_again_and_keeps_the_better(model, bank, monkeypatch):
    with monkeypatch.context() as patch:
        keep_the_default(patch)
        poor = aoe.tune(model)
    monkeypatch.setenv("REPEAT_TUNE", "tRUE")
    good, records = aoe.tune(model), bank.records()
    assert good.tuned_us < poor.tuned_us
    keep_the_default(monkeypatch)
    again = aoe.tune(model)
    assert (again.tasks.reused, again.tuned_us) == (0, good.tuned_us)
    assert [r.cost_us for r in bank.records()] == [r.cost_us for r in records]


def test_repeat_tune_must_be_true_or_false(model, monkeypatch):
    monkeypatch.setenv("REPEAT_TUNE", "ture")
    with pytest.raises(aoe.InputError, match="REPEAT_TUNE is 'ture'"):
        aoe.tune(model)


def test_records_of_another_stamp_are_costed_again_and_seed_a_search(
    model, bank, compile_, searches, tmp_path
):
    first, records = aoe.tune(model), bank.records()
    chip = write_chip(tmp_path, clock_mhz=500)
    recosted = compile_(model, "--soc_version", chip).json
    assert recosted["bank"]["hits"] > 0
    assert recosted["latency_us"] > first.tuned_us
    searches.clear()
    second = aoe.tune(model, soc_version=chip)
    assert {w.key: s for w, s in searches} == {r.key: (r.schedule["knobs"],) for r in records}
    assert second.tuned_us <= recosted["latency_us"]
    assert aoe.tune(model, soc_version=chip).evaluations == 0


def test_only_the_chips_own_records_apply(model, compile_, tmp_path):
    reports = {name: aoe.tune(model, soc_version=name) for name in ("Ascend310P3", "Ascend910B4")}
    for name, report in reports.items():
        assert report.tasks.reused == 0
        assert compile_(model, "--soc_version", name).json["latency_us"] == report.tuned_us
    for other in ("Ascend910B1", write_chip(tmp_path, count=4)):
        assert compile_(model, "--soc_version", other).json["bank"]["hits"] == 0


def test_compile_sees_new_records_and_an_unrelated_one_changes_nothing(model, compile_, tmp_path):
    before = compile_(model).json
    report = aoe.tune(model)
    after, content = compile_(model).json, (tmp_path / "out.aoem").read_bytes()
    assert (before["bank"]["hits"], before["latency_us"]) == (0, report.default_us)
    assert (after["bank"]["misses"], after["latency_us"]) == (0, report.tuned_us)
    aoe.tune(convolutions(48))
    assert compile_(model).json == after
    assert (tmp_path / "out.aoem").read_bytes() == content


def test_one_failing_operator_does_not_stop_the_others(cli, model, monkeypatch):
    tune_operator = search.tune_operator

    def rigged(workload, target, seeds):
        if workload.multiply_adds and workload.output.shape[1] == 96:
            raise RuntimeError("rigged")
        return tune_operator(workload, target, seeds)

    with monkeypatch.context() as patch:
        patch.setattr(search, "tune_operator", rigged)
        result = cli("--model", model)
    assert (result.status, result.stderr.count("\n")) == (1, 1)
    assert re.search("'conv96'.*rigged", result.stderr)
    assert [op.name for op in aoe.tune(model).operators if op.source == "searched"] == ["conv96"]


def test_a_chip_too_small_gets_one_message(cli, model, compile_, tmp_path):
    chip = write_chip(tmp_path, l0a_kib=0.25)
    for result in (
        cli("--model", model, "--soc_version", chip),
        compile_(model, "--soc_version", chip),
    ):
        assert (result.status, result.stderr.count("\n")) == (2, 1)
        assert re.search(r"(?i)L0A.*\b256\b", result.stderr)


def test_the_bank_does_not_depend_on_the_number_of_jobs(cli, model, monkeypatch, tmp_path):
    alone = aoe.tune(model, jobs=1), cli("bank", "export").stdout
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "new" / "folder"))
    assert (aoe.tune(model, jobs=3), cli("bank", "export").stdout) == alone


@needs_proc
def test_ctrl_c_keeps_what_was_found_and_leaves_no_worker(cli, bank, tmp_path):
    model = save(convolutions(*range(16, 1000, 16)), tmp_path)
    process = start(*AOE, "--model", model, "--jobs=2", process_group=0)
    wait_for(bank.records)
    workers = children_of(process.pid)
    os.killpg(process.pid, signal.SIGINT)
    stdout, stderr = process.communicate()
    assert (stdout, stderr.splitlines()[-1]) == (
        "",
        f"  {sys.executable} -m aoe tune --model {model} --jobs=2 --reload",
    )
    assert (process.returncode, len(workers)) == (130, 2)
    assert not any(map(is_alive, workers))
    assert cli("bank", "verify", "--json").json["valid"] > 0


def test_eight_tuners_at_once_lose_nothing(cli, monkeypatch, tmp_path):
    paths = [save(convolutions(16, 32 + 16 * n), tmp_path, f"{n}.onnx") for n in range(8)]
    tuners = [start(*AOE, "--model", path) for path in paths]
    assert [(tuner.communicate()[1], tuner.returncode) for tuner in tuners] == [("", 0)] * 8
    together = cli("bank", "export").stdout
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "in turn"))
    for path in paths:
        aoe.tune(path)
    assert cli("bank", "export").stdout == together


def test_a_read_only_bank_serves_all_that_needs_no_write(model, bank, tmp_path):
    aoe.tune(model)
    content, other = bank.path.read_bytes(), save(convolutions(48), tmp_path, "other.onnx")
    command = [*bound_by_permissions(), *AOE]
    for file_mode, folder_mode in ((0o644, 0o555), (0o444, 0o555)):
        bank.path.chmod(file_mode)
        bank.path.parent.chmod(folder_mode)
        refused = finish(*command, "--model", other)
        assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
        assert re.search("read-only.*TUNE_BANK_PATH", refused.stderr)
    assert "0 searched" in finish(*command, "--model", model).stdout
    compiled = finish(*command, "compile", "--model", model, "--output", tmp_path / "m", "--json")
    assert '"misses": 0' in compiled.stdout
    assert bank.path.read_bytes() == content


@pytest.mark.parametrize("spare_bytes", [-10_000, 0])
def test_a_full_disk_gets_one_message_and_the_bank_stays_whole(cli, bank, tmp_path, spare_bytes):
    aoe.tune(convolutions(16))
    records, limit = bank.records(), bank.path.stat().st_size + spare_bytes
    result = finish(
        *AOE,
        f"--model={save(convolutions(*range(32, 300, 16)), tmp_path)}",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "Free some space" in result.stderr
    assert cli("bank", "verify").status == 0
    assert all(record in bank.records() for record in records)


@pytest.mark.parametrize("damage", [lambda data: data[:6000], lambda data: b"x" * len(data)])
def test_a_damaged_bank_gets_one_message_and_no_search(
    cli, model, bank, compile_, searches, damage
):
    aoe.tune(convolutions(16))
    searches.clear()
    bank.path.write_bytes(content := damage(bank.path.read_bytes()))
    for result in (cli("--model", model), compile_(model), cli("bank", "verify")):
        assert (result.status, result.stderr.count("\n")) == (1, 1)
        assert f"{bank.path} is damaged" in result.stderr
    assert (searches, bank.path.read_bytes()) == ([], content)


def test_a_bank_that_cannot_be_made_is_found_before_the_search(model, bank, searches):
    bank.path.parent.symlink_to("nowhere")
    with pytest.raises(aoe.BankError, match="TUNE_BANK_PATH"):
        aoe.tune(model)
    assert searches == []


def test_tuning_imports_only_what_it_needs(model):
    result = finish(sys.executable, "-X", "importtime", *AOE[1:], "--model", model)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "sqlalchemy" in imported) == (0, True)
    assert not imported & {"alembic", "onnx_ir", "onnxruntime", "onnx.reference", "rich.progress"}


@pytest.mark.acceptance
def test_resnet50s_records_travel_and_serve_resnet101(cli, compile_, monkeypatch, tmp_path):
    resnet50, resnet101 = (seeded_model(name, tmp_path) for name in ("resnet50", "resnet101"))
    shape = "image:1,3,224,224"
    report, compile_ = (
        aoe.tune(resnet50, input_shape=shape),
        partial(compile_, resnet50, "--input_shape", shape),
    )
    cli("bank", "export", "--output", tmp_path / "export")
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "empty"))
    assert cli("bank", "import", tmp_path / "export").status == 0
    compiled, content = compile_().json, (tmp_path / "out.aoem").read_bytes()
    assert (compiled["bank"]["misses"], compiled["latency_us"]) == (0, report.tuned_us)
    assert compile_().json == compiled
    assert (tmp_path / "out.aoem").read_bytes() == content
    assert aoe.tune(resnet101, input_shape=shape).evaluations == 0
