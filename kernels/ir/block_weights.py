"""Weights of a few bits, in blocks along the depth that each have a scale and a zero point."""

from __future__ import annotations

import numpy as np

from aoe.kernels.ir.formats import Array


def block_weights(
    packed: Array, scales: Array, zeros: Array | None, bits: int, depth: int
) -> Array:
    """Dequantize the weights of a MatMulNBits, as a float32 matrix of `depth` rows."""
    columns, blocks, _ = packed.shape
    zero = zero_points(zeros, columns, blocks, bits).astype("float32")
    centred = _unpacked(packed, bits) - zero[..., None]
    centred *= scales.reshape(columns, blocks, 1)
    return np.ascontiguousarray(centred.reshape(columns, -1)[:, :depth].T)


def zero_points(zeros: Array | None, columns: int, blocks: int, bits: int) -> Array:
    """Return each block's zero point, from floats, from packed numbers, or from none."""
    if zeros is None:
        return np.full((columns, blocks), 2 ** (bits - 1), "uint8")
    zeros = zeros.reshape(columns, -1)
    return _unpacked(zeros, bits)[:, :blocks] if zeros.dtype == np.uint8 else zeros


def _unpacked(packed: Array, bits: int) -> Array:
    """Split each byte of the last axis into its numbers, the lowest bits first."""
    numbers = (packed[..., None] >> np.arange(0, 8, bits, dtype="uint8")) & (2**bits - 1)
    return np.asarray(numbers.reshape(*packed.shape[:-1], -1))
