"""Chooses among each kernel's rival schedules by their times inside the whole model.

The engine times every kernel of a run, so one build tries a rival of all of them at once.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aoe.artifact.build import Build
from aoe.job.in_place.rounds import Entry
from aoe.kernels.errors import ProgramError, ToolError
from aoe.kernels.ir.workload import Workload
from aoe.kernels.runner import Failure
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record
from aoe.records import graphs
from aoe.records.operators import Choice, record_of, trials_of
from aoe.tuners.measured import wins_beyond_noise

_MOST_RIVALS = 3


class Change(NamedTuple):
    """Another schedule for a workload that the bank holds a record of."""

    workload: Workload
    held: Record
    schedule: Schedule
    share: float = 1
    """Its time in place, as a share of the banked schedule's."""

    def record(self, target: Target) -> Record:
        """Return the new record. Its costs stay comparable with those that were measured alone."""
        default_us = self.held.default_us
        is_default = self.schedule == target.space(self.workload).default()
        cost_us = default_us if is_default else min(self.held.cost_us * self.share, default_us)
        choice = Choice(dict(self.schedule), cost_us, default_us)
        trials = trials_of(self.held)
        return record_of(self.workload, target, choice, graphs.MEASURED_IN_PLACE, trials)


def lineups_for(build: Build, records: Mapping[str, Record]) -> list[list[Change]]:
    """Return sets of changes to try together: each kernel's first rival, its second, and so on."""
    target, lineups = build.target, [list[Change]() for _ in range(_MOST_RIVALS)]
    linker = target.packager.linker
    assert linker is not None
    for key, kernel in build.running_plan.distinct_kernels.items():
        # One schedule of an open kernel decides the packing for all its sizes.
        if (workload := kernel.workload).symbols or key not in records:
            continue
        own, default = build.choices[key].schedule, target.space(workload).default()
        rivals = [each for each in linker.rivals(workload, own) if each != default]
        for lineup, rival in zip(lineups, [default] * (own != default) + rivals, strict=False):
            lineup.append(Change(workload, records[key], rival))
    return list(filter(None, lineups))


def winners_of(
    banked: Entry, lineups: Sequence[Sequence[Change]], entries: Sequence[Entry | Failure]
) -> list[Change]:
    """Return each kernel's fastest rival, if that beat its banked schedule beyond the noise."""
    best: dict[str, Change] = {}
    for lineup, entry in zip(lineups, entries, strict=True):
        if isinstance(entry, Failure):
            continue
        for change in lineup:
            old, new = banked.kernels[key := change.workload.key], entry.kernels[key]
            if new.us > 0 and wins_beyond_noise(new.samples_us, old.samples_us):
                won = change._replace(share=new.us / old.us)
                best[key] = min(won, best.get(key, won), key=lambda each: each.share)
    return list(best.values())


def fault_of(change: Change, target: Target) -> str | None:
    """Check a schedule against numpy, and return what is wrong with it, if anything."""
    try:
        target.runner.check(change.workload, change.schedule)
    except (ProgramError, ToolError) as error:
        return str(error)
    return None


def confirmed(changes: Sequence[Change], banked: Entry, changed: Entry | Failure) -> list[Change]:
    """Return the changes with their fresh times, if together they win again and the model gains.

    The best of several noisy times is partly luck, and a kernel may gain at its reader's cost.
    """
    if isinstance(changed, Failure) or changed.whole.us > banked.whole.us:
        return []
    keys = [change.workload.key for change in changes]
    old, new = (np.sum([x.kernels[k].samples_us for k in keys], 0) for x in (banked, changed))
    if not wins_beyond_noise(new.tolist(), old.tolist()):
        return []
    shares = (changed.kernels[key].us / banked.kernels[key].us for key in keys)
    fresh = (change._replace(share=share) for change, share in zip(changes, shares, strict=True))
    return [change for change in fresh if change.share < 1]
