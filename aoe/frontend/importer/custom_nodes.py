"""Lowers a custom operator's node to primitives, or evaluates it in numpy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import onnx

from aoe.errors import InputError
from aoe.frontend.importer.custom import CustomOperator
from aoe.frontend.importer.tensors import Tensors, dtype_name
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.graph import Graph, Value
from aoe.kernels.ir.primitives import Primitive, accumulator_dtype
from aoe.support.user_code import blaming_user

Item = TypeVar("Item")


def lower_custom(
    operator: CustomOperator,
    node: onnx.NodeProto,
    graph: Graph,
    operands: Sequence[Value | None],
    attributes: Mapping[str, Any],
    declared: Mapping[str, onnx.TypeProto],
) -> list[Value]:
    """Add a custom operator's primitives to the graph, and return its outputs.

    They are checked against the node's number of outputs, and the types that the model declares.
    """
    around = graph.origins
    culprit = f"The operator {operator.label} of node '{around[0].name}'"
    with blaming_user(culprit):
        traced = operator.trace(operands, attributes)
    if any(node.output[len(traced.outputs) :]):
        raise InputError(
            f"{culprit} gives {len(traced.outputs)} output(s), and the node has "
            f"{len(node.output)}. Return a tensor for each."
        )
    for name, value in zip(node.output, traced.outputs.values(), strict=False):
        element = declared[name].tensor_type.elem_type if name in declared else 0
        if element and dtype_name(element) != value.dtype:
            raise InputError(
                f"{culprit} gives {value.dtype}, and the model says that '{name}' is "
                f"{dtype_name(element)}. Cast the result."
            )
    graph.origins = tuple(replace(origin, revision=operator.revision) for origin in around)
    try:
        return _replay(traced, [x for x in operands if x], lambda constant: constant, graph.add)
    finally:
        graph.origins = around


def compute_custom(
    operator: CustomOperator, arrays: Sequence[Array | None], attributes: Mapping[str, Any]
) -> list[Array]:
    """Evaluate a custom operator in numpy, by its reference or else primitive by primitive."""
    with blaming_user(f"The operator {operator.label}"):
        types = [None if x is None else Value(x.shape, x.dtype.name) for x in arrays]
        traced = operator.trace(types, attributes)
    if operator.reference is None:
        given = [x for x in arrays if x is not None]
        return _replay(traced, given, Value.elements, lambda p, xs, dtype: p.evaluate(xs, dtype))
    results = call_reference(operator.reference, operator.label, arrays, attributes)
    if len(results) != len(traced.outputs):
        raise InputError(
            f"The reference of {operator.label} gives {len(results)} array(s), and the operator "
            f"{len(traced.outputs)}. Return one for each output."
        )
    with np.errstate(all="ignore"):
        return [x.astype(v.dtype) for x, v in zip(results, traced.outputs.values(), strict=True)]


def call_reference(
    reference: Callable[..., Any],
    label: str,
    arrays: Sequence[Array | None],
    attributes: Mapping[str, Any],
) -> list[Array]:
    """Call a user's numpy reference, and return its results as arrays.

    It is given float32 for float16, in which numpy would be less exact than the chip.
    """
    wide = [x if x is None else x.astype(accumulator_dtype(x.dtype.name)) for x in arrays]
    with blaming_user(f"The reference of {label}"), np.errstate(all="ignore"):
        given = reference(*wide, **attributes)
        results = [np.asarray(x) for x in (given if isinstance(given, tuple | list) else [given])]
        if any(x.dtype.kind not in "biuf" for x in results):
            raise InputError(f"it gives {type(given).__name__}. Return an array for each output")
    return results


def plain_attributes(node: onnx.NodeProto, tensors: Tensors) -> dict[str, Any]:
    """Return a node's attributes as numbers, text, lists of those, and numpy arrays."""

    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return tensors.constant(value).elements()
        if isinstance(value, list):
            return [plain(item) for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {each.name: plain(onnx.helper.get_attribute_value(each)) for each in node.attribute}


def _replay(
    traced: Graph,
    inputs: Sequence[Item],
    of_constant: Callable[[Value], Item],
    apply: Callable[[Primitive, list[Item], str], Item],
) -> list[Item]:
    """Interpret a traced graph, calling `apply` for each primitive, and return its outputs."""
    known = dict(zip(traced.inputs.values(), inputs, strict=True))

    def item_for(value: Value) -> Item:
        return known[value] if value in known else of_constant(value)

    for node in traced.nodes:
        assert isinstance(node.operation, Primitive)
        operands = [item_for(value) for value in node.inputs]
        known[node.output] = apply(node.operation, operands, node.output.dtype)
    return [item_for(value) for value in traced.outputs.values()]
