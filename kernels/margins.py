"""How far a real machine may be from the simulated time of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from aoe.kernels.ir.plan import Kernel

Work: TypeAlias = Sequence[tuple[Kernel, float]]
"""The kernels that a plan runs, each with its microseconds."""


@dataclass(frozen=True, slots=True)
class Margins:
    """Our errors on work like a plan's, four times in five. Measured times have none."""

    factor: float | None = None
    """A real time lies between the simulated one divided by this, and multiplied by it."""
    gain_error: float | None = None
    """The error in the ratio of two times of one model, in which their common error cancels."""
    no_range_reason: str | None = None
    """Why a simulated time has no `factor`."""

    def around(self, us: float) -> list[float] | None:
        """Return the lowest and the highest real time for a simulated one, if we know them."""
        return [us / self.factor, us * self.factor] if self.factor else None


def is_within_error(gain: float, gain_error: float) -> bool:
    """Return whether a simulated speed-up may well be none on a real chip."""
    return gain <= 1 + gain_error
