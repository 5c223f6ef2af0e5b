"""The operations that targets implement.

A primitive is a frozen value that knows its result's shape, its meaning in plain numpy (the
reference that tile programs are checked against), and which inputs a part of its result needs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product, zip_longest
from math import prod
from typing import Any

import numpy as np

from aoe.kernels.errors import ShapeError
from aoe.kernels.ir import elementwise
from aoe.kernels.ir.block_weights import block_weights
from aoe.kernels.ir.counting import ceil_div, round_up
from aoe.kernels.ir.formats import (
    BFLOAT16,
    HALF_TYPES,
    Array,
    Box,
    Shape,
    extents_of,
    slices_of,
    whole,
)
from aoe.kernels.ir.sizes import is_open, may_be_equal, surely_less
from aoe.kernels.ir.stored_names import stored_name


class Primitive(ABC):
    """An operation that targets implement. A new one is also listed in `stored_names`."""

    @abstractmethod
    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        """Return the result's shape. Raises `ShapeError` if the operands do not suit."""

    @abstractmethod
    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        """Compute the result in numpy."""

    @abstractmethod
    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        """Return the primitive that computes just `box` of the result, and the boxes it reads."""

    @property
    def is_open(self) -> bool:
        """Whether it holds an open size, and so has no constant result."""
        return False

    def widen(self, box: Box, shape: Shape) -> Box:
        """Return the smallest box around `box` that `restrict` accepts."""
        return box

    def multiply_adds(self, shapes: Sequence[Shape]) -> int:
        return 0

    def terms(self, shapes: Sequence[Shape]) -> int:
        """Return the terms of its sums or maxima, if it reads an element more than once."""
        return self.multiply_adds(shapes)

    def elements_needed(self, operand: int, shapes: Sequence[Shape]) -> int:
        """Return how many of an operand's elements any implementation must read."""
        return prod(shapes[operand])


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    """Return the shape to which all of these broadcast. An open size never stretches."""
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 or any(surely_less(n, 0) for n in sizes) for sizes in axes):
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ShapeError(f"shapes {listed} do not broadcast")
    return tuple(sizes.pop() if sizes else 1 for sizes in reversed(axes))


def can_broadcast(shapes: Sequence[Shape]) -> bool:
    """Return whether there is one shape to which all of these broadcast."""
    axes = zip_longest(*map(reversed, shapes), fillvalue=1)
    return all(len({1, *sizes}) <= 2 for sizes in axes)


def _broadcast_box(box: Box, shape: Shape) -> Box:
    trailing = box[len(box) - len(shape) :]
    return tuple((0, 1) if size == 1 else span for span, size in zip(trailing, shape, strict=True))


def _replace_at(items: Sequence[Any], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])


@dataclass(frozen=True, slots=True)
class Slide:
    """How a window moves along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        """The extent that one window spans, dilation included."""
        return (self.size - 1) * self.dilation + 1

    def positions(self, extent: int) -> int:
        """Return how many places the window takes along an axis of this extent."""
        amounts = self.size - 1, self.stride - 1, self.dilation - 1, self.before, self.after
        if any(surely_less(amount, 0) for amount in amounts):
            raise ShapeError(
                "window sizes, strides and dilations must be positive, pads at least 0"
            )
        padded = extent + self.before + self.after
        if surely_less(padded, self.reach):
            raise ShapeError(f"a window of {self.reach} does not fit an axis of {padded}")
        return (padded - self.reach) // self.stride + 1

    def restrict(self, span: tuple[int, int], extent: int) -> tuple[Slide, tuple[int, int]]:
        """Return the slide that gives just `span` of the result, and the span that it reads."""
        low = span[0] * self.stride - self.before
        high = (span[1] - 1) * self.stride - self.before + self.reach
        start, stop = (min(max(edge, 0), extent) for edge in (low, high))
        before = min(max(-low, 0), high - low)
        after = high - low - before - (stop - start)
        return replace(self, before=before, after=after), (start, stop)

    def touched(self, extent: int) -> int:
        """Return how many of an axis's elements some window reads."""
        starts = np.arange(self.positions(extent))[:, None] * self.stride - self.before
        read = (starts + np.arange(self.size) * self.dilation).ravel()
        return int(np.count_nonzero(np.bincount(read[(read >= 0) & (read < extent)])))


