"""3x3 convolutions by Winograd's method, which trades multiplications for additions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import prod

from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.source import literal, render_template, stage_source, text_of
from aoe.kernels.cpu.stages.epilogue import epilogue
from aoe.kernels.cpu.stages.matrices import Matrices
from aoe.kernels.cpu.stages.stage import CACHE_LINE, L2_BYTES_PER_CYCLE, L3_BYTES_PER_CYCLE, Knobs
from aoe.kernels.cpu.stages.tiled import TiledStage, suits_rows, tile_shapes
from aoe.kernels.ir.counting import Quantity, ceil_div, minimum
from aoe.kernels.ir.primitives import Conv
from aoe.kernels.ir.workload import WEIGHT_PLACES, Workload
from aoe.kernels.space import Schedule

SIZES = (2, 3, 4, 5, 6)
"""The numbers of results along each side of a patch. Larger ones would lose too many digits."""
LARGEST_SAVING = 9 * SIZES[-1] ** 2 / (SIZES[-1] + 2) ** 2
"""The factor by which the largest patch reduces the multiplications."""

_POINTS = tuple(map(Fraction, (0, 1, -1, 2, -2, 0.5, -0.5)))
_MIN_CHANNELS, _MAX_CHUNK = 8, 64
_EXPOSED = 0.3

Matrix = list[list[Fraction]]


def suits_winograd(workload: Workload) -> bool:
    """Return whether Winograd's method can compute the head, given the right formats."""
    conv = workload.head.primitive
    if type(conv) is not Conv or len(workload.head.arguments) != 2:
        return False
    image, weights = (workload.inputs[value] for value in workload.head.arguments)
    return (
        [(s.size, s.stride, s.dilation) for s in conv.slides] == [(3, 1, 1)] * 2
        and image.shape[1] == weights.shape[1] >= _MIN_CHANNELS
        and weights.place in WEIGHT_PLACES
        and image.dtype == weights.dtype == workload.head.dtype == "float32"
    )


def winograd_stages(workload: Workload, machine: Machine) -> Iterator[Winograd]:
    """Yield a stage for each size of patch and each register tile, if the workload suits."""
    operands = [workload.inputs[value].format for value in workload.head.arguments]
    if suits_winograd(workload) and operands == ["NHWC", "ND"]:
        matrices = Matrices(workload)
        for size in SIZES:
            for rows, vectors in tile_shapes(machine.instructions, 1):
                stage = Winograd(
                    workload, machine, matrices, winograd=size, tile_rows=rows, tile_vectors=vectors
                )
                if suits_rows((rows, vectors), stage.rows, machine.instructions):
                    yield stage


class Winograd(TiledStage):
    """A stage whose rows are patches. Each point of a transformed patch is a GEMM over channels."""

    def __init__(
        self, workload: Workload, machine: Machine, matrices: Matrices, **knobs: int
    ) -> None:
        super().__init__(workload, machine, matrices, **knobs)
        self._size, self._points = knobs["winograd"], (knobs["winograd"] + 2) ** 2
        images, _, *space = workload.output.shape
        self.rows = self.batch_rows = images * prod(ceil_div(n, self._size) for n in space)
        self.words = workload.shapes[matrices.a][1]
        self.a_stride = self.padded_stride()
        self.packed_operand = matrices.b
        self._panel_bytes = self.words * self.column_unit * self.word_bytes
        self.packed_bytes = self._points * self.panels * self._panel_bytes

    @property
    def multiply_adds(self) -> float:
        return self.rows * self._points * self.words * self.columns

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
        side, panels = self._size + 2, ceil_div(columns, self.column_unit)
        width, block_rows = panels * self.column_unit, self.block_rows(blocks, rows)
        multiplying = self._points * panels * self.panel_cycles(blocks, rows, self.words)
        channels = self.words * max(self.lanes / _chunk_of(self.words), 1)
        each_vector = (1.2 + side / 16) * side / self.lanes
        transforming = (
            rows * each_vector * (2 * side * channels + (side + self._size) * width * 1.3)
        )
        finishing = rows * self._size**2 * (width * self.cycles_per_result + 2 * panels)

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
        workload, matrices, conv = self.workload, self.matrices, self.workload.head.primitive
        assert isinstance(conv, Conv)
        input_transform, weight_transform, output_transform = transforms(self._size)
        side = range(self._size + 2)
        to_points = [f"const float d{i} = from[{i}][j];" for i in side]
        to_points += [
            f"to[{i} * stride + j] = {_by_parity(row)};" for i, row in enumerate(input_transform)
        ]
        to_results = [f"const float d{i} = from[{i} * from_stride + j];" for i in side]
        to_results += [
            f"to[{i} * stride + j] = {_by_pairs(row)};" for i, row in enumerate(output_transform)
        ]
        weights = (", ".join(literal(float(x), "float32") for x in row) for row in weight_transform)
        winograd = render_template(
            "winograd.c",
            out=self._size,
            height=workload.shapes[matrices.a][2],
            width=workload.shapes[matrices.a][3],
            top=conv.slides[0].before,
            left=conv.slides[1].before,
            out_height=workload.output.shape[2],
            out_width=workload.output.shape[3],
            columns=self.columns,
            chunk=_chunk_of(self.words),
            weight_transform=", ".join(f"{{{row}}}" for row in weights),
            to_points=text_of(to_points, 2),
            to_results=text_of(to_results, 2),
            a=f"o->x{matrices.a}",
            b=f"o->x{matrices.b}",
        )
        finishing = epilogue(workload, matrices.row_axes, matrices.column_axis, "float32")
        return stage_source(workload, finishing, self.microkernel(), winograd)


