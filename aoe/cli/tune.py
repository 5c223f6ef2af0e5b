"""`aoe tune`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from aoe.cli import common
from aoe.options import TuningOption

if TYPE_CHECKING:
    from aoe.importer import ModelSource
    from aoe.report import TuningReport

_OPERATORS_SHOWN = 8


def add_arguments(parser: ArgumentParser) -> None:
    common.add_model_flag(parser)
    common.add_option_flags(parser, TuningOption.model_fields)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    report = tune_with_progress(arguments.model, common.options_from(arguments))
    if arguments.json:
        common.print_json({"models": [report.to_json()]})
    else:
        print_report(report)
    return 0


def tune_with_progress(
    model: ModelSource, options: TuningOption, *, bank_folder: Path | None = None
) -> TuningReport:
    """Shows a bar while it searches, if there is a terminal to show it on."""
    from aoe.tuning import tune_model

    if not sys.stderr.isatty():
        return tune_model(model, options, bank_folder=bank_folder)

    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("Tuning", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=common.console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)

        def advance(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)

        return tune_model(model, options, bank_folder=bank_folder, on_progress=advance)


def print_report(report: TuningReport) -> None:
    tasks = report.tasks
    common.print_text(
        f"{report.model} on {report.target}: {tasks.total} distinct workloads, {tasks.run} searched"
        f" ({report.evaluations:,} evaluations), {tasks.reused} from the bank\n"
    )
    times = [
        ("before", report.default_us, "default schedules"),
        ("after", report.tuned_us, _gain(report.default_us, report.tuned_us)),
        ("bound", report.bound_us, "the roofline"),
    ]
    for label, time_us, remark in times:
        common.print_text(f"  {label:7}{time_us:12,.1f} us {report.timing}   {remark}")
    costliest = sorted(report.operators, key=lambda op: -op.tuned_us)[:_OPERATORS_SHOWN]
    if costliest:
        common.print_text(f"\nThe costliest operators ({report.timing} us):")
        rows = [
            (op.name, op.type, op.source, f"{op.default_us:,.1f}", f"{op.tuned_us:,.1f}")
            for op in costliest
        ]
        common.print_table(["name", "type", "source", "before", "after"], rows, left=3)


def _gain(default_us: float, tuned_us: float) -> str:
    return f"{default_us / tuned_us:.2f}x faster" if tuned_us < default_us else "no gain"
