"""Computes the tensors of a float or QDQ model on samples, in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx

from aoe.frontend.host.session import NEWEST_IR_VERSION, OLDEST_IR_VERSION, Run, load_session
from aoe.frontend.importer import ModelFile
from aoe.frontend.reference.custom_operators import custom_labels, load_with_custom
from aoe.frontend.reference.failures import explaining_failure
from aoe.kernels.ir.formats import Array
from aoe.quantizing.samples import Batch, Samples


def activations(
    model: onnx.ModelProto, tensors: Sequence[str], samples: Samples
) -> Iterator[tuple[Batch, list[Array]]]:
    """Yield each batch with the values of the named tensors, which need not be outputs."""
    exposed = _with_outputs(model, tensors)
    with explaining_failure("the model", _fix_for(samples)):
        if custom_labels(model):
            run = load_with_custom(onnx.ModelProto.FromString(exposed), None, optimize=True)
        else:
            run = load_session(exposed, None, optimize=True)
        yield from _values(run, tensors, samples)


def source_outputs(
    source: ModelFile, outputs: Sequence[str], samples: Samples
) -> Iterator[tuple[Batch, list[Array]]]:
    """Yield each batch with the outputs of the user's model, each node run as it is written."""
    model = onnx.ModelProto()
    model.CopyFrom(source.proto)
    model.ir_version = min(max(model.ir_version, OLDEST_IR_VERSION), NEWEST_IR_VERSION)
    # They may hold a batch size, and samples run in batches of their own.
    del model.graph.value_info[:]
    with explaining_failure(source.name, _fix_for(samples)):
        yield from _values(load_with_custom(model, source.folder), outputs, samples)


def _values(
    run: Run, tensors: Sequence[str], samples: Samples
) -> Iterator[tuple[Batch, list[Array]]]:
    for batch in samples.batches():
        values = run(batch.inputs)
        yield batch, [values[name] for name in tensors]


def _fix_for(samples: Samples) -> str:
    return f"Check the samples in {samples.path}, and input_shape"


def _with_outputs(model: onnx.ModelProto, tensors: Sequence[str]) -> bytes:
    outputs = {info.name for info in model.graph.output}
    extra = onnx.ModelProto(ir_version=min(model.ir_version, NEWEST_IR_VERSION))
    extra.graph.output.extend(onnx.ValueInfoProto(name=n) for n in tensors if n not in outputs)
    # Protobuf merges messages that are joined, which saves a copy of the weights.
    joined: bytes = model.SerializeToString() + extra.SerializeToString()
    return joined
