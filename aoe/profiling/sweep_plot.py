"""Plots a sweep as a table of bars."""

from __future__ import annotations

from collections.abc import Sequence

from aoe.kernels.runner import timing_label
from aoe.profiling.plots import BOUND_COLOURS, Box, Drawing, Label
from aoe.profiling.rendering import render
from aoe.profiling.sweep import Point
from aoe.support.figures import rounded

_ROW, _TOP, _BAR, _COLUMN, _LETTER = 22, 34, 140, 210, 7


def label_of(point: Point) -> str:
    """Name a point by its settings, as in `Ascend310P3 l2_mib=8 batch=1`."""
    others = dict(point.settings)
    chip = others.pop("soc_version")
    return " ".join([chip, *(f"{name}={value}" for name, value in others.items())])


def sweep_plot(points: Sequence[Point]) -> str:
    """Return an SVG with a row of bars for each point, coloured by bottleneck."""
    columns = {
        "Tuned latency, µs": [point.latency_us or 0 for point in points],
        "DRAM traffic, MiB": [(point.dram_bytes or 0) / 2**20 for point in points],
        "Memory, MiB": [(point.memory_bytes or 0) / 2**20 for point in points],
    }
    first = 30 + _LETTER * max(len(label_of(point)) for point in points)
    *lefts, last = (first + _COLUMN * column for column in range(len(columns) + 1))
    width, height = last + 230, _TOP + _ROW * len(points) + 10
    titles = zip([*lefts, last, last + 85], [*columns, "Bottleneck", "Timing"], strict=True)
    drawing = Drawing("A sweep", width, height, boxes=[Box(0, 0, width, height, "#fff")])
    labels = drawing.labels
    labels += [Label(x, 22, title) for x, title in titles]
    for row, point in enumerate(points):
        top = _TOP + _ROW * row
        baseline = top + 12
        labels.append(Label(12, baseline, label_of(point)))
        if point.bottleneck is None:
            labels.append(Label(first, baseline, "does not fit"))
            continue
        for left, values in zip(lefts, columns.values(), strict=True):
            length = _BAR * values[row] / (max(values) or 1)
            drawing.boxes.append(Box(left, top, length, 16, BOUND_COLOURS[point.bottleneck]))
            labels.append(Label(left + length + 5, baseline, rounded(values[row])))
        labels.append(Label(last, baseline, point.bottleneck))
        labels.append(Label(last + 85, baseline, timing_label(point)))
    return render("drawing.svg", drawing=drawing)
