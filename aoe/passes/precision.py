"""Element types on the chip: float16 in memory, float32 wherever numbers are summed."""

from collections.abc import Sequence

from aoe.kernels.formats import is_float
from aoe.kernels.graph import Node, Value
from aoe.kernels.primitives import Conv, Map, MatMul, Reduce, Window


def stored_dtype(value: Value) -> str:
    """The type of a weight, or of a tensor between two kernels."""
    return _as("float16", value)


def register_dtype(value: Value) -> str:
    return _as("float32", value)


def step_dtypes(nodes: Sequence[Node]) -> list[str]:
    """The type that each node of one kernel computes in."""
    wide = _wide_steps(nodes)
    return [_as("float32" if i < wide else "float16", node.output) for i, node in enumerate(nodes)]


def _wide_steps(nodes: Sequence[Node]) -> int:
    """How many of the leading steps are float32."""
    operations = [node.operation for node in nodes]
    if any(isinstance(op, Reduce | Window) and op.reducer == "sum" for op in operations):
        return len(nodes)
    if not isinstance(operations[0], Conv | MatMul):
        return 0
    has_bias = operations[1:2] == [Map("add")] and any(v.is_constant for v in nodes[1].inputs)
    return 2 if has_bias else 1


def _as(float_dtype: str, value: Value) -> str:
    return float_dtype if is_float(value.dtype) else value.dtype
