"""Converts Ascend's operators into ONNX nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from aoe.frontend.frameworks.builder import GraphBuilder, Operand
from aoe.frontend.frameworks.fields import Fields
from aoe.frontend.frameworks.singleop.entries import Entry, EntryError, Tensor, type_name

_IMAGE_FORMATS = ("NCHW", "NHWC", "HWCN")


@dataclass(frozen=True, slots=True)
class Operator:
    """One entry, and the graph that its conversion adds nodes to."""

    builder: GraphBuilder
    entry: Entry

    @property
    def attributes(self) -> Fields:
        return self.entry.attributes

    @property
    def x(self) -> Tensor:
        return self.inputs(1)[0]

    def inputs(self, minimum: int, maximum: int | None = None) -> list[Tensor]:
        """Return the inputs that are not omitted, after checking their number.

        Omitted ones must come last.
        """
        given = [tensor for tensor in self.entry.inputs if not tensor.is_omitted]
        if not minimum <= len(given) <= (maximum or minimum) or any(
            tensor.is_omitted for tensor in self.entry.inputs[: len(given)]
        ):
            count = f"{minimum} to {maximum}" if maximum else minimum
            raise EntryError("E10027", f"input_desc must start with {count} input(s), and no more")
        return given

    def add(self, op_type: str, *inputs: Operand | Tensor, **attributes: Any) -> str:
        operands = (x.name if isinstance(x, Tensor) else x for x in inputs)
        return self.builder.add(op_type, *operands, **attributes)

    def with_integers(self, name: str) -> tuple[Tensor, list[int]]:
        """Return the input, and integers from the attribute `name` or a constant second input."""
        x, *rest = self.inputs(1, 2)
        if not rest:
            return x, self.attributes.integers(name)
        if rest[0].value is None or rest[0].value.dtype.kind != "i":
            raise EntryError("E10027", f"its {name} input needs is_const and whole const_value")
        return x, rest[0].value.ravel().tolist()

    def image_format(self, x: Tensor) -> str:
        stated = self.attributes.choice("data_format", _IMAGE_FORMATS[:2], "NHWC")
        return _format_of(x, stated)

    def rearranged(self, x: str, source: str, target: str) -> str:
        """Transpose a tensor from one layout to another, such as NHWC to NCHW."""
        if source == target:
            return x
        return self.add("Transpose", x, perm=[source.index(axis) for axis in target])

    def as_output(self, image: str, layout: str) -> str:
        """Transpose an NCHW result to the output's layout, which defaults to `layout`."""
        return self.rearranged(image, "NCHW", _format_of(self.entry.outputs[0], layout))

    def spatial(self, name: str, layout: str) -> list[int]:
        """Return the height and width of an attribute that has four values in `layout` order."""
        values = self.attributes.integers(name, minimum=1) or [1] * 4
        if len(values) != 4 or any(values[layout.index(axis)] != 1 for axis in "NC"):
            raise ValueError(f"{name} needs four values in {layout} order, with 1 for N and C")
        return [values[layout.index(axis)] for axis in "HW"]

    def padding(self, name: str) -> dict[str, Any]:
        """Return ONNX's padding attributes. `name` is the attribute that holds the mode."""
        mode = self.attributes.choice(name, ("CALCULATED", "SAME", "VALID"), "CALCULATED")
        pads = (
            self.attributes.integers("pads", minimum=0 if mode == "CALCULATED" else -1) or [0] * 4
        )
        if mode != "CALCULATED":
            return {"auto_pad": "SAME_UPPER" if mode == "SAME" else mode}
        if len(pads) != 4:
            raise ValueError("pads needs four values: top, bottom, left and right")
        return {"pads": pads[::2] + pads[1::2]}


def _format_of(tensor: Tensor, default: str) -> str:
    if len(tensor.shape) != 4:
        raise EntryError("E10027", f"tensor '{tensor.name}' needs four dimensions")
    return tensor.format if tensor.format in _IMAGE_FORMATS else default


