"""`aoe bank export --format cann`, and `aoe bank import` of CANN's files."""

import io
import json
import stat
import zipfile
from dataclasses import replace

import pytest
from cann_records import (
    CHIP,
    FILE,
    SHAPE,
    edited_chip,
    half_model,
    matmul_model,
    read_records,
    record,
    write_records,
)
from workloads import npu

import aoe
from aoe.kernels.errors import ProgramError
from aoe.kernels.npu.cann.key import Key
from aoe.kernels.npu.cann.knowledge import MatmulShape
from aoe.kernels.npu.cann.shapes import is_matmul, shape_of
from aoe.kernels.npu.runner import Simulator
from aoe.records.cann import exporting

OTHER = replace(SHAPE, m=500)


@pytest.fixture
def export(cli, tmp_path):
    def run(*flags, folder=tmp_path / "out"):
        return cli("bank", "export", "--format", "cann", "--output", folder, *flags)

    return run


@pytest.fixture
def banked(cli, tmp_path):
    """The bank has a record of SHAPE, which is quicker to import than to tune."""
    assert cli("bank", "import", write_records(tmp_path / "in" / FILE, record())).status == 0


def tune(model, chip=CHIP):
    return aoe.tune(model, soc_version=chip, job_type=2, jobs=1)


def shapes_in(model):
    build = aoe.compile(model, soc_version=CHIP).build
    kernels = [k for k in build.plan.kernels if is_matmul(k.workload)]
    return [shape_of(kernel.workload, build.target.chip) for kernel in kernels]


def test_what_a_models_matmul_is_to_cann():
    linear = [("MatMul", ["x", "w"], "p", {}), ("Add", ["p", "b"], "s", {}), ("Relu", "s", "y", {})]
    assert shapes_in(half_model(linear, {"x": [4, 25, 64]}, {"w": [64, 48], "b": [48]})) == [
        MatmulShape(100, 48, 64, bias=True)
    ]
    residual = half_model(linear, {"x": [32, 64], "b": [32, 48]}, {"w": [64, 48]})
    assert shapes_in(residual) == [MatmulShape(32, 48, 64)]
    gemm = [("Gemm", ["x", "w"], "y", {"transA": 1, "transB": 1})]
    assert shapes_in(half_model(gemm, {"x": [64, 32]}, {"w": [48, 64]})) == [
        MatmulShape(32, 48, 64, trans_a=True, trans_b=True)
    ]
    with pytest.raises(ValueError, match="BatchMatMul"):
        shapes_in(half_model(linear[:1], {"x": [4, 32, 64], "w": [4, 64, 48]}))


def test_export_check_and_import_make_a_round_trip(cli, export, tmp_path, monkeypatch):
    tune(matmul_model())
    executed, check = [], Simulator.check
    monkeypatch.setattr(Simulator, "check", lambda *a: executed.append(a[1]) or check(*a))
    said = " ".join(export("--min_gain", 1).stdout.split())
    assert "loaded by CANN" in said and "may ignore" in said and "(simulated)" in said
    [written] = read_records(path := tmp_path / "out" / FILE)
    assert written["id"] == Key.of(SHAPE).id and len(written["knowledge"]) == 23
    assert [workload.output.shape for workload in executed] == [(SHAPE.m, SHAPE.n)]
    [judged] = cli("bank", "check", path, "--json").json["records"]
    assert judged["verdict"] == "ok"

    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "another"))
    assert cli("bank", "import", path, "--json").json == {"read": 1, "stored": 1, "left_out": []}
    assert cli("bank", "import", path, "--json").json["stored"] == 0
    [entry] = cli("bank", "list", "--json").json["records"]
    assert entry["cost_us"] == pytest.approx(judged["us"]) and entry["timing"] == "simulated"
    assert cli("bank", "verify").status == 0
    export("--min_gain", 1, folder=tmp_path / "again")
    assert (tmp_path / "again" / FILE).read_bytes() == path.read_bytes()


@pytest.mark.usefixtures("banked")
def test_by_default_only_a_gain_beyond_our_error_is_written(export, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "matmul_gain_error", lambda *_: 9.0)
    assert "within our error" in export().stdout and not (tmp_path / "out").exists()
    assert "is under 10" in export("--min_gain", 10).stdout
    monkeypatch.setattr(exporting, "matmul_gain_error", lambda *_: -0.01)
    said = export().stdout
    assert "1 record(s) added" in said and "CANN mostly runs MatMulV2" in said


def test_a_plain_tiling_replaces_canns_cut_of_k_only_on_request(export, tmp_path):
    tune(matmul_model(MatmulShape(48, 160, 29568)))
    assert "CANN cuts K here" in export().stdout and not (tmp_path / "out").exists()
    said = export("--min_gain", 1.25).stdout
    assert "1 record(s) added" in said and "MatMulV2" not in said


@pytest.mark.usefixtures("banked")
def test_a_tiling_that_computes_wrong_numbers_is_left_out(export, tmp_path, monkeypatch):
    def fail(*_):
        raise ProgramError("7 results differ")

    monkeypatch.setattr(Simulator, "check", fail)
    assert "7 results differ" in export("--min_gain", 1).stdout
    assert not (tmp_path / "out").exists()


