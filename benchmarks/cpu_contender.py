"""One runtime with one model, in a process of its own. Each line of input asks for a turn."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np

TURN_SECONDS = 0.1


def open_aoe(model, inputs, threads, precision):
    import aoe

    compiled = aoe.load(model)
    return lambda: next(iter(compiled.run(inputs).values()))


def open_onnxruntime(model, inputs, threads, precision):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, inputs)[0]


def open_openvino(model, inputs, threads, precision):
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


if __name__ == "__main__":
    runtime, model, threads, precision, inputs_file, output_file = sys.argv[1:]
    run = globals()[f"open_{runtime}"](model, dict(np.load(inputs_file)), int(threads), precision)
    np.save(output_file, run())
    print("null", flush=True)
    for _ in sys.stdin:
        run()  # The caches hold the last contender's model.
        times = []
        while sum(times) < TURN_SECONDS:
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        print(json.dumps({"seconds": times, "peak_bytes": 1024 * int(peak)}), flush=True)
