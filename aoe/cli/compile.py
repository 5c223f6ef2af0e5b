"""`aoe compile`, which takes ATC's flags."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aoe.cli import common, configured
from aoe.cli.accuracy_text import accuracy_lines
from aoe.cli.cann_flags import add_cann_flags
from aoe.compiler.outputs import output_path, write_outputs
from aoe.errors import InputError, option_error
from aoe.kernels.registry import kind_of
from aoe.kernels.runner import timing_label
from aoe.options import TuningOption, has_several_models, require_one_source
from aoe.options.operator_names import listed
from aoe.support import environment
from aoe.support.figures import range_sentence, rounded
from aoe.support.process_log import process_log

if TYPE_CHECKING:
    from aoe.frontend.importer import ModelSource

_FLAGS_OF_MODES = {
    "om": (1, 6),
    "check_report": (0, 3),
    **dict.fromkeys(
        ("model", "explain", "service", "op_bank_path", "mdl_bank_path", "debug_dir"), (0, 3)
    ),
    **dict.fromkeys(("config", "batch"), (0, 3)),
    "shared_library": (0,),
}

_REGIONS_SHOWN = 5


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", "-m", metavar="FILE", help=common.MODEL_HELP)
    configured.add_config_flag(parser)
    configured.add_batch_flag(parser)
    common.add_option_flags(parser)
    add(
        "--explain",
        action="store_true",
        help="Say why each kernel that missed the tune bank did so.",
    )
    add(
        "--shared_library",
        action="store_true",
        help="Also write a .so and a C header. Only for --soc_version cpu.",
    )
    add(
        "--service",
        metavar="URL",
        help="Use the tune bank of this service, with the token in AOE_TOKEN. Default: "
        "the local bank.",
    )
    add(
        "--json",
        nargs="?",
        const=True,
        metavar="FILE",
        help="Print JSON in place of text. In mode 1, it may name the file to write.",
    )
    add(
        "--mode",
        default="0",
        help="What to do: 0 compiles, 1 writes --om as JSON, 3 only checks the model, and "
        "6 describes --om. Default: 0.",
    )
    add(
        "--om",
        metavar="FILE",
        help="The compiled model for modes 1 and 6. In mode 1 with --framework, it is a "
        "source model.",
    )
    add(
        "--check_report",
        metavar="FILE",
        help="A JSON file in which to list whether each operator is supported. Default: "
        "check_result.json in mode 3, and else none.",
    )
    add(
        "--op_bank_path",
        metavar="FOLDER",
        help="The tune bank's folder, unless TUNE_BANK_PATH is set. Default: aoe_data "
        "under ASCEND_CACHE_PATH, or else ~/.local/share/aoe.",
    )
    add(
        "--mdl_bank_path",
        metavar="FOLDER",
        help="The folder of the bank that has the tuned formats and subgraph cuts. "
        "Default: the same bank as for operators.",
    )
    add("--debug_dir", type=Path, metavar="FOLDER", help=common.DEBUG_DIR_HELP)
    add_cann_flags(parser)


def run(arguments: Namespace) -> int:
    mode, config = _mode(arguments), configured.config_of(arguments)
    configured.fill_in_files(arguments, config, "compile")
    options = configured.options_of(arguments, config)
    with process_log(options.log, sys.stderr if arguments.json else None):
        if mode:
            from aoe.cli import compile_modes

            return compile_modes.run(mode, arguments, options)
        return _compile_all(arguments, options)


def _mode(arguments: Namespace) -> int:
    if arguments.mode.strip() not in ("0", "1", "3", "6"):
        fix = "Use 0 (compile), 1 (to JSON), 3 (check) or 6 (describe)."
        raise option_error("mode", f"There is no mode '{arguments.mode}' here. {fix}", "E10001")
    mode = int(arguments.mode)
    for name, modes in _FLAGS_OF_MODES.items():
        if getattr(arguments, name) and mode not in modes:
            raise option_error(name, f"--{name} is not for mode {mode}. Drop it.", "E10047")
    if isinstance(arguments.json, str) and mode != 1:
        raise option_error("json", "--json takes a file only in mode 1. Drop the value.", "E10047")
    if arguments.service and (arguments.op_bank_path or arguments.mdl_bank_path):
        raise option_error("service", "--service names the bank. Drop the bank's paths.", "E10047")
    return mode


def _compile_all(arguments: Namespace, options: TuningOption) -> int:
    from aoe.frontend.sources import ModelCollection

    require_one_source(arguments.model, options)
    if options.output is None:
        raise option_error("output", "--output is required. Name the file to write.", "E10007")
    if arguments.shared_library and not kind_of(options.soc_version).has_libraries:
        raise option_error(
            "shared_library",
            "--shared_library is for soc_version cpu. Give that, or drop it.",
            "E10047",
        )
    if arguments.debug_dir and not options.op_debug_level:
        common.print_error("warning: Without --op_debug_level, nothing is written to --debug_dir.")
    if arguments.check_report and has_several_models(options):
        raise option_error("check_report", "--check_report is for one model. Drop it.", "E10047")
    if not has_several_models(options):
        summary = _compile(arguments.model, Path(arguments.model).name, options, arguments)
        (common.print_json if arguments.json else _print_summary)(summary)
        return 0
    sources, summaries, status = ModelCollection(options), [], 0
    for name in sources.names:
        try:
            file, own_options = sources.read(name)
            summaries.append({"model": name} | _compile(file, name, own_options, arguments))
            if not arguments.json:
                _print_summary(summaries[-1])
        except InputError as error:
            summaries.append({"model": name, "error": str(error)})
            status = common.report_error(error, name)
    sources.warn_of_unused_shapes()
    if arguments.json:
        common.print_json({"models": summaries})
    return status


def _compile(
    model: ModelSource, name: str, options: TuningOption, arguments: Namespace
) -> dict[str, Any]:
    from aoe.precision.tuner import compile_checked
    from aoe.records.operators import open_bank
    from aoe.runtime.model import miss_reasons, summary_of

    output_path(options, name)  # A bad one is refused before the work, not after.
    if arguments.check_report:
        from aoe.cli.compile_modes import write_check_report

        write_check_report(model, options, Path(arguments.check_report))
    if arguments.service is not None:
        from aoe.client import Client
        from aoe.client.remote_bank import compile_with_service

        with Client(arguments.service) as client:
            compiled = compile_with_service(client.connection, model, options)
    else:
        folder = environment.bank_folder(arguments.op_bank_path)
        graphs = Path(arguments.mdl_bank_path).expanduser() if arguments.mdl_bank_path else folder
        with (
            open_bank(folder) as bank,
            open_bank(graphs) as graph_bank,
            common.status_line("Compiling", is_wanted=bool(options.sample_input)) as on_progress,
        ):
            compiled = compile_checked(model, options, bank, graph_bank, on_progress)
    summary = summary_of(compiled, write_outputs(compiled, options, name, arguments.debug_dir))
    if arguments.shared_library:
        summary["library"] = compiled.export(
            summary["output"].replace(f"_{compiled.build.recipe.host}.", ".")
        )
    if arguments.explain:
        summary["bank"]["reasons"] = miss_reasons(compiled)
    return summary


def _describe_int8(products: dict[str, list[str]]) -> str:
    count, floats = len(products["int8"]), products["float"]
    line = f"int8: {count} of {count + len(floats)} convolutions and matrix products."
    return f"{line} In floats: {listed(floats)}." if floats else line


def _print_summary(summary: dict[str, Any]) -> None:
    timing, bank, gears = timing_label(summary), summary["bank"], summary["gears"]
    in_gear = " in its largest gear" if gears else ""
    common.print_text(
        f"Wrote {summary['output']} for {summary['target']}: "
        f"{rounded(summary['latency_us'])} us an inference ({timing}){in_gear}."
    )
    if real := range_sentence(summary["latency_us_range"], summary["no_range_reason"]):
        common.print_text(real)
    if summary["input_ranges"]:
        timed, taken = (
            common.shapes_text(summary[key]) for key in ("timed_shapes", "input_ranges")
        )
        common.print_text(f"The figures are for {timed}. The model takes {taken}.")
    if summary["is_slower_branch"]:
        common.print_text(
            "That is by the slower branch of each If. --sample_input times the one that you "
            "take, and --fixed_input keeps only one."
        )
    elif summary["is_sampled_branch"]:
        common.print_text("That is by the branch of each If that the samples take.")
    if summary["host_operators"]:
        common.print_text(
            f"The host's {len(summary['host_operators']):,} region(s) take "
            f"{rounded(summary['host_us'])} us of that."
        )
    for line in accuracy_lines(summary):
        common.print_text(line)
    if "library" in summary:
        common.print_text(f"For C programs: {', '.join(summary['library'])}.")
    if gears:
        common.print_table(
            ["gear", f"us ({timing})"], ((g["gear"], rounded(g["latency_us"])) for g in gears)
        )
    memory = {
        name: f"{nbytes / 2**20:,.1f} MiB" for name, nbytes in summary["memory_bytes"].items()
    }
    common.print_text(
        f"Memory: {memory['peak']} at the peak, of which weights are {memory['weights']}."
        + (f" The host holds {memory['host']} of the peak." if summary["host_operators"] else "")
    )
    if summary["products"]["int8"]:
        common.print_text(_describe_int8(summary["products"]))
    line = f"Tune bank: {bank['hits']} hit(s), {bank['misses']} miss(es)."
    if summary["groups"]:
        line += f" {summary['groups']} group(s) of kernels run in pieces."
    if bank["misses"]:
        line += " Misses run the default schedule; `aoe tune` finds better ones."
        line += "" if "reasons" in bank else " --explain gives each reason."
    common.print_text(line)
    if reasons := bank.get("reasons"):
        keys = ["type", "reason", "gear"] if gears else ["type", "reason"]
        misses = ([each["name"], *(each[key] for key in keys)] for each in reasons)
        common.print_table(["missed", *keys], misses, left=4)
    if summary["host_operators"]:
        _print_host_regions(summary["host_operators"])


def _print_host_regions(regions: list[dict[str, Any]]) -> None:
    costliest = sorted(regions, key=lambda region: -region["us"])
    shown, rest = costliest[:_REGIONS_SHOWN], costliest[_REGIONS_SHOWN:]
    words = ("name", "type", "sizes_from", "timing")
    rows = [
        [*(each[key] for key in words), rounded(each["us"]), f"{each['share']:.1%}"]
        for each in shown
    ]
    if rest:
        us, share = (sum(each[key] for each in rest) for key in ("us", "share"))
        rows.append([f"{len(rest):,} more", "", "", "", rounded(us), f"{share:.1%}"])
    common.print_table(["on the host", "type", "sizes from", "timing", "us", "share"], rows, left=4)
