"""Matmuls of very few rows whose second operand is no weight, such as a decoder's attention."""

from __future__ import annotations

from collections.abc import Iterator

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.source import ample, render_template, stage_source
from aoe.kernels.cpu.stages.epilogue import epilogue
from aoe.kernels.cpu.stages.matrices import Matrices, matrices_of
from aoe.kernels.cpu.stages.stage import L2_BYTES_PER_CYCLE, Knobs, Stage
from aoe.kernels.ir.counting import Quantity, ceil_div, maximum
from aoe.kernels.ir.primitives import MatMul
from aoe.kernels.ir.sizes import bounds
from aoe.kernels.ir.workload import WEIGHT_PLACES, Workload

_MAX_ROWS, _MAX_VECTORS = 8, 8
_LATENCY, _LANE_SUM_CYCLES = 4, 4


def row_product_stages(workload: Workload, machine: Machine) -> Iterator[RowProduct]:
    """Yield the stage, if the operands are float32 and dense along an axis that it can use."""
    if type(workload.head.primitive) is not MatMul or workload.head.dtype != "float32":
        return
    matrices = Matrices(workload)
    a, b, [depth] = workload.inputs[matrices.a], workload.inputs[matrices.b], matrices.depth_axes
    is_dense = matrices.b_column_stride == 1 or depth.a_stride == depth.b_stride == 1
    has_few_rows = bounds(matrices.batch_rows)[0] <= _MAX_ROWS
    if (
        is_dense
        and has_few_rows
        and a.dtype == b.dtype == "float32"
        and b.place not in WEIGHT_PLACES
    ):
        yield RowProduct(workload, machine, matrices)


class RowProduct(Stage):
    """A matmul that packs nothing, and reads B once for each row, as one stream."""

    def __init__(self, workload: Workload, machine: Machine, matrices: Matrices) -> None:
        super().__init__(workload, machine, streams=1)
        self._matrices, self.rows, self.columns = matrices, matrices.rows, matrices.columns
        self._adds_rows = matrices.b_column_stride == 1
        self._vectors = max(min(ample(self.columns) // self.lanes, _MAX_VECTORS), 1)
        self.column_unit = self._vectors * self.lanes

    def at(self, workload: Workload) -> RowProduct:
        return RowProduct(workload, self.machine, matrices_of(workload))

    def cycles(self, blocks: Knobs, rows: Quantity, columns: Quantity) -> Quantity:
        depth, loading = self._matrices.depth, 4 * columns / L2_BYTES_PER_CYCLE
        if self._adds_rows:
            waiting = ceil_div(columns, self.column_unit) * _LATENCY
            each = depth * (maximum(loading, waiting) + self.columns % self.lanes)
        else:
            each = depth * loading + columns * (_LANE_SUM_CYCLES + depth % self.lanes)
        return rows * (each + columns * self.cycles_per_result + 20)

    def template(self) -> str:
        matrices, [depth] = self._matrices, self._matrices.depth_axes
        loops = render_template(
            "row_product.c",
            lane_sum=render_template("lane_sum.h"),
            batch_rows=matrices.batch_rows,
            depth=depth.extent,
            a_step=depth.a_stride,
            b_step=depth.b_stride,
            b_column_stride=matrices.b_column_stride,
            lanes=self.lanes,
            vectors=self._vectors,
            adds_rows=self._adds_rows,
            a_row=f"o->x{matrices.a} + {matrices.a_row}",
            b_batch=f"o->x{matrices.b} + {matrices.b_batch}",
        )
        finishing = epilogue(self.workload, matrices.row_axes, matrices.column_axis, "float32")
        return stage_source(self.workload, finishing, loops)
