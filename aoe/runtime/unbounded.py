"""Evaluates a kernel as if float16 had its own precision, but the range of float32."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from aoe.kernels.halves import rounded, widened
from aoe.kernels.ir.elementwise import LARGEST_HALF
from aoe.kernels.ir.formats import BFLOAT16, Array, Box, is_float, slices_of, whole
from aoe.kernels.ir.manual.primitive import Handwritten
from aoe.kernels.ir.primitives import Conv, Map, Primitive, accumulator_dtype
from aoe.kernels.ir.quantized import rescales
from aoe.kernels.ir.workload import Workload
from aoe.kernels.overflow import intercepted, is_faint, reaches


@dataclass(slots=True)
class Extremes:
    """What one value of a kernel held that float16 cannot."""

    largest: float = 0.0
    """The largest finite magnitude beyond the range, where the kernel needs it in float16."""
    faint: float = 0.0
    """The largest magnitude, if that is below the normal range and the kernel needs float16."""
    has_infinity: bool = False
    has_nan: bool = False
    has_new_infinity: bool = False
    """Whether an element-wise step made one from finite numbers, whatever else it holds."""


class UnboundedEvaluation:
    """Computes a kernel in numpy with and without the limit, and notes its values' `extremes`.

    Both round and sum alike, so only an overflow, or the underflow of a whole value, makes
    their results differ.
    """

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.extremes = defaultdict[int, Extremes](Extremes)

    def bounded(self, operands: Sequence[Array]) -> Array:
        """Return the result in the kernel's own types."""
        return self._evaluate(self._workload, operands)

    def unbounded(self, operands: Sequence[Array]) -> Array:
        """Return the result with no overflow. Operands may be wider than the kernel takes them."""
        workload = self._workload
        output = replace(workload.output, dtype=accumulator_dtype(workload.output.dtype))
        result = self._evaluate(replace(intercepted(workload, self._step), output=output), operands)
        return self._held(len(workload.shapes) - 1, result, workload.output.dtype)

    def _evaluate(self, workload: Workload, operands: Sequence[Array]) -> Array:
        is_conv = isinstance(self._workload.head.primitive, Conv)
        return evaluate_by_image(workload, operands) if is_conv else workload.evaluate(operands)

    def _step(self, value: int, primitive: Primitive, arrays: Sequence[Array], dtype: str) -> Array:
        workload = self._workload
        arguments = workload.steps[value - len(workload.inputs)].arguments
        working, operands = self._working_type(primitive, arguments, dtype), []
        for argument, array in zip(arguments, arrays, strict=True):
            own = workload.dtypes[argument]
            is_held = argument >= len(workload.inputs) and working in (None, own)
            held = array if is_held else self._held(argument, array, working or own)
            # A hand-written kernel fixes its own types.
            is_fixed = isinstance(primitive, Handwritten)
            operands.append(held.astype(own, copy=False) if is_fixed else widened(held))
        wide = dtype if isinstance(primitive, Handwritten) else accumulator_dtype(dtype)
        result = self._held(value, primitive.evaluate(operands, wide), dtype)
        if isinstance(primitive, Map) and self.extremes[value].has_infinity:
            is_new = reduce(np.logical_and, map(np.isfinite, operands), np.isinf(result))
            self.extremes[value].has_new_infinity |= bool(is_new.any())
        return result

    def _working_type(
        self, primitive: Primitive, arguments: Sequence[int], dtype: str
    ) -> str | None:
        """Return the type to which a step rounds its operands, or None if it does not."""
        if not isinstance(primitive, Map) or rescales(primitive):
            return None
        tensors = (self._workload.dtypes[v] for v in arguments if self._workload.shapes[v])
        return next(filter(is_float, (dtype, *tensors)), None)

    def _held(self, value: int, array: Array, dtype: str) -> Array:
        """Note a value's extremes, and round to `dtype` those of its elements that fit."""
        if dtype == BFLOAT16:  # It has the range of float32, so it only rounds.
            array = widened(array.astype(BFLOAT16))
        is_half = dtype == "float16" and array.dtype.kind == "f"
        if is_half and is_faint(array) and array.any():
            self.extremes[value].faint = float(np.abs(array).max())
            return array
        if not reaches(array, LARGEST_HALF if is_half else np.inf):
            return _as_halves(array) if is_half else array
        extremes, array = self.extremes[value], widened(array)
        sizes = np.abs(array)
        if not np.isfinite(largest := sizes.max()):
            extremes.has_infinity |= bool(np.isinf(array).any())
            extremes.has_nan |= bool(np.isnan(largest))
            largest = sizes.max(where=np.isfinite(sizes), initial=0)
        if not is_half:
            return array
        if largest > LARGEST_HALF:
            extremes.largest = max(extremes.largest, float(largest))
        # Converting a number that overflows is many times slower than converting one that fits.
        fitting = _as_halves(array.clip(-LARGEST_HALF, LARGEST_HALF))
        return np.where(sizes > LARGEST_HALF, array, fitting)


def evaluate_by_image(workload: Workload, operands: Sequence[Array]) -> Array:
    """Compute a convolution an image at a time, since a whole batch's im2col may not fit."""

    def read(operand: int, box: Box) -> Array:
        return operands[operand][slices_of(box)]

    batch, *others = whole(workload.output.shape)
    images = (((image, image + 1), *others) for image in range(*batch))
    return np.concatenate([workload.evaluate_box(box, read) for box in images])


def _as_halves(array: Array) -> Array:
    """Round to float16, and return the result in float32, which numpy is faster with."""
    if array.dtype == np.float32:
        return rounded(array)
    return widened(array.astype(np.float16, copy=False))