def _convolution(op: Operator, is_depthwise: bool) -> str:
    x, kernel, *bias = op.inputs(2, 3)
    layout = op.image_format(x)
    kernel_layout = _format_of(kernel, "HWCN" if layout == "NHWC" else "NCHW")
    weights = op.rearranged(kernel.name, kernel_layout, "NCHW")
    _, depth, *window = (kernel.shape[kernel_layout.index(axis)] for axis in "NCHW")
    groups = op.attributes.integer("groups", 1, minimum=1)
    if is_depthwise:
        groups = max(depth, x.shape[layout.index("C")])
        if depth != 1:
            weights = op.add("Reshape", op.rearranged(weights, "NCHW", "CNHW"), [-1, 1, *window])
    if op.attributes.integer("offset_x", 0):
        raise ValueError("an offset_x other than 0 is not supported")
    steps = {name: op.spatial(name, layout) for name in ("strides", "dilations")}
    image = op.rearranged(x.name, layout, "NCHW")
    result = op.add("Conv", image, weights, *bias, group=groups, **steps, **op.padding("padding"))
    return op.as_output(result, layout)


def _pool(op_type: str, padding: str, op: Operator) -> str:
    layout = op.image_format(op.x)
    image = op.rearranged(op.x.name, layout, "NCHW")
    window = op.padding(padding) | {
        "kernel_shape": op.spatial("ksize", layout),
        "strides": op.spatial("strides", layout),
        "ceil_mode": int(op.attributes.flag("ceil_mode", False)),
    }
    if op_type == "AveragePool":
        window["count_include_pad"] = int(not op.attributes.flag("exclusive", True))
    if op.attributes.flag("global_pooling", False):
        return op.as_output(op.add(f"Global{op_type}", image), layout)
    if "ksize" not in op.attributes:
        raise ValueError("ksize is missing")
    return op.as_output(op.add(op_type, image, **window), layout)


