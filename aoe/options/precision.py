"""What the precision options ask of each node, once their side files are read."""

from __future__ import annotations

from enum import IntEnum
from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

from aoe.options.fields import PrecisionMode
from aoe.options.operator_names import Selection

Colour: TypeAlias = Literal["white", "black", "gray"]

BFLOAT16_MODES = ("allow_fp32_to_bf16", "allow_mix_precision_bf16")


class Level(IntEnum):
    """How much of the model's precision a node keeps."""

    HALF = 0
    """The node runs in the 16-bit type."""
    WIDE = 1
    """The node's steps and result keep the model's type, but the cube still reads 16 bits."""
    EXACT = 2
    """The cube's operands keep the model's type too."""


class Rule(BaseModel):
    """The precision that a side file gives to some nodes."""

    model_config = ConfigDict(frozen=True)

    nodes: Selection
    level: Level
    may_approximate: bool = False


class Precision(BaseModel):
    """All the precision settings. Each field takes precedence over those below it."""

    model_config = ConfigDict(frozen=True)

    custom: tuple[Rule, ...] = ()
    kept: Selection = Selection()
    by_operator: tuple[Rule, ...] = ()
    curves: Literal["usual", "precise", "approximate"] = "usual"
    """The accuracy of every operator with an exponential, a logarithm, a root or a division."""
    mode: PrecisionMode = "force_fp16"
    mixlist: tuple[tuple[str, Colour, bool], ...] = ()
