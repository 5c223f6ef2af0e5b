"""A source model in the form in which ONNX Runtime takes it whole."""

from collections.abc import Mapping

import onnx

from aoe.frontend.host.session import NEWEST_IR_VERSION, OLDEST_IR_VERSION
from aoe.frontend.importer import ModelFile
from aoe.kernels.ir.formats import Shape
from aoe.kernels.ir.sizes import is_open


def whole_model(file: ModelFile, shapes: Mapping[str, Shape]) -> onnx.ModelProto:
    """Return a copy of a model that takes inputs of these shapes, which may be open.

    It keeps the declared shapes if they allow that, since ONNX Runtime optimises by them.
    """
    model = onnx.ModelProto()
    model.CopyFrom(file.proto)
    model.ir_version = min(max(model.ir_version, OLDEST_IR_VERSION), NEWEST_IR_VERSION)
    graph = model.graph
    graph.initializer.extend(file.borrowed_weights)
    # It would not fold or pack a weight that a run may replace.
    weights = {tensor.name for tensor in graph.initializer}
    for position in reversed(range(len(graph.input))):
        if graph.input[position].name in weights:
            del graph.input[position]
    if not all(_allows(info, shapes[info.name]) for info in graph.input if info.name in shapes):
        del graph.value_info[:]
        for info in (*graph.input, *graph.output):
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
    return model


def _allows(info: onnx.ValueInfoProto, shape: Shape) -> bool:
    declared = [axis.dim_value for axis in info.type.tensor_type.shape.dim]
    pairs = zip(declared, shape, strict=False)
    return all(fixed <= 0 or (not is_open(size) and size == fixed) for fixed, size in pairs)