def _transposed_matmul(op: Operator, a: Tensor, b: Tensor, flags: tuple[str, str]) -> str:
    def operand(x: Tensor, flag: str) -> str:
        if not op.attributes.flag(flag, False):
            return x.name
        rank = len(x.shape)
        return op.add("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])

    return op.add("MatMul", *map(operand, (a, b), flags))


def _matmul(flag: str, op: Operator) -> str:
    a, b, *bias = op.inputs(2, 3)
    if op.attributes.integer("offset_x", 0):
        raise ValueError("an offset_x other than 0 is not supported")
    product = _transposed_matmul(op, a, b, (f"{flag}_x1", f"{flag}_x2"))
    return op.add("Add", product, *bias) if bias else product


def _gemm(op: Operator) -> str:
    a, b, c, alpha, beta = op.inputs(5)
    product = _transposed_matmul(op, a, b, ("transpose_a", "transpose_b"))
    return op.add("Add", op.add("Mul", product, alpha), op.add("Mul", c, beta))


def _softmax(op_type: str, op: Operator) -> str:
    op.attributes.flag("half_to_float", False)  # The output's type is checked.
    return op.add(op_type, op.x, axis=op.attributes.integer("axes", -1))


def _layer_norm(op: Operator) -> list[str]:
    x, gamma, beta = op.inputs(3)
    rank, axis = len(x.shape), op.attributes.integer("begin_norm_axis", 0)
    op.attributes.integer("begin_params_axis", 0)  # The shapes of gamma and beta say the same.
    if not -rank <= axis < rank:
        raise ValueError(f"begin_norm_axis is {axis}, but the input has {rank} dimensions")
    epsilon, axes = op.attributes.number("epsilon", 1e-7), list(range(axis % rank, rank))
    results = [op.add("LayerNormalization", x, gamma, beta, axis=axis, epsilon=epsilon)]
    if len(op.entry.outputs) > 1:
        mean = op.add("ReduceMean", x, axes)
        offsets = op.add("Sub", x, mean)
        variance = op.add("ReduceMean", op.add("Mul", offsets, offsets), axes)
        results += [op.add("Identity", mean), variance]
    return results


def _reduce(op_type: str, op: Operator) -> str:
    keepdims = int(op.attributes.flag("keep_dims", False))
    noop = int(op.attributes.flag("noop_with_empty_axes", False))
    return op.add(op_type, *op.with_integers("axes"), keepdims=keepdims, noop_with_empty_axes=noop)


def _cast(op: Operator) -> str:
    kind = type_name(op.attributes.text("dst_type", op.entry.outputs[0].type))
    return op.add("Cast", op.x, to=getattr(TensorProto, kind))


def _transpose(op: Operator) -> str:
    x, order = op.with_integers("perm")
    order = [axis + len(x.shape) if axis < 0 else axis for axis in order]
    return op.add("Transpose", x, perm=order or None)


def _concat(op: Operator) -> str:
    parts = op.inputs(op.attributes.integer("N", len(op.entry.inputs), minimum=1))
    return op.add("Concat", *parts, axis=op.attributes.integer("concat_dim"))


def _bias_add(op: Operator) -> str:
    x, bias = op.inputs(2)
    stated = op.attributes.choice("data_format", _IMAGE_FORMATS[:2], "NHWC")
    if (stated if x.format == "ND" else x.format).startswith("NC"):
        return op.add("Add", x, op.add("Reshape", bias, [-1] + [1] * (len(x.shape) - 2)))
    return op.add("Add", x, bias)


def _fast_gelu(op: Operator) -> str:
    slope = op.add("CastLike", np.array(1.702, "float32"), op.x)
    return op.add("Mul", op.x, op.add("Sigmoid", op.add("Mul", op.x, slope)))


def _swiglu(op: Operator) -> str:
    axis = op.attributes.integer("dim", -1)
    halves = helper.make_node("Split", [], [], axis=axis, num_outputs=2)
    gate, values = op.builder.add_node(halves, [op.x.name], 2)
    return op.add("Mul", op.add("Mul", gate, op.add("Sigmoid", gate)), values)


def _plain(op_type: str, count: int, op: Operator, **attributes: Any) -> str:
    return op.add(op_type, *op.inputs(count), **attributes)


_BINARY = {"AddV2": "Add", "RealDiv": "Div", "Maximum": "Max", "Minimum": "Min"}
ASCEND_OPERATORS: dict[str, Callable[[Operator], str | list[str]]] = {
    **{name: partial(_plain, op_type, 2) for name, op_type in _BINARY.items()},
    **{
        f"Reduce{kind}{suffix}": partial(_reduce, f"Reduce{kind}")
        for kind in ("Sum", "Mean", "Max", "Min", "Prod")
        for suffix in ("", "D")
    },
    **dict.fromkeys(("MatMul", "MatMulV2", "MatMulV3"), partial(_matmul, "transpose")),
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), partial(_matmul, "adj")),
    **dict.fromkeys(("Transpose", "TransposeD"), _transpose),
    **dict.fromkeys(("ConcatD", "ConcatV2D"), _concat),
    "AvgPool": partial(_pool, "AveragePool", "padding"),
    "AvgPoolV2": partial(_pool, "AveragePool", "padding_mode"),
    "BiasAdd": _bias_add,
    "Cast": _cast,
    "Conv2D": partial(_convolution, is_depthwise=False),
    "DepthwiseConv2D": partial(_convolution, is_depthwise=True),
    "FastGelu": _fast_gelu,
    "GEMM": _gemm,
    "Gelu": partial(_plain, "Gelu", 1, approximate="tanh"),
    "LayerNorm": _layer_norm,
    "LeakyRelu": lambda op: op.add(
        "LeakyRelu", op.x, alpha=op.attributes.number("negative_slope", 0.0)
    ),
    "LogSoftmaxV2": partial(_softmax, "LogSoftmax"),
    "MaxPool": partial(_pool, "MaxPool", "padding"),
    "MaxPoolV3": partial(_pool, "MaxPool", "padding_mode"),
    "Rsqrt": lambda op: op.add("Reciprocal", op.add("Sqrt", op.x)),
    "SoftmaxV2": partial(_softmax, "Softmax"),
    "Square": lambda op: op.add("Mul", op.x, op.x),
    "SwiGlu": _swiglu,
}
