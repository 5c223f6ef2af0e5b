"""Walks a graph's nodes, and lowers, expands, folds or leaves to the host each in turn."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import onnx

import aoe.frontend.importer.operators  # noqa: F401  (fills the registry)
from aoe.errors import AoeError
from aoe.frontend.host.work import BLOCKED_DOMAIN
from aoe.frontend.importer.branch_nodes import CONTROL_DOMAIN, lower_branch_node
from aoe.frontend.importer.custom import CustomOperator, find_custom
from aoe.frontend.importer.custom_nodes import lower_custom, plain_attributes
from aoe.frontend.importer.fallback import HostFallback
from aoe.frontend.importer.functions import standard_body
from aoe.frontend.importer.late_sizes import LateSizes
from aoe.frontend.importer.nodes import domain_of, opsets_of, origins_of, schema_of
from aoe.frontend.importer.operators.control import fixed_shape_results
from aoe.frontend.importer.operators.signals import spectrum_of
from aoe.frontend.importer.registry import Lowering, find_lowering
from aoe.frontend.importer.tensors import Tensors, check_size
from aoe.frontend.subgraphs import names_read, subgraphs
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.graph import OPAQUE, Graph, Origin, Value
from aoe.kernels.ir.language import Expr
from aoe.kernels.ir.open_graph import OpenGraph, Path

INVALID = (
    ShapeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ValueError,
    ArithmeticError,
)
"""The exceptions that mean that the model is at fault."""
MAX_UNROLLED_NODES = 20_000
"""The limit for one node of the model, however deeply its loops are nested."""


@dataclass(slots=True)
class UnrollBudget:
    nodes: int


@dataclass(frozen=True, slots=True)
class Context:
    """The state that a graph shares with its subgraphs."""

    graph: Graph
    tensors: Tensors
    opsets: Mapping[str, int]
    newer_operators: Mapping[str, int]
    declared: dict[str, onnx.TypeProto]
    late: LateSizes
    budget: UnrollBudget | None = None
    """The nodes left to unroll. It is set only where no node may go to the host, as in a loop."""
    is_user_graph: bool = True
    """False inside one of ONNX's functions, whose nodes are reported as their caller."""


