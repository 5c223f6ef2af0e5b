"""What a host region costs, as the compiler found it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Basis: TypeAlias = Literal["shapes", "samples", "made-up inputs", "guessed sizes"]
"""Where a region's sizes come from: its fixed shapes, a run of the model, or neither."""


@dataclass(frozen=True, slots=True)
class HostCost:
    """A region's time and memory, with the settings of the session that they hold for."""

    us: float
    """The time inside the region, without the crossing."""
    basis: Basis
    weight_bytes: int = 0
    """The weights that the region's program holds, such as those of a branch."""
    tensor_bytes: int = 0
    """The peak of the tensors that it computes."""
    is_measured: bool = False
    is_optimized: bool = False
    """Whether ONNX Runtime may optimise it. That is allowed once a run has kept its numbers."""
    is_threaded: bool = True
    """False if it is too short to repay waking other threads."""
