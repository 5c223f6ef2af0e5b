"""`aoe run`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

from aoe.cli import common
from aoe.compiler.loading import load
from aoe.errors import InputError
from aoe.kernels.runner import timing_label
from aoe.runtime import tensor_files
from aoe.runtime.model import CompiledModel
from aoe.support.figures import rounded
from aoe.support.files import make_folder


class _Run(NamedTuple):
    gear: str | None
    shapes: dict[str, list[int]]
    """The shapes that the latency is for, of the inputs that have open sizes."""
    latency_us: float
    profile_folder: Path | None

    @property
    def time(self) -> str:
        shapes = f" at {common.shapes_text(self.shapes)}" if self.shapes else ""
        return f"{rounded(self.latency_us)} us" + (f" in gear {self.gear}" if self.gear else shapes)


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
    runs = []
    for sources, destination in inferences:
        inputs = tensor_files.read_inputs(sources, model)
        try:
            gear, _ = model.gear_for(inputs, arguments.aipp)
            outputs = model.run(inputs, arguments.aipp)
        except InputError as error:
            raise InputError(f"{sources[0]}: {error}" if len(sources) == 1 else error) from None
        tensor_files.write_outputs(destination, outputs)
        shapes = {name: list(gear.inputs[name].shape) for name in model.input_ranges}
        runs.append(_Run(gear.gear, shapes, gear.latency_us, gear.profile_folder))

    for folder in dict.fromkeys(each.profile_folder for each in runs if each.profile_folder):
        common.print_error(f"The profile is in {folder}.")
    slowest = max(runs, key=lambda each: each.latency_us)
    if arguments.json:
        common.print_json(
            {
                "outputs": [str(destination) for _, destination in inferences],
                "timing": model.timing,
                "calibrated": model.calibrated,
                "latency_us": slowest.latency_us,
            }
            | ({"gears": [each.gear for each in runs]} if model.gear else {})
            | ({"timed_shapes": slowest.shapes} if model.input_ranges else {})
        )
    else:
        when = " when it was compiled" if model.build.target.runner.is_noisy else ""
        times = " or ".join(dict.fromkeys(each.time for each in runs))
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
