"""The tuning job. Each stage adds alternatives to the bank, and none takes any away.

Operators come first, as they are what every other plan is judged against. Formats and cuts then
propose other kernels, which are tuned in turn, and the deeper search works on the plan that wins.
"""

from __future__ import annotations

import hashlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path

from aoe import environment
from aoe.bank import Prices, open_bank
from aoe.errors import InputError, TuningError, blaming_option
from aoe.importer import ModelSource, import_model, read_model
from aoe.importer.inputs import model_inputs
from aoe.job.checkpoint import Checkpoint
from aoe.job.deeper_stage import search_deeper
from aoe.job.format_stage import search_formats
from aoe.job.ops_file import OpsFile, read_ops_file
from aoe.job.reporting import report_on
from aoe.job.runner import LocalRunner
from aoe.job.subgraph_stage import bank_subgraphs, search_cuts
from aoe.job.tasks import OnProgress, Tally, Tasks
from aoe.kernels.plan import Kernel
from aoe.kernels.workload import digest
from aoe.options import (
    NO_BEARING_ON_RESULTS,
    TuningOption,
    deeper_trials,
    target_of,
    tunes_operators,
    tunes_subgraphs,
)
from aoe.pipeline import fuse_graph, require_fit, warn_of_host_steps
from aoe.report import TuningReport
from aoe.tuners.estimates import Estimates
from aoe.variants import Variants, best_of

_CLOSE = 1.02


@dataclass(frozen=True, slots=True)
class Setting:
    """Where a job runs, which has no bearing on what it finds."""

    bank_folder: Path | None = None
    work_folder: Path | None = None
    on_progress: OnProgress = lambda done, total: None
    started: float | None = None
    """When the time budget began, by the wall clock. By default, now."""


def tune_model(
    model: ModelSource, options: TuningOption, setting: Setting | None = None
) -> TuningReport:
    source = (
        os.path.abspath(model) if isinstance(model, str | os.PathLike) else read_model(model).name
    )
    with _job(source, [model], options, setting or Setting()) as job:
        return job.tune(model, is_alone=True)


def tune_folder(
    folder: Path, options: TuningOption, setting: Setting | None = None
) -> dict[str, TuningReport | InputError | TuningError]:
    """Each model's report, or what went wrong with it."""
    try:
        paths = sorted(
            p for p in folder.iterdir() if p.suffix.lower() == ".onnx" and p.name[0] != "."
        )
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Name a folder of models."
        ) from None
    if not paths:
        raise InputError(f"There is no .onnx file in {folder}. Name a folder of models.")
    results: dict[str, TuningReport | InputError | TuningError] = {}
    with _job(os.path.abspath(folder), paths, options, setting or Setting()) as job:
        for path in paths:
            job.tasks.tally = Tally()
            try:
                results[path.name] = job.tune(path, is_alone=False)
            except (InputError, TuningError) as error:
                results[path.name] = error
        if unused := sorted(options.input_shape.keys() - job.inputs_seen):
            logging.getLogger("aoe").warning(
                "No model has the input '%s' of input_shape.", unused[0]
            )
    return results


@contextmanager
def _job(
    source: str, models: Sequence[ModelSource], options: TuningOption, setting: Setting
) -> Iterator[Job]:
    deadline = (setting.started or time.time()) + (options.time_budget or inf)
    target, repeat = target_of(options), environment.repeat_tune()
    ops = ops_of(options)

    with open_bank(setting.bank_folder) as bank:

        def describe() -> dict[str, str]:
            chosen = options.model_dump(exclude=NO_BEARING_ON_RESULTS)
            shapes = (
                f"{n}:{','.join(map(str, s))}" for n, s in sorted(options.input_shape.items())
            )
            return {name: "" if value is None else str(value) for name, value in chosen.items()} | {
                "the model": _fingerprint(models),
                "input_shape": ";".join(shapes),
                "soc_version": f"{target.name} ({digest([target.structure, target.stamp])[:6]})",
                "tune_ops_file": ", ".join(sorted(ops.names | ops.types)) if ops else "",
                "REPEAT_TUNE": str(repeat),
                "the tune bank": str(bank.path),
            }

        checkpoint = Checkpoint(setting.work_folder or environment.work_folder(), source, describe)
        prices, runner = Prices(bank, target), LocalRunner(options.jobs)
        tasks = Tasks(prices, checkpoint, runner, repeat, deadline, setting.on_progress)
        with closing(checkpoint):
            if options.reload:
                checkpoint.reload()
            job = Job(options, ops, tasks)
            yield job
            if not job.has_work_left:
                checkpoint.remove()


