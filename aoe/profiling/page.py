"""The HTML report of a tune or a profile: one page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import accumulate, pairwise
from pathlib import Path

from aoe.profiling.plots import COLOURS, Axis, Plot
from aoe.profiling.profile import Profile
from aoe.report import TuningReport

PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'"

_STYLE = Path(__file__).with_suffix(".css")
_SLOW_LAYERS = 8
_MOST_DOTS = 300


@dataclass(frozen=True, slots=True)
class Section:
    """One model. It has no profile if it could not be compiled."""

    report: TuningReport
    profile: Profile | None


def report_page(sections: Sequence[Section]) -> str:
    title = escape(", ".join(section.report.model for section in sections))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{PAGE_POLICY}">'
        f"<title>{title} · aoe</title><style>{_STYLE.read_text()}</style>"
        f"{''.join(_section(each.report, each.profile) for each in sections)}</html>"
    )


def _section(report: TuningReport, profile: Profile | None) -> str:
    parts = [
        f"<h1>{escape(report.model)} <small>on {escape(report.target)}</small></h1>",
        _summary(report),
    ]
    if report.gears:
        rows = ([gear.gear, gear.default_us, gear.tuned_us] for gear in report.gears)
        parts += [_heading("Gears", f"{report.timing} µs; the rest of the page is the largest's")]
        parts += [_table(["Gear", "Before", "After"], rows)]
    if profile is not None and profile.steps:
        parts += [_slow_layers(profile), '<div class="pair">']
        parts += [f"<div>{part(profile)}</div>" for part in (_roofline, _memory, _pipes, _types)]
        parts += ["</div>"]
    if report.groups:
        rows = (
            [g.first, g.last, str(g.axis), " + ".join(map(str, g.sizes))] for g in report.groups
        )
        parts += [
            _heading("Groups that run in pieces"),
            _table(["From", "To", "Axis", "Pieces"], rows),
        ]
    return "".join([*parts, _layers(report)])


def _summary(report: TuningReport) -> str:
    times = {"Before": report.default_us, "After": report.tuned_us, "Roofline": report.bound_us}
    figures = "".join(
        f"<div><dt>{name}</dt><dd>{us:,.1f} µs <small>{report.timing}</small></dd></div>"
        for name, us in times.items()
    )
    gain, tasks = report.default_us / report.tuned_us if report.tuned_us else 1, report.tasks
    searched = (
        f"Of {tasks.total} tasks, {tasks.run} were searched and {tasks.reused} came from the bank."
    )
    left = f" The time budget left {len(report.left)} unfinished." * bool(report.left)
    about = (
        searched + left if tasks.total else "Before is this same plan with the default schedules."
    )
    return f"<dl>{figures}<div><dt>Gain</dt><dd>{gain:.2f}&times;</dd></div></dl><p>{about}</p>"


def _slow_layers(profile: Profile) -> str:
    slowest = sorted(profile.by_name(), key=lambda layer: -layer.us)[:_SLOW_LAYERS]
    rows = ([each.name, each.type, each.us, each.bound, each.advice] for each in slowest)
    headers = ["Layer", "Type", "Time", "Bound by", "What to try"]
    return _heading("The slowest layers", f"{profile.timing} µs") + _table(headers, rows, "advice")


def _roofline(profile: Profile) -> str:
    heading = _heading(
        "Roofline", f"{profile.timing}; a dot is a layer that multiplies and uses DRAM"
    )
    layers = [layer for layer in profile.by_name() if layer.multiply_adds and layer.dram_bytes]
    layers = sorted(layers, key=lambda layer: -layer.us)[:_MOST_DOTS]
    peak, slope = 2 * profile.peak_multiply_adds_per_us / 1e6, profile.peak_bytes_per_us / 1e6
    points = [
        (2 * x.multiply_adds / x.dram_bytes, 2 * x.multiply_adds / x.us / 1e6) for x in layers
    ]
    across = Axis.around(
        "operations for each byte of DRAM", [*(x for x, _ in points), peak / slope], is_log=True
    )
    heights = [*(y for _, y in points), peak, across.low * slope]
    plot = Plot(across, Axis.around("TFLOPS", heights, is_log=True))
    plot.line(
        [(across.low, across.low * slope), (peak / slope, peak), (across.high, peak)], COLOURS[-1]
    )
    for layer, point in zip(layers, points, strict=True):
        plot.dot(
            *point,
            f"{layer.name}: {layer.us:,.1f} µs",
            COLOURS[0],
            2 + 5 * (layer.us / layers[0].us) ** 0.5,
        )
    return heading + plot.svg()


def _memory(profile: Profile) -> str:
    ends, mib = (
        [0, *accumulate(step.us for step in profile.steps)],
        [n / 2**20 for n in profile.live_bytes],
    )
    plot = Plot(Axis.around(f"{profile.timing} µs", ends), Axis.around("MiB", mib))
    plot.line(
        ((x, y) for span, y in zip(pairwise(ends), mib, strict=True) for x in span), COLOURS[0]
    )
    return _heading("Memory over time", "tensors in use, without weights") + plot.svg()


def _pipes(profile: Profile) -> str:
    whole = profile.whole
    shares = sorted(
        ((us / whole.us, unit) for unit, us in whole.busy_us.items() if us), reverse=True
    )
    return _heading("Busy share of each pipe", f"{profile.timing}, on the busiest core") + _shares(
        shares
    )


def _types(profile: Profile) -> str:
    total_us = profile.whole.us
    shares = [(each.us / total_us, each.type) for each in profile.by_type()[:10]]
    return _heading("Time by type", profile.timing) + _shares(shares)


def _shares(shares: Iterable[tuple[float, str]]) -> str:
    rows = (
        f'<tr><td>{escape(name)}<td class=n>{share:.0%}<td class=bars style="width:55%">'
        f"{_bar('after', share)}"
        for share, name in shares
    )
    return f"<table>{''.join(rows)}</table>"


def _layers(report: TuningReport) -> str:
    operators = sorted(report.operators, key=lambda operator: -operator.default_us)
    longest = max((max(op.default_us, op.tuned_us) for op in operators), default=0) or 1
    rows = (
        f"<tr><td>{escape(op.name)}<td>{escape(op.type)}<td>{op.source}"
        f"<td class=n>{op.default_us:,.1f}<td class=n>{op.tuned_us:,.1f}<td class=bars>"
        f"{_bar('before', op.default_us / longest)}{_bar('after', op.tuned_us / longest)}"
        for op in operators
    )
    return (
        f"{_heading('Before and after, by layer', f'{report.timing} µs')}"
        "<table class=layers><tr><th>Layer"
        f"<th>Type<th>Schedule<th class=n>Before<th class=n>After<th class=bars>"
        f"{''.join(rows)}</table>"
    )


def _bar(kind: str, share: float) -> str:
    return f'<i class={kind} style="width:{min(share, 1):.1%}"></i>'


def _heading(title: str, remark: str = "") -> str:
    return f"<h2>{title} <small>{remark}</small></h2>"


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "plain") -> str:
    listed = list(rows)
    sides = [" class=n" * isinstance(cell, float) for cell in listed[0]]
    head = "".join(f"<th{side}>{header}" for side, header in zip(sides, headers, strict=True))
    body = "".join(
        "<tr>"
        + "".join(
            f"<td class=n>{c:,.1f}" if isinstance(c, float) else f"<td>{escape(str(c))}"
            for c in row
        )
        for row in listed
    )
    return f"<table class={kind}><tr>{head}{body}</table>"
