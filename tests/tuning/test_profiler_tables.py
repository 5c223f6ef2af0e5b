"""`aoe tune --profile`: reading a profiler's table, rebuilding its operators, and the report."""

import csv
import tracemalloc

import pytest
from paths import needs_shared
from profiler_tables import HEADER, REAL_CHIPS, real_table, row, text_of

import aoe
from aoe.frontend.frameworks.profile.model import read_profile
from aoe.frontend.frameworks.profile.table import read_table
from aoe.options.targets import find_target

CHIP = "Ascend910B3"
MATMUL = ("512,256;1024,256", "512,1024")
ROWS = [
    row("MatMulV3", 100.5, *MATMUL),
    ["hcom_allReduce_0", "hcom_allReduce_", "HCCL", 500, 0, *["N/A"] * 8],
    row("MatMulV3", 119.5, *MATMUL),
    row("Mystery", 30, "8,8", "8,8"),
    row("Relu", 0.25, "64,64", "64,64"),
]


@pytest.fixture
def table(tmp_path):
    def write(content=ROWS):
        content = text_of(content) if isinstance(content, list) else content
        path = tmp_path / "kernel_details.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def test_the_report_adds_up_by_every_way_in(front, table):
    [report] = front.tune(profile=table(), soc_version=CHIP)
    profile = report["profile"]
    communication, matmul, mystery, relu = profile["operators"]
    assert (matmul["count"], matmul["measured_us"], matmul["line"]) == (2, 110, 2)
    assert [communication["reason"], mystery["reason"]] == [
        "it is communication",
        "its type is not known",
    ]
    assert [profile[f"{part}_us"] for part in ("measured", "communication", "rebuilt")] == [
        750.25,
        500,
        220.25,
    ]
    assert (profile["cube_cores"], profile["clock_mhz"]) == (20, 1800)
    traffic = 2 * (512 * 256 + 1024 * 256 + 512 * 1024)
    bound_us = find_target(CHIP).runner.roofline.bound(512 * 256 * 1024, traffic)
    assert matmul["bound_us"] == pytest.approx(bound_us)
    assert bound_us < matmul["tuned_us"] < matmul["default_us"]
    assert report["default_us"] == pytest.approx(2 * matmul["default_us"] + relu["default_us"])
    # The chip ran the Relu faster than our best, so nothing is promised for it.
    assert relu["tuned_us"] > relu["measured_us"]
    gain = matmul["default_us"] / matmul["tuned_us"]
    assert profile["saving_us"] == pytest.approx(220 - 220 / gain)
    assert profile["saving_us"] < profile["above_bound_us"] <= profile["rebuilt_us"]


def test_the_terminal_says_what_is_measured_and_what_is_simulated(cli, table):
    outcome = cli("tune", "--profile", table(), "--soc_version", CHIP)
    assert (outcome.status, outcome.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in outcome.stdout.splitlines()]
    assert any(line.startswith("MatMulV3 512,256;1024,256 2 29.3% 110 ") for line in lines)
    assert any(line.startswith("communication 500 us 66.6% measured") for line in lines)
    assert any(line.startswith("tuning may save") and "simulated" in line for line in lines)


def test_the_closing_line_has_the_gain_of_the_whole_profile(cli, table):
    tune = "tune", "--profile", table(), "--soc_version", CHIP
    said, [report] = cli(*tune).stdout, cli(*tune, "--json").json["models"]
    saving_us = report["profile"]["saving_us"]
    assert saving_us and f"improved by {saving_us / (750.25 - saving_us):.2%} " in said


def test_only_a_matmul_has_a_range_and_only_its_gain_can_be_beyond_our_error(table):
    [report] = aoe.tune(profile=table(), soc_version=CHIP, jobs=1).values()
    _, matmul, _, relu = report.profile.operators
    assert report.tuned_us_range is report.default_us_range is relu.tuned_us_range is None
    assert matmul.tuned_us_range[0] < matmul.tuned_us < matmul.tuned_us_range[1]
    is_beyond = matmul.default_us / matmul.tuned_us > 1 + matmul.gain_error
    assert report.profile.saving_beyond_error_us == is_beyond * matmul.total_saving_us


