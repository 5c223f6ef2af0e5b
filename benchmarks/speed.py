"""What tuning and running cost on this machine, as ratios within one run. All are measured."""

import json
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from harness import SHARED, Usage, filled_model, input_shape, measure, print_table

Row = tuple[str, str, str, str]
AOE = (sys.executable, "-m", "aoe")
RUNS = 5


def tune(model: Path, batch: int, bank: str, *flags: str) -> Usage:
    shape = input_shape(model.stem, batch)
    command = (*AOE, "tune", "--json", "--model", model, "--input_shape", shape, *flags)
    return measure(command, TUNE_BANK_PATH=bank)


def cold_tune(model: Path, batch: int = 1, *flags: str) -> Usage:
    with tempfile.TemporaryDirectory() as bank:
        return tune(model, batch, bank, *flags)


def median_cpu_s(model: Path, batch: int, *flags: str) -> float:
    return median(cold_tune(model, batch, *flags).cpu_s for _ in range(RUNS))


def tuning_rows(folder: Path, zigzag_python: str) -> Iterator[Row]:
    resnet = filled_model("resnet18", folder)
    bank = str(folder / "bank")
    tune(resnet, 1, bank)
    [again] = json.loads(tune(resnet, 1, bank).stdout)["models"]
    yield "Evaluations in a second tune", str(again["evaluations"]), "", "0"

    script = SHARED / "peers" / "zigzag_baseline.py"
    peer = measure((zigzag_python, script, "resnet18", "--accelerator", "ascend_like")).cpu_s
    one, many = (median_cpu_s(resnet, batch, "--job_type=2") for batch in (1, 64))
    figures = f"{peer:.0f} s / {one:.2f} s"
    yield "ResNet-18, CPU time: ZigZag / operator tuning", figures, f"{peer / one:.1f}", "≥ 25"
    figures = f"{many:.2f} s / {one:.2f} s"
    yield "ResNet-18, CPU time: batch 64 / batch 1", figures, f"{many / one:.2f}", "< 2"

    bert = filled_model("bert_base", folder)
    peak, size = cold_tune(bert, 1, "--jobs=1").peak_bytes, bert.stat().st_size
    figures = f"{peak / 1e6:.0f} MB / {size / 1e6:.0f} MB"
    yield "BERT-base: peak memory of tuning / model file", figures, f"{peak / size:.2f}", "≤ 3"


def running_rows(folder: Path) -> Iterator[Row]:
    import numpy as np
    import onnxruntime

    import aoe

    def seconds(run: Callable[[], object]) -> float:
        times = []
        for _ in range(RUNS):
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return median(times)

    model, bank = filled_model("resnet50", folder), str(folder / "bank")
    compiled, image = folder / "resnet50.aoem", folder / "image.npy"
    inputs = {"image": np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype("float32")}
    np.save(image, inputs["image"])
    tune(model, 1, bank)
    flags = ("--model", model, "--input_shape", input_shape(model.stem, 1), "--output", compiled)
    measure((*AOE, "compile", *flags), TUNE_BANK_PATH=bank)

    session, loaded = onnxruntime.InferenceSession(model), aoe.load(compiled)
    peer, ours = seconds(lambda: session.run(None, inputs)), seconds(lambda: loaded.run(inputs))
    command = (*AOE, "run", compiled, "--input", image, "--output", folder / "out.npy")
    whole = seconds(lambda: measure(command))
    for what, taken in (("one inference", ours), ("the `aoe run` process", whole)):
        figures = f"{taken:.2f} s / {peer * 1e3:.0f} ms"
        name = f"ResNet-50, wall time: {what} / one ONNX Runtime inference"
        yield name, figures, f"{taken / peer:.0f}", "≤ 100"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--zigzag-python", required=True, help="a Python that has zigzag-dse")
    zigzag_python = parser.parse_args().zigzag_python
    with tempfile.TemporaryDirectory() as name:
        # Tuning comes first: a child's peak memory starts from its parent's.
        parts = tuning_rows(Path(name), zigzag_python), running_rows(Path(name))
        rows = (row for part in parts for row in part)
        print_table(("measured", "figures", "ratio", "aim"), rows)


if __name__ == "__main__":
    main()
