"""The model that `profile` and `perf` look at: a compiled one, or a source that they compile."""

from __future__ import annotations

from aoe.compiled import CompiledModel
from aoe.compiled_file import read_builds
from aoe.errors import InputError
from aoe.options import TuningOption, with_bypass_applied
from aoe.outputs import SUFFIX

MODEL_OPTIONS = [
    name
    for name in TuningOption.model_fields
    if name.startswith(
        ("soc_", "input_", "dynamic_", "insert_", "precision_", "keep_", "out_", "output_")
    )
    or name in ("framework", "weight", "op_name_map")
]


def is_compiled(path: str) -> bool:
    return path.lower().endswith(SUFFIX)


def subject(path: str, options: TuningOption) -> CompiledModel:
    """A source is compiled with the tune bank. A compiled model may be for any host."""
    if not is_compiled(path):
        from aoe.compiler import compile_model

        return compile_model(path, with_bypass_applied(options))
    if given := sorted(options.model_fields_set):
        raise InputError(
            f"{path} is compiled already, so {given[0]} cannot apply. Give its source."
        )
    return CompiledModel(*read_builds(path))
