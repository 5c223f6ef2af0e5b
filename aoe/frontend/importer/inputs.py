"""Describes a model's inputs, and checks the shapes that the user gives them."""

import difflib
import shlex
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import onnx

from aoe.errors import InputError, option_error
from aoe.frontend.importer.tensors import dtype_name
from aoe.kernels.ir.formats import Shape


@dataclass(frozen=True, slots=True)
class ModelInput:
    name: str
    type: onnx.TypeProto

    @property
    def is_tensor(self) -> bool:
        return bool(self.type.HasField("tensor_type"))

    @property
    def dtype(self) -> str:
        if self.is_tensor:
            return dtype_name(self.type.tensor_type.elem_type)
        return (self.type.WhichOneof("value") or "unknown").removesuffix("_type")

    @property
    def dimensions(self) -> list[int | str] | None:
        """A size or a name ("?" if it has none) for each axis, or None if the rank is unknown."""
        if not self.type.tensor_type.HasField("shape"):
            return None
        axes = self.type.tensor_type.shape.dim
        return [
            axis.dim_value
            if axis.HasField("dim_value") and axis.dim_value >= 0
            else axis.dim_param or "?"
            for axis in axes
        ]

    @property
    def is_unfixed(self) -> bool:
        """Whether this is a tensor whose rank, or one of whose sizes, is left open."""
        axes = self.dimensions
        return self.is_tensor and (axes is None or any(isinstance(axis, str) for axis in axes))


def describe_shape(axes: Sequence[int | str] | None) -> str:
    return "unknown" if axes is None else f"[{', '.join(map(str, axes))}]"


def model_inputs(graph: onnx.GraphProto) -> list[ModelInput]:
    """Return the inputs that a run must supply, which excludes initializers."""
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    return [ModelInput(info.name, info.type) for info in graph.input if info.name not in weights]


def input_name(written: str, names: Container[str]) -> str:
    """Return the input that the user's spelling means, or that spelling if none matches.

    TensorFlow's users write a placeholder with or without its `:0`.
    """
    spellings = (written, written.removesuffix(":0"), f"{written}:0")
    return next((name for name in spellings if name in names), written)


def fixed_types(
    inputs: Sequence[ModelInput], given: Mapping[str, Shape]
) -> dict[str, onnx.TypeProto]:
    """Return each input's type with a size for every dimension, or raise if one is left open."""
    check_shapes(inputs, given)
    if unfixed := [each for each in inputs if each.is_unfixed and each.name not in given]:
        listed = ", ".join(f"{each.name!r} {describe_shape(each.dimensions)}" for each in unfixed)
        raise option_error(
            "input_shape",
            f"The model leaves dimensions unfixed: {listed}. Give the sizes that you will run, "
            f"for example {input_shape_flag(example_shapes(inputs, given))}",
            "E11005",
        )
    return {
        each.name: onnx.helper.make_tensor_type_proto(
            each.type.tensor_type.elem_type, given[each.name]
        )
        if each.name in given
        else each.type
        for each in inputs
    }


def check_shapes(inputs: Sequence[ModelInput], given: Mapping[str, Shape]) -> None:
    """Raise `InputError` if a given shape names no input, or contradicts the model."""
    tensors = {each.name: each for each in inputs if each.is_tensor}
    for name, shape in given.items():
        if name not in tensors:
            raise _unknown_input(name, list(tensors))
        axes = tensors[name].dimensions
        if problem := shape_mismatch(axes, shape):
            raise option_error(
                "input_shape",
                f"input_shape gives {name!r} the shape {list(shape)}, but {problem}. "
                f"Give a shape that fits the model's: {describe_shape(axes)}.",
                "E10049" if axes is not None and len(axes) != len(shape) else "E10050",
            )


def example_shapes(inputs: Sequence[ModelInput], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """Return the given shapes, and likely ones for the other inputs that need one."""
    sizes = {
        axis: size
        for each in inputs
        for axis, size in zip(each.dimensions or (), given.get(each.name, ()), strict=False)
        if axis != "?"
    }
    shapes = {}
    for each in (each for each in inputs if each.is_unfixed or given.get(each.name)):
        axes = each.dimensions or ["?"] * 4
        shapes[each.name] = given.get(each.name) or _example(axes, sizes)
        # Axes of one name have one size.
        sizes = {a: n for a, n in zip(axes, shapes[each.name], strict=False) if a != "?"} | sizes
    return with_sums(inputs, shapes) | {name: given[name] for name in shapes if given.get(name)}


def with_sums(inputs: Sequence[ModelInput], shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """Return the shapes with each axis that is named as a sum set to that sum.

    For example, a decoder's mask has an axis called `past + new`.
    """
    axes = {
        each.name: each.dimensions for each in inputs if each.dimensions and each.name in shapes
    }
    sizes = {a: size for name in axes for a, size in zip(axes[name], shapes[name], strict=False)}

    def summed(axis: int | str, size: int) -> int:
        terms = [term.strip() for term in str(axis).split("+")]
        is_sum = len(terms) > 1 and all(term in sizes or term.isdecimal() for term in terms)
        return sum(sizes[t] if t in sizes else int(t) for t in terms) if is_sum else size

    return dict(shapes) | {name: tuple(map(summed, axes[name], shapes[name])) for name in axes}


def input_shape_flag(shapes: Mapping[str, Shape]) -> str:
    text = ";".join(f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items())
    return f"--input_shape={shlex.quote(text)}"


def _example(axes: Sequence[int | str], sizes: Mapping[int | str, int]) -> Shape:
    usual = [1, 3, 224, 224] if len(axes) == 4 else [1, *[128] * len(axes)]  # Images, or text.
    if len(axes) == 3 and isinstance(axes[0], int) and axes[0] > 1:
        usual[1] = 1  # A recurrent state has its layers first, and then the batch.
    return tuple(
        axis if isinstance(axis, int) else sizes.get(axis, 1 if "batch" in axis else usual[index])
        for index, axis in enumerate(axes)
    )


def _unknown_input(name: str, names: Sequence[str]) -> InputError:
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    return option_error(
        "input_shape",
        f"input_shape names {name!r}, which is not an input of the model. "
        f"Its inputs are: {', '.join(map(repr, names)) or 'none'}."
        + (f" Did you mean {nearest[0]!r}?" if nearest else ""),
        "E10016",
    )


def shape_mismatch(axes: Sequence[int | str] | None, shape: Shape) -> str | None:
    """Return why an input with these axes cannot take a shape, or None if it can."""
    if not all(0 <= size < 2**63 for size in shape):
        return "a size is negative or too large"
    if axes is None:
        return None
    if len(axes) != len(shape):
        return f"it has {len(axes)} dimensions, not {len(shape)}"
    for index, (axis, size) in enumerate(zip(axes, shape, strict=True)):
        # Some old exporters write 0 for an open size, so that one may be replaced.
        if isinstance(axis, int) and axis not in (size, 0):
            return f"the model fixes dimension {index} at {axis}"
    return None
