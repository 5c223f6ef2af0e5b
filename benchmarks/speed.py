"""Measure what tuning and running cost on this machine, as ratios within one run."""

import json
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from pathlib import Path
from statistics import median

from harness import AOE, PEERS, Usage, exported_model, input_shape, measure, print_table

Row = tuple[str, str, str, str]
PARTS = ("tuning", "running")
GRAPH_SWITCHES = ("--Fop_format", "--Fnonhomo_split")


def tune(model: Path, batch: int, bank: str, *flags: str) -> Usage:
    shape = input_shape(model.stem, batch)
    command = (*AOE, "tune", "--json", "--model", model, "--input_shape", shape, *flags)
    return measure(command, TUNE_BANK_PATH=bank, ASCEND_WORK_PATH=bank)


def cold_tune(model: Path, batch: int = 1, *flags: str) -> Usage:
    """Tune a model in a new process, with an empty bank."""
    with tempfile.TemporaryDirectory() as bank:
        return tune(model, batch, bank, *flags)


def median_cpu_s(runs: int, model: Path, batch: int, *flags: str) -> float:
    return median(cold_tune(model, batch, *flags).cpu_s for _ in range(runs))


def residual_chain(blocks: int, folder: Path) -> Path:
    """Write a chain of bottleneck blocks that overflow L2, so that any run could be a group."""
    from onnx import TensorProto, helper, save

    nodes, weights = [], []

    def add(op_type: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x: str, shape: tuple[int, ...], **attributes: object) -> str:
        name = f"w{len(weights)}"
        weights.append(
            helper.make_tensor(name, TensorProto.FLOAT, shape, bytes(4 * prod(shape)), True)
        )
        return add("Relu", add("Conv", x, name, **attributes))

    x = conv("image", (256, 3, 4, 4), strides=[4, 4])
    for _ in range(blocks):
        y = conv(conv(x, (64, 256, 1, 1)), (64, 64, 3, 3), pads=[1] * 4)
        x = add("Add", x, conv(y, (256, 64, 1, 1)))
    ends = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, None)] for n in ("image", x))
    save(
        helper.make_model(helper.make_graph(nodes, "chain", *ends, weights)), folder / "chain.onnx"
    )
    return folder / "chain.onnx"


def tuning_rows(folder: Path, peers_python: str, runs: int) -> Iterator[Row]:
    resnet = exported_model("resnet18")
    bank = str(folder / "bank")
    tune(resnet, 1, bank)
    [again] = json.loads(tune(resnet, 1, bank).stdout)["models"]
    yield "Evaluations in a second tune", str(again["evaluations"]), "", "0"

    peer = measure((peers_python, PEERS / "zigzag_search.py", "resnet18")).cpu_s
    one, many = (median_cpu_s(runs, resnet, batch, "--job_type=2") for batch in (1, 64))
    figures = f"{peer:.0f} s / {one:.2f} s"
    yield "ResNet-18, CPU time: ZigZag / operator tuning", figures, f"{peer / one:.1f}", "≥ 60"
    figures = f"{many:.2f} s / {one:.2f} s"
    yield "ResNet-18, CPU time: batch 64 / batch 1", figures, f"{many / one:.2f}", "< 2"

    both = median_cpu_s(runs, resnet, 1, *GRAPH_SWITCHES)
    figures = f"{peer:.0f} s / {both:.2f} s"
    name = "ResNet-18, CPU time: ZigZag / both jobs, with formats and unequal cuts"
    yield name, figures, f"{peer / both:.1f}", "≥ 10"

    flags = ("--jobs=1", *GRAPH_SWITCHES)
    shallow, deep = (cold_tune(residual_chain(n, folder), 15, *flags) for n in (20, 200))
    name = "200 residual blocks / 20, batch 15, the same switches"
    figures = f"{deep.cpu_s:.1f} s / {shallow.cpu_s:.1f} s"
    yield f"{name}: CPU time", figures, f"{deep.cpu_s / shallow.cpu_s:.1f}", "≤ 12"
    figures = f"{deep.peak_bytes / 1e6:.0f} MB / {shallow.peak_bytes / 1e6:.0f} MB"
    yield f"{name}: peak memory", figures, f"{deep.peak_bytes / shallow.peak_bytes:.1f}", "≤ 12"

    bert = exported_model("bert_base")
    peak, size = cold_tune(bert, 1, "--jobs=1").peak_bytes, bert.stat().st_size
    figures = f"{peak / 1e6:.0f} MB / {size / 1e6:.0f} MB"
    yield "BERT-base: peak memory of tuning / model file", figures, f"{peak / size:.2f}", "≤ 3"


def running_rows(folder: Path, runs: int) -> Iterator[Row]:
    import numpy as np
    import onnxruntime

    import aoe

    def seconds(run: Callable[[], object]) -> float:
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return median(times)

    model, bank = exported_model("resnet50"), str(folder / "bank")
    compiled, image = folder / "resnet50.aoem", folder / "image.npy"
    inputs = {"image": np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype("float32")}
    np.save(image, inputs["image"])
    flags = ("--model", model, "--input_shape", input_shape(model.stem, 1), "--output", compiled)
    session = onnxruntime.InferenceSession(model)
    # First, since numpy's threads spin for a while after our runs and would slow it.
    peer = seconds(lambda: session.run(None, inputs))

    def row(what: str, run: Callable[[], object], aim: str) -> Row:
        taken = seconds(run)
        name = f"ResNet-50, wall time: {what} / one ONNX Runtime inference"
        return name, f"{taken:.2f} s / {peer * 1e3:.0f} ms", f"{taken / peer:.0f}", aim

    for plan in ("untuned", "tuned"):
        if plan == "tuned":
            tune(model, 1, bank)
        measure((*AOE, "compile", *flags), TUNE_BANK_PATH=bank)
        run = partial(aoe.load(compiled).run, inputs)
        run()  # The first run is computed twice, to check its rounding. The last row has that.
        yield row(f"one {plan} inference, after the first", run, "≤ 20")
    command = (*AOE, "run", compiled, "--input", image, "--output", folder / "out.npy")
    yield row(
        "the `aoe run` process, with its check of rounding", lambda: measure(command), "≤ 100"
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", help="a Python that has zigzag-dse, for the tuning part")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: both")
    parser.add_argument("--runs", type=int, default=5, help="runs for each median; default: 5")
    arguments = parser.parse_args()
    if "tuning" in arguments.parts and not arguments.peers_python:
        parser.error("the tuning part needs --peers-python. Give it, or give --parts running")
    with tempfile.TemporaryDirectory() as name:
        # Tuning comes first: a child's peak memory starts from its parent's.
        parts = {
            "tuning": tuning_rows(Path(name), arguments.peers_python, arguments.runs),
            "running": running_rows(Path(name), arguments.runs),
        }
        rows = (row for part in PARTS if part in arguments.parts for row in parts[part])
        print_table(("measured", "figures", "ratio", "aim"), rows)


if __name__ == "__main__":
    main()
