"""Takes an analysis through the operations that open and close branches and loops.

A loop is analysed on its first round, which stands for all the others.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from aoe.kernels.ir.control import Branch, Collect, Merge, Repeat
from aoe.kernels.ir.graph import OPAQUE, Node, Value


def passed_on(node: Node, known: Mapping[Value, Any]) -> dict[Value, Value]:
    """Return the operand that each result is taken from. A branch that is not taken has none."""
    inputs, outputs = node.inputs, node.outputs
    match node.operation:
        case Branch(when=when):
            is_taken = inputs[0] in known and known[inputs[0]].item() == when
            pairs = zip(outputs, inputs if is_taken else (), strict=False)
        case Merge():
            token = 0 if inputs[0] in known else len(outputs) + 1
            pairs = zip(outputs, inputs[token + 1 :], strict=False)
        case Repeat():
            pairs = zip(outputs[1:], inputs, strict=True)
        case Collect():
            pairs = zip(outputs, inputs[1:], strict=True)
        case _:
            return {}
    return {result: operand for result, operand in pairs if operand in known}


def results_of(node: Node, known: Mapping[Value, Any]) -> dict[Value, Any]:
    """Return the results that the known operands give."""
    pairs = passed_on(node, known).items()
    results = {result: like(known[operand], operand, result) for result, operand in pairs}
    if results and isinstance(node.operation, Repeat):
        token = node.outputs[0]
        results[token] = np.zeros(token.shape, token.dtype)
    return results


def like(array: Any, source: Value, wanted: Value) -> Any:
    """Cut a loop's tensor to one round's strip, or repeat a strip for every round."""
    is_whole = source.shape == wanted.shape or OPAQUE in (source.dtype, wanted.dtype)
    return array if is_whole else np.resize(array, wanted.shape)
