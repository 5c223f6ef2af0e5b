"""What a tune does for the bank besides storing records, and banks of the first release."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from model_builders import ModelBuilder, convolutions
from paths import DATA

import aoe
from aoe.job.tuning import JobContext, tune_model
from aoe.knowledge_bank.location import mark_of
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.records import catalog
from aoe.records.maintenance import describe


@pytest.fixture
def bank(bank_folder):
    return SqliteBank.under(bank_folder)


def kernels_for(bank, query):
    found = catalog.find_by_words(bank, query, None, 50)
    return sorted(describe(record).split()[0].split("+")[0] for record in found)


def classifier(prefix):
    b = ModelBuilder()
    x = b.conv(b.input("x", [1, 16, 14, 14]), 16, 512, kernel=1, name=f"{prefix}/stem/Conv")
    x = b.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = b.node("Flatten", b.node("GlobalAveragePool", x))
    return b.model(b.node("Gemm", x, b.weight(512, 16), name=f"{prefix}/fc"))


def test_the_bank_is_searched_in_the_words_of_a_jobs_page(bank, cli, tmp_path, monkeypatch):
    report = aoe.tune(classifier("/net"), jobs=1)
    assert aoe.tune(classifier("/renamed"), jobs=1).tasks.run == 0
    for layer in report.operators:
        assert kernels_for(bank, f"{layer.name} {layer.type}"), layer
    assert kernels_for(bank, "/net/stem") == kernels_for(bank, "/renamed/stem") == ["Conv"]

    assert cli("bank", "export", "--output", tmp_path / "export").status == 0
    assert "/net" not in (tmp_path / "export").read_text()
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path))
    assert cli("bank", "import", tmp_path / "export").status == 0
    shape = "1\N{MULTIPLICATION SIGN}512\N{MULTIPLICATION SIGN}7\N{MULTIPLICATION SIGN}7"
    for each in (bank, SqliteBank.under(tmp_path)):
        assert kernels_for(each, "Gemm") == ["MatMul"]
        assert kernels_for(each, "MaxPool") == ["Window"]
        assert kernels_for(each, shape) == kernels_for(each, "GlobalAveragePool") == ["Window"]
        assert kernels_for(each, f"1x512x14x14, \N{RIGHTWARDS ARROW} {shape}") == ["Window"]
        assert kernels_for(each, "1,512,7,7") == ["Window"]
        times = " \N{MULTIPLICATION SIGN} "
        assert kernels_for(each, times.join(["1", "512", "7", "7"])) == ["Window"]
        assert kernels_for(each, times.join(["7", "512", "1"])) == []


def test_the_command_line_searches_too(cli):
    assert "0 record(s) match" in cli("bank", "search", "conv").stdout
    aoe.tune(classifier("/net"), jobs=1)

    def search(*words):
        found = json.loads(cli("bank", "search", *words, "--json").stdout)
        return [record["workload"] for record in found["records"]], found["has_more"]

    [matmul], has_more = search("/net/fc", "gemm")
    assert matmul.startswith("MatMul") and not has_more
    assert matmul in cli("bank", "search", "/net/fc").stdout
    everything, _ = search("310P3")
    assert search("310P3", "--limit", "2") == (everything[:2], True)
    assert "raise --limit" in cli("bank", "search", "310P3", "--limit", "2").stdout
    assert cli("bank", "search", "conv", "--limit", "0").status == 2


@pytest.mark.parametrize("moment", ["first", "last"])
def test_a_bank_that_is_deleted_during_a_tune_is_written_again(bank, caplog, tmp_path, moment):
    model, options = convolutions(16, 48), aoe.TuningOption(jobs=1)
    undisturbed = tune_model(model, options, JobContext(tmp_path))
    aoe.tune(convolutions(16), jobs=1)

    def delete(done, total):
        if done == (1 if moment == "first" else total):
            shutil.rmtree(bank.path.parent)

    assert (
        tune_model(model, options, JobContext(on_progress=delete)).tuned_us == undisturbed.tuned_us
    )
    assert "was deleted or emptied during the tune" in caplog.text
    assert bank.records() == SqliteBank.under(tmp_path).records()
    assert aoe.compile(model).latency_us == undisturbed.tuned_us


def test_the_mark_changes_with_the_records_alone(bank):
    assert mark_of(bank.path) is None
    aoe.tune(convolutions(16), jobs=1)
    mark = mark_of(bank.path)
    bank.check_writable()
    assert mark_of(bank.path) == mark
    bank.remove(bank.records()[:1])
    assert mark_of(bank.path) not in (mark, None)


def test_a_bank_of_the_first_release_is_read_as_it_is_until_a_write(
    bank, cli, tmp_path, monkeypatch
):
    bank.path.parent.mkdir()
    with closing(sqlite3.connect(bank.path)) as connection:
        connection.executescript((DATA / "bank_v1.sql").read_text())
    content, records = bank.path.read_bytes(), bank.records()
    convolution = kernels_for(bank, "conv")
    assert (bank.count(), "Conv" in convolution) == (len(records), True)
    assert cli("bank", "show", records[0].key[:6]).status == 0
    aoe.compile(convolutions(16))
    with monkeypatch.context() as patch:
        patch.setenv("TUNE_BANK_PATH", str(tmp_path))
        assert cli("bank", "merge", bank.path.parents[1], "--json").json["stored"] == len(records)
    assert bank.path.read_bytes() == content

    catalog.update_index(bank)
    assert mark_of(bank.path)
    assert (bank.records(), bank.count()) == (records, len(records))
    assert kernels_for(bank, "conv") == convolution
