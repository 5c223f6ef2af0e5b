"""The NPU's Lowering role."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from aoe.kernels.ir.formats import Format
from aoe.kernels.ir.graph import ALL_DTYPES, DTYPES, Graph, Node
from aoe.kernels.ir.workload import Workload
from aoe.kernels.lowering import FormatChoice, Lowering
from aoe.kernels.npu import support
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.float32_matmul import split_float32_matmuls
from aoe.kernels.npu.grouping import pack_groups
from aoe.kernels.npu.manual.space import ManualSpace, is_handwritten


class NpuLowering(Lowering):
    """Answers from `support`, and caches the answers, since a model repeats its layers."""

    keeps_model_types = False
    cuts_groups = True
    small_channel_format: Format | None = "NC1HWC0_C04"

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self.dtypes = ALL_DTYPES if costs.chip.cores.bfloat16 else DTYPES
        self._fuses = lru_cache(256)(support.fuses)
        self._format_choices = lru_cache(256)(support.format_choices)

    def prepare(self, graph: Graph, is_exact: Callable[[Node], bool]) -> Graph:
        return pack_groups(split_float32_matmuls(graph, is_exact))

    def fuses(self, workload: Workload) -> bool:
        return not is_handwritten(workload) and self._fuses(workload, self._costs.chip)

    def format_choices(self, workload: Workload, *, wide: bool = False) -> list[FormatChoice]:
        if is_handwritten(workload):
            return ManualSpace(workload, self._costs).format_choices()
        return self._format_choices(workload, self._costs.chip, wide=wide)