def transforms(size: int) -> tuple[Matrix, Matrix, Matrix]:
    """Return the matrices that transform the inputs, the weights and the sums.

    They follow Toom and Cook: interpolation at some finite points, and at infinity.
    """
    points, zero, one = _POINTS[: size + 1], Fraction(0), Fraction(1)
    others = [[q for q in points if q != p] for p in points]
    input_transform = [[*_with_roots(roots), zero] for roots in others] + [_with_roots(points)]
    weight_transform = [
        [p**power / prod(p - q for q in roots) for power in range(3)]
        for p, roots in zip(points, others, strict=True)
    ]
    output_transform = [[*(p**i for p in points), Fraction(i == size - 1)] for i in range(size)]
    return input_transform, [*weight_transform, [zero, zero, one]], output_transform


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """Return the coefficients of the monic polynomial with these roots, the lowest power first."""
    coefficients = [Fraction(1)]
    for root in roots:
        pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [shifted - root * own for shifted, own in pairs]
    return coefficients


def _chunk_of(channels: int) -> int:
    """Return how many channels are transformed together: a divisor that suits the vectors."""
    divisors = [n for n in range(1, min(channels, 2 * _MAX_CHUNK) + 1) if channels % n == 0]
    return max(divisors, key=lambda n: (n % 16 == 0, n % 8 == 0, -abs(n - _MAX_CHUNK)))


# Opposite points give rows that share their halves, which the compiler then computes once.


def _by_parity(row: Sequence[Fraction]) -> str:
    """Return a row of the input transform as C, with its even and its odd terms grouped."""
    halves = []
    for parity in (0, 1):
        if terms := [(c, f"d{i}") for i, c in enumerate(row) if c and i % 2 == parity]:
            lead = terms[-1][0]
            halves.append((lead, f"({_sum_of([(c / lead, name) for c, name in terms])})"))
    return _sum_of(halves)


def _by_pairs(row: Sequence[Fraction]) -> str:
    """Return a row of the output transform as C, with the terms of opposite points paired."""
    terms, finite = [(row[0], "d0"), (row[-1], f"d{len(row) - 1}")], len(row) - 1
    for i in range(1, finite, 2):
        sign = "+" if row[i] == row[i + 1] else "-"
        terms.append((row[i], f"(d{i} {sign} d{i + 1})" if i + 1 < finite else f"d{i}"))
    return _sum_of([term for term in terms if term[0]])


def _sum_of(terms: Sequence[tuple[Fraction, str]]) -> str:
    text = ""
    for factor, name in sorted(terms, key=lambda term: term[0] != 1):
        scale = "" if abs(factor) == 1 else f"{literal(float(abs(factor)), 'float32')} * "
        text += f" {'-' if factor < 0 else '+'} {scale}{name}"
    return text.removeprefix(" + ").strip()
