"""The schedules of one kernel: a schedule for each stage and, if there are several, a strip."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import numpy as np

from aoe.kernels import tables
from aoe.kernels.cpu.candidates import (
    BARRIER_CYCLES,
    SPLIT_KNOBS,
    STAGE_KNOBS,
    Candidates,
    stages_of,
)
from aoe.kernels.cpu.fusion import Link, held_lines, links_of
from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.stages.stage import (
    BLOCK_KNOBS,
    CODE_KNOBS,
    CYCLES_PER_US,
    DRAM_BYTES_PER_CYCLE,
    L3_BYTES_PER_CYCLE,
    LATER_KNOBS,
    Stage,
)
from aoe.kernels.errors import EmptySpaceError, IllegalScheduleError
from aoe.kernels.ir.counting import ceil_div
from aoe.kernels.ir.elementwise import FUNCTIONS, REDUCERS
from aoe.kernels.ir.manual.primitive import Handwritten
from aoe.kernels.ir.sizes import Sizes
from aoe.kernels.ir.workload import Step, Workload
from aoe.kernels.space import ESTIMATE, Column, Schedule, Table

STRIP = "strip"
"""The knob for how many lines of the result go through all stages together.

With 0, each stage runs whole in turn.
"""

_FORMATS = ("ND", "NHWC")
_ALTERNATIVES_IN_A_CHAIN = 12
_STRIP_CYCLES = 300


Ways: TypeAlias = Sequence[tuple[Link, Sequence[Stage]]]
"""Each link of a kernel, with the stages that can compute it."""


def ways_of(workload: Workload, machine: Machine) -> Ways:
    """Return every way to compute a workload. Raises `EmptySpaceError` if there is none."""
    if isinstance(workload.head.primitive, Handwritten):
        raise EmptySpaceError(
            "it is written by hand for the NPU. Write it with aoe.dsl's operations"
        )
    links = links_of(workload) if all(map(_is_known, workload.steps)) else None
    if links is None or any(x.format not in _FORMATS for x in (*workload.inputs, workload.output)):
        raise EmptySpaceError("a processor has no kernel for these steps in these formats")
    return [(link, stages_of(link.workload, machine)) for link in links]


class Call(NamedTuple):
    """A kernel's stages with their knobs, and its strip."""

    links: Sequence[Link]
    stages: Sequence[tuple[Stage, Schedule]]
    strip: int