def _taps(x: Array, slides: Sequence[Slide], fill: float) -> Iterator[Array]:
    """Yield, for each place in the window, the elements that it meets as the window slides."""
    counts = [slide.positions(extent) for slide, extent in zip(slides, x.shape, strict=True)]
    inner = [(s.before, s.before + extent) for s, extent in zip(slides, x.shape, strict=True)]
    shape = [stop + slide.after for (_, stop), slide in zip(inner, slides, strict=True)]
    padded = np.full(shape, fill, x.dtype)
    padded[slices_of(tuple(inner))] = x
    for tap in product(*(range(slide.size) for slide in slides)):
        yield padded[
            tuple(
                slice(t * s.dilation, t * s.dilation + (count - 1) * s.stride + 1, s.stride)
                for t, s, count in zip(tap, slides, counts, strict=True)
            )
        ]


def _restrict_slides(
    slides: Sequence[Slide], box: Box, shape: Shape
) -> tuple[tuple[Slide, ...], Box]:
    pairs = [s.restrict(span, size) for s, span, size in zip(slides, box, shape, strict=True)]
    return tuple(slide for slide, _ in pairs), tuple(span for _, span in pairs)


def accumulator_dtype(dtype: str) -> str:
    return "float32" if dtype in HALF_TYPES else dtype


def _factors(arrays: Sequence[Array], dtype: str) -> list[Array]:
    """Widen the operands. Sums of products of bytes are exact in float64, which is far faster."""
    is_of_bytes = all(array.itemsize == 1 for array in arrays)
    return [
        array.astype("float64" if is_of_bytes else accumulator_dtype(dtype)) for array in arrays
    ]


@dataclass(frozen=True, slots=True)
class Conv(Primitive):
    """A convolution of input [N, C, *space] and weights [O, I, *window], giving [N, O, *space].

    Output channel `o` reads the I input channels of group `o // group_outputs`. The last group may
    be short. `packed` says how many true groups each group holds as a block-diagonal weight. The
    input is padded with zeros, or with a third operand of one element.
    """

    slides: tuple[Slide, ...]
    group_outputs: int
    packed: int = 1

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        x, w, *padding = shapes
        if [prod(shape) for shape in padding] not in ([], [1]):
            raise ShapeError("a convolution is padded with one value")
        if not len(x) == len(w) == len(self.slides) + 2:
            raise ShapeError(f"input {list(x)} and weights {list(w)} differ in rank")
        groups = ceil_div(w[0], self.group_outputs)
        if x[1] * self.group_outputs != w[0] * w[1] or w[2:] != tuple(s.size for s in self.slides):
            raise ShapeError(
                f"weights {list(w)} in {groups} group(s) do not suit an input of {x[1]} channels"
            )
        return (x[0], w[0], *(s.positions(n) for s, n in zip(self.slides, x[2:], strict=True)))

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        x, w, *padding = _factors(arrays, dtype)
        fill = padding[0].item() if padding else 0
        batch, outputs, *space = self.result_shape([x.shape, w.shape])
        columns = np.stack(list(_taps(x, (Slide(), Slide(), *self.slides), fill)), axis=2)
        parts = []
        for group, first in enumerate(range(0, outputs, self.group_outputs)):
            inputs = columns[:, group * w.shape[1] : (group + 1) * w.shape[1]]
            weights = w[first : first + self.group_outputs, : inputs.shape[1]]
            parts.append(weights.reshape(len(weights), -1) @ inputs.reshape(batch, -1, prod(space)))
        return np.concatenate(parts, axis=1).reshape(batch, outputs, *space).astype(dtype)

    def widen(self, box: Box, shape: Shape) -> Box:
        if self.group_outputs >= shape[1]:
            return box
        start, stop = box[1]
        stop = min(round_up(stop, self.group_outputs), shape[1])
        return _replace_at(box, 1, (start - start % self.group_outputs, stop))

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        x, w, *padding = shapes
        slides, spans = _restrict_slides(self.slides, box[2:], x[2:])
        first, last = box[1][0] // self.group_outputs, ceil_div(box[1][1], self.group_outputs)
        channels = (first * w[1], min(last * w[1], x[1]))
        width = self.group_outputs if self.group_outputs < w[0] else box[1][1] - box[1][0]
        boxes = [(box[0], channels, *spans), (box[1], *((0, size) for size in w[1:]))]
        return replace(self, slides=slides, group_outputs=width), [*boxes, *map(whole, padding)]

    def multiply_adds(self, shapes: Sequence[Shape]) -> int:
        return prod(self.result_shape(shapes)) * prod(shapes[1][1:]) // self.packed

    def elements_needed(self, operand: int, shapes: Sequence[Shape]) -> int:
        x, w, *_ = shapes
        if operand:
            return prod(w) // self.packed if operand == 1 else 1
        return x[0] * x[1] * prod(s.touched(n) for s, n in zip(self.slides, x[2:], strict=True))


