"""A bank in PostgreSQL, for a fleet."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sa

from aoe.knowledge_bank import schema
from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.store import Bank, Preparation

_SCHEMA = "aoe_bank"
_WRITE_LOCK = zlib.crc32(_SCHEMA.encode())


class PostgresBank(Bank):
    """A bank whose owner supplies the transactions, and says what a lost connection means."""

    _FIX_DAMAGE = "Restore the database from a backup."

    def __init__(self, begin: Callable[[], AbstractContextManager[sa.Connection]]) -> None:
        self._begin = begin

    def prepare(self) -> None:
        """Create or migrate the tables. Each service or worker does so as it starts."""
        with self.writing() as connection:
            if not sa.inspect(connection).has_schema(_SCHEMA):
                connection.execute(sa.schema.CreateSchema(_SCHEMA))
            self._bring_up_to_date(connection)
            _adopt_strays(connection)

    def check_integrity(self, *, quickly: bool = False) -> None:
        """Check only that the schema's revision can be read, as the server guards the rest."""
        with self.reading() as connection:
            self._revision(connection)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._begin() as connection:
            connection.exec_driver_sql(f"SET LOCAL search_path TO {_SCHEMA}")
            yield connection

    @contextmanager
    def writing(self, prepare: Preparation | None = None) -> Iterator[sa.Connection]:
        with self.reading() as connection:
            if prepare:
                prepare(connection)
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITE_LOCK)))
            yield connection

    def error(self, diagnosis: str) -> StorageError:
        return StorageError(f"The tune bank in PostgreSQL {diagnosis}")


def _adopt_strays(connection: sa.Connection) -> None:
    """Count and queue what a worker of the first release stored, if it ran on after the upgrade."""
    count = connection.execute(sa.select(sa.func.count()).select_from(schema.records)).scalar_one()
    recount = sa.update(schema.summary).where(schema.summary.c.records != count)
    if connection.execute(recount.values(records=count)).rowcount:
        tables = schema.records, schema.entries, schema.backlog
        strays = sa.except_(*(sa.select(*each.c[schema.IDENTITY]) for each in tables))
        connection.execute(sa.insert(schema.backlog).from_select(schema.IDENTITY, strays))
