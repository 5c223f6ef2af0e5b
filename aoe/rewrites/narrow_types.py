"""Finds where a model computes in types so narrow that a right rewrite changes its outputs."""

from collections.abc import Collection

import onnx
from onnx import TensorProto

from aoe.frontend.importer.nodes import node_tensors
from aoe.frontend.subgraphs import all_nodes, names_read


def quantizes(graph: onnx.GraphProto) -> bool:
    """Return whether any node, such as DynamicQuantizeLinear, rounds floats to a few bits."""
    return any("Quantize" in node.op_type for node in all_nodes(graph.node))


def outputs_through_float16(graph: onnx.GraphProto) -> Collection[str]:
    """Return the outputs that depend on a computation in float16, whatever their own type.

    A weight that is only stored in float16, and cast before it is used, does not count.
    """
    weights = {tensor.name for tensor in graph.initializer}
    variable = {info.name for info in graph.input} - weights
    narrow = {i.name for i in graph.input if i.type.tensor_type.elem_type == TensorProto.FLOAT16}
    narrow.update(t.name for t in graph.initializer if t.data_type == TensorProto.FLOAT16)
    for node in graph.node:
        read = names_read(node)
        is_variable = not variable.isdisjoint(read)
        if is_variable:
            variable.update(filter(None, node.output))
        inherits = not narrow.isdisjoint(read) and (is_variable or node.op_type != "Cast")
        if inherits or _makes_float16(node):
            narrow.update(filter(None, node.output))
    return narrow.intersection(info.name for info in graph.output)


def _makes_float16(node: onnx.NodeProto) -> bool:
    casts = (each for each in all_nodes([node]) if each.op_type == "Cast")
    types = [
        attribute.i for cast in casts for attribute in cast.attribute if attribute.name == "to"
    ]
    return TensorProto.FLOAT16 in (*types, *(tensor.data_type for tensor in node_tensors(node)))
