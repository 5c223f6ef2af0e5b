"""A cube kernel's time in closed form: the longest of the paths through its pipes.

A path waits for the first tile to reach one pipe, keeps that pipe busy with all its work, and then
sees the last tile out. A buffer with one slot puts its writer and its reader on the same path.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from aoe.kernels.ir.counting import (
    Quantity,
    ceil_div,
    last_piece,
    maximum,
    minimum,
    product,
    round_up,
    where,
)
from aoe.kernels.ir.formats import FRACTAL_ROWS
from aoe.kernels.npu.access import Extents
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.cube.drain import Drain
from aoe.kernels.npu.cube.problem import Operand
from aoe.kernels.npu.cube.tiling import CubeTiling


class _Loads(NamedTuple):
    """An operand's loads: the cycles of all and of the first, and their DRAM traffic."""

    total: Quantity
    first: Quantity
    dram_bytes: Quantity


class _Draining(NamedTuple):
    """A drain's cycles on one core, and its DRAM traffic on all."""

    total: Quantity
    """The time from the first finished tile to the last store, if no tile is late."""
    last: Quantity
    blocking: Quantity
    """How long L0C is held, over all tiles but the last."""
    side_loads: Quantity
    dram_bytes: Quantity


def estimate_cube(tiling: CubeTiling, costs: Costs) -> Quantity:
    """Estimate the microseconds of a cube kernel's phase, without its launch."""
    return _Estimate(tiling, costs).microseconds()


