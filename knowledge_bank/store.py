"""Records in a SQLite file that many processes share."""

from __future__ import annotations

import errno
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from aoe.knowledge_bank import schema
from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.record import Record, canonical

LOCATION = Path("aoe_tune_bank", "bank.sqlite")
"""In a subfolder of its own, since a CANN bank may share the root."""

_LOCK_WAIT_SECONDS = 60
_KEYS_PER_QUERY = 500
_JSON_COLUMNS = ("workload", "schedule")

_ELSEWHERE = "or set TUNE_BANK_PATH to another folder."
_DAMAGED = "is damaged ({}). Move that file away, then import an export of it or tune again."
_READ_ONLY = "is read-only ({}). Make that file and its folder writable, " + _ELSEWHERE
_UNREACHABLE = "cannot be opened ({}). Check that path and its permissions, " + _ELSEWHERE
_FULL = "cannot be written ({}). Free some space on its disk, " + _ELSEWHERE
_DIAGNOSES = {
    sqlite3.SQLITE_BUSY: "is held by another program ({}). Close that program, " + _ELSEWHERE,
    sqlite3.SQLITE_CANTOPEN: _UNREACHABLE,
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_IOERR: _FULL,  # How SQLite reports a quota or a limit on file size.
    sqlite3.SQLITE_PERM: _READ_ONLY,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
}


class Bank:
    """The file is created by the first write. Each method is one transaction.

    The journal is SQLite's default one: a write-ahead log could not be read in a read-only folder.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.NullPool)

    @classmethod
    def under(cls, root: Path) -> Bank:
        return cls(root / LOCATION)

    def records(self) -> list[Record]:
        """Every record, sorted by identity."""
        with self._reading() as connection:
            found = self._select(connection) if connection else []
        return sorted(found, key=lambda record: record.identity)

    def find(
        self, kind: str, target: str, structure: str, keys: list[str] | None = None
    ) -> dict[str, Record]:
        """Without `keys`, all the target's records of this kind."""
        columns = schema.records.c
        scope = (columns.kind == kind, columns.target == target, columns.structure == structure)
        found: list[Record] = []
        with self._reading() as connection:
            if connection is None:
                return {}
            if keys is None:
                return {record.key: record for record in self._select(connection, *scope)}
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                wanted = columns.key.in_(keys[start : start + _KEYS_PER_QUERY])
                found += self._select(connection, *scope, wanted)
        return {record.key: record for record in found}

    def offer(
        self, records: Iterable[Record], displaces: Callable[[Record, Record], bool]
    ) -> list[Record]:
        """Store each record that has no rival or `displaces(record, rival)`; give those stored."""
        stored = []
        with self._writing() as connection:
            for record in records:
                rivals = self._select(connection, *_same_identity(record))
                if all(displaces(record, rival) for rival in rivals):
                    connection.execute(sa.delete(schema.records).where(*_same_identity(record)))
                    connection.execute(sa.insert(schema.records), _row_of(record))
                    stored.append(record)
        return stored

    def remove(self, records: Iterable[Record]) -> list[Record]:
        """Give those removed. A record that was replaced since it was read stays."""
        removed = []
        with self._writing() as connection:
            for record in records:
                rows = map(_row_of, self._select(connection, *_same_identity(record)))
                if _row_of(record) in rows:
                    connection.execute(sa.delete(schema.records).where(*_same_identity(record)))
                    removed.append(record)
        return removed

    def check_whole(self) -> None:
        with self._reading() as connection:
            if connection:
                verdict = connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar_one()
                if verdict != "ok":
                    raise self._error(_DAMAGED, verdict.splitlines()[-1])

    def check_writable(self) -> None:
        """Only a real write finds out about a full disk or a read-only folder."""
        self.check_whole()
        with self._writing() as connection:
            schema.write_revision(connection)

    def _connect(self) -> sqlite3.Connection:
        # With no isolation level the driver leaves BEGIN to us, so it also covers new tables.
        return sqlite3.connect(self.path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)

    @contextmanager
    def _reading(self) -> Iterator[sa.Connection | None]:
        """Gives None if nothing was ever written."""
        with self._explaining_errors():
            try:
                self.path.stat()
            except FileNotFoundError:
                yield None
                return
            with self._engine.begin() as connection:
                connection.exec_driver_sql("BEGIN")
                revision = self._revision(connection)
                if revision in (None, schema.REVISION):
                    yield connection if revision else None
                    return
        with self._writing() as upgraded:
            yield upgraded

    @contextmanager
    def _writing(self) -> Iterator[sa.Connection]:
        with self._explaining_errors():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._engine.begin() as connection:
                # SQLite waits for the write lock only if it is asked for before the first read.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                revision = self._revision(connection)
                if revision is None:
                    schema.create(connection)
                elif revision != schema.REVISION:
                    schema.upgrade(connection)
                yield connection

    def _revision(self, connection: sa.Connection) -> str | None:
        revision = schema.revision_of(connection)
        if revision is not None and not (revision.isdigit() and int(revision) > 0):
            raise self._error(_DAMAGED, f"its schema is '{revision}'")
        if revision is not None and revision > schema.REVISION:
            newer = "was written by a newer aoe (schema {}). Upgrade aoe, " + _ELSEWHERE
            raise self._error(newer, f"{revision}; this one knows {schema.REVISION}")
        return revision

    def _select(self, connection: sa.Connection, *where: sa.ColumnElement[bool]) -> list[Record]:
        rows = connection.execute(sa.select(schema.records).where(*where)).mappings().all()
        try:
            return [_record_of(dict(row)) for row in rows]
        except (TypeError, ValueError):
            raise self._error(_DAMAGED, "a record cannot be read") from None

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
            raise self._error(_DIAGNOSES.get(primary_code, _DAMAGED), error.orig) from None
        except (sa.exc.NoResultFound, sa.exc.MultipleResultsFound, UnicodeDecodeError):
            raise self._error(_DAMAGED, "its schema cannot be read") from None
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise self._error(_FULL if is_full else _UNREACHABLE, error.strerror) from None

    def _error(self, diagnosis: str, cause: object) -> StorageError:
        return StorageError(f"The tune bank {self.path} {diagnosis.format(cause)}")


def _same_identity(record: Record) -> list[sa.ColumnElement[bool]]:
    return [column == getattr(record, column.name) for column in schema.records.primary_key]


def _row_of(record: Record) -> dict[str, Any]:
    return dict(record) | {name: canonical(getattr(record, name)) for name in _JSON_COLUMNS}


def _record_of(row: dict[str, Any]) -> Record:
    return Record.model_validate(row | {name: json.loads(row[name]) for name in _JSON_COLUMNS})
