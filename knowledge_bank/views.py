"""Banks that stand in front of another, and remember the records that pass through them."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sa

from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.record import Identity, Record
from aoe.knowledge_bank.store import Bank, Displaces, Preparation

_log = logging.getLogger("aoe")


class _View(Bank):
    def __init__(self, bank: Bank, records: Iterable[Record] = ()) -> None:
        self._bank = bank
        self.found = {record.identity: record for record in records}

    def _found_among(self, identities: Iterable[Identity]) -> dict[Identity, Record]:
        return {each: self.found[each] for each in identities if each in self.found}

    def in_families(
        self, kind: str, target: str, structure: str, families: Collection[str]
    ) -> list[Record]:
        scope = kind, target, structure
        banked = [each.identity for each in self._bank.in_families(*scope, families)]
        remembered = [identity for identity in self.found if identity[:3] == scope]
        return list(self.get(wanted).values()) if (wanted := banked + remembered) else []

    def check_integrity(self, *, quickly: bool = False) -> None:
        self._bank.check_integrity(quickly=quickly)

    def reading(self) -> AbstractContextManager[sa.Connection | None]:
        return self._bank.reading()

    def writing(self, prepare: Preparation | None = None) -> AbstractContextManager[sa.Connection]:
        raise self.error("cannot be written through a view.")

    def error(self, diagnosis: str) -> StorageError:
        return self._bank.error(diagnosis)

    def damaged(self, cause: object) -> StorageError:
        return self._bank.damaged(cause)


class Excerpt(_View):
    """Finds a record in `bank`, or failing that among those that it was given or has found."""

    def get(self, identities: Iterable[Identity]) -> dict[Identity, Record]:
        self.found |= self._bank.get(wanted := list(identities))
        return self._found_among(wanted)


class Overlay(_View):
    """Finds a record among those that it was given or has found, or failing that in `bank`."""

    def get(self, identities: Iterable[Identity]) -> dict[Identity, Record]:
        wanted = list(identities)
        if others := [each for each in wanted if each not in self.found]:
            self.found |= self._bank.get(others)
        return self._found_among(wanted)


class Guarded(_View):
    """Reads and writes `bank`, and stores again what it has seen there if the bank loses it."""

    def get(self, identities: Iterable[Identity]) -> dict[Identity, Record]:
        banked = self._bank.get(wanted := list(identities))
        self.found |= banked
        if any(each in self.found and each not in banked for each in wanted):
            self.restore()
        return self._found_among(wanted)

    def offer(self, records: Iterable[Record], displaces: Displaces) -> list[Record]:
        offered = list(records)
        if incumbents := self._found_among(record.identity for record in offered):
            self.get(incumbents)  # A lost one must still compete.
        stored = self._bank.offer(offered, displaces)
        self.found |= {record.identity: record for record in stored}
        return stored

    def restore(self) -> None:
        """Store again each record that has gone, and say so."""
        banked = self._bank.get(self.found)
        if lost := [record for identity, record in self.found.items() if identity not in banked]:
            self._bank.offer(lost, lambda record, incumbent: False)
            diagnosis = (
                f"was deleted or emptied during the tune. The {len(lost)} record(s) that this tune"
                " had used were written again. For any others, import an export."
            )
            _log.warning("%s", self.error(diagnosis))

    def writing(self, prepare: Preparation | None = None) -> AbstractContextManager[sa.Connection]:
        return self._bank.writing(prepare)


@contextmanager
def guarding(bank: Bank) -> Iterator[Guarded]:
    """Yield a guarded bank, which has all of its records when the block has run."""
    yield (guarded := Guarded(bank))
    guarded.restore()
