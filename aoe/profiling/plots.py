"""Small plots, as SVG text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from math import ceil, floor, log10

BOUND_COLOURS = {
    "cube": "#0d9488",
    "arithmetic": "#0d9488",
    "vector": "#3b82f6",
    "unfold": "#8b5cf6",
    "transfer": "#eab308",
    "DRAM": "#ea580c",
    "scalar": "#84cc16",
    "launch": "#ec4899",
    "host": "#b91c1c",
    "waiting": "#94a3b8",
}
GREY = "#75808f"
"""It can be read on a light page and on a dark one."""

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 22, 12, 42


@dataclass(frozen=True, slots=True)
class Axis:
    title: str
    low: float
    high: float
    is_log: bool = False

    @classmethod
    def logarithmic(cls, title: str, values: Iterable[float]) -> Axis:
        """Whole decades around the values."""
        powers = [floor(log10(value)) for value in values]
        return cls(title, 10.0 ** min(powers), 10.0 ** (max(powers) + 1), is_log=True)

    def share(self, value: float) -> float:
        if self.is_log:
            return log10(value / self.low) / log10(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[float]:
        if self.is_log:
            return [10.0**n for n in range(round(log10(self.low)), round(log10(self.high)) + 1)]
        decade = 10.0 ** floor(log10(self.high / 6))
        step = next((decade * n for n in (1, 2, 5) if self.high <= 6 * decade * n), 10 * decade)
        return [step * n for n in range(ceil(self.high / step))]


class Plot:
    """Marks on two axes. A linear axis starts at 0."""

    def __init__(self, x: Axis, y: Axis, width: int, height: int) -> None:
        self._x, self._y, self._width, self._height = x, y, width, height
        self._marks: list[str] = []

    def line(self, points: Iterable[tuple[float, float]], colour: str) -> None:
        path = " ".join("{:.1f},{:.1f}".format(*self._at(*point)) for point in points)
        self._marks.append(f'<polyline points="{path}" fill="none" stroke="{colour}"/>')

    def dot(self, x: float, y: float, radius: float, colour: str, tip: str) -> None:
        left, top = self._at(x, y)
        self._marks.append(
            f'<circle cx="{left:.1f}" cy="{top:.1f}" r="{radius:.1f}" fill="{colour}" opacity=".7">'
            f"<title>{escape(tip)}</title></circle>"
        )

    def area(self, xs: tuple[float, float], ys: tuple[float, float], colour: str, tip: str) -> None:
        (left, bottom), (right, top) = map(self._at, xs, ys)
        self._marks.append(box(left, top, right - left, bottom - top, colour, tip))

    def note(self, x: float, y: float, words: str, anchor: str) -> None:
        left, top = self._at(x, y)
        self._marks.append(text(left, top - 5, words, anchor))

    def svg(self, title: str) -> str:
        x, y, base, right = self._x, self._y, self._height - _BOTTOM, self._width - _RIGHT
        frame = [
            text((_LEFT + right) / 2, self._height - 6, x.title, "middle"),
            f'<g transform="rotate(-90)">{text(-base / 2, 12, y.title, "middle")}</g>',
        ]
        for tick in x.ticks:
            left = self._at(tick, y.low)[0]
            frame += [_rule(left, _TOP, left, base), text(left, base + 16, _number(tick), "middle")]
        for tick in y.ticks:
            top = self._at(x.low, tick)[1]
            frame += [_rule(_LEFT, top, right, top), text(_LEFT - 6, top + 4, _number(tick), "end")]
        return svg(self._width, self._height, title, [*frame, *self._marks])

    def _at(self, x: float, y: float) -> tuple[float, float]:
        across, up = self._width - _LEFT - _RIGHT, self._height - _BOTTOM - _TOP
        return _LEFT + across * self._x.share(x), _TOP + up * (1 - self._y.share(y))


def svg(width: int, height: int, title: str, marks: Iterable[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img" '
        f'aria-label="{escape(title)}" font-family="sans-serif" font-size="12" stroke-width="1.5">'
        f"{''.join(marks)}</svg>"
    )


def box(left: float, top: float, width: float, height: float, colour: str, tip: str = "") -> str:
    return (
        f'<rect x="{left:.1f}" y="{top:.1f}" width="{width:.2f}" height="{height:.1f}" '
        f'fill="{colour}">{f"<title>{escape(tip)}</title>" if tip else ""}</rect>'
    )


def text(left: float, top: float, words: str, anchor: str = "start") -> str:
    place = f'x="{left:.1f}" y="{top:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{GREY}">{escape(words)}</text>'


def _rule(*ends: float) -> str:
    return '<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" stroke="#8882"/>'.format(*ends)


def _number(value: float) -> str:
    return f"{value:,.10g}"
