"""Wraps each operator that has no lowering in a one-node model for the host, and types it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, TypeAlias

import onnx
from onnx import helper, numpy_helper
from onnx.defs import ONNX_ML_DOMAIN

from aoe.frontend.host.evaluator import run_on_host
from aoe.frontend.host.numpy_evaluator import load_in_numpy
from aoe.frontend.host.onnxruntime_evaluator import (
    load_in_onnxruntime,
    refusal_of,
    types_in_onnxruntime,
)
from aoe.frontend.host.programs import may_be_random, with_constants
from aoe.frontend.host.session import SessionError
from aoe.frontend.host.trials import observed_types
from aoe.frontend.importer.late_sizes import LateSizes
from aoe.frontend.importer.nodes import domain_of, is_standard, node_tensors, schema_of
from aoe.frontend.importer.tensors import Tensors, check_size, static_shape
from aoe.frontend.subgraphs import all_nodes, subgraphs
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.folding import Fold
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import OPAQUE, Graph, HostProgram, Node, Value
from aoe.kernels.ir.sizes import is_open

_LONGEST_HINT = 64
"""Shape inference sees only constants up to this size, which covers sizes, axes and scales."""
_TRIAL_SIZES = (3, 100_003)

_Types: TypeAlias = dict[str, onnx.TypeProto]
_Refusal: TypeAlias = SessionError | UnsupportedError


@dataclass(frozen=True, slots=True)
class HostFallback:
    graph: Graph
    tensors: Tensors
    opsets: Mapping[str, int]
    declared: Mapping[str, onnx.TypeProto]
    """The types that the model states for its tensors."""

    def add(
        self,
        node: onnx.NodeProto,
        inputs: Mapping[str, Value],
        reason: str,
        known: Mapping[str, onnx.TypeProto],
        late: LateSizes | None = None,
    ) -> list[Value]:
        """Add a host node, or constant-fold it, and return a value for each output that has a name.

        `known` has the types of outputs about which ONNX would infer less. `late` may give
        symbols to the sizes that are still unknown.
        """
        model, operands = self._model(node, inputs)
        types = self._inferred_types(node, inputs, model) | dict(known)
        types = {name: types.get(name, onnx.TypeProto()) for name in node.output if name}
        if refusal := refusal_of(_with_outputs(model, types)):
            obstacle = self._numpy_obstacle(node, model)
            reason = _with_causes(reason, refusal, obstacle)
            runnable, may_join = obstacle is None, False
            types = self._stated_types(node, inputs, types, refusal)
        else:
            # `aoe verify` replaces random draws, so they must be the results of a step.
            runnable, may_join = True, not any(map(may_be_random, all_nodes([node])))
            if self._needs_trial(node, inputs, types):
                types |= _observed_types(model, inputs)
        serialized = _with_outputs(model, types).SerializeToString()
        program = HostProgram(serialized, node.domain, reason, runnable, may_join)
        if runnable and _can_fold(node, inputs, types, self.graph.fold_limit):
            return self._fold(program, operands, types)
        if late and runnable:
            completed = {
                name: late.completed(name, each, self.tensors) for name, each in types.items()
            }
            if completed != types:  # Inside a region, its results would reveal nothing.
                program, types = replace(program, may_join=False), completed
        outputs = [self.tensors.variable(type_) for type_ in types.values()]
        self.graph.nodes.append(Node(program, operands, outputs, self.graph.origins))
        return outputs

    def wrap(
        self,
        node: onnx.NodeProto,
        inputs: Mapping[str, Value],
        outputs: Mapping[str, Value],
        reason: str,
    ) -> tuple[HostProgram, list[Value]] | None:
        """Return a lowered node as a program and its operands, unless ONNX Runtime refuses it."""
        model, operands = self._model(node, inputs)
        types = {name: self.tensors.type_of(value) for name, value in outputs.items()}
        if refusal_of(_with_outputs(model, types)):
            return None
        return HostProgram(model.SerializeToString(), node.domain, reason, may_join=True), operands

    def _needs_trial(
        self, node: onnx.NodeProto, inputs: Mapping[str, Value], types: _Types
    ) -> bool:
        """Return whether only a run can tell the shapes of the outputs, and one can be made."""
        if any(value.dtype == OPAQUE and not value.is_constant for value in inputs.values()):
            return False
        if any(is_open(*value.shape) for value in inputs.values()):
            return False
        # Before opset 22, ONNX counts a last window that starts in the padding.
        if any(each.name == "ceil_mode" and each.i for each in node.attribute):
            return True
        is_unknown = any(static_shape(type_) is None for type_ in types.values())
        # ONNX infers few shapes for its machine-learning operators, such as Scaler.
        is_inferred = node.domain != ONNX_ML_DOMAIN and schema_of(node, self.opsets) is not None
        return is_unknown and not is_inferred

    def _stated_types(
        self, node: onnx.NodeProto, inputs: Mapping[str, Value], types: _Types, refusal: _Refusal
    ) -> _Types:
        """Return the types for a node that ONNX Runtime refuses: ONNX's, or else the model's."""
        if schema_of(node, self.opsets) is not None:
            return types
        if _is_undefined(refusal):
            return {name: self._assumed_type(name, inputs) for name in types}
        return {name: self.declared.get(name, type_) for name, type_ in types.items()}

    def _numpy_obstacle(self, node: onnx.NodeProto, model: onnx.ModelProto) -> str | None:
        """Return why `onnx.reference` cannot stand in for ONNX Runtime, or None if it can."""
        if not is_standard(node, self.opsets):
            return "ONNX does not define it"
        try:
            load_in_numpy(model)
        except UnsupportedError as obstacle:
            return str(obstacle)
        return None

    def _inferred_types(
        self, node: onnx.NodeProto, inputs: Mapping[str, Value], model: onnx.ModelProto
    ) -> _Types:
        """Return the outputs' types as ONNX infers them, or else as ONNX Runtime does.

        The latter has operators of its own, and accepts more forms of a few, such as STFT.
        """
        schema, hints, objection = schema_of(node, self.opsets), _hints(inputs), None
        types: _Types = {}
        try:
            # ONNX refuses a deprecated operator, which ONNX Runtime may still run.
            if schema and not schema.deprecated:
                types = self._infer(schema, node, inputs, hints)
        except onnx.shape_inference.InferenceError as error:
            objection = error
        for result in types.values() if node.op_type == "ConvTranspose" else ():
            # ONNX stops after two axes if `output_shape` is smaller than the input.
            if len(result.tensor_type.shape.dim) < 3:
                result.tensor_type.ClearField("shape")
        has_no_axes = node.input[1:] and node.input[1] in hints and 0 in hints[node.input[1]].dims
        for result in types.values() if node.op_type == "Squeeze" and has_no_axes else ():
            # ONNX takes an empty list to drop no axis, and ONNX Runtime to drop every axis of 1.
            result.tensor_type.ClearField("shape")
        if all(name in types and types[name].WhichOneof("value") for name in node.output if name):
            return types
        try:
            return types_in_onnxruntime(with_constants(model, hints))
        except SessionError as error:
            if objection:
                raise objection from None
            if schema is None and "InferenceError" in str(error):
                raise ShapeError(error.cause) from None
            return types

    def _infer(
        self,
        schema: onnx.defs.OpSchema,
        node: onnx.NodeProto,
        inputs: Mapping[str, Value],
        hints: dict[str, onnx.TensorProto],
    ) -> _Types:
        types = {name: self.tensors.type_of(value) for name, value in inputs.items()}
        if any(type_.WhichOneof("value") is None for type_ in types.values()):
            return {}
        infer = partial(
            onnx.shape_inference.infer_node_outputs,
            schema,
            node,
            opset_imports=self._opset_imports(),
        )
        try:
            results = infer(types, hints)
        except onnx.shape_inference.InferenceError as error:
            # ONNX cannot read some types that its own schemas allow, such as Pad's int32 axes.
            if "ParseData" not in str(error):
                raise
            results = infer(types, hints := {})
        # Some older operators, such as Slice, pass an open size on even where they change it.
        for size in _TRIAL_SIZES if any(map(self.tensors.open_axes, results.values())) else ():
            with suppress(onnx.shape_inference.InferenceError):
                tried = infer({n: self.tensors.at_size(t, size) for n, t in types.items()}, hints)
                for name, result in results.items():
                    axes = tried.get(name, result).tensor_type.shape.dim
                    for axis in self.tensors.open_axes(result):
                        if axis < len(axes) and axes[axis].dim_value not in (0, size):
                            result.tensor_type.shape.dim[axis].Clear()
        return results

    def _assumed_type(self, name: str, inputs: Mapping[str, Value]) -> onnx.TypeProto:
        """Guess an undefined operator's output type, so that the rest can be tuned."""
        declared = self.declared.get(name, onnx.TypeProto())
        first = next(iter(inputs.values()), None)
        if static_shape(declared) is not None or first is None or first.dtype == OPAQUE:
            return declared
        like = self.tensors.type_of(first).tensor_type
        shape = first.shape
        if axes := declared.tensor_type.shape.dim:
            sizes = (*shape, *[1] * len(axes))
            shape = tuple(max(axis.dim_value, 0) or sizes[i] for i, axis in enumerate(axes))
        return self.tensors.tensor_type(declared.tensor_type.elem_type or like.elem_type, shape)

    def _fold(self, program: HostProgram, operands: list[Value], types: _Types) -> list[Value]:
        """Return a node's outputs as constants, computed lazily if their shapes are known."""
        if any(static_shape(type_) is None for type_ in types.values()):
            arrays = run_on_host(program, [value.elements() for value in operands])
            return [self.tensors.constant(numpy_helper.from_array(array)) for array in arrays]
        outputs = [self.tensors.variable(type_) for type_ in types.values()]
        for position, value in enumerate(outputs):
            check_size(value)
            value.load = Fold(partial(_output_of, program, position), operands)
        return outputs

    def _model(
        self, node: onnx.NodeProto, inputs: Mapping[str, Value]
    ) -> tuple[onnx.ModelProto, list[Value]]:
        """Return the one-node model, whose outputs have no types yet, and its operands.

        Opaque constants go inside the model, since only it can hold them.
        """
        graph = helper.make_graph([node], "host", [], [])
        graph.node[0].name, graph.node[0].domain = (
            self.graph.origins[0].name,
            domain_of(node.domain),
        )
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        for copy, tensor in zip(node_tensors(graph.node[0]), node_tensors(node), strict=True):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                array = self.tensors.constant(tensor).elements()
                copy.CopyFrom(numpy_helper.from_array(array, tensor.name))
        operands = []
        for name, value in inputs.items():
            if value.is_constant and value.dtype == OPAQUE:
                graph.initializer.append(numpy_helper.from_array(value.elements(), name))
            else:
                graph.input.append(helper.make_value_info(name, self.tensors.type_of(value)))
                operands.append(value)
        return helper.make_model(graph, opset_imports=self._opset_imports()), operands

    def _opset_imports(self) -> list[onnx.OperatorSetIdProto]:
        return [helper.make_opsetid(*pair) for pair in self.opsets.items()]


