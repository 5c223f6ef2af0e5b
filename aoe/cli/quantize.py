"""`aoe quantize`."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aoe.cli import common, configured
from aoe.config.chain import note_origin
from aoe.config.dependencies import files_in, weight_files
from aoe.config.settings import Config
from aoe.errors import InputError
from aoe.quantizing.settings import PATHS, Preprocessing, QuantSettings, Section
from aoe.support.figures import rounded, span
from aoe.support.files import make_folder, write_file
from aoe.support.validation import validated

if TYPE_CHECKING:
    from aoe.quantizing.quantizer import Report

_METRICS = {
    "top1": "Top-1 accuracy",
    "agreement": "Top-1 agreement with the float model",
    "cosine": "Cosine similarity to the float model",
}

logger = logging.getLogger("aoe")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    configured.add_config_flag(parser)
    add("--model", "-m", metavar="FILE", help="The floating-point model to quantize.")
    add(
        "--output",
        "-o",
        metavar="FILE",
        help="The ONNX file to write. Default: with --config, a file in its save_dir.",
    )
    for name, field in (QuantSettings.model_fields | Preprocessing.model_fields).items():
        add(f"--{name}", help=common.help_for(field))
    add(
        "--input_shape",
        help='The shape of each input, as in "image:1,3,224,224;mask:1,128". Default: the '
        "shapes in the model.",
    )
    configured.add_batch_flag(parser)
    common.add_option_flags(
        parser, ["soc_version", "ncore", "weight", "fixed_input", "fusion_switch_file"]
    )
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    config = configured.config_of(arguments)
    _check_switches(config)
    configured.fill_in_onnx_files(arguments, config, "quantize")
    options, settings = configured.options_of(arguments, config), _settings(arguments, config)
    switches = configured.switches_of(config, arguments.fusion_switch_file)
    named = (
        *(getattr(settings, name) for name in PATHS),
        options.weight,
        options.fusion_switch_file,
    )
    also_read = [Path(name).expanduser() for name in named if name]

    from aoe.frontend.importer.inputs import input_name
    from aoe.frontend.sources import read_source
    from aoe.quantizing.quantizer import quantize

    def preprocessing(name: str) -> Preprocessing:
        own = config.inputs.get(input_name(name, config.inputs), Preprocessing())
        written = own.model_dump(include=set(Preprocessing.model_fields), exclude_unset=True)
        return validated(Preprocessing, written | _flags(arguments, Preprocessing))

    file = read_source(arguments.model, options)
    _check_output(Path(arguments.output), arguments.model, config, also_read)
    with common.status_line("Reading the samples") as on_step:
        model, report = quantize(file, options, settings, preprocessing, switches, on_step)
    write_file(Path(arguments.output), model.SerializeToString())
    note_origin(config, "quantize", arguments.model, arguments.output, also_read)
    if all(layer.precision != "int8" for layer in report.layers):
        logger.warning("No layer can be int8 under this floor. Lower it, or try another method.")
    elif report.result_us >= report.float16_us:
        logger.warning("Untuned, int8 makes this model no faster on %s.", report.target)
    if arguments.json:
        common.print_json({"output": arguments.output} | asdict(report))
    else:
        _print_report(report, arguments.output)
    return 0


def _check_switches(config: Config) -> None:
    if config.optimize.switches:
        from aoe.rewrites.catalogue import all_rules

        rules = all_rules(list(map(config.located, config.optimize.rules)))
        config.check_switches(each.name for each in rules)


def _check_output(output: Path, model: str, config: Config, also_read: list[Path]) -> None:
    """Refuse a bad output path now, since the work can be long."""
    if output.is_file():
        inputs = [Path(model), *weight_files(model), *also_read]
        if config.files.model:  # In a chain, `model` was made from it.
            inputs.append(Path(config.located(config.files.model)))
        if any(output.samefile(file) for path in inputs for file in files_in(path)):
            raise InputError(
                f"--output {output} is one of the inputs, which would be lost. Name another file."
            )
    if output.is_dir():
        raise InputError(f"--output {output} is a folder. Name a file, such as int8.onnx.")
    make_folder(output.parent)


def _flags(arguments: Namespace, section: type[Section]) -> dict[str, Any]:
    given = {name: getattr(arguments, name) for name in section.model_fields}
    return {name: value for name, value in given.items() if value is not None}


def _settings(arguments: Namespace, config: Config) -> QuantSettings:
    written = config.quant.model_dump(exclude_unset=True)
    written |= {name: config.located(written[name]) for name in PATHS if name in written}
    return validated(QuantSettings, written | _flags(arguments, QuantSettings))


def _print_report(report: Report, output: str) -> None:
    from aoe.kernels.runner import timing_label

    accuracy, timing = report.accuracy, timing_label(report)
    kept = [layer for layer in report.layers if layer.precision != "int8"]
    common.print_text(
        f"Wrote {output}: {len(report.layers) - len(kept)} of {len(report.layers)} layers in int8, "
        f"with {report.method} ranges from {report.calibration_samples} sample(s).\n"
    )
    rows = [
        ("float", accuracy.float_model, report.float16_us),
        ("all int8", accuracy.all_int8, report.all_int8_us),
    ]
    if kept:
        rows.append(("written", accuracy.result, report.result_us))
    common.print_table(
        ["", accuracy.metric, f"us ({timing})"],
        ((label, f"{score:.6f}", rounded(us)) for label, score, us in rows),
    )
    overlap = "apart from" if accuracy.held_out else "which include"
    floor = "" if accuracy.floor is None else f" The floor is {accuracy.floor:g}."
    common.print_text(
        f"\n{_METRICS[accuracy.metric]}, in ONNX Runtime, on {accuracy.samples} sample(s) of "
        f"{accuracy.data}, {overlap} those for calibration.{floor}\n"
        f"Times are for {report.target}, before tuning."
    )
    if report.float16_us_range:
        common.print_text(
            f"In float, a real chip takes {span(report.float16_us_range)} us, four times in five."
        )
    if report.timing == "simulated":
        common.print_text("Our error in int8 is not known, so its time and its gain have no range.")
    if kept:
        common.print_text()
        common.print_table(
            ["kept in float16", "type", "noise in int8", f"cost, us ({timing})"],
            (
                (each.name, each.type, f"{each.noise:.1e}", rounded(each.cost_us or 0))
                for each in kept
            ),
            left=2,
        )
