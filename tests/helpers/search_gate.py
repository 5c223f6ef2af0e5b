"""A gate at which a fleet's searches wait, so that a test can stop a job at an exact point.

Run as a script, this is the `aoe` command with the gate in front of every search.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from functools import partialmethod
from itertools import count
from pathlib import Path
from typing import NamedTuple

from aoe.job.journal import Journal
from aoe.job.search import run_search

FOLDER_VARIABLE = "SEARCH_GATE"


class HeldSearch(NamedTuple):
    ticket: int
    pid: int
    key: str


class SearchGate:
    """Each search takes the next ticket when it arrives, and waits until it is released."""

    def __init__(self, folder):
        self.folder, self._tickets = folder, count()
        folder.mkdir(parents=True)

    def catch(self):
        """Wait for the next search to arrive, and leave it waiting."""
        from processes import wait_for  # It imports pytest, which the fleet does not need.

        ticket = next(self._tickets)
        wait_for((self.folder / str(ticket)).is_symlink)
        pid, key = os.readlink(self.folder / str(ticket)).split()
        return HeldSearch(ticket, int(pid), key)

    def release(self, search):
        (self.folder / f"{search.ticket}.released").touch()

    def let_through(self, searches):
        for _ in range(searches):
            self.release(self.catch())

    def stop_after_trials(self, trials):
        """Make each search that keeps its trials hang, once it has added so many."""
        (self.folder / "trials").write_text(str(trials))

    def open(self):
        """Release every search, from now on."""
        (self.folder / "open").touch()


def run_search_after_gate(search):
    folder = Path(os.environ[FOLDER_VARIABLE])
    for ticket in count():
        with suppress(FileExistsError):  # A link is made together with its text, in one step.
            os.symlink(f"{os.getpid()} {search.key}", folder / str(ticket))
            break
    while not ((folder / "open").exists() or (folder / f"{ticket}.released").exists()):
        time.sleep(0.01)
    if (folder / "trials").exists():
        Journal.append = _hanging_after(int((folder / "trials").read_text()), Journal.append)
    return run_search(search)


def _hanging_after(calls, method):
    numbers = count(1)

    def counted(*arguments):
        method(*arguments)
        if next(numbers) == calls:
            threading.Event().wait()

    return counted


if __name__ == "__main__":
    import search_gate  # By this name, the children can import it too.

    from aoe.api.work.node import Node
    from aoe.cli import main

    Node.__init__ = partialmethod(Node.__init__, search=search_gate.run_search_after_gate)
    sys.exit(main())
