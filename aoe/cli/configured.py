"""Fills in, from `--config`, whatever the flags leave unsaid."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from os.path import realpath, sep
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aoe.cli import common
from aoe.config.chain import default_output, model_for
from aoe.config.settings import Config, read_config
from aoe.errors import InputError, option_error
from aoe.options import (
    SEARCH_OPTIONS,
    TuningOption,
    merged,
    parse_options,
    with_bypass_applied,
)
from aoe.options.fields import OPERATOR_JOB
from aoe.options.rules import SOURCE_OPTIONS
from aoe.options.side_files.fusion_switches import Switches, read_switches

if TYPE_CHECKING:
    from aoe.config.shapes import Shapes

_FOR_READING = ("framework", "weight", "op_name_map", "out_nodes", "input_shape")
_SEARCHES: dict[str, dict[str, Any]] = {
    "O1": {"job_type": OPERATOR_JOB},
    "O2": {"Fop_format": True, "Fnonhomo_split": True, "Fdeeper_opat": True},
}
_NOT_A_SEARCH = {"jobs", "time_budget", "reload", "seed", "profile"}

logger = logging.getLogger("aoe")


def add_config_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        "-c",
        metavar="FILE",
        help="A YAML or JSON file of settings, which flags override. Default: none.",
    )


def add_batch_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--batch",
        type=common.positive,
        help="The batch size, which is the first size of every input. Default: that of "
        "the input shapes.",
    )


def config_of(arguments: Namespace) -> Config:
    return Config() if arguments.config is None else read_config(arguments.config)


def fill_in_files(arguments: Namespace, config: Config, command: str) -> None:
    """Set `model` and `output` from the config file's chain, unless the flags override them."""
    has_several = any(getattr(arguments, name, None) for name in SOURCE_OPTIONS)
    if config.path is None or has_several:
        return
    own, flagged = config.files.model and config.located(config.files.model), arguments.model
    # A flag that overrides the file's model names the very file to take, and starts no chain.
    if bool(own) != bool(flagged):
        arguments.model, made_by, skipped = model_for(config, command, own or flagged)
        for step in skipped:
            logger.warning("%s has settings for `aoe %s`, which has not run.", config.path, step)
        if made_by:
            say = common.print_error if arguments.json else common.print_text
            say(f"Using {arguments.model}, which `aoe {made_by}` wrote.")
    if arguments.model and arguments.output is None and command != "tune":
        arguments.output = default_output(config, command, arguments.model)


def fill_in_onnx_files(arguments: Namespace, config: Config, command: str) -> None:
    """Fill in and check the files of a command that reads one model and writes another."""
    fill_in_files(arguments, config, command)
    if not arguments.model or not arguments.output:
        raise InputError(
            f"Give both --model and --output, or a --config with one. See `aoe {command} --help`."
        )
    if not Path(arguments.output).name or arguments.output.endswith(("/", sep)):
        raise InputError(f"--output '{arguments.output}' names no file. Add one, such as new.onnx.")
    if config.path and realpath(arguments.output) == realpath(config.path):
        raise InputError("--output is the config file, which would be lost. Name another file.")


def options_of(arguments: Namespace, config: Config) -> TuningOption:
    """Return the options of the flags and the config file, checked only once they are combined."""
    from aoe.kernels.registry import is_preset

    build, flags = config.build, Namespace(**vars(arguments))
    chip = build.soc_version
    if chip and not is_preset(chip) and Path(config.located(chip)).exists():
        chip = config.located(chip)
    for name, value in {
        "soc_version": chip,
        "ncore": build.ncore,
        "jobs": build.parallel_jobs,
        "sample_input": build.sample_input and list(map(config.located, build.sample_input)),
        "tolerance": build.tolerance,
    }.items():
        if hasattr(flags, name) and getattr(flags, name) is None:
            setattr(flags, name, value)
    if config.inputs or build.batch or arguments.batch:
        flags.input_shape = _shapes(arguments, config)
    return with_bypass_applied(common.options_from(flags))


def _shapes(arguments: Namespace, config: Config) -> Shapes:
    given = {name: getattr(arguments, name, None) for name in _FOR_READING}
    options = parse_options({name: value for name, value in given.items() if value is not None})
    if arguments.model is None:
        raise option_error("model", "inputs and batch are for one model. Name it.", "E10007")
    has_gears = getattr(arguments, "dynamic_batch_size", None)
    if has_gears and arguments.batch:
        raise option_error("batch", "Give --batch or --dynamic_batch_size, not both.", "E10047")

    from aoe.config.shapes import input_shapes

    return input_shapes(arguments.model, options, config, -1 if has_gears else arguments.batch)


def with_searches(options: TuningOption, arguments: Namespace, config: Config) -> TuningOption:
    """Set `opt_level`, and turn on each of its searches that the flags allow."""
    flagged = sorted(options.model_fields_set & SEARCH_OPTIONS - _NOT_A_SEARCH)
    if flagged and arguments.opt_level == "O0":
        raise option_error(flagged[0], f"O0 searches nothing. Drop --{flagged[0]}.", "E10047")
    if arguments.opt_level is None and not (flagged and config.build.opt_level == "O0"):
        arguments.opt_level = config.build.opt_level
    for name, value in _SEARCHES.get(arguments.opt_level, {}).items():
        if name not in flagged:
            with suppress(InputError):
                options = merged(options, {name: value})
    return options


def switches_of(config: Config, switch_file: str | None) -> Switches:
    """Return the switches of `fusion_switch_file`, or else those of the config file."""
    if switch_file is not None:
        return read_switches(switch_file)
    return Switches(graph={name.lower(): on for name, on in config.optimize.switches.items()})
