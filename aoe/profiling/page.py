"""The HTML report of a tune or a profile: one page, with no script and nothing to fetch.

This module works out what the page shows, and `templates/report.html` lays it out.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import groupby
from typing import NamedTuple, TypeAlias

from aoe.compiler.host_warnings import host_dominates
from aoe.job.report import OperatorReport, TuningReport
from aoe.kernels.runner import timing_label
from aoe.profiling.advice import Advice, advice_for
from aoe.profiling.charts import memory_over_time, roofline
from aoe.profiling.plots import BOUND_COLOURS, Drawing
from aoe.profiling.rendering import render
from aoe.runtime.profile.layers import Layer, Profile

PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'"

_SLOW_LAYERS, _TYPES, _OPEN_ROWS, _FOLDED_ROWS = 8, 6, 25, 500
_PIPES = {
    "load": "load (MTE2)",
    "vector load": "vector load (MTE2)",
    "unfold": "unfold (MTE1)",
    "store": "store (MTE3)",
}

_Shares: TypeAlias = list[tuple[str, float]]
"""Names, each with its share of the layers' time."""


@dataclass(frozen=True, slots=True)
class Section:
    """One model of the report. Without a profile, the page shows only its times and groups."""

    report: TuningReport
    profile: Profile | None
    before: str = "the default plan"


class _SlowLayer(NamedTuple):
    layer: Layer
    repeats: int
    """How many other layers are like it. `share` includes them."""
    share: float
    advice: Advice


class _Breakdown(NamedTuple):
    profile: Profile
    bound_shares: _Shares
    busy_shares: _Shares
    type_shares: _Shares
    slowest: list[_SlowLayer]
    memory: Drawing
    roofline: Drawing


class _ModelView(NamedTuple):
    report: TuningReport
    timing: str
    before: str
    breakdown: _Breakdown | None
    layers: list[OperatorReport]
    """All the layers, the slowest first."""
    longest_us: float

    @property
    def host_dominates(self) -> bool:
        return host_dominates(self.report.host_us, self.report.tuned_us)


def report_page(sections: Sequence[Section]) -> bytes:
    """Return the report of these models as an HTML file in UTF-8."""
    page = render(
        "report.html",
        models=[_view_of(section) for section in sections],
        policy=PAGE_POLICY,
        bound_colours=BOUND_COLOURS,
        open_rows=_OPEN_ROWS,
        folded_rows=_FOLDED_ROWS,
        describe_pieces=_describe_pieces,
    )
    return page.encode(errors="backslashreplace")


def _view_of(section: Section) -> _ModelView:
    def slower_us(layer: OperatorReport) -> float:
        return max(layer.default_us, layer.tuned_us)

    report, profile = section.report, section.profile
    return _ModelView(
        report=report,
        timing=timing_label(report),
        before=section.before,
        breakdown=_breakdown_of(profile) if profile is not None and profile.whole.us else None,
        layers=sorted(report.operators, key=slower_us, reverse=True),
        longest_us=max(map(slower_us, report.operators), default=0) or 1,
    )


def _breakdown_of(profile: Profile) -> _Breakdown:
    whole = profile.whole
    pipes = sorted(whole.busy_us.items(), key=lambda each: -each[1])
    return _Breakdown(
        profile=profile,
        bound_shares=[(bound, us / whole.us) for bound, us in profile.by_bound.items()],
        busy_shares=[(_PIPES.get(unit, unit), us / whole.us) for unit, us in pipes if us],
        type_shares=[(each.type, each.us / whole.us) for each in profile.by_type[:_TYPES]],
        slowest=_slowest_layers(profile),
        memory=memory_over_time(profile),
        roofline=roofline(profile),
    )


def _slowest_layers(profile: Profile) -> list[_SlowLayer]:
    """Return the layers that take the most time. Models repeat layers, so equal ones merge."""
    kinds = defaultdict(list)
    for layer in profile.by_name:
        kinds[layer.type, layer.us, layer.multiply_adds].append(layer)
    slowest = nlargest(_SLOW_LAYERS, kinds.values(), key=lambda alike: len(alike) * alike[0].us)
    return [
        _SlowLayer(
            layer=first,
            repeats=len(others),
            share=(1 + len(others)) * first.us / profile.whole.us,
            advice=advice_for(first, profile),
        )
        for first, *others in slowest
    ]


def _describe_pieces(sizes: Sequence[int]) -> str:
    return ", ".join(f"{len(list(run))} of {size}" for size, run in groupby(sizes))
