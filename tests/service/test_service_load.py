"""Many clients, a large upload, and requests drawn from the schema."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import httpx
import pytest
from model_builders import convolutions, one_node, small_cnn
from processes import finish
from services import memory_mib


def run_clients(service, models, jobs):
    """32 clients submit their shares at once, and poll as a dashboard does until all have ended."""
    ids = [service.upload(model) for model in models]

    def client(number):
        with httpx.Client(base_url=service.url, timeout=300, trust_env=False) as http:
            bodies = ({"model": ids[n % len(ids)]} for n in range(number, jobs, 32))
            waiting = [
                http.post("/v1/jobs", json=b).raise_for_status().json()["id"] for b in bodies
            ]
            for id in waiting:
                while not http.get(f"/v1/jobs/{id}").raise_for_status().json()["ended_at"]:
                    for route in ("/v1/jobs?limit=20", "/v1/status", "/v1/bank?limit=5"):
                        http.get(route).raise_for_status()
                    time.sleep(1)
            return waiting

    with ThreadPoolExecutor(32) as pool:
        accepted = {id for share in pool.map(client, range(32)) for id in share}
    assert len(accepted) == jobs
    assert accepted <= {job.id for job in service.client.jobs("succeeded")}, service.errors
    assert service.errors == ""


def test_thirty_two_submit_at_once_on_sqlite(sqlite_fleet):
    run_clients(sqlite_fleet.serve(), [one_node("Relu", [1, 16])], jobs=32)


def test_an_idle_connection_stays_open_for_longer_than_a_client_reuses_it(service):
    with closing(HTTPConnection(service.url.removeprefix("http://"))) as connection:
        for pause in (0, httpx.Limits().keepalive_expiry + 1):
            time.sleep(pause)
            connection.request("GET", "/healthz")
            assert connection.getresponse().read() == b'{"status":"ok"}'


@pytest.mark.acceptance
def test_two_hundred_jobs_from_thirty_two_clients(fleet):
    service = fleet.serve(jobs=2)

    def memory_after(channels):
        run_clients(service, [convolutions(8 * n, channels=channels) for n in range(1, 26)], 200)
        return memory_mib(service.pid), sum(map(memory_mib, service.children()))

    # The first round starts every thread and child. The second must add nothing to speak of.
    first, second = memory_after(16), memory_after(32)
    print(f"MiB of the server and of its children: {first}, then {second}")
    assert second[0] < first[0] * 1.1
    assert second[1] < first[1] * 1.15


@pytest.mark.acceptance
def test_a_gibibyte_upload_is_streamed(fleet, tmp_path):
    service = fleet.serve(jobs=0)
    service.upload(b"a first request")
    before = memory_mib(service.pid)
    with (tmp_path / "large").open("w+b") as file:
        file.truncate(1 << 30)
        answer = service.http.post("/v1/files", files={"file": file}).json()
    growth = memory_mib(service.pid, "VmHWM") - before
    print(f"The peak is {growth:.0f} MiB higher")
    assert (answer["size"], growth < 100) == (1 << 30, True)
    assert service.http.delete(f"/v1/files/{answer['id']}").status_code == 204


@pytest.mark.parametrize(
    ("database", "examples"),
    [
        ("postgres", 10),
        pytest.param("postgres", 150, marks=pytest.mark.acceptance),
        pytest.param("sqlite", 150, marks=pytest.mark.acceptance),
    ],
    indirect=["database"],
)
def test_schemathesis_finds_nothing(fleet, tmp_path, examples):
    service = fleet.serve(token="sesame")
    job = service.succeed(service.client.submit(small_cnn()))
    # Random ids would get nothing but 404 and 422.
    (tmp_path / "schemathesis.toml").write_text(f"""
        dictionaries.jobs.values = ["{job.id}"]
        dictionaries.models.values = ["{job.model}"]
        [parameters]
        "path.id" = {{ dictionary = "jobs", probability = 0.5 }}
        "body.model" = {{ dictionary = "models", probability = 0.8 }}
    """)
    ran = finish(
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"),
        *("--header", "Authorization: Bearer sesame", "--seed=1", f"--max-examples={examples}"),
        # No schema can say which ids exist, or which options fit a model.
        *("--checks=all", "--exclude-checks=positive_data_acceptance"),
        *("--suppress-health-check=too_slow", "--request-timeout=120"),
        cwd=tmp_path,
    )
    assert ran.returncode == 0, ran.stdout[-12000:]
