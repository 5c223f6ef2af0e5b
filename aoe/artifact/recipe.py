"""What the options ask of a compiled model, with their side files read. The model keeps a copy."""

from __future__ import annotations

import logging
import platform

from pydantic import BaseModel, ConfigDict

from aoe.frontend.aipp.settings import Aipp
from aoe.kernels.ir.formats import BFLOAT16
from aoe.options import TuningOption, syntax, target_of
from aoe.options.fields import PROCESSOR_ALIASES, InputFormat, PrecisionMode
from aoe.options.operator_names import Selection
from aoe.options.precision import BFLOAT16_MODES, Level, Precision, Rule
from aoe.options.side_files import precision as precision_files
from aoe.options.side_files.fusion_switches import Switches, read_switches

_log = logging.getLogger("aoe")


class Recipe(BaseModel):
    """The options that shape a compiled model, as values. It names no file."""

    model_config = ConfigDict(frozen=True)

    framework: int | None = None
    input_format: InputFormat | None = None
    fixed_inputs: dict[str, tuple[bool | int | float, ...]] = {}
    half_inputs: tuple[str, ...] = ()
    aipp: tuple[Aipp, ...] = ()
    out_nodes: tuple[str, ...] = ()
    output_types: dict[str, str] = {}
    precision: Precision = Precision()
    switches: Switches = Switches()
    allows_cuts: bool = True
    small_channel: bool = False
    host: str | None = None
    """The host that the model is for, such as `linux_x86_64`. With None, it runs anywhere."""

    def keeping(self, nodes: tuple[str, ...]) -> Recipe:
        """Return the recipe as it would be if `keep_dtype` also named these nodes."""
        kept = Selection(names=self.precision.kept.names + nodes, types=self.precision.kept.types)
        precision = self.precision.model_copy(update={"kept": kept})
        return self.model_copy(update={"precision": precision})


def recipe_of(options: TuningOption) -> Recipe:
    """Read the options' side files, and return what they and the options ask for."""
    aipp = []
    if options.insert_op_conf:
        from aoe.frontend.aipp.config_file import read_aipp

        aipp = read_aipp(options.insert_op_conf)
    return Recipe(
        framework=options.framework,
        input_format=options.input_format,
        fixed_inputs=options.fixed_input,
        half_inputs=options.input_fp16_nodes,
        aipp=tuple(aipp),
        out_nodes=options.out_nodes,
        output_types=syntax.output_types(options.output_type or ""),
        precision=_precision_of(options),
        switches=_switches_of(options),
        allows_cuts=options.buffer_optimize != "off_optimize",
        small_channel=options.enable_small_channel,
        host=host_of(options),
    )


def host_of(options: TuningOption) -> str | None:
    """Return the host that the options name, if any. A part left out is this machine's."""
    if not (options.host_env_os or options.host_env_cpu):
        return None
    system, _, processor = this_host().partition("_")
    return f"{options.host_env_os or system}_{options.host_env_cpu or processor}"


def this_host() -> str:
    """Return this machine's system and processor, such as `linux_x86_64`."""
    processor = platform.machine().lower()
    return f"{platform.system().lower()}_{PROCESSOR_ALIASES.get(processor, processor)}"


def _switches_of(options: TuningOption) -> Switches:
    if options.fusion_switch_file is None:
        return Switches()
    from aoe.passes.fusion import FUSION_NAMES
    from aoe.rewrites.catalogue import installed_rules
    from aoe.rewrites.names import KNOWN_NAMES

    switches = read_switches(options.fusion_switch_file)
    if unknown := switches.unknown(
        [*KNOWN_NAMES, *FUSION_NAMES, *(rule.name for rule in installed_rules())]
    ):
        _log.warning("fusion_switch_file: no pass here is called %s.", ", ".join(unknown))
    return switches


def _mode_of(options: TuningOption) -> PrecisionMode:
    """Return the mode that applies. A target that lacks the type asked for keeps the model's."""
    from aoe.kernels.registry import kind_of

    mode = options.precision_mode or "force_fp16"
    asked_for = BFLOAT16 if mode in BFLOAT16_MODES else "float16"
    if kind_of(options.soc_version).half_type == asked_for:
        return mode
    if asked_for == BFLOAT16:
        if BFLOAT16 in target_of(options).lowering.dtypes:
            return mode
        _log.warning(
            "Kernels for %s have no bfloat16, so precision_mode %s keeps the "
            "model's own types, which is slow. For 16 bits, use %s.",
            options.soc_version,
            mode,
            mode.replace("bf16", "fp16"),
        )
    return "must_keep_origin_dtype"


def _precision_of(options: TuningOption) -> Precision:
    mode, types = options.op_select_implmode, options.optypelist_for_implmode
    is_precise, is_for_all = mode.startswith("high_precision"), mode.endswith("_for_all")
    by_operator, curves = [], "usual"
    if options.op_precision_mode:
        by_operator = precision_files.read_op_precision_mode(options.op_precision_mode)
        if types or mode != "high_performance":
            _log.warning("op_precision_mode takes the place of op_select_implmode and its list.")
    elif types and not is_for_all:
        level = Level.EXACT if is_precise else Level.HALF
        by_operator = [
            Rule(nodes=Selection(types=types), level=level, may_approximate=not is_precise)
        ]
    elif is_precise or is_for_all:
        curves = "precise" if is_precise else "approximate"
        if types:
            _log.warning("%s is for all types, so optypelist_for_implmode is not used.", mode)
    readers = {
        "custom": (options.customize_dtypes, precision_files.read_customize_dtypes),
        "kept": (options.keep_dtype, precision_files.read_keep_dtype),
        "mixlist": (options.modify_mixlist, precision_files.read_mixlist),
    }
    read = {name: reader(path) for name, (path, reader) in readers.items() if path}
    return Precision.model_validate(
        read | {"mode": _mode_of(options), "by_operator": by_operator, "curves": curves}
    )
