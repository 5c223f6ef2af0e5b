"""How good the five candidates are that a device is asked to time, on a 910B3's recorded trials.

It needs `../shared`. The replay runner offers each shape's recorded tilings, failed ones included.
The simulator picks five, and the runner answers with what the chip measured.
"""

import sys
from math import comb

from harness import AOE, PROJECT, print_table

from aoe.job.device_stage import shortlist
from aoe.kernels.npu.cann.device import DeviceRunner
from aoe.kernels.npu.cann.replay import read_trials
from aoe.kernels.npu.cann.shapes import describe
from aoe.kernels.runner import Timing
from aoe.options.targets import find_target
from aoe.tuners.device import CANDIDATES

TABLE = PROJECT.parent / "shared" / "measurements" / "matmul_910b3_tilings.csv"
FEWEST_TIMINGS = 10
CLOSE = 1.05
GOAL = 0.9


def main() -> None:
    if not TABLE.exists():
        print("Skipped: this benchmark needs the 910B3's trials in ../shared.")
        return
    target = find_target("Ascend910B3")
    runner = DeviceRunner([*AOE, "replay", str(TABLE)], target.chip, seconds=60)
    rows, hits, chances = [], 0, 0.0
    for shape, trials in read_trials(TABLE.read_text(encoding="utf-8")).items():
        if sum(map(len, trials.times.values())) < FEWEST_TIMINGS:
            continue
        times = [Timing(tuple(us)).us for t, us in trials.times.items() if t not in trials.rejected]
        offered = runner.ask(shape, None).only
        outcomes = runner.measure(shape, shortlist(target, shape, offered))
        found = min((o.us for o in outcomes if isinstance(o, Timing)), default=float("inf"))
        # The chance that a random five include a close one is worked out, and not sampled.
        far = len(offered) - sum(us <= min(times) * CLOSE for us in times)
        chance = 1 - comb(far, CANDIDATES) / comb(len(offered), CANDIDATES)
        hits, chances = hits + (found <= min(times) * CLOSE), chances + chance
        ratio = f"{found / min(times):.2f}"
        rows.append([describe(shape), len(offered), f"{min(times):,.1f}", ratio, f"{chance:.0%}"])
    headers = ["shape", "tilings", "best, measured us", "our five / best", "random five's chance"]
    print_table(headers, rows)
    print(
        f"\nWithin 5% of the best recorded tiling: the simulator's five on {hits} of {len(rows)} "
        f"shapes, and a random five on {chances:.1f}, on average."
    )
    if hits < GOAL * len(rows):
        sys.exit(f"The goal is {GOAL:.0%} of the shapes.")


if __name__ == "__main__":
    main()
