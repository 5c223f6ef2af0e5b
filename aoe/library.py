"""Implements `aoe.tune` and `aoe.compile`, which import it only when they are called."""

from __future__ import annotations

from aoe.compiler.outputs import write_outputs
from aoe.errors import AoeError
from aoe.frontend.importer import ModelSource
from aoe.frontend.sources import ModelCollection, read_source
from aoe.job.report import TuningReport
from aoe.job.tuning import tune_model, tune_several
from aoe.options import (
    SEARCH_OPTIONS,
    TuningOption,
    merged,
    require_one_source,
    with_bypass_applied,
)
from aoe.precision.tuner import compile_checked
from aoe.runtime.model import CompiledModel
from aoe.support import environment
from aoe.support.process_log import process_log


def tune(
    model: ModelSource | None, options: TuningOption
) -> TuningReport | dict[str, TuningReport]:
    """Tune one model, or several. All of several are tuned before the first error is raised."""
    require_one_source(model, options := with_bypass_applied(options))
    with process_log(options.log):
        if model is not None:
            return tune_model(model, options)
        reports = {}
        for name, result in tune_several(options).items():
            if isinstance(result, AoeError):
                result.args = (f"{name}: {result}",)
                raise result
            reports[name] = result
        return reports


def compile(
    model: ModelSource | None, options: TuningOption
) -> CompiledModel | dict[str, CompiledModel]:
    """Compile one model, or each of those that the options name."""
    require_one_source(model, options := with_bypass_applied(options))
    with process_log(options.log):
        if model is not None:
            return compile_one(model, options)
        sources = ModelCollection(options)
        compiled = {name: compile_one(*sources.read(name)) for name in sources.names}
        sources.warn_of_unused_shapes()
        return compiled


def compile_one(
    model: ModelSource, options: TuningOption, *, measures: bool = True
) -> CompiledModel:
    """Compile a model and write its outputs, after tuning it if `AOE_MODE` asks for that."""
    file = read_source(model, options)
    if job_type := environment.tuning_mode():
        unwanted = {*SEARCH_OPTIONS, "output", "op_debug_level", "host_env_os", "host_env_cpu"}
        plain = options.model_dump(
            exclude={*unwanted, "disable_reuse_memory", "singleop", "model_path"},
            exclude_unset=True,
        )
        tune_model(file, merged(None, plain | {"job_type": job_type}))
    compiled = compile_checked(file, options, measures=measures)
    write_outputs(compiled, options, file.name)
    return compiled
