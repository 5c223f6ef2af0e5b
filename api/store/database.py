"""Transactions on the job database, which is SQLite or PostgreSQL."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from aoe.api.errors import OutageError
from aoe.api.settings import WorkerSettings
from aoe.api.store import schema
from aoe.api.store.engines import SqliteWriter, postgres_engine
from aoe.api.store.migrations import migrate
from aoe.errors import InputError, ServiceError

_EXCLUSIVE_LOCK = zlib.crc32(schema.POSTGRES_SCHEMA.encode())
_UNTRANSLATABLE_CHARACTER = "22P05"


class Database:
    """The job database. A transaction raises `OutageError` if it is worth trying again.

    The database may have committed a transaction whose answer was lost, so a write that is tried
    again must be idempotent.
    """

    def __init__(self, settings: WorkerSettings) -> None:
        self.is_postgres = settings.database is not None
        self._sqlite: SqliteWriter | None = None
        if settings.database is None:
            self.name = str(settings.data / "jobs.sqlite")
            self._sqlite = SqliteWriter(Path(self.name), is_durable=True)
            self._engine = self._plain = self._sqlite.engine
        else:
            self._plain = postgres_engine(settings.database, settings.worker_timeout)
            self.name = f"'{self._plain.url.database}' in PostgreSQL"
            names = {None: schema.POSTGRES_SCHEMA}
            self._engine = self._plain.execution_options(schema_translate_map=names)

    def prepare(self) -> None:
        """Create the tables, or upgrade those of an earlier release."""
        try:
            with self.exclusive() as connection:
                self._prepare(connection)
        except sa.exc.DBAPIError as error:
            fix = "Check its permissions, or restore it from a backup."
            raise ServiceError(f"{self._describe_error(error)} {fix}") from None

    def _prepare(self, connection: sa.Connection) -> None:
        where = schema.POSTGRES_SCHEMA if self.is_postgres else None
        inspector = sa.inspect(connection)
        if where and not inspector.has_schema(where):
            connection.execute(sa.schema.CreateSchema(where))
        if not inspector.has_table(schema.version.name, where):
            schema.metadata.create_all(connection)
            connection.execute(sa.insert(schema.version), {"version": schema.FORMAT_VERSION})
            if where:  # Weights do not compress, and trying is slow.
                connection.exec_driver_sql(
                    f"ALTER TABLE {where}.chunks ALTER COLUMN data SET STORAGE EXTERNAL"
                )
        found = connection.execute(sa.select(schema.version)).scalar()
        if found is not None and found in range(1, schema.FORMAT_VERSION):
            migrate(connection, found)
        elif found != schema.FORMAT_VERSION:
            raise ServiceError(
                f"The job database {self.name} has format {found}, and this aoe knows "
                f"{schema.FORMAT_VERSION}. Upgrade aoe."
            )

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Open a connection on which each statement sees the latest commits."""
        with self._translating_outages(), self._engine.connect() as connection:
            yield connection.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """Open a transaction, which commits when the block ends."""
        begin = self._sqlite.transaction if self._sqlite else self._engine.begin
        with self._translating_outages(), begin() as connection:
            yield connection

    def require_unlocked(self) -> None:
        """Raise `LockedError` if another process keeps this one from writing."""
        if self._sqlite:
            self._sqlite.require_unlocked()

    @contextmanager
    def exclusive(self) -> Iterator[sa.Connection]:
        """Open a transaction that excludes all others of its kind, across the fleet.

        It is for short changes that depend on what else exists.
        """
        with self.writing() as connection:
            if self.is_postgres:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_EXCLUSIVE_LOCK)))
            yield connection

    @contextmanager
    def bank_transaction(self) -> Iterator[sa.Connection]:
        """Open a transaction for the bank's tables, which are outside the service's schema."""
        with self._translating_outages(), self._plain.begin() as connection:
            yield connection

    def read_bytes(self, query: str, parameters: tuple[object, ...]) -> bytes | None:
        """Read one binary value from PostgreSQL. SQLAlchemy would fetch it as hexadecimal."""
        import psycopg

        with self.reading() as connection:
            driver: Any = connection.connection.driver_connection
            try:
                row = driver.execute(query, parameters, binary=True).fetchone()
            except psycopg.OperationalError as error:
                connection.invalidate()
                raise sa.exc.OperationalError(query, None, error) from None
        return None if row is None else bytes(row[0])

    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """Return an insert in this database's dialect, which can say what happens on a conflict."""
        return postgresql.insert(table) if self.is_postgres else sqlite.insert(table)

    def close(self) -> None:
        self._plain.dispose()

    @contextmanager
    def _translating_outages(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            is_transient = isinstance(error, sa.exc.OperationalError | sa.exc.TimeoutError)
            if is_transient or getattr(error, "connection_invalidated", False):
                fix = "Check that it is running and has room, and try again."
                raise OutageError(f"{self._describe_error(error)} {fix}") from None
            if getattr(getattr(error, "orig", None), "sqlstate", "") == _UNTRANSLATABLE_CHARACTER:
                raise InputError(
                    "A name has a character that the encoding of the service's database lacks. "
                    "Rename it, or move the service to a database in UTF8."
                ) from None
            raise

    def _describe_error(self, error: Exception) -> str:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        return f"The job database {self.name} cannot be used ({cause})."
