"""`aoe op test`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aoe.cli import common
from aoe.dsl.cases import read_cases
from aoe.dsl.operators import as_operator
from aoe.dsl.trials import Trial, run_case
from aoe.errors import InputError
from aoe.frontend.importer.custom import CustomOperator, find_custom, read_operator_file
from aoe.frontend.importer.nodes import domain_of
from aoe.kernels.runner import timing_label
from aoe.options import target_of
from aoe.support.figures import rounded


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    summary = "Run a custom operator on the simulator, against a numpy reference."
    test = actions.add_parser("test", help=summary, description=summary)
    test.add_argument(
        "operator",
        help="The operator to test: FILE.py if it has only one, FILE.py:FUNCTION, or DOMAIN::TYPE.",
    )
    test.add_argument(
        "--cases",
        required=True,
        metavar="FILE",
        help="A JSON file that lists the test cases, each with its inputs' shapes and types.",
    )
    test.add_argument(
        "--reference",
        metavar="FILE.py[:FUNCTION]",
        help="The numpy function to compare with. FILE.py alone means its function named "
        "reference. Default: the operator's own reference.",
    )
    common.add_option_flags(test, ["soc_version"])
    test.add_argument(
        "--no_search",
        action="store_true",
        help="Do not tune: use the bank's schedules, or else the default ones.",
    )
    test.add_argument(
        "--seed", type=int, default=0, help="The random seed of the inputs' values. Default: 0."
    )
    common.add_json_flag(test)


def run(arguments: Namespace) -> int:
    if arguments.seed < 0:
        raise InputError(f"The seed is {arguments.seed}. Give 0 or more.")
    options = common.options_from(Namespace(soc_version=arguments.soc_version))
    target, cases = target_of(options), read_cases(arguments.cases)
    operator = _operator_named(arguments.operator)
    reference = operator.reference
    if arguments.reference:
        path, name = _split(arguments.reference)
        reference = _function_in(path, name or "reference")
    if reference is None:
        raise InputError(
            f"{operator.label} has no reference. Give --reference FILE.py:FUNCTION, or give "
            "dsl.operator a reference."
        )
    settings = {"search": not arguments.no_search, "seed": arguments.seed}
    trials = [run_case(operator, reference, c, options.soc_version, **settings) for c in cases]
    passed = sum(trial.failure is None for trial in trials)
    if arguments.json:
        about = {
            "operator": operator.label,
            "target": target.name,
            "timing": target.timing,
            "calibrated": target.calibrated,
        }
        listed = [{"passed": trial.failure is None} | asdict(trial) for trial in trials]
        common.print_json(about | {"passed": passed == len(trials), "cases": listed})
    else:
        common.print_text(
            f"{operator.label} on {target.name}: {passed} of {len(trials)} case(s) passed. "
            f"Times are {timing_label(target)}.\n"
        )
        _print_trials(trials)
    return int(passed < len(trials))


def _print_trials(trials: Sequence[Trial]) -> None:
    rows = [
        [number, trial.name, "FAILED" if trial.failure else "passed"]
        + [
            "-" if trial.max_abs_error is None else f"{trial.max_abs_error:.2g}",
            len(trial.kernels) or "-",
        ]
        + ["-" if us is None else rounded(us) for us in (trial.default_us, trial.tuned_us)]
        for number, trial in enumerate(trials, 1)
    ]
    headers = ["", "case", "result", "max error", "kernels", "default us", "tuned us"]
    common.print_table(headers, rows, left=3)
    cases_of: dict[str, list[str]] = {}
    for number, trial in enumerate(trials, 1):
        if trial.failure:
            cases_of.setdefault(trial.failure, []).append(str(number))
    for failure, numbers in cases_of.items():
        common.print_text(f"\nCase {', '.join(numbers)}: {failure}")


def _operator_named(text: str) -> CustomOperator:
    if "::" in text:
        domain, _, type = text.rpartition("::")
        if operator := find_custom(domain_of(domain), type):
            return operator
        raise InputError(
            f"There is no operator {text}. Name its file, or its folder in ASCEND_CUSTOM_OPP_PATH."
        )
    path, name = _split(text)
    operators = list(read_operator_file(path).operators.values())
    if name:
        function = _function_in(path, name)
        registered = (each for each in operators if each.function is function)
        return next(registered, None) or as_operator(function, "aoe.dsl", name)
    if len(operators) != 1:
        raise InputError(f"{path} has {len(operators)} operators. Name one as {path}:FUNCTION.")
    return operators[0]


def _function_in(path: Path, name: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = read_operator_file(path).namespace.get(name)
    if not callable(function):
        raise InputError(f"{path} has no function '{name}'. Name one as {path}:FUNCTION.")
    return function


def _split(text: str) -> tuple[Path, str]:
    path, _, name = text.rpartition(":")
    path, name = (path, name) if path and name.isidentifier() else (text, "")
    return Path(path).expanduser(), name
