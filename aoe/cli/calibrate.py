"""`aoe targets calibrate`."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from aoe.calibration.data_points import load_data_points, reason_to_skip
from aoe.calibration.evidence import FEWEST_MODELS, with_own_evidence
from aoe.calibration.fit import calibrate, simulated_us
from aoe.calibration.measurements import read_measurements
from aoe.cli import common
from aoe.cli.load_model import require_distinct
from aoe.errors import InputError, option_error
from aoe.kernels.errors import ChipError
from aoe.kernels.npu.chip import WORST_FIT, load_chip
from aoe.kernels.npu.constants import CONSTANTS, constants_of, fitted_text
from aoe.kernels.npu.target import NpuTarget
from aoe.support.figures import rounded
from aoe.support.files import write_file


def run(arguments: Namespace) -> int:
    try:
        chip = load_chip(arguments.soc_version)
    except ChipError as error:
        raise option_error("soc_version", str(error)) from None
    if not constants_of(chip):
        raise option_error(
            "soc_version", "Each constant is outside its range. Start from a preset."
        )
    require_distinct(arguments.file, {"--output": arguments.output}, "the measurements")
    folder = Path(arguments.models or Path(arguments.file).parent).expanduser()
    rows = read_measurements(arguments.file)
    reasons = [reason_to_skip(row, chip.name, folder) for row in rows]
    if all(reasons):
        raise InputError(
            f"No row of {arguments.file} can be used: {_counted(reasons)}. Name the chip with "
            "--soc_version, and the folder that holds each MODEL.onnx with --models."
        )
    used = [row for row, reason in zip(rows, reasons, strict=True) if not reason]
    points = load_data_points(used, folder, NpuTarget(chip))
    fitted, times = calibrate(points, chip)
    fitted = with_own_evidence(fitted, points, chip)
    write_file(arguments.output, fitted_text(fitted).encode())
    before, after = constants_of(chip), constants_of(fitted)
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
            for row, old, new in zip(used, simulated_us(points, chip), times, strict=True)
        ],
        "skipped": [
            {"line": row.line, "reason": reason}
            for row, reason in zip(rows, reasons, strict=True)
            if reason
        ],
    }
    if not fitted.is_calibrated:
        logging.getLogger("aoe").warning(
            "The median error is over %.0f%%, so the chip stays uncalibrated. Check the rows' "
            "units and batches, and the chip's cores, clock and DRAM rate.",
            100 * WORST_FIT,
        )
    if arguments.json:
        common.print_json(summary)
    else:
        _print(summary)
    return 0


def _counted(reasons: list[str | None]) -> str:
    return ", ".join(f"{n} {reason}" for reason, n in Counter(filter(None, reasons)).items())


def _print(summary: dict[str, Any]) -> None:
    times = ("measured_us", "before_us", "after_us")
    common.print_table(
        ["model", "batch", "measured us", "simulated before", "simulated after"],
        ((r["model"], r["batch"], *(rounded(r[key]) for key in times)) for r in summary["rows"]),
    )
    common.print_text()

    def described(name: str, values: dict[str, float]) -> list[str]:
        constant, after = CONSTANTS[name], values["after"]
        limit = "" if constant.low < after < constant.high else " (at its limit)"
        return [name, constant.meaning, f"{values['before']:g}", f"{after:g}{limit}"]

    rows = (described(*item) for item in summary["constants"].items())
    common.print_table(["constant", "meaning", "before", "after"], rows, left=2)
    if skipped := _counted([row["reason"] for row in summary["skipped"]]):
        common.print_text(f"\nRows left out: {skipped}.")
    common.print_text(
        f"\nThe median error on these rows is {summary['median_error']:.0%}; expect more on other "
        "models."
    )
    for kind, errors in summary["ranges"].items():
        common.print_text(
            f"Left out of the fit, four in five times of the {errors['models']} "
            f"{kind.replace('_', ' ')} models are within a factor of {errors['factor']:.2f}."
        )
    if not summary["ranges"]:
        common.print_text(
            f"Its times will have no range, which takes a good fit and {FEWEST_MODELS} models of "
            "one kind."
        )
    common.print_text(f"Wrote {summary['output']}. Pass it as --soc_version.")
