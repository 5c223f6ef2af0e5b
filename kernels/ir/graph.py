"""A graph of primitives, in which constants fold as it is built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from aoe.kernels.errors import OpenSizeError, ShapeError, UnsupportedError
from aoe.kernels.ir.folding import FOLDED_ELEMENTS, TERMS_PER_ELEMENT, Fold, keep_if_worthwhile
from aoe.kernels.ir.formats import BFLOAT16, Array, Shape
from aoe.kernels.ir.host_cost import HostCost
from aoe.kernels.ir.sizes import is_open

if TYPE_CHECKING:
    from aoe.kernels.ir.primitives import Primitive

DTYPES = frozenset(
    {"bool", "float16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
"""The element types that every target has."""
ALL_DTYPES = DTYPES | {BFLOAT16}
"""Those that some target has."""
OPAQUE = "opaque"
"""The type of what only the host can hold: sequences, strings, shapes that depend on data."""
FASTER_ON_HOST = "a tune measured it to be faster there"
"""The reason of a host node that has a lowering all the same."""


@dataclass(frozen=True, slots=True)
class Origin:
    """A node of the user's model."""

    name: str
    type: str
    revision: str = field(default="", compare=False)
    """A digest of a custom operator's code."""


@dataclass(eq=False, slots=True)
class Value:
    """A tensor in a graph."""

    shape: Shape
    dtype: str
    name: str = ""
    """The model's tensor that this value equals, if any."""
    load: Callable[[], Any] | None = None
    """Returns a constant's elements. Weights are never read until a model is built."""
    blocks: Blocks | None = None
    """What a constant matrix is dequantized from, for a target that can multiply by that."""
    sizes: Array | None = None
    """The elements as objects, if they follow from shapes and some of them are open."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.load is not None

    def elements(self) -> Array:
        """Return a constant's elements. Raises `UnsupportedError` for any other value."""
        if self.load is None:
            raise UnsupportedError(f"'{self.name}' is not known until the model runs")
        array: Array = self.load()
        keep_if_worthwhile(self, array)
        return array


@dataclass(frozen=True, slots=True)
class Blocks:
    """The constant operands of a MatMulNBits."""

    codes: Value
    scales: Value
    zeros: Value | None
    bits: int


def constant(values: Any, dtype: str | None = None) -> Value:
    array = np.asarray(values, dtype)
    return Value(array.shape, array.dtype.name, load=lambda: array)


@dataclass(frozen=True, slots=True)
class HostNode:
    """A node that is left to the host, with the reason."""

    origin: Origin
    domain: str
    reason: str
    runnable: bool = True


@dataclass(frozen=True, slots=True, weakref_slot=True)
class HostProgram:
    """An operator with no lowering, or a region of them, as a serialised model for the host."""

    model: bytes
    domain: str
    reason: str
    runnable: bool = True
    may_join: bool = field(default=False, compare=False)
    """Whether it may share a region, and so a session of ONNX Runtime, with its neighbours."""
    members: tuple[HostNode, ...] = field(default=(), compare=False)
    """The nodes of a region of several. A compiled model's file does not keep them."""
    cost: HostCost | None = field(default=None, compare=False)
    """What the compiler found it to cost. With None, it is estimated from its shapes."""


@dataclass(eq=False, slots=True)
class Node:
    """One operation in a graph, with the nodes of the user's model that it comes from."""

    operation: Primitive | HostProgram
    inputs: list[Value]
    outputs: list[Value]
    origins: tuple[Origin, ...]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def revision(self) -> str:
        return "".join(origin.revision for origin in self.origins)


def may_join_region(node: Node) -> bool:
    """Return whether a node is the host's, and may share a session with its neighbours."""
    return isinstance(node.operation, HostProgram) and node.operation.may_join


