"""Compare `aoe.Generator` on cpu with loops over ONNX Runtime and OpenVINO, measured in one run."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import onnx
from harness import PEERS, Contender, model_folder, print_table

from aoe.kernels.cores import available_cores

RUNTIMES = ("aoe", "onnxruntime", "openvino")
TOKENS = 64
STORY = [6403, 1980, 253, 655, 28, 665, 436, 253]  # Once upon a time, there was a


@dataclass(frozen=True)
class Request:
    """What one export is asked. A prompt that is text names a sample of the real models."""

    title: str
    prompt: list[int] | str
    start: list[int] | None = None
    stop: list[int] = field(default_factory=list)


REQUESTS = {
    "smollm2": Request("SmolLM2-135M", STORY),
    "smollm2_int4": Request("SmolLM2-135M, 4-bit", STORY),
    # The start asks for an English transcript with no timestamps.
    "whisper_tiny": Request(
        "Whisper-tiny", "whisper_encoder", [50258, 50259, 50359, 50363], [50257]
    ),
    # translate English to German: The house is wonderful.
    "flan_t5_small": Request(
        "Flan-T5-small", [13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1], [0], [1]
    ),
}


def layout_of(folder: Path) -> dict[str, object]:
    """Return each decoder's inputs, and the input that each output becomes, for a peer's loop."""
    names = ("model.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx")
    layout = {}
    for name in (name for name in names if (folder / name).exists()):
        graph = onnx.load(folder / name).graph
        inputs = {x.name: [n.dim_value for n in x.type.tensor_type.shape.dim] for x in graph.input}
        layout[name] = inputs, [y.name.replace("present", "past_key_values") for y in graph.output]
    return layout


def compare(name: str, threads: int, rounds: int, peers_python: str) -> Sequence[str]:
    request, folder = REQUESTS[name], model_folder("pretrained") / name
    if not folder.is_dir():
        sys.exit(f"{folder} is missing. Run `make benchmarks`, which exports it.")
    prompt, layout = request.prompt, json.dumps(layout_of(folder))
    if isinstance(prompt, str):
        prompt = str(model_folder("real") / f"{prompt}.npz")
    question = {"prompt": prompt, "count": TOKENS, "start": request.start, "stop": request.stop}

    def opened(runtime: str) -> Contender:
        python = sys.executable if runtime == "aoe" else peers_python
        return Contender(
            [python, PEERS / "generation_contender.py", runtime, folder, threads, layout]
        )

    opened("aoe").close()  # This compiles it, so that the peak is that of a cached one.
    with ExitStack() as stack:
        contenders = [stack.enter_context(opened(runtime)) for runtime in RUNTIMES]
        answers = [[each.ask(question) for each in contenders] for _ in range(1 + rounds)]
    ours, onnxruntime, openvino = (
        median(answer["seconds"] for answer in own[1:]) for own in zip(*answers, strict=True)
    )
    tokens, wanted, openvinos = (each["tokens"] for each in answers[-1])
    # An answer of another length is other work.
    remark = "" if len(openvinos) == len(tokens) else f" (it gave {len(openvinos)} tokens)"
    return (
        request.title,
        f"{len(tokens)}, {'the same' if tokens == wanted else 'DIFFERENT'}",
        *(f"{1000 * each:,.0f}" for each in (ours, onnxruntime, openvino)),
        f"**{onnxruntime / ours:.2f}**",
        f"{openvino / ours:.2f}{remark}",
        " / ".join(f"{each['peak_bytes'] / 1e6:,.0f}" for each in answers[-1]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--peers-python", required=True, help="a Python that has onnxruntime and openvino")
    add("--models", nargs="+", choices=REQUESTS, default=list(REQUESTS))
    add("--threads", nargs="+", type=int, default=[1, available_cores()], help="default: 1 and all")
    add("--rounds", type=int, default=5, help="times that each runtime is timed; default: 5")
    add("--cache", help="a folder that keeps the compiled models for another run")
    arguments = parser.parse_args()
    times = ["ours, ms", "ONNX Runtime", "OpenVINO", "speed / ONNX Runtime", "/ OpenVINO"]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(TUNE_BANK_PATH=scratch, ASCEND_CACHE_PATH=arguments.cache or scratch)
        for threads in sorted(set(arguments.threads)):
            print(f"\n{threads} thread(s)\n")
            method = threads, arguments.rounds, arguments.peers_python
            rows = (compare(name, *method) for name in arguments.models)
            print_table(["model", "tokens", *times, "MB: ours / ORT / OV"], rows)


if __name__ == "__main__":
    main()
