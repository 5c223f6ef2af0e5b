"""Searches and edits a decoder's ONNX nodes, without knowing any shape."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from copy import copy

import onnx
from onnx import helper

from aoe.frontend.importer.nodes import origins_of
from aoe.frontend.subgraphs import names_read, subgraphs

_SHAPE_OPERATORS = ("Shape", "Size")
_INDEX_OPERATORS = ("Reshape", "Cast", "Identity", "Add")
_AFTER_THE_HEAD = ("Identity", "Cast", "Add", "Mul", "Div", "Tanh")
"""The operators that may follow the LM head: a bias, a scale or a soft cap on the logits."""
_HEADS = ("MatMul", "FusedMatMul", "MatMulNBits")
_WEIGHT_OPERATORS = ("Constant", "Transpose", "Identity", "Cast", "Reshape", "DequantizeLinear")
_ROTARY_TABLES = {
    ("", "RotaryEmbedding"): 1,
    ("com.microsoft", "RotaryEmbedding"): 2,
    ("com.microsoft", "GroupQueryAttention"): 7,
}
"""Which input of an operator has a row of cosines for each position."""


def inline_branch(
    nodes: Iterable[onnx.NodeProto], condition: str, is_true: bool
) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
    """Replace each If on `condition` by one branch. Return the nodes, and the branches' weights."""
    flat: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []
    for node in nodes:
        wanted = "then_branch" if is_true else "else_branch"
        branch = next((each.g for each in node.attribute if each.name == wanted), None)
        if branch is None or list(node.input) != [condition]:
            flat.append(node)
            continue
        flat += branch.node
        weights += branch.initializer
        flat += [
            helper.make_node("Identity", [inner.name], [outer])
            for inner, outer in zip(branch.output, node.output, strict=False)
            if inner.name != outer
        ]
    return flat, weights


def deduplicated(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Return copies of the nodes with distinct names, and without common subexpressions.

    Only constants and arithmetic on shapes are merged. Their repeats are half of an export's nodes,
    and every stage would import them again.
    """
    pinned = {*outputs, *(n for node in nodes if any(subgraphs(node)) for n in names_read(node))}
    firsts: dict[object, str] = {}
    equals: dict[str, str] = {}
    kept = []
    for source, origin in zip(nodes, origins_of(nodes), strict=True):
        inputs = [equals.get(name, name) for name in source.input]
        is_known = source.op_type in _SHAPE_OPERATORS or all(
            name in equals for name in source.input
        )
        is_pure = not source.op_type.startswith("Random") and not any(subgraphs(source))
        if is_known and is_pure and len(source.output) == 1:
            [output] = source.output
            key = (source.op_type, *inputs, *(a.SerializeToString() for a in source.attribute))
            equals[output] = output if output in pinned else firsts.setdefault(key, output)
            if equals[output] != output:
                continue
        node = copy(source)
        node.name, node.input[:] = origin.name, inputs
        kept.append(node)
    return kept


def find_embedding(
    nodes: Iterable[onnx.NodeProto], indices: str | None, tables: Mapping[str, onnx.TensorProto]
) -> onnx.NodeProto | None:
    """Return the Gather that picks rows of a weight by the input `indices`, if there is one."""
    reached = {indices}
    for node in nodes:
        if node.op_type == "Gather" and reached.intersection(node.input[1:]):
            if node.input[0] in tables and len(tables[node.input[0]].dims) == 2:
                return node
        elif node.op_type in _INDEX_OPERATORS and reached.intersection(node.input[:1]):
            reached.update(node.output)
    return None


def rotary_angle_nodes(nodes: Sequence[onnx.NodeProto], tokens: str) -> tuple[str, ...]:
    """Return the names of the nodes that lead to a Sin or a Cos, and depend on no token."""
    token_dependent = {tokens}
    for node in nodes:
        if node.op_type not in _SHAPE_OPERATORS and token_dependent.intersection(names_read(node)):
            token_dependent.update(node.output)
    trigonometric = (node for node in nodes if node.op_type in ("Sin", "Cos"))
    needed = {name for node in trigonometric for name in node.input if name not in token_dependent}
    names = []
    for node in reversed(nodes):
        if needed.intersection(node.output) and node.op_type not in _SHAPE_OPERATORS:
            needed.update(node.input)
            names.append(node.name)
    return tuple(names)


def rotary_tables(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """Return the names of the tensors in which fused operators look up each position's angles."""
    return {
        name
        for node in nodes
        if (at := _ROTARY_TABLES.get((node.domain, node.op_type)))
        for name in node.input[at : at + 1]
    }


def head_widths(
    nodes: Sequence[onnx.NodeProto], weights: Mapping[str, onnx.TensorProto]
) -> dict[str, int]:
    """Return the width of a head in each cache of a GroupQueryAttention, which exports leave open.

    It follows from the depth of the projection that reads the attention's result.
    """
    depths = {}
    for node in nodes:
        if node.op_type == "MatMulNBits":
            depths[node.input[0]] = integer_attribute(node, "K")
        elif node.op_type == "MatMul" and node.input[1] in weights:
            depths[node.input[0]] = weights[node.input[1]].dims[0]
    return {
        past: depths[node.output[0]] // heads
        for node in filter(is_grouped_attention, nodes)
        if node.output[0] in depths and (heads := integer_attribute(node, "num_heads"))
        for past in node.input[3:5]
    }


def is_grouped_attention(node: onnx.NodeProto) -> bool:
    return (node.domain, node.op_type) == ("com.microsoft", "GroupQueryAttention")


def integer_attribute(node: onnx.NodeProto, name: str) -> int:
    """Return an attribute, or 0 if the node does not have it."""
    return next((int(each.i) for each in node.attribute if each.name == name), 0)


def find_lm_head(
    nodes: Sequence[onnx.NodeProto], logits: str, weights: Container[str]
) -> int | None:
    """Return the position of the MatMul that gives each token's logits, and feeds nothing else."""
    producers = {name: at for at, node in enumerate(nodes) for name in node.output}

    def is_constant(name: str) -> bool:
        producer = nodes[producers[name]] if name in producers else None
        if producer is not None and producer.op_type in _WEIGHT_OPERATORS:
            return all(map(is_constant, producer.input))
        return not name or name in weights

    name, reader = logits, None
    while name in producers and all(name not in each.input for each in nodes if each is not reader):
        reader = nodes[producers[name]]
        variables = [each for each in reader.input if not is_constant(each)]
        moves_tokens = any(integer_attribute(reader, each) for each in ("transA", "transBatchA"))
        if reader.op_type in _HEADS and variables == reader.input[:1] and not moves_tokens:
            return producers[name]
        if reader.op_type not in _AFTER_THE_HEAD or len(variables) != 1:
            break
        [name] = variables
    return None