@dataclass(slots=True)
class Graph:
    """Nodes in an order in which they can run."""

    inputs: dict[str, Value] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    origins: tuple[Origin, ...] = ()
    """Where the nodes that are added next come from."""
    dtypes: frozenset[str] = ALL_DTYPES
    """The element types that they may have."""
    fold_limit: int = FOLDED_ELEMENTS
    """The most elements that a constant may grow to. A larger one is left to a node."""

    def add(self, primitive: Primitive, inputs: Sequence[Value], dtype: str) -> Value:
        """Apply a primitive. Constant operands give a constant, and no node, within the limit."""
        inputs = list(inputs)
        result = Value(primitive.result_shape([value.shape for value in inputs]), dtype)
        if any(value.dtype not in self.dtypes for value in (*inputs, result)):
            raise UnsupportedError("only the host has this element type")
        if result.size != 0 and any(value.size == 0 for value in inputs):
            raise UnsupportedError("a tensor has no elements")
        if self._folds(primitive, inputs, result):
            result.load = Fold(lambda arrays: primitive.evaluate(arrays, dtype), inputs)
            if max(value.size for value in (*inputs, result)) <= 8:
                _fold_now(result)
        elif result.size == 0:
            raise UnsupportedError("a tensor has no elements")
        else:
            self.nodes.append(Node(primitive, inputs, [result], self.origins))
        return result

    def _folds(self, primitive: Primitive, inputs: Sequence[Value], result: Value) -> bool:
        if primitive.is_open or not all(value.is_constant for value in inputs):
            return False
        terms = primitive.terms([value.shape for value in inputs])
        is_quick = terms <= TERMS_PER_ELEMENT * self.fold_limit
        return is_quick and result.size <= max([self.fold_limit, *(x.size for x in inputs)])

    def of_sizes(self, sizes: Array, dtype: str) -> Value:
        """Return a tensor of these whole numbers. Only an `OpenGraph` takes open ones."""
        return constant(sizes, dtype)

    def assume_equal(self, a: int, b: int) -> None:
        """Raise `ShapeError` if two sizes differ. An `OpenGraph` may leave that to each run."""
        if a != b:
            raise (OpenSizeError if is_open(a, b) else ShapeError)(f"sizes {a} and {b} differ")

    def assume_at_most(self, a: int, b: int) -> None:
        """Raise `ShapeError` if `a` exceeds `b`. An `OpenGraph` may leave that to each run."""
        if a > b:
            raise ShapeError(f"size {a} exceeds {b}")

    def readers(self) -> dict[Value, list[Node]]:
        """Return the nodes that read each value."""
        readers: dict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                readers[value].append(node)
        return readers

    def shared_values(self) -> set[Value]:
        """Return the outputs, and the values that are read more than once."""
        shared = {value for value, nodes in self.readers().items() if len(nodes) > 1}
        return shared.union(self.outputs.values())

    def rewritten(self, rule: Callable[[Graph, Node], Value | None]) -> Graph:
        """Return a copy in which `rule` may replace each node by adding others.

        The rule sees the node with its inputs already replaced, and returns None to keep it. Dead
        nodes are dropped.
        """
        graph = Graph(dict(self.inputs), fold_limit=self.fold_limit)
        replaced: dict[Value, Value] = {}
        for old in self.nodes:
            inputs = [replaced.get(value, value) for value in old.inputs]
            node = Node(old.operation, inputs, old.outputs, old.origins)
            graph.origins = node.origins
            result = rule(graph, node)
            if result is None:
                graph.nodes.append(node)
            else:
                result.name = result.name or node.output.name
                replaced[node.output] = result
        graph.outputs = {name: replaced.get(value, value) for name, value in self.outputs.items()}
        graph.nodes = _reaching(graph.outputs.values(), graph.nodes)
        return graph


def _fold_now(value: Value) -> None:
    """Fold shape arithmetic now, so that a fault in it is blamed on its node."""
    try:
        value.elements()
    except FileNotFoundError:
        return  # It needs an absent weight; only building the model will miss it.


def _reaching(outputs: Iterable[Value], nodes: Sequence[Node]) -> list[Node]:
    needed = set(outputs)
    kept = []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]
