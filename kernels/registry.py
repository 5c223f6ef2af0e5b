"""The one place where targets are found, by name or by description."""

from __future__ import annotations

from typing import Any

from aoe.kernels.cpu.kind import CPU
from aoe.kernels.errors import ChipError
from aoe.kernels.npu.kind import NPU
from aoe.kernels.target import Environment, Kind, Target

DEFAULT_TARGET = "Ascend310P3"

KINDS: dict[str, Kind] = {"npu": NPU, "cpu": CPU}
"""The keys are stored in compiled models and in job databases."""


def target_names() -> list[str]:
    """Return every value of `soc_version` that needs no file."""
    return [name for kind in KINDS.values() for name in kind.presets()]


def is_preset(soc_version: str) -> bool:
    """Return whether `soc_version` names a target, and not a chip file."""
    return kind_of(soc_version).is_preset(soc_version)


def kind_of(soc_version: str) -> Kind:
    """Return the kind that has this preset. Any other name is a chip file's, and so an NPU's."""
    others = (kind for kind in KINDS.values() if kind is not NPU)
    return next((kind for kind in others if kind.is_preset(soc_version)), NPU)


def restore_target(description: Any, environment: Environment) -> Target:
    """Make a target again from its `description`. Raises `ChipError`."""
    kind = description.get("kind") if isinstance(description, dict) else None
    if not isinstance(kind, str) or kind not in KINDS:
        raise ChipError("the target is of a kind that this version does not know")
    return KINDS[kind].restore(description, environment)
