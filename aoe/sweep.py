"""What-if: one model, tuned on several chips, with changed figures, at several batches."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from aoe.compiled import CompiledModel
from aoe.compiled_file import Build
from aoe.errors import InputError, TuningError, option_error
from aoe.gears import at_batch
from aoe.importer import ModelFile
from aoe.job.tuning import Setting, tune_model
from aoe.kernels.errors import ChipError
from aoe.kernels.npu.chip import Chip, load_chip, with_figures
from aoe.options import TuningOption
from aoe.profiling.plots import COLOURS, Axis, Plot
from aoe.profiling.profile import profile_of

MOST_POINTS = 256


def chips_for(
    names: Sequence[str], changes: Mapping[str, Sequence[str]]
) -> list[tuple[Chip, dict[str, str]]]:
    combinations = [
        dict(zip(changes, values, strict=True)) for values in product(*changes.values())
    ]
    try:
        return [
            (with_figures(load_chip(name), each), each) for name in names for each in combinations
        ]
    except ChipError as error:
        raise option_error("soc_version", str(error)) from None


def sweep(
    file: ModelFile,
    options: TuningOption,
    chips: Sequence[tuple[Chip, dict[str, str]]],
    batches: Sequence[int | None],
) -> Iterator[dict[str, Any]]:
    """A changed chip is tuned in a bank of its own: its records would displace the real chip's."""
    at_each = {b: options if b is None else at_batch(options, file, b) for b in batches}
    with TemporaryDirectory(prefix="aoe-sweep-") as folder:
        for number, (chip, changes) in enumerate(chips):
            (path := Path(folder, f"{number}.toml")).write_text(_as_toml(chip))
            bank = Path(folder, str(number)) if changes else None
            for batch, own in at_each.items():
                point = {"soc_version": chip.name, **changes, "batch": batch}
                yield point | _figures(
                    file, own.model_copy(update={"soc_version": str(path)}), bank, Path(folder)
                )


def _figures(
    file: ModelFile, options: TuningOption, bank: Path | None, work: Path
) -> dict[str, Any]:
    builds: list[Build] = []
    try:
        report = tune_model(
            file, options, Setting(bank, work, on_plan=lambda _, build: builds.append(build))
        )
    except (InputError, TuningError) as error:
        if getattr(error, "field", "soc_version") != "soc_version":
            raise
        keys = ("timing", "latency_us", "dram_bytes", "memory_bytes", "bottleneck")
        return dict.fromkeys(keys) | {"error": str(error)}
    [build] = builds
    profile, by_bound = profile_of(build), defaultdict[str, float](float)
    for layer in profile.by_name():
        by_bound[layer.bound] += layer.us
    memory = CompiledModel(build).memory_use()
    return {
        "timing": report.timing,
        "latency_us": report.tuned_us,
        "dram_bytes": round(profile.whole.dram_bytes),
        "memory_bytes": memory.peak,
        "bottleneck": max(by_bound, key=by_bound.__getitem__, default="launch"),
        "error": memory.shortage(build.target),
    }


def sweep_plot(points: Sequence[Mapping[str, Any]], varied: Sequence[str]) -> str:
    """Latency over the last of `varied` that is a number; a line for each setting of the rest."""

    def is_number(name: str) -> bool:
        return all(str(point[name]).replace(".", "", 1).isdecimal() for point in points)

    across = next((name for name in reversed(varied) if is_number(name)), None)
    lines: dict[str, list[tuple[float, float]]] = {}
    for point in (point for point in points if point["latency_us"] is not None):
        label = " ".join(
            [point["soc_version"], *(f"{n}={point[n]}" for n in varied if n != across)]
        )
        lines.setdefault(label, []).append(
            (float(point[across]) if across else 1, point["latency_us"])
        )
    every = [pair for line in lines.values() for pair in line]
    plot = Plot(
        Axis.around(across or "", (x for x, _ in every)),
        Axis.around("simulated µs, tuned", (y for _, y in every)),
    )
    for number, (label, line) in enumerate(lines.items()):
        plot.line(sorted(line), colour := COLOURS[number % len(COLOURS)])
        for x, y in line:
            plot.dot(x, y, f"{label}: {y:,.1f} µs", colour)
    return plot.svg(list(lines))


def _as_toml(chip: Chip) -> str:
    def lines(prefix: str, values: Mapping[str, Any]) -> Iterator[str]:
        for key, value in values.items():
            if isinstance(value, dict):
                yield from lines(f"{key}.", value)
            else:
                yield f"{prefix}{key} = {json.dumps(value, ensure_ascii=False)}\n"

    return "".join(lines("", chip.model_dump()))
