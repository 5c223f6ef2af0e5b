"""Decides how precisely each of the user's nodes is computed. `dtypes.py` then picks the types."""

from __future__ import annotations

from collections import defaultdict
from typing import TypeAlias

from aoe.kernels.ir.elementwise import FUNCTIONS
from aoe.kernels.ir.formats import BFLOAT16, is_float
from aoe.kernels.ir.graph import Graph, Node, Origin, Value
from aoe.kernels.ir.primitives import Conv, Map, MatMul, Move
from aoe.options.operator_names import onnx_types
from aoe.options.precision import BFLOAT16_MODES, Colour, Level, Precision, Rule
from aoe.passes.whole_numbers import whole_number_products

Origins: TypeAlias = tuple[Origin, ...]

INPUT_FORMAT, OUTPUT_TYPE = "InputFormat", "OutputType"
"""The types of the nodes that those options add. They must round nothing."""
ADDED_TYPES = (INPUT_FORMAT, OUTPUT_TYPE, "Aipp")
"""The types of the nodes that are not the source model's."""

_BLACK_TYPES = (
    "cumsum exp log logsoftmax pow reciprocal reducel1 reducel2 reducelogsum reducelogsumexp "
    "reducemean reduceprod reducesum reducesumsquare softmax softplus sqrt"
)
"""The black list of mixed precision. Convolutions and matmuls are white, and all others gray."""


def levels_of(graph: Graph, precision: Precision) -> dict[Origins, Level]:
    """Return the precision level of the primitives that come from each of the user's nodes."""
    nodes_of: dict[Origins, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        nodes_of[node.origins].append(node)
    levels: dict[Origins, Level] = {}
    level_of_value: dict[Value, Level] = {}
    for origins, nodes in nodes_of.items():
        operands = (v for v in nodes[0].inputs if is_float(v.dtype) and not v.is_constant)
        before = max(
            (level_of_value.get(value, Level.WIDE) for value in operands), default=Level.WIDE
        )
        levels[origins] = _level(origins, nodes, before, precision)
        level_of_value.update({value: levels[origins] for node in nodes for value in node.outputs})
    kept = [node for each in nodes_of if precision.kept.selects(each) for node in nodes_of[each]]
    exact = _readers_of_results(kept, graph.readers()) if kept else set()
    for origins in exact | whole_number_products(graph):
        if not any(rule.nodes.selects(origins) for rule in precision.custom):
            levels[origins] = Level.EXACT
    return levels


def half_type_of(graph: Graph, precision: Precision) -> str:
    """Return the 16-bit type: bfloat16 if the mode asks for it, or the model multiplies in it."""
    products = [node for node in graph.nodes if isinstance(node.operation, Conv | MatMul)]
    is_own = any(v.dtype == BFLOAT16 for node in products or graph.nodes for v in node.inputs)
    return BFLOAT16 if is_own or precision.mode in BFLOAT16_MODES else "float16"


def approximate(graph: Graph, precision: Precision) -> Graph:
    """Replace erf, and so GELU, by its faster form where allowed. No other function has one."""

    def replace(rewritten: Graph, node: Node) -> Value | None:
        if node.operation != Map("erf"):
            return None
        rule = _first_rule(node.origins, precision)
        is_allowed = rule.may_approximate if rule else precision.curves == "approximate"
        return (
            rewritten.add(Map("fast_erf"), node.inputs, node.output.dtype) if is_allowed else None
        )

    return graph.rewritten(replace)


def _first_rule(origins: Origins, precision: Precision) -> Rule | None:
    rules = (
        *precision.custom,
        Rule(nodes=precision.kept, level=Level.EXACT),
        *precision.by_operator,
    )
    return next((rule for rule in rules if rule.nodes.selects(origins)), None)


def _level(origins: Origins, nodes: list[Node], before: Level, precision: Precision) -> Level:
    if rule := _first_rule(origins, precision):
        return rule.level
    if origins[0].type in (INPUT_FORMAT, OUTPUT_TYPE):
        return Level.WIDE
    operations = [node.operation for node in nodes]
    uses_cube = any(isinstance(operation, Conv | MatMul) for operation in operations)
    has_transcendental = any(
        isinstance(op, Map) and FUNCTIONS[op.function].slow_steps for op in operations
    )
    if precision.curves == "precise" and has_transcendental:
        return Level.EXACT if precision.mode == "must_keep_origin_dtype" else Level.WIDE
    match precision.mode:
        case "force_fp16":
            return Level.HALF
        case "allow_fp32_to_fp16" | "allow_fp32_to_bf16":
            return Level.HALF if uses_cube else Level.WIDE
        case "force_fp32":
            return Level.WIDE
        case "must_keep_origin_dtype":
            return Level.EXACT
    colour = _colour(origins[0].type.lower(), "white" if uses_cube else None, precision)
    return {"white": Level.HALF, "black": Level.EXACT, "gray": min(before, Level.WIDE)}[colour]


def _colour(type: str, usual: Colour | None, precision: Precision) -> Colour:
    colour = usual or ("black" if type in _BLACK_TYPES.split() else "gray")
    for written, listed, is_added in precision.mixlist:
        if type in onnx_types(written):
            colour = listed if is_added else "gray" if colour == listed else colour
    return colour


def widened_by_keeping(graph: Graph) -> dict[Origins, set[Origins]]:
    """Return for each of the user's nodes, in running order, all that keeping it makes exact."""
    readers, named = graph.readers(), defaultdict[str, list[Node]](list)
    for node in graph.nodes:
        for origin in node.origins:
            named[origin.name].append(node)

    def widened(origins: Origins) -> set[Origins]:
        kept = [node for origin in origins for node in named[origin.name]]
        return {node.origins for node in kept} | _readers_of_results(kept, readers)

    return {each: widened(each) for each in dict.fromkeys(node.origins for node in graph.nodes)}


def _readers_of_results(nodes: list[Node], readers: dict[Value, list[Node]]) -> set[Origins]:
    """Return the nodes that read these nodes' results, directly or through moves and ReLUs.

    A result that float16 cannot hold is of no use unless the next node can read it.
    """
    found: set[Node] = set()
    waiting = [value for node in nodes for value in node.outputs]
    while waiting:
        for reader in set(readers[waiting.pop()]) - found:
            found.add(reader)
            if isinstance(reader.operation, Move) or reader.operation == Map("relu"):
                waiting += reader.outputs
    return {node.origins for node in found}
