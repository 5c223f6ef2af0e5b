"""The trials of searches that measure. They are costly, so a search that starts again has them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from aoe.api.store.database import Database
from aoe.api.store.epochs import Epoch, lock_job
from aoe.api.store.schema import trials


class Trials:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of(self, job: str, search: str) -> list[Any]:
        """Return the entries of a search's journal, in order."""
        query = sa.select(trials.c.entry).filter_by(job=job, search=search)
        with self._database.reading() as connection:
            return list(map(json.loads, connection.scalars(query.order_by(trials.c.number))))

    def add(self, epoch: Epoch, search: str, first: int, entries: Sequence[Any]) -> None:
        """Store entries of a search's journal from the number `first` on, but replace none."""
        rows = [
            {"job": epoch.job, "search": search, "number": number, "entry": json.dumps(entry)}
            for number, entry in enumerate(entries, first)
        ]
        with self._database.writing() as connection:
            lock_job(connection, epoch)
            connection.execute(self._database.insert(trials).on_conflict_do_nothing(), rows)
