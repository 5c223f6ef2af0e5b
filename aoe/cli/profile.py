"""`aoe profile`, after MindSpore Lite's TimeProfiler."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aoe.artifact.build import Build, time_of
from aoe.artifact.latency import PlanTime
from aoe.cli import common
from aoe.cli.load_model import (
    MODEL_OPTIONS,
    inputs_for,
    load_or_compile,
    require_distinct,
    source_at,
)
from aoe.compiler.host_warnings import warn_if_host_dominates
from aoe.compiler.pipeline import variants_of
from aoe.errors import InputError
from aoe.kernels.registry import kind_of
from aoe.kernels.runner import timing_label
from aoe.options import TuningOption, merged, syntax
from aoe.profiling.page import report_page
from aoe.profiling.sections import section_for
from aoe.runtime.profile.layers import profile_of
from aoe.runtime.profile.tables import profile_csv, profile_json
from aoe.runtime.profile.trace import write_trace
from aoe.support.figures import range_sentence, rounded
from aoe.support.files import make_folder, printable, replacing, write_file

_HEADER = "    avg(ms)  percent  calledTimes    opTotalTime  bound"
_ROW = "{avg_ms:11f} {percent:8.2f} {calledTimes:12} {opTotalTime:14f}  {bound}"
_WIDEST_NAME = 80
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def add_arguments(parser: ArgumentParser) -> None:
    add, file = parser.add_argument, common.file_to_write
    add("model", nargs="?", metavar="MODEL", help="A source model, or a compiled .aoem file.")
    add(
        "--modelPath",
        "--model",
        "-m",
        dest="modelPath",
        metavar="MODEL",
        help="Another way to name the model.",
    )
    add(
        "--loopCount",
        type=common.positive,
        default=100,
        help="The number of inferences to time. Default: 100.",
    )
    add(
        "--inDataPath",
        metavar="PATHS",
        help="The input files, separated by commas. Their shapes choose the gear. "
        "Default: the largest gear.",
    )
    add(
        "--fp16Priority",
        nargs="?",
        const="true",
        type=str.lower,
        choices=_TRUTHS,
        help="Whether to compile a source in float16 (true) or in its own types (false). "
        "Default: what --precision_mode says.",
    )
    add(
        "--numThreads",
        type=common.positive,
        help="The number of threads on cpu. Default: one for each core.",
    )
    add(
        "--cpuBindMode",
        type=int,
        choices=(-1, 0, 1, 2),
        help="The cores to bind threads to on cpu: 1 for the large ones, -1 or 2 for the "
        "middle ones, or 0 for no binding. Default: 0.",
    )
    add("--csv", type=file, metavar="FILE", help="Also write both tables to this CSV file.")
    add("--trace", type=file, metavar="FILE", help="Also write a trace for Perfetto to this file.")
    add("--report", type=file, metavar="FILE", help="Also write an HTML report to this file.")
    common.add_option_flags(parser, MODEL_OPTIONS)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    if bool(arguments.model) == bool(arguments.modelPath):
        raise InputError("Name one model, by itself or with --modelPath.")
    path, options = arguments.model or arguments.modelPath, _options(arguments)
    require_distinct(path, {f"--{n}": getattr(arguments, n) for n in ("csv", "trace", "report")})
    source = source_at(path, options)
    if source is None and arguments.fp16Priority is not None:
        raise InputError(
            f"{path} is compiled already, so --fp16Priority cannot apply. Give its source."
        )
    if (
        source
        and kind_of(options.soc_version).has_libraries
        and arguments.numThreads
        and not options.ncore
    ):
        options = merged(options, {"ncore": arguments.numThreads})
    files = [Path(each) for each in syntax.entries(arguments.inDataPath or "", ",")]
    build, time = _timed(*inputs_for(load_or_compile(path, source, options), files), arguments)
    profile = profile_of(build, time)
    if source is None:  # A compile has warned already.
        warn_if_host_dominates(profile.host_us, profile.total_us, timing_label(profile))
    document = profile_json(profile, arguments.loopCount, build.interface.gear)
    if arguments.csv:
        write_file(arguments.csv, profile_csv(document))
    if arguments.report:
        untuned = (
            variants_of(source, build.recipe, build.interface, build.target).plain.plan
            if source
            else None
        )
        section = section_for(build, profile, Path(path).name, untuned)
        write_file(arguments.report, report_page([section]))
    if arguments.trace:
        make_folder(arguments.trace.parent)
        with replacing(arguments.trace) as file:
            write_trace(build, file, time)
    if arguments.json:
        common.print_json(document)
    else:
        _print(document, timing_label(profile))
    return 0


def _timed(build: Build, inputs: Mapping[str, Any], arguments: Namespace) -> tuple[Build, PlanTime]:
    if build.target.packager.linker:
        from aoe.runtime.profile.stopwatch import on_this_machine, time_steps

        build = on_this_machine(build, arguments.numThreads)
        return build, time_steps(build, inputs, arguments.loopCount, arguments.cpuBindMode or 0)
    for flag in ("numThreads", "cpuBindMode"):
        if getattr(arguments, flag) is not None:
            logging.getLogger("aoe").warning(
                "--%s is for a processor, so it changes nothing on %s.", flag, build.target.name
            )
    return build, time_of(build)


def _options(arguments: Namespace) -> TuningOption:
    options = common.options_from(arguments)
    if arguments.fp16Priority is None:
        return options
    if arguments.precision_mode:
        raise InputError("--fp16Priority and --precision_mode both set the precision. Keep one.")
    mode = "force_fp16" if _TRUTHS[arguments.fp16Priority] else "must_keep_origin_dtype"
    return merged(options, {"precision_mode": mode})


def _print(document: dict[str, Any], label: str) -> None:
    for title, table in (("opName", "by_name"), ("opType", "by_type")):
        # One line for each row, however narrow the terminal, as scripts read these tables.
        names = [printable(row["name"]).replace("\n", "\\n") for row in document[table]]
        width = min(max(map(len, [title, *names])), _WIDEST_NAME)
        print(f"{title:{width}} {_HEADER}")
        for name, row in zip(names, document[table], strict=True):
            print(f"{name:{width}} {_ROW.format(**row)}")
        print()
    total, kernels = document["total_ms"], document["kernel_ms"]
    gear = f" in gear {document['gear']}" if document["gear"] else ""
    if real := range_sentence(document["latency_us_range"], document["no_range_reason"], "ms"):
        common.print_text(real)
    if host_ms := document["host_ms"]:
        common.print_text(f"The host's regions take {rounded(host_ms)} ms of the kernel cost.")
    common.print_text(
        f"{document['loops']} inference(s){gear} on {document['target']} ({label}). "
        f"The host adds {rounded(total - kernels)} ms to each.\n"
        f"total time : {total:.5f} ms, kernel cost : {kernels:.5f} ms"
    )
