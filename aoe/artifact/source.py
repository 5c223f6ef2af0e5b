"""What a compiled model keeps of its source, in order to plan each shape when it is first run."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.nodes import stored_tensors
from aoe.frontend.importer.tensors import external_file, read_tensor
from aoe.kernels.ir.formats import Array
from aoe.knowledge_bank.record import Record

_MODEL, _WEIGHT = "source.model", "source.weight.{}"


@dataclass(frozen=True, slots=True)
class Source:
    """A model with all its weights, and the settings of its compile that no `Recipe` has."""

    file: ModelFile
    records: tuple[Record, ...]
    """The bank's records that the compile used, so that its top is planned alike anywhere."""
    uses_bank: bool
    reuses_memory: bool


def self_contained(file: ModelFile) -> ModelFile:
    """Return a copy of a model that later changes to its files, or to the original, leave alone."""
    proto = deepcopy(file.proto)
    proto.graph.initializer.extend(file.borrowed_weights)
    for tensor in stored_tensors(proto.graph):
        if (path := external_file(tensor, file.folder)) is None:
            continue
        try:
            tensor.CopyFrom(numpy_helper.from_array(read_tensor(tensor, file.folder), tensor.name))
        except FileNotFoundError:
            raise InputError(
                f"The model's weights are in {path}, which is missing. Put that file beside it."
            ) from None
    return replace(file, proto=proto, folder=None, borrowed_weights=())


def source_to_stored(source: Source) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return a source as JSON data and arrays. Weights are apart, as a protobuf ends at 2 GiB."""
    file = source.file
    outline = deepcopy(file.proto)
    del outline.graph.initializer[:]
    parts = {_WEIGHT.format(n): weight for n, weight in enumerate(file.proto.graph.initializer)}
    data = {
        "name": file.name,
        "framework": file.framework,
        "original_inputs": file.original_inputs,
        "exact_nodes": file.exact_nodes,
        "weights": len(parts),
        "records": [record.model_dump() for record in source.records],
        "uses_bank": source.uses_bank,
        "reuses_memory": source.reuses_memory,
    }
    messages = {_MODEL: outline, **parts}.items()
    return data, {n: np.frombuffer(each.SerializeToString(), np.uint8) for n, each in messages}


def source_from_stored(data: Mapping[str, Any], arrays: Mapping[str, Array]) -> Source:
    """Read what `source_to_stored` gave. Raises `ValueError` or `LookupError` if it is damaged."""
    try:
        proto = onnx.ModelProto.FromString(arrays[_MODEL].tobytes())
        for number in range(data["weights"]):
            proto.graph.initializer.add().ParseFromString(arrays[_WEIGHT.format(number)].tobytes())
    except DecodeError as error:
        raise ValueError(error) from None
    file = ModelFile(
        proto,
        data["name"],
        folder=None,
        framework=data["framework"],
        original_inputs=tuple(data["original_inputs"]),
        exact_nodes=tuple(data["exact_nodes"]),
    )
    records = tuple(map(Record.model_validate, data["records"]))
    return Source(file, records, data["uses_bank"], data["reuses_memory"])
