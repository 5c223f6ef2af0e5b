"""Simulates the time that a tile program takes. Every reported time comes from here.

An instruction starts once it is issued, its pipe is idle and its flags are set. So the clocks after
a body are maxima of the clocks before it plus constants: a matrix in (max, +) algebra. A long loop
is that matrix raised to a power, which gives its steady state exactly, in a number of steps that
grows with the logarithm of its length.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from aoe.kernels.ir.formats import FRACTAL_ROWS, Array
from aoe.kernels.npu.access import Access
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.program import (
    Begin,
    Body,
    Buffer,
    Compute,
    Copy,
    Fill,
    FixPipe,
    Instruction,
    Load,
    Loop,
    Mmad,
    Operation,
    Phase,
    Pipe,
    Program,
    Store,
    Unfold,
    operations,
)

Clocks: TypeAlias = list[Any]
"""When each pipe is idle and each flag is set: numbers, or the rows of a (max, +) matrix."""
_Transfer: TypeAlias = Load | Store | FixPipe

_INSTRUCTIONS_WORTH_A_MATRIX = 200


def simulate(program: Program, costs: Costs, *, in_full: bool = False) -> float:
    """Return the program's microseconds, launch included.

    `in_full` steps through every instruction of every core, with no shortcuts.
    """
    total = fixed_us(program, costs)
    for phase in program.all_phases:
        cores = phase.grid.cores
        durations = Durations(phase, costs)
        timeline = Timeline(phase, durations, in_full)
        timed = (
            map(phase.body_of, range(cores)) if in_full else map(phase.outline_of, phase.busiest)
        )
        cycles = max(map(timeline.end, timed))
        total += costs.kernel_us(cycles, durations.dram_bytes, cores)
    return float(total)


def fixed_us(program: Program, costs: Costs) -> float:
    """Return the time outside the program's phases: its launch, and waits between them."""
    total = costs.overheads.launch_us + len(program.conversions) * costs.overheads.barrier_us
    if program.workspace is not None:
        total += costs.workspace_us(program.workspace.layout.nbytes)
    return total + costs.merging_us(float(program.sharers))


class Durations:
    """Gives each operation's cycles, while all the phase's cores share DRAM evenly."""

    def __init__(self, phase: Phase, costs: Costs) -> None:
        self._costs, self._units, self._grid = costs, phase.vector_units, phase.grid
        self._is_matmul = phase.is_matmul
        requested: dict[Access, float] = defaultdict(float)
        fresh: dict[Access, float] = defaultdict(float)
        busy_cores = float(phase.grid.busy_cores)
        for operation, repeats in operations(phase.outline_of(0)):
            if isinstance(operation, _Transfer):
                access = operation.source if isinstance(operation, Load) else operation.target
                nbytes = access.traffic(operation.extents)[0] * repeats * busy_cores
                requested[access] += nbytes
                fresh[access] += nbytes * access.fresh_part(operation.extents)
        missed = {a: float(costs.missed_bytes(a, n, phase.grid)) for a, n in fresh.items()}
        self._misses = {access: nbytes / requested[access] for access, nbytes in missed.items()}
        self.dram_bytes = sum(missed.values()) + phase.spilled_bytes

    def issue(self, operation: Operation) -> float:
        """Return the cycles that the scalar unit takes to prepare and dispatch an operation."""
        overheads = self._costs.overheads
        if self._is_matmul and isinstance(operation, Mmad):
            return overheads.issue_cycles + overheads.step_issue_cycles
        if self._is_matmul and isinstance(operation, Begin):
            return overheads.issue_cycles + overheads.tile_issue_cycles
        return overheads.issue_cycles

    def of(self, operation: Operation) -> float:
        """Return the cycles for which an operation keeps its pipe busy."""
        costs, overheads = self._costs, self._costs.overheads
        match operation:
            case Unfold(_, target, matrix, extents, rows):
                fractals = rows // FRACTAL_ROWS * (extents[matrix.depth_axis] // matrix.lanes)
                each = costs.unfold_per_fractal(matrix, extents, target.memory == "L0A")
                cycles = overheads.unfold_cycles + fractals * each
            case Mmad(_, _, _, rows, columns, depth, lanes):
                products = rows * columns * depth // (FRACTAL_ROWS**2 * lanes)
                cycles = overheads.mmad_cycles + products * costs.cube_cycles
            case Load(source, _, extents, stored_as, indices):
                port = costs.load_port(source, stored_as, extents)
                cycles = overheads.load_cycles + self._streaming(operation, source, port)
                if indices is not None:
                    cycles += indices.tile(extents)[0] * overheads.lookup_cycles
            case Store(_, target):
                port = costs.rates.store * self._units
                cycles = overheads.store_cycles + self._streaming(operation, target, port)
            case FixPipe(_, _, target, extents):
                port = costs.fixpipe_port(target, extents)
                cycles = overheads.store_cycles + self._streaming(operation, target, port)
            case Copy(source, target, tile, extents):
                cycles = costs.copy(
                    source.memory, target.memory, tile.tile_bytes(extents), self._units
                )
            case Compute(chain, _, _, _, extents, fold):
                cycles = costs.compute(chain, extents, fold, self._units)
            case Fill(_, tile, extents):
                cycles = costs.vector(tile.tile_bytes(extents), 1)
            case Begin():
                cycles = 0  # The first matmul overwrites the accumulator.
        return float(cycles)

    def _streaming(self, operation: _Transfer, access: Access, port: float) -> float:
        nbytes, run = access.traffic(operation.extents)
        return float(self._costs.streaming(nbytes, run, port, self._misses[access], self._grid))


