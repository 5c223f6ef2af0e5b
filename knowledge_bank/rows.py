"""Records as rows, and the statements that read and write many at once."""

from __future__ import annotations

import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa

from aoe.knowledge_bank import schema
from aoe.knowledge_bank.record import Identity, Record, canonical

Item = TypeVar("Item")
Row = Mapping[Any, Any]

BATCH = 500
"""The rows that are held in memory at once, and the values in one `IN`."""
_JSON_COLUMNS = ("workload", "schedule")
_RECORD_COLUMNS = tuple(schema.records.c.keys())


def batches(items: Iterable[Item], size: int = BATCH) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def row_of(record: Record) -> dict[str, Any]:
    return dict(record) | {name: canonical(getattr(record, name)) for name in _JSON_COLUMNS}


def record_of(row: Row) -> Record:
    """Raises `TypeError` or `ValueError` if the row is damaged."""
    fields = {name: row[name] for name in _RECORD_COLUMNS}
    return Record.model_validate(fields | {name: json.loads(row[name]) for name in _JSON_COLUMNS})


def identity_of(row: Row) -> Identity:
    return row["kind"], row["target"], row["structure"], row["key"]


def identity_row(identity: Identity) -> dict[str, Any]:
    return dict(zip(schema.IDENTITY, identity, strict=True))


def same_identity(one: sa.FromClause, other: sa.FromClause) -> sa.ColumnElement[bool]:
    return sa.and_(*(one.c[name] == other.c[name] for name in schema.IDENTITY))


def among(table: sa.Table, identities: Iterable[Identity]) -> Iterator[sa.ColumnElement[bool]]:
    """Yield conditions that together select these rows, each by an index."""
    keys = defaultdict(list)
    for kind, target, structure, key in dict.fromkeys(identities):
        keys[kind, target, structure].append(key)
    for (kind, target, structure), own in keys.items():
        scope = table.c.kind == kind, table.c.target == target, table.c.structure == structure
        for batch in batches(own):
            yield sa.and_(*scope, table.c.key.in_(batch))


def select_among(
    connection: sa.Connection, table: sa.Table, identities: Iterable[Identity], *columns: Any
) -> dict[Identity, Row]:
    """Return those of the rows that exist, with all their columns unless some are named."""
    query = sa.select(*table.c[schema.IDENTITY], *columns) if columns else sa.select(table)
    return {
        identity_of(row): row
        for condition in among(table, identities)
        for row in connection.execute(query.where(condition)).mappings().all()
    }


def insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    """Insert rows that all have the same columns."""
    if len(rows) > 1 and connection.dialect.name == "postgresql":
        # The driver would send a statement for each row.
        names = ", ".join(rows[0])
        source = f"json_populate_recordset(NULL::{table.name}, %s)"
        statement = f"INSERT INTO {table.name} ({names}) SELECT {names} FROM {source}"
        # A database in SQL_ASCII takes any bytes, but refuses JSON's escapes for them.
        connection.exec_driver_sql(statement, (json.dumps(rows, ensure_ascii=False),))
    elif rows:
        connection.execute(sa.insert(table), rows)


def note_change(connection: sa.Connection, added: int) -> None:
    """Keep the summary true after a change to the records."""
    count = schema.summary.c.records + added
    connection.execute(sa.update(schema.summary).values(records=count, mark=secrets.token_hex(16)))
