"""Answers questions about, and edits, the small ONNX models that host programs hold."""

from collections.abc import Mapping

import onnx
from onnx import helper

_RANDOM = ("Random", "Bernoulli", "Multinomial")


def draws_numbers(node: onnx.NodeProto) -> bool:
    """Return whether a node is a random generator."""
    return node.op_type.startswith(_RANDOM)


def may_be_random(node: onnx.NodeProto) -> bool:
    """Return whether a node is a random generator, or a dropout that may be in training mode."""
    return draws_numbers(node) or ("Dropout" in node.op_type and any(node.input[2:]))


def with_constants(
    model: onnx.ModelProto, constants: Mapping[str, onnx.TensorProto]
) -> onnx.ModelProto:
    """Return a copy of a model in which these constants replace the inputs of their names."""
    graph = model.graph
    inputs = [info for info in graph.input if info.name not in constants]
    weights = [constants[info.name] for info in graph.input if info.name in constants]
    copy = helper.make_graph(
        graph.node, graph.name, inputs, graph.output, [*graph.initializer, *weights]
    )
    return helper.make_model(copy, opset_imports=model.opset_import)
