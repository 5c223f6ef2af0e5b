"""Run one model on one runtime, in a process of its own, for the benchmarks.

Each line on standard input asks for a round of timings, which is answered with a line of JSON.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Inputs = dict[str, np.ndarray]
Run = Callable[[], np.ndarray]

ROUND_SECONDS = 0.1


def open_aoe(model: str, inputs: Inputs, threads: int, precision: str) -> Run:
    import aoe

    compiled = aoe.load(model)
    return lambda: next(iter(compiled.run(inputs).values()))


def open_onnxruntime(model: str, inputs: Inputs, threads: int, precision: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, inputs)[0]


def open_openvino(model: str, inputs: Inputs, threads: int, precision: str) -> Run | None:
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
    }
    try:
        request = core.compile_model(graph, "CPU", settings).create_infer_request()
    except RuntimeError as error:
        print(f"OpenVINO refuses {Path(model).name}: {error}", file=sys.stderr)
        return None
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


RUNTIMES = {"aoe": open_aoe, "onnxruntime": open_onnxruntime, "openvino": open_openvino}


def main() -> None:
    runtime, model, threads, precision, inputs_file, output_file = sys.argv[1:]
    run = RUNTIMES[runtime](model, dict(np.load(inputs_file)), int(threads), precision)
    if run is None:
        print(json.dumps("refused"), flush=True)
        return
    np.save(output_file, run())
    print(json.dumps("ready"), flush=True)
    # One thread's processor time is its wall time, less what other programs took from it.
    clock = time.process_time if threads == "1" else time.perf_counter
    for _ in sys.stdin:
        run()  # A warm-up, since the caches hold the previous runtime's model.
        times = []
        while sum(times) < ROUND_SECONDS:
            started = clock()
            run()
            times.append(clock() - started)
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        print(json.dumps({"seconds": times, "peak_bytes": 1024 * int(peak)}), flush=True)


if __name__ == "__main__":
    main()
