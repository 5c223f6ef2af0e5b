"""Lowers convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod

import numpy as np
from ml_dtypes import finfo

from aoe.frontend.importer.operators.normalization import lp_norm, per_channel
from aoe.frontend.importer.registry import lowers
from aoe.kernels.errors import ShapeError
from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.formats import Array, is_float
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.primitives import Slide
from aoe.kernels.ir.sizes import is_open, largest, smallest, surely_at_most

_AUTO_PADS = ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _slides(
    x: Expr,
    sizes: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    auto_pad: str,
) -> list[Slide]:
    """Return the window's size, stride, dilation and padding along each spatial axis."""
    rank = x.rank - 2
    pads = pads if pads and auto_pad in ("", "NOTSET") else [0] * 2 * rank
    columns = (sizes, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])
    if rank < 1 or any(len(column) != rank for column in columns):
        raise ShapeError(f"its window, strides, dilations or pads do not suit {list(x.shape)}")
    if min(*columns[0], *columns[1], *columns[2]) < 1:
        raise ShapeError("window sizes, strides and dilations must be positive")
    if auto_pad not in _AUTO_PADS:
        raise ShapeError(f"auto_pad is {auto_pad!r}, not one of {', '.join(_AUTO_PADS[1:])}")
    slides = [Slide(*row) for row in zip(*columns, strict=True)]
    if not auto_pad.startswith("SAME"):
        return slides
    return [
        _padded_by(s, largest((ceil_div(n, s.stride) - 1) * s.stride + s.reach - n, 0), auto_pad)
        for s, n in zip(slides, x.shape[2:], strict=True)
    ]


def _padded_by(slide: Slide, total: int, auto_pad: str) -> Slide:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return replace(slide, before=before, after=total - before)


def conv_slides(
    x: Expr,
    weights: Expr,
    kernel_shape: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    auto_pad: str,
) -> list[Slide]:
    """Return a convolution's window along each spatial axis, checked against its weights."""
    if kernel_shape and tuple(kernel_shape) != weights.shape[2:]:
        raise ShapeError(f"kernel_shape {kernel_shape} does not suit weights {list(weights.shape)}")
    return _slides(x, weights.shape[2:], strides, dilations, pads, auto_pad)


