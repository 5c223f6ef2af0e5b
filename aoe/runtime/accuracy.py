"""Measures how far a compiled model's outputs are from the right ones, end to end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from aoe.artifact.accuracy import Accuracy
from aoe.artifact.build import Build
from aoe.kernels.compare import StructureError, array_pairs, mismatches
from aoe.kernels.ir.elementwise import LARGEST_HALF
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import OPAQUE
from aoe.kernels.ir.quantized import rescales
from aoe.kernels.overflow import MASK_MAGNITUDE
from aoe.options import TuningOption

TOLERANCE: float = TuningOption.model_fields["tolerance"].default

UNRELATED = Accuracy(1.0, 0.0)
"""Stands for a NaN, an infinity, another shape or another integer, which no share describes."""

_SCALE_OF_ZEROS = 1e-5
"""An output of nothing but zeros has no magnitude, so its error is a share of this."""


def accuracy_of(actual: Any, expected: Any, *, is_rounded: bool = False) -> Accuracy:
    """Return the accuracy of one output, which may be a sequence.

    Integers must be equal, unless they are floats that were rounded, such as quantized ones.
    """
    try:
        pairs = array_pairs(actual, expected)
    except StructureError:
        return UNRELATED
    return worst_of(_array_accuracy(*pair, is_rounded=is_rounded) for pair in pairs)


def is_unrelated(accuracy: Accuracy) -> bool:
    return (accuracy.max_error, accuracy.cosine) == (UNRELATED.max_error, UNRELATED.cosine)


def worst_of(accuracies: Iterable[Accuracy], tolerance: float = TOLERANCE) -> Accuracy:
    """Return the largest error and the lowest cosine, judged by the tolerance."""
    accuracies = list(accuracies)
    error = max((each.max_error for each in accuracies if each.max_error is not None), default=None)
    cosine = min((each.cosine for each in accuracies if each.cosine is not None), default=None)
    is_related = not is_unrelated(Accuracy(error, cosine))
    return Accuracy(error, cosine, error is not None and error <= tolerance and is_related)


def is_rounded_output(gear: Build, output: str) -> bool:
    """Return whether an output is floats made integers, by `output_type` or by quantizing."""
    tensor = gear.plan.tensors[gear.plan.outputs[output]]
    if tensor.type.dtype == OPAQUE or output in gear.interface.output_dtypes:
        return output in gear.interface.output_dtypes
    steps = (step for kernel in gear.plan.kernels for step in kernel.workload.steps)
    return tensor.type.dtype in ("int8", "uint8") and any(rescales(s.primitive) for s in steps)


def describe_error(actual: Any, expected: Any, accuracy: Accuracy) -> str:
    """Say what is wrong with an output, in words that follow its name."""
    if not is_unrelated(accuracy):
        return f"is off by {accuracy.max_error or 0:.3%} of its largest value"
    if not isinstance(expected, np.ndarray):
        return "differs"
    if np.shape(actual) != expected.shape:
        return f"has the shape {list(np.shape(actual))}, and not {list(expected.shape)}"
    if expected.dtype.kind == "f":
        return "is NaN or infinite on one side only, or has lost all its digits"
    return f"differs in {np.count_nonzero(actual != expected)} of {expected.size} elements"


def _array_accuracy(actual: Array, expected: Array, *, is_rounded: bool) -> Accuracy:
    if not expected.size:
        return Accuracy()
    if is_rounded and expected.dtype.kind in "iu":
        # Rounding turns the least error into a whole step.
        expected = expected.astype(np.float64)
        actual = np.where(np.abs(actual - expected) <= 1, expected, actual)
    if expected.dtype.kind != "f":
        return UNRELATED if mismatches(actual, expected).any() else Accuracy(0.0, 1.0)
    actual, expected = _without_shared_masks(actual, expected)
    if not expected.size:
        return Accuracy()
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return UNRELATED
    largest = float(np.abs(expected).max()) or _SCALE_OF_ZEROS
    actual, expected = actual / largest, expected / largest
    error = float(np.abs(actual - expected).max())
    norms = float(np.linalg.norm(actual) * np.linalg.norm(expected))
    cosine = min(float(actual @ expected) / norms, 1.0) if norms else float(error <= TOLERANCE)
    return Accuracy(error, cosine)


def _without_shared_masks(actual: Array, expected: Array) -> tuple[Array, Array]:
    """Return both as float64 vectors, without the NaNs, infinities and masks that they share."""
    actual, expected = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    is_shared = (np.isnan(expected) & np.isnan(actual)) | (np.isinf(actual) & (actual == expected))
    # A mask, such as -3.4e38, stands for infinity, so any huge number of that sign will do.
    is_shared |= (expected <= -MASK_MAGNITUDE) & (actual < -LARGEST_HALF / 2)
    return actual[~is_shared], expected[~is_shared]
