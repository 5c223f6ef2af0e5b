"""Removes the moves and the repeated computations that need no kernel.

The ONNX rules of the same purpose cannot replace these passes, which also see what exists only
after lowering: the reshapes and transposes that a lowering puts around a primitive, the nodes of an
unrolled loop or an inlined branch, and the steps that two different nodes have in common.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

from aoe.kernels.ir.graph import Graph, HostProgram, Node, Value
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.primitives import MatMul, Reshape, Transpose
from aoe.kernels.ir.sizes import is_open


def compose_permutations(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """Return the permutation of one transpose that does `first` and then `second`."""
    return [first[axis] for axis in second]


def merge_moves(graph: Graph) -> Graph:
    """Merge chains of reshapes and of transposes, and let MatMul do its operands' transposes."""
    producers: dict[Value, Node] = {}

    def merge(rewritten: Graph, node: Node) -> Value | None:
        known = len(rewritten.nodes)
        result = _merge_chain(rewritten, node, producers) or _absorb_transposes(
            rewritten, node, producers
        )
        for added in [node] if result is None else rewritten.nodes[known:]:
            producers[added.output] = added
        return result

    return graph.rewritten(merge)


def merge_repeats(graph: Graph) -> Graph:
    """Compute once what the graph computes several times from the same values."""
    computed: dict[Hashable, Value] = {}

    def merge(_: Graph, node: Node) -> Value | None:
        if isinstance(node.operation, HostProgram):
            return None  # It may draw random numbers.
        # What an open model makes of shapes is no constant, and each layer has its own numbers.
        operands = map(_number_or_self, node.inputs) if is_open(*node.output.shape) else node.inputs
        first = computed.setdefault((node.operation, node.output.dtype, *operands), node.output)
        return None if first is node.output else first

    return graph.rewritten(merge)


def _number_or_self(value: Value) -> Hashable:
    if value.is_constant and value.size == 1:
        with suppress(FileNotFoundError):
            return value.shape, value.dtype, value.elements().tobytes()
    return value


def _merge_chain(graph: Graph, outer: Node, producers: Mapping[Value, Node]) -> Value | None:
    """Merge two reshapes or two transposes into one, or return None for any other pair."""
    inner = producers.get(outer.inputs[0]) if outer.inputs else None
    if inner is None:
        return None
    match inner.operation, outer.operation:
        case Reshape(), Reshape(shape):
            return Expr(graph, inner.inputs[0]).reshape(shape).value
        case Transpose(p), Transpose(q):
            return Expr(graph, inner.inputs[0]).transpose(compose_permutations(p, q)).value
    return None


def _absorb_transposes(graph: Graph, node: Node, producers: Mapping[Value, Node]) -> Value | None:
    """Rewrite matmul(a, transpose(b)) as matmul(a, b, transpose_b), and the same for `a`.

    What is left of a larger permutation keeps the last axis in place, so it is a plain copy.
    """
    if not isinstance(node.operation, MatMul):
        return None
    operands = list(node.inputs)
    flags = [node.operation.transpose_a, node.operation.transpose_b]
    for position, operand in enumerate(node.inputs):
        match producers.get(operand):
            case Node(Transpose((*batch, row, column)), [source]) if row == source.rank - 1:
                operands[position] = Expr(graph, source).transpose([*batch, column, row]).value
                flags[position] = not flags[position]
    if operands == node.inputs:
        return None
    return graph.add(MatMul(*flags), operands, node.output.dtype)
