"""Gives back to the host the few short nodes between two of its regions, which then become one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from aoe.frontend.host.costs import estimated_cost
from aoe.frontend.importer.fallback import HostFallback
from aoe.frontend.importer.lowered_node import LoweredNode
from aoe.frontend.importer.translation import Imported
from aoe.frontend.subgraphs import names_read, subgraphs
from aoe.kernels.ir.graph import Graph, HostProgram, Node, Value, may_join_region
from aoe.kernels.ir.sizes import surely_at_most

REASON = "it lies between the host's nodes, and is too short to repay a crossing"

_CROSSING_US = 30
"""What one more region adds to a run on a processor, with its session's code out of the cache."""
_MOST_ELEMENTS = 2**14


def absorb_islands(imported: Imported) -> Graph:
    """Return the graph in which the host runs each island that takes less than a crossing."""
    graph = imported.graph
    if sum(map(may_join_region, graph.nodes)) < 2:
        return graph
    sources = {
        primitive.output: source
        for source in imported.lowered.values()
        if _is_short(source) and source.proto.op_type not in imported.context.newer_operators
        for primitive in source.primitives
    }
    live = {value: node for node in graph.nodes for value in node.outputs}
    ends = set(graph.inputs.values())
    replaced: dict[Node, Node | None] = {}
    for island in _connected(_between_host_nodes(graph, sources), sources):
        replaced |= _on_the_host(island, live, ends, imported)
    nodes = (replaced.get(node, node) for node in graph.nodes)
    return replace(graph, nodes=[node for node in nodes if node])


def _is_short(source: LoweredNode) -> bool:
    """Return whether a node is small, and wholly computed by primitives of its own."""
    made = {value for primitive in source.primitives for value in primitive.outputs}
    return (
        len(made.intersection(source.outputs.values())) == len(source.proto.output)
        and all(surely_at_most(value.size, _MOST_ELEMENTS) for value in made)
        and not any(isinstance(p.operation, HostProgram) or p.revision for p in source.primitives)
        and not any(subgraphs(source.proto))
    )


def _between_host_nodes(graph: Graph, short: Collection[Value]) -> list[Node]:
    """Return the primitives of short nodes that lie on a path of such nodes between the host's."""
    reached: set[Value] = set()
    for node in graph.nodes:
        if may_join_region(node) or (node.output in short and not reached.isdisjoint(node.inputs)):
            reached.update(node.outputs)
    needed: set[Value] = set()
    between = []
    for node in reversed(graph.nodes):
        if may_join_region(node):
            needed.update(node.inputs)
        elif node.output in reached and node.output in needed:
            needed.update(node.inputs)
            between.append(node)
    return between[::-1]


def _connected(
    primitives: Sequence[Node], sources: Mapping[Value, LoweredNode]
) -> Iterator[list[LoweredNode]]:
    """Yield the source nodes of the primitives, in groups that pass values among themselves."""
    nodes = {id(source := sources[each.output]): source for each in primitives}
    neighbours = defaultdict(list)
    for key, source in nodes.items():
        for other in (id(sources.get(value)) for value in source.inputs):
            if other in nodes:
                neighbours[key].append(other)
                neighbours[other].append(key)
    while nodes:
        group = [nodes.popitem()[1]]
        for source in group:
            group += [nodes.pop(key) for key in set(neighbours[id(source)]) if key in nodes]
        yield group


def _on_the_host(
    island: Sequence[LoweredNode], live: Mapping[Value, Node], ends: set[Value], imported: Imported
) -> dict[Node, Node | None]:
    """Return what replaces each of an island's primitives, or nothing if it should stay."""
    context, replaced, us = imported.context, dict[Node, Node | None](), 0.0
    for source in island:
        graph = Graph(origins=source.origins)
        inputs = dict(zip(names_read(source.proto), source.inputs, strict=True))
        host = HostFallback(graph, context.tensors, context.opsets, context.declared)
        if (wrapped := host.wrap(source.proto, inputs, source.outputs, REASON)) is None:
            return {}
        program, operands = wrapped
        if (us := us + estimated_cost(program).us) > _CROSSING_US:
            return {}
        # The inputs of an output that nothing reads may have been dropped.
        if not all(value.is_constant or value in live or value in ends for value in operands):
            return {}
        *others, last = (live[p.output] for p in source.primitives if p.output in live)
        replaced |= dict.fromkeys(others)
        replaced[last] = Node(program, operands, list(source.outputs.values()), source.origins)
    return replaced