def test_it_says_what_it_leaves_out(export, tmp_path):
    tune(matmul_model(MatmulShape(64, 64, 70)))
    tune(half_model([("MatMul", "ab", "y", {})], {"a": [2, 32, 32], "b": [2, 32, 32]}))
    tune(matmul_model(MatmulShape(64, 64, 64)), "Ascend310P3")
    aoe.tune(matmul_model(MatmulShape(64, 64, 64)), soc_version=CHIP, ncore=2, job_type=2, jobs=1)
    said = export("--min_gain", 1).stdout
    for reason in ("K is not aligned", "BatchMatMul", "Ascend310P3 are not known", "2core is not"):
        assert reason in said
    assert "310" not in export("--target", CHIP).stdout and not (tmp_path / "out").exists()


@pytest.mark.usefixtures("banked")
def test_the_files_own_records_are_kept_and_it_stays_writable(export, tmp_path):
    theirs = [record(OTHER), record() | {"op": "MatMulV2"}]
    path = write_records(tmp_path / "out" / FILE, theirs[0], "", *theirs)
    path.chmod(0o444)
    [summary] = export("--min_gain", 1, "--json").json["files"]
    *kept, added = read_records(path)
    assert (kept, added["id"], summary["kept"]) == (theirs, Key.of(SHAPE).id, 2)
    assert path.stat().st_mode & stat.S_IWUSR and [*path.parent.iterdir()] == [path]
    before = path.read_bytes()
    assert "already this record" in export("--min_gain", 1).stdout
    assert path.read_bytes() == before

    write_records(path, record(usedCoreNum=3))
    assert "remove that line" in export("--min_gain", 1).stdout
    assert read_records(path) == [record(usedCoreNum=3)]


@pytest.mark.usefixtures("banked")
def test_a_preset_and_its_edited_copy_both_add_to_their_one_file(cli, export, tmp_path):
    mine = "--soc_version", edited_chip(tmp_path, "l2_mib = 192", "l2_mib = 168")
    cli("bank", "import", write_records(tmp_path / "kb.json", record(OTHER)), *mine)
    export("--min_gain", 1, *mine)
    written = [each["id"] for each in read_records(tmp_path / "out" / FILE)]
    assert sorted(written) == sorted(Key.of(shape).id for shape in (SHAPE, OTHER))


@pytest.mark.usefixtures("banked")
@pytest.mark.parametrize("second", ['{"id": 1, "info', record(OTHER, usedCoreNum=3)])
def test_a_file_that_cann_could_not_load_is_not_added_to(export, tmp_path, second):
    path = write_records(tmp_path / "out" / FILE, record(OTHER), second)
    before, outcome = path.read_bytes(), export("--min_gain", 1)
    assert outcome.status == 2 and "line 2" in outcome.stderr and path.read_bytes() == before


@pytest.mark.parametrize(
    "flags", ["--format cann", "--min_gain 2", "--json", "--format cann -o x --min_gain nan"]
)
def test_flags_that_cannot_apply_are_refused(cli, flags):
    assert cli("bank", "export", *flags.replace("-o", "--output").split()).status == 2


def test_import_names_what_it_cannot_take(cli, tmp_path):
    others = record(OTHER, singleCoreM=256), record() | {"op": "Conv2D"}
    path = write_records(tmp_path / "kb.json", record(), *others, json.dumps(record())[:99])
    assert "Give one soc_version" in cli("bank", "import", path).stderr
    outcome = cli("bank", "import", path, "--soc_version", CHIP)
    assert outcome.status == 2 and "line 4" in outcome.stderr
    assert cli("bank", "list", "--json").json["records"] == []
    said = cli("bank", "import", write_records(path, record(), *others), "--soc_version", CHIP)
    for words in ("line 2 (unsafe)", "line 3 (unknown)", "1 stored", "2 left out"):
        assert words in said.stdout


@pytest.mark.usefixtures("banked")
def test_an_imported_tiling_is_the_record_of_a_models_kernel(cli):
    [kernel] = aoe.compile(matmul_model(), soc_version=CHIP).build.plan.kernels
    [entry] = cli("bank", "list", "--json").json["records"]
    assert (entry["key"], entry["target"]) == (kernel.workload.key, npu(CHIP).name)


def test_the_service_takes_and_gives_the_same_file(service, cli, export, tmp_path):
    shape = replace(SHAPE, m=496)
    path = write_records(tmp_path / "in" / FILE, record(shape), record() | {"op": "Conv2D"})
    done = service.http.post("/v1/bank/import", files={"file": (path.name, path.read_bytes())})
    assert done.json()["stored"] == 1 and "line 2" in done.json()["left_out"][0]
    for query in ({}, {"soc_version": str(path)}):
        refusal = service.http.post("/v1/bank/import", params=query, content=path.read_bytes())
        assert refusal.status_code == 422 and "soc_version" in refusal.text

    query = {"format": "cann", "target": CHIP, "min_gain": 1}
    archive = zipfile.ZipFile(io.BytesIO(service.http.get("/v1/bank/export", params=query).content))
    cli("bank", "import", path), export("--min_gain", 1)
    assert (tmp_path / "out" / FILE).read_bytes() in archive.read(FILE)
    assert all(said in archive.read("README.txt") for said in (b"loaded by CANN", b"empty folder"))
    refusal = service.http.get("/v1/bank/export", params=query | {"target": "910B3"})
    assert refusal.status_code == 422 and "No record is for '910B3'" in refusal.text
