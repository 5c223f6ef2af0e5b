"""The two digests by which the bank tells whether a record is for a chip, and is up to date.

The *structure* is part of a record's key, so a change to it orphans the record. A change to the
*stamp* only makes the record stale: its schedule is checked and costed again. So an update of aoe
may change a chip's stamp, but never its structure:

- A new field of `[cores]` or `[memory]` needs a default, and is not hashed while it has that value.
- A preset's figure may be corrected. The structure goes on hashing the released one.
"""

from __future__ import annotations

import re
from typing import Any

from aoe.kernels.ir.workload import digest
from aoe.kernels.npu.chip import Chip, load_chip
from aoe.kernels.npu.costs import MODEL_VERSION

_LONGEST_BASE_NAME = 54

_RELEASED_FIELDS = {
    "cores": ("count", "vector_cores_each", "fixpipe"),
    "memory": ("l0a_kib", "l0b_kib", "l0c_kib", "l1_kib", "ub_kib", "l2_mib"),
}
RELEASED_PRESETS = {
    "Ascend310": ((2, 0, False), (64.0, 64.0, 256.0, 1024.0, 248.0, 8.0)),
    "Ascend310B1": ((1, 0, True), (64.0, 64.0, 128.0, 1024.0, 248.0, 4.0)),
    "Ascend310P3": ((8, 0, False), (64.0, 64.0, 256.0, 1024.0, 256.0, 16.0)),
    "Ascend910A": ((32, 0, False), (64.0, 64.0, 256.0, 1024.0, 256.0, 32.0)),
    "Ascend910B1": ((24, 2, True), (64.0, 64.0, 128.0, 512.0, 192.0, 192.0)),
    "Ascend910B2": ((24, 2, True), (64.0, 64.0, 128.0, 512.0, 192.0, 192.0)),
    "Ascend910B3": ((20, 2, True), (64.0, 64.0, 128.0, 512.0, 192.0, 192.0)),
    "Ascend910B4": ((20, 2, True), (64.0, 64.0, 128.0, 512.0, 192.0, 96.0)),
}
"""Each preset's `_RELEASED_FIELDS` at its first release. Add a row for a new one; never edit one.

Capacities are floats, as in a `Chip`, since 64 and 64.0 have different digests.
"""


def structure_of(chip: Chip) -> str:
    """Return a digest of the chip's cores and memories, without any corrections to its preset."""
    return digest(_uncorrected_figures(chip))


def stamp_of(chip: Chip) -> str:
    """Return a digest of the cost model, the rates, the overheads and any corrected figures."""
    parts = [MODEL_VERSION, chip.speeds]
    if chip.structural_figures != _uncorrected_figures(chip):
        parts.append(chip.structural_figures)
    return digest(parts)


def name_with_cores(name: str, count: int) -> str:
    """Return the name of a chip that uses only `count` of its cores."""
    return f"{name[:_LONGEST_BASE_NAME]}-{count}core"


def _uncorrected_figures(chip: Chip) -> dict[str, dict[str, Any]]:
    """Return the structural figures, with the released value for each that is still the preset's.

    A figure that differs from the preset's was set by the user or by `ncore`, and stays.
    """
    figures, preset_name = chip.structural_figures, re.sub(r"(-\d+core)+$", "", chip.name)
    if preset_name not in RELEASED_PRESETS:
        return figures
    preset = load_chip(preset_name)
    rows = zip(_RELEASED_FIELDS.items(), RELEASED_PRESETS[preset_name], strict=True)
    for (section, fields), values in rows:
        own, current = dict(getattr(chip, section)), dict(getattr(preset, section))
        released = dict(zip(fields, values, strict=True))
        changed = {field for field in own if own[field] != current[field]}
        figures[section] = {field: v for field, v in released.items() if field not in changed} | {
            field: v for field, v in figures[section].items() if field in changed
        }
    return figures
