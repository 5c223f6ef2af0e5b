"""The parts of the store, put together on one database."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from aoe.api.settings import WorkerSettings
from aoe.api.store.database import Database
from aoe.api.store.epochs import Epochs
from aoe.api.store.files import Files
from aoe.api.store.fleet import Fleet
from aoe.api.store.jobs import Jobs
from aoe.api.store.storage import DatabaseStorage, DiskStorage, Storage
from aoe.api.store.tasks import TaskStore
from aoe.api.store.trials import Trials
from aoe.errors import InputError
from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.postgres import PostgresBank
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.knowledge_bank.store import Bank
from aoe.records.catalog import update_index
from aoe.records.operators import as_bank_errors
from aoe.support import environment


class Store:
    """The jobs, tasks, files, fleet and bank, as one process reaches them."""

    def __init__(self, settings: WorkerSettings, scratch: Path | None = None) -> None:
        """Open the store. Only one with a `scratch` folder may put files on disk."""
        self._bank_path_file = settings.data / "bank_path"
        database = self.database = Database(settings)
        self.bank: Bank
        if database.is_postgres:
            self.bank = PostgresBank(database.bank_transaction)
            storage: Storage = DatabaseStorage(database, scratch or Path(os.devnull))
        else:
            self.bank = SqliteBank.under(environment.bank_folder())
            storage = DiskStorage(settings.data / "files")
        self.files = Files(database, storage, scratch.name if scratch else None)
        self.jobs, self.epochs = Jobs(database, self.files), Epochs(database)
        self.tasks, self.trials, self.fleet = TaskStore(database), Trials(database), Fleet(database)

    def prepare(self, *, is_service: bool) -> None:
        """Create any missing tables, and check that the database and the bank are usable."""
        self.database.prepare()
        if isinstance(self.bank, SqliteBank):
            self._require_same_bank(self.bank, is_service)
        with as_bank_errors():
            if isinstance(self.bank, PostgresBank):
                self.bank.prepare()
            self.bank.check_integrity()
        if is_service:
            # A read-only bank still serves, and a search then reads what is not indexed.
            with suppress(StorageError):
                update_index(self.bank)

    def _require_same_bank(self, bank: SqliteBank, is_service: bool) -> None:
        own = os.fsencode(bank.path.resolve())
        if is_service:
            self._bank_path_file.write_bytes(own)
        elif self._bank_path_file.exists() and (theirs := self._bank_path_file.read_bytes()) != own:
            raise InputError(
                f"The service's tune bank is {os.fsdecode(theirs)}, and this worker's would be "
                f"{bank.path}. Set TUNE_BANK_PATH as it is set for the service."
            )


store_of = cache(Store)
"""Return this process's store, so that a child keeps its connection from call to call."""
