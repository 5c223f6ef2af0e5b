"""`config.yml`: one file of settings for `aoe optimize`, `quantize`, `tune` and `compile`."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import BeforeValidator, Field

from aoe.errors import InputError, option_error
from aoe.options.syntax import entries
from aoe.quantizing.settings import Preprocessing, QuantSettings, Section, listed, one_of
from aoe.rewrites.names import KNOWN_NAMES
from aoe.support.validation import validated

OptLevel: TypeAlias = Literal["O0", "O1", "O2"]
_Check: TypeAlias = Literal["none", "end", "class", "rule"]
_Size: TypeAlias = Annotated[int, Field(ge=1, lt=2**31)]
_Kind = TypeVar("_Kind", bound=Section)


def _files(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("it lists Python files; to turn rules on or off, use the key switches")  # noqa: TRY004
    return [value] if isinstance(value, str) else value


def _paths(value: Any) -> Any:
    return entries(value) if isinstance(value, str) else value


class Files(Section):
    model: str | None = Field(default=None, description="The model's file.")
    save_dir: str = Field(
        default="output", description="The folder to which each command writes. Default: `output`."
    )


class Input(Preprocessing):
    shape: Annotated[tuple[_Size, ...] | None, BeforeValidator(listed)] = Field(
        default=None, description="The input's shape. Default: the shape in the model."
    )


class Optimize(Section):
    rules: Annotated[tuple[str, ...], BeforeValidator(_files)] = Field(
        default=(),
        description="Python files with rewrite rules of your own. The files are run. Default: "
        "none.",
    )
    switches: dict[str, bool] = Field(
        default={},
        description="`NAME: off` or `on`, for a rule, a class of rules or `ALL`. Default: all "
        "are on.",
    )
    check: Annotated[_Check, one_of(_Check)] = Field(
        default="end",
        description="When to compare the outputs with the source's: at the `end`, after each "
        "`class` or `rule`, or `none`. Default: `end`.",
    )
    check_seconds: float = Field(
        default=60,
        gt=0,
        description="The most time for one run of a model in a check. Default: 60.",
    )
    opset: int | None = Field(
        default=None,
        description="The newest ONNX opset that the result may need. Default: no limit.",
    )


class Build(Section):
    soc_version: str | None = Field(
        default=None,
        description="The target: a preset chip, a chip file, or cpu. Default: `Ascend310P3`.",
    )
    ncore: _Size | None = Field(
        default=None, description="The number of the target's cores to use. Default: all."
    )
    batch: _Size | None = Field(
        default=None,
        description="The batch size, which is the first size of every input. Default: that of "
        "the shapes.",
    )
    parallel_jobs: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="The number of processes that search. Its flag is `--jobs`.",
    )
    opt_level: Annotated[OptLevel | None, one_of(OptLevel, {"0": "O0", "1": "O1", "2": "O2"})] = (
        Field(
            default=None,
            description="What a tune searches: nothing (`O0`), operators (`O1`) or everything "
            "(`O2`). Default: operators and subgraphs, without the three `F` switches.",
        )
    )
    sample_input: Annotated[list[str] | None, BeforeValidator(_paths)] = Field(
        default=None,
        description="Real inputs to check the model on, and to choose its precisions by: a path, "
        "or a list of them. Default: nothing is checked.",
    )
    tolerance: float | None = Field(
        default=None,
        gt=0,
        allow_inf_nan=False,
        description="The largest error allowed on `sample_input`, as a share of the largest "
        "output. Default: 0.01.",
    )


SECTIONS: dict[str, type[Section]] = {
    "": Files,
    "inputs.NAME": Input,
    "optimize": Optimize,
    "quant": QuantSettings,
    "build": Build,
}
_TOP_SECTIONS = ("inputs", "optimize", "quant", "build")


@dataclass(frozen=True, slots=True)
class Config:
    """The settings of a config file, or none. Paths are as they were written; see `located`."""

    path: Path | None = None
    files: Files = field(default_factory=Files.model_construct)
    inputs: Mapping[str, Input] = field(default_factory=dict)
    optimize: Optimize = field(default_factory=Optimize.model_construct)
    quant: QuantSettings = field(default_factory=QuantSettings.model_construct)
    build: Build = field(default_factory=Build.model_construct)

    def located(self, written: str) -> str:
        """Resolve a path from the file, which is relative to it and may use backslashes."""
        folder = self.path.parent if self.path else Path()
        return str(folder / os.path.expanduser(written.replace("\\", "/")))

    def check_switches(self, rule_names: Iterable[str]) -> None:
        """Raise `InputError` if a key of `optimize.switches` names no rule."""
        known = {name.lower(): name for name in ("ALL", *KNOWN_NAMES, *rule_names)}
        for name in self.optimize.switches:
            if name.lower() not in known:
                raise InputError(
                    f"{self.path}: optimize.switches names no rule with {reprlib.repr(name)}."
                    f"{_did_you_mean(name, known)} See `aoe optimize --list_rules`."
                )


def read_config(path: str) -> Config:
    from aoe.options.side_files.structured import read_structured

    document = read_structured("config", path)
    try:
        top = _keys_of(document, "", (*Files.model_fields, *_TOP_SECTIONS))
        if not top:
            raise InputError("It is empty. Start with a line such as `model: net.onnx`.")
        inputs = _mapping(top.pop("inputs", None), "inputs")
        return Config(
            path=Path(path).expanduser(),
            inputs={n: _section(Input, keys, f"inputs.{n}") for n, keys in inputs.items()},
            optimize=_section(Optimize, top.pop("optimize", None), "optimize"),
            quant=_section(QuantSettings, top.pop("quant", None), "quant"),
            build=_section(Build, top.pop("build", None), "build"),
            files=_section(Files, top, ""),
        )
    except InputError as error:
        raise option_error("config", f"{path}: {error}", error.code) from None


def _section(kind: type[_Kind], written: Any, place: str) -> _Kind:
    values = _keys_of(written, place, kind.model_fields)
    try:
        return validated(kind, values, "key")
    except InputError as error:
        if place:
            error.args = (str(error).replace("Bad ", f"Bad {place}.", 1),)
        raise


def _mapping(written: Any, place: str) -> dict[str, Any]:
    if not isinstance(written, dict | None):
        raise InputError(
            f"{place or 'It'} should have lines of `key: value`{' under it' if place else ''}, "
            f"and not {reprlib.repr(written)}."
        )
    return written or {}


def _keys_of(written: Any, place: str, allowed: Iterable[str]) -> dict[str, Any]:
    """Return the values by key, in any letter case and with `-` or `_`. Drop empty ones."""
    values, prefix = {}, f"{place}." if place else ""
    for key, value in _mapping(written, place).items():
        name = key.strip().lower().replace("-", "_")
        if name not in allowed:
            everywhere = {
                each: f"{section}.{each}".lstrip(".")
                for section, kind in SECTIONS.items()
                for each in kind.model_fields
            }
            hint = _did_you_mean(name, everywhere | {each: prefix + each for each in allowed})
            raise InputError(
                f"There is no key '{prefix}{key[:80]}'.{hint} "
                f"The keys {f'of {place}' if place else 'at the top'} are: {', '.join(allowed)}."
            )
        if name in values:
            raise InputError(f"The key '{prefix}{name}' is given twice. Keep one.")
        values[name] = value
    return {name: value for name, value in values.items() if value is not None}


def _did_you_mean(written: str, known: Mapping[str, str]) -> str:
    nearest = get_close_matches(written[:80].lower(), known, n=1)
    return f" Did you mean '{known[nearest[0]]}'?" if nearest else ""
