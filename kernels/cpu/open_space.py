"""The schedules of a kernel whose shapes are open.

Its code takes the open extents as arguments, and so runs at any size. Its schedules are estimated
and measured at one *point*: a value for each symbol.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.space import STRIP, Call, CpuSpace, Ways, ways_of
from aoe.kernels.cpu.stages.stage import Stage
from aoe.kernels.errors import EmptySpaceError, IllegalScheduleError, OpenSizeError
from aoe.kernels.ir.points import is_filled
from aoe.kernels.ir.sizes import Sizes, is_open
from aoe.kernels.ir.sizing import at_sizes
from aoe.kernels.ir.workload import Workload
from aoe.kernels.packager import Bucket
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

    def buckets(self, banked: Sequence[tuple[Sizes, Schedule | None]]) -> Iterator[Bucket]:
        """Yield a bucket for each point, with the schedule that is given for it if that suits.

        The first point decides how the weights are packed, since all share them.
        """
        used: list[list[Stage]] = [[] for _ in self._ways]
        for point, record in banked or [(self.point, None)]:
            space = self._restricted(point, self._sharing_weights(used, any_code=bool(record)))
            schedule = record if record and space._accepts(record) else space.default()
            if used[0] and schedule is not record:
                thrifty = self._restricted(point, used)
                limit_us = space.estimate_us(schedule) * _WORTH_MORE_CODE
                if thrifty.estimate_us(thrifty.default()) <= limit_us:
                    schedule = thrifty.default()
            for stages, stage in zip(used, self._open_stages(schedule), strict=True):
                stages += [] if stage in stages else [stage]
            yield Bucket(point, schedule, schedule is record)

    def _sharing_weights(self, used: Sequence[list[Stage]], *, any_code: bool) -> list[list[Stage]]:
        """Return each link's stages that can use the weights as those in `used` pack them."""
        return [
            own
            if own and own[0].packing and not any_code
            else [stage for stage in stages if not own or stage.packing == own[0].packing]
            for own, (_, stages) in zip(used, self._ways, strict=True)
        ]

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
