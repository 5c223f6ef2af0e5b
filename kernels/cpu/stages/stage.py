"""What every way of computing a stage has in common.

A stage's results are *rows* by *columns*, and its function computes any block of them. Its `knobs`
shape the C. The knobs in `BLOCK_KNOBS` and the split over threads are only arguments, so that most
candidates of a search need no compiler.

A stage of an open workload only gives its C. Estimates come from `at`, which fixes its sizes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod

from aoe.kernels.cpu.machine import ZEN_5, Machine
from aoe.kernels.cpu.source import with_numbered_sizes
from aoe.kernels.ir.counting import Quantity
from aoe.kernels.ir.elementwise import FUNCTIONS
from aoe.kernels.ir.primitives import Map
from aoe.kernels.ir.workload import Workload, digest
from aoe.kernels.space import Schedule

BLOCK_KNOBS = ("block_tiles", "block_panels", "block_words", "prefetch")
CODE_KNOBS = ("winograd", "streams", "gathers", "pairs", "narrow", "tile_rows", "tile_vectors")
METHOD_KNOBS = CODE_KNOBS[:-2]
LATER_KNOBS = ("pairs", "narrow")
"""The schedules of earlier releases lack these, which then are 0."""
CACHE_LINE = 64

# Estimates only rank schedules, so one set of rates serves nearly all processors.
CYCLES_PER_US = 3000
L2_BYTES_PER_CYCLE, L3_BYTES_PER_CYCLE, DRAM_BYTES_PER_CYCLE = 32, 12, 4.5
_SLOW_STEP_CYCLES = 5

Knobs = Mapping[str, Quantity]
"""The knobs of one schedule, or columns of the knobs of many."""


def memory_rate(machine: Machine, streams: Quantity = 1) -> Quantity:
    """Estimate the bytes that a core reads from memory in a cycle, in so many streams.

    Zen 5 reaches its limit with one stream. Older cores need several.
    """
    if machine.amd_family >= ZEN_5:
        return 2 * DRAM_BYTES_PER_CYCLE * (1 - 0.01 * streams)
    return DRAM_BYTES_PER_CYCLE * streams**0.2


class Stage(ABC):
    """One way to compute a stage: its C, and an estimate of its cycles."""

    rows: int
    columns = 1
    row_unit = 1
    column_unit = 1
    """Threads split the rows and the columns at multiples of the units."""
    packed_operand: int | None = None
    """The input, if any, whose weights are packed into a new layout when the model is loaded."""
    packed_bytes = 0
    keeps_scratch = False
    """Whether the strips of one matrix can share what the first left in scratch memory."""

    def __init__(self, workload: Workload, machine: Machine, **knobs: int) -> None:
        self.workload, self.machine = workload, machine
        self.knobs = dict.fromkeys(CODE_KNOBS, 0) | knobs

    @abstractmethod
    def template(self) -> str:
        """Return the stage's C, in which STAGE and PACK stand for the names of its functions."""

    @abstractmethod
    def cycles(self, blocks: Knobs, rows: Quantity, columns: Quantity) -> Quantity:
        """Estimate the cycles that one thread takes for a block, if the weights are in a cache."""

    def at(self, workload: Workload) -> Stage:
        """Return this method and these knobs for the same workload at some fixed sizes."""
        raise NotImplementedError

    def with_headroom(self, knobs: Schedule, fixed: Stage) -> Schedule:
        """Return the knobs for sizes around those of `fixed`, for which they were chosen."""
        return knobs

    def block_options(self) -> dict[str, Sequence[int]]:
        """Return the values worth trying for each of `BLOCK_KNOBS`, the largest last."""
        return dict.fromkeys(BLOCK_KNOBS, (0,))

    def scratch_bytes(self, blocks: Schedule) -> int:
        """Return the scratch memory that each thread needs."""
        return 0

    def kept_cycles(self, blocks: Schedule) -> float:
        """Estimate the cycles that a strip saves by what the one before it left."""
        return 0

    def waiting_cycles(
        self, blocks: Knobs, rows: Quantity, columns: Quantity, cycles: Quantity
    ) -> Quantity:
        """Estimate what loading the weights from memory adds to a block that takes `cycles`."""
        return 0

    @cached_property
    def symbol(self) -> str:
        """The name of the stage's function, which is the same for stages with the same C."""
        return f"stage_{digest(self._template[0])}"

    @property
    def packing(self) -> object:
        """What is equal for two stages of one workload if they pack its weights alike."""
        return None if self.packed_operand is None else type(self)

    @cached_property
    def layout(self) -> int:
        """A number that is equal for stages of any workloads, if they pack one weight alike."""
        assert self.packed_operand is not None
        workload, head = self.workload, self.workload.head
        operands = [(workload.inputs[v].dtype, workload.inputs[v].format) for v in head.arguments]
        weight = workload.shapes[self.packed_operand], self.packed_bytes
        facts = type(self).__name__, self.packing, head.primitive, head.dtype, operands, weight
        return int(digest(repr(facts)), 16) % 2**61

    @cached_property
    def source(self) -> str:
        names = f"#define STAGE {self.symbol}\n#define PACK {self.symbol}_pack\n\n"
        return names + self._template[0]

    @property
    def sizes(self) -> list[int]:
        """The open sizes that its function takes after the addresses of its operands."""
        return self._template[1]

    @cached_property
    def _template(self) -> tuple[str, list[int]]:
        return with_numbered_sizes(self.template())

    @cached_property
    def cycles_per_result(self) -> float:
        """The estimated cycles of the element-wise steps and the store, for one result."""
        workload = self.workload
        maps = [
            FUNCTIONS[s.primitive.function] for s in workload.steps if isinstance(s.primitive, Map)
        ]
        each = sum(f.simple_steps / 2 + f.slow_steps * _SLOW_STEP_CYCLES for f in maps)
        return (1 + each) / self.lanes

    @property
    def lanes(self) -> int:
        return self.machine.instructions.vector_bytes // 4

    @cached_property
    def moved_bytes(self) -> int:
        """The bytes of the inputs that it reads, and of the result."""
        workload = self.workload
        return sum(map(workload.bytes_needed, range(len(workload.inputs)))) + self.result_bytes

    @property
    def multiply_adds(self) -> float:
        """The multiply-adds that it really issues, counted as their equivalent in float32."""
        return self.workload.multiply_adds

    @property
    def cold_bytes(self) -> int:
        """The bytes of weights that it reads from memory, rather than from a cache."""
        inputs, needed = self.workload.inputs, self.workload.bytes_needed
        weights = (value for value, operand in enumerate(inputs) if operand.place == "weight")
        return sum(self.packed_bytes if v == self.packed_operand else needed(v) for v in weights)

    @property
    def result_bytes(self) -> int:
        return prod(self.workload.output.shape) * self.workload.output.layout.itemsize
