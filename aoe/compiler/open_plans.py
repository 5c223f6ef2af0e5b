"""Chooses the schedules of a plan whose shapes are open: one for each bucket of sizes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache
from math import prod

from aoe.artifact.interface import Interface
from aoe.artifact.memory import open_lifetimes
from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.ir.plan import Kernel, Plan
from aoe.kernels.ir.points import TUNED_POINTS, at_point, points_of, position_of
from aoe.kernels.ir.sizes import Sizes, symbols_in
from aoe.kernels.ir.sizing import at_nominal, at_sizes, open_sizes_in
from aoe.kernels.ir.workload import Workload
from aoe.kernels.packager import Bucket, Linker, OpenPlan, Wish
from aoe.records.operators import Choice, CostTable, find_records, knobs_of

_UNUSED = "its banked schedule does not suit the other sizes of its range"


def symbols_of(plan: Plan) -> tuple[str, ...]:
    """Return the names of a plan's open sizes. A plan of fixed shapes has none."""
    sizes = dict.fromkeys(open_sizes_in((plan.tensors, plan.sizing)))
    symbols = {*symbols_in(*sizes), *(s for k in plan.kernels for s in k.workload.symbols)}
    return tuple(sorted({symbol.name for symbol in symbols}))


def with_tuned_points(kernels: Sequence[Kernel], plan: Plan, interface: Interface) -> list[Kernel]:
    """Return some of a plan's kernels, and each open one again at the other points to tune."""
    samples = _likely_sizes(plan.kernels, interface)

    @cache
    def elsewhere(workload: Workload) -> list[Workload]:
        points = points_of(workload, samples)[:TUNED_POINTS] if workload.symbols else ()
        return [moved for point in points if (moved := at_point(workload, point)) != workload]

    return [*kernels, *(replace(k, workload=w) for k in kernels for w in elsewhere(k.workload))]


def open_plan_of(plan: Plan, interface: Interface, costs: CostTable, linker: Linker) -> OpenPlan:
    """Give each kernel its buckets, with the bank's schedules where it has any."""
    samples, buckets = _likely_sizes(plan.kernels, interface), dict[str, Sequence[Bucket]]()
    for key, kernel in plan.distinct_kernels.items():
        if (workload := kernel.workload).symbols:
            wishes = _wishes(workload, points_of(workload, samples), costs)
        else:
            wishes = [Wish({}, costs.choices([workload])[key].schedule)]
        buckets[key] = linker.buckets(workload, wishes)
    return OpenPlan(plan, symbols_of(plan), buckets, open_lifetimes(plan))


def without_unused_records(costs: CostTable, opened: OpenPlan) -> CostTable:
    """Return a table in which a kernel misses if, at the top, it runs no schedule of the bank's."""
    table = copy(costs)
    table.known = dict(costs.known)
    for key, kernel in opened.plan.distinct_kernels.items():
        choice = table.choices([kernel.workload])[key]
        if choice.miss is None and not _at_the_top(kernel.workload, opened.buckets[key]).is_tuned:
            table.known[key] = Choice(None, choice.default_us, choice.default_us, _UNUSED)
    return table


def _at_the_top(workload: Workload, buckets: Sequence[Bucket]) -> Bucket:
    if len(buckets) == 1:
        return buckets[0]
    top = at_nominal(position := position_of(workload))
    return min(buckets, key=lambda bucket: top.distance(at_sizes(position, bucket.point)))


def _likely_sizes(kernels: Sequence[Kernel], interface: Interface) -> list[Sizes]:
    """Return the sizes that matter most: a decoder's step, and the samples from the largest."""
    sampled = {name: size.sampled for name, size in interface.open_sizes.items() if size.sampled}
    samples: list[Sizes] = [
        dict(zip(sampled, each, strict=True)) for each in zip(*sampled.values(), strict=False)
    ]
    samples.sort(key=lambda sizes: -prod(sizes.values()))
    appending = (k.workload for k in kernels if k.workload.output.spare != 0)
    lengths = (shape[-2] for w in appending for shape in w.argument_shapes(w.head)[1:])
    step = {symbol.name: 1 for symbol in symbols_in(*lengths) if symbol.low <= 1}
    return [step, *samples] if step else samples


def _wishes(workload: Workload, points: Sequence[Sizes], costs: CostTable) -> list[Wish]:
    """Give each tuned point its record, if that was no slower than the default."""
    top = {symbol.name: symbol.nominal for symbol in workload.symbols}
    tuned = (n for n, point in enumerate(points) if n < TUNED_POINTS or point == top)
    keys = {number: at_point(workload, points[number]).key for number in tuned}
    records, wishes = find_records(costs.bank, costs.target, keys.values()), list(map(Wish, points))
    for number, key in keys.items():
        if (record := records.get(key)) and 0 < record.cost_us <= record.default_us:
            with suppress(IllegalScheduleError):
                share = record.cost_us / record.default_us
                wishes[number] = Wish(points[number], knobs_of(record), share)
    return wishes
