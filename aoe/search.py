"""One task of a tuning job. Workers import this module, so it knows no bank and no model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from aoe.kernels.errors import EmptySpaceError, KernelError
from aoe.kernels.target import Schedule
from aoe.kernels.targets import restore_target
from aoe.kernels.workload import Workload
from aoe.tuners.operator import Tuned, tune_operator


@dataclass(frozen=True, slots=True)
class Search:
    workload: Workload
    target_description: dict[str, Any]
    seeds: tuple[Schedule, ...]


@dataclass(frozen=True, slots=True)
class Failure:
    reason: str
    chip_is_too_small: bool = False


def run_search(search: Search) -> Tuned | Failure:
    try:
        target = restore_target(search.target_description)
        return tune_operator(search.workload, target, search.seeds)
    except KernelError as error:
        return Failure(str(error), isinstance(error, EmptySpaceError))
    except Exception as error:  # noqa: BLE001 - one operator must not stop the others
        return Failure(f"{type(error).__name__}: {error}")
