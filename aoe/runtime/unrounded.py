"""Runs a plan with float32 in place of every 16-bit float, to see what rounding changed.

A weight's value before it was rounded is not stored. So those of matmuls and convolutions get
seeded noise of a rounding's size, which moves the outputs about as far as their rounding did.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from aoe.artifact.build import Build
from aoe.kernels.halves import widened
from aoe.kernels.ir.formats import HALF_TYPES, Array
from aoe.kernels.ir.manual.primitive import Handwritten
from aoe.kernels.ir.plan import Kernel
from aoe.kernels.ir.primitives import Conv, MatMul, accumulator_dtype
from aoe.kernels.ir.workload import TensorType, Workload
from aoe.runtime.interpreter import Interpreter
from aoe.runtime.unbounded import evaluate_by_image

_ROUNDING = {"float16": 0.36 * 2.0**-10, "bfloat16": 0.36 * 2.0**-7}
"""Uniform noise within this share of a number has the mean square of its rounding's error."""
_NOISE_PERIOD = 65521
"""A prime, so that the rows of a weight differ in their noise. Repeating it is the faster way."""


class UnroundedInterpreter(Interpreter):
    """Computes each kernel whole in numpy, which is faster than following its tiles."""

    _WIDENING = 2

    def __init__(self, build: Build, noise_sign: int = 1) -> None:
        super().__init__(build)
        self._rounded_weights, self._noise_sign = rounded_weights(build), noise_sign

    def _held_as(self, dtype: str) -> str:
        return accumulator_dtype(dtype)

    def _compute(self, kernel: Kernel, operands: Sequence[Array]) -> Array:
        workload = kernel.workload
        arrays = [
            widened(type.layout.unpack(stored.reshape(type.layout.stored_shape)))
            for type, stored in zip(workload.inputs, operands, strict=True)
        ]
        for position, tensor in enumerate(kernel.inputs):
            if tensor in self._rounded_weights:
                arrays[position] *= _noise(workload.inputs[position], tensor, self._noise_sign)
        if any(isinstance(step.primitive, Handwritten) for step in workload.steps):
            # Its author chose its types, and the source model has them too.
            pairs = zip(workload.inputs, arrays, strict=True)
            result = workload.evaluate([x.astype(type.dtype) for type, x in pairs])
        elif isinstance(workload.head.primitive, Conv):
            result = evaluate_by_image(_unrounded(workload), arrays)
        else:
            result = _unrounded(workload).evaluate(arrays)
        layout = workload.output.layout
        stored = np.empty(layout.stored_shape, accumulator_dtype(layout.dtype))
        return layout.pack(widened(result), stored)


def rounded_weights(build: Build) -> set[int]:
    """Return the 16-bit weights of matmuls and convolutions that seem to have lost digits."""
    by_node = defaultdict[str, set[int]](set)
    for kernel in build.plan.kernels:
        if isinstance((head := kernel.workload.head).primitive, Conv | MatMul):
            factors = (kernel.inputs[value] for value in head.arguments)
            by_node[kernel.name].update(tensor for tensor in factors if tensor in build.weights)
    # An exact matmul splits its weight in two, and the second part makes up for the first's error.
    single = (tensor for tensors in by_node.values() if len(tensors) == 1 for tensor in tensors)
    return {tensor for tensor in single if _fills_16_bits(build.weights[tensor])}


def _fills_16_bits(weight: Array) -> bool:
    """Return whether the last bit is in use. Numbers such as 1 and 0.25 were never rounded."""
    if weight.dtype.name not in HALF_TYPES:
        return False
    return bool(np.bitwise_or.reduce(weight.view(np.uint16), axis=None) & 1)


def _noise(type: TensorType, seed: int, sign: int) -> Array:
    """Return a factor near 1 for each element of a weight."""
    period = 1 + np.roll(_uniform(), seed * 997) * np.float32(sign * _ROUNDING[type.dtype])
    return np.resize(period, type.shape)


@cache
def _uniform() -> Array:
    return np.random.default_rng(0).uniform(-1, 1, _NOISE_PERIOD).astype(np.float32)


def _unrounded(workload: Workload) -> Workload:
    steps = tuple(replace(step, dtype=accumulator_dtype(step.dtype)) for step in workload.steps)
    output = replace(workload.output, dtype=accumulator_dtype(workload.output.dtype))
    return replace(workload, steps=steps, output=output)
