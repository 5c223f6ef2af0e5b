"""Takes from the samples the sizes that the model and the options leave open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from aoe.errors import option_error
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import ModelInput, input_name, model_inputs, shape_mismatch
from aoe.kernels.ir.formats import Shape
from aoe.options import TuningOption, merged
from aoe.options.rules import MAX_GEARS, gears_in
from aoe.runtime.samples import Sample


def with_sample_sizes(
    options: TuningOption, file: ModelFile, samples: Sequence[Sample]
) -> TuningOption:
    """Return the options with a shape for each open input, and gears if the samples differ."""
    inputs = model_inputs(file.proto.graph)
    names = {each.name for each in inputs}
    given = {input_name(written, names) for written in options.input_shape}
    unfixed = [each.name for each in inputs if each.is_unfixed and each.name not in given]
    # With AIPP, an image's bytes do not show the model's shape.
    if not (samples and unfixed) or options.insert_op_conf:
        return options
    seen = {name: [sample.feeds[name].shape for sample in samples] for name in unfixed}
    shapes = {name: _common(name, each) for name, each in seen.items()}
    for each in inputs:
        _check_fit(each, seen.get(each.name, ()), may_be_transposed=bool(options.input_format))
    fields: dict[str, object] = {"input_shape": options.input_shape | shapes}
    if any(-1 in shape for shape in shapes.values()):
        fields["dynamic_dims"] = _gears(options, shapes, seen)
    return merged(options, fields)


def _check_fit(each: ModelInput, shapes: Sequence[Shape], *, may_be_transposed: bool) -> None:
    """Refuse samples that do not fit an input, before their sizes pass for an `input_shape`."""
    axes = each.dimensions or ()
    for shape in shapes:
        is_undecided = may_be_transposed and len(shape) == len(axes)
        if not is_undecided and (fault := shape_mismatch(each.dimensions, shape)):
            raise option_error(
                "sample_input",
                f"A sample gives '{each.name}' the shape {list(shape)}, but {fault}. "
                f"Give samples that fit the model's: [{', '.join(map(str, axes))}].",
            )


def _common(name: str, shapes: Sequence[Shape]) -> Shape:
    """Return the sizes that all the shapes share, with -1 for each other one."""
    if len(set(map(len, shapes))) > 1:
        message = f"The samples give '{name}' different numbers of axes. Give each the same."
        raise option_error("sample_input", message)
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=True))


def _gears(
    options: TuningOption, shapes: Mapping[str, Shape], seen: Mapping[str, Sequence[Shape]]
) -> list[Shape]:
    columns = [
        [each[axis] for each in seen[name]]
        for name, shape in shapes.items()
        for axis, size in enumerate(shape)
        if size == -1
    ]
    gears = sorted(set(zip(*columns, strict=True)))
    if gears_in(options) or len(gears) > MAX_GEARS or 0 in map(min, gears):
        name = next(name for name, shape in shapes.items() if -1 in shape)
        raise option_error(
            "sample_input",
            f"The samples give '{name}' {len(set(seen[name]))} different shapes, which cannot "
            "all become gears. Give it in input_shape, or give samples of one shape.",
        )
    return gears
