"""Telling what a record is for, and whether it is sound."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from math import isclose
from typing import Literal

from aoe.kernels.errors import ChipError, KernelError, ShapeError, ToolError
from aoe.kernels.ir.workload import Workload
from aoe.kernels.registry import kind_of, target_names
from aoe.kernels.runner import TimeSource
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record
from aoe.options.targets import find_target
from aoe.records import graphs
from aoe.records.operators import Choice, cost_record, is_current, legal_schedule

State = Literal["current", "stale", "invalid", "unknown chip"]


class KnownChips:
    """The presets and the user's own chips, with any `ncore`. Their records can be checked."""

    def __init__(self, own: Iterable[Target] = ()) -> None:
        self._targets = {(target.name, target.structure): target for target in own}
        self._unlisted = self._every_target(list(self._targets.values()))
        self._lock = threading.Lock()  # The service's threads share one.

    def target_of(self, record: Record) -> Target | None:
        """Return the target that the record was made for, if it is known here."""
        wanted = record.target, record.structure
        with self._lock:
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
        if record.is_from_device or kind_of(record.target).timing == "measured":
            return timing_of(record) == "measured"
        target = self.target_of(record)
        return target is not None and target.calibrated and record.stamp == target.stamp


def timing_of(record: Record) -> TimeSource:
    """Return where a record's costs came from. Those of formats and cuts are estimates."""
    if record.is_from_device or graphs.is_measured(record):
        return "measured"
    return kind_of(record.target).timing if is_operator(record) else "simulated"


def workload_of(record: Record) -> Workload:
    """Return a record's workload. Raises `ShapeError` unless it is the one that its key names."""
    workload = Workload.from_json(record.workload, may_be_open=kind_of(record.target).has_libraries)
    if workload.key != record.key:
        raise ShapeError("its key is not that of its workload")
    return workload


def describe(record: Record) -> str:
    """Return a few words on what a record is for."""
    try:
        if record.is_from_device:
            from aoe.records import device  # It brings CANN's rules, which few tunes need.

            return device.describe(record)
        return workload_of(record).describe() if is_operator(record) else graphs.describe(record)
    except KernelError:
        return "unreadable"


def is_operator(record: Record) -> bool:
    """Return whether it can be costed alone. The others need a model, or a device."""
    return record.kind == "operator"


def check_key(record: Record) -> None:
    from aoe.records import device

    checks = {"operator": workload_of, "device": device.shape_in}
    checks.get(record.kind, graphs.check_key)(record)


def check_schedule(record: Record, target: Target) -> None:
    if is_operator(record):
        legal_schedule(record, workload_of(record), target)
    elif record.is_from_device:
        from aoe.records import device

        device.tiling_in(record, target)
    else:
        graphs.check_schedule(record)


def state_of(record: Record, chips: KnownChips) -> State:
    """Return a record's state, as far as it can be told without simulating anything."""
    try:
        check_key(record)
        if (target := chips.target_of(record)) is None:
            return "unknown chip"
        check_schedule(record, target)
    except KernelError:
        return "invalid"
    is_fresh = record.stamp == target.stamp or record.is_from_device
    return "current" if is_fresh else "stale"


def fault_of(record: Record, chips: KnownChips) -> str | None:
    """Return what is wrong with a record, if anything.

    It checks the key and, on a known chip, the schedule's legality, costs and results.
    """
    try:
        check_key(record)
        if (target := chips.target_of(record)) is None:
            return None
        check_schedule(record, target)
        if not is_operator(record):
            return None
        workload = workload_of(record)
        is_repeatable = is_current(record, target) and not target.runner.is_noisy
        if is_repeatable and not agrees(record, actual := costed_afresh(record, workload, target)):
            return (
                f"it claims {record.cost_us:.6g} us against a default of {record.default_us:.6g},"
                f" but the {target.timing} times are {actual.cost_us:.6g}"
                f" and {actual.default_us:.6g}"
            )
        target.runner.check(workload, legal_schedule(record, workload, target))
    except KernelError as error:
        return str(error)
    return None


def costed_afresh(record: Record, workload: Workload, target: Target) -> Choice:
    return cost_record(record.model_copy(update={"checked": False}), workload, target)


def agrees(record: Record, actual: Choice) -> bool:
    return isclose(record.cost_us, actual.cost_us) and isclose(record.default_us, actual.default_us)
