"""Winograd's transforms along one axis of a convolution, as matrices and as C."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import lcm, prod

from aoe.kernels.cpu.source import literal, render_template, text_of
from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.primitives import Slide

_POINTS = tuple(map(Fraction, (0, 1, -1, 2, -2, 0.5, -0.5)))
"""More than these, and infinity, would lose too many digits."""
_WHOLE_POINTS = 4
"""The first so many are whole numbers."""
_LONGEST_SIDE = 11

Matrix = list[list[Fraction]]


@dataclass(frozen=True, slots=True)
class PatchAxis:
    """One axis of a patch: `side` pixels become as many points, whose sums become `out` results.

    With a stride, the pixels and the taps fall into as many phases, which are transformed apart.
    For whole numbers, the weights are not divided, and the results are `divisor` times too large.
    """

    slide: Slide
    out: int
    is_whole: bool

    @classmethod
    def of(cls, slide: Slide, size: int, *, is_whole: bool) -> PatchAxis:
        return cls(slide, size if slide.size > slide.stride else 1, is_whole)

    @property
    def side(self) -> int:
        return (self.out - 1) * self.slide.stride + self.slide.size

    @property
    def is_possible(self) -> bool:
        slide = self.slide
        is_regular = self.out == 1 or 1 in (slide.stride, slide.dilation)
        points = self.out + ceil_div(slide.size, slide.stride) - 1
        most = _WHOLE_POINTS if self.is_whole else len(_POINTS)
        return is_regular and points <= most + 1 and self.side <= _LONGEST_SIDE

    @property
    def saving(self) -> float:
        """The factor by which it reduces the multiplications."""
        return self.out * self.slide.size / self.side

    @property
    def divisor(self) -> int:
        """The factor that makes every weight's transform whole, if it must be."""
        rows = (row for _, taps in self._phases() for row in transforms(self.out, len(taps))[1])
        return lcm(*map(_denominator, rows)) if self.is_whole else 1

    @property
    def growth(self) -> Fraction:
        """The largest factor by which a transform can magnify a pixel or a weight."""
        pairs = (self._transforms(len(taps))[:2] for _, taps in self._phases())
        return max(
            sum(map(abs, row), Fraction(0)) for pair in pairs for each in pair for row in each
        )

    def count(self, results: int) -> int:
        """Return the patches for so many results. With a dilation, that many are interleaved."""
        return ceil_div(results, self.out * self.spacing) * self.spacing

    @property
    def spacing(self) -> int:
        """The distance between a patch's results."""
        return self.slide.dilation if self.out > 1 else 1

    def source(self, name: str, extent: int, results: int) -> str:
        """Return its constants and its transforms in C, with `name` in each of their names."""
        weights = [[Fraction(0)] * self.slide.size for _ in range(self.side)]
        to_points = [f"const Point d{i} = from[{i}][j];" for i in range(self.side)]
        to_results = [f"const Total d{i} = from[{i} * from_stride + j];" for i in range(self.side)]
        sums: list[list[str]] = [[] for _ in range(self.out)]
        for places, taps in self._phases():
            names = [f"d{place}" for place in places]
            of_inputs, of_weights, of_sums = self._transforms(len(taps))
            for place, row, own in zip(places, of_inputs, of_weights, strict=True):
                terms = [term for term in zip(row, names, strict=True) if term[0]]
                expression = _sum_of(terms) if self.is_whole else _by_parity(row, names)
                to_points.append(f"to[{place} * stride + j] = {expression};")
                weights[place][taps.start :: taps.step] = own
            for parts, row in zip(sums, of_sums, strict=True):
                parts.append(f"({_by_pairs(row, names)})")
        to_results += [f"to[{i} * stride + j] = {' + '.join(x)};" for i, x in enumerate(sums)]
        rows = (", ".join(literal(float(x), "float32") for x in row) for row in weights)
        return render_template(
            "patch_axis.h",
            AXIS=name.upper(),
            axis=name,
            source="Pixel" if name == "x" else "Point",
            out=self.out,
            side=self.side,
            taps=self.slide.size,
            stride=self.slide.stride,
            dilation=self.slide.dilation,
            spacing=self.spacing,
            before=self.slide.before,
            pixels=extent,
            results=results,
            weight_transform=", ".join(f"{{{row}}}" for row in rows),
            to_points=text_of(to_points, 2),
            to_results=text_of(to_results, 2),
        )

    def _transforms(self, taps: int) -> tuple[Matrix, Matrix, Matrix]:
        of_inputs, of_weights, of_sums = transforms(self.out, taps)
        factors = [_denominator(row) if self.is_whole else 1 for row in of_weights]
        return (
            of_inputs,
            [[x * factor for x in row] for row, factor in zip(of_weights, factors, strict=True)],
            [[x * self.divisor / n for x, n in zip(row, factors, strict=True)] for row in of_sums],
        )

    def _phases(self) -> Iterator[tuple[range, range]]:
        """Yield the pixels and the taps of each phase. For one result, each tap is its own."""
        step = self.slide.stride if self.out > 1 else self.slide.size
        for phase in range(step):
            yield range(phase, self.side, step), range(phase, self.slide.size, step)


