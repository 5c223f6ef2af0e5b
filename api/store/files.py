"""Uploads and compiled models, each named by a hash of its contents."""

from __future__ import annotations

import hashlib
import json
import re
import secrets
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from aoe.api.errors import ConflictError, NotFoundError, OutageError
from aoe.api.store.database import Database
from aoe.api.store.schema import files, orphans, uses
from aoe.api.store.storage import DatabaseStorage, Storage

_SECONDS_TO_STORE = 24 * 3600
_POLL_SECONDS = 0.03


@dataclass(frozen=True, slots=True)
class StoredFile:
    """An upload or a download.

    It is one file, whose only member is named by its id, or several, which keep the user's paths.
    """

    id: str
    name: str
    size: int
    members: list[str]
    location: str = ""
    holder: str | None = None
    """The process that has the only copy, while it stores that."""

    @property
    def is_single(self) -> bool:
        return self.members == [self.id]


def single_file(path: Path, name: str, sha256: str | None = None) -> StoredFile:
    """Describe one file, and rename it to its id so that its folder is ready for `Files.add`."""
    id = sha256 or _sha256(path)
    return StoredFile(id, name, path.rename(path.with_name(id)).stat().st_size, [id])


def several_files(folder: Path, name: str) -> StoredFile:
    """Describe all the files under a folder as one upload."""
    paths = {p.relative_to(folder).as_posix(): p for p in sorted(folder.rglob("*")) if p.is_file()}
    listing = json.dumps([(member, _sha256(path)) for member, path in paths.items()])
    # Not SHA-256, or a single file that held the listing would have the same id.
    id = hashlib.sha3_256(listing.encode()).hexdigest()
    return StoredFile(id, name, sum(path.stat().st_size for path in paths.values()), list(paths))


def is_file_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{64}", text) is not None


def lost_upload_error() -> OutageError:
    return OutageError("An upload was lost before it was stored. Upload it again.")


def _fresh(file: StoredFile, is_upload: bool) -> dict[str, Any]:
    """Return the columns that change when the same bytes come again."""
    return {"used_at": time.time()} | ({"name": file.name, "is_upload": True} if is_upload else {})


