"""What the first release stored opens whole, even after a migration that was killed."""

import json
import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import killed_opener
import psycopg
import pytest
import sqlalchemy as sa
from model_builders import convolutions
from paths import DATA
from processes import finish, start
from services import DEEPEST, assert_no_finished_task_ran_again

import aoe
from aoe.knowledge_bank.location import LOCATION

RELEASE = "18686b5"
STORED = DATA / "service_v1"
MODEL = convolutions(16, 48)

on_both_databases = pytest.mark.parametrize(
    "database", ["sqlite", pytest.param("postgres", marks=pytest.mark.acceptance)], indirect=True
)


def restore(fleet):
    """Give a fleet the first release's job database and bank, with a job under way."""
    if fleet.database:
        with psycopg.connect(fleet.database) as connection:
            connection.execute((STORED / "postgres.sql").read_text())
        return
    shutil.copytree(STORED / "files", fleet.data / "files")
    (bank := fleet.data / "bank" / LOCATION).parent.mkdir(parents=True)
    for path, dump in (
        (fleet.data / "jobs.sqlite", STORED / "jobs.sql"),
        (bank, DATA / "bank_v1.sql"),
    ):
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(dump.read_text())


def tables_of(fleet):
    """Return the rows of every table of the job database and the bank."""
    places = [
        (f"sqlite:///{fleet.data / name}", None) for name in ("jobs.sqlite", "bank" / LOCATION)
    ]
    if fleet.database:
        url = fleet.database.replace("postgresql:", "postgresql+psycopg:")
        places = [(url, "aoe_service"), (url, "aoe_bank")]
    tables = {}
    for url, schema in places:
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
            for name in sa.inspect(connection).get_table_names(schema):
                query = sa.select(sa.text("*")).select_from(sa.table(name, schema=schema))
                tables[name] = [dict(row) for row in connection.execute(query).mappings()]
    return tables


def assert_nothing_is_lost(before, now):
    for name in before.keys() - {"format", "alembic_version"}:
        assert len(now[name]) == len(before[name]), name
        for row in before[name]:
            assert any(row.items() <= other.items() for other in now[name]), name


@on_both_databases
def test_a_migration_that_is_killed_at_any_write_loses_nothing(fleet):
    restore(fleet)
    before, versions = tables_of(fleet), set()
    assert all(before[name] for name in ("jobs", "tasks", "records"))
    fleet.data.mkdir(exist_ok=True)
    environment = os.environ | {"TUNE_BANK_PATH": str(fleet.data / "bank")}
    words = sys.executable, killed_opener.__file__, fleet.data, fleet.database or ""
    with start(*words, stdin=-1, env=environment) as opener:
        # What is committed is not done again, so the count starts afresh after each change.
        step, last = 1, before
        while True:
            print(step, file=opener.stdin, flush=True)
            status, now = int(opener.stdout.readline()), tables_of(fleet)
            assert_nothing_is_lost(before, now)
            if status != -signal.SIGKILL:
                break
            versions.add((now["format"][0]["version"], now["alembic_version"][0]["version_num"]))
            step, last = step + 1 if now == last else 1, now
        assert (status, opener.communicate()[1]) == (0, "")
    assert versions == {(1, "0001"), (2, "0001"), (2, "0002")}
    assert (len(now["entries"]), now["backlog"]) == (len(before["records"]), [])


@on_both_databases
def test_the_first_releases_store_opens_whole_with_a_job_under_way(fleet, tmp_path):
    """It has a job that succeeded, one that was cancelled, and one whose service was killed."""
    restore(fleet)
    before = tables_of(fleet)
    banked, jobs = {row["key"] for row in before["records"]}, {j["id"]: j for j in before["jobs"]}
    service = fleet.serve(keep_days=0, worker_timeout=2)
    killed, cancelled, succeeded = service.client.jobs()
    assert (succeeded.state, cancelled.state) == ("succeeded", "cancelled")
    assert succeeded.run_seconds == pytest.approx(
        (succeeded.ended_at - succeeded.started_at).total_seconds(), abs=1e-3
    )
    assert jobs[killed.id]["state"] == "running"
    assert cancelled.progress.done == jobs[cancelled.id]["done"] > 0
    service.client.download(succeeded, tmp_path / "model.aoem")
    assert aoe.load(tmp_path / "model.aoem").bank_misses == 0
    assert service.http.get(f"/v1/jobs/{succeeded.id}/report").status_code == 200
    for job in (killed, service.client.reload(cancelled)):
        assert service.succeed(job).has_model
        assert_no_finished_task_ran_again(service.task_events(job))
    found = service.http.get("/v1/bank", params={"q": "ascend", "limit": 500}).json()
    assert banked <= {record["key"] for record in found["records"]}
    assert found["total"] == len(found["records"]) == len(service.export().splitlines())


@pytest.mark.acceptance
def test_a_job_that_the_first_release_was_running_goes_on(fleet, tmp_path, monkeypatch):
    """The release itself is run, from the repository's history."""
    archive, release = tmp_path / "release.tar", tmp_path / "release"
    if finish("git", "archive", "-o", archive, RELEASE, cwd=Path(__file__).parents[2]).returncode:
        pytest.skip("needs the repository's history")
    release.mkdir()
    assert finish("tar", "xf", archive, "-C", release).returncode == 0
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(release))
        old = fleet.serve()
    job = old.client.submit(MODEL, **DEEPEST)
    old.wait_until_done(job, 7)
    old.kill()
    before = tables_of(fleet)
    assert before["alembic_version"] == [{"version_num": "0001"}]
    assert [row["state"] for row in before["jobs"]] == ["running"]

    service = fleet.serve(worker_timeout=2)
    assert service.succeed(job).has_model
    assert_no_finished_task_ran_again(service.task_events(job))
    keys = {json.loads(line)["key"] for line in service.export().splitlines()}
    assert {row["key"] for row in before["records"]} <= keys
