"""Executes a tile program on made-up data, against the workload's reference."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from aoe.kernels.errors import ProgramError
from aoe.kernels.formats import Array, Box, Shape, Tensor, is_float, whole
from aoe.kernels.npu.chip import Chip
from aoe.kernels.npu.executor import execute
from aoe.kernels.npu.hazards import check_program
from aoe.kernels.npu.program import Program
from aoe.kernels.primitives import Gather, Map
from aoe.kernels.workload import Workload

_SMALL_ELEMENTS = 1 << 15
_SMALL_MULTIPLY_ADDS = 1 << 23
_POOL = 8191


def prove(program: Program, workload: Workload, chip: Chip) -> None:
    """A small workload runs whole. Of a large one, the first and last tile of every axis run."""
    check_program(program, chip)
    inputs = [_made_up(workload, operand) for operand in range(len(workload.inputs))]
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
        _compare(Tensor(workload.output.layout, output).read(box), expected, box)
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


def _compare(actual: Array, expected: Array, box: Box) -> None:
    if actual.tobytes() == expected.tobytes():
        return
    # Long sums round differently when they are added in another order.
    tolerance = 2e-3 if expected.dtype.kind == "f" else 0
    wide = actual.astype(np.float64), expected.astype(np.float64)
    wrong = ~np.isclose(*wide, rtol=tolerance, atol=tolerance / 10, equal_nan=True)
    if wrong.any():
        raise ProgramError(
            f"{wrong.sum()} of {wrong.size} results in {box} differ from the reference"
        )


def _made_up(workload: Workload, operand: int) -> Tensor:
    """Multiples of 1/16, whose products add up exactly in any order."""
    layout = workload.inputs[operand].layout
    reader = next(step for step in workload.steps if operand in step.arguments)
    if workload.inputs[operand].place == "register":
        # The bounds of a clip must leave room between them, or it would hide any fault.
        function = reader.primitive.function if isinstance(reader.primitive, Map) else ""
        value = {"max": -6, "min": 6}.get(function, 0.75 if is_float(layout.dtype) else 3)
        return Tensor(layout, np.array(value).astype(layout.dtype))
    pool = np.roll(_random_integers(), 1009 * operand)
    if isinstance(reader.primitive, Gather) and reader.arguments[1] == operand:
        pool = pool % workload.shapes[reader.arguments[0]][reader.primitive.axis]
    elif is_float(layout.dtype):
        pool = (pool % 17 - 8) / 16
    else:
        pool = pool % (2 if layout.dtype == "bool" else 7)
    return Tensor(layout, _spread(pool.astype(layout.dtype), layout.stored_shape))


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
