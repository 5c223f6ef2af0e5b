"""Measures a machine's roofline: how fast its threads can multiply, and read memory."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_float, c_long, c_void_p
from typing import NamedTuple

import numpy as np

from aoe.kernels.cores import usable_cores
from aoe.kernels.cpu.engine import Library
from aoe.kernels.cpu.machine import Machine
from aoe.kernels.cpu.source import render_template

_CHAINS = 12
_ROUNDS = 5_000_000
_TRIES = 20


class Peaks(NamedTuple):
    """The best rates of all threads together. The multiply-adds are in float32."""

    multiply_adds_per_us: float
    """In float32."""
    bytes_per_us: float

    def at_least(self, other: Peaks) -> Peaks:
        return Peaks(*map(max, self, other))


def peaks_source(machine: Machine) -> str:
    return render_template("prelude.h") + render_template(
        "peaks.c", vector_bytes=machine.instructions.vector_bytes
    )


def measure_peaks(contents: bytes, machine: Machine) -> Peaks:
    """Run the library made from `peaks_source` on all threads, and return its best rates."""
    library, threads, cores = Library(contents), machine.threads, usable_cores()
    symbols, nbytes = library.symbols, min(8 * machine.l3_bytes, 1 << 30) // threads
    memory = np.ones((threads, nbytes), np.uint8)

    def rate(work_of_each: int, run: Callable[[int], object]) -> float:
        def run_apart(number: int) -> None:
            os.sched_setaffinity(0, [cores[number % len(cores)]])  # Of this thread alone.
            run(number)

        best = float("inf")
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(_TRIES):
                started = time.perf_counter()
                list(pool.map(run_apart, range(threads)))
                best = min(best, time.perf_counter() - started)
        return threads * work_of_each / best / 1e6

    lanes = machine.instructions.vector_bytes // 4
    return Peaks(
        rate(
            _ROUNDS * _CHAINS * lanes,
            lambda _: symbols.multiply_adds(c_long(_ROUNDS), c_float(0.5)),
        ),
        rate(nbytes, lambda n: symbols.read_bytes(c_void_p(memory[n].ctypes.data), c_long(nbytes))),
    )
