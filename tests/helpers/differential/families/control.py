"""Branches and loops, whose subgraphs are random too and read the tensors around them."""

import numpy as np

from differential.arrays import DTYPES
from differential.families.table import generates, grow
from differential.oracle import element_type

_STEPS = ("Add", "Sub", "Mul", "Max", "Tanh", "Sigmoid", "Neg", "Softsign")
"""Only a loop's first round is drawn with its values, so these must be defined on any others."""


def _condition(g):
    if g.chance(0.3):
        x = g.tensor(["float32"])
        total = g.add("ReduceSum", x, keepdims=0)
        return g.add("Less", total, g.constant(0.25, "float32"))
    return g.given(np.full(g.choice((), (), (1,)), g.chance()), 0.3)


def _like(g, x):
    """Return a new tensor of the type and shape of `x`."""
    for _ in range(g.integer(1, 2)):
        op = g.choice(*_STEPS)
        x = g.add(op, x, *([g.beside(x, may_grow=False)] if op in _STEPS[:4] else []))
    return x


@generates("If")
def branch(g, op):
    x, condition, is_free = g.tensor(DTYPES), _condition(g), g.chance()

    def build():
        g.pool.append(x)
        if not is_free:
            return [_like(g, x), x][:outputs]
        for _ in range(g.integer(1, 2)):
            grow(g)
        y = g.pool[-1]
        if y.dtype != x.dtype:
            y = g.add("Cast", y, to=element_type(x.array.dtype))
        return [y if y.rank == x.rank else g.reshaped(y, [-1, 1, 1, 1, 1, 1][: x.rank]), x][
            :outputs
        ]

    outputs = g.choice(1, 1, 2)
    branches = {name: g.subgraph([], build) for name in ("then_branch", "else_branch")}
    g.add(op, condition, outputs=outputs, **branches)


@generates("Loop")
def loop(g, op):
    x, rounds = g.tensor(["float32"]), g.choice(0, 1, 2, 3, 3)
    stops_early, grows, scans = g.chance(0.3), x.rank and g.chance(0.15), rounds and g.chance()

    def build(number, goes_on, state):
        new = _like(g, state)
        if g.chance():
            new = g.add("Add", new, g.add("Cast", number, to=element_type(x.array.dtype)))
        if stops_early:
            goes_on = g.add("Less", number, g.constant(1, "int64"))
        return [goes_on, new, *([_like(g, new)] if scans else [])]

    def build_growing(_, goes_on, state):
        return [goes_on, g.add("Concat", g.add("Tanh", state), x, axis=0), *([x] if scans else [])]

    parameters = list(map(g.placeholder, (np.array(0), np.array(True), x.array)))
    body = g.subgraph(parameters, build_growing if grows else build)
    if grows:
        body.input[2].type.tensor_type.shape.dim[0].Clear()
    condition = g.given(np.array(True)) if g.chance() else None
    g.add(op, g.given(np.array(rounds), 0.7), condition, x, body=body, outputs=2 if scans else 1)


@generates("Scan")
def scan(g, op):
    x = g.tensor(["float32"], (1, 2, 3))
    axis = g.axis(x.rank)
    if not 0 < x.shape[axis] <= 5:
        x = g.shaped([3] * x.rank, x.dtype)
    row = np.take(x.array, 0, axis)

    def build(state, element):
        new = g.add("Add", _like(g, state), element)
        return [new, _like(g, new)]

    state = g.shaped(row.shape, x.dtype)
    g.add(
        op,
        state,
        x,
        outputs=2,
        body=g.subgraph([g.placeholder(state.array), g.placeholder(row)], build),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=g.maybe([0], [1]),
        scan_output_axes=g.maybe([g.axis(x.rank)]),
        scan_output_directions=g.maybe([0], [1]),
    )
