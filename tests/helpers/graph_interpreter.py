"""Runs a graph of primitives in plain numpy, with no target."""

import numpy as np

from aoe.frontend.host.evaluator import run_on_host
from aoe.kernels.ir.control import Branch, Collect, Control, Merge, Repeat
from aoe.kernels.ir.graph import OPAQUE, HostProgram


def interpret(graph, inputs):
    """Return the outputs by name, asserting that each value has its declared shape and type."""
    known = {value: inputs[name] for name, value in graph.inputs.items()}

    def read(value):
        array = value.elements() if value.is_constant else known[value]
        if value.dtype != OPAQUE:
            assert (array.shape, array.dtype.name) == (value.shape, value.dtype), value.name
        return array

    def run(nodes):
        nodes = iter(nodes)
        for node in nodes:
            operation, is_known = node.operation, [v.is_constant or v in known for v in node.inputs]
            if isinstance(operation, Merge):
                width = len(node.outputs) + 1
                taken = [at for at in range(0, len(node.inputs), width) if is_known[at]]
                results = [read(v) for at in taken for v in node.inputs[at + 1 : at + width]]
                known.update(zip(node.outputs, results, strict=False))
            elif not all(is_known):
                continue  # It is in a branch that is not taken.
            elif isinstance(operation, Repeat):
                repeat(node, nodes)
            elif not isinstance(operation, Branch) or read(node.inputs[0]) == operation.when:
                known.update(zip(node.outputs, results_of(node), strict=True))

    def results_of(node):
        arrays = [read(value) for value in node.inputs]
        if isinstance(node.operation, Branch):
            return arrays
        if isinstance(node.operation, HostProgram):
            return run_on_host(node.operation, arrays)
        return [node.operation.evaluate(arrays, node.output.dtype)]

    def repeat(start, following):
        loop, body, rounds = start.operation, [], []
        while not (
            isinstance((end := next(following)).operation, Collect) and start.output in end.inputs
        ):
            body.append(end)
        given, order = list(map(read, start.inputs)), -1 if loop.backwards else 1
        states, scanned = given[: loop.states], given[loop.states : loop.first_alias()]
        for number in range(loop.count)[::order]:
            strips = [np.split(x, loop.count)[number] for x in scanned]
            values = [np.array(number), *states, *strips, *given[loop.first_alias() :]]
            known.update(zip(start.outputs, values, strict=True))
            run(body)
            results = list(map(read, end.inputs[1:]))
            states = results[: loop.states]
            rounds.append(results[loop.states :])
        stacked = map(np.concatenate, zip(*rounds[::order], strict=True))
        known.update(zip(end.outputs, [*states, *stacked], strict=True))

    run(graph.nodes)
    return {name: read(value) for name, value in graph.outputs.items()}


def host_nodes(graph):
    on_host = (node for node in graph.nodes if isinstance(node.operation, HostProgram))
    return [node for node in on_host if not isinstance(node.operation, Control)]
