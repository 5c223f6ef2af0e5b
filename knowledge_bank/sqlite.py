"""A bank in a SQLite file."""

from __future__ import annotations

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from aoe.knowledge_bank import schema
from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.location import LOCATION
from aoe.knowledge_bank.store import Bank, Preparation

_LOCK_WAIT_SECONDS = 60
_QUICKLY_CHECKED_BYTES = 8 << 20
"""In a larger file, SQLite still notices damage to the pages that it reads."""
_CACHE_KIB = 64 << 10
"""Readers are kept out once a write spills from the cache."""

_ELSEWHERE = ", or set TUNE_BANK_PATH to another folder"
_READ_ONLY = "is read-only ({}). Make that file and its folder writable"
_UNREACHABLE = "cannot be opened ({}). Check that path and its permissions"
_FULL = "cannot be written ({}). Free some space on its disk"
_DIAGNOSES = {
    sqlite3.SQLITE_BUSY: "is held by another program ({}). Close that program",
    sqlite3.SQLITE_CANTOPEN: _UNREACHABLE,
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_IOERR: _FULL,  # How SQLite reports a quota or a limit on file size.
    sqlite3.SQLITE_PERM: _READ_ONLY,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
}


class SqliteBank(Bank):
    """A bank in a SQLite file, which the first write creates.

    The journal is SQLite's default one: a write-ahead log could not be read in a read-only folder.
    """

    _FIX_DAMAGE = "Move that file away, then import an export of it or tune again."
    _OTHER_FIX = _ELSEWHERE

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.NullPool)

    @classmethod
    def under(cls, root: Path) -> SqliteBank:
        """Return the bank in a folder such as TUNE_BANK_PATH names."""
        return cls(root / LOCATION)

    def check_integrity(self, *, quickly: bool = False) -> None:
        with self.reading() as connection:
            if connection and not (quickly and self.path.stat().st_size > _QUICKLY_CHECKED_BYTES):
                verdict = connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar_one()
                if verdict != "ok":
                    raise self.damaged(verdict.splitlines()[-1])

    def _connect(self) -> sqlite3.Connection:
        # With no isolation level the driver leaves BEGIN to us, so it also covers new tables.
        return sqlite3.connect(self.path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection | None]:
        with self._explaining_errors():
            try:
                self.path.stat()
            except FileNotFoundError:
                yield None
                return
            with self._engine.begin() as connection:
                connection.exec_driver_sql("BEGIN")
                revision = self._revision(connection)
                if revision in (None, schema.UNINDEXED_REVISION, schema.REVISION):
                    yield connection if revision else None
                    return
        with self.writing() as upgraded:
            yield upgraded

    @contextmanager
    def writing(self, prepare: Preparation | None = None) -> Iterator[sa.Connection]:
        with self._explaining_errors():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._engine.begin() as connection:
                if prepare:
                    connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KIB}")
                    connection.exec_driver_sql("BEGIN")
                    prepare(connection)
                    connection.exec_driver_sql("COMMIT")
                # SQLite waits for the write lock only if it is asked for before the first read.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                self._bring_up_to_date(connection)
                yield connection

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorcode", 0)
            if code == sqlite3.SQLITE_READONLY_DBMOVED:
                raise self.error("was deleted or moved during a write. Try again.") from None
            primary_code = code & 0xFF
            if primary_code not in _DIAGNOSES:
                raise self.damaged(error.orig) from None
            raise self._unusable(_DIAGNOSES[primary_code], error.orig) from None
        except (sa.exc.NoResultFound, sa.exc.MultipleResultsFound, UnicodeDecodeError):
            raise self.damaged("its schema cannot be read") from None
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise self._unusable(_FULL if is_full else _UNREACHABLE, error.strerror) from None

    def _unusable(self, diagnosis: str, cause: object) -> StorageError:
        return self.error(f"{diagnosis.format(cause)}{_ELSEWHERE}.")

    def error(self, diagnosis: str) -> StorageError:
        return StorageError(f"The tune bank {self.path} {diagnosis}")
