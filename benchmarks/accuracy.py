"""Compare the simulator with published throughputs, holding out one family of models at a time.

With `--write`, also refit the presets to all the models, and redraw docs/accuracy.svg.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from accuracy_plot import scatter_svg
from accuracy_ranges import nested_verdicts, print_coverage
from harness import DATA, PROJECT, model_folder, print_table

from aoe.calibration.data_points import DataPoint, load_data_points, reason_to_skip
from aoe.calibration.errors import equal_weights, quantile, relative_errors
from aoe.calibration.evidence import (
    Prediction,
    held_out_predictions,
    neighbouring_batches,
    with_evidence,
)
from aoe.calibration.fit import calibrate, measured_us, weights_of
from aoe.calibration.measurements import Measurement, read_measurements
from aoe.calibration.regression import Parameter, Predict, regress
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.plan import CONVERSION
from aoe.kernels.npu.chip import Chip, load_chip
from aoe.kernels.npu.constants import CONSTANTS, fitted_text, unfitted
from aoe.kernels.npu.target import NpuTarget

CHIPS = ["Ascend310P3", "Ascend310", "Ascend310B1"]
FAMILIES = ["resnet", "mobilenet", "vit", "bert", "vgg"]
"""A model with none of these in its name is a family of its own."""


@dataclass(frozen=True)
class Result:
    """A published row, and the times predicted for it."""

    chip: str
    row: Measurement
    predicted_us: Mapping[str, float]
    """Each method's time, from a fit that never saw the row's family."""


def family(point: DataPoint) -> str:
    model = point.measurement.model
    return next((name for name in FAMILIES if name in model), model)


def held_out(
    points: Sequence[DataPoint], chip: Chip, ours: Sequence[Prediction]
) -> Iterator[Result]:
    """Set the baselines beside our times, each from a fit to all the other families."""
    families = np.array(list(map(family, points)))
    folds = np.array([families != name for name in np.unique(families)])
    predicted = {"ours": np.array([each.simulated_us for each in ours])}
    for name, by_layer in (("roofline", False), ("roofline by layer", True)):
        predict, parameters = roofline(points, chip, by_layer=by_layer)
        fits = regress(predict, parameters, measured_us(points), weights_of(points) * folds)
        times = predict({key: np.array([fit[key] for fit in fits]) for key in parameters})
        predicted[name] = times[~folds.T]
    for i, point in enumerate(points):
        yield Result(chip.name, point.measurement, {k: us[i] for k, us in predicted.items()})


def roofline(
    points: Sequence[DataPoint], chip: Chip, *, by_layer: bool
) -> tuple[Predict, dict[str, Parameter]]:
    """Return the baseline, a roofline model, and the parameters to fit in it.

    Its time is the larger of compute and traffic, each at a fraction of its peak, plus an overhead.
    Its layers are our fused kernels, less the conversions, with all their operands in DRAM.
    """

    def times_at_peak(point: DataPoint) -> Array:
        layers = [k.workload for k in point.plan.kernels if k.type != CONVERSION]
        work = [2 * w.multiply_adds / chip.peak_tflops / 1e6 for w in layers]
        moved = [
            sum(map(w.bytes_needed, range(len(w.inputs)))) + w.output.layout.nbytes for w in layers
        ]
        times = np.array([work, np.array(moved) / chip.rates.dram_gb_per_s / 1e3])[..., None]
        return times if by_layer else times.sum(axis=1, keepdims=True)

    def predict(fit: Mapping[str, Array]) -> Array:
        layers = (np.maximum(work / fit["peak"], moved / fit["dram"]) for work, moved in peaks)
        return np.array([fit["start"] + (us + fit.get("launch", 0)).sum(axis=0) for us in layers])

    peaks = list(map(times_at_peak, points))
    # Wide ranges leave it free to credit DRAM with what L2 does.
    parameters = {
        "peak": Parameter(0.6, 0.02, 2),
        "dram": Parameter(1, 0.05, 20),
        "start": Parameter(150, 3, 3000),
    }
    return predict, parameters | ({"launch": Parameter(2, 0.1, 50)} if by_layer else {})


def ranks(values: Array) -> Array:
    """Return the rank of each value. Equal values share their mean rank."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def scores(results: Sequence[Result], method: str) -> list[str]:
    """Format a method's median error, 90th percentile and weighted rank correlation."""
    measured = np.array([result.row.us for result in results])
    predicted = np.array([result.predicted_us[method] for result in results])
    weights = equal_weights([(result.chip, result.row.model) for result in results])
    errors, batches = relative_errors(predicted, measured), [r.row.batch for r in results]
    covariance = np.cov(ranks(batches / measured), ranks(batches / predicted), aweights=weights)
    return [
        *(f"{quantile(errors, weights, part):.0%}" for part in (0.5, 0.9)),
        f"{covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]):.3f}",
    ]


