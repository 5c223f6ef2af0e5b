"""Checks and times candidates on seeded operands, inside the measuring process."""

from __future__ import annotations

import time
from collections.abc import Sequence
from ctypes import c_double, c_long, c_void_p
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from random import Random

import numpy as np

from aoe.kernels.check_inputs import seeded_operand
from aoe.kernels.compare import EXACT, Tolerance, mismatches
from aoe.kernels.cpu.engine import Engine, Library, addresses_of
from aoe.kernels.cpu.program import Program
from aoe.kernels.cpu.reference import reference_for
from aoe.kernels.cpu.stages.winograd import suits_winograd
from aoe.kernels.errors import ProgramError
from aoe.kernels.ir.formats import Array, Box, Tensor, aligned_array, is_float, whole
from aoe.kernels.ir.primitives import Bfloat16Conv, Bfloat16MatMul, Map
from aoe.kernels.ir.workload import Workload

_MAX_CHECKED_WORK = 1 << 29
"""The reference computes about this many multiply-adds at most."""
_POISON = 0xFF
"""The byte that fills a result before a run. As a float it is NaN, so unwritten elements show."""
_SMOOTH = {"add", "sub", "mul", "max", "min", "relu", "neg", "abs", "sigmoid", "tanh", "erf"}
_SHARE_OF_TIES = 0.01
"""The share of results that may fall on the other side of a discontinuity, as in rounding."""

_library = lru_cache(32)(Library)


@dataclass(frozen=True, slots=True)
class Candidate:
    """A compiled schedule, as it is sent to the measuring process."""

    program: Program
    engine: bytes
    stages: Sequence[bytes]
    """A library for each of the program's codes."""


def time_candidates(
    workload: Workload,
    candidates: Sequence[Candidate],
    l3_bytes: int,
    rounds: range,
    seconds: float,
) -> list[list[float]]:
    """Check each candidate, and return its microseconds in each of some interleaved rounds.

    The number of rounds is in `rounds`, and as large as fits in `seconds`. Raises `ProgramError` if
    a candidate computes wrong numbers.
    """
    operands = _operands(workload)
    runners = [_LoadedCandidate(candidate, operands, l3_bytes) for candidate in candidates]
    try:
        for runner in runners:
            operands.arrays[-1].reshape(-1).view(np.uint8).fill(_POISON)
            runner.time()
            operands.check()
        times: list[list[float]] = [[] for _ in runners]
        deadline = time.monotonic() + seconds
        for done in range(rounds.stop):
            if done >= rounds.start and time.monotonic() > deadline:
                break
            # The order alternates, so that no candidate gains from its place in a round.
            pairs = list(zip(runners, times, strict=True))
            for runner, own in pairs if done % 2 else reversed(pairs):
                own.append(runner.time())
        return times
    finally:
        for runner in runners:
            runner.engine.stop()


def prepare_operands(workload: Workload) -> None:
    """Compute a workload's operands and expected results, outside the timeout of a run."""
    _operands(workload)