@lowers("Conv")
def conv(
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    *,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Expr:
    slides = conv_slides(x, weights, kernel_shape, strides, dilations, pads, auto_pad)
    result = x.conv(weights, slides, group)
    return result if bias is None else result + per_channel(bias, result)


@lowers("ConvTranspose")
def conv_transpose(
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    *,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Expr:
    """Lower ConvTranspose to a convolution, by the mirrored weights, of the zero-stuffed input."""
    slides = conv_slides(x, weights, kernel_shape, strides, dilations, pads, auto_pad)
    extras = output_padding or [0] * len(slides)
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = [n * s.stride for n, s in zip(x.shape[2:], slides, strict=True)]
    if output_shape:
        rows = zip(slides, x.shape[2:], extras, output_shape[-len(slides) :], strict=True)
        slides = [
            _cropped_by(s, (n - 1) * s.stride + s.reach + extra - wanted, auto_pad)
            for s, n, extra, wanted in rows
        ]
    before, after = [0, 0], [0, 0]
    for axis, (s, extra) in enumerate(zip(slides, extras, strict=True)):
        x = _zero_stuffed(x, axis + 2, s.stride)
        before.append(s.reach - 1 - s.before)
        after.append(s.reach - s.stride - s.after + extra)
    x = x.pad([min(amount, 0) for amount in before], [min(amount, 0) for amount in after])
    inputs, outputs, *window = weights.shape
    swapped = weights.reshape([group, -1, outputs, prod(window)]).transpose([0, 2, 1, 3])
    mirrored = swapped.slice({3: range(prod(window))[::-1]})
    return conv(
        x,
        mirrored.reshape([group * outputs, inputs // group, *window]),
        bias,
        dilations=dilations,
        pads=[max(amount, 0) for amount in before[2:] + after[2:]],
        group=group,
    )


def _cropped_by(slide: Slide, excess: int, auto_pad: str) -> Slide:
    """Return the slide with pads that crop `excess` from the result.

    A result that is too short grows at its end.
    """
    if excess < 0:
        return replace(slide, before=0, after=excess)
    return _padded_by(slide, excess, auto_pad)


def _zero_stuffed(x: Expr, axis: int, stride: int) -> Expr:
    """Follow each element along `axis` with `stride - 1` zeros."""
    if stride == 1:
        return x
    rows = x.reshape([prod(x.shape[: axis + 1]), 1, prod(x.shape[axis + 1 :])]).pad(
        [0, 0, 0], [0, stride - 1, 0]
    )
    return rows.reshape([*x.shape[:axis], x.shape[axis] * stride, *x.shape[axis + 1 :]])


def _rounded_up(slide: Slide, extent: int) -> Slide:
    """Pad for `ceil_mode`'s last, partial window, unless that would start past the input."""
    if is_open(extent):
        # This much gives the same count of windows, whatever the extent.
        enough = smallest(slide.after + slide.stride - 1, slide.reach - 1)
        return replace(slide, after=largest(slide.after, enough))
    span = extent + slide.before
    last = ceil_div(span + slide.after - slide.reach, slide.stride) * slide.stride
    if last >= span:
        return slide
    return replace(slide, after=last + slide.reach - span)


def _pool(x: Expr, reducer: str, slides: Sequence[Slide], ceil_mode: int) -> Expr:
    if ceil_mode:
        slides = list(map(_rounded_up, slides, x.shape[2:]))
    return x.window(reducer, [Slide(), Slide(), *slides])


@lowers("MaxPool", ignoring=("storage_order",))
def max_pool(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Expr:
    slides = _slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    maxima = _pool(x, "max", slides, ceil_mode)
    if is_float(x.dtype) and any(map(_may_miss, slides, x.shape[2:])):
        # The maximum of nothing is the lowest finite number, as in ONNX Runtime.
        return maxima.map("max", float(finfo(x.dtype).min))
    return maxima


def _may_miss(slide: Slide, extent: int) -> bool:
    """Return whether all the taps of some window may lie in the padding."""
    steps_over = slide.size > 1 and slide.dilation > 1 and slide.before != 0
    has_wide_pads = any(surely_at_most(slide.reach, pad) for pad in (slide.before, slide.after))
    return has_wide_pads or (steps_over and not surely_at_most(slide.dilation, extent))


@lowers("LpPool")
def lp_pool(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    p: int = 2,
) -> Expr:
    slides = _slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    return lp_norm(x, p, lambda powers: _pool(powers, "sum", slides, ceil_mode)).cast(x.dtype)


@lowers("GlobalLpPool")
def global_lp_pool(x: Expr, *, p: int = 2) -> Expr:
    return lp_norm(x, p, lambda powers: powers.reduce("sum", range(2, x.rank))).cast(x.dtype)


@lowers("AveragePool")
def average_pool(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Expr:
    slides = _slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    sums = _pool(x, "sum", slides, ceil_mode)
    if is_open(*x.shape[2:]):
        return _open_average(x, sums, slides, ceil_mode, with_pads=bool(count_include_pad))
    counts = [
        _Counts(slide, extent, positions, bool(count_include_pad))
        for slide, extent, positions in zip(slides, x.shape[2:], sums.shape[2:], strict=True)
    ]
    shape = tuple(1 if each.is_uniform else each.positions for each in counts)
    return sums * x.deferred(
        shape, lambda: 1 / reduce(np.multiply.outer, map(_Counts.first, counts, shape))
    )


def _open_average(
    x: Expr, sums: Expr, slides: Sequence[Slide], ceil_mode: int, *, with_pads: bool
) -> Expr:
    """Divide sums over open axes by their counts, which are the same windows' sums of ones."""
    area, scale = 1, None
    for axis, (slide, extent) in enumerate(zip(slides, x.shape[2:], strict=True), 2):
        whole = _rounded_up(slide, extent) if ceil_mode else slide
        if with_pads:
            extent += slide.before + slide.after
            whole = replace(whole, before=0, after=whole.after - slide.after)
        if whole.before == whole.after == 0:
            area *= slide.size
        else:
            counts = x.constant([1]).broadcast([extent]).window("sum", [whole]).map("max", 1)
            share = counts.map("reciprocal").along(axis, x.rank)
            scale = share if scale is None else scale * share
    return sums * (1 / area if scale is None else scale * (1 / area))


@dataclass(frozen=True, slots=True)
class _Counts:
    """The number of elements that an average's window covers, at each position along one axis."""

    slide: Slide
    extent: int
    positions: int
    with_pads: bool

    @property
    def counted(self) -> range:
        """The range of elements that count towards the divisor, with 0 at the padding's start."""
        if self.with_pads:
            return range(self.slide.before + self.extent + self.slide.after)
        return range(self.slide.before, self.slide.before + self.extent)

    @property
    def is_uniform(self) -> bool:
        last = (self.positions - 1) * self.slide.stride + self.slide.reach - 1
        return 0 in self.counted and last in self.counted

    def first(self, positions: int) -> Array:
        """Return the counts at the window's first `positions` positions."""
        slide = self.slide
        places = (
            np.arange(positions)[:, None] * slide.stride + np.arange(slide.size) * slide.dilation
        )
        inside = (places >= self.counted.start) & (places < self.counted.stop)
        return np.asarray(inside.sum(axis=1).clip(min=1))
