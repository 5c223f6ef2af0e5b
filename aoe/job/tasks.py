"""Running a job's tasks. Each result is saved in the checkpoint, then banked, at once."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from aoe.errors import TuningError
from aoe.job.checkpoint import CheckpointStore
from aoe.job.dispatch import Dispatcher
from aoe.job.search import SearchTask
from aoe.job.workers import TaskFailure
from aoe.kernels.errors import KernelError
from aoe.kernels.ir.graph import Origin
from aoe.kernels.ir.plan import Kernel
from aoe.kernels.ir.quantized import weighted_multiply_adds
from aoe.kernels.ir.stored_names import stored_name
from aoe.kernels.ir.workload import Workload, digest
from aoe.kernels.space import Schedule
from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.record import Record
from aoe.records import graphs
from aoe.records.catalog import note_layers, update_index
from aoe.records.operators import (
    Choice,
    CostTable,
    cost_record,
    find_records,
    is_current,
    legal_schedule,
    rank,
    record_of,
    trials_of,
)
from aoe.tuners import measured, operator
from aoe.tuners.estimates import OutOfTimeError
from aoe.tuners.search import Tuned, with_current_costs

OnProgress = Callable[[int, int], None]
"""It is told how many searches have ended, and how many are known so far."""

_FAILURES_SHOWN = 10

_log = logging.getLogger("aoe")


@dataclass
class TaskStats:
    """The statistics of one model's tasks, which are known by their keys."""

    seen: set[str] = field(default_factory=set)
    run: set[str] = field(default_factory=set)
    left: dict[str, str] = field(default_factory=dict)
    """The tasks that the time budget left unfinished, each with a name for people."""
    evaluations: int = 0
    found: dict[str, tuple[Origin, float | None]] = field(default_factory=dict)
    """Each workload's first node, and the cost that the bank had for it before this job."""
    layers: dict[str, dict[Origin, None]] = field(default_factory=dict)
    """All the nodes of each workload, in order."""
    failed: list[str] = field(default_factory=list)
    failed_candidates: int = 0
    earlier: dict[str, int] = field(default_factory=dict)
    """The evaluations of searches that the job made before it was resumed."""
    measured: dict[str, tuple[Origin, Record]] = field(default_factory=dict)
    """The first node and the device record of each matmul that a runner has timed."""

    def see(self, keys: Iterable[str]) -> None:
        """Count these tasks among the model's, and as run if the job ran them before it resumed."""
        for key in keys:
            self.seen.add(key)
            if key in self.earlier:
                self.add_run(key, self.earlier.pop(key))

    def add_run(self, key: str, evaluations: int = 0) -> None:
        self.run.add(key)
        self.evaluations += evaluations


