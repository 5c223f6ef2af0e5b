"""The Lowering role: how a graph of primitives becomes a target's kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

from aoe.kernels.ir.formats import Format
from aoe.kernels.ir.graph import DTYPES, Graph, Node
from aoe.kernels.ir.quantized import weighted_multiply_adds
from aoe.kernels.ir.workload import Place, Workload

FormatChoice: TypeAlias = tuple[tuple[tuple[Format, ...], ...], Format]
"""The formats that each input may have, preferred first, and the output's format."""


class Lowering(Protocol):
    """The passes' view of a target. The defaults suit one that keeps a graph as it is."""

    keeps_model_types: bool = True
    """If not, tensors are stored in 16 bits, but for those that the precision options keep."""
    dtypes: frozenset[str] = DTYPES
    """The element types that its kernels read and write. Only the host has any other."""
    cuts_groups: bool = False
    """Whether a run of kernels may be cut into pieces whose tensors stay in the cache."""
    small_channel_format: Format | None = None
    """The format that `enable_small_channel` gives to images of a few channels."""

    def fuses(self, workload: Workload) -> bool:
        """Return whether these steps can be one kernel, ignoring formats, places and types."""

    def format_choices(self, workload: Workload, *, wide: bool = False) -> list[FormatChoice]:
        """Return the ways in which a kernel can take its operands, the preferred one first.

        `wide` adds those that only a search should pick.
        """

    def prepare(self, graph: Graph, is_exact: Callable[[Node], bool]) -> Graph:
        """Rewrite primitives into the forms that the target's kernels take.

        A matmul or convolution for which `is_exact` holds must not round its operands. New nodes
        keep their origins.
        """
        return graph

    def weight_place(self, all_weight_bytes: int) -> Place:
        """Return where weights reside, given their total size in bytes."""
        return "dram"

    def least_multiply_adds(self, workload: Workload) -> int:
        """Return the work of the cheapest method, in the units that the roofline's peak counts."""
        return weighted_multiply_adds(workload)
