"""Rewrites a model's bfloat16 as float32, since ONNX Runtime has few kernels for it on a CPU."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from aoe.frontend.subgraphs import all_graphs

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type", "softmax_precision")


def widen_bfloat16(model: onnx.ModelProto) -> None:
    """Make a model compute in float32, in place. Its own casts to bfloat16 still round."""
    for function in model.functions:
        _widen_nodes(function)
    for graph in reversed(all_graphs(model.graph)):
        _widen_nodes(graph)
        _widen_weights(graph)
        for info in (*graph.input, *graph.output, *graph.value_info):
            if info.type.tensor_type.elem_type == TensorProto.BFLOAT16:
                info.type.tensor_type.elem_type = TensorProto.FLOAT


def _widen_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> None:
    for position, node in reversed(list(enumerate(graph.node))):
        for each in node.attribute:
            if each.name in _TYPE_ATTRIBUTES and each.i == TensorProto.BFLOAT16:
                if node.op_type == "Cast":
                    node.output[0], cast = _cast_giving(node.output[0])
                    graph.node.insert(position + 1, cast)
                else:
                    each.i = TensorProto.FLOAT
            elif each.t.data_type == TensorProto.BFLOAT16 and not each.t.external_data:
                values = numpy_helper.to_array(each.t).astype(np.float32)
                each.t.CopyFrom(numpy_helper.from_array(values))
            elif each.t.data_type == TensorProto.BFLOAT16:
                node.output[0], cast = _cast_giving(node.output[0])
                graph.node.insert(position + 1, cast)


def _widen_weights(graph: onnx.GraphProto) -> None:
    """Add a cast after each weight, so that one in an external file can stay there."""
    weights = {each.name: each for each in graph.initializer if each.data_type == each.BFLOAT16}
    for position, info in reversed(list(enumerate(graph.input))):
        if info.name in weights:
            del graph.input[position]
    for name, weight in weights.items():
        weight.name, cast = _cast_giving(name)
        graph.node.insert(0, cast)


def _cast_giving(name: str) -> tuple[str, onnx.NodeProto]:
    """Return a new name for a bfloat16 tensor, and the node that gives the old one in float32."""
    narrow = f"{name}/bfloat16"
    return narrow, helper.make_node("Cast", [narrow], [name], to=TensorProto.FLOAT)
