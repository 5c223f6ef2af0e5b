"""Finds what a host program costs: from its shapes, from a traced run, or by measuring it."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from statistics import median
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from aoe.errors import AoeError
from aoe.frontend.host.calls import guessed_calls, has_fixed_work, traced_calls
from aoe.frontend.host.evaluator import HostSession, run_on_host
from aoe.frontend.host.programs import may_be_random, with_constants
from aoe.frontend.host.session import SessionError
from aoe.frontend.host.work import Call, time_us, work_of
from aoe.frontend.subgraphs import all_graphs, all_nodes, names_read, subgraphs
from aoe.kernels.errors import UnsupportedError
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import HostProgram
from aoe.kernels.ir.host_cost import Basis, HostCost

_THREADED_FROM_US = 100
_AGREEMENT = 1e-5
"""How far optimisation may move a result, as a share of its largest element."""
_TIMED_SECONDS, _LONG_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 0.005, 1, 3, 50


def estimated_cost(program: HostProgram, hints: Mapping[int, Array] | None = None) -> HostCost:
    """Return a program's cost without running it. `hints` are constant inputs, by position."""
    model = onnx.ModelProto.FromString(program.model)
    basis: Basis = "shapes" if has_fixed_work(model) else "guessed sizes"
    names = {model.graph.input[position].name: x for position, x in (hints or {}).items()}
    hinted = with_constants(model, {n: numpy_helper.from_array(x, n) for n, x in names.items()})
    return _cost_of(model, guessed_calls(hinted), basis)


def traced_cost(
    program: HostProgram, inputs: Sequence[Any], basis: Basis
) -> tuple[list[Any], HostCost]:
    """Run a program, and return its outputs with the cost of the nodes that ran.

    Raises `AoeError` if it fails on these inputs.
    """
    program = _seeded(program)
    model = onnx.ModelProto.FromString(program.model)
    names = [info.name for info in model.graph.input]
    try:
        outputs, calls = traced_calls(model, dict(zip(names, inputs, strict=True)))
    except (SessionError, UnsupportedError):
        # Either `onnx.reference` must run it, or this raises an error that names the node.
        return run_on_host(program, inputs), estimated_cost(program)
    return [outputs[info.name] for info in model.graph.output], _cost_of(model, calls, basis)


def measured_cost(
    program: HostProgram,
    inputs: Sequence[Any],
    weights: Collection[int],
    traced: tuple[Sequence[Any], HostCost],
    threads: int,
) -> HostCost:
    """Time a program as a compiled model runs it: optimised, if that keeps its traced outputs.

    `weights` are the positions of the constant inputs.
    """
    (expected, cost), program = traced, _seeded(program)
    constants = {position: inputs[position] for position in weights}
    operands = [each for position, each in enumerate(inputs) if position not in constants]
    threads = threads if cost.is_threaded else 1
    # A thread's own time leaves out what other programs take from a long run, but is slow to read.
    clock = time.thread_time if cost.is_threaded and threads == 1 else time.perf_counter
    with suppress(AoeError):
        session = HostSession(program, constants, threads, optimize=True)
        if _agree(session.run(operands), expected):
            us = _median_us(session, operands, clock)
            return replace(cost, us=us, is_measured=True, is_optimized=True)
    session = HostSession(program, constants, threads)
    session.run(operands)
    return replace(cost, us=_median_us(session, operands, clock), is_measured=True)


def _median_us(session: HostSession, operands: Sequence[Any], clock: Callable[[], float]) -> float:
    seconds: list[float] = []
    while len(seconds) < _MOST_RUNS and sum(seconds) < (
        _LONG_SECONDS if len(seconds) < _FEWEST_RUNS else _TIMED_SECONDS
    ):
        started = clock()
        session.run(operands)
        seconds.append(clock() - started)
    return median(seconds) * 1e6


def _agree(found: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(_agree, found, expected))
    if not isinstance(expected, np.ndarray):
        return bool(found == expected)
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.allclose(found, expected, rtol=0, atol=_AGREEMENT * largest, equal_nan=True)


def _seeded(program: HostProgram) -> HostProgram:
    """Return a program whose generators draw the same numbers in every compile."""
    model = onnx.ModelProto.FromString(program.model)
    for number, node in enumerate(filter(may_be_random, all_nodes(model.graph.node))):
        if all(each.name != "seed" for each in node.attribute) and "Dropout" not in node.op_type:
            node.attribute.append(onnx.helper.make_attribute("seed", float(number)))
    return replace(program, model=model.SerializeToString())


def _cost_of(model: onnx.ModelProto, calls: Sequence[Call], basis: Basis) -> HostCost:
    sizes: dict[str, int] = {}
    for call in calls:
        for name, result in zip(filter(None, call.node.output), call.outputs, strict=False):
            sizes[name] = max(sizes.get(name, 0), result.nbytes)
    work = work_of(calls)
    shared_us = time_us(work._replace(nodes=0))
    return HostCost(
        time_us(work),
        basis,
        weight_bytes=_weight_bytes(model.graph),
        tensor_bytes=_peak_bytes(model.graph, sizes),
        is_threaded=shared_us >= _THREADED_FROM_US or basis == "guessed sizes",
    )


def _weight_bytes(outermost: onnx.GraphProto) -> int:
    graphs = all_graphs(outermost)
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [a.t for g in graphs for node in g.node for a in node.attribute if a.HasField("t")]
    return sum(len(tensor.raw_data) or tensor.ByteSize() for tensor in tensors)


def _peak_bytes(graph: onnx.GraphProto, sizes: Mapping[str, int]) -> int:
    """Return the most bytes that the results of a graph's nodes take at one time."""
    last_uses = {name: at for at, node in enumerate(graph.node) for name in names_read(node)}
    last_uses.update((info.name, len(graph.node)) for info in graph.output)
    changes = [0] * (len(graph.node) + 2)
    for at, node in enumerate(graph.node):
        spans = [(last_uses.get(name, at), sizes.get(name, 0)) for name in node.output]
        inside = max((_peak_bytes(body, sizes) for body in subgraphs(node)), default=0)
        for last, nbytes in (*spans, (at, inside)):
            changes[at] += nbytes
            changes[last + 1] -= nbytes
    return max(accumulate(changes))
