"""The processor's Lowering role."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from aoe.kernels.cpu.formats import format_choices
from aoe.kernels.cpu.fusion import fuses, links_of
from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.rewrites import prepare
from aoe.kernels.cpu.stages.arithmetic import arithmetic_of
from aoe.kernels.cpu.stages.pairs import PAIRED_SHARE, suits_pairs
from aoe.kernels.cpu.stages.winograd import largest_saving
from aoe.kernels.ir.graph import Graph, Node
from aoe.kernels.ir.workload import Place, Workload
from aoe.kernels.lowering import FormatChoice, Lowering


class CpuLowering(Lowering):
    """Decides fusion and formats, and caches the answers, since a model repeats its layers."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._fuses = lru_cache(512)(fuses)
        self._format_choices = lru_cache(512)(format_choices)

    def prepare(self, graph: Graph, is_exact: Callable[[Node], bool]) -> Graph:
        return prepare(graph, self._machine.instructions, is_exact)

    def fuses(self, workload: Workload) -> bool:
        return self._fuses(workload, self._machine)

    def format_choices(self, workload: Workload, *, wide: bool = False) -> list[FormatChoice]:
        return self._format_choices(workload, wide=wide)

    def weight_place(self, all_weight_bytes: int) -> Place:
        return "cached weight" if 4 * all_weight_bytes <= self._machine.l3_bytes else "weight"

    def least_multiply_adds(self, workload: Workload) -> int:
        if not workload.multiply_adds:
            return 0
        links = links_of(workload) or ()
        has_pairs = any(suits_pairs(link.workload, self._machine) for link in links)
        work = workload.multiply_adds * (PAIRED_SHARE if has_pairs else 1)
        arithmetic = arithmetic_of(workload, self._machine.instructions)
        return int(work / largest_saving(workload)) // arithmetic.per_word
