"""Judging and timing each record of one of CANN's files."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from aoe.errors import InputError
from aoe.kernels.errors import KernelError
from aoe.kernels.npu.cann import bridge
from aoe.kernels.npu.cann.bank_file import Line, read_lines
from aoe.kernels.npu.cann.knowledge import Knowledge, MatmulShape
from aoe.kernels.npu.cann.safety import Verdict, fits_in_memory, is_atlas_a2, judge
from aoe.kernels.npu.chip import Chip
from aoe.kernels.npu.target import NpuTarget

_LINES_NAMED = 5

_log = logging.getLogger("aoe")


@dataclass(frozen=True, slots=True)
class Finding:
    """What we make of one line."""

    line: int
    verdict: Verdict
    reason: str
    shape: MatmulShape | None = None
    tiling: Knowledge | None = None
    """It is given only if there is reason to simulate it."""

    def time_us(self, target: NpuTarget) -> float | None:
        """Return the record's simulated time, if the simulator can run it."""
        if self.shape is None or self.tiling is None:
            return None
        return bridge.time_us(target, self.shape, self.tiling)


def untuned_us(target: NpuTarget, shape: MatmulShape) -> float | None:
    """Return the simulated time of CANN's own tiling, if we know that tiling."""
    if is_atlas_a2(target.chip):
        with suppress(KernelError):
            return bridge.time_us(target, shape, bridge.standard_knowledge(target.chip, shape))
    return None


def lines_in(file: IO[bytes], name: str) -> list[Line]:
    """Return the lines of a file that messages call `name`."""
    try:
        return list(read_lines(file))
    except ValueError as error:
        raise InputError(f"Cannot read {name}: {error}.") from None


def examine(line: Line, chip: Chip) -> Finding:
    """Judge one line, whatever the others hold."""
    if line.flaw is not None:
        return Finding(line.number, *line.flaw)
    assert line.key is not None and line.tiling is not None
    try:
        shape = line.key.shape(line.tiling.singleCoreK)
    except ValueError as error:
        return Finding(line.number, "unknown", str(error))
    verdict, reason = judge(chip, shape, line.tiling)
    can_run = verdict != "unsafe" and fits_in_memory(chip, shape)
    return Finding(line.number, verdict, reason, shape, line.tiling if can_run else None)


def repeats_among(lines: Iterable[Line]) -> list[tuple[Line, Line]]:
    """Return each line whose key has the hash of an earlier line's, after that earlier line."""
    first: dict[int, Line] = {}
    pairs = ((first.setdefault(line.key.id, line), line) for line in lines if line.key)
    return [(earlier, line) for earlier, line in pairs if earlier is not line]


def warn_of_the_whole(lines: Sequence[Line], name: str) -> None:
    """Warn of what is wrong with a file, and not with any one of its records."""
    if not lines:
        _log.warning("%s has no record.", name)
    if repeats := repeats_among(lines):
        pairs = [f"{later.number} (as {earlier.number})" for earlier, later in repeats]
        _log.warning(
            "%s repeats a key on line %s. CANN keeps whichever it loads first, so remove one.",
            name,
            _some(pairs),
        )
    last = lines[-1].number if lines else 0
    if blank := sorted(set(range(1, last)) - {line.number for line in lines}):
        _log.warning(
            "%s is blank on line %s. Remove that, as it can stop CANN's loader.",
            name,
            _some([*map(str, blank)]),
        )


def _some(places: Sequence[str]) -> str:
    more = len(places) - _LINES_NAMED
    return ", ".join(places[:_LINES_NAMED]) + (f" and {more} more" if more > 0 else "")
