"""`aoe compile`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from aoe.cli import common
from aoe.compiled import CompiledModel, summary_of
from aoe.pipeline import compile_model


def add_arguments(parser: ArgumentParser) -> None:
    common.add_model_flag(parser)
    parser.add_argument(
        "--output",
        "-o",
        required=True,
        metavar="FILE",
        help=f"the file to write; {common.COMPILED_SUFFIX} is added",
    )
    common.add_option_flags(parser)
    parser.add_argument("--explain", action="store_true", help="give the reason for each miss")
    parser.add_argument(
        "--service", metavar="URL", help="use that service's tune bank; AOE_TOKEN is its token"
    )
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    output = common.compiled_path(arguments.output)
    options = common.options_from(arguments)
    if arguments.service is None:
        model = compile_model(arguments.model, options)
    else:
        from aoe.client import Client

        with Client(arguments.service) as client:
            model = client.compile(arguments.model, options)
    model.save(output)
    summary = summary_of(model, output)
    if arguments.explain:
        summary["bank"]["reasons"] = _misses(model)
    if arguments.json:
        common.print_json(summary)
    else:
        _print_summary(summary)
    return 0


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
