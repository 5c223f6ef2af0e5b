"""The processor's Runner role."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from aoe.kernels.cores import available_cores
from aoe.kernels.cpu.codegen import CodeGenerator
from aoe.kernels.cpu.peaks import Peaks
from aoe.kernels.cpu.stages.stage import CYCLES_PER_US, DRAM_BYTES_PER_CYCLE
from aoe.kernels.cpu.stopwatch import Stopwatch
from aoe.kernels.errors import ProgramError, ToolError
from aoe.kernels.hardware import Roofline
from aoe.kernels.ir.workload import Workload
from aoe.kernels.runner import Failure, Runner, Timing, Usage
from aoe.kernels.space import Schedule

_SINGLE = range(3, 50), 0.012
_INTERLEAVED = range(11, 101), 0.15
"""Each is the range of the number of rounds, and the seconds after which the minimum will do."""


class CpuRunner(Runner):
    """Compiles, checks and times kernels here. For a cross-compile, it gives their estimates."""

    is_noisy = True

    def __init__(self, codegen: CodeGenerator) -> None:
        self._codegen, self._machine = codegen, codegen.machine

    @property
    def roofline(self) -> Roofline:
        machine = self._machine
        if machine.is_here:
            return Roofline(*self._stopwatch.peaks, machine.l3_bytes)
        cycles, lanes = CYCLES_PER_US * machine.threads, machine.instructions.vector_bytes // 4
        return Roofline(2 * lanes * cycles, DRAM_BYTES_PER_CYCLE * cycles, machine.l3_bytes)

    def note_rates(self, multiply_adds_per_us: float, bytes_per_us: float) -> None:
        if self._machine.is_here:
            self._stopwatch.raise_peaks(Peaks(multiply_adds_per_us, bytes_per_us))

    def precompile(self, workloads: Iterable[Workload]) -> None:
        if self._machine.is_concrete:
            codegen = self._codegen
            programs = [codegen.kernel_program(w, codegen.space(w).default()) for w in workloads]
            sources = {code.source for program in programs for code in program.codes}
            with ThreadPoolExecutor(available_cores()) as threads:
                list(threads.map(self._stopwatch.library_of, sources))

    def measure(
        self, workload: Workload, schedules: Sequence[Schedule], *, interleaved: bool = False
    ) -> list[Timing | Failure]:
        if not self._machine.is_concrete:
            space = self._codegen.space(workload)
            for schedule in schedules:
                space.check(schedule)
            return [Timing((space.estimate_us(schedule),)) for schedule in schedules]
        batches = [schedules] if interleaved else [[schedule] for schedule in schedules]
        outcomes: list[Timing | Failure] = []
        for batch in batches:
            try:
                times = self._times(workload, batch, *(_INTERLEAVED if interleaved else _SINGLE))
                outcomes += [Timing(tuple(samples)) for samples in times]
            except (ProgramError, ToolError) as error:
                outcomes += [Failure.of(error) for _ in batch]
        return outcomes

    def check(self, workload: Workload, schedule: Schedule) -> None:
        self._times(workload, [schedule], range(0), 0)

    def usage(self, workload: Workload, schedule: Schedule) -> Usage:
        """Return a kernel's work and traffic at the peak rates: nothing inside it is measured."""
        stages = [stage for stage, _ in self._codegen.space(workload).stages(schedule)]
        multiply_adds = sum(stage.multiply_adds for stage in stages)
        cold_bytes = sum(stage.cold_bytes for stage in stages)
        busy_us = {
            "arithmetic": multiply_adds / self.roofline.multiply_adds_per_us,
            "DRAM": cold_bytes / self.roofline.bytes_per_us,
        }
        return Usage(busy_us, cold_bytes, round(multiply_adds))

    @cached_property
    def _stopwatch(self) -> Stopwatch:
        if not self._machine.is_here:
            raise ToolError(
                f"The kernels are for {self._machine.processor}. Only such a machine can run them."
            )
        return Stopwatch(self._machine, self._codegen.toolchain)

    def _times(
        self, workload: Workload, schedules: Sequence[Schedule], rounds: range, seconds: float
    ) -> list[list[float]]:
        programs = [self._codegen.kernel_program(workload, schedule) for schedule in schedules]
        space = self._codegen.space(workload)
        estimate_us = max(map(space.estimate_us, schedules))
        return self._stopwatch.times(space.workload, programs, estimate_us, rounds, seconds)
