"""The options of tuning and compiling, shared by the command line and the Python API."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from aoe.errors import InputError
from aoe.kernels.errors import ChipError

if TYPE_CHECKING:
    from aoe.kernels.target import Target

SEARCH_OPTIONS = frozenset({"job_type", "jobs"})
"""The options that mean nothing to a compile."""

Size = Annotated[int, Field(gt=0, lt=2**63)]

_ONNX_FRAMEWORK = 5
_OPERATOR_JOB = 2


class TuningOption(BaseModel):
    """What to tune or compile for. Each field is also a command-line flag."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    soc_version: str = Field(
        default="Ascend310P3", description="a preset chip (see `aoe targets`) or a chip file"
    )
    input_shape: dict[str, tuple[Size, ...]] = Field(
        default={}, description='fixes the shapes of inputs, as in "image:1,3,224,224;mask:1,128"'
    )
    framework: int = Field(default=_ONNX_FRAMEWORK, description="the model's format; 5 is ONNX")
    job_type: int | None = Field(
        default=None, description="2 tunes operators; without it, every stage runs"
    )
    jobs: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="the number of processes that search; without it, as many as pay off",
    )

    @field_validator("soc_version", mode="before")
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
        if value == 1:
            raise ValueError("this version has no subgraph tuning (1); use 2, operator tuning")
        if value not in (None, _OPERATOR_JOB):
            raise ValueError(f"there is no job type {value}; use 2, operator tuning")
        return value


def parse_options(values: dict[str, Any]) -> TuningOption:
    """Raises `InputError` for the first value that is not acceptable."""
    try:
        return TuningOption.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    name = problem["loc"][0]
    if problem["type"] == "extra_forbidden":
        known = ", ".join(TuningOption.model_fields)
        raise InputError(f"There is no option '{name}'. The options are: {known}.")
    if problem["type"] == "value_error":
        raise InputError(f"Bad {name}: {problem['ctx']['error']}.")
    expected = problem["msg"].replace("Input", "it", 1)
    raise InputError(f"Bad {name}: {problem['input']!r} was given, but {expected}.")


def target_of(options: TuningOption) -> Target:
    from aoe.kernels.targets import find_target

    try:
        return find_target(options.soc_version)
    except ChipError as error:
        raise InputError(str(error)) from None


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
