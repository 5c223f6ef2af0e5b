"""Checks which options go together. These checks need no model."""

from __future__ import annotations

from aoe.options.fields import OPERATOR_JOB, SUBGRAPH_JOB, OptionFields
from aoe.support.validation import Fault

GEAR_OPTIONS = ("dynamic_batch_size", "dynamic_image_size", "dynamic_dims")
MAX_GEARS = 100
SOURCE_OPTIONS = ("singleop", "profile", "model_path")
"""The options that stand for the model."""

_NOT_FOR_SINGLE_OPERATORS = ("model_path", "framework", "weight", "op_name_map", "out_nodes")
_FOR_PROFILES = {
    *("profile", "soc_version", "ncore", "job_type", "jobs", "time_budget", "reload", "log"),
    *("seed", "Fdeeper_opat", "tune_optimization_level", "precision_mode"),
    *("runner", "runner_timeout"),
}


def check(options: OptionFields) -> None:
    """Raise `Fault` if some of the options contradict each other."""
    _check_searches(options)
    _check_gears(options)
    for name in _NOT_FOR_SINGLE_OPERATORS:
        if options.singleop and getattr(options, name) not in (None, ()):
            raise Fault("E10047", f"singleop stands for the model; drop {name}", name)
    if options.profile:
        for name in options.model_dump(exclude_defaults=True, exclude=_FOR_PROFILES):
            raise Fault("E10047", f"a profile has operators, and no model; drop {name}", name)
    # `build_bypass` may yet set the mode, and the options are checked again once it has.
    is_mixed = options.precision_mode in ("allow_mix_precision", "allow_mix_precision_bf16")
    may_mix = is_mixed or options.build_bypass
    if options.modify_mixlist and not may_mix:
        fix = "add precision_mode allow_mix_precision"
        raise Fault("E10057", f"it is for mixed precision; {fix}", "modify_mixlist")


def gears_in(options: OptionFields) -> tuple[str, tuple[tuple[int, ...], ...]] | None:
    """Return the name of the option that has gears and each gear's sizes, or None."""
    given = {
        "dynamic_batch_size": tuple((size,) for size in options.dynamic_batch_size),
        "dynamic_image_size": options.dynamic_image_size,
        "dynamic_dims": options.dynamic_dims,
    }
    return next(((name, gears) for name, gears in given.items() if gears), None)


def _check_searches(options: OptionFields) -> None:
    for_operators = {
        "Fop_format": options.Fop_format,
        "Fdeeper_opat": options.Fdeeper_opat,
        "tune_optimization_level": options.tune_optimization_level == "O1",
        "tune_ops_file": options.tune_ops_file is not None,
        "singleop": options.singleop is not None,
        "profile": options.profile is not None,
    }
    for name, is_given in for_operators.items():
        if is_given and options.job_type == SUBGRAPH_JOB:
            raise Fault("E10047", f"{name} is for operator tuning; give job_type 2, or none", name)
    if options.tune_ops_file is not None and (options.Fop_format or options.Fnonhomo_split):
        cause = "formats and cuts are chosen for the whole graph"
        raise Fault("E10047", f"{cause}; drop tune_ops_file", "tune_ops_file")
    if options.Fnonhomo_split and options.job_type == OPERATOR_JOB:
        fix = "give job_type 1, or none"
        raise Fault("E10047", f"Fnonhomo_split is for subgraph tuning; {fix}", "Fnonhomo_split")
    wants_cuts = options.Fnonhomo_split or options.job_type == SUBGRAPH_JOB
    if wants_cuts and options.buffer_optimize == "off_optimize":
        raise Fault(
            "E10047", "it turns off the cuts that are to be tuned; drop it", "buffer_optimize"
        )


def _check_gears(options: OptionFields) -> None:
    if len(given := [name for name in GEAR_OPTIONS if getattr(options, name)]) > 1:
        raise Fault("E10009", f"it excludes {given[0]}; keep one of them", given[1])
    if (found := gears_in(options)) is None:
        return
    name, gears = found
    shapes = options.input_shape
    if len(gears) > MAX_GEARS:
        raise Fault("E10036", f"it has {len(gears)} gears; give at most {MAX_GEARS}", name)
    if len(set(map(len, gears))) > 1:
        raise Fault("E10037", "its gears differ in length; give each the same count", name)
    if not all(gear and all(0 < size < 2**63 for size in gear) for gear in gears):
        raise Fault("E10038", "a gear's size is not positive; correct it", name)
    if len(set(gears)) < len(gears):
        raise Fault("E10039", "a gear is given twice; keep one", name)
    if any(isinstance(size, str) for shape in shapes.values() for size in shape):
        raise Fault("E10040", "input_shape has a range; write -1 where the gears go", name)
    open_sizes = sum(shape.count(-1) for shape in shapes.values())
    if not open_sizes:
        code = "E10031" if name == "dynamic_batch_size" else "E10040"
        raise Fault(code, "input_shape has no -1; write one wherever a gear's size goes", name)
    if name == "dynamic_batch_size" and any(-1 in shape[1:] for shape in shapes.values()):
        raise Fault("E10018", "input_shape has a -1 after the batch; use dynamic_dims", name)
    if name == "dynamic_image_size" and len(gears[0]) != 2:
        raise Fault("E10020", 'a gear is a height and a width, as in "224,224;448,320"', name)
    if name == "dynamic_dims" and len(gears[0]) != open_sizes:
        counts = f"each gear has {len(gears[0])} number(s), but input_shape has {open_sizes} of -1"
        code = "E10045" if open_sizes > len(gears[0]) else "E10046"
        raise Fault(code, f"{counts}; give one number for each", name)
