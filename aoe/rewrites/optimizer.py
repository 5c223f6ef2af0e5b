"""Implements `aoe optimize`, which applies all the rules to an ONNX file and writes another."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple

import onnx

from aoe.errors import AoeError, InputError
from aoe.frontend.importer.fixed_inputs import Elements, fix_inputs
from aoe.frontend.importer.model_file import read_model
from aoe.kernels.ir.formats import Shape
from aoe.rewrites.equivalence import Reference, require_room
from aoe.rewrites.names import USER_CLASS
from aoe.rewrites.narrow_types import quantizes
from aoe.rewrites.net import Net
from aoe.rewrites.rule import Rule, apply_rules
from aoe.rewrites.serialization import write_model
from aoe.rewrites.source import Source, prepare
from aoe.support.collector import collecting_for

logger = logging.getLogger("aoe")


@dataclass(frozen=True, slots=True)
class Optimized:
    """The report of what `optimize` changed, and of how it checked the result."""

    nodes_before: int
    nodes_after: int
    opset_before: int
    opset_after: int
    changes: dict[str, int]
    """The number of changes made by each rule that fired."""
    checked_inputs: int
    custom_operators: Sequence[str]
    """The custom operators that numpy computed in the check."""


class _Difference(NamedTuple):
    culprit: Rule | None
    cause: str


def optimize(
    model: Path,
    output: Path,
    rules: Sequence[Rule],
    input_shapes: Mapping[str, Shape],
    newest_opset: int | None = None,
    check: str = "end",
    fixed_inputs: Mapping[str, Elements] | None = None,
    check_seconds: float = inf,
) -> Optimized:
    """Apply `rules` to a model, check its outputs at the level `check`, and write the result.

    If the outputs differ, nothing is written, and the error names the step that changed them.
    A quantized model goes without the built-in rules that change its outputs.
    """
    file = read_model(model)
    with collecting_for(len(file.proto.graph.node)):
        fixed = fix_inputs(file.proto, fixed_inputs, input_shapes) if fixed_inputs else {}
        original = prepare(file, input_shapes)
        known = onnx.defs.onnx_opset_version()
        if newest_opset is not None and not original.opset <= newest_opset <= known:
            raise InputError(
                f"--opset {newest_opset} is out of range: the model has {original.opset}, which is "
                f"never lowered, and the installed onnx knows up to {known}. "
                "Give a number between them."
            )
        rewritten = partial(
            _rewritten_in_least_opset, original, newest_opset or known, is_checked=check != "none"
        )
        source, net, changes = rewritten(rules)
        samples, custom = 0, []
        if check != "none":
            reference = Reference(model, file, input_shapes, fixed, check_seconds)
            samples, custom = len(reference.samples), reference.custom_operators
            while difference := _difference_at(check, reference, net, source, rules):
                reference.require_repeatable()
                culprit, cause = _blame(reference, original, source, rules) or difference
                if not (culprit and culprit.class_ != USER_CLASS and quantizes(file.proto.graph)):
                    raise AoeError(_explained(culprit, cause))
                # The last bit of a float can turn a rounding, and so all that follows.
                logger.warning(
                    "Rule '%s' is left out, since it changes this quantized model's outputs: %s.",
                    culprit.name,
                    cause,
                )
                rules = [rule for rule in rules if rule is not culprit]
                source, net, changes = rewritten(rules)
        write_model(net, source, output)
    nodes = len(file.proto.graph.node), len(net.nodes)
    return Optimized(*nodes, original.opset, source.opset, changes, samples, custom)


def _rewritten_in_least_opset(
    source: Source, newest_opset: int, rules: Sequence[Rule], *, is_checked: bool
) -> tuple[Source, Net, dict[str, int]]:
    net = source.net(newest_opset)
    if is_checked:
        require_room(net)  # The source will run too, with the nodes that rules remove.
    # Which opset is needed shows only once the rules have run.
    changes = _rewrite(net, rules)
    if net.newer_operators:
        source = _with_raised_opset(source, max(net.newer_operators.values()))
        changes = _rewrite(net := source.net(source.opset), rules)
    return source, net, changes


def _rewrite(net: Net, rules: Sequence[Rule]) -> dict[str, int]:
    changes = Counter[str]()
    for rule, count in apply_rules(rules, net):
        changes[rule.name] += count
    return dict(+changes)


def _with_raised_opset(source: Source, opset: int) -> Source:
    try:
        return source.in_opset(opset)
    except Exception as error:  # noqa: BLE001 (its errors share no base class)
        logger.warning(
            "The model stays in opset %d and gets no newer operators, since it cannot be converted "
            "to %d: %s",
            source.opset,
            opset,
            " ".join(str(error).split()),
        )
        return source


def _difference_at(
    check: str, reference: Reference, net: Net, source: Source, rules: Sequence[Rule]
) -> _Difference | None:
    if check == "end":
        return _final_difference(reference, net, source)
    return _first_difference(reference, source, rules, by_class=check == "class")


def _final_difference(reference: Reference, net: Net, source: Source) -> _Difference | None:
    cause = reference.difference(net, source)
    return _Difference(None, cause) if cause else None


def _explained(culprit: Rule | None, cause: str) -> str:
    if culprit is None:
        return cause
    fix = "Correct it, or switch" if culprit.class_ == USER_CLASS else "Switch"
    return (
        f"Rule '{culprit.name}' changed the outputs: {cause}. Nothing was written. "
        f"{fix} it off with the line {culprit.name}:off in --fusion_switch_file."
    )


def _first_difference(
    reference: Reference, source: Source, rules: Sequence[Rule], *, by_class: bool = False
) -> _Difference | None:
    """Run the rules again, and compare after each one, or each class, that changes the model."""
    net, is_changed, is_checked = source.net(source.opset), False, False
    last_of_class = {rule.class_: rule for rule in rules}
    for rule, count in apply_rules(rules, net):
        is_changed |= count > 0
        if is_changed and (not by_class or rule is last_of_class[rule.class_]):
            if difference := reference.difference(net, source):
                return _Difference(rule, difference)
            is_changed, is_checked = False, True
    return None if is_checked else _final_difference(reference, net, source)


def _blame(
    reference: Reference, original: Source, source: Source, rules: Sequence[Rule]
) -> _Difference | None:
    """Find out whether inlining, raising the opset or a rule changed the outputs, and say so."""
    if difference := reference.difference(original.net(original.opset), original):
        return _Difference(
            None,
            f"The outputs changed before any rule ran: {difference}. Nothing was written. "
            "Export the model again, without functions.",
        )
    if source is not original and (difference := reference.difference(source.net(0), source)):
        return _Difference(
            None,
            f"Raising the opset to {source.opset} changed the outputs: {difference}. "
            f"Nothing was written. Keep the model's own with --opset {original.opset}.",
        )
    return _first_difference(reference, source, rules)
