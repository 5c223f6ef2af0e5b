"""Turns a model's sparse weights into dense ones, as ONNX Runtime does when it loads them."""

from math import prod

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.external_data_helper import uses_external_data

from aoe.errors import InputError
from aoe.frontend.subgraphs import all_graphs

_MOST_BYTES = 2**31
"""Protobuf's limit. It also keeps a small file from asking for all the memory."""


def with_dense_weights(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """Return the model, or a copy without sparse weights if it has any."""
    if not any(graph.sparse_initializer for graph in all_graphs(model.graph)):
        return model
    copy, room = onnx.ModelProto(), _MOST_BYTES
    copy.CopyFrom(model)
    for graph in all_graphs(copy.graph):
        for sparse in graph.sparse_initializer:
            try:
                dense = _dense(sparse, room)
            except (IndexError, KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"The sparse weight '{sparse.values.name}' of model {name} cannot be read: "
                    f"{error}. Export the model with dense weights."
                ) from None
            room -= len(dense.raw_data)
            graph.initializer.append(dense)
        del graph.sparse_initializer[:]
    return copy


def _dense(sparse: onnx.SparseTensorProto, room: int) -> onnx.TensorProto:
    if uses_external_data(sparse.values) or uses_external_data(sparse.indices):
        raise ValueError("it is stored in another file")
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    shape = tuple(sparse.dims)
    if prod(shape) * values.itemsize > room:
        raise ValueError("the model would be over 2 GiB")
    if values.shape != indices.shape[:1] or (indices < 0).any():
        raise ValueError("its indices do not fit its values")
    array = np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
    positions = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
    array.reshape(-1)[positions] = values
    return numpy_helper.from_array(array, sparse.values.name)
