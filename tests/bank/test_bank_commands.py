"""`aoe bank`, on the records of a real tune."""

import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from model_builders import convolutions, save, write_chip
from paths import DATA
from processes import AOE, finish

import aoe
from aoe.job.tuning import JobContext, tune_model
from aoe.kernels.errors import ProgramError
from aoe.kernels.ir.workload import Workload
from aoe.knowledge_bank.exchange import line_of
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.options import TuningOption
from aoe.options.targets import find_target
from aoe.records.operators import CostTable, open_bank
from aoe.support.figures import rounded

MODEL = convolutions(96)
TARGET = find_target("Ascend310P3")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return folder, tune_model(MODEL, TuningOption(), JobContext(folder))


@pytest.fixture(scope="module")
def lines(tuned):
    return [json.loads(line_of(record)) for record in SqliteBank.under(tuned[0]).records()]


@pytest.fixture(scope="module")
def good(lines):
    """The convolution's record."""
    [line] = [line for line in lines if workload_of(line).multiply_adds]
    assert line["cost_us"] < line["default_us"]
    return line


@pytest.fixture(scope="module")
def liar(good):
    """The default schedule, at a cost that it does not have."""
    return with_knobs(good, TARGET.space(workload_of(good)).default()) | {"cost_us": 0.001}


@pytest.fixture(scope="module")
def illegal(good):
    return with_knobs(good, dict.fromkeys(good["schedule"]["knobs"], 0)) | {"cost_us": 0.001}


@pytest.fixture
def take(cli, tmp_path):
    """A function that imports some lines."""

    def run(*lines, flags=()):
        path = tmp_path / "export.jsonl"
        path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return cli("bank", "import", path, "--json", *flags)

    return run


@pytest.fixture
def exported(cli):
    return lambda *flags: [json.loads(x) for x in cli("bank", "export", *flags).stdout.splitlines()]


def workload_of(line):
    return Workload.from_json(line["workload"])


def with_knobs(line, knobs):
    return line | {"schedule": {"version": 1, "knobs": knobs}}


def choice_for(line, target=TARGET):
    with open_bank() as bank:
        return CostTable(bank, target).choices([workload_of(line)])[line["key"]]


def execute(folder, script):
    path = SqliteBank.under(folder).path
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("action", ["list", "export", "verify", "prune"])
def test_looking_at_no_bank_creates_none(cli, bank_folder, action):
    assert cli("bank", action).status == 0
    assert list(bank_folder.iterdir()) == []


def test_an_imported_export_gives_all_hits_at_the_tuned_latency(
    cli, tuned, lines, take, exported, tmp_path
):
    result = take(*reversed(lines))
    assert (result.json, result.stderr) == ({"read": len(lines), "stored": len(lines)}, "")
    assert exported() == lines == sorted(lines, key=lambda line: line["key"])
    model = save(MODEL, tmp_path)
    compiled = cli("compile", "--model", model, "--output", tmp_path / "m", "--json").json
    assert (compiled["bank"]["misses"], compiled["latency_us"]) == (0, tuned[1].tuned_us)
    assert aoe.tune(MODEL).evaluations == 0
    assert take(*lines).json["stored"] == 0


def test_import_reads_a_pipe(good, exported, tmp_path):
    (tmp_path / "export").write_text(json.dumps(good))
    with open(tmp_path / "export") as file:
        assert finish(*AOE, "bank", "import", "-", stdin=file).returncode == 0
    assert exported() == [good]


def test_export_writes_a_file_but_never_over_the_bank(cli, good, take, bank_folder, tmp_path):
    take(good)
    assert cli("bank", "export", "--output", SqliteBank.under(bank_folder).path).status == 2
    assert cli("bank", "export", "--output", tmp_path / "file").status == 0
    assert json.loads((tmp_path / "file").read_text()) == good


@pytest.mark.parametrize(
    "changes", [{"key": "0" * 24}, {"workload": {}}, {"kind": "other"}, {"cost_us": None}]
)
def test_one_bad_line_stops_the_whole_import(lines, good, take, exported, changes):
    result = take(*lines, good | changes)
    assert (result.status, result.stderr.count("\n"), exported()) == (2, 1, [])
    assert f"line {len(lines) + 1}:" in result.stderr


def test_a_lying_cost_is_corrected(liar, take, exported):
    assert "wrong cost" in take(liar).stderr
    assert exported() == [liar | {"cost_us": liar["default_us"]}]


