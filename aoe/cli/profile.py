"""`aoe profile`, after MindSpore Lite's TimeProfiler."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from aoe.cli import common
from aoe.cli.subjects import MODEL_OPTIONS, subject
from aoe.compiled import CompiledModel
from aoe.errors import InputError
from aoe.feeding import gear_and_inputs
from aoe.files import replacing, write_file
from aoe.options import merged
from aoe.profiling.page import report_page
from aoe.profiling.profile import profile_of
from aoe.profiling.sections import section_for
from aoe.profiling.tables import profile_csv, profile_json
from aoe.profiling.trace import write_trace
from aoe.tensor_files import read_inputs

_COLUMNS = {
    "avg(ms)": "avg_ms",
    "percent": "percent",
    "calledTimes": "calledTimes",
    "opTotalTime": "opTotalTime",
}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="a source model, or a .aoem file")
    add("--modelPath", "--model", "-m", dest="modelPath", metavar="MODEL", help="the same")
    add(
        "--loopCount",
        type=common.positive,
        default=100,
        help="the inferences to count (default: 100)",
    )
    add("--inDataPath", metavar="PATHS", help="inputs, separated by commas; they choose the gear")
    add(
        "--fp16Priority",
        nargs="?",
        const="true",
        type=str.lower,
        choices=_TRUTHS,
        help="false keeps a source's types",
    )
    add("--numThreads", type=common.positive, help="for a processor; a simulated chip has none")
    add("--cpuBindMode", type=int, choices=(-1, 0, 1), help="likewise")
    add("--csv", type=Path, metavar="FILE", help="also write both tables")
    add("--trace", type=Path, metavar="FILE", help="also write a trace for Perfetto")
    add("--report", type=Path, metavar="FILE", help="also write an HTML report")
    common.add_option_flags(parser, MODEL_OPTIONS)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    if bool(arguments.model) == bool(arguments.modelPath):
        raise InputError("Name one model, by itself or with --modelPath.")
    path = arguments.model or arguments.modelPath
    model = _model(path, arguments)
    profile = profile_of(model.build)
    document = profile_json(profile, arguments.loopCount) | {"gear": model.gear}
    if arguments.csv:
        write_file(arguments.csv, profile_csv(document))
    if arguments.report:
        write_file(
            arguments.report, report_page([section_for(model, Path(path).name, profile)]).encode()
        )
    if arguments.trace:
        with replacing(arguments.trace) as file:
            write_trace(model.build, file)
    (common.print_json if arguments.json else _print)(document)
    return 0


def _model(path: str, arguments: Namespace) -> CompiledModel:
    options = common.options_from(arguments)
    if arguments.fp16Priority is not None:
        if arguments.precision_mode:
            raise InputError("--fp16Priority and --precision_mode say the same thing. Keep one.")
        mode = "force_fp16" if _TRUTHS[arguments.fp16Priority] else "must_keep_origin_dtype"
        options = merged(options, {"precision_mode": mode})
    model = subject(path, options)
    for flag in ("numThreads", "cpuBindMode"):
        if getattr(arguments, flag) is not None:
            common.print_error(
                f"warning: --{flag} is for a processor, "
                f"so it changes nothing on {model.build.target.name}."
            )
    if arguments.inDataPath is None:
        return model.gears[-1]
    inputs = read_inputs([Path(each.strip()) for each in arguments.inDataPath.split(",")], model)
    return model.gears[gear_and_inputs(model.builds, inputs, None)[0]]


def _print(document: dict[str, Any]) -> None:
    gear = f", gear {document['gear']}" * bool(document["gear"])
    common.print_text(
        f"{document['loops']} inference(s) on {document['target']}{gear}. "
        f"Times are {document['timing']}."
    )
    for title, table in (("opName", "by_name"), ("opType", "by_type")):
        rows = (
            [
                row["name"],
                row["bound"],
                *(
                    f"{row[key]:{'d' if key == 'calledTimes' else 'f'}}"
                    for key in _COLUMNS.values()
                ),
            ]
            for row in document[table]
        )
        common.print_text()
        common.print_table([title, "bound", *_COLUMNS], rows, left=2)
    common.print_text(
        f"\ntotal time : {document['total_ms']:.5f} ms, "
        f"kernel cost : {document['kernel_ms']:.5f} ms"
    )
