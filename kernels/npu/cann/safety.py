"""Whether MatMulV3 would compute the right numbers with a tiling, which CANN does not check.

A *fault* is a cause of wrong output or of a device error. A *doubt* is a way in which the tiling
leaves the space that is known to be safe.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from aoe.kernels.ir.counting import ceil_div, round_up
from aoe.kernels.ir.formats import FRACTAL_ROWS
from aoe.kernels.npu.cann.key import depth_unit, has_aligned_depth
from aoe.kernels.npu.cann.knowledge import FIELDS, Knowledge, MatmulShape, Template
from aoe.kernels.npu.chip import Chip, Memory, load_chip
from aoe.kernels.npu.identity import RELEASED_PRESETS

Verdict: TypeAlias = Literal["ok", "unsafe", "unknown"]

MOST_BIAS_COLUMNS = 256

_SUM_BYTES = 4
_KERNEL_DIGITS = ("01234", "012", "0", "012", "01")
"""The values that each digit of `tilingEnable` may have, from the units up."""
_POSITIVE = tuple(name for name in FIELDS if name.startswith(("used", "single", "base", "step")))

_preset = cache(load_chip)


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str = ""


def judge(chip: Chip, shape: MatmulShape, tiling: Knowledge) -> Judgement:
    """Judge a tiling for every matmul that has the shape's key, by its first fault or doubt."""
    if not fits_in_memory(chip, shape):
        return Judgement("unknown", f"its matrices do not fit in the memory of {chip.name}")
    if fault := next(_faults(chip, shape, tiling), None):
        return Judgement("unsafe", fault)
    if doubt := next(_doubts(chip, shape, tiling), None):
        return Judgement("unknown", doubt)
    return Judgement("ok")


def is_atlas_a2(chip: Chip) -> bool:
    """Return whether it is like the 910B, the only kind of chip whose safe tilings are known."""
    return chip.cores.fixpipe and chip.cores.vector_cores_each > 0


def fits_in_memory(chip: Chip, shape: MatmulShape) -> bool:
    elements = shape.m * shape.k + shape.k * shape.n + shape.m * shape.n
    return elements * shape.itemsize <= chip.memory.dram_gib * 2**30


def _faults(chip: Chip, shape: MatmulShape, tiling: Knowledge) -> Iterator[str]:
    """Yield the faults. Each rule may assume that those before it hold."""
    yield from _range_faults(chip, shape, tiling)
    if tiling.template is Template.PLAIN:
        yield from _plain_faults(shape, tiling)
    yield from _capacity_faults(chip, shape, tiling)


def _range_faults(chip: Chip, shape: MatmulShape, tiling: Knowledge) -> Iterator[str]:
    digits = str(tiling.tilingEnable)[::-1]
    if len(digits) > len(_KERNEL_DIGITS) or any(
        digit not in known for digit, known in zip(digits, _KERNEL_DIGITS, strict=False)
    ):
        yield f"tilingEnable is {tiling.tilingEnable}, which names no kernel"
    yield from (f"{name} is 0" for name in _POSITIVE if not getattr(tiling, name))
    if tiling.usedCoreNum > chip.cores.count:
        yield f"usedCoreNum is {tiling.usedCoreNum}, but {chip.name} has {chip.cores.count} cores"
    for name in ("dbL0A", "dbL0B", "dbL0C"):
        if (slots := getattr(tiling, name)) not in (1, 2):
            yield f"{name} is {slots}, not 1 or 2"
    units = {"baseM": FRACTAL_ROWS, "baseN": FRACTAL_ROWS, "baseK": depth_unit(shape)}
    for name, unit in units.items():
        if (size := getattr(tiling, name)) % unit:
            yield f"{name} is {size}, but the cube works in multiples of {unit}"


def _plain_faults(shape: MatmulShape, tiling: Knowledge) -> Iterator[str]:
    for axis in _axes(shape, tiling):
        if min(axis.block, axis.size) > axis.base:
            yield (
                f"singleCore{axis.name} is {axis.block}, over base{axis.name} of {axis.base}: the "
                "plain kernel computes one base tile of each block, and leaves the rest unwritten"
            )
        if axis.panels == 0:
            yield f"l2{axis.name}TileCnt is 0, which leaves the output unwritten"
        if (axis.panels - 1) * max(axis.panel, 1) >= axis.blocks:
            yield f"l2{axis.name}TileCnt is {axis.panels}, so its last panel is outside the output"
    unit = depth_unit(shape)
    if round_up(tiling.singleCoreK, unit) != round_up(shape.k, unit) or (
        has_aligned_depth(shape) and tiling.singleCoreK != shape.k
    ):
        yield f"singleCoreK is {tiling.singleCoreK}, but the plain kernel must sum over all of K"
    if tiling.stepKa % tiling.stepKb and tiling.stepKb % tiling.stepKa:
        yield f"neither of stepKa ({tiling.stepKa}) and stepKb ({tiling.stepKb}) divides the other"
    for name, depth, step in _loads(tiling):
        if depth < step:
            yield f"{name} is {depth}, too few for a load of {step} base tiles"


