"""The instruction sets that kernels are written for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Feature:
    """An extension that a processor may have."""

    name: str
    """Its name in `/proc/cpuinfo`."""
    flag: str
    """Its name in a compiler's flags."""
    test: str
    """The C expression with which `standalone.c` detects it."""


@dataclass(frozen=True, slots=True)
class InstructionSet:
    """The vector registers and the extensions that a kernel may use."""

    name: str
    architecture: str
    vector_bytes: int
    registers: int
    features: tuple[Feature, ...] = ()
    byte_products: str | None = None
    """The assembly that adds a dot product of four bytes to each sum: %0 += %1 x %2."""
    bfloat16_products: str | None = None
    """The assembly that adds a dot product of two bfloat16 values to each sum."""

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def favours_seven_bits(self) -> bool:
        """Whether its fastest product of bytes is one that larger weights could saturate."""
        return self.is_x86 and bool(self.features) and not self.byte_products


_AVX2 = (
    Feature("avx2", "avx2", "saves(0x06) && has_bit(7, 0, 1, 5)"),
    Feature("fma", "fma", "has_bit(1, 0, 2, 12)"),
    Feature("f16c", "f16c", "has_bit(1, 0, 2, 29)"),
)
_AVX2_VNNI = (*_AVX2, Feature("avx_vnni", "avxvnni", "has_bit(7, 1, 0, 4)"))
_AVX512 = (
    *_AVX2,
    Feature("avx512f", "avx512f", "saves(0xe6) && has_bit(7, 0, 1, 16)"),
    Feature("avx512dq", "avx512dq", "has_bit(7, 0, 1, 17)"),
    Feature("avx512bw", "avx512bw", "has_bit(7, 0, 1, 30)"),
    Feature("avx512vl", "avx512vl", "has_bit(7, 0, 1, 31)"),
)
_AVX512_VNNI = (*_AVX512, Feature("avx512_vnni", "avx512vnni", "has_bit(7, 0, 2, 11)"))
_AVX512_BF16 = (*_AVX512_VNNI, Feature("avx512_bf16", "avx512bf16", "has_bit(7, 1, 0, 5)"))
_NEON_DOT = (Feature("asimddp", "dotprod", "getauxval(AT_HWCAP) >> 20 & 1"),)
_NEON_BF16 = (*_NEON_DOT, Feature("bf16", "bf16", "getauxval(AT_HWCAP2) >> 14 & 1"))

_VNNI, _SDOT = "vpdpbusd %2, %1, %0", "sdot %0.4s, %1.16b, %2.16b"

INSTRUCTION_SETS = {
    each.name: each
    for each in (
        InstructionSet("sse2", "x86_64", 16, 16),
        InstructionSet("avx2", "x86_64", 32, 16, _AVX2),
        InstructionSet("avx2_vnni", "x86_64", 32, 16, _AVX2_VNNI, f"%{{vex%}} {_VNNI}"),
        InstructionSet("avx512", "x86_64", 64, 32, _AVX512),
        InstructionSet("avx512_vnni", "x86_64", 64, 32, _AVX512_VNNI, _VNNI),
        InstructionSet(
            "avx512_bf16", "x86_64", 64, 32, _AVX512_BF16, _VNNI, "vdpbf16ps %2, %1, %0"
        ),
        InstructionSet("neon", "aarch64", 16, 32),
        InstructionSet("neon_dot", "aarch64", 16, 32, _NEON_DOT, _SDOT),
        InstructionSet(
            "neon_bf16", "aarch64", 16, 32, _NEON_BF16, _SDOT, "bfdot %0.4s, %1.8h, %2.8h"
        ),
    )
}
"""Within each architecture, the best comes last."""

CROSS_COMPILED = {"x86_64": "avx2", "aarch64": "neon"}
"""The instruction set that a cross-compile assumes for each architecture."""
