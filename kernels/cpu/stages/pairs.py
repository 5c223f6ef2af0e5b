"""Winograd's inner product, which moves a third of a GEMM's multiplications to idle adders."""

from __future__ import annotations

from collections.abc import Iterator

from aoe.kernels.cpu.machine import ZEN_4, ZEN_5, Machine
from aoe.kernels.cpu.stages.matrices import matrices_of
from aoe.kernels.ir.primitives import Conv, MatMul, NarrowMatMul
from aoe.kernels.ir.workload import WEIGHT_PLACES, Workload

PAIRED_WORDS = 6
"""The words in one step of the microkernel: two pairs, and two plain products."""
PAIRED_SHARE = 2 / 3
"""The share of the multiplications that is left."""

_LEAST_DEPTH = 24
_LEAST_ROWS = 4
_LATENCY = 8


def suits_pairs(workload: Workload, machine: Machine) -> bool:
    """Return whether the head multiplies floats by one matrix of weights, with AVX-512.

    Sixteen registers are too few for it, and NEON's units each both add and multiply.
    """
    head, instructions = workload.head, machine.instructions
    if type(head.primitive) not in (Conv, MatMul, NarrowMatMul) or head.dtype != "float32":
        return False
    if not instructions.is_x86 or not instructions.features or instructions.registers < 32:
        return False
    if workload.inputs[head.arguments[1]].place not in WEIGHT_PLACES:
        return False
    if isinstance(head.primitive, Conv) and head.primitive.group_outputs < workload.output.shape[1]:
        return False
    matrices = matrices_of(workload)
    return matrices.batches == 1 and matrices.depth >= _LEAST_DEPTH


def paired_tiles(machine: Machine, least_rows: int = _LEAST_ROWS) -> Iterator[tuple[int, int]]:
    """Yield the (rows, vectors) that fit beside three words of each operand, and two of sums."""
    for vectors in (2, 3):
        most = (machine.instructions.registers - 3 * vectors - 5) // vectors
        yield from ((rows, vectors) for rows in range(min(least_rows, _LEAST_ROWS), most + 1))


def paired_step_cycles(rows: int, vectors: int, machine: Machine) -> float:
    """Estimate the cycles that a tile takes for one word of depth.

    Zen 5 is known to add at full speed while it multiplies. On Zen 4 the tuner finds out.
    """
    sums, loads = rows * vectors, 3 * (rows + vectors)
    family = machine.amd_family
    each = 1.04 if family >= ZEN_5 else 1.55 if family == ZEN_4 else 2
    busiest = max(sums * each, loads / 2, (4 * sums + loads) / 5.5, _LATENCY)
    return (busiest + 0.05 * loads + 1.5 * (vectors == 3)) / 3


def balancing_cycles(words: int, lanes: int) -> float:
    """Estimate the cycles to scale one line of A."""
    return 3.5 * words / lanes + 60
