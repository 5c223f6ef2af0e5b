"""Expands the options into gears: the input shapes for which a model is compiled."""

from __future__ import annotations

import logging
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from itertools import compress
from math import prod
from typing import NamedTuple

from aoe.errors import InputError, option_error
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import input_name, model_inputs
from aoe.kernels.ir.formats import Shape
from aoe.options import TuningOption, syntax
from aoe.options.rules import GEAR_OPTIONS, gears_in


class Gear(NamedTuple):
    """One set of input shapes."""

    label: str | None
    """The gear's numbers, such as "4" or "224,320", or None if the model has no gears."""
    shapes: Mapping[str, Shape]
    """The shape of each input. An open size is the top of its range, or -1 if that has none."""
    ranges: Mapping[str, tuple[syntax.Range | None, ...]] = {}
    """For each input that has an open size, the range of each axis, or None if it is fixed."""


def gears_of(options: TuningOption) -> list[Gear]:
    """Return the gears that the options ask for, the largest last. There is always at least one."""
    shapes = {n: tuple(map(syntax.upper_end, shape)) for n, shape in options.input_shape.items()}
    shapes = {name: shape for name, shape in shapes.items() if name not in options.fixed_input}
    if (found := gears_in(options)) is None:
        ranges = {name: tuple(map(syntax.range_of, options.input_shape[name])) for name in shapes}
        return [Gear(None, shapes, {name: each for name, each in ranges.items() if any(each)})]
    option, gears = found
    if option == "dynamic_image_size":
        _require_open_images(options, shapes)

    def filled(numbers: tuple[int, ...]) -> Gear:
        # Under `dynamic_dims` the inputs share the numbers out. Otherwise each takes them all.
        left = iter(numbers * len(shapes))
        sizes = {
            n: tuple(next(left) if s == -1 else s for s in shape) for n, shape in shapes.items()
        }
        return Gear(",".join(map(str, numbers)), sizes)

    return sorted(map(filled, sorted(gears)), key=lambda g: sum(map(prod, g.shapes.values())))


def at_the_top(gear: Gear, names: Container[str], limitation: str) -> Gear:
    """Fix the open sizes of the named inputs, where `limitation` says why they cannot stay open."""
    for name in (name for name in gear.ranges if name in names):
        if -1 in gear.shapes[name]:
            raise option_error(
                "input_shape",
                f"input_shape leaves a size of '{name}' open, and {limitation}. Give a positive "
                "number, or add dynamic_batch_size, dynamic_image_size or dynamic_dims.",
                "E10011",
            )
        logging.getLogger("aoe").warning(
            "'%s' takes only the top of its ranges, %s, as %s.",
            name,
            list(gear.shapes[name]),
            limitation,
        )
    return gear._replace(ranges={n: each for n, each in gear.ranges.items() if n not in names})


def exact_shapes(options: TuningOption, command: str) -> Mapping[str, Shape]:
    """Return the shapes of the smallest gear, for a command that keeps no size open."""
    gear = gears_of(options)[0]
    return at_the_top(gear, gear.ranges, f"{command} is for exact sizes").shapes


def for_inputs(options: TuningOption, names: Container[str]) -> TuningOption:
    """Narrow the options to a model that has only some of the inputs of `input_shape`."""
    shapes = {name: shape for name, shape in options.input_shape.items() if name in names}
    is_own = [
        n in names for n, shape in options.input_shape.items() for size in shape if size == -1
    ]
    own_dims = dict.fromkeys(tuple(compress(gear, is_own)) for gear in options.dynamic_dims)
    gears = {"dynamic_dims": tuple(own_dims)} if any(is_own) else dict.fromkeys(GEAR_OPTIONS, ())
    halves = tuple(name for name in options.input_fp16_nodes if name in names)
    fixed = {name: values for name, values in options.fixed_input.items() if name in names}
    own = {"input_shape": shapes, "input_fp16_nodes": halves, "fixed_input": fixed}
    return options.model_copy(update=own | gears)


def at_batch(options: TuningOption, file: ModelFile, batch: int) -> TuningOption:
    """Return options in which `batch` is the first size of each input that leaves that open."""
    inputs = model_inputs(file.proto.graph)
    names = [each.name for each in inputs]
    shapes = {input_name(name, names): shape for name, shape in options.input_shape.items()}
    has_batch = False
    for each in inputs:
        axes = each.dimensions
        known = shapes.get(each.name) or file.default_shapes.get(each.name) or axes
        if known and (not axes or isinstance(axes[0], str) or axes[0] == batch):
            has_batch = True
            sizes = [size for size in known[1:] if isinstance(size, int)]
            if len(sizes) == len(known) - 1:  # Else the compile asks for the missing ones.
                shapes[each.name] = (batch, *sizes)
    if not has_batch and all(each.dimensions is not None for each in inputs):
        raise InputError(
            f"{file.name} fixes its batch, so it cannot be {batch}. Export it with an open one."
        )
    return options.model_copy(update={"input_shape": shapes})


@contextmanager
def blaming_gear(gear: Gear) -> Iterator[None]:
    """Prefix an `InputError` in the block with the gear's label, if it has one."""
    try:
        yield
    except InputError as error:
        if gear.label is not None:
            error.args = (f"In gear {gear.label}: {error}",)
        raise


def _require_open_images(options: TuningOption, shapes: Mapping[str, Shape]) -> None:
    allowed = {"NCHW": [[2, 3]], "NHWC": [[1, 2]]}.get(options.input_format or "", [[2, 3], [1, 2]])
    for name, shape in shapes.items():
        open_axes = [axis for axis, size in enumerate(shape) if size == -1]
        if open_axes and (len(shape) != 4 or open_axes not in allowed):
            order = f" in {options.input_format}" if len(allowed) == 1 else ""
            raise option_error(
                "dynamic_image_size",
                f"The -1s of '{name}' are not just its height and width{order}. "
                "Correct input_shape or input_format, or use dynamic_dims.",
                "E10019",
            )
