"""Processes that die in mid-job. The bank must end as an undisturbed run leaves it."""

import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest
from model_builders import ModelBuilder, convolutions, one_node
from paths import DATA
from postgres_server import Postgres, free_port, postgres_programs
from processes import wait_for
from services import Fleet, assert_no_finished_task_ran_again

import aoe
from aoe.api.settings import WorkerSettings
from aoe.api.store.state import Store
from aoe.job.tuning import JobContext, tune_model
from aoe.knowledge_bank.exchange import line_of
from aoe.knowledge_bank.sqlite import SqliteBank

MODEL = convolutions(16, 48)
JOBS = [{"Fdeeper_opat": True}, {"soc_version": "Ascend910B4"}]

slow = pytest.mark.acceptance


@cache
def undisturbed():
    with TemporaryDirectory() as folder:
        setting = JobContext(Path(folder), Path(folder))
        reports = [tune_model(MODEL, aoe.TuningOption(jobs=1, **job), setting) for job in JOBS]
        records = SqliteBank.under(Path(folder)).records()
    return [report.to_json() for report in reports], "".join(f"{line_of(r)}\n" for r in records)


def submit_all(service, gate, processes=1):
    """Return the jobs, and the deeper searches of the first that each process now holds."""
    first = service.client.submit(MODEL, **JOBS[0])
    gate.let_through(6)
    held = [gate.catch() for _ in range(processes)]
    progress = service.client.job(first).progress
    assert (progress.done, progress.total) == (6, 10)
    return [first, service.client.submit(MODEL, **JOBS[1])], held


def check_all(service, jobs):
    reports = [service.client.result(service.succeed(job))["models"][0] for job in jobs]
    assert (reports, service.export()) == undisturbed()
    for job in jobs:
        assert_no_finished_task_ran_again(service.task_events(job))


def workers_that_began(service, job, key):
    return [worker for each, _, worker in service.task_events(job) if each == key and worker]


def assert_each_task_began_once(service, job):
    began = [key for key, what, _ in service.task_events(job) if what == "began"]
    assert len(began) == len(set(began)) == service.client.job(job).progress.total


def on(quick):
    """Run a test on both databases, with at most one of them in the quick tests."""
    kinds = [pytest.param(k, marks=[] if k == quick else slow) for k in ("sqlite", "postgres")]
    return pytest.mark.parametrize("database", kinds, indirect=True)


@on("sqlite")
def test_a_killed_service_goes_on_by_itself(fleet):
    gate, service = fleet.gate_searches(), fleet.serve()
    jobs, _ = submit_all(service, gate)
    service.kill()
    gate.open()
    check_all(fleet.serve(worker_timeout=3), jobs)


@on("postgres")
def test_a_worker_that_never_returns(fleet):
    gate = fleet.gate_searches()
    service, doomed = fleet.serve(jobs=0, worker_timeout=3), fleet.work()
    jobs, [held] = submit_all(service, gate)
    doomed.kill()
    wait_for(lambda: service.client.job(jobs[0]).state == "interrupted")
    assert not list(service.client.jobs("running"))
    gate.open()
    heir = fleet.work()
    check_all(service, jobs)
    assert workers_that_began(service, jobs[0], held.key) == [doomed.id, heir.id]


@on(None)
def test_a_killed_task_process(fleet):
    gate, service = fleet.gate_searches(), fleet.serve()
    jobs, [held] = submit_all(service, gate)
    os.kill(held.pid, signal.SIGKILL)
    assert gate.catch().key == held.key
    gate.open()
    check_all(service, jobs)


@pytest.fixture
def own_postgres(require_tool):
    with Postgres(require_tool("PostgreSQL", postgres_programs())) as server:
        yield server


def test_a_restart_of_postgres(own_postgres, tmp_path):
    with Fleet(tmp_path, own_postgres.new_database()) as fleet:
        gate = fleet.gate_searches()
        service, worker = fleet.serve(jobs=0, worker_timeout=4), fleet.work(worker_timeout=4)
        jobs, _ = submit_all(service, gate)
        own_postgres.crash()
        gate.open()
        for route in ("/healthz", "/v1/jobs", "/v1/bank"):
            assert service.http.get(route).status_code == 503
        time.sleep(5)  # The outage outlasts worker_timeout.
        own_postgres.start()
        check_all(service, jobs)
        assert_each_task_began_once(service, jobs[0])
        assert "silent" not in service.errors + worker.errors


