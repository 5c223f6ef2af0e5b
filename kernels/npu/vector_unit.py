"""What the vector unit computes for a chain: each step's result, rounded to the step's type."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from aoe.kernels import halves
from aoe.kernels.ir.formats import Array, is_float
from aoe.kernels.ir.primitives import Map, Primitive, Reduce, Window, accumulator_dtype
from aoe.kernels.ir.quantized import rescales
from aoe.kernels.ir.workload import Workload
from aoe.kernels.overflow import intercepted, note_operands

_CAST = Map("cast")
_NEEDS_NO_ROUNDING = frozenset(
    map(Map, ("cast", "relu", "max", "min", "neg", "abs", "sign", "floor", "ceil", "where"))
)


def on_vector_unit(workload: Workload) -> Workload:
    """Return a workload that computes the same numbers faster, and raises the overflow flag.

    Between its steps, a float16 value may be held as the float32 that equals it.
    """
    return intercepted(workload, partial(_step, workload))


def _step(
    workload: Workload, value: int, primitive: Primitive, arrays: Sequence[Array], dtype: str
) -> Array:
    arguments = workload.steps[value - len(workload.inputs)].arguments
    types = [workload.dtypes[argument] for argument in arguments]
    has_halves = "float16" in (dtype, *types)
    note_operands(arrays, has_halves)
    only_moves = primitive == _CAST and arrays[0].dtype == dtype == types[0]
    if has_halves and isinstance(primitive, Map | Reduce | Window) and not only_moves:
        result = _in_float32(primitive, arrays, types, dtype)
    else:
        result = primitive.evaluate(list(map(_as_declared, arrays, types)), dtype)
        # A move gives its operand's type.
        if dtype == "float32":
            result = halves.widened(result)
        elif dtype == "float16" and result.dtype == np.float32:
            result = halves.rounded(result)
    if value < len(workload.shapes) - 1:
        return result
    if workload.output.dtype != "float16":
        return halves.widened(result)
    if dtype == "float32":
        result = halves.rounded(result)
    return _as_declared(result, "float16")


def _in_float32(
    primitive: Primitive, arrays: Sequence[Array], types: Sequence[str], dtype: str
) -> Array:
    working = None
    if isinstance(primitive, Map) and not rescales(primitive):
        tensors = (type for type, array in zip(types, arrays, strict=True) if array.ndim)
        working = next(filter(is_float, (dtype, *tensors)), None)
    operands = list(
        map(_as_half, arrays, types) if working == "float16" else map(halves.widened, arrays)
    )
    result = primitive.evaluate(operands, accumulator_dtype(dtype))
    is_exact = primitive in _NEEDS_NO_ROUNDING
    return halves.rounded(result) if dtype == "float16" and not is_exact else result


def _as_half(array: Array, dtype: str) -> Array:
    """Round an operand of type `dtype` to float16, and return it in float32."""
    if dtype == "float32" and array.ndim:
        return halves.rounded(array)
    is_ready = dtype in ("float16", "bool")
    return halves.widened(array if is_ready else _CAST.evaluate([array], "float16"))


def _as_declared(array: Array, dtype: str) -> Array:
    return halves.narrowed(array) if dtype == "float16" and array.dtype == np.float32 else array
