"""Writes one inference in the Trace Event format, which Perfetto opens."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

from aoe.artifact.build import Build, time_of
from aoe.artifact.latency import PlanTime
from aoe.kernels.runner import Span, timing_label
from aoe.kernels.target import Target

MAX_SPANS = 300_000
"""Beyond this many, loops are shown more briefly, so that the file stays quick to open."""
_LOOP_LIMITS = (MAX_SPANS, 512, 64)
_BRIEFEST = 8
_FIRST_THREAD = 1000
"""Above every process's number: a viewer takes a thread with that number for the main one."""

_Event = dict[str, Any]


def write_trace(build: Build, file: BinaryIO, time: PlanTime | None = None) -> None:
    """Write the trace, by default with the times that the model was compiled with."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    file.write(b'{"displayTimeUnit": "ns", "traceEvents": [')
    file.writelines(
        f"{',' if number else ''}\n{encode(event)}".encode()
        for number, event in enumerate(_events(build, time or time_of(build)))
    )
    file.write(b"]}\n")


def _events(build: Build, time: PlanTime) -> Iterator[_Event]:
    target, spans = build.target, _spans(build)
    rows, now = _Rows(target), time.total_us - sum(step.us for step in time.steps)
    yield from rows.place(Span(None, "host", "start it, and wait for it", 0, now), "inference", 0)
    for step in (step for step in time.steps if step.runs):
        yield from rows.place(Span(None, "layers", step.type, 0, step.us), step.name, now)
        for span in spans.get(step.workload_key or "", ()):
            yield from rows.place(span, step.name, now)
        now += step.us


def _spans(build: Build) -> dict[str, list[Span]]:
    """Return each workload's spans, in the most detail that the whole model has room for."""
    runs = Counter(kernel.workload.key for kernel in build.plan.kernels)

    usage = build.target.runner.usage
    spans_of = {
        key: usage(w, build.choices[key].schedule).spans for key, w in build.workloads.items()
    }

    for limit in _LOOP_LIMITS:
        spans, room = {}, MAX_SPANS
        for key, count in runs.most_common():
            spans[key] = list(islice(spans_of[key](limit), room // count + 1))
            if (room := room - count * len(spans[key])) < 0:
                break
        else:
            return spans
    return {key: list(spans_of[key](_BRIEFEST)) for key in spans_of}


class _Rows:
    """Places spans in a viewer's rows: the chip and each core are processes, and units threads."""

    def __init__(self, target: Target) -> None:
        self._chip, self._label = target.name, timing_label(target)
        self._places: dict[tuple[int | None, str], dict[str, int]] = {}
        self._ends_ns: dict[int, int] = {}

    def place(self, span: Span, layer: str, offset_us: float) -> Iterator[_Event]:
        if (row := (span.core, span.unit)) not in self._places:
            yield from self._add(*row)
        place, start_us = self._places[row], offset_us + span.start_us
        # A viewer drops a span that overlaps the one before, if only by a rounding error.
        start = max(round(1000 * start_us), self._ends_ns.get(place["tid"], 0))
        end = self._ends_ns[place["tid"]] = max(round(1000 * (start_us + span.us)), start)
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        yield {"ph": "X", **place, "name": layer, **times, "args": {"does": span.name}}

    def _add(self, core: int | None, unit: str) -> Iterator[_Event]:
        process, title = (1, self._chip) if core is None else (core + 2, f"core {core}")
        place = {"pid": process, "tid": _FIRST_THREAD + len(self._places)}
        self._places[core, unit] = place
        yield {
            "ph": "M",
            **place,
            "name": "process_name",
            "args": {"name": f"{title} ({self._label})"},
        }
        yield {"ph": "M", **place, "name": "thread_name", "args": {"name": unit}}
