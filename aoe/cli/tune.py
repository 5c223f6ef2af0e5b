"""`aoe tune`."""

from __future__ import annotations

import shlex
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from aoe.cli import common
from aoe.errors import AoeError
from aoe.options import TuningOption
from aoe.report import TuningReport

if TYPE_CHECKING:
    from aoe.importer import ModelSource
    from aoe.job.tasks import OnProgress

_ROWS_SHOWN = 8


def add_arguments(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", "-m", metavar="FILE", help="the ONNX model")
    source.add_argument("--model_path", metavar="FOLDER", help="a folder of them")
    common.add_option_flags(parser, TuningOption.model_fields)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    started, options = time.time(), common.options_from(arguments)
    try:
        results = _tune(arguments, options, started)
    except KeyboardInterrupt:
        resume = _resuming(arguments.words)
        raise KeyboardInterrupt(f"What was finished is kept. To resume:\n  {resume}") from None

    reports = [result for result in results.values() if isinstance(result, TuningReport)]
    errors = {name: result for name, result in results.items() if isinstance(result, AoeError)}
    if arguments.json:
        entries = [
            r.to_json() if isinstance(r, TuningReport) else {"model": name, "error": str(r)}
            for name, r in results.items()
        ]
        common.print_json({"models": entries})
    else:
        for position, report in enumerate(reports):
            print("\n" * bool(position), end="")
            print_report(report)
    if any(report.left for report in reports):
        finish = _resuming(_without_budget(arguments.words))
        common.print_error(f"The time budget ran out. To finish:\n  {finish}")
    for name, error in errors.items():
        common.print_error(f"error: {name}: {error}")
    return min((error.exit_status for error in errors.values()), default=0)


def _resuming(words: Sequence[str]) -> str:
    is_module = Path(sys.argv[0]).parts[-2:] == ("aoe", "__main__.py")
    program = [sys.executable, "-m", "aoe"] if is_module else ["aoe"]
    return shlex.join([*program, "tune", *words, *["--reload"] * (words[-1] != "--reload")])


def _without_budget(words: Sequence[str]) -> list[str]:
    """The same budget again might never get through a search over the whole graph."""
    flag, pairs = "--time_budget", pairwise(["", *words])
    return [word for before, word in pairs if flag not in (before, word.partition("=")[0])]


def _tune(
    arguments: Namespace, options: TuningOption, started: float
) -> Mapping[str, TuningReport | AoeError]:
    from aoe.job.tuning import Setting, tune_folder, tune_model

    with progress_bar() as on_progress:
        setting = Setting(on_progress=on_progress, started=started)
        if arguments.model is None:
            return tune_folder(Path(arguments.model_path), options, setting)
        return {arguments.model: tune_model(arguments.model, options, setting)}


def tune_with_progress(model: ModelSource, options: TuningOption, folder: Path) -> TuningReport:
    """With its bank and its checkpoints in `folder`."""
    from aoe.job.tuning import Setting, tune_model

    with progress_bar() as on_progress:
        return tune_model(model, options, Setting(folder, folder / "checkpoints", on_progress))


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    """A bar, if there is a terminal to show it on."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return

    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("Tuning", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=common.console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_report(report: TuningReport) -> None:
    tasks = report.tasks
    common.print_text(
        f"{report.model} on {report.target}: {tasks.total} tasks, {tasks.run} searched"
        f" ({report.evaluations:,} evaluations), {tasks.reused} from the bank\n"
    )
    times = [
        ("before", report.default_us, "the default plan"),
        ("after", report.tuned_us, _gain(report.default_us, report.tuned_us)),
        ("bound", report.bound_us, "the roofline"),
    ]
    for label, time_us, remark in times:
        common.print_text(f"  {label:7}{time_us:12,.1f} us {report.timing}   {remark}")
    costliest = sorted(report.operators, key=lambda op: -op.tuned_us)[:_ROWS_SHOWN]
    if costliest:
        common.print_text(f"\nThe costliest operators ({report.timing} us):")
        rows: list[tuple[str, ...]] = [
            (op.name, op.type, op.source, f"{op.default_us:,.1f}", f"{op.tuned_us:,.1f}")
            for op in costliest
        ]
        common.print_table(["name", "type", "source", "before", "after"], rows, left=3)
    if report.groups:
        common.print_text(f"\n{len(report.groups)} group(s) of kernels run in pieces:")
        rows = [
            (g.first, g.last, str(g.axis), _sum_of(g.sizes)) for g in report.groups[:_ROWS_SHOWN]
        ]
        common.print_table(["from", "to", "axis", "pieces"], rows, left=4)
    if report.left:
        names = "\n  ".join(report.left[:_ROWS_SHOWN] + ["..."] * (len(report.left) > _ROWS_SHOWN))
        common.print_text(f"\n{len(report.left)} task(s) are left:\n  {names}")


def _sum_of(sizes: list[int]) -> str:
    """For instance `3 x 8 + 7`."""
    return " + ".join(f"{n} x {size}" if n > 1 else str(size) for size, n in Counter(sizes).items())


def _gain(default_us: float, tuned_us: float) -> str:
    return f"{default_us / tuned_us:.2f}x faster" if tuned_us < default_us else "no gain"
