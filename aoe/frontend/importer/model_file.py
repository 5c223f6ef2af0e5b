"""Reads and validates an ONNX file. External weights stay on disk."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from aoe.errors import InputError
from aoe.frontend.importer.nodes import opsets_of, stored_tensors
from aoe.frontend.node_order import with_sorted_nodes
from aoe.frontend.sparse_weights import with_dense_weights
from aoe.frontend.subgraphs import all_nodes
from aoe.kernels.ir.graph import DTYPES

OLDEST_OPSET = 7
_LARGEST_FILE = 2**31  # Protobuf's own limit.
_MAGIC_NUMBERS = {
    b"version https://git-lfs": "is a Git LFS pointer. Fetch the model with `git lfs pull`",
    b"PK\x03\x04": "is a zip archive, such as a PyTorch checkpoint. Export the model to ONNX",
    b"\x1f\x8b": "is compressed. Unpack it with gunzip",
}


@dataclass(frozen=True, slots=True)
class ModelFile:
    """An ONNX model in memory, with its name and what the importer must know of its source."""

    proto: onnx.ModelProto
    name: str
    folder: Path | None
    """The folder that holds external weights, or None for a model that came from memory."""
    default_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The default shape of each input whose sizes are open, used if the user gives none."""
    framework: int | None = None
    """The framework that it was read from, set once `read_source` has applied the options."""
    original_inputs: tuple[str, ...] = ()
    """The original inputs in order, including those that `out_nodes` has made needless."""
    borrowed_weights: Sequence[onnx.TensorProto] = ()
    """The weights of the model that this one was derived from, which are too large to copy."""
    caches: tuple[str, ...] = ()
    """The outputs that stay on the chip, for the next inference to extend."""
    exact_nodes: tuple[str, ...] = ()
    """The nodes that are kept in the model's precision, as if `keep_dtype` named them."""
    dtypes: frozenset[str] = DTYPES
    """The element types of the target. A node that has any other is left to the host."""

    @property
    def weights(self) -> list[onnx.TensorProto]:
        return [*self.proto.graph.initializer, *self.borrowed_weights]

    @property
    def opsets(self) -> dict[str, int]:
        return opsets_of(self.proto)


ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | ModelFile


def read_model(model: ModelSource) -> ModelFile:
    """Return a path or a `ModelProto` as a `ModelFile` that is complete and has sorted nodes."""
    if isinstance(model, ModelFile):
        return model
    if isinstance(model, onnx.ModelProto):
        file = ModelFile(model, model.graph.name or "model", None)
    elif isinstance(model, str | os.PathLike):
        path = Path(model)
        file = ModelFile(_parse(path), path.name, path.absolute().parent)
    else:
        raise InputError(f"A model is a path or an onnx.ModelProto, not {type(model).__name__}.")
    _check_complete(file)
    dense = with_dense_weights(file.proto, file.name)
    return replace(file, proto=with_sorted_nodes(dense, may_mutate=dense is not model))


def _parse(path: Path) -> onnx.ModelProto:
    data = _read(path)
    if not data:
        raise InputError(f"Model {path} is empty. Copy or export it again.")
    for start, problem in _MAGIC_NUMBERS.items():
        if data[: len(start)] == start:
            raise InputError(f"Model {path} {problem}.")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise InputError(
            f"Model {path} is truncated, damaged or not an ONNX file. Copy or export it again."
        ) from None
    return model


def _read(path: Path) -> memoryview:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise InputError(f"Model {path} is {kind}. Give the path of an .onnx file.")
        if status.st_size >= _LARGEST_FILE:
            raise InputError(
                f"Model {path} is over 2 GiB, the limit of an ONNX file. "
                "Export it with its weights as external data."
            )
        # numpy asks for huge pages, which fill several times faster than those of `bytes`.
        return np.fromfile(path, np.uint8).data
    except FileNotFoundError:
        raise InputError(f"Model {path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(
            f"Model {path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None


def _check_complete(file: ModelFile) -> None:
    # A file that is cut between two fields still parses. The opsets come after the graph.
    if not file.proto.graph.output or not file.opsets:
        missing = "opset" if file.proto.graph.output else "outputs"
        raise InputError(
            f"Model {file.name} has no {missing}: it is truncated or not an ONNX model. "
            "Copy or export it again."
        )
    if any(isinstance(name, bytes) for name in _names(file.proto)):
        raise InputError(
            f"Model {file.name} is damaged: a name in it is not UTF-8. Export it again."
        )
    _check_opset(file)


def _names(model: onnx.ModelProto) -> Iterator[str | bytes]:
    """Yield the names in a model. Protobuf gives bytes for one that it cannot decode."""
    yield from (model.graph.name, *opsets_of(model))
    for info in (*model.graph.input, *model.graph.output):
        yield from (info.name, *(axis.dim_param for axis in info.type.tensor_type.shape.dim))
    for node in all_nodes(model.graph.node):
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
    for tensor in stored_tensors(model.graph):
        yield from (tensor.name, *(entry.value for entry in tensor.external_data))


def _check_opset(file: ModelFile) -> None:
    opset, newest = file.opsets.get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if opset < OLDEST_OPSET:
        raise InputError(
            f"Model {file.name} uses opset {opset}, and the oldest supported is {OLDEST_OPSET}. "
            "Export it with a newer opset, or convert it with onnx.version_converter."
        )
    if opset > newest:
        raise InputError(
            f"Model {file.name} uses opset {opset}, and the installed onnx knows up to {newest}. "
            "Run `pip install --upgrade onnx`, or export it with an older opset."
        )
