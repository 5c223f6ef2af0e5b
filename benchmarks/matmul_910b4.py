"""Compares untuned bfloat16 and int8 matmuls on the simulated Ascend910B4 with measured ones.

The measurements are PyTorch's, from GongCheng1919/vllm-ascend910, and are not in this repository.
They include the host's time, so those short enough to be mostly that are shown but not judged.
"""

import argparse
import csv
from pathlib import Path
from statistics import median

from harness import print_table
from matmul_910b3 import MEASUREMENTS

from aoe.kernels.ir.primitives import Map, MatMul
from aoe.kernels.ir.workload import Step, TensorType, Workload
from aoe.kernels.npu.chip import load_chip
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.runner import cost_us

SHORTEST_US = 150
DTYPES = {"bf16": "bfloat16", "int8": "int8"}


def workload_of(dtype: str, m: int, n: int, k: int) -> Workload:
    """Return a product in rows, with its result in bfloat16. Sums of bytes are scaled by column."""
    inputs = [TensorType((m, k), dtype), TensorType((k, n), dtype)]
    steps = [Step(MatMul(), (0, 1), "int32" if dtype == "int8" else "float32")]
    if dtype == "int8":
        inputs += [TensorType((1, n), "float32"), TensorType((), "float32", place="register")]
        steps.append(Step(Map("scale_shift"), (4, 2, 3), "float32"))
    return Workload(tuple(inputs), tuple(steps), TensorType((m, n), "bfloat16"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measurements", type=Path, default=MEASUREMENTS, help="their folder")
    folder = parser.parse_args().measurements
    if not (path := folder / "matmul_910b4_bf16_int8.csv").is_file():
        print(f"Skipped: it needs the 910B4's measurements in {folder}.")
        return
    target, lines = NpuTarget(load_chip("Ascend910B4")), []
    errors: dict[str, list[float]] = {dtype: [] for dtype in DTYPES.values()}
    for row in csv.DictReader(path.read_text().splitlines()):
        dtype, sizes, measured = (
            DTYPES[row["dtype"]],
            [int(row[x]) for x in "mnk"],
            float(row["us"]),
        )
        workload = workload_of(dtype, *sizes)
        us = cost_us(target.runner, workload, target.space(workload).default())
        lines.append([dtype, *sizes, f"{measured:.0f}", f"{us:.0f}", f"{us / measured:.2f}"])
        if measured >= SHORTEST_US:
            errors[dtype].append(abs(us / measured - 1))
    print_table(["type", "M", "N", "K", "measured, us", "simulated, us", "ratio"], lines)
    for dtype, each in errors.items():
        print(
            f"{dtype}, {len(each)} shapes of {SHORTEST_US} us or more: "
            f"median error {median(each):.0%}, largest {max(each):.0%}"
        )


if __name__ == "__main__":
    main()
