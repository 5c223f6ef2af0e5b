"""Compare the deeper search's TPE with a random sampler that has the same seeds and pool."""

from argparse import ArgumentParser
from itertools import product
from pathlib import Path
from statistics import geometric_mean

from harness import exported_model, print_table
from optuna.samplers import RandomSampler

from aoe.compiler.pipeline import fuse_graph
from aoe.compiler.variants import Variants
from aoe.frontend.importer import import_model
from aoe.options.targets import find_target
from aoe.tuners.deeper import tune_deeper
from aoe.tuners.operator import tune_operator

TRIALS = 60
EVERY = 3
"""Only every third of the model's distinct convolutions is tuned."""


def row(model: Path, chip: str, batch: int) -> list[object]:
    target, graph = find_target(chip), import_model(model, {"image": (batch, 3, 224, 224)})
    kernels = Variants(fuse_graph(graph, target)).plain.plan.distinct_kernels.values()
    over_random, over_usual = [], []
    for workload in [k.workload for k in kernels if k.workload.multiply_adds][::EVERY]:
        usual = tune_operator(workload, target)
        by_tpe, by_chance = (
            tune_deeper(workload, target, TRIALS, seeds=[usual.schedule], sampler=sampler).cost_us
            for sampler in (None, RandomSampler(seed=0))
        )
        over_random.append(by_chance / by_tpe)
        over_usual.append(usual.cost_us / by_tpe)
    wins, losses = sum(r > 1 for r in over_random), sum(r < 1 for r in over_random)
    ratios = (geometric_mean(over_random), geometric_mean(over_usual), max(over_usual))
    outcomes = f"{wins} / {len(over_random) - wins - losses} / {losses}"
    return [chip, batch, outcomes, *(f"{ratio:.3f}" for ratio in ratios)]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--chips", nargs="+", default=["Ascend310P3", "Ascend910B4"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 7])
    arguments = parser.parse_args()
    model, cases = exported_model("resnet50"), product(arguments.chips, arguments.batches)
    headers = ["chip", "batch", "wins / ties / losses", "random / TPE", "usual / TPE", "at most"]
    print("ResNet-50's convolutions: ratios of simulated times\n")
    print_table(headers, (row(model, *case) for case in cases))


if __name__ == "__main__":
    main()
