"""Normalisation layers, ONNX Runtime's among them."""

from differential.families.layers import IMAGES
from differential.families.shapes import RANKED
from differential.families.table import generates
from differential.oracle import CONTRIB, RejectedError


def _epsilon(g):
    return g.maybe(1e-3, 1e-6, 1e-12)


def batch_norm_of(g, x):
    channels = x.shape[1:2]
    variance = g.uniform(0.1, 2, channels, x.dtype) * g.choice(1, 1, 1, 1, 0, 1e-4)
    parameters = [g.weight(channels, x.dtype) for _ in range(3)]
    return g.add("BatchNormalization", x, *parameters, g.given(variance), epsilon=_epsilon(g))


@generates("BatchNormalization")
def batch_norm(g, op):
    batch_norm_of(g, g.operand(op, (2, *IMAGES)))


@generates("GroupNormalization InstanceNormalization")
def group_norm(g, op):
    x = g.operand(op, IMAGES)
    if not x.size and op == "InstanceNormalization" and 0 in x.shape[2:]:
        raise RejectedError("ONNX Runtime may crash")
    if x.size and x.array[0, 0].size == 1:
        raise RejectedError("ONNX Runtime scales before it subtracts, and so misses the exact 0")
    groups = g.factors(x.shape[1] or 1, 2)[0]
    shape = [groups] if op == "GroupNormalization" and g.opset < 21 else x.shape[1:2]
    parameters = (g.weight(shape, x.dtype) for _ in range(2))
    g.add(op, x, *parameters, num_groups=groups, epsilon=_epsilon(g))


@generates("LayerNormalization SimplifiedLayerNormalization", domain="")
@generates("LayerNormalization RMSNormalization")
def layer_norm(g, op):
    x = g.operand(op, RANKED)
    axis, is_centred = g.choice(-1, g.axis(x.rank)), op.lstrip(":") == "LayerNormalization"
    shape = g.choice(x.shape[axis:], x.shape[axis:], x.shape[-1:])
    bias = g.maybe(g.weight(shape, x.dtype)) if is_centred else None
    outputs = g.choice(1, 1, 3) if is_centred else 1
    g.add(op, x, g.weight(shape, x.dtype), bias, axis=axis, epsilon=_epsilon(g), outputs=outputs)


@generates("LpNormalization")
def lp_norm(g, op):
    x = g.operand(op, RANKED)
    g.add(op, x, axis=g.maybe(g.axis(x.rank)), p=g.maybe(1, 2))


@generates("MeanVarianceNormalization")
def mean_variance_norm(g, op):
    # ONNX Runtime leaves out ONNX's epsilon, so a constant tensor would give NaN.
    g.add(
        op, g.given(g.uniform(-2, 2, (2, 3, 2, 3), "float32"), 0.2), axes=g.maybe([2, 3], [1, 2, 3])
    )


@generates("LRN")
def local_response_norm(g, op):
    parameters = {"alpha": g.maybe(0.01, 1.0), "beta": g.maybe(0.5, 1.0), "bias": g.maybe(2.0)}
    g.add(op, g.operand(op, [4]), size=g.choice(1, 3, 5), **parameters)


@generates("SkipLayerNormalization SkipSimplifiedLayerNormalization", CONTRIB)
def skip_norm(g, op):
    x = g.operand(op, (2, 3, 3))
    skip = g.shaped(g.choice(x.shape, x.shape, x.shape[-2:]), x.dtype)
    gamma, *others = (g.weight(x.shape[-1:], x.dtype) for _ in range(2 if "Simpl" in op else 3))
    outputs = g.choice(1, [True, False, False, True])
    g.add(op, x, skip, gamma, *map(g.maybe, others), epsilon=_epsilon(g), outputs=outputs)


@generates("EmbedLayerNormalization", CONTRIB)
def embedding_norm(g, op):
    shape, size = (g.integer(1, 2), g.integer(1, 4)), g.choice(2, 4, 17)

    def ids(count):
        return g.given(g.uniform(0, count - 1, shape, "int32"), 0.1)

    words, positions, segments = (g.weight((rows, size), "float32") for rows in (7, 5, 2))
    segment_ids, segments = (ids(2), segments) if g.chance() else (None, None)
    gamma, beta = (g.weight([size], "float32") for _ in range(2))
    operands = ids(7), segment_ids, words, positions, segments, gamma, beta
    g.add(op, *operands, g.maybe(ids(2)), g.maybe(ids(5)), outputs=g.choice(2, 3))
