"""What the flags `--soc_version` and `--target` of `aoe bank` select."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from heapq import merge

from aoe.errors import InputError
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.store import Bank
from aoe.options import parse_options, target_of
from aoe.records.maintenance import KnownChips


def given_chips(arguments: Namespace) -> list[Target]:
    return [target_of(parse_options({"soc_version": name})) for name in arguments.soc_version]


def known_chips(arguments: Namespace) -> KnownChips:
    return KnownChips(given_chips(arguments))


def selected_targets(bank: Bank, arguments: Namespace) -> list[str]:
    """Return the bank's targets that `--target` names, in any case, or all of them."""
    names = bank.targets()
    if arguments.target is None:
        return names
    if selected := [name for name in names if name.casefold() == arguments.target.casefold()]:
        return selected
    listed = ", ".join(names) or "none"
    raise InputError(f"No record is for '{arguments.target}'. Chips in the bank: {listed}.")


def selected_records(bank: Bank, arguments: Namespace) -> Iterator[Record]:
    """Return the records that `--target` selects, in order, to be read as they are needed."""
    if arguments.target is None:
        return bank.scan()
    scans = map(bank.scan, selected_targets(bank, arguments))
    return merge(*scans, key=lambda record: record.identity)
