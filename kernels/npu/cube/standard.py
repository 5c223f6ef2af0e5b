"""The tilings that CANN's MatMulV3 takes with no tuning, on chips with separate vector cores.

It has three templates. The plain one deals one-tile blocks to the cores. The other two cut K into
chunks, hold a chunk of one operand in L1, and stream the other past it.
"""

from __future__ import annotations

from math import prod

from aoe.kernels.ir.counting import ceil_div, round_up
from aoe.kernels.ir.formats import FRACTAL_ROWS
from aoe.kernels.npu.costs import LINE_BYTES
from aoe.kernels.npu.cube.panels import COLUMN_RUNS, DIAGONALS
from aoe.kernels.npu.cube.problem import CubeProblem

Knobs = dict[str, int]

_SHORT_SIDE, _LONG_SIDE, _STEP_DEPTH = 128, 256, 64
CHUNK_SIDE = 128
"""Every side of a cube instruction, in the templates that cut K."""
_VERY_DEEP = 27392
SHALLOW = 3000
"""Below this depth CANN mostly runs MatMulV2, which has the same tile but spares idle cores."""
_PANEL_ROWS = 4
_WIDEST_SHARE = 3072
"""The columns whose partial sums L2 can hold."""


def standard_tiling(problem: CubeProblem) -> Knobs | None:
    """Return CANN's choice as a partial schedule.

    Returns None for what is not one 16-bit matmul, and for one too small to fill the cores with
    standard tiles. CANN has searches of its own for those, for which our default rule stands.
    """
    if not (problem.chip.is_separated and problem.is_matmul and problem.itemsize == 2):
        return None
    if is_batched(problem) and not _batch_folds(problem):
        return None
    (m, n, k), cores = _sizes(problem), problem.loops.cores
    squares = ceil_div(m, CHUNK_SIDE) * ceil_div(n, CHUNK_SIDE)
    if k >= _VERY_DEEP:
        if within := _k_within_cores(problem):
            return within
        fills_cores = min(m, n) > 3 * CHUNK_SIDE and squares > 0.8 * round_up(squares, cores)
        if _is_aligned(n) or not fills_cores:
            return k_among_cores(problem, cores, _holds_columns(m, n))
    elif k >= cores * 3 * CHUNK_SIDE and squares < cores // 2:
        return k_among_cores(problem, cores, _holds_columns(m, n))
    blocks = ceil_div(m, _SHORT_SIDE) * ceil_div(n, _LONG_SIDE)
    idles = k < SHALLOW and blocks < 0.8 * round_up(blocks, cores)
    if min(m, n) < _LONG_SIDE or blocks < cores or idles:
        return None
    return plain(problem, *_standard_sides(problem), _STEP_DEPTH)


def is_batched(problem: CubeProblem) -> bool:
    return prod(problem.loops.shape[: problem.plane_axes[0]]) > 1


