"""Measure what the service costs beside the command line, and how far it scales."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from harness import exported_model, input_shape, print_table
from onnx import ModelProto

# The tests' helpers start the same processes.
sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
from model_builders import convolutions, one_node
from postgres_server import Postgres, postgres_programs
from processes import AOE, wait_for
from services import DEEPEST, Fleet, Process, Service, busy_among

from aoe.client.job_status import Job

Row = tuple[str, str, str, str]

SLEEPING_WORKER = Path(__file__).with_name("sleeping_worker.py")
SLEEP_SECONDS = 1.0
STREAMS, QUEUED_JOBS = 1000, 100
IDLE_SECONDS = 10
"""A stream gets an event in this time even if nothing changes."""

_numbers = count()


@dataclass(frozen=True)
class Bench:
    """What the parts of this benchmark share."""

    folder: Path
    postgres: Postgres
    model: Path
    runs: int

    @contextmanager
    def fleet(self, *, on_postgres: bool = True) -> Iterator[Fleet]:
        """Yield an empty fleet, with a new database."""
        database = self.postgres.new_database() if on_postgres else None
        with Fleet(self.folder / str(next(_numbers)), database) as fleet:
            yield fleet

    def command_line(self, *flags: str) -> float:
        """Tune the model without the service, from an empty bank, and return the seconds."""
        bank = str(self.folder / str(next(_numbers)))
        settings = os.environ | {"TUNE_BANK_PATH": bank, "ASCEND_WORK_PATH": bank}
        started = time.perf_counter()
        subprocess.run(
            [*AOE, "--model", self.model, *flags], env=settings, check=True, capture_output=True
        )
        return time.perf_counter() - started


def over_http(
    fleet: Fleet, service: Service, model: Path | ModelProto, **options: object
) -> tuple[float, Job]:
    """Time a job from the upload's first byte to the result, once the fleet has started up."""
    wait_for(lambda: not busy_among([pid for p in fleet.processes for pid in p.children()]))
    started = time.perf_counter()
    *_, job = service.client.watch(service.client.submit(model, **options))
    service.client.result(job)
    return time.perf_counter() - started, job


def one_model(bench: Bench) -> Iterator[Row]:
    """Compare a tune over HTTP, on each database, with the same tune on the command line."""
    shape, times = input_shape(bench.model.stem, 1), {"alone": [], "SQLite": [], "PostgreSQL": []}
    for _ in range(bench.runs):
        times["alone"].append(bench.command_line("--input_shape", shape))
        for name in ("SQLite", "PostgreSQL"):
            with bench.fleet(on_postgres=name != "SQLite") as fleet:
                service = fleet.serve(jobs=len(os.sched_getaffinity(0)))
                times[name].append(over_http(fleet, service, bench.model, input_shape=shape)[0])
    alone = statistics.median(times.pop("alone"))
    for name, each in times.items():
        http = statistics.median(each)
        what = f"{bench.model.stem}: over HTTP on {name} / the command line"
        yield what, f"{http:.2f} s / {alone:.2f} s", f"{http / alone:.2f}", "≤ 1.3"


def two_workers(bench: Bench) -> Iterator[Row]:
    """Compare what a second worker gains on a long job with what a second process gains."""
    shape, local, remote = input_shape(bench.model.stem, 1), [], []
    for processes in (1, 2):
        flags = "--Fdeeper_opat", "--tune_optimization_level=O1", f"--jobs={processes}"
        local.append(bench.command_line("--input_shape", shape, *flags))
        with bench.fleet() as fleet:
            service = fleet.serve(jobs=0)
            for _ in range(processes):
                fleet.work(jobs=1)
            remote.append(over_http(fleet, service, bench.model, input_shape=shape, **DEEPEST)[0])
    figures = f"({remote[0]:.1f} s / {remote[1]:.1f} s) / ({local[0]:.1f} s / {local[1]:.1f} s)"
    share = remote[0] / remote[1] / (local[0] / local[1])
    yield "A long job's speed-up: two workers / `--jobs 2`", figures, f"{share:.2f}", "≥ 0.85"


def sleepers(fleet: Fleet, workers: int, seconds: float) -> Service:
    """Start a service whose workers sleep in place of each search."""
    service = fleet.serve(jobs=0)
    for _ in range(workers):
        fleet.start(Process, [sys.executable, SLEEPING_WORKER], {"jobs": 1, "sleep": seconds})
    return service


def eight_workers(bench: Bench) -> Iterator[Row]:
    """Measure how a job scales from one sleeping worker to eight."""
    times = []
    for workers in (1, 8):
        with bench.fleet() as fleet:
            service = sleepers(fleet, workers, SLEEP_SECONDS)
            seconds, job = over_http(fleet, service, convolutions(*range(1, 81), channels=4))
            times.append(seconds)
    what = f"{job.progress.total} tasks that sleep {SLEEP_SECONDS:g} s: one worker / eight"
    yield what, f"{times[0]:.1f} s / {times[1]:.1f} s", f"{times[0] / times[1]:.2f}", "≥ 6"


def cpu_seconds(pids: Iterable[int | str]) -> float:
    """Return the CPU time of some processes, and of their children that have ended."""
    ticks = 0
    for pid in pids:
        try:
            ticks += sum(
                map(int, Path(f"/proc/{pid}/stat").read_text().split(")")[-1].split()[11:15])
            )
        except OSError:
            continue
    return ticks / os.sysconf("SC_CLK_TCK")


