"""Makes ONNX graphs of any number of nodes, each family deep or wide in its own way.

Their tensors are tiny, so what a job on one costs comes from the graph's size.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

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
        x = graph.add("Add", x, graph.add("Mul", branch, graph.weight(WIDTH, 1, 1)))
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


def _region(graph: _Draft, nodes: int) -> Sequence[str]:
    """Return a chain that is all one region of the host."""
    x = graph.input(WIDTH)
    for _ in range(nodes):
        x = graph.add("Mod", x, graph.weight(WIDTH), fmod=1)
    return [graph.linear(x)]


def _split(graph: _Draft, nodes: int) -> Sequence[str]:
    """Return one node with many results, which go through an exporter's idle nodes to a Concat."""
    parts = [f"part{number}" for number in range(nodes // 2)]
    graph.nodes.append(helper.make_node("Split", [graph.input(len(parts))], parts, axis=1))
    results = [graph.add("Identity", graph.add("Tanh", part)) for part in parts[::2]]
    results += [graph.add("Identity", graph.add("Identity", part)) for part in parts[1::2]]
    return [graph.add("Concat", *results, axis=1)]


def _quantized(graph: _Draft, nodes: int) -> Sequence[str]:
    x, scale = graph.input(WIDTH), graph.constant(1 / WIDTH, "float32")
    zero = graph.constant(0, "int8")
    for layer in range(nodes // 4):
        x = graph.add("DequantizeLinear", graph.add("QuantizeLinear", x, scale, zero), scale, zero)
        codes = graph.constant(np.full((WIDTH, WIDTH), layer % 3 - 1), "int8")
        x = graph.add("MatMul", x, graph.add("DequantizeLinear", codes, scale, zero))
    return [x]


def _choices(graph: _Draft, nodes: int) -> Sequence[str]:
    """Return a chain of `If`s, whose branches the data choose."""
    x, zero = graph.input(WIDTH), graph.constant(0, "float32")
    for _ in range(nodes // 6):
        test = graph.add("Greater", graph.add("ReduceMax", x, keepdims=0), zero)
        branches = {}
        for side, op_type in (("then_branch", "Tanh"), ("else_branch", "Neg")):
            result = helper.make_tensor_value_info(f"{test}_{side}", TensorProto.FLOAT, None)
            node = helper.make_node(op_type, [x], [result.name])
            branches[side] = helper.make_graph([node], side, [], [result])
        x = graph.linear(graph.add("If", test, **branches))
    return [x]


def _distinct(graph: _Draft, nodes: int) -> Sequence[str]:
    """Return a chain in which no two layers have the same shape."""
    x, depth = graph.input(WIDTH), WIDTH
    for layer in range(nodes // 2):
        # The widths are shuffled, so that a short chain has layers as large as a long one's.
        width = WIDTH + (layer // 200 if layer % 2 else layer // 2) * 37 % 100
        x, depth = graph.add("Tanh", graph.linear(x, depth, width)), width
    return [x]


FAMILIES: dict[str, Callable[[_Draft, int], Sequence[str]]] = {
    make.__name__[1:]: make
    for make in (
        *(_chain, _elementwise, _residual, _attention, _skips, _moves, _constants, _hosted),
        *(_region, _quantized, _choices, _concat, _sum, _split, _outputs, _inputs, _distinct),
    )
}


def model_of(family: str, nodes: int, batch: int | str = 2) -> onnx.ModelProto:
    """Return a family's model of about this many nodes. A name for `batch` leaves it open."""
    draft = _Draft(batch)
    names = FAMILIES[family](draft, nodes)
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
    graph = helper.make_graph(draft.nodes, family, draft.inputs, outputs, draft.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def command_for(job: str, family: str, nodes: int, folder: Path, *, is_open: bool) -> list[str]:
    """Write a family's model, and return the words of a job such as "inspect" or "tune cpu"."""
    model, path = model_of(family, nodes, "batch" if is_open else 2), str(folder / "model.onnx")
    onnx.save(model, path)
    command, _, target = job.partition(" ")
    if command == "inspect":
        return [command, path]
    words = [command, "--model", path]
    words += ["--jobs=1", "--Fop_format"] if command == "tune" else ["--output", f"{folder}/result"]
    words += ["--soc_version", target] if target else []
    if target and is_open:
        sizes = ((i.name, i.type.tensor_type.shape.dim[1:]) for i in model.graph.input)
        shapes = (f"{name}:1~8,{','.join(str(a.dim_value) for a in rest)}" for name, rest in sizes)
        words += ["--input_shape", ";".join(shapes)]
    return words
