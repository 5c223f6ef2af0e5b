"""`aoe sweep`."""

from __future__ import annotations

import logging
import sys
from argparse import ArgumentParser, Namespace
from math import prod

from aoe.cli import common
from aoe.cli.load_model import MODEL_OPTIONS, require_distinct, source_at
from aoe.cli.tune import progress_bar
from aoe.errors import InputError
from aoe.kernels.registry import DEFAULT_TARGET
from aoe.kernels.runner import timing_label
from aoe.options import syntax
from aoe.options.rules import GEAR_OPTIONS
from aoe.profiling.sweep import MAX_POINTS, Point, designs_for, sweep
from aoe.profiling.sweep_plot import label_of, sweep_plot
from aoe.runtime.profile.tables import as_csv
from aoe.support.figures import rounded, span
from aoe.support.files import write_file
from aoe.support.process_log import process_log

_SEARCH_OPTIONS = ["job_type", "jobs", "Fnonhomo_split", "Fop_format", "Fdeeper_opat"]
_HEADERS = ["tuned us", "DRAM MiB", "memory MiB", "bottleneck", "timing", "real chip, us"]


def add_arguments(parser: ArgumentParser) -> None:
    add, file = parser.add_argument, common.file_to_write
    common.add_model_flag(parser)
    add(
        "--soc_version",
        dest="chips",
        default=DEFAULT_TARGET,
        metavar="A,B",
        help="The chips to compare: presets or chip files. Default: %(default)s.",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="The values to try for a figure of the chip file, as in l2_mib=8,16. May be "
        "repeated. Default: the chips are unchanged.",
    )
    add(
        "--batch",
        type=_batches,
        default=[],
        metavar="A,B",
        help="The batch sizes to try. Default: that of the input shapes.",
    )
    add("--csv", type=file, metavar="FILE", help="Also write the table to this CSV file.")
    add("--plot", type=file, metavar="FILE.svg", help="Also write a plot to this SVG file.")
    names = [name for name in MODEL_OPTIONS if name not in ("soc_version", *GEAR_OPTIONS)]
    common.add_option_flags(parser, names + _SEARCH_OPTIONS)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    options, changes = common.options_from(arguments), _changes(arguments.set)
    names, batches = _values(arguments.chips), arguments.batch
    total = len(names) * (len(batches) or 1) * prod(map(len, changes.values()))
    if not 0 < total <= MAX_POINTS:
        raise InputError(f"That is {total:,} points. Give values for 1 to {MAX_POINTS}.")
    if arguments.plot and arguments.plot.suffix.lower() != ".svg":
        raise InputError(f"The plot is an SVG file. Name it {arguments.plot.stem}.svg.")
    require_distinct(arguments.model, {"--csv": arguments.csv, "--plot": arguments.plot})
    designs, points = designs_for(names, changes), []
    if (source := source_at(arguments.model, options)) is None:
        raise InputError(f"{arguments.model} is compiled for one chip already. Give its source.")
    with process_log(None, sys.stderr if arguments.json else None), progress_bar() as on_progress:
        on_progress(0, total)
        for point in sweep(source, options, designs, batches):
            points.append(point)
            on_progress(len(points), total)
    for point in (point for point in points if point.error):
        logging.getLogger("aoe").warning("%s: %s", label_of(point), point.error)
    if arguments.json:
        common.print_json({"points": [point.to_json() for point in points]})
    else:
        _print(points)
    if arguments.csv:
        write_file(arguments.csv, as_csv(point.to_row() for point in points))
    if arguments.plot:
        write_file(arguments.plot, sweep_plot(points).encode())
    return 0


def _values(text: str) -> list[str]:
    return list(dict.fromkeys(syntax.entries(text, ",")))


def _batches(text: str) -> list[int]:
    return [common.positive(each) for each in _values(text) or [text]]


def _changes(words: list[str]) -> dict[str, list[str]]:
    changes: dict[str, list[str]] = {}
    for word in words:
        key, _, values = word.partition("=")
        if not _values(values) or (key := key.strip().lower()) in changes:
            raise InputError(f"Bad --set {word}. Give each figure once, as in l2_mib=8,16.")
        changes[key] = _values(values)
    return changes


def _print(points: list[Point]) -> None:
    headers, rows = [*points[0].settings, *_HEADERS], list(map(_row, points))
    if any(point.host_us for point in points):
        at = len(points[0].settings) + 1
        headers.insert(at, "host's us")
        for row, point in zip(rows, points, strict=True):
            row.insert(at, "-" if point.error else rounded(point.host_us or 0))
    common.print_table(headers, rows)


def _row(point: Point) -> list[object]:
    sizes = (f"{(size or 0) / 2**20:,.1f}" for size in (point.dram_bytes, point.memory_bytes))
    figures = (
        ["-"] * 4 if point.error else [rounded(point.latency_us or 0), *sizes, point.bottleneck]
    )
    real = span(point.latency_us_range) if point.latency_us_range else "no range"
    return [*point.settings.values(), *figures, timing_label(point), real]
