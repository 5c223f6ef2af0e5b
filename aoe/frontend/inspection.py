"""Summarises what a model needs before it is tuned, for `aoe inspect`. No weight is read."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from math import prod
from typing import Any

import onnx

from aoe.errors import InputError
from aoe.frontend.deciding_inputs import DecidingInput, deciding_inputs
from aoe.frontend.gears import gears_of
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import (
    check_shapes,
    example_shapes,
    input_shape_flag,
    model_inputs,
)
from aoe.frontend.importer.nodes import stored_tensors
from aoe.frontend.importer.tensors import element_bits, external_file
from aoe.frontend.importer.translation import outline_of
from aoe.frontend.shape_search import importable_shapes, refusals_in
from aoe.frontend.sources import read_source
from aoe.kernels.ir.control import Control
from aoe.kernels.ir.formats import Shape
from aoe.kernels.ir.graph import Graph, HostProgram
from aoe.options import TuningOption, syntax
from aoe.support.collector import collecting_for


@dataclass(frozen=True, slots=True)
class InputSummary:
    name: str
    dtype: str
    shape: list[int | str] | None
    unfixed: bool


@dataclass(frozen=True, slots=True)
class HostOperator:
    name: str
    type: str
    domain: str
    reason: str
    runnable: bool


@dataclass(frozen=True, slots=True)
class UnfoldedNode:
    name: str
    type: str
    elements: int


@dataclass(frozen=True, slots=True)
class Inspection:
    model: str
    opset: int | None
    nodes: int
    inputs: list[InputSummary]
    outputs: list[str]
    weight_bytes: int
    absent_files: list[str]
    guessed_shapes: dict[str, Shape]
    """Example sizes for the unfixed shapes that the user did not give."""
    host_operators: list[HostOperator] | None
    problem: str | None
    """The reason that the guessed shapes do not import, if so. Then `host_operators` is None."""
    tune_command: str
    deciding_inputs: list[DecidingInput]
    """The inputs for which `fixed_input` would help."""
    invalid_branches: list[str]
    """The errors that runs would get for taking a branch which does not suit the shapes."""
    unfolded: list[UnfoldedNode]
    """The nodes that read only constants, but are too large to fold, and so run in every run."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def inspect_model(path: str, options: TuningOption) -> Inspection:
    """Return a model's inputs, outputs, weight size, host operators and tune command."""
    return inspect_file(read_source(path, options), path, options)


def inspect_file(file: ModelFile, path: str, options: TuningOption) -> Inspection:
    """Inspect a model that has been read. `path` is what its tune command calls it."""
    given = {name: shape for name, shape in gears_of(options)[-1].shapes.items() if -1 not in shape}
    input_shapes = {**file.default_shapes, **given}
    graph = file.proto.graph
    inputs, tensors = model_inputs(graph), list(stored_tensors(graph))
    check_shapes(inputs, input_shapes)
    shapes = example_shapes(inputs, input_shapes)
    guessed = {name: shape for name, shape in shapes.items() if name not in input_shapes}
    files = filter(None, (external_file(tensor, file.folder) for tensor in tensors))
    absent = sorted(str(each) for each in set(files) if not os.path.exists(each))
    try:
        axes = {(name, axis) for name, shape in guessed.items() for axis in range(len(shape))}
        with collecting_for(len(graph.node)):
            shapes, imported = importable_shapes(file, shapes, axes)
        guessed, problem = {name: shapes[name] for name in guessed}, None
    except InputError as error:
        if not guessed:
            raise
        imported, problem = None, str(error)
    return Inspection(
        model=file.name,
        opset=file.opsets.get(""),
        nodes=len(graph.node),
        inputs=[InputSummary(i.name, i.dtype, i.dimensions, i.is_unfixed) for i in inputs],
        outputs=[output.name for output in graph.output],
        weight_bytes=sum(map(_stored_bytes, tensors)),
        absent_files=absent,
        guessed_shapes=guessed,
        host_operators=_host_operators(imported) if imported else None,
        problem=problem,
        tune_command=_tune_command(path, shapes, options),
        deciding_inputs=deciding_inputs(file, outline_of(file).proto.graph.node),
        invalid_branches=refusals_in(imported) if imported else [],
        unfolded=_unfolded_nodes(imported) if imported else [],
    )


def _host_operators(graph: Graph) -> list[HostOperator]:
    return [
        HostOperator(origin.name, origin.type, host.domain or "ai.onnx", host.reason, host.runnable)
        for node in graph.nodes
        if isinstance(host := node.operation, HostProgram) and not isinstance(host, Control)
        for origin in node.origins
    ]


def _unfolded_nodes(graph: Graph) -> list[UnfoldedNode]:
    sizes = {
        node.origins[0]: size
        for node in graph.nodes
        if all(value.is_constant for value in node.inputs)
        for size in [max((value.size for value in node.outputs), default=0)]
        if size > graph.fold_limit or not isinstance(node.operation, HostProgram)
    }
    return [UnfoldedNode(origin.name, origin.type, size) for origin, size in sizes.items()]


def _stored_bytes(tensor: onnx.TensorProto) -> int:
    bits: int = prod(tensor.dims) * element_bits(tensor.data_type)
    return (bits + 7) // 8


def _tune_command(path: str, shapes: Mapping[str, Shape], options: TuningOption) -> str:
    given = {"model": path} | options.model_dump(
        include={"framework", "weight", "op_name_map"}, exclude_none=True
    )
    if options.fixed_input:
        given["fixed_input"] = syntax.fixed_values_text(options.fixed_input)
    command = "aoe tune" + "".join(
        f" --{name}={shlex.quote(str(value))}" for name, value in given.items()
    )
    return f"{command} {input_shape_flag(shapes)}" if shapes else command
