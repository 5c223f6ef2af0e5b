"""The general stage: a loop nest, with a pass for each reduction and one for the result.

The innermost loop follows the memory of the largest tensor. If that axis is reduced, totals are
scalars. If not, it is the stage's columns, and totals are arrays along it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from aoe.kernels.cpu.expressions import (
    conversion,
    declaration,
    map_expression,
    reduce_expression,
    store_statement,
)
from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.source import (
    C_TYPES,
    ample,
    block,
    coordinates,
    is_register,
    linear,
    literal,
    loop,
    number,
    register_type,
    render_template,
    stage_source,
    strides_of,
    text_of,
)
from aoe.kernels.cpu.stages.parts import PartKind, Parts
from aoe.kernels.cpu.stages.regions import Region, regions_of
from aoe.kernels.cpu.stages.stage import CACHE_LINE, L3_BYTES_PER_CYCLE, Knobs, Stage
from aoe.kernels.ir.counting import Quantity, where
from aoe.kernels.ir.elementwise import FUNCTIONS, neutral_element
from aoe.kernels.ir.formats import Shape, is_float
from aoe.kernels.ir.primitives import (
    Map,
    Reduce,
    Slice,
    Transpose,
    accumulator_dtype,
    broadcast_shapes,
    can_broadcast,
)
from aoe.kernels.ir.sizes import bounds, is_open
from aoe.kernels.ir.workload import Workload
from aoe.kernels.space import Schedule

_CHUNK, _STRIDED_CHUNK = 1024, 64
_TILE_ROWS, _LEAST_TURNED = 32, 4
_LONGEST_KEPT = 1 << 16
_LONGEST_SINGLE_SUM = 1 << 14
"""A longer sum would lose digits in float32."""
_OPERATORS = {"sum": "+", "prod": "*", "max": "max", "min": "min"}


@dataclass(frozen=True, slots=True)
class _Axis:
    """One loop, over one or more of the domain's axes, which every tensor walks with one stride."""

    last: int
    extent: int
    is_reduced: bool

    @property
    def name(self) -> str:
        return f"i{self.last}"


class _Walk(NamedTuple):
    """How the loops read an input: its strides over the domain, from a first offset."""

    source: int
    strides: Sequence[int]
    base: int


def domain_of(workload: Workload) -> Shape:
    """Return the iteration domain: the shape to which all of a loop nest's values broadcast."""
    return broadcast_shapes(_looped_shapes(workload))


def _looped_shapes(workload: Workload) -> list[Shape]:
    head = workload.head
    own = set(() if isinstance(head.primitive, Map | Reduce) else head.arguments)
    return [shape for value, shape in enumerate(workload.shapes) if value not in own]


def is_loop_nest(workload: Workload) -> bool:
    """Return whether the steps fit one loop nest.

    Element-wise steps may follow any head. Reductions must share their axes, and may follow only a
    head that is element-wise, a reduction, or a change of strides.
    """
    if not all(isinstance(step.primitive, Map | Reduce) for step in workload.steps[1:]):
        return False
    if not can_broadcast(_looped_shapes(workload)):
        return False  # A reduction's result is broadcast to another length than it had.
    head, domain = workload.head.primitive, domain_of(workload)
    if not isinstance(head, Map | Reduce) and workload.shapes[len(workload.inputs)] != domain:
        return False
    reduces = [step for step in workload.steps if isinstance(step.primitive, Reduce)]
    if not reduces:
        return True
    if any(
        s.primitive.axes != _reduced_axes(workload)
        for s in reduces
        if isinstance(s.primitive, Reduce)
    ):
        return False

    def reduced(shape: Shape) -> int:
        return prod(shape[axis] for axis in _reduced_axes(workload))

    return (
        isinstance(head, Map | Reduce | Transpose | Slice)
        and all(reduced(workload.shapes[step.arguments[0]]) == reduced(domain) for step in reduces)
        and reduced(workload.output.shape) in (1, reduced(domain))
    )


def _reduced_axes(workload: Workload) -> tuple[int, ...]:
    return next((s.primitive.axes for s in workload.steps if isinstance(s.primitive, Reduce)), ())


