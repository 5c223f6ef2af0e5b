"""Export the models that the benchmarks and the acceptance tests use, as ONNX files.

This runs in an environment that has PyTorch; `make models` calls it. Each model gives
NAME.onnx, and NAME.npz with sample inputs.
"""

import argparse
import importlib
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

COLLECTIONS = ["seeded", "weightless", "pretrained", "open_sizes", "real"]
"""The modules of `models/` that have a table `EXPORTERS`."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", choices=COLLECTIONS)
    parser.add_argument("folder", type=Path, help="where to write the files")
    parser.add_argument("--models", nargs="+", help="default: the whole collection")
    arguments = parser.parse_args()
    exporters = importlib.import_module(f"models.{arguments.collection}").EXPORTERS
    names = arguments.models or list(exporters)
    if unknown := [name for name in names if name not in exporters]:
        parser.error(f"there is no model '{unknown[0]}'; choose from {', '.join(exporters)}")

    # Tracing warns of every branch on a shape, and of its own deprecation.
    warnings.simplefilter("ignore")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        torch.manual_seed(0)
        with torch.no_grad():
            model, sample_inputs = exporters[name]()
        onnx.save(model, path := arguments.folder / f"{name}.onnx")
        np.savez(path.with_suffix(".npz"), **sample_inputs)
        print(f"Wrote {path}: {len(model.graph.node):,} nodes", flush=True)


if __name__ == "__main__":
    main()
