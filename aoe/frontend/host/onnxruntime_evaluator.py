"""Prepares a host program's model for ONNX Runtime, and loads it there."""

import random
from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar

import onnx
from onnx import helper

from aoe.frontend.host.programs import draws_numbers, may_be_random
from aoe.frontend.host.session import (
    NEWEST_IR_VERSION,
    Run,
    SessionError,
    inferred_types,
    load_session,
)
from aoe.frontend.subgraphs import all_graphs, all_nodes, subgraphs
from aoe.kernels.errors import UnsupportedError
from aoe.kernels.ir.graph import DTYPES

Loaded = TypeVar("Loaded")

WHOLE_MODEL_GRAPH = "whole model"
"""The name of a program's graph if that is a whole source model."""

_EXCHANGED_TYPES = {
    onnx.TensorProto.UNDEFINED,
    onnx.TensorProto.STRING,
    *(
        code
        for code in helper.get_all_tensor_dtypes()
        if helper.tensor_dtype_to_np_dtype(code).name in DTYPES
    ),
}
"""The element types that ONNX Runtime takes and gives as numpy arrays."""
_OLDEST_OPSET = 7
_TRANSFORMED_INPUTS = {"DFT": (0,), "STFT": (0, 2)}
_MAX_FORM_BYTES = 4096

_loaded_forms: set[Hashable] = set()


def load_in_onnxruntime(model: onnx.ModelProto, threads: int = 1, *, optimize: bool = False) -> Run:
    """Load a model in ONNX Runtime. Raises `SessionError` or `UnsupportedError` if it cannot."""
    load = partial(load_session, folder=None, optimize=optimize, threads=threads, spin=True)
    return load_with(load, model)


def load_with(load: Callable[[bytes], Loaded], model: onnx.ModelProto) -> Loaded:
    """Call `load` on a model in the form in which ONNX Runtime runs it rightly."""
    for info in (*model.graph.input, *model.graph.output):
        if (code := info.type.tensor_type.elem_type) not in _EXCHANGED_TYPES:
            dtype = helper.tensor_dtype_to_np_dtype(code).name
            raise UnsupportedError(f"ONNX Runtime takes and gives no arrays of {dtype}")
    if any(map(_is_seeded_dropout, model.graph.node)):
        raise UnsupportedError("ONNX Runtime draws other masks from a seed than ONNX's tests hold")
    prepared = _prepared(model)
    for graph in reversed(all_graphs(prepared.graph)):
        _widen_transforms(graph)
    # With fixed sizes, it would refuse a branch that suits only other sizes, and is never taken.
    # Some of its own operators, though, do not load unless they know the shapes of their weights.
    needed = {name for node in prepared.graph.node if node.domain for name in node.input[1:]}
    keeps_shapes = model.graph.name == WHOLE_MODEL_GRAPH and len(all_graphs(model.graph)) == 1
    for info in () if keeps_shapes else prepared.graph.input:
        if info.type.HasField("tensor_type") and info.name not in needed:
            info.type.tensor_type.ClearField("shape")
    return _in_a_known_opset(prepared, load)


def refusal_of(model: onnx.ModelProto) -> SessionError | UnsupportedError | None:
    """Return why ONNX Runtime cannot load a model of one node, or None if it can.

    Nodes that differ only in their names and shapes take one load between them.
    """
    form = _form_of(model)
    if form in _loaded_forms:
        return None
    try:
        load_in_onnxruntime(model)
    except (SessionError, UnsupportedError) as refusal:
        return refusal
    if form is not None:
        _loaded_forms.add(form)
    return None


def _form_of(model: onnx.ModelProto) -> Hashable:
    """Return all that decides whether a node loads, or None if it holds weights or subgraphs."""
    graph, node = model.graph, model.graph.node[0]
    if graph.initializer or node.ByteSize() > _MAX_FORM_BYTES or any(subgraphs(node)):
        return None
    types = {
        info.name: info.type.tensor_type.elem_type or info.type.SerializeToString()
        for info in (*graph.input, *graph.output)
    }
    return (
        node.domain,
        node.op_type,
        tuple(map(types.get, node.input)),
        tuple(map(types.get, node.output)),
        tuple(each.SerializeToString() for each in (*node.attribute, *model.opset_import)),
    )


def types_in_onnxruntime(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """Return the types that ONNX Runtime infers for a model's outputs. Raises `SessionError`."""
    return _in_a_known_opset(_prepared(model), inferred_types)


def _prepared(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy whose outputs are left to inference, and whose generators all have seeds."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.ir_version = NEWEST_IR_VERSION
    for info in copy.graph.output:
        info.ClearField("type")
    del copy.graph.value_info[:]
    # Its own seeds come from the nodes' positions, so two sessions would draw the same numbers.
    for node in filter(draws_numbers, all_nodes(copy.graph.node)):
        if all(each.name != "seed" for each in node.attribute):
            node.attribute.append(helper.make_attribute("seed", float(random.getrandbits(24))))
    return copy


def _is_seeded_dropout(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and may_be_random(node)
    return may_train and any(each.name == "seed" for each in node.attribute)


def _widen_transforms(graph: onnx.GraphProto) -> None:
    """Make a graph's Fourier transforms compute in float64, as float32 loses the small bins."""
    for position, node in reversed(list(enumerate(graph.node))):
        if node.domain or node.op_type not in _TRANSFORMED_INPUTS:
            continue
        signal, result = node.input[0], node.output[0]
        node.output[0] = f"{result}/float64"
        graph.node.insert(
            position + 1, helper.make_node("CastLike", [node.output[0], signal], [result])
        )
        for index, name in enumerate(list(node.input)):
            if name and index in _TRANSFORMED_INPUTS[node.op_type]:
                node.input[index] = wide = f"{result}/float64/{index}"
                cast = helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.DOUBLE)
                graph.node.insert(position, cast)


def _in_a_known_opset(model: onnx.ModelProto, load: Callable[[bytes], Loaded]) -> Loaded:
    """Load a model, or else the same model in the oldest opsets that give it the same meaning.

    ONNX Runtime refuses an opset that is newer than itself, even if no node has changed since.
    """
    try:
        return load(model.SerializeToString())
    except SessionError:
        nodes = list(all_nodes(model.graph.node))
        for entry in model.opset_import:
            if entry.domain in ("", "ai.onnx.ml"):
                versions = (
                    onnx.defs.get_schema(node.op_type, entry.version, entry.domain).since_version
                    for node in nodes
                    if node.domain == entry.domain
                    and onnx.defs.has(node.op_type, entry.version, entry.domain)
                )
                entry.version = max([1 if entry.domain else _OLDEST_OPSET, *versions])
        return load(model.SerializeToString())
