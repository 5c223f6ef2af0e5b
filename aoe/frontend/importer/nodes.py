"""Answers questions about ONNX nodes: their names, subgraphs, tensors and schemas."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

import onnx

from aoe.frontend.subgraphs import all_nodes, subgraphs
from aoe.kernels.ir.folding import fold_limit
from aoe.kernels.ir.graph import Origin


def domain_of(name: str) -> str:
    """Normalise a domain's name. ONNX's own is spelt either "" or "ai.onnx"."""
    return "" if name == "ai.onnx" else name


def opsets_of(model: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in model.opset_import}


def origins_of(nodes: Sequence[onnx.NodeProto]) -> list[Origin]:
    """Return an `Origin` with a distinct name for each node.

    A node with no name is called after its type and position.
    """
    reserved = {node.name for node in nodes}
    origins: dict[str, Origin] = {}
    for index, node in enumerate(nodes):
        name = node.name
        if not name or name in origins:
            name = f"{name or node.op_type}_{index}"
            while name in reserved or name in origins:
                name += "_"
        origins[name] = Origin(name, node.op_type)
    return list(origins.values())


def stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Yield a graph's initializers and tensor attributes, including those of subgraphs."""
    yield from graph.initializer
    for node in graph.node:
        yield from node_tensors(node)


def fold_limit_of(model: onnx.ModelProto) -> int:
    """Return the most elements that a constant of this model may grow to by folding."""
    return fold_limit(sum(prod(tensor.dims) for tensor in stored_tensors(model.graph)))


def node_tensors(node: onnx.NodeProto) -> Iterator[onnx.TensorProto]:
    """Yield a node's tensor attributes, and the tensors stored in its subgraphs."""
    yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
    for graph in subgraphs(node):
        yield from stored_tensors(graph)


def schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    domain = domain_of(node.domain)
    try:
        return onnx.defs.get_schema(node.op_type, opsets.get(domain, 0), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def is_standard(node: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
    """Return whether ONNX defines this operator, and all those in its subgraphs."""
    return all(schema_of(each, opsets) is not None for each in all_nodes([node]))
