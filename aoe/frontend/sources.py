"""Reads the models that a command names as ONNX, whichever framework they come from."""

from __future__ import annotations

import logging
import os
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from aoe.errors import InputError, blaming_option, option_error
from aoe.frontend.gears import for_inputs
from aoe.frontend.importer import ModelFile, ModelSource, read_model
from aoe.frontend.importer.default_shapes import recorded_shapes
from aoe.frontend.importer.fixed_inputs import fix_inputs
from aoe.frontend.importer.inputs import input_name, model_inputs
from aoe.frontend.importer.outputs import extract_outputs
from aoe.options import TuningOption, syntax, target_of
from aoe.options.fields import CAFFE, MINDSPORE, ONNX, TENSORFLOW

_SUFFIXES = {
    ".onnx": ONNX,
    ".pb": TENSORFLOW,
    ".prototxt": CAFFE,
    ".air": MINDSPORE,
    ".mindir": MINDSPORE,
}
_EXPORT_FROM_MINDSPORE = (
    "MindSpore's .air format is closed, and neither it nor .mindir can be read. Export the model "
    'with mindspore.export(net, inputs, file_name="net", file_format="ONNX"), and use framework 5.'
)


class ModelCollection:
    """The models in the folder `model_path`, those of the entries in `singleop`, or a profile's."""

    def __init__(self, options: TuningOption) -> None:
        self._options, self._inputs_seen = options, set[str]()
        self._written = {*options.input_shape, *options.input_fp16_nodes, *options.fixed_input}
        self._models: dict[str, ModelSource]
        if options.singleop:
            from aoe.frontend.frameworks.singleop import read_single_operators

            self._models = {file.name: file for file in read_single_operators(options.singleop)}
        elif options.profile:
            from aoe.frontend.frameworks.profile.model import PRECISION_MODE, read_profile

            file = read_profile(options.profile, target_of(options).lowering.dtypes)
            self._models = {file.name: file}
            mode = options.precision_mode or PRECISION_MODE
            self._options = options.model_copy(update={"precision_mode": mode})
        elif options.weight:
            fix = "Put each .caffemodel beside its .prototxt, under the same name."
            raise option_error("weight", f"weight is for one model. {fix}", "E10047")
        else:
            self._models = {path.name: path for path in models_in(options)}
        self.names = list(self._models)

    def read(self, name: str) -> tuple[ModelFile, TuningOption]:
        """Return one model, and the options narrowed to the entries that name its inputs."""
        whole = self._options.model_copy(update={"input_shape": {}, "fixed_input": {}})
        file = read_source(self._models[name], whole)
        names = file.original_inputs or [each.name for each in model_inputs(file.proto.graph)]
        own = {written for written in self._written if input_name(written, names) in names}
        self._inputs_seen |= own
        options = for_inputs(self._options, own)
        return with_fixed_inputs(file, options), options

    def warn_of_unused_shapes(self) -> None:
        if unused := sorted(self._written - self._inputs_seen):
            logging.getLogger("aoe").warning("No model has the input '%s'.", unused[0])


def models_in(options: TuningOption) -> list[Path]:
    """Return the sorted model files in `model_path`, of `framework` if that is given."""
    folder = Path(os.path.expanduser(options.model_path or ""))
    wanted = [s for s, framework in _SUFFIXES.items() if options.framework in (None, framework)]
    try:
        paths = [p for p in folder.iterdir() if p.suffix.lower() in wanted and p.name[0] != "."]
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        message = f"Cannot list {folder}: {cause}. Name a folder of models."
        raise option_error("model_path", message, "E19000") from None
    if not paths:
        kinds = " or ".join(wanted[:3])
        raise option_error(
            "model_path", f"There is no {kinds} file in {folder}. Name a folder of models."
        )
    return sorted(paths)


def read_source(model: ModelSource, options: TuningOption, name: str | None = None) -> ModelFile:
    """Read a model of any framework as ONNX, and apply `out_nodes` and `fixed_input` to it.

    `name` is what the user calls a file that is stored under another name, such as an upload.
    """
    if isinstance(model, ModelFile) and model.framework is not None:
        return model
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    suffix = Path(name or path.name).suffix.lower() if path else ".onnx"
    framework = _SUFFIXES.get(suffix, ONNX) if options.framework is None else options.framework
    for option in ("weight", "op_name_map"):
        if getattr(options, option) and framework != CAFFE:
            message = f"{option} is for Caffe models. Drop it, or give framework 0."
            raise option_error(option, message, "E10047")
    if framework == MINDSPORE:
        raise option_error("framework", _EXPORT_FROM_MINDSPORE, "E10055")
    with blaming_option("model", "E10041" if path is None or os.path.exists(path) else "E10410"):
        if framework == ONNX:
            file = _read_onnx(model, options, may_mutate=path is not None)
        elif path is None:
            raise InputError(
                f"A model of framework {framework} is read from its file. Give the path."
            )
        else:
            file = _read_caffe(path, options) if framework == CAFFE else _read_frozen(path, options)
    file = replace(file, name=name or file.name, framework=framework)
    return with_fixed_inputs(file, options, may_mutate=path is not None)


def with_fixed_inputs(
    file: ModelFile, options: TuningOption, *, may_mutate: bool = False
) -> ModelFile:
    """Return the model with a constant in place of each input that `fixed_input` names."""
    if not options.fixed_input:
        return file
    left = [each.name for each in model_inputs(file.proto.graph)]
    names = file.original_inputs or tuple(left)
    needless = set(names).difference(left)
    values = {n: v for n, v in options.fixed_input.items() if input_name(n, names) not in needless}
    proto = file.proto if may_mutate else deepcopy(file.proto)
    fix_inputs(proto, values, options.input_shape)
    return replace(file, proto=proto, original_inputs=names)


def _read_onnx(model: ModelSource, options: TuningOption, *, may_mutate: bool) -> ModelFile:
    file = read_model(model)
    file = replace(file, default_shapes={**recorded_shapes(file.proto), **file.default_shapes})
    if options.out_nodes:
        file = file if may_mutate else replace(file, proto=deepcopy(file.proto))
        names = tuple(each.name for each in model_inputs(file.proto.graph))
        file = replace(file, original_inputs=names)
        extract_outputs(file.proto.graph, options.out_nodes)
    return file


def _read_caffe(path: Path, options: TuningOption) -> ModelFile:
    from aoe.frontend.frameworks.caffe import read_caffe
    from aoe.options.side_files.op_name_map import read_op_name_map

    beside = path.with_suffix(".caffemodel") if path.name else path
    weights: Path | None = None
    if options.weight:
        weights = Path(options.weight).expanduser()
    elif beside.is_file():
        weights = beside
    type_map = read_op_name_map(options.op_name_map) if options.op_name_map else {}
    return read_caffe(path, weights, type_map, options.out_nodes)


def _read_frozen(path: Path, options: TuningOption) -> ModelFile:
    from aoe.frontend.frameworks.tensorflow import read_frozen_graph

    shapes = {
        name: [-1 if syntax.range_of(size) else syntax.upper_end(size) for size in shape]
        for name, shape in options.input_shape.items()
    }
    if options.input_format in ("NCHW", "NCDHW"):
        # Their order may not be the graph's, so the converter is told only their ranks.
        shapes = {name: [-1] * len(shape) for name, shape in shapes.items()}
    return read_frozen_graph(path, shapes, options.out_nodes)
