"""The options of tuning and compiling, and what follows from them."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from aoe.errors import option_error
from aoe.kernels.errors import ChipError
from aoe.options.bypass import is_inline, with_bypass_applied
from aoe.options.fields import FILE_OPTIONS, OPERATOR_JOB, SEARCH_OPTIONS, SUBGRAPH_JOB
from aoe.options.rules import SOURCE_OPTIONS
from aoe.options.tuning_option import TuningOption
from aoe.support.validation import validated

if TYPE_CHECKING:
    from aoe.kernels.target import Target

__all__ = ["SEARCH_OPTIONS", "TuningOption", "with_bypass_applied"]

NO_BEARING_ON_RESULTS = {"jobs", "time_budget", "reload", "log"}

_MODES_WITH_FLOAT16 = ("force_fp16", "allow_fp32_to_fp16", "allow_mix_precision")
_DEEPER_TRIALS = (0, 60, 180)
"""The number of trials with neither, one or both of `Fdeeper_opat` and level O1."""


def parse_options(values: dict[str, Any]) -> TuningOption:
    """Return the options that these values give, or raise `InputError` for a bad one."""
    return validated(TuningOption, values)


def merged(options: TuningOption | None, fields: dict[str, Any]) -> TuningOption:
    """Return the options with `fields` overriding them, checked again."""
    return parse_options((options.model_dump(exclude_unset=True) if options else {}) | fields)


def merged_for_compiling(options: TuningOption | None, fields: dict[str, Any]) -> TuningOption:
    """Merge like `merged`, but refuse any field that only steers a search."""
    if misplaced := sorted(SEARCH_OPTIONS & fields.keys()):
        message = f"Compiling never searches, so pass '{misplaced[0]}' to tune instead."
        raise option_error(misplaced[0], message)
    return merged(options, fields)


def changed(options: TuningOption) -> dict[str, Any]:
    """Return the options that differ from their defaults, as JSON values."""
    return options.model_dump(mode="json", exclude_defaults=True)


def named_files(options: TuningOption) -> dict[str, str]:
    """Return the options that name a file to read: a path, or over HTTP an upload's id."""
    from aoe.kernels.registry import is_preset

    named = {name: getattr(options, name) for name in FILE_OPTIONS}
    if is_inline(options.build_bypass):
        del named["build_bypass"]
    if not is_preset(options.soc_version):
        named["soc_version"] = options.soc_version
    return {name: value for name, value in named.items() if value is not None}


def sample_paths(options: TuningOption) -> tuple[str, ...]:
    """Return the files and folders that `sample_input` names, or over HTTP their uploads' ids."""
    return options.sample_input if isinstance(options.sample_input, tuple) else ()


def has_several_models(options: TuningOption) -> bool:
    return source_option(options) is not None


def source_option(options: TuningOption) -> str | None:
    """Return the name of the option that stands for the model, if one is given."""
    return next((name for name in SOURCE_OPTIONS if getattr(options, name)), None)


def require_one_source(model: object, options: TuningOption) -> None:
    """Raise `InputError` unless there is either a model or an option that replaces it."""
    if model is None and not has_several_models(options):
        raise option_error(
            "model", "There is no model. Give model, model_path or singleop.", "E10007"
        )
    if model is not None and (name := source_option(options)):
        raise option_error(name, f"{name} stands for the model. Give only one of them.", "E10047")


def tunes_subgraphs(options: TuningOption) -> bool:
    lists_operators = options.tune_ops_file or options.singleop or options.profile
    is_limited = lists_operators or options.job_type == OPERATOR_JOB
    return not is_limited and options.buffer_optimize != "off_optimize"


def tunes_operators(options: TuningOption) -> bool:
    """Return whether the job tunes every kernel. A subgraph job still tunes those of its groups."""
    return options.job_type != SUBGRAPH_JOB


def deeper_trials(options: TuningOption) -> int:
    """Return how many trials the deeper search gets for each operator, or 0 if it is off."""
    requests = [options.Fdeeper_opat, options.tune_optimization_level == "O1"]
    return _DEEPER_TRIALS[requests.count(True)]


def target_of(options: TuningOption) -> Target:
    """Return the target that `soc_version`, `ncore` and `host_env_cpu` describe."""
    from aoe.options.targets import as_target_errors, find_target

    try:
        with as_target_errors():
            target = find_target(options.soc_version, options.host_env_cpu)
    except ChipError as error:
        raise option_error("soc_version", str(error)) from None
    try:
        return target if options.ncore is None else target.with_cores(options.ncore)
    except ChipError as error:
        raise option_error("ncore", f"ncore is {options.ncore}, but {error}. Lower it.") from None


def warn_of_unused_options(options: TuningOption, target: Target) -> None:
    """Warn of the options that ask for something that this target does not have."""
    lowering = target.lowering
    applies = {
        "Fnonhomo_split": lowering.cuts_groups,
        "buffer_optimize": lowering.cuts_groups,
        "enable_small_channel": lowering.small_channel_format is not None,
        "modify_mixlist": not lowering.keeps_model_types,
        "customize_dtypes": not lowering.keeps_model_types,
    }
    unused = [name for name in applies if not applies[name] and name in changed(options)]
    if lowering.keeps_model_types and options.precision_mode in _MODES_WITH_FLOAT16:
        unused.append(f"precision_mode {options.precision_mode}")
    if unused:
        logging.getLogger("aoe").warning(
            "On %s, %s changes nothing.", target.name, " or ".join(unused)
        )
    if "tolerance" in options.model_fields_set and not options.sample_input:
        logging.getLogger("aoe").warning(
            "Without sample_input nothing is checked, so tolerance changes nothing."
        )
