"""Translates between MatMulV3's tilings and our schedules, so that both have one simulated time."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from aoe.kernels import tables
from aoe.kernels.errors import IllegalScheduleError, KernelError
from aoe.kernels.ir.counting import ceil_div, round_up
from aoe.kernels.ir.formats import FRACTAL_ROWS
from aoe.kernels.ir.primitives import Map, MatMul
from aoe.kernels.ir.workload import Step, TensorType, Workload, placed
from aoe.kernels.npu.cann.knowledge import Knowledge, MatmulShape, Template
from aoe.kernels.npu.cann.safety import MOST_BIAS_COLUMNS
from aoe.kernels.npu.chip import Chip
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.cube import standard
from aoe.kernels.npu.cube.panels import COLUMN_RUNS, DIAGONALS
from aoe.kernels.npu.cube.space import CubeSpace
from aoe.kernels.npu.cube.tiling import CHUNK
from aoe.kernels.npu.simulator import simulate
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.space import ESTIMATE, Schedule

_ALL_OF_A, _ALL_OF_B = 10, 20
"""The values of `tilingEnable` that keep a whole operand in L1."""
_DEPTH_FIELDS = ("singleCoreK", "baseK")
_LONGEST_SIDE = 512
_DEEPEST_STEP = 256


def workload_of(shape: MatmulShape, chip: Chip, *, warm: bool = False) -> Workload:
    """Return the shape's kernel, in float16. With `warm`, its tensors start in L2 if all fit."""

    def matrix(rows: int, columns: int, flipped: bool, fractal: bool) -> TensorType:
        sizes = (columns, rows) if flipped else (rows, columns)
        return TensorType(sizes, "float16", "FRACTAL_NZ" if fractal else "ND")

    inputs = [
        matrix(shape.m, shape.k, shape.trans_a, shape.a_fractal),
        matrix(shape.k, shape.n, shape.trans_b, shape.b_fractal),
    ]
    steps = [Step(MatMul(shape.trans_a, shape.trans_b), (0, 1), "float32")]
    if shape.bias:
        inputs.append(TensorType((1, shape.n), "float32"))
        steps.append(Step(Map("add"), (3, 2), "float32"))
    workload = Workload(tuple(inputs), tuple(steps), matrix(shape.m, shape.n, False, False))
    tensors = (*workload.inputs, workload.output)
    if warm and sum(t.layout.nbytes for t in tensors) <= chip.reread_bytes:
        return placed(workload, ("l2",) * len(tensors))
    return workload


def schedule_of(target: NpuTarget, shape: MatmulShape, tiling: Knowledge) -> Schedule | None:
    """Return the schedule of `workload_of(shape)` that does what the tiling does, if one can.

    None can for float32, which our cube does not multiply.
    """
    if shape.dtype == "float32":
        return None
    with suppress(KernelError):
        return _schedule(_space(target.costs, shape), tiling)
    return None


def time_us(
    target: NpuTarget, shape: MatmulShape, tiling: Knowledge, *, warm: bool = False
) -> float | None:
    """Return a tiling's simulated time, conversions included, or None if we cannot express it."""
    with suppress(KernelError):
        space, schedule = timed_as(target.costs, shape, tiling, warm=warm)
        return simulate(space.lower(schedule), space.costs)
    return None


def timed_as(
    costs: Costs, shape: MatmulShape, tiling: Knowledge, *, warm: bool = False
) -> tuple[CubeSpace, Schedule]:
    """Return the space and the schedule that give a tiling's time. Raises `KernelError`."""
    space = _space(costs, shape, warm)
    return space, _schedule(space, _with_depths(tiling, shape.itemsize / 2))


def standard_knowledge(chip: Chip, shape: MatmulShape) -> Knowledge:
    """Return the tiling that CANN takes untuned.

    For a shape too small for standard tiles CANN has a search, and our best plain tiling stands in.
    Raises `KernelError` if the simulator can run neither.
    """
    space = _space(_costs_of(chip), shape)
    if partial := standard.standard_tiling(space.problem):
        with suppress(IllegalScheduleError):
            return _knowledge(space, space.completed(partial), shape)
    if not (best := _best(space, shape, _plain_tilings(space, shape, 1), 1)):
        raise IllegalScheduleError("the simulator cannot time CANN's own tiling")
    return best[0]


def safe_candidates(target: NpuTarget, shape: MatmulShape, count: int) -> list[Knowledge]:
    """Return the safe tilings of the plain template that have the best estimates, best first."""
    space = _space(target.costs, shape)
    return _best(space, shape, _plain_tilings(space, shape, count), count)


