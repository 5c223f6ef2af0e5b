"""Infers the types, symbolic shapes and constant values of a node's outputs."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count, zip_longest
from math import prod

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from aoe.frontend.host.session import NEWEST_IR_VERSION, SessionError, load_session
from aoe.frontend.importer.tensors import dtype_name
from aoe.kernels.ir.formats import Array
from aoe.rewrites.nodes import ABSENT, Dimension, Dimensions, Node, Tensor
from aoe.rewrites.rules.constants import is_pure
from aoe.rewrites.rules.patterns import axes_of

ELEMENT_TYPES = {dtype_name(code): code for code in helper.get_all_tensor_dtypes()}

_LARGEST_GROWTH = 2**16
"""Folding a node may add this many elements to a model."""
_MAX_SIZES = 64
_ONLY_COPYING = ("Constant", "Identity", "Reshape", "Transpose", "Unsqueeze", "Gather", "Concat")
_MOVED_INPUTS = {"Concat": slice(None), "Where": slice(1, 3)} | dict.fromkeys(
    ("Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Identity", "Cast"), slice(1)
)


class Inference:
    """Propagates types, shapes and constants through nodes whose dimensions may be dynamic."""

    def __init__(self, opsets: Mapping[str, int], fold_limit: int) -> None:
        self._opset, self._fold_limit = opsets.get("", 1), fold_limit
        self._serials = count()

    def new_symbol(self) -> str:
        """Return a symbol for a dimension that is not known to equal any other."""
        return f"?{next(self._serials)}"

    def read_type(self, tensor: Tensor, type_: onnx.TypeProto) -> Tensor:
        """Copy the element type and the shape of `type_` into `tensor`, and return it."""
        if type_.tensor_type.elem_type:
            tensor.dtype = dtype_name(type_.tensor_type.elem_type)
        if type_.tensor_type.HasField("shape"):
            tensor.shape = tuple(map(self._dimension, type_.tensor_type.shape.dim))
        return tensor

    def describe(self, node: Node) -> None:
        """Fill in what can be inferred of a node's outputs, and leave the rest unknown."""
        if not node.schema or any(tensor.dtype not in ELEMENT_TYPES for tensor in node.reads):
            return
        # ONNX's inference and evaluator raise anything at what they cannot handle.
        with suppress(Exception):
            self._infer_types(node, node.schema)
            if not is_pure(node):
                return
            if node.op == "Identity":
                node.output.load = node.input.load
            if all(tensor.is_constant for tensor in node.reads):
                self._fold(node)
            else:
                self._follow_sizes(node)

    def _dimension(self, axis: onnx.TensorShapeProto.Dimension) -> Dimension:
        if axis.HasField("dim_value") and axis.dim_value >= 0:
            return axis.dim_value
        return self.new_symbol() if axis.dim_param in ("", "?", "None", "-1") else axis.dim_param

    def _infer_types(self, node: Node, schema: onnx.defs.OpSchema) -> None:
        types = {
            each.name: helper.make_tensor_type_proto(ELEMENT_TYPES[each.dtype or ""], each.shape)
            for each in node.reads
        }
        arrays = ((each.name, each.short_array) for each in node.reads)
        data = {name: numpy_helper.from_array(a, name) for name, a in arrays if a is not None}
        imports = [helper.make_opsetid("", max(self._opset, schema.since_version))]
        found = onnx.shape_inference.infer_node_outputs(
            schema, node.to_proto(), types, data, opset_imports=imports
        )
        for tensor in node.outputs:
            self.read_type(tensor, found.get(tensor.name, onnx.TypeProto()))
            if node.captures or node.op == "If":
                tensor.shape = None  # It would be what the subgraph declares, true or not.
            elif node.op == "ConvTranspose" and tensor.rank != node.input.rank:
                tensor.shape = None  # ONNX stops early if `output_shape` is smaller than the input.
            elif tensor.shape and node.attributes.get("ceil_mode"):
                # Runtimes drop a last window that starts in the padding; older opsets count it.
                tensor.shape = (*tensor.shape[:2], *(self.new_symbol() for _ in tensor.shape[2:]))

    def _fold(self, node: Node) -> None:
        sizes = [tensor.size for tensor in node.outputs]
        room = min(_LARGEST_GROWTH + sum(each.size or 0 for each in node.reads), self._fold_limit)
        is_small = node.op == "Constant" or (None not in sizes and sum(filter(None, sizes)) <= room)
        if not is_small or node.output.is_constant or node.op == "DequantizeLinear":
            return
        arrays = self._evaluate(node, [None if t is ABSENT else t.array for t in node.inputs])
        for tensor, array in zip(node.outputs, arrays, strict=True):
            if (array.shape, array.dtype.name) == (tensor.shape, tensor.dtype):
                tensor.hold(array)

    def _evaluate(self, node: Node, arrays: Sequence[Array | None]) -> list[Array]:
        proto = node.to_proto()
        proto.input[:] = ["" if a is None else f"input{i}" for i, a in enumerate(arrays)]
        proto.output[:] = [f"output{index}" for index in range(len(node.outputs))]
        feeds = {name: a for name, a in zip(proto.input, arrays, strict=True) if name}
        inputs, outputs = (
            [onnx.ValueInfoProto(name=n) for n in ns] for ns in (feeds, proto.output)
        )
        graph = helper.make_graph([proto], "fold", inputs, outputs)
        # ONNX's evaluator computes several old operators wrongly, but it starts much sooner.
        if node.op not in _ONLY_COPYING:
            with suppress(SessionError):
                return self._run_in_onnx_runtime(graph, feeds)
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, feeds)
        return [np.asarray(result) for result in results]

    def _run_in_onnx_runtime(
        self, graph: onnx.GraphProto, feeds: Mapping[str, Array | None]
    ) -> list[Array]:
        for info in graph.input:
            array = np.asarray(feeds[info.name])
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            info.type.CopyFrom(helper.make_tensor_type_proto(element, array.shape))
        opsets = [helper.make_opsetid("", self._opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=NEWEST_IR_VERSION)
        results = load_session(model.SerializeToString(), None)(feeds)
        return [np.asarray(result) for result in results.values()]

    def _follow_sizes(self, node: Node) -> None:
        """Propagate symbolic sizes through the arithmetic that computes shapes."""
        x, y = node.input, node.output
        known = [_sizes(tensor) for tensor in node.inputs]
        if node.op == "Shape" and x.shape is not None:
            _hold_sizes(y, x.shape[node.get("start", 0) : node.get("end")])
        elif node.op == "Size" and x.size is not None:
            _hold_sizes(y, [x.size])
        elif node.op in _MOVED_INPUTS and y.dtype == "int64" and y.size is not None:
            self._move_sizes(node, known)
        elif node.op in ("Add", "Mul", "Div", "Equal") and known[0] and known[1] and y.size:
            a, b = (sizes * (y.size // len(sizes)) for sizes in (known[0], known[1]))
            results = [_combined(node.op, *pair) for pair in zip(a, b, strict=True)]
            if None not in results:
                _hold_sizes(y, [each for each in results if each is not None])
        if node.op == "Reshape" and known[1] is not None and y.sizes is None:
            y.shape = self._reshaped(x.shape, known[1], node.get("allowzero", 0))
        elif node.op == "Expand" and known[1] is not None and x.shape is not None:
            pairs = zip_longest(x.shape[::-1], known[1][::-1], fillvalue=1)
            y.shape = tuple(self._broadcast(*pair) for pair in pairs)[::-1]
        elif node.op == "Slice" and x.shape and y.shape:
            y.shape = self._sliced(x.shape, y.shape, axes_of(node, x.rank))

    def _sliced(self, source: Dimensions, found: Dimensions, axes: list[int] | None) -> Dimensions:
        """Correct the shape that ONNX found for a Slice of these axes, which may be unknown."""

        def size(axis: int) -> Dimension:
            # With bounds that are not constant, ONNX forgets even the axes that are not cut.
            if axes and axis not in axes:
                return source[axis]
            # Up to opset 10, it keeps the symbol of an axis that is cut.
            is_kept = isinstance(found[axis], str) and found[axis] == source[axis]
            return self.new_symbol() if is_kept and (axes or self._opset <= 10) else found[axis]

        return tuple(map(size, range(len(source))))

    def _move_sizes(self, node: Node, known: Sequence[Dimensions | None]) -> None:
        """Run the node on the sizes' positions in one list, to see where each one goes."""
        moved = range(len(node.inputs))[_MOVED_INPUTS[node.op]]
        pool: list[Dimension] = []
        arrays: list[Array | None] = []
        for index, (tensor, sizes) in enumerate(zip(node.inputs, known, strict=True)):
            if index in moved and sizes is not None:
                positions = np.arange(len(pool), len(pool) + len(sizes))
                arrays.append(positions if tensor.rank else positions.reshape(()))
                pool += sizes
            elif index not in moved and (tensor is ABSENT or tensor.short_array is not None):
                arrays.append(tensor.short_array)
            else:
                return
        _hold_sizes(node.output, [pool[at] for at in self._evaluate(node, arrays)[0].ravel()])

    def _reshaped(
        self, source: Dimensions | None, asked: Dimensions, allow_zero: int
    ) -> Dimensions:
        shape = [
            size if size != 0 or allow_zero else source[axis] if source else self.new_symbol()
            for axis, size in enumerate(asked)
        ]
        if -1 in shape:
            others = [size for size in shape if size != -1]
            rest = None if source is None else _quotient(source, others)
            shape[shape.index(-1)] = self.new_symbol() if rest is None else rest
        return tuple(shape)

    def _broadcast(self, a: Dimension, b: Dimension) -> Dimension:
        if a == b or 1 in (a, b):
            return b if a == 1 else a
        return next((size for size in (a, b) if isinstance(size, int)), self.new_symbol())


def _sizes(tensor: Tensor) -> Dimensions | None:
    if tensor.dtype != "int64" or tensor.rank not in (0, 1) or (tensor.size or 0) > _MAX_SIZES:
        return None
    return tuple(tensor.array.ravel().tolist()) if tensor.is_constant else tensor.sizes


def _hold_sizes(tensor: Tensor, sizes: Sequence[Dimension]) -> None:
    if tensor.shape is None:
        return
    if all(isinstance(size, int) for size in sizes):
        tensor.hold(np.array(sizes, tensor.dtype).reshape([int(size) for size in tensor.shape]))
    else:
        tensor.sizes = tuple(sizes)


def _combined(op: str, a: Dimension, b: Dimension) -> Dimension | None:
    """Apply `op` to two dimensions, or return None if the result is unknown.

    A symbol never stands for a negative number, since Reshape gives those another meaning.
    """
    has_negative = any(isinstance(size, int) and size < 0 for size in (a, b))
    if op == "Equal":
        return a == b if a == b or has_negative or type(a) is type(b) is int else None
    if has_negative or (op == "Div" and b == 0):
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a + b if op == "Add" else a * b if op == "Mul" else a // b
    symbol = f"?{op}({a},{b})"
    return symbol if len(symbol) < 200 else None


def _quotient(whole: Sequence[Dimension], part: Sequence[Dimension]) -> Dimension | None:
    """Divide one product of dimensions by another, or return None if that is not one dimension."""
    above, below = (prod(s for s in sizes if isinstance(s, int)) for sizes in (whole, part))
    symbols = Counter(size for size in whole if isinstance(size, str))
    symbols.subtract(size for size in part if isinstance(size, str))
    if -symbols or not below or above % below:
        return None
    if not (left := list(symbols.elements())):
        return above // below
    return left[0] if len(left) == 1 and above == below else None