@cache
def transforms(size: int, taps: int) -> tuple[Matrix, Matrix, Matrix]:
    """Return the matrices that transform the inputs, the weights and the sums.

    They follow Toom and Cook: interpolation at some finite points, and at infinity.
    """
    zero, one = Fraction(0), Fraction(1)
    if taps == 1:
        identity = [[Fraction(i == j) for j in range(size)] for i in range(size)]
        return identity, [[one]] * size, identity
    points = _POINTS[: size + taps - 2]
    others = [[q for q in points if q != p] for p in points]
    of_inputs = [[*_with_roots(roots), zero] for roots in others] + [_with_roots(points)]
    of_weights = [
        [p**power / prod(p - q for q in roots) for power in range(taps)]
        for p, roots in zip(points, others, strict=True)
    ]
    of_sums = [[*(p**i for p in points), Fraction(i == size - 1)] for i in range(size)]
    return of_inputs, [*of_weights, [*[zero] * (taps - 1), one]], of_sums


def _denominator(row: Sequence[Fraction]) -> int:
    return lcm(*(x.denominator for x in row))


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """Return the coefficients of the monic polynomial with these roots, the lowest power first."""
    coefficients = [Fraction(1)]
    for root in roots:
        pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [shifted - root * own for shifted, own in pairs]
    return coefficients


# Opposite points give rows that share their halves, which the compiler then computes once.


def _by_parity(row: Sequence[Fraction], names: Sequence[str]) -> str:
    """Return a row of the input transform as C, with its even and its odd terms grouped."""
    halves = []
    for parity in (0, 1):
        if terms := [(c, names[i]) for i, c in enumerate(row) if c and i % 2 == parity]:
            lead = terms[-1][0]
            halves.append((lead, f"({_sum_of([(c / lead, name) for c, name in terms])})"))
    return _sum_of(halves)


def _by_pairs(row: Sequence[Fraction], names: Sequence[str]) -> str:
    """Return a row of the output transform as C, with the terms of opposite points paired."""
    terms = list(zip(row, names, strict=True))
    for i in range(1, len(row) - 2, 2):
        if abs(row[i]) == abs(row[i + 1]):
            sign = "+" if row[i] == row[i + 1] else "-"
            terms[i : i + 2] = (row[i], f"({names[i]} {sign} {names[i + 1]})"), (Fraction(0), "")
    return _sum_of([term for term in terms if term[0]])


def _sum_of(terms: Sequence[tuple[Fraction, str]]) -> str:
    text = ""
    for factor, name in sorted(terms, key=lambda term: term[0] != 1):
        size = abs(factor)
        number = str(size) if size.denominator == 1 else literal(float(size), "float32")
        scale = "" if size == 1 else f"{number} * "
        text += f" {'-' if factor < 0 else '+'} {scale}{name}"
    return text.removeprefix(" + ").strip()
