"""The token, other sites' pages, and what stops a service from starting."""

import socket
import sqlite3
import sys
from contextlib import closing

import httpx
import pytest
from postgres_server import free_port
from processes import AOE, finish

import aoe


def test_the_token_guards_every_route_but_the_health_check(sqlite_fleet):
    service = sqlite_fleet.serve(jobs=0, token="sesame")
    documented = service.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in documented.items() for method in methods]
    routes += [("get", path) for path in ("/", "/docs", "/openapi.json", "/static/dashboard.js")]
    strangers = [{}, {"Authorization": "Bearer sesam"}, {"Cookie": "aoe_access=sesame"}]
    with httpx.Client(base_url=service.url, trust_env=False) as stranger:
        for headers in [*strangers, {"Authorization": b"Bearer \xff"}]:
            open_routes = [
                path
                for method, path in [*routes, ("post", "/sign-in")]
                if stranger.request(method, path, headers=headers).status_code != 401
            ]
            assert open_routes == ["/healthz"]

        stranger.post("/sign-in", headers={"Authorization": "bearer sesame"})
        assert stranger.get("/v1/jobs").status_code == 200
        from_another_port = {"Origin": "http://127.0.0.1:1"}
        assert stranger.post("/v1/jobs", headers=from_another_port).status_code == 403
    with pytest.raises(aoe.ServiceError, match="AOE_TOKEN"):
        list(aoe.Client(service.url).jobs())


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"},
    ],
)
def test_another_sites_page_cannot_submit(service, headers):
    response = service.http.post("/v1/files", files={"file": b"x"}, headers=headers)
    assert response.status_code == 403
    own = service.http.post("/v1/files", files={"file": b"x"}, headers={"Origin": service.url})
    assert own.status_code == 201


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("serve --host 0.0.0.0", "needs a token"),
        ("serve --host=", "needs a token"),
        ("serve --host 0.0.0.0 --token=", "Bad token"),
        ("serve --port 70000", "Bad port"),
        ("serve --database sqlite:///x", "not a postgresql:// URL"),
        ("worker --jobs 0", "at least 1"),
        ("worker", "There is no service in"),
    ],
)
def test_bad_settings_are_refused(cli, words, message):
    outcome = cli(*words.split())
    assert (outcome.status, message in outcome.stderr) == (2, True)


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_another_system_is_refused_in_one_line(command):
    script = f"""
import sys
from aoe.cli import main
sys.modules.update(fcntl=None, resource=None)
import aoe.api.commands.{command}
sys.platform = "win32"
sys.exit(main(["{command}"]))
"""
    ran = finish(sys.executable, "-P", "-c", script)
    assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1)
    assert f"`aoe {command}` needs Linux" in ran.stderr


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = cli("serve", "--port", taken.getsockname()[1])
    assert (outcome.status, "Address already in use" in outcome.stderr) == (1, True)


def test_an_absent_database_is_named_without_its_password():
    ran = finish(*AOE, "worker", f"--database=postgresql://me:hush@127.0.0.1:{free_port()}/team")
    assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1)
    assert "'team' in PostgreSQL cannot be used" in ran.stderr
    assert "hush" not in ran.stderr


@pytest.mark.parametrize("is_newer", [True, False])
def test_a_newer_or_damaged_job_database_is_left_alone(tmp_path, is_newer):
    path = tmp_path / "jobs.sqlite"
    if is_newer:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript("CREATE TABLE format (version); INSERT INTO format VALUES (9)")
    else:
        path.write_text("not a database " * 99)
    ran = finish(*AOE, "worker", "--data", tmp_path)
    assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1)
    assert ("has format 9" if is_newer else "restore it from a backup") in ran.stderr
