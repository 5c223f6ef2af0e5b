"""A graph of ONNX nodes that rules rewrite in place."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache
from itertools import count
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx

from aoe.frontend.importer.nodes import opsets_of, schema_of
from aoe.frontend.subgraphs import all_nodes, names_read, subgraphs
from aoe.kernels.ir.formats import Shape
from aoe.kernels.ir.graph import Origin
from aoe.kernels.ir.sizes import is_open
from aoe.rewrites.nodes import ABSENT, Node, Tensor

Found = TypeVar("Found")
Rewrite: TypeAlias = Callable[["Net", Node], Tensor | None]
"""Returns a tensor that equals the node's first output, or None to leave the node alone."""


class _BeyondOpsetError(Exception):
    """A rule asks for an operator that is newer than is allowed."""


class Net:
    """A model's graph, to which a rule adds the nodes and constants of its replacement.

    Users' rules call `add` and `constant`. The other methods are internal.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        origins: Iterable[tuple[Origin, ...]],
        sources: Iterable[Tensor],
        describe: Callable[[Node], None],
        newest_opset: int,
        *,
        skips_constants: bool = False,
    ) -> None:
        """Link a model's nodes, starting from `sources`, which are its inputs and weights.

        `describe` fills in the types of a node's outputs. With `skips_constants`, rules are not
        offered the nodes whose results are constant, or follow from shapes.
        """
        self._skips_constants = skips_constants
        self.opsets, self.newest_opset = opsets_of(model), newest_opset
        self.newer_operators: dict[str, int] = {}
        self.size_tensors: dict[str, Shape] = {}
        """The constants that rules made of a compile's open sizes."""
        self.nodes: list[Node] = []
        self._describe = describe
        self._pending: list[Node] = []
        self._serials = count()
        self._found: dict[object, Any] = {}
        tensors = {"": ABSENT} | {tensor.name: tensor for tensor in sources}
        self._names = {*tensors, *_names_in(model.graph)}
        for proto, node_origins in zip(model.graph.node, origins, strict=True):
            inputs, outputs = [tensors[n] for n in proto.input], list(map(Tensor, proto.output))
            schema = schema_of(proto, self.opsets)
            node = Node(proto, schema, inputs, outputs, proto.name, node_origins, len(self.nodes))
            if any(subgraphs(proto)):
                node.captures = [tensors[name] for name in names_read(proto)]
            for tensor in node.captures:
                tensor.is_pinned = True
            tensors.update((tensor.name, tensor) for tensor in outputs if tensor.name)
            describe(node)
            self.nodes.append(_linked(node))
        self.outputs = [tensors[info.name] for info in model.graph.output]
        for tensor in self.outputs:
            tensor.is_pinned = True

    def constant(self, values: Any, dtype: str | None = None) -> Tensor:
        """Return a new constant of `values`, with the type `dtype` or else the one numpy infers."""
        tensor = Tensor(self._new_name("constant"))
        if isinstance(values, tuple) and is_open(*values):
            tensor.dtype, tensor.shape, tensor.sizes = "int64", (len(values),), values
            self.size_tensors[tensor.name] = values
        else:
            tensor.hold(np.asarray(values, dtype))
        return tensor

    def add(self, op_type: str, *inputs: Tensor, **parameters: Any) -> Tensor:
        """Add a standard ONNX node that reads `inputs`, and return its output.

        A parameter such as `axes` becomes an attribute or an int64 input, as the opset asks. The
        node stays only if the tensor that the rule returns depends on it. If the operator needs a
        newer opset than is allowed, the rule is abandoned for this node.
        """
        schema = self._schema(op_type)
        operands = list(inputs)
        for position, formal in enumerate(schema.inputs):
            if formal.name in parameters:
                operands += [ABSENT] * (position - len(operands))
                operands.append(self.constant(parameters.pop(formal.name), "int64"))
        name = self._new_name(op_type)
        proto = onnx.helper.make_node(op_type, [], [], **parameters)
        node = Node(proto, schema, operands, [Tensor(self._new_name(f"{name}_output"))], name)
        node.output.producer = node
        self._describe(node)
        self._pending.append(node)
        return node.output

    def constants(self) -> list[Tensor]:
        """Return the constants that something reads and that no node produces."""
        read = [tensor for node in self.nodes for tensor in node.reads] + self.outputs
        return [each for each in dict.fromkeys(read) if each.is_constant and not each.producer]

    def found_once(self, analysis: Callable[[Net], Found]) -> Found:
        """Return what an analysis of the whole graph gave when it was first asked in this sweep."""
        if analysis not in self._found:
            self._found[analysis] = analysis(self)
        found: Found = self._found[analysis]
        return found

    def sweep(
        self, rewrite: Rewrite, op_types: Container[str] | None = None, *, backwards: bool = False
    ) -> int:
        """Offer each node to `rewrite` once, and count those that it replaces."""
        added: dict[Node, list[Node]] = {}
        self._found = {}
        for node in reversed(self.nodes) if backwards else self.nodes:
            if node.is_removed or (op_types is not None and node.op not in op_types):
                continue
            if node.is_dead or any(each.readers or each.is_pinned for each in node.outputs[1:]):
                continue
            if self._skips_constants and (node.output.is_constant or node.output.sizes):
                continue
            self._pending = []
            try:
                result = rewrite(self, node)
            except _BeyondOpsetError:
                continue
            if result is not None and self._replace(node, result):
                added[node] = self._pending
        if added:
            nodes = (each for node in self.nodes for each in (*added.get(node, ()), node))
            self.nodes = [node for node in nodes if not node.is_removed]
        return len(added)

    def remove(self, nodes: Iterable[Node]) -> int:
        """Drop nodes, and all that only they needed. Outputs that are read must be constant."""
        removed = sum(
            len(_remove_with_dead_producers(node)) for node in nodes if not node.is_removed
        )
        self.nodes = [node for node in self.nodes if not node.is_removed]
        return removed

    def _replace(self, node: Node, result: Tensor) -> bool:
        """Make the readers of a node read `result`, and return whether anything changed."""
        if not isinstance(result, Tensor):
            raise TypeError(f"it gave a {type(result).__name__}, and not a tensor or None")
        old, producer = node.output, result.producer
        if result is old:
            return False
        if old.is_pinned and (producer is None or result.is_pinned):
            if node.op == "Identity" and node.input is result:
                return False
            result = self.add("Identity", result)
            producer = result.producer
        if any(old in new.inputs for new in self._pending):
            raise ValueError("the replacement reads the output that it replaces")
        for new in self._pending:
            new.position, new.origins = node.position, node.origins
            _linked(new)
        if producer and (producer in self._pending or old.is_pinned):
            # The old tensor lives on, with its name and with what is known of it.
            redirect(result, old)
            producer.outputs[producer.outputs.index(result)] = old
            old.producer, node.outputs[0] = producer, Tensor("")
        else:
            redirect(old, result)
        removed = _remove_with_dead_producers(node)
        if producer and producer in self._pending:
            _inherit_names(producer, removed)
        for new in reversed(self._pending):
            if new.is_dead and not new.is_removed:
                _remove_with_dead_producers(new)
            elif new.schema and schema_of(new.proto, self.opsets) is None:
                self.newer_operators[new.op] = new.schema.since_version
        return True

    def _schema(self, op_type: str) -> onnx.defs.OpSchema:
        if not onnx.defs.has(op_type):
            raise ValueError(f"ONNX has no operator {op_type!r}")
        own = self.opsets.get("", 1)
        if schema := _first_schema(op_type, own, max(own, self.newest_opset)):
            return schema
        raise _BeyondOpsetError

    def _new_name(self, stem: str) -> str:
        while (name := f"{stem}_{next(self._serials)}") in self._names:
            pass
        return name


