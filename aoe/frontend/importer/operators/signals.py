"""Gives the shape of a short-time Fourier transform, which the host computes."""

from collections.abc import Mapping, Sequence
from typing import Any

from aoe.frontend.importer.registry import number
from aoe.kernels.ir.graph import OPAQUE, Value
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.sizes import is_open, largest


def spectrum_of(operands: Sequence[Expr | None], attributes: Mapping[str, Any]) -> Value | None:
    """Return a value like STFT's result, if its signal has an open size and all else is known."""
    signal, step, window, length = [*operands, None, None, None][:4]
    if not (signal and step and signal.rank > 1 and is_open(*signal.shape)):
        return None
    if any(x.dtype == OPAQUE for x in operands if x):
        return None
    if (width := number(length) if length else window.value.size if window else None) is None:
        return None
    batch, samples, *_ = signal.shape
    frames = largest((samples - width) // number(step) + 1, 0)
    bins = width // 2 + 1 if attributes.get("onesided", 1) else width
    return Value((batch, frames, bins, 2), signal.dtype)
