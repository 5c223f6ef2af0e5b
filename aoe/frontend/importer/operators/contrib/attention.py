"""Lowers Attention and MultiHeadAttention, whose keys may be masked and may follow past ones."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from aoe.frontend.importer.operators.contrib.checks import (
    Floats,
    Indices,
    lowers_checked,
    plus,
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
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.elementwise import LARGEST_HALF
from aoe.kernels.ir.language import Expr, stack


@lowers_checked("Attention")
def self_attention(
    x: Floats,
    weights: Floats,
    bias: Floats | None = None,
    mask: Indices | None = None,
    past: Floats | None = None,
    attention_bias: Floats | None = None,
    *,
    output_count: int,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Expr]:
    """Project `x` to queries, keys and values, and return the attention and the present state."""
    if do_rotary or past_present_share_buffer:
        raise UnsupportedError("do_rotary and past_present_share_buffer are not supported")
    require_shape("x", x, [None] * 3)
    require_shape("weights", weights, [x.shape[2], None])
    require_shape("bias", bias, weights.shape[1:])
    sizes = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    if len(sizes) != 3 or min(sizes) < 1 or sum(sizes) != weights.shape[1]:
        raise ShapeError(f"weights {list(weights.shape)} do not split into three of {list(sizes)}")
    queries, keys, values = (split_heads(y, num_heads) for y in _projected(x, weights, bias, sizes))
    if past:
        require_shape("past", past, [2, *keys.shape[:2], None, keys.shape[3]])
    if past and past.value.size:
        keys, values = map(_appended, past.unstack(0), (keys, values))
    scores = with_bias(scores_of(queries, keys, scale), attention_bias)
    result = _attended(scores, values, mask, mask_filter_value, is_causal=bool(unidirectional))
    if output_count > 1 and keys.shape == values.shape:
        return [result, stack([keys, values], 0)]
    return [result]


@lowers_checked("MultiHeadAttention")
def multi_head_attention(
    query: Floats,
    key: Floats | None = None,
    value: Floats | None = None,
    bias: Floats | None = None,
    mask: Indices | None = None,
    attention_bias: Floats | None = None,
    past_key: Floats | None = None,
    past_value: Floats | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> list[Expr]:
    """Return the attention, and the present keys and values."""
    if query.rank != 3 or not (key and value) or (key.rank, value.rank) not in ((3, 3), (4, 4)):
        raise UnsupportedError("packed queries, keys and values are not supported")
    if (past_key is None) != (past_value is None):
        raise ShapeError("it has only one of past_key and past_value")
    if unidirectional and key.shape[-2] != query.shape[1]:
        raise UnsupportedError("it is unidirectional, but its queries and keys differ in number")
    is_split = key.rank == 4
    if is_split and past_key:
        raise UnsupportedError("its keys are already in heads, yet follow past ones")
    sizes = [query.shape[2], query.shape[2], value.shape[-1] * (num_heads if is_split else 1)]
    require_shape("bias", bias, [sum(sizes)])
    query_bias, key_bias, value_bias = _split_bias(bias, sizes)
    queries = split_heads(plus(query, query_bias), num_heads)
    if is_split:
        # These are a cache of cross attention, to which the bias was added when it was made.
        keys, values = key, value
        require_shape("key", key, [None, num_heads, None, None])
        require_shape("value", value, [None, num_heads, None, None])
    else:
        keys = _appended(past_key, split_heads(plus(key, key_bias), num_heads))
        values = _appended(past_value, split_heads(plus(value, value_bias), num_heads))
    scores = with_bias(scores_of(queries, keys, scale), attention_bias)
    result = _attended(scores, values, mask, mask_filter_value, is_causal=bool(unidirectional))
    return [result] if is_split else [result, keys, values]


def _projected(x: Expr, weights: Expr, bias: Expr | None, sizes: Sequence[int]) -> list[Expr]:
    """Return the queries, keys and values."""
    if not weights.value.is_constant:
        # Slicing such weights would cost a copy, and hide from the int8 pass that they are bytes.
        return _split(plus(x.matmul(weights), bias), sizes)
    parts = zip(_split(weights, sizes), _split_bias(bias, sizes), strict=True)
    return [plus(x.matmul(matrix), vector) for matrix, vector in parts]


def _split(x: Expr, sizes: Sequence[int]) -> list[Expr]:
    return [x.slice({x.rank - 1: range(*span)}) for span in pairwise(accumulate(sizes, initial=0))]


def _split_bias(bias: Expr | None, sizes: Sequence[int]) -> Sequence[Expr | None]:
    return _split(bias, sizes) if bias else [None] * len(sizes)


def _appended(past: Expr | None, new: Expr) -> Expr:
    require_shape("past", past, [*new.shape[:2], None, new.shape[3]])
    return past.concat([new], 2) if past else new


def _attended(
    scores: Expr, values: Expr, mask: Expr | None, filter_value: float, *, is_causal: bool
) -> Expr:
    """Return the attention, with `filter_value` added to the scores of masked keys."""
    _, _, queries, keys = scores.shape
    penalty = None
    if mask:
        penalty = scores.constant(0).where(_unmasked(mask, scores), scores.constant(filter_value))
    if is_causal and queries > 1:
        is_future = scores.positions(2) + (keys - queries) < scores.positions(3)
        penalty = lowest(scores).where(is_future, penalty or scores.constant(0))
    if mask and penalty and abs(filter_value) < LARGEST_HALF:
        # Such a penalty cancels in a wholly masked row, whose scores it would swallow in float16.
        penalty -= penalty.reduce("max", [3])
    return weighted_values(standard("Softmax", plus(scores, penalty)), values)


def _unmasked(mask: Expr, scores: Expr) -> Expr:
    """Return whether each key is seen, shaped to broadcast with the scores."""
    batch, _, queries, keys = scores.shape
    if mask.shape in ((batch, keys), (batch, queries, keys)):
        return mask.constant(0) < mask.reshape([batch, 1, -1, keys])
    positions = scores.positions(3, mask.dtype)
    if mask.shape == (batch,):
        return positions < mask.along(0, 4)
    if mask.shape == (2 * batch,):
        ends, starts = (part.along(0, 4) for part in _split(mask, [batch, batch]))
        return (positions < ends).map("and", starts < positions + 1)
    raise UnsupportedError(f"a mask of shape {list(mask.shape)} is not supported")
