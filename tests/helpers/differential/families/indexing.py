"""Slices, gathers, scatters and pads."""

from math import prod

import numpy as np

from differential.arrays import DTYPES, draw_array, draw_dtype, draw_shape
from differential.families.shapes import RANKED
from differential.families.table import generates

_END = 2**63 - 1


def indices(g, extent, shape, dtype=None):
    low = -extent if g.opset >= 11 else 0
    return g.uniform(low, extent - 1, shape, dtype or g.choice("int64", "int64", "int32"))


@generates("Slice")
def slice_of(g, op):
    x = g.operand(op, RANKED)
    axes = g.axes(x.rank) if g.chance(0.8) else None
    starts, ends, steps = [], [], []
    for axis in axes or range(x.rank):
        n, step = x.shape[axis], g.choice(1, 1, 1, 2, 3, -1, -2) if g.opset >= 10 else 1
        low = g.choice(0, g.integer(0, n - 1), g.integer(-n - 2, -1))
        high = g.choice(n, _END, -1, g.integer(1, n + 2))
        starts.append(low if step > 0 else high)
        ends.append(high if step > 0 else g.choice(low, -_END))
        steps.append(step)
    g.add(op, x, starts=starts, ends=ends, axes=axes, steps=None if set(steps) == {1} else steps)


@generates("Split")
def split(g, op):
    x, parts = g.operand(op, RANKED), g.choice(1, 2, 2, 3)
    axis = g.axis(x.rank)
    cuts = sorted(g.integer(0, x.shape[axis]) for _ in range(parts - 1))
    sizes = {"split": np.diff([0, *cuts, x.shape[axis]]).tolist()}
    g.add(op, x, axis=axis, outputs=parts, **g.choice(sizes, {"num_outputs": parts}))


@generates("Gather")
def gather(g, op):
    x = g.operand(op, RANKED)
    axis, shape = g.axis(x.rank), draw_shape(g.random, g.choice(0, 0, 1, 1, 2))
    g.add(op, x, g.given(indices(g, x.shape[axis], shape), 0.6), axis=axis)


@generates("GatherElements")
def gather_elements(g, op):
    x = g.operand(op, RANKED)
    axis, shape = g.axis(x.rank), [g.choice(n, n, min(n, 1)) for n in x.shape]
    shape[axis] = g.integer(1, 4)
    g.add(op, x, g.given(indices(g, x.shape[axis], shape), 0.5), axis=axis)


@generates("GatherND")
def gather_nd(g, op):
    x = g.operand(op, RANKED)
    batch = g.integer(0, x.rank - 1) if g.opset >= 12 and g.chance(0.4) else 0
    outer = (*x.shape[:batch], *draw_shape(g.random, g.integer(0, 2)))
    extents = x.shape[batch : g.integer(batch + 1, x.rank)]
    places = np.stack([indices(g, n, outer, "int64") for n in extents], -1)
    g.add(op, x, g.given(places, 0.5), batch_dims=batch)


@generates("ScatterND")
def scatter_nd(g, op):
    x = g.operand(op, RANKED)
    depth = g.integer(1, x.rank)
    # ONNX does not say which of two updates of one place wins.
    rows = g.random.sample(range(prod(x.shape[:depth])), min(prod(x.shape[:depth]), 3))
    places = np.stack(np.unravel_index(np.array(rows, "int64"), x.shape[:depth]), -1)
    places = places - np.array(x.shape[:depth]) * g.choice(0, 1)
    updates = g.shaped((len(rows), *x.shape[depth:]), x.dtype)
    g.add(op, x, g.given(places), updates, reduction=g.maybe("none", "none", "add", "max"))


@generates("Scatter ScatterElements")
def scatter_elements(g, op):
    x = g.operand(op, RANKED)
    axis, shape = g.axis(x.rank), list(x.shape)
    shape[axis] = 1
    places = g.given(indices(g, x.shape[axis], shape), 0.5)
    g.add(op, x, places, g.shaped(shape, x.dtype), axis=axis, reduction=g.maybe("add", "mul"))


@generates("Trilu")
def triangle(g, op):
    g.add(op, g.operand(op, (2, 3, 4)), k=g.maybe(0, 1, -1, -2, 20), upper=g.maybe(0, 1))


@generates("Pad")
def pad(g, op):
    x, mode = g.operand(op, RANKED), g.maybe("constant", "reflect", "edge", "wrap")
    if mode == "wrap" and g.opset < 19:
        mode = "edge"
    axes = g.axes(x.rank) if g.opset >= 18 and g.chance(0.4) else None
    extents = [x.shape[axis] for axis in axes or range(x.rank)] * 2
    pads = [g.choice(0, 0, 0, 1, 2, -1 if n > 2 else 0) for n in extents]
    value = draw_array(g.random, (), x.dtype)
    fill = {"value": float(value), "constant_value": value} if g.chance() else {}
    g.add(op, x, pads=pads, mode=mode, axes=axes, **fill)


@generates("OneHot")
def one_hot(g, op):
    depth, shape = g.integer(1, 5), draw_shape(g.random, g.integer(1, 2))
    places = indices(g, depth + 1, shape).astype(g.choice("int64", "int32", "float32"))
    values = g.weight([2], draw_dtype(g.random, DTYPES))
    count = g.given(np.array(depth, g.choice("int64", "int32", "float32")))
    g.add(op, g.given(places, 0.2), count, values, axis=g.maybe(g.axis(len(shape) + 1)))
