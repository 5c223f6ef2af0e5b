"""The options of tuning and compiling: the source of the flags, the schema and the reference."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from aoe.errors import option_error
from aoe.kernels.errors import ChipError
from aoe.validation import validated

if TYPE_CHECKING:
    from aoe.kernels.target import Target

Size = Annotated[int, Field(gt=0, lt=2**63)]

_ONNX_FRAMEWORK = 5
_SUBGRAPH_JOB, _OPERATOR_JOB = 1, 2
_DEEPER_TRIALS = (0, 60, 180)
"""With none, one and both of `Fdeeper_opat` and level O1."""


def _admit_text(schema: dict[str, Any]) -> None:
    """Every option also has a string form, as it has in CANN's AOE."""
    for name, field in schema["properties"].items():
        about = {key: field.pop(key) for key in ("title", "description", "default") if key in field}
        forms = [form for form in field.get("anyOf", [field]) if form.get("type") != "string"]
        schema["properties"][name] = about | {"anyOf": [*forms, {"type": "string"}]}


class TuningOption(BaseModel):
    """What to tune or compile for. Each field is also a command-line flag."""

    model_config = ConfigDict(frozen=True, extra="forbid", json_schema_extra=_admit_text)

    soc_version: str = Field(
        default="Ascend310P3", description="a preset chip (see `aoe targets`) or a chip file"
    )
    input_shape: dict[str, tuple[Size, ...]] = Field(
        default={}, description='fixes the shapes of inputs, as in "image:1,3,224,224;mask:1,128"'
    )
    framework: int = Field(default=_ONNX_FRAMEWORK, description="the model's format; 5 is ONNX")
    job_type: int | None = Field(
        default=None, description="1 tunes subgraphs, 2 operators; without it, both"
    )
    jobs: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="the number of processes that search; without it, as many as pay off",
    )

    Fnonhomo_split: bool = Field(default=False, description="let subgraphs be cut unequally")
    Fop_format: bool = Field(default=False, description="search for each tensor's format")
    Fdeeper_opat: bool = Field(default=False, description="search a wider space of tilings")
    tune_optimization_level: Literal["O1", "O2"] = Field(
        default="O2", description="O1 searches deeper"
    )
    tune_ops_file: str | None = Field(
        default=None, description="a JSON file that limits tuning to some nodes or types"
    )
    time_budget: float | None = Field(
        default=None, gt=0, le=1e9, description="stop after so many seconds, with the best so far"
    )
    reload: bool = Field(default=False, description="continue this job where it was interrupted")
    seed: int = Field(default=0, ge=0, lt=2**32, description="for the deeper search")

    @field_validator("tune_optimization_level", mode="before")
    @classmethod
    def _accept_any_case(cls, value: Any) -> Any:
        return value.strip().upper() if isinstance(value, str) else value

    @field_validator("*", mode="before")
    @classmethod
    def _read_truth_only_for_switches(cls, value: Any, info: ValidationInfo) -> Any:
        is_switch = cls.model_fields[str(info.field_name)].annotation is bool
        if isinstance(value, bool) and not is_switch:
            raise ValueError("it is not a switch, so give it a value and not true or false")
        return value.strip() if is_switch and isinstance(value, str) else value

    @field_validator("soc_version", "tune_ops_file", mode="before")
    @classmethod
    def _accept_path(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("input_shape", mode="before")
    @classmethod
    def _accept_text(cls, value: Any) -> Any:
        return _parse_shapes(value) if isinstance(value, str) else value

    @field_validator("framework")
    @classmethod
    def _require_onnx(cls, value: int) -> int:
        if value != _ONNX_FRAMEWORK:
            raise ValueError(f"only ONNX models (5) can be read, not {value}; export to ONNX")
        return value

    @field_validator("job_type")
    @classmethod
    def _require_known_job(cls, value: int | None) -> int | None:
        if value not in (None, _SUBGRAPH_JOB, _OPERATOR_JOB):
            raise ValueError(f"there is no job type {value}; use 1 (subgraphs) or 2 (operators)")
        return value

    @model_validator(mode="after")
    def _require_the_switches_to_apply(self) -> Self:
        for_operators = {
            "Fop_format": self.Fop_format,
            "Fdeeper_opat": self.Fdeeper_opat,
            "tune_optimization_level": self.tune_optimization_level == "O1",
            "tune_ops_file": self.tune_ops_file is not None,
        }
        for name, is_given in for_operators.items():
            if is_given and self.job_type == _SUBGRAPH_JOB:
                raise ValueError(f"{name} is for operator tuning; give job_type 2, or none")
        if self.tune_ops_file is not None and (self.Fop_format or self.Fnonhomo_split):
            raise ValueError("formats and cuts are chosen for the whole graph; drop tune_ops_file")
        if self.Fnonhomo_split and self.job_type == _OPERATOR_JOB:
            raise ValueError("Fnonhomo_split is for subgraph tuning; give job_type 1, or none")
        return self


SEARCH_OPTIONS = frozenset(TuningOption.model_fields) - {"soc_version", "input_shape", "framework"}
"""The options that mean nothing to a compile."""
NO_BEARING_ON_RESULTS = {"jobs", "time_budget", "reload"}


def named_files(options: TuningOption) -> dict[str, str]:
    """The options whose values name files: paths, or over HTTP the ids of uploads."""
    from aoe.kernels.targets import is_preset

    chip = None if is_preset(options.soc_version) else options.soc_version
    named = {"soc_version": chip, "tune_ops_file": options.tune_ops_file}
    return {name: value for name, value in named.items() if value is not None}


def tunes_subgraphs(options: TuningOption) -> bool:
    return options.job_type != _OPERATOR_JOB and options.tune_ops_file is None


def tunes_operators(options: TuningOption) -> bool:
    return options.job_type != _SUBGRAPH_JOB


def deeper_trials(options: TuningOption) -> int:
    return _DEEPER_TRIALS[options.Fdeeper_opat + (options.tune_optimization_level == "O1")]


def parse_options(values: dict[str, Any]) -> TuningOption:
    return validated(TuningOption, values)


def merged(options: TuningOption | None, fields: dict[str, Any]) -> TuningOption:
    """`fields` take precedence."""
    return parse_options(dict(options or ()) | fields)


def merged_for_compiling(options: TuningOption | None, fields: dict[str, Any]) -> TuningOption:
    if misplaced := sorted(SEARCH_OPTIONS & fields.keys()):
        message = f"Compiling never searches, so pass '{misplaced[0]}' to tune instead."
        raise option_error(misplaced[0], message)
    return merged(options, fields)


def changed(options: TuningOption) -> dict[str, Any]:
    """As JSON, those that differ from their defaults."""
    return options.model_dump(mode="json", exclude_defaults=True)


def target_of(options: TuningOption) -> Target:
    from aoe.kernels.targets import find_target

    try:
        return find_target(options.soc_version)
    except ChipError as error:
        raise option_error("soc_version", str(error)) from None


def _parse_shapes(text: str) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for entry in filter(None, map(str.strip, text.split(";"))):
        # The last colon, since names such as `input:0` have their own.
        name, _, sizes = map(str.strip, entry.rpartition(":"))
        if not name or not re.fullmatch(r"(-?\d+(\s*,\s*-?\d+)*)?", sizes):
            raise ValueError(f"'{entry}' is not NAME:SIZES; write it like \"x:1,3,224,224;y:1,8\"")
        if name in shapes:
            raise ValueError(f"'{name}' is given twice; keep one")
        shapes[name] = tuple(int(size) for size in sizes.split(",") if size)
        if min(shapes[name], default=1) < 1:
            raise ValueError(f"'{entry}' leaves a size open; give a positive number for each")
    return shapes
