"""`aoe bank check`, with the key and the safety rules under it."""

import codecs
import json
from collections import Counter
from dataclasses import replace

import pytest
from cann_records import CHIP, FILE, SHAPE, SHARED_K, STANDARD, edited_chip, record, write_records
from paths import SHARED, needs_shared
from workloads import npu

from aoe.kernels.npu.cann.bank_file import line_of, read_lines
from aoe.kernels.npu.cann.key import Key
from aoe.kernels.npu.cann.knowledge import MatmulShape
from aoe.kernels.npu.cann.replay import read_trials
from aoe.kernels.npu.cann.safety import judge
from aoe.records.cann.checking import examine

BIASED = replace(SHAPE, bias=True)


@pytest.fixture
def check(cli, tmp_path):
    def run(*records, content=None):
        path = write_records(tmp_path / "kb.json", *records)
        if content is not None:
            path.write_bytes(content)
        outcome = cli("bank", "check", path, "--soc_version", CHIP, "--json")
        return outcome, json.loads(outcome.stdout)["records"] if outcome.stdout else None

    return run


@pytest.mark.parametrize(
    ("shape", "number"),
    [
        (MatmulShape(m=2560, k=5120, n=3072), 4132797652),
        (MatmulShape(m=2560, k=5120, n=3072, dtype="bfloat16"), 4132797652),
        (MatmulShape(m=8192, k=5120, n=6272), 1836242645),
        (MatmulShape(m=5120, k=8192, n=6272, trans_a=True), 2810961707),
        (MatmulShape(m=128, k=1024, n=4096, trans_b=True, b_fractal=True), 2605295905),
        (MatmulShape(m=230, k=28672, n=8192), 3636163705),
        (MatmulShape(m=200, k=2390, n=256, dtype="float32", bias=True), 3773661998),
    ],
)
def test_ids_are_those_of_canns_own_records(shape, number):
    key = Key.of(shape)
    assert key.id == number and Key.of(key.shape()) == key


@pytest.mark.parametrize(
    ("changes", "verdict", "words"),
    [
        ({}, "ok", ""),
        ({"tilingEnable": 1, "l2IterateOrder": 2}, "ok", ""),
        ({"l2MTileCnt": 2, "l2MTileBlock": 3}, "ok", ""),
        ({"singleCoreM": 256}, "unsafe", "one base tile"),
        ({"singleCoreN": 512}, "unsafe", "one base tile"),
        ({"singleCoreK": 384}, "unsafe", "all of K"),
        ({"singleCoreK": 760}, "unsafe", "all of K"),
        ({"usedCoreNum": 21}, "unsafe", "20 cores"),
        ({"usedCoreNum": 0}, "unsafe", "is 0"),
        ({"baseK": 0}, "unsafe", "is 0"),
        ({"baseK": 40}, "unsafe", "multiples of 16"),
        ({"baseK": 128}, "unsafe", "L0B"),
        ({"dbL0C": 2}, "unsafe", "L0C"),
        ({"dbL0A": 3}, "unsafe", "1 or 2"),
        ({"stepKa": 12, "depthA1": 24}, "unsafe", "L1"),
        ({"stepKa": 6, "depthA1": 12}, "unsafe", "divides"),
        ({"depthB1": 2}, "unsafe", "too few"),
        ({"l2NTileCnt": 0}, "unsafe", "unwritten"),
        ({"l2NTileCnt": 2}, "unsafe", "outside"),
        ({"tilingEnable": 7}, "unsafe", "no kernel"),
        ({"tilingEnable": 20}, "unknown", "plain"),
        ({"depthA1": 12}, "unknown", "neither"),
        ({"stepM": 2}, "unknown", "stepM"),
        ({"l2MTileBlock": 0}, "unknown", "panels"),
        ({"l2MTileBlock": 2}, "unknown", "panels"),
        ({"l2IterateOrder": 3}, "unknown", "order"),
    ],
)
def test_each_rule_names_its_cause(changes, verdict, words):
    found = judge(npu(CHIP).chip, SHAPE, replace(STANDARD, **changes))
    assert found.verdict == verdict and words in found.reason


