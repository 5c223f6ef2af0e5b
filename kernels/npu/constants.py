"""The figures of a chip that no data sheet gives, and which measurements may therefore fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from aoe.kernels.ir.counting import Quantity
from aoe.kernels.npu.chip import Chip


class Constant(NamedTuple):
    """A figure that may be fitted: its section in a chip file, its range and its meaning."""

    section: str
    low: float
    high: float
    meaning: str


CONSTANTS = {
    "inference_us": Constant("overheads", 10, 300, "the host starts an inference and waits for it"),
    "launch_us": Constant("overheads", 0.5, 10, "from one kernel's end to the next one's start"),
    "load_cycles": Constant("overheads", 40, 500, "a load's wait for its first byte"),
    "mmad_cycles": Constant("overheads", 2, 62, "the start of a cube instruction"),
    "queueing": Constant("overheads", 0.02, 0.5, "the loss when cores and DRAM are equally busy"),
    "dram_efficiency": Constant("rates", 0.5, 0.95, "the part of DRAM's rating that is reached"),
    "l1_to_l0a": Constant("rates", 128, 512, "bytes a cycle into the cube, im2col included"),
    "vector": Constant("rates", 64, 256, "bytes a cycle, after bank conflicts and idle lanes"),
}


def constants_of(chip: Chip) -> dict[str, float]:
    """Return the chip's constants that a fit may change.

    A figure outside its range is a choice of the chip's designer, which no fit may undo.
    """
    values = {name: getattr(getattr(chip, c.section), name) for name, c in CONSTANTS.items()}
    return {n: v for n, v in values.items() if CONSTANTS[n].low <= v <= CONSTANTS[n].high}


def with_constants(chip: Chip, values: Mapping[str, Quantity]) -> Chip:
    """Return the chip with other values for some constants.

    They are not validated, so that each may be a column: one estimate then covers many chips.
    """
    for name, value in values.items():
        section = CONSTANTS[name].section
        changed = getattr(chip, section).model_copy(update={name: value})
        chip = chip.model_copy(update={section: changed})
    return chip


def unfitted(chip: Chip) -> Chip:
    """Return the chip as it was before its calibration."""
    before = chip.calibration.before if chip.calibration else {}
    return with_constants(chip, {n: v for n, v in before.items() if n in CONSTANTS}).model_copy(
        update={"calibration": None, "evidence": None}
    )


def fitted_text(chip: Chip) -> str:
    """Write a chip file, with the meaning and the range of each fitted constant."""
    import tomlkit

    document: Any = tomlkit.item(_tidied(chip.model_dump(exclude_none=True)))
    for name in chip.calibration.before if chip.calibration else ():
        section, low, high, meaning = CONSTANTS[name]
        document[section][name].comment(f"fitted, {low:g} to {high:g}: {meaning}")
    if chip.calibration:
        before = tomlkit.inline_table()
        before.update(_tidied(chip.calibration.before))
        document["calibration"]["before"] = before
    return tomlkit.dumps(document)


def _tidied(value: Any) -> Any:
    """Turn whole floats into ints, as the presets write them."""
    if isinstance(value, dict):
        return {key: _tidied(item) for key, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value
