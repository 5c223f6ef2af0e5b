"""Measures how far rounding alone can move a case's outputs.

The model is run many times in ONNX Runtime, with noise of a few roundings on the operands and the
result of every node that is not exact. An element that then stays put has one right value. One that
moves, such as a Floor near a whole number or a sum that cancels, is allowed to move about as far.
Noise never makes two numbers equal, as rounding does, so every other run rounds some tensors.
"""

from copy import copy
from dataclasses import dataclass
from itertools import count

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from differential.oracle import RejectedError, declared, element_type, session, subgraphs
from differential.undefined import EXACT, MOVES, ORDERINGS, words

ROUNDINGS = {"float32": 2.0**-24, "float16": 2.0**-11}
HALF_STEP = 2.0**-24
"""The distance between float16's smallest numbers."""
_NOISE = {"float32": 16, "float16": 3}
"""In roundings. float32's is larger, as functions such as Exp are good only to a few."""
TRIALS = (16, 300)
"""A few runs explain most differences, and many are tried before one is called a fault."""
_EXACT = MOVES | ORDERINGS | EXACT | {"Range", "Loop", "Scan"}
_FIRST_SIZE = {"Resize": 1, "Upsample": 1, "Range": 0}
"""From these positions on, the operands decide shapes, and nothing may round them."""
_GOOD_ONLY_BESIDE_ONE = words(
    """BiasGelu BlackmanWindow Celu DFT Elu FastGelu FusedConv FusedGemm GRU Gelu HammingWindow
    HannWindow LSTM LogSoftmax Mish QuickGelu RNN ReduceLogSumExp Selu Sigmoid
    SoftmaxCrossEntropyLoss Softplus STFT Swish"""
)
"""ONNX Runtime sums terms near 1 within these, so its own error is a float32 rounding of 1."""


@dataclass(frozen=True)
class Spread:
    """How far each element of one output moved. It is infinite where there is no right value."""

    distances: np.ndarray
    keeps_shape: bool
    always_runs: bool


