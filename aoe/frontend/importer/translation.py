"""Translates a model into a graph, and blames each error on an input, a weight or a node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from aoe.errors import InputError, blaming_option
from aoe.frontend.importer.branch_nodes import CONTROL_DOMAIN
from aoe.frontend.importer.branches import FlatNodes, blaming
from aoe.frontend.importer.functions import inlined_outline
from aoe.frontend.importer.inputs import fixed_types, model_inputs
from aoe.frontend.importer.late_sizes import LateSizes
from aoe.frontend.importer.lowered_node import LoweredNode
from aoe.frontend.importer.model_file import ModelFile, ModelSource, read_model
from aoe.frontend.importer.nodes import fold_limit_of, opsets_of, origins_of, stored_tensors
from aoe.frontend.importer.refinement import Solution, solved
from aoe.frontend.importer.scope import Context, Scope
from aoe.frontend.importer.tensors import Tensors, external_file
from aoe.frontend.subgraphs import all_nodes, names_read
from aoe.kernels.ir.formats import Shape
from aoe.kernels.ir.graph import Graph, Origin, Value
from aoe.kernels.ir.open_graph import OpenGraph
from aoe.kernels.ir.sizes import Symbol, is_open, symbols_in
from aoe.kernels.ir.sizing import Sizing, at_nominal


@dataclass(frozen=True, slots=True)
class Outline:
    """The part of a model to translate: its nodes, with functions inlined, and its outputs.

    The model's weights stay in its file. `proto` may have further initializers, for new nodes.
    """

    proto: onnx.ModelProto
    origins: Sequence[tuple[Origin, ...]]
    """The user's nodes that each node stands for."""
    newer_operators: Mapping[str, int] = field(default_factory=dict)
    """The opset to read an operator type in, if the model's own opset does not have it."""
    size_tensors: Mapping[str, Shape] = field(default_factory=dict)
    """Further vectors for new nodes, which hold open sizes and so are no initializers."""


@dataclass(frozen=True, slots=True)
class Imported:
    graph: Graph
    outline: Outline
    """The outline with the nodes of branches in place of each `If`. It may lack the weights."""
    values: Mapping[str, Value]
    """The value of every tensor of the outline, by name."""
    context: Context
    lowered: Mapping[tuple[str, ...], LoweredNode]
    """What each node of the outline became, by the names of its outputs."""

    @property
    def sizing(self) -> Sizing:
        """What each run must check of the open sizes."""
        graph = self.context.graph
        return graph.sizing if isinstance(graph, OpenGraph) else Sizing()


def outline_of(file: ModelFile) -> Outline:
    """Check where a model's weights are stored, inline its functions, and return its outline."""
    source = file.proto.graph
    for tensor in stored_tensors(source):
        external_file(tensor, file.folder)
    if any(node.domain == CONTROL_DOMAIN for node in all_nodes(source.node)):
        raise InputError(f"Model {file.name} uses the domain {CONTROL_DOMAIN}. Rename that.")
    with blaming(f"A function of {file.name}"):
        proto = inlined_outline(file.proto)
    return Outline(proto, [(origin,) for origin in origins_of(proto.graph.node)])


def import_model(model: ModelSource, input_shapes: Mapping[str, Shape]) -> Graph:
    """Return a model as a graph of primitives and host programs. No weight is read."""
    file = read_model(model)
    return translate(file, outline_of(file), input_shapes).graph


def translate(
    file: ModelFile,
    outline: Outline,
    input_shapes: Mapping[str, Shape],
    late_nominals: Mapping[str, int] | None = None,
) -> Imported:
    """Lower an outline's nodes for these input shapes, and drop those that no output needs.

    If a shape has open sizes, a first import finds which sizes must be equal, and unless
    `late_nominals` lists them, which of those that depend on data are worth a symbol.
    """
    if not any(is_open(*shape) for shape in input_shapes.values()):
        return _translated(file, outline, input_shapes, Graph(dtypes=file.dtypes), LateSizes({}))
    first, late = OpenGraph(dtypes=file.dtypes), LateSizes(late_nominals)
    imported = _translated(file, outline, input_shapes, first, late)
    kept = late.worth_keeping(imported.graph)
    others = {*late.made, *first.flags}  # An input's shape cannot be written in terms of these.
    solution = solved(c for c in first.conditions if others.isdisjoint(s.name for s in c.symbols))
    if solution is None and kept.keys() == late.made.keys():
        return imported
    solution = solution or Solution({}, [])
    shapes = {name: solution.applied(shape) for name, shape in input_shapes.items()}
    graph = OpenGraph(dtypes=file.dtypes, conditions=solution.conditions)
    return _translated(file, outline, shapes, graph, LateSizes(kept))


