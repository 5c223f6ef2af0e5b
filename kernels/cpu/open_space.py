"""The schedules of a kernel whose shapes are open.

Its code takes the open extents as arguments, and so runs at any size. Its schedules are estimated
and measured at one *point*: a value for each symbol.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from math import prod

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.space import STRIP, Call, CpuSpace, Ways, ways_of
from aoe.kernels.cpu.stages.stage import Stage
from aoe.kernels.errors import EmptySpaceError, IllegalScheduleError, OpenSizeError
from aoe.kernels.ir.points import TUNED_POINTS, is_filled
from aoe.kernels.ir.primitives import MatMul
from aoe.kernels.ir.sizes import Sizes, is_open
from aoe.kernels.ir.sizing import at_sizes
from aoe.kernels.ir.workload import Workload
from aoe.kernels.packager import Bucket, Wish
from aoe.kernels.space import Schedule

_WORTH_MORE_CODE = 1.2
"""A point has code of its own only if that is faster by this factor, since it must be compiled."""
_STAND_IN_SIZES = (64, 8, 4096, 1 << 20)
_MOST_STAND_INS = 256


def space_of(workload: Workload, machine: Machine) -> CpuSpace:
    """Return a workload's space. An open one's is at its nominal sizes, unless those empty it."""
    if not workload.symbols:
        return CpuSpace(workload, machine)
    try:
        ways = ways_of(workload, machine)
    except OpenSizeError as error:
        raise EmptySpaceError(str(error)) from None
    for point in islice(_stand_ins(workload), _MOST_STAND_INS):
        with suppress(EmptySpaceError):
            return OpenSpace(workload, machine, ways, point)
    raise EmptySpaceError("it is empty at every size that was tried")


class OpenSpace(CpuSpace):
    """An open kernel's space at one point. Its `workload` and `links` are those of that point."""

    def __init__(self, workload: Workload, machine: Machine, ways: Ways, point: Sizes) -> None:
        """Raises `EmptySpaceError` if the workload is empty or invalid at the point."""
        if not is_filled(workload, point):
            raise EmptySpaceError("it is empty at these sizes")
        self.point, self._open_workload, self._ways = point, workload, ways
        fixed = [(at_sizes(link, point), stages) for link, stages in ways]
        super().__init__(
            at_sizes(workload, point),
            machine,
            [(link, [stage.at(link.workload) for stage in stages]) for link, stages in fixed],
        )

    def call(self, schedule: Schedule) -> Call:
        pairs = zip(self._open_stages(schedule), self.stages(schedule), strict=True)
        stages = [(stage, stage.with_headroom(knobs, fixed)) for stage, (fixed, knobs) in pairs]
        links, strip = [link for link, _ in self._ways], schedule.get(STRIP, 0)
        is_whole = strip and strip == self.links[-1].lines and is_open(links[-1].lines)
        return Call(links, stages, 2 * strip if is_whole else strip)

    def call_at(self, point: Sizes, schedule: Schedule) -> Call:
        """Return the call of another point's schedule. Raises `IllegalScheduleError`."""
        space = self._restricted(point, [[stage] for stage in self._open_stages(schedule)])
        space.check(schedule)
        return space.call(schedule)

    def buckets(self, wishes: Sequence[Wish]) -> Iterator[Bucket]:
        """Yield a bucket for each point, with the schedule that is banked for it if that suits."""
        wishes = wishes or [Wish(self.point)]
        leaders = self._leading_stages(wishes[:TUNED_POINTS])
        used = [[stage] for stage in leaders]
        for point, record, _ in wishes:
            schedule = record if record and self._suits(point, record, leaders) else None
            if schedule is None:
                schedule = self._best(point, used, leaders)
            for stages, stage in zip(used, self._open_stages(schedule), strict=True):
                stages += [] if stage in stages else [stage]
            yield Bucket(point, schedule, schedule is record)

    def _leading_stages(self, wishes: Sequence[Wish]) -> list[Stage]:
        """Return the stages that decide how the weights are packed, which all points share.

        They are those that are best at one of these points, and lose the least at the others.
        The first counts twice.
        """
        # A matmul's best layout changes with its rows: few only wait for their weights.
        is_matmul = isinstance(self.workload.head.primitive, MatMul)
        has_weights = any(stage.packing for _, stages in self._ways for stage in stages)
        if not has_weights or not (is_matmul or any(wish.record for wish in wishes)):
            wishes = wishes[:1]
        spaces = [self._restricted(wish.point, [own for _, own in self._ways]) for wish in wishes]
        bests = [
            wish.record if wish.record and space._accepts(wish.record) else space.default()
            for wish, space in zip(wishes, spaces, strict=True)
        ]

        def relative_time(stages: Sequence[Stage]) -> float:
            times = []
            for wish, space in zip(wishes, spaces, strict=True):
                if wish.record and self._suits(wish.point, wish.record, stages):
                    times.append(wish.share_of_default)
                else:
                    own = self._restricted(wish.point, [[stage] for stage in stages])
                    times.append(own.default_us / space.default_us)
            return times[0] * prod(times)

        contenders = list(dict.fromkeys(tuple(self._open_stages(best)) for best in bests))
        return list(min(contenders, key=relative_time) if contenders[1:] else contenders[0])

    def _best(
        self, point: Sizes, used: Sequence[list[Stage]], leaders: Sequence[Stage]
    ) -> Schedule:
        """Return a point's untuned schedule. It has new code only where no weights are packed."""
        thrifty = self._restricted(point, used)
        allowed = [
            own if leader.packing else [stage for stage in stages if not stage.packing]
            for own, leader, (_, stages) in zip(used, leaders, self._ways, strict=True)
        ]
        free = thrifty if allowed == used else self._restricted(point, allowed)
        return (
            free if free.default_us * _WORTH_MORE_CODE < thrifty.default_us else thrifty
        ).default()

    @cached_property
    def default_us(self) -> float:
        return self.estimate_us(self.default())

    def _suits(self, point: Sizes, schedule: Schedule, leaders: Sequence[Stage]) -> bool:
        """Return whether a schedule is legal at a point, and packs weights as the leaders do."""
        try:
            stages = [stage for stage, _ in self.call_at(point, schedule).stages]
        except IllegalScheduleError:
            return False
        return all(a.packing == b.packing for a, b in zip(stages, leaders, strict=True))

    def _restricted(self, point: Sizes, stages: Sequence[Sequence[Stage]]) -> OpenSpace:
        ways = [(link, own) for (link, _), own in zip(self._ways, stages, strict=True)]
        if point == self.point and ways == self._ways:
            return self
        return OpenSpace(self._open_workload, self._machine, ways, point)

    def _accepts(self, schedule: Schedule) -> bool:
        try:
            self.check(schedule)
        except IllegalScheduleError:
            return False
        return True

    def _open_stages(self, schedule: Schedule) -> list[Stage]:
        try:
            pairs = zip(self._ways, self._knobs_by_stage(schedule), strict=True)
            return [
                next(stage for stage in stages if stage.knobs.items() <= knobs.items())
                for (_, stages), knobs in pairs
            ]
        except (KeyError, StopIteration):
            raise IllegalScheduleError("it has no such code") from None


def _stand_ins(workload: Workload) -> Iterator[Sizes]:
    """Yield the nominal point, and then others that may stand in for it."""
    spares = {type.spare for type in (*workload.inputs, workload.output)}
    choices = [
        dict.fromkeys([s.nominal, *(min(max(n, s.low), s.high) for n in (*_STAND_IN_SIZES, 1))])
        if s.size not in spares
        else [0]
        for s in workload.symbols
    ]
    for values in product(*choices):
        yield {symbol.name: n for symbol, n in zip(workload.symbols, values, strict=True)}
