"""Declares each option: its type, its default, its help text and the check of its value."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from aoe.options import syntax
from aoe.options.sample_arrays import SampleArrays, paths_or_arrays
from aoe.support.validation import Fault

CAFFE, MINDSPORE, TENSORFLOW, ONNX = 0, 1, 3, 5
SUBGRAPH_JOB, OPERATOR_JOB = 1, 2

PrecisionMode: TypeAlias = Literal[
    "force_fp16",
    "allow_mix_precision",
    "allow_fp32_to_fp16",
    "force_fp32",
    "must_keep_origin_dtype",
    "allow_fp32_to_bf16",
    "allow_mix_precision_bf16",
]
ImplementationMode: TypeAlias = Literal[
    "high_performance", "high_precision", "high_performance_for_all", "high_precision_for_all"
]
InputFormat: TypeAlias = Literal["NCHW", "NHWC", "ND", "NCDHW", "NDHWC"]
LogLevel: TypeAlias = Literal["debug", "info", "warning", "error", "null"]
_Buffering: TypeAlias = Literal["l2_optimize", "off_optimize"]
_Level: TypeAlias = Literal["O1", "O2"]
_System: TypeAlias = Literal["linux"]
_Processor: TypeAlias = Literal["x86_64", "aarch64"]

_PRECISION_MODES = ", ".join(get_args(PrecisionMode))
_PRECISION_ALIASES = {
    "fp16": "force_fp16",
    "origin": "must_keep_origin_dtype",
    "cube_fp16in_fp32out": "force_fp32",
    "mixed_float16": "allow_mix_precision",
    "allow_mix_precision_fp16": "allow_mix_precision",
    "mixed_bfloat16": "allow_mix_precision_bf16",
    "bf16": "allow_fp32_to_bf16",
}
PROCESSOR_ALIASES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}


def _from_text(parse: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def _one_of(kind: Any, aliases: dict[str, str] | None = None, code: str = "E10001") -> Any:
    return _from_text(lambda word: syntax.choice(word, get_args(kind), aliases, code))


def _below_the_whole(share: float) -> float:
    if share >= 1:
        cause = f"{share:g} allows an error as large as the output"
        raise Fault("E10013", f"{cause}; give a share below 1, such as 0.02 or 2%")
    return share


def _as_path(value: Any) -> Any:
    return (os.fspath(value) or None) if isinstance(value, str | os.PathLike) else value


def _number_lists(text: str) -> list[tuple[int, ...]]:
    return [syntax.numbers(gear) for gear in syntax.entries(text)]


_NAMES_A_FILE = object()
"""Marks an option that can name a file to read."""
_SEARCH_ONLY = object()
"""Marks an option that steers a search, and so means nothing to a compile."""

_T = TypeVar("_T")
_SearchOnly: TypeAlias = Annotated[_T, _SEARCH_ONLY]
_Path: TypeAlias = Annotated[str | None, BeforeValidator(_as_path)]
_File: TypeAlias = Annotated[_Path, _NAMES_A_FILE]
_Names: TypeAlias = Annotated[tuple[str, ...], _from_text(syntax.entries)]
_Gears: TypeAlias = Annotated[tuple[tuple[int, ...], ...], _from_text(_number_lists)]


def _admit_text(schema: dict[str, Any]) -> None:
    """Add to the JSON schema the string form that every option has, as in CANN's AOE."""
    for name, field in schema["properties"].items():
        about = {key: field.pop(key) for key in ("title", "description", "default") if key in field}
        forms = [form for form in field.get("anyOf", [field]) if form.get("type") != "string"]
        schema["properties"][name] = about | {"anyOf": [*forms, {"type": "string"}]}


