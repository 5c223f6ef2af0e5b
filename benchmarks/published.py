"""The untuned simulated Ascend 310P3, against published throughputs of the real one."""

import csv
import tempfile
from pathlib import Path

from harness import SHARED, filled_model, input_shape, print_table

from aoe.job.tuning import Setting, tune_model
from aoe.options import TuningOption

MODELS = ["resnet18", "resnet101", "vgg16", "mobilenet_v1", "densenet121", "vit_base_patch16_224"]
BATCHES = [1, 8, 64]


def published() -> dict[tuple[str, int], float]:
    """Images a second, in float16, by model and batch."""
    with open(SHARED / "measurements" / "published_models.csv", newline="") as file:
        return {
            (row["model"], int(row["batch"])): float(row["value"])
            for row in csv.DictReader(file)
            if (row["chip"], row["precision"], row["unit"]) == ("Ascend310P3", "fp16", "fps")
        }


def untuned_rate(model: Path, batch: int) -> float:
    options = TuningOption(input_shape=input_shape(model.stem, batch), time_budget=1e-3)
    setting = Setting(model.parent / "bank", model.parent / "work")
    return batch * 1e6 / tune_model(model, options, setting).default_us


def main() -> None:
    real = published()

    def row(model: Path) -> list[str]:
        pairs = ((untuned_rate(model, n), real.get((model.stem, n))) for n in BATCHES)
        return [
            model.stem,
            *(f"{ours:,.0f} / {theirs:,.0f}" if theirs else "" for ours, theirs in pairs),
        ]

    with tempfile.TemporaryDirectory() as folder:
        print("Images a second: simulated / published\n")
        rows = (row(filled_model(name, Path(folder))) for name in MODELS)
        print_table(["model", *(f"batch {n}" for n in BATCHES)], rows)


if __name__ == "__main__":
    main()
