"""Inlines functions: those that a model defines, and those that define ONNX's operators."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnx.inliner

from aoe.frontend.subgraphs import all_nodes
from aoe.kernels.errors import ShapeError, UnsupportedError


def inlined_outline(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model with its functions inlined. It may lack the weights, which are not copied.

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


def standard_body(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema, opset: int, types: Sequence[onnx.TypeProto]
) -> onnx.ModelProto:
    """Return a model of the function by which ONNX defines a node in other operators.

    The model's inputs are those that the node names.
    """
    function = _standard_function(node, schema, opset, types)
    attributes = {name: each.default_value for name, each in schema.attributes.items()}
    attributes |= {attribute.name: attribute for attribute in node.attribute}
    taken = [formal for formal, actual in zip(function.input, node.input, strict=False) if actual]
    omitted = set(function.input) - set(taken)
    for inner in all_nodes(function.node):
        inner.input[:] = ["" if name in omitted else name for name in inner.input]
        for attribute in list(inner.attribute):
            if reference := attribute.ref_attr_name:
                name = attribute.name
                attribute.CopyFrom(attributes[reference])
                attribute.name = name
                if attribute.type == onnx.AttributeProto.UNDEFINED:
                    inner.attribute.remove(attribute)
    made = {name for inner in function.node for name in inner.output}
    outputs = list(function.output[: len(node.output)])
    # A function may leave out a result that the node has no name for. Any tensor can stand there.
    outputs = [
        formal if actual or formal in made else min(made)
        for formal, actual in zip(outputs, node.output, strict=False)
    ]
    starts, ends = ([onnx.ValueInfoProto(name=n) for n in names] for names in (taken, outputs))
    graph = onnx.helper.make_graph(function.node, function.name, starts, ends)
    return onnx.helper.make_model(graph, opset_imports=function.opset_import)


def _standard_function(
    node: onnx.NodeProto, schema: Any, opset: int, types: Sequence[onnx.TypeProto]
) -> onnx.FunctionProto:
    fixed, built = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    versions = sorted({*fixed, *built})
    # A body that is written in a later opset than the model's still means the same.
    version = max((each for each in versions if each <= opset), default=versions[0])
    if version in fixed:
        data = schema.get_function_with_opset_version(version)
    else:
        data = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [type_.SerializeToString() for type_ in types]
        )
    if not data:
        raise UnsupportedError("ONNX has no function for this form of it")
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    return function
