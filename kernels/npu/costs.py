"""Cycles for single instructions. The estimate and the simulator both price with these."""

from __future__ import annotations

from aoe.kernels.counting import Count, ceil_div, choose, least, most, round_up
from aoe.kernels.formats import FRACTAL_ROWS
from aoe.kernels.npu.access import Access, Extents
from aoe.kernels.npu.chain import Chain
from aoe.kernels.npu.chip import Chip, Memory
from aoe.kernels.npu.program import Matrix
from aoe.kernels.npu.sharing import Sharing
from aoe.kernels.primitives import Reduce

MODEL_VERSION = 1
"""Raise it whenever a schedule's simulated time changes, so that banks are priced again."""

FRACTAL_BYTES = 512
_ND_TO_NZ_SLOWDOWN = 1.5


class Costs:
    def __init__(self, chip: Chip) -> None:
        self.chip, self.rates, self.overheads = chip, chip.rates, chip.overheads
        rates = chip.rates
        self.dram_rate = rates.dram_gb_per_s * rates.dram_efficiency * 1e3 / rates.clock_mhz
        """Bytes a cycle, for all cores together."""

    def kernel_us(self, cycles: Count, dram_bytes: Count, cores: Count) -> Count:
        """A phase's time. Loads and stores overlap on a core, but share the one DRAM."""
        busy = most(cycles, dram_bytes / self.dram_rate) / self.rates.clock_mhz
        return busy + cores * self.overheads.launch_per_core_us

    def workspace_us(self, nbytes: int) -> float:
        """Clearing a workspace, and the barriers after that and after filling it."""
        cycles = self.overheads.store_cycles + nbytes / (self.rates.store * self.chip.cores.count)
        return cycles / self.rates.clock_mhz + 2 * self.overheads.barrier_us

    def miss_ratio(self, access: Access, requested: Count, sharing: Sharing) -> Count:
        """The part of the bytes that all cores request of a tensor which comes from DRAM."""
        if access.place != "dram":
            return 0.0
        nbytes, room = access.layout.nbytes, self.chip.streaming_bytes
        first_reads = least(nbytes / requested, 1.0)
        if nbytes <= room:
            return first_reads
        # It is gone from L2 before a core comes back to it, unless one wave's block of it fits.
        touched, parts = sharing.in_a_wave(access.axes)
        block = nbytes * touched / parts
        in_step = touched / sharing.cores
        by_blocks = least(block * sharing.waves / requested, in_step)
        return most(first_reads, choose(block <= room, by_blocks, in_step))

    def load_port(self, source: Access, stored_as: Access) -> float:
        converts = source.layout.format != stored_as.layout.format
        return self.rates.load / (_ND_TO_NZ_SLOWDOWN if converts else 1)

    def streaming(self, nbytes: Count, run: Count, port: float, dram_load: Count) -> Count:
        """`dram_load` is the miss ratio times the number of cores that compete."""
        fetched = nbytes * (round_up(run, self.rates.burst_bytes) / run)
        return most(fetched / port, nbytes * dram_load / self.dram_rate)

    def transfer(
        self, access: Access, extents: Extents, tiles: Count, port: float, sharing: Sharing
    ) -> tuple[Count, Count]:
        """Each core moves so many tiles: cycles to stream one, and DRAM bytes for all."""
        nbytes, run = access.traffic(extents)
        cores = sharing.cores
        requested = nbytes * tiles * cores
        misses = self.miss_ratio(access, requested, sharing)
        return self.streaming(nbytes, run, port, misses * cores), misses * requested

    def unfold_per_fractal(self, matrix: Matrix, extents: Extents, is_left: bool) -> Count:
        cycles = FRACTAL_BYTES / (self.rates.l1_to_l0a if is_left else self.rates.l1_to_l0b)
        if not matrix.window:
            return cycles
        along_row = matrix.access.spans[-1]
        stride = along_row.stride
        if stride == 1 and max(matrix.window) == 1:
            return cycles
        if stride not in (1, 2, 4, 8) or along_row.axis is None:
            return cycles * 8
        # Each further output row that a fractal's 16 pixels span costs another read.
        rows = ceil_div(FRACTAL_ROWS, extents[along_row.axis])
        return cycles * least(choose(rows > 1, stride + rows / 2, stride), 8)

    def copy(self, source: Memory, target: Memory, nbytes: Count, units: int) -> Count:
        if source == "L2":
            return self.overheads.load_cycles + nbytes / (self.rates.load * units)
        start = self.overheads.store_cycles if target == "L2" else self.overheads.vector_cycles
        return start + nbytes / self.rates.l0c_drain

    def vector(self, work_bytes: Count, instructions: int, units: int = 1) -> Count:
        return (
            work_bytes / (self.rates.vector * units) + instructions * self.overheads.vector_cycles
        )

    def compute(
        self, chain: Chain, extents: Extents, fold: Reduce | None = None, units: int = 1
    ) -> Count:
        work = chain.work_bytes(extents)
        if fold is None:
            return self.vector(work, chain.instructions, units)
        return self.vector(work + chain.fold_bytes(fold, extents), chain.instructions + 1, units)
