"""What the stages that use `multiply.h` share: a tile of sums in registers."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from math import prod

from aoe.kernels.cpu.instructions import InstructionSet
from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.source import C_TYPES, ample, register_type, render_template
from aoe.kernels.cpu.stages.arithmetic import Arithmetic, arithmetic_of, narrow_arithmetic_of
from aoe.kernels.cpu.stages.matrices import Matrices, matrices_of
from aoe.kernels.cpu.stages.pairs import PAIRED_WORDS, paired_step_cycles
from aoe.kernels.cpu.stages.stage import CACHE_LINE, Knobs, Stage, memory_rate
from aoe.kernels.ir.counting import Quantity, ceil_div, floor_div, maximum, minimum, round_up, where
from aoe.kernels.ir.primitives import Conv
from aoe.kernels.ir.sizes import bounds, is_open
from aoe.kernels.ir.workload import Workload
from aoe.kernels.space import Schedule

_UNROLL = 4
_LATENCY = 5
_MAX_ROWS, _MAX_VECTORS = 14, 8
_TILE_OVERHEAD = 25
_PREFETCHING_TILES = 4
"""So many tiles share the prefetching of the next panel. A smaller block leaves some of it."""
_LEAST_OPEN_ROWS, _MOST_OPEN_ROWS = 4, 8


def tile_shapes(instructions: InstructionSet, spare: int) -> Iterator[tuple[int, int]]:
    """Yield the (rows, vectors) that fit the registers beside a row of B and `spare` more."""
    for vectors in (1, 2, 3, 4, 6, _MAX_VECTORS):
        for rows in range(1, _MAX_ROWS + 1):
            if rows * vectors + (vectors if rows > 1 else 0) + spare <= instructions.registers:
                yield rows, vectors


def suits_rows(tile: tuple[int, int], rows: int, instructions: InstructionSet) -> bool:
    """Return whether a tile is worth considering for a matrix of so many rows.

    Open rows have one tile for all their sizes, so it must fill the registers. It has code for
    shorter tiles as well.
    """
    least, most = bounds(rows)
    if least == most or most < _LEAST_OPEN_ROWS:
        return tile[0] <= most
    is_full = tile[0] == min(_MOST_OPEN_ROWS, most) or 2 * prod(tile) > instructions.registers
    return is_full and _LEAST_OPEN_ROWS <= tile[0] <= min(_MOST_OPEN_ROWS, most)


class TiledStage(Stage):
    """A stage that multiplies tiles of rows of A by *panels* of B, which are one tile wide."""

    words: int
    a_stride: int
    batch_rows: int

    def __init__(
        self, workload: Workload, machine: Machine, matrices: Matrices, **knobs: int
    ) -> None:
        super().__init__(workload, machine, **knobs)
        self.matrices, self.arithmetic = matrices, self._choose_arithmetic()
        self.row_unit, self.vectors = knobs["tile_rows"], knobs["tile_vectors"]
        self.pairs = self.knobs["pairs"]
        self.word_bytes = self.arithmetic.word_bytes
        self.column_unit = self.vectors * machine.instructions.vector_bytes // self.word_bytes
        self.step_bytes = self.column_unit * self.arithmetic.b_word_bytes
        self.columns = matrices.columns
        self.panels = ceil_div(self.columns, self.column_unit)

    def _choose_arithmetic(self) -> Arithmetic:
        operands = self.workload, self.machine.instructions
        return (self.knobs["narrow"] and narrow_arithmetic_of(*operands)) or arithmetic_of(
            *operands
        )

    def at(self, workload: Workload) -> TiledStage:
        stage = type(self)(workload, self.machine, matrices_of(workload), **self.knobs)
        stage.short_rows = self.short_rows
        return stage

    @cached_property
    def short_rows(self) -> int:
        """There is code for tiles of up to so many rows, beside the two largest."""
        if not is_open(self.batch_rows):
            return 1
        # An image seldom has so few pixels that more code would repay its compilation.
        is_image = isinstance(self.workload.head.primitive, Conv)
        return max(min(self.row_unit - 2, 3 if is_image else _MOST_OPEN_ROWS - 2), 1)

    def with_headroom(self, knobs: Schedule, fixed: Stage) -> Schedule:
        """Double each block that holds all of an open extent, so a little more needs no second."""
        assert isinstance(fixed, TiledStage)
        parts = knobs["row_parts"] if self.matrices.batches == 1 else 1
        wholes = {
            "block_tiles": (self.batch_rows, ceil_div(fixed.batch_rows, self.row_unit * parts)),
            "block_panels": (self.columns, fixed.panels),
            "block_words": (self.words, fixed.words),
        }
        full = (n for n, (extent, whole) in wholes.items() if is_open(extent) and knobs[n] >= whole)
        roomy = {**knobs, **{name: 2 * knobs[name] for name in full}}
        if is_open(self.words):  # Only the last block of depth may end within an unrolled step.
            roomy["block_words"] = round_up(roomy["block_words"], _UNROLL)
        return roomy

    @property
    def packing(self) -> object:
        return super().packing and tuple((self.knobs | {"tile_rows": 0, "gathers": 0}).items())

    def padded_stride(self, slack: int = 0) -> int:
        """Return a row stride of an odd number of cache lines, so that rows use different sets."""
        slack = max(slack, 2 * self.pairs * self.word_bytes)
        lines = ceil_div(self.words * self.word_bytes + slack, CACHE_LINE)
        return (lines // 2 * 2 + 1) * (CACHE_LINE // self.word_bytes)

    @property
    def balance_bytes(self) -> int:
        """The bytes of the `Balance` that follows a packed matrix."""
        return 2 * round_up(self.words * self.word_bytes, CACHE_LINE) if self.pairs else 0

    def microkernel(self) -> str:
        """Return the C of the microkernel, which multiplies one register tile."""
        unroll = PAIRED_WORDS if self.pairs else _UNROLL
        lines = ceil_div(unroll * self.step_bytes, CACHE_LINE)
        tiles = ceil_div(ample(self.batch_rows), self.row_unit)
        text = render_template(
            "tile.h",
            pairs=self.pairs,
            unroll=unroll,
            step=self.step_bytes // self.word_bytes,
            load_b=self.arithmetic.load_b,
            tile_rows=self.row_unit,
            tile_vectors=self.vectors,
            lanes=self.column_unit // self.vectors,
            short_rows=self.short_rows,
            words=self.words,
            a_stride=self.a_stride,
            prefetches=ceil_div(lines, min(tiles, _PREFETCHING_TILES)),
            sum_type=register_type(self.arithmetic.sum_dtype),
            word_type=self.arithmetic.word_type,
            add_products=self.arithmetic.add_products,
        )
        if self.pairs:
            b_type, as_b = C_TYPES[self.arithmetic.b_dtype], self.arithmetic.as_b("words[j]")
            text += render_template("pairs.h") + render_template("lane_sum.h")
            text += render_template("balance.h", b_type=b_type, as_b=as_b)
        return text + render_template("multiply.h", pairs=self.pairs)

    def options_up_to(self, extent: int, *values: int) -> list[int]:
        return sorted({min(value, extent) for value in values})

    def block_rows(self, blocks: Knobs, rows: Quantity) -> Quantity:
        """Return the rows in each block, as `rows_in_block` in `multiply.h` does."""
        tiles = ceil_div(rows, self.row_unit)
        return minimum(
            ceil_div(tiles, ceil_div(tiles, blocks["block_tiles"])) * self.row_unit, rows
        )

    def panel_cycles(self, blocks: Knobs, rows: Quantity, words: Quantity) -> Quantity:
        """Estimate the cycles for some rows of one panel, tiled as by `next_tile_rows`."""
        unit, block = self.row_unit, self.block_rows(blocks, rows)
        whole_blocks = ceil_div(rows, block) - 1
        left = rows - whole_blocks * block
        tiles = ceil_div(left, unit)
        missing = tiles * unit - left
        short = where(missing <= tiles, missing, floor_div(left, max(unit - 1, 1)))
        full = where(missing <= tiles, tiles - missing, 0)
        single = left - full * unit - short * (unit - 1)
        counts = {self.short_rows: ceil_div(single, self.short_rows)}
        counts[unit - 1] = counts.get(unit - 1, 0) + short
        counts[unit] = counts.get(unit, 0) + full + whole_blocks * block / unit
        storing = self.vectors * (3 + self.words % PAIRED_WORDS / 6 if self.pairs else 1)
        return sum(
            count * (words * self._step_cycles(size) + size * storing + _TILE_OVERHEAD)
            for size, count in counts.items()
        )

    def _step_cycles(self, rows: int) -> float:
        """Estimate the cycles that a tile of so many rows takes for one word of depth."""
        if self.pairs:
            return (
                paired_step_cycles(rows, self.vectors, self.machine)
                + self.knobs["narrow"] * self.vectors / 2
            )
        sums, loads = rows * self.vectors * self.arithmetic.instructions, rows + self.vectors
        sums += self.knobs["narrow"] * self.vectors
        # Products of integers in several instructions compete with the broadcasts for the units.
        is_emulated = self.arithmetic.instructions > 1 and self.arithmetic.per_word > 1
        return (
            max(sums / 2, loads / 2, (sums + loads) / 4, _LATENCY)
            + 0.05 * loads
            + (0.1 * rows if is_emulated else 0)
            + (0.2 if self.vectors % 3 == 0 else 0)
        )

    def waiting_cycles(
        self, blocks: Knobs, rows: Quantity, columns: Quantity, cycles: Quantity
    ) -> Quantity:
        """Estimate the wait for weights.

        Only the first block of rows hides it, best if it prefetches.
        """
        if self.workload.inputs[self.matrices.b].place != "weight":
            return 0
        share = round_up(columns, self.column_unit) / (self.panels * self.column_unit)
        batches = ceil_div(rows, self.batch_rows) / self.matrices.b_count
        arriving = self.packed_bytes * share * batches / memory_rate(self.machine)
        own_rows = minimum(rows, self.batch_rows)
        hidden = cycles * self.block_rows(blocks, own_rows) / own_rows
        tiles = ceil_div(own_rows, self.row_unit)
        is_small = blocks["block_tiles"] < minimum(tiles, _PREFETCHING_TILES)
        exposed = where(is_small, 1.2, where(blocks["prefetch"] > 0, 0.2, 0.6))
        return maximum(arriving - hidden, 0) + minimum(arriving, hidden) * exposed
