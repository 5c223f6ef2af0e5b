"""`aoe targets calibrate`."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aoe.calibration.data_points import DataPoint, load_data_points, reason_to_skip
from aoe.calibration.evidence import FEWEST_MODELS, with_own_evidence
from aoe.calibration.fit import calibrate, constants_to_fit, simulated_us
from aoe.calibration.measurements import read_measurements
from aoe.calibration.profiles import profiled_points
from aoe.cli import common
from aoe.cli.load_model import require_distinct
from aoe.errors import InputError, option_error
from aoe.frontend.frameworks.profile.table import is_profile
from aoe.kernels.errors import ChipError
from aoe.kernels.npu.chip import WORST_FIT, load_chip
from aoe.kernels.npu.constants import CONSTANTS, constants_of, fitted_text
from aoe.kernels.npu.evidence import KIND_NAMES
from aoe.kernels.npu.target import NpuTarget
from aoe.support.figures import rounded
from aoe.support.files import write_file

_OPERATORS_SHOWN = 15
_TIMES = {
    "measured_us": "measured us",
    "before_us": "simulated before",
    "after_us": "simulated after",
}


def run(arguments: Namespace) -> int:
    try:
        chip = load_chip(arguments.soc_version)
    except ChipError as error:
        raise option_error("soc_version", str(error)) from None
    require_distinct(arguments.file, {"--output": arguments.output}, "the measurements")
    of_operators = is_profile(arguments.file)
    points, skipped = (_operators if of_operators else _models)(arguments, NpuTarget(chip))
    if not (before := constants_to_fit(points, chip)):
        raise option_error(
            "soc_version", "Each constant is outside its range. Start from a preset."
        )
    fitted, times = calibrate(points, chip)
    fitted = with_own_evidence(fitted, points, chip)
    write_file(arguments.output, fitted_text(fitted).encode())
    after, rows = constants_of(fitted), [point.measurement for point in points]
    summary = {
        "output": str(arguments.output),
        "timing": "simulated",
        "calibrated": fitted.is_calibrated,
        "median_error": fitted.calibration and fitted.calibration.median_error,
        "ranges": fitted.evidence.model_dump()["kinds"] if fitted.evidence else {},
        "constants": {name: {"before": before[name], "after": after[name]} for name in before},
        "rows": [
            {"line": row.line, "model": row.model, "batch": row.batch, "measured_us": row.us}
            | {"before_us": old, "after_us": new}
            for row, old, new in zip(rows, simulated_us(points, chip), times, strict=True)
        ],
        "skipped": [{"line": line, "reason": reason} for line, reason in skipped.items()],
    }
    if not fitted.is_calibrated:
        logging.getLogger("aoe").warning(
            "The median error is over %.0f%%, so the chip stays uncalibrated. Check %sthe chip's "
            "cores, clock and DRAM rate.",
            100 * WORST_FIT,
            "" if of_operators else "the rows' units and batches, and ",
        )
    if arguments.json:
        common.print_json(summary)
    else:
        (_print_operators if of_operators else _print_models)(summary["rows"], skipped)
        _print_fit(summary)
    return 0


def _models(arguments: Namespace, target: NpuTarget) -> tuple[list[DataPoint], dict[int, str]]:
    folder = Path(arguments.models or Path(arguments.file).parent).expanduser()
    rows = read_measurements(arguments.file)
    skipped = {r.line: why for r in rows if (why := reason_to_skip(r, target.name, folder))}
    if len(skipped) == len(rows):
        raise InputError(
            f"No row of {arguments.file} can be used: {_counted(skipped)}. Name the chip with "
            "--soc_version, and the folder that holds each MODEL.onnx with --models."
        )
    return load_data_points((r for r in rows if r.line not in skipped), folder, target), skipped


def _operators(arguments: Namespace, target: NpuTarget) -> tuple[list[DataPoint], dict[int, str]]:
    if arguments.models:
        raise InputError("A profile has operators, and no models. Drop --models.")
    points, skipped = profiled_points(arguments.file, target)
    if not points:
        line, reason = next(iter(skipped.items()))
        raise InputError(
            f"No operator of {arguments.file} can be used. For the costliest, on line {line}, "
            f"{reason}. Profile a model with matmuls or convolutions, and record its shapes."
        )
    return points, skipped


def _counted(skipped: Mapping[int, str]) -> str:
    return ", ".join(f"{n} {reason}" for reason, n in Counter(skipped.values()).items())


def _print_models(rows: list[dict[str, Any]], skipped: Mapping[int, str]) -> None:
    common.print_table(
        ["model", "batch", *_TIMES.values()],
        ((r["model"], r["batch"], *(rounded(r[key]) for key in _TIMES)) for r in rows),
    )
    if skipped:
        common.print_text(f"\nRows left out: {_counted(skipped)}.")


def _print_operators(rows: list[dict[str, Any]], skipped: Mapping[int, str]) -> None:
    common.print_table(
        ["costliest operators", *_TIMES.values()],
        ((r["model"], *(rounded(r[key]) for key in _TIMES)) for r in rows[:_OPERATORS_SHOWN]),
    )
    common.print_text(
        f"\nThe fit has {len(rows):,} operator(s), and leaves out {len(skipped):,}; --json lists "
        "them all.\nA profile does not show the host's part, so inference_us stays as it was, and "
        "whole models get no range."
    )


def _print_fit(summary: dict[str, Any]) -> None:
    def described(name: str, values: dict[str, float]) -> list[str]:
        constant, after = CONSTANTS[name], values["after"]
        limit = "" if constant.low < after < constant.high else " (at its limit)"
        return [name, constant.meaning, f"{values['before']:g}", f"{after:g}{limit}"]

    common.print_text()
    rows = (described(*item) for item in summary["constants"].items())
    common.print_table(["constant", "meaning", "before", "after"], rows, left=2)
    common.print_text(
        f"\nThe median error on these rows is {summary['median_error']:.0%}; expect more on other "
        "models."
    )
    for kind, errors in summary["ranges"].items():
        common.print_text(
            f"Left out of the fit, four in five times of the {errors['models']} "
            f"{KIND_NAMES[kind]} are within a factor of {errors['factor']:.2f}."
        )
    if not summary["ranges"]:
        common.print_text(
            f"Its times will have no range, which takes a good fit and {FEWEST_MODELS} models or "
            "matmuls of one kind."
        )
    common.print_text(f"Wrote {summary['output']}. Pass it as --soc_version.")
