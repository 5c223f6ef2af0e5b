"""Running a float or QDQ model on samples, in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx
import onnxruntime

from aoe.errors import InputError
from aoe.kernels.formats import Array
from aoe.quantizing.samples import Batch, Samples

_NEWEST_IR_VERSION = 10
"""Newer files may be ahead of ONNX Runtime."""


def results(
    model: onnx.ModelProto, tensors: Sequence[str], samples: Samples
) -> Iterator[tuple[Batch, list[Array]]]:
    """Those tensors' values for each batch. They need not be outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Its integer kernels saturate on some processors. In floats, QDQ means the same everywhere.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with _explaining("load the model", "Export it with standard operators"):
        session = onnxruntime.InferenceSession(
            _exposing(model, tensors), options, providers=["CPUExecutionProvider"]
        )
    for batch in samples.batches():
        with _explaining(f"run the model on {samples.path}", "Check the samples and input_shape"):
            values = session.run(tensors, batch.inputs)
        yield batch, values


def _exposing(model: onnx.ModelProto, tensors: Sequence[str]) -> bytes:
    outputs = {info.name for info in model.graph.output}
    extra = onnx.ModelProto(ir_version=min(model.ir_version, _NEWEST_IR_VERSION))
    extra.graph.output.extend(onnx.ValueInfoProto(name=n) for n in tensors if n not in outputs)
    # Protobuf merges messages that are joined, which saves a copy of the weights.
    joined: bytes = model.SerializeToString() + extra.SerializeToString()
    return joined


@contextmanager
def _explaining(action: str, fix: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 (its errors share no base class)
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"ONNX Runtime cannot {action}: {cause}. {fix}.") from None
