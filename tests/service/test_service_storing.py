"""Jobs that go on while PostgreSQL stores their files, and processes that die meanwhile."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from model_builders import convolutions, save
from postgres_server import free_port
from processes import wait_for
from services import Fleet, assert_no_finished_task_ran_again

import aoe

WRITERS = "FROM pg_locks WHERE relation = 'aoe_service.chunks'::regclass AND NOT granted"

slow = pytest.mark.acceptance


@pytest.fixture
def fleet(postgres, tmp_path):
    with Fleet(tmp_path, postgres.new_database()) as processes:
        yield processes


@contextmanager
def storing_held_up(fleet):
    """Let nobody write files' bytes. Provides a function that waits until someone tries."""
    with psycopg.connect(fleet.database) as connection:
        connection.execute("LOCK aoe_service.chunks IN SHARE MODE")
        yield lambda: wait_for(lambda: connection.execute(f"SELECT {WRITERS}").rowcount)


def assert_downloads_whole(service, job, folder):
    service.client.download(job, folder / "out.aoem")
    assert aoe.load(folder / "out.aoem").bank_misses == 0


@slow
def test_a_job_runs_while_its_upload_is_stored_and_is_accepted_only_then(fleet, tmp_path):
    model, port = save(convolutions(16), tmp_path), free_port()
    service = fleet.serve(port=port)
    with ThreadPoolExecutor() as pool:
        with storing_held_up(fleet):
            submission = pool.submit(service.client.submit, model)
            wait_for(lambda: any(job.progress.done for job in service.client.jobs()))
            assert not submission.done()
            service.kill()
        # The client was promised nothing, and sends the model again.
        service = fleet.serve(port=port, worker_timeout=2)
        job = submission.result(timeout=120)
    assert [each.id for each in service.client.jobs()] == [job.id]
    assert_downloads_whole(service, service.succeed(job), tmp_path)


def test_a_result_comes_before_its_model_which_outlives_a_kill(fleet, tmp_path):
    service = fleet.serve(jobs=0, worker_timeout=2)
    job = service.client.submit(convolutions(16))
    with storing_held_up(fleet) as wait_for_a_writer:
        doomed = fleet.work()
        result = service.client.result(job := service.succeed(job))
        wait_for_a_writer()
        doomed.kill()
    refusal = service.http.get(f"/v1/jobs/{job.id}/model")
    assert (refusal.status_code, "aoe worker" in refusal.text) == (503, True)
    assert (service.client.job(job).state, service.client.result(job)) == ("succeeded", result)
    fleet.work()
    assert_downloads_whole(service, job, tmp_path)
    assert (service.client.job(job), service.client.result(job)) == (job, result)
    assert service.client.log(job).count("Succeeded.") == 1
    assert_no_finished_task_ran_again(service.task_events(job))


@slow
def test_other_machines_wait_for_an_upload_that_is_held(fleet, tmp_path):
    holder, other = fleet.serve(jobs=0), fleet.serve()
    content = convolutions(16).SerializeToString()
    with ThreadPoolExecutor() as pool:
        with storing_held_up(fleet) as wait_for_a_writer:
            held = holder.http.post(
                "/v1/files", files={"file": content}, headers={"Prefer": "respond-async"}
            )
            assert held.status_code == 202
            wait_for_a_writer()
            body = {"model": held.json()["id"]}
            answers = [pool.submit(s.http.post, "/v1/jobs", json=body) for s in (holder, other)]
            again = pool.submit(other.upload, content)
            wait_for(lambda: list(holder.client.jobs("running")))
            assert not any(each.done() for each in (*answers, again))
        assert again.result() == body["model"]
        ids = [answer.result().raise_for_status().json()["id"] for answer in answers]
    for id in ids:
        assert_downloads_whole(holder, holder.succeed(id), tmp_path)
        holder.client.delete(id)
    assert holder.http.delete(f"/v1/files/{body['model']}").status_code == 204
    with psycopg.connect(fleet.database, autocommit=True) as connection:
        wait_for(lambda: not connection.execute("SELECT FROM aoe_service.chunks").rowcount)


@slow
def test_an_upload_that_the_database_fails_to_store_is_sent_again(fleet, tmp_path):
    service = fleet.serve()
    with ThreadPoolExecutor() as pool, psycopg.connect(fleet.database, autocommit=True) as admin:
        with storing_held_up(fleet) as wait_for_a_writer:
            submission = pool.submit(service.client.submit, convolutions(16))
            [first] = wait_for(lambda: list(service.client.jobs()))
            wait_for_a_writer()
            admin.execute(f"SELECT pg_terminate_backend(pid) {WRITERS}")
            # Or else the job might store its model first, and then need the upload no more.
            wait_for(lambda: first.id not in [each.id for each in service.client.jobs()])
        job = submission.result(timeout=120)
    assert [each.id for each in service.client.jobs()] == [job.id] != [first.id]
    assert_downloads_whole(service, service.succeed(job), tmp_path)


@slow
def test_a_job_that_is_deleted_while_it_is_stored_leaves_no_file(fleet):
    service = fleet.serve(jobs=0)
    job = service.client.submit(convolutions(16))
    with storing_held_up(fleet) as wait_for_a_writer:
        fleet.work()
        service.succeed(job)
        wait_for_a_writer()
        service.client.delete(job)
    with psycopg.connect(fleet.database, autocommit=True) as connection:
        left = "SELECT (SELECT count(*) FROM aoe_service.strays), count(*) FROM aoe_service.chunks"
        wait_for(lambda: connection.execute(left).fetchone() == (0, 1))
