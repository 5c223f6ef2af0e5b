"""A bank with no records, for a compile that must take the defaults."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.store import Bank, Preparation


class EmptyBank(Bank):
    def check_integrity(self, *, quickly: bool = False) -> None:
        pass

    def reading(self) -> AbstractContextManager[None]:
        return nullcontext()

    def writing(self, prepare: Preparation | None = None) -> NoReturn:
        raise self.error("cannot be written.")

    def error(self, diagnosis: str) -> StorageError:
        return StorageError(f"The empty bank {diagnosis}")
