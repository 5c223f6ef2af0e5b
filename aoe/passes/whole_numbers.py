"""Finds the float arithmetic that stands for integer arithmetic, and so must not be float16.

float16 holds every whole number only up to 2,048, and none beyond 65,504.
"""

import numpy as np

from aoe.kernels.ir.control import passed_through
from aoe.kernels.ir.formats import is_float
from aoe.kernels.ir.graph import Graph, Node, Origin, Value
from aoe.kernels.ir.primitives import Gather, Map, MatMul, Move, Reduce, Window
from aoe.kernels.ir.quantized import rescales
from aoe.kernels.ir.rounding import is_arithmetic, rounds
from aoe.passes.borders import given_by_the_host, seen_by_the_host


def whole_number_arithmetic(graph: Graph) -> tuple[set[Node], set[Value]]:
    """Return the nodes to compute in the model's own type, and the values to store in it.

    They compute on integers that were cast to floats, or lead to a rounding or an integer output.
    What follows from a Conv or a MatMul is left out, since the cube has rounded it already.
    """
    unrounded, integral = _unrounded_and_integral(graph)
    values = {v for v in seen_by_the_host(graph) if v in integral or not is_float(v.dtype)}
    nodes = set()
    for node in reversed(graph.nodes):
        values.update(
            [old for old, new in passed_through(node) if new in values and old in unrounded]
        )
        if not is_on_vector_unit(node):
            continue
        moves = isinstance(node.operation, Move | Gather) or node.operation == Map("cast")
        is_needed = node.output in values or (not moves and _reads_only(node, integral))
        if rounds(node) or (is_needed and _reads_only(node, unrounded)):
            nodes.add(node)
            values.update(v for v in node.inputs if v in unrounded)
        elif is_needed and not _floats_read_by(node):
            values.update(node.inputs)
            if is_float(node.output.dtype):
                nodes.add(node)
    return nodes, {value for value in values if is_float(value.dtype) and not value.is_constant}


def whole_number_products(graph: Graph) -> set[tuple[Origin, ...]]:
    """Return the origins of the matmuls of wide integers, which the cube would round.

    A rotary embedding multiplies its positions so. With them come the steps from the integers, and
    the arithmetic on the product up to the first other function, such as that embedding's sine.
    """
    paths: dict[Value, list[Node]] = {}
    products: set[Value] = set()
    exact: list[Node] = []
    for node in graph.nodes:
        floats = _floats_read_by(node)
        if isinstance(node.operation, MatMul):
            if floats and all(value in paths for value in floats):
                exact += [node, *(step for value in floats for step in paths[value])]
                products.add(node.output)
        elif not is_on_vector_unit(node):
            continue
        elif _casts_wide_integers(node):
            paths[node.output] = [node]
        elif isinstance(node.operation, Move) and len(floats) == 1 and floats[0] in paths:
            paths[node.output] = [*paths[floats[0]], node]
        elif _reads_only(node, products):
            exact.append(node)
            products.update(node.outputs if is_arithmetic(node) else ())
    return {node.origins for node in exact}


def is_on_vector_unit(node: Node) -> bool:
    """Return whether a node is a step of the vector unit whose type is open to choice."""
    is_vector_step = isinstance(node.operation, Map | Move | Gather | Reduce | Window)
    return is_vector_step and not rescales(node.operation)


def _unrounded_and_integral(graph: Graph) -> tuple[set[Value], set[Value]]:
    """Return the values that owe nothing to the cube, and the floats made of integers alone."""
    unrounded, integral = given_by_the_host(graph), set[Value]()
    for node in graph.nodes:
        unrounded.update(value for value in node.outputs if not is_float(value.dtype))
        integral.update([new for old, new in passed_through(node) if old in integral])
        if not is_on_vector_unit(node) or not is_float(node.output.dtype):
            continue
        if unrounded.issuperset(_floats_read_by(node)):
            unrounded.add(node.output)
            if rounds(node) or _casts_wide_integers(node) or _reads_only(node, integral):
                integral.add(node.output)
    return unrounded, integral


def _casts_wide_integers(node: Node) -> bool:
    source = node.inputs[0].dtype
    return node.operation == Map("cast") and "int" in source and np.dtype(source).itemsize > 1


def _reads_only(node: Node, values: set[Value]) -> bool:
    """Return whether a node reads floats at run time, and all of those are among `values`."""
    floats = _floats_read_by(node)
    return bool(floats) and values.issuperset(floats)


def _floats_read_by(node: Node) -> list[Value]:
    return [value for value in node.inputs if is_float(value.dtype) and not value.is_constant]
