"""The actions of `aoe bank` on CANN's files: `check`, and their forms of `import` and `export`."""

from __future__ import annotations

import logging
import os
import stat
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import IO, Any

from aoe.cli import common
from aoe.cli.bank.files import opened
from aoe.cli.bank.selection import given_chips, known_chips
from aoe.errors import InputError
from aoe.kernels.npu.cann.bank_file import OPERATOR, chip_in_name, location
from aoe.kernels.npu.cann.shapes import describe
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.runner import timing_label
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.records.cann.account import account_as_json, account_as_text
from aoe.records.cann.checking import examine, lines_in, untuned_us, warn_of_the_whole
from aoe.records.cann.exporting import add_to_file, exports_of, lines_to_keep
from aoe.records.cann.importing import chip_for, import_file
from aoe.support.figures import rounded

_log = logging.getLogger("aoe")


def check_file(bank: SqliteBank, arguments: Namespace) -> int:
    with opened(arguments.file, "Name one of CANN's *_runtime_kb.json files.") as (file, name):
        target, lines = chip_for(Path(name).name, given_chips(arguments)), lines_in(file, name)
        mode = os.fstat(file.fileno()).st_mode
    _warn_of_how_it_is_stored(Path(name).name, mode, target)
    warn_of_the_whole(lines, name)
    untuned = cache(partial(untuned_us, target))
    entries: list[dict[str, Any]] = []
    for found in (examine(line, target.chip) for line in lines):
        us, shape = found.time_us(target), found.shape
        entries.append(
            {"line": found.line, "verdict": found.verdict, "reason": found.reason, "us": us}
            | {"matmul": shape and describe(shape), "untuned_us": us and untuned(shape)}
        )
    counts = Counter(entry["verdict"] for entry in entries)
    if arguments.json:
        timed = {"target": target.name, "timing": target.timing, "calibrated": target.calibrated}
        common.print_json({**timed, "records": entries})
    else:
        for text, alike in groupby(entries, partial(_in_words, label=timing_label(target))):
            first, *others = (entry["line"] for entry in alike)
            place = f"lines {first} to {others[-1]}" if others else f"line {first}"
            common.print_text(f"{place}: {text}")
        print(", ".join(f"{counts[v]} {v}" for v in ("ok", "unsafe", "unknown")), "on", target.name)
    return 1 if counts["unsafe"] else 0


def _warn_of_how_it_is_stored(file_name: str, mode: int, target: NpuTarget) -> None:
    named, usual_name = chip_in_name(file_name), location(target.chip).name
    if named not in (None, target.name):
        message = "The file's name is for %s, so CANN would not read it on %s."
        _log.warning(message, named, target.name)
    elif named and OPERATOR in file_name and file_name != usual_name:
        _log.warning("CANN would not read a file of this name. Call it %s.", usual_name)
    if stat.S_ISREG(mode) and not mode & stat.S_IWUSR:
        _log.warning(
            "The file is read-only. Make it writable, or CANN skips it and its built-in bank too."
        )


def _in_words(entry: Mapping[str, Any], label: str) -> str:
    time = entry["us"] and f"{rounded(entry['us'])} us {label}"
    untuned = entry["untuned_us"] and f"CANN's own takes {rounded(entry['untuned_us'])}"
    about = "; ".join(filter(None, [entry["matmul"], time, untuned]))
    verdict = ": ".join(filter(None, [entry["verdict"], entry["reason"]]))
    return f"{verdict} ({about})" if about else verdict


def import_from_cann(bank: SqliteBank, file: IO[bytes], name: str, arguments: Namespace) -> None:
    done = import_file(bank, file, name, chip_for(Path(name).name, given_chips(arguments)))
    if arguments.json:
        left_out = [
            {"line": f.line, "verdict": f.verdict, "reason": f.reason} for f in done.left_out
        ]
        common.print_json({"read": done.read, "stored": done.stored, "left_out": left_out})
        return
    for finding in done.left_out:
        common.print_text(f"Left out line {finding.line} ({finding.verdict}): {finding.reason}.")
    no_better = done.read - done.stored - len(done.left_out)
    print(
        f"Read {done.read} record(s): {done.stored} stored, {no_better} no better than the "
        f"bank's, {len(done.left_out)} left out."
    )


def export_for_cann(records: Iterable[Record], arguments: Namespace) -> None:
    if not arguments.output:
        raise InputError("CANN's bank is a folder. Name one with --output.")
    exports, skipped = exports_of(records, known_chips(arguments), arguments.min_gain)
    folder = Path(arguments.output).expanduser()
    # A preset and an edited copy of it have one file.
    targets = {export.path_under(folder): export.target for export in exports}
    # Every file is read before any is written, so that a bad one stops the whole export.
    lines = {path: lines_to_keep(path, target) for path, target in targets.items()}
    for export in exports:
        path = export.path_under(folder)
        lines[path] = add_to_file(export, path, lines[path])
    if arguments.json:
        common.print_json(account_as_json(exports, skipped, folder))
    else:
        common.print_text(account_as_text(exports, skipped, folder))
