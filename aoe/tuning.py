"""The tuning job: search each workload that the bank lacks, and bank each result at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from aoe import environment
from aoe.bank import (
    Choice,
    appraise,
    find_records,
    is_current,
    legal_schedule,
    open_bank,
    rank,
    record_of,
)
from aoe.errors import InputError, TuningError
from aoe.importer import ModelSource, read_model
from aoe.kernels.errors import KernelError
from aoe.kernels.target import Target
from aoe.kernels.workload import Workload
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.store import Bank
from aoe.options import TuningOption, target_of
from aoe.pipeline import plan_model
from aoe.plan import Plan
from aoe.pricing import price_plan
from aoe.report import OperatorReport, Source, TaskCounts, TuningReport
from aoe.search import Failure, Search, run_search
from aoe.tuners.operator import METHOD, Tuned
from aoe.workers import Crash, run_tasks, usable_cores

OnProgress = Callable[[int, int], None]
"""Told how many searches have ended, and how many there are."""

_SEARCHES_TO_REPAY_A_WORKER = 16
_FAILURES_SHOWN = 10


def tune_model(
    model: ModelSource,
    options: TuningOption,
    *,
    bank_folder: Path | None = None,
    on_progress: OnProgress | None = None,
) -> TuningReport:
    target, repeat = target_of(options), environment.repeat_tune()
    plan = plan_model(model, options, target)
    with open_bank(bank_folder) as bank:
        job = _OperatorJob(plan, target, bank)
        searches = job.searches_needed(repeat)
        if searches:
            bank.check_writable()
            job.run(searches, options.jobs, on_progress or (lambda done, total: None))
    return job.report(read_model(model).name)


@dataclass
class _OperatorJob:
    """Each mapping is keyed by workload."""

    plan: Plan
    target: Target
    bank: Bank
    held: dict[str, Record] = field(default_factory=dict)
    choices: dict[str, Choice] = field(default_factory=dict)
    searched: dict[str, Tuned] = field(default_factory=dict)

    def searches_needed(self, repeat: bool) -> list[Search]:
        workloads = _costliest_first(self.plan, self.target)
        self.held = find_records(self.bank, self.target, (w.key for w in workloads))
        searches = []
        for workload in workloads:
            record, seeds = self.held.get(workload.key), []
            if record is not None:
                with suppress(KernelError):  # An illegal record is as good as none.
                    seeds.append(legal_schedule(record, workload, self.target))
                is_good = is_current(record, self.target) and record.cost_us <= record.default_us
                if seeds and is_good and not repeat:
                    self.choices[workload.key] = appraise(record, workload, self.target)
                    continue
            searches.append(Search(workload, self.target.description, tuple(seeds)))
        return searches

    def run(self, searches: list[Search], jobs: int | None, on_progress: OnProgress) -> None:
        processes = jobs or min(usable_cores(), len(searches) // _SEARCHES_TO_REPAY_A_WORKER)
        failures: dict[str, Failure] = {}
        on_progress(0, len(searches))
        with closing(run_tasks(run_search, searches, processes)) as results:
            for done, (search, result) in enumerate(results, 1):
                if isinstance(result, Tuned):
                    self._commit(search.workload, result)
                else:
                    failure = Failure(result.reason) if isinstance(result, Crash) else result
                    failures[search.workload.key] = failure
                on_progress(done, len(searches))
        if failures:
            raise _error_for(failures, self.plan)

    def _commit(self, workload: Workload, tuned: Tuned) -> None:
        target, key = self.target, workload.key
        choice = Choice(dict(tuned.schedule), tuned.cost_us, tuned.default_us)

        def displaces(new: Record, rival: Record) -> bool:
            # The search started from this rival, and has priced it again or shown it to be wrong.
            if rival == self.held.get(key) and (tuned.rejected or not is_current(rival, target)):
                return True
            if rank(new, workload, target) < rank(rival, workload, target):
                return True
            self.choices[key] = appraise(rival, workload, target)
            return False

        self.searched[key], self.choices[key] = tuned, choice
        self.bank.offer([record_of(workload, target, choice, METHOD)], displaces)

    def report(self, model_name: str) -> TuningReport:
        choices = self.choices.items()
        before = price_plan(self.plan, self.target, {key: c.default_us for key, c in choices})
        after = price_plan(self.plan, self.target, {key: c.cost_us for key, c in choices})
        total, run = len(choices), len(self.searched)
        return TuningReport(
            model=model_name,
            target=self.target.name,
            timing=self.target.timing,
            default_us=before.total_us,
            tuned_us=after.total_us,
            bound_us=after.bound_us,
            evaluations=sum(tuned.evaluations for tuned in self.searched.values()),
            tasks=TaskCounts(total, run, reused=total - run),
            operators=[
                OperatorReport(new.name, new.type, old.us, new.us, self._source(new.workload_key))
                for old, new in zip(before.steps, after.steps, strict=True)
            ],
        )

    def _source(self, key: str | None) -> Source:
        if key is None:
            return "default"
        return "searched" if key in self.searched else "bank"


def _costliest_first(plan: Plan, target: Target) -> list[Workload]:
    """The distinct workloads, by the roofline time of all their uses, which needs no simulation."""
    uses = Counter(kernel.workload for kernel in plan.kernels)

    def weight(workload: Workload) -> float:
        read_bytes = sum(operand.layout.nbytes for operand in workload.inputs)
        moved_bytes = read_bytes + workload.output.layout.nbytes
        return uses[workload] * target.bound(workload.multiply_adds, moved_bytes)

    return sorted(uses, key=weight, reverse=True)


def _error_for(failures: dict[str, Failure], plan: Plan) -> InputError | TuningError:
    """One line for each failed workload, naming the first node that has it."""
    lines = []
    for key, kernel in plan.distinct_kernels.items():
        if failure := failures.get(key):
            line = f"Cannot tune '{kernel.name}' ({kernel.type}): {failure.reason}"
            if failure.chip_is_too_small:
                return InputError(line)
            lines.append(line.rstrip("."))
    if len(lines) > _FAILURES_SHOWN:
        lines[_FAILURES_SHOWN:] = [f"{len(lines) - _FAILURES_SHOWN} more operators failed"]
    fix = "Any other operators are banked, and a compile uses the default rule for the rest."
    return TuningError(".\n".join(lines) + f". {fix}")
