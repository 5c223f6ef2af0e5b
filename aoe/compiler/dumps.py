"""Writes the graph after each stage, for `DUMP_GE_GRAPH`, as files that Netron opens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from aoe.kernels.ir.control import Control
from aoe.kernels.ir.graph import ALL_DTYPES, Graph, HostProgram, Origin, Value
from aoe.kernels.ir.plan import ControlStep, Kernel, Plan
from aoe.kernels.ir.workload import TensorType
from aoe.support import environment
from aoe.support.files import make_folder, replacing

STAGES = ("Imported", "Simplified", "Prepared", "Fused", "Build")

_MAIN_STAGES = ("Imported", "Fused", "Build")
_FORMATS = {
    "onnx": ("ge_onnx", "onnx"),
    "ge_proto": ("ge_proto", "pbtxt"),
    "readable": ("ge_readable", "txt"),
}
_WITH_WEIGHTS, WITHOUT_WEIGHTS, _ONLY_NODES = 1, 2, 3
_MAX_WEIGHT_BYTES = 1 << 30

_numbers = count()


@dataclass(frozen=True, slots=True)
class _Tensor:
    name: str
    type: TensorType
    constant: Value | None


@dataclass(frozen=True, slots=True)
class _Step:
    type: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    origins: Sequence[Origin]
    facts: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Dumps:
    """Which stages are dumped, in which formats and in how much detail."""

    detail: int
    stages: Sequence[str] = ()
    formats: Sequence[str] = ()

    @classmethod
    def off(cls) -> Dumps:
        return cls(0)

    @classmethod
    def from_environment(cls) -> Dumps:
        if not (detail := environment.dump_detail()):
            return cls.off()
        stages = environment.dump_stages(STAGES, _MAIN_STAGES)
        return cls(detail, stages, environment.dump_formats(list(_FORMATS)))

    def write(self, stage: str, dumped: Graph | Plan) -> None:
        """Dump the graph or plan, if this stage was asked for."""
        if stage not in self.stages:
            return
        model, number = as_onnx(dumped, stage, self.detail), next(_numbers)
        make_folder(folder := environment.dump_folder())
        for format in self.formats:
            prefix, suffix = _FORMATS[format]
            with replacing(folder / f"{prefix}_{number:05}_{stage}.{suffix}") as file:
                if format == "readable":
                    file.write("".join(_readable(model.graph)).encode())
                else:
                    onnx.save_model(model, file, "protobuf" if format == "onnx" else "textproto")


def as_onnx(dumped: Graph | Plan, name: str, detail: int) -> onnx.ModelProto:
    """Return a graph or plan as an ONNX model to view, with operators of the domain `aoe`."""
    tensors, steps = _of_graph(dumped) if isinstance(dumped, Graph) else _of_plan(dumped)
    names = {key: f"{tensor.name or 't'}#{n}" for n, (key, tensor) in enumerate(tensors.items())}

    def info(key: Any) -> onnx.ValueInfoProto:
        type = tensors[key].type
        if detail == _ONLY_NODES or type.dtype not in ALL_DTYPES:
            return onnx.ValueInfoProto(name=names[key])
        element = helper.np_dtype_to_tensor_dtype(np.dtype(type.dtype))
        return helper.make_tensor_value_info(
            names[key], element, type.shape, f"{type.format} in {type.place}"
        )

    graph = helper.make_graph(
        [], name, [*map(info, dumped.inputs.values())], [*map(info, dumped.outputs.values())]
    )
    graph.value_info.extend(map(info, tensors))
    for step in steps:
        facts = step.facts | {"origins": ", ".join(origin.name for origin in step.origins)}
        inputs, outputs = ([names[key] for key in keys] for keys in (step.inputs, step.outputs))
        graph.node.append(
            node := helper.make_node(step.type, inputs, outputs, step.origins[0].name, domain="aoe")
        )
        if detail != _ONLY_NODES:
            node.attribute.extend(
                helper.make_attribute(key, str(fact)) for key, fact in facts.items()
            )
    room = _MAX_WEIGHT_BYTES if detail == _WITH_WEIGHTS else 0
    for key, tensor in tensors.items():
        if (value := tensor.constant) is not None and value.dtype in ALL_DTYPES:
            element = helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
            weight = onnx.TensorProto(name=names[key], dims=value.shape, data_type=element)
            if (room := room - 8 * value.size) > 0:
                with suppress(FileNotFoundError):
                    weight = numpy_helper.from_array(np.asarray(value.elements()), names[key])
            graph.initializer.append(weight)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("aoe", 1)])


def _of_graph(graph: Graph) -> tuple[dict[Any, _Tensor], list[_Step]]:
    inner = (value for node in graph.nodes for value in (*node.inputs, *node.outputs))
    tensors = {
        v: _Tensor(v.name, TensorType(v.shape, v.dtype), v if v.is_constant else None)
        for v in (*graph.inputs.values(), *inner, *graph.outputs.values())
    }
    steps = []
    for node in graph.nodes:
        operation: Any = node.operation
        is_host = isinstance(operation, HostProgram)
        facts = {"reason": operation.reason} if is_host else asdict(operation)
        facts = operation.settings if isinstance(operation, Control) else facts
        kind = facts.pop("function", type(operation).__name__)
        steps.append(_Step(kind, node.inputs, node.outputs, node.origins, facts))
    return tensors, steps


def _of_plan(plan: Plan) -> tuple[dict[Any, _Tensor], list[_Step]]:
    tensors = {
        n: _Tensor(t.name, t.type, plan.constants.get(n)) for n, t in enumerate(plan.tensors)
    }
    steps = []
    for step in plan.steps:
        kind, facts = type(step).__name__, {}
        if isinstance(step, Kernel):
            workload = step.workload
            kind, facts = step.type, {"kernel": workload.describe(), "key": workload.key}
            facts |= {"format": workload.output.format, "place": workload.output.place}
        elif isinstance(step, ControlStep):
            kind, facts = type(step.control).__name__, step.control.settings
        steps.append(_Step(kind, step.inputs, step.outputs, step.origins, facts))
    return tensors, steps


def _readable(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        facts = "".join(f" {each.name}={each.s.decode()!r}" for each in node.attribute)
        yield f"{', '.join(node.output)} = {node.op_type}({', '.join(node.input)}){facts}\n"
