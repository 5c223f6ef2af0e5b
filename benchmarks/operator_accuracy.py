"""Compare the simulated Ascend 910B with published times of single operators.

A row is rebuilt if it is in fp16, gives its tiles, and uses nothing that a schedule cannot express.
"""

import re
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import median

from harness import print_table, published_rows

from aoe.kernels.ir.formats import Format
from aoe.kernels.ir.primitives import Map, MatMul
from aoe.kernels.ir.workload import Step, TensorType, Workload
from aoe.kernels.npu.chip import load_chip
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.runner import cost_us

CHIPS = {24: load_chip("Ascend910B1"), 20: load_chip("Ascend910B3")}
"""The rows on 20 cores name no variant, and some stream faster than a 910B4 can."""


@dataclass(frozen=True)
class Case:
    """A published row, and the schedule that rebuilds it."""

    shape: str
    config: str
    """The start of the row's `config`, followed by its cores where two rows have the same."""
    knobs: dict[str, int]
    cores: int = 24
    right: str = "rows"
    """How a matmul's right operand is stored: as `rows`, `columns` or `fractals`."""


def tiles(m: int, n: int, k: int, ka: int = 0, kb: int = 0, grid: tuple = ()) -> dict[str, int]:
    """Return the knobs of a matmul that streams through L1, double-buffered but for L0C."""
    knobs = {"m0": m, "n0": n, "k0": k, "ka": ka or k, "kb": kb or ka or k, "c_buffers": 1}
    knobs |= {"hold_m": 0, "hold_n": 0, "n_outer": 0, "split_k": 1}
    return knobs | dict(zip(("split_0", "split_1", "cell_order"), grid, strict=False))


def copies(cores: int, elements: int, buffers: int) -> dict[str, int]:
    """Return the knobs of an elementwise kernel that copies `elements` at a time."""
    return {"split_0": cores, "tile_0": elements, "buffers": buffers}


large = partial(Case, "M8192 N8192 K8192", right="columns")
add = partial(Case, "8192x8192")
wide = partial(Case, "M128 N30720 K1024")
narrow = partial(Case, "M1024 N576 K6144", cores=20, right="columns")
thin = partial(Case, "M20 N6144 K16384", cores=20)

SERIES = [
    [
        large("base 64x64x64", tiles(64, 64, 64, grid=(1, 1))),
        large("base 128x256x64; one", tiles(128, 256, 64, grid=(1, 1))),
        large("base 128x256x64; core grid 2x12", tiles(128, 256, 64, grid=(2, 12))),
        large("base 128x256x64; core grid 4x6", tiles(128, 256, 64, grid=(4, 6))),
        large("previous + depthA1=16", tiles(128, 256, 64, 512, 256, grid=(4, 6))),
    ],
    [
        add("4096 elements per copy on 1", copies(1, 4096, 1)),
        add("4096 elements per copy on 48", copies(48, 4096, 1)),
        add("16384 elements", copies(48, 16384, 1)),
        add("previous + double", copies(48, 16384, 2)),
    ],
    [
        wide("base 128x256x64", tiles(128, 256, 64, grid=(1, 24))),
        wide("stepKa=stepKb=4", tiles(128, 256, 64, 256, grid=(1, 24))),
    ],
    [
        narrow("L1 128x256x256", tiles(128, 256, 64, 256, grid=(8, 3, 1))),
        narrow("L1 256x128x256", tiles(256, 128, 64, 256, grid=(4, 5, 1))),
    ],
    *(
        [
            thin(
                f"L1 128x256x256 L0 128x256x64; B {words}",
                tiles(32, 256, 64, 256, grid=(1, 24, 1)),
                right=right,
            ),
            thin(
                f"L1 32x320x128 L0 32x320x32; B {words}",
                tiles(32, 320, 32, 128, grid=(1, 20, 1)),
                right=right,
            ),
        ]
        for words, right in (("NZ", "fractals"), ("row-major", "rows"))
    ),
    [Case("M1024 N4095 K1024", "base 128x256x64", tiles(128, 256, 64, grid=(8, 3)))],
    [Case("M128 N24576 K512", "base 128x128x64", tiles(128, 128, 64, 512, grid=(1, 24)))],
    [Case("M256 N512 K192", "singleCore", tiles(128, 256, 64, grid=(1, 2)))],
    [
        Case(
            "M160 N6144 K2048",
            "L1 128x256x256; B NZ; swizzle offset 3",
            tiles(128, 256, 64, 256, grid=(2, 24, 1)),
            20,
            "fractals",
        )
    ],
]
"""Neighbours in a series are a published pair of tilings."""


def workload_of(case: Case) -> Workload:
    def half(shape: tuple[int, ...], format: Format = "ND") -> TensorType:
        return TensorType(shape, "float16", format)

    sizes = list(map(int, re.findall(r"\d+", case.shape)))
    if len(sizes) == 2:
        flat = half((sizes[0] * sizes[1],))
        return Workload((flat, flat), (Step(Map("add"), (0, 1), "float16"),), flat)
    m, n, k = sizes
    right = {"rows": half((k, n)), "columns": half((n, k)), "fractals": half((k, n), "FRACTAL_NZ")}
    matmul = Step(MatMul(transpose_b=case.right == "columns"), (0, 1), "float32")
    return Workload((half((m, k)), right[case.right]), (matmul,), half((m, n)))


def published_row(case: Case) -> dict[str, str]:
    [row] = (
        row
        for row in published_rows("operators.csv")
        if (row["shape"], row["dtype"]) == (case.shape, "fp16")
        and f"{row['config']} on {row['cores']}".startswith(case.config)
    )
    return row


def simulated_us(case: Case, *, with_launch: bool) -> float:
    target, workload = NpuTarget(CHIPS[case.cores]), workload_of(case)
    space = target.space(workload)
    legal = space.legalize(dict.fromkeys(space.levels[0], 1) | case.knobs).knobs
    us = cost_us(target.runner, workload, {knob: int(value) for knob, value in legal.items()})
    return us if with_launch else us - target.chip.overheads.launch_us


def compared() -> list[list[tuple[Case, float, float]]]:
    """Return each series, as its cases with their published and simulated microseconds."""

    def both(case: Case) -> tuple[Case, float, float]:
        row = published_row(case)
        return case, float(row["value"]), simulated_us(case, with_launch=row["metric"] != "core")

    return [list(map(both, series)) for series in SERIES]


def summary(results: list[list[tuple[Case, float, float]]]) -> tuple[float, list[bool]]:
    """Return the median error, and whether each pair is in the right order. A tie is not."""
    errors = [abs(ours / theirs - 1) for series in results for _, theirs, ours in series]
    pairs = [pair for series in results for pair in pairwise(series)]
    return median(errors), [(a[1] - b[1]) * (a[2] - b[2]) > 0 for a, b in pairs]


def main() -> None:
    results = compared()
    print_table(
        ["shape", "tiling", "published us", "simulated us"],
        (
            [case.shape, case.config, f"{theirs:,.1f}", f"{ours:,.1f}"]
            for series in results
            for case, theirs, ours in series
        ),
    )
    error, orders = summary(results)
    print(f"\nMedian error {error:.0%}; {sum(orders)} of {len(orders)} pairs in the right order.")


if __name__ == "__main__":
    main()
