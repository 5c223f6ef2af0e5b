"""Depthwise convolutions and pools of images whose channels come last."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import prod

from aoe.kernels.cpu.expressions import reduce_expression
from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.source import (
    C_TYPES,
    block,
    linear,
    literal,
    loop,
    padding_of,
    register_type,
    render_template,
    stage_source,
    text_of,
)
from aoe.kernels.cpu.stages.epilogue import RowAxis, epilogue
from aoe.kernels.cpu.stages.stage import L3_BYTES_PER_CYCLE, Knobs, Stage
from aoe.kernels.ir.counting import Quantity, ceil_div
from aoe.kernels.ir.elementwise import neutral_element
from aoe.kernels.ir.primitives import Conv, Map, Slide, Window, accumulator_dtype
from aoe.kernels.ir.sizes import bounds, is_open
from aoe.kernels.ir.workload import WEIGHT_PLACES, Workload
from aoe.kernels.space import Schedule

_MAX_TAPS = 128
_MAX_UNROLLED_TAPS = 256
"""The most multiply-adds that are unrolled in the code for one block of pixels."""
_MAX_ENDINGS = 2
"""An open line has code for so many ways in which its last block can meet the padding."""
_ALONE = 2.5
"""How many times slower a pixel of an open line is, if it is in no block."""
_PIXELS = (1, 2, 3, 4, 6, 7, 8)


def image_slides(workload: Workload) -> tuple[Slide, Slide] | None:
    """Return how the head's window slides down and across, or None if it does not suit this stage.

    It suits if each channel of the result comes from that channel of the image alone.
    """
    head, shapes = workload.head.primitive, workload.argument_shapes(workload.head)
    if isinstance(head, Window) and head.slides[:2] == (Slide(), Slide()):
        slides = head.slides[2:]
    elif type(head) is Conv and head.group_outputs == shapes[1][1] == 1 < shapes[1][0]:
        has_weights = workload.inputs[workload.head.arguments[1]].place in WEIGHT_PLACES
        slides = head.slides if has_weights else ()
    else:
        return None
    if len(slides) not in (1, 2) or bounds(prod(slide.size for slide in slides))[1] > _MAX_TAPS:
        return None
    if is_open(shapes[0][1], *(slide.size for slide in slides)):
        return None
    return slides[0] if len(slides) == 2 else Slide(), slides[-1]


def window_stages(workload: Workload, machine: Machine) -> Iterator[SlidingWindow]:
    """Yield a stage for each number of pixels at a time, if the workload suits this method."""
    formats = [workload.inputs[value].format for value in workload.head.arguments]
    only_maps = all(isinstance(step.primitive, Map) for step in workload.steps[1:])
    is_laid_out = formats[:1] == ["NHWC"] and "NHWC" not in formats[1:]
    if (slides := image_slides(workload)) and only_maps and is_laid_out:
        taps = slides[0].size * slides[1].size
        for pixels in _PIXELS:
            if (
                pixels <= bounds(workload.output.shape[-1])[1]
                and pixels * taps <= _MAX_UNROLLED_TAPS
            ):
                yield SlidingWindow(workload, machine, slides, pixels)


class SlidingWindow(Stage):
    """A stage that computes a few pixels of a line at a time, vectorised over the channels."""

    _has_open_lines = False

    def __init__(
        self, workload: Workload, machine: Machine, slides: tuple[Slide, Slide], pixels: int
    ) -> None:
        super().__init__(workload, machine, tile_rows=pixels)
        (self._down, self._across), self._pixels = slides, pixels
        self._image, *self._others = workload.head.arguments
        images, self._channels, *space = workload.shapes[self._image]
        self._height, self._width = [1, *space][-2:]
        self._out_height, self._out_width = [1, *workload.output.shape[2:]][-2:]
        self.rows, self._taps = images * self._out_height, self._down.size * self._across.size
        self._sum_dtype = accumulator_dtype(workload.head.dtype)
        if self._others:
            self.packed_operand = self._others[0]
            self.packed_bytes = (
                self._taps * self._channels * (8 if self._sum_dtype == "float64" else 4)
            )

    def at(self, workload: Workload) -> SlidingWindow:
        stage = SlidingWindow(
            workload,
            self.machine,
            image_slides(workload) or (self._down, self._across),
            self._pixels,
        )
        stage._has_open_lines = is_open(self._width)
        return stage

    def scratch_bytes(self, blocks: Schedule) -> int:
        pixels = self._width + is_open(self._width)
        return pixels * self._channels * self.workload.inputs[self._image].layout.itemsize

    def cycles(self, blocks: Knobs, rows: Quantity, columns: Quantity) -> Quantity:
        pixels, across = self._pixels, self._across
        span = len(
            {
                p * across.stride + t * across.dilation
                for p in range(pixels)
                for t in range(across.size)
            }
        )
        loads = (self._down.size * span + (self._taps if self._others else 0)) / pixels
        spills = max(pixels + across.size + 4 - self.machine.instructions.registers, 0)
        each = (
            max(self._taps, loads) / 2 + (loads + spills) / 8 + self.cycles_per_result * self.lanes
        )
        width: float = self._out_width
        if self._has_open_lines:  # Its blocks overlap, or do not fit.
            fits = width >= pixels + ceil_div(across.before, across.stride)
            width = width + (pixels - 1) / 2 if fits else width * _ALONE
        line = width * (self._channels / self.lanes * each + 8 / pixels)
        return rows * (line + self.moved_bytes / self.rows / L3_BYTES_PER_CYCLE / 2)

    def template(self) -> str:
        workload, head = self.workload, self.workload.head.primitive
        source_dtype = workload.dtypes[self._image]
        padding = padding_of(workload)
        if isinstance(head, Window):
            padding = literal(neutral_element(head.reducer, source_dtype), source_dtype)
        window = render_template(
            "window.c",
            channels=self._channels,
            height=self._height,
            width=self._width,
            out_height=self._out_height,
            out_width=self._out_width,
            taps_down=self._down.size,
            taps=self._taps,
            stride=self._down.stride,
            dilation=self._down.dilation,
            top=self._down.before,
            source_type=C_TYPES[source_dtype],
            sum_type=register_type(self._sum_dtype),
            has_weights=bool(self._others),
            weight_type=C_TYPES[workload.dtypes[self._others[0]]] if self._others else "",
            weights=f"(const Sum *)o->x{self._others[0]}" if self._others else "0",
            image=f"o->x{self._image}",
            padding=padding,
            is_open=is_open(self._width),
            line=text_of(self._open_line() if is_open(self._width) else self._line(), 2),
        )
        rows = [RowAxis(*each) for each in enumerate(workload.output.shape) if each[0] != 1]
        return stage_source(workload, epilogue(workload, rows, 1, self._sum_dtype), window)

    def _line(self) -> list[str]:
        """Return the loops over a line's blocks of pixels.

        Blocks that meet the padding alike share one.
        """
        lines, across = [], self._across

        def meets_image(start: int) -> list[list[bool]]:
            return [
                [
                    0 <= x * across.stride + t * across.dilation - across.before < self._width
                    for t in range(across.size)
                ]
                for x in range(start, min(start + self._pixels, self._out_width))
            ]

        for pattern, group in groupby(range(0, self._out_width, self._pixels), meets_image):
            starts = list(group)
            body = loop("j", 0, "CHANNELS", self._block(pattern), "VECTORISED")
            lines += block(
                f"for (long x = {starts[0]}; x <= {starts[-1]}; x += {self._pixels})", body
            )
        return lines

    def _open_line(self) -> list[str]:
        """Return the loop over a line of any width, with code for its first and its last block."""
        across, pixels = self._across, self._pixels
        span, blocks = (pixels - 1) * across.stride + across.reach, []
        cuts = {"start >= 0 && beyond <= 0": (0, 0)}
        if not is_open(across.before, across.after):
            cuts |= {"x == 0 && beyond <= 0": (across.before, 0)} if across.before else {}
            for beyond in range(across.after, 0, -1)[: min(across.stride, _MAX_ENDINGS)]:
                cuts[f"start >= 0 && beyond == {beyond}"] = 0, beyond
        for test, (before, beyond) in cuts.items():
            starts = range(0, pixels * across.stride, across.stride)
            taps = range(0, across.reach, across.dilation)
            pattern = [[before <= at + tap < span - beyond for tap in taps] for at in starts]
            body = loop("j", 0, "CHANNELS", self._block(pattern), "VECTORISED")
            blocks += block(f"if ({test})", [*body, f"next = x + {pixels};", "continue;"])
        alone = loop("j", 0, "CHANNELS", self._block([[None] * across.size]), "VECTORISED")
        return render_template(
            "open_line.c",
            pixels=pixels,
            taps=across.size,
            stride=across.stride,
            dilation=across.dilation,
            left=across.before,
            reach=across.reach,
            blocks=text_of(blocks, 2),
            alone=text_of(alone),
        ).splitlines()

    def _block(self, pattern: Sequence[Sequence[bool | None]]) -> list[str]:
        """Return the C for a block of pixels.

        `pattern` says which taps of each are inside the image, with None if only a run can tell.
        """
        head, across = self.workload.head.primitive, self._across
        start = neutral_element(head.reducer, self._sum_dtype) if isinstance(head, Window) else 0
        lines = [
            f"Sum sum{pixel} = {literal(start, self._sum_dtype)};" for pixel in range(len(pattern))
        ]
        for down in range(self._down.size):
            for tap in range(across.size):
                for pixel, is_inside in enumerate(pattern):
                    x = pixel * across.stride + tap * across.dilation - across.before
                    element = (
                        f"(Sum)lines[{down}][({linear([('x', across.stride)], x)}) * CHANNELS + j]"
                    )
                    if is_inside[tap] is None:
                        element = f"(Sum)taps[{down}][{tap}][j]"
                    elif not is_inside[tap]:
                        if not self._others[1:]:
                            continue
                        element = "(Sum)padding"
                    if isinstance(head, Window):
                        total = reduce_expression(head.reducer, f"sum{pixel}", "value")
                        lines.append(f"{{ const Sum value = {element}; sum{pixel} = {total}; }}")
                    else:
                        weight = f"weights[{down * across.size + tap} * CHANNELS + j]"
                        lines.append(f"sum{pixel} += {element} * {weight};")
        return lines + [
            f"finish(o, row * OUT_WIDTH + x + {p}, j, sum{p});" for p in range(len(pattern))
        ]
