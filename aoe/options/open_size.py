"""A size that `input_shape` leaves open, as a compiled model remembers it."""

from typing import TypeAlias

from pydantic import BaseModel, ConfigDict

OpenAxes: TypeAlias = dict[str, tuple[str | None, ...]]
"""For each input that has an open size, that size's name on each axis, or None if it is fixed."""


class OpenSize(BaseModel):
    """A size that each run chooses, from `low` to `high`. A `high` of None is no limit."""

    model_config = ConfigDict(frozen=True)

    low: int
    high: int | None
    top: int
    """The size that reports describe: `high`, or else the largest sample's, or else a usual one."""
    sampled: tuple[int, ...] = ()
    """The size in each sample."""

    def __contains__(self, size: int) -> bool:
        return self.low <= size and (self.high is None or size <= self.high)

    def __str__(self) -> str:
        return f"{self.low}~{-1 if self.high is None else self.high}"
