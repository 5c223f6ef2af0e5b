"""A tune's report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from pathlib import Path

from aoe.report import OperatorReport, TuningReport

PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'"

_STYLE = Path(__file__).with_suffix(".css")


def report_page(reports: Sequence[TuningReport]) -> str:
    title = escape(", ".join(report.model for report in reports))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{PAGE_POLICY}">'
        f"<title>{title} · aoe</title><style>{_STYLE.read_text()}</style>"
        f"{''.join(map(_section, reports))}</html>"
    )


def _section(report: TuningReport) -> str:
    times = {"Before": report.default_us, "After": report.tuned_us, "Roofline": report.bound_us}
    figures = "".join(
        f"<div><dt>{name}</dt><dd>{us:,.1f} µs <small>{report.timing}</small></dd></div>"
        for name, us in times.items()
    )
    gain = report.default_us / report.tuned_us if report.tuned_us else 1
    operators = sorted(report.operators, key=lambda operator: -operator.default_us)
    longest = max((max(op.default_us, op.tuned_us) for op in operators), default=0) or 1
    left = f" The time budget left {len(report.left)} unfinished." if report.left else ""
    return (
        f"<h1>{escape(report.model)} <small>on {escape(report.target)}</small></h1>"
        f"<dl>{figures}<div><dt>Gain</dt><dd>{gain:.2f}&times;</dd></div></dl>"
        f"<p>Of {report.tasks.total} tasks, {report.tasks.run} were searched and "
        f"{report.tasks.reused} came from the bank.{left}</p>"
        f"<h2>By layer <small>{report.timing} µs</small></h2><table><tr><th>Layer<th>Type"
        "<th>Schedule<th class=n>Before<th class=n>After<th>"
        f"{''.join(_row(operator, longest) for operator in operators)}</table>"
    )


def _row(operator: OperatorReport, longest: float) -> str:
    times = {"before": operator.default_us, "after": operator.tuned_us}
    return (
        f"<tr><td>{escape(operator.name)}<td>{escape(operator.type)}<td>{operator.source}"
        + "".join(f"<td class=n>{us:,.1f}" for us in times.values())
        + "<td class=bars>"
        + "".join(f'<i class={k} style="width:{us / longest:.1%}"></i>' for k, us in times.items())
    )