def cost_of_a_task(bench: Bench) -> Iterator[Row]:
    """Measure what the database and a worker spend on an empty task, and when idle."""

    def used() -> tuple[float, float]:
        backends = Path(f"/proc/{bench.postgres.pid}/task/{bench.postgres.pid}/children")
        return cpu_seconds([bench.postgres.pid, *backends.read_text().split()]), cpu_seconds(
            [worker]
        )

    with bench.fleet() as fleet:
        service = sleepers(fleet, 1, 0)
        worker = fleet.processes[-1].pid
        start = used()
        seconds, job = over_http(fleet, service, convolutions(*range(1, 251), channels=4))
        time.sleep(6)  # For the queues to be tidied.
        end = used()
        fleet.processes[0].kill()
        before_rest = used()
        time.sleep(20)
        rested = used()
    tasks = job.progress.total
    for position, name in enumerate(("PostgreSQL", "the worker")):
        idle = (rested[position] - before_rest[position]) / 20
        each_ms = 1000 * (end[position] - start[position] - idle * 6) / tasks
        yield (
            f"CPU time of {name}: for each task; when idle",
            f"{each_ms:.1f} ms; {idle:.1%}",
            "",
            "",
        )
    yield "Wall time for each task that does nothing", f"{1000 * seconds / tasks:.0f} ms", "", ""


def reactions(bench: Bench) -> Iterator[Row]:
    """Measure how soon the service reacts to a cancellation, and to a worker's death."""
    model = convolutions(48, 64)
    with bench.fleet() as fleet:
        service = sleepers(fleet, 2, 600)
        workers = fleet.processes[1:]
        job = service.client.submit(model)
        wait_for(lambda: len(service.task_events(job)) == 2)
        children, started = [set(w.children()) for w in workers], time.perf_counter()
        service.client.cancel(job)
        wait_for(
            lambda: all(old - set(w.children()) for w, old in zip(workers, children, strict=True))
        )
        yield (
            "From `cancel` until its searches are dead",
            f"{time.perf_counter() - started:.2f} s",
            "",
            "≤ 2 s",
        )

    with bench.fleet() as fleet:
        service = sleepers(fleet, 1, 600)
        job = service.client.submit(model)
        [(key, *_)] = wait_for(lambda: service.task_events(job))
        fleet.processes[1].kill()
        started = time.perf_counter()
        fleet.work(jobs=8)
        while [each for each, *_ in service.task_events(job)].count(key) < 2:
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        yield (
            "From a worker's death until its task begins elsewhere",
            f"{seconds:.1f} s",
            "",
            "≤ 18 s",
        )


def idle_streams(bench: Bench) -> Iterator[Row]:
    """Measure a service with idle event streams, against the same service with none."""

    def usage(service: Service) -> tuple[float, float]:
        """Return the service's share of a core, and the median seconds of `/healthz`."""
        before = cpu_seconds([service.pid])
        time.sleep(IDLE_SECONDS)
        share, times = (cpu_seconds([service.pid]) - before) / IDLE_SECONDS, []
        for _ in range(200):
            times.append(service.http.get("/healthz").raise_for_status().elapsed.total_seconds())
            time.sleep(0.013)
        return share, statistics.median(times)

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for name, is_running in (("SQLite", False), ("PostgreSQL", False), ("SQLite", True)):
        with bench.fleet(on_postgres=name != "SQLite") as fleet, ExitStack() as streams:
            gate, service = fleet.gate_searches(), fleet.serve(jobs=int(is_running))
            body = {"model": service.upload(one_node("Relu", [1, 16]))}
            jobs = 1 if is_running else QUEUED_JOBS
            ids = [service.http.post("/v1/jobs", json=body).json()["id"] for _ in range(jobs)]
            if is_running:
                gate.catch()
            alone = usage(service)
            for number in range(STREAMS):
                streams.enter_context(service.event_stream(ids[number % len(ids)]))
            watched = usage(service)
        on = "a job in a long search" if is_running else f"{jobs} queued jobs"
        what = f"{STREAMS:,} streams on {on} / none, on {name}"
        yield f"{what}: share of a core", f"{watched[0]:.1%} / {alone[0]:.1%}", "", "< 10%"
        figures = f"{1000 * watched[1]:.2f} ms / {1000 * alone[1]:.2f} ms"
        yield f"{what}: `/healthz`", figures, f"{watched[1] / alone[1]:.2f}", "≤ 2"


PARTS = {
    part.__name__: part
    for part in (one_model, two_workers, eight_workers, cost_of_a_task, reactions, idle_streams)
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--model", default="resnet50", help="a seeded model; default: resnet50")
    parser.add_argument("--runs", type=int, default=5, help="runs for each median; default: 5")
    arguments = parser.parse_args()
    model = exported_model(arguments.model)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if (programs := postgres_programs()) is None:
        sys.exit("This benchmark needs PostgreSQL, which `make tools` installs.")
    with tempfile.TemporaryDirectory() as folder, Postgres(programs) as postgres:
        bench = Bench(Path(folder), postgres, model, arguments.runs)
        rows = (row for part in arguments.parts for row in PARTS[part](bench))
        print_table(["measured", "figures", "ratio", "aim"], rows)


if __name__ == "__main__":
    main()
