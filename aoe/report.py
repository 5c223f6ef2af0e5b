"""What a tuning job found. Times are microseconds for one inference of the whole batch."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from aoe.kernels.target import Timing

Source = Literal["searched", "bank", "default"]


@dataclass(frozen=True, slots=True)
class OperatorReport:
    name: str
    type: str
    default_us: float
    tuned_us: float
    source: Source


@dataclass(frozen=True, slots=True)
class TaskCounts:
    """A task is a distinct workload."""

    total: int
    run: int
    reused: int


@dataclass(frozen=True, slots=True)
class TuningReport:
    model: str
    target: str
    timing: Timing
    default_us: float
    tuned_us: float
    bound_us: float
    """The roofline, which no plan can beat."""
    evaluations: int
    tasks: TaskCounts
    operators: list[OperatorReport]

    def to_json(self) -> dict[str, Any]:
        """One entry of `models` in the output of `aoe tune --json`."""
        return asdict(self)
