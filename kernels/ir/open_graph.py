"""The graph that a model with open sizes is imported into.

Where a primitive needs something of its operands' sizes that their forms do not show, the graph
assumes it, and keeps it as a condition for each run to check.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Literal, TypeAlias

from aoe.kernels.errors import OpenSizeError, ShapeError
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import Graph, Value, constant
from aoe.kernels.ir.primitives import (
    Concat,
    Conv,
    Gather,
    Iota,
    Map,
    MatMul,
    Primitive,
    Reshape,
    Slice,
    Slide,
    Window,
)
from aoe.kernels.ir.size_arithmetic import LONGEST, WHOLE_TYPES, as_numbers, result_sizes
from aoe.kernels.ir.sizes import is_open, may_be_equal, nominal, surely_at_most, surely_less
from aoe.kernels.ir.sizing import Condition, Sizing

_Axes: TypeAlias = list[tuple[int, int]]
"""Some operands, by position, each with one of its axes."""


@dataclass(frozen=True, slots=True)
class Path:
    """The branch that nodes are added to."""

    token: Value | None = None
    """The branch's copy of its condition, or None outside all branches."""
    when: int | None = 1
    """1 in the runs that get here and 0 in the others, or None if data decide that."""
    outer: Path | None = None

    @property
    def depth(self) -> int:
        return 0 if self.outer is None else self.outer.depth + 1


