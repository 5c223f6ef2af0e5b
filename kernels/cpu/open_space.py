"""The schedules of a kernel whose shapes are open.

Its code takes the open extents as arguments, and so runs at any size. Its schedules are estimated
and measured at one *point*: a value for each symbol.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, product

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.space import STRIP, Call, CpuSpace, Ways, ways_of
from aoe.kernels.cpu.stages.stage import Stage
from aoe.kernels.errors import EmptySpaceError, IllegalScheduleError, OpenSizeError
from aoe.kernels.ir.points import is_filled
from aoe.kernels.ir.sizes import Sizes, is_open
from aoe.kernels.ir.sizing import at_sizes
from aoe.kernels.ir.workload import Workload
from aoe.kernels.space import Schedule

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
        self.point, self._open_workload, self.ways = point, workload, ways
        fixed = [(at_sizes(link, point), stages) for link, stages in ways]
        super().__init__(
            at_sizes(workload, point),
            machine,
            [(link, [stage.at(link.workload) for stage in stages]) for link, stages in fixed],
        )

    def call(self, schedule: Schedule) -> Call:
        pairs = zip(self.open_stages(schedule), self.stages(schedule), strict=True)
        stages = [(stage, stage.with_headroom(knobs, fixed)) for stage, (fixed, knobs) in pairs]
        links, strip = [link for link, _ in self.ways], schedule.get(STRIP, 0)
        is_whole = strip and strip == self.links[-1].lines and is_open(links[-1].lines)
        return Call(links, stages, 2 * strip if is_whole else strip)

    def call_at(self, point: Sizes, schedule: Schedule) -> Call:
        """Return the call of another point's schedule. Raises `IllegalScheduleError`."""
        space = self.restricted(point, [[stage] for stage in self.open_stages(schedule)])
        space.check(schedule)
        return space.call(schedule)

    @cached_property
    def default_us(self) -> float:
        return self.estimate_us(self.default())

    def restricted(self, point: Sizes, stages: Sequence[Sequence[Stage]]) -> OpenSpace:
        """Return the space at another point, with only these of each link's stages."""
        ways = [(link, own) for (link, _), own in zip(self.ways, stages, strict=True)]
        if point == self.point and ways == self.ways:
            return self
        return OpenSpace(self._open_workload, self._machine, ways, point)

    def accepts(self, schedule: Schedule) -> bool:
        try:
            self.check(schedule)
        except IllegalScheduleError:
            return False
        return True

    def open_stages(self, schedule: Schedule) -> list[Stage]:
        """Return the stages of the open workload whose code a schedule selects."""
        try:
            pairs = zip(self.ways, self._knobs_by_stage(schedule), strict=True)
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
