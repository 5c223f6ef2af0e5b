"""Databases that are locked, in other encodings, or named in libpq's other ways."""

import sqlite3
from contextlib import ExitStack, closing
from unittest.mock import Mock
from urllib.parse import quote

import psycopg
import pytest
import sqlalchemy as sa
from model_builders import ModelBuilder, one_node, save
from postgres_server import free_port
from processes import wait_for
from services import Fleet

import aoe
from aoe.api.store import engines
from aoe.api.store.engines import postgres_engine


@pytest.mark.parametrize(
    ("name", "status"),
    [("jobs.sqlite", 503), pytest.param("queues.sqlite", 202, marks=pytest.mark.acceptance)],
)
def test_a_write_lock_that_a_frozen_process_keeps(sqlite_fleet, name, status):
    """The job database is the record, so a job that only cannot be queued yet is accepted."""
    service = sqlite_fleet.serve()
    body = {"model": service.upload(one_node("Relu", [1, 16]))}
    with closing(sqlite3.connect(sqlite_fleet.data / name, timeout=60)) as frozen:
        frozen.execute("BEGIN IMMEDIATE")
        answer = service.http.post("/v1/jobs", json=body)
        assert answer.status_code == status
        assert status == 202 or "A worker may be frozen" in answer.json()["detail"]
        wait_for(lambda: service.http.get("/healthz").status_code == 503)
        assert f"write lock of {name}" in service.http.get("/healthz").text
        assert service.http.get("/v1/jobs").status_code == 200
    wait_for(lambda: service.http.get("/healthz").status_code == 200)
    service.succeed(
        (answer if status == 202 else service.http.post("/v1/jobs", json=body)).json()["id"]
    )


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://aoe@127.0.0.1:{closed},127.0.0.1:{port}/{name}",
        "postgres://aoe:p%40ss@127.0.0.1:{closed},localhost:{port}/{name}?target_session_attrs=any",
        "postgresql+psycopg://aoe@{socket}:{port}/{name}",
        "postgresql://aoe@{socket}%2Fabsent:{port},{socket}:{port}/{name}",
        "postgresql:///{name}?host={socket}&port={port}&user=aoe",
        "postgresql://aoe@/{name}?host={socket}%2Fabsent,127.0.0.1&port={port}",
        "postgresql://127.0.0.1:{port}?dbname={name}&user=aoe",
        "postgresql://aoe@/{name}?host=127.0.0.1:{closed}&host=127.0.0.1:{port}",
        "postgresql://aoe:a/b?c@127.0.0.1:{port}/{name}",
    ],
)
def test_each_form_of_url_reaches_its_database(postgres, form):
    socket = quote(str(postgres.socket_folder), safe="")
    url = form.format(closed=free_port(), port=postgres.port, socket=socket, name="postgres")
    with ExitStack() as stack:
        stack.callback((engine := postgres_engine(url, 10)).dispose)
        connection = stack.enter_context(engine.connect())
        assert connection.scalar(sa.func.current_database()) == "postgres"


@pytest.mark.parametrize("url", ["postgresql://a:hush@h:port/db", "postgresql://a:hush@[::1,h/db"])
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(aoe.InputError, match="not a URL") as refusal:
        postgres_engine(url, 10)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(("trusted_seconds", "pings"), [(3600, 0), (-1, 3)])
def test_only_a_doubtful_connection_is_pinged_and_a_lost_one_is_replaced(
    postgres, monkeypatch, trusted_seconds, pings
):
    def backend():
        with engine.connect() as connection:
            return connection.scalar(sa.func.pg_backend_pid())

    url = f"postgresql://aoe@127.0.0.1:{postgres.port}/postgres"
    with ExitStack() as stack:
        stack.callback((engine := postgres_engine(url, 10)).dispose)
        first = backend()
        monkeypatch.setattr(engines, "_TRUSTED_SECONDS", trusted_seconds)
        monkeypatch.setattr(engine.dialect, "do_ping", ping := Mock(wraps=engine.dialect.do_ping))
        assert ([backend() for _ in range(3)], ping.call_count) == ([first] * 3, pings)
        with psycopg.connect(url) as admin:
            admin.execute("SELECT pg_terminate_backend(%s, 60000)", [first])
        assert backend() != first


def test_a_job_in_sql_ascii_over_a_socket(postgres, tmp_path):
    name, b = postgres.new_database("SQL_ASCII").rpartition("/")[2], ModelBuilder()
    socket = quote(str(postgres.socket_folder), safe="")
    url = f"postgresql://aoe@127.0.0.1:{free_port()},{socket}:{postgres.port}/{name}"
    model = b.model(b.conv(b.input("x", [1, 16, 8, 8]), 16, 16, name="卷积"))
    with Fleet(tmp_path, url) as fleet:
        service = fleet.serve()
        report = service.client.tune(save(model, tmp_path, "模型.onnx"), output=tmp_path / "out")
        assert service.http.get("/v1/bank?q=conv").json()["records"]
    assert (report.model, "卷积" in [op.name for op in report.operators]) == ("模型.onnx", True)
    assert aoe.load(tmp_path / "out.aoem").bank_misses == 0


@pytest.mark.acceptance
def test_a_name_that_the_databases_encoding_lacks_is_refused(postgres, tmp_path):
    with Fleet(tmp_path, postgres.new_database("LATIN1")) as fleet:
        client, model = fleet.serve(jobs=0).client, one_node("Relu", [1, 16])
        assert client.submit(save(model, tmp_path, "größe.onnx")).name == "größe.onnx"
        with pytest.raises(aoe.InputError, match="a database in UTF8"):
            client.submit(save(model, tmp_path, "模型.onnx"))
