"""Simulates a model under load, and reports its statistics and its bottleneck."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import ceil, fsum, inf
from typing import Any, Literal, NamedTuple

from aoe.errors import InputError
from aoe.profiling.queueing import Load, Request, Service, simulate_load
from aoe.runtime.model import CompiledModel
from aoe.support.figures import rounded

_SATURATED = 0.85
_NEARLY_FULL = 0.95
_TRIAL_ROUNDS, _TRIAL_LOOPS, _TRIAL_OVERLAP = 24, 16, 32
"""These limits keep a trial run short."""
_CROWDED = 2
"""A latency this many times that of a lone request is mostly waiting."""
_REMEDIES = {
    "input_link": "Send fewer bytes, with input_fp16_nodes or AIPP, or add devices.",
    "device": "Tune the model, try a larger batch, or add devices. `aoe profile` shows its layers.",
    "output_link": "Fetch fewer bytes, with output_type or out_nodes, or add devices.",
}


class Diagnosis(NamedTuple):
    cause: Literal["transfer", "compute", "contention", "settings"]
    advice: str


def service_of(model: CompiledModel, *, transfers: bool) -> Service:
    """Return the times of one request's stages, with or without the transfers."""
    plan, target = model.build.plan, model.build.target

    def transfer_us(tensors: Iterable[int]) -> float:
        return fsum(
            target.hardware.transfer_us(plan.tensors[t].nbytes) for t in tensors if transfers
        )

    return Service(
        input_us=transfer_us(plan.inputs.values()),
        host_us=target.hardware.inference_us,
        compute_us=model.latency_us - target.hardware.inference_us,
        output_us=transfer_us(plan.outputs.values()),
    )


def measure(service: Service, load: Load, warm_up: int, batch: int) -> dict[str, Any]:
    """Simulate a load, and return its latencies, throughput and diagnosis as JSON values.

    `warm_up` more requests go first. They fill the queues, and their times are not counted.
    """
    work = _work(service, load)
    if not any(work.values()):
        raise InputError("The model computes nothing, so there is no load. Leave out --infer_only.")
    run = simulate_load(service, replace(load, requests=warm_up + load.requests))
    counted = run.requests[warm_up:]
    # The warm-up's work overlaps the rest, so rates are over both, up to the last interval's end.
    last_us = max(each.ended for each in run.requests)
    rate = len(run.requests) / max(last_us, len(run.requests) * (load.interval_us or 0))
    times = statistics_of(counted)
    cause, advice = _diagnosis(service, load, 1000 * times["end_to_end"]["avg"], batch)
    return {
        "ms": times,
        "qps": rate * load.loops * batch * 1e6,
        "longest_queue": run.longest_queue,
        "busy": {name: rate * us / load.devices for name, us in work.items()},
        "diagnosis": cause,
        "advice": advice,
    }


def _work(service: Service, load: Load) -> dict[str, float]:
    """Return how long a request holds each resource that serves one request at a time."""
    return {
        "input_link": service.input_us,
        "device": service.compute_us * load.loops,
        "output_link": service.output_us,
    }


def statistics_of(requests: Sequence[Request]) -> dict[str, dict[str, float]]:
    """Return the average, minimum, maximum and p99 of each stage, in milliseconds."""
    return {
        "input": _statistics(each.input_us for each in requests),
        "inference": _statistics(each.inference_us for each in requests),
        "output": _statistics(each.output_us for each in requests),
        "end_to_end": _statistics(each.total_us for each in requests),
    }


def _statistics(times_us: Iterable[float]) -> dict[str, float]:
    ms = sorted(us / 1000 for us in times_us)
    p99 = ms[ceil(99 * len(ms) / 100) - 1]
    return {"avg": fsum(ms) / len(ms), "min": ms[0], "max": ms[-1], "p99": p99}


def _diagnosis(service: Service, load: Load, latency_us: float, batch: int) -> Diagnosis:
    """Find the bottleneck from the steady-state rates, so that a short run does not mislead."""
    work = _work(service, load)
    busiest = max(work, key=work.__getitem__)
    name = busiest.replace("_", " ")
    alone_us = _alone_us(service, load)
    capacity = load.devices / work[busiest]
    each, extra = divmod(load.at_once, load.devices)
    admitted = (load.devices - extra) * _steady_rate(service, load, each)
    admitted += extra * _steady_rate(service, load, each + 1)
    offered = inf if load.interval_us is None else 1 / load.interval_us
    # By Little's law, no fewer requests at once keep the busiest part of a device busy.
    enough = ceil(alone_us / work[busiest])
    while (full := _steady_rate(service, load, enough)) * work[busiest] < _NEARLY_FULL:
        enough += 1
    threads = f"--threads {enough * load.devices}"
    peak = f"{rounded(capacity * load.loops * batch * 1e6)} queries a second"

    if min(admitted, offered) < _SATURATED * capacity:
        changes = []
        if load.threads < enough * load.devices:
            changes.append(threads)
        if load.streams < enough:
            changes.append(f"--streams {enough}")
        if offered < capacity:
            changes.append(_interval_for(full * load.devices))
        why = "Requests come too seldom" if offered < admitted else "Too few requests overlap"
        return Diagnosis(
            "settings", f"{why} to keep the {name} busy. Use {' '.join(changes)} for up to {peak}."
        )
    is_closed, served = load.interval_us is None, min(capacity, admitted)
    is_pressed = load.threads > enough * load.devices if is_closed else offered > served
    if is_pressed and latency_us > _CROWDED * alone_us:
        fewer = threads if is_closed else _interval_for(served)
        return Diagnosis(
            "contention",
            f"Requests spend {1 - alone_us / latency_us:.0%} of their time waiting, and the {name} "
            f"is the limit. Use {fewer} for the same throughput with less waiting, or add devices.",
        )
    cause: Literal["compute", "transfer"] = "compute" if busiest == "device" else "transfer"
    return Diagnosis(cause, f"The {name} is the limit, at {peak}. {_REMEDIES[busiest]}")


def _alone_us(service: Service, load: Load) -> float:
    return fsum(_work(service, load).values()) + service.host_us * load.loops


def _steady_rate(service: Service, load: Load, at_once: int) -> float:
    """Return the requests a microsecond of one device that always has `at_once` under way."""
    limit = min(at_once / _alone_us(service, load), 1 / max(_work(service, load).values()))
    if load.loops == 1 or not 1 < at_once <= _TRIAL_OVERLAP:
        return limit
    # Loops that take turns on the device end together, and it then rests during their transfers.
    # Only a trial shows how much that costs. Fewer and longer loops behave alike.
    loops = min(load.loops, _TRIAL_LOOPS)
    longer = load.loops / loops
    service = service._replace(
        host_us=service.host_us * longer, compute_us=service.compute_us * longer
    )
    trial = Load(_TRIAL_ROUNDS * at_once, loops, threads=at_once, streams=at_once)
    steady = simulate_load(service, trial).requests[4 * at_once : -2 * at_once]
    return min(limit, at_once * len(steady) / fsum(each.total_us for each in steady))


def _interval_for(requests_per_us: float) -> str:
    """Return the `--interval` flag for a rate, rounded up, as a shorter one lets a queue grow."""
    return f"--interval {ceil(10 / requests_per_us) / 10_000}"
