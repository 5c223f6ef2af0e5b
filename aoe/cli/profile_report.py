"""Prints what `aoe tune --profile` found."""

from __future__ import annotations

from aoe.cli import common
from aoe.job.profile_report import ProfiledOperator, ProfileReport
from aoe.support.figures import rounded, span

_ROWS_SHOWN = 15
_LONGEST_SHAPES = 30
_NO_KNOWN_ERROR = "our error is not known for these operators on this chip"


def print_profile(profile: ProfileReport, label: str) -> None:
    """Print the costliest operators, and the gain of the whole. Simulated times bear `label`."""
    whole = profile.measured_us
    common.print_text(
        f"The costliest of {profile.distinct_operators:,} operators, in us for one run. All but "
        f"the measured times are {label}:"
    )
    common.print_table(
        [
            "type",
            "input shapes",
            "runs",
            "share",
            "measured",
            "default",
            "tuned",
            "its range",
            "bound",
        ],
        (_cells(each, whole) for each in profile.operators[:_ROWS_SHOWN]),
        left=2,
    )
    others = whole - profile.communication_us - profile.rebuilt_us
    is_error_known = any(each.gain_error is not None for each in profile.operators)
    doubt = "the rest may be no gain at all" if is_error_known else _NO_KNOWN_ERROR
    parts = [
        ("all rows", whole, "measured; rows of different streams may overlap"),
        ("communication", profile.communication_us, "measured"),
        ("not rebuilt", max(others, 0), "measured; --json gives each one's reason"),
        ("rebuilt and tuned", profile.rebuilt_us, "measured"),
        ("tuning may save", profile.saving_us, label),
        ("  beyond our error", profile.saving_beyond_error_us, doubt),
        ("nothing saves more than", profile.above_bound_us, "measured, less the rooflines"),
    ]
    common.print_text()
    for title, us, remark in parts:
        common.print_text(f"  {title:24}{rounded(us):>12} us {us / whole:7.1%}   {remark}")
    if profile.saving_us:
        common.print_text(
            "\nOnly a matmul's gain can be taken to the chip: see `aoe bank export --format cann`."
        )


def _cells(operator: ProfiledOperator, whole_us: float) -> list[str]:
    shapes = operator.input_shapes.rstrip(";").replace("N/A", "")
    if len(shapes) > _LONGEST_SHAPES:
        shapes = shapes[: _LONGEST_SHAPES - 3] + "..."
    times = (operator.measured_us, operator.default_us, operator.tuned_us)
    real = "" if operator.tuned_us is None else "none"
    return [
        *(operator.type, shapes, f"{operator.count:,}", f"{operator.total_us / whole_us:.1%}"),
        *("" if us is None else rounded(us) for us in times),
        span(operator.tuned_us_range) if operator.tuned_us_range else real,
        "" if operator.bound_us is None else rounded(operator.bound_us),
    ]
