"""Attention and rotary embeddings, ONNX's and ONNX Runtime's."""

import numpy as np

from differential.families.table import generates
from differential.oracle import CONTRIB

FLOAT = "float32"


def _sizes(g):
    """Return a batch, and the numbers of tokens, of heads, and of each head's features."""
    return g.integer(1, 2), g.integer(1, 4), g.integer(1, 3), g.choice(2, 4, 8)


def _key_mask(g, batch, keys):
    if g.chance():
        return None
    lengths = g.uniform(1, keys, [batch], "int32")
    is_seen = g.uniform(0, 1, (batch, keys), "int32")
    is_seen[:, 0] = 1  # In a wholly masked row, ONNX Runtime's penalty swallows three digits.
    return g.given(g.choice(lengths, is_seen), 0.2)


def _tables(g, *shape):
    angles = g.uniform(-3, 3, shape, FLOAT)
    return g.given(np.cos(angles)), g.given(np.sin(angles))


@generates("Attention")
def attention(g, op):
    (batch, tokens, groups, size), keys = _sizes(g), g.integer(1, 4)
    heads, past = groups * g.choice(1, 2), g.choice(0, 0, 2)
    shapes = [(batch, heads, tokens, size), *[(batch, groups, keys, size)] * 2]
    attributes = {"is_causal": g.maybe(0, 1), "scale": g.maybe(0.3), "softcap": g.maybe(0.0, 2.0)}
    if tokens == 1 < keys:
        attributes["is_causal"] = None  # Unlike ONNX, ONNX Runtime lets a lone query see all keys.
    if g.chance():
        shapes = [(n, length, h * d) for n, h, length, d in shapes]
        attributes |= {"q_num_heads": heads, "kv_num_heads": groups}
    mask = g.maybe(g.shaped((tokens, past + keys), g.choice(FLOAT, "bool")))
    cache = [g.shaped((batch, groups, past, size), FLOAT) for _ in range(2 if past else 0)]
    operands = (g.shaped(shape, FLOAT) for shape in shapes)
    g.add(op, *operands, mask, *cache, outputs=1 + len(cache), **attributes)


@generates("Attention", CONTRIB)
def self_attention(g, op):
    x, (_, _, heads, size), past = g.tensor([FLOAT], [3]), _sizes(g), g.choice(0, 0, 2)
    (batch, tokens, features), projected = x.shape, 3 * heads * size
    g.add(
        op,
        x,
        g.weight((features, projected), FLOAT),
        g.weight([projected], FLOAT),
        _key_mask(g, batch, past + tokens),
        g.shaped((2, batch, heads, past, size), FLOAT) if past else None,
        g.shaped((batch, heads, tokens, past + tokens), FLOAT) if g.chance(0.3) else None,
        outputs=2 if past else 1,
        num_heads=heads,
        scale=g.maybe(0.3),
        unidirectional=g.maybe(0, 1),
    )


@generates("MultiHeadAttention", CONTRIB)
def multi_head_attention(g, op):
    (batch, tokens, heads, size), past = _sizes(g), g.choice(0, 0, 2)
    keys = g.choice(tokens, 3)
    g.add(
        op,
        *(g.shaped((batch, length, heads * size), FLOAT) for length in (tokens, keys, keys)),
        g.maybe(g.weight([3 * heads * size], FLOAT)),
        _key_mask(g, batch, past + keys),
        g.shaped((1, heads, tokens, past + keys), FLOAT) if g.chance(0.3) else None,
        *(g.shaped((batch, heads, past, size), FLOAT) for _ in range(2 if past else 0)),
        outputs=3 if past else 1,
        num_heads=heads,
        scale=g.maybe(0.3),
        unidirectional=g.maybe(0, 1),
    )


@generates("GroupQueryAttention", CONTRIB)
def group_query_attention(g, op):
    (batch, tokens, groups, _), past, size = _sizes(g), g.choice(0, 2), 16
    heads, tokens, rotates = groups * g.choice(1, 2), 1 if past else tokens, g.choice(0, 1)
    g.add(
        op,
        *(g.shaped((batch, tokens, h * size), FLOAT) for h in (heads, groups, groups)),
        *(g.shaped((batch, groups, past, size), FLOAT) if past else None for _ in range(2)),
        g.given(np.full([batch], past + tokens - 1, "int32"), 0.3),
        g.given(np.array(past + tokens, "int32")),
        *(_tables(g, 8, size // 2) if rotates else ()),
        outputs=3,
        num_heads=heads,
        kv_num_heads=groups,
        do_rotary=rotates,
        rotary_interleaved=g.maybe(0, 1),
        scale=g.maybe(0.3),
        softcap=g.maybe(2.0),
        local_window_size=g.maybe(-1, 2),
    )


@generates("RotaryEmbedding", CONTRIB)
@generates("RotaryEmbedding")
def rotary_embedding(g, op):
    batch, tokens, heads, size = _sizes(g)
    x = g.shaped(g.choice((batch, heads, tokens, size), (batch, tokens, heads * size)), FLOAT)
    rotated = g.choice(size, 2)
    tables, ids = (
        _tables(g, 8, rotated // 2),
        g.given(g.uniform(0, 7, (batch, tokens), "int64"), 0.3),
    )
    if "::" in op:
        operands = g.choice(ids, g.given(np.array([2]), 0.3)), *tables
    else:
        operands = g.choice((*tables, ids), _tables(g, batch, tokens, rotated // 2))
    g.add(
        op, x, *operands, interleaved=g.maybe(0, 1), num_heads=heads, rotary_embedding_dim=rotated
    )
