"""The key under which CANN looks a matmul up, and the hash that is a record's `id`."""

from __future__ import annotations

import struct
from typing import Annotated, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from aoe.kernels.ir.counting import round_up
from aoe.kernels.ir.formats import BLOCK_BYTES, FRACTAL_ROWS
from aoe.kernels.npu.cann.knowledge import MatmulShape

_Int32: TypeAlias = Annotated[int, Field(ge=-(2**31), lt=2**31)]
_Int64: TypeAlias = Annotated[int, Field(ge=-(2**63), lt=2**63)]
_Uint64: TypeAlias = Annotated[int, Field(ge=0, lt=2**64)]
_Float32: TypeAlias = Annotated[float, Field(ge=-3e38, le=3e38)]

_LAYOUT = struct.Struct("<11q4f6i7?6Q")
_FLOAT32, _HALF = 0, 1
_ND, _FRACTAL_NZ = 2, 29


class Key(BaseModel):
    """A record's `info_dict`. The fields are in the order in which CANN packs them."""

    model_config = ConfigDict(frozen=True, strict=True)

    m: _Int64
    k: _Int64
    n: _Int64
    batch_a1: _Int64
    batch_a2: _Int64
    batch_a3: _Int64
    batch_a4: _Int64
    batch_b1: _Int64
    batch_b2: _Int64
    batch_b3: _Int64
    batch_b4: _Int64
    l1_fused_num: _Float32
    aub_double_num: _Float32
    bub_double_num: _Float32
    fused_double_operand_num: _Float32
    a_dtype: _Int32
    b_dtype: _Int32
    out_dtype: _Int32
    a_format: _Int32
    b_format: _Int32
    out_format: _Int32
    trans_a_flag: bool
    trans_b_flag: bool
    bias_flag: bool
    reserved_bool: bool
    m_align_flag: bool
    k_align_flag: bool
    n_align_flag: bool
    reserved_params1: _Uint64
    reserved_params2: _Uint64
    reserved_params3: _Uint64
    reserved_params4: _Uint64
    reserved_params5: _Uint64
    reserved_params6: _Uint64

    @classmethod
    def of(cls, shape: MatmulShape) -> Key:
        """Return a matmul's key. Sizes are rounded up, and bfloat16 is written as float16."""
        m, n = round_up(shape.m, FRACTAL_ROWS), round_up(shape.n, FRACTAL_ROWS)
        k = round_up(shape.k, depth_unit(shape))
        dtype = _FLOAT32 if shape.dtype == "float32" else _HALF
        return cls.model_validate(
            {"m": m, "k": k, "n": n}
            | {f"batch_{side}{axis}": 1 for side in "ab" for axis in range(1, 5)}
            | {"l1_fused_num": 0.0, "fused_double_operand_num": 0.0}
            | {"aub_double_num": 1.0, "bub_double_num": 1.0}
            | {"a_dtype": dtype, "b_dtype": dtype, "out_dtype": dtype}
            | {"a_format": _FRACTAL_NZ if shape.a_fractal else _ND}
            | {"b_format": _FRACTAL_NZ if shape.b_fractal else _ND, "out_format": _ND}
            | {"trans_a_flag": shape.trans_a, "trans_b_flag": shape.trans_b}
            | {"bias_flag": shape.bias, "reserved_bool": False}
            | {"m_align_flag": m == shape.m, "k_align_flag": k == shape.k}
            | {"n_align_flag": n == shape.n}
            | {f"reserved_params{number}": 0 for number in range(1, 7)}
        )

    def shape(self, likely_depth: int = 0) -> MatmulShape:
        """Return a matmul that has this key, or raise `ValueError` if we know of none.

        An unaligned key serves several sizes. This is the largest, but K is `likely_depth` if
        that is among them.
        """
        m, n = self.m - (not self.m_align_flag), self.n - (not self.n_align_flag)
        if min(self.m, self.k, self.n) < 1:
            raise ValueError("a size in its key is not positive")
        for depth in (likely_depth, self.k - (not self.k_align_flag)):
            shape = MatmulShape(
                m,
                n,
                depth,
                "float32" if self.a_dtype == _FLOAT32 else "float16",
                self.trans_a_flag,
                self.trans_b_flag,
                self.bias_flag,
                a_fractal=self.a_format == _FRACTAL_NZ,
                b_fractal=self.b_format == _FRACTAL_NZ,
            )
            if self.k - FRACTAL_ROWS < depth <= self.k and self._unlike(shape) is None:
                return shape
        name = self._unlike(shape) or "k"
        raise ValueError(f"no matmul that we know has a key with {name} = {getattr(self, name)}")

    def _unlike(self, shape: MatmulShape) -> str | None:
        """Return the first field in which the shape's key differs from this one."""
        if max(shape.m, shape.n, shape.k) >= 2**62:  # Rounding it up could leave 64 bits.
            return max("mnk", key=lambda name: getattr(self, name))
        return next((name for name, value in Key.of(shape) if getattr(self, name) != value), None)

    @property
    def id(self) -> int:
        """The hash by which CANN finds the record. Of two with one hash, it loads only one."""
        packed = _LAYOUT.pack(*(value for _, value in self))
        words = struct.unpack_from(f"<{len(packed) // 4}I", packed)
        # CANN takes the three bytes that are left over from the key's start, not from its end.
        tail = int.from_bytes(packed[:3], "little") | (words[-1] & 0xFF) << 24
        state = 271828
        for word in (*words, tail):
            state ^= (word + 0x9E3779B9 + (state << 6) + (state >> 2)) % 2**32
        state ^= len(packed)
        return int(state ^ state >> 16)


def depth_unit(shape: MatmulShape) -> int:
    """Return the multiple to which a key rounds K."""
    return BLOCK_BYTES // shape.itemsize


def has_aligned_depth(shape: MatmulShape) -> bool:
    """Return whether the shape's key serves no other K."""
    return shape.k % depth_unit(shape) == 0