def ops_of(options: TuningOption) -> OpsFile | None:
    with blaming_option("tune_ops_file"):
        return None if options.tune_ops_file is None else read_ops_file(options.tune_ops_file)


def _fingerprint(models: Sequence[ModelSource]) -> str:
    total = hashlib.sha256()
    for model in models:
        if isinstance(model, str | os.PathLike):
            with suppress(OSError):  # Reading the model will say what is wrong with it.
                if os.path.isfile(model):
                    with open(model, "rb") as file:
                        total.update(hashlib.file_digest(file, "sha256").digest())
        else:
            total.update(read_model(model).proto.SerializeToString())
    return total.hexdigest()


def _could_still_win(variants: Variants, prices: Prices) -> list[Kernel]:
    """The kernels of the plans that are close enough to win after more tuning."""
    plans = [variant.plan.kernels for variant in variants.contenders(prices)]
    limit_us = prices.total_us(plans[0]) * _CLOSE
    return [kernel for plan in plans if prices.total_us(plan) <= limit_us for kernel in plan]


class Job:
    def __init__(self, options: TuningOption, ops: OpsFile | None, tasks: Tasks) -> None:
        self._options, self._ops, self.tasks, self._prices = options, ops, tasks, tasks.prices
        self._estimates = Estimates(tasks.prices.target, tasks.is_out_of_time)
        self.has_work_left = False
        self.inputs_seen: set[str] = set()
        if options.seed and not deeper_trials(options):
            logging.getLogger("aoe").warning(
                "Only the deeper search is random, so seed changes nothing."
            )

    def tune(self, model: ModelSource, *, is_alone: bool) -> TuningReport:
        options, tasks, prices = self._options, self.tasks, self._prices
        file = read_model(model)
        own = {each.name for each in model_inputs(file.proto.graph)}
        self.inputs_seen |= own
        shapes = {n: shape for n, shape in options.input_shape.items() if is_alone or n in own}
        variants = Variants(fuse_graph(import_model(file, shapes), prices.target))
        plain = variants.plain.plan
        require_fit(plain, prices.target)
        warn_of_host_steps(plain)
        if self._ops:
            self._ops.check_against(plain.kernels, file.name, must_match=is_alone)
        if options.time_budget:
            # The report needs these prices anyway, and they put the costliest operators first.
            prices.total_us(plain.kernels)

        if tunes_operators(options):
            tasks.search_operators(self._selected(plain.kernels))
        if options.Fop_format:
            search_formats(variants.layouts, tasks, self._estimates)
        self._tune_alternatives(variants)
        if (trials := deeper_trials(options)) and tasks.tally.left:
            tasks.tally.left["deeper"] = "the deeper search"  # Its plan is not known yet.
        elif trials:
            kernels = self._selected(_could_still_win(variants, prices))
            search_deeper(kernels, variants.layouts.key, tasks, trials, options.seed)

        contenders = variants.contenders(prices)
        best = best_of(contenders, prices)
        # Subgraph records come last, so that their costs are the same however the job got here.
        if tunes_subgraphs(options):
            bank_subgraphs(contenders, tasks)
        if shortage := best.memory_use(prices).shortage(prices.target):
            logging.getLogger("aoe").warning("%s cannot be compiled. %s", file.name, shortage)
        self.has_work_left |= bool(tasks.tally.left)
        return report_on(file.name, plain, best, prices, tasks.tally)

    def _tune_alternatives(self, variants: Variants) -> None:
        """Tune the kernels of the other formats, and of each cut and what it would replace."""
        options, tasks, bank = self._options, self.tasks, self._prices.bank
        kernels: list[Kernel] = []
        for groups in variants.uncut(bank):
            if tunes_operators(options):
                kernels += groups.plan.kernels
            if tunes_subgraphs(options):
                search_cuts(groups, tasks, self._estimates, unequal=options.Fnonhomo_split)
            for cut in variants.cuts(groups, bank):
                kernels += groups.kernels(cut) + groups.uncut_kernels(cut)
        tasks.search_operators(self._selected(kernels))

    def _selected(self, kernels: Sequence[Kernel]) -> list[Kernel]:
        return [kernel for kernel in kernels if self._ops is None or self._ops.selects(kernel)]
