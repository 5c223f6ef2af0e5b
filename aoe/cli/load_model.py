"""Loads the model for `profile` and `perf`: a compiled one, or a source that they compile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os.path import realpath
from pathlib import Path
from typing import Any

from aoe.artifact.build import Build
from aoe.artifact.compiled_file import read_builds
from aoe.compiler.driver import model_of
from aoe.compiler.outputs import SUFFIX
from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.frontend.sources import read_source
from aoe.options import SEARCH_OPTIONS, TuningOption
from aoe.options.rules import SOURCE_OPTIONS
from aoe.precision.tuner import compile_checked
from aoe.runtime.model import CompiledModel
from aoe.runtime.open_sizes import describing
from aoe.runtime.profile.layers import retimed
from aoe.runtime.seeded_inputs import seeded_run
from aoe.runtime.tensor_files import read_inputs

_OF_WHAT_IS_WRITTEN = ("output", "host_env_os", "host_env_cpu", "log", "op_debug_level")
MODEL_OPTIONS = [
    name
    for name in TuningOption.model_fields
    if name not in {*SEARCH_OPTIONS, *SOURCE_OPTIONS, *_OF_WHAT_IS_WRITTEN, "build_bypass"}
]


def require_distinct(
    source: str, outputs: Mapping[str, Path | None], role: str = "the model"
) -> None:
    """Refuse any of the outputs, keyed by flag, that would overwrite the source or another."""
    owners = {realpath(source): role}
    for flag, path in outputs.items():
        if path and (owner := owners.setdefault(realpath(path), flag)) != flag:
            raise InputError(f"{flag} and {owner} are both {path}. Name another file.")


def source_at(path: str, options: TuningOption) -> ModelFile | None:
    """Read a source model, or return None if the path names a compiled one."""
    return None if path.lower().endswith(SUFFIX) else read_source(path, options)


def load_or_compile(path: str, source: ModelFile | None, options: TuningOption) -> CompiledModel:
    """Compile a source with the tune bank, or else read the compiled model, for whatever host."""
    if source is not None:
        return compile_checked(source, options)
    if given := sorted(options.model_fields_set):
        raise InputError(
            f"{path} is compiled already, so {given[0]} cannot apply. Give its source."
        )
    return model_of(list(map(retimed, read_builds(path))))


def inputs_for(model: CompiledModel, paths: Sequence[Path]) -> tuple[Build, Mapping[str, Any]]:
    """Return the gear that the input files fit, and their tensors.

    With no files, return the largest gear, with seeded inputs if the target really runs it.
    """
    if not paths:
        build = model.build
        return build, seeded_run(build, 0, None) if build.target.packager.linker else {}
    gear, inputs = model.gear_for(read_inputs(paths, model))
    return describing(gear.build, inputs), inputs
