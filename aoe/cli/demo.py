"""`aoe demo`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from aoe.cli import common
from aoe.cli.demo_model import resnet50
from aoe.cli.tune import print_report, tune_with_progress
from aoe.cli.verify import describe_pass
from aoe.compiler.driver import compile_model
from aoe.errors import AoeError
from aoe.kernels.runner import timing_label
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.options import target_of
from aoe.support.figures import rounded
from aoe.support.files import printable
from aoe.verify.layers import verify_model


def add_arguments(parser: ArgumentParser) -> None:
    common.add_option_flags(parser, ["soc_version", "jobs"])


def run(arguments: Namespace) -> int:
    options = common.options_from(arguments)
    chip = target_of(options).name
    _announce(f"1. Tuning ResNet-50 (seeded weights, batch 1) for {chip}, in a temporary bank")
    model = resnet50()
    with TemporaryDirectory(prefix="aoe-demo-") as folder:
        print_report(tune_with_progress(model, options, Path(folder)))
        _announce("\n2. Compiling it with that bank")
        compiled = compile_model(model, options, SqliteBank.under(Path(folder)))
    common.print_text(
        f"{compiled.bank_hits} hit(s), {compiled.bank_misses} miss(es): "
        f"{rounded(compiled.latency_us)} us an inference ({timing_label(compiled)})."
    )
    _announce("\n3. Executing the tuned tile programs, beside ONNX Runtime")
    verification = verify_model(compiled, model)
    if verification.failure:
        raise AoeError(verification.failure)
    common.print_text(describe_pass(verification))
    common.print_text("\nFor a model of your own, start with `aoe inspect MODEL.onnx`.")
    return 0


def _announce(step: str) -> None:
    print(printable(step), flush=True)
