"""Storing any number of records all or nothing, with little memory and a short write lock."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from aoe.knowledge_bank import rows, schema
from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.schema import IDENTITY, records
from aoe.knowledge_bank.store import Bank, Displaces, winners_among

_staged = sa.Table(
    "staged",
    sa.MetaData(),
    *(sa.Column(each.name, each.type, primary_key=each.primary_key) for each in records.c),
    sa.Column("beaten", sa.Text),  # The version of the incumbent that it displaces, if any.
    prefixes=["TEMPORARY"],
    postgresql_on_commit="DROP",
)
_VERSION = (
    records.c.schedule
    + records.c.stamp
    + records.c.found_by
    + sa.cast(records.c.cost_us, sa.Text)
    + sa.cast(records.c.checked, sa.Text)
).label("version")
"""It changes when a record is replaced."""


@contextmanager
def staging(bank: Bank, displaces: Displaces) -> Iterator[Staging]:
    """Yield an empty staging area. Its file has no name, so not even a kill leaves it behind."""
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).connect() as spool:
        with _explaining_errors():
            _staged.create(spool)
        yield Staging(bank, displaces, spool)


class Staging:
    """The records that beat the bank's, in a temporary file until they are committed."""

    def __init__(self, bank: Bank, displaces: Displaces, spool: sa.Connection) -> None:
        self._bank, self._displaces, self._spool = bank, displaces, spool
        self._is_empty = True

    def offer(self, batch: Sequence[Record]) -> None:
        """Keep each record that is new, or that displaces the one staged or banked."""
        identities = [record.identity for record in batch]
        with self._bank.reading() as connection:
            columns = [*(each for each in records.c if not each.primary_key), _VERSION]
            held = (
                rows.select_among(connection, records, identities, *columns) if connection else {}
            )
        with _explaining_errors():
            staged = rows.select_among(self._spool, _staged, identities)
        best = {identity: self._bank.record_of(row) for identity, row in (held | staged).items()}
        beaten = {identity: row["version"] for identity, row in held.items()}
        beaten |= {identity: row["beaten"] for identity, row in staged.items()}
        winners = {each.identity: each for each in winners_among(batch, best, self._displaces)}
        new = [rows.row_of(each) | {"beaten": beaten.get(at)} for at, each in winners.items()]
        with _explaining_errors():
            for outdone in rows.among(_staged, winners.keys() & staged.keys()):
                self._spool.execute(sa.delete(_staged).where(outdone))
            rows.insert(self._spool, _staged, new)
        self._is_empty &= not new

    def commit(self) -> int:
        """Store the staged records in one transaction, and return how many."""
        if self._is_empty:
            return 0
        with self._bank.writing(prepare=self._copy_to) as connection:
            self._drop_the_overtaken(connection)
            identity = sa.select(*_staged.c[IDENTITY])
            replaced = sa.delete(records).where(sa.tuple_(*records.c[IDENTITY]).in_(identity))
            removed = connection.execute(replaced).rowcount
            names = records.c.keys()
            connection.execute(
                sa.insert(records).from_select(names, sa.select(*_staged.c[tuple(names)]))
            )
            connection.execute(sa.insert(schema.backlog).from_select(IDENTITY, identity))
            count = connection.execute(sa.select(sa.func.count()).select_from(_staged)).scalar_one()
            rows.note_change(connection, added=count - removed)
        return count

    def _copy_to(self, connection: sa.Connection) -> None:
        _staged.create(connection)
        in_order = self._spool.execute(sa.select(_staged).order_by(*_staged.primary_key))
        for batch in in_order.mappings().partitions(rows.BATCH):
            rows.insert(connection, _staged, list(map(dict, batch)))
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE staged")

    def _drop_the_overtaken(self, connection: sa.Connection) -> None:
        """Judge again each record whose incumbent another process has stored meanwhile."""
        changed = sa.select(*_staged.c[IDENTITY]).where(
            sa.exists().where(
                rows.same_identity(_staged, records), _VERSION.is_distinct_from(_staged.c.beaten)
            )
        )
        for batch in rows.batches(
            map(rows.identity_of, connection.execute(changed).mappings().all())
        ):
            ours, theirs = (rows.select_among(connection, t, batch) for t in (_staged, records))
            read = self._bank.record_of
            lost = [at for at in batch if not self._displaces(read(ours[at]), read(theirs[at]))]
            for condition in rows.among(_staged, lost):
                connection.execute(sa.delete(_staged).where(condition))


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except sa.exc.OperationalError as error:
        raise StorageError(
            f"The import cannot write its temporary file ({error.orig}). Nothing was imported. "
            "Free some space, or set TMPDIR to a folder that has some."
        ) from None
