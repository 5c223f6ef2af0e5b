"""`aoe perf`, after Houmo's `tcim_perf`."""

from __future__ import annotations

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from aoe.cli import common
from aoe.cli.load_model import MODEL_OPTIONS, inputs_for, load_or_compile, source_at
from aoe.compiler.driver import model_of
from aoe.compiler.host_warnings import warn_if_host_dominates
from aoe.errors import AoeError, InputError
from aoe.frontend.gears import at_batch
from aoe.kernels.runner import timing_label
from aoe.options.rules import gears_in
from aoe.profiling.perf import measure, service_of
from aoe.profiling.queueing import Load
from aoe.runtime import tensor_files
from aoe.runtime.model import CompiledModel
from aoe.support.figures import range_sentence, rounded
from aoe.support.files import write_file
from aoe.verify.compare import compare

_MAX_INFERENCES = 1_000_000
_MAX_DEVICES = 64
_LONGEST_INTERVAL_MS = 60_000


def add_arguments(parser: ArgumentParser) -> None:
    def add(flags: str, meaning: str, **settings: Any) -> None:
        default = " Default: %(default)s." if "default" in settings else ""
        parser.add_argument(*flags.split(), help=meaning + default, **settings)

    whole_number, positive = common.whole_number, common.positive
    add("--model -m", "A source model, or a compiled .aoem file.", required=True, metavar="FILE")
    add(
        "--input -i",
        "A folder of inputs and expected (golden) outputs, named after their "
        "tensors. Default: nothing is compared.",
        type=Path,
        metavar="FOLDER",
    )
    add(
        "--output -o",
        "The folder to write perf.json and the outputs to. Default: none.",
        dest="folder",
        type=Path,
        metavar="FOLDER",
    )
    add(
        "--warm_up -w",
        "The number of requests that go first and are not counted.",
        type=whole_number,
        default=1,
    )
    add(
        "--batch -b",
        "The batch size to compile a source for, or to choose among a compiled "
        "model's gears. Default: the model's largest.",
        type=positive,
    )
    add("--loops -l", "The number of inferences in each request.", type=positive, default=1)
    add("--samples -s", "The number of requests to time.", type=positive, default=100)
    add(
        "--threads -t",
        "The number of threads, each of which sends one request at a time.",
        type=positive,
        default=1,
    )
    add(
        "--devices -d",
        "The number of devices, each with its own link to the host.",
        type=positive,
        default=1,
    )
    add(
        "--streams -e",
        "The number of streams on each device, each of which holds one request.",
        type=positive,
        default=4,
    )
    add("--infer_only -y", "Leave out the transfers of inputs and outputs.", action="store_true")
    add(
        "--interval -v",
        "The milliseconds between requests. Default: a thread sends one when its last has ended.",
        type=float,
        metavar="MS",
    )
    add(
        "--queue_length -q",
        "Fail if more requests than this ever wait. Default: no limit.",
        type=whole_number,
    )
    common.add_option_flags(parser, MODEL_OPTIONS, short=False)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    load, faults = _load(arguments), dict[str, str | None]()
    _check_folders(arguments.input, arguments.folder)
    model = _model(arguments)
    if arguments.input:
        model, faults = _check(model, arguments.input, arguments.folder)
    build, batch = model.build, arguments.batch or _batch_of(model.gears[-1])
    if build.target.packager.linker:
        from aoe.profiling.live import measure_load
        from aoe.runtime.profile.stopwatch import on_this_machine

        build, checks = on_this_machine(build), not arguments.infer_only
        inputs = inputs_for(model, [arguments.input] if arguments.input else [])[1]
        figures = measure_load(build, inputs, load, arguments.warm_up, batch, checks_inputs=checks)
    else:
        service = service_of(model, transfers=not arguments.infer_only)
        figures = measure(service, load, arguments.warm_up, batch)
    target = build.target
    document: dict[str, Any] = {
        "target": target.name,
        "timing": target.timing,
        "calibrated": target.calibrated,
        "batch": batch,
        **figures,
        "host_ms": model.host_us / 1000,
        "latency_us_range": model.latency_us_range,
        "no_range_reason": model.margins.no_range_reason,
        "golden": faults,
    }
    if arguments.folder:
        write_file(arguments.folder / "perf.json", json.dumps(document, indent=2).encode())
    if arguments.json:
        common.print_json(document)
    else:
        _print(document, timing_label(target))
    _require_success(document, arguments.queue_length)
    return 0


def _require_success(document: dict[str, Any], queue_length: int | None) -> None:
    for name, fault in document["golden"].items():
        if fault:
            raise AoeError(
                f"Output '{name}' differs from its golden file: {fault}. Try `aoe verify`."
            )
    if queue_length is not None and document["longest_queue"] > queue_length:
        raise AoeError(
            f"Up to {document['longest_queue']} request(s) waited, and the queue holds "
            f"{queue_length}. Use a longer interval, or more streams or devices."
        )


