"""`aoe replay`, a runner that answers from a table of trials."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from aoe.errors import InputError
from aoe.kernels.npu.cann.replay import answer, read_trials
from aoe.text import decode


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Give it to a tune: aoe tune ... --runner 'aoe replay TABLE'."
    parser.add_argument("table", type=Path, help="A CSV file, with a row for each trial.")


def run(arguments: Namespace) -> int:
    try:
        table = read_trials(decode(arguments.table.read_bytes()))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"Cannot read {arguments.table}: {cause}. See docs/ascend.md.") from None
    try:
        print(json.dumps(answer(table, json.load(sys.stdin))))
    except ValueError as error:
        fix = "Give this command to `aoe tune --runner`."
        raise InputError(f"Standard input is not a request ({error}). {fix}") from None
    return 0
