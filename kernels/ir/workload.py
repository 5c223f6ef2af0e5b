"""A workload: what one kernel computes, with no names and no weights."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from aoe.kernels.errors import KernelError, ShapeError
from aoe.kernels.ir.formats import Array, Box, Format, Layout, Shape, layout_of, slices_of, whole
from aoe.kernels.ir.manual.primitive import Handwritten
from aoe.kernels.ir.primitives import PRIMITIVES, Map, Primitive, Slide
from aoe.kernels.ir.sizes import Size, Symbol, symbols_in
from aoe.kernels.ir.sizing import at_nominal, open_sizes_in
from aoe.kernels.ir.stored_names import from_stored, stored_name, to_stored

Place: TypeAlias = Literal["dram", "l2", "register", "weight", "cached weight"]
"""Where an operand is when its kernel starts. Scalar constants travel in registers."""
WEIGHT_PLACES = ("weight", "cached weight")
"""The places of constants, on a target that lays them out anew when it loads a model."""


@dataclass(frozen=True, slots=True)
class TensorType:
    """A tensor's logical shape and element type, with how and where it is stored."""

    shape: Shape
    dtype: str
    format: Format = "ND"
    place: Place = "dram"
    spare: int = 0
    """The unused lines after each matrix of a caller's array, into which a cache can grow."""

    @property
    def layout(self) -> Layout:
        return layout_of(self.shape, self.dtype, self.format)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> TensorType:
        return cls(**from_stored(cls, {**data, "shape": tuple(data["shape"])}))


@dataclass(frozen=True, slots=True)
class Step:
    """One primitive. Values are numbered: the workload's inputs, then each step's result."""

    primitive: Primitive
    arguments: tuple[int, ...]
    dtype: str
    revision: str = ""
    """The revision of the custom operator that it comes from, so that an edit changes the key."""


