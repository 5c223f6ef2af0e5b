"""The tables from which `engine.c` runs kernels. Its structs take their fields from these rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, cast

from aoe.kernels.cpu.candidates import SPLIT_KNOBS
from aoe.kernels.cpu.fusion import FOR_STAGE_AFTER, FROM_STAGE_BEFORE, held_lines
from aoe.kernels.cpu.source import render_template, text_of
from aoe.kernels.cpu.space import Call, CpuSpace
from aoe.kernels.cpu.stages.stage import BLOCK_KNOBS, CACHE_LINE, Stage
from aoe.kernels.ir.counting import round_up
from aoe.kernels.ir.points import Position
from aoe.kernels.ir.sizes import Size, evaluate, largest, nominal
from aoe.kernels.space import Schedule

_OPEN = 1 << 62
"""As in `engine.c`."""


class Nearest(NamedTuple):
    """The number of the point that is nearest to an open kernel's position in a run."""

    position: Position
    points: tuple[Position, ...]


class StageRow(NamedTuple):
    """One stage of a kernel: its code, its operands, and its blocks and split over threads."""

    code: int
    first_operand: int
    operand_count: int
    """The operands are the inputs, the result, and then the stage's open sizes."""
    packed_operand: int
    packing: int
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
    scratch_at: int = 0
    """Where its own part of a thread's scratch begins, if it keeps something between strips."""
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
    """One weight that is packed when the model is loaded."""

    code: int
    tensor: int
    layout: int
    nbytes: int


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

    def __init__(self, threads: int, values_tensor: int = -1) -> None:
        self.threads, self._values_tensor = threads, values_tensor
        self.codes: list[Code] = []
        self.stages: list[StageRow] = []
        self.kernels: list[KernelRow] = []
        self.packings: list[PackingRow] = []
        self.operands: list[int] = []
        self.values: dict[int | Nearest, int] = {}
        """What a run works out from its open sizes, each with its number."""
        self.point_values: list[int] = []
        """Those values at the point of its space, if it is of one open kernel."""
        self._numbers: dict[str, int] = {}
        self._packing_of: dict[tuple[int, int], int] = {}
        self._read: set[int] = set()
        self._scratch_bytes = self._workspace_bytes = 0

    @property
    def sizes(self) -> Sizes:
        packed_bytes = sum(row.nbytes for row in self.packings)
        return Sizes(len(self.packings), packed_bytes, self._values_tensor)

    @property
    def only_packed(self) -> list[int]:
        """The weights that no kernel reads once they are packed."""
        return sorted({row.tensor for row in self.packings} - self._read)

    @property
    def working_bytes(self) -> int:
        """The scratch memory of one call on all threads, at the nominal sizes."""
        return self._scratch_bytes * self.threads + self._workspace_bytes

    def cell(self, value: int | Nearest) -> int:
        """Return what stands in a table for a number, which may be open."""
        if not isinstance(value, Size | Nearest):
            return value
        return _OPEN + self.values.setdefault(value, len(self.values))

    def add(self, calls: Sequence[Call], tensors: Sequence[int], bucket: int | Nearest = 0) -> None:
        """Append a kernel, which has a call for each bucket of sizes.

        `tensors` are the numbers of its inputs, and then of its result.
        """
        count = len(calls[0].stages)
        self.kernels.append(KernelRow(len(self.stages), count, self.threads, self.cell(bucket)))
        for call in calls:
            rows = self._rows(call, tensors)
            self.stages += [StageRow(*map(self.cell, row)) for row in rows]
            if call is calls[0]:
                self._scratch_bytes = max(self._scratch_bytes, nominal(rows[0].scratch_bytes))
                self._workspace_bytes = max(self._workspace_bytes, nominal(rows[0].workspace_bytes))

    def _rows(self, call: Call, tensors: Sequence[int]) -> list[StageRow]:
        links, stages, strip = call
        needs = [_aligned(stage.scratch_bytes(knobs)) for stage, knobs in stages]
        keeps = [bool(strip) and stage.keeps_scratch for stage, _ in stages]
        shared = (need for need, is_own in zip(needs, keeps, strict=True) if not is_own)
        scratch = reduce(largest, shared, 0)
        source_at, result_at, rows = 0, scratch if strip else 0, []
        for number, ((stage, knobs), link) in enumerate(zip(stages, links, strict=True)):
            is_last = number == len(links) - 1
            inputs = [at if at == FROM_STAGE_BEFORE else tensors[at] for at in link.operands]
            row = self._row(stage, knobs, [*inputs, tensors[-1] if is_last else FOR_STAGE_AFTER])
            if keeps[number]:
                row = row._replace(scratch_at=result_at)
                result_at += needs[number]
            if len(links) > 1:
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
            rows.append(row)
        rows[0] = rows[0]._replace(
            scratch_bytes=result_at if strip else scratch,
            workspace_bytes=0 if strip else result_at,
            strip=strip,
        )
        return rows

    def _row(self, stage: Stage, knobs: Schedule, operands: Sequence[int]) -> StageRow:
        if (code := self._numbers.setdefault(stage.symbol, len(self.codes))) == len(self.codes):
            self.codes.append(Code(stage.symbol, stage.packed_operand is not None, stage.source))
        packed = -1, 0
        if stage.packed_operand is not None:
            tensor = operands[stage.packed_operand]
            number = self._packing_of.setdefault((tensor, stage.layout), len(self.packings))
            if number == len(self.packings):
                self.packings.append(
                    PackingRow(code, tensor, stage.layout, _aligned(stage.packed_bytes))
                )
            packed = stage.packed_operand, number
        self._read.update(tensor for at, tensor in enumerate(operands) if at != packed[0])
        first = len(self.operands)
        self.operands += [*operands, *map(self.cell, stage.sizes)]
        return StageRow(
            code,
            first,
            len(self.operands) - first,
            *packed,
            *(stage.rows, stage.row_unit, stage.columns, stage.column_unit),
            *(knobs[name] for name in (*SPLIT_KNOBS, *BLOCK_KNOBS)),
        )

    def source(self) -> str:
        """Return the C of the engine and these tables, to be linked with the stages' objects."""
        codes = [(c.symbol, f"{c.symbol}_pack" if c.packs else "NULL") for c in self.codes]
        declarations = [
            f"Compute {c.symbol}; Pack {c.symbol}_pack;" if c.packs else f"Compute {c.symbol};"
            for c in self.codes
        ]
        return engine_source() + render_template(
            "program.c",
            declarations=text_of(declarations, 0),
            codes=table_rows(codes),
            stages=table_rows(self.stages),
            kernels=table_rows(self.kernels),
            packings=table_rows(self.packings),
            operands=", ".join(map(_in_c, self.operands or [0])),
            sizes=", ".join(map(str, self.sizes)),
            only_packed=", ".join(map(str, [len(self.only_packed), *self.only_packed])),
        )


def table_rows(table: Sequence[Sequence[int | str]]) -> str:
    """Return the C that initialises an array of structs."""
    return text_of(f"{{{', '.join(map(_in_c, row))}}}," for row in table or [[0]])


def _in_c(cell: int | str) -> str:
    return f"OPEN + {cell - _OPEN}" if isinstance(cell, int) and cell >= _OPEN else str(cell)


def engine_source() -> str:
    """Return the C of the thread pool and the engine, which is the same for every program."""
    kinds = {"stage": StageRow, "kernel": KernelRow, "packing": PackingRow, "size": Sizes}
    fields = {f"{name}_fields": ", ".join(kind._fields) for name, kind in kinds.items()}  # type: ignore[attr-defined]
    return render_template("pool.c") + render_template("engine.c", **fields)


def single_kernel(space: CpuSpace, schedule: Schedule, operands: int, threads: int) -> Program:
    """Return a program of one kernel, whose tensors are its inputs, its result and its values."""
    program = Program(threads, operands + 1 if space.point else -1)
    program.add([space.call(schedule)], range(operands + 1))
    program.point_values = [evaluate(cast(int, size), space.point) for size in program.values]
    return program


def _aligned(nbytes: int) -> int:
    return round_up(nbytes, CACHE_LINE)
