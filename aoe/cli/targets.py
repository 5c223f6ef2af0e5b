"""`aoe targets`."""

import tomllib
from argparse import ArgumentParser, Namespace

from aoe.cli import common
from aoe.errors import InputError
from aoe.kernels.errors import ChipError
from aoe.kernels.npu.chip import Chip, chip_from_file_data, load_chip, preset_names, preset_text
from aoe.kernels.npu.platform_file import chip_text_from_platform
from aoe.side_files.text import reading

_HEADERS = ("chip", "cores", "MHz", "fp16 TFLOPS", "L1 KiB", "UB KiB", "L2 MiB", "DRAM GB/s")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="print this preset as a file to edit; or `import`")
    parser.add_argument(
        "file", nargs="?", help="after `import`: CANN's platform .ini, to print as a chip file"
    )
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    if (arguments.name == "import") != (arguments.file is not None):
        raise InputError("Write `aoe targets import FILE.ini`, or `aoe targets NAME`.")
    if arguments.file is not None:
        _print_imported(arguments.file, as_json=arguments.json)
        return 0
    if arguments.name is not None:
        _print_preset(arguments.name, as_json=arguments.json)
        return 0
    chips = [load_chip(name) for name in preset_names()]
    if arguments.json:
        common.print_json([chip.model_dump() for chip in chips])
    else:
        common.print_table(_HEADERS, map(_row, chips))
        common.print_text("\nAll are simulated. `aoe targets NAME` prints one as a file to edit.")
    return 0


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
    return [chip.name, *(f"{figure:g}" for figure in (*speed, *sizes))]
