"""Importing records from elsewhere. Each is checked here, and kept if it is the better."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import IO, Literal, NamedTuple

from aoe.errors import InputError
from aoe.kernels.errors import KernelError
from aoe.knowledge_bank.errors import NotAnExportError, RecordError, StorageError
from aoe.knowledge_bank.exchange import line_of, read_lines
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.rows import batches
from aoe.knowledge_bank.staging import staging
from aoe.knowledge_bank.store import Bank
from aoe.records import graphs
from aoe.records.catalog import update_index
from aoe.records.maintenance import (
    KnownChips,
    agrees,
    check_key,
    check_schedule,
    costed_afresh,
    is_operator,
    workload_of,
)
from aoe.records.operators import rank

Stage = Literal["checking", "storing", "indexing"]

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
_BATCH = 200


@dataclass(frozen=True, slots=True)
class IncomingRecord:
    """A record from an export or from another bank."""

    place: str
    """Where the record came from, for messages."""
    record: Record


class Progress(NamedTuple):
    """How far an import has come. Its records are in the bank from the stage `indexing` on."""

    stage: Stage
    done: int


class Counts(NamedTuple):
    read: int
    stored: int


def records_in(file: IO[bytes], name: str) -> Iterator[IncomingRecord]:
    """Yield the records of an export, which errors call `name`."""
    try:
        for number, record in read_lines(file):
            yield IncomingRecord(f"{name}, line {number}", record)
    except NotAnExportError as error:
        fix = "Nothing was imported; give a file that `aoe bank export` wrote."
        raise InputError(f"{name} is not an export of a tune bank: {error}. {fix}") from None
    except RecordError as error:
        raise import_error(f"{name}, {error}") from None
    except OSError as error:
        fix = "Check the file, and that the temporary folder has room for it."
        raise InputError(f"Cannot read {name}: {error.strerror}. {fix}") from None


def import_records(
    bank: Bank,
    incoming: Iterable[IncomingRecord],
    chips: KnownChips,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Counts:
    """Store every record that beats the incumbent. An error stores none.

    Checking and ranking may simulate, so both are done before other processes are kept waiting.
    """
    bank.check_integrity(quickly=True)
    warnings, read = _Warnings(), 0
    with staging(bank, partial(_displaces, chips)) as staged:
        for batch in batches(incoming, _BATCH):
            staged.offer([_admit(entry, chips, warnings) for entry in batch])
            on_progress(Progress("checking", read := read + len(batch)))
        on_progress(Progress("storing", 0))
        stored = staged.commit()
    warnings.log()
    on_progress(Progress("indexing", 0))
    try:
        update_index(bank, lambda filed: on_progress(Progress("indexing", filed)))
    except StorageError as error:
        if stored:
            _log.warning("The records were imported, but are not yet indexed. %s", error)
    return Counts(read, stored)


class _Warnings:
    """Counts each kind of warning, and keeps the place of the first."""

    def __init__(self) -> None:
        self._counts, self._first = Counter[str](), dict[str, str]()

    def add(self, warning: str, place: str) -> None:
        self._counts[warning] += 1
        self._first.setdefault(warning, place)

    def log(self) -> None:
        for warning, count in self._counts.items():
            _log.warning(
                "%d of the records %s. The first: %s", count, warning, self._first[warning]
            )


def _admit(entry: IncomingRecord, chips: KnownChips, warnings: _Warnings) -> Record:
    """Return the record to store, marked as checked only if its costs were worked out here."""
    record = entry.record.model_copy(update={"checked": False})
    try:
        check_key(record)
    except KernelError as error:
        raise import_error(f"{entry.place}: {error}") from None
    if (target := chips.target_of(record)) is None:
        warnings.add(_UNKNOWN_CHIP, f"{entry.place} ({record.target})")
        return record
    try:
        check_schedule(record, target)
        # To measure it would be to run code for a stranger's workload. Its first use does that.
        if not is_operator(record) or target.runner.is_noisy:
            return record
        actual = costed_afresh(record, workload_of(record), target)
    except KernelError as error:
        warnings.add(_ILLEGAL, f"{entry.place} ({error})")
        return record
    if record.stamp != target.stamp:
        return record  # Its own stamp is what makes the next tune search again.
    if not agrees(record, actual):
        warnings.add(_WRONG_COST, entry.place)
    costs = {"cost_us": actual.cost_us, "default_us": actual.default_us}
    return record.model_copy(update={**costs, "checked": True})


def import_error(problem: str) -> InputError:
    """Return the error that stops an import."""
    return InputError(f"{problem}. Nothing was imported; remove that record, or export it again.")


def _displaces(chips: KnownChips, record: Record, incumbent: Record) -> bool:
    if record == incumbent:
        return False
    ours, theirs = ((*_rank(r, chips), line_of(r), r.checked) for r in (record, incumbent))
    return ours < theirs


def _rank(record: Record, chips: KnownChips) -> tuple[object, ...]:
    target = chips.target_of(record)
    try:
        check_key(record)
        if target is None:
            return not record.checked, record.cost_us
        if target.runner.is_noisy or record.is_from_device:
            check_schedule(record, target)
            return not record.checked, record.cost_us
        if is_operator(record):
            return rank(record, workload_of(record), target)
        graphs.check_schedule(record)
    except KernelError:
        return (inf, inf)
    return graphs.rank(record, target)
