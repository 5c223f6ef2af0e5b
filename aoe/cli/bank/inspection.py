"""The actions of `aoe bank` that look into it: `list`, `search`, `show`, `verify` and `prune`."""

from __future__ import annotations

import json
import logging
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from textwrap import indent
from typing import Any, TypeVar

from aoe.cli import common
from aoe.cli.bank.selection import known_chips, selected_records, selected_targets
from aoe.errors import BankError, InputError
from aoe.kernels.ir.workload import Workload
from aoe.kernels.runner import timing_label
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record, canonical
from aoe.knowledge_bank.rows import batches
from aoe.knowledge_bank.sqlite import SqliteBank
from aoe.records.catalog import find_by_words, update_index
from aoe.records.maintenance import (
    KnownChips,
    describe,
    fault_of,
    state_of,
    timing_of,
    workload_of,
)
from aoe.records.operators import knobs_of
from aoe.support.figures import rounded

_Match = TypeVar("_Match")

RECORDS_SHOWN = 20
_TABLE_ROWS = 1000
_SHORT_KEY = 10
_MEASURED = {"operator": "cpu's kernels", "device": "each MatMulV3"}

_log = logging.getLogger("aoe")


def list_records(bank: SqliteBank, arguments: Namespace) -> None:
    chips = known_chips(arguments)
    summaries = (_summary(record, chips) for record in selected_records(bank, arguments))
    if arguments.json:
        _print_json_list(str(bank.path), summaries)
        return
    count = _print_summaries(summaries)
    common.print_text(f"{count} record(s) in {bank.path}")


def search_records(bank: SqliteBank, arguments: Namespace) -> None:
    chips, limit = known_chips(arguments), arguments.limit
    found = find_by_words(bank, " ".join(arguments.words), None, limit + 1)
    summaries, has_more = [_summary(record, chips) for record in found[:limit]], len(found) > limit
    if arguments.json:
        common.print_json({"bank": str(bank.path), "records": summaries, "has_more": has_more})
        return
    _print_summaries(summaries)
    if has_more:
        common.print_text(f"More than {limit} record(s) match. Add a word, or raise --limit.")
    else:
        common.print_text(f"{len(summaries)} record(s) match in {bank.path}")


def _print_json_list(bank: str, summaries: Iterable[dict[str, Any]]) -> None:
    """Print what `print_json` would, without holding all the summaries."""
    entries = (indent(json.dumps(s, indent=2, allow_nan=False), "    ") for s in summaries)
    if (first := next(entries, None)) is None:
        common.print_json({"bank": bank, "records": []})
        return
    opening = f'{{\n  "bank": {json.dumps(bank)},\n  "records": [\n'
    _print_joined(opening, chain([first], entries), ",\n", "\n  ]\n}")


def _print_joined(opening: str, pieces: Iterator[str], separator: str, closing: str) -> None:
    """Print a document piece by piece, and none of it if the first piece cannot be read."""
    print(opening + next(pieces, ""), end="")
    sys.stdout.writelines(separator + piece for piece in pieces)
    print(closing)


def _print_summaries(summaries: Iterable[dict[str, Any]]) -> int:
    """Print a table, with new headers now and then as it is long, and return its rows' number."""
    count, sorts = 0, dict[tuple[Any, ...], dict[str, Any]]()
    for batch in batches(summaries, _TABLE_ROWS):
        rows = [
            [s["key"][:_SHORT_KEY], s["target"], s["workload"], s["state"]]
            + [rounded(s[time]) for time in ("default_us", "cost_us")]
            for s in batch
        ]
        common.print_table(["key", "target", "workload", "state", "default", "tuned"], rows, left=4)
        count += len(batch)
        sorts |= {(s["target"], s["calibrated"], s["timing"], s["kind"]): s for s in batch}
    if count:
        _print_timings(sorts.values())
    return count


def _print_timings(summaries: Collection[dict[str, Any]]) -> None:
    uncalibrated = ", ".join(sorted({s["target"] for s in summaries if not s["calibrated"]}))
    caveat = f" Some or all are uncalibrated on {uncalibrated}." if uncalibrated else ""
    timings = " or ".join(sorted({s["timing"] for s in summaries}, reverse=True))
    measured = {s["kind"] for s in summaries if s["timing"] == "measured"}
    which = " and ".join(words for kind, words in _MEASURED.items() if kind in measured)
    where = f": measured for {which}" if " or " in timings else ""
    common.print_text(f"\nTimes are {timings} microseconds{where}.{caveat}")


