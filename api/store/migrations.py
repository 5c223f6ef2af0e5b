"""Upgrades of the job database. They share one transaction, so one that is killed does nothing."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

import sqlalchemy as sa

from aoe.api.store import schema
from aoe.api.store.schema import files, jobs, log

_WARNING = "Warning: "


def migrate(connection: sa.Connection, found: int) -> None:
    """Bring a database of an earlier format up to `FORMAT_VERSION`."""
    for version in range(found, schema.FORMAT_VERSION):
        _FROM_VERSION[version](connection)
    connection.execute(sa.update(schema.version).values(version=schema.FORMAT_VERSION))


def _from_version_1(connection: sa.Connection) -> None:
    """Add measured trials, uploads under way, and the facts of a job that only its log held."""
    schema.trials.create(connection)
    for column in (files.c.holder, jobs.c.warnings, jobs.c.earlier_seconds):
        definition = sa.schema.CreateColumn(column).compile(connection)
        table = ".".join(
            filter(None, [connection.schema_for_object(column.table), column.table.name])
        )
        connection.exec_driver_sql(f"ALTER TABLE {table} ADD {definition}")
    for job in connection.scalars(sa.select(jobs.c.id)).all():
        lines = sa.select(log.c.at, log.c.text).filter_by(job=job).order_by(log.c.number)
        entries = [(row.at, row.text) for row in connection.execute(lines)]
        warnings = [text[len(_WARNING) :] for _, text in entries if text.startswith(_WARNING)]
        facts = {"warnings": json.dumps(warnings), "earlier_seconds": _earlier_seconds(entries)}
        connection.execute(sa.update(jobs).filter_by(id=job).values(facts))


def _earlier_seconds(entries: Sequence[tuple[float, str]]) -> float:
    """Return how long a job ran before it was last reloaded, by its log."""
    total, last = 0.0, 0.0
    start: float | None = None
    for at, text in entries:
        if text == "Reloaded." and start is not None:
            total, start = total + last - start, None
        elif start is None and re.match(r"Worker \w+ is reading", text):
            start = at
        last = at
    return total


_FROM_VERSION = {1: _from_version_1}
