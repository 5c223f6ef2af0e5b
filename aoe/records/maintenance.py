"""Importing records from elsewhere, and finding the faulty ones in a bank."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from math import inf, isclose
from typing import Literal

from aoe.errors import InputError
from aoe.kernels.errors import ChipError, KernelError, ShapeError, ToolError
from aoe.kernels.ir.workload import Workload
from aoe.kernels.registry import kind_of, target_names
from aoe.kernels.runner import TimeSource
from aoe.kernels.target import Target
from aoe.knowledge_bank.exchange import line_of
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.store import Bank
from aoe.options.targets import find_target
from aoe.records import device, graphs
from aoe.records.operators import Choice, cost_record, is_current, legal_schedule, rank

State = Literal["current", "stale", "invalid", "unknown chip"]

_log = logging.getLogger("aoe")

_ILLEGAL = (
    "have an illegal schedule. None replaces a valid record or is ever applied;"
    " a tune replaces them, and `aoe bank prune` removes them"
)
_WRONG_COST = "claimed a wrong cost, which was corrected"
_UNKNOWN_CHIP = (
    "are for a chip that is not known here, so they replace no checked record."
    " To check them, add --soc_version with the chip's file"
)


class KnownChips:
    """The presets and the user's own chips, with any `ncore`. Their records can be checked."""

    def __init__(self, own: Iterable[Target] = ()) -> None:
        self._targets = {(target.name, target.structure): target for target in own}
        self._unlisted = self._every_target(list(self._targets.values()))

    def target_of(self, record: Record) -> Target | None:
        """Return the target that the record was made for, if it is known here."""
        wanted = record.target, record.structure
        while wanted not in self._targets and (target := next(self._unlisted, None)):
            self._targets.setdefault((target.name, target.structure), target)
        return self._targets.get(wanted)

    @staticmethod
    def _every_target(whole: list[Target]) -> Iterator[Target]:
        """Yield them lazily, since most banks hold records of only one preset."""
        for name in target_names():
            with suppress(ChipError, ToolError):  # This machine has no compiler, say.
                whole.append(find_target(name))
                yield whole[-1]
        for target in whole:
            with suppress(ChipError):  # That is more cores than it has.
                yield from map(target.with_cores, count(1))

    def is_calibrated(self, record: Record) -> bool:
        """Return whether its costs are measured, or are those of a calibrated chip as it is now."""
        if device.is_measurement(record) or kind_of(record.target).timing == "measured":
            return timing_of(record) == "measured"
        target = self.target_of(record)
        return target is not None and target.calibrated and record.stamp == target.stamp


def timing_of(record: Record) -> TimeSource:
    """Return where a record's costs came from. Those of formats and cuts are estimates."""
    if device.is_measurement(record) or graphs.is_measured(record):
        return "measured"
    return kind_of(record.target).timing if _is_operator(record) else "simulated"


def workload_of(record: Record) -> Workload:
    """Return a record's workload. Raises `ShapeError` unless it is the one that its key names."""
    workload = Workload.from_json(record.workload, may_be_open=kind_of(record.target).has_libraries)
    if workload.key != record.key:
        raise ShapeError("its key is not that of its workload")
    return workload


def describe(record: Record) -> str:
    """Return a few words on what a record is for."""
    try:
        if device.is_measurement(record):
            return device.describe(record)
        return workload_of(record).describe() if _is_operator(record) else graphs.describe(record)
    except KernelError:
        return "unreadable"


def _is_operator(record: Record) -> bool:
    """Return whether it can be costed alone. The others need a model, or a device."""
    return record.kind == "operator"


def _check_key(record: Record) -> None:
    checks = {"operator": workload_of, "device": device.shape_in}
    checks.get(record.kind, graphs.check_key)(record)


def _check_schedule(record: Record, target: Target) -> None:
    if _is_operator(record):
        legal_schedule(record, workload_of(record), target)
    elif device.is_measurement(record):
        device.tiling_in(record, target)
    else:
        graphs.check_schedule(record)


def state_of(record: Record, chips: KnownChips) -> State:
    """Return a record's state, as far as it can be told without simulating anything."""
    try:
        _check_key(record)
        if (target := chips.target_of(record)) is None:
            return "unknown chip"
        _check_schedule(record, target)
    except KernelError:
        return "invalid"
    is_fresh = record.stamp == target.stamp or device.is_measurement(record)
    return "current" if is_fresh else "stale"


