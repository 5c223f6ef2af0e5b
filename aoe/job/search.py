"""One operator task of a job. Workers import this module, so it knows no bank and no model."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

from aoe.job.journal import Journal
from aoe.job.workers import TaskFailure
from aoe.kernels.child import OUT_OF_MEMORY
from aoe.kernels.errors import KernelError, ToolError
from aoe.kernels.ir.workload import Workload
from aoe.kernels.runner import Failure
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target
from aoe.options.targets import restore_target
from aoe.support.collector import collector_paused
from aoe.tuners.deeper import tune_deeper
from aoe.tuners.measured import tune_measured
from aoe.tuners.operator import tune_operator
from aoe.tuners.search import Tuned

Outcome: TypeAlias = Tuned | TaskFailure | None
"""How a search ended. It is None if there was no time to begin."""


@dataclass(frozen=True, slots=True)
class SearchTask:
    """All that a worker needs to search for one workload's schedule."""

    workload: Workload
    target_description: dict[str, Any]
    seeds: tuple[Schedule, ...]
    """In a deeper search, the first is this workload's best so far, and the rest are others'."""
    deadline: float
    """When to stop, by the wall clock, which all processes share."""
    trials: int = 0
    """The number of trials of a deeper search, or 0 for the usual search."""
    random_seed: int = 0
    trials_file: Path | None = None
    redone_for: str = ""
    """The stamp under which a saved result was found to be of no use, if this task replaces one."""

    @property
    def key(self) -> str:
        """The name of the task within its job."""
        return f"{self.workload.key}/{self.trials}/{self.redone_for}".removesuffix("/")

    @staticmethod
    def workload_key_in(key: str) -> str:
        return key.partition("/")[0]

    def is_finished_by(self, outcome: Outcome) -> TypeGuard[Tuned]:
        """Return whether the outcome is a result with all the trials that this task asks for."""
        return isinstance(outcome, Tuned) and outcome.trials >= self.trials


def run_search(search: SearchTask) -> Outcome:
    """Run one task to its end or its deadline. Any error becomes a `TaskFailure`."""
    if time.time() >= search.deadline:
        return None
    try:
        return _tune(search, restore_target(search.target_description))
    except (KernelError, ToolError) as error:
        return TaskFailure(str(error))
    except MemoryError:
        return TaskFailure(OUT_OF_MEMORY)
    except Exception as error:  # noqa: BLE001 - one operator must not stop the others
        return TaskFailure(f"{type(error).__name__}: {error}")


def _tune(search: SearchTask, target: Target) -> Tuned:
    if not (search.trials or target.runner.is_noisy):
        with collector_paused():
            return tune_operator(search.workload, target, search.seeds)
    journal = Journal(search.trials_file)

    def save_trial(schedule: Schedule, outcome: float | Failure) -> None:
        journal.append([schedule, outcome.detail if isinstance(outcome, Failure) else outcome])

    earlier = [(s, Failure(us) if isinstance(us, str) else us) for s, us in journal.read()]
    tune = tune_measured if target.runner.is_noisy else tune_deeper
    return tune(
        search.workload,
        target,
        search.trials,
        seeds=search.seeds,
        seed=search.random_seed,
        earlier=earlier,
        on_trial=save_trial,
        should_stop=lambda: time.time() >= search.deadline,
    )
