"""The NPU's Packager role."""

from __future__ import annotations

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

    def executable(self, workload: Workload, schedule: Schedule) -> Executable:
        if isinstance(space := self._spaces.of(workload), ManualSpace):
            return space.build(schedule)
        program, chip = space.lower(schedule), self._spaces.costs.chip
        check_program(program, chip)
        return BatchedProgram(program)

    def listing(self, workload: Workload, schedule: Schedule) -> str:
        return listing(self._spaces.lower(workload, schedule))

    def workspace_bytes(self, plan: Plan, schedules: Schedules) -> int:
        programs = (
            self._spaces.lower(kernel.workload, schedules[key])
            for key, kernel in plan.distinct_kernels.items()
        )
        return max((each.workspace.layout.nbytes for each in programs if each.workspace), default=0)
