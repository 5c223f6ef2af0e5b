"""Lowers resizing by nearest neighbours, or linear or cubic interpolation, one axis at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add
from typing import TypeVar

import numpy as np

from aoe.frontend.importer.registry import extents, lowers, numbers
from aoe.kernels.errors import OpenSizeError, ShapeError, UnsupportedError
from aoe.kernels.ir.formats import Array, is_float
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.size_arithmetic import Ratio, is_less
from aoe.kernels.ir.sizes import is_open, largest, nominal, surely_less


@dataclass(frozen=True, slots=True)
class _Stretch:
    """The old size, new size and scale of one axis."""

    old: int
    new: int
    scale: float | None
    """None if it is the ratio of two open sizes."""


_Positions = TypeVar("_Positions", Array, Expr)

_MODES = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")
_REPEATING = {
    ("asymmetric", "floor"),
    *product(("half_pixel", "pytorch_half_pixel"), ("round_prefer_floor", "round_prefer_ceil")),
}
"""The modes and roundings in which a whole scale just repeats each element."""
_HALF = np.float64(0.5 + 1e-6)
"""Slightly more than a half, so that an inexact scale does not break a tie."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - _HALF),
    "round_prefer_ceil": lambda position: np.floor(position + _HALF),
}


@lowers("Resize", since=11, ignoring=("extrapolation_value",))
def resize(
    x: Expr,
    roi: Expr | None = None,
    scales: Expr | Sequence[float] | None = None,
    sizes: Expr | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    axes: Sequence[int] = (),
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Expr:
    if (
        coordinate_transformation_mode not in _MODES
        or antialias
        or keep_aspect_ratio_policy != "stretch"
    ):
        raise UnsupportedError("its way of sampling is not supported")
    is_nearest = mode == "nearest" and nearest_mode in _ROUNDINGS
    if not is_nearest and not (mode in ("linear", "cubic") and is_float(x.dtype)):
        raise UnsupportedError(f"{mode!r} resizing of {x.dtype} is not supported")
    chosen = [x.axis(axis) for axis in axes or range(x.rank)]
    stretches = _stretches([x.shape[axis] for axis in chosen], numbers(scales), extents(sizes))
    steps = list(zip(chosen, stretches, strict=True))
    if is_open(*x.shape, *extents(sizes)) and all(
        nominal(s.new) >= nominal(s.old) for s in stretches
    ):
        steps.reverse()  # The last axis is the dearest to gather along, so it gets the least data.
    for axis, stretch in steps:
        if stretch.scale == 1:
            continue
        if mode == "cubic":
            sources = _computed_coordinates(x, stretch, coordinate_transformation_mode)
            x = _cubic(x, axis, sources, cubic_coeff_a, excludes_outside=bool(exclude_outside))
        else:
            rounding = nearest_mode if is_nearest else None
            x = _resize_axis(x, axis, stretch, coordinate_transformation_mode, rounding)
    return x


@lowers("Upsample", "Resize")
def upsample(x: Expr, scales: Expr | Sequence[float], *, mode: str = "nearest") -> Expr:
    if min(numbers(scales), default=1) < 1:
        raise UnsupportedError("before opset 11, shrinking is not well defined")
    return resize(
        x,
        scales=scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def _stretches(olds: list[int], scales: list[float], sizes: list[int]) -> list[_Stretch]:
    has_empty = any(surely_less(n, 1) for n in sizes) if sizes else min(scales, default=1) <= 0
    if len(sizes or scales) != len(olds) or has_empty:
        raise ShapeError(f"it needs one positive size or scale for each of {len(olds)} axes")
    if sizes:
        return [_Stretch(a, b, _scale_between(a, b)) for a, b in zip(olds, sizes, strict=True)]
    return [_Stretch(n, _scaled(n, s), s) for n, s in zip(olds, scales, strict=True)]


def _scale_between(old: int, new: int) -> float | None:
    if not is_open(old, new):
        return new / old
    return nominal(new) / nominal(old) if new * nominal(old) == old * nominal(new) else None


def _scaled(old: int, scale: float) -> int:
    if not is_open(old):
        return int(old * np.float32(scale))  # In the type of the scales: 10 * 0.7 must give 7.
    if not (ratio := Ratio(*float(scale).as_integer_ratio())).is_exact:
        raise OpenSizeError(f"float32 rounds the product of an open size and {scale:g}")
    return old * ratio.numerator // ratio.denominator


def _coordinates(
    places: _Positions, stretch: _Stretch, scale: _Positions | float, mode: str
) -> _Positions:
    """Return where in the input each place of the result lies, in float32 as in ONNX Runtime."""
    sources: _Positions
    if mode == "asymmetric":
        sources = places / scale
    elif mode == "align_corners":
        sources = places * (stretch.old - 1) / largest(stretch.new - 1, 1)
    else:
        sources = (places + 0.5) / scale - 0.5
    if mode == "pytorch_half_pixel":
        sources = sources * is_less(1, stretch.new)  # A lone result is the first element.
    return sources


def _computed_coordinates(x: Expr, stretch: _Stretch, mode: str) -> Expr:
    """Return the coordinates as a tensor, which is constant unless a size is open."""
    x.graph.assume_at_most(1, stretch.old)
    x.graph.assume_at_most(1, stretch.new)
    places = x.counting(stretch.new, "float32")
    scale = stretch.scale or places.constant(stretch.new) / stretch.old
    return _coordinates(places, stretch, scale, mode)


def _cubic(x: Expr, axis: int, sources: Expr, a: float, *, excludes_outside: bool) -> Expr:
    """Weigh the four neighbours of each source by Keys's kernel, whose parameter is `a`."""
    floor, terms, weights = sources.map("floor"), [], []
    for offset in (-1, 0, 1, 2):
        position = floor + offset
        inside, d = position.clip(0, x.shape[axis] - 1), (sources - position).map("abs")
        if offset in (0, 1):
            weight = (d * (a + 2) - (a + 3)) * d * d + 1
        else:
            weight = (((d - 5) * d + 8) * d - 4) * a
        weights.append(
            weight.where(inside.map("equal", position), 0) if excludes_outside else weight
        )
        terms.append(x.gather(inside.cast("int64"), axis))
    if excludes_outside:
        total = reduce(add, weights)
        weights = [weight / total for weight in weights]
    pairs = zip(terms, weights, strict=True)
    return reduce(add, (term * w.cast(x.dtype).along(axis, x.rank) for term, w in pairs))


def _resize_axis(x: Expr, axis: int, stretch: _Stretch, mode: str, rounding: str | None) -> Expr:
    """Resize by the nearest neighbour under this rounding, or with None linearly."""
    if is_open(stretch.old, stretch.new) or stretch.scale is None:
        return _resize_open_axis(x, axis, stretch, mode, rounding)
    scale = stretch.scale

    def sources() -> Array:
        places = np.arange(stretch.new, dtype="float32")
        return _coordinates(places, stretch, scale, mode).clip(0, stretch.old - 1)

    def neighbours(direction: Callable[[Array], Array]) -> Expr:
        return x.gather(x.deferred((stretch.new,), lambda: direction(sources()), "int64"), axis)

    if rounding is not None:
        return neighbours(_ROUNDINGS[rounding])
    low, high = neighbours(np.floor), neighbours(np.ceil)
    fraction = x.deferred((stretch.new,), lambda: sources() % 1)
    return low + (high - low) * fraction.along(axis, x.rank)


def _resize_open_axis(
    x: Expr, axis: int, stretch: _Stretch, mode: str, rounding: str | None
) -> Expr:
    """Do the same with positions that each run computes."""
    sources = _computed_coordinates(x, stretch, mode).clip(0, stretch.old - 1)
    if stretch.scale and stretch.scale % 1 == 0 and (mode, rounding) in _REPEATING:
        return x.gather(x.counting(stretch.new) / int(stretch.scale), axis)

    def neighbours(positions: Expr, direction: str) -> Expr:
        return x.gather(positions.map(direction).cast("int64"), axis)

    if rounding == "round_prefer_floor":
        return neighbours(sources.cast("float64") - float(_HALF), "ceil")
    if rounding == "round_prefer_ceil":
        return neighbours(sources.cast("float64") + float(_HALF), "floor")
    if rounding is not None:
        return neighbours(sources, rounding)
    low, high = neighbours(sources, "floor"), neighbours(sources, "ceil")
    return low + (high - low) * (sources - sources.map("floor")).cast(x.dtype).along(axis, x.rank)
