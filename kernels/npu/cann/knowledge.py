"""A matmul as CANN's MatMulV3 sees it, and the 23 fields with which its bank tiles one."""

from __future__ import annotations

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Literal, TypeAlias

ElementType: TypeAlias = Literal["float16", "bfloat16", "float32"]


@dataclass(frozen=True, slots=True)
class MatmulShape:
    """The product of an `m` by `k` matrix A and a `k` by `n` matrix B, at their true sizes."""

    m: int
    n: int
    k: int
    dtype: ElementType = "float16"
    trans_a: bool = False
    trans_b: bool = False
    bias: bool = False
    a_fractal: bool = False
    """Whether A is stored in FRACTAL_NZ, and not in ND."""
    b_fractal: bool = False

    @property
    def itemsize(self) -> int:
        return 4 if self.dtype == "float32" else 2


class Template(IntEnum):
    """How the kernel treats K: the units digit of `tilingEnable`."""

    PLAIN = 0
    K_WITHIN_CORE = 2
    K_AMONG_CORES = 3
    K_AMONG_CORES_FLOAT32 = 4


@dataclass(frozen=True, slots=True)
class Knowledge:
    """One tiling of MatMulV3. The names are CANN's, and sizes are in elements."""

    usedCoreNum: int
    singleCoreM: int
    """In the plain template, one block of the output, of which a core takes many."""
    singleCoreN: int
    singleCoreK: int
    baseM: int
    baseN: int
    baseK: int
    depthA1: int
    depthB1: int
    stepM: int
    stepN: int
    iterateOrder: int
    stepKa: int
    stepKb: int
    dbL0A: int
    dbL0B: int
    dbL0C: int
    l2MTileCnt: int
    l2NTileCnt: int
    l2MTileBlock: int
    l2NTileBlock: int
    l2IterateOrder: int
    tilingEnable: int

    @property
    def template(self) -> Template | None:
        """The kernel that `tilingEnable` chooses, or None if it asks for a special route."""
        if self.tilingEnable == 1:
            return Template.PLAIN
        return Template(self.tilingEnable) if self.tilingEnable in set(Template) else None


FIELDS = tuple(field.name for field in fields(Knowledge))
