"""Turns the inputs that `fixed_input` names into constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from math import prod
from typing import TypeAlias

import numpy as np
import onnx

from aoe.errors import InputError, option_error
from aoe.frontend.host.session import OLDEST_IR_VERSION
from aoe.frontend.importer.inputs import ModelInput, describe_shape, input_name, model_inputs
from aoe.kernels.ir.formats import Array, Shape
from aoe.kernels.ir.graph import DTYPES

Elements: TypeAlias = Sequence[bool | int | float]


def fix_inputs(
    model: onnx.ModelProto,
    values: Mapping[str, Elements],
    shapes: Mapping[str, Sequence[int | str]],
) -> dict[str, Array]:
    """Replace inputs by initializers, in place, and return those. `shapes` are `input_shape`'s."""
    graph = model.graph
    inputs = {each.name: each for each in model_inputs(graph)}
    given_shapes = {input_name(name, inputs): tuple(shape) for name, shape in shapes.items()}
    arrays = {}
    for written, elements in values.items():
        if (name := input_name(written, inputs)) not in inputs:
            raise _unknown(written, list(inputs))
        arrays[name] = _typed(inputs[name], elements).reshape(_shape(inputs[name], len(elements)))
        if given_shapes.get(name, shape := arrays[name].shape) != shape:
            raise _fault(
                f"makes '{name}' a constant of shape {list(shape)}, but input_shape gives it "
                f"{list(given_shapes[name])}. Drop it from one of them"
            )
    graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in arrays.items())
    model.ir_version = max(model.ir_version, OLDEST_IR_VERSION)
    for position in reversed(range(len(graph.input))):
        if graph.input[position].name in arrays:
            del graph.input[position]
    return arrays


def _typed(each: ModelInput, elements: Elements) -> Array:
    if each.dtype not in DTYPES:
        raise _fault(f"names '{each.name}', which is a {each.dtype}. Fix only tensors of numbers")
    dtype = np.dtype(each.dtype)
    for element in elements:
        if dtype.kind == "b":
            fits, wanted = element in (0, 1), "true or false"
        elif dtype.kind == "f":
            limit = float(np.finfo(dtype).max)
            fits, wanted = abs(element) <= limit, f"a number within ±{limit:g}"
        else:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            fits = low <= element <= high and element == int(element)
            wanted = f"a whole number from {low} to {high}"
        if not fits or (isinstance(element, bool) and dtype.kind != "b"):
            shown = str(element).lower()
            raise _fault(f"gives '{each.name}' {shown}, but it is {each.dtype}. Give {wanted}")
    return np.array(elements, dtype)


def _shape(each: ModelInput, count: int) -> Shape:
    """Return the input's shape for `count` elements. The last open axis takes what is left."""
    if (axes := each.dimensions) is None:
        return () if count == 1 else (count,)
    sizes = [axis if isinstance(axis, int) else 1 for axis in axes]
    if open_axes := [number for number, axis in enumerate(axes) if isinstance(axis, str)]:
        sizes[open_axes[-1]] = count // max(prod(sizes), 1)
    if prod(sizes) != count:
        raise _fault(
            f"gives '{each.name}' {count} value(s), but its shape is {describe_shape(axes)}. "
            "Give one for each element, with commas between them"
        )
    return tuple(sizes)


def _unknown(name: str, names: Sequence[str]) -> InputError:
    nearest = get_close_matches(name[:200], names, n=1, cutoff=0.5)
    return option_error(
        "fixed_input",
        f"fixed_input names {name[:200]!r}, which is not an input of the model. "
        f"Its inputs are: {', '.join(map(repr, names)) or 'none'}."
        + (f" Did you mean {nearest[0]!r}?" if nearest else ""),
        "E10016",
    )


def _fault(text: str) -> InputError:
    return option_error("fixed_input", f"fixed_input {text}.")
