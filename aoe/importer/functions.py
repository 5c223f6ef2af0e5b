"""Inlining of the functions that a model defines for itself."""

import onnx
import onnx.inliner

from aoe.importer.nodes import all_nodes
from aoe.kernels.errors import ShapeError


def inlined_outline(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model with the same nodes but no calls. It may lack the weights, which are not copied.

    ONNX's inliner drops the defaults of attributes. So callers are inlined before their callees,
    and the defaults are written into the calls at each round.
    """
    waiting = {(each.domain, each.name, each.overload): each for each in model.functions}
    if not waiting:
        return model
    graph = model.graph
    weights = [onnx.ValueInfoProto(name=tensor.name) for tensor in graph.initializer]
    outline = onnx.helper.make_model(
        onnx.helper.make_graph(graph.node, graph.name, [*graph.input, *weights], graph.output),
        opset_imports=model.opset_import,
    )
    while waiting:
        called = {_callee(node) for each in waiting.values() for node in all_nodes(each.node)}
        outermost = {key: waiting.pop(key) for key in list(waiting) if key not in called}
        if not outermost:
            raise ShapeError("it calls itself")
        for node in all_nodes(outline.graph.node):
            if function := outermost.get(_callee(node)):
                given = {attribute.name for attribute in node.attribute}
                node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
        outline.functions.extend(outermost.values())
        outline = onnx.inliner.inline_local_functions(outline)
    return outline


def _callee(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload
