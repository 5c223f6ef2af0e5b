"""Executes a tile program on made-up data, against the workload's reference."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import ceil, log2, prod, sqrt

import numpy as np
from numpy.lib.stride_tricks import as_strided

from aoe.kernels.errors import ProgramError
from aoe.kernels.formats import Array, Box, Shape, Tensor, is_float, whole
from aoe.kernels.npu.chip import Chip
from aoe.kernels.npu.executor import execute
from aoe.kernels.npu.hazards import check_program
from aoe.kernels.npu.program import Program
from aoe.kernels.primitives import Gather, Map, Reduce
from aoe.kernels.quantized import BYTES, QUANTIZE, is_quantized, multiplies_bytes, rescales
from aoe.kernels.workload import Step, Workload

_SMALL_ELEMENTS = 1 << 15
_SMALL_MULTIPLY_ADDS = 1 << 23
_POOL = 8191


def prove(program: Program, workload: Workload, chip: Chip) -> None:
    """A small workload runs whole. Of a large one, the first and last tile of every axis run."""
    check_program(program, chip)
    inputs = [made_up(workload, operand) for operand in range(len(workload.inputs))]
    stored, shape = [tensor.stored for tensor in inputs], workload.output.shape
    is_small = max(map(prod, workload.shapes)) <= _SMALL_ELEMENTS
    corners = [(0,) * len(shape), tuple(size - 1 for size in shape)]
    checked: list[Box] = []
    for point in [None] if is_small and workload.multiply_adds <= _SMALL_MULTIPLY_ADDS else corners:
        if point is not None and any(_contains(box, point) for box in checked):
            continue
        output, written = execute(program, chip, stored, point)
        box = whole(shape) if point is None else _computed_around(point, written)
        expected = workload.evaluate_box(box, lambda operand, part: inputs[operand].read(part))
        _compare(Tensor(workload.output.layout, output).read(box), expected, box, _steps(workload))
        checked.append(box)


def _contains(box: Box, point: Shape) -> bool:
    return all(start <= at < stop for at, (start, stop) in zip(point, box, strict=True))


def _computed_around(point: Shape, written: Sequence[Box]) -> Box:
    """What every phase wrote."""
    boxes = [box for box in written if _contains(box, point)]
    if not boxes:
        raise ProgramError(f"element {list(point)} of the output is never written")
    return tuple(
        (max(start for start, _ in spans), min(stop for _, stop in spans))
        for spans in zip(*boxes, strict=True)
    )


def _steps(workload: Workload) -> int:
    """By how much an integer may be off: a sum in another order can round the other way."""
    has_sum = any(isinstance(s.primitive, Reduce) and is_float(s.dtype) for s in workload.steps)
    return int(has_sum and is_quantized(workload) and not is_float(workload.output.dtype))


def _compare(actual: Array, expected: Array, box: Box, steps: int) -> None:
    if actual.tobytes() == expected.tobytes():
        return
    # Long sums round differently when they are added in another order.
    tolerance = 2e-3 if expected.dtype.kind == "f" else 0
    wide = actual.astype(np.float64), expected.astype(np.float64)
    wrong = ~np.isclose(*wide, rtol=tolerance, atol=steps + tolerance / 10, equal_nan=True)
    if wrong.any():
        raise ProgramError(
            f"{wrong.sum()} of {wrong.size} results in {box} differ from the reference"
        )


def made_up(workload: Workload, operand: int) -> Tensor:
    """Multiples of 1/16, whose products add up exactly in any order."""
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
    elif is_float(layout.dtype):
        pool = (pool % 17 - 8) / 16 * factor
    else:
        pool = pool % (2 if layout.dtype == "bool" else 7) + lowest
    return Tensor(layout, _spread(pool.astype(layout.dtype), layout.stored_shape))


def _factor(workload: Workload, reader: Step, operand: int) -> float:
    """A power of two for a scale, so that results neither saturate nor all round to zero."""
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
    """An array of any size that takes little memory, because its rows overlap."""
    strides = [1, 17, 293][: len(shape)]
    for size in reversed(shape[1:-2]):
        strides.append(strides[-1] * size)
    strides.reverse()
    length = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    elements = np.tile(pool, -(-length // len(pool)))
    return as_strided(elements, shape, [s * pool.itemsize for s in strides], writeable=False)


@cache
def _random_integers() -> Array:
    # A multiplicative hash: importing numpy.random would cost more than a proof does.
    mixed = np.arange(1, _POOL + 1, dtype=np.uint64) ** 2 * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(34)).astype(np.int64)
