"""Runs the source model in ONNX Runtime, with its inner tensors exposed."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx

from aoe.artifact.build import Build
from aoe.errors import InputError
from aoe.frontend.host.session import NEWEST_IR_VERSION, OLDEST_IR_VERSION
from aoe.frontend.importer import ModelFile
from aoe.frontend.reference.bfloat16 import widen_bfloat16
from aoe.frontend.reference.custom_operators import load_with_custom
from aoe.frontend.reference.failures import explaining_failure
from aoe.frontend.reference.integers import avoid_saturation
from aoe.kernels.ir.formats import BFLOAT16

_RUN_FIX = "Give it real inputs, with valid values"


class Reference:
    """Computes the model's outputs, and the inner tensors that are named in `exposed`."""

    def __init__(
        self, source: ModelFile, build: Build, exposed: Collection[str], *, optimize: bool = False
    ) -> None:
        self._name = source.name
        proto = onnx.ModelProto()
        proto.CopyFrom(source.proto)
        proto.ir_version = min(max(proto.ir_version, OLDEST_IR_VERSION), NEWEST_IR_VERSION)
        self._require_same_interface(proto.graph, build)
        _forget_shapes(proto.graph)
        _forget_repeated_names(proto.graph)
        _expose(proto.graph, set(exposed) - {"", *build.plan.outputs})
        avoid_saturation(proto.graph)
        widen_bfloat16(proto)
        with explaining_failure(self._name, _RUN_FIX):
            self._run = load_with_custom(proto, source.folder, optimize=optimize)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the outputs and the exposed inner tensors, by name."""
        with explaining_failure(self._name, _RUN_FIX):
            return self._run({name: _without_bfloat16(x) for name, x in inputs.items()})

    def _require_same_interface(self, graph: onnx.GraphProto, build: Build) -> None:
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [info.name for info in graph.input if info.name not in weights]
        outputs = [info.name for info in graph.output]
        for kind, own, compiled in (
            (
                "inputs",
                inputs,
                [n for n in build.plan.inputs if not build.interface.is_parameter(n)],
            ),
            ("outputs", outputs, list(build.plan.outputs)),
        ):
            if set(own) != set(compiled):
                raise InputError(
                    f"{self._name} has the {kind} {own}, but the compiled model has "
                    f"{compiled}. Name the model that it was compiled from."
                )


def _without_bfloat16(value: Any) -> Any:
    is_bfloat16 = isinstance(value, np.ndarray) and value.dtype == BFLOAT16
    return value.astype(np.float32) if is_bfloat16 else value


def _forget_shapes(graph: onnx.GraphProto) -> None:
    """Clear the declared shapes, since the model may have been compiled for others."""
    del graph.value_info[:]
    for info in (*graph.input, *graph.output):
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")


def _forget_repeated_names(graph: onnx.GraphProto) -> None:
    """Clear the names that an earlier node has too, which ONNX allows and ONNX Runtime does not."""
    first = {node.name: position for position, node in reversed(list(enumerate(graph.node)))}
    for position, node in enumerate(graph.node):
        if first[node.name] != position:
            node.ClearField("name")


def _expose(graph: onnx.GraphProto, wanted: Collection[str]) -> None:
    names = [name for node in graph.node for name in node.output if name in wanted]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
