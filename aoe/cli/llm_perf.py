"""`aoe llm-perf`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from os.path import expanduser, isdir, realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from aoe.cli import common
from aoe.errors import InputError, option_error
from aoe.kernels.runner import timing_label
from aoe.llm.settings import COMPILE_OPTIONS, Settings, config_paths, read_config
from aoe.options import TuningOption, target_of
from aoe.support.figures import range_sentence, rounded
from aoe.support.files import replacing
from aoe.support.validation import validated

if TYPE_CHECKING:
    from aoe.frontend.importer import ModelFile

_STAGES = {"vision": "vision", "prefill": "prefill", "decode": "decode, each token"}
_PARTS = ("embedding", "set_input", "inference", "get_output", "total")


def add_arguments(parser: ArgumentParser) -> None:
    for name, field in Settings.model_fields.items():
        if name in COMPILE_OPTIONS:
            continue
        about = common.help_for(field)
        if field.annotation is bool:
            parser.add_argument(f"--{name}", action="store_const", const=True, help=about)
        else:
            nargs = "+" if name in ("input", "output") else None
            parser.add_argument(f"--{name}", nargs=nargs, help=about)
    common.add_option_flags(parser, COMPILE_OPTIONS)
    parser.add_argument(
        "--dump_file",
        metavar="FILE",
        help="A YAML file to which the figures are also written. Default: none.",
    )
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="A JSON or YAML file of settings, in place of the other flags. Default: none.",
    )
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    models, dump_file = _settings_and_dump_file(arguments)
    if dump_file:
        _check_dump_file(dump_file, models, arguments.config)
    reports, status = [], 0
    for settings in models:
        try:
            reports.append(_report(settings))
        except InputError as error:
            if len(models) == 1:
                raise
            reports.append({"model": settings.title, "error": str(error)})
            status = common.report_error(error, settings.title)
        else:
            if not arguments.json:
                if len(reports) > 1:
                    print()
                _print_report(reports[-1], settings)
    if dump_file:
        with replacing(dump_file) as file:
            yaml.safe_dump({"models": reports}, file, encoding="utf-8", sort_keys=False)
    if arguments.json:
        common.print_json({"models": reports})
    return status


def _settings_and_dump_file(arguments: Namespace) -> tuple[list[Settings], Path | None]:
    flags = {name: getattr(arguments, name) for name in (*Settings.model_fields, "dump_file")}
    given = {name: value for name, value in flags.items() if value is not None}
    if arguments.config is None:
        dump_file = given.pop("dump_file", None)
        return [validated(Settings, given)], Path(expanduser(dump_file)) if dump_file else None
    if given:
        name = next(iter(given))
        message = f"--config stands for the other flags. Drop --{name}, or move it into the file."
        raise option_error("config", message, "E10047")
    return read_config(arguments.config)


def _check_dump_file(path: Path, models: list[Settings], config: str | None) -> None:
    if isdir(path) or not isdir(path.parent):
        raise option_error("dump_file", f"Cannot write {path}. Name a file in a folder.")
    inputs = [Path(expanduser(config))] if config else []
    for file in (file for settings in models for file in settings.files().values()):
        # An export's weights and its limits lie beside it.
        inputs += [file, Path(f"{file}_data"), Path(f"{file}.data"), *config_paths(file.parent)]
    if realpath(path) in (realpath(each) for each in inputs if "\0" not in str(each)):
        raise option_error("dump_file", f"{path} is an input. Name another file for dump_file.")


def _report(settings: Settings) -> dict[str, Any]:
    from aoe.llm.requests import Requests
    from aoe.records.operators import CostTable, open_bank

    target = target_of(settings.options())
    with open_bank() as bank:
        return Requests(settings, CostTable(bank, target), _tune).report()


def _tune(file: ModelFile, options: TuningOption) -> None:
    from aoe.cli.tune import progress_bar
    from aoe.job.tuning import JobContext, tune_model

    with progress_bar() as on_progress:
        tune_model(file, options, JobContext(on_progress=on_progress))


def _print_report(report: dict[str, Any], settings: Settings) -> None:
    label, bank = timing_label(target_of(settings.options())), report["bank"]
    devices, target = report["devices"], report["target"]
    chips = f"{devices} x {target}" if devices > 1 else target
    common.print_text(f"{report['model']} on {chips}, batch {report['batch']}")
    for case in report["cases"]:
        common.print_text(f"\n{case['input']:,} tokens in, {case['output']:,} out")
        rows = (
            (title, *(rounded(case[stage][f"{part}_ms"]) for part in _PARTS))
            for stage, title in _STAGES.items()
            if case[stage]
        )
        common.print_table([f"ms ({label})", *(part.replace("_", " ") for part in _PARTS)], rows)
        common.print_text()
        for title, figure in _figures(case, report, label):
            common.print_text(f"  {title:23}{figure}")
    if label.startswith("simulated"):
        common.print_text("\n" + range_sentence(None, "our error on decoders is not known"))
    advice = " --tune finds better schedules for the misses." if bank["misses"] else ""
    common.print_text(f"\nTune bank: {bank['hits']} hit(s), {bank['misses']} miss(es).{advice}")


def _figures(case: dict[str, Any], report: dict[str, Any], label: str) -> list[tuple[str, str]]:
    mib = {name: f"{nbytes / 2**20:,.1f} MiB" for name, nbytes in case["memory_bytes"].items()}
    memory = f"{mib['peak']}, with {mib['weights']} of weights and {mib['kv_cache']} of cache"
    ms = {
        name: rounded(case[f"{name}_ms"] or 0) for name in ("host", "load", "ttft", "tpot", "e2e")
    }
    host = f"{ms['host']} ms ({label}), and {mib['host']} of the peak"
    load = f"{ms['load']} ms ({label}), shared among {report['loop']:,} request(s)"
    figures = [
        ("loading the weights", case["load_ms"] and load),
        ("time to first token", f"{ms['ttft']} ms ({label})"),
        ("time per output token", case["tpot_ms"] and f"{ms['tpot']} ms ({label})"),
        ("end to end", f"{ms['e2e']} ms, {rounded(case['tokens_per_s'])} tokens/s ({label})"),
        ("peak memory", f"{memory}, on the fullest device" if report["devices"] > 1 else memory),
        ("the host's part", case["host_ms"] and host),
    ]
    return [(title, figure) for title, figure in figures if figure]
