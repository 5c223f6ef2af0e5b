"""`aoe bank show --ascend_c`, which prints matmul schedules as Ascend C's `TCubeTiling`."""

from __future__ import annotations

from collections.abc import Sequence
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


def print_tilings(
    kernels: Sequence[tuple[Record, _Kernel | None]], chips: KnownChips, *, as_json: bool
) -> None:
    """Print the tiling of each record that is a matmul, or raise `InputError` if none is."""
    shown: list[dict[str, Any]] = [
        _entry(record, tiling)
        for record, kernel in kernels
        if kernel and (tiling := matmul_tiling(*kernel))
    ]
    if not shown:
        first, _ = kernels[0]
        fix = {
            "unknown chip": "Its chip is not known here. Add --soc_version with the chip's file.",
            "invalid": "It is invalid. Tune the model again.",
        }.get(state_of(first, chips), "Name a MatMul that runs on the cube.")
        raise InputError(f"The record of {describe(first)} has no such tiling. {fix}")
    if as_json:
        common.print_json({"tilings": shown, "note": _NOTE})
        return
    for each in shown:
        comments = [f"{each['workload']} on {each['target']}", _NOTE, *each["remarks"]]
        lines = [f"tiling.{name} = {value};" for name, value in each["fields"].items()]
        common.print_text("\n".join([*(f"// {comment}" for comment in comments), *lines, ""]))


def _entry(record: Record, tiling: CubeTiling) -> dict[str, Any]:
    about = {"key": record.key, "target": record.target, "workload": describe(record)}
    try:
        return about | {"fields": ascend_c_fields(tiling), "remarks": ascend_c_remarks(tiling)}
    except IllegalScheduleError as error:
        return about | {"fields": {}, "remarks": [f"It has no legal tiling: {error}."]}
