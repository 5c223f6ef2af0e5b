"""Run real models on real inputs on both targets, against ONNX Runtime. A miss gives status 1."""

import argparse
import logging
import os
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from cpu import CONTENDER, TIMED_BY_DATA, sample_inputs, shapes_of, time_interleaved
from harness import PROJECT, exported_model, print_table

import aoe
from aoe.kernels.ir.plan import HostStep
from aoe.options.targets import find_target
from aoe.runtime.model import CompiledModel
from aoe.support.process_log import collected_warnings

MODELS = [
    "magika",
    "t5_encoder",
    "ocr_recognizer",
    "silero_vad",
    "whisper_encoder",
    "whisper_decoder_merged",
    "whisper_decoder_with_past",
    "piper",
    "yolov8n_nms",
    "unet_instance_norm",
    "minilm_int8",
    "minilm_int4",
    "minilm_optimized",
    "distilgpt2",
]
QUANTIZED = {"minilm_int8", "minilm_int4"}
WITHOUT_HOST = {"minilm_int4", "minilm_optimized"}
FILE_TYPES = ["python", "markdown", "png"]
NEW_TOKENS = 8

CPU_ERROR, NPU_ERROR, NPU_ERROR_WITH_SAMPLES = 1e-3, 2e-2, 1e-2
LEAST_SPEED, LATENCY_ERROR = 0.95, 0.25
CURE_COST, CURE_RUNS = 0.03, 30

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Finding:
    """One row of the table."""

    check: str
    value: str
    bound: str
    passed: bool


class Case:
    """A model, its inputs, and what ONNX Runtime makes of them."""

    def __init__(self, name: str) -> None:
        self.name, self.path = name, exported_model(name, "real")
        self.samples, self.inputs = self.path.with_suffix(".npz"), sample_inputs(self.path)

    def compile(self, **options: object) -> CompiledModel:
        return aoe.compile(self.path, input_shape=shapes_of(self.inputs), **options)

    def session(self, level: str = "DISABLE_ALL") -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = getattr(levels, f"ORT_{level}")
        return onnxruntime.InferenceSession(self.path, options)

    @cached_property
    def expected(self) -> Arrays:
        return _outputs_of(self.session(), self.inputs)

    @cached_property
    def spread(self) -> float:
        """How far ONNX Runtime's optimisation levels disagree, if the model is quantized."""
        if self.name not in QUANTIZED:
            return 0
        levels = ("ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL")
        runs = [self.expected, *(_outputs_of(self.session(n), self.inputs) for n in levels)]
        return max(error_of(*pair) for pair in combinations(runs, 2))

    def accuracy(self, check: str, outputs: Arrays, bound: float) -> Finding:
        error, bound = error_of(outputs, self.expected), max(bound, self.spread)
        return Finding(check, f"{error:.1e}", f"{bound:.1e}", error <= bound)


def _outputs_of(session: onnxruntime.InferenceSession, inputs: Arrays) -> Arrays:
    names = (output.name for output in session.get_outputs())
    return dict(zip(names, session.run(None, inputs), strict=True))


def error_of(outputs: Arrays, expected: Arrays) -> float:
    """Return the worst output's largest difference, as a share of that output's largest value."""
    errors = [0.0]
    for name, right in expected.items():
        if outputs[name].shape != right.shape or not np.isfinite(outputs[name]).all():
            return np.inf
        if right.size:
            errors.append(np.abs(outputs[name] - right).max() / (np.abs(right).max() or 1))
    return float(max(errors))


def host_operators(case: Case, model: CompiledModel) -> Finding:
    """Check that the host runs only what the docs give it.

    That is its own operators, and what follows a size that depends on data.
    """
    row = re.search(r"\n\| host \| (.*) \|\n", (PROJECT / "docs/operators.md").read_text())
    listed = set() if case.name in WITHOUT_HOST else set(row[1].split(", "))
    followers = _after_open_sizes(onnx.load(case.path).graph)
    steps = (step for step in model.build.plan.steps if isinstance(step, HostStep))
    nodes = [origin for step in steps for origin in step.origins]
    counts = Counter(n.type for n in nodes if n.type in listed or n.name not in followers)
    parts = [f"{count} {type}" for type, count in counts.most_common()]
    if rest := len(nodes) - counts.total():
        parts.append(f"{rest:,} after a size that depends on data")
    bound = "as in the docs" if listed else "none"
    return Finding("on the host", ", ".join(parts) or "none", bound, set(counts) <= listed)