class Timeline:
    """Advances the clocks of one core's pipes and flags through a phase's instructions."""

    def __init__(self, phase: Phase, durations: Durations, in_full: bool) -> None:
        self._durations, self._in_full = durations, in_full
        self._cycles: dict[Instruction, tuple[float, float]] = {}
        """The time to issue each instruction, and the time to run it."""
        self._sizes: dict[Loop, int] = {}
        self._powers: dict[Loop, tuple[list[int], Array]] = {}
        self._filled: dict[Buffer, int] = {}
        """Each buffer's clocks: "filled", then "free" for each slot in order of use."""
        self._count = len(Pipe)
        for buffer in phase.buffers:
            self._filled[buffer] = self._count
            self._count += 1 + buffer.slots

    def end(self, body: Body) -> float:
        """Return the cycle at which a core that runs `body` finishes."""
        self.advance(body, clocks := self.start())
        return float(max(clocks))

    def start(self) -> Clocks:
        """Return the clocks at the start of the phase."""
        return [0.0] * self._count

    def advance(self, body: Body, clocks: Clocks) -> None:
        """Move the clocks, in place, to the end of `body`."""
        self._run(body, clocks, _later)

    def _run(self, body: Body, clocks: Clocks, later: Callable[[Any, Any], Any]) -> None:
        filled = self._filled
        for item in body:
            if isinstance(item, Loop):
                self._loop(item, clocks, later)
                continue
            time = clocks[item.pipe]
            for buffer in item.wait_free:
                time = later(time, clocks[filled[buffer] + 1])
            for buffer in item.wait_filled:
                time = later(time, clocks[filled[buffer]])
            if item.operation is not None:
                issue, cycles = self._cycles.get(item) or self._timed(item, item.operation)
                clocks[0] = issued = clocks[0] + issue
                time = later(time, issued) + cycles
            clocks[item.pipe] = time
            for buffer in item.set_filled:
                clocks[filled[buffer]] = time
            for buffer in item.set_free:
                first, last = filled[buffer] + 1, filled[buffer] + buffer.slots
                clocks[first], clocks[last] = clocks[last], time

    def _timed(self, instruction: Instruction, operation: Operation) -> tuple[float, float]:
        cycles = self._durations.issue(operation), self._durations.of(operation)
        self._cycles[instruction] = cycles
        return cycles

    def _loop(self, loop: Loop, clocks: Clocks, later: Callable[[Any, Any], Any]) -> None:
        # A step on a matrix's rows costs several times what a step on numbers does.
        limit = _INSTRUCTIONS_WORTH_A_MATRIX // (1 if later is _later else 8)
        if self._in_full or loop.count == 1 or self._size(loop) <= limit:
            for _ in range(loop.count):
                self._run(loop.body, clocks, later)
            return
        touched, power = self._power(loop)
        before = np.array([clocks[clock] for clock in touched])
        after = (power + before).max(axis=1).tolist() if later is _later else _times(power, before)
        for clock, time in zip(touched, after, strict=True):
            clocks[clock] = time

    def _size(self, loop: Loop) -> int:
        if loop not in self._sizes:
            inside = sum(self._size(item) if isinstance(item, Loop) else 1 for item in loop.body)
            self._sizes[loop] = loop.count * inside
        return self._sizes[loop]

    def _power(self, loop: Loop) -> tuple[list[int], Array]:
        """Return the clocks that a loop touches, and the matrix that takes them through it."""
        if loop not in self._powers:
            identity = list(np.where(np.eye(self._count, dtype=bool), 0.0, -np.inf))
            rows = identity.copy()
            self._run(loop.body, rows, np.maximum)
            touched = [i for i, row in enumerate(rows) if i < len(Pipe) or row is not identity[i]]
            power = once = np.array([rows[i] for i in touched])[:, touched]
            for bit in bin(loop.count)[3:]:
                power = _times(power, power)
                if bit == "1":
                    power = _times(power, once)
            self._powers[loop] = touched, power
        return self._powers[loop]


def _later(one: float, other: float) -> float:
    return one if one >= other else other  # noqa: FURB136 (`max` takes twice as long)


def _times(left: Array, right: Array) -> Array:
    """Multiply two matrices in (max, +) algebra."""
    product: Array = (left.T[:, :, None] + right[:, None, :]).max(axis=0)
    return product
