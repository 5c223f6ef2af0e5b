"""Convolutions by Winograd's method, which trades multiplications for additions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.source import C_TYPES, padding_of, render_template, stage_source
from aoe.kernels.cpu.stages.arithmetic import Arithmetic, int16_arithmetic
from aoe.kernels.cpu.stages.epilogue import epilogue
from aoe.kernels.cpu.stages.matrices import Matrices
from aoe.kernels.cpu.stages.pairs import PAIRED_SHARE, balancing_cycles, paired_tiles, suits_pairs
from aoe.kernels.cpu.stages.patches import PatchAxis
from aoe.kernels.cpu.stages.stage import CACHE_LINE, L2_BYTES_PER_CYCLE, L3_BYTES_PER_CYCLE, Knobs
from aoe.kernels.cpu.stages.tiled import TiledStage, suits_rows, tile_shapes
from aoe.kernels.ir.counting import Quantity, ceil_div, minimum
from aoe.kernels.ir.primitives import Conv, Slide
from aoe.kernels.ir.quantized import BYTES, multiplies_bytes
from aoe.kernels.ir.workload import WEIGHT_PLACES, Workload
from aoe.kernels.space import Schedule

_LEAST_SAVING = {2: 1.15, 3: 1.15, 4: 1.15, 5: 4, 6: 4}
"""By the results along each side of a patch. Large ones lose digits, so they must save much."""
_MIN_CHANNELS, _MIN_PAIRED_CHANNELS, _MAX_CHUNK = 8, 192, 64
_EXPOSED = 0.3


def suits_winograd(workload: Workload) -> bool:
    """Return whether Winograd's method can compute the head, given the right formats."""
    return bool(_savings(workload))


def largest_saving(workload: Workload) -> float:
    """Return the factor by which the largest patch reduces the multiplications, or else 1."""
    return max(_savings(workload).values(), default=1)


def _savings(workload: Workload) -> dict[int, float]:
    """Return the sizes of patch that suit a workload, each with its saving."""
    conv, arguments = workload.head.primitive, workload.head.arguments
    if type(conv) is not Conv or len(conv.slides) > 2:
        return {}
    image, weights = (workload.inputs[value] for value in arguments[:2])
    channels = weights.shape[1]
    if multiplies_bytes(workload):
        has_types = weights.dtype in BYTES and channels % 2 == 0
    else:
        has_types = image.dtype == weights.dtype == workload.head.dtype == "float32"
    if not (has_types and image.shape[1] == channels >= _MIN_CHANNELS):
        return {}
    patches = {size: _axes_of(workload, size) for size in _LEAST_SAVING}
    return {
        size: saving
        for size, (y, x) in patches.items()
        if weights.place in WEIGHT_PLACES and y.is_possible and x.is_possible
        if (saving := y.saving * x.saving) >= _LEAST_SAVING[size]
        if not y.is_whole or _stays_exact(workload, y, x)
    }


def _stays_exact(workload: Workload, y: PatchAxis, x: PatchAxis) -> bool:
    """Return whether any bytes give points that fit int16, and results that a shift restores."""
    weights = workload.inputs[workload.head.arguments[1]]
    largest = prod(weights.shape[1:]) * 255 * (128 if weights.dtype == "int8" else 255)
    divisor = y.divisor * x.divisor
    return y.growth * x.growth * 255 < 2**15 and largest * (divisor & -divisor) < 2**31


def _axes_of(workload: Workload, size: int) -> list[PatchAxis]:
    """Return the two axes of a patch. A convolution along one axis has an image of one line."""
    conv, is_whole = workload.head.primitive, multiplies_bytes(workload)
    assert isinstance(conv, Conv)
    return [PatchAxis.of(slide, size, is_whole=is_whole) for slide in (Slide(), *conv.slides)[-2:]]


def winograd_stages(workload: Workload, machine: Machine) -> Iterator[Winograd]:
    """Yield a stage for each size of patch and each register tile, if the workload suits."""
    operands = [workload.inputs[value].format for value in workload.head.arguments[:2]]
    instructions, is_whole = machine.instructions, multiplies_bytes(workload)
    if not suits_winograd(workload) or operands != ["NHWC", "ND"]:
        return
    if is_whole and not instructions.is_x86:
        return
    matrices = Matrices(workload)
    spare = int16_arithmetic(instructions).instructions if is_whole else 1
    tiles = [(tile, 0) for tile in tile_shapes(instructions, spare)]
    if suits_pairs(workload, machine) and workload.shapes[matrices.a][1] >= _MIN_PAIRED_CHANNELS:
        tiles += [(tile, 1) for tile in paired_tiles(machine)]
    for size in _savings(workload):
        for (rows, vectors), pairs in tiles:
            knobs = {"pairs": pairs, "tile_rows": rows, "tile_vectors": vectors}
            stage = Winograd(workload, machine, matrices, winograd=size, **knobs)
            if suits_rows((rows, vectors), stage.rows, instructions):
                yield stage