def _is_undefined(refusal: _Refusal) -> bool:
    return isinstance(refusal, SessionError) and refusal.is_undefined_operator


def _with_causes(reason: str, refusal: _Refusal, obstacle: str | None) -> str:
    """Return why nothing can run an operator that is defined, and otherwise `reason`."""
    if obstacle is None or _is_undefined(refusal):
        return reason
    cause = refusal.cause if isinstance(refusal, SessionError) else refusal
    return f"ONNX Runtime cannot load it ({cause}), and {obstacle}"


def _hints(inputs: Mapping[str, Value]) -> dict[str, onnx.TensorProto]:
    """Return the short constants among a node's inputs, on which its shapes may depend."""
    hints = {}
    for name, value in inputs.items():
        if value.is_constant and value.size <= _LONGEST_HINT:
            with suppress(FileNotFoundError):
                hints[name] = numpy_helper.from_array(value.elements(), name)
    return hints


def _with_outputs(model: onnx.ModelProto, types: Mapping[str, onnx.TypeProto]) -> onnx.ModelProto:
    """Give a model's outputs these types in place, and return it."""
    for info in model.graph.output:
        info.type.CopyFrom(types[info.name])
    return model


def _observed_types(model: onnx.ModelProto, inputs: Mapping[str, Value]) -> _Types:
    """Return the output types that trial runs show. Long weights are made up, and not read."""
    hinted = with_constants(model, _hints(inputs))
    with suppress(SessionError):
        open_inputs = {info.name: inputs[info.name] for info in hinted.graph.input}
        return observed_types(load_in_onnxruntime(hinted), open_inputs)
    return {}


def _output_of(program: HostProgram, position: int, operands: list[Array]) -> Any:
    return run_on_host(program, operands)[position]


def _can_fold(node: onnx.NodeProto, inputs: Mapping[str, Value], types: _Types, limit: int) -> bool:
    # Only a run tells the size of some results. The largest is NonZero's, an index for each axis.
    unknown = [max((x.size * len(x.shape) for x in inputs.values() if x.is_constant), default=0)]
    shapes = (unknown if (shape := static_shape(t)) is None else shape for t in types.values())
    return (
        all(value.is_constant for value in inputs.values())
        and all(type_.HasField("tensor_type") for type_ in types.values())
        and all(prod(shape) <= limit for shape in shapes)
        and not may_be_random(node)
        and next(subgraphs(node), None) is None  # It might be random, or never end.
    )
