"""Lowers loops whose trip count is constant, and an `If` on a constant inside one."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from aoe.frontend.importer.loops import MAX_UNROLLED_STEPS, in_rounds
from aoe.frontend.importer.registry import Body, lowers, number
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.graph import OPAQUE, Graph, Value, constant
from aoe.kernels.ir.language import Expr, stack

_MAX_COUNTED_STEPS = 2**20
"""A loop's step numbers are a constant, so one that counts further is left to the host."""


def _check_trip_count(count: int, limit: int = MAX_UNROLLED_STEPS) -> None:
    if count > limit:
        raise UnsupportedError(f"it has more than {limit:,} steps")


def _constant_condition(condition: Expr) -> bool:
    if not condition.value.is_constant:
        raise UnsupportedError("its condition is not known until the model runs")
    return bool(number(condition))


@lowers("If")
def branch(condition: Expr, *, then_branch: Body, else_branch: Body) -> list[Expr]:
    return (then_branch if _constant_condition(condition) else else_branch).inlined([])


@lowers("Loop")
def loop(
    count: Expr | None, condition: Expr | None, *initial: Expr | None, graph: Graph, body: Body
) -> list[Expr]:
    limit = MAX_UNROLLED_STEPS + 1 if count is None else number(count)
    # ONNX would ignore the body's condition if the loop is given none. ONNX Runtime heeds it.
    keep_going = condition or Expr(graph, constant(True))
    if count is None and condition is None and body.hands_on(1, 0):
        raise ShapeError("no trip count, condition or body stops it, so it never ends")
    state = _all_given(initial)
    if count is not None and limit > MAX_UNROLLED_STEPS:
        # If its body may stop it, it can still turn out short enough to unroll.
        with suppress(UnsupportedError):
            return _counted_loop(limit, keep_going, state, body)
    iterations: list[list[Expr]] = []
    while len(iterations) < limit and _constant_condition(keep_going):
        _check_trip_count(len(iterations) + 1)
        results = body.lowered([keep_going.constant(len(iterations), "int64"), keep_going, *state])
        keep_going, *state = _leading(results, 1 + len(state))
        iterations.append(results[1 + len(state) :])
    return [*state, *(stack(column, 0) for column in zip(*iterations, strict=True))]


def _counted_loop(count: int, condition: Expr, initial: list[Expr], body: Body) -> list[Expr]:
    """Lower a long loop that always runs `count` times."""
    _check_trip_count(count, _MAX_COUNTED_STEPS)

    def require_going(keep_going: Expr) -> None:
        if not _constant_condition(keep_going):
            raise UnsupportedError("it stops early")

    def step(state: list[Expr], items: Sequence[Expr]) -> list[Expr]:
        results = body.lowered([*items, condition, *state])
        require_going(_leading(results, 1)[0])
        return results[1:]

    require_going(condition)
    numbers = condition.deferred((count,), lambda: np.arange(count), "int64")
    state, columns = in_rounds(condition.graph, partial(_unrolled, step), count, initial, [numbers])
    return [*state, *columns]


def _unrolled(
    step: Callable[[list[Expr], Sequence[Expr]], list[Expr]],
    count: int,
    state: list[Expr],
    scanned: list[Expr],
) -> tuple[list[Expr], list[Expr]]:
    """Apply a step to each row of `scanned`, and return the last states and the stacked results."""
    iterations = []
    for items in zip(*(x.unstack(0) for x in scanned), strict=True):
        results = step(state, items)
        state = _leading(results, len(state))
        iterations.append(results[len(state) :])
    return state, [stack(column, 0) for column in zip(*iterations, strict=True)]


def _long_scan(
    state: list[Expr],
    scanned: Sequence[tuple[Expr, int, int]],
    body: Body,
    output_axes: Sequence[int],
    output_directions: Sequence[int],
) -> list[Expr]:
    def flipped(x: Expr, backwards: int) -> Expr:
        return x.slice({0: range(x.shape[0])[:: -1 if backwards else 1]})

    def moved(x: Expr, source: int, destination: int) -> Expr:
        order = [axis for axis in range(x.rank) if axis != x.axis(source)]
        order.insert(x.axis(destination), x.axis(source))
        return x.transpose(order)

    rows = [flipped(moved(x, axis, 0), backwards) for x, axis, backwards in scanned]
    unroll = partial(_unrolled, lambda state, items: body.lowered([*state, *items]))
    state, columns = in_rounds(rows[0].graph, unroll, rows[0].shape[0], state, rows)
    settings = _with_settings(columns, output_axes, output_directions)
    return [*state, *(moved(flipped(x, backwards), 0, axis) for x, axis, backwards in settings)]


