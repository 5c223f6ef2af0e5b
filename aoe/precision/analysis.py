"""Computes a fused graph in float32, to see which of its roundings to 16 bits do harm.

The forward pass gives each value's range. A backward pass gives the outputs' sensitivity to each
value, and that times the value's rounding error is what the rounding adds to the outputs' error.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from ml_dtypes import finfo

from aoe.errors import AoeError
from aoe.frontend.host.evaluator import run_on_host
from aoe.kernels.errors import KernelError
from aoe.kernels.ir.control import Control
from aoe.kernels.ir.elementwise import LARGEST_HALF
from aoe.kernels.ir.formats import BFLOAT16, HALF_TYPES, Array, is_float
from aoe.kernels.ir.graph import HostProgram, Node, Value
from aoe.kernels.ir.primitives import Primitive, accumulator_dtype
from aoe.kernels.overflow import MASK_MAGNITUDE
from aoe.passes.fusion import FusedNodes
from aoe.passes.layout import Layouts
from aoe.precision import control_flow
from aoe.precision.gradients import assumed_gradient, operand_gradient
from aoe.precision.roundings import Culprits, Reading

HEADROOM = 4
"""No value that matters stays in float16 if this many times its size would overflow."""

_HARMLESS_CHANGE = 0.01

_Values: TypeAlias = MutableMapping[Value, Any]


class Analysis:
    """One inference in float32. It holds the results of kernels, and computes their steps anew.

    What cannot be computed, such as the branch that the inputs do not take, is left unknown.
    """

    def __init__(
        self,
        layouts: Layouts,
        roundings: Mapping[Reading, Culprits],
        inputs: Mapping[str, Any],
        draws: Mapping[str, Any],
    ) -> None:
        self._graph, self._roundings, self._draws = layouts.graph, roundings, draws
        self._stages = [s.nodes if isinstance(s, FusedNodes) else (s,) for s in layouts.stages]
        workloads = (s.workload for s in layouts.stages if isinstance(s, FusedNodes))
        self._half = BFLOAT16 if any(each.uses(BFLOAT16) for each in workloads) else "float16"
        self._culprits_of = defaultdict[Value, set[Culprits]](set)
        for (_, value), culprits in roundings.items():
            self._culprits_of[value].add(culprits)
        self._known: _Values = {v: _widened(inputs[n]) for n, v in self._graph.inputs.items()}
        self._large: dict[Value, int] = {}
        """The values that come near float16's limit, each with the first stage that has it."""
        with np.errstate(all="ignore"):
            for position, nodes in enumerate(self._stages):
                values = self._compute(nodes, self._known)
                self._known.update({v: values[v] for v in nodes[-1].outputs if v in values})
                for value in (v for node in nodes for v in (*node.inputs, *node.outputs)):
                    if self._is_large(value, values):
                        self._large.setdefault(value, position)

    def overflows(self) -> set[Culprits]:
        """Return the roundings that overflow or nearly do, where that would change an output."""
        with np.errstate(all="ignore"):
            harmful = [v for v, position in self._large.items() if self._does_harm(v, position)]
        return {culprits for value in harmful for culprits in self._culprits_of[value]}

    def noise(self, probes: Mapping[str, Array]) -> dict[Culprits, float]:
        """Return the variance that each rounding adds to the sum of the outputs times `probes`."""
        noise = dict.fromkeys(self._roundings.values(), 0.0)
        gradients: dict[Value, Array] = {}

        def pass_back(reader: Node | None, value: Value, values: _Values, gradient: Array) -> None:
            if not np.isfinite(gradient).all():
                gradient = np.nan_to_num(gradient, nan=0, posinf=0, neginf=0)
            if culprits := self._roundings.get((reader, value)):
                noise[culprits] += _variance(gradient * _rounding_error(values[value], self._half))
            if not value.is_constant:
                gradients[value] = gradients[value] + gradient if value in gradients else gradient

        with np.errstate(all="ignore"):
            for name, value in self._graph.outputs.items():
                if _is_numeric(self._known.get(value)) and name in probes:
                    probe = np.resize(probes[name], self._known[value].shape)
                    pass_back(None, value, self._known, probe)
            for nodes in reversed(self._stages):
                if any(value in gradients for value in nodes[-1].outputs):
                    values = self._compute(nodes, self._known)
                    for node in reversed(nodes):
                        for value, gradient in self._operand_gradients(node, values, gradients):
                            pass_back(node, value, values, gradient)
        return noise

    def _operand_gradients(
        self, node: Node, values: _Values, gradients: dict[Value, Array]
    ) -> Iterator[tuple[Value, Array]]:
        if isinstance(node.operation, Control):
            for result, source in control_flow.passed_on(node, values).items():
                if result in gradients:
                    yield source, control_flow.like(gradients.pop(result), result, source)
            return
        results = [(values[v], gradients.pop(v)) for v in node.outputs if v in gradients]
        operands: list[Any] = [values.get(value) for value in node.inputs]
        for position, (value, operand) in enumerate(zip(node.inputs, operands, strict=True)):
            is_wanted = not value.is_constant or (node, value) in self._roundings
            if not (results and is_wanted and _is_numeric(operand)):
                continue
            if isinstance(node.operation, Primitive):
                yield value, operand_gradient(node.operation, operands, *results[0], position)
            else:
                yield value, assumed_gradient(operand, results)

    def _compute(self, nodes: Sequence[Node], given: Mapping[Value, Any]) -> _Values:
        """Return the operands and results of a stage's nodes, computing those not given."""
        values: _Values = {}
        for node in nodes:
            for value in (*node.inputs, *node.outputs):
                if value in given:
                    values[value] = given[value]
                elif value.is_constant and value not in values:
                    values[value] = _widened(value.elements())
            is_ready = all(value in values for value in node.inputs)
            if isinstance(node.operation, Control):
                values.update(control_flow.results_of(node, values))
            elif is_ready and not all(value in values for value in node.outputs):
                results = self._results(node, [values[value] for value in node.inputs])
                values.update(zip(node.outputs, map(_widened, results), strict=False))
        return values

    def _results(self, node: Node, operands: Sequence[Any]) -> Sequence[Any]:
        if all(value.name in self._draws for value in node.outputs):
            return [self._draws[value.name] for value in node.outputs]
        try:
            if isinstance(node.operation, HostProgram):
                pairs = zip(node.inputs, operands, strict=True)
                typed = [np.asarray(x, v.dtype) if is_float(v.dtype) else x for v, x in pairs]
                return run_on_host(node.operation, typed)
            return [node.operation.evaluate(operands, accumulator_dtype(node.output.dtype))]
        except (AoeError, KernelError):
            return []

    def _is_large(self, value: Value, values: _Values) -> bool:
        if value not in self._culprits_of or value in self._large or value not in values:
            return False
        if self._half == BFLOAT16:  # It has the range of float32.
            return False
        x, limit = values[value], _limit_for(value)
        return not -limit <= x.min(initial=0) <= x.max(initial=0) <= limit and bool(
            _is_beyond(x, limit).any()
        )

    def _does_harm(self, value: Value, position: int) -> bool:
        """Let a value overflow, and follow that until it spoils a number or has died out."""
        x = self._compute(self._stages[position], self._known)[value]
        overflown = np.copysign(LARGEST_HALF if value.is_constant else np.inf, x)
        is_beyond = _is_beyond(x, _limit_for(value))
        changed = {value: np.asarray(np.where(is_beyond, overflown, x), x.dtype)}
        for nodes in self._stages[position:]:
            if not any(operand in changed for node in nodes for operand in node.inputs):
                continue
            if not isinstance(nodes[-1].operation, Primitive):
                return True
            if (result := nodes[-1].output) not in self._known:
                continue
            read = {v: self._known[v] for n in nodes for v in n.inputs if v in self._known}
            new, old = self._compute(nodes, ChainMap(changed, read))[result], self._known[result]
            if _is_spoiled(new, old):
                return True
            if (np.isinf(new) & np.isfinite(old)).any():
                changed[result] = new
        return not changed.keys().isdisjoint(self._graph.outputs.values())


