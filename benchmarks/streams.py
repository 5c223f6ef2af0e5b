"""Compare `aoe.InferenceSession` with ONNX Runtime and OpenVINO on shapes that never repeat.

All times are measured, in one run, with an empty bank.
"""

import argparse
import json
import os
import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from harness import PEERS, Contender, exported_model, print_table

from aoe.kernels.cores import available_cores

Shape = tuple[int, ...]

RUNTIMES = ("aoe", "onnxruntime", "openvino")
TURN = 4
"""The shapes that one runtime runs before the next has its turn."""


@dataclass(frozen=True)
class Stream:
    """A model, and the sizes that each axis of its inputs takes."""

    title: str
    collection: str
    axes: Sequence[Sequence[int]]

    def shapes(self, count: int) -> list[Shape]:
        every = list(product(*self.axes))
        return random.Random(0).sample(every, min(count, len(every)))


TEXT = ([1], range(5, 257))
STREAMS = {
    "minilm_open": Stream("MiniLM", "pretrained", TEXT),
    "bert_base": Stream("BERT-base", "open_sizes", TEXT),
    "t5_encoder": Stream("T5 encoder", "real", TEXT),
    "ocr_recognizer": Stream("OCR recogniser", "real", ([1], [3], [48], range(48, 961))),
    "yolov8n": Stream("YOLOv8n", "open_sizes", ([1], [3], *[range(256, 641, 32)] * 2)),
    "unet": Stream("U-Net", "open_sizes", ([1], [3], *[range(64, 257, 16)] * 2)),
}


@dataclass(frozen=True)
class Method:
    """Which models are run, and how."""

    models: Sequence[str]
    shapes: int
    peers_python: str

    def open(self, runtime: str, name: str, threads: int, **options: str) -> Contender:
        python = sys.executable if runtime == "aoe" else self.peers_python
        model = exported_model(name, STREAMS[name].collection)
        script = PEERS / "session_contender.py"
        return Contender([python, script, runtime, model, threads, json.dumps(options)])

    def fill_cache(self, name: str, threads: int, **options: str) -> None:
        self.open("aoe", name, threads, **options).close()


def print_streams(method: Method, threads: int) -> None:
    speeds = []

    def row(name: str) -> Sequence[str]:
        shapes = STREAMS[name].shapes(method.shapes)
        seconds, peaks, error = dict.fromkeys(RUNTIMES, 0.0), {}, 0.0
        method.fill_cache(name, threads)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            contenders = {r: stack.enter_context(method.open(r, name, threads)) for r in RUNTIMES}
            for first in range(0, len(shapes), TURN):
                for runtime, contender in contenders.items():
                    output = str(folder / f"{runtime}.npy")
                    answer = contender.ask(
                        {"shapes": shapes[first : first + TURN], "output": output}
                    )
                    seconds[runtime] += sum(answer["seconds"])
                    peaks[runtime] = answer["peak_bytes"]
                ours, wanted = (np.load(folder / f"{runtime}.npy") for runtime in RUNTIMES[:2])
                # Python's own max would drop a NaN.
                error = np.maximum(error, np.abs(ours - wanted).max() / np.abs(wanted).max())
        speeds.append([seconds[peer] / seconds["aoe"] for peer in RUNTIMES[1:]])
        return (
            STREAMS[name].title,
            *(f"{1000 * each / len(shapes):.1f}" for each in seconds.values()),
            f"**{speeds[-1][0]:.2f}**",
            f"{speeds[-1][1]:.2f}",
            " / ".join(f"{each / 1e6:,.0f}" for each in peaks.values()),
            f"{error:.0e}",
        )

    print(f"\nStreams of {method.shapes} shapes, {threads} thread(s)\n")
    times = ["ours, mean ms", "ONNX Runtime", "OpenVINO", "speed / ONNX Runtime", "/ OpenVINO"]
    print_table(["model", *times, "MB: ours / ORT / OV", "error"], map(row, method.models))
    means = [geometric_mean(each) for each in zip(*speeds, strict=True)]
    print(
        f"\nGeometric means: {means[0]:.2f} of ONNX Runtime's speed, {means[1]:.2f} of OpenVINO's."
    )


