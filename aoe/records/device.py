"""Device records: what a real chip measured for a matmul under CANN.

They are a kind of their own, so no simulated result competes with one, and no simulated total
includes one. A record with no tiling says that no candidate beat CANN's own choice.
"""

from __future__ import annotations

import re
from dataclasses import asdict

from pydantic import TypeAdapter, ValidationError

from aoe.kernels.errors import ChipError, IllegalScheduleError, ShapeError
from aoe.kernels.ir.workload import digest
from aoe.kernels.npu.cann import shapes
from aoe.kernels.npu.cann.bank_file import tiling_from
from aoe.kernels.npu.cann.knowledge import Knowledge, MatmulShape
from aoe.kernels.npu.cann.safety import judge
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record, canonical
from aoe.knowledge_bank.store import Bank

_VERSION = 1
_STAMP = "measured"
_SHAPE = TypeAdapter(MatmulShape)
_CANN_NAME = re.compile(r"Ascend\w+(-\d)?")


def cann_target(target: Target) -> NpuTarget:
    """Return the target as a chip that CANN has a bank for, or raise `ChipError`."""
    if not isinstance(target, NpuTarget) or not _CANN_NAME.fullmatch(target.name):
        raise ChipError(f"{target.name} is not CANN's name for a whole Ascend chip")
    return target


def key_of(shape: MatmulShape) -> str:
    return digest(asdict(shape))


def find(bank: Bank, target: Target, shape: MatmulShape) -> Record | None:
    return bank.find("device", target.name, target.structure, [key_of(shape)]).get(key_of(shape))


def record_of(
    target: Target,
    shape: MatmulShape,
    tiling: Knowledge | None,
    us: float,
    untuned_us: float,
    timed: int,
) -> Record:
    """Return the record of a contest in which `timed` candidates gave a time."""
    return Record(
        kind="device",
        target=target.name,
        structure=target.structure,
        key=key_of(shape),
        workload=asdict(shape),
        schedule={"version": _VERSION, "knowledge": tiling and asdict(tiling), "timed": timed},
        stamp=_STAMP,
        cost_us=us,
        default_us=untuned_us,
        found_by=f"{timed} candidate(s) timed on a device",
        checked=True,
    )


def is_conclusive(record: Record) -> bool:
    """Return whether any candidate gave a time. If none did, the next tune tries again."""
    return bool(record.schedule.get("timed"))


def shape_in(record: Record) -> MatmulShape:
    """Return a record's matmul. Raises `ShapeError` unless it is the one that its key names."""
    try:
        shape = _SHAPE.validate_json(canonical(record.workload), strict=True)
    except ValidationError:
        raise ShapeError("it names no matmul") from None
    if not all(0 < size < 2**31 for size in (shape.m, shape.n, shape.k)):
        raise ShapeError("a size of its matmul is out of range")
    if key_of(shape) != record.key:
        raise ShapeError("its key is not that of its workload")
    return shape


def tiling_in(record: Record, target: Target) -> Knowledge | None:
    """Return a record's winner, if it has one. Raises `IllegalScheduleError` if it is unsafe."""
    if record.schedule.get("version") != _VERSION or "knowledge" not in record.schedule:
        raise IllegalScheduleError("it holds no measurement that this version can read")
    try:
        chip, fields = cann_target(target).chip, record.schedule["knowledge"]
        tiling = None if fields is None else tiling_from(fields)
    except (ChipError, ValueError) as error:
        raise IllegalScheduleError(str(error)) from None
    if tiling and (judgement := judge(chip, shape_in(record), tiling)).verdict == "unsafe":
        raise IllegalScheduleError(judgement.reason)
    return tiling


def describe(record: Record) -> str:
    return shapes.describe(shape_in(record))
