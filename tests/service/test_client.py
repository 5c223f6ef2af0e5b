"""`aoe.Client`, `aoe submit` and `aoe jobs`."""

import os
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from model_builders import convolutions, one_node, save
from postgres_server import free_port

import aoe


@pytest.fixture(autouse=True)
def _name_the_service(service, monkeypatch):
    monkeypatch.setenv("AOE_SERVICE", service.url)


def test_submit_prints_what_tune_prints(cli, tmp_path):
    model = save(convolutions(20, channels=11), tmp_path, "größe 1.onnx")
    submitted = cli("submit", "--model", model, "--job_type=2", "-o", tmp_path / "net")
    assert submitted.status == 0
    assert "searched" in submitted.stdout
    assert cli("--model", model, "--job_type=2").stdout.startswith(submitted.stdout)
    assert aoe.load(tmp_path / "net.aoem").bank_misses == 0
    assert cli("submit", "--model", model, "--json").json["models"][0]["tasks"]["run"] == 0


def test_each_action_on_a_job(cli, sqlite_fleet, tmp_path, monkeypatch):
    gate = sqlite_fleet.gate_searches()
    monkeypatch.setenv("AOE_SERVICE", sqlite_fleet.serve().url)
    model = save(one_node("Relu", [1, 123]), tmp_path)
    id = cli("submit", "--model", model, "--no_wait").stdout.strip()
    assert cli("jobs", "cancel", id, "--json").json["state"] == "cancelled"
    stopped = cli("jobs", "wait", id)
    assert (stopped.status, f"aoe jobs reload {id}" in stopped.stderr) == (1, True)
    assert id in cli("jobs", "--state=cancelled").stdout
    gate.open()
    assert cli("jobs", "reload", id).status == 0
    assert cli("jobs", "--json", "wait", id).json["models"][0]["model"] == "model.onnx"
    assert "us simulated" in cli("jobs", "show", id).stdout
    assert [job["id"] for job in cli("jobs", "list", "--limit=1", "--json").json["jobs"]] == [id]
    assert cli("jobs", "log", id).stdout.endswith("Succeeded.\n")
    assert cli("jobs", "download", id, "-o", tmp_path / "net").status == 0
    assert aoe.load(tmp_path / "net.aoem").inputs["x0"].shape == (1, 123)
    assert cli("jobs", "delete", id).status == 0
    gone = cli("jobs", "show", id)
    assert (gone.status, "There is no job" in gone.stderr) == (2, True)


def test_waiting_can_time_out(sqlite_fleet):
    with aoe.Client(sqlite_fleet.serve(jobs=0).url) as client:
        job = client.submit(convolutions(88, channels=13))
        with pytest.raises(TimeoutError):
            client.wait(job, timeout=0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("submit -m absent.onnx", "does not exist"),
        ("submit -m m --soc_version Ascend310P", "Did you mean"),
        ("submit -m m --no_wait -o m", "Drop --no_wait"),
        ("jobs show ../files", "not a job's id"),
        ("jobs --limit 0", "Give 1 or more"),
        ("jobs --limit 1 show abc", "for listing"),
        ("jobs --service ftp://x", "not a service's URL"),
    ],
)
def test_bad_input(cli, words, message):
    outcome = cli(*words.split())
    assert (outcome.status, message in outcome.stderr) == (2, True)


def test_no_service_or_another_kind_of_server(cli):
    outcome = cli("jobs", "--service", f"127.0.0.1:{free_port()}")
    assert (outcome.status, "Start it with `aoe serve`" in outcome.stderr) == (1, True)
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request).start()
        outcome = cli("jobs", "--service", f"127.0.0.1:{server.server_port}")
    assert (outcome.status, "Check the URL" in outcome.stderr) == (1, True)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("ALL_PROXY", "socks5://127.0.0.1:{port}", "httpx[socks]"),
        ("https_proxy", "socks5://127.0.0.1:{port}", "httpx[socks]"),
        ("ALL_PROXY", "socks4://127.0.0.1:{port}", "Write a proxy like"),
        ("HTTP_PROXY", "http://127.0.0.1:port", "Write a proxy like"),
        ("SSL_CERT_FILE", "absent.pem", "Check SSL_CERT_FILE"),
    ],
)
def test_a_proxy_or_certificates_that_cannot_be_used(cli, monkeypatch, variable, value, message):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv(variable, value.format(port=free_port()))
    # To the client, this address is another machine's.
    outcome = cli("jobs", "--service", f"https://127.0.0.2:{free_port()}")
    assert outcome.status and len(outcome.stderr.splitlines()) == 1
    assert message in outcome.stderr
