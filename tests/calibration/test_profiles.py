"""`aoe targets calibrate` with a profiler's table."""

from statistics import median

import pytest
from paths import needs_shared
from profiler_tables import REAL_CHIPS, real_table, row, text_of
from ranged_models import convolutional

import aoe
from aoe.kernels.npu.chip import load_chip

CHIP = "Ascend910B3"
OPERATORS = [
    *(("MatMulV3", f"{m},256;256,512", f"{m},512") for m in (32, 256, 1024, 4096)),
    *(("Relu", f"{rows},1024", f"{rows},1024") for rows in (1, 512, 16384)),
    (
        *("Conv2D", "2,2,28,28,16;18,4,16,16", "2,4,28,28,16", "FLOAT16"),
        *("NC1HWC0;FRACTAL_Z", "NC1HWC0"),
    ),
]


@pytest.fixture
def calibrate(cli, tmp_path):
    def run(rows, *flags):
        (path := tmp_path / "kernel_details.csv").write_text(text_of(rows))
        return cli("targets", "calibrate", path, "-o", tmp_path / "fitted.toml", *flags)

    return run


def test_a_fit_finds_the_device_whose_operators_were_profiled(calibrate, tmp_path):
    (device := tmp_path / "device.toml").write_text(
        f'inherits = "{CHIP}"\nname = "Device"\n'
        "overheads.launch_us = 5\noverheads.inference_us = 290\nrates.dram_efficiency = 0.55\n"
    )
    (table := tmp_path / "shapes.csv").write_text(text_of(row(o, 1, *r) for o, *r in OPERATORS))
    [report] = aoe.tune(profile=table, soc_version=str(device), job_type=2, jobs=1).values()
    times = [each.default_us for each in report.profile.operators]
    # Each operator's first run is slow, as it is in real tables.
    rows = [
        row(op, us * delay, *rest)
        for delay in (9, 1, 1)
        for (op, *rest), us in zip(OPERATORS, times, strict=True)
    ]

    summary = calibrate(rows, "--soc_version", CHIP, "--json").json
    assert sorted(each["measured_us"] for each in summary["rows"]) == pytest.approx(sorted(times))
    assert median(abs(r["before_us"] / r["measured_us"] - 1) for r in summary["rows"]) > 0.15
    assert all(r["after_us"] == pytest.approx(r["measured_us"], rel=0.08) for r in summary["rows"])
    fitted = load_chip(str(tmp_path / "fitted.toml"))
    assert fitted.overheads.launch_us == pytest.approx(5, rel=0.1)
    assert fitted.overheads.inference_us == load_chip(CHIP).overheads.inference_us
    assert "inference_us" not in summary["constants"]
    assert list(summary["ranges"]) == ["aligned_matmul"]
    whole = aoe.compile(convolutional(), soc_version=str(tmp_path / "fitted.toml"))
    assert whole.latency_us_range is None


def test_only_what_ran_as_our_kernels_do_is_fitted(calibrate):
    on_the_ai_cpu = row("Add", 90, "64,64;64,64", "64,64")
    on_the_ai_cpu[2] = "AI_CPU"
    rows = [on_the_ai_cpu, row("Mystery", 30, "8,8", "8,8"), row("Relu", 3, "64,64", "64,64")]
    rows += [row("Cast", 2, "8,8", "8,8"), row("Tanh", 0, "8,8", "8,8")]
    summary = calibrate(rows, "--soc_version", CHIP, "--json").json
    assert [each["line"] for each in summary["rows"]] == [4]
    assert {each["line"]: each["reason"] for each in summary["skipped"]} == {
        2: "it did not run on an AI Core",
        3: "its type is not known",
        5: "we need no kernel for it",
        6: "most of its runs took no time",
    }


def test_the_terminal_warns_of_another_chip_and_says_what_was_not_fitted(calibrate):
    outcome = calibrate([row("Relu", 3, "64,64", "64,64")])
    assert "measured on 20 cube core(s) at 1800 MHz, but Ascend310P3 has 8" in outcome.stderr
    assert "Relu_line_2" in outcome.stdout and "inference_us stays as it was" in outcome.stdout


@pytest.mark.parametrize(
    ("op", "flags", "message"),
    [("Mystery", (), "on line 2, its type is not known"), ("Relu", ("--models", "."), "--models")],
)
def test_a_table_that_cannot_be_fitted_is_refused(calibrate, tmp_path, op, flags, message):
    outcome = calibrate([row(op, 3, "8,8", "8,8")], "--soc_version", CHIP, *flags)
    assert outcome.status and message in outcome.stderr
    assert not (tmp_path / "fitted.toml").exists()


@needs_shared
@pytest.mark.acceptance
@pytest.mark.parametrize("name", REAL_CHIPS)
def test_a_real_profile_brings_the_chip_closer(name, cli, tmp_path):
    flags = "--soc_version", REAL_CHIPS[name], "-o", tmp_path / "fitted.toml", "--json"
    outcome = cli("targets", "calibrate", real_table(name), *flags)
    assert "was measured on" not in outcome.stderr
    before, after = (
        median(abs(each["measured_us"] / each[key] - 1) for each in outcome.json["rows"])
        for key in ("before_us", "after_us")
    )
    assert after < before
