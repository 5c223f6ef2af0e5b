"""Generate greedily in one runtime, in a process of its own.

Each line on standard input asks for one answer, and gets its tokens and its time as JSON. The
peers run the export in a plain loop, which feeds each step's caches to the next.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from session_contender import RUNTIMES, clock_for, memory

Generate = Callable[[Any, int, list[int] | None, list[int]], list[int]]
"""Takes the prompt, the count, the decoder's first tokens if there is an encoder, and the stops."""


def open_generator(folder: Path, threads: int) -> Generate:
    import aoe

    generator = aoe.Generator(folder, soc_version="cpu", ncore=threads)
    return lambda prompt, count, start, stop: generator.generate(
        prompt, count, start=start, stop=stop
    )


def open_loop(runtime: str, folder: Path, threads: int, layout: dict[str, Any]) -> Generate:
    has_encoder = (folder / "encoder_model.onnx").exists()
    encode = has_encoder and RUNTIMES[runtime](str(folder / "encoder_model.onnx"), threads)
    stages = [(RUNTIMES[runtime](str(folder / name), threads), *layout[name]) for name in layout]

    def generate(prompt: Any, count: int, start: list[int] | None, stop: list[int]) -> list[int]:
        tokens, known = list(start or prompt), {}
        if encode:
            is_text = np.ndim(prompt) == 1
            mask = known["encoder_attention_mask"] = np.ones((1, len(prompt)), np.int64)
            text = {"input_ids": np.array([prompt]), "attention_mask": mask}
            known["encoder_hidden_states"] = encode(
                text if is_text else {"input_features": prompt}
            )[0]
        first = fresh = len(tokens)
        run, inputs, outputs = stages[0]
        for name, shape in inputs.items():
            if name.startswith("past"):
                known[name] = np.zeros([1, shape[1], 0, shape[3]], np.float32)
        while len(tokens) < first + count and (len(tokens) == first or tokens[-1] not in stop):
            known["input_ids"] = np.array([tokens[-fresh:]])
            known["position_ids"] = np.arange(len(tokens) - fresh, len(tokens))[None]
            known["attention_mask"] = np.ones((1, len(tokens)), np.int64)
            logits, *caches = run({name: known[name] for name in inputs})
            if runtime == "openvino":  # Its outputs are views, which its next run overwrites.
                caches = map(np.copy, caches)
            known.update(zip(outputs[1:], caches, strict=True))
            tokens.append(int(logits[0, -1].argmax()))
            fresh, (run, inputs, outputs) = 1, stages[-1]
        return tokens[first:]

    return generate


def main() -> None:
    runtime, folder, threads, layout = sys.argv[1:]
    if runtime == "aoe":
        generate = open_generator(Path(folder), int(threads))
    else:
        generate = open_loop(runtime, Path(folder), int(threads), json.loads(layout))
    print("{}", flush=True)
    clock = clock_for(int(threads))
    for line in sys.stdin:
        request = json.loads(line)
        if isinstance(prompt := request["prompt"], str):
            [prompt] = np.load(prompt).values()
        started = clock()
        tokens = generate(prompt, request["count"], request["start"], request["stop"])
        print(json.dumps({"seconds": clock() - started, "tokens": tokens} | memory()), flush=True)


if __name__ == "__main__":
    main()
