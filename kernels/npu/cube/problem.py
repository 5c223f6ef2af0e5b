"""Views a convolution or a batched matmul as one matmul: rows by columns, summed over a depth.

The loop axes are the output's, then the depth, then the groups.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from aoe.kernels.ir.counting import Num, ceil_div, product, round_up
from aoe.kernels.ir.formats import BLOCK_BYTES, FEW_CHANNELS, FRACTAL_ROWS, Format, layout_of
from aoe.kernels.ir.primitives import Conv, MatMul
from aoe.kernels.ir.quantized import multiplies_bytes
from aoe.kernels.ir.workload import Workload
from aoe.kernels.npu.access import Access, Span
from aoe.kernels.npu.chip import Chip
from aoe.kernels.npu.costs import LINE_BYTES
from aoe.kernels.npu.program import Matrix
from aoe.kernels.npu.tiling import Loops

_LONGEST_LOADED_ROW = 65535
"""A load's stride between rows is a 16-bit number of elements."""


@dataclass(frozen=True, eq=False)
class Operand:
    """One side of the matmul: its tensor in global memory, and how it is read from L1."""

    source: Access
    matrix: Matrix


def column_unit_of(workload: Workload) -> int:
    """Return the multiple in which a tile's columns come.

    They must cover whole format blocks of the result, and of all that is added to it.
    """
    side_inputs = (x for i, x in enumerate(workload.inputs) if i not in workload.head.arguments)
    return max(FRACTAL_ROWS, *(tensor.layout.lanes for tensor in (workload.output, *side_inputs)))


def with_loadable_operands(workload: Workload, chip: Chip) -> Workload:
    """Return the workload with the types in which its cube reads a matmul's operands.

    A load that turns rows into fractals is slow if they start inside cache lines. So where there
    are separate vector cores, they convert such an operand first, into a workspace in DRAM.
    """
    if not chip.is_separated or not isinstance(workload.head.primitive, MatMul):
        return workload
    inputs = list(workload.inputs)
    for tensor in workload.head.arguments:
        operand = inputs[tensor]
        *_, rows, length = operand.shape
        row_bytes = length * operand.layout.itemsize
        is_short = row_bytes % BLOCK_BYTES == 0 and (row_bytes < LINE_BYTES or row_bytes == 384)
        is_quick = (row_bytes % LINE_BYTES == 0 or is_short) and length <= _LONGEST_LOADED_ROW
        if operand.format == "ND" and min(rows, length) > 1 and not is_quick:
            inputs[tensor] = replace(operand, format="FRACTAL_NZ", place="dram")
    return workload if tuple(inputs) == workload.inputs else replace(workload, inputs=tuple(inputs))


