"""Chooses the schedules of a plan whose shapes are open: one for each bucket of sizes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from aoe.artifact.interface import Interface
from aoe.artifact.memory import open_lifetimes
from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.ir.plan import Kernel, Plan
from aoe.kernels.ir.points import TUNED_POINTS, at_point, points_of
from aoe.kernels.ir.sizes import Sizes, symbols_in
from aoe.kernels.ir.sizing import open_sizes_in
from aoe.kernels.ir.workload import Workload
from aoe.kernels.packager import Bucket, Linker, OpenPlan
from aoe.kernels.space import Schedule
from aoe.records.operators import CostTable, find_records, knobs_of


def symbols_of(plan: Plan) -> tuple[str, ...]:
    """Return the names of a plan's open sizes. A plan of fixed shapes has none."""
    sizes = dict.fromkeys(open_sizes_in((plan.tensors, plan.sizing)))
    symbols = {*symbols_in(*sizes), *(s for k in plan.kernels for s in k.workload.symbols)}
    return tuple(sorted({symbol.name for symbol in symbols}))


def with_tuned_points(kernels: Sequence[Kernel], interface: Interface) -> list[Kernel]:
    """Return the kernels, and each open one again at the other points that a compile looks up."""
    samples = _sampled_sizes(interface)

    @cache
    def elsewhere(workload: Workload) -> list[Workload]:
        points = points_of(workload, samples)[:TUNED_POINTS] if workload.symbols else ()
        return [moved for point in points if (moved := at_point(workload, point)) != workload]

    return [*kernels, *(replace(k, workload=w) for k in kernels for w in elsewhere(k.workload))]


def open_plan_of(plan: Plan, interface: Interface, costs: CostTable, linker: Linker) -> OpenPlan:
    """Give each kernel its buckets, with the bank's schedules where it has any."""
    samples, buckets = _sampled_sizes(interface), dict[str, Sequence[Bucket]]()
    for key, kernel in plan.distinct_kernels.items():
        workload = kernel.workload
        if workload.symbols:
            points = points_of(workload, samples)
            banked = _banked([at_point(workload, each) for each in points[:TUNED_POINTS]], costs)
        else:
            points, banked = [{}], [costs.choices([workload])[key].schedule]
        banked += [None] * (len(points) - len(banked))
        buckets[key] = linker.buckets(workload, list(zip(points, banked, strict=True)))
    return OpenPlan(plan, symbols_of(plan), buckets, open_lifetimes(plan))


def _sampled_sizes(interface: Interface) -> list[Sizes]:
    sampled = {name: size.sampled for name, size in interface.open_sizes.items() if size.sampled}
    return [dict(zip(sampled, each, strict=True)) for each in zip(*sampled.values(), strict=False)]


def _banked(workloads: Sequence[Workload], costs: CostTable) -> list[Schedule | None]:
    """Return the schedule of each workload's record, if that was no slower than the default."""
    records = find_records(costs.bank, costs.target, [workload.key for workload in workloads])
    found: dict[str, Schedule] = {}
    for key, record in records.items():
        with suppress(IllegalScheduleError):
            if record.cost_us <= record.default_us:
                found[key] = knobs_of(record)
    return [found.get(workload.key) for workload in workloads]