def _after_open_sizes(graph: onnx.GraphProto) -> set[str]:
    """Return the names of the nodes that follow an operator whose result has no fixed size."""
    tensors, names = set(), set()
    for node in graph.node:
        if node.op_type in ("NonZero", "NonMaxSuppression") or tensors.intersection(node.input):
            tensors.update(node.output)
            names.add(node.name)
    return names


def file_types(case: Case, check: str, outputs: Arrays) -> Iterator[Finding]:
    """Check what Magika calls its three files."""
    if case.name == "magika":
        labels = case.session().get_modelmeta().custom_metadata_map["labels"].split("\n")
        found = [labels[number] for number in outputs["target_label"].argmax(1)]
        yield Finding(check, ", ".join(found), ", ".join(FILE_TYPES), found == FILE_TYPES)


def cpu_numbers(case: Case, arguments: argparse.Namespace) -> Iterator[Finding]:
    model = case.compile(soc_version="cpu", ncore=1)
    yield host_operators(case, model)
    yield case.accuracy("error", outputs := model.run(case.inputs), CPU_ERROR)
    yield from file_types(case, "file types", outputs)


def cpu_speed(case: Case, arguments: argparse.Namespace) -> Iterator[Finding]:
    samples = case.samples if case.name in TIMED_BY_DATA else None
    for threads in arguments.threads:
        model = case.compile(soc_version="cpu", ncore=threads, sample_input=samples)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            model.save(folder / "model.aoem")
            np.savez(folder / "inputs.npz", **case.inputs)
            files = {"aoe": folder / "model.aoem", "onnxruntime": case.path}
            commands = {n: [sys.executable, CONTENDER, n, files[n], threads, "f32"] for n in files}
            results = time_interleaved(commands, folder, arguments.rounds)
        ours, theirs = (result.ms for result in results.values())
        speed, reported = theirs / ours, model.latency_us / 1000 / ours
        yield Finding(
            f"speed, {threads} thread(s)",
            f"{speed:.2f}: {ours:.3g} ms against {theirs:.3g}",
            f"{LEAST_SPEED}",
            speed >= LEAST_SPEED,
        )
        yield Finding(
            f"reported / real time, {threads} thread(s)",
            f"{reported:.2f}; the host's share is {model.host_us / model.latency_us:.0%}",
            f"{1 - LATENCY_ERROR} to {1 + LATENCY_ERROR}",
            abs(reported - 1) <= LATENCY_ERROR,
        )


def npu_default(case: Case, arguments: argparse.Namespace) -> Iterator[Finding]:
    model = case.compile()
    yield host_operators(case, model)
    with collected_warnings() as warnings:
        found = case.accuracy("error, by default", model.run(case.inputs), NPU_ERROR)
    value = f"{found.value}, and a warning" if warnings else found.value
    yield Finding(
        found.check, value, f"{found.bound}, or a warning", found.passed or bool(warnings)
    )


