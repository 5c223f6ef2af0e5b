"""Builds a model for each entry, and checks it against the entry's `output_desc`."""

import json

import onnx
from onnx import helper, numpy_helper

from aoe.errors import InputError, option_error
from aoe.frontend.frameworks.builder import GraphBuilder, Names
from aoe.frontend.frameworks.singleop.ascend_operators import ASCEND_OPERATORS, Operator
from aoe.frontend.frameworks.singleop.defaults import without_defaults
from aoe.frontend.frameworks.singleop.entries import (
    Entry,
    EntryError,
    Tensor,
    read_entry,
    with_error_code,
)
from aoe.frontend.frameworks.singleop.onnx_operators import add_onnx_operator, opset_for
from aoe.frontend.importer import ModelFile, import_model
from aoe.frontend.importer.tensors import dtype_name
from aoe.kernels.ir.graph import OPAQUE
from aoe.options.side_files.text import reading

_FIX = 'Write a list of {"op": ..., "input_desc": [...], "output_desc": [...]}.'
_FILE_CODES = {"E10410": "E10023", "E19001": "E10024"}
_LAST_WITHOUT_BFLOAT16 = 21
"""The next opset adds that type to convolutions, pools and more."""
_TRIAL_SIZE = 64


def read_single_operators(path: str) -> list[ModelFile]:
    try:
        with reading("singleop", path, _FIX) as text:
            if not (document := json.loads(text)):
                raise ValueError("it lists no operator")
    except InputError as error:
        error.code = _FILE_CODES.get(error.code or "", "E10025")
        raise
    files, names = [], Names()
    for index, item in enumerate(document if isinstance(document, list) else [document]):
        try:
            entry = read_entry(index, item)
            files.append(checked_model(entry, names.fresh(entry.file_name)))
        except EntryError as error:
            cause = str(error)[:400].encode(errors="replace").decode()
            message = f"Entry {index} of singleop {path} is not valid: {cause}. Correct the entry."
            raise option_error("singleop", message, error.code) from None
    return files


def checked_model(entry: Entry, name: str) -> ModelFile:
    """Return an entry's model. Raises `EntryError` unless it gives the declared outputs."""
    file = ModelFile(_model(entry), name, None)
    _check_outputs(file, entry)
    return file


def _model(entry: Entry) -> onnx.ModelProto:
    builder = GraphBuilder(entry.op, (tensor.name for tensor in (*entry.inputs, *entry.outputs)))
    for tensor in entry.inputs:
        if tensor.value is not None:
            builder.graph.initializer.append(numpy_helper.from_array(tensor.value, tensor.name))
        elif not tensor.is_omitted:
            builder.graph.input.append(_declared(tensor))
    with with_error_code("E10030", "attribute "):
        results = _add_operator(builder, without_defaults(entry))
    with with_error_code("E10027"):
        builder.name_results(results, [tensor.name for tensor in entry.outputs])
    builder.graph.output.extend(map(_declared, entry.outputs))
    opset, types = builder.model.opset_import[0], {x.onnx_type for x in entry.inputs}
    if onnx.TensorProto.BFLOAT16 in types and opset.version == _LAST_WITHOUT_BFLOAT16:
        opset.version += 1
    return builder.model


def _declared(tensor: Tensor) -> onnx.ValueInfoProto:
    axes = [f"{tensor.name}_{at}" if size < 0 else size for at, size in enumerate(tensor.shape)]
    return helper.make_tensor_value_info(tensor.name, tensor.onnx_type, axes)


def _add_operator(builder: GraphBuilder, entry: Entry) -> list[str]:
    """Add an entry's nodes to the graph, and return the names of their results.

    Where Ascend and ONNX share a type's name, the attributes say which is meant.
    """
    opset, convert = opset_for(entry), ASCEND_OPERATORS.get(entry.op)
    if opset and not (convert and _could_be_ascends(entry)):
        return add_onnx_operator(builder, entry, opset)
    if convert:
        results = convert(Operator(builder, entry))
        entry.attributes.refuse_unread()
        return [results] if isinstance(results, str) else results
    if onnx.defs.has(entry.op):
        known = onnx.defs.get_schema(entry.op).attributes
        unknown = ", ".join(name for name in entry.attributes.values if name not in known)
        raise ValueError(
            f"{unknown} is not one of {entry.op}'s: {', '.join(known) or 'it has none'}"
        )
    inputs = ["" if tensor.is_omitted else tensor.name for tensor in entry.inputs]
    node = helper.make_node(entry.op, [], [], domain="ascend")
    return builder.add_node(node, inputs, len(entry.outputs))


def _could_be_ascends(entry: Entry) -> bool:
    """Return whether Ascend's operator is meant, though ONNX's has all of the entry's attributes.

    Both have reductions with `noop_with_empty_axes`, but by default only ONNX's keep their rank.
    """
    if list(entry.attributes.values) == ["noop_with_empty_axes"]:
        return any(len(entry.outputs[0].shape) < len(x.shape) for x in entry.inputs[:1])
    return not entry.attributes.values


def _check_outputs(file: ModelFile, entry: Entry) -> None:
    """Raise `EntryError` unless the model's outputs are what the entry declares.

    With open sizes, only the types and the ranks can be checked.
    """
    trial = {
        x.name: tuple(_TRIAL_SIZE if size < 0 else size for size in x.shape)
        for x in entry.inputs
        if -1 in x.shape and not x.is_omitted
    }
    try:
        outputs = import_model(file, trial).outputs
    except InputError as error:
        if trial:
            return
        raise EntryError("E10027", str(error).partition(". Check the input")[0]) from None
    for tensor in entry.outputs:
        value, dtype = outputs[tensor.name], dtype_name(tensor.onnx_type)
        if value.dtype == OPAQUE and not value.shape:
            continue
        fits = len(value.shape) == len(tensor.shape) and all(
            trial or stated in (-1, size)
            for stated, size in zip(tensor.shape, value.shape, strict=True)
        )
        if not fits or value.dtype not in (dtype, OPAQUE):
            given = f"{dtype if value.dtype == OPAQUE else value.dtype} {list(value.shape)}"
            stated = f"{dtype} {list(tensor.shape)}"
            raise EntryError("E10027", f"output_desc says {stated}, but {entry.op} gives {given}")
