"""Finding a target by name, and making one again from its description."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from aoe.kernels.errors import ChipError
from aoe.kernels.npu.chip import chip_from, is_preset, load_chip, preset_names, preset_text
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.target import Target

__all__ = [
    "DEFAULT_TARGET",
    "find_target",
    "is_preset",
    "preset_names",
    "preset_text",
    "restore_target",
]

DEFAULT_TARGET = "Ascend310P3"

_npu_target = lru_cache(8)(NpuTarget)


def find_target(soc_version: str) -> Target:
    """A preset, or a chip file. Raises `ChipError`."""
    return _npu_target(load_chip(soc_version))


def restore_target(description: Any) -> Target:
    """Raises `ChipError`."""
    if not isinstance(description, dict) or description.get("kind") != "npu":
        raise ChipError("the target is of a kind that this version does not know")
    return _npu_target(chip_from(description.get("chip")))
