"""`aoe tune`."""

from __future__ import annotations

import shlex
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from aoe.cli import common, configured
from aoe.cli.accuracy_text import accuracy_lines
from aoe.cli.cann_flags import add_cann_flags
from aoe.cli.profile_report import print_profile
from aoe.errors import AoeError
from aoe.job.report import TuningReport
from aoe.kernels.runner import timing_label
from aoe.options import TuningOption, require_one_source
from aoe.support.collector import lasting_imports
from aoe.support.figures import gain_remark, range_sentence, rounded
from aoe.support.files import write_file
from aoe.support.process_log import process_log

if TYPE_CHECKING:
    from aoe.artifact.build import Build
    from aoe.frontend.importer import ModelSource
    from aoe.job.tasks import OnProgress

_ROWS_SHOWN = 8


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", "-m", metavar="FILE", help=common.MODEL_HELP)
    configured.add_config_flag(parser)
    configured.add_batch_flag(parser)
    parser.add_argument(
        "--opt_level",
        type=str.upper,
        choices=("O0", "O1", "O2"),
        help="What to search: nothing (O0), operators (O1), or everything (O2), which "
        "adds --Fop_format, --Fnonhomo_split and --Fdeeper_opat. Default: operators "
        "and subgraphs, without those three.",
    )
    common.add_option_flags(parser, TuningOption.model_fields)
    parser.add_argument("--debug_dir", type=Path, metavar="FOLDER", help=common.DEBUG_DIR_HELP)
    parser.add_argument(
        "--report",
        type=common.file_to_write,
        metavar="FILE",
        help="Also write an HTML report to this file.",
    )
    add_progress_flag(parser)
    common.add_json_flag(parser)
    add_cann_flags(parser)


def add_progress_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--progress_bar",
        type=str.lower,
        choices=("on", "off"),
        default="on",
        help="Whether to show a progress bar on a terminal. Default: on.",
    )


def run(arguments: Namespace) -> int:
    started, config = time.time(), configured.config_of(arguments)
    configured.fill_in_files(arguments, config, "tune")
    options = configured.with_searches(configured.options_of(arguments, config), arguments, config)
    try:
        with process_log(options.log, sys.stderr if arguments.json else None):
            results = _tune(arguments, options, started)
    except KeyboardInterrupt:
        resume = _resume_command(arguments.words)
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
            if position:
                print()
            print_report(report)
        if not errors:
            _print_closing_lines(reports, time.time() - started)
    if any(report.left for report in reports):
        finish = _resume_command(_without_budget(arguments.words))
        common.print_error(f"The time budget ran out. To finish:\n  {finish}")
    return min((common.report_error(error, name) for name, error in errors.items()), default=0)


def _print_closing_lines(reports: Sequence[TuningReport], seconds: float) -> None:
    """Print the lines that scripts for CANN's AOE look for. They take the last to mean success."""
    from aoe.job.result_files import improvement

    print()
    for report in reports:
        before, after = report.default_us, report.tuned_us
        if profile := report.profile:  # Those times leave out whatever was not rebuilt.
            before, after = profile.measured_us, profile.measured_us - profile.saving_us
        if after < before:
            closing = f"process finished. Performance improved by {improvement(before, after)}"
            common.print_text(f"<{report.model}> {closing} ({timing_label(report)})")
    print(f"[Aoe]Aoe process finished,cost time {seconds:.0f}s.")


def _resume_command(words: Sequence[str]) -> str:
    is_module = Path(sys.argv[0]).parts[-2:] == ("aoe", "__main__.py")
    program = [sys.executable, "-m", "aoe"] if is_module else ["aoe"]
    reload = [] if words[-1] == "--reload" else ["--reload"]
    return shlex.join([*program, "tune", *words, *reload])


def _without_budget(words: Sequence[str]) -> list[str]:
    """Drop `--time_budget`, since the same again might never finish a whole-graph search."""
    flag, pairs = "--time_budget", pairwise(["", *words])
    return [word for before, word in pairs if flag not in (before, word.partition("=")[0])]


def _tune(
    arguments: Namespace, options: TuningOption, started: float
) -> Mapping[str, TuningReport | AoeError]:
    with lasting_imports():
        from aoe.job.result_files import ResultFiles
        from aoe.job.tuning import JobContext, tune_model, tune_several

    require_one_source(arguments.model, options)
    if arguments.debug_dir and not options.op_debug_level:
        common.print_error("warning: Without --op_debug_level, nothing is written to --debug_dir.")
    with progress_bar(is_wanted=arguments.progress_bar == "on") as on_progress:
        setting = JobContext(
            on_progress=on_progress,
            started=started,
            on_model=ResultFiles(options).record,
            debug_dir=arguments.debug_dir,
            searches=arguments.opt_level != "O0",
            on_plan=_report_writer(arguments.report) if arguments.report else None,
        )
        if arguments.model is None:
            return tune_several(options, setting)
        return {arguments.model: tune_model(arguments.model, options, setting)}


def _report_writer(path: Path) -> Callable[[TuningReport, Build], None]:
    """Return a callback that adds each tuned model to the report, and writes it again."""
    from aoe.profiling.page import Section, report_page
    from aoe.runtime.profile.layers import profile_of

    sections = []

    def add(report: TuningReport, build: Build) -> None:
        sections.append(Section(report, profile_of(build)))
        write_file(path, report_page(sections))

    return add


