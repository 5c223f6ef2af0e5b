"""Where one inference spends its time and its memory, and what bounds each layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from math import fsum

from aoe.compiled import time_of
from aoe.compiled_file import Build
from aoe.kernels.plan import CONVERSION, HostStep, Kernel
from aoe.kernels.target import Timing, Usage
from aoe.memory import lifetimes

_DOMINANT = 0.5
_LOADS = ("load", "vector load", "store", "fixpipe")
_ADVICE = {
    "host": "It has no lowering. Export it as other operators, or end the model before it.",
    "launch": "It is too small to repay its start. Use a larger batch.",
    "DRAM": "Its operands come from DRAM. Tune with job_type 1 to keep tensors in L2; if they are "
    "weights, use a larger batch.",
    "transfer": "It waits for tiles from L2. Tune with Fop_format, or pad its channels to 16.",
    "unfold": "Cutting its input into fractals outlasts the products. Tune with Fop_format; "
    "strides and few channels cause this.",
    "cube": "The cube is busy, so only less work will help: fewer or fuller blocks of 16 channels.",
    "vector": "The vector unit is busy. Try float16 for it, or op_precision_mode high_performance.",
    "scalar": "Its tiles are so small that issuing them is the limit. Tune it.",
    "waiting": "No pipe is busy for half its time: they wait for one another. Tune it.",
}
_OF_A_CONVERSION = "It only changes a format. Tune with Fop_format, or use input_fp16_nodes."


@dataclass(frozen=True, slots=True)
class Layer:
    """All the steps of one node, or of one type."""

    name: str
    type: str
    us: float
    steps: int
    multiply_adds: int
    dram_bytes: float
    busy_us: dict[str, float]

    @property
    def bound(self) -> str:
        return bound_of(self.busy_us, self.us)

    @property
    def advice(self) -> str:
        return _OF_A_CONVERSION if self.type == CONVERSION else _ADVICE[self.bound]


@dataclass(frozen=True, slots=True)
class Profile:
    target: str
    timing: Timing
    total_us: float
    steps: list[Layer]
    """In running order."""
    live_bytes: list[int]
    """The tensors that are in use during each step."""
    peak_multiply_adds_per_us: float
    peak_bytes_per_us: float

    @property
    def whole(self) -> Layer:
        return _sum_of(self.steps, "", "")

    def by_name(self) -> list[Layer]:
        """In the order in which each first runs."""
        groups = _grouped(((step.name, step.type), step) for step in self.steps)
        return [_sum_of(steps, *key) for key, steps in groups.items()]

    def by_type(self) -> list[Layer]:
        """The costliest first."""
        groups = _grouped(((step.type, step.type), step) for step in self.steps)
        return sorted((_sum_of(steps, *key) for key, steps in groups.items()), key=lambda x: -x.us)


def profile_of(build: Build) -> Profile:
    plan, target, time = build.plan, build.target, time_of(build)
    usages = {
        key: target.usage(kernel.workload, build.choices[key].schedule)
        for key, kernel in plan.distinct_kernels.items()
    }
    timed = [
        (at, step) for at, step in enumerate(plan.steps) if isinstance(step, Kernel | HostStep)
    ]
    steps = []
    for (_, step), each in zip(timed, time.steps, strict=True):
        usage = usages[each.workload_key] if each.workload_key else Usage({"host": each.us}, 0)
        work = step.workload.multiply_adds if isinstance(step, Kernel) else 0
        steps.append(Layer(each.name, each.type, each.us, 1, work, usage.dram_bytes, usage.busy_us))
    changes = [0] * (len(plan.steps) + 2)
    for buffer, (first, last) in lifetimes(plan).items():
        changes[first] += plan.tensors[buffer].nbytes
        changes[last + 1] -= plan.tensors[buffer].nbytes
    live = list(accumulate(changes))
    peaks = 1 / target.bound(1, 0), 1 / target.bound(0, 1)
    return Profile(
        target.name, target.timing, time.total_us, steps, [live[at] for at, _ in timed], *peaks
    )


def bound_of(busy_us: dict[str, float], us: float) -> str:
    """The unit that is busy longest, if that is for at least half the time."""
    unit = max(busy_us, key=busy_us.__getitem__, default="waiting")
    if busy_us.get(unit, 0) < _DOMINANT * us:
        return "waiting"
    if unit not in _LOADS:
        return unit
    # A copy's time includes its wait for DRAM.
    return "DRAM" if busy_us["DRAM"] > _DOMINANT * busy_us[unit] else "transfer"


def _grouped(pairs: Iterable[tuple[tuple[str, str], Layer]]) -> dict[tuple[str, str], list[Layer]]:
    groups = defaultdict(list)
    for key, step in pairs:
        groups[key].append(step)
    return groups


def _sum_of(steps: list[Layer], name: str, type: str) -> Layer:
    busy: dict[str, float] = defaultdict(float)
    for step in steps:
        for unit, us in step.busy_us.items():
            busy[unit] += us
    work, traffic = sum(s.multiply_adds for s in steps), fsum(s.dram_bytes for s in steps)
    return Layer(name, type, fsum(step.us for step in steps), len(steps), work, traffic, dict(busy))
