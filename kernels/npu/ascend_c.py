"""A matmul's schedule in the fields of Ascend C's `TCubeTiling`, within the Matmul API's rules."""

from __future__ import annotations

from itertools import product
from math import prod
from typing import NamedTuple

from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.primitives import MatMul
from aoe.kernels.ir.workload import Workload
from aoe.kernels.npu.cube.space import CubeSpace
from aoe.kernels.npu.cube.tiling import CubeTiling
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target


class _Load(NamedTuple):
    """How an operand comes into L1, in base tiles."""

    across: int
    """`stepM` or `stepN`."""
    deep: int
    """`stepKa` or `stepKb`."""
    slots: int

    @property
    def tiles(self) -> int:
        return self.across * self.deep * self.slots


def matmul_tiling(target: Target, workload: Workload, schedule: Schedule) -> CubeTiling | None:
    """Return the schedule's tiling, or None unless it is a matmul that runs on a cube."""
    space = target.space(workload)
    if isinstance(space, CubeSpace) and isinstance(workload.head.primitive, MatMul):
        return space.legalize(schedule)
    return None


def ascend_c_remarks(tiling: CubeTiling) -> list[str]:
    """Return a sentence for each thing about the schedule that the fields cannot say."""
    problem, remarks = tiling.problem, []
    if (batches := prod(problem.loops.shape[axis] for axis in problem.outer_axes)) > 1:
        remarks.append(f"This is one of {batches} products, which share the cores.")
    if (waves := tiling.grid.waves) > 1:
        remarks.append(f"Each core takes up to {waves} blocks of singleCoreM by singleCoreN.")
    if (parts := ceil_div(_depth(tiling), _block_depth(tiling))) > 1:
        cores = int(tiling.splits[problem.depth_axis])
        where = f"over cores, {cores} to a block" if cores > 1 else "within each core"
        remarks.append(
            f"K is split {where}, into {parts} parts of singleCoreK. Your kernel must add up "
            "their sums: zero the output and use atomic add, or reduce them from a workspace."
        )
    if _legal_loads(tiling) != _own_loads(tiling):
        remarks.append(
            "The steps and depths are smaller than our schedule's, to keep the Matmul API's rules. "
            "So its simulated time is not that of this tiling."
        )
    return remarks


def ascend_c_fields(tiling: CubeTiling) -> dict[str, int]:
    """Return the fields of `TCubeTiling`, with sizes in elements.

    Batches that share the right operand count as further rows. Raises `IllegalScheduleError` if
    the API cannot take the schedule's base tile.
    """
    problem = tiling.problem
    shape, columns = problem.workload.output.shape, problem.column_axis
    a, b = _legal_loads(tiling)
    fields = {
        "usedCoreNum": tiling.grid.cores,
        "M": problem.images(shape) * problem.plane(shape),
        "N": shape[columns],
        "Ka": _depth(tiling),
        "Kb": _depth(tiling),
        "singleCoreM": problem.images(tiling.block) * problem.plane(tiling.block),
        "singleCoreN": tiling.block[columns],
        "singleCoreK": _block_depth(tiling),
        "baseM": tiling.rows,
        "baseN": tiling.columns,
        "baseK": tiling.k0,
        "stepM": a.across,
        "stepN": b.across,
        "stepKa": a.deep,
        "stepKb": b.deep,
        "depthA1": a.tiles,
        "depthB1": b.tiles,
        "dbL0A": tiling.l0_slots,
        "dbL0B": tiling.l0b_slots,
        "dbL0C": tiling.c_slots,
        "iterateOrder": 0 if tiling.n_outer else 1,
        "transLength": _staged_bytes(tiling),
    }
    return {name: int(value) for name, value in fields.items()}


def _depth(tiling: CubeTiling) -> int:
    workload = tiling.problem.workload
    matmul = workload.head.primitive
    assert isinstance(matmul, MatMul)
    return matmul.depth(workload.argument_shapes(workload.head))


def _block_depth(tiling: CubeTiling) -> int:
    return min(int(tiling.depth), _depth(tiling))


def _base_bytes(tiling: CubeTiling) -> tuple[int, int]:
    """Return the bytes of a base tile of each operand."""
    row = int(tiling.k0) * tiling.problem.itemsize
    return int(tiling.rows) * row, int(tiling.columns) * row


def _own_loads(tiling: CubeTiling) -> tuple[_Load, _Load]:
    """Return the schedule's loads, rounded up to whole base tiles."""
    problem, columns = tiling.problem, tiling.problem.column_axis
    a = ceil_div(problem.rows(tiling.panel), tiling.rows), ceil_div(tiling.ka, tiling.k0)
    b = (
        ceil_div(tiling.panel[columns], tiling.tile[columns]),
        ceil_div(tiling.b_extents[problem.depth_axis], tiling.k0),
    )
    return _Load(*map(int, (*a, tiling.a_slots))), _Load(*map(int, (*b, tiling.b_slots)))


def _legal_loads(tiling: CubeTiling) -> tuple[_Load, _Load]:
    """Return the schedule's loads if the API allows them, or else the largest smaller ones.

    They must fit in L1, and one operand's count of loads along K must divide the other's.
    """
    steps, (a_bytes, b_bytes) = ceil_div(_block_depth(tiling), int(tiling.k0)), _base_bytes(tiling)

    def is_legal(a: _Load, b: _Load) -> bool:
        fewer, more = sorted(ceil_div(steps, load.deep) for load in (a, b))
        needed = a.tiles * a_bytes + b.tiles * b_bytes
        return more % fewer == 0 and needed <= tiling.problem.chip.capacity("L1")

    def no_larger(load: _Load) -> list[_Load]:
        # Only an operand that is loaded with all of K may be several base tiles across.
        depths = {load.deep, *(ceil_div(steps, count) for count in range(1, steps + 1))}
        return [
            _Load(across, deep, slots)
            for deep in sorted(depth for depth in depths if depth <= load.deep)
            for across in range(1, (load.across if deep >= steps else 1) + 1)
            for slots in range(1, load.slots + 1)
        ]

    def merit(pair: tuple[_Load, _Load]) -> tuple[int, int]:
        a, b = pair
        return a.slots + b.slots, a.tiles * b.tiles

    a, b = _own_loads(tiling)
    legal = (pair for pair in product(no_larger(a), no_larger(b)) if is_legal(*pair))
    if best := max(legal, key=merit, default=None):
        return best
    raise IllegalScheduleError("one base tile of each operand does not fit in L1")


def _staged_bytes(tiling: CubeTiling) -> int:
    """Return `transLength`: the largest base tile that passes through the UB.

    A chip with a fixpipe stages none. Another stages the result, and each operand that is in ND.
    """
    problem, workload = tiling.problem, tiling.problem.workload
    if problem.chip.cores.fixpipe:
        return 0
    operands = zip(workload.head.arguments, _base_bytes(tiling), strict=False)
    staged = max(
        [int(tiling.rows * tiling.columns) * workload.output.layout.itemsize]
        + [nbytes for operand, nbytes in operands if workload.inputs[operand].format == "ND"]
    )
    if staged > (room := problem.chip.capacity("UB")):
        raise IllegalScheduleError(
            f"the Matmul API would stage {staged:,} bytes in the UB, which has {room:,}"
        )
    return staged