class Winograd(TiledStage):
    """A stage whose rows are patches. Each point of a transformed patch is a GEMM over channels."""

    def __init__(
        self, workload: Workload, machine: Machine, matrices: Matrices, **knobs: int
    ) -> None:
        super().__init__(workload, machine, matrices, **knobs)
        self._axes = _axes_of(workload, knobs["winograd"])
        self._points = prod(axis.side for axis in self._axes)
        images, _, *space = workload.output.shape
        self.rows = self.batch_rows = images * prod(
            map(PatchAxis.count, self._axes[-len(space) :], space)
        )
        self._channels = workload.shapes[matrices.a][1]
        self.words = self._channels // self.arithmetic.per_word
        self.a_stride = self.padded_stride()
        self.packed_operand = matrices.b
        self._panel_bytes = (2 * self.pairs + self.words) * self.step_bytes
        self.packed_bytes = self._points * (self.panels * self._panel_bytes + self.balance_bytes)

    def _choose_arithmetic(self) -> Arithmetic:
        if multiplies_bytes(self.workload):
            return int16_arithmetic(self.machine.instructions)
        return super()._choose_arithmetic()

    @property
    def multiply_adds(self) -> float:
        share = PAIRED_SHARE if self.pairs else self.arithmetic.instructions
        return self.rows * self._points * self.words * self.columns * share

    def block_options(self) -> dict[str, Sequence[int]]:
        return {
            "block_tiles": self.options_up_to(
                ceil_div(self.rows, self.row_unit), 1, 2, 3, 4, 6, 10, 20
            ),
            "block_panels": self.options_up_to(self.panels, 1, 2, 4, 8),
            "block_words": (self.words,),
            "prefetch": (0, 1),
        }

    def scratch_bytes(self, blocks: Schedule) -> int:
        row_words = self.a_stride + blocks["block_panels"] * self.column_unit
        each = blocks["block_tiles"] * self.row_unit * row_words * self.word_bytes + 2 * CACHE_LINE
        return int(self._points * each)

    def cycles(self, blocks: Knobs, rows: Quantity, columns: Quantity) -> Quantity:
        (y, x), panels = self._axes, ceil_div(columns, self.column_unit)
        width, block_rows = panels * self.column_unit, self.block_rows(blocks, rows)
        multiplying = self._points * panels * self.panel_cycles(blocks, rows, self.words)
        channels = self._channels * max(self.lanes / _chunk_of(self._channels), 1)
        along_y, along_x = (1.2 + axis.side / axis.slide.stride / 16 for axis in self._axes)
        along_y *= y.side > 1
        to_points = self._points * (along_y + along_x) * channels
        to_results = (self._points * along_y + y.out * x.side * along_x) * width * 1.3
        balancing = self.pairs * self._points * balancing_cycles(self.words, self.lanes)
        transforming = rows * ((to_points + to_results) / self.lanes + balancing)
        finishing = rows * y.out * x.out * (width * self.cycles_per_result + 2 * panels)

        block_panels = minimum(blocks["block_panels"], panels)
        point_bytes = self._points * self.words * self.word_bytes
        sum_bytes = self._points * self.column_unit * self.word_bytes
        weight_bytes = self._points * panels * self._panel_bytes
        held_bytes = block_rows * (point_bytes + sum_bytes * block_panels)
        fullness = held_bytes / self.machine.l2_bytes
        spilled = minimum(minimum(fullness**2, fullness), 2.5)
        traffic = rows * (
            point_bytes * (1 + ceil_div(panels, block_panels)) + 2 * sum_bytes * panels
        )
        from_l3 = spilled * traffic + weight_bytes * ceil_div(rows, block_rows) * (
            1.5 - blocks["prefetch"] / 2
        )
        moving = _EXPOSED * (traffic / L2_BYTES_PER_CYCLE + from_l3 / L3_BYTES_PER_CYCLE)
        return multiplying + transforming + finishing + moving

    def template(self) -> str:
        workload, matrices = self.workload, self.matrices
        pixels, results = (
            (1, *shape[2:])[-2:] for shape in (workload.shapes[matrices.a], workload.output.shape)
        )
        winograd = render_template(
            "winograd.c",
            axes="".join(map(PatchAxis.source, self._axes, "yx", pixels, results)),
            columns=self.columns,
            chunk=_chunk_of(self._channels),
            pixel_type=C_TYPES[workload.dtypes[matrices.a]],
            weight_type=C_TYPES[workload.dtypes[matrices.b]],
            point_type=C_TYPES[self.arithmetic.a_dtype],
            total_type="uint32_t" if self._axes[0].is_whole else "float",
            result=_exact_quotient("total", prod(axis.divisor for axis in self._axes)),
            padding=padding_of(workload),
            pairs=self.pairs,
            a=f"o->x{matrices.a}",
            b=f"o->x{matrices.b}",
        )
        finishing = epilogue(
            workload, matrices.row_axes, matrices.column_axis, self.arithmetic.sum_dtype
        )
        return stage_source(workload, finishing, self.microkernel(), winograd)


def _exact_quotient(name: str, divisor: int) -> str:
    """Return the C that divides a multiple of `divisor`, even if that has wrapped in 32 bits."""
    even = divisor & -divisor
    inverse = pow(divisor // even, -1, 2**32)
    return name if divisor == 1 else f"(int32_t)({name} * {inverse}u) >> {even.bit_length() - 1}"


def _chunk_of(channels: int) -> int:
    """Return how many channels are transformed together: a divisor that suits the vectors."""
    divisors = [n for n in range(1, min(channels, 2 * _MAX_CHUNK) + 1) if channels % n == 0]
    return max(divisors, key=lambda n: (n % 16 == 0, n % 8 == 0, -abs(n - _MAX_CHUNK)))
