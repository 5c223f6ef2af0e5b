"""Schedules as loop nests, and as Ascend C's tilings."""

import json
import random
import re
from math import ceil

import pytest
from many_records import many_records
from model_builders import convolutions, one_node, write_chip

import aoe
from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.npu.ascend_c import ascend_c_fields, ascend_c_remarks, matmul_tiling
from aoe.knowledge_bank.record import canonical
from aoe.options.targets import find_target
from aoe.records.operators import open_bank


def key_of(cli, start):
    records = cli("bank", "list", "--json").json["records"]
    return next(record["key"] for record in records if record["workload"].startswith(start))


def matmul_on(chip, left, right):
    build = aoe.compile(one_node("MatMul", left, right), soc_version=chip).build
    [kernel] = [kernel for kernel in build.plan.kernels if kernel.type == "MatMul"]
    return build.target, kernel.workload


def test_a_schedule_by_hand():
    target, workload = matmul_on("Ascend310P3", [512, 720], [720, 1024])
    partial = {"split_0": 2, "split_1": 4, "split_k": 1, "m0": 128, "n0": 256, "k0": 64}
    partial |= {"hold_m": 0, "hold_n": 0, "ka": 256, "kb": 128, "a_buffers": 2, "b_buffers": 1}
    tiling = target.space(workload).legalize(partial | {"l0_buffers": 2, "c_buffers": 1})
    assert ascend_c_fields(tiling) == {
        "usedCoreNum": 8,
        "M": 512,
        "N": 1024,
        "Ka": 720,
        "Kb": 720,
        "singleCoreM": 256,
        "singleCoreN": 256,
        "singleCoreK": 720,
        "baseM": 128,
        "baseN": 256,
        "baseK": 64,
        "stepM": 1,
        "stepN": 1,
        "stepKa": 4,
        "stepKb": 2,
        "depthA1": 8,
        "depthB1": 2,
        "dbL0A": 2,
        "dbL0B": 2,
        "dbL0C": 1,
        "iterateOrder": 1,
        "transLength": 128 * 256 * workload.output.layout.itemsize,
    }
    assert ascend_c_remarks(tiling) == []
    lines = [
        x.partition("#")[0].strip()
        for x in target.packager.listing(workload, tiling.knobs).split("\n")
    ]
    start = lines.index("for i0 in 0..256, in tiles of 128:")
    assert lines[start + 1 : start + 10] == [
        "accumulator = zeros [128, 256]",
        "for k in 0..720, in tiles of 256, the last of 208:",
        "left operand = load tensor 0 [128, 256]",
        "for k in 0..256, in tiles of 128:",
        "right operand = load tensor 1 [128, 256]",
        "for k in 0..128, in tiles of 64:",
        "left fractals = unfold left operand",
        "right fractals = unfold right operand",
        "accumulator += mmad [128, 64] @ [64, 256]",
    ]


@pytest.mark.parametrize("seed", range(12))
def test_tilings_keep_ascend_cs_rules(seed):
    choose, checked = random.Random(seed), 0
    m, k, n = (choose.randint(17, 1500) for _ in range(3))
    target, workload = matmul_on(choose.choice(["Ascend310P3", "Ascend910B4"]), [m, k], [k, n])
    space, room = target.space(workload), target.chip.capacity
    for _ in range(30):
        partial = {knob: 16 * choose.randint(1, 24) for knob in ("m0", "n0", "k0", "ka", "kb")}
        partial |= {knob: choose.randint(0, 2) for knob in ("hold_m", "hold_n", "n_outer")}
        splits = {knob: choose.randint(1, 3) for knob in ("split_0", "split_1", "split_k")}
        splits |= choose.choice([{}, {}, {"k_chunk": 128}, {"l0b_buffers": 1}])
        schedule = space.legalize(splits | dict(choose.sample([*partial.items()], 4))).knobs
        try:
            space.check(schedule)
        except IllegalScheduleError:
            continue
        tiling = matmul_tiling(target, workload, schedule)
        try:
            f, remarks = ascend_c_fields(tiling), " ".join(ascend_c_remarks(tiling))
        except IllegalScheduleError:
            assert tiling.rows * tiling.columns * workload.output.layout.itemsize > room("UB")
            continue
        checked += 1
        assert (f["M"], f["Ka"], f["N"]) == (m, k, n)
        assert f["baseM"] % 16 == f["baseN"] % 16 == f["baseK"] % 16 == 0
        assert 2 * f["baseM"] * f["baseK"] * f["dbL0A"] <= room("L0A")
        assert 2 * f["baseN"] * f["baseK"] * f["dbL0B"] <= room("L0B")
        assert 4 * f["baseM"] * f["baseN"] * f["dbL0C"] <= room("L0C")
        assert f["depthA1"] / (f["stepM"] * f["stepKa"]) in (1, 2)
        assert f["depthB1"] / (f["stepN"] * f["stepKb"]) in (1, 2)
        assert f["stepM"] == 1 or f["stepKa"] * f["baseK"] >= f["singleCoreK"]
        assert f["stepN"] == 1 or f["stepKb"] * f["baseK"] >= f["singleCoreK"]
        in_l1 = 2 * f["baseK"] * (f["baseM"] * f["depthA1"] + f["baseN"] * f["depthB1"])
        assert in_l1 <= room("L1")
        a_loads, b_loads = (
            ceil(f["singleCoreK"] / f["baseK"] / f[s]) for s in ("stepKa", "stepKb")
        )
        assert a_loads % b_loads == 0 or b_loads % a_loads == 0
        assert (f["singleCoreK"] < k) == ("K is split" in remarks)
        assert (schedule["split_k"] > 1) == ("K is split over cores" in remarks)
        assert (f["transLength"] == 0) == target.chip.cores.fixpipe
        assert f["transLength"] <= room("UB")
        blocks = (
            ceil(m / f["singleCoreM"]) * ceil(n / f["singleCoreN"]) * ceil(k / f["singleCoreK"])
        )
        assert blocks == f["usedCoreNum"] or "Each core takes" in remarks or tiling.is_chunked
    assert checked