class OptionFields(BaseModel):
    """The options, each checked alone. `TuningOption` adds the rules on which go together."""

    # Only `TuningOption` is instantiated, and a second validator would slow every start.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        protected_namespaces=(),
        json_schema_extra=_admit_text,
        defer_build=True,
    )

    soc_version: str = Field(
        default="Ascend310P3",
        description="The target: a preset chip (see `aoe targets`), a chip file, or cpu for this "
        "machine's processor.",
    )
    ncore: int | None = Field(
        default=None,
        ge=1,
        description="The number of the chip's cores to use, or of threads on cpu. Default: all.",
    )

    framework: int | None = Field(
        default=None,
        description="The model's format: 0 for Caffe, 3 for TensorFlow or 5 for ONNX. Default: "
        "what the file's suffix implies.",
    )
    weight: _File = Field(
        default=None,
        description="The file with a Caffe model's weights. Default: the `.caffemodel` of the "
        "same name beside the model.",
    )
    op_name_map: _File = Field(
        default=None, description="A file that renames Caffe layer types. Default: none."
    )
    model_path: _File = Field(
        default=None,
        description="A folder of models to process one by one, in place of a single model. "
        "Default: none.",
    )
    singleop: _File = Field(
        default=None,
        description="A JSON file that describes single operators to process, in place of a "
        "model. Default: none.",
    )
    profile: _SearchOnly[_File] = Field(
        default=None,
        description="A kernel_details.csv or op_summary*.csv from Huawei's profiler, whose "
        "operators are tuned in place of a model. Default: none.",
    )

    input_shape: Annotated[dict[str, tuple[int | str, ...]], _from_text(syntax.shapes)] = Field(
        default={},
        description='The shape of each input, as in `"image:1,3,224,224;mask:1,128"`. A range such '
        "as `1~512`, or a -1, leaves a size open for each run to choose. With "
        "`dynamic_batch_size`, `dynamic_image_size` or `dynamic_dims`, a -1 marks a size that "
        "their gears fill in. Default: the shapes in the model.",
    )
    fixed_input: Annotated[
        dict[str, tuple[bool | int | float, ...]], BeforeValidator(syntax.fixed_values)
    ] = Field(
        default={},
        description='The inputs that become constants, as in `"sr=16000;use_cache_branch=true"`. '
        "Write several elements with commas. Default: none.",
    )
    input_format: Annotated[InputFormat | None, _one_of(InputFormat)] = Field(
        default=None,
        description="The order of the axes in which you supply inputs: NCHW, NHWC, ND, NCDHW or "
        "NDHWC. Default: the model's own order.",
    )
    dynamic_batch_size: Annotated[
        tuple[int, ...], _from_text(lambda text: syntax.numbers(text, ",;"))
    ] = Field(
        default=(),
        description="The batch sizes (gears) to tune and compile for, as in `1,4,8`. Default: "
        "one fixed shape.",
    )
    dynamic_image_size: _Gears = Field(
        default=(),
        description="The heights and widths (gears) to tune and compile for, as in "
        '`"224,224;448,320"`. Default: one fixed shape.',
    )
    dynamic_dims: _Gears = Field(
        default=(),
        description="The sets of sizes (gears) to tune and compile for, each with a number for "
        'every -1 in `input_shape`, as in `"1,32;4,64"`. Default: one fixed shape.',
    )
    input_fp16_nodes: _Names = Field(
        default=(),
        description='The inputs that you supply in float16, as in `"a;b"`. Default: none.',
    )
    insert_op_conf: _File = Field(
        default=None,
        description="An AIPP (image preprocessing) file, with which the compiled model takes RGB "
        "or YUV bytes. Default: none.",
    )
    out_nodes: _Names = Field(
        default=(),
        description='The outputs at which to end the model, as in `"conv5:0;pool:0"`, or by '
        "tensor name. Default: the outputs of the model.",
    )
    output_type: str | None = Field(
        default=None,
        description="The type of all outputs, such as `FP16` or `UINT8`, or of some, as in "
        '`"conv5:0:FP16"`. Default: the types in the model.',
    )

    precision_mode: Annotated[PrecisionMode | None, _one_of(PrecisionMode, _PRECISION_ALIASES)] = (
        Field(
            default=None,
            description=f"The floating-point types to compute in: one of {_PRECISION_MODES}. "
            "Default: force_fp16 on the NPU, and the model's own types on cpu.",
        )
    )
    modify_mixlist: _File = Field(
        default=None,
        description="A JSON file that changes which operator types run in float16 under "
        "`allow_mix_precision`. Default: the built-in lists.",
    )
    keep_dtype: _File = Field(
        default=None,
        description="A file that lists the nodes and operator types that keep the model's "
        "precision. Default: none.",
    )
    sample_input: Annotated[
        tuple[str, ...] | SkipJsonSchema[SampleArrays], BeforeValidator(paths_or_arrays)
    ] = Field(
        default=(),
        description="Real inputs to check the model on, and to choose its precisions by: a .npz "
        'file, a folder, or a .npy or .bin file for each input, as in `"ids.npy;mask.npy"`. They '
        "also fill in the sizes that `input_shape` leaves out. Default: nothing is checked.",
    )
    tolerance: Annotated[float, _from_text(syntax.share), AfterValidator(_below_the_whole)] = Field(
        default=0.01,
        gt=0,
        allow_inf_nan=False,
        description="The largest error allowed on `sample_input`, as a share of the largest "
        "output, such as 0.02 or 2%. The nodes kept in float32 to reach it are written to "
        "`OUTPUT.keep_dtype.cfg`.",
    )
    customize_dtypes: _File = Field(
        default=None,
        description="A file that sets the input and output types of some nodes. Default: none.",
    )
    op_precision_mode: _File = Field(
        default=None,
        description="An INI file that chooses high precision or high performance for some nodes "
        "or operator types. Default: none.",
    )
    op_select_implmode: Annotated[ImplementationMode, _one_of(ImplementationMode)] = Field(
        default="high_performance",
        description="Whether operators favour speed (high_performance) or accuracy "
        "(high_precision). Either may end in `_for_all`.",
    )
    optypelist_for_implmode: Annotated[
        tuple[str, ...], _from_text(lambda text: syntax.entries(text, ",;"))
    ] = Field(
        default=(),
        description="The operator types that `op_select_implmode` applies to, as in `Gelu,Exp`. "
        "Default: those with an exponential, a logarithm, a root or a division.",
    )

    fusion_switch_file: _File = Field(
        default=None,
        description="A file that turns graph rewrites and kernel fusions off. Default: all are on.",
    )
    buffer_optimize: Annotated[_Buffering, _one_of(_Buffering, {"l1_optimize": "off_optimize"})] = (
        Field(
            default="l2_optimize",
            description="Whether subgraphs may be cut into pieces that fit the L2 cache "
            "(l2_optimize) or not (off_optimize).",
        )
    )
    enable_small_channel: bool = Field(
        default=False,
        description="Store the input of a convolution with at most 4 channels in blocks of 4, "
        "which needs less padding.",
    )
    disable_reuse_memory: bool = Field(
        default=False, description="Give each tensor its own memory, even after its last use."
    )
    build_bypass: Annotated[
        dict[str, str | int] | str | None, BeforeValidator(_as_path), _NAMES_A_FILE
    ] = Field(
        default=None,
        description='Options under their names in the CANN graph engine, as `"ge.KEY=VALUE;..."` '
        "or a JSON file. Default: none.",
    )

    output: _Path = Field(
        default=None,
        description="The file to write the compiled model to, or a folder for several models. "
        "`aoe compile` needs it. Default: no file is written.",
    )
    host_env_os: Annotated[_System | None, _one_of(_System)] = Field(
        default=None,
        description="The operating system that may load the compiled model: linux. Default: any, "
        "or this machine's if `host_env_cpu` is given.",
    )
    host_env_cpu: Annotated[_Processor | None, _one_of(_Processor, PROCESSOR_ALIASES)] = Field(
        default=None,
        description="The processor that may load the compiled model: x86_64 or aarch64. Default: "
        "any, or this machine's if `host_env_os` is given or the target is cpu.",
    )
    log: Annotated[LogLevel | None, _one_of(LogLevel, {"none": "null"}, "E10010")] = Field(
        default=None,
        description="The level of the log file: debug, info, warning, error, or null for no log. "
        "Default: ASCEND_GLOBAL_LOG_LEVEL, or else null.",
    )
    op_debug_level: int = Field(
        default=0,
        ge=0,
        le=4,
        description="Levels 1 to 4 write each kernel's program to the folder `kernel_meta`, and "
        "0 writes nothing.",
    )

    job_type: _SearchOnly[int | None] = Field(
        default=None,
        description="What to tune: 1 for subgraphs, or 2 for operators. Default: both.",
    )
    jobs: _SearchOnly[int | None] = Field(
        default=None,
        ge=1,
        le=256,
        description="The number of processes that search. Default: one for every 16 usual "
        "searches, and for each deeper one, up to the number of cores.",
    )
    Fnonhomo_split: _SearchOnly[bool] = Field(
        default=False, description="Also try cutting subgraphs into pieces of unequal sizes."
    )
    Fop_format: _SearchOnly[bool] = Field(
        default=False, description="Also search for the best memory layout (format) of each tensor."
    )
    Fdeeper_opat: _SearchOnly[bool] = Field(
        default=False,
        description="Search a wider space of tilings for each operator, which takes longer.",
    )
    tune_optimization_level: _SearchOnly[Annotated[_Level, _one_of(_Level)]] = Field(
        default="O2",
        description="The depth of the operator search: O1 is deeper and slower than O2.",
    )
    tune_ops_file: _SearchOnly[_File] = Field(
        default=None,
        description="A JSON file that lists the nodes or operator types to tune. Default: all "
        "are tuned.",
    )
    runner: _SearchOnly[str | None] = Field(
        default=None,
        description="A command that times and checks a few tilings of each matmul on a real "
        "device. A service refuses it. Default: nothing is measured.",
    )
    runner_timeout: _SearchOnly[float] = Field(
        default=300, gt=0, le=1e6, description="The most seconds for one call of the runner."
    )
    time_budget: _SearchOnly[float | None] = Field(
        default=None,
        gt=0,
        le=1e9,
        description="Stop after this many seconds, and keep the best results so far. Default: no "
        "limit.",
    )
    reload: _SearchOnly[bool] = Field(
        default=False, description="Resume the same job from where it was interrupted."
    )
    seed: _SearchOnly[int] = Field(
        default=0, ge=0, lt=2**32, description="The random seed of the deeper search."
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, values: Any) -> Any:
        """Treat an empty value as not given, since scripts pass `--input_fp16_nodes=""`."""
        if not isinstance(values, dict):
            return values
        optional = cls.model_fields.keys() - {"soc_version"}  # Another chip would be a surprise.
        empty = {name for name, value in values.items() if isinstance(value, str) and not value}
        return {name: value for name, value in values.items() if name not in empty & optional}

    @field_validator("*", mode="before")
    @classmethod
    def _allow_bools_only_for_switches(cls, value: Any, info: ValidationInfo) -> Any:
        is_switch = cls.model_fields[str(info.field_name)].annotation is bool
        if isinstance(value, bool) and not is_switch:
            raise ValueError("it is not a switch, so give it a value and not true or false")
        if isinstance(value, str) and not value:
            raise Fault("E10004", "it is empty; give it a value, or leave it out")
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.strip() if is_switch and isinstance(value, str) else value

    @field_validator("input_shape")
    @classmethod
    def _require_sizes(cls, shapes: dict[str, tuple[int | str, ...]]) -> Any:
        for name, shape in shapes.items():
            if any(not -1 <= size < 2**63 for size in map(syntax.upper_end, shape)):
                raise Fault("E10011", f"'{name}' has a bad size; give 0 or more, or -1")
        return shapes

    @field_validator("output_type")
    @classmethod
    def _require_output_types(cls, text: str | None) -> str | None:
        return text if syntax.output_types(text or "") else None

    @field_validator("framework")
    @classmethod
    def _require_known_framework(cls, value: int | None) -> int | None:
        if value not in (None, CAFFE, MINDSPORE, TENSORFLOW, ONNX):
            raise ValueError(
                f"there is no framework {value}; use 0 (Caffe), 3 (TensorFlow) or 5 (ONNX)"
            )
        return value

    @field_validator("job_type")
    @classmethod
    def _require_known_job(cls, value: int | None) -> int | None:
        if value not in (None, SUBGRAPH_JOB, OPERATOR_JOB):
            raise ValueError(f"there is no job type {value}; use 1 (subgraphs) or 2 (operators)")
        return value


def _marked(marker: object) -> tuple[str, ...]:
    fields = OptionFields.model_fields
    return tuple(name for name, field in fields.items() if marker in field.metadata)


FILE_OPTIONS = _marked(_NAMES_A_FILE)
"""The options that can name a file to read."""
SEARCH_OPTIONS = frozenset(_marked(_SEARCH_ONLY))
"""The options that mean nothing to a compile."""
