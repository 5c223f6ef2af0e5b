"""What a tuning job found. Times are microseconds for one inference of the whole batch."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from aoe.artifact.accuracy import Accuracy, PrecisionReport
from aoe.artifact.groups import GroupReport
from aoe.job.profile_report import ProfileReport
from aoe.kernels.runner import TimeSource

Source = Literal["searched", "bank", "default"]


@dataclass(frozen=True, slots=True)
class OperatorReport:
    """The times of all one node's kernels. A conversion in only one plan takes 0 in the other."""

    name: str
    type: str
    default_us: float
    tuned_us: float
    source: Source
    is_on_host: bool = False

    @property
    def source_label(self) -> str:
        """The source as tables show it. A region on the host has no schedule."""
        return "none (host)" if self.is_on_host else self.source


@dataclass(frozen=True, slots=True)
class MeasuredMatmul:
    """A matmul's times on a real device. They are equal if no candidate beat CANN's own tiling."""

    name: str
    matmul: str
    untuned_us: float
    us: float
    timing: TimeSource = "measured"


@dataclass(frozen=True, slots=True)
class TaskCounts:
    """A job's numbers of tasks. A task is a distinct workload, or a search over the whole graph."""

    total: int
    run: int
    reused: int


@dataclass(frozen=True, slots=True)
class GearReport:
    """The times of one gear."""

    gear: str
    default_us: float
    tuned_us: float
    bound_us: float
    tuned_us_range: list[float] | None = None


@dataclass(frozen=True, slots=True)
class TuningReport:
    """The result of tuning one model.

    With gears, the times, operators and groups are the largest's, and the tasks all gears'.
    """

    model: str
    target: str
    timing: TimeSource
    default_us: float
    tuned_us: float
    bound_us: float
    """The roofline, which no plan can beat."""
    evaluations: int
    tasks: TaskCounts
    operators: list[OperatorReport]
    groups: list[GroupReport]
    left: list[str]
    """The tasks that the time budget left unfinished."""
    gears: list[GearReport] = field(default_factory=list)
    output: str | None = None
    """The compiled model, if one was written."""
    calibrated: bool = False
    """Whether the times are measured or fitted to the real chip. Older stored reports lack it."""
    failed_candidates: int = 0
    """The number of candidates on `cpu` or a device that crashed, hung or were wrong."""
    host_us: float = 0
    """The part of both `default_us` and `tuned_us` that the host's regions take."""
    is_slower_branch: bool = False
    """Whether the model has an `If` on a run-time value, which counts as its slower branch."""
    is_sampled_branch: bool = False
    """Whether the times leave out a branch that no sample takes."""
    accuracy: Accuracy | None = None
    """The tuned model's error on `sample_input`, if that was given."""
    precision: PrecisionReport | None = None
    """The nodes that were kept in float32 for it, and the runs that it took."""
    measured: list[MeasuredMatmul] = field(default_factory=list)
    """What a `runner` measured. The other times do not include it."""
    profile: ProfileReport | None = None
    """What the chip measured, if the tune started from a profile."""
    default_us_range: list[float] | None = None
    tuned_us_range: list[float] | None = None
    """The lowest and highest time of a real chip, four times in five. None without evidence."""
    no_range_reason: str | None = None
    """Why a simulated `tuned_us` has no range."""
    gain_error: float | None = None
    """Our error in a simulated gain: one of up to 1 plus this may be none on a real chip."""
    timed_shapes: dict[str, list[int]] = field(default_factory=dict)
    """The shape that the times are for, of each input that has open sizes."""
    whole_us: float | None = None
    """On `cpu`, a real run of the whole tuned model. `tuned_us` is a sum of its parts."""
    onnxruntime_us: float | None = None
    """The same model in ONNX Runtime, measured in turn with `whole_us`."""
    no_onnxruntime_reason: str | None = None
    """Why a tune on `cpu` has no `onnxruntime_us`."""
    faster_on_host: list[str] = field(default_factory=list)
    """The operator types that go to the host because it runs them faster, or "*" for all."""
    is_noisy: bool = False
    """Whether other programs kept the cores busy, so that measured times are too long."""

    def to_json(self) -> dict[str, Any]:
        """Return one entry of `models` in the output of `aoe tune --json`."""
        return asdict(self)


def report_from_json(document: dict[str, Any]) -> TuningReport:
    from pydantic import TypeAdapter

    return TypeAdapter(TuningReport).validate_python(document)
