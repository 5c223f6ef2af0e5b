"""Simplifies a float model before it is quantized, and finds its layers and shortcuts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import onnx

from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.default_shapes import record_default_shapes
from aoe.frontend.importer.nodes import is_standard, opsets_of, origins_of
from aoe.frontend.subgraphs import names_read
from aoe.options.side_files.fusion_switches import Switches
from aoe.quantizing.unfusing import UNFUSING
from aoe.rewrites.catalogue import BUILT_IN
from aoe.rewrites.rule import apply_rules
from aoe.rewrites.serialization import MAX_EMBEDDED_BYTES, write_model
from aoe.rewrites.source import Source, prepare

_OPSET_OF_CHANNEL_SCALES = 13
_LAYER_TYPES = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_PROJECTING_ATTENTION = ("com.microsoft", "Attention")
"""It starts with a matmul of its first input by its second."""


class Layer(NamedTuple):
    """A convolution or a matmul of a tensor by a float32 weight."""

    name: str
    type: str
    input: str
    weight: str
    axis: int
    """The weight's axis of output channels."""


class Shortcut(NamedTuple):
    """A term of a residual Add."""

    add: str
    tensor: str


def simplified(file: ModelFile, switches: Switches) -> onnx.ModelProto:
    """Return the model with plain constants for weights, and with the folding rules applied.

    Nothing can fold into a layer once that is quantized.
    """
    if any(node.op_type == "DequantizeLinear" for node in file.proto.graph.node):
        raise InputError(f"{file.name} is quantized already. Compile it, or give the float model.")
    source = _with_channel_scales(prepare(file, {}))
    net = source.net(source.opset)
    folding = (rule for rule in BUILT_IN if rule.class_ != "recognition")
    allowed = (rule for rule in folding if switches.allows_rule(*rule.switches))
    for _ in apply_rules([*UNFUSING, *allowed], net):
        pass
    if 4 * sum(tensor.size or 0 for tensor in net.constants()) > MAX_EMBEDDED_BYTES:
        raise InputError(f"The weights of {file.name} near 2 GiB, the limit. Quantize it in parts.")
    with TemporaryDirectory(prefix="aoe-") as folder:
        write_model(net, source, path := Path(folder, "float.onnx"))
        model = onnx.load(path)
    for node, origin in zip(model.graph.node, origins_of(model.graph.node), strict=True):
        node.name = origin.name
    # They may hold a batch size, and samples run in batches of their own.
    del model.graph.value_info[:]
    record_default_shapes(model, file.default_shapes)
    return model


def _with_channel_scales(source: Source) -> Source:
    if source.opset >= _OPSET_OF_CHANNEL_SCALES:
        return source
    try:
        return source.in_opset(_OPSET_OF_CHANNEL_SCALES)
    except Exception as error:  # noqa: BLE001 (its errors share no base class)
        raise InputError(
            f"Scales by channel need opset {_OPSET_OF_CHANNEL_SCALES}, to which ONNX cannot "
            f"convert {source.file.name}: {' '.join(str(error).split())} Export it with that opset."
        ) from None


def layers_of(model: onnx.ModelProto) -> Iterator[Layer]:
    """Yield the nodes that can be quantized, in the model's order."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        is_plain = node.op_type in _LAYER_TYPES and is_standard(node, opsets_of(model))
        if not is_plain and (node.domain, node.op_type) != _PROJECTING_ATTENTION:
            continue
        weight = weights.get(node.input[1])
        if node.input[0] in weights or weight is None or weight.data_type != weight.FLOAT:
            continue
        is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
        axes = {"Conv": 0, "ConvTranspose": 1, "Gemm": 0 if is_transposed else 1}
        if len(weight.dims) >= 2 and all(weight.dims):
            axis = axes.get(node.op_type, len(weight.dims) - 1)
            yield Layer(node.name, node.op_type, node.input[0], weight.name, axis)


def shortcuts_of(model: onnx.ModelProto, layers: Sequence[Layer]) -> dict[Shortcut, set[Layer]]:
    """Return the tensors that wait in memory for a residual Add, each with its convolutions.

    If those are int8, it pays to store the tensor as int8 too. A transformer's are left alone:
    their outliers would suffer. An Add is residual only if its other term has come through a
    further convolution; a small constant, as in Log(x + 1e-3), would drown in the rounding.
    """
    convolutions = {layer.name: layer for layer in layers if layer.type == "Conv"}
    nodes, readers = model.graph.node, defaultdict[str, set[Layer]](set)
    for layer in convolutions.values():
        readers[layer.input].add(layer)
    producers = {n.output[0]: {convolutions[n.name]} for n in nodes if n.name in convolutions}
    upstream = defaultdict[str, frozenset[str]](frozenset)
    shortcuts: dict[Shortcut, set[Layer]] = {}
    for node in nodes:
        passed = frozenset({node.name} & convolutions.keys())
        passed = passed.union(*(upstream[name] for name in names_read(node)))
        upstream.update(dict.fromkeys(filter(None, node.output), passed))
        if node.op_type != "Add":
            continue
        # In a projection, either term may have to wait.
        is_projection = all(name in producers for name in node.input)
        for name in node.input:
            if is_projection or (name in readers and passed > upstream[name]):
                shortcuts[Shortcut(node.name, name)] = readers.get(name) or producers[name]
    return shortcuts
