"""Operator records, and what their schedules cost on a target. Nothing is applied unchecked."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import fsum, inf
from pathlib import Path

from aoe.errors import BankError
from aoe.kernels.errors import EmptySpaceError, IllegalScheduleError, KernelError
from aoe.kernels.ir.plan import Kernel
from aoe.kernels.ir.workload import Workload
from aoe.kernels.runner import cost_us
from aoe.kernels.space import Schedule
from aoe.kernels.tables import table_of
from aoe.kernels.target import Target
from aoe.knowledge_bank.errors import StorageError
from aoe.knowledge_bank.record import Record, canonical
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.knowledge_bank.store import Bank
from aoe.support import environment

SCHEDULE_VERSION = 1
"""Raise it along with the schema's revision, so that older releases leave such a bank alone."""


@dataclass(frozen=True, slots=True)
class Choice:
    """The schedule to use for a workload, with its cost and the default's.

    On a miss there is no schedule, the cost is the default's, and `miss` says why.
    """

    schedule: Schedule | None
    cost_us: float
    default_us: float
    miss: str | None = None


@contextmanager
def open_bank(folder: Path | None = None) -> Iterator[SqliteBank]:
    """Open the bank under `folder`, or by default the user's."""
    with as_bank_errors():
        yield SqliteBank.under(folder or environment.bank_folder())


@contextmanager
def as_bank_errors() -> Iterator[None]:
    """Turn a `StorageError` into the public `BankError`."""
    try:
        yield
    except StorageError as error:
        raise BankError(str(error)) from None


class CostTable:
    """The choice for each workload, read from the bank once. It changes no record."""

    def __init__(
        self, bank: Bank, target: Target, graph_bank: Bank | None = None, *, measures: bool = True
    ) -> None:
        self.bank, self.target = bank, target
        self.measures = measures
        """If not, nothing runs: a record keeps its costs, and a default has its estimate."""
        self.graph_bank = graph_bank or bank
        """Where to find formats and cuts."""
        self.known: dict[str, Choice] = {}

    def choices(self, workloads: Iterable[Workload]) -> dict[str, Choice]:
        """Return each workload's choice by its key. Raises `EmptySpaceError` if one cannot fit."""
        distinct = {workload.key: workload for workload in workloads}
        if new := [key for key in distinct if key not in self.known]:
            records = find_records(self.bank, self.target, new)
            if self.measures:
                self.target.runner.precompile(distinct[key] for key in new if key not in records)
            choose = _choose if self.measures else _choose_unmeasured
            self.known |= {k: choose(distinct[k], records.get(k), self.target) for k in new}
        return {key: self.known[key] for key in distinct}

    def has_all(self, kernels: Iterable[Kernel]) -> bool:
        """Return whether the bank has a record for each of the kernels."""
        keys = {kernel.workload.key for kernel in kernels}
        return len(find_records(self.bank, self.target, keys)) == len(keys)

    def total_us(self, kernels: Sequence[Kernel]) -> float:
        """Return the kernels' total cost, which is infinite if one does not fit the target."""
        try:
            choices = self.choices(kernel.workload for kernel in kernels)
        except EmptySpaceError:
            return inf
        return fsum(choices[kernel.workload.key].cost_us for kernel in kernels)


def trials_of(record: Record) -> int:
    """Return how many trials the record's search made beyond the usual search."""
    if "trials" not in record.schedule:
        return _trials_in_version_1(record.found_by)
    trials = record.schedule["trials"]
    return max(trials, 0) if type(trials) is int else 0


def _trials_in_version_1(found_by: str) -> int:
    """Read the depth from the only place where the first release kept it. Never change this."""
    found = re.fullmatch(r"optuna, (\d{1,9}) trials", found_by)
    return int(found[1]) if found else 0


def find_records(bank: Bank, target: Target, keys: Iterable[str]) -> dict[str, Record]:
    """Return the target's operator records that have these keys, by key."""
    return bank.find("operator", target.name, target.structure, list(keys))


def record_of(
    workload: Workload, target: Target, choice: Choice, found_by: str, trials: int = 0
) -> Record:
    """Return the record of a search that made `trials` trials beyond the usual search."""
    depth = {"trials": trials} if trials else {}
    return Record(
        kind="operator",
        target=target.name,
        structure=target.structure,
        key=workload.key,
        workload=workload.to_json(),
        schedule={"version": SCHEDULE_VERSION, "knobs": choice.schedule, **depth},
        stamp=target.stamp,
        cost_us=choice.cost_us,
        default_us=choice.default_us,
        found_by=found_by,
        checked=True,
    )


def is_current(record: Record, target: Target) -> bool:
    """Return whether the record's costs are those that the target would give now."""
    return record.checked and record.stamp == target.stamp


def legal_schedule(record: Record, workload: Workload, target: Target) -> Schedule:
    """Return a record's schedule, or raise `IllegalScheduleError` with the rule that it breaks."""
    knobs = knobs_of(record)
    target.space(workload).check(knobs)
    return knobs


def knobs_of(record: Record) -> Schedule:
    """Return a record's knobs, legal or not. Raises `IllegalScheduleError` if it holds none."""
    version, knobs = record.schedule.get("version"), record.schedule.get("knobs")
    if version != SCHEDULE_VERSION:
        raise IllegalScheduleError(f"its version is {version!r}, not {SCHEDULE_VERSION}")
    if not isinstance(knobs, dict) or not all(map(_is_knob_value, knobs.values())):
        raise IllegalScheduleError("its knobs are not all whole numbers")
    return knobs


def cost_record(record: Record, workload: Workload, target: Target) -> Choice:
    """Return a record's schedule with its current costs. Raises `KernelError` if it is illegal."""
    schedule = legal_schedule(record, workload, target)
    if is_current(record, target):
        return Choice(schedule, record.cost_us, record.default_us)
    return Choice(
        schedule, cost_us(target.runner, workload, schedule), _default_cost(workload, target)
    )


def rank(record: Record, workload: Workload, target: Target) -> tuple[float, bool, int, str]:
    """Return a sort key. Of two records for a workload the lower is kept, whichever came first."""
    try:
        cost_us = cost_record(record, workload, target).cost_us
    except KernelError:
        cost_us = inf
    content = canonical([record.schedule, record.found_by])
    return cost_us, not is_current(record, target), -trials_of(record), content


def _choose(workload: Workload, record: Record | None, target: Target) -> Choice:
    miss = _not_tuned(target)
    if record is not None:
        try:
            choice = cost_record(record, workload, target)
            if choice.cost_us <= choice.default_us:
                return choice
            miss = "its banked schedule is slower than the default"
        except KernelError as error:
            miss = f"its banked schedule is illegal: {error}"
    default_us = _default_cost(workload, target)
    return Choice(None, default_us, default_us, miss)


def _choose_unmeasured(workload: Workload, record: Record | None, target: Target) -> Choice:
    if record is not None and record.cost_us <= record.default_us:
        with suppress(KernelError):
            schedule = legal_schedule(record, workload, target)
            return Choice(schedule, record.cost_us, record.default_us)
    space = target.space(workload)
    [estimate_us] = space.estimate(table_of([space.default()])).tolist()
    return Choice(None, estimate_us, estimate_us, _not_tuned(target))


def _not_tuned(target: Target) -> str:
    return f"it has not been tuned for {target.name} with these shapes and settings"


def _default_cost(workload: Workload, target: Target) -> float:
    return cost_us(target.runner, workload, target.space(workload).default())


def _is_knob_value(value: object) -> bool:
    """Return whether it is a whole number that is exact as a double, as spaces hold knobs."""
    return type(value) is int and abs(value) < 2**53
