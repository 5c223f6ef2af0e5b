"""In a child process: the command line's job, with the fleet to run its searches.

A planner holds a model in memory, so there are few. One that is only waiting for searches makes way
for other jobs: its job is *parked*, and is later planned again from its checkpoint.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from math import inf
from pathlib import Path
from typing import Any

from aoe import environment
from aoe.api.settings import WorkerSettings
from aoe.api.store.state import Store, store_of
from aoe.api.store.turns import Order, Product, Turn
from aoe.api.work.children import tell_parent
from aoe.api.work.sources import Sources
from aoe.bank import Prices, as_bank_errors
from aoe.compiled import summary_of
from aoe.errors import InputError
from aoe.importer import ModelFile
from aoe.job.search import Outcome, Search
from aoe.job.tasks import Tally, Tasks
from aoe.job.tuning import Job, ops_of
from aoe.job_status import Summary
from aoe.knowledge_bank.record import Record
from aoe.options import target_of
from aoe.pipeline import compile_model
from aoe.report import TuningReport
from aoe.tuners.estimates import OutOfTimeError
from aoe.tuners.search import Tuned

_POLL_SECONDS = 0.05
_SECONDS_BEFORE_PARKING = 3.0
_SECONDS_THAT_OTHERS_WAIT = 1.0


class _ParkedError(Exception):
    pass


def plan(
    settings: WorkerSettings, turn: Turn, order: Order, sources: Sources, output: Path
) -> Product | None:
    """Writes the compiled model to `output`, if it can be compiled. None if the job was parked."""
    store = store_of(settings)
    with sources.hiding_paths(), as_bank_errors(), _logging_warnings(store, turn, sources):
        model = sources.read_model()
        if order.kind == "compile":
            return _compile(store, model, sources, output)
        try:
            report = _tune(store, turn, order, model, sources)
        except _ParkedError:
            store.turns.park(turn)
            return None
        tell_parent()
        summary = Summary.model_validate(report, from_attributes=True)
        try:
            compile_model(model, sources.options, store.bank).save(output)
        except InputError as error:
            return Product(
                {"models": [report.to_json()]}, summary, sources.in_users_words(str(error))
            )
        return Product({"models": [report.to_json()]}, summary)


def _compile(store: Store, model: ModelFile, sources: Sources, output: Path) -> Product:
    compiled = compile_model(model, sources.options, store.bank)
    compiled.save(output)
    summary = Summary(
        target=compiled.build.target.name,
        timing=compiled.timing,
        default_us=None,
        tuned_us=compiled.latency_us,
    )
    return Product(summary_of(compiled, f"{Path(sources.name).stem}.aoem"), summary)


def _tune(
    store: Store, turn: Turn, order: Order, model: ModelFile, sources: Sources
) -> TuningReport:
    options, checkpoint = sources.options, _Checkpoint(store, turn)
    tasks = Tasks(
        Prices(store.bank, target_of(options)),
        checkpoint,
        _FleetRunner(store, turn),
        environment.repeat_tune(),
        deadline=order.started_at + (options.time_budget or inf),
        tally=checkpoint.earlier,
    )
    return Job(options, ops_of(options), tasks).tune(model, is_alone=True)


class _Checkpoint:
    def __init__(self, store: Store, turn: Turn) -> None:
        self._store, self._turn = store, turn
        self.entries = store.tasks.notes(turn.job)
        self.earlier = Tally()
        """The job's report counts the searches of all its turns."""
        for key, outcome in store.tasks.finished(turn.job).items():
            self.earlier.add_run(Search.workload_key_in(key), outcome)
            if isinstance(outcome, Tuned):
                self.entries[key] = asdict(outcome)

    def begin(self) -> None:
        pass

    def note(self, key: str, value: Any) -> None:
        self.entries[key] = value
        if Search.workload_key_in(key) == key:  # An operator's outcome is stored with its task.
            self._store.tasks.note(self._turn, key, value)

    def trials_file(self, key: str) -> None:
        """A deeper search that is cut short starts again, and takes the same steps."""


@dataclass(frozen=True)
class _FleetRunner:
    store: Store
    turn: Turn

    def run(self, searches: Sequence[Search]) -> Generator[tuple[Search, Outcome], None, None]:
        waiting = {search.key: search for search in searches}
        earlier = self.store.tasks.add(self.turn, waiting)
        tell_parent([(key, earlier + place) for place, key in enumerate(waiting)])
        seen, next_look = 0, time.monotonic() + _SECONDS_BEFORE_PARKING
        while waiting:
            if (outcomes := self.store.tasks.outcomes(self.turn, seen)) is None:
                time.sleep(_POLL_SECONDS)
            else:
                seen = len(outcomes)
                yield from [(waiting.pop(key), outcomes[key]) for key in outcomes if key in waiting]
            tell_parent()
            if waiting and time.monotonic() > next_look:
                if self.store.turns.others_wait(_SECONDS_THAT_OTHERS_WAIT):
                    raise _ParkedError
                next_look = time.monotonic() + _SECONDS_THAT_OTHERS_WAIT / 2

    def run_here(self, key: str, about: str, search: Callable[[], Record]) -> Record:
        tasks = self.store.tasks
        tasks.add(self.turn, {key: about})
        tell_parent()
        try:
            record = search()
        except OutOfTimeError:
            tasks.end(self.turn, key, None, is_finished=False)
            raise
        # The note comes first, so that a task which the log calls finished never runs again.
        tasks.note(self.turn, key, record.model_dump())
        tasks.end(self.turn, key, None, is_finished=True)
        tell_parent()
        return record


@contextmanager
def _logging_warnings(store: Store, turn: Turn, sources: Sources) -> Iterator[None]:
    class ToJobLog(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            store.turns.warn(turn, f"Warning: {sources.in_users_words(record.getMessage())}")

    logger, handler = logging.getLogger("aoe"), ToJobLog(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
