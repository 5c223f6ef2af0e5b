"""The tables from which `engine.c` runs kernels. Its structs take their fields from these rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from aoe.kernels.cpu.candidates import SPLIT_KNOBS
from aoe.kernels.cpu.fusion import FOR_STAGE_AFTER, FROM_STAGE_BEFORE, held_lines
from aoe.kernels.cpu.source import render_template, text_of
from aoe.kernels.cpu.space import STRIP, CpuSpace
from aoe.kernels.cpu.stages.stage import BLOCK_KNOBS, CACHE_LINE, Stage
from aoe.kernels.ir.counting import round_up
from aoe.kernels.space import Schedule


class StageRow(NamedTuple):
    """One stage of a kernel: its code, its operands, and its blocks and split over threads."""

    code: int
    first_operand: int
    operand_count: int
    """The operands are the inputs, and then the result."""
    packed_operand: int
    packed_at: int
    rows: int
    row_unit: int
    columns: int
    column_unit: int
    row_parts: int
    column_parts: int
    block_tiles: int
    block_panels: int
    block_words: int
    prefetch: int
    scratch_bytes: int = 0
    workspace_bytes: int = 0
    """What the whole kernel needs, for each thread and for all. Its first stage has them."""
    # The rest is for chains.
    strip: int = 0
    source_at: int = 0
    result_at: int = 0
    """Both are offsets into the call's workspace or, with strips, into each thread's scratch."""
    lines: int = 0
    all_lines: int = 0
    line_bytes: int = 0
    stride: int = 0
    before: int = 0
    reach: int = 0


class KernelRow(NamedTuple):
    """One kernel: its stages and, with strips, the threads that share them."""

    first_stage: int
    stage_count: int
    parts: int
    bucket: int = 0
    """An open kernel has its stages once for each bucket of sizes. This one is to run."""


class PackingRow(NamedTuple):
    """One weight that is packed when the model is loaded, and its offset in the packed memory."""

    code: int
    tensor: int
    packed_at: int


class Sizes(NamedTuple):
    """What the engine needs to know of a program beside its tables."""

    packing_count: int
    packed_bytes: int
    values_tensor: int
    """The tensor that holds an open program's values, or -1."""


class Code(NamedTuple):
    """The C of one stage. If it `packs`, it also has a function that packs its weights."""

    symbol: str
    packs: bool
    source: str


class Program:
    """A sequence of kernels. It knows tensors by number, and the caller gives their addresses."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.codes: list[Code] = []
        self.stages: list[StageRow] = []
        self.kernels: list[KernelRow] = []
        self.packings: list[PackingRow] = []
        self.operands: list[int] = []
        self._numbers: dict[str, int] = {}
        self._packed_at: dict[tuple[int, int], int] = {}
        self._packed_bytes = 0

    @property
    def sizes(self) -> Sizes:
        return Sizes(len(self.packings), self._packed_bytes, -1)

    @property
    def working_bytes(self) -> int:
        """The scratch memory of one call on all threads."""
        scratch = max((row.scratch_bytes for row in self.stages), default=0)
        return scratch * self.threads + max((row.workspace_bytes for row in self.stages), default=0)

    def add(self, space: CpuSpace, schedule: Schedule, tensors: Sequence[int]) -> None:
        """Append a kernel. `tensors` are the numbers of its inputs, and then of its result."""
        stages, links, strip = space.stages(schedule), space.links, schedule.get(STRIP, 0)
        self.kernels.append(KernelRow(first := len(self.stages), len(stages), self.threads))
        scratch = _aligned(max(stage.scratch_bytes(knobs) for stage, knobs in stages))
        source_at, result_at = 0, scratch if strip else 0
        for number, ((stage, knobs), link) in enumerate(zip(stages, links, strict=True)):
            is_last = number == len(links) - 1
            inputs = [at if at == FROM_STAGE_BEFORE else tensors[at] for at in link.operands]
            row = self._row(stage, knobs, [*inputs, tensors[-1] if is_last else FOR_STAGE_AFTER])
            if space.is_chain:
                row = row._replace(
                    source_at=source_at,
                    result_at=result_at,
                    lines=link.lines,
                    all_lines=link.all_lines,
                    line_bytes=link.line_bytes,
                    stride=link.slide.stride,
                    before=link.slide.before,
                    reach=link.slide.reach,
                )
                lines = held_lines(links, strip)[number] if strip else link.all_lines
                source_at = result_at
                result_at += 0 if is_last else _aligned(lines * link.line_bytes)
            self.stages.append(row)
        self.stages[first] = self.stages[first]._replace(
            scratch_bytes=result_at if strip else scratch,
            workspace_bytes=0 if strip else result_at,
            strip=strip,
        )

    def _row(self, stage: Stage, knobs: Schedule, operands: Sequence[int]) -> StageRow:
        if (code := self._numbers.setdefault(stage.symbol, len(self.codes))) == len(self.codes):
            self.codes.append(Code(stage.symbol, stage.packed_operand is not None, stage.source))
        packed = -1, 0
        if stage.packed_operand is not None:
            if (packing := (code, operands[stage.packed_operand])) not in self._packed_at:
                self._packed_at[packing] = self._packed_bytes
                self.packings.append(PackingRow(*packing, self._packed_bytes))
                self._packed_bytes += _aligned(stage.packed_bytes)
            packed = stage.packed_operand, self._packed_at[packing]
        self.operands += operands
        return StageRow(
            code,
            len(self.operands) - len(operands),
            len(operands),
            *packed,
            *(stage.rows, stage.row_unit, stage.columns, stage.column_unit),
            *(knobs[name] for name in (*SPLIT_KNOBS, *BLOCK_KNOBS)),
        )

    def source(self) -> str:
        """Return the C of the engine and these tables, to be linked with the stages' objects."""

        def rows(table: Sequence[Sequence[object]]) -> str:
            return text_of(f"{{{', '.join(map(str, row))}}}," for row in table or [[0]])

        codes = [(c.symbol, f"{c.symbol}_pack" if c.packs else "NULL") for c in self.codes]
        declarations = [
            f"Compute {c.symbol}; Pack {c.symbol}_pack;" if c.packs else f"Compute {c.symbol};"
            for c in self.codes
        ]
        return engine_source() + render_template(
            "program.c",
            declarations=text_of(declarations, 0),
            codes=rows(codes),
            stages=rows(self.stages),
            kernels=rows(self.kernels),
            packings=rows(self.packings),
            operands=", ".join(map(str, self.operands or [0])),
            sizes=", ".join(map(str, self.sizes)),
        )


def engine_source() -> str:
    """Return the C of the thread pool and the engine, which is the same for every program."""
    kinds = {"stage": StageRow, "kernel": KernelRow, "packing": PackingRow, "size": Sizes}
    fields = {f"{name}_fields": ", ".join(kind._fields) for name, kind in kinds.items()}  # type: ignore[attr-defined]
    return render_template("pool.c") + render_template("engine.c", **fields)


def single_kernel(space: CpuSpace, schedule: Schedule, operands: int, threads: int) -> Program:
    """Return a program of one kernel, whose tensors are numbered from 0 with the result last."""
    program = Program(threads)
    program.add(space, schedule, range(operands + 1))
    return program


def _aligned(nbytes: int) -> int:
    return round_up(nbytes, CACHE_LINE)
