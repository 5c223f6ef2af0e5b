"""Rules that take ONNX Runtime's fused layers apart, so that they quantize as plain ones do."""

from __future__ import annotations

from collections.abc import Mapping

from aoe.frontend.importer.operators.contrib.fused import ACTIVATIONS
from aoe.kernels.ir.block_weights import block_weights
from aoe.rewrites.nodes import ABSENT
from aoe.rewrites.rule import Net, Node, Tensor, rule


@rule("com.microsoft.FusedConv")
def unfuse_conv(net: Net, node: Node) -> Tensor | None:
    """Make a Conv, the Add of its residual and its activation."""
    window = node.attributes
    activation, values = window.pop("activation", ""), window.pop("activation_params", ())
    *operands, residual = _inputs(node, 4)
    layer = net.add("Conv", *_given(operands), **window)
    names = ACTIVATIONS.get(activation, ())
    parameters = dict(zip(names, values, strict=False))
    result = _activated(net, _plus(net, layer, residual), activation, parameters, operands[1].dtype)
    return _naming(layer, node, result)


@rule("com.microsoft.FusedGemm")
def unfuse_gemm(net: Net, node: Node) -> Tensor | None:
    """Make a Gemm and its activation."""
    own, prefix = node.attributes, "activation_"
    activation = own.pop("activation", "")
    parameters = {n.removeprefix(prefix): own.pop(n) for n in list(own) if n.startswith(prefix)}
    layer = net.add("Gemm", *node.inputs, **own)
    result = _activated(net, layer, activation, parameters, node.inputs[1].dtype)
    return _naming(layer, node, result)


@rule("com.microsoft.FusedMatMul")
def unfuse_matmul(net: Net, node: Node) -> Tensor | None:
    """Make a MatMul by a weight that is already transposed and scaled."""
    x, weight = node.inputs
    is_plain = not any(map(node.get, ("transA", "transBatchA", "transBatchB")))
    if not (is_plain and weight.is_constant and weight.rank == 2):
        return None
    matrix = weight.array.T if node.get("transB") else weight.array
    return net.add("MatMul", x, net.constant(matrix * node.get("alpha", 1), weight.dtype))


@rule("com.microsoft.MatMulNBits")
def unpack_weights(net: Net, node: Node) -> Tensor | None:
    """Make a MatMul by the dequantized weight."""
    x, packed, scales, zeros, group_indices, bias = _inputs(node, 6)
    is_known = all(each.is_constant for each in _given([packed, scales, zeros]))
    if not is_known or group_indices is not ABSENT or node.get("weight_prepacked"):
        return None
    zero_points = None if zeros is ABSENT else zeros.array
    try:
        matrix = block_weights(
            packed.array, scales.array, zero_points, node.get("bits", 4), node.get("K")
        )
    except ValueError:
        return None  # Its sizes disagree, which ONNX Runtime will explain.
    layer = net.add("MatMul", x, net.constant(matrix, scales.dtype))
    return _naming(layer, node, _plus(net, layer, bias))


UNFUSING = (unfuse_conv, unfuse_gemm, unfuse_matmul, unpack_weights)


def _naming(layer: Tensor, node: Node, result: Tensor | None) -> Tensor | None:
    """Return `result`, and give the fused node's name to the layer, which reports list."""
    if result and result is not layer and layer.producer:
        layer.producer.name, node.name = node.name, layer.producer.name + "_epilogue"
    return result


def _inputs(node: Node, count: int) -> list[Tensor]:
    return (node.inputs + [ABSENT] * count)[:count]


def _given(tensors: list[Tensor]) -> list[Tensor]:
    return [each for each in tensors if each is not ABSENT]


def _plus(net: Net, x: Tensor, term: Tensor) -> Tensor:
    return x if term is ABSENT else net.add("Add", x, term)


def _activated(
    net: Net, x: Tensor, activation: str, parameters: Mapping[str, float], dtype: str | None
) -> Tensor | None:
    if not activation:
        return x
    if activation not in ACTIVATIONS or set(parameters) != set(ACTIVATIONS[activation]):
        return None
    if activation == "Clip":
        return net.add("Clip", x, *(net.constant(v, dtype) for v in parameters.values()))
    return net.add(activation, x, **parameters)
