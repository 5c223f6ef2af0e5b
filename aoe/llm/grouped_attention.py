"""Makes ONNX Runtime's GroupQueryAttention take a cache whose unused rows come first.

As exported, it writes the new rows wherever the mask ends. A stage always appends them, which
needs no copy of the cache, and hides the unused rows by the mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import onnx
from ml_dtypes import finfo
from onnx import helper, numpy_helper

from aoe.kernels.ir.formats import Array
from aoe.llm.decoder import MASK, Decoder, Step
from aoe.llm.onnx_nodes import integer_attribute, is_grouped_attention

_LAST_POSITIONS, _TOTAL_LENGTH, _POSITION_IDS, _BIAS = 5, 6, 9, 10
_PREFIX = "aoe/attention/"


def rotates_by_itself(decoder: Decoder) -> bool:
    """Return whether the attention works out each token's position from the mask."""
    attentions = list(filter(is_grouped_attention, decoder.nodes))
    return bool(attentions) and all(map(_rotates, attentions))


def appending(decoder: Decoder, step: Step) -> list[onnx.NodeProto]:
    """Return a decoder's nodes, with each GroupQueryAttention appending to its cache."""
    nodes = decoder.nodes
    if not any(map(is_grouped_attention, nodes)) or MASK not in decoder.inputs:
        return list(nodes)
    rows = step.past + step.tokens
    added = [
        _constant("last_positions", np.full(step.batch, rows - 1, "int32")),
        _constant("total_length", np.array(rows, "int32")),
    ]
    if step.past:
        added += _padding(decoder.inputs[decoder.pasts[0]].dtype, step)
    for node in nodes:
        added += _appending(node, pads=step.past > 0) if is_grouped_attention(node) else [node]
    return added


def appending_at(decoder: Decoder, total: str) -> list[onnx.NodeProto]:
    """Return the nodes for one text with no unused rows, whose length is the scalar `total`."""
    if not any(map(is_grouped_attention, decoder.nodes)):
        return list(decoder.nodes)
    added = [
        _constant("one", np.ones(1, "int64")),
        _node("Sub", [total, _PREFIX + "one"], "last"),
        _node("Cast", [_PREFIX + "last"], "last_positions", to=onnx.TensorProto.INT32),
        _node("Cast", [total], "total_length", to=onnx.TensorProto.INT32),
    ]
    for node in decoder.nodes:
        added += _appending(node, pads=False) if is_grouped_attention(node) else [node]
    return added


def _padding(dtype: str, step: Step) -> list[onnx.NodeProto]:
    """Return nodes that give a decode step's bias, and the position of its token, from the mask."""
    return [
        _constant("shape", np.array([step.batch, 1, 1, -1], "int64")),
        _constant("zero", np.array(0, dtype)),
        _constant("lowest", np.array(finfo(dtype).min, dtype)),
        _node("Cast", [MASK], "is_used", to=onnx.TensorProto.BOOL),
        _node("Where", [_PREFIX + name for name in ("is_used", "zero", "lowest")], "penalty"),
        _node("Reshape", [_PREFIX + "penalty", _PREFIX + "shape"], "bias"),
        _constant("column", np.array([step.batch, 1], "int64")),
    ]


def _appending(source: onnx.NodeProto, *, pads: bool) -> list[onnx.NodeProto]:
    node, before = copy(source), []
    node.input.extend([""] * (_BIAS + 1 - len(node.input)))
    if pads:
        bias, own = _PREFIX + "bias", node.name
        if node.input[_BIAS]:
            before.append(_node("Add", [node.input[_BIAS], bias], f"{own}/bias"))
            bias = before[-1].output[0]
        node.input[_BIAS] = bias
        if _rotates(node) and not node.input[_POSITION_IDS]:
            # The export counts the mask's ones, wherever they lie.
            counts = [node.input[_LAST_POSITIONS], _PREFIX + "column"]
            before.append(_node("Reshape", counts, f"{own}/counts"))
            before.append(_node("Cast", before[-1].output, f"{own}/ids", to=onnx.TensorProto.INT64))
            node.input[_POSITION_IDS] = before[-1].output[0]
    node.input[_LAST_POSITIONS] = _PREFIX + "last_positions"
    node.input[_TOTAL_LENGTH] = _PREFIX + "total_length"
    return [*before, node]


def _rotates(node: onnx.NodeProto) -> bool:
    return bool(integer_attribute(node, "do_rotary"))


def _constant(name: str, values: Array) -> onnx.NodeProto:
    return _node("Constant", [], name, value=numpy_helper.from_array(values))


def _node(op_type: str, inputs: Sequence[str], name: str, **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(op_type, inputs, [_PREFIX + name], _PREFIX + name, **attributes)
