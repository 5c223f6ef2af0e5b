"""Writes a profile as tables, with the columns of MindSpore Lite's TimeProfiler."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Mapping
from typing import Any

from aoe.runtime.profile.layers import Layer, Profile

_FORMULA_STARTS = ("=", "+", "-", "@")


def profile_json(profile: Profile, loops: int, gear: str | None) -> dict[str, Any]:
    """Return what `aoe profile --json` prints."""
    kernel_us = profile.whole.us

    def row(layer: Layer) -> dict[str, Any]:
        return {
            "name": layer.name,
            "type": layer.type,
            "avg_ms": layer.us / 1000,
            "percent": 100 * layer.us / kernel_us,
            "calledTimes": layer.steps * loops,
            "opTotalTime": layer.us * loops / 1000,
            "bound": layer.bound,
            "dram_bytes": round(layer.dram_bytes),
        }

    return {
        "target": profile.target,
        "timing": profile.timing,
        "calibrated": profile.calibrated,
        "gear": gear,
        "loops": loops,
        "total_ms": profile.total_us / 1000,
        "latency_us_range": profile.margins.around(profile.total_us),
        "no_range_reason": profile.margins.no_range_reason,
        "kernel_ms": kernel_us / 1000,
        "host_ms": profile.host_us / 1000,
        "by_name": [row(layer) for layer in profile.by_name],
        "by_type": [row(layer) for layer in profile.by_type],
    }


def profile_csv(document: Mapping[str, Any]) -> bytes:
    """Return both tables of `profile_json` as one CSV file."""
    tables = ("by_name", "by_type")
    kind = {name: document[name] for name in ("timing", "calibrated")}
    return as_csv({"table": table, **row, **kind} for table in tables for row in document[table])


def as_csv(rows: Iterable[Mapping[str, object]]) -> bytes:
    """Return rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    writer = csv.writer(text := io.StringIO())
    for number, row in enumerate(rows):
        if not number:
            writer.writerow(row)
        writer.writerow(
            f"'{cell}"
            if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
            else cell
            for cell in row.values()
        )
    return text.getvalue().encode()
