"""The cycles that single instructions take. The estimate and the simulator share them."""

from __future__ import annotations

from collections.abc import Sequence

from aoe.kernels.ir.counting import Quantity, Real, ceil_div, maximum, minimum, round_up, where
from aoe.kernels.ir.formats import FRACTAL_ROWS
from aoe.kernels.ir.primitives import Reduce
from aoe.kernels.npu.access import Access, Extents
from aoe.kernels.npu.chain import Chain
from aoe.kernels.npu.chip import Chip, Memory
from aoe.kernels.npu.grid import Grid
from aoe.kernels.npu.program import Matrix

MODEL_VERSION = 4
"""Raise it whenever a schedule's simulated time changes, so that banks are costed again."""

FRACTAL_BYTES = 512
_ND_TO_NZ_BURST = 512
"""A load that turns rows into fractals takes as long for a shorter row."""
LINE_BYTES = 256
"""Rows that are not multiples of this start inside cache lines, and move slowly."""


class Costs:
    """The cost model of one chip. Costs are in cycles, unless the name says otherwise."""

    def __init__(self, chip: Chip, cube_cycles: int = 1) -> None:
        """`cube_cycles` is the time of one product of two fractals."""
        self.cube_cycles = cube_cycles
        self.chip, self.rates, self.overheads = chip, chip.rates, chip.overheads
        rates = chip.rates
        self.dram_rate = rates.dram_gb_per_s * rates.dram_efficiency * 1e3 / rates.clock_mhz
        """Bytes a cycle, for all cores together."""

    def kernel_us(self, cycles: Real, dram_bytes: Real, cores: Real) -> Real:
        """Return a phase's time. Loads and stores overlap on a core, but share the one DRAM."""
        streaming = dram_bytes / self.dram_rate
        longer, shorter = maximum(cycles, streaming), minimum(cycles, streaming)
        # Requests queue when the cores and DRAM are both nearly always busy.
        busy = longer + self.overheads.queueing * shorter * shorter / maximum(longer, 1)
        return busy / self.rates.clock_mhz + cores * self.overheads.launch_per_core_us

    def workspace_us(self, nbytes: int) -> float:
        """Return the time to clear a workspace, with the barriers before and after it is filled."""
        cycles = self.overheads.store_cycles + nbytes / (self.rates.store * self.chip.cores.count)
        return cycles / self.rates.clock_mhz + 2 * self.overheads.barrier_us

    def merging_us(self, sharers: Real) -> Real:
        """Return the wait while the cores that share K add their sums, one after another."""
        return (sharers - 1) * self.overheads.merge_us

    def missed_bytes(self, access: Access, fresh: Quantity, grid: Grid[Quantity]) -> Quantity:
        """Return how many of the bytes that all cores request of a tensor miss L2.

        `fresh` counts the requested bytes without those where windows overlap, since a neighbour
        has just brought them into L2.
        """
        if access.place != "dram":
            return 0.0
        nbytes, room = access.layout.nbytes, self.chip.reread_bytes
        first_reads = minimum(nbytes, fresh)
        if nbytes <= room:
            return first_reads
        # It is gone from L2 before a core comes back to it, unless one wave's part of it fits.
        touched, parts = grid.parts_per_wave(access.axes)
        wave_bytes = nbytes * touched / parts
        in_step = fresh * touched / grid.cores
        by_waves = minimum(wave_bytes * grid.waves, in_step)
        missed = where(wave_bytes <= room, by_waves, in_step)
        in_panel, passes = grid.parts_per_panel(access.axes)
        by_panels = minimum(nbytes * passes, missed)
        return maximum(first_reads, where(nbytes * in_panel / parts <= room, by_panels, missed))

    def load_port(self, source: Access, stored_as: Access, extents: Sequence[Real]) -> Real:
        """Return a load's rate in bytes a cycle, which falls if it converts short rows."""
        if source.layout.format == stored_as.layout.format:
            return self.rates.load
        _, run = source.traffic(extents)
        usual = round_up(run, self.rates.burst_bytes)
        return self.rates.load * usual / round_up(usual, _ND_TO_NZ_BURST)

    def fixpipe_port(self, target: Access, extents: Sequence[Real]) -> Real:
        """Return the FixPipe's rate in bytes a cycle, which falls if it writes ragged rows."""
        layout = target.layout
        pitch = layout.shape[-1] * layout.itemsize
        if layout.format != "ND" or pitch % LINE_BYTES == 0 or LINE_BYTES % pitch == 0:
            return self.rates.l0c_drain
        # The rate applies to whole bursts, and a row loses its cycles once however short it is.
        row = self.fetched(target.tile(extents)[-1] * layout.itemsize, target.traffic(extents)[1])
        return row / (row / self.rates.l0c_drain + self.overheads.ragged_row_cycles)

    def fetched(self, nbytes: Real, run: Real) -> Real:
        """Return the bytes that are moved once each contiguous run is rounded up to bursts."""
        return nbytes * (round_up(run, self.rates.burst_bytes) / run)

    def streaming(
        self,
        nbytes: Quantity,
        run: Quantity,
        port: Quantity,
        miss_ratio: Quantity,
        grid: Grid[Quantity],
    ) -> Quantity:
        """Return the cycles to stream a tile, as a mean over the waves.

        In each wave, the busy cores share DRAM evenly.
        """
        alone, each = self.fetched(nbytes, run) / port, nbytes * miss_ratio / self.dram_rate
        # On these chips, other cores use a core's share while it waits for a transfer to start.
        lent = self.overheads.load_cycles if self.chip.is_separated else 0
        full = maximum(alone, each * grid.cores - lent)
        if type(grid.waves) is int and grid.waves == 1:
            return full
        last = maximum(alone, each * (grid.blocks - (grid.waves - 1) * grid.cores) - lent)
        return full + (last - full) / grid.waves

    def transfer(
        self,
        access: Access,
        extents: Extents,
        tiles: Quantity,
        port: Quantity,
        grid: Grid[Quantity],
    ) -> tuple[Quantity, Quantity]:
        """Return the cycles to stream one tile, and the DRAM bytes if each core moves `tiles`."""
        nbytes, run = access.traffic(extents)
        requested = nbytes * tiles * grid.busy_cores
        missed = self.missed_bytes(access, requested * access.fresh_part(extents), grid)
        return self.streaming(nbytes, run, port, missed / requested, grid), missed

    def unfold_per_fractal(self, matrix: Matrix, extents: Extents, is_left: bool) -> Quantity:
        """Return the cycles to move one fractal from L1 to L0A or L0B."""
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
        return cycles * minimum(where(rows > 1, stride + rows / 2, stride), 8)

    def copy(self, source: Memory, target: Memory, nbytes: Real, units: int) -> Real:
        """Return the cycles to copy sums out of L0C, or from L2 to separate vector cores."""
        if source == "L2":
            return self.overheads.load_cycles + nbytes / (self.rates.load * units)
        start = self.overheads.store_cycles if target == "L2" else self.overheads.vector_cycles
        return start + nbytes / self.rates.l0c_drain

    def vector(self, work_bytes: Real, instructions: int, units: int = 1) -> Real:
        """Return the cycles of vector instructions that process `work_bytes` between them."""
        return (
            work_bytes / (self.rates.vector * units) + instructions * self.overheads.vector_cycles
        )

    def compute(
        self, chain: Chain, extents: Extents, fold: Reduce | None = None, units: int = 1
    ) -> Quantity:
        """Return the cycles to apply a chain to a tile, and with `fold` to reduce the result."""
        work = chain.work_bytes(extents)
        if fold is None:
            return self.vector(work, chain.instructions, units)
        return self.vector(work + chain.fold_bytes(fold, extents), chain.instructions + 1, units)
