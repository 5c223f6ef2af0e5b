"""ONNX Runtime with its graph optimisations off, reached through none of the product's code."""

import onnxruntime
from onnx import helper

OPSETS = range(7, 29)
"""All that ONNX Runtime 1.32 runs."""
CONTRIB = "com.microsoft"

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.intra_op_num_threads = 1
_OPTIONS.log_severity_level = 4


class RejectedError(Exception):
    """What was drawn is no test: ONNX Runtime refuses it, or it has no one right result."""


def session(model):
    """Return a function from a model's inputs to its outputs, both by name."""
    try:
        loaded = onnxruntime.InferenceSession(
            model.SerializeToString(), _OPTIONS, providers=["CPUExecutionProvider"]
        )
    except Exception as error:  # noqa: BLE001 (its errors share no base class)
        raise RejectedError(str(error)) from None
    names = [output.name for output in model.graph.output]

    def run(inputs):
        try:
            return dict(zip(names, loaded.run(names, inputs), strict=True))
        except Exception as error:  # noqa: BLE001
            raise RejectedError(str(error)) from None

    return run


def model_of(graph, opset):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(CONTRIB, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype)


def declared(name, array, *, sizes=True):
    """Declare a tensor like `array`, with its sizes or with only its rank."""
    shape = array.shape if sizes else [None] * array.ndim
    return helper.make_tensor_value_info(name, element_type(array.dtype), shape)


def names_read(node):
    """Return the tensors that a node reads, those that its subgraphs capture included."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {each.name for each in graph.input}
        own.update(name for inner in graph.node for name in inner.output)
        names += [name for inner in graph.node for name in names_read(inner) if name not in own]
    return list(dict.fromkeys(names))


def subgraphs(node):
    return [each.g for each in node.attribute if each.HasField("g")]
