"""Follows the constants that float16 cannot hold: guards, scales and masks.

A value that such a constant reaches is extreme, with an estimate of the magnitude that it may take.
It stays so until a step brings it back into range, as a Log does for `x + 1e-10`.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from aoe.kernels.ir.control import passed_through
from aoe.kernels.ir.elementwise import LARGEST_HALF, SMALLEST_NORMAL_HALF
from aoe.kernels.ir.formats import Array, is_float
from aoe.kernels.ir.graph import Graph, Node, Value
from aoe.kernels.ir.primitives import Map, Move, Pad, Reduce, Reshape, Window
from aoe.kernels.ir.quantized import number_of
from aoe.kernels.ir.rounding import is_arithmetic
from aoe.passes.borders import given_by_the_host
from aoe.passes.whole_numbers import is_on_vector_unit

_LARGEST_SCORE = 999.0
"""Beside a larger mask, float16 rounds the scores of a wholly masked row to halves or worse."""
_ANY_MASK = float(np.finfo("float32").max)
_SCALINGS = (Map("mul"), Map("div"))
_EXPONENTS = {"sqrt": 0.5, "reciprocal": -1.0}
_SINGULAR_OPERANDS = {"log": 0, "sqrt": 0, "reciprocal": 0, "pow": 0, "div": 1}
"""For each function, the operand that a guard keeps from 0."""
_NEAR_ZERO = (Map("log1p"), Map("expm1"))
"""These functions are there for their tiny results."""


class Extremes:
    """The part of a graph in which numbers may be too small or too large for float16."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: set[Node] = set()
        """These nodes must compute in the model's own type."""
        self.values: set[Value] = set()
        """These values must be stored in it."""
        self._readers = graph.readers()
        self._producers = {value: node for node in graph.nodes for value in node.outputs}
        self._outputs = set(graph.outputs.values())
        self._scores = self._before_softmax(graph)
        self._given_masks = given_by_the_host(graph) & self._added_to_scores(graph)
        self._magnitudes: dict[Value, float] = {}
        for node in graph.nodes:
            if is_on_vector_unit(node):
                self._follow(node)
            for operand, result in passed_through(node):
                if operand in self._magnitudes:
                    self._magnitudes[result] = self._magnitudes[operand]
        self.values.update(self._magnitudes)
        self._keep_tiny_outputs(graph)

    def applies_mask(self, node: Node) -> bool:
        """Return whether a node makes the scores of a softmax extreme, other than by a scale."""
        is_extreme = node.output in self._scores and node.output in self._magnitudes
        return is_extreme and node.operation not in _SCALINGS

    def _keep_tiny_outputs(self, graph: Graph) -> None:
        """Protect the element-wise steps that take a result which may be tiny to an output."""
        tiny: set[Value] = set()
        steps = [node for node in graph.nodes if isinstance(node.operation, Map | Reshape)]
        for node in filter(is_on_vector_unit, steps):
            if node.operation in _NEAR_ZERO or not tiny.isdisjoint(node.inputs):
                tiny.update(value for value in node.outputs if is_float(value.dtype))
        wanted = tiny & self._outputs
        for node in reversed(steps):
            if node.output in wanted:
                self.nodes.add(node)
                wanted.update(tiny.intersection(node.inputs))
        self.values |= wanted

    def _follow(self, node: Node) -> None:
        if node.operation in _NEAR_ZERO:
            self.nodes.add(node)
        magnitudes = [self._magnitude_of(value, node) for value in node.inputs]
        if isinstance(node.operation, Pad) and not self._only_meets_max_pools(node.output):
            magnitudes.append(self._extreme_in(np.array(node.operation.value, float), node))
        if not any(magnitudes):
            return
        self.nodes.add(node)
        for value, magnitude in zip(node.inputs, magnitudes, strict=False):
            # What meets a tiny constant or an extreme scale is likely to be extreme itself.
            if value.is_constant and magnitude and (magnitude < 1 or node.operation in _SCALINGS):
                for operand in node.inputs:
                    self._store_with_source(operand)
        result = self._result_magnitude(node, magnitudes)
        if result and is_float(node.output.dtype) and self._is_extreme(result, node):
            self._magnitudes[node.output] = result

    def _store_with_source(self, value: Value) -> None:
        """Keep a value in its own type, and also what it is a view of."""
        while is_float(value.dtype) and (producer := self._producers.get(value)):
            self.values.add(value)
            if not isinstance(producer.operation, Reshape):
                return
            [value] = producer.inputs

    def _result_magnitude(self, node: Node, magnitudes: list[float]) -> float:
        """Estimate the result's extreme magnitude from the operands'. 0 stands for ordinary."""
        if node.operation in _SCALINGS:
            return self._scaled_magnitude(node, magnitudes)
        if is_arithmetic(node) or not isinstance(node.operation, Map):
            return max(magnitudes)
        exponent = _EXPONENTS.get(node.operation.function)
        if node.operation == Map("pow"):
            exponent = number_of(node.inputs[1])
        with np.errstate(all="ignore"):
            return float(np.power(magnitudes[0], exponent)) if magnitudes[0] and exponent else 0

    def _scaled_magnitude(self, node: Node, magnitudes: list[float]) -> float:
        first, last = magnitudes
        a, b = (
            magnitude or abs(number_of(value) or 1)
            for value, magnitude in zip(node.inputs, magnitudes, strict=True)
        )
        are_computed = not any(value.is_constant for value in node.inputs)
        if node.operation == Map("mul"):
            # The reciprocal of a guarded norm is large only beside the zeros that it multiplies.
            is_normalized = are_computed and a * b > 1 and not (first and last)
            return 0 if is_normalized and node.output not in self._scores else a * b
        producer = self._producers.get(node.inputs[0])
        is_mean = producer is not None and isinstance(producer.operation, Reduce) and not first
        return 0 if last and (are_computed or is_mean) else a / b

    def _magnitude_of(self, value: Value, reader: Node) -> float:
        if not is_float(value.dtype):
            return 0
        if not value.is_constant:
            is_mask = value in self._given_masks and reader.output in self._scores
            return _ANY_MASK if is_mask else self._magnitudes.get(value, 0)
        # Weights are not read: only scalars, and the tensors that stand where guards and masks do.
        may_mask = reader.output in self._scores and value.size > max(value.shape, default=1)
        if value.size == 1 or may_mask or self._may_guard(reader):
            with suppress(FileNotFoundError):
                return self._extreme_in(value.elements(), reader)
        return 0

    def _extreme_in(self, constant: Array, reader: Node) -> float:
        """Return a constant's largest finite magnitude, if it is extreme for `reader`, or 0."""
        finite = constant[np.isfinite(constant)]
        largest = float(np.abs(finite).max(initial=0))
        if not self._is_extreme(largest, reader):
            return 0
        if largest < 1:
            return largest
        # A bound that is far away never acts.
        is_idle_bound = (reader.operation == Map("max") and finite.max() < 0) or (
            reader.operation == Map("min") and finite.min() > 0
        )
        return 0 if is_idle_bound or self._is_safe_mask(constant, reader) else largest

    def _is_extreme(self, magnitude: float, node: Node) -> bool:
        limit = _LARGEST_SCORE if node.output in self._scores else LARGEST_HALF
        return 0 < magnitude < SMALLEST_NORMAL_HALF or magnitude > limit

    def _is_safe_mask(self, mask: Array, node: Node) -> bool:
        """Return whether a large constant, as a softmax's last mask, acts the same in float16."""
        shift = self._shift_by_maximum(node.output)
        after = [each.operation for each in self._readers[shift.output]] if shift else []
        if shift is None or after != [Map("exp")]:
            return False
        if node.operation == Map("where"):
            return bool(mask.max() < 0)
        if node.operation != Map("add"):
            return False
        peak = self._producers[shift.inputs[1]].operation
        assert isinstance(peak, Reduce)
        masks_no_whole_row = (np.abs(mask.max(axis=peak.axes)) <= _LARGEST_SCORE).all()
        return bool(masks_no_whole_row)

    def _may_guard(self, node: Node) -> bool:
        return node.operation in (Map("add"), Map("max"), Map("where")) and any(
            reader.inputs[_SINGULAR_OPERANDS[reader.operation.function]] is node.output
            for reader in self._readers[node.output]
            if isinstance(reader.operation, Map) and reader.operation.function in _SINGULAR_OPERANDS
        )

    def _only_meets_max_pools(self, value: Value) -> bool:
        return value not in self._outputs and all(
            isinstance(reader.operation, Window) and reader.operation.reducer == "max"
            for reader in self._readers[value]
        )

    def _shift_by_maximum(self, value: Value) -> Node | None:
        """Return the node `value - max(value)`, with which a softmax starts, if there is one."""
        readers = self._readers[value]
        peaks = [
            each.output
            for each in readers
            if isinstance(each.operation, Reduce) and each.operation.reducer == "max"
        ]
        shifts = (each for each in readers if each.operation == Map("sub"))
        return next((each for each in shifts if each.inputs[1] in peaks), None)

    def _before_softmax(self, graph: Graph) -> set[Value]:
        """Return the operands of softmaxes, and what plain arithmetic makes those from."""
        scores: set[Value] = set()
        for node in reversed(graph.nodes):
            scores.update(value for value in node.outputs if self._shift_by_maximum(value))
            if is_arithmetic(node) and node.output in scores:
                scores.update(value for value in node.inputs if is_float(value.dtype))
        return scores

    def _added_to_scores(self, graph: Graph) -> set[Value]:
        """Return the values that are added to scores at run time, perhaps after some moves."""
        added: set[Value] = set()
        for node in reversed(graph.nodes):
            if node.operation == Map("add") and node.output in self._scores:
                added.update(() if any(v.is_constant for v in node.inputs) else node.inputs)
            elif isinstance(node.operation, Move) and node.output in added:
                added.update(node.inputs)
        return added
