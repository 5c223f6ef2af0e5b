"""`aoe inspect`."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from collections import defaultdict

from aoe.cli import common
from aoe.frontend.host.reasons import without_names
from aoe.frontend.importer.inputs import describe_shape
from aoe.frontend.inspection import HostOperator, Inspection, inspect_model
from aoe.options import syntax
from aoe.options.operator_names import listed

_MOST_LISTED = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=common.MODEL_HELP)
    options = ["input_shape", "fixed_input", "framework", "weight", "op_name_map"]
    common.add_option_flags(parser, options)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    inspection = inspect_model(arguments.model, common.options_from(arguments))
    if arguments.json:
        common.print_json(inspection.to_json())
    else:
        _print_model(inspection)
        _print_host_operators(inspection)
        _print_unfolded(inspection)
        _print_deciding_inputs(inspection)
        _print_command(inspection)
    return 0


def _print_model(inspection: Inspection) -> None:
    from rich.filesize import decimal

    opset = "" if inspection.opset is None else f"opset {inspection.opset}, "
    common.print_text(
        f"{inspection.model}: {opset}{inspection.nodes:,} node(s), "
        f"{decimal(inspection.weight_bytes)} of weights"
    )
    for path in inspection.absent_files:
        common.print_text(f"Absent: {path}. Compiling needs these weights; tuning does not.")
    common.print_text()
    rows = [
        (each.name, each.dtype, describe_shape(each.shape), "yes" if each.unfixed else "no")
        for each in inspection.inputs
    ]
    common.print_table(["input", "type", "shape", "unfixed"], rows, left=4)
    common.print_text(f"\nOutputs: {', '.join(inspection.outputs)}")


def _print_host_operators(inspection: Inspection) -> None:
    if inspection.host_operators is None:
        common.print_text(
            "Host operators: unknown, as the model does not import with the example sizes below. "
            f"{inspection.problem}"
        )
        return
    common.print_text(f"Host operators: {len(inspection.host_operators) or 'none'}")
    if len(inspection.host_operators) > _MOST_LISTED:
        _print_by_reason(inspection.host_operators)
    elif inspection.host_operators:
        rows = [
            (op.name, op.type, op.domain, "yes" if op.runnable else "no", op.reason)
            for op in inspection.host_operators
        ]
        common.print_table(["node", "type", "domain", "runs", "reason"], rows, left=5)


def _print_by_reason(operators: list[HostOperator]) -> None:
    groups = defaultdict(list)
    for op in operators:
        groups[op.runnable, without_names(op.reason)].append(op)
    rows = (
        (ops[0].name, f"{len(ops):,}", types, "yes" if ops[0].runnable else "no", ops[0].reason)
        for ops in groups.values()
        for types in [listed(list(dict.fromkeys(op.type for op in ops)))]
    )
    common.print_table(["first node", "nodes", "types", "runs", "reason"], rows, left=5)
    common.print_text("--json lists every node.")


def _print_unfolded(inspection: Inspection) -> None:
    if nodes := inspection.unfolded:
        names = listed([f"{node.name} ({node.type}, {node.elements:,} elements)" for node in nodes])
        common.print_text(f"Too large to fold, and so computed in every run: {names}")


def _print_deciding_inputs(inspection: Inspection) -> None:
    for message in inspection.invalid_branches:
        common.print_text(f"\nSome runs would be refused: {message}")
    if not (deciding := inspection.deciding_inputs):
        return
    common.print_text()
    for each in deciding:
        values = " or ".join(str(value).lower() for value in each.values)
        told = f" The model tests it for {values}." if values else ""
        common.print_text(f"Input '{each.name}' decides {each.decides}.{told}")
    text = syntax.fixed_values_text({each.name: each.values[:1] or ["..."] for each in deciding})
    common.print_text(
        "If every run has the same value, this gives a smaller and faster model: "
        f"--fixed_input={shlex.quote(text)}"
    )


def _print_command(inspection: Inspection) -> None:
    note = " (the unfixed sizes are examples; put in yours)" if inspection.guessed_shapes else ""
    common.print_text(f"\nTo tune it{note}:\n  {inspection.tune_command}")
