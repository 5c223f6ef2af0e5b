"""Finds which of a model's inputs stand for shapes, axes or counts, and not for data."""

import onnx

from aoe.frontend.importer.functions import inlined_outline
from aoe.frontend.importer.nodes import domain_of
from aoe.frontend.subgraphs import all_nodes

SHAPE_OPERANDS: dict[str, tuple[int, ...]] = {
    "AffineGrid": (1,),
    "CenterCropPad": (1,),
    "Expand": (1,),
    "Loop": (0,),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("CumProd", "CumSum", "LogCumSumExp", "TopK"), (1,)),
    **dict.fromkeys(("Reshape", "Split", "Squeeze", "Tile", "Unsqueeze", "Upsample"), (1,)),
}
"""The positions of such operands, by operator. Every reduction's second operand is one too."""


def shape_inputs(model: onnx.ModelProto) -> set[str]:
    """Return the inputs that are shape operands, and the int64 ones from which one is computed."""
    nodes = list(all_nodes(inlined_outline(model).graph.node))
    direct = {name for node in nodes for name in shape_operands(node)}
    producers = {name: node for node in nodes for name in node.output}
    reached, waiting = set(direct), list(direct)
    while waiting:
        producer = producers.get(waiting.pop())
        if producer is not None and producer.op_type not in ("Shape", "Size"):
            operands = producer.input[:1] if producer.op_type == "CastLike" else producer.input
            fresh = set(filter(None, operands)) - reached
            reached |= fresh
            waiting += fresh
    return {
        info.name
        for info in model.graph.input
        if info.name in direct
        or (info.name in reached and info.type.tensor_type.elem_type == onnx.TensorProto.INT64)
    }


def shape_operands(node: onnx.NodeProto) -> list[str]:
    """Return the names of a node's operands that are shapes, axes or counts."""
    if domain_of(node.domain):
        return []
    positions = SHAPE_OPERANDS.get(node.op_type, ())
    # Resize had no region of interest before opset 11, so its scales came second.
    if node.op_type.startswith("Reduce") or (node.op_type, len(node.input)) == ("Resize", 2):
        positions = (1,)
    return [name for position, name in enumerate(node.input) if name and position in positions]
