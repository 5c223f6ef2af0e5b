"""Compare the cpu target with ONNX Runtime and OpenVINO. All times are measured, in one run."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import onnxruntime
from harness import AOE, PEERS, Contender, exported_model, measure, print_table

import aoe
from aoe.options.targets import find_target
from aoe.runtime.profile.layers import profile_of

PRETRAINED = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenetv2": "MobileNetV2",
    "minilm_open": "MiniLM",
    "bert_base": "BERT-base",
    "vit_b16": "ViT-B",
    "smollm2_decode": "SmolLM2, one token",
}
REAL = {
    "magika": "Magika",
    "t5_encoder": "T5 encoder",
    "ocr_recognizer": "OCR recogniser",
    "silero_vad": "Silero VAD",
    "whisper_encoder": "Whisper encoder",
    "whisper_decoder_merged": "Whisper decoder, merged",
    "whisper_decoder_with_past": "Whisper decoder with past",
    "piper": "Piper",
    "yolov8n_nms": "YOLOv8n with NMS",
    "unet_instance_norm": "U-Net",
    "minilm_optimized": "MiniLM, optimised",
    "distilgpt2": "distilgpt2",
}
TITLES = PRETRAINED | REAL
TIMED_BY_DATA = {"piper", "whisper_decoder_merged"}
"""Their work depends on their inputs' values, so only samples can give their time."""
PARTS = ("float32", "narrow")
CONTENDER = PEERS / "cpu_contender.py"


@dataclass(frozen=True)
class Method:
    """How the runtimes are timed."""

    threads: int
    rounds: int
    peers_python: str


@dataclass(frozen=True)
class Result:
    """One runtime's median time, peak memory and first output."""

    ms: float
    peak_bytes: int
    output: np.ndarray

    def error_from(self, reference: np.ndarray) -> float:
        """Return the largest difference from a reference, over the reference's largest value."""
        return np.abs(self.output - reference).max() / np.abs(reference).max()


@dataclass(frozen=True)
class Comparison:
    """Every runtime's result on one model, and what our tune took and predicted."""

    results: dict[str, Result]
    tuning_seconds: float
    predicted_ms: float
    share_of_peak: float
    share_of_host: float

    def speed(self, ours: str, peer: str) -> float | None:
        """Return our speed over a peer's, if that could run the model."""
        return self.results[peer].ms / self.results[ours].ms if peer in self.results else None


def sample_inputs(model: Path) -> dict[str, np.ndarray]:
    return dict(np.load(model.with_suffix(".npz")))


def shapes_of(inputs: Mapping[str, np.ndarray]) -> str:
    """Return the value of `--input_shape` for these inputs."""
    return ";".join(f"{name}:{','.join(map(str, x.shape))}" for name, x in inputs.items() if x.ndim)


def time_interleaved(
    commands: Mapping[str, Sequence[object]], folder: Path, rounds: int
) -> dict[str, Result]:
    """Time each runtime that accepts the model, once a round."""
    with ExitStack() as stack:
        contenders = {
            name: stack.enter_context(
                Contender([*command, folder / "inputs.npz", folder / f"{name}.npy"])
            )
            for name, command in commands.items()
        }
        samples = {name: [] for name, each in contenders.items() if each.greeting == "ready"}
        for name in list(samples) * rounds:
            samples[name].append(contenders[name].ask(None))
    return {
        name: Result(
            1000 * median(median(sample["seconds"]) for sample in own),
            own[-1]["peak_bytes"],
            np.load(folder / f"{name}.npy"),
        )
        for name, own in samples.items()
    }