@dataclass(slots=True)
class OpenGraph(Graph):
    """A graph that follows arithmetic on shapes, and collects what it assumes of open sizes."""

    conditions: list[Condition] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    """The inputs whose truth value has become a symbol."""
    path: Path = field(default_factory=Path)

    @property
    def sizing(self) -> Sizing:
        """The flags, and each condition once, with the first node that needs it."""
        firsts: dict[object, Condition] = {}
        for each in self.conditions:
            firsts.setdefault((repr(each.left - each.right), each.relation, each.when), each)
        return Sizing(tuple(firsts.values()), tuple(self.flags))

    def assume_equal(self, a: int, b: int) -> None:
        if not may_be_equal(a, b):
            raise ShapeError(f"sizes {a} and {b} differ")
        if a != b:
            self._assume(a, "==", b)

    def assume_at_most(self, a: int, b: int) -> None:
        if surely_less(b, a):
            raise ShapeError(f"size {a} exceeds {b}")
        if not surely_at_most(a, b):
            self._assume(a, "<=", b)

    def _assume(self, left: int, relation: Literal["==", "<="], right: int) -> None:
        if self.path.when is None:
            raise OpenSizeError("it limits an open size, in a branch that data choose")
        reason = f"node '{self.origins[0].name}' ({self.origins[0].type})"
        self.conditions.append(Condition(left, relation, right, reason, self.path.when))

    def add(self, primitive: Primitive, inputs: Sequence[Value], dtype: str) -> Value:
        """Apply a primitive. A result that follows from shapes alone knows its elements."""
        inputs, sizes = self._suited(primitive, list(inputs)), None
        if any(value.sizes is not None for value in inputs) and _is_short(primitive, inputs):
            sizes = result_sizes(self, primitive, inputs, dtype)
        if sizes is None:
            return self._added(primitive, inputs, dtype)
        if dtype in WHOLE_TYPES or as_numbers(sizes, dtype) is not None:
            return self.of_sizes(sizes, dtype)
        result = self._added(primitive, inputs, dtype)
        result.sizes = sizes
        return result

    def of_sizes(self, sizes: Array, dtype: str) -> Value:
        if (numbers := as_numbers(sizes, dtype)) is not None:
            return constant(numbers)
        # Mostly only a lowering reads the sizes, and then these nodes are dropped.
        parts = [self._element(size, dtype) for size in sizes.flat]
        result = self._added(Concat(0), parts, dtype) if len(parts) > 1 else parts[0]
        if result.shape != sizes.shape:
            result = self._added(Reshape(sizes.shape), [result], dtype)
        result.sizes = sizes if dtype in WHOLE_TYPES else None
        return result

    def _element(self, size: int, dtype: str = "int64") -> Value:
        return self._added(Iota(size, 1), [], dtype) if is_open(size) else constant([size], dtype)

    def _added(self, primitive: Primitive, inputs: Sequence[Value], dtype: str) -> Value:
        """Add a node. In a branch, one that reads nothing of it would run in either case.

        That is safe for an `Iota` or a `Slice`, which assume nothing, but not for their readers.
        """
        token, is_source = self.path.token, all(value.is_constant for value in inputs)
        if not (token and is_source and primitive.is_open):
            return Graph.add(self, primitive, inputs, dtype)
        if isinstance(primitive, Iota | Slice):
            return self._inside(token, Graph.add(self, primitive, inputs, dtype))
        return Graph.add(self, primitive, [self._inside(token, each) for each in inputs], dtype)

    def _inside(self, token: Value, value: Value) -> Value:
        """Return a copy of a value that depends on a branch's token."""
        if value.is_constant and value.size == 0:
            return value
        if token.rank != value.rank:
            token = Graph.add(self, Reshape((1,) * value.rank), [token], token.dtype)
        return Graph.add(self, Map("where"), [token, value, value], value.dtype)

    def _suited(self, primitive: Primitive, inputs: list[Value]) -> list[Value]:
        """Assume what a primitive needs, and return operands in which equal sizes have one form."""
        if not (primitive.is_open or any(is_open(*value.shape) for value in inputs)):
            return inputs
        shapes = [list(value.shape) for value in inputs]
        if isinstance(primitive, Reshape):
            self._assume_equal_counts(shapes[0], primitive.shape)
        if isinstance(primitive, Conv | Window):
            for slide, extent in zip(primitive.slides[::-1], shapes[0][::-1], strict=False):
                if is_open(extent) and slide != Slide():
                    self.assume_at_most(slide.reach - slide.before - slide.after, extent)
        for axes in _matched_axes(primitive, shapes):
            self._unify(axes, shapes, inputs, may_stretch=_may_stretch(primitive, axes, shapes))
        return [
            x if x.shape == tuple(shape) else self._added(Reshape(tuple(shape)), [x], x.dtype)
            for x, shape in zip(inputs, shapes, strict=True)
        ]

    def _assume_equal_counts(self, old: Sequence[int], new: Sequence[int]) -> None:
        """Leave out the sizes that both shapes have, which shows what the rest must be."""
        if prod(old) != prod(new):
            shared = Counter(old) & Counter(new)
            self.assume_equal(*(prod((Counter(shape) - shared).elements()) for shape in (old, new)))

    def _unify(
        self, axes: _Axes, shapes: list[list[int]], inputs: list[Value], *, may_stretch: bool
    ) -> None:
        """Give the axes one size: that of the largest operand, which then needs no view.

        An open size is taken not to broadcast, unless it does at the nominal sizes.
        """
        if may_stretch:
            axes = [(operand, axis) for operand, axis in axes if shapes[operand][axis] != 1]
        sizes = {shapes[operand][axis] for operand, axis in axes}
        if len(sizes) < 2 or not is_open(*sizes):
            return
        largest_first = sorted(axes, key=lambda pair: -nominal(prod(shapes[pair[0]])))
        if may_stretch:
            largest_first.sort(key=lambda pair: nominal(shapes[pair[0]][pair[1]]) == 1)
        fixed = [(operand, axis) for operand, axis in axes if not is_open(shapes[operand][axis])]
        operand, axis = (fixed or largest_first)[0]
        common = shapes[operand][axis]
        for operand, axis in axes:
            size = shapes[operand][axis]
            if may_stretch and not may_be_equal(size, common):
                self.assume_equal(size, 1)
                shapes[operand][axis] = 1
                continue
            if may_stretch and nominal(size) == 1 != nominal(common):
                inputs[operand] = self._stretched(inputs[operand], axis, common)
            else:
                self.assume_equal(size, common)
            shapes[operand][axis] = common

    def _stretched(self, value: Value, axis: int, wanted: int) -> Value:
        """Copy a value to the wanted size on an open axis, which has either that size or 1."""
        size = value.shape[axis]
        self.assume_equal((size - 1) * (size - wanted), 0)
        places = self._added(Iota(0, wanted), [], "int64")
        places = self._added(Map("min"), [places, self._element(size - 1)], "int64")
        return self._added(Gather(axis), [value, places], value.dtype)


def _is_short(primitive: Primitive, inputs: Sequence[Value]) -> bool:
    count = prod(primitive.result_shape([value.shape for value in inputs]))
    return not is_open(count) and 0 < count <= LONGEST


def _matched_axes(primitive: Primitive, shapes: Sequence[Sequence[int]]) -> list[_Axes]:
    """Return each set of axes that must have one size, unless they broadcast."""
    ranks, operands = {len(shape) for shape in shapes}, range(len(shapes))
    if len(ranks) != 1 or len(shapes) < 2:
        return []
    rank = ranks.pop()
    across = [[(operand, axis) for operand in operands] for axis in range(rank)]
    match primitive:
        case Map():
            return across
        case Concat(axis):
            return across[:axis] + across[axis + 1 :]
        case MatMul(transpose_a, transpose_b) if rank > 1:
            return [*across[:-2], [(0, rank - 1 - transpose_a), (1, rank - 2 + transpose_b)]]
    return []


def _may_stretch(primitive: Primitive, axes: _Axes, shapes: Sequence[Sequence[int]]) -> bool:
    is_batch = isinstance(primitive, MatMul) and axes[0][1] < len(shapes[0]) - 2
    return is_batch or isinstance(primitive, Map)
