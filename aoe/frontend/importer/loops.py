"""Applies a step to each row of some tensors: unrolled if the rows are few, and else as a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from aoe.kernels.errors import UnsupportedError
from aoe.kernels.ir.control import Collect, Repeat
from aoe.kernels.ir.graph import OPAQUE, Graph, Node, Value
from aoe.kernels.ir.language import Expr

MAX_UNROLLED_STEPS = 256
STEPS_PER_ROUND = 32
"""A loop's body has this many steps, which share the cost of starting a round."""

Unroll: TypeAlias = Callable[[int, list[Expr], list[Expr]], tuple[list[Expr], list[Expr]]]
"""Takes a number of steps, the states, and those steps' rows of each scanned tensor.

Returns the states after these steps, and their rows of each result.
"""


def in_rounds(
    graph: Graph,
    unroll: Unroll,
    steps: int,
    states: list[Expr],
    scanned: list[Expr],
    *,
    backwards: bool = False,
) -> tuple[list[Expr], list[Expr]]:
    """Do what `unroll` would do for all the steps, as a loop and the few steps that are left."""
    count, left = divmod(steps, STEPS_PER_ROUND)

    def rows(first: int, stop: int) -> list[Expr]:
        spans = ((x, x.shape[0] // steps) for x in scanned)
        return [x.slice({0: range(first * size, stop * size)}) for x, size in spans]

    border = left if backwards else steps - left
    looped, rest = [(0, border), (border, steps)][:: -1 if backwards else 1]
    loop = Repeat(count=count, states=len(states), scanned=len(scanned), backwards=backwards)
    states, results = _repeated(graph, loop, unroll, states, rows(*looped))
    if left:
        states, more = unroll(left, states, rows(*rest))
        pairs = zip(more, results, strict=True) if backwards else zip(results, more, strict=True)
        results = [first.concat([second], 0) for first, second in pairs]
    return states, results


def _repeated(
    graph: Graph, loop: Repeat, unroll: Unroll, initial: list[Expr], scanned: list[Expr]
) -> tuple[list[Expr], list[Expr]]:
    token = Value((), "int64")
    states = [Expr(graph, Value(x.shape, x.dtype)) for x in initial]
    strips = [
        Expr(graph, Value((x.shape[0] // loop.count, *x.shape[1:]), x.dtype)) for x in scanned
    ]
    operands = [x.value for x in (*initial, *scanned)]
    opening = Node(loop, operands, [token, *(x.value for x in (*states, *strips))], graph.origins)
    if any(value.dtype == OPAQUE or not value.size for value in operands):
        raise UnsupportedError("it carries or scans a tensor that is empty, or of no fixed shape")
    start = len(graph.nodes)
    graph.nodes.append(opening)
    following, rows = unroll(STEPS_PER_ROUND, states, strips)
    if [(x.shape, x.dtype) for x in following] != [(x.shape, x.dtype) for x in states]:
        raise UnsupportedError("what it carries changes shape from step to step")
    results = [Value(x.shape, x.dtype) for x in states]
    results += [Value((x.shape[0] * loop.count, *x.shape[1:]), x.dtype) for x in rows]
    given = [token, *(x.value for x in (*following, *rows))]
    graph.nodes.append(Node(Collect(), given, results, graph.origins))
    _pass_outer_values_through(opening, graph.nodes[start + 1 :])
    ends = [Expr(graph, value) for value in results]
    return ends[: len(states)], ends[len(states) :]


def _pass_outer_values_through(opening: Node, body: Sequence[Node]) -> None:
    inner = {value: value for node in (opening, *body) for value in node.outputs}
    for node in body:
        for value in node.inputs:
            if value not in inner and not value.is_constant:
                inner[value] = Value(value.shape, value.dtype)
                opening.inputs.append(value)
                opening.outputs.append(inner[value])
        node.inputs = [inner.get(value, value) for value in node.inputs]
