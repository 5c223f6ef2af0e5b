"""Gives each tensor a format and an element type, and adds the conversions that these need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from aoe.kernels.ir.control import Control
from aoe.kernels.ir.formats import Format
from aoe.kernels.ir.graph import Graph, HostProgram, Node, Origin, Value
from aoe.kernels.ir.plan import (
    CONVERSION,
    ControlStep,
    HostStep,
    Kernel,
    Plan,
    PlanStep,
    PlanTensor,
    View,
)
from aoe.kernels.ir.primitives import Conv, MatMul
from aoe.kernels.ir.sizes import nominal
from aoe.kernels.ir.sizing import Sizing
from aoe.kernels.ir.stored_names import stored_name, to_stored
from aoe.kernels.ir.workload import TensorType, Workload, digest
from aoe.kernels.lowering import FormatChoice
from aoe.kernels.target import Target
from aoe.passes.borders import seen_by_the_host
from aoe.passes.fusion import FusedNodes


class Layouts:
    """The plans that one fused graph can have. They differ in the formats that kernels take."""

    def __init__(
        self,
        graph: Graph,
        stages: Sequence[FusedNodes | Node],
        target: Target,
        preferred: Format | None = None,
        sizing: Sizing | None = None,
    ) -> None:
        """By default, every kernel that can read its first input as `preferred` does."""
        self.graph, self.stages, self.target, self._preferred = graph, stages, target, preferred
        self.sizing = sizing or Sizing()
        self.groups = [stage for stage in stages if isinstance(stage, FusedNodes)]
        self.exported = seen_by_the_host(graph)

    def plan(
        self, choices: Sequence[FormatChoice] | None = None, builder: PlanBuilder | None = None
    ) -> Plan:
        """Build the plan in which the kernels take the formats `choices`.

        By default, each kernel in turn takes the formats that convert the fewest bytes.
        """
        graph, builder = self.graph, builder or PlanBuilder(self.exported)
        defaults = {group.output: self._default_choices(group) for group in self.groups}
        readable = _readable_formats(graph, self.stages, defaults)
        given = iter(choices or ())
        inputs = {name: builder.declare(v, own_type(v)) for name, v in graph.inputs.items()}
        for stage in self.stages:
            if not isinstance(stage, FusedNodes):
                builder.add_node(stage)
            elif choices is None:
                weight = partial(builder.converted_bytes, stage, readable[stage.output])
                builder.add_kernel(stage, min(defaults[stage.output], key=weight))
            else:
                builder.add_kernel(stage, next(given))
        outputs = {name: builder.obtain(v, [own_type(v)]) for name, v in graph.outputs.items()}
        tensors, steps = tuple(builder.tensors), tuple(builder.steps)
        return Plan(tensors, steps, inputs, outputs, builder.constants, sizing=self.sizing)

    def _default_choices(self, group: FusedNodes) -> list[FormatChoice]:
        wide = self.choices(group) if self._preferred else []
        preferred = [(inputs, output) for inputs, output in wide if self._preferred in inputs[0]]
        return preferred[:1] or self.target.lowering.format_choices(group.workload)

    def choices(self, group: FusedNodes) -> list[FormatChoice]:
        """Return all the choices of formats that a search may make for a kernel."""

        def can_be_made(value: Value, types: Sequence[TensorType]) -> bool:
            return value.is_constant or types[0].layout.is_tileable

        wide = self.target.lowering.format_choices(group.workload, wide=True)
        return [c for c in wide if all(can_be_made(*operand) for operand in _operands(group, c))]

    @cached_property
    def key(self) -> str:
        """A digest of the graph's structure, with no names and no weights."""
        numbers: dict[Value, int] = {}

        def described(values: Iterable[Value]) -> list[object]:
            return [
                (numbers.setdefault(v, len(numbers)), to_stored(v.shape), v.dtype, v.is_constant)
                for v in values
            ]

        stages = [
            (stage.workload.key, described((*stage.inputs, stage.output)))
            if isinstance(stage, FusedNodes)
            else (stored_name(type(stage.operation)), described((*stage.inputs, *stage.outputs)))
            for stage in self.stages
        ]
        return digest([stages, described(self.graph.outputs.values())])


