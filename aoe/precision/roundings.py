"""Finds where the kernels of a fused graph round a value to 16 bits, and whose precision it is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from aoe.kernels.ir.formats import HALF_TYPES, is_float
from aoe.kernels.ir.graph import Node, Value
from aoe.kernels.ir.primitives import Conv, Gather, Map, MatMul, Move
from aoe.options.precision import Level
from aoe.passes.fusion import FusedNodes
from aoe.passes.layout import Layouts
from aoe.passes.precision import Origins

Culprits: TypeAlias = frozenset[Origins]
"""The user's nodes that round one value on its way. It stays rounded until all are exact."""
Reading: TypeAlias = tuple[Node | None, Value]
"""A value and the node that computes with it, which is None for an output of the model."""

_NONE: Culprits = frozenset()


def roundings_in(layouts: Layouts, levels: Mapping[Origins, Level]) -> dict[Reading, Culprits]:
    """Return each reading of a value that has been rounded, with the nodes that round it."""
    rounded_by: dict[Value, Culprits] = {}
    found: dict[Reading, Culprits] = {}
    for stage in layouts.stages:
        for node, (half_operands, has_half_result) in _types_in(stage, rounded_by).items():
            own = _NONE if levels[node.origins] == Level.EXACT else frozenset([node.origins])
            read = {
                value: rounded_by.get(value, _NONE) | (own if value in half_operands else _NONE)
                for value in node.inputs
                if is_float(value.dtype)
            }
            culprits = own if has_half_result else _NONE
            if _only_moves(node):  # To round a number again changes nothing.
                culprits = culprits.union(*read.values())
            else:
                found |= {(node, value): each for value, each in read.items()}
            if isinstance(stage, FusedNodes) or _only_moves(node):
                rounded_by[node.output] = culprits
    found |= {(None, v): rounded_by.get(v, _NONE) for v in layouts.graph.outputs.values()}
    return {reading: culprits for reading, culprits in found.items() if culprits}


def _types_in(
    stage: FusedNodes | Node, results: Mapping[Value, object]
) -> dict[Node, tuple[set[Value], bool]]:
    """Return for each node the operands that it rounds, and whether it rounds its result."""
    if isinstance(stage, Node):
        return {stage: (set(), False)}
    workload, types = stage.workload, {}
    for node, step in zip(stage.nodes, workload.steps, strict=True):
        is_half = step.dtype in HALF_TYPES
        operands = {
            value
            for value, number in zip(node.inputs, step.arguments, strict=True)
            if is_half
            or isinstance(node.operation, Conv | MatMul)
            # A weight or an input takes the type that its reader asks for.
            or (workload.dtypes[number] in HALF_TYPES and _is_given(value, stage, results))
        }
        is_stored_half = node is stage.nodes[-1] and workload.output.dtype in HALF_TYPES
        types[node] = operands, is_half or is_stored_half
    return types


def _is_given(value: Value, stage: FusedNodes, results: Mapping[Value, object]) -> bool:
    return value in stage.inputs and not results.get(value)


def _only_moves(node: Node) -> bool:
    is_widening = node.operation == Map("cast") and is_float(node.output.dtype)
    return is_widening or isinstance(node.operation, Move | Gather)
