"""Uploads, limits and the shared bank."""

import hashlib
import io
import json
import os
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_builders import convolutions, one_node, save, small_cnn, structured_inputs
from onnx import helper

import aoe
from aoe.api.errors import TooLargeError
from aoe.api.settings import ServiceSettings
from aoe.api.work.unpacking import Part, unpack


def zipped(entries):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(entries, **fields):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            for field, value in {"size": len(content), **fields}.items():
                setattr(entry, field, value)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def send(service, entries):
    return service.http.post("/v1/files", files=[("file", pair) for pair in entries.items()])


@pytest.fixture
def external(tmp_path):
    """A model whose weights are in a subfolder."""
    (tmp_path / "data").mkdir()
    path = tmp_path / "net.onnx"
    onnx.save(
        small_cnn(), path, save_as_external_data=True, location="data/w.bin", size_threshold=0
    )
    return path


def test_a_file_is_named_by_its_content(service):
    content = b"some bytes"
    first, second = (send(service, {name: content}).json() for name in ("a.onnx", "../../b.onnx"))
    assert first["id"] == second["id"] == hashlib.sha256(content).hexdigest()
    assert service.http.get(f"/v1/files/{first['id']}").json() == second
    assert second == {"id": first["id"], "name": "b.onnx", "size": 10, "members": []}


def test_external_data_comes_as_files_or_as_an_archive(fleet, external, tmp_path):
    service = fleet.serve()
    entries = {name: (tmp_path / name).read_bytes() for name in ("net.onnx", "data/w.bin")}
    job = service.client.submit(external)
    forms = [entries, {"net.zip": zipped(entries)}, {"net.tgz": tarred(entries)}]
    assert {send(service, form).json()["id"] for form in forms} == {job.model}
    service.client.download(service.succeed(job), tmp_path / "net.aoem")
    inputs = structured_inputs(small_cnn())
    ours, theirs = aoe.compile(external).run(inputs), aoe.load(tmp_path / "net.aoem").run(inputs)
    for name in ours:
        np.testing.assert_allclose(theirs[name], ours[name], rtol=5e-3)

    from_a_mac = {f"net/{name}": data for name, data in entries.items()} | {
        "__MACOSX/._net.onnx": b"."
    }
    body = {"model": service.upload(zipped(from_a_mac), "net.zip")}
    assert service.succeed(service.http.post("/v1/jobs", json=body).json()["id"]).has_model
    listed = service.http.get("/v1/files", params={"limit": 1}).json()
    rest = service.http.get("/v1/files", params={"cursor": listed["next"]}).json()
    assert {file["id"] for file in listed["files"] + rest["files"]} == {job.model, body["model"]}


@pytest.mark.parametrize("form", [dict, zipped, tarred])
@pytest.mark.parametrize(
    "name", ["../w", "a/../../w", "/w", "a\\..\\..\\w", "m.onnx/w", "a/" * 8 + "w"]
)
def test_no_name_leaves_its_upload(service, form, name):
    entries = {"m.onnx": b"model", name: b"weights"}
    response = send(service, entries if form is dict else {"archive": form(entries)})
    assert (response.status_code, response.json()["field"]) == (422, "file")


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_are_refused(service, tmp_path, kind):
    response = send(service, {"a.tgz": tarred({"w": b""}, type=kind, linkname=str(tmp_path))})
    assert (response.status_code, "link or a device" in response.text) == (422, True)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_external_data_cannot_be_outside_the_upload(service, external, is_absolute):
    model = onnx.load(external, load_external_data=False)
    location = str(external.parent / "data/w.bin") if is_absolute else "../../jobs.sqlite"
    model.graph.initializer[0].external_data[0].value = location
    response = service.http.post("/v1/jobs", json={"model": service.upload(model)})
    assert (response.status_code, "leads outside" in response.text) == (422, True)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(data=st.data(), form=st.sampled_from([zipped, tarred]))
def test_a_damaged_archive_gives_a_clear_error(tmp_path_factory, data, form):
    folder, content = (
        tmp_path_factory.mktemp("archive"),
        bytearray(form({"a/b": b"x" * 99, "c": b""})),
    )
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(4, len(content) - 1))] = data.draw(st.integers(0, 255))
    (folder / "archive").write_bytes(content[: data.draw(st.sampled_from([None, None, -9, 40]))])
    (folder / "out").mkdir()
    try:
        unpack(Part("archive", folder / "archive", ""), folder / "out", ServiceSettings())
    except (aoe.InputError, TooLargeError) as error:
        assert str(error).endswith(".")
    assert sorted(os.listdir(folder)) == ["archive", "out"]


