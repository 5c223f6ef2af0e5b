"""Measures kernels: each is compiled, and then checked and timed in a child process."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache

from aoe.kernels.child import Child
from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.peaks import Peaks, measure_peaks, peaks_source
from aoe.kernels.cpu.program import Program, engine_source
from aoe.kernels.cpu.source import render_template
from aoe.kernels.cpu.toolchain import Toolchain
from aoe.kernels.cpu.trial import Candidate, prepare_operands, time_candidates
from aoe.kernels.ir.workload import Workload, digest
from aoe.kernels.quiet import is_busy, making_noise, measuring

BASE_TIMEOUT_SECONDS = 20.0

_TIMEOUT_FACTOR = 30
"""Each run adds this many times its estimate to the timeout."""
_REFERENCE_SECONDS = 600
_ABOVE_ROUNDING = 1 + 1e-9

_child = Child()


class Stopwatch:
    """The parent's side of a measurement. `trial.py` is the child's."""

    def __init__(self, machine: Machine, toolchain: Toolchain) -> None:
        self._machine, self._toolchain = machine, toolchain
        self.library_of = lru_cache(256)(self._new_library)
        self._has_measured_peaks = False

    def times(
        self,
        workload: Workload,
        programs: Sequence[Program],
        estimate_us: float,
        rounds: range,
        seconds: float,
    ) -> list[list[float]]:
        """Return each program's microseconds in each round, as `time_candidates` does.

        Raises `ProgramError` if one of them crashes, hangs or computes wrong numbers.
        """
        candidates = [
            Candidate(
                program, self._engine, [self.library_of(code.source) for code in program.codes]
            )
            for program in programs
        ]
        with making_noise():
            _child.call(prepare_operands, workload, seconds=_REFERENCE_SECONDS)
        runs = len(programs) * (rounds.start + 1)
        timeout = BASE_TIMEOUT_SECONDS + runs * _TIMEOUT_FACTOR * estimate_us / 1e6
        arguments = workload, candidates, self._machine.l3_bytes, rounds, seconds
        with measuring():
            return _child.call(time_candidates, *arguments, seconds=timeout)

    @cached_property
    def peaks(self) -> Peaks:
        """This machine's peak rates. The compile cache keeps the best that were ever measured.

        Each process measures them again, until one has done so on a quiet machine.
        """
        peaks, was_quiet = self._stored_peaks()
        return peaks if was_quiet else self._measure_peaks()

    def raise_peaks(self, reached: Peaks) -> None:
        """Measure the peaks again if a run has beaten them, and raise them to its rates."""
        if (known := self.peaks).at_least(reached) != known:
            fresh = known if self._has_measured_peaks else self._measure_peaks()
            self.peaks = fresh.at_least(Peaks(*(rate * _ABOVE_ROUNDING for rate in reached)))

    def _stored_peaks(self) -> tuple[Peaks, bool]:
        stored = self._toolchain.cache.find(self._peaks_key)
        rates, was_quiet = json.loads(stored) if stored else ((0, 0), False)
        return Peaks(*rates), was_quiet

    def _measure_peaks(self) -> Peaks:
        machine, library = self._machine, self.library_of(peaks_source(self._machine))
        began_busy = is_busy(machine.threads)
        with measuring():
            peaks = _child.call(measure_peaks, library, machine, seconds=_REFERENCE_SECONDS)
        earlier, was_quiet = self._stored_peaks()
        peaks, self._has_measured_peaks = peaks.at_least(earlier), True
        was_quiet = was_quiet or not (began_busy or is_busy(machine.threads))
        self._toolchain.cache.put(self._peaks_key, json.dumps([peaks, was_quiet]).encode())
        return peaks

    @cached_property
    def _peaks_key(self) -> str:
        return digest(["best peaks", self._machine.to_json(), self._toolchain.version])

    @cached_property
    def _engine(self) -> bytes:
        source = engine_source() + render_template("timing.c")
        return self._toolchain.library([self._toolchain.object(source, for_any_processor=True)])

    def _new_library(self, source: str) -> bytes:
        return self._toolchain.library([self._toolchain.object(source)])
