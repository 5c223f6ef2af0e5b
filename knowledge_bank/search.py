"""Finding records through the index: by words, and by the nearness of their sizes."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from heapq import nsmallest
from itertools import islice
from math import inf, log
from typing import Any

import sqlalchemy as sa

from aoe.knowledge_bank import index, rows, schema, trigrams
from aoe.knowledge_bank.index import Describe, Description
from aoe.knowledge_bank.record import Identity, Record
from aoe.knowledge_bank.schema import entries
from aoe.knowledge_bank.store import Bank
from aoe.knowledge_bank.trigrams import KEY_PREFIX

_ORDER = ("key", "kind", "target", "structure")
"""Keys are hashes, so in this order the matches of any word are spread evenly."""
_COMMON = 20
"""Words that one entry in so many has are found sooner by reading entries than by the index."""
_RADII = (0.05, 0.2, 0.5, 1, 2, 4, 8, inf)
_ROUNDING = 1e-9


def with_words(
    bank: Bank,
    describe: Describe,
    words: Sequence[str],
    after: Identity | None,
    limit: int,
    check: Callable[[], None] = lambda: None,
) -> list[Record]:
    """Return the first records after `after`, by key, that have each word in their text or key.

    `check` is called between reads, and stops the search by raising.
    """
    words, start = list(map(index.searchable, words)), _place_of(after) if after else ()
    found: list[Identity] = []
    outdated: set[Identity] = set()
    # The backlog comes first, so that a record that is filed meanwhile is not missed.
    for identities, unfiled in _unfiled_entries(bank, describe):
        check()
        outdated.update(identities)
        found += (rows.identity_of(entry) for entry in unfiled if _has_all(entry, words))
        found = _first([each for each in found if _place_of(each) > start], limit)
    filed = (each for each in _filed(bank, words, start, limit, check) if each not in outdated)
    found = _first([*found, *islice(filed, limit)], limit)
    records = bank.get(found)
    return [records[identity] for identity in found if identity in records]


def _place_of(identity: Identity) -> tuple[str, ...]:
    return identity[3], *identity[:3]


def _first(identities: list[Identity], limit: int) -> list[Identity]:
    return nsmallest(limit, set(identities), key=_place_of)


def _unfiled_entries(
    bank: Bank, describe: Describe
) -> Iterator[tuple[list[Identity], list[dict[str, Any]]]]:
    """Yield in batches the records whose entries are out of date, and their new entries."""
    with bank.reading() as connection:
        is_indexed = connection is not None and schema.is_indexed(connection)
    if not is_indexed:
        for batch in rows.batches(bank.scan()):
            yield [], [index.entry_of(record, describe(record), ()) for record in batch]
        return
    last_id = 0
    while changes := index.read_backlog(bank, describe, last_id):
        yield changes.identities, changes.entries
        last_id = changes.last_id


def _filed(
    bank: Bank, words: Sequence[str], start: tuple[str, ...], limit: int, check: Callable[[], None]
) -> Iterator[Identity]:
    """Yield the entries after `start` that have the words, read `limit` at a time."""
    while True:
        check()
        with bank.reading() as connection:
            if connection is None or not schema.is_indexed(connection):
                return
            found = _among_the_first_entries(connection, words, start, limit)
            if len(found) < limit:
                check()
                found = _by_trigrams(connection, words, start, limit)
        yield from found
        if len(found) < limit:
            return
        start = _place_of(found[-1])


def _has_all(entry: rows.Row, words: Sequence[str]) -> bool:
    return all(
        word in entry["text"] or (len(word) >= KEY_PREFIX and entry["key"].startswith(word))
        for word in words
    )


def _among_the_first_entries(
    connection: sa.Connection, words: Sequence[str], start: tuple[str, ...], limit: int
) -> list[Identity]:
    window = _entries_after(start).order_by(*entries.c[_ORDER]).limit(limit * _COMMON)
    return _matching(connection, window.subquery(), words, limit)


def _by_trigrams(
    connection: sa.Connection, words: Sequence[str], start: tuple[str, ...], limit: int
) -> list[Identity]:
    # The offset keeps both planners from reading every entry in order, to save themselves a sort.
    candidates = sa.select(*entries.c[(*_ORDER, "text")]).offset(0)
    candidates = candidates.where(trigrams.candidates(connection, words))
    return _matching(connection, candidates.subquery(), words, limit, start)


def _entries_after(start: tuple[str, ...]) -> sa.Select[Any]:
    query = sa.select(*entries.c[(*_ORDER, "text")])
    return query.where(sa.tuple_(*entries.c[_ORDER]) > start) if start else query


def _matching(
    connection: sa.Connection,
    source: sa.Subquery,
    words: Sequence[str],
    limit: int,
    start: tuple[str, ...] = (),
) -> list[Identity]:
    """Return the first of the source's entries for which `_has_all` holds."""
    position = sa.func.instr if connection.dialect.name == "sqlite" else sa.func.strpos
    query = sa.select(*source.c[schema.IDENTITY]).order_by(*source.c[_ORDER]).limit(limit)
    for word in words:
        starts_key = position(source.c.key, word) == 1 if len(word) >= KEY_PREFIX else sa.false()
        query = query.where(sa.or_(position(source.c.text, word) > 0, starts_key))
    if start:
        query = query.where(sa.tuple_(*source.c[_ORDER]) > start)
    return [rows.identity_of(row) for row in connection.execute(query).mappings()]


def nearest(bank: Bank, identity: Identity, description: Description, count: int) -> list[Record]:
    """Return the other filed records of a family whose sizes are nearest in their logarithms.

    Two records are at least as far apart as the logarithms of their volumes, so only a band of
    volumes is read. It widens until it is sure to hold the nearest.
    """
    kind, target, structure, own_key = identity
    volume, middle = entries.c.log_volume, index.log_volume(description.sizes)
    family = sa.select(entries.c.key, entries.c.sizes).filter_by(
        family=description.family, kind=kind, target=target, structure=structure
    )
    best: list[tuple[float, str]] = []
    low, high, needed = middle, middle, inf
    with bank.reading() as connection:
        if connection is None:
            return []
        for step in _RADII:
            radius = min(step, needed)
            below = family.where(volume >= middle - radius, volume < low)
            above = family.where(volume >= high, volume < middle + radius)
            for key, sizes in connection.execute(sa.union_all(below, above)):
                if key != own_key:
                    best.append((_distance(description.sizes, json.loads(sizes)), key))
            low, high, best = middle - radius, middle + radius, nsmallest(count, best)
            needed = best[-1][0] + _ROUNDING if len(best) == count else inf
            if needed <= radius:
                break
    records = bank.find(kind, target, structure, (key for _, key in best))
    return [records[key] for _, key in best if key in records]


def _distance(own: Sequence[int], other: Sequence[int]) -> float:
    return sum(abs(log(a / b)) for a, b in zip(own, other, strict=True))
