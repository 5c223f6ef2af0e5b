"""`aoe perf`, after Houmo's `tcim_perf`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from math import isfinite
from pathlib import Path
from typing import Any

from aoe import tensor_files
from aoe.cli import common
from aoe.cli.subjects import MODEL_OPTIONS, is_compiled, subject
from aoe.compiled import CompiledModel
from aoe.errors import AoeError, InputError
from aoe.feeding import gear_and_inputs
from aoe.files import write_file
from aoe.gears import at_batch
from aoe.profiling.perf import measure, service_of
from aoe.profiling.queueing import Load
from aoe.sources import read_source
from aoe.verify_compare import compare

_MOST_INFERENCES = 1_000_000
_MOST_DEVICES = 256


def add_arguments(parser: ArgumentParser) -> None:
    add, positive = parser.add_argument, common.positive
    add("--model", "-m", required=True, metavar="FILE", help="a source model, or a .aoem file")
    add(
        "--input",
        "-i",
        type=Path,
        metavar="FOLDER",
        help="inputs and golden outputs, named after their tensors",
    )
    add(
        "--output",
        "-o",
        dest="folder",
        type=Path,
        metavar="FOLDER",
        help="for perf.json, and the outputs",
    )
    add(
        "--warm_up",
        "-w",
        type=common.whole,
        default=1,
        help="requests that are not counted (default: 1)",
    )
    add(
        "--batch",
        "-b",
        type=positive,
        help="the batch to compile a source for, or the gear to take",
    )
    add("--loops", "-l", type=positive, default=1, help="inferences in each request (default: 1)")
    add("--samples", "-s", type=positive, default=100, help="requests (default: 100)")
    add(
        "--threads",
        "-t",
        type=positive,
        default=1,
        help="each has one request at a time (default: 1)",
    )
    add("--devices", "-d", type=positive, default=1, help="each with its own link (default: 1)")
    add("--streams", "-e", type=positive, default=4, help="on each device (default: 4)")
    add("--infer_only", "-y", action="store_true", help="leave out the transfers")
    add(
        "--interval",
        "-v",
        type=float,
        metavar="MS",
        help="between requests; without it, as fast as they end",
    )
    add("--queue_length", "-q", type=common.whole, help="fail if more requests than this ever wait")
    common.add_option_flags(parser, MODEL_OPTIONS, short=False)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    load, model = _load(arguments), _model(arguments)
    faults: dict[str, str | None] = {}
    if arguments.input:
        model, faults = _check(model, arguments.input, arguments.folder)
    batch = _batch_of(model.gears[-1])
    service = service_of(model, transfers=not arguments.infer_only)
    document: dict[str, Any] = {
        "target": model.build.target.name,
        "timing": model.timing,
        "batch": batch,
    }
    document |= measure(service, load, arguments.warm_up, batch) | {"golden": faults}
    if arguments.folder:
        write_file(arguments.folder / "perf.json", json.dumps(document, indent=2).encode())
    (common.print_json if arguments.json else _print)(document)
    for name, fault in faults.items():
        if fault:
            raise AoeError(
                f"Output '{name}' differs from its golden file: {fault}. Try `aoe verify`."
            )
    if arguments.queue_length is not None and document["longest_queue"] > arguments.queue_length:
        raise AoeError(
            f"Up to {document['longest_queue']} request(s) waited, and the queue holds "
            f"{arguments.queue_length}. Use a longer interval, or more threads, streams or devices."
        )
    return 0


def _load(arguments: Namespace) -> Load:
    interval = arguments.interval
    if interval is not None and not (isfinite(interval) and 0 <= interval < 1e9):
        raise InputError(f"--interval is {interval}. Give milliseconds, from 0 up.")
    if (arguments.samples + arguments.warm_up) * arguments.loops > _MOST_INFERENCES:
        raise InputError(
            f"That is over {_MOST_INFERENCES:,} inferences. Use fewer samples or loops."
        )
    if arguments.devices > _MOST_DEVICES:
        raise InputError(f"That is over {_MOST_DEVICES} devices. Use fewer.")
    threads = min(arguments.threads, arguments.samples + arguments.warm_up)
    interval_us = 1000 * interval if interval else None
    return Load(
        arguments.samples,
        arguments.loops,
        threads,
        arguments.devices,
        arguments.streams,
        interval_us,
    )


def _model(arguments: Namespace) -> CompiledModel:
    options, batch = common.options_from(arguments), arguments.batch
    if batch and not is_compiled(arguments.model):
        options = at_batch(options, read_source(arguments.model, options), batch)
    model = subject(arguments.model, options)
    if batch is None:
        return model
    if fitting := [gear for gear in model.gears if _batch_of(gear) == batch]:
        return fitting[-1]
    batches = ", ".join(map(str, sorted(set(map(_batch_of, model.gears)))))
    raise InputError(
        f"The model has the batch {batches}, not {batch}. Give its source, or that batch."
    )


def _batch_of(model: CompiledModel) -> int:
    """The first size of the first input."""
    inlets, inputs = model.build.interface.inlets, model.inputs
    shapes = (inlets[name].shape if name in inlets else info.shape for name, info in inputs.items())
    return next((shape[0] for shape in shapes if shape), 1)


def _check(
    model: CompiledModel, folder: Path, output: Path | None
) -> tuple[CompiledModel, dict[str, str | None]]:
    """Gives the gear that ran, and what is wrong with each output that has a golden file."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name one with a file for each input.")
    inputs = tensor_files.read_inputs([folder], model)
    gear = model.gears[gear_and_inputs(model.builds, inputs, None)[0]]
    outputs, golden = gear.run(inputs), tensor_files.read_present(folder, gear.outputs)
    if not golden:
        common.print_error(
            f"warning: {folder} has no file named after an output, so nothing is checked."
        )
    if output:
        if output.resolve() == folder.resolve():
            raise InputError(
                f"{folder} holds the golden outputs. Name another folder for --output."
            )
        tensor_files.write_folder(output, outputs)
    return gear, {name: compare(outputs[name], expected).fault for name, expected in golden.items()}


def _print(document: dict[str, Any]) -> None:
    common.print_text(
        f"Batch {document['batch']} on {document['target']}. Times are {document['timing']}.\n"
    )
    rows = (
        [stage.replace("_", " "), *(f"{ms:,.3f}" for ms in figures.values())]
        for stage, figures in document["ms"].items()
    )
    common.print_table(["ms", "average", "minimum", "maximum", "p99"], rows)
    busy = ", ".join(f"{name} {share:.0%}" for name, share in document["busy"].items())
    common.print_text(f"\n{document['qps']:,.1f} queries a second. Busy: {busy}.")
    if document["golden"] and not any(document["golden"].values()):
        common.print_text(f"{len(document['golden'])} output(s) match their golden files.")
    common.print_text(f"Diagnosis: {document['diagnosis']}. {document['advice']}")
