"""The reference for a processor's kernels, where plain numpy would reject a correct one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aoe.kernels.cpu.expressions import signed_type_between
from aoe.kernels.ir.elementwise import REDUCERS, neutral_element
from aoe.kernels.ir.formats import Array, is_float
from aoe.kernels.ir.primitives import Map, Reduce
from aoe.kernels.ir.workload import Step, Workload

_REDUCERS = REDUCERS | {"max": np.fmax, "min": np.fmin}


def reference_for(workload: Workload) -> Workload:
    """Return the workload with reductions and casts that numpy evaluates as the kernels do."""

    def own(step: Step) -> Step:
        if not step.arguments:
            return step
        source = workload.dtypes[step.arguments[0]]
        match step.primitive:
            case Reduce(reducer, axes) if is_float(source) and is_float(step.dtype):
                return replace(step, primitive=_FloatReduce(reducer, axes))
            case Map("cast") if signed_type_between(source, step.dtype):
                return replace(step, primitive=_WrappingCast("cast"))
        return step

    return replace(workload, steps=tuple(map(own, workload.steps)))


class _FloatReduce(Reduce):
    """A reduction that ignores NaN as a kernel does, and sums in float64.

    numpy's float32 loses digits in a long sum along an outer axis.
    """

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        wide = "float64" if self.reducer == "sum" or dtype == "float64" else "float32"
        start = neutral_element(self.reducer, dtype)
        total = _REDUCERS[self.reducer].reduce(
            arrays[0], self.axes, wide, keepdims=True, initial=start
        )
        return np.asarray(total, dtype)


class _WrappingCast(Map):
    """A cast from a float to an integer that wraps values out of range, as a kernel does."""

    def evaluate(self, arrays: Sequence[Array], dtype: str) -> Array:
        [x] = arrays
        between = signed_type_between(x.dtype.name, dtype)
        if dtype == "uint64":
            x = np.where((x := x.astype("float64")) < 2.0**63, x, x - 2.0**64)
        return x.astype(between).astype(dtype)
