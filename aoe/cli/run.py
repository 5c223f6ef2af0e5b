"""`aoe run`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from aoe.cli import common
from aoe.errors import InputError
from aoe.kernels.runner import timing_label
from aoe.runtime import tensor_files
from aoe.runtime.inputs import gear_and_inputs
from aoe.runtime.model import CompiledModel, load
from aoe.support.figures import rounded
from aoe.support.files import make_folder


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("compiled", metavar="FILE.aoem", help="The compiled model.")
    add_input_flag(parser)
    parser.add_argument(
        "--output",
        "-o",
        required=True,
        type=Path,
        metavar="PATH",
        help="Where to write the outputs: a .npz file, a folder, or for a single output a "
        ".npy or raw .bin file.",
    )
    common.add_json_flag(parser)


def add_input_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        "-i",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="The inputs: a .npz file keyed by input name, or a folder. Or repeat the "
        "flag, with a .npy or raw .bin file for each input.",
    )
    parser.add_argument(
        "--aipp",
        metavar="FILE",
        help="A file with this run's aipp_op blocks, for a model with dynamic AIPP (image "
        "preprocessing). Default: none.",
    )


def run(arguments: Namespace) -> int:
    model = load(arguments.compiled)
    inferences = _inferences(model, arguments.input, arguments.output)
    used = []
    for sources, destination in inferences:
        inputs = tensor_files.read_inputs(sources, model)
        try:
            used.append(model.gears[gear_and_inputs(model.builds, inputs, arguments.aipp)[0]])
            outputs = model.run(inputs, arguments.aipp)
        except InputError as error:
            raise InputError(f"{sources[0]}: {error}" if len(sources) == 1 else error) from None
        tensor_files.write_outputs(destination, outputs)

    for gear in dict.fromkeys(used):
        if gear.profile_folder:
            common.print_error(f"The profile is in {gear.profile_folder}.")
    latencies = {gear.gear: gear.latency_us for gear in dict.fromkeys(used)}
    if arguments.json:
        common.print_json(
            {
                "outputs": [str(destination) for _, destination in inferences],
                "timing": model.timing,
                "calibrated": model.calibrated,
                "latency_us": max(latencies.values()),
            }
            | ({"gears": [gear.gear for gear in used]} if model.gear else {})
        )
    else:
        when = " when it was compiled" if model.build.target.runner.is_noisy else ""
        times = " or ".join(
            f"{rounded(us)} us in gear {g}" if g else f"{rounded(us)} us"
            for g, us in latencies.items()
        )
        common.print_text(
            f"Wrote {arguments.output}: {len(inferences)} inference(s) of "
            f"{times} on {model.build.target.name} ({timing_label(model)}{when})."
        )
    return 0


def _inferences(
    model: CompiledModel, sources: list[Path], output: Path
) -> list[tuple[list[Path], Path]]:
    """Return what each inference reads, and where it writes."""
    tensor_files.check_destination(output, model.outputs)
    if any(source.resolve() == output.resolve() for source in sources):
        raise InputError(f"{output} is both the input and the output. Name another output.")
    samples = tensor_files.samples_in(sources[0], model.inputs) if len(sources) == 1 else []
    if not samples:
        return [(sources, output)]
    if output.suffix and not output.is_dir():
        if len(samples) == 1:
            return [(samples, output)]
        raise InputError(f"{sources[0]} holds {len(samples)} samples. Name a folder as the output.")
    make_folder(output)
    return [([sample], output / f"{sample.stem}.npz") for sample in samples]
