"""Open a model in one runtime, in a process of its own, and run it at the shapes that are asked.

Each line on standard input is a request in JSON, which is answered with a line of JSON.
"""

import importlib
import json
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Inputs = Mapping[str, np.ndarray]
Run = Callable[[Inputs], Sequence[np.ndarray]]


def open_aoe(model: str, threads: int, **options: Any) -> Run:
    import aoe

    session = aoe.InferenceSession(model, ncore=threads, **options)
    if session.compiled is None:
        sys.exit(f"{model} was not compiled")
    return lambda inputs: session.run(None, inputs)


def open_onnxruntime(model: str, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options)
    return lambda inputs: session.run(None, inputs)


def open_openvino(model: str, threads: int) -> Run:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


RUNTIMES = {"aoe": open_aoe, "onnxruntime": open_onnxruntime, "openvino": open_openvino}


def clock_for(threads: int) -> Callable[[], float]:
    # One thread's processor time is its wall time, less what other programs took from it.
    return time.process_time if threads == 1 else time.perf_counter


def memory() -> dict[str, int]:
    status = Path("/proc/self/status").read_text()
    fields = {"peak_bytes": "VmHWM", "resident_bytes": "VmRSS"}
    return {
        k: 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1]) for k, field in fields.items()
    }


def main() -> None:
    runtime, model, threads, options = sys.argv[1:]
    samples, started = dict(np.load(Path(model).with_suffix(".npz"))), time.perf_counter()
    package = importlib.import_module(runtime)
    getattr(package, "InferenceSession", None)  # aoe imports its parts when they are first named.
    imported = time.perf_counter()
    run = RUNTIMES[runtime](model, int(threads), **json.loads(options))
    opening = {"import_seconds": imported - started, "open_seconds": time.perf_counter() - imported}
    print(json.dumps(opening), flush=True)
    clock = clock_for(int(threads))
    for line in sys.stdin:
        request, seconds = json.loads(line), []
        for shape in request["shapes"]:
            inputs = {name: np.resize(sample, shape) for name, sample in samples.items()}
            started = clock()
            outputs = run(inputs)
            seconds.append(clock() - started)
        if "output" in request:
            np.save(request["output"], outputs[0])
        print(json.dumps({"seconds": seconds} | memory()), flush=True)


if __name__ == "__main__":
    main()