def candidates(target: NpuTarget, shape: MatmulShape, count: int) -> list[Knowledge]:
    """Return the tilings of templates 0, 2 and 3 that have the best estimates, best first.

    Those that cut K differ from CANN's own only in their cores, their blocks and what they hold.
    """
    space = _space(target.costs, shape)
    problem = space.problem
    (m, n, _, _), cores = problem.loops.shape, problem.loops.cores
    partials = _plain_tilings(space, shape, ceil_div(count, 2))
    for used in range(2, cores + 1):
        partials += [standard.k_among_cores(problem, used, holds) for holds in (False, True)]
    for across in (used for used in range(1, cores + 1) if cores % used == 0):
        rows = round_up(ceil_div(m, cores // across), standard.CHUNK_SIDE)
        columns = round_up(ceil_div(n, across), standard.CHUNK_SIDE)
        partials += [standard.k_within_core(problem, rows, columns, held) for held in (2, 3)]
    return _best(space, shape, partials, count)


def knowledge_of(target: NpuTarget, shape: MatmulShape, schedule: Schedule) -> Knowledge | None:
    """Return the plain tiling that does just what a schedule does, or None if there is none."""
    space = _space(target.costs, shape)
    if "panel_order" not in schedule or CHUNK in schedule or shape.dtype == "float32":
        return None
    tiling = _knowledge(space, schedule, shape)
    again = schedule_of(target, shape, tiling)
    return tiling if again == space.completed(schedule) else None


_costs_of = lru_cache(8)(Costs)


@lru_cache(64)
def _space(costs: Costs, shape: MatmulShape, warm: bool = False) -> CubeSpace:
    """Return the shape's space. Float32 is float16 of twice the depth, on a cube half as fast."""
    if shape.dtype == "float32":
        costs, shape = Costs(costs.chip, cube_cycles=2), replace(shape, k=2 * shape.k)
    return CubeSpace(workload_of(shape, costs.chip, warm=warm), costs)


def _with_depths(tiling: Knowledge, factor: float) -> Knowledge:
    return replace(tiling, **{name: int(getattr(tiling, name) * factor) for name in _DEPTH_FIELDS})


def _schedule(space: CubeSpace, t: Knowledge) -> Schedule:
    """Return the tiling's schedule. Raises `IllegalScheduleError`."""
    m, n, k, _ = space.problem.loops.shape
    sizes = (t.usedCoreNum, t.singleCoreM, t.singleCoreN, t.singleCoreK, t.baseM, t.baseN, t.baseK)
    if min(*sizes, t.stepM, t.stepN, t.stepKa, t.stepKb) < 1:
        raise IllegalScheduleError("a size or a step is 0")
    knobs = {
        "m0": t.baseM,
        "n0": t.baseN,
        "k0": t.baseK,
        "n_outer": 0,
        "ka": t.stepKa * t.baseK,
        "kb": t.stepKb * t.baseK,
        "a_buffers": t.depthA1 // (t.stepM * t.stepKa),
        "l0_buffers": t.dbL0A,
        "b_buffers": t.depthB1 // (t.stepN * t.stepKb),
        "c_buffers": t.dbL0C,
        **({"l0b_buffers": t.dbL0B} if t.dbL0B != t.dbL0A else {}),
    }
    blocks = {"block_0": t.singleCoreM, "block_1": t.singleCoreN, "cores": t.usedCoreNum}
    depth = min(t.singleCoreK, k)
    held = {"hold_m": t.stepM * (knobs["ka"] >= depth), "hold_n": t.stepN * (knobs["kb"] >= depth)}
    if t.template is Template.PLAIN:
        if min(t.singleCoreM, m) > t.baseM or min(t.singleCoreN, n) > t.baseN:
            raise IllegalScheduleError("the plain kernel computes only one tile of a block")
        knobs |= blocks | {"hold_m": 0, "hold_n": 0, "panel_order": t.l2IterateOrder}
        is_even = 0 in (t.l2MTileBlock, t.l2NTileBlock)
        for knob, count, panels, size in (
            ("panel_m", ceil_div(m, t.singleCoreM), t.l2MTileCnt, t.l2MTileBlock),
            ("panel_n", ceil_div(n, t.singleCoreN), t.l2NTileCnt, t.l2NTileBlock),
        ):
            knobs[knob] = ceil_div(count, max(panels, 1)) if is_even or panels < 2 else size
    elif t.template is Template.K_WITHIN_CORE:
        knobs |= blocks | held | {CHUNK: depth, "panel_order": COLUMN_RUNS}
    elif t.template is Template.K_AMONG_CORES:
        share = ceil_div(ceil_div(k, depth), t.usedCoreNum) * depth
        knobs |= held | {CHUNK: depth, "block_k": share, "n_outer": int(t.iterateOrder == 0)}
    elif t.tilingEnable == _ALL_OF_B:
        share = ceil_div(ceil_div(m, t.singleCoreM), t.usedCoreNum) * t.singleCoreM
        knobs |= held | {"block_0": share, "hold_n": n, "n_outer": 1}
    elif t.tilingEnable == _ALL_OF_A:
        share = ceil_div(ceil_div(n, t.singleCoreN), t.usedCoreNum) * t.singleCoreN
        knobs |= held | {"block_1": share, "hold_m": m}
    else:
        raise IllegalScheduleError(f"no schedule does what tilingEnable {t.tilingEnable} does")
    return space.completed(knobs)


def _knowledge(space: CubeSpace, schedule: Schedule, shape: MatmulShape) -> Knowledge:
    """Return the tiling for a schedule that has the form of template 0, 2 or 3."""
    tiling, s = space.legalize(schedule), schedule
    (m, n, k, _), block = space.problem.loops.shape, tiling.whole_block
    base_m, base_n = (round_up(s[knob], FRACTAL_ROWS) for knob in ("m0", "n0"))
    rows, columns = (round_up(int(size), FRACTAL_ROWS) for size in block[:2])
    template, step_m, step_n = Template.PLAIN, 1, 1
    slots = s["a_buffers"], s["b_buffers"], s["c_buffers"]
    if CHUNK in s:
        # These kernels were measured only with whole tiles and panels, however small the shape.
        base_m = base_n = standard.CHUNK_SIDE
        steps = ceil_div(s[CHUNK], s["k0"])
        template, step_m, slots = Template.K_WITHIN_CORE, 3 if steps <= 3 else 2, (1, 2, 2)
        if "panel_order" not in s and s["n_outer"]:
            template, step_m, step_n, slots = Template.K_AMONG_CORES, 1, 3, (2, 1, 2)
            columns = step_n * base_n
        elif "panel_order" not in s:
            template, rows = Template.K_AMONG_CORES, step_m * base_m
    step_a, step_b = ceil_div(s["ka"], s["k0"]), ceil_div(s["kb"], s["k0"])
    if max(step_a, step_b) % min(step_a, step_b):  # The deeper load was cut short by the end of K.
        step_a, step_b = (round_up(step, min(step_a, step_b)) for step in (step_a, step_b))
    down, across = ceil_div(m, rows), ceil_div(n, columns)
    panel_m, panel_n = s.get("panel_m", down), s.get("panel_n", across)
    knowledge = Knowledge(
        *(int(tiling.grid.cores), rows, columns, s.get(CHUNK, k), base_m, base_n, s["k0"]),
        *(step_m * step_a * slots[0], step_n * step_b * slots[1], step_m, step_n),
        *(int(step_m > 1), step_a, step_b, s["l0_buffers"], int(tiling.l0b_slots), slots[2]),
        *(ceil_div(down, panel_m), ceil_div(across, panel_n), panel_m, panel_n),
        *(s["panel_order"] if template is Template.PLAIN else DIAGONALS, int(template)),
    )
    knowledge = _with_depths(knowledge, 2 / shape.itemsize)
    return replace(knowledge, singleCoreK=shape.k) if template is Template.PLAIN else knowledge


def _plain_tilings(space: CubeSpace, shape: MatmulShape, count: int) -> list[dict[str, int]]:
    """List promising plain tilings: each base tile, as deep as L0A and L0B allow."""
    problem, capacity = space.problem, space.problem.chip.capacity
    m, n, k, _ = problem.loops.shape
    widest = MOST_BIAS_COLUMNS if shape.bias else _LONGEST_SIDE
    partials = []
    for rows in range(FRACTAL_ROWS, min(m + FRACTAL_ROWS - 1, _LONGEST_SIDE) + 1, FRACTAL_ROWS):
        for columns in range(FRACTAL_ROWS, min(n + FRACTAL_ROWS - 1, widest) + 1, FRACTAL_ROWS):
            fits = min(capacity("L0A") // rows, capacity("L0B") // columns) // (2 * 2)
            depth = min(1 << max(fits.bit_length() - 1, 0), _DEEPEST_STEP * 2 // shape.itemsize, k)
            if (sums := 4 * rows * columns) <= capacity("L0C") and depth >= problem.lanes:
                slots = {"c_buffers": 2 if 2 * sums <= capacity("L0C") else 1}
                partials.append(standard.plain(problem, rows, columns, depth) | slots)
    if not partials:
        return []
    known = space.completed_table(partials)
    best = np.argsort(known[ESTIMATE], kind="stable")[: 2 * count]
    return [dict(tables.schedule_at(known, row)) for row in best]


def _best(
    space: CubeSpace, shape: MatmulShape, partials: Iterable[Schedule], count: int
) -> list[Knowledge]:
    estimates: dict[Knowledge, float] = {}
    for partial in partials:
        with suppress(IllegalScheduleError):
            schedule = space.completed(partial)
            us = float(space.estimate_with(space.costs, space.legalize(schedule)))
            estimates[_knowledge(space, schedule, shape)] = us
    return sorted(estimates, key=estimates.__getitem__)[:count]
