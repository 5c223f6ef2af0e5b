"""Turns workloads and schedules into C programs, and those into libraries."""

from __future__ import annotations

from functools import cached_property, lru_cache, partial

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.open_program import OpenProgram
from aoe.kernels.cpu.open_space import space_of
from aoe.kernels.cpu.program import Program, single_kernel
from aoe.kernels.cpu.toolchain import BuildEnv, Toolchain, find_toolchain
from aoe.kernels.ir.plan import Plan
from aoe.kernels.ir.workload import Workload
from aoe.kernels.packager import OpenPlan, Schedules
from aoe.kernels.space import Schedule


class CodeGenerator:
    """Generates code for one machine. The runner measures the code that the packager links."""

    def __init__(self, machine: Machine, build_env: BuildEnv) -> None:
        self.machine, self._build_env = machine, build_env
        self._last: tuple[object, Program] | None = None
        self._last_open: tuple[OpenPlan, OpenProgram] | None = None
        self.space = lru_cache(512)(partial(space_of, machine=machine))

    @cached_property
    def toolchain(self) -> Toolchain:
        return find_toolchain(self.machine.instructions, self._build_env)

    def kernel_program(self, workload: Workload, schedule: Schedule) -> Program:
        """Return a program of this one kernel. Raises `IllegalScheduleError`."""
        (space := self.space(workload)).check(schedule)
        return single_kernel(space, schedule, len(workload.inputs), self.machine.threads)

    def plan_program(self, plan: Plan, schedules: Schedules) -> Program:
        """Return a program of the plan's kernels, over the tensors that own their bytes.

        The last one is kept, since a compile asks for its memory and then for its library.
        """
        buffers = plan.buffers()
        calls = [
            (
                k.workload,
                dict(schedules[k.workload.key]),
                [buffers[t] for t in k.inputs + k.outputs],
            )
            for k in plan.kernels
        ]
        if (last := self._last) and last[0] == calls:
            return last[1]
        program = Program(self.machine.threads)
        for workload, schedule, tensors in calls:
            (space := self.space(workload)).check(schedule)
            program.add([space.call(schedule)], tensors)
        self._last = calls, program
        return program

    def open_program(self, opened: OpenPlan) -> OpenProgram:
        """Return a program of a plan with open shapes. The last one is kept."""
        if (last := self._last_open) is None or last[0] is not opened:
            last = self._last_open = opened, OpenProgram(opened, self.space, self.machine.threads)
        return last[1]

    def library(self, program: Program) -> bytes:
        """Compile a program, and link it with the engine."""
        tools = self.toolchain
        stages = tools.objects(code.source for code in program.codes)
        return tools.library([tools.object(program.source(), for_any_processor=True), *stages])
