"""`aoe compile`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aoe.cli import common
from aoe.compiled import CompiledModel, memory_of, time_of
from aoe.errors import InputError
from aoe.kernels.plan import Join
from aoe.pipeline import compile_model

_SUFFIX = ".aoem"


def add_arguments(parser: ArgumentParser) -> None:
    common.add_model_flag(parser)
    parser.add_argument(
        "--output",
        "-o",
        required=True,
        metavar="FILE",
        help=f"the file to write; {_SUFFIX} is added",
    )
    common.add_option_flags(parser)
    parser.add_argument("--explain", action="store_true", help="give the reason for each miss")
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    output = _output_path(arguments.output)
    model = compile_model(arguments.model, common.options_from(arguments))
    model.save(output)
    summary = _summary(model, output)
    if arguments.explain:
        summary["bank"]["reasons"] = _misses(model)
    if arguments.json:
        common.print_json(summary)
    else:
        _print_summary(summary)
    return 0


def _output_path(given: str) -> str:
    if not Path(given).name or given.endswith("/"):
        raise InputError(f"--output '{given}' names no file. Add one, such as model{_SUFFIX}.")
    return given if given.lower().endswith(_SUFFIX) else given + _SUFFIX


def _summary(model: CompiledModel, output: str) -> dict[str, Any]:
    time, memory = time_of(model.build), memory_of(model.build)
    host_operators = [
        {"name": step.name, "type": step.type, "us": step.us, "share": step.us / time.total_us}
        for step in time.steps
        if step.workload_key is None
    ]
    return {
        "output": output,
        "target": model.build.target.name,
        "timing": model.timing,
        "latency_us": time.total_us,
        "bank": {"hits": model.bank_hits, "misses": model.bank_misses},
        "host_operators": host_operators,
        "groups": sum(isinstance(step, Join) for step in model.build.plan.steps),
        "memory_bytes": {**asdict(memory), "peak": memory.peak},
    }


def _misses(model: CompiledModel) -> list[dict[str, str]]:
    return [
        {"name": kernel.name, "type": kernel.type, "reason": miss}
        for kernel in model.build.plan.kernels
        if (miss := model.build.choices[kernel.workload.key].miss)
    ]


def _print_summary(summary: dict[str, Any]) -> None:
    timing, bank = summary["timing"], summary["bank"]
    common.print_text(
        f"Wrote {summary['output']} for {summary['target']}: "
        f"{summary['latency_us']:,.1f} us an inference ({timing})."
    )
    memory = {
        name: f"{nbytes / 2**20:,.1f} MiB" for name, nbytes in summary["memory_bytes"].items()
    }
    common.print_text(
        f"Memory: {memory['peak']} at the peak, of which weights are {memory['weights']}."
    )
    line = f"Tune bank: {bank['hits']} hit(s), {bank['misses']} miss(es)."
    if summary["groups"]:
        line += f" {summary['groups']} group(s) of kernels run in pieces."
    if bank["misses"]:
        line += " Misses run the default schedule; `aoe tune` finds better ones."
        line += "" if "reasons" in bank else " --explain gives each reason."
    common.print_text(line)
    if reasons := bank.get("reasons"):
        common.print_table(["missed", "type", "reason"], (r.values() for r in reasons), left=3)
    if host := summary["host_operators"]:
        rows = ((op["name"], op["type"], f"{op['us']:,.1f}", f"{op['share']:.1%}") for op in host)
        common.print_table(["on the host", "type", f"us ({timing})", "share"], rows, left=2)