def _load(arguments: Namespace) -> Load:
    interval = arguments.interval
    if interval is not None and not 0 <= interval <= _LONGEST_INTERVAL_MS:
        raise InputError(f"--interval is {interval}. Give 0 to {_LONGEST_INTERVAL_MS:,} ms.")
    if (arguments.samples + arguments.warm_up) * arguments.loops > _MAX_INFERENCES:
        raise InputError(
            f"That is over {_MAX_INFERENCES:,} inferences. Use fewer samples or loops."
        )
    if arguments.devices > _MAX_DEVICES:
        raise InputError(f"That is over {_MAX_DEVICES} devices. Use fewer.")
    return Load(
        requests=arguments.samples,
        loops=arguments.loops,
        threads=arguments.threads,
        devices=arguments.devices,
        streams=arguments.streams,
        interval_us=1000 * interval if interval else None,
    )


def _check_folders(golden: Path | None, output: Path | None) -> None:
    if golden and not golden.is_dir():
        raise InputError(f"{golden} is not a folder. Name one with a file for each input.")
    if golden and output and output.resolve() == golden.resolve():
        raise InputError(f"{golden} holds the golden outputs. Name another folder for --output.")


def _model(arguments: Namespace) -> CompiledModel:
    options, batch = common.options_from(arguments), arguments.batch
    source = source_at(arguments.model, options)
    if batch and source and not gears_in(options):
        return load_or_compile(arguments.model, source, at_batch(options, source, batch))
    model = load_or_compile(arguments.model, source, options)
    if source is None:  # A compile has warned already.
        warn_if_host_dominates(model.host_us, model.latency_us, timing_label(model))
    if batch is None:
        return model
    if fitting := [gear for gear in model.gears if _batch_of(gear) == batch]:
        return model_of([gear.build for gear in fitting])
    batches = ", ".join(map(str, sorted(set(map(_batch_of, model.gears)))))
    raise InputError(f"The model has the batch {batches}, not {batch}. Compile it for that batch.")


def _batch_of(model: CompiledModel) -> int:
    """Return the first size of an input, preferring one that an output shares, unlike a table's."""
    inlets, inputs = model.build.interface.inlets, model.inputs
    shapes = (inlets[name].shape if name in inlets else info.shape for name, info in inputs.items())
    sizes = [shape[0] for shape in shapes if shape] or [1]
    of_outputs = {info.shape[0] for info in model.outputs.values() if info.shape}
    return next((size for size in sizes if size in of_outputs), sizes[0])


def _check(
    model: CompiledModel, folder: Path, output: Path | None
) -> tuple[CompiledModel, dict[str, str | None]]:
    """Return the gear that ran, and what is wrong with each output that has a golden file."""
    inputs = tensor_files.read_inputs([folder], model)
    gear, _ = model.gear_for(inputs)
    outputs, golden = gear.run(inputs), tensor_files.read_present(folder, gear.outputs)
    if not golden:
        logging.getLogger("aoe").warning(
            "%s has no file named after an output, so nothing is checked.", folder
        )
    if output:
        tensor_files.write_folder(output, outputs)
    return gear, {name: compare(outputs[name], expected).fault for name, expected in golden.items()}


def _print(document: dict[str, Any], label: str) -> None:
    common.print_text(f"Batch {document['batch']} on {document['target']} ({label})\n")
    rows = (
        [stage.replace("_", " "), *(rounded(figures[key]) for key in ("avg", "min", "max", "p99"))]
        for stage, figures in document["ms"].items()
    )
    common.print_table(["ms", "average", "minimum", "maximum", "p99"], rows)
    busy = ", ".join(
        f"{name.replace('_', ' ')} {share:.0%}" for name, share in document["busy"].items()
    )
    common.print_text(f"\n{rounded(document['qps'])} queries a second. Busy: {busy}.")
    if real := range_sentence(document["latency_us_range"], document["no_range_reason"], "ms"):
        common.print_text(
            f"{real} That is for one inference, without transfers or waiting."
            if document["latency_us_range"]
            else real
        )
    if host_ms := document["host_ms"]:
        common.print_text(
            f"The host's regions take {rounded(host_ms)} ms an inference, as compiled."
        )
    if document["longest_queue"]:
        common.print_text(f"Up to {document['longest_queue']} request(s) waited in the queue.")
    if document["golden"] and not any(document["golden"].values()):
        common.print_text(f"{len(document['golden'])} output(s) match their golden files.")
    common.print_text(f"Diagnosis: {document['diagnosis']}. {document['advice']}")