def test_show_gives_the_nest_and_the_fields_of_one_schedule(cli):
    aoe.tune(one_node("MatMul", [3, 200, 96], [3, 96, 320]), job_type=2, jobs=1)
    key = key_of(cli, "MatMul")
    [tiling] = cli("bank", "show", key, "--ascend_c", "--json").json["tilings"]
    fields, text = tiling["fields"], cli("bank", "show", key, "--ascend_c").stdout
    assert {n: int(v) for n, v in re.findall(r"(?m)^tiling\.(\w+) = (\d+);$", text)} == fields
    assert "// This is one of 3 products" in text and "not a bank record" in text
    mmad = "mmad [{baseM}, {baseK}] @ [{baseK}, {baseN}]".format(**fields)
    assert mmad in cli("bank", "show", key).stdout


def test_loads_along_k_that_do_not_divide_are_made_smaller():
    target, workload = matmul_on("Ascend310P3", [128, 640], [640, 128])
    partial = {"split_0": 1, "split_1": 1, "split_k": 1, "m0": 128, "n0": 128, "k0": 64}
    tiling = target.space(workload).legalize(
        partial | {"hold_m": 0, "hold_n": 0, "ka": 256, "kb": 128}
    )
    fields = ascend_c_fields(tiling)  # Steps of 4 and 2 would be 3 loads against 5.
    assert (fields["stepKa"], fields["stepKb"]) == (2, 2)
    assert "smaller than our schedule's" in " ".join(ascend_c_remarks(tiling))


def test_only_a_matmul_on_a_known_chip_has_such_fields(cli, tmp_path):
    chip = write_chip(tmp_path, l1_kib=512)
    aoe.tune(convolutions(16), soc_version=str(chip), job_type=2, jobs=1)
    words = "bank", "show", key_of(cli, "Conv")
    assert "add --soc_version" in cli(*words).stdout
    assert "uncalibrated" in cli(*words).stdout and "uncalibrated" in cli("bank", "list").stdout
    assert "im2col" in cli(*words, "--soc_version", chip).stdout
    assert "Add --soc_version" in cli(*words, "--ascend_c").stderr
    outcome = cli(*words, "--ascend_c", "--soc_version", chip)
    assert outcome.status == 2 and "Name a MatMul" in outcome.stderr


@pytest.fixture
def keys():
    records = list(many_records(find_target("Ascend310P3"), 25, legal=True))
    with open_bank() as bank:
        bank.offer(records, lambda new, old: True)
    return [record.key for record in sorted(records, key=lambda record: record.identity)]


def test_a_short_prefix_shows_the_first_matches_and_says_so(cli, keys):
    def shown(*flags):
        result = cli("bank", "show", "", *flags)
        return re.findall(
            r"^key +(\w+)$", result.stdout, re.MULTILINE
        ), "raise --limit" in result.stderr

    assert shown() == (keys[:20], True)
    assert shown("--limit", "25") == (keys, False)
    for flags, wanted in (((), keys), (("--limit", "2"), keys[:2])):
        records = cli("bank", "show", "", "--json", *flags).json["records"]
        assert [record["key"] for record in records] == wanted
    assert len(cli("bank", "show", "", "--ascend_c", "--json", "--limit", "1").json["tilings"]) == 1


def test_a_long_list_is_printed_in_parts(cli, keys, monkeypatch):
    monkeypatch.setattr("aoe.cli.bank.inspection._TABLE_ROWS", 10)
    text = cli("bank", "list").stdout
    assert re.findall(r"^[0-9a-f]{10}", text, re.MULTILINE) == [key[:10] for key in keys]
    assert (text.count("workload"), text.count("Times are"), "25 record(s)" in text) == (3, 1, True)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_streamed_json_is_laid_out_as_a_whole_document_is(cli, count):
    with open_bank() as bank:
        bank.offer(many_records(find_target("Ascend310P3"), count), lambda new, old: True)
    listed = cli("bank", "list", "--json")
    assert len(listed.json["records"]) == count
    assert listed.stdout == json.dumps(listed.json, indent=2) + "\n"
    if count:
        shown = cli("bank", "show", "", "--json")
        assert shown.stdout == canonical(shown.json) + "\n"
