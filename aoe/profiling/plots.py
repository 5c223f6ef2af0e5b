"""Small plots, as SVG text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from math import ceil, floor, log10

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 540, 280, 58, 42, 12
COLOURS = ("#0d9488", "#d97706", "#2563eb", "#db2777", "#65a30d", "#7c3aed", "#dc2626", "#64748b")


@dataclass(frozen=True, slots=True)
class Axis:
    title: str
    low: float
    high: float
    is_log: bool = False

    @classmethod
    def around(cls, title: str, values: Iterable[float], *, is_log: bool = False) -> Axis:
        listed = [value for value in values if value > 0] or [1]
        if not is_log:
            return cls(title, 0, max(listed) * 1.05)
        return cls(
            title, 10 ** floor(log10(min(listed))), 10 ** floor(log10(max(listed)) + 1), True
        )

    def share(self, value: float) -> float:
        if self.is_log:
            return log10(value / self.low) / log10(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[float]:
        if self.is_log:
            return [
                10.0**power for power in range(round(log10(self.low)), round(log10(self.high)) + 1)
            ]
        decade = 10.0 ** floor(log10(self.high / 6))
        step = next(decade * n for n in (1, 2, 5, 10) if self.high / (decade * n) <= 6)
        return [step * n for n in range(ceil(self.high / step))]


class Plot:
    def __init__(self, x: Axis, y: Axis) -> None:
        self.x, self.y, self._marks = x, y, list[str]()

    def line(self, points: Iterable[tuple[float, float]], colour: str) -> None:
        path = " ".join(
            dict.fromkeys("{:.1f},{:.1f}".format(*self._at(*point)) for point in points)
        )
        self._marks.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )

    def dot(self, x: float, y: float, label: str, colour: str, radius: float = 3.5) -> None:
        left, top = self._at(x, y)
        self._marks.append(
            f'<circle cx="{left:.1f}" cy="{top:.1f}" r="{radius:.1f}" fill="{colour}" '
            f"opacity='.65'><title>{escape(label)}</title></circle>"
        )

    def svg(self, legend: Sequence[str] = ()) -> str:
        parts, base = [], _HEIGHT - _BOTTOM
        for tick in self.x.ticks:
            left = self._at(tick, self.y.low)[0]
            parts.append(
                _rule(left, _MARGIN, left, base) + _text(left, base + 15, f"{tick:,g}", "middle")
            )
        for tick in self.y.ticks:
            top = self._at(self.x.low, tick)[1]
            parts.append(
                _rule(_LEFT, top, _WIDTH - _MARGIN, top)
                + _text(_LEFT - 6, top + 4, f"{tick:,g}", "end")
            )
        parts.append(_text((_LEFT + _WIDTH) / 2, _HEIGHT - 6, self.x.title, "middle"))
        parts.append(
            f'<g transform="rotate(-90)">{_text(-base / 2, 11, self.y.title, "middle")}</g>'
        )
        for row, name in enumerate(legend):
            top = _HEIGHT + 14 + 16 * row
            parts.append(
                f'<circle cx="{_LEFT}" cy="{top - 4}" r="4" fill="{COLOURS[row % len(COLOURS)]}"/>'
            )
            parts.append(_text(_LEFT + 10, top, name, "start"))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" '
            f'viewBox="0 0 {_WIDTH + 10} {_HEIGHT + 16 * len(legend) + 4}" '
            f'role="img" font-family="sans-serif" font-size="11">'
            f"{''.join([*parts, *self._marks])}</svg>"
        )

    def _at(self, x: float, y: float) -> tuple[float, float]:
        across, up = _WIDTH - _LEFT - _MARGIN, _HEIGHT - _BOTTOM - _MARGIN
        return _LEFT + across * self.x.share(x), _HEIGHT - _BOTTOM - up * self.y.share(y)


def _rule(*ends: float) -> str:
    return '<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" stroke="#8884"/>'.format(*ends)


def _text(left: float, top: float, text: str, anchor: str) -> str:
    place = f'x="{left:.1f}" y="{top:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="#6b7280">{escape(text)}</text>'
