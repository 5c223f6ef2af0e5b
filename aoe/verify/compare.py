"""Judges whether a tensor that was computed in 16 bits agrees with its reference."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aoe.kernels.compare import StructureError, array_pairs, mismatches
from aoe.kernels.ir.elementwise import LARGEST_HALF
from aoe.kernels.ir.formats import Array, kind_of
from aoe.kernels.overflow import MASK_MAGNITUDE

MIN_COSINE = 0.999
MAX_SCALE_ERROR = 0.02

FLOAT16_FLOOR = 1e-5
"""Below this, float16 has too few bits for a relative error to mean anything."""
_FLAT = 0.01
"""A tensor that varies by less than this share of its magnitude is taken for a constant."""
_FLAT_IN_BFLOAT16 = 8 * _FLAT
"""It has three bits fewer."""


@dataclass(frozen=True, slots=True)
class Agreement:
    """How closely a tensor matches its reference. `fault` says why, if it does not pass."""

    cosine: float | None = None
    """The mean-centred cosine, or None for a constant reference or nothing to compare."""
    scale_error: float | None = None
    """The relative error in spread or in mean, to both of which a cosine is blind."""
    fault: str | None = None
    steps: int | None = None
    """The largest difference in quantization steps, if the tensor is quantized."""


def compare(actual: Any, expected: Any, *, in_bfloat16: bool = False) -> Agreement:
    """Return a tensor's agreement with its reference, or the worst of a sequence's tensors."""
    try:
        pairs = array_pairs(actual, expected)
    except StructureError as error:
        return Agreement(fault=str(error))
    return min(
        (_compare_arrays(*pair, in_bfloat16) for pair in pairs), key=rank, default=Agreement()
    )


def compare_steps(actual: Array, expected: Array) -> Agreement:
    """Compare quantized tensors, allowing one step, since any error can flip a rounding."""
    if actual.shape != expected.shape:
        return compare(actual, expected)
    steps = np.abs(actual.astype(np.int64) - expected)
    agreement = compare(np.where(steps <= 1, expected, actual), expected)
    return replace(agreement, steps=int(steps.max(initial=0)))


def rank(agreement: Agreement) -> tuple[bool, float, int]:
    """Return a key that sorts agreements with the worst first."""
    cosine = 1.0 if agreement.cosine is None else agreement.cosine
    return agreement.fault is None, cosine, -(agreement.steps or 0)


def _compare_arrays(actual: Array, expected: Array, in_bfloat16: bool) -> Agreement:
    if kind_of(expected.dtype) not in "biuf":
        return Agreement(fault="its values differ" if mismatches(actual, expected).any() else None)
    if in_bfloat16:
        numbers = comparable_numbers(actual, expected, MASK_MAGNITUDE)
        return _compare_numbers(*numbers, _FLAT_IN_BFLOAT16, np.inf)
    return _compare_numbers(*comparable_numbers(actual, expected), _FLAT, LARGEST_HALF)


def comparable_numbers(
    actual: Array, expected: Array, least_mask: float = LARGEST_HALF
) -> tuple[Array, Array]:
    """Return both as float64 vectors, without the masks and the NaNs that they share."""
    actual, expected = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    # Masks stand for infinity with numbers such as -3.4e38; any huge one of that sign will do.
    is_sentinel = (expected < -least_mask) | (expected >= MASK_MAGNITUDE)
    is_huge = np.abs(actual) > least_mask / 2
    is_matched = is_sentinel & is_huge & (np.sign(actual) == np.sign(expected))
    is_matched |= np.isnan(expected) & np.isnan(actual)
    return (actual[~is_matched], expected[~is_matched]) if is_matched.any() else (actual, expected)


def _compare_numbers(actual: Array, expected: Array, flat: float, limit: float) -> Agreement:
    if count := np.count_nonzero(~(np.isfinite(actual) & np.isfinite(expected))):
        overflows = np.any(np.abs(expected) > limit)
        hint = "; the model's values pass float16's limit of 65504" if overflows else ""
        return Agreement(fault=f"{count} value(s) are NaN or infinite on one side only{hint}")
    return _compare_finite(actual, expected, flat) if expected.size else Agreement()


def _compare_finite(actual: Array, expected: Array, flat: float) -> Agreement:
    size = max(_rms(expected), FLOAT16_FLOOR)
    a, e = actual - actual.mean(), expected - expected.mean()
    if _rms(e) < flat * size:
        cosine, error = None, _rms(actual - expected) / size
    else:
        cosine = float(a @ e) / a.size / (_rms(a) * _rms(e)) if a.any() else 0.0
        error = max(abs(_rms(a) / _rms(e) - 1), abs(float(actual.mean() - expected.mean())) / size)

    fault = None
    if cosine is not None and not cosine >= MIN_COSINE:
        fault = f"its cosine is {cosine:.5f}, below {MIN_COSINE}"
    elif not error <= MAX_SCALE_ERROR:
        fault = f"its scale is off by {error:.1%}, more than {MAX_SCALE_ERROR:.0%}"
    return Agreement(cosine, error, fault)


def _rms(values: Array) -> float:
    return float(np.sqrt(values @ values / values.size))
