"""Tables as Huawei's profiler writes them."""

import csv
import io

from paths import SHARED

REAL_CHIPS = {
    "a2_20core_llm_training_rank0": "Ascend910B4",
    "a2_24core_advisor_test": "Ascend910B1",
    "a2_24core_alexnet_training": "Ascend910B2",
}
"""The chip that each real table's cores and clock point to."""

HEADER = [
    *("Name", "Type", "Accelerator Core", "Duration(us)", "Block Dim"),
    *("Input Shapes", "Input Data Types", "Input Formats"),
    *(
        "Output Shapes",
        "Output Data Types",
        "Output Formats",
        "aicore_time(us)",
        "aic_total_cycles",
    ),
]


def row(op, us, inputs, output, dtype="FLOAT16", formats=None, output_format="ND"):
    count = inputs.count(";") + 1
    return [
        *(f"{op}1", op, "AI_CORE", us, 20),
        *(f'"{inputs}"', ";".join([dtype] * count), formats or ";".join(["ND"] * count)),
        *(f'"{output}"', dtype, output_format, 10, 20 * 10 * 1800),
    ]


def text_of(rows, header=HEADER, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows])
    return text.getvalue()


def real_table(name):
    return SHARED / "samples" / "profiles" / f"{name}.kernel_details.csv"
