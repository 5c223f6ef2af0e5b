"""Compare the simulated Ascend 910B3 with one person's matmul trials on a real one.

It needs the measurements in ../shared, which are no part of the project. Each shape is simulated
with constants that were fitted to other shapes only. With `--write`, the constants of the four
910B presets, which have the same core, are also refitted to all the shapes.
"""

import argparse
import csv
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from accuracy_ranges import print_coverage, verdict
from harness import PROJECT, print_table

from aoe.calibration.evidence import Pair, Prediction, with_evidence
from aoe.calibration.regression import Parameter, regress
from aoe.kernels.errors import KernelError
from aoe.kernels.ir.formats import Array
from aoe.kernels.npu.cann import bridge
from aoe.kernels.npu.cann.knowledge import FIELDS, Knowledge, MatmulShape
from aoe.kernels.npu.chip import Chip, WorkKind, load_chip
from aoe.kernels.npu.constants import fitted_text
from aoe.kernels.npu.costs import Costs
from aoe.kernels.npu.evidence import kind_of_matmul
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.runner import cost_us
from aoe.tuners.operator import tune_operator

MEASUREMENTS = PROJECT.parent / "shared" / "measurements"
PRESETS = [f"Ascend910B{variant}" for variant in range(1, 5)]
DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
FOLDS = 5
NOISE = 0.05
"""How far apart steady timings of one tiling may be."""
WELL_MEASURED = 10
"""The steady timings that a shape needs, for its best one to mean something."""
RIVAL = 2
"""A tiling that simulates over this many times slower than the default says nothing of gains."""
FITTED = {
    "load": Parameter(110, 64, 170),
    "l0c_drain": Parameter(128, 64, 128),
    "load_cycles": Parameter(187, 40, 500),
    "mmad_cycles": Parameter(9, 2, 62),
    "step_issue_cycles": Parameter(100, 10, 500),
    "tile_issue_cycles": Parameter(100, 10, 1000),
    "ragged_row_cycles": Parameter(10, 1, 100),
    "merge_us": Parameter(0.5, 0.05, 2),
}
"""Each starts from a micro-benchmark or a guess, and never from an earlier fit."""


@dataclass(frozen=True)
class Timing:
    """A measured time. With no tiling, it is that of CANN's own choice."""

    shape: MatmulShape
    tiling: Knowledge | None
    us: float


