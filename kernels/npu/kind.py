"""The simulated chips' entry in the registry. The rest is imported only when it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aoe.kernels.target import Environment, Kind, Target


def _presets() -> Sequence[str]:
    from aoe.kernels.npu.chip import preset_names

    return preset_names()


def _is_preset(soc_version: str) -> bool:
    from aoe.kernels.npu.chip import is_preset

    return is_preset(soc_version)


def _find(soc_version: str, architecture: str | None, environment: Environment) -> Target:
    from aoe.kernels.npu.chip import load_chip
    from aoe.kernels.npu.target import npu_target

    return npu_target(load_chip(soc_version))


def _restore(description: dict[str, Any], environment: Environment) -> Target:
    from aoe.kernels.npu.chip import chip_from
    from aoe.kernels.npu.target import npu_target

    return npu_target(chip_from(description.get("chip")))


NPU = Kind(
    presets=_presets,
    is_preset=_is_preset,
    find=_find,
    restore=_restore,
    timing="simulated",
    half_type="float16",
)
