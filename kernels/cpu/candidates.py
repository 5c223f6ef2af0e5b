"""The schedules of one stage: which are legal, their estimates, and the few worth measuring."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from itertools import product

import numpy as np

from aoe.kernels import tables
from aoe.kernels.cpu.machine import MAX_THREADS, Machine
from aoe.kernels.cpu.stages.block_gemm import block_gemm_stages
from aoe.kernels.cpu.stages.dot_gemm import dot_gemm_stages
from aoe.kernels.cpu.stages.gemm import gemm_stages
from aoe.kernels.cpu.stages.loop_nest import LoopNest
from aoe.kernels.cpu.stages.row_product import row_product_stages
from aoe.kernels.cpu.stages.stage import BLOCK_KNOBS, CODE_KNOBS, METHOD_KNOBS, Knobs, Stage
from aoe.kernels.cpu.stages.window import window_stages
from aoe.kernels.cpu.stages.winograd import winograd_stages
from aoe.kernels.errors import IllegalScheduleError
from aoe.kernels.ir.counting import Quantity, ceil_div, minimum, where
from aoe.kernels.ir.primitives import BlockMatMul, Conv, MatMul
from aoe.kernels.ir.workload import Workload
from aoe.kernels.space import ESTIMATE, Schedule, Table

SPLIT_KNOBS = ("row_parts", "column_parts")
STAGE_KNOBS = (*CODE_KNOBS, *BLOCK_KNOBS, *SPLIT_KNOBS)
BARRIER_CYCLES = 1500
"""The cycles that threads take to learn of a job, and to end it together."""

_TASK_CYCLES = 200
_TASKS_PER_THREAD = 4
_CODES_ESTIMATED, _CODES_MEASURED = 3, 6
_SHORTLIST_MARGIN = 1.3
"""A schedule is shortlisted only if its estimate is within this factor of the best."""
_BEST_ROWS = 4


def stages_of(workload: Workload, machine: Machine) -> list[Stage]:
    """Return a stage for each method that suits a workload, and each of its register tiles."""
    if isinstance(workload.head.primitive, BlockMatMul):
        return list(block_gemm_stages(workload, machine))
    stages: list[Stage] = list(window_stages(workload, machine))
    if not stages and isinstance(workload.head.primitive, Conv | MatMul):
        methods = gemm_stages, winograd_stages, row_product_stages, dot_gemm_stages
        stages = [stage for method in methods for stage in method(workload, machine)]
    return stages or [LoopNest(workload, machine)]


class Candidates:
    """Every way to compute one stage.

    A *code* is a set of values for the knobs that shape the C. Each code has one `Stage`.
    """

    def __init__(self, stages: Iterable[Stage], threads: int) -> None:
        self._threads = threads
        self.stages = {_code_of(stage.knobs): stage for stage in stages}

    def stage(self, knobs: Schedule) -> Stage:
        """Return the stage whose code these knobs select."""
        return self.stages[_code_of(knobs)]

    def check(self, knobs: Schedule) -> None:
        """Raise `IllegalScheduleError` unless the knobs are a legal schedule of this stage."""
        if _code_of(knobs) not in self.stages:
            listed = ", ".join(f"{name} {knobs[name]}" for name in CODE_KNOBS)
            raise IllegalScheduleError(f"it has no code with {listed}")
        for name, options in self.stage(knobs).block_options().items():
            if knobs[name] not in options:
                raise IllegalScheduleError(f"{name} is {knobs[name]}, not one of {list(options)}")
        for name in SPLIT_KNOBS:
            if not 1 <= knobs[name] <= _TASKS_PER_THREAD * MAX_THREADS:
                raise IllegalScheduleError(f"{name} cannot be {knobs[name]}")

    def cycles(self, stage: Stage, knobs: Knobs) -> Quantity:
        """Estimate the cycles that the stage takes when it is split over all threads."""
        rows = _largest_part(stage.rows, stage.row_unit, knobs["row_parts"])
        columns = _largest_part(stage.columns, stage.column_unit, knobs["column_parts"])
        each = stage.cycles(knobs, rows, columns)
        each = each + stage.waiting_cycles(knobs, rows, columns, each) + _TASK_CYCLES
        tasks = knobs["row_parts"] * knobs["column_parts"]
        return ceil_div(tasks, self._threads) * each + where(tasks > 1, BARRIER_CYCLES, 0)

    @cached_property
    def shortlist(self) -> list[Schedule]:
        """The schedules worth measuring, with the best estimate first.

        Each promising code gives its best few schedules, and its best with each value of each knob.
        """
        found = sorted(map(self._table_of, self._promising_stages()), key=lambda t: t[ESTIMATE][0])
        limit = found[0][ESTIMATE][0] * _SHORTLIST_MARGIN
        # After the two best codes, each method's best tile comes before any method's second.
        methods = [tuple(t[name][0] for name in METHOD_KNOBS) for t in found]
        ranks = [methods[:n].count(method) if n > 1 else 0 for n, method in enumerate(methods)]
        promising = [n for n, table in enumerate(found) if table[ESTIMATE][0] <= limit]
        chosen = []
        for number in sorted(promising, key=ranks.__getitem__)[:_CODES_MEASURED]:
            table = found[number]
            rows = {*range(min(_BEST_ROWS, tables.length(table)))}
            for name in (*BLOCK_KNOBS, *SPLIT_KNOBS):
                rows.update(np.unique(table[name], return_index=True)[1])
            chosen.append(
                tables.select(table, [row for row in sorted(rows) if table[ESTIMATE][row] <= limit])
            )
        table = tables.stack(chosen)
        return [
            tables.schedule_at(table, row) for row in np.argsort(table[ESTIMATE], kind="stable")
        ]

    def _promising_stages(self) -> list[Stage]:
        """Return each method's best few register tiles, judged by one typical schedule each."""

        def rough_cycles(stage: Stage) -> float:
            blocks = {
                name: options[2 * len(options) // 3]
                for name, options in stage.block_options().items()
            }
            splits = ((self._threads, 1), (1, self._threads))
            return min(
                float(self.cycles(stage, blocks | dict(zip(SPLIT_KNOBS, s, strict=True))))
                for s in set(splits)
            )

        by_method: dict[tuple[int, ...], list[Stage]] = {}
        for stage in sorted(self.stages.values(), key=rough_cycles):
            by_method.setdefault(_code_of(stage.knobs)[: len(METHOD_KNOBS)], []).append(stage)
        return [stage for stages in by_method.values() for stage in stages[:_CODES_ESTIMATED]]

    def _table_of(self, stage: Stage) -> Table:
        """Return all schedules of one code, with the best estimate first."""
        splits = np.array(self._splits(stage), float)
        options = {name: np.array(values) for name, values in stage.block_options().items()}
        which, table = tables.cross(len(splits), options)
        table |= dict(zip(SPLIT_KNOBS, splits[which].T, strict=True))
        table |= {name: np.full(len(which), float(value)) for name, value in stage.knobs.items()}
        table[ESTIMATE] = np.asarray(self.cycles(stage, table))
        # Blocks beyond a thread's part give one schedule under several names.
        _, firsts = np.unique(table[ESTIMATE], return_index=True)
        return tables.select(table, firsts)

    def _splits(self, stage: Stage) -> list[tuple[int, int]]:
        """Return the numbers of row parts and column parts that are worth trying."""
        row_units, column_units = (
            ceil_div(stage.rows, stage.row_unit),
            ceil_div(stage.columns, stage.column_unit),
        )
        splits = {(1, 1)}
        for threads in {self._threads, self._threads // 4} - {0, 1}:
            for rows in (n for n in range(1, threads + 1) if threads % n == 0):
                for more_rows, more_columns in product((1, _TASKS_PER_THREAD), repeat=2):
                    if min(more_rows, more_columns) == 1:
                        parts = rows * more_rows, threads // rows * more_columns
                        splits.add((min(parts[0], row_units), min(parts[1], column_units)))
        return sorted(splits)


def _code_of(knobs: Schedule) -> tuple[int, ...]:
    return tuple(knobs[name] for name in CODE_KNOBS)


def _largest_part(extent: int, unit: int, parts: Quantity) -> Quantity:
    """Return the largest part of an extent that is split at multiples of `unit`."""
    return minimum(ceil_div(ceil_div(extent, unit), parts) * unit, extent)
