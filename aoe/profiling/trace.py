"""One inference in the Trace Event format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from aoe.compiled import time_of
from aoe.compiled_file import Build
from aoe.kernels.target import Span

_MOST_SPANS = 400_000
"""Roughly. Beyond it, loops are shown more briefly."""
_USUAL_CORES = 8


def write_trace(build: Build, file: BinaryIO) -> None:
    file.write(b'{"displayTimeUnit": "ns", "traceEvents": [')
    file.writelines(
        f"{',' * bool(number)}\n{json.dumps(event, separators=(',', ':'))}".encode()
        for number, event in enumerate(_events(build))
    )
    file.write(b"]}\n")


def _events(build: Build) -> Iterator[dict[str, Any]]:
    target, rows = build.target, dict[tuple[int, str], int]()

    def placed(span: Span, layer: str, offset_us: float) -> Iterator[dict[str, Any]]:
        process = 0 if span.core is None else span.core + 1
        if (process, span.unit) not in rows:
            rows[process, span.unit] = thread = len(rows) + 1000
            title = f"core {span.core}" if process else f"{target.name} ({target.timing})"
            yield {"ph": "M", "pid": process, "name": "process_name", "args": {"name": title}}
            yield {
                "ph": "M",
                "pid": process,
                "tid": thread,
                "name": "thread_name",
                "args": {"name": span.unit},
            }
        # Whole nanoseconds at both ends, or a viewer would see neighbours overlap.
        start, end = (
            round(1000 * (offset_us + us)) for us in (span.start_us, span.start_us + span.us)
        )
        yield {
            "ph": "X",
            "pid": process,
            "tid": rows[process, span.unit],
            "name": layer,
            "ts": start / 1000,
            "dur": (end - start) / 1000,
            "args": {"does": span.name},
        }

    most_each = max(_MOST_SPANS // (_USUAL_CORES * max(len(build.plan.kernels), 1)) // 4, 8)
    spans = {
        key: list(target.spans(kernel.workload, build.choices[key].schedule, most_each))
        for key, kernel in build.plan.distinct_kernels.items()
    }
    now = target.inference_us
    yield from placed(Span(None, "layers", "the host starts it, and waits", 0, now), "inference", 0)
    for step in time_of(build).steps:
        yield from placed(Span(None, "layers", step.type, 0, step.us), step.name, now)
        for span in spans.get(step.workload_key or "", ()):
            yield from placed(span, step.name, now)
        now += step.us
