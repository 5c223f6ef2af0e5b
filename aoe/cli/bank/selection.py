"""What the flags `--soc_version` and `--target` of `aoe bank` select."""

from __future__ import annotations

from argparse import Namespace

from aoe.errors import InputError
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record
from aoe.options import parse_options, target_of
from aoe.records.maintenance import KnownChips


def given_chips(arguments: Namespace) -> list[Target]:
    return [target_of(parse_options({"soc_version": name})) for name in arguments.soc_version]


def known_chips(arguments: Namespace) -> KnownChips:
    return KnownChips(given_chips(arguments))


def selected_records(records: list[Record], arguments: Namespace) -> list[Record]:
    if arguments.target is None:
        return records
    selected = [r for r in records if r.target.casefold() == arguments.target.casefold()]
    if not selected:
        names = ", ".join(sorted({record.target for record in records})) or "none"
        raise InputError(f"No record is for '{arguments.target}'. Chips in the bank: {names}.")
    return selected
