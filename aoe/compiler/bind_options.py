"""Binds the options to one model: finds the inputs, outputs and nodes that they name."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from aoe.artifact.interface import InputAdapter, Interface
from aoe.artifact.recipe import Recipe
from aoe.errors import blaming_option, option_error
from aoe.frontend.aipp.settings import Aipp, fault
from aoe.frontend.gears import Gear, at_the_top
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import ModelInput, fixed_types, input_name, model_inputs
from aoe.frontend.importer.outputs import tensor_for
from aoe.frontend.importer.tensors import static_shape
from aoe.frontend.open_sizes import open_sizes_of, sole_branches, with_valid_tops
from aoe.kernels.ir.formats import Shape, is_float
from aoe.kernels.ir.graph import ALL_DTYPES, DTYPES, Graph
from aoe.options.fields import TENSORFLOW
from aoe.options.operator_names import Selection, listed

_CHANNELS_LAST = ("NHWC", "NDHWC")
_CHANNELS_FIRST = ("NCHW", "NCDHW")
_MAX_COLOURS = 4

_log = logging.getLogger("aoe")


def interface_of(
    file: ModelFile, recipe: Recipe, gear: Gear, sample_shapes: Sequence[Mapping[str, Shape]] = ()
) -> Interface:
    """Return one gear's input shapes and open sizes, and the conversions that the options ask for.

    The samples give a size that has no upper limit the value that reports describe.
    """
    inputs = {each.name: each for each in model_inputs(file.proto.graph)}
    names = list(file.original_inputs or inputs)
    dropped = set(names) - inputs.keys()
    transposes = {name: _permutation(each, file, recipe) for name, each in inputs.items()}
    shapes = {name: shape for name, shape in file.default_shapes.items() if name in inputs}
    aipp, ranges = _aipp_by_input(recipe.aipp, names), {}
    images = [written for written in gear.ranges if input_name(written, names) in aipp]
    gear = at_the_top(gear, images, "AIPP is for exact sizes")
    for written, shape in gear.shapes.items():
        name, limits = input_name(written, names), gear.ranges.get(written, ())
        if (order := transposes.get(name)) and len(order) == len(shape):
            if _fits(inputs[name], transposed := tuple(shape[axis] for axis in order)):
                shape, limits = transposed, limits and tuple(limits[axis] for axis in order)
            elif _fits(inputs[name], shape):
                transposes[name] = None
                _log.warning("input_shape has '%s' in the model's order, so it keeps that.", name)
        if name not in dropped:
            shapes[name], ranges[name] = shape, limits
    seen = [{n: _transposed(s, transposes.get(n)) for n, s in at.items()} for at in sample_shapes]
    branches = sole_branches(file.proto.graph) if gear.ranges else {}
    open_sizes, open_axes = open_sizes_of(list(inputs.values()), shapes, ranges, seen, branches)
    for name in ranges.keys() & inputs.keys():
        tops = {a: open_sizes[size].top for a, size in enumerate(open_axes.get(name, ())) if size}
        shapes[name] = _bounded(shapes[name], tops, inputs[name])
    with blaming_option("input_shape"):
        fixed_types(list(inputs.values()), shapes)
    shapes, open_sizes = with_valid_tops(file, shapes, open_sizes, open_axes)
    types = fixed_types(list(inputs.values()), shapes)
    _warn_of_unused_format(recipe, {len(static_shape(each) or ()) for each in types.values()})
    halves = _half_inputs(recipe, inputs, dropped)
    if both := sorted(aipp.keys() & halves):
        message = f"Input '{both[0]}' has AIPP, and so takes bytes. Drop it from input_fp16_nodes."
        raise option_error("input_fp16_nodes", message, "E10034")

    inlets = {}
    for name, each in inputs.items():
        shape, permutation = static_shape(types[name]) or (), transposes[name]
        if name in aipp:
            permutation = (0, 2, 3, 1) if _has_channels_last(each, shape, file, recipe) else None
        if permutation or name in aipp or name in halves:
            inlets[name] = InputAdapter(
                shape=shape,
                dtype=each.dtype,
                permutation=permutation,
                is_half=name in halves,
                aipp=aipp.get(name),
            )
    return Interface(
        gear=gear.label,
        source_shapes=shapes,
        inlets=inlets,
        output_dtypes=_output_dtypes(file, recipe),
        open_sizes=open_sizes,
        open_axes=open_axes,
    )


def check_against_graph(graph: Graph, recipe: Recipe, interface: Interface) -> None:
    """Refuse a conversion that cannot apply, and warn of names that match no node."""
    for name, inlet in interface.inlets.items():
        if inlet.permutation and graph.inputs[name].dtype not in ALL_DTYPES:
            cause = f"Input '{name}' is {inlet.dtype}, which only the host has"
            raise option_error("input_format", f"{cause}. Give it in the model's own order.")
    for name in interface.output_dtypes:
        if graph.outputs[name].dtype not in ALL_DTYPES:
            cause = f"Output '{name}' has a shape or type that only the host has"
            raise option_error("output_type", f"{cause}. Give output_type for other outputs only.")
    origins, precision = {o for node in graph.nodes for o in node.origins}, recipe.precision
    chosen: dict[str, Sequence[Selection]] = {
        "keep_dtype": [precision.kept],
        "modify_mixlist": [Selection(types=tuple(type for type, *_ in precision.mixlist))],
        "customize_dtypes": [rule.nodes for rule in precision.custom],
        "the operators' precision modes": [rule.nodes for rule in precision.by_operator],
    }
    for option, selections in chosen.items():
        if unmatched := [entry for each in selections for entry in each.unmatched(origins)]:
            _log.warning("No node matches %s, in %s.", listed(unmatched), option)


def _warn_of_unused_format(recipe: Recipe, ranks: set[int]) -> None:
    """Warn of an `input_format` that has the rank of no input.

    Commands give NCHW or NHWC out of habit even for a model without images, which is harmless.
    """
    rank = len(recipe.input_format or "")
    if rank not in ranks and (rank == 5 or (rank == 4 and 5 in ranks)):
        _log.warning(
            "input_format %s changes nothing, as it is for inputs of %d axes and the model has "
            "none. Give a format with as many letters as the input has axes, or drop it.",
            recipe.input_format,
            rank,
        )


def _evidently_channels_last(each: ModelInput, file: ModelFile) -> bool | None:
    """Return whether the model has this input's channels last, or None if it does not show."""
    axes = file.default_shapes.get(each.name) or each.dimensions or ()
    if len(axes) not in (4, 5):
        return None
    if any(
        node.op_type == "Conv" and node.input[:1] == [each.name] for node in file.proto.graph.node
    ):
        return False
    first, last = (isinstance(size, int) and size <= _MAX_COLOURS for size in (axes[1], axes[-1]))
    return None if first == last else last