def grouped(results: Sequence[Result], key: Callable[[Result], object]) -> list[list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return list(groups.values())


def print_scores(results: Sequence[Result]) -> None:
    methods = list(results[0].predicted_us)
    parts = {group[0].chip: group for group in grouped(results, lambda r: r.chip)}
    print_table(
        ["chip", "models", "rows", *methods],
        (
            [name, len({r.row.model for r in group}), len(group)]
            + [" / ".join(scores(group, method)) for method in methods]
            for name, group in (parts | {"all": results}).items()
        ),
    )


def print_models(results: Sequence[Result], chips: Sequence[str]) -> None:
    """Print each model's range of simulated over published throughput, and its scaling error."""

    def ratios(group: Sequence[Result]) -> Array:
        return np.array([result.row.us / result.predicted_us["ours"] for result in group])

    def cell(group: Sequence[Result]) -> str:
        if len(group) < 2:
            return f"{ratios(group)[0]:.2f}" if group else ""
        # A speed-up is over the smallest batch of the same shape.
        series = grouped(sorted(group, key=lambda r: r.row.batch), lambda r: r.row.sample_shape)
        scaling = np.concatenate([abs(ratios(s)[1:] / ratios(s)[0] - 1) for s in series])
        return f"{ratios(group).min():.2f} to {ratios(group).max():.2f}; {np.median(scaling):.0%}"

    print_table(
        ["model", *chips],
        (
            [group[0].row.model, *(cell([r for r in group if r.chip == chip]) for chip in chips)]
            for group in grouped(results, lambda r: r.row.model)
        ),
    )


def write_preset(fitted: Chip) -> None:
    """Rewrite only the fitted lines of a preset, so that the file keeps its comments."""
    path, fresh = PROJECT / f"kernels/npu/presets/{fitted.name}.toml", fitted_text(fitted)
    text = path.read_text().partition("\n[calibration]")[0]
    for line in fresh.splitlines():
        if (name := line.partition(" ")[0]) in CONSTANTS:
            text = re.sub(rf"(?m)^{name} = .*", line, text)
    path.write_text(text + fresh[fresh.index("\n[calibration]") :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument(
        "--write", action="store_true", help="refit the presets, and redraw the plot"
    )
    scope.add_argument("--chips", nargs="+", choices=CHIPS, default=CHIPS, help="default: all")
    arguments = parser.parse_args()
    seeded_folder, weightless_folder = model_folder("seeded"), model_folder("weightless")
    rows = read_measurements(str(DATA / "published_models.csv"))
    rows = [row for row in rows if any(map(row.is_of, arguments.chips))]
    seeded_only, everything, verdicts = [], [], []
    for chip in map(unfitted, map(load_chip, arguments.chips)):
        seeded, weightless = (
            load_data_points(
                (row for row in rows if not reason_to_skip(row, chip.name, folder)),
                folder,
                NpuTarget(chip),
            )
            for folder in (seeded_folder, weightless_folder)
        )
        points = seeded + weightless
        families = list(map(family, points))
        ours = held_out_predictions(seeded, chip, families[: len(seeded)])
        seeded_only += held_out(seeded, chip, ours)
        ours = held_out_predictions(points, chip, families)
        everything += held_out(points, chip, ours)
        verdicts += nested_verdicts(points, chip, families, ours)
        if arguments.write:
            fitted = calibrate(points, chip)[0]
            write_preset(with_evidence(fitted, ours, neighbouring_batches(points, ours)))
    used = {result.row for result in seeded_only}
    dropped = [r for r in rows if r not in used and (seeded_folder / f"{r.model}.onnx").exists()]

    print("Error in simulated throughput: median / 90th percentile / rank correlation\n")
    print_scores(everything)
    print("\nThe seeded models alone\n")
    print_scores(seeded_only)
    left_out = ", ".join(f"{r.model} {r.precision} batch {r.batch}" for r in dropped)
    print("\nDropped:", left_out or "none")
    print("\nSimulated over published throughput; and the median error in scaling with batch\n")
    print_models(everything, arguments.chips)
    is_covered = print_coverage(verdicts)
    if arguments.write:
        dots = [
            (r.chip, 1e6 * r.row.batch / r.row.us, 1e6 * r.row.batch / r.predicted_us["ours"])
            for r in everything
        ]
        (PROJECT / "docs" / "accuracy.svg").write_text(scatter_svg(dots))
    # One chip has too few models for the bounds.
    if arguments.chips == CHIPS and not is_covered:
        sys.exit("A bound was missed.")


if __name__ == "__main__":
    main()
