"""Decides whether one subject computed one case rightly."""

import traceback
from dataclasses import dataclass
from enum import Enum

import numpy as np

from aoe.errors import AoeError
from aoe.kernels.overflow import MASK_MAGNITUDE
from aoe.runtime import drift
from differential.conditioning import TRIALS, distance, spreads
from differential.subjects import SUBJECTS

TOLERANCES = {"float32": 1e-5, "float16": 4e-3}
"""As shares of an output's largest finite magnitude. Other types must be equal."""
_UNWARNED_OVERFLOW = 1e-2
"""A run says nothing of an overflow that changes an output by less than this share."""
_SPREADS_ALLOWED = 2


class Verdict(Enum):
    AGREES = "agrees"
    CONDITIONED = "agrees within what rounding can do"
    OPEN = "agrees, but for elements that rounding leaves open"
    WARNED = "differs in float16, and warns"
    UNDERFLOW = "known miss: float16 loses a tiny number in silence"
    WRONG = "wrong"
    FAILED = "refused or crashed"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    detail: str = ""

    @property
    def is_fault(self):
        return self.verdict in (Verdict.WRONG, Verdict.FAILED)


def judge(case, subject_name):
    subject = SUBJECTS[subject_name]
    try:
        outputs, warnings = subject.run(case)
    except Exception as error:  # noqa: BLE001
        if isinstance(error, AoeError) and _rounding_can_break(case, subject.precision):
            return Finding(Verdict.OPEN)
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{place.filename.rpartition('/')[2]}:{place.lineno}"
        return Finding(Verdict.FAILED, f"{type(error).__name__} at {where}: {error}")
    types = {name: np.asarray(x).dtype.name for name, x in outputs.items()}
    if types != (wanted := {name: x.dtype.name for name, x in case.expected.items()}):
        return Finding(Verdict.WRONG, f"the outputs are {types}, not {wanted}")
    if not _difference(case, outputs, subject.precision):
        return Finding(Verdict.AGREES)
    # A faulty kernel drifts too, so that warning excuses nothing that rounding does not explain.
    has_overflowed = any(not warning.startswith(drift.HEADLINE) for warning in warnings)
    for trials in TRIALS:
        moved = spreads(case, subject.precision, trials)
        if not (difference := _difference(case, outputs, subject.precision, moved)):
            is_open = any(not s.keeps_shape or np.isinf(s.distances).any() for s in moved.values())
            return Finding(Verdict.OPEN if is_open else Verdict.CONDITIONED)
        if subject.precision == "float16" and has_overflowed:
            return Finding(Verdict.WARNED)
    if subject.precision == "float16":
        moved = spreads(case, "float16", underflows=True)
        if not _difference(case, outputs, "float16", moved):
            return Finding(Verdict.WARNED if warnings else Verdict.UNDERFLOW, difference)
    return Finding(Verdict.WRONG, difference)


def _rounding_can_break(case, precision):
    """Return whether a size that depends on data can change so that ONNX Runtime fails too."""
    return not all(each.always_runs for each in spreads(case, precision).values())


def _overflows(case):
    floats = (x[np.isfinite(x)] for x in case.values.values() if x.dtype.kind == "f")
    return any(np.abs(x).max(initial=0) > np.finfo("float16").max for x in floats)


def _difference(case, outputs, precision, moved=None):
    """Describe the first output that is too far from ONNX Runtime's, if there is one."""
    for name, expected in case.expected.items():
        actual = np.asarray(outputs[name])
        if moved and not moved[name].keeps_shape:
            continue
        if actual.shape != expected.shape:
            return f"{name} has the shape {actual.shape}, not {expected.shape}"
        allowed = np.zeros(expected.shape)
        if expected.dtype.kind == "f":
            largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            tolerance = TOLERANCES["float16" if expected.dtype == "float16" else precision]
            if precision == "float16" and _overflows(case):
                tolerance = _UNWARNED_OVERFLOW
            allowed += tolerance * largest + float(np.finfo("float32").tiny)
            if precision == "float16":  # A mask may become -inf, with no warning.
                is_mask = (expected.astype(float) <= -MASK_MAGNITUDE) & np.isneginf(actual)
                actual = np.where(is_mask, expected, actual)
        if moved:
            allowed += _SPREADS_ALLOWED * moved[name].distances
        if (is_wrong := distance(actual, expected) > allowed).any():
            at = tuple(map(int, np.argwhere(is_wrong)[0]))
            return (
                f"{name}{list(at)} is {actual[at]!s}, not {expected[at]!s} ± {allowed[at]:.2g} "
                f"({is_wrong.sum()} of {expected.size} differ)"
            )
    return None
