"""The schedules of a vector kernel."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from aoe.kernels.ir.counting import Quantity
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.workload import Workload
from aoe.kernels.npu.access import Extents
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.program import Program
from aoe.kernels.npu.space import ONE_OR_TWO, TiledSpace, tile_sizes
from aoe.kernels.npu.tiling import PartialSchedule, Tiling
from aoe.kernels.npu.vector.estimate import estimate_vector
from aoe.kernels.npu.vector.lowering import lower_vector
from aoe.kernels.npu.vector.problem import VectorProblem
from aoe.kernels.npu.vector.tiling import VectorTiling
from aoe.kernels.space import Schedule, Table


class VectorSpace(TiledSpace[VectorTiling]):
    """The schedule space of a kernel that runs on the vector unit alone."""

    def __init__(self, workload: Workload, costs: Costs, tensors: Sequence[int] = ()) -> None:
        self._problem = problem = VectorProblem(workload, costs.chip, tensors)
        super().__init__(problem.loops, costs)
        tiles = [(f"tile_{axis}",) for axis in problem.cut_order]
        self.levels = (tuple(problem.loops.split_knobs.values()), *tiles, ("buffers",))

    def legalize(self, partial: PartialSchedule) -> VectorTiling:
        return VectorTiling(self._problem, partial)

    def lower(self, schedule: Schedule) -> Program:
        workload = self._problem.workload
        return Program(
            (*workload.inputs, workload.output), (lower_vector(self._checked(schedule)),)
        )

    def estimate_with(self, costs: Costs, tiling: VectorTiling) -> Quantity:
        return estimate_vector(tiling, costs) + costs.overheads.launch_us

    def _options(self, knob: str, parents: Table, block: Extents) -> Array:
        if knob == "buffers":
            return ONE_OR_TWO
        axis = int(knob.removeprefix("tile_"))
        return tile_sizes(block[axis], self._loops.units[axis], self.costs.chip.capacity("UB"))

    def _moves(self) -> Sequence[Sequence[str]]:
        """Pair the tile knobs, since one side of a tile can grow only if another shrinks."""
        tiles = [knob for [knob] in self.levels[1:-1]]
        return [(*pair, "buffers") for pair in combinations(tiles, min(len(tiles), 2))]

    def _refine_default(self, splits: Schedule) -> Schedule:
        """Halve an innermost tile that overflows, which would otherwise fall to its least size.

        The rule extends the growth of the smallest tiles, in which padding hides some buffers.
        """

        def fits(partial: Schedule) -> bool:
            return self._exceeded_limit(self.legalize(partial)) is None

        if not self._problem.order or fits(splits) or fits({**splits, "buffers": 0}):
            return splits
        knob = f"tile_{self._problem.cut_order[-1]}"
        size = int(self.legalize(splits).knobs[knob])
        while (size := size // 2) > 0:
            if fits(halved := {**splits, knob: size}):
                return halved
        return splits

    def _rough_cost(self, splits: Table) -> Quantity:
        problem, costs = self._problem, self.costs
        block = Tiling(self._loops, splits).block
        accesses = (problem.output, *(operand.source for operand in problem.distinct_operands))
        nbytes = sum(costs.fetched(*access.traffic(block)) for access in accesses)
        if problem.gathered_axis is None:
            return nbytes
        looking_up = block[problem.gathered_axis] * costs.overheads.lookup_cycles
        return nbytes + looking_up * costs.rates.load