def test_the_bias_the_depth_and_the_chip_bear_on_a_verdict():
    chip = npu(CHIP).chip
    assert "with its bias" in judge(chip, BIASED, STANDARD).reason
    assert judge(chip, BIASED, replace(STANDARD, depthA1=8)).verdict == "ok"
    unaligned = judge(chip, replace(SHAPE, k=765), replace(STANDARD, singleCoreK=765))
    assert unaligned.verdict == "unknown" and "other than 765" in unaligned.reason
    other = judge(npu("Ascend310P3").chip, SHAPE, replace(STANDARD, usedCoreNum=8))
    assert other.verdict == "unknown"


def test_a_chip_file_cannot_enlarge_the_real_chips_buffers(cli, tmp_path):
    larger = edited_chip(tmp_path, "l0c_kib = 128", "l0c_kib = 256")
    path = write_records(tmp_path / FILE, record(dbL0C=2))
    outcome = cli("bank", "check", path, "--soc_version", larger)
    assert outcome.status == 1 and "L0C, which has 131,072" in outcome.stdout


@needs_shared
def test_verdicts_agree_with_what_a_real_chip_did(tmp_path):
    text = (SHARED / "measurements" / "matmul_910b3_tilings.csv").read_text()
    table = read_trials(text.replace(",steady", ",unread").replace(",,,", ",1,,"))
    chip, seen = npu(CHIP).chip, Counter()
    for shape, trials in table.items():
        tilings = [*trials.rejected, *trials.times]
        path = write_records(tmp_path / "kb.json", *(line_of(Key.of(shape), t) for t in tilings))
        with path.open("rb") as file:
            for line in read_lines(file):
                is_rejected = line.tiling in trials.rejected
                kind = "plain" if line.tiling.tilingEnable == 0 else "other"
                count = 1 if is_rejected else len(trials.times[line.tiling])
                seen["rejected" if is_rejected else kind, examine(line, chip).verdict] += count
    assert seen["rejected", "ok"] == 0 and seen["rejected", "unsafe"] > 300
    assert seen["plain", "unsafe"] == seen["other", "unsafe"] == 0
    assert seen["plain", "ok"] >= 0.9 * (seen["plain", "ok"] + seen["plain", "unknown"]) > 50


def test_each_line_is_judged_alone_and_timed(check):
    outcome, found = check(
        record(), record(singleCoreM=256), record(tiling=SHARED_K), record(usedCoreNum=2)
    )
    assert [(r["line"], r["verdict"]) for r in found] == [
        (1, "ok"),
        (2, "unsafe"),
        (3, "unknown"),
        (4, "ok"),
    ]
    assert found[0]["reason"] == "" and found[1]["us"] is None and found[2]["us"] > 0
    assert found[3]["us"] > 2 * found[0]["us"]
    assert outcome.status == 1 and "repeats a key on line 2 (as 1)" in outcome.stderr


def test_files_as_huawei_and_editors_save_them(check):
    first, second = (json.dumps(r).encode() for r in (record(), record(replace(SHAPE, m=500))))
    _, clean = check(content=first + b"\n" + second + b"\n")
    assert [r["verdict"] for r in clean] == ["ok", "ok"]
    large_id = json.dumps(record() | {"id": 2**40}).encode()
    outcome, found = check(content=codecs.BOM_UTF8 + large_id + b"\r\n" + second)
    assert (outcome.status, outcome.stderr, found) == (0, "", clean)
    outcome, found = check(content=first + b"\n\n" + second)
    assert [r["line"] for r in found] == [1, 3] and "blank on line 2" in outcome.stderr
    outcome, _ = check(content=first.decode().encode("utf-16"))
    assert outcome.status == 2 and "Save it as UTF-8" in outcome.stderr


