"""The Runner role: timing schedules, and checking their results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from aoe.kernels.errors import ProgramError, ToolError
from aoe.kernels.hardware import Roofline
from aoe.kernels.ir.workload import Workload
from aoe.kernels.space import Schedule

TimeSource: TypeAlias = Literal["simulated", "measured"]
_Problem_contra = TypeVar("_Problem_contra", contravariant=True)
_Choice_contra = TypeVar("_Choice_contra", contravariant=True)


@dataclass(frozen=True, slots=True)
class Timing:
    """The microseconds of each run of one schedule, launch included."""

    samples_us: tuple[float, ...]

    @property
    def us(self) -> float:
        return median(self.samples_us)


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a legal schedule has no time: it did not build, or it crashed, hung or was wrong."""

    detail: str
    stage: Literal["build", "run"] = "run"

    @classmethod
    def of(cls, error: ProgramError | ToolError) -> Failure:
        return cls(str(error), "build" if isinstance(error, ToolError) else "run")

    def as_error(self) -> ProgramError | ToolError:
        return ToolError(self.detail) if self.stage == "build" else ProgramError(self.detail)


class Span(NamedTuple):
    """Something that one unit does, timed from its kernel's start. No core means the whole chip."""

    core: int | None
    unit: str
    name: str
    start_us: float
    us: float


class Usage(NamedTuple):
    """What one kernel keeps busy."""

    busy_us: dict[str, float]
    """The busy time of "DRAM", and of "arithmetic" or else of each pipe of the busiest core."""
    dram_bytes: float
    multiply_adds: int
    """Those that the schedule issues, in the units that the roofline's peak counts."""
    spans: Callable[[int], Iterable[Span]] = lambda most_each: ()
    """Yields the timeline, if it is known. A loop of more spans than the argument is abridged."""


class Timer(Protocol[_Problem_contra, _Choice_contra]):
    """The part of the role that times, which is all that a device behind a command can play."""

    def measure(
        self, problem: _Problem_contra, choices: Sequence[_Choice_contra], /
    ) -> list[Timing | Failure]:
        """Time each way of solving the problem."""


class Runner(Timer[Workload, Schedule], Protocol):
    """A simulator, or a stopwatch on real hardware."""

    is_noisy: bool = False
    """Whether a schedule's time differs from one measurement to the next."""

    @property
    def roofline(self) -> Roofline:
        """The peak rates of the machine that gives the times."""

    def measure(
        self, workload: Workload, schedules: Sequence[Schedule], *, interleaved: bool = False
    ) -> list[Timing | Failure]:
        """Time each schedule. Raises `IllegalScheduleError` for one that is not legal.

        A noisy runner also checks the results. With `interleaved`, it takes more samples, in
        rounds that run every schedule once, and a failure of one schedule fails them all.
        """

    def check(self, workload: Workload, schedule: Schedule) -> None:
        """Run a schedule on seeded operands. Raises `ProgramError` if numpy's result differs."""

    def usage(self, workload: Workload, schedule: Schedule) -> Usage:
        """Break a kernel's time down by unit, for profiles."""

    def note_rates(self, multiply_adds_per_us: float, bytes_per_us: float) -> None:
        """Learn of rates that a run has reached. Measured peaks that they beat were too low."""
        return

    def precompile(self, workloads: Iterable[Workload]) -> None:
        """Build together the default schedules that are about to be measured, if that is faster."""
        return


def cost_us(runner: Runner, workload: Workload, schedule: Schedule) -> float:
    """Return the time of a schedule that must work, or raise its failure."""
    [outcome] = runner.measure(workload, [schedule])
    if isinstance(outcome, Failure):
        raise outcome.as_error()
    return outcome.us


class Timed(Protocol):
    """A target, or anything that holds its times."""

    @property
    def timing(self) -> TimeSource:
        """Whether the times are simulated or measured."""

    @property
    def calibrated(self) -> bool:
        """Whether the times are measured, or fitted to whole models on the real chip."""


def timing_label(timed: Timed | Mapping[str, Any]) -> str:
    """Return the words that stand beside a time, such as "simulated, uncalibrated"."""
    timing, calibrated = (
        (timed["timing"], timed["calibrated"])
        if isinstance(timed, Mapping)
        else (timed.timing, timed.calibrated)
    )
    return str(timing) if calibrated else f"{timing}, uncalibrated"
