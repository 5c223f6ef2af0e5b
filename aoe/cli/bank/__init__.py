"""`aoe bank` and the flags of its actions."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from math import inf
from typing import TypeAlias

from aoe.cli import common
from aoe.cli.bank.cann import check_file
from aoe.cli.bank.exchange import export_bank, import_bank, merge_banks
from aoe.cli.bank.inspection import (
    RECORDS_SHOWN,
    list_records,
    prune_records,
    search_records,
    show_records,
    verify_records,
)
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.records.operators import open_bank

_Action: TypeAlias = Callable[[SqliteBank, Namespace], int | None]

_OWN_CHIPS = (
    "A chip file, whose records are then checked like a preset's. May be repeated. Default: only "
    "the presets and cpu are known."
)
_CHIP_OF_THE_FILE = "the chip that CANN's file is for. Default: the one in the file's name."


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(name: str, act: _Action, summary: str, chips: str = _OWN_CHIPS) -> ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary)
        action.set_defaults(act=act)
        common.add_json_flag(action)
        action.add_argument(
            "--soc_version", action="append", default=[], metavar="CHIP", help=chips
        )
        return action

    listing = add("list", list_records, "List the records.")
    search = add("search", search_records, "List the records that have all of some words.")
    search.add_argument(
        "words", nargs="+", metavar="WORD", help="A layer, operator, shape, chip, kind or key."
    )
    search.add_argument(
        "--limit", type=_count, default=50, metavar="N", help="The most to list. Default: 50."
    )
    show = add("show", show_records, "Show a record in full, and its schedule as a loop nest.")
    show.add_argument("key", help="The record's key, or the start of it.")
    show.add_argument(
        "--ascend_c", action="store_true", help="Print a matmul's tiling as Ascend C's fields."
    )
    show.add_argument(
        "--limit",
        type=_count,
        metavar="N",
        help=f"The most to show. Default: {RECORDS_SHOWN}, or all with --json.",
    )
    export = add("export", export_bank, "Print the records as JSON Lines, or write CANN's bank.")
    _add_export_flags(export)
    importing = add(
        "import",
        import_bank,
        "Import an export or one of CANN's files, keeping the better records.",
        f"{_OWN_CHIPS} Or {_CHIP_OF_THE_FILE}",
    )
    importing.add_argument(
        "file",
        help="A file that `aoe bank export` wrote, a *_runtime_kb.json, or - for standard input.",
    )
    merge = add(
        "merge", merge_banks, "Merge other banks into this one, keeping the better records."
    )
    merge.add_argument(
        "folders",
        nargs="+",
        metavar="FOLDER",
        help="The folder of another bank, as in TUNE_BANK_PATH.",
    )
    check = add(
        "check",
        check_file,
        "Judge and time each record in one of CANN's files.",
        f"A preset or a chip file: {_CHIP_OF_THE_FILE}",
    )
    check.add_argument("file", help="A *_runtime_kb.json, or - for standard input.")
    verify = add(
        "verify", verify_records, "Check every record: its schedule, its cost and its results."
    )
    _add_prune_flags(
        add("prune", prune_records, "Remove the faulty records, and any that the filters select.")
    )
    for action in (listing, show, export, verify):
        action.add_argument(
            "--target",
            metavar="NAME",
            help="Select only the records of this chip. Default: no filter.",
        )


def _add_export_flags(export: ArgumentParser) -> None:
    export.add_argument(
        "--format",
        type=str.lower,
        choices=("aoe", "cann"),
        default="aoe",
        help="Our own records (aoe), or tilings of their matmuls for CANN (cann), which alone "
        "takes --min_gain, --soc_version and --json. Default: aoe.",
    )
    export.add_argument(
        "--output",
        metavar="PATH",
        help="The file to write, or for CANN the folder that its TUNE_BANK_PATH will name. "
        "Default: standard output.",
    )
    export.add_argument(
        "--min_gain",
        type=_ratio,
        metavar="RATIO",
        help="Write a record only if it is this many times as fast as CANN's own tiling. Default: "
        "if its gain was measured, or is beyond the simulator's error.",
    )


def _add_prune_flags(prune: ArgumentParser) -> None:
    prune.add_argument(
        "--stale",
        action="store_true",
        help="Also remove the records that were timed with other rates, or by another version of "
        "the cost model or the kernels.",
    )
    prune.add_argument("--dry_run", action="store_true", help="Only say what would be removed.")
    prune.add_argument(
        "--target",
        metavar="NAME",
        help="Also remove all of this chip's records, even valid ones; with --stale, only its "
        "stale ones.",
    )


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise ArgumentTypeError(f"'{text}' is not a count, such as 100")
    return int(text)


def _ratio(text: str) -> float:
    try:
        if 0 < (ratio := float(text)) < inf:
            return ratio
    except ValueError:
        pass
    raise ArgumentTypeError(f"'{text}' is not a ratio, such as 1.1")


def run(arguments: Namespace) -> int:
    with open_bank() as bank:
        status: int | None = arguments.act(bank, arguments)
    return status or 0