@dataclass(frozen=True, slots=True)
class MatMul(Primitive):
    """A matrix product of operands of equal rank; their leading axes broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False

    def depth(self, shapes: Sequence[Shape]) -> int:
        """Return the extent of the axis that is summed over, which is a GEMM's K."""
        return shapes[0][-2 if self.transpose_a else -1]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        a, b = shapes
        if (
            len(a) != len(b)
            or len(a) < 2
            or self.depth(shapes) != b[-1 if self.transpose_b else -2]
        ):
            raise ShapeError(f"matrices {list(a)} and {list(b)} cannot be multiplied")
        batch = broadcast_shapes([a[:-2], b[:-2]])
        return (*batch, a[-1 if self.transpose_a else -2], b[-2 if self.transpose_b else -1])

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        a, b = _factors(arrays, dtype)
        a = a.swapaxes(-1, -2) if self.transpose_a else a
        b = b.swapaxes(-1, -2) if self.transpose_b else b
        return np.asarray(a @ b, dtype)

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        depth = (0, self.depth(shapes))
        a = (depth, box[-2]) if self.transpose_a else (box[-2], depth)
        b = (box[-1], depth) if self.transpose_b else (depth, box[-1])
        batches = [_broadcast_box(box[:-2], shape[:-2]) for shape in shapes]
        return self, [batches[0] + a, batches[1] + b]

    def multiply_adds(self, shapes: Sequence[Shape]) -> int:
        return prod(self.result_shape(shapes)) * self.depth(shapes)


def _as_bfloat16(array: Array) -> Array:
    return array.astype(BFLOAT16).astype(np.float32)


@dataclass(frozen=True, slots=True)
class Bfloat16Conv(Conv):
    """A convolution whose operands are rounded to bfloat16, though they are stored wider."""

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        return Conv.evaluate(self, list(map(_as_bfloat16, arrays)), dtype)


@dataclass(frozen=True, slots=True)
class Bfloat16MatMul(MatMul):
    """A matmul whose operands are rounded to bfloat16."""

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        return MatMul.evaluate(self, list(map(_as_bfloat16, arrays)), dtype)


@dataclass(frozen=True, slots=True)
class SevenBitMatMul(MatMul):
    """A matmul of bytes whose weights lie from -64 to 64, so that two products fit 16 bits."""


@dataclass(frozen=True, slots=True)
class NarrowMatMul(MatMul):
    """A matmul whose weights, though they are float32, all fit a 16-bit type exactly."""

    fits: str = BFLOAT16


@dataclass(frozen=True, slots=True)
class ExactConv(Conv):
    """A convolution that must be a plain sum, as a later step magnifies a shortcut's error."""


@dataclass(frozen=True, slots=True)
class ExactMatMul(MatMul):
    """A matmul that must be a plain sum."""


BLOCK_COLUMNS = 16