def _row_of(file: StoredFile, location: str, is_upload: bool) -> dict[str, Any]:
    row = {"id": file.id, "name": file.name, "size": file.size, "is_upload": is_upload}
    stored = {"members": json.dumps(file.members), "location": location, "holder": None}
    return row | stored | _fresh(file, is_upload)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Files:
    """The table of stored files, and the storage that holds their bytes."""

    def __init__(self, database: Database, storage: Storage, process: str | None) -> None:
        """`process` is this process's id in the fleet, if it has one."""
        self._database, self._storage, self._process = database, storage, process
        self.given_up: set[str] = set()
        """The locations of the uploads that this process held, and failed to store."""

    def add(self, file: StoredFile, folder: Path, *, is_upload: bool) -> None:
        """Store a file from `folder`, which may be moved, unless its bytes are already here."""
        fresh = _fresh(file, is_upload)
        refresh = sa.update(files).filter_by(id=file.id, holder=None).values(fresh)
        location = secrets.token_hex(16)
        with self._database.exclusive() as connection:
            if connection.execute(refresh).rowcount:
                return
            orphan = {"location": location, "remove_at": time.time() + _SECONDS_TO_STORE}
            connection.execute(sa.insert(orphans), orphan)
        try:
            self._storage.store(location, folder, file.members)
        except (OSError, OutageError):
            with suppress(OutageError), self._database.writing() as connection:
                self.discard(connection, location)
            raise
        with self._database.exclusive() as connection:
            if connection.execute(refresh).rowcount:
                self.discard(connection, location)
                return
            connection.execute(sa.delete(orphans).filter_by(location=location))
            # If a process holds the same bytes, and has yet to store them, these take their place.
            self._make_orphans(connection, files.c.id == file.id)
            row = _row_of(file, location, is_upload)
            insert = self._database.insert(files).values(row)
            connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=row))

    def hold(self, file: StoredFile, folder: Path) -> bool:
        """Add an upload that this process can use at once, and store it in the background.

        Returns False, and does nothing, if the storage is on disk, which is quick anyway.
        """
        if not isinstance(self._storage, DatabaseStorage):
            return False
        location = secrets.token_hex(16)
        row = _row_of(file, location, is_upload=True) | {"holder": self._process}
        refresh = sa.update(files).filter_by(id=file.id).values(_fresh(file, is_upload=True))
        with ExitStack() as holding:
            copy = holding.enter_context(self._storage.keep_copy(location, folder))
            try:
                with self._database.exclusive() as connection:
                    if connection.execute(refresh).rowcount:
                        return True
                    connection.execute(sa.insert(files), row)
            except OutageError:
                self.given_up.add(location)  # The row may have been committed.
                raise
            arguments = location, copy, file.members, holding.pop_all()
            threading.Thread(target=self._store_held, args=arguments, daemon=True).start()
        return True

    def _store_held(
        self, location: str, copy: Path, members: Sequence[str], holding: ExitStack
    ) -> None:
        release = sa.update(files).filter_by(location=location).values(holder=None)
        with holding, suppress(OSError, OutageError), ExitStack() as on_failure:
            on_failure.callback(self.given_up.add, location)
            self._storage.store(location, copy, members)
            with self._database.exclusive() as connection:
                if not connection.execute(release).rowcount:
                    self.discard(connection, location)
            on_failure.pop_all()

    def wait_until_stored(self, chosen: sa.ColumnElement[bool]) -> None:
        """Wait until each of the chosen files is stored, or is deleted."""
        while self._select(sa.select(files).where(chosen, files.c.holder.is_not(None))):
            time.sleep(_POLL_SECONDS)

    def discard(self, connection: sa.Connection, location: str) -> None:
        """Have `remove_orphans` free a location to which nothing writes any more."""
        insert = self._database.insert(orphans).values(location=location, remove_at=0)
        upsert = insert.on_conflict_do_update(index_elements=["location"], set_={"remove_at": 0})
        connection.execute(upsert)

    def get(self, id: str) -> StoredFile:
        found = self._select(sa.select(files).filter_by(id=id)) if is_file_id(id) else []
        if not found:
            raise NotFoundError(f"There is no file {id[:80]!r}. Upload it with POST /v1/files.")
        return found[0]

    def uploads(self, after: str, limit: int) -> list[StoredFile]:
        """Return a page of the uploads whose ids come after `after`."""
        query = sa.select(files).where(files.c.is_upload, files.c.id > after)
        return self._select(query.order_by(files.c.id).limit(limit))

    def read(self, file: StoredFile) -> Iterator[bytes]:
        """Yield the contents of a single file, in chunks."""
        return self._storage.read(file.location, file.id)

    def on_disk(self, file: StoredFile) -> AbstractContextManager[Path]:
        """Provide a local folder that holds the file's members, and must not be changed."""
        while file.holder not in (None, self._process):
            self.wait_until_stored(files.c.id == file.id)
            if not (found := self._select(sa.select(files).filter_by(id=file.id))):
                raise lost_upload_error()
            [file] = found
        return self._storage.on_disk(file.location, file.members)

    def delete(self, id: str) -> None:
        """Delete a file, unless a job needs it."""
        self.get(id)
        with self._database.exclusive() as connection:
            if job := connection.execute(sa.select(uses.c.job).filter_by(file=id)).scalar():
                raise ConflictError(f"Job {job} needs this file. Let it succeed, or delete it.")
            self.delete_unused(connection, files.c.id == id)
        self.remove_orphans()

    def drop_downloads(self, ids: Collection[str]) -> None:
        """Delete those of these files that no job has, and that nobody has uploaded."""
        with self._database.exclusive() as connection:
            self.delete_unused(connection, files.c.id.in_(ids), ~files.c.is_upload)

    def expire(self, before: float) -> None:
        """Delete the files that no job needs and that were last used before this time."""
        with self._database.exclusive() as connection:
            self.delete_unused(connection, files.c.used_at < before)

    def delete_unused(self, connection: sa.Connection, *where: sa.ColumnElement[bool]) -> None:
        """Delete those of the chosen files that no job uses. `remove_orphans` frees their space."""
        unused = (*where, files.c.id.not_in(sa.select(uses.c.file)))
        self._make_orphans(connection, *unused)
        connection.execute(sa.delete(files).where(*unused))

    def _make_orphans(self, connection: sa.Connection, *where: sa.ColumnElement[bool]) -> None:
        # A holder may still be writing, even one that was taken for dead.
        when = sa.case((files.c.holder.is_(None), 0.0), else_=time.time() + _SECONDS_TO_STORE)
        locations = sa.select(files.c.location, when).where(*where)
        connection.execute(sa.insert(orphans).from_select(["location", "remove_at"], locations))

    def remove_orphans(self) -> None:
        """Free the stored bytes that belong to no file, and the local copies that are idle."""
        self._storage.clean_up()
        due = sa.select(orphans.c.location).where(orphans.c.remove_at < time.time())
        with self._database.reading() as connection:
            locations: Sequence[str] = connection.execute(due).scalars().all()
        for location in locations:
            self._storage.remove(location)
            with self._database.writing() as connection:
                connection.execute(sa.delete(orphans).filter_by(location=location))

    def _select(self, query: sa.Executable) -> list[StoredFile]:
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return [
            StoredFile(r.id, r.name, r.size, json.loads(r.members), r.location, r.holder)
            for r in rows
        ]