def show_records(bank: SqliteBank, arguments: Namespace) -> None:
    prefix, chips = arguments.key.lower().encode(errors="replace").decode(), known_chips(arguments)
    targets = selected_targets(bank, arguments)
    matches = (record for record in bank.with_key_prefix(prefix) if record.target in targets)
    if (first := next(matches, None)) is None:
        raise InputError(f"No record's key starts with '{prefix}'. See `aoe bank list`.")
    records = chain([first], matches)
    limit = arguments.limit or (None if arguments.json else RECORDS_SHOWN)
    if arguments.ascend_c:
        from aoe.cli.bank.ascend_c import no_tiling_error, print_tilings, tilings_of

        kernels = ((record, _kernel_of(record, chips)) for record in records)
        if not (tilings := list(_at_most(limit, tilings_of(kernels)))):
            raise no_tiling_error(first, chips)
        print_tilings(tilings, as_json=arguments.json)
        return
    if arguments.json:
        entries = (canonical(record.model_dump()) for record in _at_most(limit, records))
        _print_joined('{"records":[', entries, ",", "]}")
        return
    for record in _at_most(limit, records):
        summary = _summary(record, chips)
        label = timing_label({name: summary.pop(name) for name in ("timing", "calibrated")})
        fields = summary | {
            "cost_us": f"{rounded(record.cost_us)} ({label})",
            "default_us": f"{rounded(record.default_us)} ({label})",
            "stamp": record.stamp,
            "schedule": canonical(record.schedule),
            "definition": canonical(record.workload),
        }
        common.print_text("".join(f"{name:12}{value}\n" for name, value in fields.items()))
        if kernel := _kernel_of(record, chips):
            target, workload, schedule = kernel
            common.print_text(target.packager.listing(workload, schedule))
        elif summary["state"] == "unknown chip":
            common.print_text("For its loop nest, add --soc_version with the chip's file.\n")


def _at_most(limit: int | None, matches: Iterator[_Match]) -> Iterator[_Match]:
    """Yield the first matches, and warn if there are more."""
    yield from islice(matches, limit)
    if next(matches, None) is not None:
        _log.warning("More than %d record(s) match. Give more of the key, or raise --limit.", limit)


def _kernel_of(record: Record, chips: KnownChips) -> tuple[Target, Workload, Schedule] | None:
    """Return what a record describes, or None unless it is a legal schedule for a known chip."""
    target = chips.target_of(record)
    if target is None or record.kind != "operator" or state_of(record, chips) == "invalid":
        return None
    return target, workload_of(record), knobs_of(record)


def verify_records(bank: SqliteBank, arguments: Namespace) -> None:
    bank.check_integrity()
    chips, valid, faults, unknown = known_chips(arguments), 0, [], Counter[str]()
    for record in selected_records(bank, arguments):
        if fault := fault_of(record, chips):
            faults.append((record, fault))
        elif state_of(record, chips) == "unknown chip":
            unknown[record.target] += 1
        else:
            valid += 1
    if arguments.json:
        faulty = [_summary(record, chips) | {"reason": fault} for record, fault in faults]
        common.print_json({"valid": valid, "unchecked": unknown.total(), "faulty": faulty})
    else:
        _print_reasons(faults)
        print(f"{valid} valid, {len(faults)} faulty, {unknown.total()} not checked.")
    if unknown:
        _log.warning(
            "To check the records of %s, add --soc_version with the chip's file.",
            ", ".join(unknown),
        )
    if faults:
        raise BankError(f"{len(faults)} record(s) are faulty. `aoe bank prune` removes them.")


def prune_records(bank: SqliteBank, arguments: Namespace) -> None:
    bank.check_integrity()
    chips, read, removed, reasons = known_chips(arguments), 0, [], {}
    targets = selected_targets(bank, arguments) if arguments.target or arguments.stale else []
    for record in bank.scan():
        read += 1
        is_selected = record.target in targets and (
            not arguments.stale or state_of(record, chips) == "stale"
        )
        if reason := "selected" if is_selected else fault_of(record, chips):
            removed.append(record)
            reasons[record.identity] = reason
    if removed and not arguments.dry_run:
        removed = bank.remove(removed)
        update_index(bank)
    kept = read - len(removed)
    if arguments.json:
        entries = [_summary(r, chips) | {"reason": reasons[r.identity]} for r in removed]
        common.print_json({"dry_run": arguments.dry_run, "kept": kept, "removed": entries})
    else:
        _print_reasons([(record, reasons[record.identity]) for record in removed])
        verb = "Would remove" if arguments.dry_run else "Removed"
        print(f"{verb} {len(removed)} record(s), leaving {kept}.")


def _summary(record: Record, chips: KnownChips) -> dict[str, Any]:
    return {
        "key": record.key,
        "kind": record.kind,
        "target": record.target,
        "workload": describe(record),
        "state": state_of(record, chips),
        "cost_us": record.cost_us,
        "default_us": record.default_us,
        "timing": timing_of(record),
        "calibrated": chips.is_calibrated(record),
        "found_by": record.found_by,
    }


def _print_reasons(reasons: list[tuple[Record, str]]) -> None:
    for record, reason in reasons:
        common.print_text(f"{record.key} ({describe(record)} on {record.target}): {reason}")
