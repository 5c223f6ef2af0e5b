"""What a run must check of its open sizes, and how their values make a plan a fixed one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from operator import attrgetter
from typing import Any, Literal, TypeVar

import numpy as np

from aoe.kernels.errors import ShapeError
from aoe.kernels.ir.size_forms import size_from_json, size_to_json
from aoe.kernels.ir.sizes import Size, Sizes, Symbol, evaluate, nominal, symbols_in

Holder = TypeVar("Holder")
"""A size, or tuples and frozen dataclasses that hold sizes: a shape, a workload, a plan."""

_FURTHEST_ADVICE, _FURTHEST_TOP = 2**10, 2**13
_name = attrgetter("name")


@dataclass(frozen=True, slots=True)
class Condition:
    """What the compiler assumed of the open sizes, and so what each run must check."""

    left: int
    relation: Literal["==", "<="]
    right: int
    reason: str
    """Who needs it, such as "node 'add_3' (Add)"."""
    when: int = 1
    """It applies only to runs in which this is not 0: those that take its branch."""

    @property
    def symbols(self) -> list[Symbol]:
        return symbols_in(self.left, self.right, self.when)

    def holds(self, sizes: Sizes) -> bool:
        left, right = evaluate(self.left, sizes), evaluate(self.right, sizes)
        is_met = left == right if self.relation == "==" else left <= right
        return is_met or evaluate(self.when, sizes) == 0


@dataclass(frozen=True, slots=True)
class Sizing:
    """What an open plan needs of a run, besides the sizes of its inputs."""

    conditions: tuple[Condition, ...] = ()
    flags: tuple[str, ...] = ()
    """The inputs of one element that choose a branch. Each is the value of a symbol of its name."""

    def completed(self, sizes: Sizes, inputs: Mapping[str, Any]) -> dict[str, int]:
        """Return a run's sizes with its flags. Raises `ShapeError` if a condition fails."""
        known = {**sizes, **{name: int(np.ravel(inputs[name])[0]) for name in self.flags}}
        self.check(known)
        return known

    def check(self, sizes: Sizes) -> None:
        """Raise `ShapeError` if a condition fails. One on a size not yet known is passed over."""
        if broken := self.broken_by(sizes):
            given = ", ".join(f"{each} is {sizes[each.name]}" for each in broken.symbols)
            raise ShapeError(
                f"These input shapes do not suit the model: {broken.reason} needs {broken.left} "
                f"{broken.relation} {broken.right}, but {given}. {self._advice(broken, sizes)}."
            )

    def broken_by(self, sizes: Sizes) -> Condition | None:
        """Return the first condition that these sizes break, if there is one."""
        for condition in self.conditions:
            with suppress(KeyError):
                if not condition.holds(sizes):
                    return condition
        return None

    def nearest_valid(self, sizes: Sizes) -> Sizes | None:
        """Return nearby sizes that meet every condition, if changing one at a time finds any."""
        for _ in range(2 * len(sizes) + 1):
            if (broken := self.broken_by(sizes)) is None:
                return sizes
            symbols = symbols_in(broken.left, broken.right)
            # A size shrinks only if none can grow instead, which at the top of a range none can.
            changes = (
                {symbol.name: value}
                for asked in (self, Sizing((broken,)))
                for way in (1, -1)
                for symbol in symbols
                if (value := asked._next_valid(symbol, sizes, way, _FURTHEST_TOP)) is not None
            )
            if (change := next(changes, None)) is None:
                break
            sizes = {**sizes, **change}
        return None

    def _next_valid(self, symbol: Symbol, sizes: Sizes, direction: int, reach: int) -> int | None:
        """Return the nearest value of a symbol in one direction that meets all its conditions."""
        own = Sizing(tuple(c for c in self.conditions if symbol.name in map(_name, c.symbols)))
        start = sizes[symbol.name]
        start = min(start, symbol.high) if direction < 0 else max(start, symbol.low)
        values = range(start, start + direction * reach, direction)
        within = (n for n in values if symbol.low <= n <= symbol.high)
        return next((n for n in within if not own.broken_by({**sizes, symbol.name: n})), None)

    def _advice(self, broken: Condition, sizes: Sizes) -> str:
        symbol, *others = broken.symbols
        ways = () if others else (-1, 1)
        near = [self._next_valid(symbol, sizes, way, _FURTHEST_ADVICE) for way in ways]
        listed = " or ".join(str(size) for size in near if size is not None)
        return f"Make it {listed}, for example" if listed else "Give shapes that meet that"

    def to_json(self) -> dict[str, Any]:
        return {
            "flags": self.flags,
            "conditions": [
                [c.relation, c.reason, *map(size_to_json, (c.left, c.right, c.when))]
                for c in self.conditions
            ],
        }

    @classmethod
    def from_json(cls, data: Any) -> Sizing:
        conditions = []
        for relation, reason, *sides in data["conditions"]:
            left, right, when = map(size_from_json, sides)
            conditions.append(Condition(left, relation, right, reason, when))
        return cls(tuple(conditions), tuple(data["flags"]))


def open_sizes_in(holder: object) -> Iterator[Size]:
    """Yield each open size in a shape, a primitive, a workload or a plan, with repeats."""
    if isinstance(holder, Size):
        yield holder
    elif isinstance(holder, tuple):
        for item in holder:
            yield from open_sizes_in(item)
    elif is_dataclass(holder):
        for field in fields(holder):
            yield from open_sizes_in(getattr(holder, field.name))


def at_sizes(holder: Holder, sizes: Sizes) -> Holder:
    """Return a shape, a primitive, a workload or a plan as it is in one run."""
    return with_each_size(holder, lambda size: evaluate(size, sizes))


def at_nominal(holder: Holder) -> Holder:
    """Return it at the sizes that estimates and reports are for."""
    return with_each_size(holder, nominal)


def with_each_size(holder: Holder, convert: Callable[[Size], int]) -> Holder:
    """Return a copy with each open size converted, or the holder itself if it has none."""
    done: dict[int, Any] = {}

    def converted(item: Any) -> Any:
        if not isinstance(item, Size | tuple) and not hasattr(item, "__dataclass_fields__"):
            return item
        if id(item) not in done:
            done[id(item)] = rebuilt(item)
        return done[id(item)]

    def rebuilt(item: Any) -> Any:
        if isinstance(item, Size):
            return convert(item)
        if isinstance(item, Sizing):
            return item if item == Sizing() else Sizing()
        if isinstance(item, tuple):
            parts = tuple(map(converted, item))
            if all(new is old for new, old in zip(parts, item, strict=True)):
                return item
            return parts if type(item) is tuple else type(item)(*parts)
        olds = ((field.name, getattr(item, field.name)) for field in fields(item))
        changes = {name: new for name, old in olds if (new := converted(old)) is not old}
        return replace(item, **changes) if changes else item

    result: Holder = converted(holder)
    return result
