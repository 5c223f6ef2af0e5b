"""Gives to the host what we could lower, but were measured to run more slowly."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import onnx
from onnx import helper, numpy_helper

from aoe.frontend.host.onnxruntime_evaluator import WHOLE_MODEL_GRAPH
from aoe.frontend.host.programs import may_be_random
from aoe.frontend.importer.fallback import HostFallback
from aoe.frontend.importer.lowered_node import LoweredNode
from aoe.frontend.importer.translation import Imported, Outline
from aoe.frontend.subgraphs import all_nodes, names_read, subgraphs
from aoe.kernels.errors import UnsupportedError
from aoe.kernels.ir.control import Collect, Repeat
from aoe.kernels.ir.graph import FASTER_ON_HOST, OPAQUE, Graph, HostProgram, Node, Value


def with_types_on_host(imported: Imported, types: Collection[str]) -> Imported:
    """Return the model with the nodes of these types on the host, as far as it can run them."""
    graph, context, lowered = imported.graph, imported.context, dict(imported.lowered)
    live = {value: node for node in graph.nodes for value in node.outputs}
    ends, replaced = set(graph.inputs.values()), dict[Node, Node | None]()
    for key, source in imported.lowered.items():
        own = [live[v] for each in source.primitives for v in each.outputs if v in live]
        if source.proto.op_type not in types or not own or not _may_move(source, imported):
            continue
        host = HostFallback(Graph(origins=source.origins), context.tensors, context.opsets, {})
        inputs = dict(zip(names_read(source.proto), source.inputs, strict=True))
        if (wrapped := host.wrap(source.proto, inputs, source.outputs, FASTER_ON_HOST)) is None:
            continue
        program, operands = wrapped
        if all(value.is_constant or value in live or value in ends for value in operands):
            replaced |= dict.fromkeys(own)
            results = list(source.outputs.values())
            replaced[own[-1]] = Node(program, operands, results, source.origins)
            del lowered[key]
    nodes = [kept for node in graph.nodes if (kept := replaced.get(node, node))]
    return replace(imported, graph=replace(graph, nodes=nodes), lowered=lowered)


def _may_move(source: LoweredNode, imported: Imported) -> bool:
    """Return whether a node is wholly computed by its own primitives, as ONNX defines it."""
    made = {value for primitive in source.primitives for value in primitive.outputs}
    programs = (p.operation for p in source.primitives if isinstance(p.operation, HostProgram))
    return (
        len(made.intersection(source.outputs.values())) == sum(map(bool, source.proto.output))
        and all(isinstance(program, Repeat | Collect) for program in programs)
        and not any(primitive.revision for primitive in source.primitives)
        and not any(subgraphs(source.proto))
        and source.proto.op_type not in imported.context.newer_operators
    )


def wholly_on_host(imported: Imported, source: Outline) -> Imported:
    """Return the model as one region, which holds its `source` with no rule applied.

    Raises `UnsupportedError` if the host would not compute the same.
    """
    graph, tensors, body = imported.graph, imported.context.tensors, source.proto.graph
    if any(node.revision for node in graph.nodes):
        raise UnsupportedError("the model has custom operators")
    # `aoe verify` replaces random draws, so they must be the results of a step.
    if not graph.nodes or any(map(may_be_random, all_nodes(body.node))):
        raise UnsupportedError("the model computes nothing, or draws random numbers")
    made = {name for node in body.node for name in node.output}
    read = [*graph.inputs, *(name for node in body.node for name in names_read(node))]
    given = {name: imported.values[name] for name in (*read, *graph.outputs) if name not in made}
    # Only the model can hold an opaque constant.
    inside = {name: x for name, x in given.items() if x.is_constant and x.dtype == OPAQUE}
    operands = {name: x for name, x in given.items() if name not in inside}
    outputs = {name: Value(x.shape, x.dtype, name) for name, x in graph.outputs.items()}
    declared = {info.name: info for info in (*body.input, *body.output)}

    def described(name: str, value: Value) -> onnx.ValueInfoProto:
        is_opaque = value.dtype == OPAQUE
        return declared[name] if is_opaque else helper.make_value_info(name, tensors.type_of(value))

    whole = helper.make_graph(
        body.node,
        WHOLE_MODEL_GRAPH,
        [described(*each) for each in operands.items()],
        [described(*each) for each in graph.outputs.items()],
        [numpy_helper.from_array(value.elements(), name) for name, value in inside.items()],
    )
    model = helper.make_model(whole, opset_imports=source.proto.opset_import)
    origins = tuple(dict.fromkeys(origin for node in graph.nodes for origin in node.origins))
    program = HostProgram(model.SerializeToString(), "", FASTER_ON_HOST)
    region = Node(program, list(operands.values()), list(outputs.values()), origins)
    return replace(imported, graph=replace(graph, nodes=[region], outputs=outputs), lowered={})
