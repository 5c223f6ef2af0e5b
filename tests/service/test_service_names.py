"""Users' names, which must come back from the service as they were sent."""

import io
import json
import tarfile
import zipfile

import pytest
from model_builders import ModelBuilder, one_node, save


@pytest.mark.parametrize(
    "name", ['"a".onnx', "two\nlines.onnx", "模型\N{IDEOGRAPHIC SPACE}一.onnx", "50%25; b=c.onnx"]
)
def test_an_upload_keeps_its_name(service, name):
    assert service.http.get(f"/v1/files/{service.upload(b'named', name)}").json()["name"] == name
    together = [("file", (name, b"one")), ("file", (f"data/{name}", b"two"))]
    members = service.http.post("/v1/files", files=together).json()["members"]
    assert set(members) == {name, f"data/{name}"}


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_an_archive_that_does_not_say_its_encoding(service, encoding):
    name, as_zip, as_tar = "模型/权重.bin", io.BytesIO(), io.BytesIO()
    stand_in = b"x" * len(name.encode(encoding))
    with zipfile.ZipFile(as_zip, "w") as archive:
        archive.writestr(stand_in.decode(), b"")
    with tarfile.open(
        fileobj=as_tar, mode="w", format=tarfile.GNU_FORMAT, encoding=encoding
    ) as tar:
        tar.addfile(tarfile.TarInfo(name))
    for content in (as_zip.getvalue().replace(stand_in, name.encode(encoding)), as_tar.getvalue()):
        assert service.http.get(f"/v1/files/{service.upload(content)}").json()["members"] == [name]


def test_single_operators_keep_their_names(service, cli, tmp_path):
    tensor = {"format": "ND", "shape": [8, 16], "type": "float16"}
    add = {"op": "Add", "input_desc": [tensor, tensor], "output_desc": [tensor]}
    names = {"加法": "加法", "求和": "求和", "जोड़": "जोड़", "../a b": "_a_b", "长" * 99: "长" * 42}
    (path := tmp_path / "ops.json").write_text(json.dumps([add | {"name": n} for n in names]))
    flags = "--singleop", path, "--output"
    assert cli("submit", "--service", service.url, *flags, tmp_path / "theirs").status == 0
    assert cli("compile", *flags, tmp_path / "ours").status == 0
    for folder in ("theirs", "ours"):
        assert {file.stem for file in (tmp_path / folder).iterdir()} == set(names.values())


def test_a_line_break_in_a_name_splits_no_row(service, cli, tmp_path):
    b = ModelBuilder()
    model = b.model(b.conv(b.input("x", [1, 16, 8, 8]), 16, 16, name='two\n"lines"'))
    path = save(model, tmp_path, 'a\n"b".onnx')
    submitted = cli("submit", "--service", service.url, "-m", path)
    assert any(row.startswith('two\\n"lines" ') for row in submitted.stdout.splitlines())
    _, row = cli("jobs", "--service", service.url, "--limit=1").stdout.splitlines()[:2]
    assert 'a\\n"b".onnx' in row and "succeeded" in row
    download = service.http.get(f"/v1/jobs/{row.split()[0]}/model")
    assert download.headers["content-disposition"].endswith("UTF-8''a%20%22b%22.aoem")


def test_warnings_are_data_whatever_the_log_level(service, cli, tmp_path):
    path = save(one_node("Relu", [1, 24]), tmp_path)
    submitted = cli("submit", "--service", service.url, "-m", path, "--seed=3", "--log=error")
    job, warning = next(service.client.jobs()), "Only the deeper search is random"
    assert [text.startswith(warning) for text in job.warnings] == [True]
    assert submitted.stderr.count(f"warning: {warning}") == 1
    assert warning not in service.client.log(job)
