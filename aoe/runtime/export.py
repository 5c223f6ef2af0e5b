"""Exports a model that holds machine code as a shared library and a C header."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from aoe.artifact.build import Build
from aoe.artifact.memory import plan_arena
from aoe.errors import InputError
from aoe.kernels.errors import KernelError
from aoe.kernels.ir.sizes import UNBOUNDED, Symbol
from aoe.kernels.packager import Linker, Standalone
from aoe.options.operator_names import listed
from aoe.options.targets import as_target_errors
from aoe.support.files import write_file


def export_libraries(builds: Sequence[Build], path: str | os.PathLike[str]) -> list[str]:
    """Write a library and a header for each gear, and return the files' names."""
    builds = [build.for_library() if build.for_library else build for build in builds]
    linkers = [require_exportable(build) for build in builds]
    stem, written = re.sub(r"(?i)\.(so|aoem)$", "", os.fspath(path)), []
    for build, linker in zip(builds, linkers, strict=True):
        gear = build.interface.gear
        own = f"{stem}_gear_{gear.replace(',', '_')}" if gear else stem
        with as_target_errors():
            try:
                files = _standalone(build, linker, Path(own).name)
            except KernelError as error:
                raise InputError(
                    f"A schedule is not legal: {error}. Compile the model again."
                ) from None
        for name, contents in ((f"{own}.so", files.library), (f"{own}.h", files.header.encode())):
            write_file(Path(name), contents)
            written.append(name)
    return written


def _standalone(build: Build, linker: Linker, name: str) -> Standalone:
    if build.opened is None:
        plan, arena = build.plan, plan_arena(build.plan)
        return linker.export(
            plan, build.schedules, build.weights, arena.offsets, arena.nbytes, name
        )
    symbols = {
        key: Symbol(key, size.low, UNBOUNDED if size.high is None else size.high, size.top)
        for key, size in build.interface.open_sizes.items()
    }
    axes = {
        input: [symbols[axis] if isinstance(axis, str) else axis for axis in own]
        for input, own in build.interface.given_axes.items()
    }
    return linker.export_open(build.opened, build.weights, axes, name)


def require_exportable(build: Build) -> Linker:
    """Return the target's linker, or raise `InputError` if a library cannot hold this model."""
    plan, linker = build.plan, build.target.packager.linker
    if linker is None:
        raise InputError(
            f"{build.target.name} is simulated, so it has no library. Give soc_version cpu."
        )
    if plan.is_hosted_for_speed:
        raise InputError(
            "This file leaves work to ONNX Runtime, which was faster, and a library cannot hold "
            "that. Compile the source again, with --shared_library or `model.export`."
        )
    if plan.host_steps:
        raise InputError(
            f"A library cannot hold {listed([step.name for step in plan.host_steps])}, which only "
            "Python can run. End the model before that with out_nodes."
        )
    if plan.control_steps:
        names = list(dict.fromkeys(step.name for step in plan.control_steps))
        raise InputError(
            f"A library cannot hold {listed(names)}, which branches or loops as the model runs. "
            "Give an If's condition in fixed_input, and a loop at most 256 steps."
        )
    if (opened := build.opened) and (flags := {*opened.plan.sizing.flags} & {*opened.symbols}):
        raise InputError(
            f"A library cannot choose a branch by {listed(sorted(flags))}. Give it in fixed_input."
        )
    if not all(tensor.is_array for tensor in plan.tensors):
        raise InputError("A library takes and gives only tensors of numbers. Export the model so.")
    return linker
