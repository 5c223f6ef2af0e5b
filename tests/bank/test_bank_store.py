"""The bank's storage and exchange, which know nothing of targets."""

import io
import json
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from paths import DATA
from processes import finish, start

from aoe.knowledge_bank import schema
from aoe.knowledge_bank.errors import RecordError, StorageError
from aoe.knowledge_bank.exchange import MAX_LINE_CHARACTERS, line_of, read_lines
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.sqlite import SqliteBank

FIELDS = {
    "kind": "operator",
    "target": "chip",
    "structure": "s",
    "key": "k",
    "workload": {"size": 1},
    "schedule": {"version": 1},
    "stamp": "t",
    "cost_us": 1.0,
    "default_us": 2.0,
    "found_by": "search",
}
PRELUDE = f"""
import os, sys
from pathlib import Path
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.sqlite import SqliteBank
bank = SqliteBank.under(Path(sys.argv[1]))
record = lambda **changes: Record(**{FIELDS} | changes)
cheaper = lambda new, incumbent: new.cost_us < incumbent.cost_us
"""


def record(**changes):
    return Record(**FIELDS | changes)


def cheaper(new, incumbent):
    return new.cost_us < incumbent.cost_us


def read(content):
    return list(read_lines(io.BytesIO(content)))


def execute(bank, statement):
    with closing(sqlite3.connect(bank.path)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def bank(bank_folder):
    return SqliteBank.under(bank_folder)


def test_reading_creates_nothing(bank, bank_folder):
    bank.check_integrity()
    assert bank.records() == []
    assert bank.find("operator", "chip", "s", ["k"]) == {}
    assert list(bank_folder.iterdir()) == []


def test_only_a_better_record_replaces_another(bank):
    offered = [record(cost_us=cost) for cost in (3.0, 1.0, 2.0)]
    assert bank.offer(offered, cheaper) == offered[:2]
    assert bank.records() == [offered[1]]


def test_finds_only_the_records_of_one_target(bank):
    wanted = [record(key=f"k{n}") for n in range(0, 1200, 100)]
    others = [record(key="k1", target="other"), record(key="k2", structure="other")]
    bank.offer(wanted + others, cheaper)
    found = bank.find("operator", "chip", "s", [f"k{n}" for n in range(1200)])
    assert found == {r.key: r for r in wanted}


def test_a_record_replaced_since_it_was_read_is_not_removed(bank):
    old, new, other = record(cost_us=2.0), record(cost_us=1.0), record(key="other")
    bank.offer([old, new, other], cheaper)
    assert bank.remove([old, other]) == [other]
    assert bank.records() == [new]


def test_a_new_bank_has_the_schema_of_alembics_head(bank, tmp_path):
    bank.check_writable()
    migrated = SqliteBank(tmp_path / "migrated.sqlite")
    with sa.create_engine(f"sqlite:///{migrated.path}", poolclass=sa.NullPool).begin() as link:
        schema.upgrade(link)
    assert ScriptDirectory(str(schema.MIGRATIONS)).get_heads() == [schema.REVISION]
    for query in ("SELECT sql FROM sqlite_master ORDER BY name", "SELECT * FROM alembic_version"):
        assert execute(bank, query) == execute(migrated, query)


def test_an_older_bank_is_migrated(bank, tmp_path, monkeypatch):
    bank.offer([record()], cheaper)
    migrations = shutil.copytree(schema.MIGRATIONS, tmp_path / "100% migrations")
    (migrations / "versions" / "later.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9000', '{schema.REVISION}'\n"
        "def upgrade(): op.execute(\"UPDATE records SET found_by = 'migration'\")"
    )
    monkeypatch.setattr(schema, "MIGRATIONS", migrations)
    monkeypatch.setattr(schema, "REVISION", "9000")
    assert bank.records() == [record(found_by="migration")]
    assert execute(bank, "SELECT * FROM alembic_version") == [("9000",)]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE alembic_version SET version_num = '9000'", "newer aoe.*Upgrade"),
        ("UPDATE alembic_version SET version_num = 'x'", "damaged"),
        ("DELETE FROM alembic_version", "damaged"),
        ("DROP TABLE alembic_version", "damaged"),
        ("DROP TABLE records", "damaged"),
        ("UPDATE records SET schedule = '{'", "damaged"),
        ("UPDATE records SET cost_us = 'soon'", "damaged"),
    ],
)
def test_a_bank_that_cannot_be_understood_is_left_alone(bank, statement, message):
    bank.offer([record()], cheaper)
    execute(bank, statement)
    before = bank.path.read_bytes()
    for use in (bank.records, lambda: bank.offer([record(cost_us=0.5)], cheaper)):
        with pytest.raises(StorageError, match=message):
            use()
    assert bank.path.read_bytes() == before


def test_damage_to_the_index_is_found_before_a_write(bank):
    bank.offer([record(key="needle")], cheaper)
    header, row, index = bank.path.read_bytes().split(b"needle", 2)
    bank.path.write_bytes(header + b"needle" + row + b"noodle" + index)
    with pytest.raises(StorageError, match="damaged"):
        bank.check_writable()


def test_a_full_database_takes_none_of_a_batch(bank):
    bank.offer([record()], cheaper)
    sa.event.listen(bank._engine, "connect", lambda db, _: db.execute("PRAGMA max_page_count=8"))
    with pytest.raises(StorageError, match=r"disk is full.*Free some space"):
        bank.offer([record(key=f"k{n}") for n in range(500)], cheaper)
    bank.check_integrity()
    assert bank.records() == [record()]


