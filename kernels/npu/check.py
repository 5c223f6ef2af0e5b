"""Checks a tile program by executing it on seeded inputs, against the workload's reference."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from random import Random

from aoe.kernels.check_inputs import seeded_operand
from aoe.kernels.compare import Tolerance, mismatches
from aoe.kernels.errors import ProgramError
from aoe.kernels.ir.formats import BFLOAT16, Array, Box, Shape, extents_of, is_float, whole
from aoe.kernels.ir.primitives import Gather, Reduce
from aoe.kernels.ir.quantized import is_quantized
from aoe.kernels.ir.workload import Workload
from aoe.kernels.npu.chip import Chip
from aoe.kernels.npu.executor import execute_tiles
from aoe.kernels.npu.hazards import check_program
from aoe.kernels.npu.program import Program

_SMALL_ELEMENTS = 1 << 15
_SMALL_MULTIPLY_ADDS = 1 << 23
_INTERIOR_TILES = 2
_MOST_ELEMENTS = 1 << 25
"""The most elements of one value that the reference may need, as for a long reduction."""


def check_results(program: Program, workload: Workload, chip: Chip) -> None:
    """Raise `ProgramError` if the program has a hazard, or computes a wrong result.

    A small workload is run whole. Of a large one, the corner tiles and a few interior ones are.
    If even one result depends on too many elements, only the hazards are checked.
    """
    check_program(program, chip)
    if _most_needed(workload, ((0, 1),) * len(workload.output.shape)) > _MOST_ELEMENTS:
        return
    inputs = [seeded_operand(workload, operand) for operand in range(len(workload.inputs))]
    stored, shape = [tensor.stored for tensor in inputs], workload.output.shape

    def check_tile(point: Shape | None) -> Box:
        results = execute_tiles(program, stored, point)
        written = [tile.box for result in results for tile in result.tiles]
        box = whole(shape) if point is None else _computed_around(point, written)
        part = box if point is None else _affordable(workload, box, point)
        expected = workload.evaluate_box(part, lambda operand, read: inputs[operand].read(read))
        _compare(results[0].read(part), expected, part, _integer_tolerance(workload))
        return box

    is_small = max(map(prod, workload.shapes)) <= _SMALL_ELEMENTS
    if is_small and workload.multiply_adds <= _SMALL_MULTIPLY_ADDS:
        check_tile(None)
        return
    first, end = check_tile((0,) * len(shape)), tuple(size - 1 for size in shape)
    last = first if _contains(first, end) else check_tile(end)
    checked = [first, last]
    for point in _interior_points(first, last, shape, Random(workload.key)):
        if not any(_contains(box, point) for box in checked):
            checked.append(check_tile(point))


def _affordable(workload: Workload, box: Box, point: Shape) -> Box:
    """Return a part of a tile around `point`, whose reference does not need too many elements."""
    while prod(extents := extents_of(box)) > 1 and _most_needed(workload, box) > _MOST_ELEMENTS:
        start, stop = box[axis := extents.index(max(extents))]
        middle = (start + stop) // 2
        half = (start, middle) if point[axis] < middle else (middle, stop)
        box = (*box[:axis], half, *box[axis + 1 :])
    return box


def _most_needed(workload: Workload, box: Box) -> int:
    """Return the most elements of any one value that a box of the result depends on."""
    if (largest := max(map(prod, workload.shapes))) <= _MOST_ELEMENTS:
        return largest
    needed = defaultdict(set, {len(workload.shapes) - 1: {box}})
    for value, step in reversed(list(enumerate(workload.steps, len(workload.inputs)))):
        for wanted in needed[value]:
            covered = step.primitive.widen(wanted, workload.shapes[value])
            _, boxes = step.primitive.restrict(covered, workload.argument_shapes(step))
            for argument, read in zip(step.arguments, boxes, strict=True):
                needed[argument].add(read)
    # A table is read in place, and only at the rows that are picked.
    tables = {s.arguments[0] for s in workload.steps if isinstance(s.primitive, Gather)}
    return max(prod(extents_of(each)) for v in needed.keys() - tables for each in needed[v])


def _interior_points(first: Box, last: Box, shape: Shape, random: Random) -> list[Shape]:
    """Draw points that lie between the two corner tiles, on every axis that has room there."""
    ranges = [
        range(stop, start) or range(size)
        for (_, stop), (start, _), size in zip(first, last, shape, strict=True)
    ]
    return [tuple(map(random.choice, ranges)) for _ in range(_INTERIOR_TILES)]


def _contains(box: Box, point: Shape) -> bool:
    return all(start <= at < stop for at, (start, stop) in zip(point, box, strict=True))


def _computed_around(point: Shape, written: Sequence[Box]) -> Box:
    """Return the box around `point` that every phase wrote."""
    boxes = [box for box in written if _contains(box, point)]
    if not boxes:
        raise ProgramError(f"element {list(point)} of the output is never written")
    return tuple(
        (max(start for start, _ in spans), min(stop for _, stop in spans))
        for spans in zip(*boxes, strict=True)
    )


def _integer_tolerance(workload: Workload) -> int:
    """Return how far an integer may be off: a sum in another order can round the other way."""
    has_sum = any(isinstance(s.primitive, Reduce) and is_float(s.dtype) for s in workload.steps)
    return int(has_sum and is_quantized(workload) and not is_float(workload.output.dtype))


def _compare(actual: Array, expected: Array, box: Box, absolute: int) -> None:
    # Long sums round differently when they are added in another order.
    relative = 2e-3 if is_float(expected.dtype.name) else 0
    last_bit = 2**-7 if expected.dtype == BFLOAT16 else 0
    wrong = mismatches(actual, expected, Tolerance(absolute + relative / 10, relative + last_bit))
    if wrong.any():
        raise ProgramError(
            f"{wrong.sum()} of {wrong.size} results in {box} differ from the reference"
        )