def redirect(old: Tensor, new: Tensor) -> None:
    """Make every reader of `old` read `new` in its place."""
    readers, old.readers = old.readers, {}
    for reader, positions in readers.items():
        for position in positions:
            reader.inputs[position] = new
        new.readers.setdefault(reader, []).extend(positions)


def _linked(node: Node) -> Node:
    for tensor in node.reads:
        tensor.readers[node] = []
    for position, tensor in enumerate(node.inputs):
        if tensor is not ABSENT:
            tensor.readers[node].append(position)
    for tensor in node.outputs:
        tensor.producer = node
    return node


def _remove_with_dead_producers(first: Node) -> list[Node]:
    """Unlink a node and all that only it needed, and return them."""
    first.is_removed, removed = True, [first]
    for node in removed:
        for tensor in node.outputs:
            tensor.producer = None
        for tensor in node.reads:
            del tensor.readers[node]
            if (producer := tensor.producer) and producer.is_dead and not producer.is_removed:
                producer.is_removed = True
                removed.append(producer)
    return removed


def _inherit_names(new: Node, removed: Sequence[Node]) -> None:
    """Name a new node after the first replaced node of its own type, or else after the first."""
    root, *others = removed
    parts = [root, *(n for n in others if not n.output.is_constant and n.output.sizes is None)]
    parts.sort(key=lambda node: (node.op != new.op, node.position))
    first = parts[0]
    origins = [origin for node in parts for origin in node.origins]
    if first.op != new.op:
        origins.insert(0, Origin(origins[0].name, new.op))
    new.name, new.origins = first.name, tuple(dict.fromkeys(origins))


@cache
def _first_schema(op_type: str, oldest: int, newest: int) -> onnx.defs.OpSchema | None:
    proto = onnx.NodeProto(op_type=op_type)
    schemas = (schema_of(proto, {"": opset}) for opset in range(oldest, newest + 1))
    return next(filter(None, schemas), None)


def _names_in(graph: onnx.GraphProto) -> Iterable[str]:
    yield from (info.name for info in graph.value_info)
    for node in all_nodes(graph.node):
        yield from (node.name, *node.input, *node.output)
        for inner in subgraphs(node):
            yield from (each.name for each in (*inner.input, *inner.initializer))
