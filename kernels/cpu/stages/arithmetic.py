"""Chooses the multiply-add instruction for a matmul, and the operand types that it needs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aoe.kernels.cpu.instructions import InstructionSet
from aoe.kernels.cpu.source import C_TYPES
from aoe.kernels.ir.formats import BFLOAT16, HALF_TYPES
from aoe.kernels.ir.primitives import (
    Bfloat16Conv,
    Bfloat16MatMul,
    NarrowMatMul,
    SevenBitMatMul,
    accumulator_dtype,
)
from aoe.kernels.ir.quantized import BYTES
from aoe.kernels.ir.workload import Workload

_SSE2_PAIRS = "pmaddwd %2, %0", "0"


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """How a GEMM multiplies. A *word* holds the elements that one instruction adds to one sum."""

    sum_dtype: str
    a_dtype: str
    b_dtype: str
    add_products: str = "sums += a * b;"
    """The C statement that adds the products of the vectors `a` and `b` to `sums`."""
    a_shift: int = 0
    """What is added to each byte of A, to give it the sign that the instruction takes."""
    is_bfloat16: bool = False
    instructions: int = 1
    """The number of instructions in `add_products`."""
    load_b: str = "vector = *(const Words *)b;"
    """The C statement that loads a `vector` of B from `b`."""

    @property
    def word_bytes(self) -> int:
        return np.dtype(self.sum_dtype).itemsize

    @property
    def per_word(self) -> int:
        return self.word_bytes // np.dtype(self.a_dtype).itemsize

    @property
    def word_type(self) -> str:
        return C_TYPES[self.sum_dtype if self.per_word == 1 else "int32"]

    @property
    def b_word_bytes(self) -> int:
        """The bytes that a word of B takes in a panel."""
        return self.per_word * np.dtype(self.b_dtype).itemsize

    def as_a(self, element: str) -> str:
        """Return the C expression that converts an element of A for the instruction."""
        if self.a_shift:
            return f"({element}) + {self.a_shift}"
        return f"to_bfloat16({element})" if self.is_bfloat16 else element

    def as_b(self, element: str) -> str:
        """Return the C expression that converts an element of B for the instruction."""
        return f"to_bfloat16({element})" if self.b_dtype == "uint16" else element


def arithmetic_of(workload: Workload, instructions: InstructionSet) -> Arithmetic:
    """Return the fastest way in which an instruction set multiplies the head's operands."""
    a, b, *_ = (workload.dtypes[value] for value in workload.head.arguments)
    register = "w" if not instructions.is_x86 else "x" if instructions.registers == 16 else "v"

    def one_instruction(assembly: str) -> str:
        operands = f'"+{register}"(sums) : "{register}"(a), "{register}"(b)'
        return f'__asm__ volatile("{assembly}" : {operands});'

    rounds = isinstance(workload.head.primitive, Bfloat16Conv | Bfloat16MatMul)
    if rounds and instructions.bfloat16_products:
        code = one_instruction(instructions.bfloat16_products)
        return Arithmetic("float32", "uint16", "uint16", code, is_bfloat16=True)
    if a in BYTES and b == "int8" and instructions.byte_products:
        wanted = "uint8" if instructions.is_x86 else "int8"
        shift = int(np.iinfo(wanted).min - np.iinfo(a).min)
        return Arithmetic("int32", wanted, b, one_instruction(instructions.byte_products), shift)
    if isinstance(workload.head.primitive, SevenBitMatMul) and instructions.favours_seven_bits:
        assembly = "vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        inputs = ", ".join(f'"{register}"({name})' for name in ("a", "b", "0x10001 + (Words){0}"))
        outputs = f'"+{register}"(sums), "=&{register}"(pairs)'
        code = f'Words pairs;\n  __asm__ volatile("{assembly}" : {outputs} : {inputs});'
        return Arithmetic("int32", "uint8", "int8", code, -int(np.iinfo(a).min), instructions=3)
    if a in BYTES and b in BYTES and instructions.is_x86:
        # The instruction for bytes would saturate, so they are widened for the one that cannot.
        return int16_arithmetic(instructions)
    dtype = accumulator_dtype(workload.head.dtype)
    if dtype == "float32" and instructions.is_x86 and instructions.features:
        # Left to itself, GCC moves the sums from register to register.
        return Arithmetic(dtype, dtype, dtype, one_instruction("vfmadd231ps %2, %1, %0"))
    return Arithmetic(dtype, dtype, dtype, instructions=1 + (instructions.name == "sse2"))


def int16_arithmetic(instructions: InstructionSet) -> Arithmetic:
    """Return how x86 multiplies two int16 at once. The sums wrap."""
    register = "x" if instructions.registers == 16 else "v"
    if instructions.byte_products:
        assembly = instructions.byte_products.replace("vpdpbusd", "vpdpwssd")
        operands = f'"+{register}"(sums) : "{register}"(a), "{register}"(b)'
        return Arithmetic(
            "int32", "int16", "int16", f'__asm__ volatile("{assembly}" : {operands});'
        )
    pairs, first = ("vpmaddwd %2, %1, %0", register) if instructions.features else _SSE2_PAIRS
    code = f'__asm__("{pairs}" : "={register}"(a) : "{first}"(a), "{register}"(b));'
    code += "\n  sums = (Sums)((Bits)sums + (Bits)a);"
    return Arithmetic("int32", "int16", "int16", code, instructions=2)


def narrow_arithmetic_of(workload: Workload, instructions: InstructionSet) -> Arithmetic | None:
    """Return the arithmetic that keeps B in 16 bits, if that loses nothing and is quick to undo."""
    plain, head = arithmetic_of(workload, instructions), workload.head.primitive
    stored = workload.dtypes[workload.head.arguments[1]]
    fits = head.fits if isinstance(head, NarrowMatMul) else stored
    if plain.b_dtype != "float32" or fits not in HALF_TYPES:
        return None
    dtype = "uint16" if fits == BFLOAT16 else fits
    if not instructions.is_x86 or not instructions.features:
        wide = "(Words)(__builtin_convertvector(*(const Halves *)b, Bits) << 16)"
        load = f"vector = {wide};" if fits == BFLOAT16 else ""
    else:
        assembly = (
            "vpmovzxwd %1, %0; vpslld $16, %0, %0" if fits == BFLOAT16 else "vcvtph2ps %1, %0"
        )
        register = "x" if instructions.registers == 16 else "v"
        load = (
            f'__asm__("{assembly}" : "={register}"(vector) : "m"(*(const char (*)[2 * LANES])b));'
        )
    return replace(plain, b_dtype=dtype, load_b=load) if load else None