class LoopNest(Stage):
    """A stage of element-wise steps, data movement and reductions."""

    def __init__(self, workload: Workload, machine: Machine) -> None:
        super().__init__(workload, machine)
        self._domain, self._head = domain_of(workload), len(workload.inputs)
        has_regions = not isinstance(workload.head.primitive, Map | Reduce)
        self._regions = regions_of(workload) if has_regions else []
        self._parts = Parts.of(workload)
        steps = workload.steps[1:] if has_regions else workload.steps
        loaded = sorted({v for step in steps for v in step.arguments if v < self._head})
        self._strides = {v: strides_of(workload.inputs[v], len(self._domain)) for v in loaded}
        self._result_strides = strides_of(workload.output, len(self._domain))
        walks = [*self._strides.values(), self._result_strides, *(r.strides for r in self._regions)]

        *outer, self._lane = self._axes = self._merged_axes(walks)
        self._outer = [axis for axis in outer if not axis.is_reduced]
        self._reduced = [axis for axis in self._axes if axis.is_reduced]
        self._turned = self._worth_turning()
        self._length = prod(axis.extent for axis in self._reduced)
        self.rows = prod(axis.extent for axis in self._outer)
        self.row_unit = _TILE_ROWS if self._turned else 1
        if not self._lane.is_reduced:
            self.columns, self.column_unit = self._lane.extent, CACHE_LINE
        self._is_strided = self._lane.extent != 1 and any(
            w[self._lane.last] not in (0, 1) for w in walks
        )
        self._totals = [
            v for v, s in enumerate(workload.steps, self._head) if isinstance(s.primitive, Reduce)
        ]
        self._kept = self._worth_keeping()

    def at(self, workload: Workload) -> LoopNest:
        return LoopNest(workload, self.machine)

    def _merged_axes(self, walks: Sequence[Sequence[int]]) -> list[_Axis]:
        """Return the loops, outermost first.

        `walks` holds each tensor's strides over the domain.
        """
        domain, reduced = self._domain, _reduced_axes(self.workload)
        pinned = {axis for region in self._regions for axis in region.spans}
        is_long = [axis for axis, extent in enumerate(domain) if extent != 1]
        candidates = (self._result_strides, *(r.strides for r in self._regions), *walks)
        leading = max(candidates, key=lambda walk: sum(walk[axis] != 0 for axis in is_long))
        axes: list[_Axis] = []
        for axis in sorted(
            is_long, key=lambda axis: -abs(ample(leading[axis])) or -ample(prod(domain))
        ):
            extent, outer = domain[axis], axes[-1] if axes else None
            if (
                outer
                and outer.is_reduced == (axis in reduced)
                and pinned.isdisjoint((axis, outer.last))
                and all(walk[outer.last] == walk[axis] * extent for walk in walks)
            ):
                extent *= axes.pop().extent
            axes.append(_Axis(axis, extent, axis in reduced))
        return axes or [_Axis(len(domain), 1, is_reduced=False)]

    def _worth_turning(self) -> dict[int, _Walk]:
        """Return the operands to read through transposed tiles, and order the rows to suit them."""
        head = self.workload.head
        if _reduced_axes(self.workload) or not isinstance(head.primitive, Map | Transpose | Slice):
            return {}
        walks = {value: _Walk(value, strides, 0) for value, strides in self._strides.items()}
        if self._regions:
            [region] = self._regions
            walks[self._head] = _Walk(head.arguments[0], region.strides, region.base)
        for axis in self._outer if ample(self._lane.extent) >= _LEAST_TURNED else ():
            turned = {
                value: walk
                for value, walk in walks.items()
                if walk.strides[axis.last] == 1 < ample(walk.strides[self._lane.last])
                if self.workload.inputs[walk.source].layout.itemsize == 4
            }
            if turned and ample(axis.extent) >= _LEAST_TURNED:
                self._outer.sort(key=lambda each: each == axis)
                return turned
        return {}

    def _worth_keeping(self) -> list[int]:
        """Return the costly values that several passes need, such as a softmax's exponentials."""
        if not self._lane.is_reduced or ample(self._length) > _LONGEST_KEPT:
            return []
        uses = Counter(
            value for goal in self._goals() for value in self._needed(goal, self._totals)
        )
        steps = dict(enumerate(self.workload.steps, self._head))
        return [
            value
            for value, step in steps.items()
            if uses[value] > 1 and self._varies(value) and isinstance(step.primitive, Map)
            if FUNCTIONS[step.primitive.function].slow_steps
        ]

    def _goals(self) -> list[int]:
        """Return the value that each pass computes."""
        arguments = (self.workload.steps[total - self._head].arguments[0] for total in self._totals)
        return [*arguments, len(self.workload.shapes) - 1]

    def _needed(self, goal: int, known: Sequence[int]) -> list[int]:
        """Return the values that `goal` depends on, looking back only as far as `known`."""
        needed = {goal}
        for value in range(goal, self._head - 1 + bool(self._regions), -1):
            if value in needed and value not in known:
                needed.update(self.workload.steps[value - self._head].arguments)
        return sorted(needed)

    def _varies(self, value: int) -> bool:
        """Return whether a value varies along the reduced axes."""
        shape = self.workload.shapes[value]
        return bool(shape) and any(shape[axis] != 1 for axis in _reduced_axes(self.workload))

    def scratch_bytes(self, blocks: Schedule) -> int:
        return len(self._kept) * self._length * 8

    def cycles(self, blocks: Knobs, rows: Quantity, columns: Quantity) -> Quantity:
        passes = len(self._totals) + 1
        each = self.cycles_per_result + 3 * len(self._totals) / self.lanes + self._is_strided
        share = rows * columns / (self.rows * self.columns)
        moving = share * self.moved_bytes / L3_BYTES_PER_CYCLE
        loops = rows * self._length / (self._lane.extent if self._lane.is_reduced else 1) * passes
        return (
            rows * columns * self._length * each
            + moving
            + 10 * loops
            + where(self.columns > columns, 40 * rows, 0)
        )

    def template(self) -> str:
        lines, wide = (
            self._row(is_long=length > _LONGEST_SINGLE_SUM) for length in bounds(self._length)
        )
        if lines != wide:
            is_short = f"if ({number(self._length)} <= {_LONGEST_SINGLE_SUM})"
            lines = [*block(is_short, lines), *block("else", wide)]
        if self._turned:
            return stage_source(self.workload, render_template("transpose.h"), self._turning(lines))
        chunk = _STRIDED_CHUNK if self._is_strided else _CHUNK if self._totals else self.columns
        tables = f"\n{text_of(self._parts.tables())}" if self._parts else ""
        text = render_template("loop_nest.c", tables=tables, chunk=chunk, row=text_of(lines, 3))
        unnamed = set(self._parts.operands if self._parts else ()).difference(self._strides)
        return stage_source(self.workload, text, unnamed=unnamed)

    def _row(self, *, is_long: bool) -> list[str]:
        """Return the statements for one row, whose sums are in float64 if it `is_long`."""
        lines = self._places("row")
        # A compiler would load these for each element, in case a store of bytes had changed them.
        lines += [
            declaration(self.workload, value, f"*o->x{value}")
            for value in self._strides
            if self._is_uniform(value)
        ]
        for place, value in enumerate(self._kept):
            start = number(place * self._length * 8)
            lines.append(
                f"{register_type(self.workload.dtypes[value])} *restrict kept{value} = "
                f"(void *)(scratch + {start});"
            )
        known: list[int] = []
        for total in self._totals:
            lines += self._reduction_pass(total, known, is_long=is_long)
        if self._parts:
            at, is_lane = self._coordinate(self._parts.axis), self._parts.axis == self._lane.last
            span = ("first", "last") if is_lane else (at, f"{at} + 1")
            return [*lines, *self._parts.walk(*span, self._in_part)]
        last = len(self.workload.shapes) - 1
        regions: Sequence[Region | None] = [*self._regions] or [None]
        for region in regions:
            body = [
                *self._statements_for(last, known, region, is_long=is_long),
                store_statement(self.workload, self._at(self._result_strides)),
            ]
            if self._works_by_vectors and not is_long and self._varies(last):
                lines += self._by_vectors(body)
            else:
                lines += self._in_loops(body, region, over_reduced=self._varies(last))
        return lines

    def _in_part(self, kind: PartKind) -> list[str]:
        """Return the statements for one row of a concatenation's part."""
        assert self._parts
        axis, lane, workload = self._parts.axis, self._lane, self.workload
        element = conversion(self._parts.element(kind, self._at), kind.dtype, workload.head.dtype)
        region = Region(lambda *_: ([], element), kind.strides)
        body = [
            *self._statements_for(len(workload.shapes) - 1, [], region, is_long=False),
            store_statement(workload, self._at(self._result_strides)),
        ]
        if axis == lane.last:
            return loop(lane.name, "most(first, start)", "least(last, stop)", body, "VECTORISED")
        return self._in_loops(body, None, over_reduced=False)

    def _places(self, row: str) -> list[str]:
        """Return the statements that define a row's coordinates."""
        places = coordinates(row, [axis.extent for axis in self._outer])
        return [f"const long {a.name} = {at};" for a, at in zip(self._outer, places, strict=True)]

    def _is_uniform(self, value: int) -> bool:
        """Return whether an input is one element in memory."""
        return prod(self.workload.shapes[value]) == 1 and not is_register(self.workload, value)

    def _turning(self, row: list[str]) -> str:
        """Return the loops over tiles, around the statements for one row."""
        tiles, turning = [], [*self._places("top"), f"const long {self._lane.name} = first;"]
        for value, (source, strides, base) in self._turned.items():
            type = C_TYPES[self.workload.dtypes[source]]
            tiles.append(f"{type} tile{value}[TILE_ROWS][TILE_COLUMNS];")
            turning.append(
                f"transpose(tile{value}, TILE_COLUMNS, o->x{source} + {self._at(strides, base)}, "
                f"{number(strides[self._lane.last])}, last - first, bottom - top);"
            )
        return render_template(
            "turning_nest.c",
            tile_rows=_TILE_ROWS,
            tile_columns=CACHE_LINE,
            dense_rows=self._outer[-1].extent,
            tiles=text_of(tiles),
            turning=text_of(block("", turning), 3),
            row=text_of(row, 4),
        )

    def _reduction_pass(self, total: int, known: list[int], *, is_long: bool) -> list[str]:
        """Return the pass that computes one reduction, and add that to `known`."""
        step = self.workload.steps[total - self._head]
        assert isinstance(step.primitive, Reduce)
        reducer, [argument] = step.primitive.reducer, step.arguments
        dtype = accumulator_dtype(step.dtype)
        if reducer == "sum" and is_float(dtype) and is_long:
            dtype = "float64"
        name, start = self._total(total), literal(neutral_element(reducer, dtype), dtype)
        region = self._regions[0] if self._regions else None
        statements = self._statements_for(argument, known, region, is_long=is_long)
        known.append(total)
        if self._works_by_vectors and not is_long:
            return self._reduction_by_vectors(name, reducer, f"v{argument}", statements)
        if self._lane.is_reduced:
            opening = [f"{register_type(dtype)} {name} = {start};"]
            how = f'_Pragma("omp simd reduction({_OPERATORS[reducer]}:{name})")'
        else:
            opening = [f"{register_type(dtype)} total{total}[{_CHUNK}];"]
            opening += loop(self._lane.name, "first", "last", [f"{name} = {start};"])
            how = "VECTORISED"
        body = [*statements, f"{name} = {reduce_expression(reducer, name, f'v{argument}')};"]
        return opening + self._in_loops(body, None, over_reduced=True, how=how)

    @property
    def _works_by_vectors(self) -> bool:
        """Whether it reduces dense rows of floats, each of which may fill a vector."""
        workload = self.workload
        return (
            self._reduced == [self._lane]
            and not self._regions
            and not self._is_strided
            and self.lanes <= bounds(self._length)[1]
            and {*workload.dtypes, workload.output.dtype} == {"float32"}
        )

    def _reduction_by_vectors(
        self, name: str, reducer: str, value: str, statements: list[str]
    ) -> list[str]:
        """Return a pass with a total in each lane. A compiler would join those one at a time."""
        start, own = literal(neutral_element(reducer, "float32"), "float32"), f"{name}_lanes"

        def adding(term: str) -> str:
            return f"{own}[lane] = {reduce_expression(reducer, f'{own}[lane]', term)};"

        lines = [f"float {own}[{self.lanes}];"]
        lines += loop("lane", 0, self.lanes, [f"{own}[lane] = {start};"], "VECTORISED")
        fresh = f"const float fresh = lane < repeated ? {start} : {value};"
        lines += self._by_vectors([*statements, fresh, adding("fresh")])
        for half in (self.lanes >> n for n in range(1, self.lanes.bit_length())):
            how = "VECTORISED" if half >= 4 else "UNROLLED"
            lines += loop("lane", 0, half, [adding(f"{own}[lane + {half}]")], how)
        return [*lines, f"const float {name} = {own}[0];"]

    def _by_vectors(self, body: list[str]) -> list[str]:
        """Return loops over a row. Its last vector repeats some elements, so none is left over."""
        text = render_template(
            "by_vectors.h",
            length=self._length,
            lanes=self.lanes,
            index=self._lane.name,
            body=text_of(body, 2),
        )
        return text.splitlines()

    def _total(self, value: int) -> str:
        return f"total{value}" + ("" if self._lane.is_reduced else f"[{self._lane.name} - first]")

    def _statements_for(
        self, goal: int, known: list[int], region: Region | None, *, is_long: bool
    ) -> list[str]:
        """Return statements that compute `goal`, and add the values they keep to `known`."""
        workload, lines = self.workload, []
        extents = [axis.extent for axis in self._reduced]
        place = linear((axis.name, prod(extents[n + 1 :])) for n, axis in enumerate(self._reduced))
        place = "place" if self._works_by_vectors and not is_long else place
        for value in self._needed(goal, known):
            if value in known and value in self._totals:
                expression = conversion(self._total(value), "", workload.dtypes[value])
            elif value in known:
                expression = f"kept{value}[{place}]"
            elif value in self._turned:
                tile = f"tile{value}[row - top][{self._lane.name} - first]"
                dtypes = workload.dtypes[self._turned[value].source], workload.dtypes[value]
                expression = conversion(tile, *dtypes)
            elif value < self._head and self._is_uniform(value):
                continue
            elif value < self._head:
                element = (
                    "" if is_register(workload, value) else f"[{self._at(self._strides[value])}]"
                )
                expression = f"o->x{value}{element}"
            elif value == self._head and region:
                before, expression = region.read(
                    self._at(region.strides, region.base), self._coordinate
                )
                lines += before
            else:
                step = workload.steps[value - self._head]
                expression = map_expression(
                    workload, step, [f"v{argument}" for argument in step.arguments]
                )
            lines.append(declaration(workload, value, expression))
            if value in self._kept and value not in known:
                lines.append(f"kept{value}[{place}] = v{value};")
                known.append(value)
        return lines

    def _in_loops(
        self,
        lines: list[str],
        region: Region | None,
        *,
        over_reduced: bool,
        how: str = "VECTORISED",
    ) -> list[str]:
        """Wrap statements in the inner loops, limited to a region if one is given."""
        spans, lane = dict(region.spans) if region else {}, self._lane
        look_up = region.look_up(self._coordinate) if region and region.look_up else []
        # Compilers do not vectorise a loop that has a look-up in it, even an invariant one.
        if look_up and lane.last in spans:
            lines, look_up = [*look_up, *lines], []
            how = '_Pragma("omp simd reduction(|:is_faulty)")'
        if not lane.is_reduced:
            if span := spans.pop(lane.last, None):
                start, stop = f"most(first, {number(span[0])})", f"least(last, {number(span[1])})"
            elif not is_open(lane.extent) and lane.extent <= CACHE_LINE:
                start, stop = "0", str(lane.extent)
            else:
                start, stop = "first", "last"
            lines = [*look_up, *loop(lane.name, start, stop, lines, how)]
        for axis in reversed(self._reduced if over_reduced else ()):
            lines = loop(axis.name, 0, axis.extent, lines, how if axis == lane else "")
        tests = [
            f"{number(low)} <= {self._coordinate(axis)} && "
            f"{self._coordinate(axis)} < {number(high)}"
            for axis, (low, high) in spans.items()
            if high - low != self._domain[axis]
        ]
        tests += [region.condition] if region and region.condition else []
        return block(f"if ({' && '.join(tests)})", lines) if tests else lines

    def _coordinate(self, axis: int) -> str:
        return f"i{axis}" if self._domain[axis] != 1 else "0"

    def _at(self, strides: Sequence[int], base: int = 0) -> str:
        return linear(
            ((axis.name, strides[axis.last]) for axis in self._axes if axis.extent != 1), base
        )
