"""Describes a matmul or a convolution as a GEMM: rows of A times columns of B."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import NamedTuple

from aoe.kernels.cpu.source import Run, coordinates, linear, merge_runs, number, offset, strides_of
from aoe.kernels.cpu.stages.epilogue import RowAxis
from aoe.kernels.errors import EmptySpaceError
from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.primitives import BlockMatMul, Conv, MatMul
from aoe.kernels.ir.workload import WEIGHT_PLACES, Workload


class DepthAxis(NamedTuple):
    """One of the axes that a GEMM sums over, with its stride in each operand."""

    extent: int
    a_stride: int
    b_stride: int
    start: str = ""
    """For a window that may reach into the padding, its first position as C in terms of `row`."""
    dilation: int = 1
    limit: int = 0

    def lies_inside(self, start: str) -> str:
        """Return the C that tests whether a window which begins there avoids the padding."""
        last = (self.extent - 1) * self.dilation
        return f"{start} >= 0 && {start} + {last} < {number(self.limit)}"


class Matrices:
    """Where a GEMM's elements lie in its operands.

    Rows are numbered through all batches. Depth runs in the order in which A is stored.
    """

    row_axes: list[RowAxis]
    column_axis: int
    columns: int
    depth_axes: list[DepthAxis]
    a_rows: list[Run]
    """The extent and stride in A of each of `row_axes`."""
    a_base = 0
    b_batches: list[Run]
    """The extent and stride in B of the leading `row_axes`, along which B varies."""
    b_column_stride: int

    def __init__(self, workload: Workload) -> None:
        head = workload.head
        self.a, self.b = head.arguments[:2]
        if isinstance(head.primitive, Conv):
            self._describe_conv(workload, head.primitive)
        else:
            assert isinstance(head.primitive, MatMul)
            self._describe_matmul(workload, head.primitive)
        self.rows = prod(axis.extent for axis in self.row_axes)
        self.batches = prod(run.extent for run in self.b_batches)
        self.batch_rows = prod(axis.extent for axis in self.row_axes[len(self.b_batches) :])
        self.depth = prod(axis.extent for axis in self.depth_axes)
        # Weights are packed once, however many batches they are broadcast to.
        are_weights = workload.inputs[self.b].place in WEIGHT_PLACES
        self._b_runs = [run for run in self.b_batches if run.stride != 0 or not are_weights]
        self.b_count = prod(run.extent for run in self._b_runs)
        """The matrices of B to pack."""

    def _describe_matmul(self, workload: Workload, matmul: MatMul) -> None:
        *a_batch, a_row, a_depth = strides_of(workload.inputs[self.a])
        has_strides = not isinstance(matmul, BlockMatMul)
        *b_batch, b_depth, b_column = strides_of(workload.inputs[self.b]) if has_strides else (0, 0)
        a_row, a_depth = (a_depth, a_row) if matmul.transpose_a else (a_row, a_depth)
        b_depth, b_column = (b_column, b_depth) if matmul.transpose_b else (b_depth, b_column)
        *extents, self.columns = workload.output.shape
        self.row_axes = [RowAxis(*each) for each in enumerate(extents)]
        self.column_axis, self.b_column_stride = len(extents), b_column
        self.a_rows = list(map(Run, extents, [*a_batch, a_row]))
        varying = max((axis + 1 for axis, stride in enumerate(b_batch) if stride != 0), default=0)
        self.b_batches = list(map(Run, extents, b_batch[:varying]))
        depth = matmul.depth(workload.argument_shapes(workload.head))
        self.depth_axes = [DepthAxis(depth, a_depth, b_depth)]

    def _describe_conv(self, workload: Workload, conv: Conv) -> None:
        image, weights = workload.inputs[self.a], workload.inputs[self.b]
        a_image, a_channel, *a_space = strides_of(image)
        self.b_column_stride, b_channel, *b_taps = strides_of(weights)
        images, outputs, *space = workload.output.shape
        self.columns, self.column_axis = min(conv.group_outputs, outputs), 1
        groups, channels = ceil_div(outputs, self.columns), weights.shape[1]
        if outputs % self.columns:
            raise EmptySpaceError("its groups differ in size")
        self.row_axes = [RowAxis(1, groups, self.columns), RowAxis(0, images)]
        self.row_axes += [RowAxis(*each) for each in enumerate(space, 2)]
        self.b_batches = [Run(groups, self.b_column_stride * self.columns)]
        self.a_rows = [Run(groups, a_channel * channels), Run(images, a_image)]
        places, taps = coordinates("row", [groups, images, *space])[2:], []
        for axis, slide in enumerate(conv.slides):
            self.a_rows.append(Run(space[axis], a_space[axis] * slide.stride))
            self.a_base -= slide.before * a_space[axis]
            tap = DepthAxis(slide.size, a_space[axis] * slide.dilation, b_taps[axis])
            start = linear([(places[axis], slide.stride)], -slide.before)
            bounded = tap._replace(
                start=start, dilation=slide.dilation, limit=image.shape[2 + axis]
            )
            taps.append(tap if slide.before == slide.after == 0 else bounded)
        channel = DepthAxis(channels, a_channel, b_channel)
        axes = [*taps, channel] if image.format == "NHWC" else [channel, *taps]
        self.depth_axes = [axis for axis in axes if axis.extent != 1 or axis.start] or [channel]

    @property
    def a_row(self) -> str:
        """The C expression for the offset in A where `row` begins, which may be in the padding."""
        return linear([(offset("row", self.a_rows), 1)], self.a_base)

    @property
    def b_element(self) -> str:
        """The C expression for the offset in B of the element at `batch`, `k` and `column`."""
        depth = offset("k", (Run(axis.extent, axis.b_stride) for axis in self.depth_axes))
        return linear([(self.b_batch, 1), (depth, 1), ("column", self.b_column_stride)])

    @property
    def b_batch(self) -> str:
        """The C expression for the offset in B where its matrix number `batch` begins."""
        return offset("batch", self._b_runs)

    @property
    def b_number(self) -> str:
        """The C expression for the number of the matrix of B that a `batch` of rows meets."""
        if self.b_count == self.batches:
            return "batch"
        extents = [run.extent if run.stride != 0 else 1 for run in self.b_batches]
        runs = (
            Run(run.extent, prod(extents[axis + 1 :]) if run.stride != 0 else 0)
            for axis, run in enumerate(self.b_batches)
        )
        return f"({offset('batch', runs)})"

    @property
    def has_dense_columns(self) -> bool:
        """Whether each column of B lies in one piece, in the order of the depth."""
        depth = merge_runs(Run(axis.extent, axis.b_stride) for axis in self.depth_axes)
        return [run.stride for run in depth] == [1]

    @property
    def has_dense_rows(self) -> bool:
        """Whether each row of A lies in one piece, with no padding."""
        depth = merge_runs(Run(axis.extent, axis.a_stride) for axis in self.depth_axes)
        is_padded = any(axis.start for axis in self.depth_axes)
        return [run.stride for run in depth] in ([], [1]) and not is_padded

    @property
    def a_row_stride(self) -> int | None:
        """The distance between rows of A, or None unless each batch is a matrix with dense rows."""
        rows = merge_runs(self.a_rows[len(self.b_batches) :])
        if not self.has_dense_rows or len(rows) > 1:
            return None
        return rows[0].stride if rows else 0


matrices_of = lru_cache(16)(Matrices)
