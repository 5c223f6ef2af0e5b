"""The account of an export for CANN: what it wrote, what it left out, and how far to trust it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

from aoe.kernels.npu.cann.shapes import describe
from aoe.records.cann.exporting import Export
from aoe.support.figures import rounded

_CAVEAT = (
    "No file that aoe wrote has been loaded by CANN, and a simulated gain may be a loss on the "
    "chip. CANN may ignore a record: it reads this bank only where it chooses MatMulV3. "
    "To confirm a hit, set TUNE_BANK_PATH to the folder and "
    "ASCEND_GLOBAL_LOG_LEVEL=1, and look for MatMulV3's message that its tiling came from the "
    "repo. Then compare the outputs and the time with those of a run without the file. "
    "examples/torch_npu_runner.py does that for `aoe tune --runner`, but has not met a device."
)
_WIDTH = 100


def account_as_json(
    exports: Sequence[Export], skipped: Mapping[str, str], folder: Path
) -> dict[str, Any]:
    files = [
        {
            "target": export.target.name,
            "path": str(export.path_under(folder)),
            "kept": export.kept,
            "written": [
                {"id": number, "matmul": describe(pick.shape), "timing": pick.timing}
                | {"us": pick.us, "untuned_us": pick.untuned_us, "remark": pick.remark}
                for number, pick in export.picks.items()
            ],
            "left_out": [{"matmul": name, "reason": why} for name, why in export.left_out.items()],
        }
        for export in exports
    ]
    left_out = [{"target": name, "reason": why} for name, why in skipped.items()]
    return {"files": files, "left_out": left_out, "caveat": _CAVEAT}


def account_as_text(exports: Sequence[Export], skipped: Mapping[str, str], folder: Path) -> str:
    lines = [line for export in exports for line in _lines_on(export, folder)]
    lines += [f"Left out records of {name}: {why}." for name, why in skipped.items()]
    nothing = "The bank has no matmul. Tune a model first, with --soc_version Ascend910B3, say."
    return "\n".join([*(lines or [nothing]), "", fill(_CAVEAT, _WIDTH)])


def _lines_on(export: Export, folder: Path) -> Iterator[str]:
    for pick in export.picks.values():
        times = f"{rounded(pick.us)} us against CANN's {rounded(pick.untuned_us)}"
        yield f"Wrote {describe(pick.shape)}: {times} ({pick.timing}). {pick.remark}".rstrip()
    yield from (f"Left out {name}: {why}." for name, why in export.left_out.items())
    if count := len(export.picks):
        yield f"{count} record(s) added, {export.kept} kept, in {export.path_under(folder)}"
    elif export.left_out:
        yield f"Nothing was written for {export.target.name}."
