"""Walks the subgraphs of ONNX nodes."""

from collections.abc import Iterable, Iterator, Mapping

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


def names_defined(graph: onnx.GraphProto) -> set[str]:
    """Return the names of a graph's own inputs, weights and results."""
    given = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
    return given.union(name for node in graph.node for name in node.output)


def names_captured(graph: onnx.GraphProto) -> list[str]:
    """Return the outer tensors that a subgraph reads, each once."""
    local = names_defined(graph)
    read = [name for node in graph.node for name in names_read(node)]
    read += [info.name for info in graph.output]
    return [name for name in dict.fromkeys(read) if name not in local]


def names_read(node: onnx.NodeProto) -> list[str]:
    """Return a node's inputs, then the tensors that its subgraphs capture, each once."""
    captured = (name for graph in subgraphs(node) for name in names_captured(graph))
    return [name for name in dict.fromkeys([*node.input, *captured]) if name]


def rename_tensors(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    """Rename a node's tensors in place, also where its subgraphs capture them.

    No new name may be one that such a subgraph defines.
    """
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    for graph in subgraphs(node):
        captured = {name: names[name] for name in names_captured(graph) if name in names}
        for inner in graph.node:
            rename_tensors(inner, captured)
        for info in graph.output:
            info.name = captured.get(info.name, info.name)
