"""The last stage of a tune on a processor: choices that are made by running the whole model.

Each alternative is a few more records, built as a compile would build it. The heats try each
kernel's rival schedules. The final tries the winners together, the other layout, and the host.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from aoe.artifact.build import Build, time_of
from aoe.compiler.open_plans import symbols_of
from aoe.job.in_place import schedules
from aoe.job.in_place.bench import FAILURES, Bench, cause_of
from aoe.job.in_place.rounds import Entry, Results
from aoe.job.in_place.schedules import Change
from aoe.job.tasks import Tasks
from aoe.kernels.ir.graph import Origin
from aoe.kernels.ir.plan import Plan
from aoe.kernels.runner import Failure, Timing
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.views import Overlay
from aoe.records import graphs, placements
from aoe.records.operators import cost_record, is_current
from aoe.records.placements import WHOLE_MODEL, Placement
from aoe.tuners.estimates import OutOfTimeError
from aoe.tuners.measured import wins_beyond_noise

_HEAT_ROUNDS, _FINAL_ROUNDS = 9, 15
_SHORTEST_US = 15
"""Kernels that take less in all are faster than a crossing to the host, and than Python's call."""
_CLOSE_TO_THE_HOST = 1.1
"""The whole model is tried on the host if ONNX Runtime took under this factor of our time."""
_TYPES_TRIED, _LEAST_SHARE, _MOST_OF_THE_PEAK = 2, 0.15, 0.3
"""An operator type is tried there if it takes such a share of the time, so far below the peaks."""
_CROSSING_US = 60

_log = logging.getLogger("aoe")


def search_in_place(bench: Bench, tasks: Tasks) -> None:
    """Ensure that the bank has the model's placement, as measured with its present kernels."""
    costs, variants = tasks.costs, bench.variants
    if bench.interface.open_sizes and not symbols_of(variants.plain.plan):
        return  # Each of its shapes is planned when it first runs.
    if _is_too_short_to_gain(variants.plain.plan, costs.target):
        return
    search = _Search(bench, tasks)
    held = placements.find(costs.bank, costs.target, variants.layouts.key)
    is_done = held and is_current(held, costs.target) and graphs.is_measured(held)
    again = bool(tasks.stats.run or tasks.repeat or not is_done)
    if again and not tasks.is_out_of_time() and not search.prepare():
        return  # The report says why the model cannot run.
    tasks.search_graph(placements.problem_of(variants.layouts.key), search.run, again=again)


def _is_too_short_to_gain(plan: Plan, target: Target) -> bool:
    """Go by the kernels' estimates, so that every tune of a model decides alike."""
    estimate_us = placements.costs_from([], target).total_us(plan.kernels)
    return estimate_us < _SHORTEST_US and not plan.control_steps and len(plan.host_steps) < 2


