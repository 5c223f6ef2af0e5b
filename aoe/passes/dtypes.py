"""Chooses the element types in which kernels store, read and compute their values."""

from collections.abc import Mapping, Sequence

from aoe.kernels.ir.formats import BFLOAT16, HALF_TYPES, is_float
from aoe.kernels.ir.graph import Graph, HostProgram, Node, Value
from aoe.kernels.ir.manual.primitive import Handwritten
from aoe.kernels.ir.primitives import (
    Conv,
    Gather,
    Map,
    MatMul,
    Move,
    Reduce,
    Reshape,
    Window,
    accumulator_dtype,
)
from aoe.kernels.ir.quantized import is_integer_matmul, rescales
from aoe.options.precision import Level
from aoe.passes.borders import given_by_the_host
from aoe.passes.copies import copies_of_halves, shared_with_the_host
from aoe.passes.extremes import Extremes
from aoe.passes.precision import Origins
from aoe.passes.whole_numbers import whole_number_arithmetic


class Dtypes:
    """The types on a chip: by default `half` in memory, and float32 where numbers are summed.

    Guards, extreme scales, masks and whole numbers also keep the model's own type.
    """

    def __init__(
        self, graph: Graph, levels: Mapping[Origins, Level], half: str = "float16"
    ) -> None:
        self._half = half
        self._wide = {node for node in graph.nodes if levels.get(node.origins)}
        self._wide |= _scale_producers(graph)
        self._given = given_by_the_host(graph)
        """These values come in the model's own type, whatever reads them."""
        readers, outputs = graph.readers(), set(graph.outputs.values())
        self._extremes = Extremes(graph)
        whole_nodes, whole_values = whole_number_arithmetic(graph)
        self._protected = (self._extremes.nodes | whole_nodes) - self._wide
        """float16 would lose these nodes' numbers, so no precision mode gives it to them."""
        self._read_wide = {value for node in self._protected for value in node.inputs}
        self._stored_wide = {
            value
            for value in self._extremes.values | whole_values
            if value in outputs or not all(map(_uses_cube, readers[value]))
        }
        for node in graph.nodes:
            if isinstance(node.operation, HostProgram):
                continue
            if isinstance(node.operation, Reshape):
                self._stored_wide.update(
                    node.outputs if node.inputs[0] in self._stored_wide else ()
                )
            elif isinstance(node.operation, Handwritten):
                self._stored_wide.update(node.outputs)
            elif node in self._wide:
                # What only the cube reads would be rounded anyway.
                is_seen = node.output in outputs or not all(map(_uses_cube, readers[node.output]))
                self._stored_wide.update(node.outputs if is_seen else ())

    def parts_from_cube(self, node: Node) -> bool:
        """Return whether a node is better not fused behind a Conv or a MatMul.

        Masked scores are float32. If the softmax's kernel applies the mask, they are never stored.
        """
        return node in self._protected and self._extremes.applies_mask(node)

    def stored(self, value: Value) -> str:
        """Return the type in which a kernel stores `value` as its result."""
        return value.dtype if value in self._stored_wide else self._narrowed(value)

    def operand(self, value: Value, reader: Node, kernel: Sequence[Node]) -> str:
        """Return the type in which `reader`, a node of `kernel`, reads `value` from memory."""
        if isinstance(reader.operation, Handwritten):
            return value.dtype
        if _uses_cube(reader):
            left, right = map(self._narrowed, reader.inputs[:2])
            return _as(left if left == right else self._narrowed(reader.output), value)
        is_free = value.is_constant or value in self._given
        is_wide = self._is_wide(kernel) or any(rescales(node.operation) for node in kernel)
        is_wide |= value in self._read_wide and self._is_protected(kernel)
        return value.dtype if is_free and is_wide else self.stored(value)

    def register(self, value: Value, kernel: Sequence[Node]) -> str:
        """Return the type in which `kernel` holds a scalar constant."""
        is_double = value.dtype == "float64" and (
            self._is_wide(kernel) or self._is_protected(kernel)
        )
        return value.dtype if is_double else _as("float32", value)

    def steps(self, kernel: Sequence[Node]) -> list[str]:
        """Return the type that each node of one kernel computes in."""
        summing = max(_summing_steps(kernel), _rescaling_steps(kernel))
        if self._is_protected(kernel):
            summing = len(kernel)
        return [self._step(node, position < summing) for position, node in enumerate(kernel)]

    def _step(self, node: Node, is_summing: bool) -> str:
        if isinstance(node.operation, Handwritten):
            return node.output.dtype
        if (node not in self._wide and node not in self._protected) or _uses_cube(node):
            narrowed = self._narrowed(node.output)
            is_wide = is_summing or (narrowed == BFLOAT16 and not _can_give_bfloat16(node))
            return _as("float32", node.output) if is_wide else narrowed
        is_own = node.output.dtype == "float64" or node.operation == Map("cast")
        return node.output.dtype if is_own else _as("float32", node.output)

    def _narrowed(self, value: Value) -> str:
        """Return a value's type in 16 bits. One that the model has in 16 bits keeps its own."""
        return value.dtype if value.dtype in HALF_TYPES else _as(self._half, value)

    def _is_wide(self, kernel: Sequence[Node]) -> bool:
        return not self._wide.isdisjoint(kernel)

    def _is_protected(self, kernel: Sequence[Node]) -> bool:
        return not self._protected.isdisjoint(kernel)


