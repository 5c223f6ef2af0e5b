"""Products with so few columns that they would leave most lanes of a GEMM's vectors idle.

The last layer of a network that gives an image or a sound is one.
"""

from __future__ import annotations

from collections.abc import Iterator

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.source import C_TYPES, Run, merge_runs, render_template, stage_source, text_of
from aoe.kernels.cpu.stages.arithmetic import arithmetic_of
from aoe.kernels.cpu.stages.epilogue import epilogue
from aoe.kernels.cpu.stages.gemm import UnblockedGemm
from aoe.kernels.cpu.stages.matrices import Matrices
from aoe.kernels.cpu.stages.stage import L2_BYTES_PER_CYCLE, Knobs
from aoe.kernels.ir.counting import Quantity, ceil_div, round_up
from aoe.kernels.ir.workload import WEIGHT_PLACES, Workload

_MOST_ROWS, _LEAST_STEPS = 4, 2
_LATENCY, _RESULT_CYCLES = 4, 8


def dot_gemm_stages(workload: Workload, machine: Machine) -> Iterator[DotGemm]:
    """Yield the stage, if it multiplies floats by weights whose columns fill half a vector."""
    matrices, instructions = Matrices(workload), machine.instructions
    arithmetic, lanes = arithmetic_of(workload, instructions), instructions.vector_bytes // 4
    if (
        workload.inputs[matrices.b].place in WEIGHT_PLACES
        and arithmetic.a_dtype == arithmetic.b_dtype == "float32"
        and 0 < matrices.columns <= lanes // 2
        and matrices.depth >= _LEAST_STEPS * lanes
    ):
        rows = min((instructions.registers - 1) // (matrices.columns + 1), _MOST_ROWS)
        yield DotGemm(
            workload, machine, matrices, streams=1, gathers=1, tile_rows=rows, tile_vectors=1
        )


class DotGemm(UnblockedGemm):
    """A GEMM whose vectors run along the depth, so that each result is a dot product."""

    def __init__(
        self, workload: Workload, machine: Machine, matrices: Matrices, **knobs: int
    ) -> None:
        super().__init__(workload, machine, matrices, **knobs)
        self._padded_words = round_up(self.words, self.lanes)
        self.packed_bytes = matrices.b_count * self.columns * self._padded_words * self.word_bytes
        *lines, run = merge_runs(Run(x.extent, x.a_stride) for x in matrices.depth_axes)
        is_ready = workload.dtypes[matrices.a] == "float32" and len(lines) < 2
        # A window inside the image is read where it lies, if its lines are whole vectors.
        self._stays = is_ready and run.stride == 1 and run.extent % self.lanes == 0
        self._lines = lines[0] if self._stays and lines else Run(1, 0)

    @property
    def multiply_adds(self) -> float:
        return self.workload.multiply_adds

    def cycles(self, blocks: Knobs, rows: Quantity, columns: Quantity) -> Quantity:
        sums, loads = self.row_unit * self.columns, self.row_unit + self.columns
        step = max(sums / 2, loads / 2, _LATENCY)
        held = self.columns + (1 if self._stays else self.row_unit)
        if held * self._padded_words * self.word_bytes > self.machine.l1_bytes:
            step = max(step, held * self.lanes * self.word_bytes / L2_BYTES_PER_CYCLE)
        copying = 0 if self._stays else self.row_unit * self._copying_cycles
        tile = step * self._padded_words / self.lanes + copying
        tile += sums * (_RESULT_CYCLES + self.lanes * self.cycles_per_result)
        return ceil_div(rows, self.row_unit) * tile

    def template(self) -> str:
        matrices, workload = self.matrices, self.workload
        is_inside = [
            axis.lies_inside(f"({axis.start})") for axis in matrices.depth_axes if axis.start
        ]
        loops = render_template(
            "dot_gemm.c",
            lanes=self.lanes,
            tile_rows=self.row_unit,
            columns=self.columns,
            batches=matrices.b_count,
            b_number=matrices.b_number,
            batch_rows=self.batch_rows,
            depth=self.words,
            a_stride=self.a_stride,
            lines=self._lines.extent,
            line_stride=self._lines.stride,
            stays=" && ".join([str(int(self._stays)), *is_inside]),
            a_row=f"o->x{matrices.a} + {matrices.a_row}",
            lane_sum=render_template("lane_sum.h"),
            gather_row=text_of(self._gather_statements()),
            b=f"o->x{matrices.b}",
            b_source_type=C_TYPES[workload.dtypes[matrices.b]],
            b_element=self.arithmetic.as_b(f"b[{matrices.b_element}]"),
        )
        finishing = epilogue(workload, matrices.row_axes, matrices.column_axis, "float32")
        return stage_source(workload, finishing, loops)
