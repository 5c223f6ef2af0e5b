"""Robust regression of a few positive constants to times, with errors counted as ratios."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from aoe.kernels.ir.formats import Array

Predict: TypeAlias = Callable[[Mapping[str, Array]], Array]
"""Maps a column of trial values for each constant to times, indexed by [row, trial]."""

_ITERATIONS = 6
_DIFFERENCE_STEP = 0.05
_MAX_STEP = 0.5
_CAUCHY_SCALE = 0.2
"""The scale of Cauchy's loss that suits published times of whole models."""
_REGULARIZATION = 0.15
"""Moving a constant by half its range costs as much as this error in one model."""


class Parameter(NamedTuple):
    """A constant to fit: its initial value, which is also its prior, and its bounds."""

    start: float
    low: float
    high: float


def regress(
    predict: Predict,
    parameters: Mapping[str, Parameter],
    times: Array,
    weights: Array,
    noise: float = _CAUCHY_SCALE,
) -> list[dict[str, float]]:
    """Fit the parameters once for each row of `weights`, by Gauss-Newton steps on logarithms.

    All the fits and all their Jacobians come from one call of `predict` for each step. A row that
    is off by `noise` has half its weight.
    """
    start, low, high = np.log(list(parameters.values())).T
    penalty = (2 * _REGULARIZATION / (high - low)) ** 2
    count, points = len(start), np.tile(start, (len(weights), 1))
    offsets = _DIFFERENCE_STEP * np.vstack([np.zeros(count), np.eye(count), -np.eye(count)])
    # A narrow loss has many local minima, so it is approached from the usual one.
    scales = [_CAUCHY_SCALE] * _ITERATIONS
    if noise != _CAUCHY_SCALE:
        scales += np.geomspace(_CAUCHY_SCALE, noise, _ITERATIONS).tolist()
    for scale in scales:
        trials = np.exp(points[:, None] + offsets).reshape(-1, count)
        predicted = predict(dict(zip(parameters, trials.T.copy(), strict=True)))
        errors = np.log(predicted / times[:, None]).reshape(len(times), len(points), -1)
        for point, weight, error in zip(points, weights, errors.swapaxes(0, 1), strict=True):
            jacobian = (error[:, 1 : count + 1] - error[:, count + 1 :]) / (2 * _DIFFERENCE_STEP)
            bounds = np.clip([low - point, high - point], -_MAX_STEP, _MAX_STEP)
            to_prior, pull = start - point, penalty * (scale / _CAUCHY_SCALE) ** 2
            point += _step(error[:, 0], jacobian, weight, pull, to_prior, bounds, scale)
    return [
        {name: float(f"{value:.3g}") for name, value in zip(parameters, np.exp(point), strict=True)}
        for point in points
    ]


def _step(
    errors: Array,
    jacobian: Array,
    weights: Array,
    penalty: Array,
    to_prior: Array,
    bounds: Array,
    scale: float,
) -> Array:
    """Return the best step within bounds for the linearised errors, by coordinate descent."""
    step = np.zeros(len(to_prior))
    for _ in range(100):
        robust_weights = weights / (1 + ((errors + jacobian @ step) / scale) ** 2)
        for i, slope in enumerate(jacobian.T):
            weighted = robust_weights * slope
            gradient = weighted @ (errors + jacobian @ step) + penalty[i] * (step[i] - to_prior[i])
            curvature = robust_weights @ slope**2 + penalty[i]
            step[i] = np.clip(step[i] - gradient / curvature, *bounds[:, i])
    return step
