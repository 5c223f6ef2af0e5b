"""How times, their ranges and gains are written for people. JSON keeps full precision."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Context, Decimal

from aoe.kernels.margins import is_within_error

_PER_MICROSECOND = {"us": 1, "ms": 1e-3}


def rounded(value: float) -> str:
    """Write a time or a rate with three significant digits, which is all that we can know of it."""
    return _with_digits(value, 3, ROUND_HALF_UP)


def span(ends: Sequence[float]) -> str:
    """Write a range with two significant digits, rounded outwards."""
    low, high = ends
    return f"{_with_digits(low, 2, ROUND_FLOOR)} to {_with_digits(high, 2, ROUND_CEILING)}"


def range_sentence(us_range: Sequence[float] | None, reason: str | None, unit: str = "us") -> str:
    """Say how long a real chip takes, or why we cannot. It is empty for a measured time."""
    if us_range:
        ends = span([us * _PER_MICROSECOND[unit] for us in us_range])
        return f"A real chip takes {ends} {unit}, four times in five."
    return f"There is no range for a real chip: {reason}." if reason else ""


def gain_remark(gain: float, error: float | None) -> str:
    """Say how a simulated gain compares with our error in such gains, if we know that."""
    if error is None:
        return "our error is unknown"
    return f"{'within' if is_within_error(gain, error) else 'beyond'} our error of {error:.0%}"


def _with_digits(value: float, digits: int, rounding: str) -> str:
    if not value:
        return "0"
    number = Context(digits, rounding).create_decimal(repr(float(value)))
    return f"{number.quantize(Decimal(1).scaleb(number.adjusted() + 1 - digits)):,f}"
