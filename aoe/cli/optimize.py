"""`aoe optimize`."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from aoe.cli import common, configured
from aoe.config.chain import note_origin
from aoe.config.settings import Config
from aoe.errors import InputError
from aoe.frontend.gears import exact_shapes
from aoe.options import parse_options
from aoe.rewrites.catalogue import all_rules
from aoe.rewrites.names import KNOWN_NAMES
from aoe.rewrites.rule import Rule
from aoe.support.files import make_folder

logger = logging.getLogger("aoe")

_MODEL_FLAGS = ("model", "output", "input_shape", "fixed_input", "opset", "check", "check_seconds")


def add_arguments(parser: ArgumentParser) -> None:
    configured.add_config_flag(parser)
    parser.add_argument("--model", "-m", metavar="FILE", help="The ONNX model to simplify.")
    parser.add_argument(
        "--output",
        "-o",
        metavar="FILE",
        help="The ONNX file to write. Default: with --config, a file in its save_dir.",
    )
    parser.add_argument(
        "--input_shape",
        help='The shapes at which to fix inputs, as in "image:1,3,224,224;mask:1,128". '
        "Default: the shapes in the model.",
    )
    common.add_option_flags(parser, ["fixed_input"])
    parser.add_argument(
        "--fusion_switch_file",
        metavar="FILE",
        help="A file that turns rewrite rules off. Default: all are on.",
    )
    parser.add_argument(
        "--rules",
        action="append",
        default=[],
        metavar="FILE.py",
        help="A Python file with rewrite rules of your own. May be repeated. Default: none.",
    )
    parser.add_argument(
        "--opset",
        type=int,
        metavar="N",
        help="The newest ONNX opset that the result may need. Default: no limit.",
    )
    parser.add_argument(
        "--check",
        choices=("none", "end", "class", "rule"),
        help="When to compare the outputs with the source's in ONNX Runtime: never, at "
        "the end, or after each class of rules or each rule. Default: end.",
    )
    parser.add_argument(
        "--check_seconds",
        type=float,
        metavar="SECONDS",
        help="The most time for one run of a model in a check. Default: 60.",
    )
    parser.add_argument("--list_rules", action="store_true", help="List the rules and exit.")
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    config = configured.config_of(arguments)
    rule_files = arguments.rules or list(map(config.located, config.optimize.rules))
    rules = all_rules(rule_files)
    allowed = _allowed(rules, config, arguments.fusion_switch_file)
    if arguments.list_rules:
        if given := [name for name in _MODEL_FLAGS if getattr(arguments, name) is not None]:
            raise InputError(f"--list_rules optimizes nothing. Drop it, or drop --{given[0]}.")
        _list(rules, allowed, as_json=arguments.json)
        return 0
    if arguments.check_seconds is not None and not arguments.check_seconds > 0:
        raise InputError("--check_seconds must be above 0. To check nothing, use --check none.")
    configured.fill_in_onnx_files(arguments, config, "optimize")

    from aoe.rewrites.optimizer import optimize

    flags = {name: getattr(arguments, name) or {} for name in ("input_shape", "fixed_input")}
    options = parse_options(flags)
    shapes = exact_shapes(options, "aoe optimize")
    paths = Path(arguments.model), Path(arguments.output)
    opset = config.optimize.opset if arguments.opset is None else arguments.opset
    if config.path:
        make_folder(paths[1].parent)
    check = arguments.check or config.optimize.check
    seconds = arguments.check_seconds or config.optimize.check_seconds
    result = optimize(*paths, allowed, shapes, opset, check, options.fixed_input, seconds)
    note_origin(config, "optimize", arguments.model, arguments.output, map(Path, rule_files))
    if arguments.json:
        common.print_json({"output": arguments.output} | asdict(result))
        return 0
    if result.changes:
        common.print_table(["rule", "changes"], result.changes.items())
    raised = f" (was {result.opset_before})" if result.opset_after != result.opset_before else ""
    custom = f" (numpy for {', '.join(result.custom_operators)})" if result.custom_operators else ""
    checked = f"agree in ONNX Runtime{custom} on {result.checked_inputs} input(s)"
    common.print_text(
        f"Wrote {arguments.output}: {result.nodes_after} nodes (was {result.nodes_before}), "
        f"opset {result.opset_after}{raised}. "
        f"The outputs {checked if result.checked_inputs else 'were not checked'}."
    )
    return 0


def _allowed(rules: Sequence[Rule], config: Config, switch_file: str | None) -> list[Rule]:
    config.check_switches(each.name for each in rules)
    switches = configured.switches_of(config, switch_file)
    if unknown := switches.unknown([*KNOWN_NAMES, *(each.name for each in rules)]):
        logger.warning(
            "fusion_switch_file names no rule with: %s. See `aoe optimize --list_rules`.",
            ", ".join(unknown),
        )
    return [each for each in rules if switches.allows_rule(*each.switches)]


def _list(rules: Sequence[Rule], allowed: Sequence[Rule], *, as_json: bool) -> None:
    headers = ("rule", "class", "state", "summary", "aliases")
    rows = [
        (r.name, r.class_, "on" if r in allowed else "off", r.summary, r.switches[1:-1])
        for r in rules
    ]
    if as_json:
        common.print_json([dict(zip(headers, row, strict=True)) for row in rows])
    else:
        common.print_table(headers, [(*row[:-1], " ".join(row[-1])) for row in rows], left=5)
