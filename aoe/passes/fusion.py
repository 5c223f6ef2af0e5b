"""Groups primitives into kernels.

Only the last node's result leaves a group. So no path can leave a group and come back to it, and
the group can run where its last node stood.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aoe.kernels.ir.formats import Format
from aoe.kernels.ir.graph import ALL_DTYPES, Graph, HostProgram, Node, Origin, Value
from aoe.kernels.ir.primitives import Concat, Conv, Map, MatMul, Primitive, Reduce, Reshape
from aoe.kernels.ir.quantized import DEQUANTIZE, is_integer_matmul
from aoe.kernels.ir.workload import Place, Step, TensorType, Workload
from aoe.kernels.target import Target
from aoe.options.side_files.fusion_switches import Switches
from aoe.passes.borders import given_by_the_host, seen_by_the_host
from aoe.passes.dtypes import Dtypes, ModelDtypes

_CONV_FUSION = ("ConvFusion", "TbeConvCommonRules0FusionPass", "TbeConvDoubleInFusionPass")
_MATMUL_FUSION = (
    "MatMulFusion",
    "TbeMatmulElemwiseFusionPass",
    "TbeBatchMatMulElementWiseFusionPass",
)
_VECTOR_FUSION = ("VectorFusion", "TbeEltwiseFusionPass", "AutomaticUbFusion")
FUSION_NAMES = (*_CONV_FUSION, *_MATMUL_FUSION, *_VECTOR_FUSION)
"""The names that switch fusion in a `fusion_switch_file`: of each kind, ours and then Ascend's."""

_MAX_STEPS = 32
"""Bounds the look-ahead, which keeps fusion linear in the size of the graph."""


@dataclass(frozen=True, slots=True)
class FusedNodes:
    """The nodes of one kernel. Its workload has no formats or places yet."""

    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    workload: Workload

    @property
    def output(self) -> Value:
        return self.nodes[-1].output

    @property
    def origins(self) -> tuple[Origin, ...]:
        return tuple(dict.fromkeys(origin for node in self.nodes for origin in node.origins))


def fuse(
    graph: Graph, target: Target, dtypes: Dtypes | ModelDtypes, switches: Switches
) -> list[FusedNodes | Node]:
    """Return the kernels in running order, with the reshapes and host operators between them."""
    candidates, fit = _Candidates(graph), _Fit(graph, target)
    weights = {
        value
        for node in graph.nodes
        for value in node.inputs
        if value.is_constant and value.dtype in ALL_DTYPES
    }
    weight_place = target.lowering.weight_place(
        sum(v.size * np.dtype(v.dtype).itemsize for v in weights)
    )
    by_last_node: dict[Node, FusedNodes | Node] = {}
    # Integer sums are the widest tensors, so their kernels claim the steps after them first.
    for node in sorted(graph.nodes, key=lambda node: not is_integer_matmul(node)):
        if isinstance(node.operation, HostProgram | Reshape):
            by_last_node[node] = node
        elif node in candidates.free:
            alone, fused = _group_of([node], dtypes, weight_place), []
            may_join_others = switches.allows_fusion(*_switch_names(node))
            for nodes in candidates.from_head(node):
                # With its fusion off, a kernel still takes in the other steps of its own node.
                if not may_join_others and any(each.origins != node.origins for each in nodes):
                    break
                if candidates.ends_by_dequantizing_output(nodes):
                    break
                if isinstance(node.operation, Conv | MatMul) and dtypes.parts_from_cube(nodes[-1]):
                    break
                if not target.lowering.fuses(
                    (larger := _group_of(nodes, dtypes, weight_place)).workload
                ):
                    break
                fused.append(larger)
            group = next(filter(fit.holds_for, reversed(fused)), alone)
            candidates.free.difference_update(group.nodes)
            by_last_node[group.nodes[-1]] = group
    return [by_last_node[node] for node in graph.nodes if node in by_last_node]


def _switch_names(head: Node) -> tuple[str, ...]:
    if isinstance(head.operation, Conv):
        return _CONV_FUSION
    return _MATMUL_FUSION if isinstance(head.operation, MatMul) else _VECTOR_FUSION


