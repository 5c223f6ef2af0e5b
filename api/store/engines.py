"""SQLAlchemy's engines for the service's databases, and the write lock of an SQLite file."""

from __future__ import annotations

import re
import select
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from aoe.api.errors import OutageError
from aoe.errors import InputError

_WAIT_SECONDS = 60
_LOCKED_SECONDS = 5
"""No writer needs SQLite's lock for so long, so one that keeps it has stopped."""
_TRUSTED_SECONDS = 1
"""A connection that answered so recently needs no ping, unless the server has since closed it."""
_POOL: dict[str, Any] = {"pool_size": 5, "max_overflow": 5, "pool_timeout": _WAIT_SECONDS}


class LockedError(OutageError):
    """Another process keeps an SQLite file's write lock. The message names no path."""


def postgres_engine(url: str, idle_seconds: float, *, is_durable: bool = True) -> sa.Engine:
    """Return an engine whose transactions the server ends once they idle for `idle_seconds`.

    Unless it is durable, a crash may undo its commits since anyone's last durable one.
    """
    parsed = _parsed(url)
    # Without these, a database that vanishes would hold its callers for a quarter of an hour.
    timeouts = {"connect_timeout": "10", "tcp_user_timeout": "30000", "keepalives_idle": "15"}
    # With a database in SQL_ASCII, the driver would otherwise give bytes for text.
    parsed = parsed.set(query=timeouts | dict(parsed.query) | {"client_encoding": "utf8"})
    try:
        engine = sa.create_engine(parsed, pool_use_lifo=True, **_POOL)
    except sa.exc.ArgumentError:
        raise _not_a_url() from None

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A machine that vanishes in mid-transaction would keep its locks from the whole fleet.
        connection.execute(f"SET idle_in_transaction_session_timeout = {idle_seconds * 1000:.0f}")
        if not is_durable:
            connection.execute("SET synchronous_commit = off")
        connection.commit()

    _replace_lost_connections(engine)
    return engine


def _replace_lost_connections(engine: sa.Engine) -> None:
    """Do what `pool_pre_ping` does, but without a round trip before every transaction."""
    import psycopg

    @sa.event.listens_for(engine, "checkin")
    def note_use(_: object, entry: sa.pool.ConnectionPoolEntry) -> None:
        entry.info["used_at"] = time.monotonic()

    @sa.event.listens_for(engine, "checkout")
    def ping_if_in_doubt(connection: Any, entry: sa.pool.ConnectionPoolEntry, _: object) -> None:
        now = time.monotonic()
        has_idled = now - entry.info.get("used_at", now) > _TRUSTED_SECONDS
        try:
            # A server writes to an idle connection only to end it.
            if has_idled or _is_readable(connection.fileno()):
                engine.dialect.do_ping(connection)
        except psycopg.Error:
            raise sa.exc.InvalidatePoolError from None


def _is_readable(descriptor: int) -> bool:
    poller = select.poll()  # `select.select` takes no descriptor over 1,023.
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))


def _parsed(url: str) -> sa.URL:
    """Read a URL in SQLAlchemy's form, or in libpq's, which has more ways to name hosts."""
    import psycopg

    driver = "postgresql+psycopg"
    with suppress(sa.exc.ArgumentError, ValueError):
        parsed = sa.make_url(url)
        hosts = parsed.query.get("host") or parsed.host or ""
        if isinstance(hosts, tuple) or not re.search("[,%]", hosts):
            return parsed.set(drivername=driver)
    try:
        found = psycopg.conninfo.conninfo_to_dict(re.sub(r"^[^:]*", "postgresql", url))
    except psycopg.Error:
        raise _not_a_url() from None
    query = {name: str(value) for name, value in found.items()}
    ports = query.get("port", "").split(",")
    if not all(re.fullmatch(r"\d*", port) for port in ports):
        raise _not_a_url()
    if len(ports) == 1 and "port" in query:  # To libpq, one port is every host's.
        query["port"] = ",".join(ports * len(query.get("host", "").split(",")))
    user, password, database = (query.pop(name, None) for name in ("user", "password", "dbname"))
    return sa.URL.create(driver, user, password, database=database, query=query)


def _not_a_url() -> InputError:
    form = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
    return InputError(f"Bad database: it is not a URL. Write it like {form}.")


def sqlite_engine(
    path: Path, *, is_durable: bool, wait_seconds: float = _WAIT_SECONDS
) -> sa.Engine:
    """Return an engine for an SQLite file.

    Unless it is durable, a power cut may undo its last commits.
    """
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": wait_seconds, "isolation_level": "IMMEDIATE"},
        **_POOL,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode=wal")
        connection.execute(f"PRAGMA synchronous={'full' if is_durable else 'normal'}")
        connection.execute("PRAGMA foreign_keys=on")

    return engine


class SqliteWriter:
    """This process's writes to an SQLite file, which fail soon if another keeps the lock."""

    def __init__(self, path: Path, *, is_durable: bool) -> None:
        self.engine = sqlite_engine(path, is_durable=is_durable, wait_seconds=_LOCKED_SECONDS)
        self._name = path.name
        # SQLite's writers poll for its lock, and under load an unlucky one would starve.
        self._turn = threading.Lock()
        self._waiting_since: float | None = None

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Open a transaction that holds the write lock, or raise `LockedError`."""
        while not self._turn.acquire(timeout=0.1):
            self.require_unlocked()
        try:
            with self.engine.begin() as connection:
                self._lock(connection)
                yield connection
        finally:
            self._turn.release()

    def require_unlocked(self) -> None:
        """Raise `LockedError` if no write has been able to begin for some seconds."""
        since = self._waiting_since
        if since is not None and time.monotonic() - since >= _LOCKED_SECONDS:
            raise self._locked_error()

    def _lock(self, connection: sa.Connection) -> None:
        since = self._waiting_since = self._waiting_since or time.monotonic()
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        except sa.exc.OperationalError as error:
            is_busy = getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY")
            self._waiting_since = since if is_busy else None
            raise (self._locked_error() if is_busy else error) from None
        self._waiting_since = None

    def _locked_error(self) -> LockedError:
        return LockedError(
            f"Another process has kept the write lock of {self._name} for over {_LOCKED_SECONDS} "
            "seconds. A worker may be frozen: continue it, or kill it."
        )
