"""The plots of the HTML report. Their size is bounded, however large the model."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

from aoe.kernels.runner import timing_label
from aoe.profiling.plots import BOUND_COLOURS, GREY, Axis, Drawing, Plot
from aoe.runtime.profile.layers import Profile
from aoe.support.figures import rounded

_MAX_DOTS = 300
_MAX_BARS = 500


def roofline(profile: Profile) -> Drawing:
    """Draw the roofline, with a dot for each of the slowest layers that have multiply-adds."""
    peak, slope = 2 * profile.peak_multiply_adds_per_us / 1e6, profile.peak_bytes_per_us / 1e6
    ridge = peak / slope
    layers = sorted((x for x in profile.by_name if x.multiply_adds), key=lambda x: -x.us)
    del layers[_MAX_DOTS:]
    # A layer that stays in L2 has no finite intensity.
    intensities = [min(2 * x.multiply_adds / max(x.dram_bytes, 1), 100 * ridge) for x in layers]
    rates = [2 * x.multiply_adds / x.us / 1e6 for x in layers]
    across = Axis.logarithmic("operations for each byte of DRAM", [*intensities, ridge / 4, ridge])
    up = Axis.logarithmic("TFLOPS", [*rates, peak, across.low * slope])
    plot = Plot("Roofline", across, up, 520, 330)
    plot.add_line([(across.low, across.low * slope), (ridge, peak), (across.high, peak)], GREY)
    plot.add_label(across.high, peak, f"{peak:,.1f} TFLOPS, {1000 * slope:,.0f} GB/s", "end")
    for layer, intensity, rate in zip(layers, intensities, rates, strict=True):
        tooltip = f"{layer.name}: {rounded(layer.us)} µs, {rounded(rate)} TFLOPS"
        radius = 2 + 6 * (layer.us / layers[0].us) ** 0.5
        plot.add_dot(intensity, rate, radius, BOUND_COLOURS[layer.bound], tooltip)
    return plot.drawing


def memory_over_time(profile: Profile) -> Drawing:
    """Draw each step's memory as a bar in the colour of its bound, and each cut as a band."""
    steps, starts = profile.steps, [0, *accumulate(step.us for step in profile.steps)]
    mib = [nbytes / 2**20 for nbytes in profile.live_bytes]
    top = max(mib) or 1
    across = Axis(f"µs ({timing_label(profile)})", 0, starts[-1])
    plot = Plot("Memory over time", across, Axis("MiB", 0, 1.14 * top), 1080, 250)
    for run in _steps_of_bars(starts):
        step = max((steps[at] for at in run), key=lambda each: each.us)
        peak, span = max(mib[at] for at in run), (starts[run.start], starts[run.stop])
        others = f", and {len(run) - 1} short step(s)" if len(run) > 1 else ""
        tooltip = f"{step.name}: {rounded(step.us)} µs{others}; {peak:,.2f} MiB"
        plot.add_box(span, (0, peak), BOUND_COLOURS[step.bound], tooltip)
    for number, (group, run) in enumerate(profile.cuts[:_MAX_BARS]):
        tooltip = f"{group.first} to {group.last}, in {len(group.sizes)} pieces"
        low = (1.05 + 0.04 * (number % 2)) * top
        plot.add_box((starts[run.start], starts[run.stop]), (low, low + 0.025 * top), GREY, tooltip)
    return plot.drawing


def _steps_of_bars(starts: list[float]) -> Iterator[range]:
    """Yield the steps of each bar. Neighbours that are too short to be seen share one."""
    first, last = 0, len(starts) - 1
    for end in range(1, last + 1):
        if end == last or starts[end] - starts[first] >= starts[-1] / _MAX_BARS:
            yield range(first, end)
            first = end
