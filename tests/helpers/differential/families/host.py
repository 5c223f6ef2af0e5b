"""The operators that have no lowering, above all those whose shapes depend on data."""

import numpy as np

from differential.arrays import DTYPES
from differential.families.shapes import RANKED
from differential.families.table import generates
from differential.oracle import RejectedError

FLOAT = "float32"


@generates("NonZero")
def non_zero(g, op):
    x = g.operand(op, RANKED)
    places = g.add(op, x)
    if g.chance():
        g.add("GatherND", x, g.add("Transpose", places))


@generates("Compress")
def compress(g, op):
    x = g.operand(op, RANKED)
    axis = g.maybe(g.axis(x.rank))
    g.add(op, x, g.shaped([x.size if axis is None else x.shape[axis]], "bool"), axis=axis)


@generates("Unique")
def unique(g, op):
    x = g.operand(op, RANKED)
    if not x.size:
        raise RejectedError("ONNX Runtime may abort")
    g.add(op, x, axis=g.maybe(g.axis(x.rank)), sorted=g.maybe(0, 1), outputs=g.choice(1, 4))


@generates("TopK")
def top_k(g, op):
    x = g.operand(op, RANKED)
    axis = g.axis(x.rank)
    k = g.integer(0, x.shape[axis])
    count = [g.given(np.array([k]), 0.5)] if g.opset >= 10 else []
    g.add(op, x, *count, k=k, axis=axis, largest=g.maybe(0, 1), outputs=2)


@generates("NonMaxSuppression")
def suppression(g, op):
    boxes, scores = g.shaped((1, 5, 4), FLOAT), g.shaped((1, 2, 5), FLOAT)
    limits = np.array([3]), np.array([0.4], FLOAT), np.array([g.choice(0, 0.5, 9)], FLOAT)
    g.add(op, boxes, scores, *map(g.given, limits))


@generates("ReverseSequence")
def reverse_sequence(g, op):
    x = g.operand(op, (2, 3))
    g.add(op, x, g.given(g.uniform(1, x.shape[0], x.shape[1:2], "int64"), 0.3))


@generates("TensorScatter")
def tensor_scatter(g, op):
    x = g.operand(op, (3, 4))
    update = g.shaped((*x.shape[:-2], 1, x.shape[-1]), x.dtype)
    g.add(op, x, update, g.given(g.uniform(0, x.shape[-2] - 1, x.shape[:1], "int64"), 0.3))


@generates("Det")
def determinant(g, op):
    g.add(op, g.shaped(g.choice((2, 2), (2, 3, 3)), FLOAT))


@generates("DFT")
def fourier(g, op):
    g.add(op, g.shaped((2, g.choice(3, 4), g.choice(1, 2)), FLOAT), axis=1, inverse=g.maybe(0, 1))


@generates("STFT")
def short_time_fourier(g, op):
    g.add(op, g.shaped((1, 12, 1), FLOAT), g.given(np.array(2)), g.weight([4], FLOAT))


@generates("MelWeightMatrix")
def mel_weights(g, op):
    counts = (g.given(np.array(n)) for n in (g.integer(2, 5), 16, 8000))
    g.add(op, *counts, g.constant(0, FLOAT), g.constant(3900, FLOAT))


@generates("AffineGrid")
def affine_grid(g, op):
    size = [2, 1, g.integer(2, 4), g.integer(2, 4)]
    g.add(op, g.shaped((2, 2, 3), FLOAT), size=size, align_corners=g.maybe(0, 1))


@generates("GridSample")
def grid_sample(g, op):
    x = g.shaped((1, 2, 3, 4), FLOAT)
    grid = g.given(g.uniform(-1.2, 1.2, (1, 2, 3, 2), FLOAT), 0.3)
    g.add(op, x, grid, padding_mode=g.maybe("border", "reflection"), align_corners=g.maybe(0, 1))


@generates("MaxRoiPool RoiAlign")
def regions(g, op):
    x = g.shaped((1, 2, 6, 6), FLOAT)
    boxes = np.array([[0, 0.2, 1.1, 3.3, 4.2], [0, 1.2, 0.3, 4.8, 2.9]], FLOAT)
    if op == "MaxRoiPool":
        g.add(op, x, g.given(boxes, 0.3), pooled_shape=[2, 2])
    else:
        g.add(op, x, g.given(boxes[:, 1:].copy(), 0.3), g.given(np.array([0, 0])), output_height=2)


@generates("MaxUnpool")
def unpool(g, op):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    g.add(op, *g.add("MaxPool", g.shaped((1, 2, 4, 4), FLOAT), outputs=2, **window), **window)


@generates("Col2Im")
def columns_to_image(g, op):
    g.add(op, g.shaped((1, 4, 4), FLOAT), image_shape=[3, 3], block_shape=[2, 2])


@generates("DeformConv")
def deformable_conv(g, op):
    offsets = g.given(g.uniform(-1, 1, (1, 8, 2, 2), FLOAT), 0.3)
    g.add(op, g.shaped((1, 2, 3, 3), FLOAT), g.weight((2, 2, 2, 2), FLOAT), offsets)


@generates(
    """ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SplitToSequence"""
)
def sequence(g, op):
    x, nodes = g.tensor([FLOAT] if op == "SequenceEmpty" else DTYPES, RANKED), []

    def step(*arguments, **attributes):
        nodes.append(g.node(*arguments, **attributes))
        return nodes[-1].output[0]

    if op == "SequenceEmpty":
        items = step("SequenceInsert", step(op), x)
    elif op == "SplitToSequence":
        items = step(op, x, axis=g.axis(x.rank))
    else:
        items = step("SequenceConstruct", x, g.shaped(x.shape, x.dtype))
    if op in ("SequenceInsert", "SequenceErase"):
        items = step(op, items, *([x] if op == "SequenceInsert" else []), g.given(np.array(0)))
    if op == "SequenceLength":
        result = step(op, items)
    elif op == "SequenceAt":
        result = step(op, items, g.given(np.array(g.choice(0, -1)), 0.5))
    else:
        result = step("ConcatFromSequence", items, axis=g.axis(x.rank), new_axis=g.maybe(0, 1))
    g.commit(nodes, [result])


@generates("Optional OptionalGetElement OptionalHasElement")
def optional(g, op):
    first = g.node("Optional", g.tensor(DTYPES))
    second = g.node("OptionalGetElement" if op == "Optional" else op, first.output[0])
    g.commit([first, second], list(second.output))
