"""Reductions, softmaxes and scans along axes."""

import numpy as np

from differential.families.shapes import RANKED
from differential.families.table import generates


@generates(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
)
def reduce(g, op):
    x = g.operand(op)
    axes = g.axes(x.rank) if g.chance(0.8) else None
    g.add(op, x, axes=axes, keepdims=g.maybe(0, 1), noop_with_empty_axes=g.maybe(0, 1))


@generates("ArgMax ArgMin Hardmax LogSoftmax Softmax")
def along_an_axis(g, op):
    x = g.operand(op, RANKED)
    axis = g.axis(x.rank) if x.rank == 1 or g.chance(0.8) else None
    g.add(op, x, axis=axis, keepdims=g.maybe(0, 1), select_last_index=g.maybe(0, 1))


@generates("CumProd CumSum")
def cumulative(g, op):
    x = g.operand(op, RANKED)
    axis = np.array(g.axis(x.rank), g.choice("int32", "int64"))
    g.add(op, x, axis=axis, exclusive=g.maybe(0, 1), reverse=g.maybe(0, 1))


@generates("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(g, op):
    g.add(op, g.operand(op, (3, 4, 4, 5)), p=g.maybe(1, 2, 3))


@generates("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(g, op):
    x = g.operand(op, (2, 3))
    labels = g.given(g.uniform(0, x.shape[1] - 1, (x.shape[0], *x.shape[2:]), "int64"), 0.3)
    weights = g.maybe(g.given(g.uniform(0.5, 2, x.shape[1:2], x.dtype)))
    reduction = g.maybe("none", "sum", "mean")
    g.add(op, x, labels, weights, reduction=reduction, ignore_index=g.maybe(1))
