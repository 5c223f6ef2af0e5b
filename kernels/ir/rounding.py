"""Finds the values whose last digit matters, since a step such as Floor magnifies it."""

from contextlib import suppress

from aoe.kernels.ir.elementwise import FUNCTIONS
from aoe.kernels.ir.formats import is_float
from aoe.kernels.ir.graph import Graph, Node, Value
from aoe.kernels.ir.primitives import Gather, Map, Move, Reduce, Window

_ROUNDINGS = (Map("floor"), Map("ceil"), Map("round"))
_POLES = {"log": 0, "sqrt": 0, "pow": 0, "reciprocal": 0, "div": 1}
"""The operand of each function at whose 0 it has no finite slope."""
_ARITHMETIC = frozenset(
    map(Map, ("add", "sub", "mul", "div", "neg", "abs", "min", "max", "relu", "where", "cast"))
)


def rounds(node: Node) -> bool:
    """Return whether a node rounds floats to whole numbers."""
    if node.operation == Map("cast"):
        return is_float(node.inputs[0].dtype) and "int" in node.output.dtype
    return node.operation in _ROUNDINGS and is_float(node.output.dtype)


def is_arithmetic(node: Node) -> bool:
    """Return whether a node only moves its operands, or does plain arithmetic on them."""
    operation = node.operation
    return isinstance(operation, Move) or (isinstance(operation, Map) and operation in _ARITHMETIC)


def values_before_rounding(graph: Graph) -> set[Value]:
    """Return the floats that plain arithmetic takes to a rounding, or to a test against a limit."""
    values: set[Value] = set()
    for node in reversed(graph.nodes):
        passes_on = is_arithmetic(node) or isinstance(node.operation, Gather | Reduce | Window)
        if rounds(node) or _tests_against_limit(node) or (passes_on and node.output in values):
            values.update(value for value in node.inputs if is_float(value.dtype))
    return values


def values_before_poles(graph: Graph) -> set[Value]:
    """Return the floats that moves and constants take to a step that magnifies errors near 0."""
    values: set[Value] = set()
    for node in reversed(graph.nodes):
        computed = [value for value in node.inputs if not value.is_constant]
        if isinstance(node.operation, Map) and node.operation.function in _POLES:
            values.add(node.inputs[_POLES[node.operation.function]])
        passes_on = isinstance(node.operation, Move) or (is_arithmetic(node) and len(computed) == 1)
        if passes_on and node.output in values:
            values.update(computed)
    return values


def _tests_against_limit(node: Node) -> bool:
    """Return whether a node compares with a constant other than 0. No last digit changes a sign."""
    if isinstance(node.operation, Map) and FUNCTIONS[node.operation.function].is_predicate:
        with suppress(FileNotFoundError):
            return any(value.elements().any() for value in node.inputs if value.is_constant)
    return False
