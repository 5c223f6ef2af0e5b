"""How close a compiled model came to its source on real inputs, and what was kept to get there."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Accuracy:
    """The worst figures of any output. They are None if no output holds a number to compare."""

    max_error: float | None = None
    """The largest difference, as a share of the output's largest magnitude."""
    cosine: float | None = None
    passed: bool = False
    """Whether `max_error` is within the tolerance."""


@dataclass(frozen=True, slots=True)
class PrecisionReport:
    """What checking a model on `sample_input` took, and the precisions that it chose."""

    tolerance: float
    samples: int
    runs: int
    """The inferences that the target ran, for the search and the last check together."""
    kept: list[str] | None = None
    """The nodes added to `keep_dtype`, or None if the target has no precisions to choose."""
    slowdown: float = 0.0
    """The share by which they lengthen the simulated time of the untuned model."""
    unchecked_gears: list[str] = field(default_factory=list)
    """The gears that no sample fits."""
    keep_dtype: str | None = None
    """The file that lists them and the user's own entries, if one was written."""