def read_timings(folder: Path) -> tuple[list[Timing], list[Timing]]:
    """Return the untuned times in 16-bit types, and all the steady trials."""

    def rows(name: str) -> list[dict[str, str]]:
        with (folder / f"matmul_910b3_{name}.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def timing(row: dict[str, str]) -> Timing:
        flags = (row["trans_a"] == "1", row["trans_b"] == "1")
        shape = MatmulShape(*(int(row[axis]) for axis in "mnk"), DTYPES[row["dtype"]], *flags)
        tiling = Knowledge(*(int(row[name]) for name in FIELDS)) if "baseM" in row else None
        return Timing(shape, tiling, float(row["us"]))

    untuned = [timing(row) for row in rows("untuned") if row["dtype"] != "fp32"]
    return untuned, [timing(row) for row in rows("tilings") if row["steady"] == "1"]


def kind_of(shape: MatmulShape) -> WorkKind:
    return kind_of_matmul(bridge.workload_of(shape, load_chip("Ascend910B3")))


def is_aligned(shape: MatmulShape) -> bool:
    return kind_of(shape) == "aligned_matmul"


def with_values(chip: Chip, values: Mapping[str, float | Array]) -> Chip:
    """Return the chip with other constants, which may be columns."""
    sections = {"rates": chip.rates, "overheads": chip.overheads}
    return chip.model_copy(
        update={
            name: part.model_copy(update={k: v for k, v in values.items() if hasattr(part, k)})
            for name, part in sections.items()
        }
    )


def fit(chip: Chip, timings: Sequence[Timing], fold_of: Mapping[MatmulShape, int]) -> list[dict]:
    """Return the constants that are fitted without each fold in turn, and then with all."""
    chip = with_values(chip, {name: each.start for name, each in FITTED.items()})
    target, used, tilings = NpuTarget(chip), [], []
    for timing in timings:
        if timing.tiling is None:
            space = target.space(bridge.workload_of(timing.shape, chip, warm=True))
            schedule = space.default()
        else:
            try:
                space, schedule = bridge.timed_as(
                    target.costs, timing.shape, timing.tiling, warm=True
                )
            except KernelError:
                continue
        used.append(timing)
        tilings.append((space, space.legalize(schedule)))

    def predict(values: Mapping[str, Array]) -> Array:
        costs = {cycles: Costs(with_values(chip, values), cycles) for cycles in (1, 2)}
        return np.array([s.estimate_with(costs[s.costs.cube_cycles], t) for s, t in tilings])

    # A shape's untuned time weighs as much as all its trials.
    groups = [(timing.shape, timing.tiling is None) for timing in used]
    sizes, folds = Counter(groups), np.array([fold_of[timing.shape] for timing in used])
    weights = np.array([1 / sizes[group] for group in groups])
    masks = folds != np.arange(FOLDS + 1)[:, None]
    times = np.array([timing.us for timing in used])
    return regress(predict, FITTED, times, weights * masks, NOISE)


def default_us(target: NpuTarget, shape: MatmulShape, *, warm: bool) -> float:
    workload = bridge.workload_of(shape, target.chip, warm=warm)
    return cost_us(target.runner, workload, target.space(workload).default())


def print_defaults(untuned: Sequence[Timing], targets: Mapping[MatmulShape, NpuTarget]) -> bool:
    lines, is_met = [], True
    for aligned, bound in ((True, 0.15), (False, 0.25)):
        group = [timing for timing in untuned if is_aligned(timing.shape) == aligned]
        for warm in (True, False):
            ratios = np.array(
                [default_us(targets[t.shape], t.shape, warm=warm) / t.us for t in group]
            )
            median, tail = np.quantile(abs(ratios - 1), [0.5, 0.9])
            is_met &= bool(median <= bound)
            kind = ("aligned" if aligned else "unaligned", "L2" if warm else "DRAM")
            figures = (f"{np.median(ratios):.2f}", f"{median:.1%}", f"{tail:.0%}", f"{bound:.0%}")
            lines.append([*kind, len(group), *figures])
    print("Our default (simulated) against CANN's untuned time (measured), in 16-bit types\n")
    heads = ["rows", "tensors start in", "shapes", "ratio", "median error", "90th", "bound"]
    print_table(heads, lines)
    return is_met


def print_trials(
    untuned: Sequence[Timing], trials: Sequence[Timing], targets: Mapping[MatmulShape, NpuTarget]
) -> bool:
    by_shape, errors, untimed = defaultdict(list), defaultdict(list), 0
    for trial in trials:
        ours = bridge.time_us(targets[trial.shape], trial.shape, trial.tiling, warm=True)
        # What we cannot time counts against us: it is last in every order.
        by_shape[trial.shape].append((ours or np.inf, trial.us, trial.tiling.tilingEnable))
        errors[trial.tiling.tilingEnable].append(abs((ours or np.inf) / trial.us - 1))
        untimed += ours is None
    print(f"\nSteady trials, of which {untimed} could not be timed\n")
    print_table(
        ["tilingEnable", "trials", "median error"],
        ([kind, len(each), f"{np.median(each):.0%}"] for kind, each in sorted(errors.items())),
    )

    in_order = [
        (one[0] - other[0]) * (one[1] - other[1]) > 0
        for group in by_shape.values()
        for one, other in combinations((trial for trial in group if trial[2] <= 3), 2)
        if max(one[1], other[1]) > 1.1 * min(one[1], other[1])
    ]
    rich = {shape: group for shape, group in by_shape.items() if len(group) >= WELL_MEASURED}
    best = {shape: min(us for _, us, _ in group) for shape, group in rich.items()}
    hits = [
        min(us for _, us, _ in sorted(group, key=lambda trial: trial[0])[:5]) <= 1.05 * best[shape]
        for shape, group in rich.items()
    ]
    ratios, gains, real_gains = [], [], []
    for timing in (timing for timing in untuned if timing.shape in rich):
        target, fastest = targets[timing.shape], min(best[timing.shape], timing.us)
        tuned = tune_operator(bridge.workload_of(timing.shape, target.chip, warm=True), target)
        ratios.append(tuned.cost_us / fastest)
        gains.append(tuned.default_us / tuned.cost_us)
        real_gains.append(timing.us / fastest)
    print(
        f"\nPairs of templates 0, 2 and 3 that differ by over 10%: {np.mean(in_order):.1%} of "
        f"{len(in_order):,} are in the right order (bound 85%)."
        f"\nOf {len(rich)} shapes with {WELL_MEASURED} or more timings, {sum(hits)} have one "
        "within 5% of their best in our top five (bound 9 in 10)."
        f"\nOn the {len(ratios)} of those in 16-bit types, our tuned time over the chip's best is "
        f"{np.median(ratios):.2f} at the median (bound 0.90), and {min(ratios):.2f} at the least."
        f"\nThe median gain is {np.median(gains):.2f} simulated, and {np.median(real_gains):.2f} "
        "measured."
    )
    return bool(np.mean(in_order) >= 0.85 and np.mean(hits) >= 0.9 and np.median(ratios) >= 0.9)


def held_out_errors(
    untuned: Sequence[Timing], trials: Sequence[Timing], targets: Mapping[MatmulShape, NpuTarget]
) -> tuple[list[Prediction], list[Pair]]:
    """Return the untuned times, and each beside the trials of its shape that are its rivals."""
    defaults, pairs = {}, []
    for timing in untuned:
        ours = default_us(targets[timing.shape], timing.shape, warm=True)
        defaults[timing.shape] = Prediction(timing.shape, kind_of(timing.shape), ours, timing.us)
    for trial in (trial for trial in trials if trial.shape in defaults):
        default = defaults[trial.shape]
        ours = bridge.time_us(targets[trial.shape], trial.shape, trial.tiling, warm=True)
        if ours and ours <= RIVAL * default.simulated_us:
            pairs.append((default, default._replace(simulated_us=ours, measured_us=trial.us)))
    return list(defaults.values()), pairs


def write_evidence(predictions: Sequence[Prediction], pairs: Sequence[Pair]) -> None:
    path = PROJECT / "kernels/npu/presets/Ascend910B3.toml"
    fresh = fitted_text(with_evidence(load_chip(path.stem), predictions, pairs))
    path.write_text(
        path.read_text().partition("\n[evidence]")[0] + fresh[fresh.index("\n[evidence]") :]
    )


def write_presets(values: Mapping[str, float]) -> None:
    for preset in PRESETS:
        path = PROJECT / f"kernels/npu/presets/{preset}.toml"
        text = path.read_text()
        for name, value in values.items():
            text = re.sub(rf"(?m)^{name} = [\d.]+", f"{name} = {value:g}", text)
        path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="refit the 910B presets")
    parser.add_argument("--measurements", type=Path, default=MEASUREMENTS, help="their folder")
    arguments = parser.parse_args()
    if not (arguments.measurements / "matmul_910b3_tilings.csv").is_file():
        print(f"Skipped: it needs the 910B3's measurements in {arguments.measurements}.")
        return
    untuned, trials = read_timings(arguments.measurements)
    shapes = sorted({t.shape for t in (*untuned, *trials)}, key=lambda s: (s.m, s.n, s.k, s.dtype))
    fold_of = {shape: number % FOLDS for number, shape in enumerate(shapes)}
    chip = load_chip("Ascend910B3")
    *held_out, whole = fit(chip, [*untuned, *trials], fold_of)
    chips = [NpuTarget(with_values(chip, values)) for values in held_out]
    targets = {shape: chips[fold] for shape, fold in fold_of.items()}

    are_met = [print_defaults(untuned, targets), print_trials(untuned, trials, targets)]
    predictions, pairs = held_out_errors(untuned, trials, targets)
    # Eight constants fitted to over eighty shapes hardly depend on one, so the fits are not nested.
    print_coverage(
        [
            verdict(chip, each, (p for p in predictions if fold_of[p.model] != fold_of[each.model]))
            for each in predictions
        ]
    )
    print("\nFitted to all shapes:", ", ".join(f"{k} = {v:g}" for k, v in whole.items()))
    if arguments.write:
        write_presets(whole)
        write_evidence(predictions, pairs)
    sys.exit(0 if all(are_met) else "A bound was missed.")


if __name__ == "__main__":
    main()