class CpuSpace:
    """The processor's Space role. In a chain, each stage's knobs have a prefix, such as `s0_`."""

    point: Sizes = MappingProxyType({})
    """The sizes that it is for, if the kernel's are open."""

    def __init__(self, workload: Workload, machine: Machine, ways: Ways | None = None) -> None:
        """Make the space of a workload of fixed shapes, by default with all its `ways`."""
        ways = ways or ways_of(workload, machine)
        self.workload, self._machine = workload, machine
        self.links = links = [link for link, _ in ways]
        self._candidates = [Candidates(stages, machine.threads) for _, stages in ways]
        self.is_chain = len(links) > 1
        self._prefixes = [f"s{n}_" for n in range(len(links))] if self.is_chain else [""]
        self.levels = [
            [prefix + name for prefix in self._prefixes for name in names]
            for names in (CODE_KNOBS, (*BLOCK_KNOBS, *SPLIT_KNOBS))
        ]
        if self.is_chain:
            self.levels[0].append(STRIP)

    def stages(self, schedule: Schedule) -> list[tuple[Stage, Schedule]]:
        """Return each stage that a schedule selects, with that stage's own knobs."""
        return [
            (each.stage(knobs), knobs)
            for each, knobs in zip(self._candidates, self._knobs_by_stage(schedule), strict=True)
        ]

    def call(self, schedule: Schedule) -> Call:
        """Return what the engine is to run for a schedule."""
        return Call(self.links, self.stages(schedule), schedule.get(STRIP, 0))

    def default(self) -> Schedule:
        return self._default

    @cached_property
    def _default(self) -> Schedule:
        best = self._schedule_from([each.shortlist[0] for each in self._candidates])
        return min(self._with_each_strip(best), key=self._cycles) if self.is_chain else best

    def check(self, schedule: Schedule) -> None:
        if odd := set(self._completed(schedule)).symmetric_difference(
            name for level in self.levels for name in level
        ):
            raise IllegalScheduleError(f"its knobs are another kernel's: see {min(odd)}")
        for candidates, knobs in zip(self._candidates, self._knobs_by_stage(schedule), strict=True):
            candidates.check(knobs)
        if self.is_chain and not 0 <= schedule[STRIP] <= self.links[-1].lines:
            raise IllegalScheduleError(f"a strip cannot have {schedule[STRIP]} lines")

    def expand(self, level: int, parents: Table) -> Table:
        """Return the whole shortlist at the first level, since it is small, and nothing later."""
        return tables.select(parents, slice(0)) if level else self.neighbours(self.default())

    def neighbours(self, schedule: Schedule) -> Table:
        schedule = self._completed(schedule)
        own, found = self._knobs_by_stage(schedule), [schedule]
        for number, candidates in enumerate(self._candidates):
            others = candidates.shortlist
            if schedule.get(STRIP):  # The strips are then what threads share.
                split = {name: own[number][name] for name in SPLIT_KNOBS}
                others = [{**other, **split} for other in others]
            for other in others[: _ALTERNATIVES_IN_A_CHAIN if self.is_chain else None]:
                found.append(
                    {**schedule, **self._schedule_from([*own[:number], other, *own[number + 1 :]])}
                )
            if not self.is_chain:
                found += self._one_knob_away(schedule)
        return self._estimated(found + self._with_each_strip(schedule))

    def widened(self) -> CpuSpace:
        return self

    def adapted(self, schedule: Schedule) -> Table:
        with suppress(IllegalScheduleError):
            self.check(schedule)
            return self._estimated([self._completed(schedule)])
        return tables.select(self._estimated([self.default()]), slice(0))

    def estimate(self, table: Table) -> Column:
        cycles = [
            self._cycles(tables.schedule_at(table, row)) for row in range(tables.length(table))
        ]
        return np.array([each / CYCLES_PER_US for each in cycles], np.float64)

    def estimate_us(self, schedule: Schedule) -> float:
        return self._cycles(schedule) / CYCLES_PER_US

    def _estimated(self, schedules: Iterable[Schedule]) -> Table:
        table = tables.table_of(list({tuple(sorted(s.items())): s for s in schedules}.values()))
        return table | {ESTIMATE: self.estimate(table)}

    def _one_knob_away(self, schedule: Schedule) -> list[Schedule]:
        options = self._candidates[0].stage(schedule).block_options()
        return [{**schedule, name: value} for name, values in options.items() for value in values]

    def _with_each_strip(self, schedule: Schedule) -> list[Schedule]:
        if not self.is_chain:
            return []
        lines = self.links[-1].lines
        strips = {0, 1, *(ceil_div(lines, 2**n) for n in range(lines.bit_length()))}
        stages = [stage for stage, _ in self.stages(schedule)]
        if stages[-1].rows == self.links[-1].all_lines:  # Each line is a row, so tiles count.
            units = (stage.row_unit for stage in stages if stage.keeps_scratch)
            strips.update(unit * n for unit in units for n in (2, 4, 6) if unit * n < lines)
        return [{**schedule, STRIP: strip} for strip in sorted(strips)]

    def _cycles(self, schedule: Schedule) -> float:
        """Estimate the cycles of the whole kernel, on all threads."""
        stages, machine, links = self.stages(schedule), self._machine, self.links
        passed = sum(link.all_lines * link.line_bytes for link in links[:-1])
        through_l3 = passed / L3_BYTES_PER_CYCLE / machine.threads
        if not (strip := schedule.get(STRIP)):
            each = (c.cycles(*stage) for c, stage in zip(self._candidates, stages, strict=True))
            through_memory = passed / DRAM_BYTES_PER_CYCLE / machine.threads
            return float(sum(each) + (through_memory if passed > machine.l3_bytes else through_l3))
        own_lines = ceil_div(links[-1].all_lines, machine.threads)
        strips = own_lines / links[-1].lines * ceil_div(links[-1].lines, strip)
        resumed = max(strips - ceil_div(own_lines, links[-1].lines), 0)
        is_parallel = machine.threads > 1
        cycles = (BARRIER_CYCLES if is_parallel else 0) + strips * _STRIP_CYCLES * len(links)
        for (stage, knobs), link, held in zip(stages, links, held_lines(links, 1), strict=True):
            # Lines at the border between two threads are computed by both.
            halo = (held - 1) / 2 if is_parallel else 0
            lines = link.all_lines * own_lines / links[-1].all_lines + halo
            rows = max(round(stage.rows * lines / link.all_lines / strips), 1)
            cycles += strips * float(stage.cycles(knobs, rows, stage.columns))
            cycles -= resumed * stage.kept_cycles(knobs)
        windows = zip(held_lines(links, strip), links[:-1], strict=False)
        spilled = sum(count * link.line_bytes for count, link in windows) / machine.l2_bytes
        return float(cycles + through_l3 * min(spilled, 1) ** 2)

    def _completed(self, schedule: Schedule) -> Schedule:
        later = {prefix + name: 0 for prefix in self._prefixes for name in LATER_KNOBS}
        return {**later, **schedule}

    def _knobs_by_stage(self, schedule: Schedule) -> list[Schedule]:
        schedule = self._completed(schedule)
        return [
            {name: schedule[prefix + name] for name in STAGE_KNOBS} for prefix in self._prefixes
        ]

    def _schedule_from(self, parts: Sequence[Schedule]) -> Schedule:
        pairs = zip(self._prefixes, parts, strict=True)
        return {prefix + name: knobs[name] for prefix, knobs in pairs for name in STAGE_KNOBS}


def _is_known(step: Step) -> bool:
    """Return whether this version has a step's function, since an imported record may name any."""
    function = getattr(step.primitive, "function", "add")
    reducer = getattr(step.primitive, "reducer", "sum")
    return function in FUNCTIONS and reducer in REDUCERS
