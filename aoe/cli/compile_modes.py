"""ATC's modes that compile nothing: 1 writes a model as JSON, 3 checks one, 6 describes one."""

from __future__ import annotations

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict

from aoe.artifact.compiled_file import read_builds
from aoe.cli import common
from aoe.compiler.dumps import WITHOUT_WEIGHTS, as_onnx
from aoe.compiler.pipeline import require_runnable
from aoe.errors import blaming_option, option_error
from aoe.frontend.importer import ModelSource
from aoe.frontend.importer.nodes import origins_of, stored_tensors
from aoe.frontend.sources import read_source
from aoe.job.job import Job
from aoe.kernels.runner import timing_label
from aoe.options import TuningOption, changed, target_of
from aoe.precision.sizes import with_sample_sizes
from aoe.runtime.model import CompiledModel, summary_of
from aoe.runtime.samples import read_samples
from aoe.support import environment
from aoe.support.figures import rounded, span
from aoe.support.files import write_file

_KEPT_OF_A_WEIGHT = ("name", "dims", "data_type")


def run(mode: int, arguments: Namespace, options: TuningOption) -> int:
    needed = "model" if mode == 3 else "om"
    if not getattr(arguments, needed):
        raise option_error(needed, f"Mode {mode} needs --{needed}. Add it.", "E10007")
    used = {1: {"framework", "weight", "op_name_map", "out_nodes"}, 6: set()}.get(mode)
    if used is not None and (unused := sorted(changed(options).keys() - used - {"log"})):
        common.print_error(f"warning: Mode {mode} does not use {', '.join(unused)}.")
    {1: _write_json, 3: _check, 6: _describe}[mode](arguments, options)
    return 0


def write_check_report(model: ModelSource, options: TuningOption, path: Path) -> dict[str, Any]:
    """Write which operators are supported, and then raise if the model cannot be compiled."""
    file = read_source(model, options)
    options = with_sample_sizes(options, file, read_samples(options, file))
    plans = [each.plain.plan for each in Job(file, options, target_of(options)).gears.values()]
    on_host = {node.origin.name: node for plan in plans for node in plan.host_nodes}
    operators = [
        {"name": node.name, "type": node.type, "result": "success"}
        | (
            {
                "result": "success" if host.runnable else "failed",
                "runs_on": "host",
                "cause": host.reason,
            }
            if (host := on_host.get(node.name))
            else {}
        )
        for node in origins_of(file.proto.graph.node)
    ]
    failed = sum(each["result"] == "failed" for each in operators)
    report = {
        "name": file.name,
        "result": "failed" if failed else "success",
        "total": len(operators),
        "pass": len(operators) - failed,
        "fail": failed,
        "op": operators,
    }
    _save(path, report)
    for plan in plans:
        require_runnable(plan)
    return report


def _check(arguments: Namespace, options: TuningOption) -> None:
    path = Path(arguments.check_report or environment.results_folder() / "check_result.json")
    report = write_check_report(arguments.model, options, path)
    if arguments.json:
        common.print_json(report)
    else:
        common.print_text(f"All {report['total']} node(s) are supported. Wrote {path}.")


def _write_json(arguments: Namespace, options: TuningOption) -> None:
    if options.framework is None:
        model = _compiled(arguments.om)
        graphs = [
            as_onnx(b.plan, b.interface.gear or "model", WITHOUT_WEIGHTS).graph
            for b in model.builds
        ]
        document = _facts(model, arguments.om) | {"graph": [*map(_as_json, graphs)]}
    else:
        proto = read_source(arguments.om, options).proto
        for tensor in stored_tensors(proto.graph):
            for field, _ in tensor.ListFields():
                if field.name not in _KEPT_OF_A_WEIGHT:
                    tensor.ClearField(field.name)
        document = _as_json(proto)
    if isinstance(arguments.json, str):
        _save(Path(arguments.json), document)
        common.print_text(f"Wrote {arguments.json}.")
    else:
        common.print_json(document)


def _describe(arguments: Namespace, options: TuningOption) -> None:
    facts = _facts(_compiled(arguments.om), arguments.om)
    if arguments.json:
        common.print_json(facts)
        return
    tensors = {
        kind: ", ".join(f"{n} {t['dtype']} {list(t['shape'])}" for n, t in facts[kind].items())
        for kind in ("inputs", "outputs")
    }
    lines = tensors | {
        "soc_version": facts["target"],
        "host": facts["host"] or "any",
        "precision": facts["precision_mode"],
        "gears": "; ".join(gear["gear"] for gear in facts["gears"]) or "none",
        "latency": f"{rounded(facts['latency_us'])} us ({timing_label(facts)})",
        **({"real chip": _real_chip(facts)} if facts["timing"] == "simulated" else {}),
        "weights": f"{facts['memory_bytes']['weights']:,} bytes",
        "memory": f"{facts['memory_bytes']['peak']:,} bytes at the peak",
        "tune bank": f"{facts['bank']['hits']} hit(s), {facts['bank']['misses']} miss(es)",
    }
    common.print_text("\n".join(f"{name:13}{value}" for name, value in lines.items()))


def _real_chip(facts: dict[str, Any]) -> str:
    if us_range := facts["latency_us_range"]:
        return f"{span(us_range)} us, four times in five"
    return f"no range: {facts['no_range_reason']}"


def _compiled(path: str) -> CompiledModel:
    """Read a compiled model that may be for any host, since it will not be run."""
    with blaming_option("om", "E10041"):
        return CompiledModel(*read_builds(path))


def _facts(model: CompiledModel, path: str) -> dict[str, Any]:
    recipe = model.build.recipe
    return summary_of(model, path) | {
        "inputs": {name: info._asdict() for name, info in model.inputs.items()},
        "outputs": {name: info._asdict() for name, info in model.outputs.items()},
        "host": recipe.host,
        "precision_mode": recipe.precision.mode,
    }


def _as_json(message: Any) -> dict[str, Any]:
    document: dict[str, Any] = MessageToDict(message, preserving_proto_field_name=True)
    return document


def _save(path: Path, document: object) -> None:
    write_file(path, json.dumps(document, indent=2).encode())
