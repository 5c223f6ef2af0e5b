"""Defines the settings of `aoe quantize`, for its flags and for a config file alike."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeAlias, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from aoe.options import syntax

Method: TypeAlias = Literal["minmax", "percentile", "entropy"]
Metric: TypeAlias = Literal["top1", "agreement", "cosine"]
_Fit: TypeAlias = Literal["stretch", "crop", "pad"]
_ChannelOrder: TypeAlias = Literal["rgb", "bgr"]

DEFAULT_CALIB_NUM = 128
DEFAULT_PERCENTILE = 99.99
_LONGEST_SIDE = 8192


class Section(BaseModel):
    """A group of settings, each of which takes the text of its flag or a natural YAML value.

    Its validator is built at its first use, since most runs have no config file.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_bools_and_blanks(cls, value: Any) -> Any:
        if any(isinstance(item, bool) for item in (value if isinstance(value, list) else [value])):
            raise ValueError("it is not a switch, so give it a value and not true or false")
        if isinstance(value, str) and (not value.strip() or "\0" in value):
            raise ValueError("it is empty or not text; give it a value, or leave it out")
        return value


def one_of(kind: Any, aliases: dict[str, str] | None = None) -> BeforeValidator:
    """Return a validator that accepts the words of the literal type `kind`, and `aliases`."""
    return BeforeValidator(lambda word: syntax.choice(str(word), get_args(kind), aliases))


def listed(value: Any) -> list[Any]:
    """Return the items of a list, of a single value, or of text with commas."""
    if isinstance(value, str):
        return syntax.entries(value.strip("[]() "), ",")
    return list(value) if isinstance(value, list | tuple) else [value]


def _resize(value: Any) -> Any:
    words = [str(item).strip() for item in listed(value)]
    if len(words) == 1 and words[0].isalpha():
        return syntax.choice(words[0], get_args(_Fit))
    if 1 <= len(words) <= 2 and all(w.isdecimal() and 0 < int(w) <= _LONGEST_SIDE for w in words):
        return tuple(map(int, words))
    raise ValueError(
        f"use stretch, crop, pad, the shorter side, or a height and a width, up to {_LONGEST_SIDE}"
    )


def _fraction(value: Any) -> Any:
    is_percent = isinstance(value, str) and value.strip().endswith("%")
    try:
        fraction = float(value.strip(" %")) / 100 if is_percent else float(value)
    except (ValueError, TypeError, OverflowError):
        fraction = -1
    if not 0 <= fraction <= 1:
        raise ValueError("it is not between 0 and 1; write it like 0.99 or 99%")
    return round(fraction, 12)


class Preprocessing(Section):
    """How pixels, which run from 0 to 255, become an input."""

    mean: Annotated[tuple[float, ...], BeforeValidator(listed)] = Field(
        default=(),
        description="what to subtract from pixels of 0 to 255: one value, or one a channel",
    )
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], BeforeValidator(listed)] = Field(
        default=(), description="what to divide pixels by after that: one value, or one a channel"
    )
    resize: Annotated[_Fit | tuple[int, ...], BeforeValidator(_resize)] = Field(
        default="stretch",
        description="how to fit an image: `stretch`, `crop`, `pad`, or the shorter side "
        "or `H,W` to have before a central crop",
    )
    channel_order: Annotated[_ChannelOrder, one_of(_ChannelOrder)] = Field(
        default="rgb",
        description="the order of the colours, and of `mean` and `std`: `rgb` or `bgr`",
    )


class QuantSettings(Section):
    calib_data: str | None = Field(
        default=None,
        description="the samples: a folder of `.npy` or `.npz` files or images, or one such file",
    )
    calib_num: int = Field(
        default=DEFAULT_CALIB_NUM, ge=1, description="how many samples to take, evenly spread"
    )
    method: Annotated[Method, one_of(Method, {"min-max": "minmax", "min_max": "minmax"})] = Field(
        default="minmax",
        description="how to choose ranges: `minmax`, or `percentile` or `entropy` to clip outliers",
    )
    percentile: float = Field(
        default=DEFAULT_PERCENTILE,
        ge=50,
        le=100,
        description="the percentile of magnitudes at which that method clips",
    )
    eval_data: str | None = Field(
        default=None, description="other samples, on which to measure accuracy"
    )
    labels: str | None = Field(
        default=None, description="the classes of `eval_data`, or else of `calib_data`"
    )
    metric: Annotated[Metric | None, one_of(Metric, {"top-1": "top1"})] = Field(
        default=None,
        description="`top1`, `cosine` or `agreement`; by default `top1` with labels, else `cosine`",
    )
    min_accuracy: Annotated[float | None, BeforeValidator(_fraction)] = Field(
        default=None, description="a floor on the metric, for which layers may stay in float16"
    )


PATHS = ("calib_data", "eval_data", "labels")
"""The fields of `QuantSettings` that name a file or a folder."""