def test_limits(service):
    limit, post = 4 << 20, service.http.post
    assert send(service, {"full": bytes(limit)}).status_code == 201
    many = {str(number): b"" for number in range(21)}
    for form in (
        {"over": bytes(limit + 1)},
        many,
        {"z": zipped({"a": bytes(limit + 1)})},
        {"z": zipped(many)},
    ):
        response = send(service, form)
        assert (response.status_code, "the service's max_upload" in response.text) == (413, True)
    assert post("/v1/bank/import", content=iter([bytes(limit), b"x"])).status_code == 413

    def status(content, kind="application/json"):
        return post("/v1/jobs", content=content, headers={"Content-Type": kind}).status_code

    assert status(b" " * 300_000) == status(iter([b" " * 300_000])) == 413
    for depth in (9, 100_000):
        response = post(
            "/v1/jobs",
            content=b"[" * depth + b"]" * depth,
            headers={"Content-Type": "application/json"},
        )
        assert (response.status_code, "max_nesting" in response.text) == (422, True)
    assert status(b'{"model": "\\ud800"}') == status(b"\xff") == status(b"[]") == 422
    assert status(b"{}", "text/plain") == 415
    assert post("/v1/files", files={"model": b"x"}).status_code == 422
    cut_short = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nabc'
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    assert post("/v1/files", content=cut_short, headers=multipart).status_code == 422


def function_bomb(depth):
    """Each function calls the next twice."""
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("f", 1)]
    model = one_node("f0", [1, 8], domain="f")
    for level in range(depth):
        callee = (f"f{level + 1}", "f") if level + 1 < depth else ("Relu", "")
        calls = [helper.make_node(callee[0], [a], [b], domain=callee[1]) for a, b in ("xy", "yz")]
        model.functions.append(helper.make_function("f", f"f{level}", ["x"], ["z"], calls, opsets))
    return model


@pytest.mark.parametrize(
    ("cap", "words"),
    [
        ({"parse_seconds": 4}, "took over 4 seconds, the service's parse_seconds"),
        (
            {"memory_mib": 256, "parse_seconds": 600},
            "256 MiB, the service's memory_mib|memory_mib of 256",
        ),
    ],
)
def test_reading_a_model_is_capped(sqlite_fleet, cap, words):
    service = sqlite_fleet.serve(jobs=0, **cap)
    with pytest.raises(aoe.InputError, match=words):
        service.client.submit(function_bomb(40))
    assert service.client.submit(function_bomb(2)).state == "queued"


def test_the_bank_is_imported_searched_and_used_from_afar(fleet, cli, tmp_path, monkeypatch):
    service, model = fleet.serve(jobs=0), save(convolutions(16, 48), tmp_path)
    http, report = service.http, aoe.tune(model)
    export = cli("bank", "export").stdout
    lines = export.splitlines()

    refused = http.post("/v1/bank/import", content=export[:-30])
    assert (refused.status_code, service.export()) == (422, "")
    assert f"line {len(lines)}" in refused.json()["detail"]
    as_saved = "\ufeff" + export.replace("\n", "\r\n\r\n")
    imported = http.post("/v1/bank/import", files={"file": as_saved.encode()}).json()
    assert imported == {"read": len(lines), "stored": len(lines)}
    assert http.post("/v1/bank/import", content=export).json()["stored"] == 0
    assert service.export() == export

    keys, query = [], {"limit": 2}
    while query.get("cursor", "") is not None:
        page = http.get("/v1/bank", params=query).json()
        keys += [record["key"] for record in page["records"]]
        query["cursor"] = page["next"]
    assert keys == [json.loads(line)["key"] for line in lines]
    found = http.get("/v1/bank", params={"q": "CONV 48x32x3x3"}).json()
    assert (len(found["records"]), found["total"]) == (1, len(lines))
    assert http.get("/v1/bank", params={"q": "%' OR 1=1"}).json()["records"] == []

    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "empty"))
    flags = "--model", model, "--output", tmp_path / "model", "--json"
    compiled = cli("compile", *flags, "--service", service.url).json
    assert (compiled["bank"]["misses"], compiled["latency_us"]) == (0, report.tuned_us)
    assert cli("compile", *flags).json["bank"]["hits"] == 0
