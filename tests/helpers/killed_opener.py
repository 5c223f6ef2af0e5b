"""Opens a store as a service does, once for each number N on standard input.

Each time it is in a fork that gets a kill -9 just before its Nth write or commit of writes. The
exit status is printed. The arguments are the data folder and the database's URL.
"""

import itertools
import os
import signal
import sys
from pathlib import Path

import sqlalchemy as sa

from aoe.api.settings import WorkerSettings
from aoe.api.store.state import Store


def open_until(fatal_step):
    steps, writers = itertools.count(1), set()

    def step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def write(connection, _, statement, *__):
        if not statement.lstrip().startswith(("SELECT", "PRAGMA", "SET", "BEGIN")):
            writers.add(connection)
            step()

    @sa.event.listens_for(sa.Engine, "commit")
    def commit(connection):
        if connection in writers:
            step()

    settings = WorkerSettings(data=Path(sys.argv[1]), database=sys.argv[2] or None)
    Store(settings).prepare(is_service=True)


if __name__ == "__main__":
    import alembic.command  # noqa: F401 - each fork would import these again
    import psycopg  # noqa: F401

    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            open_until(int(line))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