@dataclass
class Tasks:
    """Runs the searches that the bank and the checkpoint lack, and stores their results."""

    costs: CostTable
    checkpoint: CheckpointStore
    dispatcher: Dispatcher
    repeat: bool
    deadline: float
    on_progress: OnProgress = lambda done, total: None
    stats: TaskStats = field(default_factory=TaskStats)
    on_device: Callable[[Sequence[Kernel], Tasks], None] | None = None
    """The stage that measures kernels on a real device, if the job has a runner."""
    _started: int = 0
    _ended: int = 0

    def is_out_of_time(self) -> bool:
        return time.time() >= self.deadline

    def index_records(self) -> None:
        """File the model's records in the bank's index, under the names of its layers."""
        try:
            note_layers(self.costs.bank, self.costs.target, self.stats.layers)
            update_index(self.costs.bank)
        except StorageError as error:  # A tune with nothing to search needs no writable bank.
            _log.debug("The bank's index was not updated. %s", error)

    def search_graph(
        self, problem: dict[str, Any], search: Callable[[], Record], *, again: bool = False
    ) -> None:
        """Ensure that the bank has a record that solves `problem`, unless time runs out.

        With `again`, only one that this job has made will do.
        """
        bank, target, key = self.costs.bank, self.costs.target, digest(problem)
        self.stats.see([key])
        held = graphs.find(bank, target, problem)
        saved = self.checkpoint.entries.get(key)
        if saved and (saved["structure"], saved["stamp"]) == (target.structure, target.stamp):
            record = Record.model_validate(saved | {"checked": True})
        elif held is not None and is_current(held, target) and not (self.repeat or again):
            return
        else:
            try:
                with self.counting():
                    record = self.dispatcher.run_here(key, problem["about"], search)
            except OutOfTimeError:
                self.stats.left[key] = problem["about"]
                return
            self.stats.add_run(key)
            self.checkpoint.save(key, record.model_dump())
        self.bank_graph_records([record])

    def bank_graph_records(self, records: Iterable[Record]) -> None:
        """Store each graph or subgraph record that is new, or that beats the incumbent."""
        bank, target = self.costs.bank, self.costs.target

        def displaces(new: Record, incumbent: Record | None) -> bool:
            if incumbent is None or graphs.is_measured(new):
                return new != incumbent  # Times from different moments cannot be ranked.
            return graphs.rank(new, target) < graphs.rank(incumbent, target)

        # Looking first keeps a tune with nothing new from writing, so a read-only bank serves it.
        for record in records:
            if displaces(record, graphs.find(bank, target, record.workload, record.kind)):
                bank.offer([record], displaces)

    def search_operators(self, kernels: Sequence[Kernel], seed: int = 0) -> None:
        """Run the usual search for each workload that lacks it."""
        target, searches = self.costs.target, []
        description = target.description
        for workload, seeds in self.pending(kernels, trials=0):
            # Only measurements are costly enough to keep one by one.
            file = self.trials_file(f"{workload.key}-usual") if target.runner.is_noisy else None
            searches.append(SearchTask(workload, description, seeds, self.deadline, 0, seed, file))
        self.run(searches, kernels)

    def trials_file(self, name: str) -> Path | None:
        """Return where a search keeps its trials, if anywhere.

        The path holds the stamp, so a resumed search times again what another cost model timed.
        """
        return self.checkpoint.trials_file(f"{name}-{self.costs.target.stamp}")

    def pending(
        self, kernels: Sequence[Kernel], trials: int
    ) -> list[tuple[Workload, tuple[Schedule, ...]]]:
        """Return the workloads to search to this depth, costliest first, with banked schedules."""
        target = self.costs.target
        workloads = self._costliest_first(kernels)
        self.stats.see(workload.key for workload in workloads)
        records = find_records(self.costs.bank, target, (w.key for w in workloads))
        for kernel in kernels:
            held = records.get(kernel.workload.key)
            layers = self.stats.layers.setdefault(kernel.workload.key, {})
            layers.update(dict.fromkeys(kernel.origins))
            self.stats.found.setdefault(
                kernel.workload.key, (kernel.origins[0], held.cost_us if held else None)
            )
        pending = []
        for workload in workloads:
            record, seeds = records.get(workload.key), []
            if record is not None:
                with suppress(KernelError):  # An illegal record is as good as none.
                    seeds.append(legal_schedule(record, workload, target))
                is_good = is_current(record, target) and record.cost_us <= record.default_us
                if seeds and is_good and trials_of(record) >= trials and not self.repeat:
                    self.costs.known[workload.key] = cost_record(record, workload, target)
                    continue
            pending.append((workload, tuple(seeds)))
        return pending

    def run(self, searches: Sequence[SearchTask], kernels: Sequence[Kernel]) -> None:
        """Run searches and bank their results. `kernels` give the workloads their names.

        Raises `TuningError` for those that failed, once all have ended.
        """
        held = find_records(self.costs.bank, self.costs.target, (s.workload.key for s in searches))
        fresh = [left for search in searches if (left := self._unless_saved(search, held))]
        if not fresh:
            return
        self._begin(len(fresh))
        first_use = {kernel.workload.key: kernel for kernel in reversed(kernels)}
        failures = {}
        with closing(self.dispatcher.run(fresh)) as results:
            for search, result in results:
                key = search.workload.key
                # A frozen task may be for a kernel that the best plan no longer has.
                node = (
                    first_use[key].origins[0] if key in first_use else _described(search.workload)
                )
                if isinstance(result, TaskFailure):
                    failures[f"'{node.name}' ({node.type})"] = result.reason
                    self.stats.failed.append(node.name)
                elif search.is_finished_by(result):
                    self.checkpoint.save(search.key, asdict(result))
                else:
                    self.stats.left[key] = f"{node.name} ({search.workload.describe()})"
                if isinstance(result, Tuned):
                    self.stats.add_run(key, result.evaluations)
                    _log.debug("Searched '%s' in %d evaluations.", node.name, result.evaluations)
                    self.warn_of_failures(node, result.failures)
                    commit(self.costs, search.workload, result, held)
                self._advance()
        if failures:
            raise _error_for(failures)

    def _unless_saved(self, search: SearchTask, held: Mapping[str, Record]) -> SearchTask | None:
        """Bank the search's saved result, or else return the task that must run."""
        saved = self.checkpoint.entries.get(search.key)
        if not saved:
            return search
        if commit(self.costs, search.workload, Tuned(**saved), held):
            return None
        # It needs a new key, since the service answers a known one with the stored outcome.
        again = replace(search, redone_for=self.costs.target.stamp)
        return search if again == search else self._unless_saved(again, held)

    def warn_of_failures(self, node: Origin, failures: Sequence[str]) -> None:
        self.stats.failed_candidates += len(failures)
        for cause, count in Counter(failures).items():
            _log.warning(
                "%d candidate(s) for '%s' failed, and are not used: %s.",
                count,
                node.name,
                cause.rstrip("."),
            )

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Count the block as one task in the job's progress."""
        self._begin(1)
        try:
            yield
        finally:
            self._advance()

    def _begin(self, count: int) -> None:
        if not self._started:
            self.costs.bank.check_writable()
            self.checkpoint.begin()
        self._started += count
        self.on_progress(self._ended, self._started)

    def _advance(self) -> None:
        self._ended += 1
        self.on_progress(self._ended, self._started)

    def _costliest_first(self, kernels: Sequence[Kernel]) -> list[Workload]:
        """Sort the workloads by the time of all their uses: as costed, or else by the roofline."""
        uses = Counter(kernel.workload for kernel in kernels)
        is_costed = all(workload.key in self.costs.known for workload in uses)

        def each_us(workload: Workload) -> float:
            if is_costed:
                return self.costs.known[workload.key].cost_us
            top = workload.nominal
            moved = sum(tensor.layout.nbytes for tensor in (*top.inputs, top.output))
            return self.costs.target.runner.roofline.bound(weighted_multiply_adds(top), moved)

        return sorted(uses, key=lambda workload: uses[workload] * each_us(workload), reverse=True)


