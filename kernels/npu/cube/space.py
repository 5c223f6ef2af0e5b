"""The schedules of a cube kernel."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Self

import numpy as np

from aoe.kernels import tables
from aoe.kernels.errors import EmptySpaceError, IllegalScheduleError
from aoe.kernels.ir.counting import Condition, Quantity, maximum, minimum, product, round_up, where
from aoe.kernels.ir.formats import BLOCK_BYTES, FRACTAL_ROWS, Array
from aoe.kernels.ir.workload import Workload
from aoe.kernels.npu.access import Extents
from aoe.kernels.npu.chip import Memory
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.cube.drain import Drain
from aoe.kernels.npu.cube.estimate import estimate_cube
from aoe.kernels.npu.cube.lowering import lower_cube
from aoe.kernels.npu.cube.problem import CubeProblem, with_loadable_operands
from aoe.kernels.npu.cube.standard import is_batched, standard_tiling
from aoe.kernels.npu.cube.tiling import CHUNK, PANEL_KNOBS, CubeTiling
from aoe.kernels.npu.program import Program
from aoe.kernels.npu.simulator import simulate
from aoe.kernels.npu.space import ONE_OR_TWO, TiledSpace, tile_sizes
from aoe.kernels.npu.tiling import BLOCK_ORDER, PartialSchedule
from aoe.kernels.npu.vector.space import VectorSpace
from aoe.kernels.space import Schedule, Table

_WAVES_LISTED = 8
_BUSY_PART = 0.85
_NARROWER_TILES = (128, 64, 32)
_HELD_TILES = np.array([0.0, 1, 2, 3, 4, 8, 16, 64, 1 << 30])


class CubeSpace(TiledSpace[CubeTiling]):
    """The schedule space of a convolution or a matmul."""

    def __init__(self, workload: Workload, costs: Costs) -> None:
        self._given = workload
        self._converting: dict[Costs, Quantity] = {}
        self.problem = problem = CubeProblem(
            with_loadable_operands(workload, costs.chip), costs.chip
        )
        self._drains = Drain.of(problem), Drain.of_partial_sums(problem)
        super().__init__(problem.loops, costs)
        self._optional_knobs = frozenset(
            {BLOCK_ORDER, CHUNK, "l0b_buffers", *PANEL_KNOBS, *problem.loops.size_knobs.values()}
        )
        self.levels = (
            tuple(problem.loops.split_knobs.values()),
            ("n0", "m0", "c_buffers"),
            ("hold_m", "hold_n", "n_outer"),
            ("ka", "kb"),
            ("k0", "l0_buffers", "a_buffers", "b_buffers"),
            ("ub_columns", "ub_buffers"),
        )

    def widened(self) -> Self:
        """Add grids of more blocks than cores, in either order, that leave few cores idle."""
        if not self.levels[0] or BLOCK_ORDER in self.levels[0]:
            return self
        cores = self._loops.cores
        splits = self._loops.splits(cores * _WAVES_LISTED)
        blocks = product(splits.values())
        is_efficient = (blocks <= cores) | (blocks / round_up(blocks, cores) >= _BUSY_PART)
        rows = np.concatenate(
            [np.flatnonzero(is_efficient), np.flatnonzero(is_efficient & (blocks > cores))]
        )
        wide = copy(self)
        wide.levels = ((*self.levels[0], BLOCK_ORDER), *self.levels[1:])
        wide._splits = tables.select(splits, rows)
        wide._splits[BLOCK_ORDER] = np.where(np.arange(len(rows)) < np.sum(is_efficient), 0.0, 1.0)
        return wide

    def legalize(self, partial: PartialSchedule) -> CubeTiling:
        return CubeTiling(self.problem, self._drains_of(partial), partial)

    def _drains_of(self, partial: PartialSchedule) -> tuple[Drain, Drain]:
        return self._chunked_drains if CHUNK in partial else self._drains

    @cached_property
    def _chunked_drains(self) -> tuple[Drain, Drain]:
        return self._drains[0], Drain.of_partial_sums(self.problem, in_chunks=True)

    def lower(self, schedule: Schedule) -> Program:
        tiling, workload = self._checked(schedule), self.problem.workload
        tensors = (*workload.inputs, workload.output)
        whole, split_k = self._drains_of(schedule)
        conversions = tuple(
            (tensor, space.lower(space.default())) for tensor, space in self._conversions.items()
        )
        if not tiling.splits_depth:
            return Program(tensors, (lower_cube(tiling, whole),), conversions=conversions)
        phases = (lower_cube(tiling, split_k), *self._second_phase.phases)
        sharers = int(tiling.splits[self.problem.depth_axis])
        return Program(tensors, phases, split_k.sums.type, sharers, conversions)

    def estimate_with(self, costs: Costs, tiling: CubeTiling) -> Quantity:
        us = estimate_cube(tiling, costs) + costs.overheads.launch_us
        if np.any(tiling.splits_depth):
            merging = costs.merging_us(tiling.splits[self.problem.depth_axis])
            us = us + where(tiling.splits_depth, self._second_phase_us + merging, 0)
        return us + self._converting_us(costs) if self._conversions else us

    @cached_property
    def _conversions(self) -> dict[int, VectorSpace]:
        """The spaces of the kernels that turn inputs into fractals first, by input.

        Ragged rows are read at DRAM's rate even from L2, so that is where they are taken to be.
        """
        pairs = zip(self._given.inputs, self.problem.workload.inputs, strict=True)
        return {
            tensor: VectorSpace(
                Workload.conversion(replace(given, place="dram"), loaded), self.costs
            )
            for tensor, (given, loaded) in enumerate(pairs)
            if given != loaded
        }

    def _converting_us(self, costs: Costs) -> Quantity:
        """Estimate the conversions, and keep the result, which is the same for all schedules."""
        if costs not in self._converting:
            each = costs.overheads.barrier_us - costs.overheads.launch_us
            self._converting = {
                costs: sum(
                    space.estimate_with(costs, space.legalize(space.default())) + each
                    for space in self._conversions.values()
                )
            }
        return self._converting[costs]

    @cached_property
    def _second_phase(self) -> Program:
        """The vector program that applies the steps to the sums, if cores split the depth."""
        chain, sums = self._drains[0].chain, self._drains[1].sums
        output = len(self.problem.workload.inputs)
        tensors = [sums.tensor if value == output else value for value in chain.values]
        inputs = [
            sums.type if tensor == sums.tensor else operand
            for tensor, operand in zip(tensors, chain.workload.inputs, strict=True)
        ]
        workload = replace(chain.workload, inputs=tuple(inputs))
        space = VectorSpace(workload, self.costs, [*tensors, output])
        return replace(space.lower(space.default()), workspace=sums.type)

    @cached_property
    def _second_phase_us(self) -> float:
        try:
            return simulate(self._second_phase, self.costs) - self.costs.overheads.launch_us
        except EmptySpaceError:
            return inf

    def _limits(self, tiling: CubeTiling) -> list[tuple[str, Quantity, int]]:
        limits = super()._limits(tiling)
        if np.any(tiling.splits_depth) and self._second_phase_us == inf:
            limits.append(("UB for a second phase", where(tiling.splits_depth, 1, 0), 0))
        return limits

    def _options(self, knob: str, parents: Table, block: Extents) -> Array:
        problem, capacity = self.problem, self.costs.chip.capacity
        depth, columns = block[problem.depth_axis], block[problem.column_axis]

        def widths(extent: Quantity, memory: Memory) -> Array:
            """List widths up to that of a strip, one fractal thick, that fills the memory."""
            return tile_sizes(extent, problem.column_unit, capacity(memory) // BLOCK_BYTES)

        def depths(extent: Quantity, memory: Memory, unit: int = problem.lanes) -> Array:
            return tile_sizes(extent, unit, capacity(memory) // (FRACTAL_ROWS * problem.itemsize))

        def held(tiles: Quantity) -> Array:
            return np.asarray(np.where(tiles > _HELD_TILES, _HELD_TILES, _HELD_TILES[-1]))

        match knob:
            case "m0":
                return self._row_options(block, capacity("L0A") // BLOCK_BYTES)
            case "n0":
                return widths(columns, "L0B")
            case "hold_m":
                return held(product(block[axis] for axis in problem.row_axes) / parents["m0"])
            case "hold_n":
                return held(columns / parents["n0"])
            case "n_outer":
                return np.array([0.0, 1.0])
            case "ka":
                streamed = depths(depth, "L1", self._loops.units[problem.depth_axis])
                return np.where(parents["hold_m"] > 0, depth, streamed)
            case "kb":
                return np.where(parents["hold_n"] > 0, 0, depths(depth, "L1"))
            case "k0":
                return depths(parents["kb"], "L0A")
            case "ub_columns":
                return widths(parents["n0"], "UB")
        return ONE_OR_TWO

    def _row_options(self, block: Extents, limit: int) -> Array:
        inner = np.ones(np.broadcast_shapes((1, 1), *map(np.shape, block)))
        options = []
        for axis in reversed(self.problem.row_axes):
            options.append(inner * tile_sizes(block[axis], self._loops.units[axis], limit))
            inner = inner * block[axis]
        volumes = np.hstack(options)
        return np.where(volumes <= limit, volumes, volumes[:, :1])

    def _may_fit(self, knobs: Sequence[str], partial: Table) -> Condition:
        if "m0" in knobs:
            sums = 4 * partial["m0"] * partial["n0"] * partial["c_buffers"]
            return sums <= self.costs.chip.capacity("L0C")
        if "k0" in knobs:
            capacity, depth = self.costs.chip.capacity, minimum(partial["ka"], partial["kb"])
            nbytes = self.problem.itemsize * minimum(partial["k0"], depth)
            left, right = nbytes * partial["m0"], nbytes * partial["n0"]
            return (left <= capacity("L0A")) & (right <= capacity("L0B"))
        return partial["kb"] <= partial["ka"] if "kb" in knobs else True

    def _by_rule(self) -> Schedule:
        """Take CANN's standard tiling where it has one that fits, and else our own rule's.

        CANN's tiles and panels run across a batch's matrices, and ours may not. So its tiling can
        be slower here than it is there, and a batch takes the faster of the two.
        """
        if partial := standard_tiling(self.problem):
            with suppress(IllegalScheduleError):
                standard = self.completed(partial)
                if not is_batched(self.problem):
                    return standard
                return min(standard, super()._by_rule(), key=self._estimate_of)
        return super()._by_rule()

    def _estimate_of(self, schedule: Schedule) -> float:
        return float(self.estimate_with(self.costs, self.legalize(schedule)))

    def completed(self, partial: Schedule) -> Schedule:
        """Legalize a partial schedule, in which an axis that is not named is not split.

        Raises `IllegalScheduleError` if it needs more than the chip has.
        """
        tiling = self.legalize({**dict.fromkeys(self.levels[0], 1), **partial})
        if (fault := self._exceeded_limit(tiling)) is not None:
            raise IllegalScheduleError(f"it {fault}")
        return {knob: int(value) for knob, value in tiling.knobs.items()}

    def completed_table(self, partials: Sequence[Schedule]) -> Table:
        """Complete partial schedules that name the same knobs, and estimate those that fit."""
        return self._legal_rows(tables.table_of(partials), dict.fromkeys(self.levels[0], 1))[0]

    def _refine_default(self, splits: Schedule) -> Schedule:
        """Try narrower tiles if the right operand is reloaded, as they may hold or spare it."""
        usual = self.legalize(splits)
        usual_n0 = int(usual.knobs["n0"])
        narrower = [n0 for n0 in _NARROWER_TILES if n0 < usual_n0]
        if usual.b_passes == usual.repeats or not narrower:
            return splits
        options = [{**splits, "n0": n0} for n0 in (usual_n0, *narrower)]
        return options[int(np.argmin(self._rough_cost(tables.table_of(options))))]

    def _rough_cost(self, splits: Table) -> Quantity:
        """Add up cube cycles and transfers with the default tiles. Never split the depth."""
        problem, costs, tiling = self.problem, self.costs, self.legalize(splits)
        work = problem.rows(tiling.block) * problem.columns(tiling.block) * tiling.depth
        cycles = tiling.repeats * work / (FRACTAL_ROWS**2 * problem.lanes)
        if costs.chip.is_separated:
            # These cubes are fed at half the rate of others, so a tile with a short side starves.
            left = costs.unfold_per_fractal(problem.left.matrix, tiling.tile, is_left=True)
            right = costs.unfold_per_fractal(problem.right.matrix, tiling.tile, is_left=False)
            unfolding = FRACTAL_ROWS * (left / tiling.columns + right / tiling.rows)
            cycles = cycles * maximum(unfolding, 1)
        one_batch = [1 if a in problem.outer_axes else size for a, size in enumerate(tiling.block)]
        for access, passes in (
            (problem.left.source, tiling.a_passes),
            (problem.right.source, tiling.b_passes),
            (self._drains[0].output, tiling.repeats),
        ):
            each, _ = costs.transfer(access, one_batch, passes, costs.rates.load, tiling.grid)
            cycles = cycles + each * passes
        return where(tiling.splits_depth, inf, cycles)