@dataclass(frozen=True, slots=True)
class BlockMatMul(MatMul):
    """A matmul by weights of a few bits, each block of which has a scale and a zero point.

    After A come the codes, [groups, blocks, words, 16] of uint32, with 16 columns to a group and
    a word's first code in its lowest bits. The scales and any zero points are [groups, blocks, 16].
    """

    bits: int = 4
    columns: int = BLOCK_COLUMNS

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        a, (groups, blocks, words, width), *parameters = shapes
        if (
            self.bits not in (2, 4, 8)
            or self.transpose_b
            or (groups, width) != (ceil_div(self.columns, BLOCK_COLUMNS), BLOCK_COLUMNS)
            or words * 32 // self.bits % BLOCK_COLUMNS
            or blocks != ceil_div(self.depth(shapes), words * 32 // self.bits)
            or len(parameters) not in (1, 2)
            or any(shape != (groups, blocks, width) for shape in parameters)
        ):
            raise ShapeError(f"blocks {list(shapes[1])} do not suit a matrix {list(a)}")
        return (*a[:-2], a[-1 if self.transpose_a else -2], self.columns)

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        a, codes, scales, *zeros = arrays
        packed = np.ascontiguousarray(np.moveaxis(codes, -1, 1)).view("uint8")
        scale, *zero = (np.moveaxis(x, -1, 1).astype("float32") for x in (scales, *zeros))
        packed, depth = packed.reshape(-1, *packed.shape[2:]), self.depth([a.shape])
        weights = block_weights(packed, scale, zero[0] if zero else None, self.bits, depth)
        return MatMul.evaluate(self, [a, weights[:, : self.columns]], dtype)

    def widen(self, box: Box, shape: Shape) -> Box:
        start, stop = box[-1]
        return (*box[:-1], (start - start % BLOCK_COLUMNS, stop))

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        depth, (start, stop) = (0, self.depth(shapes)), box[-1]
        a = (depth, box[-2]) if self.transpose_a else (box[-2], depth)
        groups = (start // BLOCK_COLUMNS, ceil_div(stop, BLOCK_COLUMNS))
        weights = [(groups, *whole(shape[1:])) for shape in shapes[1:]]
        return replace(self, columns=stop - start), [box[:-2] + a, *weights]


@dataclass(frozen=True, slots=True)
class Map(Primitive):
    """Applies one of `elementwise.FUNCTIONS`, with broadcasting."""

    function: str

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return broadcast_shapes(shapes)

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        return elementwise.apply(self.function, arrays, dtype)

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        return self, [_broadcast_box(box, shape) for shape in shapes]


@dataclass(frozen=True, slots=True)
class Reduce(Primitive):
    """Applies one of `elementwise.REDUCERS` over `axes`, which stay, with size 1."""

    reducer: str
    axes: tuple[int, ...]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shapes[0]))

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        reducer = elementwise.REDUCERS[self.reducer]
        with np.errstate(all="ignore"):
            wide = arrays[0].astype(accumulator_dtype(dtype), copy=False)
            if not wide.size:  # An open size is 0 in this run.
                neutral = elementwise.neutral_element(self.reducer, dtype)
                return np.full(self.result_shape([wide.shape]), neutral, dtype)
            return np.asarray(reducer.reduce(wide, axis=self.axes, keepdims=True), dtype)

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        spans = ((0, n) if axis in self.axes else box[axis] for axis, n in enumerate(shapes[0]))
        return self, [tuple(spans)]


@dataclass(frozen=True, slots=True)
class Window(Primitive):
    """Pooling: a reducer over a window that slides along every axis. Padding is neutral."""

    reducer: str
    slides: tuple[Slide, ...]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        if len(shapes[0]) != len(self.slides):
            raise ShapeError(f"the window does not have the rank of input {list(shapes[0])}")
        return tuple(s.positions(n) for s, n in zip(self.slides, shapes[0], strict=True))

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        x = arrays[0].astype(accumulator_dtype(dtype))
        taps = _taps(x, self.slides, elementwise.neutral_element(self.reducer, dtype))
        result = next(taps).copy()
        for tap in taps:
            elementwise.REDUCERS[self.reducer](result, tap, out=result)
        return result.astype(dtype)

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        slides, spans = _restrict_slides(self.slides, box, shapes[0])
        return Window(self.reducer, slides), [spans]

    def terms(self, shapes: Sequence[Shape]) -> int:
        return prod(self.result_shape(shapes)) * prod(slide.size for slide in self.slides)

    def elements_needed(self, operand: int, shapes: Sequence[Shape]) -> int:
        return prod(s.touched(n) for s, n in zip(self.slides, shapes[0], strict=True))


@dataclass(frozen=True, slots=True)
class Gather(Primitive):
    """Picks positions of `axis` by a vector of indices; negative ones count from the end."""

    axis: int

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return _replace_at(shapes[0], self.axis, shapes[1][0])

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        check_indices(arrays[1], arrays[0].shape[self.axis])
        return np.take(arrays[0], arrays[1], axis=self.axis).astype(dtype, copy=False)

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        return self, [_replace_at(box, self.axis, (0, shapes[0][self.axis])), (box[self.axis],)]

    def elements_needed(self, operand: int, shapes: Sequence[Shape]) -> int:
        # All the indices could be the same one.
        return prod(shapes[operand]) // (shapes[0][self.axis] if operand == 0 else 1)


def check_indices(indices: Array, extent: int) -> None:
    """Raise `ShapeError` if an index is outside an axis of this extent."""
    outside = indices[(indices < -extent) | (indices >= extent)]
    if outside.size:
        raise ShapeError(f"index {outside[0]} is outside an axis of {extent} entries")


@dataclass(frozen=True, slots=True)
class Iota(Primitive):
    """The vector `start`, `start + 1` and so on. It has no operands, and turns sizes into data."""

    start: int
    count: int

    @property
    def is_open(self) -> bool:
        return is_open(self.start, self.count)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return (self.count,)

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        return np.arange(self.start, self.start + self.count).astype(dtype)

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        return Iota(self.start + box[0][0], *extents_of(box)), []


