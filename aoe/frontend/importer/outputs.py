"""Applies `out_nodes`, which cuts a model down to other outputs."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches

import onnx

from aoe.errors import option_error
from aoe.frontend.importer.nodes import origins_of
from aoe.frontend.subgraphs import names_read


def tensor_for(entry: str, graph: onnx.GraphProto) -> str | None:
    """Return the tensor that `node:index`, a tensor's name or a node's name refers to, or None."""
    nodes = {o.name: node for o, node in zip(origins_of(graph.node), graph.node, strict=True)}
    name, _, index = entry.rpartition(":")
    if name in nodes and index in map(str, range(len(nodes[name].output))):
        return str(nodes[name].output[int(index)]) or None
    if any(entry in node.output for node in graph.node):
        return entry
    return next(iter(nodes[entry].output), None) if entry in nodes else None


def extract_outputs(graph: onnx.GraphProto, entries: Sequence[str]) -> None:
    """Replace a graph's outputs in place, and drop the nodes and inputs that they do not need."""
    for node, origin in zip(graph.node, origins_of(graph.node), strict=True):
        node.name = origin.name  # A generated name holds the node's position, which will change.
    outputs = [tensor_for(entry, graph) or _refuse(entry, graph) for entry in entries]
    if len(set(outputs)) < len(outputs):
        raise option_error("out_nodes", "out_nodes names one output twice. Keep one.")
    declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
    infos = [onnx.ValueInfoProto(name=name, type=declared.get(name)) for name in outputs]
    del graph.output[:]
    graph.output.extend(infos)
    needed = set(outputs)
    for position in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[position].output):
            del graph.node[position]
        else:
            needed.update(names_read(graph.node[position]))
    for position in reversed(range(len(graph.input))):
        if graph.input[position].name not in needed:
            del graph.input[position]


def _refuse(entry: str, graph: onnx.GraphProto) -> str:
    known = [f"{node.name}:{index}" for node in graph.node for index in range(len(node.output))]
    nearest = get_close_matches(entry[:200], known, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else " Write it as NODE:INDEX."
    message = f"out_nodes names '{entry}', which is neither a node's output nor a tensor.{hint}"
    raise option_error("out_nodes", message, "E11017")