class _Candidates:
    """Proposes candidate groups among the nodes that no kernel has claimed yet."""

    def __init__(self, graph: Graph) -> None:
        self.free = {n for n in graph.nodes if not isinstance(n.operation, HostProgram | Reshape)}
        self._readers = graph.readers()
        self._outputs = set(graph.outputs.values())
        self._position = {node: position for position, node in enumerate(graph.nodes)}

    def ends_by_dequantizing_output(self, nodes: Sequence[Node]) -> bool:
        """Return whether a Conv or MatMul group ends by dequantizing an output of the model.

        That step is left to the kernel that would lay the output out in rows.
        """
        last = nodes[-1]
        is_output = last.operation == DEQUANTIZE and last.output in self._outputs
        return is_output and isinstance(nodes[0].operation, Conv | MatMul)

    def from_head(self, head: Node) -> Iterator[Sequence[Node]]:
        """Yield ever larger runs of free nodes that start at `head` and have one result."""
        nodes = [head]
        waiting: set[Node] = set()
        while len(nodes) < _MAX_STEPS and nodes[-1].output not in self._outputs:
            # To go on is to keep the last result inside, so all of its readers must join.
            waiting.update(self._readers[nodes[-1].output])
            if not waiting <= self.free:
                return
            nodes.append(min(waiting, key=self._position.__getitem__))
            # A join only ever starts a kernel, and each of its branches would pay to find that out.
            if isinstance(nodes[-1].operation, Concat):
                return
            waiting.remove(nodes[-1])
            if not waiting:
                yield nodes


class _Fit:
    """Checks that a group has a schedule on the target, which `Lowering.fuses` only foresees."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self._target = target
        self._in_own_type = given_by_the_host(graph) | seen_by_the_host(graph)

    def holds_for(self, group: FusedNodes) -> bool:
        """Return whether the group has a schedule in its preferred formats."""
        workload = group.workload
        offered, result_format = self._target.lowering.format_choices(workload)[0]
        formats = [*(each[0] for each in offered), result_format]
        tensors = (*workload.inputs, workload.output)
        *inputs, output = map(self._as_stored, (*group.inputs, group.output), tensors, formats)
        if isinstance(workload.head.primitive, Conv | MatMul):
            for operand in workload.head.arguments:
                inputs[operand] = replace(inputs[operand], dtype=tensors[operand].dtype)
        return self._target.has_schedule(Workload(tuple(inputs), workload.steps, output))

    def _as_stored(self, value: Value, tensor: TensorType, format: Format) -> TensorType:
        is_own = format == "ND" and value in self._in_own_type and not value.is_constant
        return replace(tensor, format=format, dtype=value.dtype if is_own else tensor.dtype)


def _group_of(
    nodes: Sequence[Node], dtypes: Dtypes | ModelDtypes, weight_place: Place
) -> FusedNodes:
    """Build a group, numbering its inputs in order of use so that equal layers are equal."""
    results = {node.output: position for position, node in enumerate(nodes)}
    inputs: dict[object, tuple[Value, TensorType]] = {}
    keys: list[list[object]] = []
    for node in nodes:
        keys.append([])
        for position, value in enumerate(node.inputs):
            is_padding = isinstance(node.operation, Conv) and position == 2
            may_be_scalar = is_padding or isinstance(node.operation, Map)
            is_scalar = may_be_scalar and value.is_constant and value.size == 1
            # Only element-wise readers share an input: a head reads its operands in its own way.
            is_shared = isinstance(node.operation, Map | Reduce) and not is_scalar
            key = value if is_shared or value in results else (node, position)
            keys[-1].append(key)
            if is_scalar:
                inputs[key] = value, TensorType((), dtypes.register(value, nodes), place="register")
            elif value not in results and key not in inputs:
                dtype, place = (
                    dtypes.operand(value, node, nodes),
                    weight_place if value.is_constant else "dram",
                )
                inputs[key] = value, TensorType(value.shape, dtype, place=place)

    number = {key: position for position, key in enumerate([*inputs, *results])}
    steps = []
    for node, arguments, dtype in zip(nodes, keys, dtypes.steps(nodes), strict=True):
        assert isinstance(node.operation, Primitive)
        numbers = tuple(number[key] for key in arguments)
        steps.append(Step(node.operation, numbers, dtype, node.revision))
    values, types = zip(*inputs.values(), strict=True) if inputs else ((), ())
    result = TensorType(nodes[-1].output.shape, dtypes.stored(nodes[-1].output))
    return FusedNodes(tuple(nodes), values, Workload(types, tuple(steps), result))