class PlanBuilder:
    """Builds a plan step by step, and adds a conversion wherever a reader needs another type."""

    def __init__(self, exported: Collection[Value]) -> None:
        self.tensors: list[PlanTensor] = []
        self.steps: list[PlanStep] = []
        self.constants: dict[int, Value] = {}
        self.copies: dict[Value, dict[TensorType, int]] = defaultdict(dict)
        """The tensors that hold each value. The first is the one that conversions read."""
        self._labels: dict[Value, str] = {}
        self._exported = exported

    def add_kernel(self, group: FusedNodes, choice: FormatChoice) -> None:
        inputs = tuple(self.obtain(value, types) for value, types in _operands(group, choice))
        result = self._result_type(group, choice[1])
        types = tuple(self.tensors[tensor].type for tensor in inputs)
        workload = Workload(types, group.workload.steps, result)
        output = self.declare(group.output, result, group.origins)
        self.steps.append(Kernel(inputs, (output,), group.origins, workload))

    def add_node(self, node: Node) -> None:
        """Add a node that is no kernel: a host operator or a reshape."""
        if isinstance(node.operation, HostProgram):
            self._add_host_step(node, node.operation)
        else:
            self._add_reshape(node)

    def _add_host_step(self, node: Node, program: HostProgram) -> None:
        inputs = tuple(self.obtain(value, [own_type(value)]) for value in node.inputs)
        outputs = tuple(self.declare(v, own_type(v), node.origins) for v in node.outputs)
        if isinstance(program, Control):
            self.steps.append(ControlStep(inputs, outputs, node.origins, program))
        else:
            self.steps.append(HostStep(inputs, outputs, node.origins, program))

    def _add_reshape(self, node: Node) -> None:
        [value] = node.inputs
        if value.is_constant:  # Its new shape is open, or else it would have been folded.
            weight = self.obtain(value, [own_type(value)])
            output = self.declare(node.output, own_type(node.output), node.origins)
            self.steps.append(View((weight,), (output,), node.origins))
            return
        first = next(iter(self.copies[value]))
        dtype = value.dtype if node.output in self._exported else first.dtype
        source = self._find(value, TensorType(value.shape, dtype))
        if source is None:
            source = self._convert(value, TensorType(value.shape, dtype))
        output = self.declare(node.output, TensorType(node.output.shape, dtype), node.origins)
        self.steps.append(View((source,), (output,), node.origins))

    def declare(self, value: Value, type: TensorType, origins: Sequence[Origin] = ()) -> int:
        """Add a tensor that holds `value`, and return its number."""
        self._labels.setdefault(value, value.name or (origins[0].name if origins else ""))
        self.copies[value][type] = len(self.tensors)
        self.tensors.append(PlanTensor(type, value.name))
        return len(self.tensors) - 1

    def obtain(self, value: Value, types: Sequence[TensorType]) -> int:
        """Return a tensor that holds `value` as one of `types`, and make one if there is none."""
        copies = self.copies[value]
        for type in types:
            if type in copies:
                return copies[type]
        if value.is_constant:
            tensor = self.declare(value, types[0])
            self.constants[tensor] = value
            return tensor
        for type in types:
            if (source := self._find(value, type)) is not None:
                self.steps.append(
                    View((source,), (self.declare(value, type),), self._origin_of_copy(value))
                )
                return copies[type]
        return self._convert(value, types[0])

    def _find(self, value: Value, type: TensorType) -> int | None:
        """Return a tensor whose bytes are those of `value` as `type`, if there is one."""
        copies = self.copies[value].items()
        return next((tensor for held, tensor in copies if _same_bytes(held, type)), None)

    def _convert(self, value: Value, type: TensorType) -> int:
        held, source = next(iter(self.copies[value].items()))
        output = self.declare(value, type)
        workload = Workload.conversion(held, type)
        self.steps.append(Kernel((source,), (output,), self._origin_of_copy(value), workload))
        return output

    def _origin_of_copy(self, value: Value) -> tuple[Origin]:
        return (Origin(self._labels[value], CONVERSION),)

    def converted_bytes(
        self, group: FusedNodes, readers: Iterable[set[Format]], choice: FormatChoice
    ) -> int:
        """Count the bytes that `choice` would make a kernel's operands and result convert."""
        converted = [
            types[0]
            for value, types in _operands(group, choice)
            if not value.is_constant and all(self._find(value, type) is None for type in types)
        ]
        result = self._result_type(group, choice[1])
        formats = {result.format, "ND"} if result.layout.is_row_major else {result.format}
        if any(readable.isdisjoint(formats) for readable in readers):
            converted.append(result)
        return sum(nominal(type.layout.nbytes) for type in converted)

    def _result_type(self, group: FusedNodes, format: Format) -> TensorType:
        if format == "ND" and group.output in self._exported and group.output.dtype == "float32":
            return own_type(group.output)
        return replace(group.workload.output, format=format)


def _operands(group: FusedNodes, choice: FormatChoice) -> Iterable[tuple[Value, list[TensorType]]]:
    """Yield each input of a kernel, with the types in which it can be read, best first."""
    head = group.workload.head
    cube_operands = head.arguments if isinstance(head.primitive, Conv | MatMul) else ()
    operands = zip(group.inputs, group.workload.inputs, choice[0], strict=True)
    for position, (value, operand, formats) in enumerate(operands):
        if operand.place == "register":
            yield value, [operand]
            continue
        types = [replace(operand, format=format) for format in formats]
        if "ND" in formats and not value.is_constant and position not in cube_operands:
            types.append(own_type(value))
        yield value, types


def _readable_formats(
    graph: Graph, stages: Sequence[FusedNodes | Node], choices: Mapping[Value, list[FormatChoice]]
) -> dict[Value, list[set[Format]]]:
    """Return, for each value, the formats that each of its readers could take."""
    readable: dict[Value, list[set[Format]]] = defaultdict(list)
    for value in graph.outputs.values():
        readable[value].append({"ND"})
    for stage in stages:
        for position, value in enumerate(stage.inputs):
            if isinstance(stage, FusedNodes):
                offered = (inputs[position] for inputs, _ in choices[stage.output])
                readable[value].append(set().union(*offered))
            else:
                readable[value].append({"ND"})
    return readable


def own_type(value: Value) -> TensorType:
    """Return the row-major type that a value has in the source model."""
    return TensorType(value.shape, value.dtype)


def _same_bytes(a: TensorType, b: TensorType) -> bool:
    return a == b or (a.dtype == b.dtype and a.layout.is_row_major and b.layout.is_row_major)
