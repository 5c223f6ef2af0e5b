"""Lowers GroupQueryAttention, whose cache holds a different number of tokens for each text."""

from aoe.frontend.importer.operators.contrib.checks import (
    Floats,
    Indices,
    lowers_checked,
    require_shape,
)
from aoe.frontend.importer.operators.contrib.heads import (
    lowest,
    scores_of,
    split_heads,
    weighted_values,
    with_bias,
)
from aoe.frontend.importer.operators.contrib.standard import standard
from aoe.frontend.importer.operators.rotary import rotary_embedding
from aoe.frontend.importer.registry import extent
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.formats import HALF_TYPES
from aoe.kernels.ir.language import Expr, Span
from aoe.kernels.ir.size_arithmetic import is_equal
from aoe.kernels.ir.sizes import is_open, largest, may_be_equal, surely_less


# The epsilon serves only inputs that are not supported.
@lowers_checked("GroupQueryAttention", ignoring=("qk_norm_epsilon",))
def group_query_attention(
    query: Floats,
    key: Floats | None,
    value: Floats | None,
    past_key: Floats | None,
    past_value: Floats | None,
    last_positions: Indices,
    total_length: Indices,
    cos: Floats | None = None,
    sin: Floats | None = None,
    position_ids: Indices | None = None,
    attention_bias: Floats | None = None,
    head_sink: Floats | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    causal: int = 1,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
) -> list[Expr]:
    """Return the causal attention, and the present keys and values.

    A first prompt, which is all of `total_length`, may be padded at its end. Any other step ends at
    `last_positions`. The present cache is as long as the past one, or else as `total_length`.
    """
    if causal != 1 or qk_output or sliding_window_cache or {k_quant_type, v_quant_type} != {"NONE"}:
        raise UnsupportedError("only causal attention with a whole, unquantized cache is supported")
    if local_window_size == 0 or softcap < 0:
        raise UnsupportedError("an empty window and a negative softcap are not supported")
    queries, keys, values = _in_heads(query, key, value, num_heads, kv_num_heads)
    (batch, _, tokens, width), total = queries.shape, extent(total_length)
    require_shape("seqlens_k", last_positions, [batch], [batch, 1])
    require_shape("head_sink", head_sink, [num_heads])
    require_shape("past_key", past_key, [batch, kv_num_heads, None, width])
    if (past_key is None) != (past_value is None):
        raise ShapeError("past_key and past_value differ in shape")
    require_shape("past_value", past_value, past_key.shape if past_key else ())
    # With open sizes, only a run tells whether it is the first. This is then 1 or 0 accordingly.
    cached, is_first = past_key.shape[2] if past_key else 0, is_equal(total, tokens)
    if surely_less(total, tokens) or surely_less(cached + tokens, total):
        raise UnsupportedError(f"{cached} past and {tokens} new tokens do not make {total}")
    if not may_be_equal(several := (1 - is_first) * (batch - 1) * (tokens - 1), 0):
        raise UnsupportedError("a later step has several tokens for each of several texts")
    query.graph.assume_at_most(tokens, total)
    query.graph.assume_at_most(total, cached + tokens)

    last = last_positions.along(0, 4)
    start = last - (tokens - 1)
    follows_cache = total == cached + tokens and _is_always(start, cached)
    if not follows_cache:
        query.graph.assume_equal(several, 0)
        start = _either(is_first, last.constant(0), start)
    positions = queries.positions(2, last.dtype) + start
    if do_rotary:
        if not (cos and sin):
            raise ShapeError("do_rotary needs cos_cache and sin_cache")
        require_shape("cos_cache", cos, [None, None])
        ids = _rotary_positions(positions, position_ids, batch, is_first=is_first)
        rotation = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[1]}
        queries, keys = (rotary_embedding(x, cos, sin, ids, **rotation) for x in (queries, keys))
    if past_key and past_value and follows_cache:
        keys, values = past_key.concat([keys], 2), past_value.concat([values], 2)
    else:
        length = largest(total, cached)
        keys = _present(None if is_first == 1 else past_key, keys, start, length)
        values = _present(None if is_first == 1 else past_value, values, start, length)

    scores = scores_of(queries, keys.slice({2: Span(0, total)}), scale)
    if softcap:
        scores = (scores / softcap).map("tanh") * softcap
    scores = with_bias(scores, attention_bias)
    has_sink = head_sink is not None or smooth_softmax == 1
    if has_sink or softcap or query.dtype in HALF_TYPES:
        # ONNX Runtime then gives a padding token the window of the last real one.
        positions = positions.map("min", last)
    is_hidden = _hidden(scores, positions, last, local_window_size)
    scores = lowest(scores).where(is_hidden, scores)
    if has_sink:
        weights = _softmax_with_sink(scores, (head_sink or scores.constant([0])).along(1, 4))
    else:
        weights = standard("Softmax", scores)
    if is_first != 0 and local_window_size > 0:
        # A window that lies wholly in the padding gives zeros.
        weights = weights.constant(0).where(is_hidden, weights)
    return [weighted_values(weights, values.slice({2: Span(0, total)})), keys, values]


