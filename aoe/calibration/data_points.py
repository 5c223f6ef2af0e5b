"""The data points of a fit: each measurement, with the untuned plan that reproduces it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import fsum
from pathlib import Path

from aoe.artifact.latency import PlanTime, plan_latency
from aoe.artifact.recipe import Recipe
from aoe.calibration.measurements import Measurement
from aoe.compiler.bind_options import interface_of
from aoe.compiler.pipeline import variants_of
from aoe.errors import InputError
from aoe.frontend.aipp.settings import Aipp
from aoe.frontend.gears import Gear
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import ModelInput, model_inputs
from aoe.frontend.sources import read_source
from aoe.kernels.ir.formats import Shape, is_float
from aoe.kernels.ir.plan import Plan
from aoe.kernels.target import Target
from aoe.options import TuningOption

_NORMALISING = Aipp.model_validate(
    {"input_format": "RGB888_U8"}
    | {f"mean_chn_{channel}": 120 - channel for channel in range(3)}
    | {f"var_reci_chn_{channel}": 1 / (58 - channel) for channel in range(3)}
)
"""The usual AIPP configuration. Its time does not depend on the numbers."""


@dataclass(frozen=True, slots=True)
class DataPoint:
    """A measurement, and the untuned plan of its model at its shapes and options."""

    measurement: Measurement
    plan: Plan
    is_inference: bool = True
    """Whether its time includes the host's call. That of a profiled operator does not."""

    def time(self, target: Target, kernel_us: Mapping[str, float]) -> PlanTime:
        """Return what was measured as we simulate it, given each workload's time by its key."""
        time = plan_latency(self.plan, target, kernel_us)
        return time if self.is_inference else replace(time, total_us=fsum(s.us for s in time.steps))


def reason_to_skip(row: Measurement, chip: str, folder: Path) -> str | None:
    """Return why a row cannot be used in a fit, or None. No reason depends on the row's time."""
    if not row.is_of(chip):
        return "of another chip"
    if not os.path.isfile(_file_of(row.model, folder)):
        return "with no graph"
    if row.precision not in ("fp16", "float16"):
        return "not in fp16"
    return "tuned" if row.is_tuned else None


def load_data_points(rows: Iterable[Measurement], folder: Path, target: Target) -> list[DataPoint]:
    """Build the plan of each row, from its model's file in `folder`."""
    read = lru_cache(1)(lambda name: read_source(_file_of(name, folder), TuningOption()))
    points = []
    for row in rows:
        try:
            points.append(DataPoint(row, _plan_of(row, read(row.model), target)))
        except InputError as error:
            raise InputError(f"Line {row.line} of the measurements: {error}") from None
    return points


def _file_of(model: str, folder: Path) -> Path:
    return folder / (model if model.lower().endswith(".onnx") else f"{model}.onnx")


def _plan_of(row: Measurement, file: ModelFile, target: Target) -> Plan:
    inputs = model_inputs(file.proto.graph)
    recipe = Recipe(
        aipp=(_NORMALISING,) if "aipp" in row.notes else (),
        small_channel="small_channel" in row.notes,
        half_inputs=_float_inputs(inputs) if "fp16 input" in row.notes else (),
    )
    gear = Gear(
        None, {each.name: _shape_of(each, row, is_first=each is inputs[0]) for each in inputs}
    )
    return variants_of(file, recipe, interface_of(file, recipe, gear), target).plain.plan


def _float_inputs(inputs: Sequence[ModelInput]) -> tuple[str, ...]:
    return tuple(each.name for each in inputs if each.is_tensor and is_float(each.dtype))


def _shape_of(each: ModelInput, row: Measurement, *, is_first: bool) -> Shape:
    """Return an input's shape. A row gives all of the first's, and the open sizes of the others."""
    given, axes = (row.batch, *row.sample_shape), each.dimensions
    if axes is None or (is_first and row.sample_shape):
        return given
    if any(isinstance(size, str) for size in axes[1:]) and len(axes) != len(given):
        raise InputError(
            f"Input '{each.name}' has an open size. Give its {len(axes) - 1} size(s) after the "
            "batch in a column input_shape."
        )
    return tuple(
        given[axis] if isinstance(size, str) or (is_first and axis == 0) else size
        for axis, size in enumerate(axes)
    )
