"""Remembers what each ONNX node became, so that editing a model does not lower it all again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from aoe.frontend.importer.branch_nodes import path_after, path_of
from aoe.frontend.importer.scope import Scope
from aoe.frontend.subgraphs import names_read
from aoe.kernels.ir.graph import OPAQUE, HostProgram, Node, Origin, Value
from aoe.kernels.ir.open_graph import OpenGraph, Path


@dataclass(frozen=True, slots=True)
class LoweredNode:
    """An ONNX node, with the values that it read and gave, and the primitives between them."""

    proto: onnx.NodeProto
    origins: tuple[Origin, ...]
    inputs: Sequence[Value]
    primitives: Sequence[Node]
    outputs: Mapping[str, Value]
    token: Value | None = None
    """The token of its branch, which primitives that hold open sizes may read as well."""


def lower_node(scope: Scope, node: onnx.NodeProto, earlier: LoweredNode | None) -> LoweredNode:
    """Add a node to the scope's graph, with the primitives of `earlier` if they still apply."""
    graph = scope.context.graph
    inputs, start = [scope.look_up(name) for name in names_read(node)], len(graph.nodes)
    path = path_of(node, scope.paths) if scope.paths else Path()
    if isinstance(graph, OpenGraph):
        graph.path = path
    is_unedited = earlier and (earlier.proto, earlier.origins) == (node, graph.origins)
    if earlier and is_unedited and _applies(earlier, inputs):
        current = dict(zip(earlier.inputs, inputs, strict=True))
        if earlier.token and path.token:
            current[earlier.token] = path.token
        for primitive in earlier.primitives:
            operands = [current.get(value, value) for value in primitive.inputs]
            graph.nodes.append(replace(primitive, inputs=operands))
        for name, value in earlier.outputs.items():
            scope.define(name, current.get(value, value))
    else:
        scope.add_node(node)
    outputs = {name: scope.values[name] for name in node.output if name in scope.values}
    if isinstance(graph, OpenGraph):
        if (after := path_after(node, path, outputs)).token:
            scope.paths |= dict.fromkeys(outputs, after)
        graph.path = Path()
    return LoweredNode(node, graph.origins, inputs, graph.nodes[start:], outputs, path.token)


def _applies(earlier: LoweredNode, inputs: Sequence[Value]) -> bool:
    """Return whether lowering the same node on `inputs` would give the same primitives."""
    # What sent a node to the host, such as a reader of its second output, may be gone.
    if any(isinstance(each.operation, HostProgram) for each in earlier.primitives):
        return False
    pairs = set(zip(earlier.inputs, inputs, strict=True))
    is_one_to_one = len(pairs) == len(set(earlier.inputs)) == len(set(inputs))
    return is_one_to_one and all(old is new or _are_alike(old, new) for old, new in pairs)


def _are_alike(old: Value, new: Value) -> bool:
    """Return whether a lowering cannot tell two values apart. It may read a constant's elements."""
    if old.is_constant or new.is_constant or old.dtype == OPAQUE:
        return False
    old_sizes, new_sizes = (None if x.sizes is None else x.sizes.tolist() for x in (old, new))
    return (old.shape, old.dtype, old_sizes) == (new.shape, new.dtype, new_sizes)
