"""Finds out whether an overflow of float16, or a NaN, changed the outputs of a run.

Most overflows are harmless: a mask becomes -inf, or a sigmoid's exponential does. So a kernel that
raises the overflow flag is computed again with no limit on the range. Where that gives other
numbers, they go along with the tensor as its *shadow*, until they agree again or leave the chip.
A tensor that lies wholly below float16's normal range is followed in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aoe.artifact.build import Build
from aoe.kernels.errors import ShapeError
from aoe.kernels.halves import widened
from aoe.kernels.ir.elementwise import LARGEST_HALF
from aoe.kernels.ir.formats import Array, kind_of, slices_of
from aoe.kernels.ir.plan import HostStep, Join, Kernel, Part, PlanStep
from aoe.kernels.ir.primitives import accumulator_dtype
from aoe.kernels.overflow import MASK_MAGNITUDE, is_faint, overflow_flag, reaches
from aoe.runtime.overflow_causes import Cause, Causes
from aoe.runtime.unbounded import Extremes, UnboundedEvaluation

_TOLERANCE = 0.01
"""The share of its largest magnitude by which an overflow may change an output."""
_ROUNDING = 1e-3
_SATURATED_STAND_IN = MASK_MAGNITUDE / 2
"""A weight's value before it was clipped is not stored. This shows whether that value matters."""
_LARGEST_LOSS = float(np.finfo("float16").smallest_subnormal) / 2
"""The same for a tiny weight, which rounding may have moved this far."""


class _Shadow(NamedTuple):
    """The logical values that a tensor would have had, but for `cause`."""

    values: Array
    cause: Cause


def saturated_weights(build: Build) -> set[int]:
    """Return the weights that a compile may have clipped to ±65504, or left with few digits."""
    return {
        tensor
        for tensor, stored in build.weights.items()
        if stored.dtype == np.float16
        if (reaches(stored, LARGEST_HALF) and (np.abs(stored) == LARGEST_HALF).any())
        or (is_faint(stored) and stored.any())
    }


def _may_underflow(kernel: Kernel, operands: Sequence[Array], result: Array) -> bool:
    if not kernel.workload.uses("float16"):
        return False
    return is_faint(result) or any(is_faint(x) and x.any() for x in operands)


