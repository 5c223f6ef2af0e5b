"""Choosing a record for CANN for each matmul in our bank, and adding them to CANN's file."""

from __future__ import annotations

import io
import logging
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from aoe.errors import InputError
from aoe.kernels.errors import ChipError, KernelError
from aoe.kernels.margins import is_within_error
from aoe.kernels.npu.cann import bridge
from aoe.kernels.npu.cann.bank_file import Line, line_of, location, read_lines
from aoe.kernels.npu.cann.key import Key, has_aligned_depth
from aoe.kernels.npu.cann.knowledge import Knowledge, MatmulShape, Template
from aoe.kernels.npu.cann.safety import fits_in_memory, is_atlas_a2, judge
from aoe.kernels.npu.cann.shapes import describe, is_matmul, shape_of
from aoe.kernels.npu.cube.standard import SHALLOW
from aoe.kernels.npu.evidence import matmul_gain_error
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.runner import TimeSource
from aoe.knowledge_bank.record import Record
from aoe.records import device, maintenance
from aoe.records.cann.checking import examine, lines_in, repeats_among
from aoe.support.figures import gain_remark
from aoe.support.files import write_file

_SIMULATED = 8

_log = logging.getLogger("aoe")


@dataclass(frozen=True, slots=True)
class Pick:
    """A tiling to export, with its time and that of CANN's own choice."""

    shape: MatmulShape
    tiling: Knowledge
    us: float
    untuned_us: float
    timing: TimeSource

    @property
    def gain(self) -> float:
        return self.untuned_us / self.us

    @property
    def remark(self) -> str:
        """Why CANN may well ignore the record, if we know a reason."""
        if self.timing == "measured" or self.shape.k >= SHALLOW:
            return ""
        return f"With K under {SHALLOW:,}, CANN mostly runs MatMulV2, and ignores the record."

    @property
    def line(self) -> bytes:
        return line_of(Key.of(self.shape), self.tiling).encode()


@dataclass
class Export:
    """One chip's records for CANN."""

    target: NpuTarget
    picks: dict[int, Pick] = field(default_factory=dict)
    """By id."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each matmul that has no record."""
    kept: int = 0
    """The number of records that the file already had."""

    def path_under(self, folder: Path) -> Path:
        return folder / location(self.target.chip)

    def text(self, after: Sequence[Line] = ()) -> bytes:
        """Return the file's content, with the picks after some lines that it already has."""
        lines = [line.text for line in after] + [self.picks[i].line for i in sorted(self.picks)]
        return b"".join(line + b"\n" for line in lines)


class _LeftOutError(Exception):
    """A matmul gets no record. The message says why."""


def exports_of(
    records: Iterable[Record], chips: maintenance.KnownChips, min_gain: float | None = None
) -> tuple[list[Export], dict[str, str]]:
    """Return each chip's export, and the reason for each chip that has none."""
    by_chip: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        own = by_chip.setdefault((record.target, record.structure), [])
        if not own or _may_be_a_matmul(record):  # Any record tells its chip.
            own.append(record)
    exports, skipped = [], {}
    for (name, _), own in by_chip.items():
        if (target := chips.target_of(own[0])) is None:
            skipped[name] = "that chip is not known here; add --soc_version with its file"
            continue
        try:
            exports.append(_export_of(own, device.cann_target(target), min_gain))
        except ChipError as error:
            skipped[name] = str(error)
    return exports, skipped


def _may_be_a_matmul(record: Record) -> bool:
    try:
        if record.kind == "operator":
            return is_matmul(maintenance.workload_of(record))
    except KernelError:
        return True  # The account says why it is left out.
    return record.is_from_device


def _export_of(records: Sequence[Record], target: NpuTarget, min_gain: float | None) -> Export:
    export = Export(target)
    # Matmuls may share a key. The first decides its record, and measurements come first.
    matmuls: dict[int, tuple[MatmulShape, Record]] = {}
    for record in sorted(records, key=lambda r: (r.kind != "device", r.cost_us / r.default_us)):
        try:
            if shape := _shape_in(record, target):
                matmuls.setdefault(Key.of(shape).id, (shape, record))
        except (KernelError, ValueError) as error:
            export.left_out[maintenance.describe(record)] = str(error)
    for number, (shape, record) in sorted(matmuls.items()):
        try:
            export.picks[number] = _pick(shape, record, target, min_gain)
        except (KernelError, _LeftOutError) as error:
            export.left_out[describe(shape)] = str(error)
    return export


def _shape_in(record: Record, target: NpuTarget) -> MatmulShape | None:
    if record.is_from_device:
        return device.shape_in(record)
    if record.kind != "operator" or not is_matmul(workload := maintenance.workload_of(record)):
        return None
    if not fits_in_memory(target.chip, shape := shape_of(workload, target.chip)):
        raise ValueError("its matrices do not fit in the chip's memory")
    return shape


