"""A processor as a target.

Each role is imported when it is first asked for, since a compiled model needs only the loader.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from aoe.kernels.cores import usable_cores
from aoe.kernels.cpu.loader import CpuLoader
from aoe.kernels.cpu.machine import MAX_THREADS, Machine, find_machine
from aoe.kernels.cpu.toolchain import BuildEnv, Toolchain
from aoe.kernels.errors import ChipError
from aoe.kernels.hardware import Channel, Hardware
from aoe.kernels.ir.workload import Workload, digest
from aoe.kernels.runner import TimeSource
from aoe.kernels.target import Target

if TYPE_CHECKING:
    from aoe.kernels.cpu.codegen import CodeGenerator
    from aoe.kernels.cpu.lowering import CpuLowering
    from aoe.kernels.cpu.packager import CpuPackager
    from aoe.kernels.cpu.runner import CpuRunner
    from aoe.kernels.cpu.space import CpuSpace

CODE_VERSION = 2
"""Raise it with any change to the generated C, so that banked times are measured again."""

_PYTHON_CALL_US, _PYTHON_TENSOR_US = 10.5, 2.6
"""What `run` typically spends in Python: once, and on each input and output.

These are the geometric means of a Zen 2's times, 15 and 3.5, and a Zen 5's, 7.3 and 2.0.
"""
_ADDRESS_SPACE = 1 << 47


class CpuTarget(Target):
    """The roles of one processor. For a cross-compile, times are only estimates."""

    def __init__(self, machine: Machine, build_env: BuildEnv, compiler: str | None = None) -> None:
        """Make the target. A loaded model names its `compiler`, so that none need be installed."""
        self.machine, self.build_env, self._compiler = machine, build_env, compiler

    @property
    def name(self) -> str:
        return "cpu"

    @property
    def timing(self) -> TimeSource:
        return "measured" if self.calibrated else "simulated"

    @property
    def calibrated(self) -> bool:
        return self.machine.is_concrete

    @property
    def toolchain(self) -> Toolchain:
        return self._codegen.toolchain

    @cached_property
    def structure(self) -> str:
        return digest(self.description)

    @cached_property
    def stamp(self) -> str:
        return digest(["cpu", CODE_VERSION])

    @property
    def description(self) -> dict[str, Any]:
        compiler = self._compiler or self.toolchain.version
        return {"kind": "cpu", **self.machine.to_json(), "compiler": compiler}

    @cached_property
    def hardware(self) -> Hardware:
        # A region's own time is measured. A crossing is Python's steps, and copying the results.
        crossing = Channel(start_us=12, gb_per_s=40)
        return Hardware(
            cores=self.machine.threads,
            memory_bytes=_ADDRESS_SPACE,
            inference_us=_PYTHON_CALL_US,
            tensor_us=_PYTHON_TENSOR_US,
            host=crossing,
        )

    @cached_property
    def lowering(self) -> CpuLowering:
        from aoe.kernels.cpu.lowering import CpuLowering

        return CpuLowering(self.machine)

    def space(self, workload: Workload) -> CpuSpace:
        return self._codegen.space(workload)

    @cached_property
    def runner(self) -> CpuRunner:
        from aoe.kernels.cpu.runner import CpuRunner

        return CpuRunner(self._codegen)

    @cached_property
    def packager(self) -> CpuPackager:
        from aoe.kernels.cpu.packager import CpuPackager

        return CpuPackager(self._codegen)

    @cached_property
    def loader(self) -> CpuLoader:
        return CpuLoader(self.machine.instructions)

    @cached_property
    def _codegen(self) -> CodeGenerator:
        from aoe.kernels.cpu.codegen import CodeGenerator

        return CodeGenerator(self.machine, self.build_env)

    def with_cores(self, count: int) -> CpuTarget:
        # A CPU quota lowers only the default: it limits time, and any usable core can be used.
        limit = len(usable_cores()) if self.machine.is_here else MAX_THREADS
        if count > limit:
            raise ChipError(f"this process may use {limit} core(s)")
        return cpu_target(replace(self.machine, threads=count), self.build_env, self._compiler)

    def on_this_machine(self) -> CpuTarget:
        here = find_machine(instructions=self.machine.instructions.name)
        threads = min(self.machine.threads, here.threads)
        return cpu_target(replace(here, threads=threads), self.build_env)


@lru_cache(8)
def cpu_target(machine: Machine, build_env: BuildEnv, compiler: str | None = None) -> CpuTarget:
    """Return the target for a machine. Recent ones are kept, with what they have compiled."""
    return CpuTarget(machine, build_env, compiler)
