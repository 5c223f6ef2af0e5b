"""Keeping the bank's index, which is derived from the records.

A write only notes in the backlog which records it changed. They are filed afterwards, a batch to a
transaction, so that nobody waits long and a process may die at any point.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import log
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from aoe.knowledge_bank import rows, schema, trigrams
from aoe.knowledge_bank.record import Identity, Record
from aoe.knowledge_bank.schema import backlog, entries
from aoe.knowledge_bank.store import Bank

MAX_LAYERS = 1000
"""A record keeps the latest layers that it served."""
_MAX_NAME_CHARACTERS = 200
_MAX_TEXT_CHARACTERS = 4000
_BATCH = 2000
_UNSTORABLE = re.compile(r"[^\x01-\x7f]")
_AS_CAPITALS = str.maketrans("0123456789abcdef", "ABCDEFGHIJKLMNOP")


class Layer(NamedTuple):
    """A node of a user's model."""

    name: str
    type: str


@dataclass(frozen=True, slots=True)
class Description:
    """What a record is filed under."""

    text: str
    family: str | None = None
    """A name for the records that can stand in for one another. Each has as many `sizes`."""
    sizes: Sequence[int] = ()


Describe: TypeAlias = Callable[[Record], Description]


@dataclass(frozen=True, slots=True)
class Changes:
    """A stretch of the backlog, with the entries that it calls for."""

    first_id: int
    last_id: int
    identities: list[Identity]
    entries: list[dict[str, Any]]
    """A record that was removed has none."""


def searchable(text: str) -> str:
    """Return text as it is indexed and searched: in ASCII, which a database of any encoding holds.

    Other characters are spelled in capitals, so no part of one can match a word in small letters.
    """
    plain = text.casefold().replace("\N{MULTIPLICATION SIGN}", "x")
    return _UNSTORABLE.sub(lambda found: f"X{ord(found[0]):x}Y".translate(_AS_CAPITALS), plain)


def log_volume(sizes: Iterable[int]) -> float:
    return sum(map(log, sizes))


def entry_of(record: Record, description: Description, layers: Sequence[Layer]) -> dict[str, Any]:
    names = dict.fromkeys(word for layer in layers for word in layer)
    text = searchable(" ".join([description.text[:_MAX_TEXT_CHARACTERS], *names]))
    return rows.identity_row(record.identity) | {
        "family": description.family,
        "log_volume": log_volume(description.sizes),
        "sizes": json.dumps(description.sizes),
        "text": text,
        "trigrams": trigrams.tokens_of(text, record.key),
        "layers": json.dumps(layers),
    }


def layers_of(bank: Bank, identities: Iterable[Identity]) -> dict[Identity, list[Layer]]:
    """Return the layers that each filed record has served, the latest last."""
    with bank.reading() as connection:
        if connection is None or not schema.is_indexed(connection):
            return {}
        filed = rows.select_among(connection, entries, identities, entries.c.layers)
    return {identity: _layers_in(bank, row["layers"]) for identity, row in filed.items()}


def note_layers(bank: Bank, served: Mapping[Identity, Iterable[Layer]]) -> None:
    """Add to the layers by which records are found. It writes only if some are new."""
    known, news = layers_of(bank, served), []
    for identity, layers in served.items():
        latest = [Layer(*(word[:_MAX_NAME_CHARACTERS] for word in each)) for each in layers]
        if not set(latest := latest[-MAX_LAYERS:]) <= set(known.get(identity, ())):
            news.append(rows.identity_row(identity) | {"layers": json.dumps(latest)})
    if news:
        with bank.writing() as connection:
            rows.insert(connection, backlog, news)


def catch_up(
    bank: Bank, describe: Describe, on_progress: Callable[[int], None] = lambda filed: None
) -> None:
    """File all that is in the backlog. A bank of the first release is migrated first."""
    with bank.reading() as connection:
        is_old = connection is not None and not schema.is_indexed(connection)
    if is_old:
        bank.check_writable()
    filed = 0
    while changes := read_backlog(bank, describe):
        with bank.writing() as connection:
            _file(connection, changes)
        on_progress(filed := filed + len(changes.identities))
    if filed >= _BATCH:
        with bank.writing() as connection:
            if connection.dialect.name == "postgresql":  # Its planner must know of the growth.
                connection.exec_driver_sql("ANALYZE records, entries, backlog")


def read_backlog(bank: Bank, describe: Describe, after_id: int = 0) -> Changes | None:
    """Return the next stretch of the backlog, if there is one."""
    query = sa.select(backlog).where(backlog.c.id > after_id).order_by(backlog.c.id).limit(_BATCH)
    with bank.reading() as connection:
        notes = connection.execute(query).mappings().all() if connection else []
    if not notes:
        return None
    identities = list(dict.fromkeys(map(rows.identity_of, notes)))
    records, layers = bank.get(identities), layers_of(bank, identities)
    for note in notes:
        if note["layers"]:
            added, identity = _layers_in(bank, note["layers"]), rows.identity_of(note)
            older = dict.fromkeys(layers.get(identity, ()))
            for layer in added:
                older.pop(layer, None)
            layers[identity] = [*older, *added][-MAX_LAYERS:]
    new = [entry_of(each, describe(each), layers.get(at, ())) for at, each in records.items()]
    return Changes(notes[0]["id"], notes[-1]["id"], identities, new)


def _file(connection: sa.Connection, changes: Changes) -> None:
    # Every process files from the start of the backlog, so the first note tells who was first.
    if not connection.execute(sa.delete(backlog).filter_by(id=changes.first_id)).rowcount:
        return
    connection.execute(sa.delete(backlog).where(backlog.c.id <= changes.last_id))
    for outdated in rows.among(entries, changes.identities):
        trigrams.drop(connection, outdated)
        connection.execute(sa.delete(entries).where(outdated))
    last_id = connection.scalar(sa.select(sa.func.max(entries.c.id))) or 0
    rows.insert(connection, entries, changes.entries)
    trigrams.add(connection, entries.c.id > last_id)


def _layers_in(bank: Bank, text: str) -> list[Layer]:
    try:
        return [Layer(*layer) for layer in json.loads(text)]
    except (TypeError, ValueError):
        raise bank.damaged("its index cannot be read") from None