STALL_FIRST_COMMIT = """
    CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NOT EXISTS (SELECT FROM aoe_service.log WHERE text LIKE '{line}') THEN
            SET LOCAL synchronous_commit = on;
        END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER stall BEFORE INSERT ON aoe_service.log
        FOR EACH ROW WHEN (NEW.text LIKE '{line}') EXECUTE FUNCTION stall()
"""


@pytest.mark.parametrize(
    "line",
    ["Task % began %", *(pytest.param(x, marks=slow) for x in ("Task % finished.", "Succeeded."))],
)
def test_a_commit_whose_answer_is_lost_counts_once(own_postgres, tmp_path, line):
    """The commit that logs this line is on disk, and waits for an absent standby until a crash."""
    own_postgres.crash()
    own_postgres.start(synchronous_standby_names="absent", synchronous_commit="local")
    with Fleet(tmp_path, database := own_postgres.new_database()) as fleet:
        service = fleet.serve()
        with psycopg.connect(database, autocommit=True) as connection:
            connection.execute(STALL_FIRST_COMMIT.format(line=line))
            job = service.client.submit(convolutions(16))
            stalled = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
            wait_for(lambda: connection.execute(stalled).fetchone())
        own_postgres.crash()
        own_postgres.start()
        job = service.succeed(job)
        assert_each_task_began_once(service, job)
        assert len(service.task_events(job)) == 2 * job.progress.done
        assert service.client.log(job).count("Succeeded.") == 1


@slow
def test_a_frozen_worker_that_wakes_changes_nothing(postgres, tmp_path):
    with Fleet(tmp_path, postgres.new_database()) as fleet:
        gate = fleet.gate_searches()
        service, sleeper = fleet.serve(worker_timeout=3), fleet.work()
        jobs, held = submit_all(service, gate, processes=2)
        [key] = [search.key for search in held if search.pid in sleeper.children()]
        os.kill(sleeper.pid, signal.SIGSTOP)
        gate.open()
        wait_for(lambda: (key, "finished", "") in service.task_events(jobs[0]))
        os.kill(sleeper.pid, signal.SIGCONT)
        check_all(service, jobs)
        wait_for(lambda: service.http.get("/v1/status").json()["workers"] == 2)