def print_exact(method: Method, threads: int) -> None:
    """Print the open model's time over that of one which is compiled for the very shape."""

    def slowdown(name: str, shape: Shape) -> float:
        inputs = np.load(exported_model(name, STREAMS[name].collection).with_suffix(".npz"))
        exact = ";".join(f"{each}:{','.join(map(str, shape))}" for each in inputs)
        with (
            method.open("aoe", name, threads) as open_model,
            method.open("aoe", name, threads, input_shape=exact) as exact_model,
        ):
            rounds = [
                [
                    min(each.ask({"shapes": [shape] * 3})["seconds"])
                    for each in (open_model, exact_model)
                ]
                for _ in range(5)
            ]
        return median(ours / other for ours, other in rounds)

    def row(name: str) -> Iterator[str]:
        yield STREAMS[name].title
        shapes = sorted(STREAMS[name].shapes(method.shapes), key=np.prod)
        for shape in (shapes[len(shapes) // 8], shapes[len(shapes) * 3 // 4]):
            yield f"{slowdown(name, shape):.2f} at {' x '.join(map(str, shape))}"

    print(f"\nThe open model's time / an exact one's, {threads} thread(s)\n")
    print_table(["model", "a small shape", "a large one"], map(row, method.models))


def print_opening(method: Method, threads: int) -> None:
    """Print how long a new process takes to import a runtime, open a model and run it once."""

    def once(runtime: str, name: str) -> list[float]:
        with method.open(runtime, name, threads) as contender:
            smallest = [sizes[0] for sizes in STREAMS[name].axes]
            [first_run] = contender.ask({"shapes": [smallest]})["seconds"]
            return [
                contender.greeting["import_seconds"],
                contender.greeting["open_seconds"],
                first_run,
            ]

    def row(name: str) -> Iterator[str]:
        yield STREAMS[name].title
        method.fill_cache(name, threads)
        rounds = [[once(runtime, name) for runtime in RUNTIMES[:2]] for _ in range(3)]
        for times in np.median(rounds, axis=0):
            yield " + ".join(f"{1000 * each:,.0f}" for each in times)

    print(f"\nOpening from the cache, {threads} thread(s): ms to import + open + run once\n")
    print_table(["model", "ours", "ONNX Runtime"], map(row, method.models))


def print_level(method: Method, threads: int) -> None:
    """Print MiniLM's memory through 1,000 shapes, of which the largest comes first."""
    shapes = Stream("", "", (range(1, 11), range(5, 105))).shapes(1000)
    shapes.insert(0, shapes.pop(shapes.index(max(shapes))))

    def row(runtime: str) -> Iterator[str]:
        yield runtime
        with method.open(runtime, "minilm_open", threads) as contender:
            for first, last in ((0, 10), (10, 100), (100, 1000)):
                answer = contender.ask({"shapes": shapes[first:last]})
                yield f"{answer['resident_bytes'] / 1e6:,.0f}"

    method.fill_cache("minilm_open", threads)
    print(f"\nMiniLM's resident MB, {threads} thread(s)\n")
    print_table(["runtime", "after 10 shapes", "100", "1,000"], map(row, RUNTIMES[:2]))


PARTS = {
    "streams": print_streams,
    "exact": print_exact,
    "opening": print_opening,
    "level": print_level,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--peers-python", required=True, help="a Python that has onnxruntime and openvino")
    add("--models", nargs="+", choices=STREAMS, default=list(STREAMS))
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add("--threads", nargs="+", type=int, default=[1, available_cores()], help="default: 1 and all")
    add("--shapes", type=int, default=48, help="the length of a stream; default: 48")
    add("--cache", help="a folder that keeps the compiled models for another run")
    arguments = parser.parse_args()
    method = Method(arguments.models, arguments.shapes, arguments.peers_python)
    threads = sorted(set(arguments.threads))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(TUNE_BANK_PATH=scratch, ASCEND_CACHE_PATH=arguments.cache or scratch)
        for part in arguments.parts:
            for count in threads if part in ("streams", "exact") else threads[-1:]:
                PARTS[part](method, count)


if __name__ == "__main__":
    main()
