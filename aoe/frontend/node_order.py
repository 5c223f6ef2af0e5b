"""Sorts a model's nodes. ONNX requires that order, but ONNX Runtime and its tools do not."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy

import onnx

from aoe.frontend.subgraphs import all_graphs, names_read


def with_sorted_nodes(model: onnx.ModelProto, *, may_mutate: bool) -> onnx.ModelProto:
    """Return the model with each node after those that it reads, in its subgraphs too.

    A model that is in order is returned as it is. A graph with a cycle keeps its order.
    """
    if all(_is_sorted(graph.node) for graph in all_graphs(model.graph)):
        return model
    model = model if may_mutate else deepcopy(model)
    # Moving a node copies its subgraphs, so the innermost come first.
    for graph in reversed(all_graphs(model.graph)):
        if len(order := _order(graph.node)) == len(graph.node):
            nodes = [deepcopy(graph.node[position]) for position in order]
            del graph.node[:]
            graph.node.extend(nodes)
    return model


def _makers(nodes: Sequence[onnx.NodeProto]) -> list[set[int]]:
    """Return, for each node, the positions of the nodes whose results it reads."""
    maker: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in node.output:
            maker.setdefault(name, position)
    return [{maker[name] for name in names_read(node) if name in maker} for node in nodes]


def _is_sorted(nodes: Sequence[onnx.NodeProto]) -> bool:
    return all(max(made, default=-1) < position for position, made in enumerate(_makers(nodes)))


def _order(nodes: Sequence[onnx.NodeProto]) -> list[int]:
    """Return the positions of the nodes that no cycle reaches, the earliest that is ready first."""
    awaited, readers = _makers(nodes), defaultdict(list)
    for position, makers in enumerate(awaited):
        for maker in makers:
            readers[maker].append(position)
    ready, order = [position for position, makers in enumerate(awaited) if not makers], []
    while ready:
        order.append(position := heapq.heappop(ready))
        for reader in readers[position]:
            awaited[reader].remove(position)
            if not awaited[reader]:
                heapq.heappush(ready, reader)
    return order