class Move(Primitive):
    """A primitive that rearranges elements and computes nothing."""


@dataclass(frozen=True, slots=True)
class Reshape(Move):
    """A view: the same row-major elements under another shape. It never runs in a kernel."""

    shape: Shape

    @property
    def is_open(self) -> bool:
        return is_open(*self.shape)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        # Open counts of different forms are equal by one of the model's conditions.
        if not may_be_equal(prod(shapes[0]), prod(self.shape)) or any(
            surely_less(n, 0) for n in self.shape
        ):
            raise ShapeError(f"{list(shapes[0])} cannot be reshaped to {list(self.shape)}")
        return self.shape

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        return arrays[0].reshape(self.shape)

    def widen(self, box: Box, shape: Shape) -> Box:
        return tuple((0, size) for size in shape)

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        return self, [tuple((0, size) for size in shapes[0])]


@dataclass(frozen=True, slots=True)
class Transpose(Move):
    permutation: tuple[int, ...]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        if sorted(self.permutation) != list(range(len(shapes[0]))):
            raise ShapeError(f"{list(self.permutation)} does not permute {list(shapes[0])}")
        return tuple(shapes[0][axis] for axis in self.permutation)

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        return arrays[0].transpose(self.permutation)

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        return self, [tuple(box[self.permutation.index(axis)] for axis in range(len(box)))]


@dataclass(frozen=True, slots=True)
class Slice(Move):
    """A strided slice, whose position i is `start + i * step`. A step of 0 broadcasts."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: Shape

    @property
    def is_open(self) -> bool:
        return is_open(*self.starts, *self.shape)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return self.shape

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        axes = zip(self.starts, self.steps, self.shape, strict=True)
        return np.asarray(arrays[0][np.ix_(*(at + np.arange(n) * step for at, step, n in axes))])

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        starts, spans = [], []
        for start, step, (low, high) in zip(self.starts, self.steps, box, strict=True):
            first, last = start + low * step, start + (high - 1) * step
            spans.append((min(first, last), max(first, last) + 1))
            starts.append(first - min(first, last))
        return Slice(tuple(starts), self.steps, extents_of(box)), [tuple(spans)]

    def elements_needed(self, operand: int, shapes: Sequence[Shape]) -> int:
        return prod(size for size, step in zip(self.shape, self.steps, strict=True) if step)


@dataclass(frozen=True, slots=True)
class Pad(Move):
    before: tuple[int, ...]
    after: tuple[int, ...]
    value: float = 0.0

    @property
    def is_open(self) -> bool:
        return is_open(*self.before, *self.after)

    @property
    def slides(self) -> tuple[Slide, ...]:
        return tuple(Slide(before=b, after=a) for b, a in zip(self.before, self.after, strict=True))

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return tuple(s.positions(n) for s, n in zip(self.slides, shapes[0], strict=True))

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        fill = elementwise.narrow(np.array(self.value), dtype).item()
        return next(_taps(arrays[0].astype(dtype), self.slides, fill))

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        slides, spans = _restrict_slides(self.slides, box, shapes[0])
        before, after = tuple(s.before for s in slides), tuple(s.after for s in slides)
        return Pad(before, after, self.value), [spans]


@dataclass(frozen=True, slots=True)
class Concat(Move):
    axis: int

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        if len({(len(shape), _replace_at(shape, self.axis, 0)) for shape in shapes}) != 1:
            listed = ", ".join(str(list(shape)) for shape in shapes)
            raise ShapeError(f"{listed} differ on an axis other than {self.axis}")
        return _replace_at(shapes[0], self.axis, sum(shape[self.axis] for shape in shapes))

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        return np.concatenate(arrays, axis=self.axis).astype(dtype, copy=False)

    def restrict(self, box: Box, shapes: Sequence[Shape]) -> tuple[Primitive, list[Box]]:
        boxes, offset = [], 0
        for shape in shapes:
            span = tuple(min(max(edge - offset, 0), shape[self.axis]) for edge in box[self.axis])
            boxes.append(_replace_at(box, self.axis, span))
            offset += shape[self.axis]
        return self, boxes


PRIMITIVES: dict[str, type[Primitive]] = {
    stored_name(kind): kind
    for kind in (
        *(Conv, MatMul, Bfloat16Conv, Bfloat16MatMul, Map, Reduce, Window, Gather),
        *(Reshape, Transpose, Slice, Pad, Concat, SevenBitMatMul, Iota),
        *(BlockMatMul, ExactConv, ExactMatMul, NarrowMatMul),
    )
}
"""The built-in primitives, by their stored names."""
