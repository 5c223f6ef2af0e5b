"""Every part of the store, on one database."""

from __future__ import annotations

from functools import cache

from aoe import environment
from aoe.api.settings import WorkerSettings
from aoe.api.store.database import Database
from aoe.api.store.files import Files
from aoe.api.store.fleet import Fleet
from aoe.api.store.jobs import Jobs
from aoe.api.store.storage import DatabaseStorage, DiskStorage
from aoe.api.store.tasks import TaskStore
from aoe.api.store.turns import Turns
from aoe.bank import as_bank_errors
from aoe.knowledge_bank.postgres import PostgresBank
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.knowledge_bank.store import Bank


class Store:
    def __init__(self, settings: WorkerSettings) -> None:
        database = self.database = Database(settings)
        self.bank: Bank
        if database.is_postgres:
            self.bank = PostgresBank(database.lend)
            self.files = Files(database, DatabaseStorage(database))
        else:
            self.bank = SqliteBank.under(environment.bank_folder())
            self.files = Files(database, DiskStorage(settings.data / "files"))
        self.jobs, self.turns = Jobs(database, self.files), Turns(database)
        self.tasks, self.fleet = TaskStore(database), Fleet(database)

    def prepare(self) -> None:
        self.database.prepare()
        with as_bank_errors():
            if isinstance(self.bank, PostgresBank):
                self.bank.prepare()
            self.bank.check_whole()


store_of = cache(Store)
"""One for each process, so that a child keeps its connection from call to call."""
