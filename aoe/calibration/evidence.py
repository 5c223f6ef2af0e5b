"""Sums up the errors on data that was left out of a fit, as the figures behind each range."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from math import exp, log
from typing import NamedTuple, TypeAlias

import numpy as np

from aoe.artifact.latency import work_of
from aoe.calibration.data_points import DataPoint
from aoe.calibration.errors import equal_weights, quantile
from aoe.calibration.fit import fitted_chips, simulated_times
from aoe.kernels.npu.chip import Chip, Errors, Evidence, WorkKind
from aoe.kernels.npu.evidence import UnlikeAnyError, kind_of_work

CONFIDENCE = 0.8
FEWEST_MODELS = 4
"""Of one kind. A new model is within the worst of four errors just four times in five."""

_MOST_FOLDS = 20


class Prediction(NamedTuple):
    """A measured time, beside that of a fit which never saw its model."""

    model: Hashable
    """Each model weighs the same, however many times it has."""
    kind: WorkKind | None
    simulated_us: float
    measured_us: float

    @property
    def error(self) -> float:
        return log(self.measured_us / self.simulated_us)


Pair: TypeAlias = tuple[Prediction, Prediction]
"""Two times of one model, whose ratio stands for a gain."""


def held_out_predictions(
    points: Sequence[DataPoint], chip: Chip, families: Sequence[str]
) -> list[Prediction]:
    """Predict each data point from a fit of `chip` to the other families."""
    folds = np.unique(families, return_inverse=True)[1] % _MOST_FOLDS
    masks = folds != np.unique(folds)[:, None]
    predictions = {}
    for mask, fitted in zip(masks, fitted_chips(points, chip, masks), strict=True):
        places = np.flatnonzero(~mask).tolist()
        times = simulated_times([points[at] for at in places], fitted)
        for at, time in zip(places, times, strict=True):
            try:
                kind = kind_of_work(fitted, work_of(points[at].plan, time), time.total_us)
            except UnlikeAnyError:
                kind = None
            row = points[at].measurement
            predictions[at] = Prediction(row.model, kind, time.total_us, row.us)
    return [predictions[at] for at in sorted(predictions)]


def neighbouring_batches(
    points: Sequence[DataPoint], predictions: Sequence[Prediction]
) -> list[Pair]:
    """Pair each time with that of the next batch.

    No published row checks a tuned plan. Another batch is the nearest thing: the same model, with
    other tiles and other tensors in L2.
    """
    series = defaultdict[Hashable, dict[int, Prediction]](dict)
    for point, prediction in zip(points, predictions, strict=True):
        row = point.measurement
        series[row.model, row.sample_shape, row.notes][row.batch] = prediction
    return [(each[a], each[b]) for each in series.values() for a, b in pairwise(sorted(each))]


def factor_of(predictions: Sequence[Prediction]) -> float:
    """Return the factor, either way, within which four in five of the measured times lie."""
    return _factor([each.model for each in predictions], [each.error for each in predictions])


def with_evidence(chip: Chip, predictions: Sequence[Prediction], pairs: Sequence[Pair]) -> Chip:
    """Return the chip with the errors of each kind of work that has enough models."""
    kinds = {}
    for kind in sorted({each.kind for each in predictions if each.kind}):
        own = [each for each in predictions if each.kind == kind]
        if (models := len({each.model for each in own})) >= FEWEST_MODELS:
            kinds[kind] = Errors(
                models=models,
                factor=round(factor_of(own), 3),
                gain_error=_gain_error([pair for pair in pairs if pair[0].kind == kind]),
                shortest_us=float(f"{min(each.simulated_us for each in own):.3g}"),
                longest_us=float(f"{max(each.simulated_us for each in own):.3g}"),
            )
    evidence = Evidence(figures=chip.fingerprint, kinds=kinds) if kinds else None
    return chip.model_copy(update={"evidence": evidence})


def with_own_evidence(fitted: Chip, points: Sequence[DataPoint], start: Chip) -> Chip:
    """Return a chip that was fitted from `start`, with its errors on each model when left out."""
    models = [point.measurement.model for point in points]
    if len(set(models)) < FEWEST_MODELS or not fitted.is_calibrated:
        return with_evidence(fitted, [], [])
    predictions = held_out_predictions(points, start, models)
    return with_evidence(fitted, predictions, neighbouring_batches(points, predictions))


def _gain_error(pairs: Sequence[Pair]) -> float | None:
    models = [one.model for one, _ in pairs]
    if len(set(models)) < FEWEST_MODELS:
        return None
    return round(_factor(models, [one.error - other.error for one, other in pairs]) - 1, 3)


def _factor(models: Sequence[Hashable], errors: Sequence[float]) -> float:
    return exp(quantile(np.abs(errors), equal_weights(models), CONFIDENCE))
