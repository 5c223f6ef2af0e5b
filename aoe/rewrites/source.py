"""Prepares a model for the rules: checks it, inlines its functions and sets its weights aside."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import onnx
import onnx.version_converter
import onnx_ir
from onnx import helper, numpy_helper
from onnx_ir.passes import common as passes

from aoe.errors import InputError, blaming_option
from aoe.frontend.host.session import (
    NEWEST_IR_VERSION,
    OLDEST_IR_VERSION,
    SessionError,
    load_session,
)
from aoe.frontend.importer.inputs import check_shapes, model_inputs
from aoe.frontend.importer.model_file import ModelFile
from aoe.frontend.importer.nodes import (
    fold_limit_of,
    node_tensors,
    opsets_of,
    origins_of,
    schema_of,
)
from aoe.frontend.importer.tensors import Tensors, dtype_name, external_file
from aoe.frontend.subgraphs import names_read
from aoe.kernels.ir.formats import Array, Shape
from aoe.rewrites.net import Net
from aoe.rewrites.nodes import SHORT, Tensor
from aoe.rewrites.shape_inference import Inference


@dataclass(frozen=True, slots=True)
class Source:
    """A checked model, from which any number of fresh graphs can be made for rewriting."""

    file: ModelFile
    skeleton: onnx.ModelProto
    """The model with its large weights as inputs, so that ONNX neither copies nor refuses them."""

    @property
    def opset(self) -> int:
        return opsets_of(self.skeleton).get("", 1)

    def net(self, newest_opset: int) -> Net:
        """Return a new graph, in which rules may use operators up to `newest_opset`."""
        graph = self.skeleton.graph
        inference = Inference(opsets_of(self.skeleton), fold_limit_of(self.file.proto))
        sources = {i.name: inference.read_type(Tensor(i.name), i.type) for i in graph.input}
        for stored in (*self.file.proto.graph.initializer, *graph.initializer):
            dtype, load = dtype_name(stored.data_type), partial(_elements, stored, self.file)
            sources[stored.name] = Tensor(stored.name, dtype, tuple(stored.dims), load)
        origins = [(origin,) for origin in origins_of(graph.node)]
        return Net(self.skeleton, origins, sources.values(), inference.describe, newest_opset)

    def in_opset(self, opset: int) -> Source:
        """Convert the model to `opset`. Raises what ONNX's converter does if it cannot.

        Raises `SessionError` if ONNX Runtime could load the model before, and cannot afterwards.
        """
        skeleton = onnx.version_converter.convert_version(self.skeleton, opset)
        needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
        skeleton.ir_version = max(skeleton.ir_version, needed)
        if (refusal := _refusal_of(skeleton)) and not _refusal_of(self.skeleton):
            raise refusal
        return replace(self, skeleton=skeleton)


def _refusal_of(skeleton: onnx.ModelProto) -> SessionError | None:
    model = onnx.ModelProto()
    model.CopyFrom(skeleton)
    model.ir_version = min(model.ir_version, NEWEST_IR_VERSION)
    try:
        load_session(model.SerializeToString(), None, threads=1)
    except SessionError as error:
        return error
    return None


def prepare(file: ModelFile, input_shapes: Mapping[str, Shape]) -> Source:
    """Check a model, fix the given input shapes, inline its functions and sort its nodes."""
    model, graph = file.proto, file.proto.graph
    given = model_inputs(graph)
    with blaming_option("input_shape"):
        check_shapes(given, input_shapes)
    skeleton = onnx.ModelProto(
        ir_version=max(model.ir_version, OLDEST_IR_VERSION),
        opset_import=model.opset_import,
        functions=model.functions,
        graph=helper.make_graph(graph.node, graph.name or "model", [], graph.output),
    )
    for each in given:
        type_ = each.type
        if each.name in input_shapes:
            element = type_.tensor_type.elem_type
            type_ = helper.make_tensor_type_proto(element, input_shapes[each.name])
        skeleton.graph.input.add(name=each.name, type=type_)
    for stored in graph.initializer:
        _require_present(stored, file)
        if (Tensor("", shape=tuple(stored.dims)).size or 0) > SHORT:
            info = helper.make_tensor_value_info(stored.name, stored.data_type, stored.dims)
            skeleton.graph.input.append(info)
        else:
            skeleton.graph.initializer.append(stored)
    inner = [tensor for node in skeleton.graph.node for tensor in node_tensors(node)]
    _embed([*skeleton.graph.initializer, *inner], file)
    try:
        skeleton = _inlined_and_sorted(skeleton)
        _check_nodes(skeleton)
    except Exception as error:  # noqa: BLE001 (onnx-ir's errors share no base class)
        cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        raise InputError(f"Model {file.name} is invalid: {cause}. Export it again.") from None
    return Source(file, skeleton)


def _inlined_and_sorted(skeleton: onnx.ModelProto) -> onnx.ModelProto:
    _check_definitions(skeleton.graph)
    # onnx-ir cannot read the type of a map, which scikit-learn's classifiers give.
    maps = {info.name: deepcopy(info.type) for info in _ends(skeleton) if _has_map(info.type)}
    for info in _ends(skeleton):
        if info.name in maps:
            info.ClearField("type")
    model = onnx_ir.from_proto(skeleton)
    for step in (
        passes.InlinePass(),
        passes.TopologicalSortPass(),
        passes.RemoveUnusedOpsetsPass(),
    ):
        model = step(model).model
    result: onnx.ModelProto = onnx_ir.to_proto(model)
    for info in _ends(result):
        if info.name in maps:
            info.type.CopyFrom(maps[info.name])
    return result


def _ends(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    return [*model.graph.input, *model.graph.output]


def _has_map(type_: onnx.TypeProto) -> bool:
    kind = type_.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _has_map(getattr(type_, kind).elem_type)
    return bool(kind == "map_type")


def _check_definitions(graph: onnx.GraphProto) -> None:
    defined = {each.name for each in (*graph.input, *graph.initializer)}
    defined.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in names_read(node)]
    for name in (*read, *(info.name for info in graph.output)):
        if name not in defined:
            raise ValueError(f"no input, weight or node gives {name!r}")


def _check_nodes(model: onnx.ModelProto) -> None:
    """Check the number of each node's inputs and its attributes' types, on which rules rely."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, opsets_of(model)
    for node in model.graph.node:
        has_subgraph = any(each.HasField("g") for each in node.attribute)
        schema = schema_of(node, context.opset_imports)
        # The checker refuses a deprecated operator, which runtimes still run.
        if not node.domain and not has_subgraph and schema and not schema.deprecated:
            onnx.checker.check_node(node, context)


def _require_present(stored: onnx.TensorProto, file: ModelFile) -> None:
    if (path := external_file(stored, file.folder)) and not path.exists():
        raise InputError(
            f"The model's weights are in {path}, which is missing. Put that file beside the model."
        )


def _embed(tensors: Iterable[onnx.TensorProto], file: ModelFile) -> None:
    for stored in tensors:
        if stored.data_location == onnx.TensorProto.EXTERNAL:
            _require_present(stored, file)
            stored.CopyFrom(numpy_helper.from_array(_elements(stored, file), stored.name))


def _elements(stored: onnx.TensorProto, file: ModelFile) -> Array:
    if stored.data_location == onnx.TensorProto.EXTERNAL:
        # Reading leaves the bytes in the proto, where they would stay in memory.
        stored = onnx.TensorProto.FromString(stored.SerializeToString())
    return Tensors(file.folder).constant(stored).elements()