def _in_heads(
    query: Expr, key: Expr | None, value: Expr | None, heads: int, groups: int
) -> list[Expr]:
    """Return the queries, keys and values, which may all be packed in `query`."""
    if min(heads, groups) < 1:
        raise ShapeError("num_heads and kv_num_heads must be positive")
    if key is None and value is None:
        packed = split_heads(query, heads + 2 * groups)
        spans = (0, heads), (heads, heads + groups), (heads + groups, heads + 2 * groups)
        return [packed.slice({1: range(*span)}) for span in spans]
    if not (key and value and key.shape == value.shape and key.shape[:2] == query.shape[:2]):
        raise UnsupportedError("it does not have one key and one value for each query")
    return [split_heads(query, heads), split_heads(key, groups), split_heads(value, groups)]


def _rotary_positions(positions: Expr, given: Expr | None, batch: int, *, is_first: int) -> Expr:
    """Return the row of the rotary tables for each token, as [batch or 1, tokens].

    A first prompt counts on from the very first of the given positions.
    """
    ids = positions.reshape(positions.shape[::2])
    if given is None:
        return ids
    if given.rank != 2 or not all(map(may_be_equal, given.shape, (batch, ids.shape[1]))):
        raise UnsupportedError("position_ids does not give one position for each token")
    require_shape("position_ids", given, [batch, ids.shape[1]])
    counted = given.slice({0: range(1), 1: range(1)}) + ids.cast(given.dtype)
    return _either(is_first, counted, given)


def _either(truth: int, a: Expr, b: Expr) -> Expr:
    """Return `a` if a truth value is 1, and `b` if it is 0. It may be open."""
    return a.where(a.constant(truth, "bool"), b) if is_open(truth) else a if truth else b


def _hidden(scores: Expr, positions: Expr, last: Expr, window: int) -> Expr:
    """Return whether each key is a later one than the query, padding, or before the window."""
    keys = scores.positions(3, last.dtype)
    is_later = positions.map("min", last) < keys
    return is_later.map("or", keys < positions - (window - 1)) if window > 0 else is_later


def _is_always(x: Expr, number: int) -> bool:
    elements = x.value.elements() if x.value.is_constant else x.value.sizes
    return elements is not None and all(each == number for each in elements.ravel().tolist())


def _present(past: Expr | None, new: Expr, start: Expr, length: int) -> Expr:
    """Return a cache of `length` tokens: the past ones before `start`, the new ones, and zeros."""
    if past is None:
        return _lengthened(new, length)
    past, tokens = _lengthened(past, length), new.shape[2]
    offsets = past.positions(2, start.dtype) - start
    if tokens != 1:
        # Several texts with several tokens each are first prompts, which all start at 0.
        shared = offsets.slice({0: range(1)}).clip(0, tokens - 1)
        new = new.gather(shared.reshape([length]), 2)
    return past.where(offsets < 0, new.where(offsets < tokens, new.constant(0)))


def _lengthened(cache: Expr, length: int) -> Expr:
    return cache.pad([0] * 4, [0, 0, length - cache.shape[2], 0])


def _softmax_with_sink(scores: Expr, sink: Expr) -> Expr:
    """Return the softmax of rows that each have one more score, whose weight is dropped."""
    peak = scores.reduce("max", [3]).map("max", sink)
    exponentials = (scores - peak).map("exp")
    return exponentials / (exponentials.reduce("sum", [3]) + (sink - peak).map("exp"))
