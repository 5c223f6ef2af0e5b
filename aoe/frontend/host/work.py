"""Counts the work of ONNX nodes, and prices it on a model of one core of a host processor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import fsum, log2, prod
from typing import Any, NamedTuple

import onnx
from onnx import helper

from aoe.frontend.subgraphs import subgraphs


class Operand(NamedTuple):
    shape: tuple[int, ...]
    itemsize: int

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize


class Call(NamedTuple):
    """A node that runs several `times` on tensors of these shapes. Absent operands are left out."""

    node: onnx.NodeProto
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    times: int = 1


class Work(NamedTuple):
    """Counts of what takes a processor's time."""

    nodes: float = 0
    multiply_adds: float = 0
    moved_bytes: float = 0
    functions: float = 0
    """Elements that go through a function such as `exp`, in vectors."""
    scalar_steps: float = 0
    """Steps of loops that take one element at a time, as indexing and sorting do."""


US_EACH = Work(
    nodes=0.32, multiply_adds=2.3e-5, moved_bytes=2.6e-5, functions=3.3e-4, scalar_steps=2.2e-3
)
"""Fitted to ONNX Runtime on one core of an AMD EPYC with AVX2, by `benchmarks/host_costs.py`."""

BLOCKED_DOMAIN = "com.microsoft.nchwc"
"""ONNX Runtime's operators on blocks of channels, whose size is that of one processor's vectors."""

_MOVES_NOTHING = {"Shape", "Size", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"}
_READS_WHAT_IT_WRITES = {"Gather", "GatherBlockQuantized", "GatherElements", "GatherND", "Slice"}
_STREAMS = _MOVES_NOTHING | {
    *("Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "ConstantOfShape", "Div"),
    *("Equal", "Expand", "Floor", "Gather", "Greater", "GreaterOrEqual", "LeakyRelu", "Less"),
    *("LessOrEqual", "Max", "Mean", "Min", "Mul", "Neg", "Not", "Or", "Pad", "PRelu", "Reciprocal"),
    *("Relu", "Slice", "Split", "Sqrt", "Sub", "Sum", "Tile", "Xor", "BatchNormalization"),
    *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "GlobalAveragePool", "GlobalMaxPool"),
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "HardSigmoid", "Dropout"),
    *("ReorderInput", "ReorderOutput"),
}
_FUNCTIONS = {
    *("Cos", "Elu", "Erf", "Exp", "Log", "LogSoftmax", "Pow", "Selu", "Sigmoid", "Sin", "Softmax"),
    *("Tanh", "Transpose"),
}
_STEPS_PER_RESULT = {"GridSample": 2, "RoiAlign": 8, "RandomNormal": 8, "RandomNormalLike": 8}
"""Each result of these takes several taps or draws."""


def time_us(work: Work, us_each: Work = US_EACH) -> float:
    return fsum(count * us for count, us in zip(work, us_each, strict=True))


def work_of(calls: Iterable[Call]) -> Work:
    """Return the sum of the calls' work."""
    each = [[count * call.times for count in _work_of_one(call)] for call in calls]
    return Work(*map(fsum, zip(*each, strict=True)))


def _work_of_one(call: Call) -> Work:
    kind, inputs = call.node.op_type, call.inputs
    if kind in _MOVES_NOTHING or any(subgraphs(call.node)) or not call.outputs:
        return Work(nodes=1)
    written = sum(each.nbytes for each in call.outputs)
    read = written if kind in _READS_WHAT_IT_WRITES else sum(each.nbytes for each in inputs)
    work, results = Work(nodes=1, moved_bytes=read + written), call.outputs[0].size
    if products := _products(call):
        return work._replace(
            multiply_adds=products.multiply_adds,
            moved_bytes=work.moved_bytes + products.moved_bytes,
            functions=products.functions,
        )
    if kind in _STREAMS:
        return work
    if kind in _FUNCTIONS or "Gelu" in kind or "Norm" in kind.replace("RandomNormal", ""):
        return work._replace(functions=results)
    return work._replace(scalar_steps=_scalar_steps(call))


def _products(call: Call) -> Work | None:
    """Return the work of a convolution, a matmul or a layer made of them, beyond its operands."""
    kind, result = call.node.op_type, call.outputs[0]
    if len(call.inputs) < 2 or not (call.inputs[0].shape and result.size):
        return None
    first, *others = call.inputs
    alike = [each for each in others if len(each.shape) == len(first.shape)]
    if "Conv" in kind and alike:
        weights, image = alike[0], first if "Transpose" in kind else result
        multiply_adds = image.size * prod(weights.shape[1:])
        if call.node.domain == BLOCKED_DOMAIN:  # Its windows are read in place.
            return Work(multiply_adds=multiply_adds)
        # The windows are written out as the columns of a matrix, and read again.
        filters = weights.shape[0] / _attribute(call.node, "group", 1)
        columns = multiply_adds / max(filters, 1) if prod(weights.shape[2:]) > 1 else 0
        return Work(multiply_adds=multiply_adds, moved_bytes=2 * columns * first.itemsize)
    if "Gemm" in kind:
        return Work(multiply_adds=first.size * result.shape[-1])
    if "MatMul" in kind:
        return Work(multiply_adds=result.size * first.shape[-1])
    if kind.endswith(("LSTM", "GRU", "RNN")) and alike:
        steps, weights_size = prod(first.shape[:2]), sum(each.size for each in alike[:2])
        return Work(multiply_adds=steps * weights_size, moved_bytes=first.shape[0] * weights_size)
    if "Attention" in kind:
        keys = max((each.shape[-2] for each in call.inputs if len(each.shape) > 2), default=1)
        projection = prod(first.shape[:-1]) * others[0].size if len(others[0].shape) == 2 else 0
        return Work(multiply_adds=2 * result.size * keys + projection)
    if kind == "Einsum":
        return Work(multiply_adds=_einsum_products(call))
    return None


def _einsum_products(call: Call) -> int:
    equation = _attribute(call.node, "equation", b"").decode()
    terms, _, kept = equation.replace(" ", "").partition("->")
    summed: dict[str, int] = {}
    for term, operand in zip(terms.split(","), call.inputs, strict=False):
        front, _, back = term.partition("...")
        summed.update(zip(front, operand.shape, strict=False))
        summed.update(zip(back[::-1], operand.shape[::-1], strict=False))
    kept = kept or "".join(label for label in summed if terms.count(label) == 1)
    return call.outputs[0].size * prod(n for label, n in summed.items() if label not in kept)


def _scalar_steps(call: Call) -> float:
    kind, results = call.node.op_type, call.outputs[0].size
    first = call.inputs[0].size if call.inputs else 0
    if kind in _STEPS_PER_RESULT or kind in _READS_WHAT_IT_WRITES:
        return results * _STEPS_PER_RESULT.get(kind, 1)
    if kind.startswith("Scatter"):
        return call.inputs[-1].size
    if kind == "TopK":
        return first + results * log2(max(results, 2)) * 4
    if kind in ("Unique", "DFT", "STFT"):
        return max(first, results) * log2(max(first, 2))
    if kind == "NonMaxSuppression":
        # Each score is tested, and each box that is kept is compared with the others of its class.
        scores = call.inputs[1]
        return scores.size + (results // 3) ** 2 / max(prod(scores.shape[:-1]), 1)
    if window := _attribute(call.node, "kernel_shape", ()):
        return results * prod(window) / 16  # Pools take a vector of columns at a time.
    return max(first, results)


def _attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)