@settings(
    derandomize=True,
    max_examples=10,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(order=st.permutations(range(5)), cut=st.integers(0, 5))
def test_the_best_record_wins_in_any_order(
    good, liar, illegal, take, exported, bank_folder, order, cut
):
    SqliteBank.under(bank_folder).path.unlink(missing_ok=True)
    competitors = [
        good,
        liar,
        illegal,
        liar | {"stamp": "old"},
        good | {"stamp": "old", "cost_us": 0.1},
    ]
    for batch in (order[:cut], order[cut:]):
        assert take(*(competitors[index] for index in batch)).status == 0
    assert exported() == [good]


@pytest.mark.parametrize(
    "schedule",
    [{}, {"version": 2}, {"version": 1, "knobs": {}}, {"version": 1, "knobs": {"m": "16"}}],
)
def test_a_malformed_schedule_is_never_applied(good, take, schedule):
    assert "illegal" in take(good | {"schedule": schedule}).stderr
    assert "illegal" in choice_for(good).miss


def test_an_illegal_record_is_named_never_applied_and_replaced(cli, good, illegal, take, exported):
    assert "illegal" in take(illegal).stderr
    choice = choice_for(good)
    assert (choice.schedule, choice.cost_us) == (None, good["default_us"])
    result = cli("bank", "verify")
    assert result.status == 1
    assert good["key"] in result.stdout
    aoe.tune(MODEL)
    assert good in exported()
    assert cli("bank", "verify").status == 0


def test_a_record_of_another_stamp_is_costed_again(good, take):
    take(good | {"stamp": "old", "cost_us": 0.1, "default_us": 0.2})
    choice = choice_for(good)
    assert choice.schedule == good["schedule"]["knobs"]
    assert (choice.cost_us, choice.default_us) == (good["cost_us"], good["default_us"])


def test_a_record_slower_than_the_default_is_not_applied(good, take, exported):
    space, knobs = TARGET.space(workload_of(good)), good["schedule"]["knobs"]
    table = space.expand(0, {})
    worst = space.estimate(table).argmax()
    take(with_knobs(good, {name: int(table[name][worst]) for name in knobs}))
    assert "slower than the default" in choice_for(good).miss
    aoe.tune(MODEL)
    assert good in exported()


def test_records_of_an_unknown_chip_are_not_trusted(cli, take, exported, bank_folder, tmp_path):
    chip = write_chip(tmp_path, count=4)
    aoe.tune(MODEL, soc_version=chip)
    honest = exported()
    liars = [line | {"cost_us": 0.001} for line in honest]
    result = take(*liars)
    assert (result.json["stored"], "--soc_version" in result.stderr) == (0, True)
    assert cli("bank", "prune", "--json").json["removed"] == []
    assert cli("bank", "verify", "--json").json["unchecked"] == len(honest)
    assert cli("bank", "verify", "--json", "--soc_version", chip).json["valid"] == len(honest)

    SqliteBank.under(bank_folder).path.unlink()
    assert take(*liars).json["stored"] == len(honest)
    assert choice_for(honest[0], find_target(str(chip))).cost_us == honest[0]["cost_us"]
    take(*liars, flags=["--soc_version", chip])
    assert exported() == honest


def test_records_of_fewer_cores_are_checked(cli, take, exported, bank_folder):
    aoe.tune(MODEL, ncore=2)
    lines = exported()
    take(lines[0] | {"target": "Ascend310P3-99core"}, lines[0] | {"target": "Ascend310P3-3core"})
    found = cli("bank", "verify", "--json").json
    assert (found["valid"], found["unchecked"]) == (len(lines), 2)
    execute(bank_folder, "UPDATE records SET cost_us = 0.5")
    assert "claims 0.5 us" in cli("bank", "verify").stdout


def test_merge_keeps_the_better_records_and_leaves_the_source(
    cli, tuned, lines, liar, take, exported
):
    take(liar)
    content = SqliteBank.under(tuned[0]).path.read_bytes()
    assert cli("bank", "merge", tuned[0], "--json").json["stored"] == len(lines)
    assert (exported(), SqliteBank.under(tuned[0]).path.read_bytes()) == (lines, content)


def test_a_missing_source_is_refused(cli, tuned, exported, tmp_path):
    assert cli("bank", "merge", tuned[0], tmp_path).status == 2
    assert cli("bank", "import", tmp_path / "absent").status == 2
    assert exported() == []


def test_verify_costs_and_executes(cli, good, take, bank_folder, monkeypatch):
    def fail(*_):
        raise ProgramError("wrong numbers")

    take(good)
    with monkeypatch.context() as patch:
        patch.setattr(type(TARGET.runner), "check", fail)
        assert "wrong numbers" in cli("bank", "verify").stdout
    execute(bank_folder, "UPDATE records SET cost_us = 0.5")
    result = cli("bank", "verify")
    assert (result.status, "claims 0.5 us" in result.stdout) == (1, True)


def test_prune_loses_nothing_valid_unless_asked(cli, lines, good, illegal, take, exported):
    current, other = [line for line in lines if line != good]
    stale, foreign = other | {"stamp": "old"}, good | {"target": "Other"}
    take(illegal, current, stale, foreign)
    assert "Would remove 1 " in cli("bank", "prune", "--dry-run").stdout
    assert len(exported()) == 4
    for flags, lost in [([], illegal), (["--stale"], stale), (["--target=other"], foreign)]:
        expected = [line for line in exported() if line != lost]
        assert len(cli("bank", "prune", "--json", *flags).json["removed"]) == 1
        assert exported() == expected
    assert exported() == [current]


def test_list_and_show(cli, good, take, exported):
    foreign = good | {"target": "[b]\x1b'; --"}
    take(good, foreign)
    listed = cli("bank", "list", "--json").json["records"]
    assert [record["state"] for record in listed] == ["current", "unknown chip"]
    assert "[b]\\x1b'; --" in cli("bank", "list").stdout
    assert exported("--target", foreign["target"]) == [foreign]
    assert cli("bank", "export", "--target=typo").status == 2
    assert f"{rounded(good['cost_us'])} (simulated" in cli("bank", "show", good["key"][:6]).stdout
    shown = cli("bank", "show", good["key"], "--json").json["records"]
    assert shown[0]["schedule"] == good["schedule"]
    assert cli("bank", "show", "zz").status == 2


@pytest.mark.parametrize("source", ["bank_v1.sql", "bank_v1.jsonl"])
def test_what_version_1_stored_can_still_be_used(cli, exported, bank_folder, source):
    """These two files stand for users' banks. Never regenerate them after a release."""
    if source.endswith(".sql"):
        execute(bank_folder, (DATA / source).read_text())
    else:
        assert cli("bank", "import", DATA / source).status == 0
    stored = [json.loads(line) for line in (DATA / "bank_v1.jsonl").read_text().splitlines()]
    assert [line["schedule"] for line in exported()] == [line["schedule"] for line in stored]
    assert cli("bank", "verify", "--json").json["valid"] == len(stored) > 0


@pytest.mark.parametrize(
    ("depth", "found_by", "searches"),
    [
        ({"trials": 60}, "any words", 0),
        ({"trials": 59}, "optuna, 60 trials", 3),
        ({"trials": "60"}, "optuna, 60 trials", 3),
        ({}, "optuna, 60 trials", 0),
        ({}, "optuna, 59 trials", 3),
        ({}, "beam and climb", 3),
    ],
)
def test_a_searchs_depth_is_data_but_for_records_of_version_1(
    lines, take, monkeypatch, depth, found_by, searches
):
    def at_depth(line):
        schedule = {"version": 1, "knobs": line["schedule"]["knobs"], **depth}
        return line | {"schedule": schedule, "found_by": found_by}

    assert [set(line["schedule"]) for line in lines] == [{"version", "knobs"}] * 3
    take(*map(at_depth, lines))
    monkeypatch.setattr("aoe.tuners.deeper.explore", lambda search, trials, *_: trials)
    assert aoe.tune(MODEL, Fdeeper_opat=True, jobs=1).tasks.run == searches


@pytest.mark.parametrize(
    "content",
    [b"name,us\nconv,3\n", b'{\n "a": 1\n}\n', bytes(range(255, 0, -1)), b"x" * 2_000_000],
    ids=["table", "json", "binary", "endless"],
)
def test_a_file_that_is_no_export_is_called_so(cli, tmp_path, content):
    (file := tmp_path / "other").write_bytes(content)
    result = cli("bank", "import", file)
    assert result.status == 2 and "other is not an export" in result.stderr
    assert "remove that record" not in result.stderr


@pytest.mark.parametrize("damage", [lambda text: text[:20], lambda text: f"<<<<<<< ours\n{text}"])
def test_an_export_whose_first_line_is_damaged_is_still_an_export(cli, tmp_path, damage):
    (file := tmp_path / "team.jsonl").write_text(damage((DATA / "bank_v1.jsonl").read_text()))
    assert "line 1: it is cut short" in cli("bank", "import", file).stderr
