"""The deeper search of a plan's operators, seeded from the bank's most similar workloads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from math import log

from aoe.job.search import SearchTask
from aoe.job.tasks import Tasks
from aoe.kernels.errors import IllegalScheduleError, KernelError
from aoe.kernels.ir.plan import Kernel
from aoe.kernels.ir.sizes import nominal
from aoe.kernels.ir.workload import Workload
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target
from aoe.records.maintenance import workload_of
from aoe.records.operators import knobs_of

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
        banked = _banked(tasks)
        frozen = [(w.to_json(), [*seeds, *_most_similar(w, banked)]) for w, seeds in pending]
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


def _banked(tasks: Tasks) -> list[tuple[Workload, Schedule]]:
    target, banked = tasks.costs.target, []
    for record in tasks.costs.bank.find("operator", target.name, target.structure).values():
        with suppress(KernelError):
            banked.append((workload_of(record), knobs_of(record)))
    return banked


def _most_similar(
    workload: Workload, banked: Iterable[tuple[Workload, Schedule]]
) -> list[Schedule]:
    """Return the schedules of the most similar banked workloads.

    Those have the same kind of first step, and are the nearest in the logarithms of their sizes.
    """

    def sizes(of: Workload) -> list[int]:
        shapes = (*of.argument_shapes(of.head), of.output.shape)
        return [max(nominal(size), 1) for shape in shapes for size in shape]

    own, ranked = sizes(workload), []
    for other, schedule in banked:
        is_same_kind = (
            type(other.head.primitive) is type(workload.head.primitive) and other != workload
        )
        if is_same_kind and len(theirs := sizes(other)) == len(own):
            distance = sum(abs(log(a / b)) for a, b in zip(own, theirs, strict=True))
            ranked.append((distance, other.key, schedule))
    return [schedule for *_, schedule in sorted(ranked, key=lambda item: item[:2])[:_SIMILAR_SEEDS]]
