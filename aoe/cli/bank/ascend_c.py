"""`aoe bank show --ascend_c`, which prints matmul schedules as Ascend C's `TCubeTiling`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from aoe.cli import common
from aoe.errors import InputError
from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.ir.workload import Workload
from aoe.kernels.npu.ascend_c import ascend_c_fields, ascend_c_remarks, matmul_tiling
from aoe.kernels.npu.cube.tiling import CubeTiling
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record
from aoe.records.maintenance import KnownChips, describe, state_of

_Kernel: TypeAlias = tuple[Target, Workload, Schedule]

_NOTE = (
    "This is for the Matmul API in a kernel of your own, and is not a bank record: in CANN's bank "
    "it would give wrong numbers. `aoe bank export --format cann` writes those."
)


def tilings_of(kernels: Iterable[tuple[Record, _Kernel | None]]) -> Iterator[dict[str, Any]]:
    """Yield the tiling of each record that is a matmul."""
    for record, kernel in kernels:
        if kernel and (tiling := matmul_tiling(*kernel)):
            yield _entry(record, tiling)


def no_tiling_error(record: Record, chips: KnownChips) -> InputError:
    fix = {
        "unknown chip": "Its chip is not known here. Add --soc_version with the chip's file.",
        "invalid": "It is invalid. Tune the model again.",
    }.get(state_of(record, chips), "Name a MatMul that runs on the cube.")
    return InputError(f"The record of {describe(record)} has no such tiling. {fix}")


def print_tilings(tilings: Sequence[dict[str, Any]], *, as_json: bool) -> None:
    if as_json:
        common.print_json({"tilings": tilings, "note": _NOTE})
        return
    for each in tilings:
        comments = [f"{each['workload']} on {each['target']}", _NOTE, *each["remarks"]]
        lines = [f"tiling.{name} = {value};" for name, value in each["fields"].items()]
        common.print_text("\n".join([*(f"// {comment}" for comment in comments), *lines, ""]))


def _entry(record: Record, tiling: CubeTiling) -> dict[str, Any]:
    about = {"key": record.key, "target": record.target, "workload": describe(record)}
    try:
        return about | {"fields": ascend_c_fields(tiling), "remarks": ascend_c_remarks(tiling)}
    except IllegalScheduleError as error:
        return about | {"fields": {}, "remarks": [f"It has no legal tiling: {error}."]}