class _Operands:
    """A workload's seeded inputs, room for its result, and what the checked parts should hold."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        types = (*workload.inputs, workload.output)
        if any(type.spare for type in types):
            raise ProgramError("it has spare lines, and only dense operands are measured")
        self.arrays = [aligned_array(x.layout.stored_shape, x.dtype) for x in types]
        for number, array in enumerate(self.arrays[:-1]):
            array[...] = seeded_operand(workload, number).stored
        is_inexact = suits_winograd(workload) and is_float(workload.head.dtype)
        if is_inexact and not _is_smooth(workload):
            # Round operands put many sums on the very edge of a step, and this method is not exact.
            image = self.arrays[workload.head.arguments[0]].reshape(-1)
            image += np.sin(np.arange(image.size, dtype=np.float32)) / 32
        reference = reference_for(workload)
        *inputs, self._result = (
            Tensor(x.layout, a) for x, a in zip(types, self.arrays, strict=True)
        )
        self._expected = {
            box: reference.evaluate_box(box, lambda number, part: inputs[number].read(part))
            for box in _checked_boxes(workload)
        }

    def check(self) -> None:
        for box, expected in self._expected.items():
            _compare(self.workload, self._result.read(box), expected)


_operands = lru_cache(1)(_Operands)


class _LoadedCandidate:
    """A candidate that is loaded, and ready to be timed."""

    def __init__(self, candidate: Candidate, operands: _Operands, l3_bytes: int) -> None:
        program, library = candidate.program, _library(candidate.engine)
        self._stages = list(map(_library, candidate.stages))
        codes = [
            (each.address(code.symbol), each.address(f"{code.symbol}_pack") if code.packs else 0)
            for code, each in zip(program.codes, self._stages, strict=True)
        ]
        rows = (codes, program.stages, program.kernels, program.packings, program.operands)
        self._tables = [np.array(table, np.int64) for table in rows]
        self._program = np.array([*addresses_of(self._tables), *program.sizes], np.int64)
        self._values = np.array(program.point_values, np.int64)
        self._addresses = addresses_of([*operands.arrays, self._values])
        self.engine = Engine(
            library, self._addresses, program.threads, program=self._program.ctypes.data
        )

        inputs, packed = operands.workload.inputs, {row.tensor for row in program.packings}
        cold = [
            x.layout.nbytes if x.place == "weight" and n not in packed else 0
            for n, x in enumerate(inputs)
        ]
        is_packed_cold = any(inputs[n].place == "weight" for n in packed)
        cold += [0, 0, program.sizes.packed_bytes if is_packed_cold else 0]
        # What is far larger than the cache leaves it by itself.
        self._cold = np.array([n if n < 3 * l3_bytes else 0 for n in cold], np.int64)
        self._time = library.symbols.aoe_time
        self._time.restype, self._time.argtypes = c_double, [c_void_p, c_void_p, c_long, c_void_p]

    def time(self) -> float:
        """Run the kernel once, and return its microseconds."""
        addresses = self._addresses
        us: float = self._time(
            self.engine.handle, addresses.ctypes.data, len(addresses), self._cold.ctypes.data
        )
        if us < 0:
            raise MemoryError
        return us


def _checked_boxes(workload: Workload) -> list[Box]:
    """Return a small result whole; of a large one, its two ends and a seeded slab between."""
    shape = workload.output.shape
    work = workload.multiply_adds + 16 * sum(map(prod, workload.shapes[len(workload.inputs) :]))
    if work <= _MAX_CHECKED_WORK or not shape:
        return [whole(shape)]
    axis = shape.index(max(shape))
    count = max(shape[axis] * _MAX_CHECKED_WORK // work // 3, 1)
    last = shape[axis] - count
    middle = Random(workload.key).choice(range(count, last - count + 1) or [last])
    spans = [(start, start + count) for start in sorted({0, middle, last})]
    return [(*whole(shape[:axis]), span, *whole(shape[axis + 1 :])) for span in spans]


def _is_smooth(workload: Workload) -> bool:
    """Return whether the element-wise steps are continuous, so that small errors stay small."""
    primitives = (step.primitive for step in workload.steps[1:])
    return all(each.function in _SMOOTH for each in primitives if isinstance(each, Map))


def _compare(workload: Workload, actual: Array, expected: Array) -> None:
    """Raise `ProgramError` if the results differ by more than the order of the sums explains.

    A discontinuous step can make much of a small difference, so a few may differ after one.
    """
    primitives = [step.primitive for step in workload.steps]
    is_low_precision = any(isinstance(each, Bfloat16Conv | Bfloat16MatMul) for each in primitives)
    is_low_precision |= "float16" in (*workload.dtypes, workload.output.dtype)
    tolerance = Tolerance(absolute=1e-6, of_largest=1e-2 if is_low_precision else 1e-3)
    wrong = np.count_nonzero(
        mismatches(actual, expected, tolerance if is_float(expected.dtype.name) else EXACT)
    )
    if wrong > (0 if _is_smooth(workload) else 1 + _SHARE_OF_TIES * expected.size):
        raise ProgramError(f"{wrong} of {expected.size} results differ from the reference")