class ModelDtypes:
    """The types on a processor: the model's own, except that float16 is computed as float32.

    It is stored so between kernels too, since compilers do not vectorise its conversions. Weights,
    and what is shared with the host, stay in 16 bits.
    """

    def __init__(self, graph: Graph) -> None:
        self._in_own_type = given_by_the_host(graph) | shared_with_the_host(graph)
        self._copies = copies_of_halves(graph)
        for node in graph.nodes:
            if isinstance(node.operation, Reshape) and self._is_in_own_type(node.inputs[0]):
                self._in_own_type.add(node.output)

    def parts_from_cube(self, node: Node) -> bool:
        return False

    def stored(self, value: Value) -> str:
        return value.dtype if self._is_in_own_type(value) else _widened(value)

    def operand(self, value: Value, reader: Node, kernel: Sequence[Node]) -> str:
        is_bias = value.is_constant and isinstance(reader.operation, Map)
        return _widened(value) if is_bias else self.stored(value)

    def register(self, value: Value, kernel: Sequence[Node]) -> str:
        return value.dtype

    def steps(self, kernel: Sequence[Node]) -> list[str]:
        return [self._step(node) for node in kernel]

    def _step(self, node: Node) -> str:
        if node.operation != Map("cast"):
            return accumulator_dtype(node.output.dtype)
        return _widened(node.output) if node.output in self._copies else node.output.dtype

    def _is_in_own_type(self, value: Value) -> bool:
        return value.is_constant or value in self._in_own_type


def _widened(value: Value) -> str:
    return "float32" if value.dtype == "float16" else value.dtype


def _uses_cube(node: Node) -> bool:
    return isinstance(node.operation, Conv | MatMul)


def _can_give_bfloat16(node: Node) -> bool:
    """Return whether a node only moves or converts. The vector unit has no bfloat16 arithmetic."""
    is_conversion = node.operation == Map("cast") and node.output.dtype == BFLOAT16
    return is_conversion or isinstance(node.operation, Move | Gather)


def _scale_producers(graph: Graph) -> set[Node]:
    """Return the nodes that compute scales at run time. Many scales are too small for float16."""
    scales: set[Value] = set()
    producers = set()
    for node in reversed(graph.nodes):
        if not scales.isdisjoint(node.outputs):
            producers.add(node)
            scales.update(node.inputs if isinstance(node.operation, Map | Reshape) else ())
        if rescales(node.operation):
            scales.update(v for v in node.inputs[1:] if is_float(v.dtype) and not v.is_constant)
    return producers


def _summing_steps(nodes: Sequence[Node]) -> int:
    """Count the leading steps that are float32 at any precision, because they sum."""
    operations = [node.operation for node in nodes]
    if any(isinstance(op, Reduce | Window) and op.reducer == "sum" for op in operations):
        return len(nodes)
    if not _uses_cube(nodes[0]):
        return 0
    has_bias = operations[1:2] == [Map("add")] and any(v.is_constant for v in nodes[1].inputs)
    return 2 if has_bias else 1


def _rescaling_steps(nodes: Sequence[Node]) -> int:
    """Count the leading steps that are float32 because they rescale quantized numbers.

    There, a rounding to float16 could cost a whole quantization step.
    """
    count = max((n for n, node in enumerate(nodes, 1) if rescales(node.operation)), default=0)
    # Sums that are only scaled can leave the cube in float16, with no further conversion.
    return 1 if count == 2 and is_integer_matmul(nodes[0]) else count


def _as(float_dtype: str, value: Value) -> str:
    return float_dtype if is_float(value.dtype) else value.dtype
