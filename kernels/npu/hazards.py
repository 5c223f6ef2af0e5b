"""Faults that a tile program has whatever its data: overflows, races, deadlocks and gaps."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from math import prod
from typing import TypeAlias

from aoe.kernels.errors import ProgramError
from aoe.kernels.ir.counting import round_up
from aoe.kernels.ir.formats import FRACTAL_ROWS
from aoe.kernels.npu.chip import Chip
from aoe.kernels.npu.program import (
    Begin,
    Body,
    Buffer,
    Compute,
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
    memory_use,
    operations,
)

_Progress: TypeAlias = tuple[int, ...]
"""A vector clock: how many instructions of each pipe are known to have finished."""

_TRIPS_THAT_REUSE_A_SLOT = 3


def check_program(program: Program, chip: Chip) -> None:
    """Raise `ProgramError` if a memory overflows, flags are wrong, or outputs are unwritten."""
    for phase in program.all_phases:
        _check_capacity(phase.buffers, chip)
        bodies = [phase.outline_of(core) for core in range(phase.grid.cores)]
        _check_coverage(phase, bodies)
        # Cores with blocks of equal size run the same instructions.
        for body in {id(inner): inner for inner in map(_innermost, bodies)}.values():
            ordering = _Ordering(phase.buffers)
            ordering.run(body)
            ordering.finish()


def _innermost(body: Body) -> Body:
    while len(body) == 1 and isinstance(body[0], Loop) and body[0].count == 1:
        body = body[0].body
    return body


def _check_capacity(buffers: Iterable[Buffer], chip: Chip) -> None:
    for memory, nbytes in memory_use(buffers).items():
        if nbytes > chip.capacity(memory):
            raise ProgramError(
                f"{memory} overflows: {nbytes} bytes in a memory of {chip.capacity(memory)}"
            )


def check_room(buffer: Buffer, nbytes: int) -> None:
    """Raise `ProgramError` if a tile of this size does not fit a slot of the buffer."""
    if nbytes > buffer.slot_bytes:
        raise ProgramError(
            f"{buffer.memory} overflows: a tile of {nbytes} bytes "
            f"in the {buffer.slot_bytes} of buffer {buffer.name}"
        )


def cube_bytes(operation: Unfold | Begin) -> int:
    """Return the bytes that an operand or an accumulator of the cube takes, in whole fractals."""
    if isinstance(operation, Begin):
        columns = round_up(operation.extents[operation.column_axis], FRACTAL_ROWS)
        return operation.rows * columns * operation.result.layout.itemsize
    matrix = operation.matrix
    return operation.rows * operation.extents[matrix.depth_axis] * matrix.access.layout.itemsize


def _check_coverage(phase: Phase, bodies: Iterable[Body]) -> None:
    written = sum(
        prod(operation.target.tile(operation.extents)) * repeats
        for body in bodies
        for operation, repeats in operations(body)
        if isinstance(operation, Store | FixPipe)
    )
    if written < (size := prod(phase.output.layout.shape)):
        raise ProgramError(f"only {written} of the output's {size} elements are written")


def buffers_of(operation: Operation) -> tuple[list[Buffer], Buffer | None]:
    """Return the buffers that an operation reads, and the one that it writes."""
    read: Iterable[object]
    if isinstance(operation, Compute | FixPipe):
        read = operation.sources
    elif isinstance(operation, Mmad):
        read = (operation.left, operation.right)
    else:
        read = () if isinstance(operation, Load) else (getattr(operation, "source", None),)
    written = operation.target if isinstance(operation.target, Buffer) else None
    return [source for source in read if isinstance(source, Buffer)], written


class _Ordering:
    """Checks that flags order every two uses of a slot, by different pipes, of which one writes."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        start = (0,) * len(Pipe)
        self._progress = [start] * len(Pipe)
        self._free = {buffer: deque([start] * buffer.slots) for buffer in buffers}
        self._filled: dict[Buffer, deque[_Progress]] = defaultdict(deque)
        self._frees: Counter[Buffer] = Counter()
        self._last_write: dict[tuple[Buffer, int], dict[Pipe, int]] = defaultdict(dict)
        self._last_use: dict[tuple[Buffer, int], dict[Pipe, int]] = defaultdict(dict)

    def run(self, body: Body) -> None:
        for item in body:
            if isinstance(item, Loop):
                for _ in range(min(item.count, _TRIPS_THAT_REUSE_A_SLOT)):
                    self.run(item.body)
            else:
                self._step(item)

    def finish(self) -> None:
        """Check that no flag stays set, which would let the next kernel through too early."""
        for buffer, free in self._free.items():
            if self._filled[buffer] or len(free) != buffer.slots:
                raise ProgramError(
                    f"race: the flags of {buffer.name} are not set and awaited in pairs"
                )

    def _step(self, instruction: Instruction) -> None:
        pipe = instruction.pipe
        known = list(self._progress[pipe])
        for flag, tokens, buffers in (
            ("free", self._free, instruction.wait_free),
            ("filled", self._filled, instruction.wait_filled),
        ):
            for buffer in buffers:
                if not tokens[buffer]:
                    raise ProgramError(
                        f"deadlock: {pipe.name} waits for {buffer.name} to be {flag}"
                    )
                known = list(map(max, known, tokens[buffer].popleft()))
        known[pipe] += 1
        now = self._progress[pipe] = tuple(known)
        if instruction.operation is not None:
            self._use(instruction.operation, pipe, now)
        for buffer in instruction.set_filled:
            self._filled[buffer].append(now)
        for buffer in instruction.set_free:
            self._free[buffer].append(now)
            self._frees[buffer] += 1

    def _use(self, operation: Operation, pipe: Pipe, now: _Progress) -> None:
        read, written = buffers_of(operation)
        for buffer in read if written is None else (*read, written):
            slot = buffer, self._frees[buffer] % buffer.slots
            earlier = self._last_use if buffer is written else self._last_write
            for other, count in earlier[slot].items():
                if count > now[other]:
                    raise ProgramError(
                        f"race: no flag orders {other.name} and {pipe.name} on {buffer.name}"
                    )
            self._last_use[slot][pipe] = now[pipe]
            if buffer is written:
                self._last_write[slot][pipe] = now[pipe]
