"""Keeps one copy of a linked model's weights in memory: the packed one, which its gears share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from aoe.artifact.build import Build, KernelChoice, constant_of
from aoe.artifact.mapped_arrays import LARGE_BYTES, WORTH_SPILLING, spilled
from aoe.kernels.ir.workload import Workload
from aoe.kernels.packager import LOSS_WORTH_SHARING, Linker
from aoe.kernels.runner import cost_us
from aoe.kernels.space import Schedule

_NOT_WORTH_A_COPY = "its banked schedule gains too little for a second copy of the weights"


def packing_alike(builds: Sequence[Build], linker: Linker) -> list[Build]:
    """Let the smaller gears pack their weights as the largest does, unless that costs too much."""
    *smaller, largest = builds
    readers: dict[int, dict[Workload, Schedule]] = defaultdict(dict)
    for kernel in largest.plan.kernels if smaller else ():
        for tensor in largest.weights.keys() & kernel.inputs:
            schedule = largest.choices[kernel.workload.key].schedule
            readers[id(largest.weights[tensor])][kernel.workload] = schedule

    def following(build: Build) -> Build:
        choices = dict(build.choices)
        for key, kernel in build.plan.distinct_kernels.items():
            weights = (build.weights[tensor] for tensor in kernel.inputs if tensor in build.weights)
            leaders = {w: s for weight in weights for w, s in readers[id(weight)].items()}
            if leaders:
                schedule = linker.packing_like(kernel.workload, choices[key].schedule, leaders)
                choices[key] = _changed(choices[key], schedule, kernel.workload, build)
        if choices == build.choices:
            return build
        build = replace(build, running_choices=choices)
        return replace(build, library=linker.link(build.plan, build.schedules))

    return [*(build if build.opened else following(build) for build in smaller), largest]


def _changed(
    own: KernelChoice, schedule: Schedule, workload: Workload, build: Build
) -> KernelChoice:
    """Return the choice of a schedule that shares weights, or a tuned one that is much faster."""
    if schedule == own.schedule:
        return own
    if build.is_estimated:
        return replace(own, schedule=schedule) if own.miss else own
    us = cost_us(build.target.runner, workload, schedule)
    is_worth_a_copy = own.miss is None and us > LOSS_WORTH_SHARING * own.us
    return own if is_worth_a_copy else KernelChoice(schedule, us, own.miss or _NOT_WORTH_A_COPY)


def with_spilled_weights(builds: Sequence[Build]) -> Sequence[Build]:
    """Move large weights to a file, from which they are read only to be packed or saved."""
    large = [w for build in builds for w in build.weights.values() if w.nbytes >= LARGE_BYTES]
    if sum(weight.nbytes for weight in large) < WORTH_SPILLING:
        return builds
    moved, results = spilled(large), []
    for build in builds:
        weights = {t: moved.get(id(weight), weight) for t, weight in build.weights.items()}
        constants = {t: constant_of(build.plan.tensors[t], w) for t, w in weights.items()}
        plan = replace(build.running_plan, constants=constants)
        opened = build.opened and replace(build.opened, plan=plan)
        results.append(replace(build, running_plan=plan, weights=weights, opened=opened))
    return results