@lowers("Scan", since=9)
def scan(
    *operands: Expr | None,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Expr]:
    given = _all_given(operands)
    if not 0 < num_scan_inputs <= len(given):
        raise ShapeError(f"it cannot scan {num_scan_inputs} of its {len(given)} inputs")
    state, scanned = given[:-num_scan_inputs], given[-num_scan_inputs:]
    settings = _with_settings(scanned, scan_input_axes, scan_input_directions)
    if len(lengths := {x.shape[x.axis(axis)] for x, axis, _ in settings}) > 1:
        raise ShapeError("its scanned inputs differ in length")
    if lengths.pop() > MAX_UNROLLED_STEPS:
        return _long_scan(state, settings, body, scan_output_axes, scan_output_directions)
    rows = [x.unstack(axis)[:: -1 if backwards else 1] for x, axis, backwards in settings]
    iterations = []
    for items in zip(*rows, strict=True):
        results = body.lowered([*state, *items])
        state = _leading(results, len(state))
        iterations.append(results[len(state) :])
    if not iterations:
        return state
    columns = _with_settings(
        list(zip(*iterations, strict=True)), scan_output_axes, scan_output_directions
    )
    return [*state, *(stack(xs[:: -1 if back else 1], axis) for xs, axis, back in columns)]


@lowers("Scan")
def scan_of_batches(
    lengths: Expr | None,
    *operands: Expr | None,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Expr]:
    """Lower the Scan of opset 8, in which every tensor has a batch axis first."""
    if lengths is not None:
        raise UnsupportedError("its sequences differ in length")
    given = _all_given(operands)
    _check_trip_count(given[0].shape[given[0].axis(0)])
    samples = [
        scan(*sample, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        for sample in zip(*(x.unstack(0) for x in given), strict=True)
    ]
    return [stack(column, 0) for column in zip(*samples, strict=True)]


def fixed_shape_results(
    operands: Sequence[Expr | None], attributes: Mapping[str, Any]
) -> list[Expr | None]:
    """Return a stand-in for each result of a host If or Loop whose shape cannot vary.

    The nodes that this adds reach no output, so they are dropped.
    """
    if "body" not in attributes:
        branches = (attributes[name].inlined([]) for name in ("then_branch", "else_branch"))
        return [a if _same_type(a, b) else None for a, b in zip(*branches, strict=True)]
    state = _all_given(operands[2:])
    if not state or any(x.dtype == OPAQUE for x in state):
        return []
    unknowns = [Value((), "int64"), Value((), "bool"), *(Value(x.shape, x.dtype) for x in state)]
    results = attributes["body"].inlined([Expr(state[0].graph, value) for value in unknowns])
    return list(state) if all(map(_same_type, state, results[1:])) else []


def _same_type(a: Expr, b: Expr) -> bool:
    return a.dtype != OPAQUE and (a.shape, a.dtype) == (b.shape, b.dtype)


def _all_given(operands: Sequence[Expr | None]) -> list[Expr]:
    given = [x for x in operands if x]
    if len(given) != len(operands):
        raise ShapeError("one of the tensors that it carries or scans has no name")
    return given


def _leading(results: list[Expr], count: int) -> list[Expr]:
    if len(results) < count:
        raise ShapeError(f"its body gives {len(results)} outputs, and at least {count} are needed")
    return results[:count]


def _with_settings(
    items: Sequence[Any], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[Any, int, int]]:
    zeros = [0] * len(items)
    if not len(axes or zeros) == len(directions or zeros) == len(items):
        raise ShapeError("it needs one axis and one direction for each scanned tensor")
    return list(zip(items, axes or zeros, directions or zeros, strict=True))
