"""Records in a database that many processes share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import sqlalchemy as sa

from aoe.knowledge_bank import rows, schema
from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.record import KINDS, Identity, Record
from aoe.knowledge_bank.schema import IDENTITY

Displaces: TypeAlias = Callable[[Record, Record], bool]
"""Whether a record is to replace the incumbent of its identity."""
Preparation: TypeAlias = Callable[[sa.Connection], None]

_LAST_CHARACTER = "\U0010ffff"


def winners_among(
    records: Iterable[Record], incumbents: Mapping[Identity, Record], displaces: Displaces
) -> Iterator[Record]:
    """Yield each record that is new, or that displaces the best of its identity so far."""
    best = dict(incumbents)
    for record in records:
        if record.identity not in best or displaces(record, best[record.identity]):
            best[record.identity] = record
            yield record


class Bank(ABC):
    """A store of records. Each method is one transaction, but for those that yield."""

    _FIX_DAMAGE: str
    _OTHER_FIX = ""

    def records(self, target: str | None = None) -> list[Record]:
        """Return every record, or those of one target, sorted by identity."""
        return list(self.scan(target))

    def scan(self, target: str | None = None) -> Iterator[Record]:
        """Yield every record, or those of one target, sorted by identity.

        It reads a batch at a time, so a slow consumer keeps no writer waiting.
        """
        for scope in [()] if target is None else [(kind, target) for kind in KINDS]:
            after = None
            while batch := self.page(after, rows.BATCH, scope):
                yield from batch
                after = batch[-1].identity
            if after is not None and not self.count():
                raise self.error("was deleted or emptied while it was read. Try again.")

    def page(
        self, after: Sequence[str] | None, limit: int, scope: Sequence[str] = ()
    ) -> list[Record]:
        """Return the first records whose identities start with `scope` and sort after `after`."""
        identity, fixed = list(schema.records.primary_key), len(scope)
        query = sa.select(schema.records).filter_by(**dict(zip(IDENTITY, scope, strict=False)))
        if after is not None:
            query = query.where(sa.tuple_(*identity[fixed:]) > tuple(after[fixed:]))
        return self._fetch(query.order_by(*identity).limit(limit))

    def count(self) -> int:
        with self.reading() as connection:
            if connection is None:
                return 0
            query = sa.select(schema.summary.c.records)
            if not schema.is_indexed(connection):
                query = sa.select(sa.func.count()).select_from(schema.records)
            return int(connection.execute(query).scalar_one())

    def targets(self) -> list[str]:
        """Return the names of the targets that have records, sorted."""
        column, names = schema.records.c.target, set()
        with self.reading() as connection:
            if connection is None:
                return []
            for kind in KINDS:
                # Hopping from name to name skips the records in between.
                first, name = sa.select(column).filter_by(kind=kind).order_by(column).limit(1), ""
                while name := connection.scalar(first.where(column > name)) or "":
                    names.add(name)
        return sorted(names)

    def get(self, identities: Iterable[Identity]) -> dict[Identity, Record]:
        """Return those of these records that the bank has."""
        with self.reading() as connection:
            found = rows.select_among(connection, schema.records, identities) if connection else {}
        return {identity: self.record_of(row) for identity, row in found.items()}

    def find(
        self, kind: str, target: str, structure: str, keys: Iterable[str]
    ) -> dict[str, Record]:
        """Return those of a target's records of one kind that have `keys`, by key."""
        found = self.get([(kind, target, structure, key) for key in keys])
        return {record.key: record for record in found.values()}

    def with_key_prefix(self, prefix: str) -> Iterator[Record]:
        """Yield the records whose keys start so, sorted by identity, a batch at a time."""
        key = schema.records.c.key
        in_range = key >= prefix, key <= prefix + _LAST_CHARACTER
        query = sa.select(*schema.records.primary_key).where(*in_range)
        with self.reading() as connection:
            found = connection.execute(query).mappings() if connection else ()
            identities = sorted(map(rows.identity_of, found))
        for batch in rows.batches(identities):
            held = self.get(batch)
            yield from (held[identity] for identity in batch if identity in held)

    def in_families(
        self, kind: str, target: str, structure: str, families: Collection[str]
    ) -> list[Record]:
        """Return a target's records that the index has in these families, or has yet to file."""
        scope = {"kind": kind, "target": target, "structure": structure}
        with self.reading() as connection:
            if connection is None:
                return []
            queries = [sa.select(schema.records.c.key).filter_by(**scope)]
            if schema.is_indexed(connection):
                filed = sa.select(schema.entries.c.key).filter_by(**scope)
                queries = [
                    filed.where(schema.entries.c.family.in_(batch))
                    for batch in rows.batches(families)
                ]
                queries.append(sa.select(schema.backlog.c.key).filter_by(**scope))
            # One that is filed between two statements is then seen by the later.
            keys = [key for query in reversed(queries) for key in connection.scalars(query)]
        return list(self.find(kind, target, structure, keys).values()) if keys else []

    def offer(self, records: Iterable[Record], displaces: Displaces) -> list[Record]:
        """Store each record that is new or `displaces` the incumbent, and return those stored."""
        stored: list[Record] = []
        with self.writing() as connection:
            for batch in rows.batches(records):
                held = self._incumbents(connection, batch)
                stored += (won := list(winners_among(batch, held, displaces)))
                winners = {record.identity: record for record in won}
                self._replace(connection, [each for each in winners if each in held], winners)
        return stored

    def remove(self, records: Iterable[Record]) -> list[Record]:
        """Remove records, and return those removed. One replaced since it was read stays."""
        removed: list[Record] = []
        with self.writing() as connection:
            for batch in rows.batches(records):
                held = self._incumbents(connection, batch)
                same = {
                    record.identity: record
                    for record in batch
                    if record.identity in held
                    and rows.row_of(held[record.identity]) == rows.row_of(record)
                }
                self._replace(connection, same, {})
                removed += same.values()
        return removed

    def check_writable(self) -> None:
        """Make a real write, as nothing else finds a full disk or a read-only folder."""
        self.check_integrity(quickly=True)
        with self.writing() as connection:
            schema.write_revision(connection)

    @abstractmethod
    def check_integrity(self, *, quickly: bool = False) -> None:
        """Raise `StorageError` if the bank is damaged. `quickly` skips reading a large one."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[sa.Connection | None]:
        """Open a transaction for reading. It gives None if nothing was ever written."""

    @abstractmethod
    def writing(self, prepare: Preparation | None = None) -> AbstractContextManager[sa.Connection]:
        """Open a transaction for writing, once no other writer has one.

        `prepare` may fill temporary tables first, and keeps nobody waiting.
        """

    @abstractmethod
    def error(self, diagnosis: str) -> StorageError:
        """Return an error that names the bank."""

    def damaged(self, cause: object) -> StorageError:
        return self.error(f"is damaged ({cause}). {self._FIX_DAMAGE}")

    def record_of(self, row: rows.Row) -> Record:
        try:
            return rows.record_of(row)
        except (TypeError, ValueError):
            raise self.damaged("a record cannot be read") from None

    def _fetch(self, query: sa.Executable) -> list[Record]:
        with self.reading() as connection:
            found = connection.execute(query).mappings().all() if connection else []
        return [self.record_of(row) for row in found]

    def _incumbents(
        self, connection: sa.Connection, records: Iterable[Record]
    ) -> dict[Identity, Record]:
        found = rows.select_among(connection, schema.records, (each.identity for each in records))
        return {identity: self.record_of(row) for identity, row in found.items()}

    @staticmethod
    def _replace(
        connection: sa.Connection, old: Collection[Identity], new: dict[Identity, Record]
    ) -> None:
        if changed := dict.fromkeys([*old, *new]):
            for condition in rows.among(schema.records, old):
                connection.execute(sa.delete(schema.records).where(condition))
            rows.insert(connection, schema.records, list(map(rows.row_of, new.values())))
            rows.insert(connection, schema.backlog, list(map(rows.identity_row, changed)))
            rows.note_change(connection, added=len(new) - len(old))

    def _bring_up_to_date(self, connection: sa.Connection) -> None:
        revision = self._revision(connection)
        if revision is None:
            schema.create(connection)
        elif revision != schema.REVISION:
            schema.upgrade(connection)

    def _revision(self, connection: sa.Connection) -> str | None:
        revision = schema.revision_of(connection)
        if revision is not None and not (revision.isdigit() and int(revision) > 0):
            raise self.damaged(f"its schema is '{revision}'")
        if revision is not None and revision > schema.REVISION:
            raise self.error(
                f"was written by a newer aoe (schema {revision}; this one knows "
                f"{schema.REVISION}). Upgrade aoe{self._OTHER_FIX}."
            )
        return revision
