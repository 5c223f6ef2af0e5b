"""Lowers an outline's nodes, and puts the nodes of each `If` in its place.

The flat outline that results lets the rewrite rules see into branches. An `If` on a constant leaves
one branch. Any other leaves both, between nodes that stand for `Branch` and `Merge`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from itertools import chain, count, islice

import onnx
from onnx import helper

from aoe.errors import InputError
from aoe.frontend.importer.branch_nodes import CONTROL_DOMAIN
from aoe.frontend.importer.lowered_node import LoweredNode, lower_node
from aoe.frontend.importer.nodes import domain_of, origins_of
from aoe.frontend.importer.scope import INVALID, Scope, check_signature
from aoe.frontend.subgraphs import (
    all_graphs,
    names_captured,
    names_defined,
    names_read,
    rename_tensors,
)
from aoe.kernels.errors import ShapeError, UnsupportedError
from aoe.kernels.ir.control import Branch
from aoe.kernels.ir.graph import OPAQUE, Node, Origin
from aoe.kernels.ir.primitives import Primitive

_SIDES = {True: "then_branch", False: "else_branch"}


class InvalidModelError(InputError):
    """A part of the model is wrong, or does not suit the input shapes."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"{fault}. Check the input shapes, or export the model again.")
        self.fault = fault
        self.lowered_nodes = 0
        """How many nodes the import got through before it."""

    def __reduce__(self) -> tuple[object, ...]:
        # Built again from its message, as in another process, it would give the advice twice.
        return type(self), (self.fault,), vars(self)


@contextmanager
def blaming(culprit: str, producers: Iterable[str] = ()) -> Iterator[None]:
    """Turn a fault of the model into an error that names the part at fault."""
    try:
        yield
    except INVALID as error:
        cause = " ".join(str(error).split()).rstrip(".")
        if sources := " and ".join(islice(producers, 3)):
            cause += f". It reads {sources}"
        raise InvalidModelError(f"{culprit} is invalid: {cause}") from None
    except FileNotFoundError as error:
        raise InputError(
            f"{culprit} cannot be imported without a constant from {error.filename}, which is "
            "absent. Put that file beside the model."
        ) from None