class Scope:
    """The symbol table of one graph, chained to those of the graphs around it."""

    def __init__(
        self, context: Context, source: onnx.GraphProto, outer: Scope | None = None
    ) -> None:
        self.context, self._nodes = context, source.node
        self.values: ChainMap[str, Value] = outer.values.new_child() if outer else ChainMap()
        self._wanted = {name for node in source.node for name in names_read(node)}
        self._wanted.update(output.name for output in source.output)
        self.paths: dict[str, Path] = {}
        """The run-time branch that each tensor lies in, if the graph has open sizes."""
        self._host = HostFallback(context.graph, context.tensors, context.opsets, context.declared)

    def define(self, name: str, value: Value) -> None:
        if name in self.values.maps[0]:
            raise ShapeError(f"tensor {name!r} is defined twice")
        check_size(value)
        # Only the outermost graph's names stand for one tensor each.
        if len(self.values.maps) == 1:
            value.name = value.name or name
        self.values[name] = value

    def want(self, names: Iterable[str]) -> None:
        """Note that these tensors will be read, so that no lowering leaves them out."""
        self._wanted.update(names)

    def look_up(self, name: str) -> Value:
        if name in self.values:
            return self.values[name]
        if any(name in node.output for node in self._nodes):
            raise ShapeError(f"it reads {name!r}, which a later node makes, and there is a cycle")
        raise ShapeError(f"no input, weight or node gives {name!r}")

    def add_node(self, node: onnx.NodeProto) -> None:
        """Lower a node, or else leave it to the host, and define its outputs."""
        inputs = {name: self.look_up(name) for name in names_read(node)}
        if budget := self.context.budget:
            budget.nodes -= 1
            if budget.nodes < 0:
                raise UnsupportedError(f"it unrolls to over {MAX_UNROLLED_NODES:,} nodes")
        graph = self.context.graph
        conditions = graph.conditions if isinstance(graph, OpenGraph) else []
        assumed = len(conditions)
        try:
            results = self._lower(node, inputs)
        except UnsupportedError as reason:
            outputs = self._leave_to_host(node, inputs, str(reason))
            del conditions[assumed:]  # The host needs none of what the lowering assumed.
            results = list(zip(filter(None, node.output), outputs, strict=True))
        for name, value in results:
            self.define(name, value)

    def _lower(self, node: onnx.NodeProto, inputs: Mapping[str, Value]) -> list[tuple[str, Value]]:
        opsets, tensors = dict(self.context.opsets), self.context.tensors
        if node.domain == CONTROL_DOMAIN:
            operands = [inputs[name] for name in node.input]
            values = lower_branch_node(node, operands, self.context.graph, tensors)
            return list(zip(node.output, values, strict=True))
        if node.op_type in self.context.newer_operators:
            opsets[""] = self.context.newer_operators[node.op_type]
        schema = schema_of(node, opsets)
        domain = domain_of(node.domain)
        lowering = find_lowering(node.op_type, opsets[""]) if schema and not domain else None
        if not lowering and (operator := find_custom(domain, node.op_type)):
            return self._lower_custom(node, operator)
        if schema is None:
            # Operators that ONNX Runtime defines are registered as "domain::type".
            if lowering := find_lowering(f"{domain}::{node.op_type}", opsets.get(domain, 1)):
                return self._apply(lowering, node, inputs)
            if domain == BLOCKED_DOMAIN:
                raise UnsupportedError(
                    "ONNX Runtime laid it out for one processor; give the original model, or one "
                    "saved with ORT_ENABLE_EXTENDED"
                )
            raise UnsupportedError("ONNX does not define it")
        if not (lowering or schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
            raise UnsupportedError("it has no lowering")
        if any(inputs[name].dtype == OPAQUE for name in node.input if name):
            raise UnsupportedError("only the host has an input's type or shape")
        # Before opset 9, ONNX allows only floats in a Constant, but exporters wrote integers too.
        if schema.deprecated or node.op_type == "Constant" or any(subgraphs(node)):
            check_signature(node, schema)
        else:
            # ONNX checks the attributes and types. A lowering checks the shapes itself, since bad
            # ones can crash ONNX.
            type_of = tensors.checked_type_of if lowering else tensors.type_of
            types = {name: type_of(value) for name, value in inputs.items()}
            onnx.shape_inference.infer_node_outputs(schema, node, types)
        if lowering is None:
            results = self._expand(node, schema, opsets[domain], self._operands(node))
            return self._named(node, results)
        return self._apply(lowering, node, inputs)

    def _apply(
        self, lowering: Lowering, node: onnx.NodeProto, inputs: Mapping[str, Value]
    ) -> list[tuple[str, Value]]:
        if any(inputs[name].dtype == OPAQUE for name in node.input if name):
            raise UnsupportedError("only the host has an input's type or shape")
        operands, attributes = self._operands(node), self._attributes(node)
        results = lowering.apply(self.context.graph, operands, attributes, len(node.output))
        return self._named(node, results)

    def _named(self, node: onnx.NodeProto, results: Sequence[Expr]) -> list[tuple[str, Value]]:
        if missing := self._wanted.intersection(node.output[len(results) :]):
            raise UnsupportedError(f"output {min(missing)!r} is not supported")
        return [(name, x.value) for name, x in zip(node.output, results, strict=False) if name]

    def _lower_custom(
        self, node: onnx.NodeProto, operator: CustomOperator
    ) -> list[tuple[str, Value]]:
        context, operands = self.context, [x.value if x else None for x in self._operands(node)]
        if any(value and value.dtype == OPAQUE for value in operands):
            raise UnsupportedError("only the host has an input's type or shape")
        attributes = plain_attributes(node, context.tensors)
        values = lower_custom(operator, node, context.graph, operands, attributes, context.declared)
        return [(name, value) for name, value in zip(node.output, values, strict=False) if name]

    def _expand(
        self,
        node: onnx.NodeProto,
        schema: onnx.defs.OpSchema,
        opset: int,
        operands: Sequence[Expr | None],
    ) -> Sequence[Expr]:
        """Lower the function by which ONNX defines an operator."""
        type_of = self.context.tensors.type_of
        types = [type_of(x.value) if x else onnx.TypeProto() for x in operands]
        try:
            model = standard_body(node, schema, opset, types)
            opsets = {**self.context.opsets, **opsets_of(model)}
            context = replace(self.context, opsets=opsets, newer_operators={}, is_user_graph=False)
            return _Body(self, context, model.graph).lowered([x for x in operands if x])
        except INVALID as error:
            # If the node is at fault and not its function, the host's own checks will say so.
            raise UnsupportedError(f"its function does not apply: {error}") from None

    def _leave_to_host(
        self, node: onnx.NodeProto, inputs: Mapping[str, Value], reason: str
    ) -> list[Value]:
        if node.domain == CONTROL_DOMAIN:
            raise UnsupportedError(reason)
        if self.context.budget is None:
            # A size is revealed once in each run, so not in a subgraph or a branch.
            is_outermost = len(self.values.maps) == 1 and self.paths.keys().isdisjoint(inputs)
            late = self.context.late if is_outermost else None
            return self._host.add(node, inputs, reason, self._known_types(node), late)
        if not any(subgraphs(node)) and all(value.is_constant for value in inputs.values()):
            outputs = self._host.add(node, inputs, reason, {})
            if all(value.is_constant for value in outputs):
                return outputs
        raise UnsupportedError(f"{node.op_type} inside it needs the host: {reason}")

    def _known_types(self, node: onnx.NodeProto) -> dict[str, onnx.TypeProto]:
        """Return the types of those outputs of a host node whose shapes only we can tell.

        ONNX infers none for what a loop carries, nor for the spectrum of a signal of open length.
        That would keep the rest on the host.
        """
        if domain_of(node.domain) or node.op_type not in ("If", "Loop", "STFT"):
            return {}
        type_of = self.context.tensors.type_of
        with suppress(UnsupportedError, FileNotFoundError, AoeError, *INVALID):
            operands, attributes = self._operands(node), self._attributes(node)
            if node.op_type == "STFT":
                spectrum = spectrum_of(operands, attributes)
                return {node.output[0]: type_of(spectrum)} if spectrum else {}
            pairs = zip(node.output, fixed_shape_results(operands, attributes), strict=False)
            return {name: type_of(x.value) for name, x in pairs if x}
        return {}

    def _operands(self, node: onnx.NodeProto) -> list[Expr | None]:
        graph = self.context.graph
        return [Expr(graph, self.values[name]) if name else None for name in node.input]

    def _attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        return {a.name: self._attribute(onnx.helper.get_attribute_value(a)) for a in node.attribute}

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return Expr(self.context.graph, self.context.tensors.constant(value))
        if isinstance(value, onnx.GraphProto):
            return _Body(self, self.context, value)
        if isinstance(value, list):
            return [self._attribute(item) for item in value]
        return value.decode() if isinstance(value, bytes) else value


class _Body:
    """A subgraph, whose nodes are added to the graph each time that it is called."""

    def __init__(self, outer: Scope, context: Context, source: onnx.GraphProto) -> None:
        self._outer, self._source = outer, source
        declared = {info.name: info.type for info in (*source.value_info, *source.output)}
        self._context = replace(context, declared=declared)
        self._budget = context.budget or UnrollBudget(MAX_UNROLLED_NODES)
        # Made once, so that all the iterations of a loop share its weights.
        self._weights = {each.name: context.tensors.constant(each) for each in source.initializer}
        self._literals: dict[str, Value] = {}

    def inlined(self, inputs: Sequence[Expr]) -> list[Expr]:
        return self._run(self._context, inputs)

    def lowered(self, inputs: Sequence[Expr]) -> list[Expr]:
        return self._run(replace(self._context, budget=self._budget), inputs)

    def hands_on(self, source: int, result: int) -> bool:
        names = {info.name for info in self._source.input[source : source + 1]}
        for node in self._source.node:
            if node.op_type == "Identity" and names.intersection(node.input):
                names.update(node.output)
        return any(info.name in names for info in self._source.output[result : result + 1])

    def _run(self, context: Context, inputs: Sequence[Expr]) -> list[Expr]:
        source, graph = self._source, context.graph
        names = [info.name for info in source.input if info.name not in self._weights]
        if len(names) != len(inputs):
            raise ShapeError(f"its subgraph takes {len(names)} inputs, not {len(inputs)}")
        scope = Scope(context, source, self._outer)
        for name, value in (*zip(names, (x.value for x in inputs), strict=True), *self._known()):
            scope.define(name, value)
        around = graph.origins
        try:
            for node, origin in zip(source.node, origins_of(source.node), strict=True):
                if node.output and node.output[0] in self._literals:
                    continue
                if context.is_user_graph:
                    name = origin.name if node.name else f"{around[0].name}/{origin.name}"
                    graph.origins = (Origin(name, origin.type),)
                scope.add_node(node)
                if node.op_type == "Constant":
                    self._literals[node.output[0]] = scope.look_up(node.output[0])
        finally:
            graph.origins = around
        return [Expr(graph, scope.look_up(info.name)) for info in source.output]

    def _known(self) -> Iterable[tuple[str, Value]]:
        return (*self._weights.items(), *self._literals.items())


def check_signature(node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> None:
    """Check a node's number of inputs and its attributes' types against its schema.

    ONNX's full check would also refuse deprecated operators, and faults in dead branches.
    """
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise ShapeError(f"it cannot take {len(node.input)} inputs")
    for name, formal in zip(node.input, schema.inputs, strict=False):
        if not name and formal.option == onnx.defs.OpSchema.FormalParameterOption.Single:
            raise ShapeError(f"its input {formal.name} is missing")
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name, wanted in schema.attributes.items():
        if (wanted.required or name in given) and given.get(name) != int(wanted.type):  # type: ignore[call-overload]
            raise ShapeError(f"its attribute {name} is missing or has the wrong type")