class CubeProblem:
    """A cube kernel's loops and operands, which no schedule changes."""

    left: Operand
    right: Operand
    column_axis: int
    image_axes: tuple[int, ...]
    plane_axes: tuple[int, ...]
    """A tile's rows are its images, each a plane that is padded to whole fractals."""
    native_format: Format

    def __init__(self, workload: Workload, chip: Chip) -> None:
        self.workload, self.chip = workload, chip
        rank = len(workload.output.shape)
        self.depth_axis = rank
        self.is_matmul = isinstance(workload.head.primitive, MatMul)
        self.itemsize, self.sums_dtype = (
            (1, "int32") if multiplies_bytes(workload) else (2, "float32")
        )
        self.lanes = BLOCK_BYTES // self.itemsize
        """The depth of a fractal."""
        self.spans = [Span(axis) for axis in range(rank)]
        """The spans of the output, and of all that is added to it."""
        self._shape = [*workload.output.shape, 1, 1]
        self._units = [1] * (rank + 2)
        match workload.head.primitive:
            case Conv() as conv:
                self._as_convolution(conv)
            case MatMul() as matmul:
                self._as_matmul(matmul)
        self.row_axes = (*self.image_axes, *self.plane_axes)
        self.column_unit = max(self._units[self.column_axis], column_unit_of(workload))
        self._units[self.column_axis] = self.column_unit
        inner = (*self.row_axes, self.column_axis, self.depth_axis)
        self.outer_axes = tuple(axis for axis in range(rank + 2) if axis not in inner)
        """The axes of groups, and of the right operand's batches. A tile has size 1 on them."""
        names = (*map(str, range(rank)), "k", "group")
        self.loops = Loops(names, tuple(self._shape), tuple(self._units), chip.cores.count)

    def images(self, extents: Sequence[Num]) -> Num:
        """Count the images in a tile."""
        return product(extents[axis] for axis in self.image_axes)

    def plane(self, extents: Sequence[Num]) -> Num:
        """Count the rows of one image of a tile, without padding."""
        return product(extents[axis] for axis in self.plane_axes)

    def rows(self, extents: Sequence[Num]) -> Num:
        """Count a tile's rows, with each image padded to whole fractals."""
        return self.images(extents) * round_up(self.plane(extents), FRACTAL_ROWS)

    def columns(self, extents: Sequence[Num]) -> Num:
        """Count a tile's columns, padded to whole fractals."""
        return round_up(extents[self.column_axis], FRACTAL_ROWS)

    def _as_convolution(self, conv: Conv) -> None:
        x_tensor, w_tensor, *padding = self.workload.head.arguments
        depth_axis, lanes = self.depth_axis, self.lanes
        x, w = self.workload.inputs[x_tensor], self.workload.inputs[w_tensor]
        outputs, inputs, *window = w.shape
        taps, groups = prod(window), ceil_div(outputs, conv.group_outputs)
        has_few_channels = x.format == "NC1HWC0_C04"
        slab = round_up(taps * FEW_CHANNELS, lanes) if has_few_channels else taps * lanes
        depth = ceil_div(inputs, lanes) * slab
        self.native_format, self.column_axis = "NC1HWC0", 1
        self.image_axes, self.plane_axes = (0,), tuple(range(2, len(x.shape)))
        self._shape[1], self._shape[-2:] = min(conv.group_outputs, outputs), [depth, groups]
        self.spans[1] = Span(1, group_stride=conv.group_outputs if groups > 1 else 0)

        channels = Span(depth_axis, per=taps, group_stride=inputs if groups > 1 else 0)
        channels = Span(None, reach=inputs) if has_few_channels else channels
        space = (Span(a, s.stride, -s.before, s.reach) for a, s in enumerate(conv.slides, 2))
        image = Access(x_tensor, x.layout, x.place, (Span(0), channels, *space))
        dilations = tuple(slide.dilation for slide in conv.slides)
        in_l1 = image if has_few_channels else image.in_format("NC1HWC0")
        unfolded = Matrix(in_l1, depth_axis, False, tuple(window), dilations, *padding)
        self.left = Operand(image, unfolded)
        # Fractal weights have the bytes of a matrix [outputs, depth] in FRACTAL_NZ.
        as_matrix = layout_of((outputs, depth), w.dtype, "FRACTAL_NZ")
        weights = Access(w_tensor, as_matrix, w.place, (self.spans[1], Span(depth_axis)))
        self.right = Operand(weights, Matrix(weights, depth_axis))

        self._units[depth_axis] = slab
        self._units[depth_axis - 1] = FRACTAL_ROWS
        if in_l1.tile_bytes(self._units) > self.chip.capacity("L1") // 2:
            self._units[depth_axis - 1] = 1  # The windows of a fractal's 16 pixels are too large.

    def _as_matmul(self, matmul: MatMul) -> None:
        workload, depth_axis = self.workload, self.depth_axis
        shapes = workload.argument_shapes(workload.head)
        *batches, row_axis, self.column_axis = range(depth_axis)
        self.native_format, self.plane_axes = "FRACTAL_NZ", (row_axis,)
        self.image_axes = tuple(axis for axis in batches if shapes[1][axis] == 1)
        self._shape[depth_axis] = round_up(matmul.depth(shapes), self.lanes)
        self._units[depth_axis] = self.lanes

        def operand(tensor: int, own_axis: int, is_transposed: bool) -> Operand:
            axes = (depth_axis, own_axis) if is_transposed else (own_axis, depth_axis)
            self._units[own_axis] = self.lanes if is_transposed else FRACTAL_ROWS
            source = Access.of(tensor, workload.inputs[tensor], [*map(Span, (*batches, *axes))])
            return Operand(
                source, Matrix(source.in_format("FRACTAL_NZ"), depth_axis, is_transposed)
            )

        a, b = workload.head.arguments
        self.left = operand(a, row_axis, matmul.transpose_a)
        self.right = operand(b, self.column_axis, not matmul.transpose_b)
