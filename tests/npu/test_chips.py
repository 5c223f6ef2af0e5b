"""Presets and users' chip files."""

import codecs
import subprocess
import sys

import pytest

from aoe.kernels.errors import ChipError
from aoe.kernels.npu.chip import load_chip, preset_names, preset_text
from aoe.kernels.npu.constants import CONSTANTS, fitted_text
from aoe.options.targets import find_target

TEXT = preset_text("Ascend310P3")
PUBLISHED_TFLOPS = {
    "Ascend310": 11.1,
    "Ascend310B1": 10.0,
    "Ascend310P3": 69.5,
    "Ascend910A": 262,
    "Ascend910B1": 364,
    "Ascend910B2": 354,
    "Ascend910B3": 295,
    "Ascend910B4": 270,  # At the 1650 MHz that a board ran at.
}


def from_bytes(folder, content):
    (folder / "chip.toml").write_bytes(content)
    return find_target(str(folder / "chip.toml"))


def test_each_preset_has_its_published_peak():
    peaks = {
        name: 2e6 / find_target(name).runner.roofline.bound(10**12, 0) for name in preset_names()
    }
    assert peaks == pytest.approx(PUBLISHED_TFLOPS, rel=0.005)


def test_targets_lists_the_presets_and_prints_one_that_loads(cli, tmp_path):
    assert [chip["name"] for chip in cli("targets", "--json").json] == preset_names()
    assert "simulated" in cli("targets").stdout
    printed = cli("targets", "ascend910b4").stdout
    assert from_bytes(tmp_path, printed.encode()) is find_target("Ascend910B4")


def test_an_unknown_chip_gets_the_nearest_name(cli):
    outcome = cli("targets", "Ascend310P")
    assert outcome.status == 2
    assert "Did you mean Ascend310P3?" in outcome.stderr


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", " \n\n  ")
        .replace("[cores]", "[Cores]")
        .replace("l1_kib", "L1_KiB")
        .encode(),
        f"# Größe\n{TEXT}".encode("cp1252"),
        TEXT.replace(" = ", "\xa0=\xa0").encode(),
    ],
    ids=["windows", "utf-16", "untidy", "code page", "no-break spaces"],
)
def test_a_file_as_people_save_it_is_the_same_chip(tmp_path, content):
    assert from_bytes(tmp_path, content) is find_target("Ascend310P3")


@pytest.mark.parametrize("encoding", ["gbk", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["昇腾", "推理卡 二号"])
@pytest.mark.parametrize("comment", ["", "# 实验室的芯片\n"], ids=["bare", "comment"])
@pytest.mark.parametrize(
    "text", [TEXT, 'inherits = "Ascend310"\nname = "Ascend310P3"\n'], ids=["whole", "inheriting"]
)
def test_a_chinese_file_reads_as_its_utf8_twin(tmp_path, text, comment, name, encoding):
    text = comment + text.replace('"Ascend310P3"', f'"{name}"')
    twin = from_bytes(tmp_path, text.encode()).chip
    assert from_bytes(tmp_path, text.encode(encoding)).chip == twin
    assert twin.name == name


def test_a_file_that_is_not_text_says_to_save_it_as_utf8(tmp_path):
    with pytest.raises(ChipError, match="Save it as UTF-8"):
        from_bytes(tmp_path, bytes(range(256)) * 3 + b"\x81")


def test_a_preset_needs_no_library_to_decode_or_write_text():
    script = (
        "import sys; from aoe.options.targets import find_target;"
        "find_target('Ascend310P3').stamp;"
        "assert not {'charset_normalizer', 'tomlkit'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_fitted_chip_is_written_with_the_presets_comments(tmp_path):
    text = fitted_text(load_chip("Ascend310P3"))
    assert from_bytes(tmp_path, text.encode()).chip == load_chip("Ascend310P3")
    fitted = [{x for x in each.splitlines() if "# fitted" in x} for each in (text, TEXT)]
    assert fitted[0] == fitted[1] and len(fitted[0]) == len(CONSTANTS)
    assert "\nbefore = {" in text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("count = 8", "count = 0", "cores.count"),
        ("count = 8", "cuont = 8", "cores.cuont"),
        ("clock_mhz = 1060", "clock_mhz = nan", "rates.clock_mhz"),
        ("l1_kib = 1024", 'l1_kib = "1024"', "memory.l1_kib: .* without quotes"),
        ('"Ascend310P3"', '"mine (2)"', "name: use 1 to 64 letters"),
        ("format = 1", "format = 2", "format"),
        ("[memory]", "[memory", "line 10"),
        ("vector_cores_each = 0", "vector_cores_each = 2", "fixpipe must be true"),
        ("format = 1", "format = 1" + "\n" * 70_000, "larger than 64 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_names_its_fault(tmp_path, old, new, message):
    with pytest.raises(ChipError, match=message):
        from_bytes(tmp_path, TEXT.replace(old, new).encode())


def test_capacities_change_the_structure_and_rates_the_stamp(tmp_path):
    preset = find_target("Ascend310P3")
    smaller = from_bytes(tmp_path, TEXT.replace("l1_kib = 1024", "l1_kib = 512").encode())
    slower = from_bytes(tmp_path, TEXT.replace("load = 114", "load = 50").encode())
    assert (smaller.structure != preset.structure, smaller.stamp) == (True, preset.stamp)
    assert (slower.structure, slower.stamp != preset.stamp) == (preset.structure, True)
