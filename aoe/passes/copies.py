"""Follows the copies of float16 values, on a target that holds them in float32.

A value must be rounded as its copies are, or else it would not equal its own maximum.
"""

from aoe.kernels.ir.formats import is_float
from aoe.kernels.ir.graph import Graph, Node, Value
from aoe.kernels.ir.primitives import Gather, Map, Move, Reduce, Reshape, Window
from aoe.passes.borders import seen_by_the_host

_COPYING_FUNCTIONS = frozenset(("cast", "max", "min", "relu", "abs", "neg", "where"))


def shared_with_the_host(graph: Graph) -> set[Value]:
    """Return what the host sees, and the values that it sees a copy of while others read them."""
    readers, shared = graph.readers(), seen_by_the_host(graph)
    copied = {value for value in shared if value.dtype == "float16"}
    for node in reversed(graph.nodes):
        if _copies(node) and node.output in copied:
            copied.update(node.inputs)
            is_view = isinstance(node.operation, Reshape) and node.output in shared
            shared.update(x for x in node.inputs if is_view or len(readers[x]) > 1)
    return shared


def copies_of_halves(graph: Graph) -> set[Value]:
    """Return the values of any type whose elements all come from float16 ones."""
    copies: set[Value] = set()
    for node in filter(_copies, graph.nodes):
        floats = [x for x in node.inputs if is_float(x.dtype)]
        if floats and all(x.dtype == "float16" or x in copies for x in floats):
            copies.add(node.output)
    return copies


def _copies(node: Node) -> bool:
    """Return whether each of a node's results is an element of an operand, but for its sign."""
    match node.operation:
        case Map(function):
            return function in _COPYING_FUNCTIONS
        case Reduce(reducer) | Window(reducer):
            return reducer in ("max", "min")
    return isinstance(node.operation, Move | Gather)