class _Search:
    def __init__(self, bench: Bench, tasks: Tasks) -> None:
        self._bench, self._tasks, self._target = bench, tasks, tasks.costs.target
        self._key = bench.variants.layouts.key

    def prepare(self) -> bool:
        """Build the model as the other stages have left it, and return whether that is possible."""
        # Each record is read once, so that another job cannot change it between two builds.
        self._records = Overlay(self._tasks.costs.bank)
        try:
            self._banked = self._build(Placement(), [])
        except FAILURES:
            return False
        return True

    def run(self) -> Record:
        """Bank the schedules that win, and return the placement's record."""
        self._require_time()
        try:
            changes, record = self._measure()
        except FAILURES as error:
            name, us = self._bench.file.name, time_of(self._banked).total_us
            _log.warning("%s is tuned only kernel by kernel: %s.", name, cause_of(error))
            return graphs.graph_record(placements.problem_of(self._key), self._target, us, us)
        for change in changes:
            self._bank(change)
        return record

    def _measure(self) -> tuple[list[Change], Record]:
        operators = {r.key: r for r in self._records.found.values() if r.kind == "operator"}
        lineups = schedules.lineups_for(self._banked, operators)
        own, heats = self._race([self._build(Placement(), each) for each in lineups], _HEAT_ROUNDS)
        changes = list(filter(self._is_right, schedules.winners_of(own, lineups, heats.entries)))
        self._require_time()

        layouts = self._layouts()
        hosts = self._host_placements(own, heats.onnxruntime)
        finalists = {p: b for p in (*layouts[1:], *hosts) if (b := self._built_if_able(p, changes))}
        timings: dict[Placement, Timing] = {}
        if builds := [
            *finalists.values(),
            *([self._build(layouts[0], changes)] if changes else []),
        ]:
            own, final = self._race(builds, _FINAL_ROUNDS)
            pairs = zip(finalists, final.entries, strict=False)
            timings = {p: entry.whole for p, entry in pairs if isinstance(entry, Entry)}
            changes = changes and schedules.confirmed(changes, own, last := final.entries[-1])
            own = last if changes and isinstance(last, Entry) else own

        best, timing = layouts[0], own.whole
        for placement, other in timings.items():
            if wins_beyond_noise(other.samples_us, timing.samples_us):
                best, timing = replace(placement, layout=placement.layout or best.layout), other
        return changes, placements.record_of(self._key, self._target, best, timing.us, own.whole.us)

    def _race(self, builds: Sequence[Build], rounds: int) -> tuple[Entry, Results]:
        """Return the times of the banked build, and those of the others."""
        (banked, *others), peer = self._bench.measure([self._banked, *builds], rounds)
        assert isinstance(banked, Entry)
        return banked, Results(others, peer)

    def _build(self, placement: Placement, changes: Sequence[Change]) -> Build:
        records = [change.record(self._target) for change in changes]
        records.append(placements.record_of(self._key, self._target, placement, 1, 1))
        return self._bench.build(placements.costs_from(records, self._target, self._records))

    def _built_if_able(self, placement: Placement, changes: Sequence[Change]) -> Build | None:
        try:
            build = self._build(placement, changes)
        except FAILURES as error:
            _log.debug("%s cannot be built: %s", placement, error)
            return None
        return build if build.plan.is_hosted_for_speed == bool(placement.on_host) else None

    def _layouts(self) -> list[Placement]:
        """Return the banked build's placement, and then that of the other layout, if any."""
        default, *searched = self._bench.variants.uncut(self._tasks.costs.bank)
        if not searched:
            return [Placement()]
        both = [Placement(layout="default"), Placement(layout="searched")]
        return both if self._banked.running_plan == default.plan else both[::-1]

    def _host_placements(self, own: Entry, onnxruntime: Timing | Failure) -> list[Placement]:
        found = [Placement(on_host=(type_,)) for type_ in self._slow_types(own)]
        if isinstance(onnxruntime, Timing) and onnxruntime.us < own.whole.us * _CLOSE_TO_THE_HOST:
            found.append(Placement(on_host=(WHOLE_MODEL,), host_us=onnxruntime.us))
        return found

    def _slow_types(self, own: Entry) -> list[str]:
        """Return the operator types on which the host could save the most, beyond its crossings."""
        kernels, room_us = self._banked.running_plan.kernels, Counter[str]()
        uses, schedule_of = Counter(k.workload.key for k in kernels), self._banked.schedules
        nodes: set[Origin] = set()
        for kernel in kernels:
            key = kernel.workload.key
            us = own.kernels[key].us / uses[key]
            busy_us = self._target.runner.usage(kernel.workload, schedule_of[key]).busy_us
            if max(busy_us.values()) < _MOST_OF_THE_PEAK * us:
                room_us[kernel.type] += round(us) - _CROSSING_US * (kernel.origins[0] not in nodes)
                nodes.add(kernel.origins[0])
        costliest = room_us.most_common(_TYPES_TRIED)
        return [type_ for type_, us in costliest if us >= _LEAST_SHARE * own.whole.us]

    def _is_right(self, change: Change) -> bool:
        if fault := schedules.fault_of(change, self._target):
            node = self._banked.running_plan.distinct_kernels[change.workload.key].origins[0]
            self._tasks.warn_of_failures(node, [fault])
        return fault is None

    def _bank(self, change: Change) -> None:
        costs, record = self._tasks.costs, change.record(self._target)
        # Another job may have replaced the record that this one was measured against.
        if costs.bank.offer([record], lambda new, incumbent: incumbent == change.held):
            costs.known[record.key] = cost_record(record, change.workload, self._target)

    def _require_time(self) -> None:
        if self._tasks.is_out_of_time():
            raise OutOfTimeError
