"""Finds the small inputs that decide a branch, a loop or a shape, which `fixed_input` can pin."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod

import onnx

from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import ModelInput, model_inputs
from aoe.frontend.importer.nodes import domain_of
from aoe.frontend.importer.shape_inputs import shape_operands
from aoe.frontend.importer.tensors import Tensors
from aoe.frontend.subgraphs import all_graphs, all_nodes, names_read
from aoe.kernels.ir.graph import DTYPES

_MOST_ELEMENTS = 16
_KEEPING_VALUES = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True, slots=True)
class DecidingInput:
    name: str
    decides: str
    """What depends on it first, such as "the branch of 'If_0'"."""
    values: list[bool | int | float]
    """The values that the model tells apart, where it shows them."""


def deciding_inputs(file: ModelFile, nodes: Sequence[onnx.NodeProto]) -> list[DecidingInput]:
    """Return the inputs on which, with other small ones alone, something is decided.

    `nodes` are the model's, with its functions inlined.
    """
    inputs = {each.name: each for each in model_inputs(file.proto.graph)}
    large = {name for name, each in inputs.items() if not _is_small(each)}
    sources = {name: frozenset([name]) for name in inputs}
    for node in all_nodes(nodes):
        read = () if node.op_type in ("Shape", "Size") else names_read(node)
        found = frozenset().union(*(sources.get(name, ()) for name in read))
        # One large input is enough to show that pinning the small ones would not help.
        sources.update(dict.fromkeys(node.output, frozenset([*found & large][:1]) or found))
    decided: dict[str, str] = {}
    for tensor, what in _decisions(nodes):
        if large.isdisjoint(found := sources.get(tensor, frozenset())):
            decided = dict.fromkeys(found, what) | decided
    return [
        DecidingInput(name, decided[name], _values(each, file, nodes))
        for name, each in inputs.items()
        if name in decided
    ]


def _is_small(each: ModelInput) -> bool:
    axes = each.dimensions
    if axes is None or each.dtype not in DTYPES:
        return each.dtype in ("bool", "int64")
    sizes = [axis for axis in axes if isinstance(axis, int)]
    if len(sizes) < len(axes):
        return len(axes) == 1 and each.dtype in ("bool", "int64")
    return len(axes) <= 1 and prod(sizes) <= _MOST_ELEMENTS


def _decisions(nodes: Sequence[onnx.NodeProto]) -> Iterator[tuple[str, str]]:
    """Yield each tensor that the compiler would like to be constant, with what it decides."""
    for node in (node for node in all_nodes(nodes) if not domain_of(node.domain)):
        label = f"'{node.name}' ({node.op_type})" if node.name else f"a node of type {node.op_type}"
        if node.op_type == "If":
            yield from ((name, f"the branch of {label}") for name in node.input[:1])
        elif node.op_type == "Loop":
            yield from ((name, f"the trips of {label}") for name in node.input[:2])
        else:
            yield from ((name, f"a shape in {label}") for name in shape_operands(node))


def _values(
    each: ModelInput, file: ModelFile, nodes: Sequence[onnx.NodeProto]
) -> list[bool | int | float]:
    """Return true and false for a flag, and else the constants that the input is tested for."""
    if each.dtype == "bool":
        return [True, False]
    stored = {t.name: t for graph in all_graphs(file.proto.graph) for t in graph.initializer}
    copies, values = {each.name}, list[bool | int | float]()
    for node in all_nodes(nodes):
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            stored.update(dict.fromkeys(node.output, node.attribute[0].t))
        elif node.op_type in _KEEPING_VALUES and copies.intersection(node.input[:1]):
            copies.update(node.output)
        elif node.op_type == "Equal" and copies.intersection(node.input):
            values += _single_numbers(node.input, stored, file)
    return list(dict.fromkeys(values))


def _single_numbers(
    names: Sequence[str], stored: Mapping[str, onnx.TensorProto], file: ModelFile
) -> Iterator[int | float]:
    for tensor in (stored[name] for name in names if name in stored):
        value = Tensors(file.folder).constant(tensor)
        if value.size == 1 and value.dtype in DTYPES:
            with suppress(FileNotFoundError, InputError):
                yield value.elements().item()
