"""`aoe verify`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence

from aoe.artifact.accuracy import Accuracy
from aoe.cli import common
from aoe.cli.run import add_input_flag
from aoe.compiler.loading import load
from aoe.errors import AoeError
from aoe.kernels.ir.elementwise import LARGEST_HALF
from aoe.options.operator_names import listed
from aoe.runtime.accuracy import TOLERANCE
from aoe.runtime.tensor_files import read_inputs
from aoe.verify.layers import verify_model
from aoe.verify.verification import Verification


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("compiled", metavar="FILE.aoem", help="The compiled model to check.")
    common.add_model_flag(parser)
    common.add_option_flags(parser, ["weight", "op_name_map"])
    add_input_flag(parser)
    common.add_json_flag(parser)


def run(arguments: Namespace) -> int:
    compiled = load(arguments.compiled)
    inputs = read_inputs(arguments.input, compiled) if arguments.input else None
    reading = common.options_from(arguments)
    with common.status_line("Checking the schedules") as on_progress:
        verification = verify_model(
            compiled, arguments.model, inputs, arguments.aipp, reading, on_progress
        )
    if arguments.json:
        common.print_json(verification.to_json())
    elif verification.passed:
        common.print_text(describe_pass(verification))
    elif verification.samples:
        common.print_text("\n".join([_end_to_end(verification.accuracy), *_limits(verification)]))
    if verification.failure:
        raise AoeError(verification.failure + _advice(verification.keep_dtype))
    return 0


def _advice(names: Sequence[str] | None) -> str:
    if not names:
        return ""
    lines = "\n".join(names)
    return f" It passes when compiled with --keep_dtype FILE, where FILE has these lines:\n{lines}"


def describe_pass(verification: Verification) -> str:
    """Say how closely a verification that passed agreed, what it compared, and what it did not."""
    lines = [_end_to_end(verification.accuracy), _agreement(verification), *_limits(verification)]
    return "\n".join(lines)


def _end_to_end(accuracy: Accuracy) -> str:
    if accuracy.max_error is None:
        return "End to end: the error is unknown, as the outputs hold no numbers to compare."
    verdict = "within" if accuracy.passed else "over"
    return (
        f"End to end: the largest error is {accuracy.max_error:.3%} of the largest output "
        f"({verdict} {TOLERANCE:.0%}), and the cosine is {accuracy.cosine:.6f}."
    )


def _agreement(verification: Verification) -> str:
    cosine = verification.lowest_cosine
    steps = [n for layer in verification.layers if (n := layer.agreement.steps) is not None]
    custom = ", ".join(verification.custom_operators)
    reference = f"ONNX Runtime (numpy for {custom})" if custom else "ONNX Runtime"
    text = (
        f"Verified by layer: the outputs and {verification.compared_kernels} of "
        f"{verification.kernels} kernels were compared with {reference} on "
        f"{verification.samples} input(s), and agree"
    )
    text += "." if cosine is None else f" (lowest cosine {cosine:.6f})."
    if steps:
        text += (
            f" Quantized tensors differ by at most {max(steps)} step(s), when each layer starts "
            "from ONNX Runtime's bytes."
        )
    return text


def _limits(verification: Verification) -> Iterator[str]:
    """Yield a sentence for each thing that limits what the comparison shows."""
    if verification.passed and (verification.accuracy.max_error or 0) > TOLERANCE:
        yield "To bring the error within a tolerance, compile with --sample_input."
    if verification.made_up_inputs:
        yield "The inputs were made up, and real ones may fare worse. Give one with --input."
    if peak := verification.float16_peak:
        yield (
            f"The largest value to be stored in float16 was {peak.value:.5g}, in node "
            f"'{peak.node}': {peak.value / LARGEST_HALF:.2%} of the limit of {LARGEST_HALF:.0f}."
        )
    if verification.has_branches:
        yield "Only the branches that the inputs took were checked, and only at their results."
    if nodes := list(verification.host_nodes):
        yield (
            f"Not checked independently: {len(nodes)} node(s) that run on the host "
            f"({listed(nodes)})."
        )
    if nodes := list(verification.random_nodes):
        yield f"Both sides were given the same random draws, in {listed(nodes)}."