@slow
def test_a_workflow_that_is_deleted_as_it_runs_is_no_error_but_a_fault_is(tmp_path):
    program = """
import logging, os, sys, threading
from aoe.api.settings import WorkerSettings
from aoe.api.store.epochs import Epoch
from aoe.api.work.queues import Queues, WorkItem

def run(item):
    if item.epoch.job == "faulty":
        raise KeyError("our fault")
    queues._outside_workflows.submit(queues.delete, [item]).result()

def error(*arguments, log=logging.getLogger("dbos").error, **keywords):
    log(*arguments, **keywords)
    print(type(keywords["exc_info"]).__name__, flush=True)
    logged.release()

logged, logging.getLogger("dbos").error = threading.Semaphore(0), error
queues = Queues(WorkerSettings(data=sys.argv[1], jobs=1), "worker", run, lambda job: None)
for job in ("deleted", "faulty"):
    queues.enqueue([(WorkItem(Epoch(job, 1)), 0)])
    logged.acquire(timeout=60)
os._exit(0)
"""
    command = [sys.executable, "-c", program, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["DBOSNonExistentWorkflowError", "KeyError"]
    assert done.stderr.count("Traceback") == 1 and "our fault" in done.stderr


@slow
def test_a_storm_of_kills(fleet):
    chance, port = random.Random(0), free_port()
    service, worker = fleet.serve(port=port, worker_timeout=3), fleet.work(worker_timeout=3)
    undisturbed()
    jobs = [service.client.submit(MODEL, **job) for job in JOBS]
    for victim in chance.choices(["service", "worker", "child"], k=12):
        time.sleep(chance.uniform(0, 1.5))
        if victim == "service":
            service.kill()
            service = fleet.serve(port=port, worker_timeout=3)
        elif victim == "worker":
            worker.kill()
            worker = fleet.work(worker_timeout=3)
        else:
            with suppress(ProcessLookupError):
                os.kill(chance.choice(worker.children()), signal.SIGKILL)
    check_all(service, jobs)


def test_workers_of_different_sizes_share_a_job_and_run_each_task_once(postgres, tmp_path):
    with Fleet(tmp_path, postgres.new_database()) as fleet:
        gate = fleet.gate_searches()
        service, large, small = fleet.serve(jobs=0), fleet.work(jobs=3), fleet.work(jobs=1)
        job = service.client.submit(convolutions(*range(16, 336, 16)))
        for _ in range(3 + 1):
            gate.catch()
        gate.open()
        job = service.succeed(job)
        running, most = {}, {}
        for key, _, worker in (events := service.task_events(job)):
            running[key] = worker
            most[worker] = max(most.get(worker, 0), list(running.values()).count(worker))
        assert (most[large.id], most[small.id]) == (3, 1)
        assert len(events) == 2 * len(running) == 2 * job.progress.total

        large.process.terminate()
        assert large.process.wait(60) == 0
        assert service.http.get("/v1/status").json()["processes"] == 1


def test_a_job_that_failed_on_a_limit_is_reloaded(sqlite_fleet):
    service = sqlite_fleet.serve(step_seconds=0.001)
    job = service.client.wait(service.client.submit(one_node("Relu", [1, 16])))
    assert job.state == "failed"
    assert "took over 0.001 seconds, the service's step_seconds" in job.error
    service.kill()
    service = sqlite_fleet.serve()
    assert service.succeed(service.client.reload(job)).error is None


def test_an_upgrade_takes_warnings_and_earlier_runs_from_the_log(tmp_path):
    entries = {0: "Accepted", 2: "Worker a is reading the model.", 5: "Worker b is reading it."}
    entries |= {6: "Warning: two\nlines", 9: "Cancelled.", 20: "Reloaded.", 22: "Cancelled."}
    entries |= {30: "Reloaded.", 31: "Worker a is reading it.", 34: "Failed: x", 50: "Reloaded."}
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as connection, connection:
        connection.executescript((DATA / "service_v1" / "jobs.sql").read_text())
        [id] = connection.execute("SELECT id FROM jobs WHERE state = 'succeeded'").fetchone()
        connection.execute("DELETE FROM log")
        connection.execute("UPDATE jobs SET started_at = 51, ended_at = 151 WHERE id = ?", [id])
        rows = [(id, *entry) for entry in entries.items()]
        connection.executemany("INSERT INTO log (job, at, text) VALUES (?, ?, ?)", rows)
    (store := Store(WorkerSettings(data=tmp_path))).prepare(is_service=True)
    job = store.jobs.get(id)
    assert (job.warnings, job.run_seconds) == (["two\nlines"], (9 - 2) + (34 - 31) + 100)


@slow
@pytest.mark.parametrize("stop", ["cancel", "kill"])
def test_a_cpu_job_that_goes_on_has_its_trials(sqlite_fleet, compile_cache, stop):
    gate, service = sqlite_fleet.gate_searches(), sqlite_fleet.serve()
    b = ModelBuilder()
    product = b.node("MatMul", b.input("x", [48, 64]), b.input("y", [64, 96]))
    job = service.client.submit(b.model(product), soc_version="cpu", job_type=2)
    gate.stop_after_trials(3)
    gate.let_through(1)
    with closing(sqlite3.connect(sqlite_fleet.data / "jobs.sqlite")) as connection:

        def stored():
            return [json.loads(text) for (text,) in connection.execute("SELECT entry FROM trials")]

        wait_for(lambda: len(stored()) == 3)
        before = stored()
        if stop == "cancel":
            first_seconds = service.client.cancel(job).run_seconds
            service.client.reload(job)
        else:
            service.kill()
            service = sqlite_fleet.serve()
        gate.let_through(1)
        wait_for(lambda: len(stored()) > 3)
        assert stored()[:3] == before
        assert stored()[3][0] not in [schedule for schedule, _ in before]
    if stop == "cancel":
        job = service.client.cancel(job)
        second_seconds = (job.ended_at - job.started_at).total_seconds()
        assert job.run_seconds == pytest.approx(first_seconds + second_seconds, abs=0.01)
