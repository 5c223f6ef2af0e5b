"""The actions of `aoe bank` that exchange records: `export`, `import` and `merge`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from aoe.cli import common
from aoe.cli.bank.cann import export_for_cann, import_from_cann
from aoe.cli.bank.files import opened
from aoe.cli.bank.selection import known_chips, selected_records
from aoe.errors import InputError
from aoe.knowledge_bank.errors import RecordError
from aoe.knowledge_bank.exchange import line_of, read_lines
from aoe.knowledge_bank.location import LOCATION
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.records.cann.importing import is_from_cann
from aoe.records.maintenance import IncomingRecord, import_error, import_records
from aoe.support.files import replacing


def export_bank(bank: SqliteBank, arguments: Namespace) -> None:
    records = selected_records(bank.records(), arguments)
    if arguments.format == "cann":
        export_for_cann(records, arguments)
        return
    for flag in ("min_gain", "soc_version", "json"):
        if getattr(arguments, flag):
            raise InputError(f"--{flag} is for CANN's format. Drop it, or add --format cann.")
    text = "".join(f"{line_of(record)}\n" for record in records)
    if arguments.output is None:
        print(text, end="")
        return
    if Path(arguments.output).resolve() == bank.path.resolve():
        raise InputError(f"{arguments.output} is the bank itself. Name another file.")
    with replacing(arguments.output) as file:
        file.write(text.encode())


def import_bank(bank: SqliteBank, arguments: Namespace) -> None:
    with opened(arguments.file, "Name a file that `aoe bank export` wrote.") as (file, name):
        if is_from_cann(file, Path(name).name):
            import_from_cann(bank, file, name, arguments)
            return
        try:
            incoming = [
                IncomingRecord(f"{name}, line {n}", record) for n, record in read_lines(file)
            ]
        except RecordError as error:
            raise import_error(f"{name}, {error}") from None
    _store_the_better(bank, incoming, arguments)


def merge_banks(bank: SqliteBank, arguments: Namespace) -> None:
    incoming = []
    for folder in arguments.folders:
        source = SqliteBank.under(Path(folder))
        if not source.path.exists():
            raise InputError(
                f"There is no tune bank in {folder}. Name a folder that holds {LOCATION},"
                " or read an export with `aoe bank import`."
            )
        source.check_integrity()
        incoming += [IncomingRecord(f"{folder}, record {r.key}", r) for r in source.records()]
    _store_the_better(bank, incoming, arguments)


def _store_the_better(
    bank: SqliteBank, incoming: list[IncomingRecord], arguments: Namespace
) -> None:
    stored = import_records(bank, incoming, known_chips(arguments))
    if arguments.json:
        common.print_json({"read": len(incoming), "stored": stored})
    else:
        skipped = len(incoming) - stored
        print(
            f"Read {len(incoming)} record(s): {stored} stored, {skipped} no better than the bank's."
        )
