"""Measure how a command's time and memory grow as a graph gets ten times as wide or as deep."""

import sys
import tempfile
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise, product
from pathlib import Path

from harness import AOE, Usage, measure, print_table

# The tests count the work on the same graphs.
sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))

from graph_families import FAMILIES, command_for

NPU = "Ascend310P3"
JOBS = ("inspect", "optimize", f"compile {NPU}", "compile cpu", f"tune {NPU}", "tune cpu")
CASES = (
    ("inspect", "constants", False),
    ("inspect", "choices", True),
    ("optimize", "split", False),
    ("optimize", "residual", True),
    (f"compile {NPU}", "concat", False),
    (f"compile {NPU}", "sum", False),
    (f"compile {NPU}", "attention", True),
    (f"compile {NPU}", "distinct", False),
    ("compile cpu", "concat", False),
    ("compile cpu", "skips", True),
    ("compile cpu", "hosted", False),
    (f"tune {NPU}", "outputs", False),
    (f"tune {NPU}", "residual", False),
    ("tune cpu", "chain", False),
)
"""Each is a job, a family of graphs, and whether the batch is open."""


def usage_of(job: str, family: str, is_open: bool, nodes: int) -> Usage:
    """Run a job in a new process, with an empty bank and no compiled code."""
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak memory starts from its parent's, so another process makes the model.
        with ProcessPoolExecutor(1) as pool:
            words = pool.submit(command_for, job, family, nodes, Path(folder), is_open=is_open)
        places = dict.fromkeys(("TUNE_BANK_PATH", "ASCEND_WORK_PATH", "ASCEND_CACHE_PATH"), folder)
        return measure((*AOE, *words.result()), **places)


def row_of(job: str, family: str, is_open: bool, sizes: list[int]) -> list[str]:
    usages = [usage_of(job, family, is_open, nodes) for nodes in sizes]
    seconds, megabytes = [u.cpu_s for u in usages], [u.peak_bytes / 1e6 for u in usages]

    def growth(figures: list[float]) -> str:
        return ", ".join(f"{large / small:.1f}" for small, large in pairwise(figures))

    return [
        job,
        f"{family}{', open' * is_open}",
        " / ".join(f"{each:.1f}" for each in seconds),
        growth(seconds),
        " / ".join(f"{each:.0f}" for each in megabytes),
        growth(megabytes),
    ]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, help="run these on every family")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, help="run every job on these")
    parser.add_argument("--open", action="store_true", help="do so with an open batch")
    parser.add_argument("--nodes", nargs="+", type=int, default=[200, 2000, 20000])
    arguments = parser.parse_args()
    cases = list(CASES)
    if arguments.jobs or arguments.families or arguments.open:
        jobs, families = arguments.jobs or JOBS, arguments.families or FAMILIES
        cases = list(product(jobs, families, [arguments.open]))
    headers = ("command", "graph", "CPU seconds", "growth", "peak MB", "growth")
    print_table(headers, (row_of(*case, arguments.nodes) for case in cases))


if __name__ == "__main__":
    main()
