"""What a tune of a profiler's table found, beside what the real chip measured."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ProfiledOperator:
    """One operator at one set of shapes. Its times are for one run, but for the totals."""

    name: str
    type: str
    line: int
    """The line of its first run in the table."""
    input_shapes: str
    input_types: str
    count: int
    measured_us: float
    """The mean of its runs."""
    total_us: float
    default_us: float | None = None
    """Simulated, as `tuned_us` and `bound_us` are. They are None unless it was rebuilt."""
    tuned_us: float | None = None
    bound_us: float | None = None
    total_saving_us: float = 0.0
    """What its runs may save in all: the simulated gain, but only down to the tuned time."""
    reason: str = ""
    """Why it was not rebuilt."""
    tuned_us_range: list[float] | None = None
    gain_error: float | None = None
    """Like `tuned_us_range`, it is as in a `TuningReport`, and None without evidence."""


@dataclass(frozen=True, slots=True)
class ProfileReport:
    """The times of a whole table, as sums of its rows. Rows of different streams may overlap."""

    measured_us: float
    communication_us: float
    rebuilt_us: float
    """The measured time of the operators that were rebuilt."""
    saving_us: float
    """What tuning those may save."""
    above_bound_us: float
    """Their measured time above their rooflines, which is the most that any tuning could save."""
    cube_cores: int | None
    """Like `clock_mhz`, it is what the rows show of the chip."""
    clock_mhz: int | None
    distinct_operators: int
    operators: list[ProfiledOperator]
    """The costliest first: all that were rebuilt, and the costliest of the others."""
    saving_beyond_error_us: float = 0.0
    """The part of `saving_us` from gains that are known to be beyond our error."""
