"""Lowers the nodes that stand for `Branch` and `Merge` in a flat outline."""

from collections.abc import Sequence

import onnx
from onnx import helper

from aoe.frontend.importer.tensors import Tensors
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.control import Branch, Control, Merge
from aoe.kernels.ir.graph import OPAQUE, Graph, Node, Value

CONTROL_DOMAIN = "aoe.control"


def lower_branch_node(
    node: onnx.NodeProto, operands: Sequence[Value], graph: Graph, tensors: Tensors
) -> list[Value]:
    """Add the operation that a node of `CONTROL_DOMAIN` stands for, and return its results."""
    control: Control
    if node.op_type == "Branch":
        settings = {each.name: each for each in node.attribute}
        control = Branch(when=bool(settings["when"].i), otherwise=settings["otherwise"].s.decode())
        types = [tensors.type_of(value) for value in operands]
    else:
        if any(value.is_constant and value.dtype == OPAQUE for value in operands):
            raise UnsupportedError("only the host can hold one of its results")
        control, width = Merge(), len(node.output) + 1
        columns = (operands[position::width] for position in range(1, width))
        types = [_common_type([tensors.type_of(value) for value in each]) for each in columns]
    results = [tensors.variable(each) for each in types]
    graph.nodes.append(Node(control, list(operands), results, graph.origins))
    return results


def _common_type(types: Sequence[onnx.TypeProto]) -> onnx.TypeProto:
    """Return the type of a result of both branches. The sizes in which they differ are open."""
    if types[0] == types[-1]:
        return types[0]
    if not all(each.HasField("tensor_type") for each in types):
        raise UnsupportedError("only the host can tell the type of one of its results")
    first, second = (each.tensor_type for each in types)
    if first.elem_type != second.elem_type:
        raise ShapeError("its branches give results of different types")
    sizes = None
    if first.shape.dim and len(first.shape.dim) == len(second.shape.dim):
        pairs = zip(first.shape.dim, second.shape.dim, strict=True)
        sizes = [a.dim_value if a == b and a.HasField("dim_value") else None for a, b in pairs]
    return helper.make_tensor_type_proto(first.elem_type, sizes)