def _translated(
    file: ModelFile,
    outline: Outline,
    input_shapes: Mapping[str, Shape],
    graph: Graph,
    late: LateSizes,
) -> Imported:
    source = file.proto.graph
    tensors = Tensors(file.folder, file.dtypes)
    graph.fold_limit = fold_limit_of(file.proto)
    declared = {info.name: info.type for info in (*source.value_info, *source.output)}
    context = Context(
        graph, tensors, opsets_of(outline.proto), outline.newer_operators, declared, late
    )
    scope = Scope(context, outline.proto.graph)
    weights = {tensor.name for tensor in file.weights}
    inputs = [each for each in model_inputs(outline.proto.graph) if each.name not in weights]
    with blaming_option("input_shape"):
        input_types = fixed_types(inputs, {n: at_nominal(s) for n, s in input_shapes.items()})
    for name, type_ in input_types.items():
        with blaming(f"Input {name!r}"):
            if is_open(*input_shapes.get(name, ())):
                type_ = tensors.tensor_type(type_.tensor_type.elem_type, input_shapes[name])
            graph.inputs[name] = tensors.variable(type_)
            scope.define(name, graph.inputs[name])
    if isinstance(graph, OpenGraph):
        _add_flags(graph, outline.proto.graph.node)
    for tensor in file.weights:
        _define_weight(scope, tensor)
    return _add_nodes(scope, outline, {})


def _add_flags(graph: OpenGraph, nodes: Sequence[onnx.NodeProto]) -> None:
    """Make a symbol of each input that may choose a branch: a truth value, or a tested mode."""
    sizes = (size for value in graph.inputs.values() for size in value.shape)
    taken = {symbol.name for symbol in symbols_in(*sizes)}
    conditions = {name for node in nodes if node.op_type == "If" for name in node.input}
    tests = (n for n in nodes if n.op_type == "Equal" and conditions.intersection(n.output))
    modes = {name for node in tests for name in node.input}
    candidates = _before_branches(nodes) - taken
    for name, value in graph.inputs.items():
        is_mode = name in modes and value.dtype in ("int32", "int64")
        if value.size == 1 and name in candidates and (is_mode or value.dtype == "bool"):
            low, high = (
                (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max) if is_mode else (0, 1)
            )
            value.sizes = np.full(value.shape, Symbol(name, low, high, 1).size, object)
            graph.flags.append(name)


def _before_branches(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """Return the tensors on which the condition of some `If` depends."""
    names: set[str] = set()
    for node in reversed(list(all_nodes(nodes))):
        if names.intersection(node.output):
            names.update(names_read(node))
        elif node.op_type == "If":
            names.update(node.input)
    return names


def apply_edits(imported: Imported, edited: Outline) -> Imported:
    """Return the graph of an edited outline, lowering only the nodes that are new or rewired.

    The inputs, the weights and the primitives of all other nodes are taken over from `imported`.
    """
    graph = replace(
        imported.context.graph, inputs=dict(imported.graph.inputs), outputs={}, nodes=[]
    )
    late = LateSizes({name: each.nominal for name, each in imported.context.late.made.items()})
    context = replace(
        imported.context, graph=graph, newer_operators=edited.newer_operators, late=late
    )
    scope = Scope(context, edited.proto.graph)
    computed = {name for outputs in imported.lowered for name in outputs}
    for name, value in imported.values.items():
        if name not in computed:
            scope.define(name, value)
    for name, sizes in edited.size_tensors.items():
        graph.origins = (Origin(name, "Shape"),)
        scope.define(name, graph.of_sizes(np.array(sizes, object), "int64"))
    return _add_nodes(scope, edited, imported.lowered)


def _define_weight(scope: Scope, tensor: onnx.TensorProto) -> None:
    with blaming(f"Weight {tensor.name!r}"):
        scope.define(tensor.name, scope.context.tensors.constant(tensor))


def _add_nodes(
    scope: Scope, outline: Outline, earlier: Mapping[tuple[str, ...], LoweredNode]
) -> Imported:
    graph, source = scope.context.graph, outline.proto.graph
    for tensor in source.initializer:
        if tensor.name not in scope.values:
            _define_weight(scope, tensor)
    flat = FlatNodes(scope, source, earlier)
    for node, origins in zip(source.node, outline.origins, strict=True):
        flat.add(node, origins)
    for output in source.output:
        with blaming(f"Output {output.name!r}"):
            graph.outputs[output.name] = scope.look_up(output.name)
    if any(node.op_type == "If" for node in source.node):
        outline = _with_nodes(outline, flat.lowered)
    pruned = graph.rewritten(lambda graph, node: None)
    lowered = {tuple(each.proto.output): each for each in flat.lowered}
    return Imported(pruned, outline, scope.values.maps[0], scope.context, lowered)


def _with_nodes(outline: Outline, nodes: Sequence[LoweredNode]) -> Outline:
    source = outline.proto.graph
    protos = [each.proto for each in nodes]
    graph = onnx.helper.make_graph(protos, source.name, source.input, source.output)
    proto = onnx.helper.make_model(graph, opset_imports=outline.proto.opset_import)
    return replace(outline, proto=proto, origins=[each.origins for each in nodes])
