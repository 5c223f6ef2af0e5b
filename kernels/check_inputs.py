"""Makes the seeded operands on which a kernel is checked against its reference."""

from __future__ import annotations

from functools import cache
from math import ceil, log2, prod, sqrt

import numpy as np
from numpy.lib.stride_tricks import as_strided

from aoe.kernels.ir.formats import Array, Shape, Tensor, is_float
from aoe.kernels.ir.primitives import BlockMatMul, Gather, Map
from aoe.kernels.ir.quantized import BYTES, QUANTIZE, is_quantized, multiplies_bytes, rescales
from aoe.kernels.ir.workload import Step, Workload

_POOL = 8191
_SHORT = 1 << 20


def seeded_operand(workload: Workload, operand: int) -> Tensor:
    """Return values for one input. Floats are multiples of 1/16, so sums are exact in any order."""
    layout = workload.inputs[operand].layout
    reader = next(step for step in workload.steps if operand in step.arguments)
    is_byte = layout.dtype in BYTES and is_quantized(workload)
    lowest = -3 if is_byte and layout.dtype == "int8" else 0
    factor = _factor(workload, reader, operand)
    if workload.inputs[operand].place == "register":
        # The bounds of a clip must leave room between them, or it would hide any fault.
        function = reader.primitive.function if isinstance(reader.primitive, Map) else ""
        bounds = {"max": 1 + 9 * lowest, "min": 100} if is_byte else {"max": -6, "min": 6}
        value = bounds.get(function, 0.75 * factor if is_float(layout.dtype) else 3)
        return Tensor(layout, np.array(value).astype(layout.dtype))
    pool = np.roll(_random_integers(), 1009 * operand)
    if isinstance(reader.primitive, Gather) and reader.arguments[1] == operand:
        pool = pool % workload.shapes[reader.arguments[0]][reader.primitive.axis]
    elif isinstance(reader.primitive, BlockMatMul) and reader.arguments[1] == operand:
        pool = pool * 5  # Every code of a word then varies.
    elif is_float(layout.dtype):
        pool = (pool % 17 - 8) / 16 * factor
    else:
        pool = pool % (2 if layout.dtype == "bool" else 7) + lowest
    return Tensor(layout, _spread(pool.astype(layout.dtype), layout.stored_shape))


def _factor(workload: Workload, reader: Step, operand: int) -> float:
    """Return a power of two for a scale, so that results neither saturate nor all round to zero."""
    if not rescales(reader.primitive) or (position := reader.arguments.index(operand)) % 2 == 0:
        return 1
    if reader.primitive == QUANTIZE:
        return 1 / 16
    if not multiplies_bytes(workload) or workload.dtypes[reader.arguments[position - 1]] != "int32":
        return 1
    depth = workload.multiply_adds / prod(workload.output.shape)
    is_signed = any(workload.dtypes[value] == "int8" for value in workload.head.arguments)
    return 2.0 ** -ceil(log2((sqrt(depth) if is_signed else depth) / 8))


def _spread(pool: Array, shape: Shape) -> Array:
    """Return an array of any shape that takes little memory, because its rows overlap."""
    strides = [1, 17, 293][: len(shape)]
    for size in reversed(shape[1:-2]):
        strides.append(strides[-1] * size)
    strides.reverse()
    if _length(shape, strides) > max(prod(shape), _SHORT):  # Short rows would lie far apart.
        strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = [stride % len(pool) for stride in strides]  # The elements repeat with that period.
    elements = np.tile(pool, -(-_length(shape, strides) // len(pool)))
    return as_strided(elements, shape, [s * pool.itemsize for s in strides], writeable=False)


def _length(shape: Shape, strides: list[int]) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


@cache
def _random_integers() -> Array:
    # A multiplicative hash: importing numpy.random would cost more than a check does.
    mixed = np.arange(1, _POOL + 1, dtype=np.uint64) ** 2 * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(34)).astype(np.int64)