def npu_with_samples(case: Case, arguments: argparse.Namespace) -> Iterator[Finding]:
    model, seconds = _timed(lambda: case.compile(sample_input=case.samples))
    outputs = model.run(case.inputs)
    found = case.accuracy("error, with samples", outputs, NPU_ERROR_WITH_SAMPLES)
    if kept := model.precision.kept:
        cure = f"{len(kept)} kept, adding {model.precision.slowdown:.2%}"
        found = replace(found, value=f"{found.value}; {cure}, in {model.precision.runs} run(s)")
    yield found
    yield from file_types(case, "file types, with samples", outputs)
    if case.name == "t5_encoder":
        plain, compile_seconds = _timed(case.compile)
        cost = model.latency_us / plain.latency_us - 1
        yield Finding(
            "the cure's simulated cost", f"{cost:.1%}", f"{CURE_COST:.0%}", cost < CURE_COST
        )
        run_seconds = np.median([_timed(lambda: model.run(case.inputs))[1] for _ in range(3)])
        runs = (seconds - compile_seconds) / run_seconds
        value = f"{model.precision.runs}; in all, the time of {runs:.1f} of {run_seconds:.2f} s"
        passed = max(runs, model.precision.runs) <= CURE_RUNS
        yield Finding("its search, in simulated runs", value, f"{CURE_RUNS}", passed)


def _timed(function: Callable[[], object]) -> tuple[object, float]:
    started = time.process_time()
    return function(), time.process_time() - started


def tokens(case: Case, **options: object) -> Iterator[Finding]:
    """Check a decoder's greedy tokens, against ONNX Runtime reading the whole text each time."""
    if case.name != "distilgpt2":
        return
    session, text = case.session(), case.inputs["input_ids"][0].tolist()
    ours = aoe.generate(case.path, text, NEW_TOKENS, **options)
    for _ in range(NEW_TOKENS):
        ids = np.array([text])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        inputs["position_ids"] = np.arange(ids.size)[None]
        text.append(int(session.run(["logits"], case.inputs | inputs)[0][0, -1].argmax()))
    same = sum(a == b for a, b in zip(ours, text[-NEW_TOKENS:], strict=True))
    yield Finding("tokens as ONNX Runtime's", f"{same}", f"{NEW_TOKENS}", same == NEW_TOKENS)


CHECKS = {
    ("cpu", "numbers"): cpu_numbers,
    ("cpu", "speed"): cpu_speed,
    ("cpu", "tokens"): lambda case, _: tokens(case, soc_version="cpu"),
    ("npu", "numbers"): npu_default,
    ("npu", "samples"): npu_with_samples,
    ("npu", "tokens"): lambda case, _: tokens(case),
}


def findings(arguments: argparse.Namespace) -> Iterator[tuple[str, str, Finding]]:
    for case in map(Case, arguments.models):
        for (target, name), check in CHECKS.items():
            if target in arguments.targets and name in arguments.checks:
                try:
                    for finding in check(case, arguments):
                        yield case.name, target, finding
                except aoe.AoeError as error:
                    yield case.name, target, Finding(name, f"refused: {error}", "runs", False)


def main() -> None:
    targets, checks = (list(dict.fromkeys(names)) for names in zip(*CHECKS, strict=True))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=MODELS, metavar="NAME", help="%(choices)s")
    add("--targets", nargs="+", choices=targets, default=targets)
    add("--checks", nargs="+", choices=checks, default=checks)
    add("--threads", nargs="+", type=int, default=[1], help="for the speed; default: 1")
    add("--rounds", type=int, default=7, help="times that each runtime is timed; default: 7")
    arguments = parser.parse_args()
    verdicts: list[bool] = []

    def rows() -> Iterator[Sequence[str]]:
        for model, target, found in findings(arguments):
            verdicts.append(found.passed)
            verdict = "ok" if found.passed else "**miss**"
            yield model, target, found.check, found.value, found.bound, verdict

    machine = find_target("cpu").machine
    print(f"{machine.processor}, {machine.instructions.name}")
    print(f"ONNX Runtime {onnxruntime.__version__}. Untuned. Times on cpu are measured.\n")
    logging.getLogger("aoe").addHandler(logging.NullHandler())  # The table says which runs warn.
    with tempfile.TemporaryDirectory() as empty_bank:
        os.environ["TUNE_BANK_PATH"] = empty_bank
        print_table(["model", "target", "check", "result", "bound", "verdict"], rows())
    if not verdicts:
        sys.exit("None of those checks applies to those models and targets.")
    print(f"\n{sum(verdicts)} of {len(verdicts)} checks pass.")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
