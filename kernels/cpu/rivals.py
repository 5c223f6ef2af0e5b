"""The schedules that differ in kind from a kernel's own, and so may win inside a model.

Alone, a kernel finds its operands in its own cores' caches, and spoils no other kernel's. That
matters little for its blocks, but much for its method, its strips and its threads.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from aoe.kernels import tables
from aoe.kernels.cpu.candidates import SPLIT_KNOBS
from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.space import STRIP, CpuSpace, Ways, ways_of
from aoe.kernels.cpu.stages.stage import METHOD_KNOBS
from aoe.kernels.space import ESTIMATE, Schedule

_MARGIN, _MARGIN_US = 1.6, 20
"""A rival's estimate may exceed that of the kernel's own schedule by this factor, and this time."""


def rivals_of(space: CpuSpace, schedule: Schedule, machine: Machine) -> list[Schedule]:
    """Return the best schedule of each other kind, the most promising first."""
    table = space.neighbours(schedule)
    nearby = [tables.schedule_at(table, row) for row in np.argsort(table[ESTIMATE], kind="stable")]
    own = tables.schedule_at(table, 0)
    splits = [name for name in own if name.endswith(SPLIT_KNOBS)]
    alone = {**own, **dict.fromkeys(splits, 1)}
    shared = {**alone, **{n: machine.threads for n in splits if n.endswith(SPLIT_KNOBS[0])}}
    kinds = {_kind_of(space, own): own}
    for other in (*nearby, alone, shared, *_by_other_methods(space, own, machine)):
        kinds.setdefault(_kind_of(space, other), other)
    limit_us = space.estimate_us(own) * _MARGIN + _MARGIN_US
    others = sorted(list(kinds.values())[1:], key=space.estimate_us)
    return [other for other in others if space.estimate_us(other) <= limit_us]


def _by_other_methods(space: CpuSpace, schedule: Schedule, machine: Machine) -> Iterator[Schedule]:
    """Yield the default with each other method for one stage, even those that no search tries."""
    own = [stage for stage, _ in space.stages(schedule)]
    kept: Ways = [(link, [stage]) for link, stage in zip(space.links, own, strict=True)]
    for number, (link, stages) in enumerate(ways_of(space.workload, machine)):
        methods = {_method_of(stage.knobs) for stage in stages} - {_method_of(own[number].knobs)}
        for method in sorted(methods):
            changed = link, [stage for stage in stages if _method_of(stage.knobs) == method]
            ways = [*kept[:number], changed, *kept[number + 1 :]]
            yield CpuSpace(space.workload, machine, ways).default()


def _method_of(knobs: Schedule) -> tuple[int, ...]:
    return tuple(knobs[name] for name in METHOD_KNOBS)


def _kind_of(space: CpuSpace, schedule: Schedule) -> Hashable:
    """Return each stage's method, whether they run in strips, and else whether on one thread."""
    stages = [knobs for _, knobs in space.stages(schedule)]
    methods = tuple(map(_method_of, stages))
    if schedule.get(STRIP):
        return methods, STRIP
    return methods, all(knobs[name] == 1 for knobs in stages for name in SPLIT_KNOBS)