def fault_of(record: Record, chips: KnownChips) -> str | None:
    """Return what is wrong with a record, if anything.

    It checks the key and, on a known chip, the schedule's legality, costs and results.
    """
    try:
        _check_key(record)
        if (target := chips.target_of(record)) is None:
            return None
        _check_schedule(record, target)
        if not _is_operator(record):
            return None
        workload = workload_of(record)
        is_repeatable = is_current(record, target) and not target.runner.is_noisy
        if is_repeatable and not _agrees(
            record, actual := _costed_afresh(record, workload, target)
        ):
            return (
                f"it claims {record.cost_us:.6g} us against a default of {record.default_us:.6g},"
                f" but the {target.timing} times are {actual.cost_us:.6g}"
                f" and {actual.default_us:.6g}"
            )
        target.runner.check(workload, legal_schedule(record, workload, target))
    except KernelError as error:
        return str(error)
    return None


@dataclass(frozen=True, slots=True)
class IncomingRecord:
    """A record from an export or from another bank."""

    place: str
    """Where the record came from, for messages."""
    record: Record


def import_records(bank: Bank, incoming: Sequence[IncomingRecord], chips: KnownChips) -> int:
    """Store every record that beats the incumbent, and return how many. An error stores none."""
    warnings: dict[str, list[str]] = {}
    records = [_admit(entry, chips, warnings) for entry in incoming]
    identities = {record.identity for record in records}
    incumbents = [record for record in bank.records() if record.identity in identities]
    ranking = _Ranking(chips)
    # Ranking may simulate, so it is done before the transaction keeps other processes waiting.
    for record in (*records, *incumbents):
        ranking.rank(record)
    bank.check_integrity()
    stored = bank.offer(records, ranking.displaces) if records else []
    for warning, places in warnings.items():
        _log.warning("%d of the records %s. The first: %s", len(places), warning, places[0])
    return len({record.identity for record in stored})


def _admit(entry: IncomingRecord, chips: KnownChips, warnings: dict[str, list[str]]) -> Record:
    """Return the record to store, marked as checked only if its costs were worked out here."""
    record = entry.record.model_copy(update={"checked": False})
    try:
        _check_key(record)
    except KernelError as error:
        raise import_error(f"{entry.place}: {error}") from None
    if (target := chips.target_of(record)) is None:
        warnings.setdefault(_UNKNOWN_CHIP, []).append(f"{entry.place} ({record.target})")
        return record
    try:
        _check_schedule(record, target)
        # To measure it would be to run code for a stranger's workload. Its first use does that.
        if not _is_operator(record) or target.runner.is_noisy:
            return record
        actual = _costed_afresh(record, workload_of(record), target)
    except KernelError as error:
        warnings.setdefault(_ILLEGAL, []).append(f"{entry.place} ({error})")
        return record
    if record.stamp != target.stamp:
        return record  # Its own stamp is what makes the next tune search again.
    if not _agrees(record, actual):
        warnings.setdefault(_WRONG_COST, []).append(entry.place)
    costs = {"cost_us": actual.cost_us, "default_us": actual.default_us}
    return record.model_copy(update={**costs, "checked": True})


def import_error(problem: str) -> InputError:
    """Return the error that stops an import."""
    return InputError(f"{problem}. Nothing was imported; remove that record, or export it again.")


class _Ranking:
    """Ranks the records that compete in an import, costing each only once."""

    def __init__(self, chips: KnownChips) -> None:
        self._chips = chips
        self._ranks: dict[tuple[str, bool], tuple[object, ...]] = {}

    def displaces(self, record: Record, incumbent: Record) -> bool:
        return self.rank(record) < self.rank(incumbent)

    def rank(self, record: Record) -> tuple[object, ...]:
        content = line_of(record), record.checked
        if content not in self._ranks:
            self._ranks[content] = (*self._rank_by_cost(record), content)
        return self._ranks[content]

    def _rank_by_cost(self, record: Record) -> tuple[object, ...]:
        target = self._chips.target_of(record)
        try:
            _check_key(record)
            if target is None:
                return not record.checked, record.cost_us
            if target.runner.is_noisy or device.is_measurement(record):
                _check_schedule(record, target)
                return not record.checked, record.cost_us
            if _is_operator(record):
                return rank(record, workload_of(record), target)
            graphs.check_schedule(record)
        except KernelError:
            return (inf, inf)
        return graphs.rank(record, target)


def _costed_afresh(record: Record, workload: Workload, target: Target) -> Choice:
    return cost_record(record.model_copy(update={"checked": False}), workload, target)


def _agrees(record: Record, actual: Choice) -> bool:
    return isclose(record.cost_us, actual.cost_us) and isclose(record.default_us, actual.default_us)