def _limit_for(value: Value) -> float:
    return LARGEST_HALF if value.is_constant else LARGEST_HALF / HEADROOM


def _is_beyond(x: Array, limit: float) -> Array:
    """Return where numbers pass the limit, other than masks, which stand for infinity anyway."""
    return np.asarray((np.abs(x) > limit) & (x > -MASK_MAGNITUDE) & np.isfinite(x))


def _is_spoiled(new: Array, old: Array) -> bool:
    """Return whether a result has a new NaN, or a finite number that is far off."""
    if old.dtype.kind != "f":
        return not np.array_equal(new, old)
    is_compared = np.isfinite(old) & ~np.isinf(new) & (old > -MASK_MAGNITUDE)
    allowed = _HARMLESS_CHANGE * np.abs(old).max(where=is_compared, initial=0)
    return not (np.abs(new - old) <= allowed).all(where=is_compared)


def _rounding_error(x: Array, half: str) -> Array:
    largest = float(finfo(half).max)
    held = np.nan_to_num(x.clip(-largest, largest))
    return np.asarray(held - held.astype(half))


def _variance(effects: Array) -> float:
    """Average two estimates: for errors that are independent, and for those that add up."""
    effects = effects.ravel().astype(np.float64)
    return float(np.nan_to_num(effects @ effects + effects.sum() ** 2, posinf=1e300)) / 2


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _widened(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        return value
    return np.asarray(value, np.float32 if value.dtype in HALF_TYPES else None)