class _Estimate:
    def __init__(self, tiling: CubeTiling, costs: Costs) -> None:
        self._tiling, self._costs, self._problem = tiling, costs, tiling.problem
        problem, block, tile = tiling.problem, tiling.block, tiling.tile
        self._last = list(tile)
        short: Quantity = 1
        for axis in problem.row_axes:
            self._last[axis] = last_piece(block[axis], tile[axis])
            short = short * where(self._last[axis] == tile[axis], tiling.tile_counts[axis], 1)
        axis = problem.column_axis
        self._last[axis] = last_piece(block[axis], tile[axis])
        self._last_rows = problem.rows(self._last)
        self._rows = (tiling.row_tiles - short) * tiling.rows + short * self._last_rows
        self._columns = problem.columns(block)
        self._depth_filled: Quantity = 1
        """The mean part of a chunk's depth that is there, since the last may be short."""
        if tiling.is_chunked:
            whole = tiling.whole_block[problem.depth_axis]
            self._depth_filled = whole / (tiling.depth * tiling.depth_chunks)
        depth = tiling.depth * self._depth_filled
        self._deep_fractals = tiling.repeats * depth / problem.left.matrix.lanes
        self._row_tiles = self._part(block, tile, problem.row_axes)
        self._last_part = self._part(self._last, tile, problem.row_axes)

    def microseconds(self) -> Quantity:
        tiling, costs, problem = self._tiling, self._costs, self._problem
        a = self._loads(problem.left, tiling.a_extents, tiling.a_loads, tiling.a_passes)
        b = self._loads(problem.right, tiling.b_extents, tiling.b_loads, tiling.b_passes)
        drain = _Draining(*tiling.for_drain(self._draining))
        left, right = self._unfolding()
        unfold, mmad = left + right, self._multiplying()
        steps = tiling.tiles * tiling.steps
        step = minimum(unfold, mmad) / steps
        overlaps = minimum(tiling.l0_slots, tiling.l0b_slots) > 1
        core = where(overlaps, maximum(unfold, mmad) + step, unfold + mmad)
        if tiling.l0b_slots is not tiling.l0_slots:
            # The left operand is moved first, so only its second slot lets the pipes overlap.
            lone = maximum(left, mmad) + unfold - left
            core = where(tiling.l0_slots > tiling.l0b_slots, lone, core)

        # A load can start once the last unfold is done, so it hides behind the last matmul.
        hidden = mmad / steps * where(overlaps & (mmad > unfold), 2, 1)
        a_each, b_each = a.total / tiling.a_loads, b.total / tiling.b_loads
        b_is_outer = tiling.holds_b & (tiling.n_outer | (tiling.holds_a == 0))
        a_wait = a_each + where(b_is_outer, 0, b_each) - hidden
        b_wait = b_each + where(b_is_outer, a_each, 0) - hidden
        a_stall = maximum(a_wait, 0) * (tiling.a_loads - 1) * (tiling.a_slots == 1)
        b_stall = maximum(b_wait, 0) * (tiling.b_loads - 1) * (tiling.b_slots == 1)
        both = (a_stall > 0) & (b_stall > 0)
        twice = where(b_is_outer, a_each * (tiling.b_loads - 1), b_each * (tiling.a_loads - 1))
        stall = maximum(maximum(a_stall, b_stall), a_stall + b_stall - both * twice)
        # Loads and unfolds go on while the cube waits for L0C.
        blocked = drain.blocking * (tiling.c_slots == 1)
        ahead = (tiling.tiles - 1) * minimum(unfold / steps, blocked / tiling.tiles)
        loads = maximum(tiling.a_loads, tiling.b_loads)
        stall = stall + blocked - minimum(blocked, stall * minimum(tiling.tiles / loads, 1) + ahead)

        fill, loading = a.first + b.first, a.total + b.total
        last_load = (core - step) / loads * self._last_load_part() + step
        first_tile = maximum(core * self._first_tile_part(), (loading - fill) / tiling.tiles)
        side_wait = drain.side_loads / tiling.tiles
        side_stall = (drain.side_loads - side_wait) * (tiling.c_slots == 1)
        cycles = maximum(
            maximum(
                loading + drain.side_loads - side_wait + maximum(last_load, side_wait),
                fill + core + stall,
            )
            + drain.last,
            fill + maximum(first_tile, side_wait) + drain.total + side_stall,
        )
        overheads = costs.overheads
        issuing = (3 * steps + tiling.tiles + 3 * tiling.chunks) * overheads.issue_cycles
        if problem.is_matmul:
            issuing = issuing + steps * overheads.step_issue_cycles
            issuing = issuing + tiling.tiles * overheads.tile_issue_cycles
        dram_bytes = a.dram_bytes + b.dram_bytes + drain.dram_bytes + tiling.spilled_bytes
        return costs.kernel_us(maximum(cycles, issuing), dram_bytes, tiling.grid.cores)

    def _part(self, extents: Extents, of: Extents, axes: Iterable[int]) -> Quantity:
        """Return how many tiles like `of` hold as many stored elements as `extents`."""
        problem = self._problem
        padded = problem.plane_axes if problem.native_format == "FRACTAL_NZ" else ()
        return product(
            ceil_div(extents[axis], FRACTAL_ROWS) / ceil_div(of[axis], FRACTAL_ROWS)
            if axis == problem.column_axis or axis in padded
            else extents[axis] / of[axis]
            for axis in axes
        )

    def _first_tile_part(self) -> Quantity:
        """Return the first tile's fraction of a core's work."""
        tiling = self._tiling
        return tiling.rows * tiling.columns / (self._rows * self._columns * tiling.repeats)

    def _last_load_part(self) -> Quantity:
        """Return the work that the last load feeds, relative to the mean for a load."""
        tiling = self._tiling
        area = self._last_rows * self._problem.columns(self._last)
        tile = area * tiling.row_tiles * tiling.column_tiles / (self._rows * self._columns)
        panel: Quantity = tiling.row_panels * tiling.column_panels
        for axis in (*self._problem.row_axes, self._problem.column_axis):
            panel = panel * last_piece(tiling.block[axis], tiling.panel[axis]) / tiling.block[axis]
        return where(tiling.holds_a & tiling.holds_b, panel, tile)

    def _loads(
        self, operand: Operand, extents: Extents, count: Quantity, passes: Quantity
    ) -> _Loads:
        tiling, costs, problem = self._tiling, self._costs, self._problem
        axes = problem.row_axes if operand is problem.left else (problem.column_axis,)
        full = passes * self._part(tiling.block, extents, (*axes, problem.depth_axis))
        if tiling.is_chunked:
            full = full * self._depth_filled
        port = costs.load_port(operand.source, operand.matrix.access, extents)
        each, dram_bytes = costs.transfer(operand.source, extents, full, port, tiling.grid)
        start = costs.overheads.load_cycles
        return _Loads(count * start + full * each, start + each, dram_bytes)

    def _unfolding(self) -> tuple[Quantity, Quantity]:
        """Return the cycles to move the left operand, and the right one, from L1 to L0."""
        tiling, costs, problem = self._tiling, self._costs, self._problem
        left = costs.unfold_per_fractal(problem.left.matrix, tiling.tile, is_left=True)
        right = costs.unfold_per_fractal(problem.right.matrix, tiling.tile, is_left=False)
        starts = tiling.tiles * tiling.steps * costs.overheads.unfold_cycles
        deep = self._deep_fractals / FRACTAL_ROWS
        return (
            starts + deep * tiling.column_tiles * self._rows * left,
            starts + deep * tiling.row_tiles * self._columns * right,
        )

    def _multiplying(self) -> Quantity:
        tiling = self._tiling
        starts = tiling.tiles * tiling.steps * self._costs.overheads.mmad_cycles
        per_element = self._costs.cube_cycles / FRACTAL_ROWS**2
        return starts + self._deep_fractals * self._rows * self._columns * per_element

    def _draining(self, drain: Drain) -> _Draining:
        tiling, costs, axis = self._tiling, self._costs, self._problem.column_axis
        overheads, rates, chunk = costs.overheads, costs.rates, tiling.chunk
        units = drain.vector_units(costs.chip)
        width = round_up(chunk[axis], FRACTAL_ROWS)
        full = tiling.repeats * self._row_tiles * self._columns / width
        last_full = self._last_part * self._problem.columns(self._last) / width
        last_count = ceil_div(self._last[axis], chunk[axis])

        side_loads: Quantity = 0
        is_direct = drain.route == "fixpipe"
        port = costs.fixpipe_port(drain.output, chunk) if is_direct else rates.store * units
        store, dram_bytes = costs.transfer(drain.output, chunk, full, port, tiling.grid)
        for side in drain.side_inputs.values():
            tiles = tiling.tiles
            if side.axes.intersection(self._problem.row_axes):
                tiles = full * width / tiling.columns
            each, nbytes = costs.transfer(side, tiling.tile, tiles, rates.load, tiling.grid)
            side_loads = side_loads + tiling.tiles * overheads.load_cycles + tiles * each
            dram_bytes = dram_bytes + nbytes

        sums = drain.sums.tile_bytes(chunk)
        stores = (overheads.store_cycles, store)
        work_start = costs.vector(0, drain.chain.instructions)
        work = (work_start, costs.compute(drain.chain, chunk, units=units) - work_start)
        copy = (overheads.vector_cycles, sums / rates.l0c_drain)
        if drain.route == "staged":
            copy = (overheads.load_cycles, sums / (rates.load * units))

        def pipeline(count: Quantity, filled: Quantity) -> tuple[Quantity, Quantity]:
            """Return when `count` chunks are all stored, and how long their source is held."""
            copying, working, storing = (count * s + filled * e for s, e in (copy, work, stores))
            if drain.route == "fixpipe":
                return storing, storing
            if drain.adds:
                copying, working = 0, copying
            stages = copying + working + storing
            is_apart = drain.route == "staged"
            slowest = maximum(maximum(copying, working) if is_apart else copying + working, storing)
            slowest = where(tiling.ub_slots > 1, slowest, working + maximum(copying, storing))
            end = slowest + (stages - slowest) / count
            return end, end - storing / count

        total, _ = pipeline(tiling.chunks, full)
        last, _ = pipeline(last_count, last_full)
        others = maximum(tiling.tiles - 1, 1)
        _, held = pipeline(
            maximum(tiling.chunks - last_count, 1) / others, (full - last_full) / others
        )
        if drain.route == "staged":
            per_chunk = sums / rates.l0c_drain
            held = overheads.store_cycles + per_chunk * (full - last_full) / others
            last = last + overheads.store_cycles + per_chunk * last_full
            staging = tiling.tiles * overheads.store_cycles + per_chunk * full
            fetching = tiling.chunks * copy[0] + full * copy[1] + side_loads
            total = maximum(
                maximum(total, fetching) + staging / tiling.tiles, staging + total / tiling.tiles
            )
            side_loads = 0
        return _Draining(total, last, held * (tiling.tiles - 1), side_loads, dram_bytes)
