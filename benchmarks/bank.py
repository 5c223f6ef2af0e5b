"""Measure what a bank costs to use with 1,000 records and with 100,000, on both databases."""

import statistics
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from itertools import islice
from math import inf
from os import environ
from pathlib import Path

from harness import print_table

# The tests' helpers start the same processes.
sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
from many_records import bank_in, export_of, many_records
from model_builders import convolutions, write_chip
from postgres_server import Postgres, postgres_programs
from services import Fleet, Service, memory_mib

from aoe import TuningOption, cli
from aoe.compiler.driver import compile_model
from aoe.frontend.sources import read_source
from aoe.job.checkpoint import Checkpoint, JobIdentity
from aoe.job.dispatch import LocalDispatcher
from aoe.job.job import Job
from aoe.job.tasks import Tasks
from aoe.knowledge_bank.exchange import line_of
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.knowledge_bank.store import Bank
from aoe.options.targets import find_target
from aoe.records.operators import CostTable

DATABASES = ("SQLite", "PostgreSQL")
SMALL = 1000
PRESET = "Ascend310P3"
SEARCHES = {
    "a common word": "conv",
    "a word that one in ten has": "MaxPool",
    "a word that one in twenty has": "subgraph",
    "a size that one in seventy has": "x56x",
    "a layer's shapes": "1x24x14x14, 48x24x3x3",
    "a layer's name": "conv48",
    "two common words that never meet": "Gemm relu",
    "a word that none has": "nothing",
    "two letters that none has": "zz",
}
MODEL = convolutions(48, 96)


@dataclass
class Site:
    """A service, and its bank as this process opens it."""

    service: Service
    bank: Bank
    folder: Path
    chip: str
    """The chip of the bank's records. Unless it is a preset, an import cannot simulate them."""

    def fill(self, export: Path) -> tuple[float, float, float]:
        """Import, and return the seconds, another writer's longest wait, and the peak megabytes."""
        started, longest_wait = time.perf_counter(), 0.0
        with export.open("rb") as file, ThreadPoolExecutor(1) as thread:
            answer = thread.submit(
                self.service.http.post, "/v1/bank/import", content=file, timeout=None
            )
            while not wait([answer], timeout=0.05).done:
                asked = time.perf_counter()
                with self.bank.writing():
                    longest_wait = max(longest_wait, time.perf_counter() - asked)
        assert answer.result().json().get("stored") == self.bank.count(), answer.result().text
        return time.perf_counter() - started, longest_wait, self._peak_mb(*self.service.children())

    def export(self) -> tuple[float, float]:
        """Export, and return the seconds and the service's peak megabytes since it started."""
        started = time.perf_counter()
        with self.service.http.stream("GET", "/v1/bank/export") as answer:
            assert sum(block.count(b"\n") for block in answer.iter_bytes()) == self.bank.count()
        return time.perf_counter() - started, self._peak_mb()

    def _peak_mb(self, *children: int) -> float:
        return max(memory_mib(pid, "VmHWM") for pid in (self.service.pid, *children)) * 2**20 / 1e6

    def search(self, words: str) -> None:
        self.service.http.get("/v1/bank", params={"q": words}).raise_for_status()

    def show(self, key: str) -> None:
        """Run the command, or on PostgreSQL, which has none, ask the service for that key."""
        if not isinstance(self.bank, SqliteBank):
            self.search(key)
            return
        environ["TUNE_BANK_PATH"] = str(self.folder)
        with redirect_stdout(StringIO()):
            assert cli.main(["bank", "show", key, "--soc_version", self.chip]) == 0

    def import_one(self, number: int) -> None:
        export = export_of(many_records(find_target("Ascend310B1"), 1, number, legal=True))
        assert self.service.http.post("/v1/bank/import", content=export).json()["stored"] == 1

    def compile(self) -> None:
        compile_model(MODEL, TuningOption(soc_version=self.chip), self.bank)

    def tune_deeper(self, number: int) -> None:
        """Tune two layers that the bank has not seen."""
        options = TuningOption(soc_version=self.chip, Fdeeper_opat=True)
        file = read_source(convolutions(48, 96, channels=24 + 16 * number), options)
        with tempfile.TemporaryDirectory() as work:
            checkpoint = Checkpoint(Path(work), "model", lambda: JobIdentity({}, defaults={}))
            costs = CostTable(self.bank, find_target(self.chip))
            tasks = Tasks(costs, checkpoint, LocalDispatcher(1), repeat=False, deadline=inf)
            assert Job(file, options, costs.target).tune(tasks).tasks.run
            checkpoint.close()


def compare(
    sites: list[Site], runs: int, use: Callable[[Site, int], object]
) -> tuple[str, str, str]:
    """Time both sites in turn, after a run to warm up, and return the medians and their ratio."""
    times: list[list[float]] = [[], []]
    for number in range(runs + 1):
        for which in (0, 1) if number % 2 else (1, 0):
            started = time.perf_counter()
            use(sites[which], number)
            times[which].append(time.perf_counter() - started)
    small, large = (statistics.median(each[1:]) * 1000 for each in times)
    return f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}"


def timings(sites: list[Site], key: str) -> Iterator[tuple[str, ...]]:
    yield "A deeper tune of two layers", *compare(sites, 2, Site.tune_deeper)
    yield "A compile", *compare(sites, 9, lambda site, _: site.compile())
    yield "Importing one record", *compare(sites, 9, Site.import_one)
    yield "`show`", *compare(sites, 21, lambda site, _: site.show(key))
    for name, words in SEARCHES.items():
        yield f"A search for {name}", *compare(sites, 21, lambda site, _, q=words: site.search(q))


def report(name: str, sites: list[Site], imported: tuple[float, ...], key: str) -> None:
    count = f"{sites[1].bank.count():,}"
    headers = ["import, s", "a writer's longest wait, s", "peak, MB", "export, s", "peak, MB"]
    figures = [f"{figure:.3g}" for figure in (*imported, *sites[1].export())]
    print_table([name, *headers], [[f"{count} records", *figures]])
    print()
    print_table([name, f"{SMALL:,} records, ms", f"{count}, ms", "ratio"], timings(sites, key))
    print()


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000, help="The size of the large bank.")
    parser.add_argument(
        "--simulate",
        action="store_true",
        help="Make the records for a preset, so that the import simulates each. It is far slower.",
    )
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=DATABASES)
    arguments = parser.parse_args()
    if (programs := postgres_programs()) is None:
        sys.exit("PostgreSQL is not installed. Run `make tools`.")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="aoe-bank-")))
        postgres = stack.enter_context(Postgres(programs))
        chip = PRESET if arguments.simulate else str(write_chip(folder, name='"OurChip"'))
        records = many_records(find_target(chip), arguments.records, legal=arguments.simulate)
        first = list(islice(records, SMALL))
        (folder / "small").write_text(export_of(first))
        with (folder / "large").open("w") as file:
            file.write(export_of(first))
            file.writelines(f"{line_of(record)}\n" for record in records)

        for name in arguments.databases:
            with ExitStack() as services:
                sites = []
                for size in ("small", "large"):
                    database = postgres.new_database() if name == "PostgreSQL" else None
                    fleet = services.enter_context(Fleet(folder / f"{name}-{size}", database))
                    service, place = fleet.serve(jobs=0), fleet.data / "bank"
                    bank = services.enter_context(bank_in(place, database))
                    sites.append(Site(service, bank, place, chip))
                    figures = sites[-1].fill(folder / size)
                report(name, sites, figures, first[0].key[:10])


if __name__ == "__main__":
    main()
