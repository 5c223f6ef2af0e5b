"""`aoe sweep`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from math import prod
from pathlib import Path
from typing import Any

from aoe.cli import common
from aoe.cli.subjects import MODEL_OPTIONS
from aoe.cli.tune import progress_bar
from aoe.errors import InputError
from aoe.files import write_file
from aoe.kernels.targets import DEFAULT_TARGET
from aoe.options import syntax
from aoe.process_log import process_log
from aoe.profiling.tables import as_csv
from aoe.sources import read_source
from aoe.sweep import MOST_POINTS, chips_for, sweep, sweep_plot

_SEARCH_OPTIONS = ["job_type", "jobs", "Fnonhomo_split", "Fop_format", "Fdeeper_opat"]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    common.add_model_flag(parser)
    add(
        "--soc_version",
        dest="chips",
        default=DEFAULT_TARGET,
        metavar="A,B",
        help="presets or chip files",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="values for a figure of the chip; may be repeated",
    )
    add(
        "--batch",
        type=lambda text: [common.positive(n) for n in text.split(",")],
        metavar="A,B",
        help="batch sizes",
    )
    add("--csv", type=Path, metavar="FILE", help="also write the table")
    add("--plot", type=Path, metavar="FILE.svg", help="also write a plot of the latencies")
    names = [n for n in MODEL_OPTIONS if not n.startswith(("soc_", "dynamic_"))]
    common.add_option_flags(parser, names + _SEARCH_OPTIONS)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    options, changes = common.options_from(arguments), _changes(arguments.set)
    names, batches = (
        syntax.entries(arguments.chips, ","),
        list(dict.fromkeys(arguments.batch or [None])),
    )
    if (
        not 0
        < (total := len(names) * len(batches) * prod(map(len, changes.values())))
        <= MOST_POINTS
    ):
        raise InputError(f"That is {total} points. Give values for 1 to {MOST_POINTS}.")
    if arguments.plot and arguments.plot.suffix.lower() != ".svg":
        raise InputError(f"The plot is an SVG file. Name it {arguments.plot.stem}.svg.")
    chips, points = chips_for(names, changes), []
    with process_log(None, sys.stderr if arguments.json else None), progress_bar() as on_progress:
        for point in sweep(read_source(arguments.model, options), options, chips, batches):
            points.append(point)
            on_progress(len(points), total)
    varied = [*changes, *["batch"] * bool(arguments.batch)]
    if arguments.csv:
        write_file(arguments.csv, as_csv(points))
    if arguments.plot:
        write_file(arguments.plot, sweep_plot(points, varied).encode())
    if arguments.json:
        common.print_json({"points": points})
    else:
        _print(points, ["soc_version", *varied])
    return 0


def _changes(words: list[str]) -> dict[str, list[str]]:
    changes = {}
    for word in words:
        key, equals, values = map(str.strip, word.partition("="))
        if not equals or key.lower() in changes:
            raise InputError(f"Bad --set {word}. Give each figure once, as in l2_mib=8,16.")
        changes[key.lower()] = syntax.entries(values, ",")
    return changes


def _print(points: list[dict[str, Any]], labels: list[str]) -> None:
    def figures(point: dict[str, Any]) -> list[str]:
        if point["latency_us"] is None:
            return ["-"] * 4
        mib = (f"{point[name] / 2**20:,.1f}" for name in ("dram_bytes", "memory_bytes"))
        return [f"{point['latency_us']:,.1f}", *mib, point["bottleneck"]]

    headers = [*labels, "tuned us (simulated)", "DRAM MiB", "memory MiB", "bottleneck"]
    common.print_table(headers, ([*(p[name] for name in labels), *figures(p)] for p in points))
    for point in (point for point in points if point["error"]):
        common.print_error(
            f"warning: {' '.join(str(point[name]) for name in labels)}: {point['error']}"
        )
