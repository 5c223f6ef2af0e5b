"""Compares random graphs with ONNX Runtime. The exit status is 1 if any has a fault."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from tempfile import TemporaryDirectory

from differential.subjects import SUBJECTS
from differential.survey import Survey, survey_watched


def _surveys(seeds, subjects):
    """Yield each seed's survey. They run in a child process, which a crash or a hang may end."""
    seeds = list(reversed(seeds))
    while seeds:
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            try:
                while seeds:
                    seed = seeds.pop()
                    yield child.submit(survey_watched, seed, subjects).result()
            except BrokenProcessPool:
                yield Survey(faults=[f"Seed {seed} ended its process."])


def _seeds(text):
    first, is_range, end = text.partition(":")
    return range(int(first), int(end) if is_range else int(first) + 1)


def main():
    parser = argparse.ArgumentParser("python -m differential", description=__doc__)
    parser.add_argument("seeds", nargs="+", type=_seeds, help="A seed, or a range as 0:20000.")
    parser.add_argument("--on", nargs="+", choices=SUBJECTS, help="Try every graph on just these.")
    arguments = parser.parse_args()
    seeds, total = [seed for each in arguments.seeds for seed in each], Survey()
    with TemporaryDirectory() as folder:
        os.environ.update(TUNE_BANK_PATH=folder, ASCEND_WORK_PATH=folder, OPENBLAS_NUM_THREADS="1")
        for done, result in enumerate(_surveys(seeds, arguments.on), 1):
            total.add(result)
            for fault in result.faults:
                print(fault, flush=True)
            if done % 1000 == 0 or done == len(seeds):
                print(f"After {done} graphs:\n{total.summary()}", flush=True)
    print(f"{len(total.faults)} fault(s), in {sum(os.times()[:4]):.0f} CPU-seconds.")
    return int(bool(total.faults))


if __name__ == "__main__":
    sys.exit(main())
