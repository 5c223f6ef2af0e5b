"""A runner for `aoe tune --runner "python torch_npu_runner.py"`, which times one matmul.

It has never met a device. Read it before you trust it; docs/ascend.md has the protocol.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

ROUNDS, LAUNCHES = 7, 20
FRACTAL_NZ = 29


def measure(shape):
    # CANN reads its bank when it starts, so these come after TUNE_BANK_PATH is set.
    import torch
    import torch_npu

    def operand(rows, columns, is_transposed, is_fractal):
        """Return a matrix of -1, 0 and 1, whose sums are exact, on the host and on the device."""
        stored = torch.randint(-1, 2, (columns, rows) if is_transposed else (rows, columns)).float()
        there = stored.to(dtype).npu()
        there = torch_npu.npu_format_cast(there, FRACTAL_NZ) if is_fractal else there
        return (stored.t(), there.t()) if is_transposed else (stored, there)

    def multiply():
        return torch.addmm(npu_bias[0], npu_a, npu_b) if shape["bias"] else npu_a @ npu_b

    torch.manual_seed(0)
    m, n, k, dtype = shape["m"], shape["n"], shape["k"], getattr(torch, shape["dtype"])
    a, npu_a = operand(m, k, shape["trans_a"], shape["a_fractal"])
    b, npu_b = operand(k, n, shape["trans_b"], shape["b_fractal"])
    bias, npu_bias = operand(1, n, False, False)
    expected = a @ b + (bias if shape["bias"] else 0)

    # The output takes the memory that this frees, so an element that is never written is NaN.
    torch.full((m, n), float("nan"), dtype=dtype, device="npu")
    step = torch.finfo(dtype).eps
    if not torch.allclose(multiply().float().cpu(), expected, rtol=2 * step, atol=0.5):
        return {"correct": False}

    times = []
    for _ in range(ROUNDS):
        start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(LAUNCHES):
            multiply()
        end.record()
        torch.npu.synchronize()
        times.append(start.elapsed_time(end) * 1000 / LAUNCHES)
    return {"correct": True, "us": times}


def main():
    request = json.load(sys.stdin)
    if request["protocol"] != 1:
        return {"error": "this runner speaks only protocol 1"}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNE_BANK_PATH"] = folder  # It stays empty for the untuned run.
        if request["bank_line"]:
            path = Path(folder, request["bank_file"])
            path.parent.mkdir(parents=True)
            path.write_text(request["bank_line"] + "\n")
        return measure(request["shape"])


if __name__ == "__main__":
    print(json.dumps({"protocol": 1, **main()}))