def plain(problem: CubeProblem, rows: int, columns: int, depth: int) -> Knobs:
    """Return the plain template around one cube instruction, with half of L1 for each operand."""
    chip, (m, n, k) = problem.chip, _sizes(problem)
    a_steps, b_steps = (
        max(chip.capacity("L1") // (4 * side * depth * problem.itemsize), 1)
        for side in (rows, columns)
    )
    if len(problem.workload.inputs) > 2:  # A bias needs room too.
        if rows <= columns:
            a_steps = max(a_steps // 2, 1)
        else:
            b_steps = max(b_steps // 2, 1)
    fewer = min(a_steps, b_steps)
    panel_m, panel_n = _PANEL_ROWS, max(chip.cores.count // _PANEL_ROWS, 1)
    if max(m, n) * (strip := k * problem.itemsize) > chip.reread_bytes:
        panel_m, panel_n = (
            max(chip.reread_bytes // (2 * strip * side), least)
            for side, least in ((rows, panel_m), (columns, panel_n))
        )
    return {
        **block_knobs(problem, rows, columns),
        "cores": chip.cores.count,
        "panel_m": panel_m,
        "panel_n": panel_n,
        "panel_order": DIAGONALS,
        "m0": rows,
        "n0": columns,
        "k0": depth,
        "hold_m": 0,
        "hold_n": 0,
        "n_outer": 0,
        "c_buffers": 1,
        "ka": a_steps // fewer * fewer * depth,
        "kb": b_steps // fewer * fewer * depth,
        "a_buffers": 2,
        "b_buffers": 2,
        "l0_buffers": 2,
    }


def k_among_cores(problem: CubeProblem, cores: int, holds_columns: bool) -> Knobs:
    """Return the template that deals chunks of K to the cores, each with all rows and columns."""
    knobs = _chunked(3, 3, holds_columns)
    chunks = ceil_div(problem.loops.shape[problem.depth_axis], knobs["k_chunk"])
    return knobs | {"block_k": ceil_div(chunks, cores) * knobs["k_chunk"]}


def k_within_core(problem: CubeProblem, rows: int, columns: int, held_tiles: int) -> Knobs:
    """Return the template in which a core takes blocks of this size through all chunks of K."""
    knobs = _chunked(held_tiles, 3 if held_tiles == 3 else 4, holds_columns=False)
    dealing = {"cores": problem.loops.cores, "panel_order": COLUMN_RUNS}
    return knobs | dealing | block_knobs(problem, rows, columns)


def block_knobs(problem: CubeProblem, rows: int, columns: int) -> Knobs:
    """Return the knobs that give blocks this size. One may hold several of a batch's matrices."""
    shape = problem.loops.shape
    knobs = {f"block_{problem.plane_axes[0]}": rows, f"block_{problem.column_axis}": columns}
    images = rows // round_up(shape[problem.plane_axes[0]], FRACTAL_ROWS)
    for axis in reversed(problem.image_axes):
        knobs[f"block_{axis}"] = max(images, 1)
        images //= shape[axis]
    return knobs


def _sizes(problem: CubeProblem) -> tuple[int, int, int]:
    """Return M, N and K as CANN sees them: a batch over one right operand is part of M."""
    *_, n, k, _ = shape = problem.loops.shape
    return prod(shape[axis] for axis in problem.row_axes), n, k


def _batch_folds(problem: CubeProblem) -> bool:
    has_one_right = all(problem.loops.shape[axis] == 1 for axis in problem.outer_axes)
    return has_one_right and not problem.left.matrix.is_transposed


def _chunked(held_tiles: int, steps: int, holds_columns: bool) -> Knobs:
    held, streamed = ("n", "m") if holds_columns else ("m", "n")
    return {
        **dict.fromkeys(("m0", "n0", "k0"), CHUNK_SIDE),
        "k_chunk": steps * CHUNK_SIDE,
        f"hold_{held}": held_tiles,
        f"hold_{streamed}": 1,
        "n_outer": int(holds_columns),
        "l0_buffers": 2,
        "c_buffers": 2,
        "a_buffers": 2 if holds_columns else 1,
        "b_buffers": 1 if holds_columns else 2,
    }


def _is_aligned(length: int) -> bool:
    return 2 * length % LINE_BYTES == 0


def _holds_columns(m: int, n: int) -> bool:
    """Return whether chunks of the right operand are held: if it is the smaller, and loads well."""
    is_awkward = not _is_aligned(m) and (_is_aligned(n) or 2 * n <= LINE_BYTES)
    return m > n and m >= CHUNK_SIDE and n % 16 == 0 and not is_awkward


def _standard_sides(problem: CubeProblem) -> tuple[int, int]:
    """Return the rows and columns of the standard tile. It is tall only for some transposes."""
    m, n, _ = _sizes(problem)
    left, right = problem.left.matrix.is_transposed, not problem.right.matrix.is_transposed
    wide, tall = (_SHORT_SIDE, _LONG_SIDE), (_LONG_SIDE, _SHORT_SIDE)
    if left == right:
        return tall if left else wide
    if min(m, n) < problem.loops.cores // 2 * _LONG_SIDE:
        return tall if m > n else wide
    return min(wide, tall, key=lambda tile: ceil_div(m, tile[0]) * n + ceil_div(n, tile[1]) * m)


def _k_within_cores(problem: CubeProblem) -> Knobs | None:
    """Give each core one wide block, or return None if such blocks would leave cores idle."""
    m, n, _ = _sizes(problem)
    cores, least_across = problem.loops.cores, ceil_div(n, _WIDEST_SHARE)
    held = 2 if ceil_div(m, 3 * CHUNK_SIDE) * least_across < cores else 3
    least_across = max(least_across, cores // ceil_div(m, held * CHUNK_SIDE))
    row_unit = _LONG_SIDE if problem.left.matrix.is_transposed else 16
    most, rows, columns = 0, m, n
    for across in (count for count in range(least_across, cores + 1) if cores % count == 0):
        height = min(round_up(ceil_div(m, cores // across), row_unit), m)
        width = min(round_up(ceil_div(n, across), _LONG_SIDE), n)
        if (blocks := ceil_div(m, height) * ceil_div(n, width)) > most:
            most, rows, columns = blocks, height, width
        if most == cores or width < 1024:
            break
    busy = m * n / (rows * columns * cores)
    sharing_is_better = _is_aligned(n) and 896 <= n <= 2048 and (columns <= 640 or busy < 0.85)
    if columns < 512 or busy < 0.7 or sharing_is_better:
        return None
    return k_within_core(problem, rows, columns, 3 if 256 < rows <= 384 else held)
