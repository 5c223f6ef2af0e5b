"""The simulated NPU as a target."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any

from aoe.kernels.errors import ChipError
from aoe.kernels.hardware import Channel, Hardware
from aoe.kernels.ir.workload import Workload
from aoe.kernels.margins import Margins, Work
from aoe.kernels.npu.chip import Chip, chip_from
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.evidence import margins_of
from aoe.kernels.npu.identity import name_with_cores, stamp_of, structure_of
from aoe.kernels.npu.lowering import NpuLowering
from aoe.kernels.npu.packager import NpuPackager
from aoe.kernels.npu.runner import Simulator
from aoe.kernels.npu.space import TiledSpace
from aoe.kernels.npu.spaces import NpuSpace, Spaces
from aoe.kernels.runner import TimeSource
from aoe.kernels.target import Target


class NpuTarget(Target):
    """The roles of one chip, which share its cost model and its spaces."""

    def __init__(self, chip: Chip) -> None:
        self.chip, self.costs = chip, Costs(chip)
        self._spaces = Spaces(self.costs)

    @property
    def name(self) -> str:
        return self.chip.name

    @property
    def timing(self) -> TimeSource:
        return "simulated"

    @cached_property
    def calibrated(self) -> bool:
        return self.chip.is_calibrated

    @cached_property
    def structure(self) -> str:
        return structure_of(self.chip)

    @cached_property
    def stamp(self) -> str:
        return stamp_of(self.chip)

    @property
    def description(self) -> dict[str, Any]:
        return {"kind": "npu", "chip": self.chip.model_dump()}

    @cached_property
    def hardware(self) -> Hardware:
        chip, overheads = self.chip, self.chip.overheads
        launch_us = overheads.launch_us + overheads.launch_per_core_us
        return Hardware(
            cores=chip.cores.count,
            clock_mhz=chip.rates.clock_mhz,
            memory_bytes=int(chip.memory.dram_gib * (1 << 30)),
            cache_bytes=chip.capacity("L2") - chip.streaming_bytes,
            inference_us=overheads.inference_us,
            dram=Channel(launch_us, self.costs.dram_rate * chip.rates.clock_mhz / 1e3),
            host=Channel(overheads.host_operator_us, chip.rates.host_gb_per_s),
            link=Channel(chip.link.start_us, chip.link.gb_per_s),
        )

    @cached_property
    def lowering(self) -> NpuLowering:
        return NpuLowering(self.costs)

    def space(self, workload: Workload) -> NpuSpace:
        return self._spaces.of(workload)

    def has_schedule(self, workload: Workload) -> bool:
        space = self.space(workload)
        is_sure = isinstance(space, TiledSpace) and space.smallest_fits()
        return is_sure or super().has_schedule(workload)

    @cached_property
    def runner(self) -> Simulator:
        return Simulator(self._spaces)

    @cached_property
    def packager(self) -> NpuPackager:
        return NpuPackager(self._spaces)

    def margins(self, work: Work, total_us: float) -> Margins:
        return margins_of(self.chip, work, total_us)

    def with_cores(self, count: int) -> NpuTarget:
        """Return the chip with fewer cores, under a name that keeps its records apart."""
        if count > self.chip.cores.count:
            raise ChipError(f"{self.name} has {self.chip.cores.count}")
        if count == self.chip.cores.count:
            return self
        data = self.chip.model_dump()
        data["name"], data["cores"]["count"] = name_with_cores(self.name, count), count
        return npu_target(chip_from(data))


npu_target = lru_cache(8)(NpuTarget)
