"""How a compiled model's inputs and outputs differ from those of its source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from aoe.errors import InputError
from aoe.frontend.aipp.parameters import run_parameters
from aoe.frontend.aipp.settings import Aipp, extents_for, source_shape
from aoe.frontend.aipp.steps import dynamic_aipp, static_aipp
from aoe.kernels.ir.formats import Shape, is_float
from aoe.kernels.ir.graph import Graph, Node, Origin, Value, constant
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.sizes import UNBOUNDED, Symbol
from aoe.options.open_size import OpenAxes, OpenSize
from aoe.passes.precision import INPUT_FORMAT, OUTPUT_TYPE

Axis = TypeVar("Axis")

_PARAMETER = "/aipp/"
_ANY_IMAGE = Aipp(input_format="XRGB8888_U8")


class InputAdapter(BaseModel):
    """Converts what the user gives into a source model's input of this `shape` and `dtype`."""

    model_config = ConfigDict(frozen=True)

    shape: Shape
    dtype: str
    permutation: tuple[int, ...] | None = None
    """The transpose from the given order of axes, or from AIPP's NCHW, to the source model's."""
    is_half: bool = False
    aipp: Aipp | None = None

    @property
    def given_shape(self) -> Shape:
        """The input's shape, with its axes in the order in which the user gives them."""
        return self.in_given_order(self.shape)

    def in_given_order(self, axes: Sequence[Axis]) -> tuple[Axis, ...]:
        """Reorder what is known of the source model's axes, as the user gives them."""
        order = self.permutation or range(len(axes))
        return tuple(axes[list(order).index(axis)] for axis in range(len(axes)))

    @property
    def is_dynamic(self) -> bool:
        """Whether its AIPP settings come with each run."""
        return self.aipp is not None and self.aipp.aipp_mode == "dynamic"

    def inputs(self, name: str) -> dict[str, Value]:
        """Return the inputs that the compiled model takes in place of this one."""
        shape = self.given_shape
        if self.aipp is None:
            return {name: Value(shape, "float16" if self.is_half else self.dtype, name)}
        if not self.is_dynamic:
            image = source_shape(self.aipp, *extents_for(self.aipp, *shape[1:]))
            return {name: Value((shape[0], *image), "uint8", name)}
        parameters, _ = run_parameters([_ANY_IMAGE] * shape[0], shape)
        return {name: Value((self.aipp.max_src_image_size,), "uint8", name)} | {
            parameter_name(name, part): Value(array.shape, array.dtype.name)
            for part, array in parameters.items()
        }

    def convert(self, name: str, inputs: Mapping[str, Expr]) -> Expr:
        """Apply AIPP and the transpose. A float16 input stays so, as its readers can take it."""
        x, prefix = inputs[name], parameter_name(name, "")
        if self.is_dynamic:
            parts = {n.removeprefix(prefix): v for n, v in inputs.items() if n.startswith(prefix)}
            x = dynamic_aipp(x, parts, self.given_shape, self.dtype)
        elif self.aipp is not None:
            x = static_aipp(x, self.aipp, self.given_shape, self.dtype)
        return x.transpose(self.permutation) if self.permutation else x


