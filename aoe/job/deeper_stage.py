"""The deeper search of a plan's operators, seeded from the bank's most similar workloads."""

from __future__ import annotations

from collections.abc import Sequence

from aoe.job.search import SearchTask
from aoe.job.tasks import Tasks
from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.ir.plan import Kernel
from aoe.kernels.ir.workload import Workload
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target
from aoe.records.catalog import similar_schedules, update_index

_SIMILAR_SEEDS = 4


def search_deeper(
    kernels: Sequence[Kernel], name: str, tasks: Tasks, trials: int, seed: int
) -> None:
    """Run the deeper search for each kernel that lacks it.

    The tasks and their seeds are frozen in the checkpoint under `name`, since this stage changes
    the bank.
    """
    checkpoint, target, entry = tasks.checkpoint, tasks.costs.target, f"deeper {name}"
    pending = [(workload, seeds) for workload, seeds in tasks.pending(kernels, trials) if seeds]
    if entry not in checkpoint.entries and pending:
        update_index(bank := tasks.costs.bank)
        frozen = [
            (
                workload.to_json(),
                [*seeds, *similar_schedules(bank, target, workload, _SIMILAR_SEEDS)],
            )
            for workload, seeds in pending
        ]
        checkpoint.save(entry, frozen)
    searches = []
    for data, seeds in checkpoint.entries.get(entry, ()):
        workload = Workload.from_json(data, may_be_open=True)
        seeds, file = _with_legal_start(seeds, workload, target), tasks.trials_file(workload.key)
        searches.append(
            SearchTask(workload, target.description, seeds, tasks.deadline, trials, seed, file)
        )
    tasks.stats.see(search.workload.key for search in searches)
    tasks.run(searches, kernels)


def _with_legal_start(
    seeds: Sequence[Schedule], workload: Workload, target: Target
) -> tuple[Schedule, ...]:
    """Put the default first if another release froze a first seed that is now illegal."""
    space = target.space(workload)
    try:
        space.check(seeds[0])
    except IllegalScheduleError:
        return (space.default(), *seeds[1:])
    return tuple(seeds)
