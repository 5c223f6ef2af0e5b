"""The bank's index and its staged imports, against brute force, on both databases."""

import random
from math import log

import pytest
import sqlalchemy as sa
from many_records import bank_in, many_records

from aoe.kernels.ir.graph import Origin
from aoe.knowledge_bank import index, schema
from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.knowledge_bank.staging import staging
from aoe.options.targets import find_target
from aoe.records import catalog
from aoe.records.maintenance import describe, workload_of

TARGET = find_target("Ascend310P3")
RECORDS = list(many_records(TARGET, 240))
OPERATORS = [record for record in RECORDS if record.kind == "operator"]


def cheaper(new, incumbent):
    return new.cost_us < incumbent.cost_us


def costing(record, us):
    return record.model_copy(update={"cost_us": us})


def found(bank, query, limit=1000):
    """Return all matches, read a page at a time."""
    records = []
    while page := catalog.find_by_words(bank, query, records and records[-1].identity, limit):
        records += page
        if len(page) < limit:
            break
    return records


def backlog_of(bank):
    with bank.reading() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(schema.backlog))


@pytest.fixture
def bank(bank_folder, database):
    with bank_in(bank_folder, database) as opened:
        yield opened


@pytest.fixture
def filled(bank):
    bank.offer(RECORDS, cheaper)
    catalog.update_index(bank)
    return bank


