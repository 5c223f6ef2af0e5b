"""Measures real runs of a model that holds machine code, under load."""

from __future__ import annotations

import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

from aoe.artifact.build import Build
from aoe.errors import InputError
from aoe.kernels.cores import available_cores
from aoe.kernels.quiet import measuring
from aoe.profiling.perf import Diagnosis, statistics_of
from aoe.profiling.queueing import Load, Request
from aoe.runtime.interpreter import accepted_inputs
from aoe.runtime.native import NativeExecutor

_SATURATED = 0.85
_CROWDED = 1.5


def measure_load(
    build: Build,
    inputs: Mapping[str, Any],
    load: Load,
    warm_up: int,
    batch: int,
    *,
    checks_inputs: bool,
) -> dict[str, Any]:
    """Run the model under a load, and return the same figures as `perf.measure`.

    There are no transfers: the time of the input is that of its check, and the output takes none.
    """
    if load.devices > 1:
        raise InputError("A processor is one device. Drop --devices; ncore sets its threads.")
    executor, accepted = NativeExecutor(build), accepted_inputs(build.running_plan, inputs)

    def serve(arrived: float) -> Request:
        started = _now_us()
        own = accepted_inputs(build.running_plan, inputs) if checks_inputs else accepted
        checked = _now_us() if checks_inputs else started
        for _ in range(load.loops):
            executor.run_accepted(own)
        ended = _now_us()
        return Request(arrived, checked - started, (ended - checked) / load.loops, 0, ended)

    with measuring():
        for _ in range(warm_up):
            serve(_now_us())
        requests = _requests_under(load, serve)
        alone_us = serve(_now_us()).total_us

    wall_us = max(each.ended for each in requests) - requests[0].arrived
    wall_us = max(wall_us, len(requests) * (load.interval_us or 0))
    starts = [each.ended - each.input_us - each.inference_us * load.loops for each in requests]
    times = statistics_of(requests)
    busy = (
        _covered_us(sorted(zip(starts, (each.ended for each in requests), strict=True))) / wall_us
    )
    cause, advice = _diagnosis(
        load, executor.threads, busy, 1000 * times["end_to_end"]["avg"] / alone_us
    )
    return {
        "ms": times,
        "qps": len(requests) * load.loops * batch / wall_us * 1e6,
        "longest_queue": _longest_queue(load, requests),
        "busy": {"device": busy},
        "diagnosis": cause,
        "advice": advice,
    }


def _requests_under(load: Load, serve: Callable[[float], Request]) -> list[Request]:
    numbers, streams, stop = count(), threading.Semaphore(load.streams), threading.Event()
    began = _now_us()

    def client() -> list[Request]:
        served = []
        while (number := next(numbers)) < load.requests:
            arrived = began + number * load.interval_us if load.interval_us else _now_us()
            if stop.wait(max(arrived - _now_us(), 0) / 1e6):
                break
            with streams:
                served.append(serve(arrived))
        return served

    with ThreadPoolExecutor(threads := min(load.threads, load.requests)) as pool:
        try:
            clients = [pool.submit(client) for _ in range(threads)]
            return sorted((r for each in clients for r in each.result()), key=lambda r: r.arrived)
        finally:
            stop.set()


def _longest_queue(load: Load, requests: list[Request]) -> int:
    """Return the most requests that, at any arrival, were present but could not be served yet."""
    ends = sorted(each.ended for each in requests)
    present = (n - bisect_right(ends, each.arrived) for n, each in enumerate(requests, 1))
    return max(max(present) - load.at_once, 0)


def _covered_us(spans: list[tuple[float, float]]) -> float:
    total, reached = 0.0, 0.0
    for start, end in spans:
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


def _diagnosis(load: Load, threads: int, busy: float, slowdown: float) -> Diagnosis:
    cores = available_cores()
    if load.interval_us and busy < _SATURATED:
        return Diagnosis(
            "settings",
            f"Requests come too seldom: one is running for {busy:.0%} of the time. "
            "Use a shorter --interval.",
        )
    if (load.threads > 1 or load.interval_us) and slowdown > _CROWDED:
        return Diagnosis(
            "contention",
            f"A request takes {slowdown:.1f} times as long as it does alone. Use fewer --threads "
            "or a longer --interval; or compile with ncore 1, and run a request on each core.",
        )
    if (used := threads + load.at_once - 1) < cores:
        return Diagnosis(
            "settings",
            f"It uses {used} of {cores} cores. Use more --threads, or compile with a larger ncore.",
        )
    return Diagnosis(
        "compute",
        "The processor is the limit. Tune the model, or try a larger batch. "
        "`aoe profile` shows its layers.",
    )


def _now_us() -> float:
    return time.perf_counter() * 1e6
