"""The operator language: array expressions that build primitives.

def softmax(x: Expr, axis: int) -> Expr:
    exponentials = (x - x.reduce("max", [axis])).map("exp")
    return exponentials / exponentials.reduce("sum", [axis])
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aoe.kernels.errors import OpenSizeError, ShapeError, UnsupportedError
from aoe.kernels.ir import primitives
from aoe.kernels.ir.elementwise import FUNCTIONS, neutral_element
from aoe.kernels.ir.formats import HALF_TYPES, Shape, is_float
from aoe.kernels.ir.graph import Graph, Value, constant
from aoe.kernels.ir.primitives import Primitive, Slide
from aoe.kernels.ir.sizes import is_open, largest, surely_less

Operand: TypeAlias = "Expr | float"


class Span(NamedTuple):
    """Positions along an axis, as a `range` has them, but the first and the count may be open."""

    start: int
    length: int
    step: int = 1

    @classmethod
    def of(cls, positions: range | Span) -> Span:
        """Return the form in which equal positions are equal."""
        if isinstance(positions, range):
            positions = cls(positions.start, len(positions), positions.step)
        return positions._replace(step=1) if positions.length in (0, 1) else positions


@dataclass(frozen=True, slots=True)
class Expr:
    """A value, with the graph that operations on it are added to."""

    graph: Graph
    value: Value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.rank

    @property
    def dtype(self) -> str:
        return self.value.dtype

    def constant(self, values: Any, dtype: str | None = None) -> Expr:
        """Return a constant in the same graph, of this value's type unless told otherwise.

        An open size, or a tuple with some, gives a tensor that each run computes.
        """
        if is_open(*values) if isinstance(values, tuple) else is_open(values):
            sizes = np.array(values, object)
            return Expr(self.graph, self.graph.of_sizes(sizes, dtype or self.dtype))
        return Expr(self.graph, constant(values, dtype or self.dtype))

    def deferred(self, shape: Shape, compute: Callable[[], Any], dtype: str | None = None) -> Expr:
        """Return a constant whose elements are not computed until they are needed."""
        dtype = dtype or self.dtype
        if dtype not in self.graph.dtypes:
            raise UnsupportedError("only the host has this element type")
        if is_open(*shape):
            raise OpenSizeError(f"it needs a table of the open shape {list(shape)}")
        if prod(shape) > (limit := self.graph.fold_limit):
            raise UnsupportedError(
                f"it needs a constant of {prod(shape):,} elements, and folding stops at {limit:,}"
            )
        return Expr(self.graph, Value(shape, dtype, load=lambda: np.asarray(compute(), dtype)))

    def positions(self, axis: int, dtype: str = "int64") -> Expr:
        """Return 0, 1, 2 and so on along one axis, shaped to broadcast with this value."""
        axis = self.axis(axis)
        return self.counting(self.shape[axis], dtype).along(axis, self.rank)

    def counting(self, count: int, dtype: str = "int64", start: int = 0) -> Expr:
        """Return the vector of `count` whole numbers from `start` on. Either may be open."""
        if not is_open(start, count):
            return self.deferred((count,), lambda: np.arange(start, start + count), dtype)
        return Expr(self.graph, self.graph.add(primitives.Iota(start, count), [], dtype))

    def axis(self, axis: int) -> int:
        """Return an axis counted from the front. Raises `ShapeError` if there is no such axis."""
        if not -self.rank <= axis < self.rank:
            raise ShapeError(f"axis {axis} is outside shape {list(self.shape)}")
        return axis % self.rank

    def map(self, function: str, *others: Operand) -> Expr:
        dtype = "bool" if FUNCTIONS[function].is_predicate else self.dtype
        return combine(function, [self, *map(self._lift, others)], dtype)

    def cast(self, dtype: str) -> Expr:
        return self if dtype == self.dtype else combine("cast", [self], dtype)

    def widened(self) -> Expr:
        """Return this value in a type that sums do not overflow."""
        return self.cast("float32") if self.dtype in HALF_TYPES else self

    def where(self, condition: Expr, otherwise: Operand) -> Expr:
        return combine("where", [condition, self, self._lift(otherwise)], self.dtype)

    def __add__(self, other: Operand) -> Expr:
        return self.map("add", other)

    def __sub__(self, other: Operand) -> Expr:
        return self.map("sub", other)

    def __mul__(self, other: Operand) -> Expr:
        return self.map("mul", other)

    def __truediv__(self, other: Operand) -> Expr:
        return self.map("div", other)

    def __lt__(self, other: Operand) -> Expr:
        return self.map("less", other)

    def clip(self, low: Operand, high: Operand) -> Expr:
        return self.map("max", low).map("min", high)

    def reduce(self, reducer: str, axes: Iterable[int]) -> Expr:
        """Reduce over some axes, which stay, with size 1."""
        long_axes = tuple(sorted({a for a in map(self.axis, axes) if self.shape[a] != 1}))
        return self._apply(primitives.Reduce(reducer, long_axes)) if long_axes else self

    def mean(self, axes: Iterable[int]) -> Expr:
        total = self.reduce("sum", axes)
        count = prod(n for n, kept in zip(self.shape, total.shape, strict=True) if n != kept)
        # The mean of nothing is 0, as in ONNX Runtime.
        return total if total is self else total / largest(count, 1)

    def window(self, reducer: str, slides: Sequence[Slide]) -> Expr:
        x, slides = self._with_open_pads(slides, neutral_element(reducer, self.dtype))
        return x._apply(primitives.Window(reducer, tuple(slides)))

    def conv(self, weights: Expr, slides: Sequence[Slide], groups: int = 1) -> Expr:
        self._require_float()
        if groups < 1 or weights.rank < 3 or weights.shape[0] % groups:
            raise ShapeError(f"weights {list(weights.shape)} cannot form {groups} group(s)")
        if is_open(*weights.shape):
            raise OpenSizeError("its weights have an open shape")
        x, slides = self._with_open_pads(slides, 0)
        if x.rank > 1 and is_open(x.shape[1]):
            self.graph.assume_equal(x.shape[1], channels := weights.shape[1] * groups)
            x = x.reshape([x.shape[0], channels, *x.shape[2:]])
        return x._apply(primitives.Conv(tuple(slides), weights.shape[0] // groups), weights)

    def _with_open_pads(self, slides: Sequence[Slide], fill: float) -> tuple[Expr, Sequence[Slide]]:
        """Do the padding of windows beforehand, if its amounts are open."""
        before, after = ([0] * (self.rank - len(slides)) for _ in range(2))
        before += [slide.before for slide in slides]
        after += [slide.after for slide in slides]
        if not is_open(*before, *after):
            return self, slides
        return self.pad(before, after, fill), [replace(s, before=0, after=0) for s in slides]

    def matmul(self, other: Expr, *, transpose_a: bool = False, transpose_b: bool = False) -> Expr:
        self._require_float()
        rank = max(self.rank, other.rank)
        product = primitives.MatMul(transpose_a, transpose_b)
        return self.with_rank(rank)._apply(product, other.with_rank(rank))

    def gather(self, indices: Expr, axis: int) -> Expr:
        axis = self.axis(axis)
        picked = self._apply(primitives.Gather(axis), indices.reshape([indices.value.size]))
        return picked.reshape([*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :]])

    def reshape(self, shape: Iterable[int]) -> Expr:
        """Return this value in another shape. One size may be -1, for whatever is left."""
        sizes = list(shape)
        if sizes.count(-1) == 1 and not surely_less(known := -prod(sizes), 1):
            left = self.value.size // known
            if is_open(self.value.size, known) or left * known == self.value.size:
                sizes[sizes.index(-1)] = left
        return self if tuple(sizes) == self.shape else self._apply(primitives.Reshape(tuple(sizes)))

    def with_rank(self, rank: int) -> Expr:
        """Add leading axes of size 1, up to this rank."""
        return self.reshape((1,) * (rank - self.rank) + self.shape)

    def along(self, axis: int, rank: int) -> Expr:
        """Shape this vector to broadcast along one axis of a tensor of `rank` axes."""
        return self.reshape(self.value.size if a == axis else 1 for a in range(rank))

    def transpose(self, permutation: Iterable[int]) -> Expr:
        primitive = primitives.Transpose(tuple(permutation))
        shape = primitive.result_shape([self.shape])
        moved = [axis for axis in primitive.permutation if self.shape[axis] != 1]
        return self.reshape(shape) if moved == sorted(moved) else self._apply(primitive)

    def slice(self, ranges: Mapping[int, range | Span]) -> Expr:
        """Return the given positions of some axes, and all of the others."""
        full = [Span(0, size) for size in self.shape]
        picked = [Span.of(ranges.get(axis, everything)) for axis, everything in enumerate(full)]
        if all(a == b or a.length == b.length == 0 for a, b in zip(picked, full, strict=True)):
            return self
        for axis, positions in ranges.items():
            if isinstance(positions, range) and positions and is_open(self.shape[axis]):
                self.graph.assume_at_most(max(positions[0], positions[-1]) + 1, self.shape[axis])
        starts, shape, steps = zip(*picked, strict=True)
        return self._apply(primitives.Slice(starts, steps, shape))

    def unstack(self, axis: int) -> list[Expr]:
        """Return one value for each position of `axis`, without that axis."""
        axis = self.axis(axis)
        rest = self.shape[:axis] + self.shape[axis + 1 :]
        return [self.slice({axis: range(i, i + 1)}).reshape(rest) for i in range(self.shape[axis])]

    def broadcast(self, shape: Sequence[int]) -> Expr:
        source = self.with_rank(len(shape))
        wanted = [1] * (source.rank - len(shape)) + list(shape)
        for axis, (own, size) in enumerate(zip(source.shape, wanted, strict=True)):
            if is_open(own, size) and 1 not in (own, size):
                self.graph.assume_equal(own, size)
                wanted[axis] = own
        result = primitives.broadcast_shapes([source.shape, tuple(wanted)])
        if source.shape == result:
            return source
        steps = tuple(int(old == new) for old, new in zip(source.shape, result, strict=True))
        return source._apply(primitives.Slice((0,) * len(result), steps, result))

    def pad(self, before: Sequence[int], after: Sequence[int], value: float = 0.0) -> Expr:
        """Pad each axis with a value. Negative amounts crop."""
        if not len(before) == len(after) == self.rank:
            raise ShapeError(
                f"the pads do not have two numbers for each axis of {list(self.shape)}"
            )
        low, high = (tuple(largest(amount, 0) for amount in side) for side in (before, after))
        fill = float(value)
        if fill != value and not is_float(self.dtype):
            fill = int(value)  # No float holds this 64-bit integer.
        padded = self._apply(primitives.Pad(low, high, fill)) if {*low, *high} - {0} else self
        sides = enumerate(zip(before, after, self.shape, strict=True))
        return padded.slice(
            {i: Span(largest(-b, 0), largest(b + n + a, 0)) for i, (b, a, n) in sides}
        )

    def concat(self, others: Sequence[Expr], axis: int) -> Expr:
        axis = self.axis(axis)
        parts = (self, *others)
        if all(part.value.size == 0 for part in parts):
            return self.reshape(primitives.Concat(axis).result_shape([p.shape for p in parts]))
        first, *rest = (part for part in parts if part.value.size != 0)
        return first._apply(primitives.Concat(axis), *rest) if rest else first

    def _apply(self, primitive: Primitive, *others: Expr) -> Expr:
        values = [self.value, *(other.value for other in others)]
        return Expr(self.graph, self.graph.add(primitive, values, self.dtype))

    def _lift(self, operand: Operand) -> Expr:
        if isinstance(operand, Expr):
            return operand
        return self.constant(operand, "float32" if self.dtype in HALF_TYPES else self.dtype)

    def _require_float(self) -> None:
        if not is_float(self.dtype):
            raise UnsupportedError(f"the cube does not multiply {self.dtype}")


def combine(function: str, operands: Sequence[Expr], dtype: str) -> Expr:
    """Apply an element-wise function, whose result has the type `dtype`."""
    graph, rank = operands[0].graph, max(operand.rank for operand in operands)
    values = [operand.with_rank(rank).value for operand in operands]
    return Expr(graph, graph.add(primitives.Map(function), values, dtype))


def stack(parts: Sequence[Expr], axis: int) -> Expr:
    """Join values of one shape along a new axis."""
    shape, rank = parts[0].shape, parts[0].rank + 1
    if not -rank <= axis < rank or any(part.shape != shape for part in parts):
        raise ShapeError(f"tensors like {list(shape)} cannot all be stacked along axis {axis}")
    axis %= rank
    first, *rest = (part.reshape([*shape[:axis], 1, *shape[axis:]]) for part in parts)
    return first.concat(rest, axis)
