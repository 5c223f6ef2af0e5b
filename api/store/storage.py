"""Where files' bytes are: on disk, or in PostgreSQL so that a fleet needs no shared disk.

A *location* is a fresh random name for one folder of files, which never changes once it is kept.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import sqlalchemy as sa

from aoe.api.store.database import Database
from aoe.api.store.schema import chunks

_CHUNK_BYTES = 1 << 21


class Storage(Protocol):
    def keep(self, location: str, folder: Path, members: Sequence[str]) -> None:
        """May move `folder`."""

    def read(self, location: str, member: str) -> Iterator[bytes]: ...

    def on_disk(
        self, location: str, members: Sequence[str], scratch: Path
    ) -> AbstractContextManager[Path]: ...

    def remove(self, location: str) -> None: ...


class DiskStorage:
    def __init__(self, root: Path) -> None:
        self._root = root

    def keep(self, location: str, folder: Path, members: Sequence[str]) -> None:
        for path in (*folder.rglob("*"), folder):
            _flush(path)
        self._root.mkdir(exist_ok=True)
        shutil.move(folder, self._root / location)
        _flush(self._root)

    def read(self, location: str, member: str) -> Iterator[bytes]:
        with (self._root / location / member).open("rb") as file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")

    def on_disk(
        self, location: str, members: Sequence[str], scratch: Path
    ) -> AbstractContextManager[Path]:
        return nullcontext(self._root / location)

    def remove(self, location: str) -> None:
        shutil.rmtree(self._root / location, ignore_errors=True)


class DatabaseStorage:
    def __init__(self, database: Database) -> None:
        self._database = database

    def keep(self, location: str, folder: Path, members: Sequence[str]) -> None:
        for member in members:
            with (folder / member).open("rb") as file:
                for number, data in enumerate(iter(partial(file.read, _CHUNK_BYTES), b"")):
                    row = {"location": location, "member": member, "number": number, "data": data}
                    with self._database.writing() as connection:
                        connection.execute(sa.insert(chunks), row)

    def read(self, location: str, member: str) -> Iterator[bytes]:
        mine = sa.select(chunks.c.data).filter_by(location=location, member=member)
        for number in count():
            with self._database.reading() as connection:
                data = connection.execute(mine.filter_by(number=number)).scalar()
            if data is None:
                return
            yield data

    @contextmanager
    def on_disk(self, location: str, members: Sequence[str], scratch: Path) -> Iterator[Path]:
        with TemporaryDirectory(dir=scratch) as folder:
            for member in members:
                path = Path(folder, member)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    file.writelines(self.read(location, member))
            yield Path(folder)

    def remove(self, location: str) -> None:
        with self._database.writing() as connection:
            connection.execute(sa.delete(chunks).filter_by(location=location))


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
