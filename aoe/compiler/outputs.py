"""Writes a compile's files: the model, named as ATC would, and its kernels for debugging."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aoe.errors import option_error
from aoe.options import TuningOption, has_several_models
from aoe.options.side_files.precision import keep_dtype_text
from aoe.support import environment
from aoe.support.files import make_folder, replacing, write_file

if TYPE_CHECKING:
    from aoe.artifact.build import Build
    from aoe.runtime.model import CompiledModel

SUFFIX = ".aoem"
KEEP_DTYPE_SUFFIX = ".keep_dtype.cfg"

_CHECKED_LEVELS = (1, 2)
_LEVEL_WITHOUT_NODES = 3


def compiled_path(given: str, host: str | None = None) -> str:
    """Return the path with the host's name and the `.aoem` suffix added where they are missing."""
    if not Path(given).name or given.endswith("/") or "\0" in given:
        message = f"output '{given}' names no file. Add one, such as model{SUFFIX}."
        raise option_error("output", message, "E10022")
    stem, suffix = (given[:-5], given[-5:]) if given.lower().endswith(SUFFIX) else (given, SUFFIX)
    return stem + (f"_{host}" if host and not stem.endswith(f"_{host}") else "") + suffix


def output_path(options: TuningOption, model_name: str) -> str | None:
    """Return where the options put this model's compiled file, if they name an output."""
    from aoe.artifact.recipe import host_of

    if options.output is None:
        return None
    given = os.path.expanduser(options.output)
    if has_several_models(options):
        given = os.path.join(given, re.sub(r"(?i)\.(onnx|pb|prototxt)$", "", model_name))
    return compiled_path(given, host_of(options))


def write_outputs(
    compiled: CompiledModel, options: TuningOption, model_name: str, debug_dir: Path | None = None
) -> str | None:
    """Write the files that the options ask for, and return the compiled model's path, if any."""
    if options.op_debug_level:
        folder = (debug_dir or environment.results_folder()) / "kernel_meta"
        for gear in compiled.gears:
            _write_kernels(gear.build, options.op_debug_level, folder)
    if path := output_path(options, model_name):
        make_folder(Path(path).parent)
        compiled.save(path)
        if (report := compiled.precision) and report.kept is not None:
            listing = keep_dtype_path(path, options)
            write_file(
                Path(listing), keep_dtype_text(compiled.build.recipe.precision.kept).encode()
            )
            compiled.precision = replace(report, keep_dtype=listing)
    return path


def keep_dtype_path(compiled: str, options: TuningOption) -> str:
    """Return the path of the list of kept nodes, which is the same for every host."""
    from aoe.artifact.recipe import host_of

    stem = compiled[: -len(SUFFIX)]
    return (
        stem.removesuffix(f"_{host}") if (host := host_of(options)) else stem
    ) + KEEP_DTYPE_SUFFIX


def _write_kernels(build: Build, level: int, folder: Path) -> None:
    """Write each kernel's description and listing, for `op_debug_level`."""
    make_folder(folder)
    target = build.target
    for key, workload in build.workloads.items():
        choice = build.choices[key]
        about: dict[str, Any] = {
            "kernel": workload.describe(),
            "target": target.name,
            "timing": target.timing,
            "calibrated": target.calibrated,
            "us": choice.us,
            "source": "default" if choice.miss else "bank",
            "schedule": dict(choice.schedule),
            "workload": workload.to_json(),
        }
        if level != _LEVEL_WITHOUT_NODES:
            uses = (each.origins for each in build.plan.kernels if each.workload.key == key)
            about["nodes"] = [[{"name": o.name, "type": o.type} for o in use] for use in uses]
        if level in _CHECKED_LEVELS:
            target.runner.check(workload, choice.schedule)
            about["proved"] = True  # The key is released, though this is only a check.
        texts = {
            "json": json.dumps(about, indent=1),
            "txt": target.packager.listing(workload, choice.schedule),
        }
        for suffix, text in texts.items():
            with replacing(folder / f"{key}.{suffix}") as file:
                file.write(text.encode())