def test_a_search_finds_what_a_scan_does(filled):
    """Some records were removed, and some replaced by ones that are not yet filed."""
    filled.remove(RECORDS[:10])
    catalog.update_index(filled)
    changed = [r.model_copy(update={"found_by": "Öl's 100%_"}) for r in RECORDS[10:13]]
    filled.offer(changed, lambda *_: True)
    draw, banked = random.Random(0), sorted(filled.records(), key=lambda record: record.key)
    texts = {r.key: catalog._description_of(r).text.casefold() for r in banked}

    def piece(record):
        word = draw.choice([*describe(record).replace(",", "").split(), record.key])
        start = 0 if word == record.key else draw.randrange(len(word))
        return word[start : start + draw.randint(1, 12)]

    queries = [f"{piece(record)} {piece(record)}" for record in draw.sample(RECORDS, 20)]
    for query in [*queries, "ÖL'S", "0%_", "conv+RELU", "%", '"', "a\0b", "AND", "(x) OR *"]:
        expected = [
            record
            for record in banked
            if all(
                word in texts[record.key] or (len(word) >= 6 and record.key.startswith(word))
                for word in query.casefold().split()
            )
        ]
        assert found(filled, query, limit=max(len(expected) // 3, 2)) == expected, query
    assert filled.count() == len(banked) == len(RECORDS) - 10


def test_a_search_and_a_family_read_only_what_they_return(filled, monkeypatch):
    group = next(record for record in RECORDS if record.kind == "subgraph")
    read, record_of = [], filled.record_of
    monkeypatch.setattr(filled, "record_of", lambda row: read.append(row) or record_of(row))
    assert found(filled, OPERATORS[0].key[:6]) == [OPERATORS[0]]
    assert list(filled.with_key_prefix(group.key[:8])) == [group]
    scope = "subgraph", TARGET.name, TARGET.structure
    assert filled.in_families(*scope, {group.workload["steps"][-1], "other"}) == [group]
    assert len(read) == 3


def test_an_abandoned_search_stops(bank, monkeypatch):
    def leave():
        raise ConnectionError

    bank.offer(RECORDS, cheaper)
    monkeypatch.setattr(index, "_BATCH", 10)
    read, record_of = [], bank.record_of
    monkeypatch.setattr(bank, "record_of", lambda row: read.append(row) or record_of(row))
    with pytest.raises(ConnectionError):
        catalog.find_by_words(bank, "conv", None, 5, leave)
    assert len(read) == 10


def test_layers_outlive_a_better_schedule_and_only_the_latest_are_kept(bank, monkeypatch):
    monkeypatch.setattr(index, "MAX_LAYERS", 2)
    bank.offer([record := OPERATORS[0]], cheaper)
    for name in ("/first/Conv_0", "卷积层二", "third\0\ud800"):
        catalog.note_layers(bank, TARGET, {record.key: [Origin(name, "Custom")]})
        assert found(bank, name) == [record]
        catalog.update_index(bank)
    catalog.note_layers(bank, TARGET, {record.key: [Origin("卷积层二", "Custom")]})
    assert backlog_of(bank) == 0
    bank.offer([better := costing(record, 1.0)], cheaper)
    catalog.update_index(bank)
    assert [found(bank, name) for name in ("/first/", "卷积层 custom")] == [[], [better]]


def test_two_processes_may_file_the_same_backlog(bank):
    bank.offer([record := OPERATORS[0]], cheaper)

    def overtaken(old):
        if old == record:
            bank.offer([record.model_copy(update={"found_by": "later"})], lambda *_: True)
            catalog.update_index(bank)
        return index.Description(old.found_by)

    index.catch_up(bank, overtaken)
    assert [len(found(bank, word)) for word in ("later", "climb")] == [1, 0]


def test_the_nearest_shapes_are_those_of_a_scan(filled):
    def sizes(workload):
        shapes = (*workload.argument_shapes(workload.head), workload.output.shape)
        return [size for shape in shapes for size in shape]

    banked = [(workload_of(record), record) for record in OPERATORS]
    others = (record for record in many_records(TARGET, 8, seed=1) if record.kind == "operator")
    for own in map(workload_of, [*OPERATORS[:4], *others]):
        ranked = sorted(
            (sum(abs(log(a / b)) for a, b in zip(sizes(own), sizes(w), strict=True)), r.key, r)
            for w, r in banked
            if type(w.head.primitive) is type(own.head.primitive) and w != own
        )
        for count in (4, 30):
            expected = [record.schedule["knobs"] for *_, record in ranked[:count]]
            assert catalog.similar_schedules(filled, TARGET, own, count) == expected


def test_a_scan_is_in_pythons_order_across_batches(bank, monkeypatch):
    monkeypatch.setattr("aoe.knowledge_bank.rows.BATCH", 7)
    names = ["b", "B", "a-1", "a1", "é", "Z"]
    records = [r.model_copy(update={"target": names[n % 6]}) for n, r in enumerate(RECORDS[:100])]
    bank.offer(records, cheaper)
    records.sort(key=lambda record: record.identity)
    assert (bank.records(), bank.targets()) == (records, sorted(names))
    assert bank.records("B") == [record for record in records if record.target == "B"]


def test_a_scan_of_a_bank_that_is_deleted_meanwhile_fails(bank_folder, monkeypatch):
    """An export would otherwise replace the last one with a part of the records."""
    monkeypatch.setattr("aoe.knowledge_bank.rows.BATCH", 2)
    (bank := SqliteBank.under(bank_folder)).offer(RECORDS[:5], cheaper)
    next(scan := bank.scan())
    bank.path.unlink()
    with pytest.raises(StorageError, match="deleted or emptied while it was read"):
        list(scan)


def test_staging_holds_no_lock_and_respects_what_is_stored_meanwhile(bank):
    overtaken, improved, new, contested, doubled = (costing(r, 5.0) for r in RECORDS[:5])
    bank.offer([costing(overtaken, 9.0), costing(improved, 9.0)], cheaper)
    with staging(bank, cheaper) as staged:
        staged.offer([overtaken, improved, new, contested, costing(doubled, 6.0)])
        staged.offer([doubled, costing(doubled, 7.0)])
        theirs = [costing(overtaken, 1.0), costing(contested, 1.0)]
        bank.offer([*theirs, costing(improved, 8.0)], cheaper)
        assert bank.count() == 3
        assert staged.commit() == 3
    expected = {record.identity: record for record in [*theirs, improved, new, doubled]}
    assert ({record.identity: record for record in bank.scan()}, bank.count()) == (expected, 5)
    catalog.update_index(bank)
    assert found(bank, new.key) == [new]


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_any_layers_name_is_filed_in_any_encoding(postgres, bank_folder, encoding):
    """One that could not be filed would stay in the backlog, and fail every later tune."""
    names = ["卷积层", "积层卷", "größe", "\U0001f600", index.searchable("卷")]
    chip = "芯片" if encoding == "SQL_ASCII" else "puce-é"
    records = [*OPERATORS[: len(names)], OPERATORS[-1].model_copy(update={"target": chip})]
    with bank_in(bank_folder, postgres.new_database(encoding)) as bank:
        bank.offer(records, cheaper)
        served = {r.key: [Origin(name, "Conv")] for r, name in zip(records, names, strict=False)}
        catalog.note_layers(bank, TARGET, served)
        catalog.update_index(bank)
        queries = ["卷积", "层卷", "GRÖSSE", "\U0001f600", "xfdhhy", chip]
        assert backlog_of(bank) == 0
        assert [found(bank, query) for query in queries] == [[record] for record in records]
