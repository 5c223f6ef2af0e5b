"""Writes to the shared bank that no planner makes. They run in a child process."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import BaseModel, Field

from aoe.api.settings import MIB, WorkerSettings
from aoe.api.store.state import store_of
from aoe.errors import InputError
from aoe.job.search import SearchTask
from aoe.job.tasks import commit
from aoe.kernels.worker import report_progress
from aoe.options.targets import restore_target
from aoe.records.importing import Counts, Progress, Stage, import_records, records_in
from aoe.records.maintenance import KnownChips
from aoe.records.operators import CostTable, as_bank_errors
from aoe.support.process_log import collected_warnings
from aoe.tuners.search import Tuned


class ImportProgress(BaseModel):
    stage: Stage = Field(description="It can be cancelled while it is `checking`.")
    done: int = Field(description="The records that this stage has dealt with.")
    total: int = Field(description="The file's lines.")


def bank_outcome(settings: WorkerSettings, search: SearchTask, tuned: Tuned) -> None:
    """Store a finished search of a parked job in the bank."""
    costs = CostTable(store_of(settings).bank, restore_target(search.target_description))
    with as_bank_errors():
        commit(costs, search.workload, tuned, held={})


def import_export(settings: WorkerSettings, path: Path) -> tuple[Counts, list[str]]:
    """Import an exported bank, and return its counts and warnings. It reports `ImportProgress`."""
    with path.open("rb") as file, as_bank_errors(), collected_warnings() as warnings:
        incoming = records_in(file, "The file")
        counts = import_records(store_of(settings).bank, incoming, KnownChips(), reporter_for(path))
    return counts, warnings


def reporter_for(path: Path) -> Callable[[Progress], None]:
    """Return a function that tells the parent how far the import of a file has come."""
    with path.open("rb") as file:
        lines = sum(block.count(b"\n") for block in iter(partial(file.read, MIB), b""))

    def report(progress: Progress) -> None:
        if progress.stage == "storing" and not claim_upload(path):
            raise InputError("The import was cancelled.")
        total = max(lines, progress.done)
        report_progress(ImportProgress(stage=progress.stage, done=progress.done, total=total))

    return report


def claim_upload(path: Path) -> bool:
    """Delete an import's upload, and return whether this call was the one that did.

    The child claims it before it stores, and the parent before it cancels, so only one does either.
    """
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True
