"""A search's journal of trials on this machine, which is kept in step with the job database."""

from __future__ import annotations

from pathlib import Path

from aoe.api.store.epochs import Epoch
from aoe.api.store.trials import Trials
from aoe.job.journal import Journal


class TrialJournal:
    def __init__(self, trials: Trials, epoch: Epoch, name: str, path: Path) -> None:
        """Write the trials that are stored under `name` to a new file, for the search to extend."""
        self._trials, self._epoch, self._name, self._journal = trials, epoch, name, Journal(path)
        earlier = trials.of(epoch.job, name)
        for entry in earlier:
            self._journal.append(entry)
        self._stored = len(earlier)

    def store_new(self) -> None:
        """Store the trials that the search has added since the last call."""
        if new := self._journal.read()[self._stored :]:
            self._trials.add(self._epoch, self._name, self._stored, new)
            self._stored += len(new)