def test_a_chip_that_is_not_the_tables_gets_a_warning(cli, table):
    outcome = cli("tune", "--profile", table(), "--opt_level", "O0")
    assert "measured on 20 cube core(s) at 1800 MHz, but Ascend310P3 has 8" in outcome.stderr
    assert "it looks like Ascend910B3." in outcome.stderr
    assert "our error is not known for these operators" in outcome.stdout


def test_a_table_with_nothing_to_rebuild_is_still_listed(table):
    [report] = aoe.tune(profile=table(ROWS[1:2]), soc_version=CHIP).values()
    assert (report.profile.communication_us, report.profile.saving_us) == (500, 0)


@pytest.mark.parametrize(
    ("cells", "op_type", "shapes", "attributes"),
    [
        (("MatMul", "64,32;64,48", "32,48"), "MatMul", [(64, 32), (64, 48)], {}),
        (
            ("BatchMatMulV2", "3,20,40;3,4,3,16,16", "3,20,60", "FLOAT16", "ND;FRACTAL_NZ"),
            "MatMul",
            [(3, 20, 40), (3, 40, 60)],
            {},
        ),
        (
            (
                *("Conv2D", "2,1,224,224,16;49,4,16,16;64", "2,4,112,112,16", "FLOAT16"),
                *("NC1HWC0;FRACTAL_Z;ND", "NC1HWC0"),
            ),
            "Conv",
            [(2, 16, 224, 224), (64, 16, 7, 7), (64,)],
            {"strides": [2, 2], "pads": [3, 3, 3, 3]},
        ),
        (
            (
                *("Conv2D", "1,2,14,14,16;18,1,16,16", "1,2,14,14,16", "FLOAT16"),
                *("NC1HWC0;FRACTAL_Z", "NC1HWC0"),
            ),
            "Conv",
            [(1, 32, 14, 14), (32, 1, 3, 3)],
            {"group": 32},
        ),
        (("Transpose", "4,8,16;3", "8,4,16"), "Transpose", [(4, 8, 16)], {"perm": [1, 0, 2]}),
        (("ConcatD", "4,8;4,2", "4,10"), "Concat", [(4, 8), (4, 2)], {"axis": 1}),
        (("ReduceSum", "4,8,6;2", "8"), "ReduceSum", [(4, 8, 6)], {"keepdims": 0}),
        (("RmsNorm", "4,8;8", "4,8", "DT_BF16"), "RMSNormalization", [(4, 8), (8,)], {"axis": -1}),
        (("SwiGlu", "4,16", "4,8"), "Split", [(4, 16)], {"axis": -1}),
    ],
)
def test_attributes_and_plain_shapes_are_worked_out(cells, op_type, shapes, attributes, table):
    op, *rest = cells
    [rebuilt] = read_profile(str(table([row(op, 1, *rest)]))).rebuilt
    assert not rebuilt.reason
    graph = rebuilt.file.proto.graph
    assert [tuple(d.dim_value for d in x.type.tensor_type.shape.dim) for x in graph.input] == shapes
    [node] = [node for node in graph.node if node.op_type == op_type]
    assert attributes.items() <= {a.name: list(a.ints) or a.i for a in node.attribute}.items()


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (("MatMul", "64,32;65,48", "32,48"), "do not make a product"),
        (("MatMul", "-1,32;32,48", "-1,48"), "not lists of sizes"),
        (("MatMul", "64,32", "32,48"), "fewer than 2 inputs"),
        (("Relu", "99999,99999,99999", "99999,99999,99999"), "elements"),
        (("Add", "4,8;3,8", "4,8"), "broadcast"),
        (("Relu", "4,8", "4,8", "FLOAT8_E9"), "FLOAT8_E9"),
    ],
)
def test_an_operator_that_cannot_be_rebuilt_has_a_reason(cells, reason, table):
    op, *rest = cells
    [rebuilt] = read_profile(str(table([row(op, 1, *rest)]))).rebuilt
    assert rebuilt.file is None
    assert reason in rebuilt.reason


def with_durations(change):
    return [[*each[:3], change(each[3]), *each[4:]] for each in ROWS]