def commit(costs: CostTable, workload: Workload, tuned: Tuned, held: Mapping[str, Record]) -> bool:
    """Offer a search's result to the bank, at the costs that the target gives now.

    `held` has the records that the searches started from. Returns False, and offers nothing, if
    the result is from another cost model and is no longer of use.
    """
    target, key, known = costs.target, workload.key, costs.known
    if (current := with_current_costs(tuned, workload, target)) is None:
        return False
    tuned = current
    choice = known[key] = Choice(dict(tuned.schedule), tuned.cost_us, tuned.default_us)

    def displaces(new: Record, incumbent: Record) -> bool:
        # The search started from this incumbent, and has costed it again or shown it to be wrong.
        is_outdated = tuned.rejected or target.runner.is_noisy or not is_current(incumbent, target)
        if incumbent == held.get(key) and is_outdated:
            return True
        if rank(new, workload, target) < rank(incumbent, workload, target):
            return True
        known[key] = cost_record(incumbent, workload, target)
        return False

    usual = measured.METHOD if target.runner.is_noisy else operator.METHOD
    method = f"optuna, {tuned.trials} trials" if tuned.trials else usual
    costs.bank.offer([record_of(workload, target, choice, method, tuned.trials)], displaces)
    return True


def _described(workload: Workload) -> Origin:
    return Origin(workload.describe(), stored_name(type(workload.head.primitive)))


def _error_for(failures: Mapping[str, str]) -> TuningError:
    lines = [f"Cannot tune {name}: {reason.rstrip('.')}" for name, reason in failures.items()]
    if len(lines) > _FAILURES_SHOWN:
        lines[_FAILURES_SHOWN:] = [f"{len(lines) - _FAILURES_SHOWN} more operators failed"]
    fix = "Any other operators are banked, and a compile uses the default rule for the rest."
    return TuningError(".\n".join(lines) + f". {fix}")