def compare(
    path: Path, inputs: Mapping[str, np.ndarray], method: Method, precision: str = "f32"
) -> Comparison:
    """Tune a model from an empty bank and an empty compile cache, and time every runtime on it."""
    threads = method.threads
    shapes = shapes_of(inputs)
    flags = ["--model", path, "--soc_version", "cpu", "--input_shape", shapes, "--ncore", threads]
    if path.stem in TIMED_BY_DATA:
        flags += ["--sample_input", path.with_suffix(".npz")]
    if precision == "bf16":
        flags += ["--precision_mode", "allow_fp32_to_bf16"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ.update(
            dict.fromkeys(("TUNE_BANK_PATH", "ASCEND_CACHE_PATH", "ASCEND_WORK_PATH"), scratch)
        )
        np.savez(folder / "inputs.npz", **inputs)
        started = time.perf_counter()
        measure([*AOE, "tune", *flags])
        tuning_seconds = time.perf_counter() - started
        measure([*AOE, "compile", *flags, "--output", folder / "tuned"])
        measure(
            [*AOE, "compile", *flags, "--output", folder / "untuned"],
            TUNE_BANK_PATH=f"{scratch}/empty",
        )
        ours = {
            n: [sys.executable, CONTENDER, "aoe", folder / f"{n}.aoem"]
            for n in ("tuned", "untuned")
        }
        peers = {n: [method.peers_python, CONTENDER, n, path] for n in ("onnxruntime", "openvino")}
        commands = {n: [*command, threads, precision] for n, command in (ours | peers).items()}
        results = time_interleaved(commands, folder, method.rounds)
        tuned = aoe.load(folder / "tuned.aoem")
        at_peak_ms = max(profile_of(tuned.build).whole.busy_us.values(), default=0) / 1000
    return Comparison(
        results,
        tuning_seconds,
        tuned.latency_us / 1000,
        at_peak_ms / results["tuned"].ms,
        tuned.host_us / tuned.latency_us,
    )


def _row_of(name: str, run: Comparison) -> Sequence[str]:
    def cells(text: str, runtimes: Sequence[str]) -> Iterator[str]:
        for each in map(run.results.get, runtimes):
            yield "-" if each is None else text.format(ms=each.ms, mb=each.peak_bytes / 1e6)

    openvino = run.speed("tuned", "openvino")
    return (
        TITLES[name],
        *cells("{ms:.3g}", ("onnxruntime", "openvino", "untuned", "tuned")),
        f"**{run.speed('tuned', 'onnxruntime'):.2f}**",
        f"{openvino:.2f}" if openvino else "-",
        f"{run.share_of_host:.0%}",
        f"{run.share_of_peak:.0%}" if run.share_of_host < 0.5 else "-",
        f"{run.tuning_seconds:.0f}",
        " / ".join(cells("{mb:,.0f}", ("tuned", "onnxruntime", "openvino"))),
        f"{run.results['tuned'].error_from(run.results['onnxruntime'].output):.0e}",
    )


def print_float32(names: Sequence[str], method: Method) -> None:
    comparisons: dict[str, Comparison] = {}

    def row(name: str) -> Sequence[str]:
        path = exported_model(name, "real" if name in REAL else "pretrained")
        comparisons[name] = compare(path, sample_inputs(path), method)
        return _row_of(name, comparisons[name])

    def mean_speed(peer: str) -> str:
        speeds = list(filter(None, (run.speed("tuned", peer) for run in comparisons.values())))
        return f"{geometric_mean(speeds):.2f}" if speeds else "-"

    print(f"\nfloat32, {method.threads} thread(s)\n")
    times = ["ONNX Runtime, ms", "OpenVINO", "untuned", "tuned"]
    ratios = ["speed / ONNX Runtime", "/ OpenVINO", "on the host", "of peak"]
    headers = ["model", *times, *ratios, "tuning, s", "MB: ours / ORT / OV", "error"]
    print_table(headers, map(row, names))
    print(
        f"\nGeometric means: {mean_speed('onnxruntime')} of ONNX Runtime's speed, "
        f"{mean_speed('openvino')} of OpenVINO's, {mean_speed('untuned')} of our untuned."
    )
    shares = [run.predicted_ms / run.results["tuned"].ms for run in comparisons.values()]
    print(f"The reported latency is {min(shares):.2f} to {max(shares):.2f} of these times.")
    if run := comparisons.get("resnet50"):
        inferences = 1000 * run.tuning_seconds / run.results["onnxruntime"].ms
        print(f"Tuning ResNet-50 costs {inferences:,.0f} ONNX Runtime inferences.")


def print_narrow_types(method: Method) -> None:
    """Print the times and errors in int8, and in bfloat16 if this processor multiplies it."""
    resnet, minilm = (exported_model(name, "pretrained") for name in ("resnet50", "minilm_open"))

    def row(title: str, source: Path, path: Path, precision: str = "f32") -> Iterator[str]:
        inputs = sample_inputs(source)
        exact = onnxruntime.InferenceSession(source).run(None, inputs)[0]
        results = compare(path, inputs, method, precision).results
        yield title
        for each in map(results.get, ("tuned", "untuned", "onnxruntime", "openvino")):
            yield "-" if each is None else f"{each.ms:.1f}; {each.error_from(exact):.1%}"

    def rows(quantized: Path) -> Iterator[Iterator[str]]:
        flags = ["--calib_data", resnet.with_suffix(".npz"), "--output", quantized]
        measure([*AOE, "quantize", "--model", resnet, *flags])
        yield row("ResNet-50, int8", resnet, quantized)
        yield row("MiniLM, dynamic int8", minilm, exported_model("minilm_int8", "real"))
        if find_target("cpu").machine.instructions.bfloat16_products:
            yield row("ResNet-50, bfloat16 (ONNX Runtime has none)", resnet, resnet, "bf16")

    print(f"\nOther types, {method.threads} thread(s): ms, and the error against float32\n")
    with tempfile.TemporaryDirectory() as scratch:
        headers = ["model", "tuned", "untuned", "ONNX Runtime", "OpenVINO"]
        print_table(headers, rows(Path(scratch, "int8.onnx")))


def main() -> None:
    target = find_target("cpu")
    machine = target.machine
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--peers-python", required=True, help="a Python that has onnxruntime and openvino")
    add("--models", nargs="+", choices=TITLES, default=list(TITLES), help="those in float32")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--threads", nargs="+", type=int, default=[1, machine.threads], help="default: 1 and all")
    add("--rounds", type=int, default=9, help="times that each runtime is timed; default: 9")
    arguments = parser.parse_args()
    print(f"{machine.processor}, {machine.instructions.name}, {target.toolchain.version}")
    for threads in sorted(set(arguments.threads)):
        method = Method(threads, arguments.rounds, arguments.peers_python)
        if "float32" in arguments.parts:
            print_float32(arguments.models, method)
        if "narrow" in arguments.parts:
            print_narrow_types(method)


if __name__ == "__main__":
    main()
