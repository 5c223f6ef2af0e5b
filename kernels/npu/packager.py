"""The NPU's Packager role."""

from __future__ import annotations

from functools import lru_cache

from aoe.kernels.ir.plan import Plan
from aoe.kernels.ir.workload import Workload
from aoe.kernels.npu.executor import BatchedProgram
from aoe.kernels.npu.hazards import check_program
from aoe.kernels.npu.listing import listing
from aoe.kernels.npu.manual.space import ManualSpace
from aoe.kernels.npu.spaces import Spaces
from aoe.kernels.packager import Executable, Packager, Schedules
from aoe.kernels.space import Schedule


class NpuPackager(Packager):
    """A compiled model stores only schedules, which are lowered to tile programs when it runs."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        # The variants of a model that a search compiles share most of their kernels.
        self._prepared = lru_cache(1024)(self._prepare)

    def executable(self, workload: Workload, schedule: Schedule) -> Executable:
        if isinstance(space := self._spaces.of(workload), ManualSpace):
            return space.build(schedule)
        return self._prepared(workload, tuple(schedule.items()))

    def _prepare(self, workload: Workload, knobs: tuple[tuple[str, int], ...]) -> Executable:
        program = self._spaces.lower(workload, dict(knobs))
        check_program(program, self._spaces.costs.chip)
        return BatchedProgram(program)

    def listing(self, workload: Workload, schedule: Schedule) -> str:
        return listing(self._spaces.lower(workload, schedule))

    def workspace_bytes(self, plan: Plan, schedules: Schedules) -> int:
        programs = (
            self._spaces.lower(kernel.workload, schedules[key])
            for key, kernel in plan.distinct_kernels.items()
        )
        return max((each.workspace_bytes for each in programs), default=0)
