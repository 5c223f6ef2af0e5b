"""GEMM stages, for matmuls and for convolutions that are computed directly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import lcm, prod

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.narrow_weights import MOST_NARROW_ROWS
from aoe.kernels.cpu.source import (
    C_TYPES,
    block,
    linear,
    loop,
    number,
    padding_of,
    render_template,
    stage_source,
    text_of,
)
from aoe.kernels.cpu.stages.arithmetic import arithmetic_of, narrow_arithmetic_of
from aoe.kernels.cpu.stages.epilogue import epilogue
from aoe.kernels.cpu.stages.matrices import DepthAxis, Matrices
from aoe.kernels.cpu.stages.pairs import (
    PAIRED_SHARE,
    PAIRED_WORDS,
    balancing_cycles,
    paired_tiles,
    suits_pairs,
)
from aoe.kernels.cpu.stages.stage import (
    CACHE_LINE,
    L2_BYTES_PER_CYCLE,
    L3_BYTES_PER_CYCLE,
    Knobs,
    memory_rate,
)
from aoe.kernels.cpu.stages.tiled import TiledStage, suits_rows, tile_shapes
from aoe.kernels.ir.counting import Quantity, ceil_div, maximum, minimum, round_up
from aoe.kernels.ir.sizes import bounds, is_open
from aoe.kernels.ir.workload import WEIGHT_PLACES, Workload
from aoe.kernels.space import Schedule

_PAGE = 4096
_STREAMS = (2, 3, 4, 6, 8, 12)
_MOST_STREAMED_ROWS = 8
_MAX_UNROLLED_RUNS = 32
_LINE_START_BYTES = 1000
_EXPOSED = 0.25
"""The share of a transfer between caches that the multiplications do not hide."""


def gemm_stages(workload: Workload, machine: Machine) -> Iterator[Gemm]:
    """Yield the alternative GEMMs of a workload.

    There is one for each register tile and way of reading the operands, then those that multiply
    pairs, and then the streaming ones.
    """
    matrices, arithmetic = Matrices(workload), arithmetic_of(workload, machine.instructions)
    stride, per_word = matrices.a_row_stride, arithmetic.per_word
    is_ready = workload.dtypes[matrices.a] == arithmetic.a_dtype and stride is not None
    can_stay = is_ready and all(
        n % per_word == 0 for n in (matrices.depth, stride) if n is not None
    )
    instructions = machine.instructions
    has_weights = workload.inputs[matrices.b].place in WEIGHT_PLACES
    may_wait = has_weights and bounds(matrices.batch_rows)[0] <= MOST_NARROW_ROWS
    widths = (0, 1) if may_wait and narrow_arithmetic_of(workload, instructions) else (0,)
    codes = [
        (tile, {"gathers": gathers, "narrow": narrow})
        for tile in tile_shapes(instructions, arithmetic.instructions)
        for gathers in ((0, 1) if can_stay else (1,))
        for narrow in widths
    ]
    if suits_pairs(workload, machine):
        # A gear of very few rows may have to read the weights as a larger one packs them.
        paired = paired_tiles(machine, bounds(matrices.batch_rows)[1])
        codes += [
            (tile, {"gathers": 1, "pairs": 1, "narrow": narrow})
            for tile, narrow in product(paired, widths)
        ]
    for (rows, vectors), knobs in codes:
        if suits_rows((rows, vectors), matrices.batch_rows, instructions):
            yield Gemm(workload, machine, matrices, tile_rows=rows, tile_vectors=vectors, **knobs)
    if has_weights and matrices.batches == 1 and not is_open(matrices.rows):
        vectors = CACHE_LINE // instructions.vector_bytes
        for streams, narrow in product(_STREAMS, widths):
            if streams * matrices.rows * vectors <= instructions.registers:
                knobs = {"tile_rows": matrices.rows, "tile_vectors": vectors, "streams": streams}
                yield StreamingGemm(workload, machine, matrices, gathers=1, narrow=narrow, **knobs)


class Gemm(TiledStage):
    """A blocked GEMM. B is packed into panels, and rows of A are read in place or gathered."""

    def __init__(
        self, workload: Workload, machine: Machine, matrices: Matrices, **knobs: int
    ) -> None:
        super().__init__(workload, machine, matrices, **knobs)
        per_word, self._gathers = self.arithmetic.per_word, knobs["gathers"]
        self.rows, self.batch_rows = matrices.rows, matrices.batch_rows
        self.words = ceil_div(matrices.depth, per_word)
        if self._gathers or (stride := matrices.a_row_stride) is None:
            self.a_stride = self.padded_stride(slack=self._widened_run * self.word_bytes)
        else:
            self.a_stride = stride // per_word
        start_words = 2 if self.pairs else bool(self.arithmetic.a_shift)
        self._panel_bytes = start_words * self.column_unit * self.word_bytes
        self._panel_bytes += self.words * self.step_bytes
        if workload.inputs[matrices.b].place in WEIGHT_PLACES:
            self.packed_operand = matrices.b
            self.packed_bytes = matrices.b_count * self.panels * self._panel_bytes
            self.packed_bytes += self.balance_bytes
        self.keeps_scratch = self.packed_operand is None

    @property
    def multiply_adds(self) -> float:
        share = self.arithmetic.instructions / self.arithmetic.per_word
        return self.workload.multiply_adds * (PAIRED_SHARE if self.pairs else share)

    def block_options(self) -> dict[str, Sequence[int]]:
        unit = lcm(16, PAIRED_WORDS) if self.pairs else 16
        even = (
            round_up(ceil_div(self.words, ceil_div(self.words, n)), unit)
            for n in (128, 256, 512, 1024)
        )
        return {
            "block_tiles": self.options_up_to(
                ceil_div(self.batch_rows, self.row_unit), 1, 2, 4, 8, 16, 36, 64
            ),
            "block_panels": self.options_up_to(self.panels, 1, 4, 8, 16, 64, 256),
            "block_words": self.options_up_to(self.words, *even, round_up(4096, unit)),
            "prefetch": (0, 1),
        }

    def scratch_bytes(self, blocks: Schedule) -> int:
        rows, panels = blocks["block_tiles"] * self.row_unit, blocks["block_panels"]
        has_passes = is_open(self.words) or blocks["block_words"] < self.words
        partial = rows * panels * self.column_unit if has_passes else 0
        packed = 0 if self.packed_bytes else panels * self._panel_bytes
        return (self._gathers * rows * self.a_stride + partial) * self.word_bytes + packed

    def cycles(self, blocks: Knobs, rows: Quantity, columns: Quantity) -> Quantity:
        own_rows, panels = minimum(rows, self.batch_rows), ceil_div(columns, self.column_unit)
        passes = ceil_div(self.words, blocks["block_words"])
        multiplying = passes * panels * self.panel_cycles(blocks, own_rows, self.words / passes)
        if not self._gathers and self.a_stride * self.word_bytes % _PAGE == 0:
            multiplying = multiplying * (1 + 0.01 * self.row_unit)  # Its rows share one cache set.
        finishing = own_rows * panels * (self.column_unit * self.cycles_per_result + 2)
        each = multiplying + finishing + self._moving_cycles(blocks, own_rows, panels, passes)
        return each * rows / own_rows

    def kept_cycles(self, blocks: Schedule) -> float:
        return self.panels * self._packing_cycles if blocks["block_panels"] >= self.panels else 0

    def _moving_cycles(
        self, blocks: Knobs, rows: Quantity, panels: Quantity, passes: Quantity
    ) -> Quantity:
        """Estimate the cycles spent on cache traffic, gathering and packing."""
        l1, l2 = 0.6 * self.machine.l1_bytes, 0.7 * self.machine.l2_bytes
        block_rows, block_panels = (
            self.block_rows(blocks, rows),
            minimum(blocks["block_panels"], panels),
        )
        row_blocks, column_blocks = ceil_div(rows, block_rows), ceil_div(panels, block_panels)
        line_bytes, b_bytes = self.words * self.word_bytes, panels * self._panel_bytes
        a_block, b_block = block_rows * line_bytes / passes, block_panels * self._panel_bytes
        sums_block = block_rows * block_panels * self.column_unit * self.word_bytes
        sums_bytes = sums_block * row_blocks * column_blocks

        from_l2 = (self._panel_bytes / passes > l1) * b_bytes * rows / self.row_unit
        if self.pairs:  # A tile hides a short stream of B, but waits for its first words of A.
            from_l2 = from_l2 * (self._panel_bytes / passes > 3.5 * l1) / 2
            from_l2 = from_l2 + (a_block > l1) * rows * panels * passes * _LINE_START_BYTES
        from_l2 = from_l2 + (a_block > l1) * rows * line_bytes * panels * 0.3
        from_l2 = from_l2 + b_bytes * row_blocks * (b_block > l1) + 2 * sums_bytes * (passes - 1)
        from_l3 = (a_block > l2) * rows * line_bytes * panels + rows * line_bytes * column_blocks
        from_l3 = from_l3 + (b_block + a_block * passes > l2) * b_bytes * (row_blocks - 1)
        from_l3 = from_l3 + (sums_block + a_block > l2) * 2 * sums_bytes * (passes - 1)
        # Results that are written a panel at a time, far apart, defeat the hardware's prefetcher.
        from_l3 = from_l3 + sums_bytes * (1 + (block_rows > 24) * (2 - blocks["prefetch"]) / 2)
        exposed = _EXPOSED * (from_l2 / L2_BYTES_PER_CYCLE / 2 + from_l3 / L3_BYTES_PER_CYCLE)

        gatherings = 1 + (row_blocks > 1) * (column_blocks - 1)
        copying = 0 if self._balances_in_passing else self._copying_cycles
        balancing = self.pairs * balancing_cycles(self.words, self.lanes)
        gathering = self._gathers * rows * gatherings * (copying + balancing)
        packing = panels * self._packing_cycles
        return exposed + gathering + packing + 30 * row_blocks * panels * passes

    @property
    def _copying_cycles(self) -> float:
        """The estimated cycles to gather a row of A."""
        run = self.matrices.depth_axes[-1]
        run_cycles = 2 + (run.extent / self.lanes * 1.5 if run.a_stride == 1 else run.extent)
        return self.matrices.depth / run.extent * run_cycles

    @property
    def _packing_cycles(self) -> float:
        """The estimated cycles to pack a panel while the stage runs."""
        return 0 if self.packed_bytes else self._panel_bytes / self.word_bytes / 2

    def template(self) -> str:
        matrices, arithmetic, workload = self.matrices, self.arithmetic, self.workload
        operands = render_template(
            "matrices.h",
            batches=matrices.b_count,
            batch_rows=self.batch_rows,
            columns=self.columns,
            depth=matrices.depth,
            per_word=arithmetic.per_word,
            gathers=self._gathers,
            b_is_packed=self.packed_operand is not None,
            a_shift=arithmetic.a_shift,
            a_type=C_TYPES[arithmetic.a_dtype],
            gather_row=text_of(self._gather_statements() if self._gathers else ()),
        )
        finishing = epilogue(
            workload, matrices.row_axes, matrices.column_axis, arithmetic.sum_dtype
        )
        parts = finishing, self.microkernel(), operands, self._panels(), self._loops()
        return stage_source(workload, *parts)

    def _panels(self) -> str:
        """Return the C that packs B."""
        matrices, arithmetic = self.matrices, self.arithmetic
        stored = self.workload.dtypes[matrices.b]
        turns_b = stored == arithmetic.b_dtype == "float32" and matrices.has_dense_columns
        return (render_template("transpose.h") if turns_b else "") + render_template(
            "panels.h",
            pairs=self.pairs,
            b_is_packed=self.packed_operand is not None,
            b_type=C_TYPES[arithmetic.b_dtype],
            b_source_type=C_TYPES[stored],
            turns_b=turns_b,
            b_batch=matrices.b_batch,
            b_column_stride=matrices.b_column_stride,
            b_element=arithmetic.as_b(f"b[{matrices.b_element}]"),
        )

    def _loops(self, function: str = "int STAGE") -> str:
        return render_template(
            "gemm.c",
            function=function,
            pairs=self.pairs,
            balances_in_passing=self._balances_in_passing,
            a_row=f"o->x{self.matrices.a} + {self.matrices.a_row}",
            b_number=self.matrices.b_number,
            b=f"o->x{self.matrices.b}",
        )

    @property
    def _balances_in_passing(self) -> bool:
        """Whether rows of A are scaled for pairs as they are copied, and not afterwards."""
        matrices = self.matrices
        return bool(self.pairs) and (
            self.workload.dtypes[matrices.a] == "float32"
            and matrices.has_dense_rows
            and matrices.depth % self.lanes == 0
        )

    @property
    def _widened_run(self) -> int:
        """The length to which a short run inside an image is widened, or 0 if it is not.

        Such a run is copied as a whole vector, and the next copy overwrites the excess.
        """
        run = self.matrices.depth_axes[-1]
        is_short = run.start and run.a_stride == 1 and run.extent < 8
        return (4 if run.extent <= 4 else 8) if is_short else 0

    def _gather_statements(self) -> list[str]:
        """Return the statements that copy one row of A into `line`."""
        matrices, axes = self.matrices, self.matrices.depth_axes
        stored = C_TYPES[self.workload.dtypes[matrices.a]]
        lines = [
            f"const {stored} *restrict source = o->x{matrices.a};",
            f"const long base = {matrices.a_row};",
        ]
        bounded = {f"d{n}": axis for n, axis in enumerate(axes) if axis.start}
        lines += [f"const long {name}_start = {axis.start};" for name, axis in bounded.items()]
        *outer, run = axes
        widened = [*outer, run._replace(extent=self._widened_run or run.extent)]
        is_inside = " && ".join(
            axis.lies_inside(f"d{n}_start") for n, axis in enumerate(widened) if axis.start
        )
        inside = self._copy_loops(widened, {})
        if bounded:
            inside = [
                *block(f"if ({is_inside})", inside),
                *block("else", self._copy_loops(axes, bounded)),
            ]
        if (padded := self.words * self.arithmetic.per_word) != matrices.depth:
            inside += loop("k", matrices.depth, padded, ["line[k] = 0;"])
        return [*lines, *inside]

    def _copy_loops(self, axes: Sequence[DepthAxis], bounded: dict[str, DepthAxis]) -> list[str]:
        """Return the loops that copy a row of A, with a test for padding on the `bounded` axes."""
        names = [f"d{n}" for n in range(len(axes))]
        extents = [axis.extent for axis in self.matrices.depth_axes]
        element = (
            f"source[{linear([('base', 1), *zip(names, (a.a_stride for a in axes), strict=True)])}]"
        )
        is_inside = " && ".join(
            f"(uint64_t)({name}_start + {name} * {axis.dilation}) < {number(axis.limit)}"
            for name, axis in bounded.items()
        )
        at = linear((name, prod(extents[n + 1 :])) for n, name in enumerate(names))

        def run_of(value: str) -> list[str]:
            statement = f"line[{at}] = {self.arithmetic.as_a(value)};"
            return loop(names[-1], 0, axes[-1].extent, [statement], "VECTORISED")

        padding = padding_of(self.workload)
        if names[-1] in bounded:
            lines = run_of(f"{is_inside} ? {element} : {padding}")
        elif bounded:  # A test inside the run would need masked loads, which bytes lack.
            lines = [*block(f"if ({is_inside})", run_of(element)), *block("else", run_of(padding))]
        else:
            lines = run_of(element)
        is_unrolled = self._widened_run and not bounded and prod(extents[:-1]) <= _MAX_UNROLLED_RUNS
        for name, axis in reversed(list(zip(names[:-1], axes, strict=False))):
            lines = loop(name, 0, axis.extent, lines, "UNROLLED" if is_unrolled else "")
        return lines


class UnblockedGemm(Gemm):
    """A GEMM that takes one tile at a time through the whole depth."""

    def block_options(self) -> dict[str, Sequence[int]]:
        return {
            "block_tiles": (1,),
            "block_panels": (1,),
            "block_words": (self.words,),
            "prefetch": (0,),
        }


class StreamingGemm(UnblockedGemm):
    """A GEMM of so few rows that they are one tile. It reads several streams of weights at once."""

    def cycles(self, blocks: Knobs, rows: Quantity, columns: Quantity) -> Quantity:
        streams = self.knobs["streams"]
        each = self.rows * self.arithmetic.instructions + self.knobs["narrow"]
        spilling = 2 if self.rows > _MOST_STREAMED_ROWS else 1
        step = max(streams * self.vectors * each * spilling / 2, 5)
        return ceil_div(ceil_div(columns, self.column_unit), streams) * (
            self.words * step + 50 * streams
        )

    def waiting_cycles(
        self, blocks: Knobs, rows: Quantity, columns: Quantity, cycles: Quantity
    ) -> Quantity:
        panels = ceil_div(columns, self.column_unit)
        streams = panels / ceil_div(panels, self.knobs["streams"])
        rate = memory_rate(self.machine, streams) if self.cold_bytes else L3_BYTES_PER_CYCLE
        return maximum(panels * self._panel_bytes / rate - cycles, 0)

    def _loops(self, function: str = "int STAGE") -> str:
        return render_template(
            "streams.c",
            function=function,
            streams=self.knobs["streams"],
            b=f"o->x{self.matrices.b}",
        )