def test_a_writer_killed_in_mid_transaction_changes_nothing(bank, bank_folder):
    bank.offer([record()], cheaper)
    size = bank.path.stat().st_size
    script = """
large = [record(key=f"k{n}", workload={"filler": "x" * 10_000}) for n in range(500)]
bank.offer([*large, record()], lambda *_: os.kill(os.getpid(), 9))
"""
    assert finish(sys.executable, "-c", PRELUDE + script, bank_folder).returncode == -signal.SIGKILL
    assert bank.path.stat().st_size > size
    assert bank.records() == [record()]


def test_eight_writers_create_and_share_one_bank(bank, bank_folder):
    script = """
print("ready", flush=True)
me = int(input())
for n in range(8):
    cost = 1.0 + (me + n) % 8
    bank.offer([record(key=f"own {me} {n}"), record(key=f"shared {n}", cost_us=cost)], cheaper)
    bank.records()
"""
    command = (sys.executable, "-c", PRELUDE + script, bank_folder)
    writers = [start(*command, stdin=-1) for _ in range(8)]
    assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 8
    for number, writer in enumerate(writers):
        print(number, file=writer.stdin, flush=True)
    assert [writer.communicate()[1] for writer in writers] == [""] * 8
    assert [r.cost_us for r in bank.records()] == [1.0] * (64 + 8)
    assert [p.name for p in Path(bank_folder).rglob("*")] == ["aoe_tune_bank", "bank.sqlite"]


@settings(
    derandomize=True, max_examples=40, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(
    name=st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=20),
    cost=st.floats(min_value=1e-9, allow_infinity=False),
    value=st.floats(allow_nan=False) | st.integers() | st.text(),
)
def test_a_record_survives_storage_and_exchange(tmp_path_factory, name, cost, value):
    original = record(target=name, cost_us=cost, workload={"value": value})
    bank = SqliteBank.under(tmp_path_factory.mktemp("what?#%20"))
    bank.offer([original], cheaper)
    assert read(line_of(*bank.records()).encode()) == [(1, original)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_exports_are_read_as_editors_save_them(encoding, ending):
    lines = [line_of(record(key="a")), " ", f"  {line_of(record(key='b'))}\t"]
    content = ending.join(lines).encode(encoding)
    assert read(content) == [(1, record(key="a")), (3, record(key="b"))]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("昇腾推理芯片", "utf-8"), ("昇腾推理芯片", "gb18030"), ("Puce à café", "cp1252")],
)
def test_a_name_is_read_in_the_encoding_that_it_was_saved_in(name, encoding):
    line = json.dumps(FIELDS | {"format": 1, "target": name}, ensure_ascii=False)
    assert read(line.encode(encoding)) == [(1, record(target=name))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_real_export_longer_than_any_line_is_read_whole(encoding):
    text = (DATA / "graph_v1" / "bank.jsonl").read_text() * 400
    assert len(text) > 4 * MAX_LINE_CHARACTERS
    assert [number for number, _ in read(text.encode(encoding))] == list(range(1, 14 * 400 + 1))


@pytest.mark.parametrize("block_bytes", range(300, 306))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030", "cp1252"])
def test_an_export_reads_the_same_wherever_its_blocks_end(monkeypatch, encoding, block_bytes):
    """In Windows-1252, the first name alone would also be valid GB18030."""
    monkeypatch.setattr("aoe.knowledge_bank.exchange._BLOCK_BYTES", block_bytes * 2)
    names = ["plain"] * 150 + ["d\xe9j\xe0vu", "caf\xe9"] * 50
    lines = (json.dumps(FIELDS | {"format": 1, "target": n}, ensure_ascii=False) for n in names)
    found = read("\r\n".join(lines).encode(encoding))
    assert [(number, each.target) for number, each in found] == list(enumerate(names, 1))


def test_an_empty_export_has_no_records():
    assert read(b"") == []


def test_a_file_that_is_not_text_is_refused():
    with pytest.raises(RecordError, match="Save it as UTF-8"):
        read(bytes(range(255, 0, -1)))


def test_reading_stops_within_an_endless_line():
    file = io.BytesIO(line_of(record()).encode() + b"\n" + b"x" * 20_000_000)
    with pytest.raises(RecordError, match="line 2: it has over 1,000,000 characters"):
        list(read_lines(file))
    assert file.tell() < 10_000_000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (line_of(record())[:-5], "cut short"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not a record"),
        (" " * 2_000_000, "over 1,000,000 characters"),
        (json.dumps(FIELDS | {"format": 2}), "newer aoe"),
        (json.dumps(FIELDS | {"format": 1, "cost_us": -1}), "cost_us"),
        (json.dumps(FIELDS | {"format": 1, "cost_us": float("nan")}), "cost_us"),
        (json.dumps(FIELDS | {"format": 1, "target": "\ud800"}), "target"),
        (json.dumps(FIELDS | {"format": 1, "extra": 0}), "extra"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(RecordError, match=f"line 2: .*{message}"):
        read(f"{line_of(record())}\n{line}\n".encode())


def test_an_export_cannot_vouch_for_itself():
    [(_, imported)] = read(json.dumps(FIELDS | {"format": 1, "checked": True}).encode())
    assert not imported.checked