def with_part(part, **changes):
    whole = record()
    fields = {name: value for name, value in (whole[part] | changes).items() if value is not None}
    return whole | {part: fields}


@pytest.mark.parametrize(
    ("line", "verdict", "words"),
    [
        (json.dumps(record())[:300], "unsafe", "cut short"),
        ("[" * 100_000, "unsafe", "not JSON"),
        ("x" * 3_000_000, "unsafe", "too long"),
        ("[]", "unsafe", "object"),
        ({"op": "MatMulV3"}, "unsafe", "lacks id"),
        (record() | {"op": "Conv2D", "info_dict": {}}, "unknown", "Conv2D"),
        (record() | {"version": 1}, "unknown", "version"),
        (with_part("knowledge", baseK=None), "unsafe", "lacks baseK"),
        (with_part("knowledge", baseK=-64), "unsafe", "unsigned"),
        (with_part("knowledge", baseK="64"), "unsafe", "unsigned"),
        (with_part("knowledge", newKnob=1), "unknown", "newKnob"),
        (with_part("info_dict", bias_flag=None), "unsafe", "bias_flag"),
        (with_part("info_dict", m=10**30), "unsafe", "info_dict.m"),
        (with_part("info_dict", m=2**63 - 1), "unknown", "m = "),
        (with_part("info_dict", m=2**50), "unknown", "memory"),
        (with_part("info_dict", k=0), "unknown", "positive"),
        (with_part("info_dict", n=1000), "unknown", "n = 1000"),
        (with_part("info_dict", a_dtype=2), "unknown", "a_dtype = 2"),
        (with_part("info_dict", batch_a1=4), "unknown", "batch_a1"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_line_gets_an_answer_and_spoils_no_other(check, line, verdict, words):
    outcome, [bad, good] = check(line, record(replace(SHAPE, m=500)))
    assert (bad["verdict"], bad["us"], good["verdict"]) == (verdict, None, "ok")
    assert words in bad["reason"] and outcome.status == (verdict == "unsafe")


def test_the_chip_comes_from_the_files_name(cli, tmp_path):
    path = write_records(tmp_path / FILE, record())
    text = cli("bank", "check", path).stdout
    assert "line 1: ok (MatMulV3 M=512 N=1024 K=768 float16; " in text and "us simulated" in text
    assert "would not read" in cli("bank", "check", path, "--soc_version", "Ascend910B1").stderr
    assert cli("bank", "check", path, "--soc_version", "cpu").status == 2
    assert "Give one soc_version" in cli("bank", "check", path.rename(tmp_path / "x")).stderr


def test_a_record_stands_beside_canns_own_tiling(check):
    large = MatmulShape(512, 5120, 768)
    standard = replace(STANDARD, usedCoreNum=20, l2NTileBlock=5, l2NTileCnt=4)
    shallow = record(replace(SHAPE, k=5), singleCoreK=5)
    _, [same, slow, unsafe, odd] = check(
        *(record(large, standard, usedCoreNum=cores) for cores in (20, 1, 21)), shallow
    )
    assert same["us"] == same["untuned_us"] == slow["untuned_us"] < slow["us"] / 10
    assert unsafe["untuned_us"] is None and odd["verdict"] == "unknown"


def test_what_would_keep_cann_from_reading_a_file_is_said(cli, tmp_path):
    path = write_records(tmp_path / FILE.replace("_20_", "_24_"))
    path.chmod(0o444)
    warnings = cli("bank", "check", path).stderr
    assert all(words in warnings for words in ("B3_20_AiCore", "read-only", "has no record"))


def test_an_indented_record_gets_one_answer(cli, tmp_path):
    path = write_records(tmp_path / FILE, json.dumps(record(), indent=2))
    answer, _ = cli("bank", "check", path).stdout.splitlines()
    assert answer.startswith("lines 1 to ") and "one record a line" in answer