def tune_with_progress(model: ModelSource, options: TuningOption, folder: Path) -> TuningReport:
    """Tune a model under a progress bar, with its bank and its checkpoints in `folder`."""
    from aoe.job.tuning import JobContext, tune_model

    with progress_bar() as on_progress:
        return tune_model(model, options, JobContext(folder, folder / "checkpoints", on_progress))


@contextmanager
def progress_bar(*, is_wanted: bool = True) -> Iterator[OnProgress]:
    """Yield a callback that updates a progress bar, if there is a terminal to show it on."""
    if not (is_wanted and sys.stderr.isatty()):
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
    if report.profile:
        print_profile(report.profile, timing_label(report))
        return
    gain = _gain(report.default_us, report.tuned_us)
    if report.timing == "simulated" and report.tuned_us < report.default_us:
        gain += f"; {gain_remark(report.default_us / report.tuned_us, report.gain_error)}"
    times = [
        ("before", report.default_us, "the default plan"),
        ("after", report.tuned_us, gain),
        ("bound", report.bound_us, "the roofline"),
    ]
    if report.host_us:
        part_of = "the time after" if report.faster_on_host else "both"
        times.insert(2, ("host", report.host_us, f"its regions, which are part of {part_of}"))
    for label, time_us, remark in times:
        common.print_text(f"  {label:7}{rounded(time_us):>12} us {timing_label(report)}   {remark}")
    if real := range_sentence(report.tuned_us_range, report.no_range_reason):
        common.print_text(f"\n{real}")
    for sentence in _whole_model_sentences(report):
        common.print_text(f"\n{sentence}")
    if report.timed_shapes:
        common.print_text(f"\nThose are for {common.shapes_text(report.timed_shapes)}.")
    if report.is_slower_branch:
        common.print_text("\nThose are by the slower branch of each If. Both branches are tuned.")
    elif report.is_sampled_branch:
        common.print_text("Those are by the branch of each If that the samples take.")
    if report.gears:
        common.print_text(f"\nThose are the largest gear's. Each gear ({timing_label(report)} us):")
        figures = ((g.gear, rounded(g.default_us), rounded(g.tuned_us)) for g in report.gears)
        common.print_table(["gear", "before", "after"], figures)
    costliest = sorted(report.operators, key=lambda op: -op.tuned_us)[:_ROWS_SHOWN]
    if costliest:
        common.print_text(f"\nThe costliest operators ({timing_label(report)} us):")
        rows: list[tuple[str, ...]] = [
            (op.name, op.type, op.source_label, rounded(op.default_us), rounded(op.tuned_us))
            for op in costliest
        ]
        common.print_table(["name", "type", "source", "before", "after"], rows, left=3)
    if report.measured:
        common.print_text("\nOn the device, alone and under CANN (measured us):")
        rows = [
            (m.name, m.matmul, rounded(m.untuned_us), rounded(m.us), _gain(m.untuned_us, m.us))
            for m in report.measured
        ]
        common.print_table(["name", "matmul", "untuned", "best", ""], rows, left=2)
    if report.groups:
        common.print_text(f"\n{len(report.groups)} group(s) of kernels run in pieces:")
        rows = [
            (g.first, g.last, str(g.axis), _sum_of(g.sizes)) for g in report.groups[:_ROWS_SHOWN]
        ]
        common.print_table(["from", "to", "axis", "pieces"], rows, left=4)
    if report.left:
        names = "\n  ".join(report.left[:_ROWS_SHOWN])
        if len(report.left) > _ROWS_SHOWN:
            names += "\n  ..."
        common.print_text(f"\n{len(report.left)} task(s) are left:\n  {names}")
    if lines := list(accuracy_lines(report.to_json())):
        common.print_text("\n" + "\n".join(lines))
    if report.output:
        common.print_text(f"\nWrote {report.output}.")


def _whole_model_sentences(report: TuningReport) -> Iterator[str]:
    ours, theirs = report.whole_us, report.onnxruntime_us
    if ours and theirs:
        yield (
            f"Run whole and in turn (measured): {rounded(ours)} us here, and {rounded(theirs)} us "
            f"in ONNX Runtime. That is {theirs / ours:.2f}x its speed."
        )
    elif report.no_onnxruntime_reason:
        yield f"There is no time for ONNX Runtime: {report.no_onnxruntime_reason}."
    if types := report.faster_on_host:
        what = "the whole model" if "*" in types else f"the nodes of type {', '.join(types)}"
        yield f"The host was faster than our kernels for {what}, so a compile uses it there."
    if report.is_noisy:
        yield (
            "This run was noisy: other programs kept the cores busy, so its times are too long. "
            "Tune again on a quiet machine, with REPEAT_TUNE=True."
        )


def _sum_of(sizes: list[int]) -> str:
    """Write sizes as a sum, such as `3 x 8 + 7`."""
    return " + ".join(f"{n} x {size}" if n > 1 else str(size) for size, n in Counter(sizes).items())


def _gain(default_us: float, tuned_us: float) -> str:
    return f"{default_us / tuned_us:.2f}x faster" if tuned_us < default_us else "no gain"