def _permutation(each: ModelInput, file: ModelFile, recipe: Recipe) -> tuple[int, ...] | None:
    """Return the transpose that `input_format` asks for, if any.

    Commands give their framework's usual format out of habit, so only the other one counts.
    """
    is_last, axes = _evidently_channels_last(each, file), range(len(each.dimensions or ()))
    if len(axes) != len(recipe.input_format or ""):
        return None
    if recipe.input_format in _CHANNELS_LAST and is_last is False:
        return 0, axes[-1], *axes[1:-1]
    if recipe.input_format in _CHANNELS_FIRST and is_last and file.framework == TENSORFLOW:
        return 0, *axes[2:], 1
    return None


def _fits(each: ModelInput, shape: Shape) -> bool:
    pairs = zip(each.dimensions or (), shape, strict=True)
    return all(isinstance(own, str) or size in (own, -1) for own, size in pairs)


def _transposed(shape: Shape, order: tuple[int, ...] | None) -> Shape:
    return tuple(shape[axis] for axis in order) if order and len(order) == len(shape) else shape


def _bounded(shape: Shape, tops: Mapping[int, int], each: ModelInput) -> Shape:
    """Replace each -1 by the top of its open size, or by the size that the model fixes there."""
    own = {axis: size for axis, size in enumerate(each.dimensions or ()) if isinstance(size, int)}
    known = own | dict(tops)
    return tuple(known.get(axis, 1) if size == -1 else size for axis, size in enumerate(shape))


def _has_channels_last(each: ModelInput, shape: Shape, file: ModelFile, recipe: Recipe) -> bool:
    if len(shape) != 4 or each.dtype not in DTYPES:
        cause = f"input '{each.name}' is {each.dtype} {list(shape)}, and not a batch of images"
        raise fault(cause, "Check related_input_rank")
    if (is_last := _evidently_channels_last(each, file)) is not None:
        return is_last
    if (shape[1] <= _MAX_COLOURS) != (shape[3] <= _MAX_COLOURS):
        return shape[3] <= _MAX_COLOURS
    return recipe.input_format == "NHWC" if recipe.input_format else file.framework == TENSORFLOW


def _aipp_by_input(blocks: Sequence[Aipp], names: list[str]) -> dict[str, Aipp]:
    found = {}
    for block in blocks:
        rank, written = block.related_input_rank, block.related_input_name
        name = input_name(written, names) if written else (names[rank:] or [""])[0]
        if name not in names:
            field = f"related_input_name '{written}'" if written else f"related_input_rank {rank}"
            raise fault(f"{field} is not an input", f"The inputs are {listed(names)}")
        if name in found:
            raise fault(
                f"two blocks are for input '{name}'", "Give each its own related_input_rank"
            )
        found[name] = block
    return found


def _half_inputs(recipe: Recipe, inputs: Mapping[str, ModelInput], dropped: set[str]) -> set[str]:
    names = {input_name(written, {*inputs, *dropped}) for written in recipe.half_inputs} - dropped
    floats = [name for name, each in inputs.items() if is_float(each.dtype)]
    if wrong := sorted(names.difference(floats)):
        raise option_error(
            "input_fp16_nodes",
            f"input_fp16_nodes names '{wrong[0]}', which is not a float input. "
            f"Those are: {listed(floats) or 'none'}.",
            "E10017" if wrong[0] in inputs else "E10016",
        )
    return names


def _output_dtypes(file: ModelFile, recipe: Recipe) -> dict[str, str]:
    outputs = [info.name for info in file.proto.graph.output]
    by_entry = dict(zip(recipe.out_nodes, outputs, strict=False))
    dtypes = dict.fromkeys(outputs, recipe.output_types[""]) if "" in recipe.output_types else {}
    for entry, dtype in recipe.output_types.items():
        if entry:
            name = by_entry.get(entry) or tensor_for(entry, file.proto.graph)
            if name not in outputs:
                message = (
                    f"output_type names '{entry}', which is not an output. Add it to out_nodes."
                )
                raise option_error("output_type", message, "E10016")
            dtypes[name] = dtype
    return dtypes