class Interface(BaseModel):
    """The shapes of one gear, and the conversions that the options add around the model."""

    model_config = ConfigDict(frozen=True)

    gear: str | None = None
    source_shapes: dict[str, Shape] = {}
    """The shapes of the source model's inputs, with each open size at its top."""
    inlets: dict[str, InputAdapter] = {}
    output_dtypes: dict[str, str] = {}
    open_sizes: dict[str, OpenSize] = {}
    open_axes: OpenAxes = {}
    """Where the open sizes are, in the source model's order of axes."""

    @cached_property
    def given_axes(self) -> dict[str, tuple[int | str, ...]]:
        """For each input that has open sizes, each axis's size or name, in the user's order."""
        given = {}
        for name, sizes in sorted(self.open_axes.items()):
            pairs = zip(sizes, self.source_shapes[name], strict=True)
            axes = tuple(size or top for size, top in pairs)
            given[name] = self.inlets[name].in_given_order(axes) if name in self.inlets else axes
        return given

    @property
    def open_shapes(self) -> dict[str, Shape]:
        """The shapes of the source model's inputs, with a symbol for each open size."""
        sizes = {
            name: Symbol(
                name, size.low, UNBOUNDED if size.high is None else size.high, size.top
            ).size
            for name, size in self.open_sizes.items()
        }
        return self.source_shapes | {
            name: tuple(
                sizes[a] if a else n for a, n in zip(axes, self.source_shapes[name], strict=True)
            )
            for name, axes in self.open_axes.items()
        }

    @property
    def ranges(self) -> dict[str, list[int | str]]:
        """The shape of each input that has open sizes, as `input_shape` writes it."""
        return {
            name: [axis if isinstance(axis, int) else str(self.open_sizes[axis]) for axis in axes]
            for name, axes in self.given_axes.items()
        }

    @property
    def top_shapes(self) -> dict[str, list[int]]:
        """The shape that reports describe, of each input that has open sizes."""
        return {
            name: [axis if isinstance(axis, int) else self.open_sizes[axis].top for axis in axes]
            for name, axes in self.given_axes.items()
        }

    def sizes_of(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        """Return each open size's value in a run whose inputs have these shapes.

        Raises `InputError` if a shape is outside its ranges, or if tied axes differ.
        """
        sizes: dict[str, int] = {}
        for name, axes in self.given_axes.items():
            self.require_in_range(name, shape := shapes[name])
            for axis, size in zip(axes, shape, strict=True):
                if isinstance(axis, str) and sizes.setdefault(axis, size) != size:
                    first = next(n for n, each in self.given_axes.items() if axis in each)
                    raise InputError(
                        f"The model has one size called '{axis}', but it is {sizes[axis]} in input "
                        f"'{first}' and {size} in input '{name}'. Make them equal."
                    )
        return sizes

    def require_in_range(self, name: str, shape: Shape) -> None:
        """Raise `InputError` unless an input that has open sizes may have this shape."""
        axes = self.given_axes[name]
        if len(axes) == len(shape) and all(
            size == axis if isinstance(axis, int) else size in self.open_sizes[axis]
            for axis, size in zip(axes, shape, strict=True)
        ):
            return
        raise InputError(
            f"Input '{name}' has shape {list(shape)}, but the model was compiled for "
            f"[{', '.join(map(str, self.ranges[name]))}]. Keep each size in its range, or compile "
            "with another input_shape."
        )

    def at(self, shapes: Mapping[str, Shape]) -> Interface:
        """Return the interface with no size open, for a run whose inputs have these shapes."""
        source_shapes, inlets = dict(self.source_shapes), dict(self.inlets)
        for name in self.open_axes:
            self.require_in_range(name, shape := tuple(shapes[name]))
            if inlet := inlets.get(name):
                shape = tuple(shape[axis] for axis in inlet.permutation or range(len(shape)))
                inlets[name] = inlet.model_copy(update={"shape": shape})
            source_shapes[name] = shape
        return Interface(
            gear=self.gear,
            source_shapes=source_shapes,
            inlets=inlets,
            output_dtypes=self.output_dtypes,
        )

    def with_tops(self, tops: Mapping[str, int]) -> Interface:
        """Return the interface in which reports describe other sizes. The ranges stay."""
        sizes = {n: size.model_copy(update={"top": tops[n]}) for n, size in self.open_sizes.items()}
        given = {
            name: tuple(axis if isinstance(axis, int) else tops[axis] for axis in axes)
            for name, axes in self.given_axes.items()
        }
        return self.at(given).model_copy(update={"open_sizes": sizes, "open_axes": self.open_axes})

    def wrap(self, source: Graph) -> Graph:
        """Return the graph with the conversions of its inputs and outputs added."""
        if not self.inlets and not self.output_dtypes:
            return source
        graph, replaced = Graph(fold_limit=source.fold_limit), {}
        for name, value in source.inputs.items():
            if inlet := self.inlets.get(name):
                inlet = inlet.model_copy(update={"shape": value.shape})  # It may be open.
            graph.inputs |= (own := inlet.inputs(name) if inlet else {name: value})
            if inlet:
                graph.origins = (Origin(name, "Aipp" if inlet.aipp else INPUT_FORMAT),)
                replaced[value] = inlet.convert(
                    name, {n: Expr(graph, v) for n, v in own.items()}
                ).value
        for node in source.nodes:
            inputs = [replaced.get(value, value) for value in node.inputs]
            graph.nodes.append(Node(node.operation, inputs, node.outputs, node.origins))
        for name, value in source.outputs.items():
            graph.origins = (Origin(name, OUTPUT_TYPE),)
            result = Expr(graph, replaced.get(value, value))
            graph.outputs[name] = _converted(
                result, self.output_dtypes.get(name, value.dtype)
            ).value
        return graph

    def source_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the source model's inputs, by doing the same conversions in numpy."""
        own = {name: value for name, value in inputs.items() if not self.is_parameter(name)}
        for name, inlet in self.inlets.items():
            known = {n: Expr(Graph(), constant(inputs[n])) for n in inlet.inputs(name)}
            own[name] = np.ascontiguousarray(
                inlet.convert(name, known).value.elements(), inlet.dtype
            )
        return own

    def as_output(self, name: str, source_output: Any) -> Any:
        """Convert one of the source model's outputs as the compiled model does."""
        if name not in self.output_dtypes:
            return source_output
        known = Expr(Graph(), constant(source_output))
        return _converted(known, self.output_dtypes[name]).value.elements()

    def is_parameter(self, name: str) -> bool:
        """Return whether an input of the plan is a dynamic AIPP setting, and not the user's."""
        return name.rpartition(_PARAMETER)[0] in self.inlets


def parameter_name(input_name: str, part: str) -> str:
    """Return the name of the hidden input that carries one dynamic AIPP setting."""
    return f"{input_name}{_PARAMETER}{part}"


def _converted(x: Expr, dtype: str) -> Expr:
    """Cast a tensor. A cast to an integer type rounds toward zero, and saturates."""
    if x.dtype in (dtype, "bool") or is_float(dtype):
        return x.cast(dtype)
    x, low, high = x.widened(), np.iinfo(dtype).min, np.iinfo(dtype).max
    if not is_float(x.dtype):
        return x.clip(max(low, np.iinfo(x.dtype).min), min(high, np.iinfo(x.dtype).max)).cast(dtype)
    top = np.array(high, x.dtype)
    return x.clip(low, float(np.nextafter(top, 0 * top) if int(top) > high else top)).cast(dtype)