@dataclass(frozen=True)
class Workload:
    """What one kernel computes. The last step's result, as `output`'s type, is the output."""

    inputs: tuple[TensorType, ...]
    steps: tuple[Step, ...]
    output: TensorType

    @classmethod
    def conversion(cls, source: TensorType, result: TensorType) -> Workload:
        """Return the workload that changes a format or a type (Ascend's TransData and Cast)."""
        return cls((source,), (Step(Map("cast"), (0,), result.dtype),), result)

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        """The shape of each value."""
        shapes = [operand.shape for operand in self.inputs]
        for step in self.steps:
            shapes.append(step.primitive.result_shape([shapes[i] for i in step.arguments]))
        return tuple(shapes)

    @cached_property
    def dtypes(self) -> tuple[str, ...]:
        return (*(operand.dtype for operand in self.inputs), *(s.dtype for s in self.steps))

    def uses(self, dtype: str) -> bool:
        """Return whether it reads, computes or writes a value of this type."""
        return dtype in (*self.dtypes, self.output.dtype)

    @cached_property
    def key(self) -> str:
        """The digest by which banks and compiled models know this workload."""
        return digest(self.to_json())

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The symbols that its sizes depend on. A workload of fixed shapes has none."""
        return tuple(symbols_in(*dict.fromkeys(open_sizes_in(self))))

    @cached_property
    def nominal(self) -> Workload:
        """The workload at the sizes that estimates are for: itself, if its shapes are fixed."""
        return at_nominal(self)

    @property
    def head(self) -> Step:
        """The first step, which decides the kind of kernel."""
        return self.steps[0]

    def argument_shapes(self, step: Step) -> list[Shape]:
        return [self.shapes[value] for value in step.arguments]

    @property
    def multiply_adds(self) -> int:
        return sum(step.primitive.multiply_adds(self.argument_shapes(step)) for step in self.steps)

    def bytes_needed(self, operand: int) -> int:
        """Return the bytes of an input that any schedule must read, padding left out."""
        return self._elements_needed[operand] * self.inputs[operand].layout.itemsize

    @cached_property
    def _elements_needed(self) -> dict[int, int]:
        needs = defaultdict(list)
        for step in self.steps:
            shapes = self.argument_shapes(step)
            for position, value in enumerate(step.arguments):
                if value < len(self.inputs):
                    needs[value].append(step.primitive.elements_needed(position, shapes))
        return {value: max(counts) for value, counts in needs.items()}

    def describe(self) -> str:
        """Return a summary such as `Conv+add+relu 1x64x56x56, 64x64x3x3`.

        The keys of subgraph records include it, so its wording must not change.
        """
        names = [_label(step.primitive) for step in self.steps]
        if len(names) > 5:
            names[4:] = [f"{len(names) - 4} more"]
        shapes = ["x".join(map(str, shape)) for shape in self.argument_shapes(self.head) if shape]
        return f"{'+'.join(names)} {', '.join(shapes[:2])}".strip()

    def evaluate(self, arrays: Sequence[Array]) -> Array:
        """Compute the reference result from logical arrays."""
        return self.evaluate_box(
            whole(self.output.shape), lambda operand, box: arrays[operand][slices_of(box)]
        )

    def evaluate_box(self, box: Box, read: Callable[[int, Box], Array]) -> Array:
        """Compute part of the reference result, reading no more of the inputs than it needs."""
        with np.errstate(all="ignore"):
            return self._value_in(len(self.shapes) - 1, box, read, {}).astype(self.output.dtype)

    def _value_in(
        self,
        value: int,
        box: Box,
        read: Callable[[int, Box], Array],
        known: dict[tuple[int, Box], Array],
    ) -> Array:
        if (value, box) in known:
            return known[value, box]
        if value < len(self.inputs):
            return known.setdefault((value, box), read(value, box))
        step = self.steps[value - len(self.inputs)]
        covered = step.primitive.widen(box, self.shapes[value])
        part, boxes = step.primitive.restrict(covered, self.argument_shapes(step))
        pairs = zip(step.arguments, boxes, strict=True)
        result = part.evaluate([self._value_in(*pair, read, known) for pair in pairs], step.dtype)
        inside = tuple((a - c, b - c) for (a, b), (c, _) in zip(box, covered, strict=True))
        return known.setdefault((value, box), result[slices_of(inside)])

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, whose digest is the key."""
        steps = [_step_to_json(step) for step in self.steps]
        return {"inputs": to_stored(self.inputs), "steps": steps, "output": to_stored(self.output)}

    @classmethod
    def from_json(cls, data: Any, *, may_be_open: bool = False, key: str | None = None) -> Workload:
        """Read the stored form. Raises `ShapeError` unless it is a consistent workload.

        A `key` is taken on trust, which saves working it out. Give only one that a checksum covers.
        """
        try:
            inputs = tuple(TensorType.from_json(operand) for operand in data["inputs"])
            steps = tuple(_step_from_json(dict(step)) for step in data["steps"])
            workload = cls(inputs, steps, TensorType.from_json(data["output"]))
            layouts = [operand.layout for operand in (*inputs, workload.output)]
            sizes = [size for layout in layouts for size in layout.shape]
            if workload.shapes[-1] != workload.output.shape or not steps:
                raise ShapeError("the steps do not give the output's shape")
            fixed = (size for size in sizes if not isinstance(size, Size))
            is_whole = all(type(size) is int and size > 0 for size in fixed)
            if not is_whole or (not may_be_open and workload.symbols):
                raise ShapeError("a dimension is not a positive whole number")
        except (KernelError, LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise ShapeError(f"not a valid workload ({error})") from None
        if key is not None:
            vars(workload)["key"] = str(key)
        return workload


@lru_cache(maxsize=4096)
def placed(workload: Workload, places: tuple[Place, ...]) -> Workload:
    """Return the workload with its inputs and its output in these places.

    Equal results are one object, whose key is worked out once.
    """
    tensors = (*workload.inputs, workload.output)
    *inputs, output = (replace(x, place=place) for x, place in zip(tensors, places, strict=True))
    return Workload(tuple(inputs), workload.steps, output)


def _label(primitive: Primitive) -> str:
    if isinstance(primitive, Map | Handwritten):
        return primitive.function
    return stored_name(type(primitive))


def _step_to_json(step: Step) -> dict[str, Any]:
    """Return the step's fields and its primitive's side by side, with the primitive's name."""
    own = to_stored(step)
    of_primitive = own.pop("primitive")
    return {"primitive": stored_name(type(step.primitive)), **of_primitive, **own}


def _step_from_json(fields: dict[str, Any]) -> Step:
    arguments, dtype = tuple(fields.pop("arguments")), fields.pop("dtype")
    revision = str(fields.pop("revision", ""))
    return Step(_primitive_from_json(fields), arguments, np.dtype(dtype).name, revision)


def _primitive_from_json(fields: dict[str, Any]) -> Primitive:
    if (name := fields.pop("primitive")) == stored_name(Handwritten):
        return Handwritten.from_json(fields)
    if name not in PRIMITIVES:
        raise ShapeError(f"there is no primitive {name!r}")
    if isinstance(slides := fields.get("slides"), list | tuple):
        fields["slides"] = [Slide(**from_stored(Slide, slide)) for slide in slides]
    return PRIMITIVES[name](**from_stored(PRIMITIVES[name], fields))


def digest(data: Any) -> str:
    """Return a stable name for JSON data."""
    text = json.dumps(data, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:24]
