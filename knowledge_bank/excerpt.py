"""A read-only view of a bank, which remembers the records that were found through it."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import NoReturn

import sqlalchemy as sa

from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.store import Bank


class Excerpt(Bank):
    """Finds a record in `bank`, or failing that among those that it was given or has found."""

    def __init__(self, bank: Bank, records: Iterable[Record] = ()) -> None:
        self._bank = bank
        self.found = {record.identity: record for record in records}

    def find(
        self, kind: str, target: str, structure: str, keys: list[str] | None = None
    ) -> dict[str, Record]:
        banked = self._bank.find(kind, target, structure, keys).values()
        self.found |= {record.identity: record for record in banked}
        scope = kind, target, structure
        known = {r.key: r for identity, r in self.found.items() if identity[:3] == scope}
        return known if keys is None else {key: known[key] for key in keys if key in known}

    def check_integrity(self) -> None:
        self._bank.check_integrity()

    def _reading(self) -> AbstractContextManager[sa.Connection | None]:
        return self._bank._reading()

    def _writing(self) -> NoReturn:
        raise self._error("cannot be written through an excerpt.")

    def _error(self, diagnosis: str) -> StorageError:
        return self._bank._error(diagnosis)
