"""Matmuls by weights that stay in codes of a few bits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.source import literal, render_template
from aoe.kernels.cpu.stages.gemm import Gemm
from aoe.kernels.cpu.stages.matrices import Matrices
from aoe.kernels.cpu.stages.stage import Knobs, memory_rate
from aoe.kernels.cpu.stages.tiled import suits_rows, tile_shapes
from aoe.kernels.ir.counting import Quantity, ceil_div, maximum, where
from aoe.kernels.ir.primitives import BLOCK_COLUMNS, BlockMatMul
from aoe.kernels.ir.sizes import bounds
from aoe.kernels.ir.workload import Workload
from aoe.kernels.space import Schedule

_FEW_ROWS = 3
_SUMS_AT_ONCE = (6, 4, 8, 12)
_LATENCY = 4
_CYCLES_PER_CODES, _CYCLES_TO_DEQUANTIZE = 0.8, 1.5
"""Each is for one vector: to multiply it as it is, and to put it into a panel."""


def block_gemm_stages(workload: Workload, machine: Machine) -> Iterator[BlockGemm]:
    """Yield a stage for each register tile or, for very few rows, for each number of streams."""
    matrices, instructions = Matrices(workload), machine.instructions
    group_vectors = 4 * BLOCK_COLUMNS // instructions.vector_bytes
    streams = [max(count // group_vectors, 1) for count in _SUMS_AT_ONCE]
    if bounds(matrices.rows)[1] <= _FEW_ROWS:
        codes = [(1, group_vectors, count) for count in dict.fromkeys(streams)]
    else:
        codes = [
            (rows, vectors, streams[0])
            for rows, vectors in tile_shapes(instructions, 1)
            if vectors % group_vectors == 0
            if suits_rows((rows, vectors), matrices.rows, instructions) or rows == 2
        ]
    for rows, vectors, count in codes:
        knobs = {"tile_rows": rows, "tile_vectors": vectors, "streams": count}
        yield BlockGemm(workload, machine, matrices, gathers=1, **knobs)


class BlockGemm(Gemm):
    """A GEMM that dequantizes a panel at a time or, for very few rows, multiplies the codes."""

    def __init__(
        self, workload: Workload, machine: Machine, matrices: Matrices, **knobs: int
    ) -> None:
        super().__init__(workload, machine, matrices, **knobs)
        product = workload.head.primitive
        assert isinstance(product, BlockMatMul)
        self.packed_operand, self.packed_bytes = None, 0
        self._bits = product.bits
        self._groups, self._blocks, self._block_words, _ = workload.shapes[matrices.b]
        self._block = self._block_words * 32 // self._bits
        self._has_panels = bounds(self.rows)[1] > _FEW_ROWS

    def block_options(self) -> dict[str, Sequence[int]]:
        options = super().block_options()
        return options if self._has_panels else {name: n[:1] for name, n in options.items()}

    def scratch_bytes(self, blocks: Schedule) -> int:
        lines = _FEW_ROWS * self._blocks * (self._block + 1) * self.word_bytes
        return lines + (super().scratch_bytes(blocks) if self._has_panels else 0)

    def cycles(self, blocks: Knobs, rows: Quantity, columns: Quantity) -> Quantity:
        streams = self.knobs["streams"]
        step = max(streams * BLOCK_COLUMNS / self.lanes * _CYCLES_PER_CODES, _LATENCY)
        spills = 3 * streams * BLOCK_COLUMNS / self.lanes > self.machine.instructions.registers + 2
        rounds = ceil_div(ceil_div(columns, BLOCK_COLUMNS), streams)
        each_row = rounds * (self.words * step * (1.2 if spills else 1) + 50 * streams) + self.words
        return where(rows <= _FEW_ROWS, rows * each_row, super().cycles(blocks, rows, columns))

    def waiting_cycles(
        self, blocks: Knobs, rows: Quantity, columns: Quantity, cycles: Quantity
    ) -> Quantity:
        rate = memory_rate(self.machine, self.knobs["streams"])
        return maximum(self.cold_bytes * columns / self.columns / rate - cycles, 0)

    @property
    def _packing_cycles(self) -> float:
        return self.words * self.vectors * _CYCLES_TO_DEQUANTIZE

    def _panels(self) -> str:
        _, codes, scales, *zeros = (f"o->x{value}" for value in self.workload.head.arguments)
        return render_template(
            "block_weights.h",
            bits=self._bits,
            group=BLOCK_COLUMNS,
            block_words=self._block_words,
            blocks=self._blocks,
            groups=self._groups,
            codes=codes,
            scales=scales,
            zero=f"{zeros[0]}[block * GROUP + lane + j]" if zeros else 2 ** (self._bits - 1),
        )

    def _loops(self, function: str = "static inline int multiply_panels") -> str:
        shifts = [*range(0, 32 - self._bits, self._bits), 0] * self._block_words
        few_rows = render_template(
            "block_rows.c",
            few_rows=_FEW_ROWS,
            streams=self.knobs["streams"],
            places=", ".join(literal(2.0**-shift, "float32") for shift in shifts),
            multiplies_panels=self._has_panels,
            scales=f"o->x{self.workload.head.arguments[2]}",
        )
        return super()._loops(function) + render_template("lane_sum.h") + few_rows