def _pick(shape: MatmulShape, record: Record, target: NpuTarget, min_gain: float | None) -> Pick:
    if not has_aligned_depth(shape):
        raise _LeftOutError("K is not aligned, so a record could spoil the sums of other depths")
    if record.is_from_device:
        if (tiling := device.tiling_in(record, target)) is None:
            raise _LeftOutError("on the device, no correct candidate beat CANN's own tiling")
        pick = Pick(shape, tiling, record.cost_us, record.default_us, "measured")
    else:
        pick = _best_safe(shape, target)
    gain, least = f"its {pick.timing} gain of {pick.gain:.2f}x", min_gain or 1
    if pick.gain < least:
        slower = f"CANN's own tiling is faster than any safe one ({pick.timing})"
        raise _LeftOutError(slower if pick.gain < 1 else f"{gain} is under {least:g}")
    if not min_gain and pick.timing == "simulated":
        error = matmul_gain_error(target.chip, bridge.workload_of(shape, target.chip))
        if is_within_error(pick.gain, error):
            raise _LeftOutError(f"{gain} is {gain_remark(pick.gain, error)}")
        # In every published trial of this kind, the plain tiling took over three times as long.
        if bridge.standard_knowledge(target.chip, shape).template is not Template.PLAIN:
            raise _LeftOutError(
                f"CANN cuts K here, which no plain tiling has beaten on a real chip, so {gain} "
                "is in doubt; measure it with --runner, or take it with --min_gain"
            )
    if schedule := bridge.schedule_of(target, shape, pick.tiling):
        target.runner.check(bridge.workload_of(shape, target.chip), schedule)
    elif pick.timing != "measured":
        raise _LeftOutError("the simulator cannot execute its tiling against numpy")
    return pick


def _best_safe(shape: MatmulShape, target: NpuTarget) -> Pick:
    chip = target.chip
    if not is_atlas_a2(chip):
        raise _LeftOutError(f"the safe tilings of {chip.name} are not known; measure with --runner")
    standard = bridge.standard_knowledge(chip, shape)
    if (untuned_us := bridge.time_us(target, shape, standard)) is None:
        raise _LeftOutError("the simulator cannot time CANN's own tiling")
    picks = [
        Pick(shape, tiling, us, untuned_us, "simulated")
        for tiling in dict.fromkeys([standard, *bridge.safe_candidates(target, shape, _SIMULATED)])
        if judge(chip, shape, tiling).verdict == "ok"
        and (us := bridge.time_us(target, shape, tiling))
    ]
    if not picks:
        raise _LeftOutError("it has no safe tiling")
    return min(picks, key=lambda pick: pick.us)


def lines_to_keep(path: Path, target: NpuTarget) -> list[Line]:
    """Return the records of the file that an export adds to. Raises `InputError` if it is bad."""
    try:
        with path.open("rb") as file:
            lines = lines_in(file, str(path))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name another folder.") from None
    for line in lines:
        if line.flaw and line.is_malformed:
            raise _cannot_add(f"{path}, line {line.number}: {line.flaw.reason}")
    repeats = repeats_among(lines)
    for first, again in repeats:
        if (first.key, first.tiling) != (again.key, again.tiling) or first.tiling is None:
            raise _cannot_add(f"{path}, line {again.number}: it has the key of line {first.number}")
    if unsafe := sum(examine(line, target.chip).verdict == "unsafe" for line in lines):
        _log.warning("%s already has %d unsafe record(s). See `aoe bank check`.", path, unsafe)
    copies = {again.number for _, again in repeats}
    return [line for line in lines if line.number not in copies]


def _cannot_add(problem: str) -> InputError:
    return InputError(f"{problem}. Nothing was written; mend or remove that line.")


def add_to_file(export: Export, path: Path, kept: Sequence[Line]) -> list[Line]:
    """Write the picks after the file's records, and return all its lines.

    A pick whose key the file has is left out.
    """
    export.kept = len(kept)
    for line in kept:
        if line.key and (pick := export.picks.pop(line.key.id, None)):
            export.left_out[describe(pick.shape)] = (
                f"line {line.number} of the file is already this record"
                if line.tiling == pick.tiling
                else f"line {line.number} of the file has its key; remove that line to replace it"
            )
    if export.picks:
        write_file(path, text := export.text(kept))
        kept = list(read_lines(io.BytesIO(text)))
    # CANN opens the file for writing too. If it cannot, it skips its built-in bank as well.
    with suppress(OSError):  # There is no file, or it is someone else's and we left it alone.
        if not (mode := path.stat().st_mode) & stat.S_IWUSR:
            path.chmod(stat.S_IMODE(mode) | stat.S_IWUSR)
    return list(kept)
