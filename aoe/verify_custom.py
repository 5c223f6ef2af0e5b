"""A model with custom operators as a reference: they run in numpy, and the rest in stretches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from aoe.importer.custom import CustomOperator, find_custom
from aoe.importer.custom_nodes import compute_custom, plain_attributes
from aoe.importer.functions import inlined_outline
from aoe.importer.nodes import domain_of, names_read, opsets_of, schema_of
from aoe.importer.tensors import Tensors

Run: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]


def run_with_custom(
    model: onnx.ModelProto, tensors: Tensors, load: Callable[[onnx.ModelProto], Run]
) -> Run:
    """`load` gives what runs a model of standard operators."""
    outline = inlined_outline(model)
    opsets, nodes = opsets_of(outline), list(outline.graph.node)
    customs = [
        None if schema_of(node, opsets) else find_custom(domain_of(node.domain), node.op_type)
        for node in nodes
    ]
    if not any(customs):
        return load(model)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    outputs = [info.name for info in model.graph.output]

    def value_of(known: Mapping[str, Any], name: str) -> Any:
        return known[name] if name in known else tensors.constant(weights[name]).elements()

    def custom(operator: CustomOperator, node: onnx.NodeProto, known: Mapping[str, Any]) -> Any:
        arrays = [np.asarray(value_of(known, name)) if name else None for name in node.input]
        results = compute_custom(operator, arrays, plain_attributes(node, tensors))
        return dict(zip(node.output, results, strict=False))

    def standard(stretch: Sequence[onnx.NodeProto], known: Mapping[str, Any]) -> Any:
        made = [name for node in stretch for name in node.output if name]
        read = sorted({name for node in stretch for name in names_read(node)}.difference(made))
        feeds = {name: known[name] for name in read if name in known}
        graph = helper.make_graph(
            stretch,
            "stretch",
            [_declaration(name, value) for name, value in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in made],
            [weights[name] for name in read if name not in known],
        )
        versions = {"opset_imports": outline.opset_import, "ir_version": model.ir_version}
        return load(helper.make_model(graph, **versions))(feeds)

    stages: list[Run] = []
    for operator, pairs in groupby(zip(customs, nodes, strict=True), key=lambda pair: pair[0]):
        run = [node for _, node in pairs]
        stages += (
            [partial(custom, operator, n) for n in run] if operator else [partial(standard, run)]
        )

    def run_all(inputs: Mapping[str, Any]) -> dict[str, Any]:
        known = dict(inputs)
        for stage in stages:
            known |= stage(known)
        return {name: value_of(known, name) for name in outputs}

    return run_all


def _declaration(name: str, value: Any) -> onnx.ValueInfoProto:
    is_sequence = isinstance(value, list)
    element = helper.np_dtype_to_tensor_dtype(np.asarray(value[0] if is_sequence else value).dtype)
    declare = (
        helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
    )
    return declare(name, element, None)
