"""The processor's Packager role."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from aoe.kernels.cpu.buckets import buckets_of
from aoe.kernels.cpu.codegen import CodeGenerator
from aoe.kernels.cpu.engine import Engine, Library, addresses_of
from aoe.kernels.cpu.open_space import OpenSpace
from aoe.kernels.cpu.rivals import rivals_of
from aoe.kernels.cpu.space import CpuSpace, ways_of
from aoe.kernels.cpu.standalone import standalone
from aoe.kernels.errors import ShapeError
from aoe.kernels.ir.formats import Array, aligned_array
from aoe.kernels.ir.plan import Plan
from aoe.kernels.ir.primitives import MatMul
from aoe.kernels.ir.workload import Workload
from aoe.kernels.packager import (
    LOSS_WORTH_SHARING,
    Bucket,
    Executable,
    InputAxes,
    Linker,
    OpenPlan,
    Packager,
    Schedules,
    Standalone,
    Wish,
)
from aoe.kernels.space import Schedule


class CpuPackager(Packager):
    """A compiled model stores one library, with the engine and all its kernels."""

    def __init__(self, codegen: CodeGenerator) -> None:
        self._codegen, self._threads = codegen, codegen.machine.threads
        self.linker = CpuLinker(codegen)

    def executable(self, workload: Workload, schedule: Schedule) -> Executable:
        library = Library(self._codegen.library(self._codegen.kernel_program(workload, schedule)))

        def run(inputs: Sequence[Array]) -> Array:
            arrays = [np.require(each, requirements="C") for each in inputs]
            arrays.append(aligned_array(workload.output.layout.stored_shape, workload.output.dtype))
            engine = Engine(library, addresses := addresses_of(arrays), self._threads)
            if engine.execute(addresses, 0, 1) is not None:
                raise ShapeError("an index is outside its axis")
            return arrays[-1]

        return run

    def listing(self, workload: Workload, schedule: Schedule) -> str:
        knobs = ", ".join(f"{name} {value}" for name, value in schedule.items())
        codes = self._codegen.kernel_program(workload, schedule).codes
        return "\n".join([f"// {knobs}", *(code.source for code in codes)])

    def workspace_bytes(self, plan: Plan, schedules: Schedules) -> int:
        """Return the scratch memory that a plan needs, and what packing adds to its weights."""
        program = self._codegen.plan_program(plan, schedules)
        replaced = sum(plan.tensors[tensor].nbytes for tensor in program.only_packed)
        return program.working_bytes + max(program.sizes.packed_bytes - replaced, 0)


class CpuLinker(Linker):
    """Links with the C compiler."""

    def __init__(self, codegen: CodeGenerator) -> None:
        self._codegen = codegen

    def link(self, plan: Plan, schedules: Schedules) -> bytes:
        return self._codegen.library(self._codegen.plan_program(plan, schedules))

    def buckets(self, workload: Workload, wishes: Sequence[Wish]) -> list[Bucket]:
        if isinstance(space := self._codegen.space(workload), OpenSpace):
            return list(buckets_of(space, wishes))
        [(point, record, _)] = wishes
        return [Bucket(point, record or space.default(), record is not None)]

    def packing_like(
        self, workload: Workload, own: Schedule, others: Mapping[Workload, Schedule]
    ) -> Schedule:
        space, machine = self._codegen.space(workload), self._codegen.machine
        theirs = (self._codegen.space(other).stages(schedule) for other, schedule in others.items())
        layouts = {stage.layout for stages in theirs for stage, _ in stages if stage.packing}
        packed = {stage.layout for stage, _ in space.stages(own) if stage.packing}
        if not layouts or packed <= layouts:
            return own
        ways = [
            (
                link,
                [stage for stage in stages if stage.packing and stage.layout in layouts] or stages,
            )
            for link, stages in ways_of(workload, machine)
        ]
        alike = CpuSpace(workload, machine, ways).default()
        # A matmul's layouts differ only in the width of their panels, which matters little.
        is_matmul = isinstance(workload.head.primitive, MatMul)
        loss = space.estimate_us(alike) / space.estimate_us(space.default())
        return alike if is_matmul or loss <= LOSS_WORTH_SHARING else own

    def rivals(self, workload: Workload, schedule: Schedule) -> list[Schedule]:
        return rivals_of(self._codegen.space(workload), schedule, self._codegen.machine)

    def link_open(self, opened: OpenPlan) -> bytes:
        return self._codegen.library(self._codegen.open_program(opened))

    def export(
        self,
        plan: Plan,
        schedules: Schedules,
        weights: Mapping[int, Array],
        offsets: Mapping[int, int],
        arena_bytes: int,
        name: str,
    ) -> Standalone:
        program, toolchain = self._codegen.plan_program(plan, schedules), self._codegen.toolchain
        return standalone(plan, program, weights, offsets, arena_bytes, toolchain, name, {})

    def export_open(
        self, opened: OpenPlan, weights: Mapping[int, Array], axes: InputAxes, name: str
    ) -> Standalone:
        program, tools = self._codegen.open_program(opened), self._codegen.toolchain
        return standalone(opened.plan, program, weights, {}, 0, tools, name, axes, opened.symbols)
