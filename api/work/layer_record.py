"""What a compiled model and the bank know of one layer. It is read in a child process."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from pydantic import BaseModel, Field

from aoe.api.errors import NotFoundError
from aoe.api.settings import WorkerSettings
from aoe.api.store.state import store_of
from aoe.artifact.build import Build
from aoe.artifact.compiled_file import read_builds
from aoe.kernels.runner import TimeSource
from aoe.knowledge_bank.record import Record
from aoe.profiling.advice import advice_for
from aoe.profiling.knobs import meaning_of
from aoe.records.operators import as_bank_errors, find_records
from aoe.runtime.profile.layers import profile_of, retimed


class KernelRecord(BaseModel):
    key: str = Field(description="Its key in the bank.")
    workload: str
    count: int = Field(description="How many of the layer's kernels it stands for, such as pieces.")
    input_shapes: list[list[int]]
    output_shape: list[int]
    us: float
    default_schedule: dict[str, int]
    schedule: dict[str, int]
    meanings: dict[str, str] = Field(description="What each knob decides.")
    is_from_bank: bool
    found_by: str | None = Field(description="None unless the bank still holds this schedule.")


class LayerRecord(BaseModel):
    """One layer of a compiled model, in its largest gear."""

    timing: TimeSource
    calibrated: bool
    bound: str = Field(description="The unit that limits its time.")
    evidence: str
    remedy: str
    kernels: list[KernelRecord] = Field(description="There are none if it runs on the host.")


def layer_record(settings: WorkerSettings, compiled: Path, name: str, type: str) -> LayerRecord:
    build = retimed(read_builds(compiled)[-1])
    profile = profile_of(build)
    layer = next((each for each in profile.by_name if (each.name, each.type) == (name, type)), None)
    if layer is None:
        raise NotFoundError(
            f"The compiled model runs no {type[:80]} layer {name[:200]!r}. Tuning may have "
            "removed it; the job's result lists the layers."
        )
    counts = Counter(k.workload.key for k in build.plan.kernels if (k.name, k.type) == (name, type))
    workloads = build.workloads
    with as_bank_errors():
        keys = {workloads[key].key for key in counts}
        banked = find_records(store_of(settings).bank, build.target, keys)
    return LayerRecord(
        timing=profile.timing,
        calibrated=profile.calibrated,
        bound=layer.bound,
        **advice_for(layer, profile)._asdict(),
        kernels=[_kernel_record(build, key, count, banked) for key, count in counts.items()],
    )


def _kernel_record(build: Build, key: str, count: int, banked: dict[str, Record]) -> KernelRecord:
    # With open shapes, the bank knows the open workload, and the sizes shown are the largest.
    running, fixed = build.workloads[key], build.plan.distinct_kernels[key].workload
    choice, record = build.choices[key], banked.get(running.key)
    is_same = record is not None and record.schedule.get("knobs") == dict(choice.schedule)
    default = build.target.space(running).default()
    return KernelRecord(
        key=running.key,
        workload=fixed.describe(),
        count=count,
        input_shapes=[list(operand.shape) for operand in fixed.inputs],
        output_shape=list(fixed.output.shape),
        us=choice.us,
        default_schedule=dict(default),
        schedule=dict(choice.schedule),
        meanings={knob: meaning_of(knob, running) for knob in {**default, **choice.schedule}},
        is_from_bank=choice.miss is None,
        found_by=record.found_by if record and is_same else None,
    )