class FlatNodes:
    """The nodes that have been lowered into a scope, in order."""

    def __init__(
        self, scope: Scope, source: onnx.GraphProto, earlier: Mapping[tuple[str, ...], LoweredNode]
    ) -> None:
        self._scope, self._earlier = scope, earlier
        self.lowered: list[LoweredNode] = []
        self._names = {*scope.values, *(name for node in source.node for name in node.output)}
        self._inner_names = _names_in_subgraphs(source)
        self._producers: dict[str, str] = {}
        self._serials = defaultdict[str, Iterator[int]](lambda: count(1))

    def add(
        self,
        node: onnx.NodeProto,
        origins: tuple[Origin, ...],
        names: Mapping[str, str] | None = None,
    ) -> None:
        """Lower a node. `names` has the flat names of the tensors of the branches around it."""
        names, label = names or {}, f"{origins[0].name!r} ({origins[0].type})"
        # A wrong size often comes from the node before, such as a Slice that was cut short.
        producers = (self._producers.get(names.get(name, name)) for name in node.input)
        is_if = node.op_type == "If" and not domain_of(node.domain)
        try:
            with blaming(f"Node {label}", dict.fromkeys(filter(None, producers))):
                if not (is_if and self._add_if(node, origins, names)):
                    self._lower(_renamed(node, names) if names else node, origins)
        except InvalidModelError as error:
            error.lowered_nodes = error.lowered_nodes or len(self.lowered)
            raise
        self._producers.update((names.get(n, n), label) for n in node.output if n and node.input)

    def _lower(self, node: onnx.NodeProto, origins: tuple[Origin, ...]) -> None:
        self._scope.context.graph.origins = origins
        self.lowered.append(lower_node(self._scope, node, self._earlier.get(tuple(node.output))))

    def _add_if(
        self, node: onnx.NodeProto, origins: tuple[Origin, ...], names: Mapping[str, str]
    ) -> bool:
        """Add the branches of an `If`, or return False if the host must run it whole."""
        check_signature(node, onnx.defs.get_schema("If"))
        bodies = {a.name: a.g for a in node.attribute}
        name = names.get(node.input[0], node.input[0])
        condition = self._scope.look_up(name)
        if condition.dtype == OPAQUE:
            return False
        if condition.size != 1 or condition.dtype != "bool":
            raise ShapeError(f"its condition is {condition.dtype} {list(condition.shape)}")
        results = [names.get(each, each) or self._new_name("unused") for each in node.output]
        if condition.is_constant:
            body = bodies[_SIDES[condition.elements().item()]]
            given = self._add_body(body, origins, names, results, may_take_names=True)
            for source, result in zip(given, results, strict=True):
                if source != result:
                    self._lower(helper.make_node("Identity", [source], [result]), origins)
            return True
        start = len(self.lowered)
        try:
            sides = {when: bodies[side] for when, side in _SIDES.items()}
            self._add_both(name, sides, origins, names, results)
        except UnsupportedError:
            del self.lowered[start:]
            return False
        return True

    def _add_both(
        self,
        condition: str,
        sides: Mapping[bool, onnx.GraphProto],
        origins: tuple[Origin, ...],
        names: Mapping[str, str],
        results: Sequence[str],
    ) -> None:
        merged, openings, faults = [], {}, {}
        for when, body in sides.items():
            start = openings[when] = len(self.lowered)
            try:
                merged += self._add_branch(condition, when, body, origins, names, results)
            except InvalidModelError as error:
                del self.lowered[start:]
                faults[when] = error
        if len(faults) == len(sides):
            raise max(faults.values(), key=lambda error: error.lowered_nodes)
        for when, invalid in faults.items():
            message = (
                f"These inputs take the {_SIDES[when]} of node '{origins[0].name}' (If), which "
                "does not suit the input shapes that the model was compiled for. "
                f"{invalid.fault}. "
                "Check the inputs, or compile with an input_shape for that branch."
            )
            _refuse_otherwise(self.lowered[openings[not when]], message)
        self._lower(helper.make_node("Merge", merged, results, domain=CONTROL_DOMAIN), origins)

    def _add_branch(
        self,
        condition: str,
        when: bool,
        body: onnx.GraphProto,
        origins: tuple[Origin, ...],
        names: Mapping[str, str],
        results: Sequence[str],
    ) -> list[str]:
        """Add one branch of a run-time `If`, and return the names of its token and its results."""
        outer = {name: names.get(name, name) for name in names_captured(body)}
        passed = [n for n in outer.values() if not self._scope.look_up(n).is_constant]
        inner = {name: self._new_name(name) for name in (condition, *passed)}
        opening = helper.make_node(
            "Branch", [*inner], [*inner.values()], domain=CONTROL_DOMAIN, when=when, otherwise=""
        )
        self._lower(opening, origins)
        start = len(self.lowered)
        names = {name: inner.get(flat, flat) for name, flat in outer.items()}
        given = self._add_body(body, origins, names, results, may_take_names=False)
        added = (node for each in self.lowered[start:] for node in each.primitives)
        if any(map(_reads_only_constants, added)):
            raise UnsupportedError("a node that reads only constants would run in either case")
        return [inner[condition], *given]

    def _add_body(
        self,
        body: onnx.GraphProto,
        around: tuple[Origin, ...],
        outer: Mapping[str, str],
        results: Sequence[str],
        *,
        may_take_names: bool,
    ) -> list[str]:
        """Add a branch's weights and nodes, and return the flat names of its outputs."""
        weights = [tensor.name for tensor in body.initializer]
        if len(body.output) != len(results) or any(i.name not in weights for i in body.input):
            raise ShapeError(f"a branch must take no inputs, and give {len(results)} outputs")
        outputs = [info.name for info in body.output]
        # A subgraph that defines a result's name would read its own tensor in place of ours.
        may_take_names &= _names_in_subgraphs(body).isdisjoint(results)
        taken = dict(zip(outputs, results, strict=True)) if may_take_names else {}
        own = filter(None, (*weights, *(name for node in body.node for name in node.output)))
        names = {**outer, **{name: taken.get(name) or self._new_name(name) for name in own}}
        scope, context = self._scope, self._scope.context
        read = (*outputs, *(name for node in body.node for name in names_read(node)))
        scope.want(names.get(name, name) for name in read)
        for info in (*body.value_info, *body.output):
            context.declared.setdefault(names.get(info.name, info.name), info.type)
        for tensor in body.initializer:
            scope.define(names[tensor.name], context.tensors.constant(tensor))
        for node, origin in zip(body.node, origins_of(body.node), strict=True):
            name = origin.name if node.name else f"{around[0].name}/{origin.name}"
            self.add(node, (Origin(name, origin.type),), names)
        return [names.get(name, name) for name in outputs]

    def _new_name(self, wanted: str) -> str:
        numbered = (f"{wanted}#{number}" for number in self._serials[wanted])
        candidates = chain([wanted], (each for each in numbered if each not in self._inner_names))
        name = next(each for each in candidates if each not in self._names)
        self._names.add(name)
        return name


def _reads_only_constants(node: Node) -> bool:
    is_open = isinstance(node.operation, Primitive) and node.operation.is_open
    return not is_open and all(value.is_constant for value in node.inputs)


def _refuse_otherwise(opening: LoweredNode, message: str) -> None:
    """Make it an error for a run not to take this branch."""
    [operation] = opening.primitives
    assert isinstance(operation.operation, Branch)
    operation.operation = replace(operation.operation, otherwise=message)
    next(a for a in opening.proto.attribute if a.name == "otherwise").s = message.encode()


def _names_in_subgraphs(graph: onnx.GraphProto) -> set[str]:
    return set[str]().union(*map(names_defined, all_graphs(graph)[1:]))


def _renamed(node: onnx.NodeProto, names: Mapping[str, str]) -> onnx.NodeProto:
    renamed = copy(node)
    rename_tensors(renamed, names)
    return renamed
