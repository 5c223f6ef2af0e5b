"""Storage for files' bytes: on disk, or in PostgreSQL so that a fleet needs no shared disk.

A *location* is a fresh random name for one folder of files, which never changes once it is stored.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

from aoe.api.errors import OutageError
from aoe.api.store.database import Database
from aoe.api.store.local_copies import LocalCopies
from aoe.api.store.schema import POSTGRES_SCHEMA, chunks

_CHUNK_BYTES = 1 << 21
_READ_CHUNK = (
    f"SELECT data FROM {POSTGRES_SCHEMA}.chunks WHERE (location, member, number) = (%s, %s, %s)"
)


class Storage(Protocol):
    def store(self, location: str, folder: Path, members: Sequence[str]) -> None:
        """Store the members of `folder` durably. The folder may be moved."""

    def read(self, location: str, member: str) -> Iterator[bytes]: ...

    def on_disk(self, location: str, members: Sequence[str]) -> AbstractContextManager[Path]: ...

    def remove(self, location: str) -> None: ...

    def clean_up(self) -> None: ...


class DiskStorage:
    """Storage in a local folder, which goes with SQLite."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def store(self, location: str, folder: Path, members: Sequence[str]) -> None:
        for path in (*folder.rglob("*"), folder):
            _flush(path)
        self._root.mkdir(exist_ok=True)
        shutil.move(folder, self._root / location)
        _flush(self._root)

    def read(self, location: str, member: str) -> Iterator[bytes]:
        with (self._root / location / member).open("rb") as file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")

    def on_disk(self, location: str, members: Sequence[str]) -> AbstractContextManager[Path]:
        return nullcontext(self._root / location)

    def remove(self, location: str) -> None:
        shutil.rmtree(self._root / location, ignore_errors=True)

    def clean_up(self) -> None:
        pass


class DatabaseStorage:
    """Storage in rows of PostgreSQL, with local copies for the readers that need files."""

    def __init__(self, database: Database, scratch: Path) -> None:
        self._database, self._copies = database, LocalCopies(scratch)

    def store(self, location: str, folder: Path, members: Sequence[str]) -> None:
        for member in members:
            with (folder / member).open("rb") as file:
                for number, data in enumerate(iter(partial(file.read, _CHUNK_BYTES), b"")):
                    row = {"location": location, "member": member, "number": number, "data": data}
                    with self._database.writing() as connection:
                        # The commit that gives these to a file waits for them too.
                        connection.exec_driver_sql("SET LOCAL synchronous_commit TO off")
                        connection.execute(sa.insert(chunks), row)
        with self._database.reading() as connection:
            stored = sa.select(sa.func.sum(sa.func.length(chunks.c.data))).filter(
                chunks.c.location == location
            )
            size = connection.execute(stored).scalar() or 0
        if size != sum((folder / member).stat().st_size for member in members):
            raise OutageError("The database restarted while it stored the file. Send it again.")
        with self.keep_copy(location, folder):
            pass

    def keep_copy(self, location: str, folder: Path) -> AbstractContextManager[Path]:
        """Move a folder to where this process's readers look for it, unless it is there."""
        return self._copies.borrow(location, folder.rename)

    def read(self, location: str, member: str) -> Iterator[bytes]:
        for number in count():
            data = self._database.read_bytes(_READ_CHUNK, (location, member, number))
            if data is None:
                return
            yield data

    def on_disk(self, location: str, members: Sequence[str]) -> AbstractContextManager[Path]:
        def fetch(folder: Path) -> None:
            folder.mkdir()
            for member in members:
                (folder / member).parent.mkdir(parents=True, exist_ok=True)
                with (folder / member).open("wb") as file:
                    file.writelines(self.read(location, member))

        return self._copies.borrow(location, fetch)

    def clean_up(self) -> None:
        self._copies.drop_idle()

    def remove(self, location: str) -> None:
        with self._database.writing() as connection:
            connection.execute(sa.delete(chunks).filter_by(location=location))


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