SUMMARY_HEADER = ["Op Name", "OP Type", "Task Type", "Task Duration(ns)", *HEADER[4:]]
SAVED = {
    "bom": text_of(ROWS).encode("utf-8-sig"),
    "utf-16": text_of(ROWS, delimiter="\t").encode("utf-16"),
    "gbk title": "算子统计\n\n".encode("gbk") + text_of(ROWS).encode(),
    "blank lines": text_of(ROWS, lineterminator="\n\n"),
    "old line ends": text_of(ROWS, lineterminator="\r"),
    "lower case": text_of(ROWS, [name.lower() for name in HEADER]),
    "other order": text_of([each[::-1] for each in ROWS], HEADER[::-1]),
    "decimal commas": text_of(with_durations(lambda us: str(us).replace(".", ",")), delimiter=";"),
    "grouped digits": text_of(
        with_durations(lambda us: f"{us * 1000:_.1f}".replace(".", ",").replace("_", ".")),
        SUMMARY_HEADER,
        delimiter=";",
    ),
    "spaced digits": text_of(
        with_durations(lambda us: f"{us * 1000:_.0f}".replace("_", " ")), SUMMARY_HEADER
    ),
    "wide brackets": text_of(
        ROWS, [name.replace("(us)", "\uff08\u00b5s\uff09") for name in HEADER]
    ),
    "op_summary": text_of(with_durations(lambda us: f"{us * 1000:,.0f}"), SUMMARY_HEADER),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_ones_result(form, table, caplog):
    def summed(content):
        operators, device = read_table(str(table(content)))
        return [(each.signature, list(each.durations_us)) for each in operators], device

    assert summed(SAVED[form]) == summed(ROWS)
    assert not caplog.text


@pytest.mark.parametrize("label", [("Total", ""), ("", "Total")])
def test_a_spreadsheets_total_is_not_counted_again(label, table, caplog):
    operators = read_table(str(table([*ROWS, [*label, "", 750.25, *[""] * 9]]))).operators
    assert sum(each.total_us for each in operators) == 750.25
    assert "Line 7 of the profile names no operator" in caplog.text


def test_a_torn_row_is_left_out_with_a_warning(table, caplog):
    assert len(read_table(str(table(text_of(ROWS)[:-30]))).operators) == 3
    assert "1 row(s) of the profile are cut short" in caplog.text
    assert "line 6" in caplog.text


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no header with an operator's type and its duration"),
        (bytes(range(256)) * 9, {}, "is not valid"),
        ([], {}, "no row has a duration"),
        ("Type,Duration(cycles)\nAdd,3\n", {}, "'cycles', which is not a unit of time"),
        (ROWS, {"output": "model"}, "drop output"),
        (ROWS, {"job_type": 1}, "is for operator tuning"),
        (ROWS, {"soc_version": "cpu"}, "is of an Ascend chip"),
    ],
)
def test_bad_input_is_refused(content, options, message, table):
    with pytest.raises(aoe.InputError, match=message):
        aoe.tune(profile=table(content), **options)


def test_rows_that_repeat_an_operator_take_only_their_durations_memory(table):
    path = str(table(ROWS * 4000))
    tracemalloc.start()
    operators = read_table(path).operators
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(len(each.durations_us) for each in operators) == 20_000
    assert peak < 20 * 20_000


@needs_shared
@pytest.mark.parametrize(("name", "share"), list(zip(REAL_CHIPS, (0.1, 0.07, 0.015), strict=True)))
@pytest.mark.acceptance
def test_a_real_profile_goes_through(name, share, cli):
    path, chip = real_table(name), REAL_CHIPS[name]
    outcome = cli("tune", "--profile", path, "--soc_version", chip, "--json")
    assert outcome.stderr == ""
    profile = outcome.json["models"][0]["profile"]
    with open(path, encoding="utf-8-sig") as file:
        total_us = sum(float(each["Duration(us)"]) for each in csv.DictReader(file))
    assert profile["measured_us"] == pytest.approx(total_us)
    assert profile["rebuilt_us"] > share * total_us
    products = [each for each in profile["operators"] if "MatMul" in each["type"]]
    assert products
    assert all(each["tuned_us"] for each in products)
