"""Lowers the nodes that stand for `Branch` and `Merge` in a flat outline."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import helper

from aoe.frontend.importer.tensors import Tensors
from aoe.frontend.subgraphs import names_read
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.control import Branch, Control, Merge
from aoe.kernels.ir.graph import OPAQUE, Graph, Node, Value
from aoe.kernels.ir.open_graph import Path
from aoe.kernels.ir.size_arithmetic import selected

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
        types = [_merged_type(each, operands[0], tensors) for each in columns]
    results = [tensors.variable(each) for each in types]
    if isinstance(control, Branch):
        for result, operand in zip(results, operands, strict=True):
            result.sizes = operand.sizes
    graph.nodes.append(Node(control, list(operands), results, graph.origins))
    return results


def path_of(node: onnx.NodeProto, paths: Mapping[str, Path]) -> Path:
    """Return the branch that a node lies in: the innermost of its operands'."""
    known = (paths[name] for name in names_read(node) if name in paths)
    return max(known, key=lambda path: path.depth, default=Path())


def path_after(node: onnx.NodeProto, path: Path, results: Mapping[str, Value]) -> Path:
    """Return the branch that the results of a node lie in."""
    if node.domain != CONTROL_DOMAIN:
        return path
    if node.op_type == "Merge":
        return path.outer or Path()
    token = results[node.output[0]]
    if token.sizes is None or path.when is None:
        return Path(token, None, path)
    is_then = next(each.i for each in node.attribute if each.name == "when")
    return Path(
        token, path.when * (token.sizes.item() if is_then else 1 - token.sizes.item()), path
    )


def _merged_type(values: Sequence[Value], token: Value, tensors: Tensors) -> onnx.TypeProto:
    """Return the type of a result. Where sizes choose the branch, they also choose its shape."""
    types = [tensors.type_of(value) for value in values]
    first, second = values[0], values[-1]
    is_alike = (first.rank, first.dtype) == (second.rank, second.dtype) and first.dtype != OPAQUE
    if token.sizes is None or not is_alike:
        return _common_type(types, tensors)
    pairs = zip(first.shape, second.shape, strict=True)
    shape = [selected(token.sizes.item(), *sizes) for sizes in pairs]
    return tensors.tensor_type(types[0].tensor_type.elem_type, shape)


def _common_type(types: Sequence[onnx.TypeProto], tensors: Tensors) -> onnx.TypeProto:
    """Return the type of a result of both branches. The sizes in which they differ are open."""
    if types[0] == types[-1]:
        return types[0]
    if not all(each.HasField("tensor_type") for each in types):
        raise UnsupportedError("only the host can tell the type of one of its results")
    first, second = (each.tensor_type for each in types)
    if first.elem_type != second.elem_type:
        raise ShapeError("its branches give results of different types")
    common = helper.make_tensor_type_proto(first.elem_type, None)
    if first.shape.dim and len(first.shape.dim) == len(second.shape.dim):
        for a, b in zip(first.shape.dim, second.shape.dim, strict=True):
            axis = common.tensor_type.shape.dim.add()
            if a == b and tensors.size_of(a) is not None:
                axis.CopyFrom(a)
    return common
