"""The fit of a chip's constants to the times of whole models, or of single operators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aoe.artifact.latency import PlanTime
from aoe.calibration.data_points import DataPoint
from aoe.calibration.errors import equal_weights, quantile, relative_errors
from aoe.calibration.regression import Parameter, regress
from aoe.kernels.ir.counting import Quantity
from aoe.kernels.ir.formats import Array
from aoe.kernels.npu.chip import Calibration, Chip
from aoe.kernels.npu.constants import CONSTANTS, constants_of, with_constants
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.space import TiledSpace
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.npu.tiling import Tiling
from aoe.kernels.runner import cost_us
from aoe.knowledge_bank.empty import EmptyBank
from aoe.records.operators import CostTable


def simulated_times(points: Sequence[DataPoint], chip: Chip) -> list[PlanTime]:
    """Return the latency that an untuned compile reports for each data point."""
    costs, times = CostTable(EmptyBank(), target := NpuTarget(chip)), []
    for point in points:
        choices = costs.choices(kernel.workload for kernel in point.plan.kernels)
        kernel_us = {key: choice.cost_us for key, choice in choices.items()}
        times.append(point.time(target, kernel_us))
    return times


def simulated_us(points: Sequence[DataPoint], chip: Chip) -> Array:
    return np.array([time.total_us for time in simulated_times(points, chip)])


def measured_us(points: Sequence[DataPoint]) -> Array:
    return np.array([point.measurement.us for point in points])


def weights_of(points: Sequence[DataPoint]) -> Array:
    """Return each data point's weight in a fit, such that every model counts the same."""
    return equal_weights([point.measurement.model for point in points])


def constants_to_fit(points: Sequence[DataPoint], chip: Chip) -> dict[str, float]:
    """Return the chip's constants on which the data points have a bearing."""
    has_calls = any(point.is_inference for point in points)
    return {n: v for n, v in constants_of(chip).items() if has_calls or n != "inference_us"}


def fitted_chips(points: Sequence[DataPoint], chip: Chip, selections: Array) -> list[Chip]:
    """Fit the chip once for each row of `selections`, a mask over the data points.

    The fits share their estimates, so many cost little more than one.
    """
    parameters = {
        name: Parameter(value, CONSTANTS[name].low, CONSTANTS[name].high)
        for name, value in constants_to_fit(points, chip).items()
    }
    weights = weights_of(points) * selections
    fits = regress(Estimates(points, chip), parameters, measured_us(points), weights)
    return [with_constants(chip, values) for values in fits]


def calibrate(points: Sequence[DataPoint], chip: Chip) -> tuple[Chip, Array]:
    """Fit the chip to all the data points, and return it with its simulated times for them."""
    [fitted] = fitted_chips(points, chip, np.ones((1, len(points))))
    times = simulated_us(points, fitted)
    errors = relative_errors(times, measured_us(points))
    calibration = Calibration(
        rows=len(points),
        models=len({point.measurement.model for point in points}),
        median_error=round(quantile(errors, weights_of(points), 0.5), 3),
        figures=fitted.fingerprint,
        before=constants_to_fit(points, chip),
    )
    return fitted.model_copy(update={"calibration": calibration}), times


class Estimates:
    """The data points' times as a closed-form function of the constants.

    Tilings stay as they are on the chip that the fit starts from.
    """

    def __init__(self, points: Sequence[DataPoint], chip: Chip) -> None:
        self._chip, target = chip, NpuTarget(chip)
        plans = [point.plan for point in points]
        workloads = {k: kernel.workload for p in plans for k, kernel in p.distinct_kernels.items()}
        spaces = {key: target.space(workload) for key, workload in workloads.items()}
        self._tiled: dict[str, tuple[TiledSpace[Any], Tiling]] = {
            key: (space, space.legalize(space.default()))
            for key, space in spaces.items()
            if isinstance(space, TiledSpace)
        }
        self._counts = [Counter(kernel.workload.key for kernel in plan.kernels) for plan in plans]
        # Host steps and hand-written kernels have no closed form, and keep their times.
        fixed = {
            key: 0.0
            if key in self._tiled
            else cost_us(target.runner, workloads[key], space.default())
            for key, space in spaces.items()
        }
        self._calls = [int(point.is_inference) for point in points]
        self._rest = [
            point.time(target, fixed).total_us - calls * target.hardware.inference_us
            for point, calls in zip(points, self._calls, strict=True)
        ]

    def __call__(self, values: Mapping[str, Quantity]) -> Array:
        costs = Costs(with_constants(self._chip, values))
        each = {k: space.estimate_with(costs, tiling) for k, (space, tiling) in self._tiled.items()}
        return np.array(
            [
                calls * costs.overheads.inference_us
                + rest
                + sum(count * each.get(key, 0) for key, count in counts.items())
                for calls, rest, counts in zip(self._calls, self._rest, self._counts, strict=True)
            ]
        )
