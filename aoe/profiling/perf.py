"""A model under load: its statistics, and what holds it back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from math import ceil, fsum
from typing import Any

from aoe.compiled import CompiledModel
from aoe.profiling.queueing import Load, Request, Service, simulate_load

_SATURATED = 0.85
_CROWDED = 3
"""A latency so many times that of a lone request is mostly waiting."""


def service_of(model: CompiledModel, *, transfers: bool) -> Service:
    plan, target = model.build.plan, model.build.target

    def crossing(tensors: Iterable[int]) -> float:
        return fsum(target.transfer_us(plan.tensors[t].nbytes) for t in tensors) if transfers else 0

    host_us = target.inference_us
    return Service(
        crossing(plan.inputs.values()),
        host_us,
        model.latency_us - host_us,
        crossing(plan.outputs.values()),
    )


def measure(service: Service, load: Load, warm_up: int, batch: int) -> dict[str, Any]:
    """The first `warm_up` requests are not counted."""
    run = simulate_load(service, replace(load, requests=warm_up + load.requests))
    counted = run.requests[warm_up:]
    # The clock starts as the warm-up ends, when the pipeline is as full as it will be at the end.
    start = max((each.ended for each in run.requests[:warm_up]), default=0)
    start = min(
        start,
        min(each.ended for each in counted) - min(each.total_us for each in counted) / load.threads,
    )
    elapsed_us = max(each.ended for each in counted) - start
    stages = ("input_us", "inference_us", "output_us", "total_us")
    work = {
        "input link": service.input_us,
        "device": service.compute_us * load.loops,
        "output link": service.output_us,
    }
    busy = {
        name: min(len(counted) * us / load.devices / elapsed_us, 1) for name, us in work.items()
    }
    names = ("input", "inference", "output", "end_to_end")
    times = {name: _statistics(counted, stage) for name, stage in zip(names, stages, strict=True)}
    cause, advice = _diagnosis(service, load, busy, times["end_to_end"]["avg"] * 1000)
    return {
        "ms": times,
        "qps": len(counted) * load.loops * batch / elapsed_us * 1e6,
        "longest_queue": run.longest_queue,
        "busy": busy,
        "diagnosis": cause,
        "advice": advice,
    }


def _statistics(requests: list[Request], stage: str) -> dict[str, float]:
    ms = sorted(getattr(request, stage) / 1000 for request in requests)
    return {
        "avg": fsum(ms) / len(ms),
        "min": ms[0],
        "max": ms[-1],
        "p99": ms[ceil(0.99 * len(ms)) - 1],
    }


def _diagnosis(
    service: Service, load: Load, busy: dict[str, float], latency_us: float
) -> tuple[str, str]:
    alone_us = (
        service.input_us + load.loops * (service.host_us + service.compute_us) + service.output_us
    )
    busiest = max(busy, key=busy.__getitem__)
    if busy[busiest] < _SATURATED:
        if load.interval_us is not None and latency_us < _CROWDED * alone_us:
            return (
                "settings",
                "Requests come more slowly than they could be served. Lower the interval.",
            )
        scarce = "threads" if load.threads <= load.devices * load.streams else "streams"
        return "settings", f"Nothing is kept busy, as too few requests overlap. Use more {scarce}."
    if latency_us > _CROWDED * alone_us:
        fewer = "fewer threads" if load.interval_us is None else "a longer interval"
        return "contention", (
            f"Requests mostly wait for the {busiest}. Use {fewer}, "
            "which loses no throughput, or more devices."
        )
    if busiest == "device":
        return (
            "compute",
            "The device is the limit. Tune the model, try a larger batch, or add devices.",
        )
    fix = "input_fp16_nodes or AIPP" if busiest == "input link" else "output_type or out_nodes"
    return "transfer", f"The {busiest} is the limit. Send fewer bytes, with {fix}."
