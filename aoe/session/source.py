"""A session's source model: describing it, and running it whole in ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from aoe.errors import InputError
from aoe.frontend.host.session import (
    NEWEST_IR_VERSION,
    SessionError,
    described_session,
    plain_session,
)
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import model_inputs
from aoe.frontend.importer.nodes import domain_of, stored_tensors
from aoe.frontend.importer.registry import find_lowering
from aoe.frontend.importer.tensors import external_file
from aoe.frontend.sources import read_source
from aoe.frontend.subgraphs import all_nodes
from aoe.options import TuningOption
from aoe.options.fields import ONNX
from aoe.session.description import Description, ModelMetadata, NodeArg
from aoe.session.settings import Model


def read(model: Model, options: TuningOption) -> ModelFile:
    if not isinstance(model, bytes):
        return read_source(model, options)
    try:
        return read_source(onnx.ModelProto.FromString(model), options)
    except DecodeError:
        raise InputError(
            "The model's bytes are truncated, damaged or not ONNX. Read or export it again."
        ) from None


def describe(model: Model, options: TuningOption) -> Description:
    """Read a model, and describe it as ONNX Runtime does, or if that cannot, as it declares."""
    file = read(model, options)
    proto, graph, inputs = file.proto, file.proto.graph, model_inputs(file.proto.graph)
    given = {each.name for each in inputs}
    arguments = [_declared(i for i in graph.input if i.name in given), _declared(graph.output), []]
    facts: dict[str, Any] = {
        "metadata": ModelMetadata(
            *(proto.producer_name, graph.name, proto.domain, proto.doc_string, graph.doc_string),
            version=proto.model_version if proto.HasField("model_version") else 2**63 - 1,
            custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
        ),
        "unranked": [each.name for each in inputs if each.is_tensor and each.dimensions is None],
        "weight_files": weight_files_of(file),
        "other_operators": other_operators_of(file),
        "probe": _probe_of(file).hex(),
    }
    loadable, folder = _loadable(model, file, options), file.folder
    del file, proto, graph, inputs  # So the weights are not in memory twice.
    with suppress(SessionError):
        arguments = _arguments_of(described_session(loadable, folder))
    return Description(arguments[0], arguments[1], arguments[2], **facts)


def weight_files_of(file: ModelFile) -> list[str]:
    """Return the other files that hold a model's weights, from its folder."""
    paths = (external_file(tensor, file.folder) for tensor in stored_tensors(file.proto.graph))
    return sorted({os.path.relpath(path, file.folder) for path in paths if path})


def other_operators_of(file: ModelFile) -> list[list[str]]:
    """Return the domain and type of each operator that a custom one could stand for."""
    proto, opset = file.proto, file.opsets.get("", 1)
    nodes = all_nodes([*proto.graph.node, *(n for each in proto.functions for n in each.node)])
    names = {(domain_of(node.domain), node.op_type) for node in nodes}
    return sorted([domain, op] for domain, op in names if domain or not find_lowering(op, opset))


def _probe_of(file: ModelFile) -> bytes:
    names = [weight.name for weight in file.weights]
    weights = [helper.make_tensor(name, onnx.TensorProto.FLOAT, [0], []) for name in names]
    return _model_of_names([], names, weights=weights) if names else b""


def _model_of_names(
    inputs: Sequence[str],
    outputs: Sequence[str],
    nodes: Sequence[onnx.NodeProto] = (),
    weights: Sequence[onnx.TensorProto] = (),
) -> bytes:
    """Return a model whose inputs and outputs have these names, and are floats of any shape."""

    def floats(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]

    graph = helper.make_graph(nodes, "names", floats(inputs), floats(outputs), weights)
    opsets = [helper.make_opsetid("", 13)]
    model = helper.make_model(graph, ir_version=NEWEST_IR_VERSION, opset_imports=opsets)
    serialized: bytes = model.SerializeToString()
    return serialized


def describe_session(session: Any) -> Description:
    """Describe a model that only ONNX Runtime can read."""
    own = session.get_modelmeta()
    metadata = ModelMetadata(*(getattr(own, name) for name in ModelMetadata.__dataclass_fields__))
    inputs, outputs, overridable = _arguments_of(session)
    return Description(inputs, outputs, overridable, metadata, [], [], [])


def host_session(model: Model, options: TuningOption, sess_options: Any) -> Any:
    """Load the whole model in ONNX Runtime. Raises `InputError` if that cannot."""
    loadable, folder = model, None
    if _is_edited(model, options):
        file = read(model, options)
        loadable, folder = file.proto.SerializeToString(), file.folder
    try:
        return plain_session(loadable, folder, sess_options, options.ncore)
    except SessionError as error:
        raise InputError(f"ONNX Runtime cannot load the model: {error.cause}.") from None


def hollow_session(description: Description) -> Any:
    """Return a session of ONNX Runtime that has a model's names, and none of its work."""
    inputs = [each.name for each in description.inputs]
    outputs = [each.name for each in description.outputs]
    made = dict.fromkeys(name for name in outputs if name not in inputs)
    nodes = [helper.make_node("Constant", [], [name], value_float=0.0) for name in made]
    return plain_session(_model_of_names(inputs, outputs, nodes), None, None, threads=1)


def _is_edited(model: Model, options: TuningOption) -> bool:
    """Return whether the ONNX model that runs differs from what was given."""
    is_converted = not isinstance(model, bytes) and model.suffix.lower() in (".pb", ".prototxt")
    is_converted = is_converted if options.framework is None else options.framework != ONNX
    return bool(is_converted or options.out_nodes or options.fixed_input)


def _loadable(model: Model, file: ModelFile, options: TuningOption) -> Model:
    return file.proto.SerializeToString() if _is_edited(model, options) else model


def _arguments_of(session: Any) -> list[list[NodeArg]]:
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[NodeArg(each.name, each.type, each.shape) for each in group] for group in groups]


def _declared(infos: Iterable[onnx.ValueInfoProto]) -> list[NodeArg]:
    return [
        NodeArg(
            info.name,
            _type_name(info.type),
            [
                axis.dim_value if axis.HasField("dim_value") else axis.dim_param or None
                for axis in info.type.tensor_type.shape.dim
            ],
        )
        for info in infos
    ]


def _type_name(type_: onnx.TypeProto) -> str:
    def element(code: int) -> str:
        return str(onnx.TensorProto.DataType.Name(code)).lower()

    match type_.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(type_.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(type_.optional_type.elem_type)})"
        case "map_type":
            key, value = type_.map_type.key_type, type_.map_type.value_type
            return f"map({element(key)},{_type_name(value)})"
    return f"tensor({element(type_.tensor_type.elem_type)})"
