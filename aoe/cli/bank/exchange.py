"""The actions of `aoe bank` that exchange records: `export`, `import` and `merge`."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

from aoe.cli import common
from aoe.cli.bank.cann import export_for_cann, import_from_cann
from aoe.cli.bank.files import opened
from aoe.cli.bank.selection import known_chips, selected_records
from aoe.errors import InputError
from aoe.knowledge_bank.exchange import line_of
from aoe.knowledge_bank.location import LOCATION
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.records.cann.importing import is_from_cann
from aoe.records.importing import IncomingRecord, Progress, import_records, records_in
from aoe.support.files import replacing

_PROGRESS_SECONDS = 5


def export_bank(bank: SqliteBank, arguments: Namespace) -> None:
    records = selected_records(bank, arguments)
    if arguments.format == "cann":
        export_for_cann(records, arguments)
        return
    for flag in ("min_gain", "soc_version", "json"):
        if getattr(arguments, flag):
            raise InputError(f"--{flag} is for CANN's format. Drop it, or add --format cann.")
    lines = (f"{line_of(record)}\n" for record in records)
    if arguments.output is None:
        sys.stdout.writelines(lines)
        return
    if Path(arguments.output).resolve() == bank.path.resolve():
        raise InputError(f"{arguments.output} is the bank itself. Name another file.")
    with replacing(arguments.output) as file:
        file.writelines(line.encode() for line in lines)


def import_bank(bank: SqliteBank, arguments: Namespace) -> None:
    with opened(arguments.file, "Name a file that `aoe bank export` wrote.") as (file, name):
        if is_from_cann(file, Path(name).name):
            import_from_cann(bank, file, name, arguments)
        else:
            _store_the_better(bank, records_in(file, name), arguments)


def merge_banks(bank: SqliteBank, arguments: Namespace) -> None:
    sources = {folder: SqliteBank.under(Path(folder)) for folder in arguments.folders}
    for folder, source in sources.items():
        if not source.path.exists():
            raise InputError(
                f"There is no tune bank in {folder}. Name a folder that holds {LOCATION},"
                " or read an export with `aoe bank import`."
            )
        source.check_integrity()
    incoming = (
        IncomingRecord(f"{folder}, record {record.key}", record)
        for folder in arguments.folders
        for record in sources[folder].scan()
    )
    _store_the_better(bank, incoming, arguments)


def _store_the_better(
    bank: SqliteBank, incoming: Iterable[IncomingRecord], arguments: Namespace
) -> None:
    read, stored = import_records(bank, incoming, known_chips(arguments), _progress_log())
    if arguments.json:
        common.print_json({"read": read, "stored": stored})
    else:
        print(f"Read {read} record(s): {stored} stored, {read - stored} no better than the bank's.")


def _progress_log() -> Callable[[Progress], None]:
    """Return a function that says now and then, in a terminal, how far a long import has come."""
    said_at = time.monotonic()

    def say(progress: Progress) -> None:
        nonlocal said_at
        is_due = progress.done and time.monotonic() - said_at >= _PROGRESS_SECONDS
        if is_due and sys.stderr.isatty():
            said_at = time.monotonic()
            print(f"{progress.stage.capitalize()}: {progress.done:,} records", file=sys.stderr)

    return say
