"""`aoe targets`."""

import tomllib
from argparse import ArgumentParser, Namespace

from aoe.cli import common
from aoe.errors import InputError
from aoe.kernels.errors import ChipError
from aoe.kernels.npu.chip import Chip, chip_from_file_data, load_chip, preset_names, preset_text
from aoe.kernels.npu.platform_file import chip_text_from_platform
from aoe.kernels.registry import DEFAULT_TARGET
from aoe.options.side_files.text import reading

_HEADERS = ("chip", "cores", "MHz", "fp16 TFLOPS", "L1 KiB", "UB KiB", "L2 MiB", "DRAM GB/s")
_USAGE = (
    "Write `aoe targets [NAME]`, `aoe targets import FILE.ini`, or "
    "`aoe targets calibrate FILE.csv --output CHIP.toml [--soc_version S] [--models FOLDER]`."
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        help="A preset to print as a chip file, or the action `import` or `calibrate`. "
        "Default: list the presets.",
    )
    parser.add_argument(
        "file",
        nargs="?",
        help="The platform .ini file of CANN to import, or the CSV to calibrate with: measured "
        "times of models, or a table from Huawei's profiler.",
    )
    common.add_json_flag(parser)
    fit = parser.add_argument_group("calibrate")
    fit.add_argument("--soc_version", help=f"The chip to start from. Default: {DEFAULT_TARGET}.")
    fit.add_argument(
        "--models",
        metavar="FOLDER",
        help="The folder with the models that the CSV names. Default: the CSV's folder.",
    )
    fit.add_argument("--output", "-o", type=common.file_to_write, help="The chip file to write.")


def run(arguments: Namespace) -> int:
    action = arguments.name if arguments.file is not None else None
    has_fit_flags = arguments.soc_version or arguments.models or arguments.output
    if action == "calibrate" and arguments.output:
        from aoe.cli import calibrate

        arguments.soc_version = arguments.soc_version or DEFAULT_TARGET
        return calibrate.run(arguments)
    if action == "import" and not has_fit_flags:
        _print_imported(arguments.file, as_json=arguments.json)
    elif action or has_fit_flags or arguments.name in ("import", "calibrate"):
        raise InputError(_USAGE)
    elif arguments.name is not None:
        _print_preset(arguments.name, as_json=arguments.json)
    else:
        _print_all(as_json=arguments.json)
    return 0


def _print_all(*, as_json: bool) -> None:
    chips = [load_chip(name) for name in preset_names()]
    if as_json:
        common.print_json([chip.model_dump() for chip in chips])
    else:
        common.print_table([*_HEADERS, "fitted to"], map(_row, chips))
        common.print_text("\nAll are simulated. `aoe targets NAME` prints one as a file to edit.")
        common.print_text("`--soc_version cpu` is this machine's processor, with measured times.")


def _print_preset(name: str, *, as_json: bool) -> None:
    try:
        text = preset_text(name)
    except ChipError as error:
        raise InputError(str(error)) from None
    if as_json:
        common.print_json(load_chip(name).model_dump())
    else:
        print(text, end="")


def _print_imported(path: str, *, as_json: bool) -> None:
    with reading("the platform file", path, "Give one of CANN's platform_config/*.ini.") as ini:
        try:
            text = chip_text_from_platform(ini)
        except ChipError as error:
            raise ValueError(str(error)) from None
    if as_json:
        common.print_json(chip_from_file_data(tomllib.loads(text)).model_dump())
    else:
        print(text, end="")


def _row(chip: Chip) -> list[str]:
    memory, rates = chip.memory, chip.rates
    speed = (chip.cores.count, rates.clock_mhz, round(chip.peak_tflops, 1))
    sizes = (memory.l1_kib, memory.ub_kib, memory.l2_mib, rates.dram_gb_per_s)
    fit = chip.calibration if chip.is_calibrated else None
    evidence = f"{fit.models} models" if fit else "uncalibrated"
    return [chip.name, *(f"{figure:g}" for figure in (*speed, *sizes)), evidence]
