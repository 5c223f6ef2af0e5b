"""Finds the gear that a run's inputs are for, and converts them for that gear's plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aoe.artifact.build import Build
from aoe.artifact.interface import parameter_name
from aoe.errors import InputError
from aoe.frontend.aipp.run_inputs import AippSettings, dynamic_inputs, is_plain_bytes, settings_from
from aoe.frontend.aipp.settings import Aipp
from aoe.kernels.errors import ShapeError
from aoe.kernels.ir.formats import Shape
from aoe.runtime.interpreter import ShapeMismatchError, accepted_inputs


def gear_and_inputs(
    builds: Sequence[Build], inputs: Mapping[str, Any], aipp: AippSettings | None
) -> tuple[int, dict[str, Any]]:
    """Return the number of the one gear that takes the inputs, and the inputs as it takes them."""
    is_dynamic = any(inlet.is_dynamic for inlet in builds[-1].interface.inlets.values())
    if aipp is not None and not is_dynamic:
        raise InputError("The model has no dynamic AIPP, so it takes no settings. Drop them.")
    if fixed := builds[-1].recipe.fixed_inputs:
        inputs = without_fixed(inputs, fixed)
    blocks, fitting, mismatches = [] if aipp is None else settings_from(aipp), [], []
    for number, build in enumerate(builds):
        try:
            plan = build.running_plan
            accepted = accepted_inputs(plan, _with_images(build, inputs, blocks, len(builds) == 1))
            fitting.append((number, {n: accepted[t] for n, t in plan.inputs.items()}))
        except InputError as error:
            mismatches.append(error)
    if len(fitting) == 1:
        return fitting[0]
    gears = "; ".join(str(build.interface.gear) for build in builds)
    if fitting:
        raise InputError(
            f"The inputs fit several of the gears, which are {gears}. Give each image its shape, "
            "or run one of the model's `gears`."
        )
    others = [error for error in mismatches if not isinstance(error, ShapeMismatchError)]
    if len(builds) == 1 and not others:
        _require_suited(builds[0], inputs)
    if len(builds) == 1 or others:
        raise (others or mismatches)[-1]
    given = ", ".join(f"'{name}' {list(np.shape(value))}" for name, value in inputs.items())
    largest = builds[-1].plan
    takes = ", ".join(
        f"'{name}' {list(largest.tensors[largest.inputs[name]].type.shape)}" for name in inputs
    )
    raise InputError(
        f"No gear takes {given}. The gears are {gears}; the last takes {takes}. "
        "Pad the inputs to one of them, or compile with more gears."
    )


def _require_suited(build: Build, inputs: Mapping[str, Any]) -> None:
    """Name the condition, if one is why a plan has a fixed size where its input has a range."""
    if build.opened and (shapes := open_shapes_in(build, inputs)):
        try:
            build.opened.plan.sizing.check(build.interface.sizes_of(shapes))
        except ShapeError as error:
            raise InputError(str(error)) from None


def open_shapes_in(build: Build, inputs: Mapping[str, Any]) -> dict[str, Shape] | None:
    """Return the shape of each input that has open sizes, or None if one is missing or ragged."""
    try:
        return {name: np.shape(inputs[name]) for name in build.interface.open_axes}
    except (LookupError, TypeError, ValueError):
        return None


def without_fixed(inputs: Mapping[str, Any], fixed: Mapping[str, Sequence[float]]) -> Any:
    """Drop the inputs that were made constants, which must have the values of those."""
    if not isinstance(inputs, Mapping):
        return inputs
    kept = dict(inputs)
    for written, values in fixed.items():
        # TensorFlow's users write a placeholder with or without its `:0`.
        spellings = (written, written.removesuffix(":0"), f"{written}:0")
        name = next((each for each in spellings if each in kept), None)
        if name is not None and not _equals(kept.pop(name), values):
            shown = ",".join(str(value).lower() for value in values[:8])
            raise InputError(
                f"Input '{name}' was fixed at {shown}{'...' * (len(values) > 8)} when the model "
                "was compiled, and is given another value. Leave it out, or compile with another "
                "fixed_input."
            )
    return kept


def _equals(given: Any, values: Sequence[float]) -> bool:
    try:
        array = np.ravel(given)
    except ValueError:  # It is ragged.
        return False
    if array.tolist() == list(values):
        return True
    with np.errstate(over="ignore"):
        return array.dtype.kind == "f" and np.array_equal(array, np.array(values, array.dtype))


def _with_images(
    build: Build, inputs: Mapping[str, Any], blocks: Sequence[Aipp], is_only_gear: bool
) -> Any:
    """Shape AIPP's raw images for this gear, and add the inputs of dynamic AIPP settings.

    With several gears, it is the size of an image's bytes that tells them apart.
    """
    inlets = {name: inlet for name, inlet in build.interface.inlets.items() if inlet.aipp}
    if not inlets or not isinstance(inputs, Mapping):
        return inputs
    adapted, names = (
        dict(inputs),
        [n for n in build.plan.inputs if not build.interface.is_parameter(n)],
    )
    several_are_dynamic = sum(inlet.is_dynamic for inlet in inlets.values()) > 1
    for name in inlets.keys() & inputs.keys():
        inlet, shape = inlets[name], build.plan.tensors[build.plan.inputs[name]].type.shape
        if inlet.is_dynamic:
            own = [b for b in blocks if not several_are_dynamic or _is_for(b, name, names)]
            adapted[name], parameters = dynamic_inputs(
                name, inputs[name], own, shape[0], inlet.given_shape, may_be_padded=is_only_gear
            )
            adapted |= {parameter_name(name, part): array for part, array in parameters.items()}
        elif is_plain_bytes(inputs[name], shape):
            adapted[name] = inputs[name].reshape(shape)
    return adapted


def _is_for(block: Aipp, name: str, names: Sequence[str]) -> bool:
    written = block.related_input_name
    return written == name if written else block.related_input_rank == names.index(name)