def spreads(case, precision, trials=TRIALS[-1], *, underflows=False):
    """Return each output's spread, if floats have this precision and perhaps float16's range."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    noise = _Noise(case.values, precision, underflows)
    noise.add_to(model.graph, case.sources)
    # An open size would hide a size of 1 beside it, which some operators insist on knowing.
    model.graph.input.extend(declared(n, x, sizes=x.size == 1) for n, x in noise.reaches.items())
    source = np.random.default_rng(0)
    run = session(model)
    distances = {name: np.zeros(x.shape) for name, x in case.expected.items()}
    reshaped, always_runs = set(), True
    for trial in range(trials):
        draws = noise.draw(source, rounds=trial % 2 == 1)
        try:
            outputs = run(case.inputs | draws)
        except RejectedError:  # A size that depends on data changed, and a later node needs it.
            reshaped.update(distances)
            always_runs = False
            break
        for name, expected in case.expected.items():
            if outputs[name].shape != expected.shape:
                reshaped.add(name)
            else:
                distances[name] = np.maximum(distances[name], distance(outputs[name], expected))
    return {
        name: Spread(each + np.inf if name in reshaped else each, name not in reshaped, always_runs)
        for name, each in distances.items()
    }


def distance(actual, expected):
    """Return how far apart the elements are. A NaN is as far as can be from all but a NaN."""
    is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(all="ignore"):
        gaps = np.abs(actual.astype(float) - expected.astype(float))
    gaps = np.where(np.isnan(gaps), np.inf, gaps)
    return np.where(is_same, 0, gaps if expected.dtype.kind == "f" else np.maximum(gaps, 1))


class _Noise:
    """Rewrites a graph so that new inputs disturb its floats."""

    def __init__(self, values, precision, underflows):
        self._values, self._precision, self._underflows = values, precision, underflows
        self._numbers, self._nodes = count(), []
        self._are_shapes_fixed = True
        self._depth, self._roundings = 0, []
        self.reaches = {}
        """For each new input, the largest magnitudes of its random elements."""

    def draw(self, source, *, rounds):
        """Return the new inputs for one run."""
        draws = {
            name: np.asarray(source.uniform(-1, 1, reach.shape) * reach * (not rounds))
            for name, reach in self.reaches.items()
        }
        for rounding in self._roundings if rounds else ():
            draws |= rounding if source.random() < 0.4 else {}
        return draws

    def add_to(self, graph, sources=(), renamed=None):
        outer, self._nodes, renamed = self._nodes, [], dict(renamed or {})
        for name in filter(self._is_float, sources):
            with np.errstate(over="ignore"):
                is_held = self._values[name].astype(self._precision) == self._values[name]
            if not (is_held | np.isnan(self._values[name])).all():
                renamed[name] = self._shaken(name, name, where=~is_held)
        for original in graph.node:
            node = onnx.NodeProto()
            node.CopyFrom(original)
            self._add_node(node, renamed)
        del graph.node[:]
        graph.node.extend(self._nodes)
        self._nodes = outer

    def _add_node(self, node, renamed):
        for body in subgraphs(node):
            sizes = (size for each in body.input for size in each.type.tensor_type.shape.dim)
            self._are_shapes_fixed = all(size.HasField("dim_value") for size in sizes)
            self._depth += 1
            self.add_to(body, renamed=renamed)
            self._depth -= 1
            self._are_shapes_fixed = True
        is_exact, original = node.op_type in _EXACT, copy(node)
        for position, name in enumerate(node.input):
            if position >= _FIRST_SIZE.get(node.op_type, len(node.input)):
                break
            node.input[position] = renamed.get(name, name)
            is_spared = is_exact or (position and node.op_type == "Pow")  # 2 stays whole.
            if self._is_float(name) and not is_spared:
                node.input[position] = self._shaken(node.input[position], name)
        self._nodes.append(node)
        for position, name in enumerate(node.output):
            if self._is_float(name):
                node.output[position] = f"{name}_plain"
                floor = _NOISE["float32"] * ROUNDINGS["float32"]
                floor *= node.op_type in _GOOD_ONLY_BESIDE_ONE
                if self._underflows and node.op_type.endswith(("Gelu", "GRU")):
                    # In float16, 1 + erf(x) is 0 from -3.7 down, as is 1 less a gate near 1.
                    floor += 8 * ROUNDINGS["float16"]
                if node.op_type == "LayerNormalization" and not (position or self._depth):
                    floor += ROUNDINGS[self._precision] * self._scaled_mean(original)
                rounds = not is_exact or node.op_type in ("Constant", "ConstantOfShape", "Range")
                shaken = self._shaken(node.output[position], name, floor, where=rounds)
                self._nodes.append(helper.make_node("Identity", [shaken], [name]))

    def _scaled_mean(self, norm):
        """Return a layer norm's mean in units of its result. Noise on its input never rounds it."""
        x, scale = (self._values[name].astype(float) for name in norm.input[:2])
        given = {each.name: helper.get_attribute_value(each) for each in norm.attribute}
        over = {"axis": tuple(range(given.get("axis", -1) % x.ndim, x.ndim)), "keepdims": True}
        if not x.size or not np.isfinite(x).all():
            return 0.0
        deviation = np.sqrt(x.var(**over) + given.get("epsilon", 1e-5))
        return np.abs(x.mean(**over) / deviation * scale)

    def _is_float(self, name):
        return name in self._values and self._values[name].dtype.kind == "f"

    def _shaken(self, name, like, floor=0.0, where=True):
        """Return a tensor with noise where `where` holds. Every zero gets a random sign."""
        dtype = self._values[like].dtype
        precision = "float16" if dtype == "float16" else self._precision
        is_noise = np.abs(self._values[like]) < floor  # Another method may give exactly 0 there.
        if dtype == "float16" or self._underflows:
            floor += HALF_STEP
        where = np.broadcast_to(where, self._values[like].shape if self._are_shapes_fixed else ())
        x = self._emit("Cast", name, to=TensorProto.DOUBLE)
        share = self._random(_NOISE[precision] * ROUNDINGS[precision] * where)
        x = self._emit("Mul", x, self._emit("Add", share, self._one()))
        # Only -0 + -0 is -0, so it takes two steps to give both zeros either sign.
        x = self._emit("Neg", self._emit("Sub", self._random(0.0 * where), x))
        x = self._emit("Add", x, offset := self._random(floor * where))
        if not self._depth:  # Within a loop, a tensor has several values.
            value = self._values[like].astype(float)
            where = where & np.isfinite(value)
            fraction, exponent = np.frexp(np.where(where & ~is_noise, value, 0))
            rounded = np.ldexp(np.asarray(fraction).astype(precision).astype(float), exponent)
            self._roundings.append({share: np.asarray(-1.0 * where), offset: np.asarray(rounded)})
        return self._emit("Cast", x, to=element_type(dtype))

    def _random(self, reach):
        name = f"noise{next(self._numbers)}"
        self.reaches[name] = np.asarray(reach)
        return name

    def _one(self):
        return self._emit("Constant", value=numpy_helper.from_array(np.array(1.0)))

    def _emit(self, op, *inputs, **attributes):
        name = f"noise{next(self._numbers)}"
        self._nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name
