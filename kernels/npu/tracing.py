"""Where a tile program's time goes: each pipe's busy share, and each instruction's span.

Both come from the simulator's own timeline, so they agree with the time that it reports.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.listing import describe_operation
from aoe.kernels.npu.program import Body, Instruction, Loop, Phase, Pipe, Program
from aoe.kernels.npu.simulator import Clocks, Durations, Timeline, fixed_us
from aoe.kernels.runner import Span, Usage

_UNITS = {
    Pipe.MTE2: "load",
    Pipe.VECTOR_MTE2: "vector load",
    Pipe.MTE1: "unfold",
    Pipe.M: "cube",
    Pipe.V: "vector",
    Pipe.MTE3: "store",
    Pipe.FIX: "fixpipe",
}
_SHOWN_OF_A_LONG_LOOP = 2


def usage_of(program: Program, costs: Costs, multiply_adds: int) -> Usage:
    """Return how long each unit of the busiest core is busy, and the DRAM traffic."""
    busy: dict[str, float] = defaultdict(float)
    dram_bytes, mhz = 0.0, costs.rates.clock_mhz
    for phase in program.all_phases:
        durations, timeline = _timed(phase, costs)
        body = max(map(phase.outline_of, phase.busiest), key=timeline.end)
        for instruction, repeats in _instructions(body):
            if instruction.operation is not None:
                busy[_UNITS[instruction.pipe]] += (
                    repeats * durations.of(instruction.operation) / mhz
                )
                busy["scalar"] += repeats * durations.issue(instruction.operation) / mhz
        dram_bytes += durations.dram_bytes
    busy["DRAM"] = dram_bytes / costs.dram_rate / mhz
    busy["launch"] = fixed_us(program, costs) + sum(
        _core_start_us(p, costs) for p in program.all_phases
    )
    return Usage(dict(busy), dram_bytes, multiply_adds, partial(spans_of, program, costs))


def spans_of(program: Program, costs: Costs, max_instructions: int) -> Iterator[Span]:
    """Yield the span of each instruction on each core.

    The rest of a loop of over `max_instructions` is one span on each pipe that it uses.
    """
    now, mhz = fixed_us(program, costs), costs.rates.clock_mhz
    yield Span(None, "launch", "launch", 0, now)
    for phase in program.all_phases:
        durations, timeline = _timed(phase, costs)
        yield Span(None, "launch", "start the cores", now, start_us := _core_start_us(phase, costs))
        now += start_us
        for core in range(phase.grid.cores):
            recorder = _Recorder(timeline, durations, max_instructions)
            for pipe, name, start, end in recorder.run(phase.outline_of(core)):
                yield Span(
                    core,
                    f"{_UNITS[pipe]} ({pipe.name})",
                    name,
                    now + start / mhz,
                    (end - start) / mhz,
                )
        if streaming := durations.dram_bytes / costs.dram_rate / mhz:
            yield Span(None, "DRAM", f"{durations.dram_bytes:,.0f} bytes", now, streaming)
        cycles = max(timeline.end(phase.outline_of(core)) for core in phase.busiest)
        busy = max(cycles / mhz, streaming)
        whole = costs.kernel_us(cycles, durations.dram_bytes, 0)
        if whole > busy:
            yield Span(None, "DRAM", "requests queue", now + busy, whole - busy)
        now += whole


def _timed(phase: Phase, costs: Costs) -> tuple[Durations, Timeline]:
    durations = Durations(phase, costs)
    return durations, Timeline(phase, durations, in_full=False)


def _core_start_us(phase: Phase, costs: Costs) -> float:
    return phase.grid.cores * costs.overheads.launch_per_core_us


def _instructions(body: Body, repeats: int = 1) -> Iterator[tuple[Instruction, int]]:
    for item in body:
        if isinstance(item, Loop):
            yield from _instructions(item.body, repeats * item.count)
        else:
            yield item, repeats


class _Recorder:
    """Steps through one core's body, and yields each operation's pipe, text, start and end."""

    def __init__(self, timeline: Timeline, durations: Durations, max_instructions: int) -> None:
        self._timeline, self._durations, self._max_instructions = (
            timeline,
            durations,
            max_instructions,
        )
        self._clocks: Clocks = timeline.start()

    def run(self, body: Body) -> Iterator[tuple[Pipe, str, float, float]]:
        for item in body:
            if isinstance(item, Loop):
                yield from self._loop(item)
                continue
            self._timeline.advance((item,), self._clocks)
            if item.operation is not None and (cycles := self._durations.of(item.operation)):
                end = self._clocks[item.pipe]
                yield item.pipe, describe_operation(item.operation), end - cycles, end

    def _loop(self, loop: Loop) -> Iterator[tuple[Pipe, str, float, float]]:
        inside = list(_instructions(loop.body))
        is_long = loop.count * sum(repeats for _, repeats in inside) > self._max_instructions
        shown = min(loop.count, _SHOWN_OF_A_LONG_LOOP) if is_long else loop.count
        for _ in range(shown):
            yield from self.run(loop.body)
        if rest := loop.count - shown:
            before = list(self._clocks)
            self._timeline.advance((replace(loop, count=rest),), self._clocks)
            for pipe in sorted({each.pipe for each, _ in inside if each.operation is not None}):
                yield pipe, f"{rest} more tile(s), waits included", before[pipe], self._clocks[pipe]
