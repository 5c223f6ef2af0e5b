"""The walk over a model's nodes: each is lowered, folded or left to the host."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import onnx

import aoe.importer.operators  # noqa: F401  (fills the registry)
from aoe.errors import InputError, blaming_option
from aoe.importer.fallback import HostFallback
from aoe.importer.functions import inlined_outline
from aoe.importer.inputs import fixed_types, model_inputs
from aoe.importer.model_file import ModelFile, ModelSource, read_model
from aoe.importer.nodes import (
    domain_of,
    names_read,
    opsets_of,
    origins_of,
    schema_of,
    stored_tensors,
)
from aoe.importer.registry import find_lowering
from aoe.importer.tensors import Tensors, check_size, external_file
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.formats import Shape
from aoe.kernels.graph import OPAQUE, Graph, Origin, Value
from aoe.kernels.language import Expr

_INVALID = (
    ShapeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ValueError,
    ArithmeticError,
)


@dataclass(frozen=True, slots=True)
class Outline:
    """What to translate of a model: nodes with no calls, and the graph's outputs.

    The model's weights stay in its file. `proto` may have further initializers, for new nodes.
    """

    proto: onnx.ModelProto
    origins: Sequence[tuple[Origin, ...]]
    """For each node, the user's nodes that it stands for."""
    newer_operators: Mapping[str, int] = field(default_factory=dict)
    """The opset to read an operator type in, if the model's own opset does not have it."""


@dataclass(frozen=True, slots=True)
class Imported:
    graph: Graph
    values: Mapping[str, Value]
    """Every tensor of the outline."""


def outline_of(file: ModelFile) -> Outline:
    source = file.proto.graph
    if source.sparse_initializer:
        raise InputError(f"Model {file.name} has sparse weights. Export it with dense ones.")
    for tensor in stored_tensors(source):
        external_file(tensor, file.folder)
    with _blaming(f"A function of {file.name}"):
        proto = inlined_outline(file.proto)
    return Outline(proto, [(origin,) for origin in origins_of(proto.graph.node)])


def import_model(model: ModelSource, input_shapes: Mapping[str, Shape]) -> Graph:
    """The model as primitives and host programs. No weight is read."""
    file = read_model(model)
    return translate(file, outline_of(file), input_shapes).graph


def translate(file: ModelFile, outline: Outline, input_shapes: Mapping[str, Shape]) -> Imported:
    source, translation = file.proto.graph, _Translation(file, outline)
    weights = {tensor.name for tensor in source.initializer}
    inputs = [each for each in model_inputs(outline.proto.graph) if each.name not in weights]
    with blaming_option("input_shape"):
        input_types = fixed_types(inputs, input_shapes)
    for name, type_ in input_types.items():
        with _blaming(f"Input {name!r}"):
            translation.add_input(name, type_)
    added = [tensor for tensor in outline.proto.graph.initializer if tensor.name not in weights]
    for tensor in (*source.initializer, *added):
        with _blaming(f"Weight {tensor.name!r}"):
            translation.define(tensor.name, translation.tensors.constant(tensor))
    graph = translation.graph
    for node, origins in zip(outline.proto.graph.node, outline.origins, strict=True):
        graph.origins = origins
        with _blaming(f"Node {origins[0].name!r} ({origins[0].type})"):
            translation.add_node(node)
    for output in outline.proto.graph.output:
        with _blaming(f"Output {output.name!r}"):
            graph.outputs[output.name] = translation.look_up(output.name)
    return Imported(graph.rewritten(lambda graph, node: None), translation.values)


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except _INVALID as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"{culprit} is invalid: {cause}. Check the input shapes, or export the model again."
        ) from None
    except FileNotFoundError as error:
        raise InputError(
            f"{culprit} cannot be imported without a constant from {error.filename}, which is "
            "absent. Put that file beside the model."
        ) from None


class _Translation:
    def __init__(self, file: ModelFile, outline: Outline) -> None:
        self.graph = Graph()
        self.tensors = Tensors(file.folder)
        source = file.proto.graph
        self._nodes = outline.proto.graph.node
        self._opsets, self._newer_operators = opsets_of(outline.proto), outline.newer_operators
        self.values: dict[str, Value] = {}
        self._wanted = {name for node in self._nodes for name in names_read(node)}
        self._wanted.update(output.name for output in outline.proto.graph.output)
        declared = {info.name: info.type for info in (*source.value_info, *source.output)}
        self._host = HostFallback(self.graph, self.tensors, self._opsets, declared)

    def add_input(self, name: str, type_: onnx.TypeProto) -> None:
        self.graph.inputs[name] = value = self.tensors.variable(type_)
        self.define(name, value)

    def define(self, name: str, value: Value) -> None:
        if name in self.values:
            raise ShapeError(f"tensor {name!r} is defined twice")
        check_size(value)
        value.name = value.name or name
        self.values[name] = value

    def look_up(self, name: str) -> Value:
        if name in self.values:
            return self.values[name]
        if any(name in node.output for node in self._nodes):
            raise ShapeError(
                f"it reads {name!r} before the node that makes it, so the nodes are not sorted"
            )
        raise ShapeError(f"no input, weight or node gives {name!r}")

    def add_node(self, node: onnx.NodeProto) -> None:
        inputs = {name: self.look_up(name) for name in names_read(node)}
        try:
            results = self._lower(node, inputs)
        except UnsupportedError as reason:
            outputs = self._host.add(node, inputs, str(reason))
            results = list(zip(filter(None, node.output), outputs, strict=True))
        for name, value in results:
            self.define(name, value)

    def _lower(self, node: onnx.NodeProto, inputs: Mapping[str, Value]) -> list[tuple[str, Value]]:
        opsets = self._opsets
        if node.op_type in self._newer_operators:
            opsets = opsets | {"": self._newer_operators[node.op_type]}
        schema = schema_of(node, opsets)
        if schema is None:
            raise UnsupportedError("ONNX does not define it")
        if domain_of(node.domain):
            raise UnsupportedError("it has no lowering")
        lowering = find_lowering(node.op_type, opsets[""])
        if any(value.dtype == OPAQUE for value in inputs.values()):
            raise UnsupportedError("only the host has an input's type or shape")
        # ONNX checks the attributes and types. Shapes are withheld: bad ones can crash it.
        types = {name: self.tensors.type_of(v, with_shape=False) for name, v in inputs.items()}
        onnx.shape_inference.infer_node_outputs(schema, node, types)
        operands = [Expr(self.graph, inputs[name]) if name else None for name in node.input]
        attributes = {each.name: self._attribute(each) for each in node.attribute}
        results = lowering.apply(self.graph, operands, attributes, len(node.output))
        if missing := self._wanted.intersection(node.output[len(results) :]):
            raise UnsupportedError(f"output {min(missing)!r} is not supported")
        return [(name, x.value) for name, x in zip(node.output, results, strict=False) if name]

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return Expr(self.graph, self.tensors.constant(value))
        return value.decode() if isinstance(value, bytes) else value
