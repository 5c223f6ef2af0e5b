"""The Compose file, whose commands are run here as plain processes, and a proxy in front."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from model_builders import convolutions, small_cnn
from nginx import PREFIX
from paths import ROOT
from postgres_server import free_port
from processes import finish
from services import Fleet, Process, Service
from sites import deployed

import aoe

COMPOSE_FILE = ROOT / "docker-compose.yml"
SECRETS = {"AOE_TOKEN": "sesame", "POSTGRES_PASSWORD": "hush"}


def test_the_compose_files_commands_make_a_fleet(require_tool, postgres, tmp_path, monkeypatch):
    is_plugin = not shutil.which("docker-compose")
    require_tool("docker-compose", not is_plugin or shutil.which("docker"))
    config = [*(["docker", "compose"] if is_plugin else ["docker-compose"]), "-f", COMPOSE_FILE]
    config += ["config", "--format=json"]
    assert "POSTGRES_PASSWORD" in finish(*config, env=os.environ | {"AOE_TOKEN": "x"}).stderr
    services = json.loads(finish(*config, env=os.environ | SECRETS).stdout)["services"]

    database, port = postgres.new_database(), free_port()
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    here = {
        "postgresql://aoe@postgres:5432/aoe": database,
        "0.0.0.0": "127.0.0.1",
        ":8000": f":{port}",
        "$$": "$",
    }

    def moved(text):
        for inside, outside in here.items():
            text = text.replace(inside, outside)
        return text

    def settings(name, number=0):
        given = services[name]["environment"].items()
        own = {key[4:].lower(): moved(value) for key, value in given if key.startswith("AOE_")}
        return own | {"port": port, "data": tmp_path / f"{name}{number}"}

    def is_healthy(name):
        kind, *words = map(moved, services[name]["healthcheck"]["test"])
        environment = os.environ | {"AOE_DATA": str(settings(name)["data"])}
        shell = ["sh", "-c"] if kind == "CMD-SHELL" else []
        return finish(*shell, *words, env=environment).returncode == 0

    with Fleet(tmp_path) as fleet:
        assert not is_healthy("service")
        assert not is_healthy("worker")
        command = map(moved, services["service"]["command"])
        service = fleet.start(Service, command, settings("service")).connect(SECRETS["AOE_TOKEN"])
        for number in range(services["worker"]["deploy"]["replicas"]):
            fleet.start(Process, services["worker"]["command"], settings("worker", number))
        assert service.succeed(service.client.submit(small_cnn())).has_model
        assert service.http.get("/v1/status").json()["workers"] == 2
        assert is_healthy("service")
        assert is_healthy("worker")


@pytest.mark.acceptance
def test_the_clients_behind_a_tls_proxy_under_a_prefix(
    request, browser, cli, tmp_path, monkeypatch
):
    with deployed(request, "nginx", is_gated=True) as site:
        refusal = cli("jobs", "--service", site.url)
        assert (refusal.status, "set SSL_CERT_FILE" in refusal.stderr) == (1, True)
        for name, value in site.variables.items():
            monkeypatch.setenv(name, value)
        with aoe.Client(site.url) as client:
            # A search waits until the one before it is seen, so a proxy that buffers would hang.
            counts, released = set(), 0
            for job in client.watch(client.submit(convolutions(256, channels=256))):
                counts.add(job.progress.done)
                if released == job.progress.done < job.progress.total:
                    site.gate.let_through(1)
                    released += 1
            assert (job.state, counts) == ("succeeded", {0, 1, 2, 3})
            client.download(job, tmp_path / "net.aoem")
            with client.connection.stream(
                "POST", "/v1/compilations", json={"model": job.model}
            ) as answer:
                assert answer.headers["location"].startswith(f"{PREFIX}/v1/jobs/")
        assert aoe.load(tmp_path / "net.aoem").bank_misses == 0
        with site.dashboard(browser) as dashboard:
            [cookie] = dashboard.page.context.cookies()
            assert (cookie["path"], cookie["secure"], cookie["httpOnly"]) == (PREFIX, True, True)
