"""Importing one of CANN's files: each tiling becomes our schedule for the same matmul."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from io import BufferedReader
from typing import IO

from aoe.errors import option_error
from aoe.kernels.errors import ChipError, KernelError
from aoe.kernels.npu.cann import bridge
from aoe.kernels.npu.cann.bank_file import chip_in_name
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.registry import is_preset
from aoe.kernels.runner import cost_us
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.store import Bank
from aoe.options.targets import find_target
from aoe.records.cann.checking import Finding, examine, lines_in, warn_of_the_whole
from aoe.records.device import cann_target
from aoe.records.importing import IncomingRecord, Progress, import_error, import_records
from aoe.records.maintenance import KnownChips
from aoe.records.operators import Choice, record_of

_METHOD = "CANN's bank"
_STAMP = "imported from CANN"
"""No target has this stamp, so a tune still searches, and starts from the imported schedule."""


@dataclass(frozen=True, slots=True)
class Imported:
    read: int
    stored: int
    left_out: list[Finding]


def is_from_cann(file: BufferedReader, file_name: str) -> bool:
    """Return whether a file is one of CANN's, and not an export of ours. Nothing is consumed."""
    start = file.peek().replace(b"\0", b"")
    return b'"info_dict"' in start or (bool(chip_in_name(file_name)) and b'"format"' not in start)


def chip_for(file_name: str, given: Iterable[Target]) -> NpuTarget:
    """Return the chip that a file is for: the one given, or else the preset in the file's name."""
    targets, named = list(given), chip_in_name(file_name)
    if not targets and named and is_preset(named):
        targets = [find_target(named)]
    if len(targets) != 1:
        message = "CANN's records do not say which chip they are for. Give one soc_version."
        raise option_error("soc_version", message)
    try:
        return cann_target(targets[0])
    except ChipError as error:
        raise option_error("soc_version", f"{error}. Name one, such as Ascend910B3.") from None


def import_file(
    bank: Bank,
    file: IO[bytes],
    name: str,
    target: NpuTarget,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Imported:
    """Store the records that the simulator can run. A malformed line stores none."""
    lines = lines_in(file, name)
    for line in lines:
        if line.flaw and line.is_malformed:
            raise import_error(f"{name}, line {line.number}: {line.flaw.reason}")
    warn_of_the_whole(lines, name)
    incoming, left_out = [], []
    for finding in (examine(line, target.chip) for line in lines):
        if record := _record_of(finding, target):
            incoming.append(IncomingRecord(f"{name}, line {finding.line}", record))
        elif finding.tiling:
            left_out.append(Finding(finding.line, finding.verdict, "the simulator cannot run it"))
        else:
            left_out.append(finding)
    counts = import_records(bank, incoming, KnownChips([target]), on_progress)
    return Imported(len(lines), counts.stored, left_out)


def _record_of(finding: Finding, target: NpuTarget) -> Record | None:
    if finding.shape is None or finding.tiling is None:
        return None
    if (schedule := bridge.schedule_of(target, finding.shape, finding.tiling)) is None:
        return None
    workload = bridge.workload_of(finding.shape, target.chip)
    try:
        default = target.space(workload).default()
        costs = [cost_us(target.runner, workload, each) for each in (schedule, default)]
    except KernelError:
        return None
    record = record_of(workload, target, Choice(dict(schedule), costs[0], costs[1]), _METHOD)
    return record.model_copy(update={"stamp": _STAMP})
