"""Merges connected host nodes into regions, each of which the host runs as one program.

A node's level counts how often the longest path to it has left the host. Only neighbours of one
level are merged, so no path can leave a region and come back to it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from typing import TypeAlias

from aoe.kernels.ir.graph import Graph, HostProgram, Node, Value, may_join_region

JoinPrograms: TypeAlias = Callable[
    [Sequence[Node], Sequence[Value], Sequence[Value]], HostProgram | None
]
"""Takes a region's nodes, inputs and outputs. Returns one program for them all, if there is one."""

_Readers: TypeAlias = Mapping[Node, Sequence[Node]]


def merge_host_regions(graph: Graph, join: JoinPrograms) -> Graph:
    """Return the graph with one node for each region, and the other nodes in nearly their order."""
    if sum(map(may_join_region, graph.nodes)) < 2:
        return graph
    readers, outputs = graph.readers(), set(graph.outputs.values())
    after = {node: [n for value in node.outputs for n in readers[value]] for node in graph.nodes}
    nodes: list[Node] = []
    for group in _in_running_order(_connected(after, _levels(after)), after):
        inside, made = set(group), {value for node in group for value in node.outputs}
        inputs = list(dict.fromkeys(v for node in group for v in node.inputs if v not in made))
        results = [
            value
            for node in group
            for value in node.outputs
            if value in outputs or not inside.issuperset(readers[value])
        ]
        if len(group) > 1 and (program := join(group, inputs, results)):
            origins = tuple(dict.fromkeys(origin for node in group for origin in node.origins))
            nodes.append(Node(program, inputs, results, origins))
        else:
            nodes += group
    return Graph(graph.inputs, graph.outputs, nodes, fold_limit=graph.fold_limit)


def _rise(node: Node, reader: Node) -> int:
    return int(may_join_region(node) and not may_join_region(reader))


def _levels(after: _Readers) -> dict[Node, int]:
    """Return each node's level, given the nodes in running order with their readers."""
    levels = dict.fromkeys(after, 0)
    for node, readers in after.items():
        for reader in readers:
            levels[reader] = max(levels[reader], levels[node] + _rise(node, reader))
    # A region that can wait for a later one that reads it is merged with that one.
    for group in sorted(_connected(after, levels), key=lambda group: -levels[group[0]]):
        inside = set(group)
        limits = [levels[r] - _rise(n, r) for n in group for r in after[n] if r not in inside]
        if limits and may_join_region(group[0]):
            levels.update(dict.fromkeys(group, min(limits)))
    return levels


def _connected(after: _Readers, levels: Mapping[Node, int]) -> list[list[Node]]:
    """Return the groups of connected host nodes of one level, and every other node alone."""
    leaders = {node: node for node in after}

    def leader_of(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for node in filter(may_join_region, after):
        for reader in filter(may_join_region, after[node]):
            if levels[reader] == levels[node]:
                leaders[leader_of(reader)] = leader_of(node)
    groups = defaultdict(list)
    for node in after:
        groups[leader_of(node)].append(node)
    return list(groups.values())


def _in_running_order(groups: Sequence[list[Node]], after: _Readers) -> Iterator[list[Node]]:
    """Yield the groups, each time the earliest one whose inputs are all computed."""
    numbers = {node: number for number, group in enumerate(groups) for node in group}
    sorter = TopologicalSorter[int](dict.fromkeys(range(len(groups)), ()))
    for node, readers in after.items():
        for number in {numbers[reader] for reader in readers} - {numbers[node]}:
            sorter.add(number, numbers[node])
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for number in sorter.get_ready():
            heappush(ready, number)
        earliest = heappop(ready)
        yield groups[earliest]
        sorter.done(earliest)
