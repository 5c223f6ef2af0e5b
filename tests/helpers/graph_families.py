"""Makes ONNX graphs of any number of nodes, each family deep or wide in its own way.

Their tensors are tiny, so what a job on one costs comes from the graph's size.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 16
_SIDE = 4


class _Draft:
    """A graph under construction, whose every weight differs."""

    def __init__(self, batch: int | str) -> None:
        self._batch, self._random = batch, np.random.default_rng(0)
        self.inputs: list[onnx.ValueInfoProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def input(self, *shape: int) -> str:
        name = f"x{len(self.inputs) or ''}"
        shape = (self._batch, *shape)
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def constant(self, values: object, dtype: str = "int64") -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self._random.normal(size=shape) / WIDTH, "float32")

    def add(self, op_type: str, *inputs: str, **attributes: object) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def linear(self, x: str, depth: int = WIDTH, width: int = WIDTH) -> str:
        return self.add("MatMul", x, self.weight(depth, width))

    def conv(self, x: str, side: int = 1) -> str:
        return self.add("Conv", x, self.weight(WIDTH, WIDTH, side, side), pads=[side // 2] * 4)


def _chain(graph: _Draft, nodes: int) -> Sequence[str]:
    x = graph.input(WIDTH)
    for _ in range(nodes // 2):
        x = graph.add("Tanh", graph.linear(x))
    return [x]


def _elementwise(graph: _Draft, nodes: int) -> Sequence[str]:
    x = graph.input(WIDTH)
    for _ in range(nodes // 2):
        x = graph.add("Tanh", graph.add("Add", x, graph.weight(WIDTH)))
    return [x]


def _residual(graph: _Draft, nodes: int) -> Sequence[str]:
    x = graph.input(WIDTH, _SIDE, _SIDE)
    for _ in range(nodes // 5):
        branch = graph.conv(graph.add("Relu", graph.conv(x, 3)))
        x = graph.add("Tanh", graph.add("Add", x, branch))
    return [x]


def _attention(graph: _Draft, nodes: int) -> Sequence[str]:
    x, mask = graph.input(_SIDE, WIDTH), graph.input(1, _SIDE)
    for _ in range(nodes // 10):
        keys = graph.add("Transpose", graph.linear(x), perm=[0, 2, 1])
        scores = graph.add("Add", graph.add("MatMul", graph.linear(x), keys), mask)
        mixed = graph.add("MatMul", graph.add("Softmax", scores), graph.linear(x))
        x = graph.add("LayerNormalization", graph.add("Add", x, mixed), graph.weight(WIDTH))
    return [x]


def _concat(graph: _Draft, nodes: int) -> Sequence[str]:
    x = graph.input(WIDTH, _SIDE, _SIDE)
    branches = [graph.add("Relu", graph.conv(x)) for _ in range(nodes // 2)]
    return [graph.add("Concat", *branches, axis=1)]


def _sum(graph: _Draft, nodes: int) -> Sequence[str]:
    x = graph.input(WIDTH)
    return [graph.add("Sum", *(graph.linear(x) for _ in range(nodes)))]


def _outputs(graph: _Draft, nodes: int) -> Sequence[str]:
    x = graph.input(WIDTH)
    return [graph.linear(x) for _ in range(nodes)]


def _inputs(graph: _Draft, nodes: int) -> Sequence[str]:
    x = graph.input(WIDTH)
    for _ in range(nodes // 2):
        x = graph.add("Add", graph.linear(x), graph.input(WIDTH))
    return [x]


def _skips(graph: _Draft, nodes: int) -> Sequence[str]:
    """Return a U-Net's wiring, which keeps a third of all results live at once."""
    down = [graph.input(WIDTH)]
    for _ in range(nodes // 3):
        down.append(graph.linear(down[-1]))
    x = down.pop()
    for skip in reversed(down):
        x = graph.add("Add", graph.linear(x), skip)
    return [x]


def _moves(graph: _Draft, nodes: int) -> Sequence[str]:
    """Return an exporter's reshapes and transposes, which the rules remove one by one."""
    x = graph.input(_SIDE, WIDTH)
    for _ in range(nodes // 5):
        x = graph.add("Transpose", graph.add("Identity", x), perm=[0, 2, 1])
        x = graph.add("Transpose", x, perm=[0, 2, 1])
        x = graph.add("Reshape", x, graph.add("Shape", x))
    return [graph.linear(x)]


def _constants(graph: _Draft, nodes: int) -> Sequence[str]:
    """Return one weight that a long chain of nodes computes."""
    weight = graph.weight(WIDTH, WIDTH)
    for _ in range(nodes // 2):
        weight = graph.add("Add", weight, graph.add("Sin", weight))
    return [graph.add("MatMul", graph.input(WIDTH), weight)]


def _hosted(graph: _Draft, nodes: int) -> Sequence[str]:
    """Return a chain in which every tenth node is left to the host."""
    x = graph.input(WIDTH)
    for _ in range(nodes // 10):
        for _ in range(4):
            x = graph.add("Tanh", graph.linear(x))
        x = graph.add("Add", graph.add("Hardmax", x), x)
    return [x]


def _distinct(graph: _Draft, nodes: int) -> Sequence[str]:
    """Return a chain in which no two layers have the same shape."""
    x, depth = graph.input(WIDTH), WIDTH
    for layer in range(nodes // 2):
        width = 1 + (layer // 200 if layer % 2 else layer // 2 % 100)
        x, depth = graph.add("Tanh", graph.linear(x, depth, width)), width
    return [x]


FAMILIES: dict[str, Callable[[_Draft, int], Sequence[str]]] = {
    make.__name__[1:]: make
    for make in (
        *(_chain, _elementwise, _residual, _attention, _skips, _moves, _constants, _hosted),
        *(_concat, _sum, _outputs, _inputs, _distinct),
    )
}


def model_of(family: str, nodes: int, batch: int | str = 2) -> onnx.ModelProto:
    """Return a family's model of about this many nodes. A name for `batch` leaves it open."""
    draft = _Draft(batch)
    names = FAMILIES[family](draft, nodes)
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
    graph = helper.make_graph(draft.nodes, family, draft.inputs, outputs, draft.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
