"""Tunes one model on several chips, with changed hardware figures, at several batch sizes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomlkit

from aoe.artifact.build import Build
from aoe.errors import InputError, TuningError, option_error
from aoe.frontend.gears import at_batch
from aoe.frontend.importer import ModelFile
from aoe.job.tuning import JobContext, tune_model
from aoe.kernels.errors import ChipError
from aoe.kernels.npu.chip import Chip, Link, load_chip, with_figures
from aoe.kernels.runner import TimeSource
from aoe.options import TuningOption, target_of
from aoe.runtime.model import CompiledModel
from aoe.runtime.profile.layers import profile_of

MAX_POINTS = 256


@dataclass(frozen=True, slots=True)
class Design:
    """One chip of a sweep."""

    label: str
    chip: Chip
    changes: dict[str, float]
    """The figures in which it differs from the chip that it is named after."""


@dataclass(frozen=True, slots=True)
class Point:
    """The result for one design and batch size: either an error, or all the figures."""

    settings: dict[str, Any]
    timing: TimeSource
    calibrated: bool
    latency_us: float | None = None
    dram_bytes: int | None = None
    memory_bytes: int | None = None
    bottleneck: str | None = None
    error: str | None = None
    host_us: float | None = None
    """The part of `latency_us` that the host's regions take."""
    latency_us_range: list[float] | None = None

    def to_json(self) -> dict[str, Any]:
        figures = asdict(self)
        return {**figures.pop("settings"), **figures}

    def to_row(self) -> dict[str, Any]:
        """Return a row of the CSV file, in which each end of the range has a column."""
        row = self.to_json()
        row["latency_us_low"], row["latency_us_high"] = row.pop("latency_us_range") or (None, None)
        return row


def designs_for(names: Sequence[str], changes: Mapping[str, Sequence[str]]) -> list[Design]:
    """Return a design for each chip with each combination of the changed figures."""
    if idle := [key for key in changes if key in Link.model_fields]:
        raise InputError(
            f"{idle[0]} describes the host's link, which a sweep does not time. Set it in a chip "
            "file, for `aoe perf`. DRAM's rate is dram_gb_per_s."
        )
    combinations = [dict(zip(changes, each, strict=True)) for each in product(*changes.values())]
    try:
        chips = {name: load_chip(name) for name in names}
        # An edited or a fitted copy of a preset keeps its name, so its path must tell them apart.
        uses = Counter(chip.name for chip in chips.values())
        return [
            Design(
                name if uses[chip.name] > 1 else chip.name,
                with_figures(chip, texts),
                {key: json.loads(text.lower()) for key, text in texts.items()},
            )
            for name, chip in chips.items()
            for texts in combinations
        ]
    except ChipError as error:
        raise option_error("soc_version", str(error)) from None


def sweep(
    file: ModelFile, options: TuningOption, designs: Sequence[Design], batches: Sequence[int]
) -> Iterator[Point]:
    """Tune each design at each batch size, or at the options' shapes if there are no batches."""
    shaped = [({"batch": batch}, at_batch(options, file, batch)) for batch in batches]
    with TemporaryDirectory(prefix="aoe-sweep-") as folder:
        for number, design in enumerate(designs):
            # A job and its workers know a chip by its file.
            path = Path(folder, f"{number}.toml")
            path.write_text(tomlkit.dumps(design.chip.model_dump(exclude_none=True)), "utf-8")
            # In the user's bank, a changed chip's records would displace the real chip's.
            bank = Path(folder, str(number)) if design.changes else None
            for batch, own in shaped or [({}, options)]:
                settings = {"soc_version": design.label, **design.changes, **batch}
                on_chip = own.model_copy(update={"soc_version": str(path)})
                yield _point(settings, file, on_chip, bank, Path(folder))


def _point(
    settings: dict[str, Any], file: ModelFile, options: TuningOption, bank: Path | None, work: Path
) -> Point:
    target, builds = target_of(options), list[Build]()
    head = settings, target.timing, target.calibrated
    try:
        tune_model(file, options, JobContext(bank, work, on_plan=lambda _, b: builds.append(b)))
    except (InputError, TuningError) as error:
        # A chip that is too small is a result. A faulty model or option ends the sweep.
        if getattr(error, "field", "soc_version") != "soc_version":
            raise
        return Point(*head, error=str(error))
    [build] = builds
    memory = CompiledModel(build).memory_use()
    if shortage := memory.shortage(target):
        return Point(*head, error=shortage)
    profile = profile_of(build)
    whole = profile.whole
    moved = round(whole.dram_bytes)
    return Point(
        *head,
        profile.total_us,
        moved,
        memory.peak,
        whole.bound,
        host_us=profile.host_us,
        latency_us_range=profile.margins.around(profile.total_us),
    )
