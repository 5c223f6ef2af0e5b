"""Walks the subgraphs of ONNX nodes."""

from collections.abc import Iterable, Iterator

import onnx


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield the nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def all_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """Return a graph and its subgraphs at any depth, each before those inside it."""
    return [graph, *(inner for node in all_nodes(graph.node) for inner in subgraphs(node))]


def names_read(node: onnx.NodeProto) -> list[str]:
    """Return a node's inputs, then the tensors that its subgraphs capture, each once."""
    names = list(node.input)
    for graph in subgraphs(node):
        local = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        local.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)]
        names += [name for name in (*read, *(o.name for o in graph.output)) if name not in local]
    return [name for name in dict.fromkeys(names) if name]
