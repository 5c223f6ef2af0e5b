"""Chooses an open kernel's schedule at each point, so that all of them pack its weights alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

from aoe.kernels.cpu.open_space import OpenSpace
from aoe.kernels.cpu.stages.stage import Stage
from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.ir.points import TUNED_POINTS
from aoe.kernels.ir.primitives import MatMul
from aoe.kernels.ir.sizes import Sizes
from aoe.kernels.packager import Bucket, Wish
from aoe.kernels.space import Schedule

_WORTH_MORE_CODE = 1.2
"""A point has code of its own only if that is faster by this factor, since it must be compiled."""
_HEAVY_BYTES = 8 << 20


def buckets_of(space: OpenSpace, wishes: Sequence[Wish]) -> Iterator[Bucket]:
    """Yield a bucket for each point, with the schedule that is banked for it if that suits."""
    wishes = wishes or [Wish(space.point)]
    leaders = _leading_stages(space, _deciding(space, wishes))
    used = [[stage] for stage in leaders]
    for wish in wishes:
        record = _suitable_record(space, wish, leaders)
        schedule = record or _untuned(space, wish.point, used, leaders)
        for stages, stage in zip(used, space.open_stages(schedule), strict=True):
            stages += [] if stage in stages else [stage]
        yield Bucket(wish.point, schedule, record is not None)


def _deciding(space: OpenSpace, wishes: Sequence[Wish]) -> Sequence[Wish]:
    """Return the points that have a say in how the weights are packed.

    Few rows only wait for their weights, and so want another layout, or smaller patches.
    """
    likeliest, tuned = wishes[:1], wishes[:TUNED_POINTS]
    if not any(stage.packing for _, stages in space.ways for stage in stages):
        return likeliest
    if isinstance(space.workload.head.primitive, MatMul) or any(wish.record for wish in tuned):
        return tuned
    # Small patches cost large images much, so only weights that take long to read justify them.
    stages = [stage for stage, _ in space.stages(space.default())]
    is_heavy = any(s.knobs["winograd"] and s.packed_bytes > _HEAVY_BYTES for s in stages)
    return tuned if is_heavy else likeliest


def _leading_stages(space: OpenSpace, wishes: Sequence[Wish]) -> Sequence[Stage]:
    """Return the stages that decide how the weights are packed, which all points share.

    They are those that are best at one of these points, and lose the least at the others.
    The first counts twice.
    """
    everything = [stages for _, stages in space.ways]
    at_points = [(wish, space.restricted(wish.point, everything)) for wish in wishes]
    bests = [
        wish.record if wish.record and own.accepts(wish.record) else own.default()
        for wish, own in at_points
    ]

    def relative_time(stages: Sequence[Stage]) -> float:
        only = [[stage] for stage in stages]
        times = [
            wish.share_of_default
            if _suitable_record(space, wish, stages)
            else space.restricted(wish.point, only).default_us / own.default_us
            for wish, own in at_points
        ]
        return times[0] * prod(times)

    contenders = list(dict.fromkeys(tuple(space.open_stages(best)) for best in bests))
    return min(contenders, key=relative_time) if contenders[1:] else contenders[0]


def _suitable_record(space: OpenSpace, wish: Wish, leaders: Sequence[Stage]) -> Schedule | None:
    """Return a point's record, if it is legal there and packs weights as the leaders do."""
    if not wish.record:
        return None
    try:
        pairs = zip(space.call_at(wish.point, wish.record).stages, leaders, strict=True)
    except IllegalScheduleError:
        return None
    return wish.record if all(own.packing == other.packing for (own, _), other in pairs) else None


def _untuned(
    space: OpenSpace, point: Sizes, used: Sequence[list[Stage]], leaders: Sequence[Stage]
) -> Schedule:
    """Return a point's untuned schedule. It has new code only where no weights are packed."""
    thrifty = space.restricted(point, used)
    allowed = [
        own if leader.packing else [stage for stage in stages if not stage.packing]
        for own, leader, (_, stages) in zip(used, leaders, space.ways, strict=True)
    ]
    free = thrifty if allowed == used else space.restricted(point, allowed)
    return (free if free.default_us * _WORTH_MORE_CODE < thrifty.default_us else thrifty).default()