def _capacity_faults(chip: Chip, shape: MatmulShape, tiling: Knowledge) -> Iterator[str]:
    left, right = (side * tiling.baseK * shape.itemsize for side in (tiling.baseM, tiling.baseN))
    bias = tiling.baseN * _SUM_BYTES if shape.bias else 0
    needs: dict[Memory, int] = {
        "L0A": left * tiling.dbL0A,
        "L0B": right * tiling.dbL0B,
        "L0C": tiling.baseM * tiling.baseN * _SUM_BYTES * tiling.dbL0C,
    }
    if tiling.template is not None:  # The kernels that keep an operand in L1 size it themselves.
        needs["L1"] = left * tiling.depthA1 + right * tiling.depthB1 + bias
    for memory, needed in needs.items():
        if needed > (room := _real_capacity(chip, memory)):
            with_bias = " with its bias" if bias and memory == "L1" else ""
            yield f"it needs {needed:,} bytes of {memory}{with_bias}, which has {room:,}"
    if shape.bias and tiling.baseN > MOST_BIAS_COLUMNS:
        yield f"baseN is {tiling.baseN}, but a bias allows {MOST_BIAS_COLUMNS} at most"


def _real_capacity(chip: Chip, memory: Memory) -> int:
    """Return a buffer's size. A record runs on the chip of that name, whatever a file claims."""
    real = _preset(chip.name) if chip.name in RELEASED_PRESETS else chip
    return min(chip.capacity(memory), real.capacity(memory))


def _doubts(chip: Chip, shape: MatmulShape, tiling: Knowledge) -> Iterator[str]:
    if not is_atlas_a2(chip):
        yield f"the safe tilings are known for the 910B, and not for {chip.name}"
    if tiling.template is not Template.PLAIN:
        yield f"tilingEnable is {tiling.tilingEnable}, and only the plain kernel's rules are known"
    if not has_aligned_depth(shape):
        yield (
            f"K is not aligned, so its key also serves depths other than {tiling.singleCoreK}, "
            "whose sums may be wrong"
        )
    if (tiling.stepM, tiling.stepN) != (1, 1):
        yield "stepM and stepN are not both 1"
    if tiling.baseK % FRACTAL_ROWS:
        yield f"baseK is {tiling.baseK}, not a multiple of {FRACTAL_ROWS}"
    for name, depth, step in _loads(tiling):
        if depth not in (step, 2 * step):
            yield f"{name} is {depth}, neither one load of {step} base tiles nor two"
    for axis in _axes(shape, tiling):
        if axis.block > axis.base or axis.block % FRACTAL_ROWS:
            yield f"singleCore{axis.name} is {axis.block}, not whole fractals within a base tile"
        if axis.panel == 0 or axis.panels != ceil_div(axis.blocks, axis.panel):
            yield (
                f"l2{axis.name}TileCnt and l2{axis.name}TileBlock give {axis.panels} panels of "
                f"{axis.panel} blocks, where there are {axis.blocks} blocks"
            )
    if tiling.iterateOrder > 1 or tiling.l2IterateOrder > 2:
        yield "iterateOrder or l2IterateOrder names no order that we know"


class _Axis(NamedTuple):
    """How the plain kernel cuts the output's rows or its columns."""

    name: str
    size: int
    block: int
    base: int
    panel: int
    """In blocks."""
    panels: int

    @property
    def blocks(self) -> int:
        return ceil_div(self.size, self.block)


def _axes(shape: MatmulShape, t: Knowledge) -> tuple[_Axis, _Axis]:
    return (
        _Axis("M", shape.m, t.singleCoreM, t.baseM, t.l2MTileBlock, t.l2MTileCnt),
        _Axis("N", shape.n, t.singleCoreN, t.baseN, t.l2NTileBlock, t.l2NTileCnt),
    )


def _loads(t: Knowledge) -> tuple[tuple[str, int, int], ...]:
    """Return each operand's depth in L1, by name, with the base tiles that one load brings."""
    return ("depthA1", t.depthA1, t.stepM * t.stepKa), ("depthB1", t.depthB1, t.stepN * t.stepKb)
