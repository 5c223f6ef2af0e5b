"""Runs a model's custom operators in numpy, and the segments between them in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from aoe.errors import AoeError, InputError
from aoe.frontend.host.session import NEWEST_IR_VERSION, Run, load_session
from aoe.frontend.importer.custom import CustomOperator, find_custom
from aoe.frontend.importer.custom_nodes import compute_custom, plain_attributes
from aoe.frontend.importer.functions import inlined_outline
from aoe.frontend.importer.nodes import domain_of, opsets_of, schema_of, stored_tensors
from aoe.frontend.importer.tensors import Tensors
from aoe.frontend.subgraphs import all_nodes, names_read


def custom_labels(model: onnx.ModelProto) -> list[str]:
    """Return the names of the operators that `load_with_custom` computes in numpy."""
    outline = inlined_outline(model)
    return sorted(
        {each.label for each in _custom_operators_in(outline.graph.node, opsets_of(outline))}
    )


def load_with_custom(model: onnx.ModelProto, folder: Path | None, *, optimize: bool = False) -> Run:
    """Load a model as `load_session` does, but compute any custom operators in numpy."""

    def load(part: onnx.ModelProto) -> Run:
        return load_session(part.SerializeToString(), folder, optimize=optimize)

    tensors = Tensors(folder)
    outline = inlined_outline(model)
    opsets, nodes = opsets_of(outline), list(outline.graph.node)
    if not _custom_operators_in(nodes, opsets):
        return load(model)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    outputs = [info.name for info in model.graph.output]

    def value_of(known: Mapping[str, Any], name: str) -> Any:
        return known[name] if name in known else tensors.constant(weights[name]).elements()

    def custom(operator: CustomOperator, node: onnx.NodeProto, known: Mapping[str, Any]) -> Any:
        arrays = [np.asarray(value_of(known, name)) if name else None for name in node.input]
        results = compute_custom(operator, arrays, plain_attributes(node, tensors))
        return dict(zip(node.output, results, strict=False))

    def standard(segment: Sequence[onnx.NodeProto]) -> Run:
        made = [name for node in segment for name in node.output if name]
        read = sorted({name for node in segment for name in names_read(node)}.difference(made))
        loaded: Run | None = None

        def run(known: Mapping[str, Any]) -> dict[str, Any]:
            nonlocal loaded
            feeds = {name: known[name] for name in read if name in known}
            # Only a first run shows the types that the custom operators give.
            loaded = loaded or load_segment(
                segment, feeds, [n for n in read if n not in feeds], made
            )
            return loaded(feeds)

        return run

    def load_segment(
        segment: Sequence[onnx.NodeProto], feeds: Mapping[str, Any], own: list[str], made: list[str]
    ) -> Run:
        graph = helper.make_graph(
            segment,
            "segment",
            [_declaration(name, value) for name, value in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in made],
            [weights[name] for name in own],
        )
        versions = {"opset_imports": outline.opset_import, "ir_version": NEWEST_IR_VERSION}
        part = helper.make_model(graph, **versions)
        if inside := _custom_operators_in(segment, opsets):
            return partial(_run_in_numpy, part, inside, tensors)
        return load(part)

    stages: list[Run] = []
    for has_custom, run in groupby(
        nodes, key=lambda node: bool(_custom_operators_in([node], opsets))
    ):
        if not has_custom:
            stages.append(standard(list(run)))
            continue
        for node in run:
            own = _custom_of(node, opsets)
            stages.append(partial(custom, own, node) if own else standard([node]))

    def run_all(inputs: Mapping[str, Any]) -> dict[str, Any]:
        known = dict(inputs)
        for stage in stages:
            known |= stage(known)
        return {name: value_of(known, name) for name in outputs}

    return run_all


def _custom_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> CustomOperator | None:
    return None if schema_of(node, opsets) else find_custom(domain_of(node.domain), node.op_type)


def _custom_operators_in(
    nodes: Iterable[onnx.NodeProto], opsets: Mapping[str, int]
) -> list[CustomOperator]:
    return [operator for node in all_nodes(nodes) if (operator := _custom_of(node, opsets))]


def _run_in_numpy(
    model: onnx.ModelProto,
    operators: Sequence[CustomOperator],
    tensors: Tensors,
    feeds: Mapping[str, Any],
) -> dict[str, Any]:
    """Run an If, Loop or Scan whose body has a custom operator, which ONNX Runtime cannot call."""
    from onnx.reference import ReferenceEvaluator  # Slow to import.
    from onnx.reference.op_run import OpRun

    from aoe.frontend.host.loops import Loop, Scan

    def implementation(operator: CustomOperator) -> type[OpRun]:
        def _run(self: OpRun, *arrays: Any, **_: Any) -> tuple[Any, ...]:
            attributes = plain_attributes(self.onnx_node, tensors)
            return tuple(compute_custom(operator, arrays, attributes))[: len(self.output)]

        return type(operator.type, (OpRun,), {"op_domain": operator.domain, "_run": _run})

    for weight in stored_tensors(model.graph):
        if weight.data_location == weight.EXTERNAL:
            weight.CopyFrom(
                numpy_helper.from_array(tensors.constant(weight).elements(), weight.name)
            )
    distinct = {each.label: each for each in operators}.values()
    own: list[type[OpRun]] = [Loop, Scan, *map(implementation, distinct)]
    try:
        evaluator = ReferenceEvaluator(model, new_ops=own)
        with np.errstate(all="ignore"):
            return dict(zip(evaluator.output_names, evaluator.run(None, dict(feeds)), strict=True))
    except AoeError:
        raise
    except Exception as error:  # noqa: BLE001 (its errors share no base class)
        node, cause = model.graph.node[0], str(error).partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"Node {node.name!r} ({node.op_type}) holds {operators[0].label}, and cannot be "
            f"computed in numpy: {cause}. Move the operator out of it."
        ) from None


def _declaration(name: str, value: Any) -> onnx.ValueInfoProto:
    is_sequence = isinstance(value, list)
    element = helper.np_dtype_to_tensor_dtype(np.asarray(value[0] if is_sequence else value).dtype)
    declare = (
        helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
    )
    return declare(name, element, None)
