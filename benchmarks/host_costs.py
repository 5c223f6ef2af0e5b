"""Fit the model of the host to ONNX Runtime's times on one core, and test it on real models.

The constants are fitted to single operators alone, so the real models are held out.
"""

import argparse
import time
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnxruntime
from harness import model_folder, print_table
from onnx import helper, numpy_helper

from aoe.frontend.host.calls import traced_calls
from aoe.frontend.host.work import US_EACH, Work, time_us, work_of

Case = tuple[str, onnx.ModelProto, dict[str, Any]]

_SIDES = 24, 64, 160
_CHAIN = 200
_random = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return _random.uniform(0.1, 1, shape).astype("float32")


def single(kind: str, x: np.ndarray, *weights: Any, results: int = 1, **attributes: Any) -> Case:
    """Return one node, whose first operand is an input."""
    constants = [numpy_helper.from_array(np.asarray(w), f"w{n}") for n, w in enumerate(weights)]
    outputs = [f"y{n}" for n in range(results)]
    node = helper.make_node(kind, ["x", *(w.name for w in constants)], outputs, **attributes)
    return kind, _model([node], x, outputs, constants), {"x": x}


def _model(nodes: list[Any], x: np.ndarray, outputs: list[str], weights: list[Any]) -> Any:
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    ends = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "case", [given], ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def operator_cases() -> Iterator[Case]:
    for kind in ("Neg", "Abs", "Sqrt", "Tanh", "Floor", "Softmax"):
        names = ["x", *(f"t{number}" for number in range(_CHAIN))]
        nodes = [helper.make_node(kind, [a], [b]) for a, b in pairwise(names)]
        yield "short nodes", _model(nodes, floats(4), names[-1:], []), {"x": floats(4)}
    for side in _SIDES:
        yield from _products(side)
        yield from _element_wise(floats(1, 32, side, side))
        yield from _indexing(floats(1, 32, side, side), side)


def _products(side: int) -> Iterator[Case]:
    image, line, rows = floats(1, 32, side, side), floats(1, 64, 64 * side), floats(2 * side, 384)
    yield single("Conv", image, floats(64, 32, 3, 3))
    yield single("Conv", image, floats(128, 32, 1, 1))
    yield single("Conv", line, floats(64, 64, 7))
    yield single("ConvTranspose", line, floats(64, 32, 8), strides=[4])
    yield single("MatMul", rows, floats(384, 512))
    yield single("MatMul", floats(1, 8 * side), floats(8 * side, 1024))
    gates = floats(1, 512, 128) - 0.55
    yield single("LSTM", floats(side, 1, 128), gates, gates, hidden_size=128)


def _element_wise(x: np.ndarray) -> Iterator[Case]:
    for kind in ("LeakyRelu", "Sqrt", "Exp", "Tanh", "Sigmoid", "Erf", "Softmax", "ReduceMean"):
        yield single(kind, x)
    yield single("Add", x, x)
    yield single("Mul", x, floats(32, 1, 1))
    yield single("Concat", x, x, axis=1)
    yield single("Transpose", x, perm=[0, 2, 3, 1])
    yield single("LayerNormalization", x, floats(x.shape[-1]))
    yield single("MaxPool", x, kernel_shape=[3, 3])


def _indexing(x: np.ndarray, side: int) -> Iterator[Case]:
    places = _random.integers(0, side, x.shape)
    corners = _random.uniform(0, side, (8 * side, 2)).astype("float32")
    boxes = np.concatenate([corners, corners + side / 8], 1)
    yield single("Gather", x, places[0, 0, 0], axis=2)
    yield single("GatherElements", x, places, axis=3)
    yield single("ScatterElements", x, places, x, axis=3)
    yield single("Where", x > 0.5, x, x)
    yield single("NonZero", x > 0.5)
    yield single("CumSum", x, 3)
    yield single("ArgMax", x, axis=1)
    yield single("TopK", x.reshape(32, -1), [100], results=2)
    yield single("GridSample", x, floats(1, side, side, 2))
    rois = boxes[:side], np.zeros(side, "int64")
    yield single("RoiAlign", x, *rois, output_height=7, output_width=7, sampling_ratio=2)
    yield single("RandomNormalLike", x)
    limits = [side], np.float32([0.5]), np.float32([0.25])
    yield single("NonMaxSuppression", boxes[None], floats(1, 8, len(boxes)), *limits)


def real_cases(folder: Path) -> Iterator[Case]:
    for path in sorted(folder.glob("*.onnx")):
        yield path.stem, onnx.load(path), dict(np.load(path.with_suffix(".npz")))


def measured_us(model: onnx.ModelProto, inputs: Mapping[str, Any]) -> float:
    """Return the median CPU time of a run, with ONNX Runtime's default optimisations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session, seconds = onnxruntime.InferenceSession(model.SerializeToString(), options), []
    for _ in range(2):
        session.run(None, inputs)
    while len(seconds) < 3 or sum(seconds) < 0.02:
        started = time.thread_time()
        session.run(None, inputs)
        seconds.append(time.thread_time() - started)
    return median(seconds) * 1e6


def observed(cases: Iterator[Case]) -> list[tuple[str, Work, float]]:
    """Return each case's work and time. The call itself is left out, as part of the crossing."""
    call_us = measured_us(*single("Identity", floats(1))[1:]) - US_EACH.nodes
    return [
        (name, work_of(traced_calls(model, inputs)[1]), measured_us(model, inputs) - call_us)
        for name, model, inputs in cases
    ]


def fitted(works: np.ndarray, times: np.ndarray) -> Work:
    """Return the constants with the least squared logarithm of the ratios, by Gauss-Newton."""
    logs = np.log(US_EACH)
    for _ in range(200):
        parts = works * np.exp(logs)
        totals = parts.sum(1, keepdims=True)
        step = np.linalg.lstsq(parts / totals, np.log(times / totals[:, 0]), rcond=None)[0]
        logs += step.clip(-0.2, 0.2)
    return Work(*np.exp(logs))


def print_errors(title: str, rows: list[tuple[str, Work, float]]) -> None:
    ratios: dict[str, list[float]] = {}
    for name, work, us in rows:
        ratios.setdefault(name, []).append(time_us(work) / us)
    print_table(
        [title, "simulated / measured"],
        ([name, " ".join(f"{each:.2f}" for each in own)] for name, own in ratios.items()),
    )
    factors = np.exp(np.abs(np.log(np.concatenate(list(ratios.values())))))
    typical, usual, worst = np.quantile(factors, [0.5, 0.9, 1])
    print(
        f"\nOf {len(factors)}, half are within a factor of {typical:.2f}, nine in ten within "
        f"{usual:.2f}, and all within {worst:.2f}.\n"
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = observed(operator_cases())
    print_errors("operator", rows)
    best = fitted(np.array([row[1] for row in rows]), np.array([row[2] for row in rows]))
    constants = zip(Work._fields, US_EACH, best, strict=True)
    print_table(["us for each", "in use", "fitted"], ([n, a, f"{b:.2g}"] for n, a, b in constants))
    print()
    if held_out := observed(real_cases(model_folder("real"))):
        print_errors("real model", held_out)


if __name__ == "__main__":
    main()
