"""Writes a model with some of its layers in int8, as QuantizeLinear and DequantizeLinear.

A layer's operands are quantized, and not its result. So a layer that stays in float reads no
input that was rounded for another, and each can be chosen apart from the rest.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from aoe.errors import InputError
from aoe.frontend.subgraphs import all_nodes, names_read
from aoe.kernels.ir.formats import Array
from aoe.quantizing.float_model import Layer, Shortcut
from aoe.quantizing.ranges import Range

_SMALLEST_SCALE = np.finfo("float32").tiny


class _Operand(NamedTuple):
    """The nodes and constants of one quantized operand. The layer reads the last node."""

    nodes: list[onnx.NodeProto]
    constants: list[onnx.TensorProto]


class QdqWriter:
    """Builds copies of one float model, each with a chosen set of layers in int8."""

    def __init__(
        self,
        model: onnx.ModelProto,
        shortcuts: Mapping[Shortcut, set[Layer]],
        ranges: Mapping[str, Range],
    ) -> None:
        self._shortcuts = shortcuts
        self._model, self._ranges, graph = model, ranges, model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._names = {n for node in all_nodes(graph.node) for n in (node.name, *node.output)}
        self._names |= {each.name for each in (*graph.input, *graph.initializer)}
        self._input, self._weight = cache(self._quantized_input), cache(self._quantized_weight)

    def model_with(self, int8_layers: Collection[Layer]) -> onnx.ModelProto:
        source, layers = self._model, {layer.name: layer for layer in int8_layers}
        shortcuts = {n for n, owners in self._shortcuts.items() if owners.issubset(int8_layers)}
        kept = {f.name: value for f, value in source.ListFields() if f.name != "graph"}
        model, written = onnx.ModelProto(**kept), set()
        graph = model.graph
        graph.name, graph.doc_string = source.graph.name, source.graph.doc_string
        graph.input.extend(source.graph.input)
        graph.output.extend(source.graph.output)

        def placed(operand: _Operand) -> str:
            if (name := operand.nodes[-1].output[0]) not in written:
                written.add(name)
                graph.node.extend(operand.nodes)
                graph.initializer.extend(operand.constants)
            return str(name)

        for node in source.graph.node:
            inputs = list(node.input)
            if layer := layers.get(node.name):
                operands = self._input(layer.input), self._weight(layer.weight, layer.axis)
                inputs[:2] = map(placed, operands)
            else:
                inputs = [
                    placed(self._input(name)) if Shortcut(node.name, name) in shortcuts else name
                    for name in inputs
                ]
            graph.node.append(node)
            graph.node[-1].input[:] = inputs
        read = {name for node in graph.node for name in names_read(node)}
        read |= {info.name for info in graph.output}
        graph.initializer.extend(tensor for name, tensor in self._weights.items() if name in read)
        return model

    def _quantized_input(self, name: str) -> _Operand:
        """Quantize an input with a zero point, so that a Relu's result gets all 256 steps."""
        low, high = self._ranges[name]
        scale = _usable((high - low) / 255)
        constants = self._constants(name, scale=scale, zero_point=_int8(-128 - low / scale))
        parameters = [tensor.name for tensor in constants]
        quantize = self._node("QuantizeLinear", name, [name, *parameters])
        dequantize = self._node("DequantizeLinear", name, [quantize.output[0], *parameters])
        return _Operand([quantize, dequantize], constants)

    def _quantized_weight(self, name: str, axis: int) -> _Operand:
        """Quantize a weight symmetrically, with a scale for each output channel."""
        weight = numpy_helper.to_array(self._weights[name])
        others = tuple(each for each in range(weight.ndim) if each != axis)
        scale = _usable(np.abs(weight).max(others, keepdims=True) / 127)
        if not np.isfinite(weight).all():
            raise InputError(f"Weight '{name}' has a NaN or an infinity. Export the model again.")
        zeros = np.zeros(scale.size, "int8")
        constants = self._constants(
            name, int8=_int8(weight / scale), scale=scale.ravel(), zero_point=zeros
        )
        inputs = [tensor.name for tensor in constants]
        return _Operand([self._node("DequantizeLinear", name, inputs, axis=axis)], constants)

    def _constants(self, stem: str, **arrays: Array) -> list[onnx.TensorProto]:
        return [numpy_helper.from_array(a, self._unused(f"{stem}_{n}")) for n, a in arrays.items()]

    def _node(self, op_type: str, stem: str, inputs: list[str], **axis: int) -> onnx.NodeProto:
        name = self._unused(f"{stem}_{op_type}")
        node = helper.make_node(op_type, inputs, [self._unused(f"{name}_output")], name)
        node.attribute.extend(helper.make_attribute(*pair) for pair in axis.items())
        return node

    def _unused(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def _usable(scale: Array | float) -> Array:
    """Replace each vanishing scale by 1, since any scale suits values that are all zero."""
    return np.where(np.less(scale, _SMALLEST_SCALE), 1, scale).astype("float32")


def _int8(values: Array) -> Array:
    return np.asarray(np.rint(values).clip(-128, 127), "int8")
