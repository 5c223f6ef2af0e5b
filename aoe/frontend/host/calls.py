"""Finds which nodes of a host program run, how often and on what shapes: by a run, or without."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from math import prod
from typing import Any

import onnx
from onnx import helper, numpy_helper

from aoe.frontend.host.onnxruntime_evaluator import load_with
from aoe.frontend.host.session import profiled_session
from aoe.frontend.host.work import Call, Operand, time_us, work_of
from aoe.frontend.subgraphs import all_graphs, all_nodes, subgraphs
from aoe.kernels.errors import UnsupportedError

_KERNEL_EVENT = re.compile(r'"name" *: *"([^"]*)_kernel_time", *"args" *: *(\{.*\})\}')
_MOST_GUESSED_TRIPS = 2**20
"""A larger count stands for "until the condition fails", as exporters write a `while` loop."""


def traced_calls(
    model: onnx.ModelProto, inputs: Mapping[str, Any]
) -> tuple[dict[str, Any], list[Call]]:
    """Run a model in ONNX Runtime's profiler, and return its outputs and its calls.

    The nodes are renamed in place. Raises `SessionError` or `UnsupportedError`.
    """
    nodes = {f"node{number}": node for number, node in enumerate(all_nodes(model.graph.node))}
    for name, node in nodes.items():
        node.name = name
    with ExitStack() as stack:
        run, profile = load_with(lambda data: stack.enter_context(profiled_session(data)), model)
        outputs, events, is_whole = run(inputs), Counter[tuple[str, ...]](), False
        for line in profile():
            is_whole |= '"model_run"' in line
            if event := _KERNEL_EVENT.search(line):
                events[event.groups()] += 1
    if not is_whole:
        raise UnsupportedError("it runs more nodes than ONNX Runtime's profiler can list")
    calls = []
    for (name, text), times in events.items():
        facts = json.loads(text)
        # ONNX Runtime adds nodes of its own, such as those of a function.
        node = nodes.get(name) or onnx.NodeProto(op_type=facts["op_name"])
        ends = (_profiled(facts.get(f"{end}_type_shape", ())) for end in ("input", "output"))
        calls.append(Call(node, next(ends), next(ends), times))
    return outputs, calls


def _profiled(tensors: Iterable[Mapping[str, list[int]]]) -> list[Operand]:
    """Read a list such as `[{"float": [1, 3]}]`."""
    return [Operand(tuple(shape), _itemsize(t)) for each in tensors for t, shape in each.items()]


def _itemsize(type_name: str) -> int:
    if bits := re.search(r"\d+", type_name):
        return max(int(bits[0]) // 8, 1)
    return {"float": 4, "double": 8}.get(type_name.lower(), 1)


def has_fixed_work(model: onnx.ModelProto) -> bool:
    """Return whether the shapes that a program declares tell all its work."""
    graph = model.graph
    infos = (*graph.input, *graph.value_info, *graph.output)
    fixed = {info.name for info in infos if _is_fixed(info.type)}
    fixed.update(tensor.name for tensor in graph.initializer)
    return not any(
        any(subgraphs(node)) or not fixed.issuperset(filter(None, (*node.input, *node.output)))
        for node in graph.node
    )


def guessed_calls(model: onnx.ModelProto) -> list[Call]:
    """Return a program's calls from its types alone. They are exact if it `has_fixed_work`.

    A tensor of open size is taken to be as large as its node's first input, an If to take its
    longer branch, and a Loop to run its constant count of trips, or else once.
    """
    if any(any(subgraphs(node)) for node in model.graph.node):
        with suppress(onnx.shape_inference.InferenceError, ValueError):
            model = onnx.shape_inference.infer_shapes(model)
    return _Guesser(model.graph).calls(model.graph, 1)


class _Guesser:
    def __init__(self, outermost: onnx.GraphProto) -> None:
        self._known: dict[str, Operand] = {}
        self._constants = {t.name: t for graph in all_graphs(outermost) for t in graph.initializer}
        for node in all_nodes(outermost.node):
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self._constants[node.output[0]] = node.attribute[0].t
        for name, tensor in self._constants.items():
            self._known[name] = Operand(tuple(tensor.dims), _itemsize_of(tensor.data_type))

    def calls(self, graph: onnx.GraphProto, times: int) -> list[Call]:
        types = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        for info in graph.input:
            self._known[info.name] = _guessed(info.type, ())
        calls = []
        for node in (each for each in graph.node if each.op_type != "Constant"):
            inputs = [self._known.get(name, Operand((), 4)) for name in node.input if name]
            like = inputs[0].shape if inputs else ()
            outputs = {n: _guessed(types.get(n, onnx.TypeProto()), like) for n in node.output if n}
            bodies = [self.calls(body, times * self._trips(node)) for body in subgraphs(node)]
            calls += max(bodies, key=lambda body: time_us(work_of(body)), default=[])
            calls.append(Call(node, inputs, list(outputs.values()), times))
            self._known.update(outputs)
        return calls

    def _trips(self, node: onnx.NodeProto) -> int:
        if node.op_type == "Loop" and node.input[0] in self._constants:
            count = int(numpy_helper.to_array(self._constants[node.input[0]]).max(initial=0))
            return count if count <= _MOST_GUESSED_TRIPS else 1
        if node.op_type == "Scan" and (scanned := self._known.get(node.input[-1])):
            axes = [each.ints[-1] for each in node.attribute if each.name == "scan_input_axes"]
            return scanned.shape[axes[0] if axes else 0] if scanned.shape else 1
        return 1


def _is_fixed(type_: onnx.TypeProto) -> bool:
    return (axes := _axes(type_)) is not None and None not in axes


def _axes(type_: onnx.TypeProto) -> list[int | None] | None:
    if not type_.tensor_type.HasField("shape"):
        return None
    axes = type_.tensor_type.shape.dim
    return [axis.dim_value if axis.HasField("dim_value") else None for axis in axes]


def _guessed(type_: onnx.TypeProto, like: tuple[int, ...]) -> Operand:
    axes, itemsize = _axes(type_), _itemsize_of(type_.tensor_type.elem_type)
    if axes is None:
        return Operand(like, itemsize)
    shape = [1 if size is None else size for size in axes]
    if open_axes := [axis for axis, size in enumerate(axes) if size is None]:
        shape[open_axes[-1]] = max(prod(like) // max(prod(shape), 1), 1)
    return Operand(tuple(shape), itemsize)


def _itemsize_of(element_type: int) -> int:
    if element_type not in helper.get_all_tensor_dtypes():
        return 4
    return int(helper.tensor_dtype_to_np_dtype(element_type).itemsize)
