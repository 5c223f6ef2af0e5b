"""Samples that go with a job as uploads, and the `keep_dtype` file that comes back."""

import io

import numpy as np
import pytest
from fragile_models import error_of, overflowing, rows_of
from model_builders import one_node, save

import aoe


def saved(write, *arrays, **named):
    write(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def test_submit_sends_the_samples_and_saves_the_kept_nodes(service, cli, tmp_path):
    model = overflowing(rows="n")
    np.savez(sample := tmp_path / "in.npz", **rows_of())
    flags = "-m", save(model, tmp_path), "--sample_input", sample, "--job_type=2"
    submitted = cli("submit", *flags, "--service", service.url, "-o", tmp_path / "net")
    assert "(within 1%)" in submitted.stdout
    local = aoe.compile(model, sample_input=sample)
    assert (tmp_path / "net.keep_dtype.cfg").read_text().splitlines() == local.precision.kept
    assert error_of(aoe.load(tmp_path / "net.aoem"), model, rows_of()) < 0.01


def test_the_client_sends_arrays(service):
    a, b = rows_of(2)["x"]
    model = one_node("Sub", [32], [32])
    for samples, count in (([a, b], 1), ([{"x0": a, "x1": b}, {"x0": b, "x1": a}], 2)):
        report = service.client.tune(model, sample_input=samples, job_type=2)
        assert (report.accuracy.passed, report.precision.samples) == (True, count)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.npz", saved(np.savez, **rows_of(), unused=np.zeros(3))),
        ("x.npy", saved(np.save, rows_of()["x"])),
        ("x.bin", rows_of()["x"].tobytes()),
    ],
    ids=["npz", "npy", "bin"],
)
def test_a_compilation_takes_one_uploaded_file(service, name, content):
    sample = service.upload(content, name)
    body = {"model": service.upload(overflowing()), "options": {"sample_input": sample}}
    job = service.succeed(service.http.post("/v1/compilations", json=body).json()["id"])
    result = service.client.result(job)
    assert result["accuracy"]["passed"]
    assert result["precision"]["keep_dtype"] == "model.keep_dtype.cfg"
    listing = service.http.get(f"/v1/jobs/{job.id}/keep_dtype").text
    assert listing.splitlines() == result["precision"]["kept"] != []


def test_samples_that_are_not_plain_uploads_are_refused(service, tmp_path):
    np.savez(local := tmp_path / "in.npz", **rows_of())
    pickled = service.upload(saved(np.save, np.array([{}], object)), "x.npy")
    for sample, message in (
        (str(local), "not the id of an uploaded file"),
        ({"x": [1.0]}, "holds no arrays"),
        (pickled, "x.npy is damaged, or it holds pickled objects"),
    ):
        body = {"model": service.upload(overflowing()), "options": {"sample_input": sample}}
        response = service.http.post("/v1/jobs", json=body)
        assert (response.status_code, message in response.text) == (422, True), response.text


@pytest.mark.acceptance
def test_the_samples_outlast_a_cancel(sqlite_fleet):
    gate = sqlite_fleet.gate_searches()
    service = sqlite_fleet.serve()
    sample = service.upload(saved(np.save, rows_of()["x"]), "x.npy")
    body = {"model": service.upload(overflowing()), "options": {"sample_input": sample}}
    id = service.http.post("/v1/jobs", json=body).json()["id"]
    service.client.cancel(id)
    assert service.http.delete(f"/v1/files/{sample}").status_code == 409
    gate.open()
    job = service.succeed(service.client.reload(id))
    assert service.client.result(job)["models"][0]["accuracy"]["passed"]