class OverflowWatch:
    """Follows the steps of one run."""

    def __init__(self, build: Build, saturated: Collection[int]) -> None:
        self._plan, self._causes, self._saturated = build.plan, Causes(build.plan), saturated
        self._shadows: dict[int, _Shadow] = {}
        self._last_reader = {t: step for step in build.plan.steps for t in step.inputs}
        self._warning: str | None = None

    def follow(
        self, step: PlanStep, operands: Sequence[Any], run: Callable[[], Sequence[Any]]
    ) -> Sequence[Any]:
        """Run a step on its stored operands, and return its results."""
        if self._warning:
            return run()
        with overflow_flag() as flag:
            results = run()
        is_shadowed = any(t in self._shadows or t in self._saturated for t in step.inputs)
        if isinstance(step, Kernel):
            is_suspect = is_shadowed or flag.is_raised or reaches(results[0], np.inf)
            if is_suspect or _may_underflow(step, operands, results[0]):
                self._follow_kernel(step, self._logical(step, operands), results[0])
        elif is_shadowed and isinstance(step, HostStep):
            self._judge_operands(step, operands)
        elif is_shadowed:
            self._follow_view(step, self._logical(step, operands), results[0])
        for tensor in self._shadows.keys() & step.inputs:
            if self._last_reader[tensor] is step and tensor not in self._plan.outputs.values():
                del self._shadows[tensor]
        return results

    def follow_control(
        self, step: PlanStep, operands: Mapping[int, Any], aliases: Mapping[int, int]
    ) -> None:
        """Follow a step that opens or closes a branch or a loop.

        `aliases` has the operand that each of some results is. Other operands are judged here.
        """
        passed = {new: self._shadows[old] for new, old in aliases.items() if old in self._shadows}
        for tensor in self._shadows.keys() & operands.keys():
            if tensor not in aliases.values():
                self._judge(tensor, operands[tensor], f"node '{step.name}' ({step.type})")
            if self._last_reader[tensor] is step and tensor not in self._plan.outputs.values():
                del self._shadows[tensor]
        self._shadows |= passed

    def warning(self, outputs: Mapping[str, Any]) -> str | None:
        """Return a message that names the cause and the fix, if the outputs were spoiled."""
        for name, tensor in self._plan.outputs.items():
            self._judge(tensor, outputs[name], f"output '{name}'")
        return self._warning

    def _judge(self, tensor: int, actual: Array, what: str) -> None:
        shadow = self._shadows.get(tensor)
        if shadow and not self._warning and _is_spoiled(actual, shadow):
            self._warning = f"{shadow.cause.event}, which spoils {what}. {shadow.cause.fix}."

    def _judge_operands(self, step: PlanStep, operands: Sequence[Any]) -> None:
        for tensor, actual in zip(step.inputs, operands, strict=True):
            self._judge(tensor, actual, f"an input of node '{step.name}' ({step.type})")

    def _logical(self, step: PlanStep, operands: Sequence[Array]) -> list[Array]:
        layouts = (self._plan.tensors[tensor].type.layout for tensor in step.inputs)
        return [
            layout.unpack_lanes_last(stored.reshape(layout.stored_shape))
            for layout, stored in zip(layouts, operands, strict=True)
        ]

    def _shadow_of(self, step: PlanStep, tensor: int, actual: Array) -> _Shadow | None:
        if tensor not in self._saturated:
            return self._shadows.get(tensor)
        values = widened(actual)
        if (largest := float(np.abs(values).max())) < 1:
            cause = self._causes.faint_weight(step, tensor, largest)
            return _Shadow(values + np.copysign(_LARGEST_LOSS, values), cause)
        values = np.where(
            abs(values) == LARGEST_HALF, np.sign(values) * _SATURATED_STAND_IN, values
        )
        # Clipping also made unequal numbers equal. Negative ones are masks, and were equal before.
        ramp = np.linspace(1, 1.5, values.size, dtype=np.float32).reshape(values.shape)
        values = np.where(values == _SATURATED_STAND_IN, values * ramp, values)
        return _Shadow(values, self._causes.weight(step, tensor))

    def _follow_view(self, step: PlanStep, operands: Sequence[Array], stored: Array) -> None:
        tensors = self._plan.tensors
        layout = tensors[step.outputs[0]].type.layout
        pairs = zip(step.inputs, operands, strict=True)
        shadows = {t: shadow for t, x in pairs if (shadow := self._shadow_of(step, t, x))}
        values, cause = next(iter(shadows.values()))
        if isinstance(step, Join):
            values = layout.unpack(stored).astype(accumulator_dtype(layout.dtype))
            for piece, shadow in shadows.items():
                strip = tensors[piece].strip
                values[slices_of(strip.box(layout.shape)) if strip else ...] = shadow.values
        elif isinstance(step, Part):
            values = values[slices_of(step.strip.box(values.shape))]
        self._shadows[step.outputs[0]] = _Shadow(values.reshape(layout.shape), cause)

    def _follow_kernel(self, kernel: Kernel, operands: Sequence[Array], stored: Array) -> None:
        pairs = list(zip(kernel.inputs, operands, strict=True))
        shadows = [self._shadow_of(kernel, tensor, actual) for tensor, actual in pairs]
        evaluation = UnboundedEvaluation(kernel.workload)
        try:
            unbounded = evaluation.unbounded(
                [
                    shadow.values if shadow else x
                    for shadow, x in zip(shadows, operands, strict=True)
                ]
            )
        except ShapeError:  # An index is out of range, though the run's own was not.
            self._judge_operands(kernel, operands)
            return
        actual = widened(kernel.workload.output.layout.unpack_lanes_last(stored))
        differs = _differences(actual, unbounded)
        if differs.any() and np.isfinite(actual[differs]).any():
            # The tiles add in another order, which is no part of what an overflow changes.
            is_in_range = np.isfinite(actual) & (np.abs(unbounded) <= LARGEST_HALF)
            if (differs & is_in_range).any():
                bounded = widened(evaluation.bounded(operands))
                differs &= ~is_in_range | _differences(bounded, unbounded)
        cause = next(self._suspects(kernel, operands, shadows, evaluation.extremes), None)
        if differs.any() or (cause and not np.isfinite(actual).all()):
            cause = cause or self._causes.overflow(kernel, len(kernel.workload.shapes) - 1, None)
            self._shadows[kernel.outputs[0]] = _Shadow(np.where(differs, unbounded, actual), cause)

    def _suspects(
        self,
        kernel: Kernel,
        operands: Sequence[Array],
        shadows: Sequence[_Shadow | None],
        extremes: Mapping[int, Extremes],
    ) -> Iterator[Cause]:
        """Yield what may have changed a kernel's result, the likeliest cause first."""
        for tensor, actual, shadow in zip(kernel.inputs, operands, shadows, strict=True):
            if shadow and tensor not in self._saturated and _is_spoiled(actual, shadow):
                yield shadow.cause
        shadowed = {position: shadow for position, shadow in enumerate(shadows) if shadow}
        own = self._causes.within(kernel, extremes, shadowed)
        causes = [*own, *(shadow.cause for shadow in shadowed.values())]
        yield from sorted(causes, key=lambda cause: (cause.may_be_mask, not cause.is_overflow))


def _differences(actual: Array, unbounded: Array) -> Array:
    """Return where two results differ by more than a rounding."""
    differs: Array = np.asarray(actual != unbounded)
    if actual.dtype.kind != "f" or not differs.any():
        return differs
    sizes = np.abs(unbounded)
    noise = _ROUNDING * np.where(sizes <= LARGEST_HALF, sizes, 0).max()
    # A division by infinity leaves 0, and a later factor can make much of what that should be.
    allowed = np.where(actual == 0, 0, np.maximum(_TOLERANCE * sizes, noise))
    is_close = (np.abs(actual - unbounded) <= allowed) & np.isfinite(unbounded)
    return np.asarray(differs & ~is_close & ~(np.isnan(actual) & np.isnan(unbounded)))


def _is_spoiled(actual: Array, shadow: _Shadow) -> bool:
    """Return whether a tensor is too far from its shadow, or holds a NaN that the cause made."""
    if kind_of(actual.dtype) != "f":
        return not np.array_equal(actual, shadow.values)
    actual, expected = widened(actual), shadow.values
    if shadow.cause.may_be_mask:
        is_masked = (expected <= -MASK_MAGNITUDE) & (actual < -LARGEST_HALF / 2)
        is_given = ~np.isfinite(expected) & ~np.isfinite(actual)
        actual, expected = actual[~(is_masked | is_given)], expected[~(is_masked | is_given)]
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return True
    error = np.abs(actual.astype(float) - expected).max(initial=0)
    return bool(error > _TOLERANCE * np.abs(expected).max(initial=0))
