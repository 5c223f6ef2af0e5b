"""`aoe sweep`, against tunes of the same chips written as files."""

import csv
from xml.etree import ElementTree

import pytest
from model_builders import ModelBuilder, one_node, save, write_chip

import aoe
from aoe.kernels.npu.chip import preset_text
from aoe.support.figures import rounded


def layer(batch="n"):
    b = ModelBuilder()
    return b.model(b.node("MatMul", b.input("x", [batch, 256]), b.weight(256, 128)))


def test_each_point_is_a_tune_of_that_chip_at_that_batch(cli, tmp_path):
    model, table, plot = save(layer(), tmp_path), tmp_path / "s.csv", tmp_path / "s.svg"
    flags = "--set", "DRAM_gb_per_s = 1, 500", "--batch", "16,512", "--jobs", 1
    points = cli("sweep", "-m", model, *flags, "--csv", table, "--plot", plot, "--json").json[
        "points"
    ]
    settings = [(point["dram_gb_per_s"], point["batch"]) for point in points]
    assert settings == [(1, 16), (1, 512), (500, 16), (500, 512)]
    assert cli("bank", "list", "--json").json["records"] == []
    assert points[0]["bottleneck"] == "DRAM" != points[2]["bottleneck"]

    for point, (rate, batch) in zip(points, settings, strict=True):
        chip = str(write_chip(tmp_path, dram_gb_per_s=rate))
        options = {"soc_version": chip, "input_shape": f"x:{batch},256"}
        assert point["latency_us"] == pytest.approx(
            aoe.tune(model, jobs=1, **options).tuned_us, rel=0.01
        )
        assert point["memory_bytes"] == aoe.compile(model, **options).memory_bytes
        # The input and the output in float32, and the weights in float16.
        assert point["dram_bytes"] >= 4 * batch * (256 + 128) + 2 * 256 * 128
        assert not point["calibrated"]

    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["latency_us"]) for row in rows] == [p["latency_us"] for p in points]
    words = list(ElementTree.parse(plot).getroot().itertext())
    assert "Ascend310P3 dram_gb_per_s=500 batch=16" in words
    assert all({rounded(p["latency_us"]), p["bottleneck"]} <= set(words) for p in points)


def test_unchanged_chips_use_the_bank(cli, tmp_path):
    model = save(layer(16), tmp_path)
    outcome = cli("sweep", "-m", model, "--soc_version", "ascend310,Ascend310P3", "--jobs", 1)
    for line, chip in zip(
        outcome.stdout.splitlines()[1:], ["Ascend310", "Ascend310P3"], strict=True
    ):
        compiled = aoe.compile(model, soc_version=chip)
        assert line.split()[:2] == [chip, rounded(compiled.latency_us)] and "simulated" in line
        assert compiled.bank_misses == 0


def test_chips_of_one_name_are_told_apart(cli, tmp_path):
    (copy := tmp_path / "copy.toml").write_text(preset_text("Ascend310"))
    flags = "--soc_version", f"Ascend310,{copy}", "--jobs", 1, "--json"
    points = cli("sweep", "-m", save(layer(16), tmp_path), *flags).json["points"]
    assert [point["soc_version"] for point in points] == ["Ascend310", str(copy)]


@pytest.mark.parametrize("figure", ["dram_gib=0.00001,1", "l0c_kib=0.1,256"])
def test_a_chip_that_is_too_small_is_a_row(cli, tmp_path, figure):
    flags = "--set", figure, "--jobs", 1, "--plot", tmp_path / "s.svg", "--json"
    outcome = cli("sweep", "-m", save(layer(16), tmp_path), *flags)
    small, large = outcome.json["points"]
    assert small["latency_us"] is None and small["error"] in outcome.stderr
    assert large["latency_us"] and large["error"] is None
    assert (tmp_path / "s.svg").read_text().count("does not fit") == 1


def test_the_batch_replaces_only_the_first_size(cli, tmp_path):
    model = save(one_node("Relu", ["n", "length"]), tmp_path)
    words = "sweep", "-m", model, "--batch", 64, "--jobs", 1, "--json"
    assert "leaves dimensions unfixed" in cli(*words).stderr
    [point] = cli(*words, "--input_shape", "x0:1,128").json["points"]
    assert point["memory_bytes"] == aoe.compile(model, input_shape="x0:64,128").memory_bytes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set l2_mib", "as in l2_mib=8,16"),
        ("--set l2_mib=1 --set L2_MIB=2", "each figure once"),
        ("--set l3_mib=1", "no figure 'l3_mib'"),
        ("--set l2_mib=big", "Give a number"),
        ("--set l2_mib=8,-1", "not valid with those figures"),
        ("--soc_version Ascend310,Nothing", "neither a preset"),
        ("--batch 1,0", "at least 1"),
        ("--batch 2", "fixes its batch"),
        (f"--set count={','.join(map(str, range(1, 300)))}", "299 points"),
        ("--set gb_per_s=1,100", "dram_gb_per_s"),
        ("--csv s.svg --plot s.svg", "--plot and --csv are both"),
        ("--plot s.png", "s.svg"),
        ("-m m.aoem", "Give its source"),
    ],
)
def test_bad_input(cli, tmp_path, flags, message):
    outcome = cli("sweep", "-m", save(layer(16), tmp_path), *flags.split())
    assert outcome.status == 2 and message in outcome.stderr
