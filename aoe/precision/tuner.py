"""Chooses a model's precisions by its samples, and compiles and checks it with them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from aoe.artifact.accuracy import PrecisionReport
from aoe.artifact.build import Build, time_of
from aoe.artifact.interface import Interface
from aoe.artifact.recipe import recipe_of
from aoe.compiler.bind_options import interface_of
from aoe.compiler.driver import compile_model, model_of
from aoe.compiler.pipeline import require_runnable, variants_of
from aoe.errors import AoeError, InputError, blaming_option
from aoe.frontend.gears import blaming_gear, gears_of
from aoe.frontend.importer import ModelFile, ModelSource
from aoe.frontend.sources import read_source
from aoe.knowledge_bank.store import Bank
from aoe.options import TuningOption, target_of
from aoe.options.sample_arrays import SampleArrays
from aoe.options.targets import as_target_errors
from aoe.precision.checker import Checker, Outcome
from aoe.precision.search import Search
from aoe.precision.sizes import with_sample_sizes
from aoe.precision.subject import ModelSubject
from aoe.runtime.accuracy import worst_of
from aoe.runtime.inputs import gear_and_inputs
from aoe.runtime.model import CompiledModel
from aoe.runtime.samples import Sample, read_samples
from aoe.support.collector import collecting_for
from aoe.support.process_log import without_warnings

_AIMS = (1, 0.7, 0.35)
"""Tuned tilings sum in another order. If that costs the tolerance, the next search aims lower."""

_log = logging.getLogger("aoe")


class PrecisionTuner:
    """The precisions of one model. Making one checks that the samples fit, and runs nothing."""

    @as_target_errors()
    def __init__(
        self,
        file: ModelFile,
        options: TuningOption,
        on_progress: Callable[[str], None] = lambda text: None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self._file, self._on_progress, self._should_stop = file, on_progress, should_stop
        samples = read_samples(options, file)
        in_memory = {"sample_input": SampleArrays([each.feeds for each in samples])}
        self.options = with_sample_sizes(options, file, samples).model_copy(update=in_memory)
        """The options, with the samples as they were read, and the sizes that they give."""
        self._target = target_of(options)
        with without_warnings():
            gears = list(self._planned_gears(samples))
        self._samples = [_fitted(each.name, each.feeds, gears) for each in samples]
        self._has_choices = not self._target.lowering.keeps_model_types

    def compile(
        self,
        bank: Bank | None = None,
        graph_bank: Bank | None = None,
        tune: Callable[[ModelFile], object] = lambda file: None,
        remembered: Callable[[str, Callable[[], Any]], Any] = lambda key, compute: compute(),
    ) -> CompiledModel:
        """Choose the precisions, let `tune` fill the bank for them, compile, and check the result.

        `remembered` may answer for a search that an interrupted job had finished.
        """
        earlier_runs = 0
        for aim in _AIMS:
            runs = self._checker.runs
            choice = remembered(f"precisions at {aim}", partial(self._choose, aim))
            earlier_runs += choice["runs"] - (self._checker.runs - runs)
            kept = tuple(choice["kept"])
            file = replace(self._file, exact_nodes=(*self._file.exact_nodes, *kept))
            tune(file)
            compiled = compile_model(file, self.options, bank, graph_bank)
            by_gear = {build.interface.gear: build for build in compiled.builds}
            sampled = {
                case.gear.interface.gear: compiled.gear_for(case.inputs)[0].build
                if compiled.input_ranges
                else by_gear[case.gear.interface.gear]
                for case in self._checker.cases
            }
            outcomes = [
                self._checker.outcome(sampled[case.gear.interface.gear], case)
                for case in self._checker.cases
            ]
            accuracy = worst_of((each.accuracy for each in outcomes), self.options.tolerance)
            if accuracy.passed or not choice["is_within"] or self._should_stop():
                break
        compiled = model_of([replace(b, recipe=b.recipe.keeping(kept)) for b in compiled.builds])
        before_us, after_us = choice["times_us"]
        host_us = sum(time_of(build).host_us for build in sampled.values())
        compiled.accuracy = accuracy
        compiled.drift_check.skip(*sampled)
        compiled.precision = PrecisionReport(
            tolerance=self.options.tolerance,
            samples=len(outcomes),
            runs=self._checker.runs + earlier_runs,
            kept=list(kept) if self._has_choices else None,
            slowdown=(after_us - before_us) / (before_us + host_us) if kept else 0.0,
            unchecked_gears=[gear for gear in by_gear if gear and gear not in sampled],
        )
        if not accuracy.passed:
            _log.warning("%s", self._failure(max(outcomes, key=lambda each: each.error)))
        return compiled

    @as_target_errors()
    def _choose(self, aim: float) -> dict[str, Any]:
        """Search, and return the result as JSON data."""
        if not self._has_choices:
            return {"kept": [], "times_us": [0, 0], "runs": 0, "is_within": False}
        runs, goal = self._checker.runs, aim * self.options.tolerance
        with without_warnings():
            subject = self._subject
            kept = Search(subject, goal, self._should_stop).cheapest()
            return {
                "kept": list(subject.names_of(kept)),
                "times_us": [subject.time_us(each) for each in (frozenset(), kept)],
                "is_within": bool(subject.error(kept, goal) <= goal),
                "runs": self._checker.runs - runs,
            }

    @cached_property
    def _checker(self) -> Checker:
        for _, gear, _ in self._samples:
            require_runnable(gear.plan)
        return Checker(self._file, self._samples, self._on_progress)

    @cached_property
    def _subject(self) -> ModelSubject:
        return ModelSubject(self._file, self._checker)

    def _planned_gears(self, samples: Sequence[Sample]) -> Iterator[Build]:
        file, recipe, target = self._file, recipe_of(self.options), self._target
        for gear in gears_of(self.options):
            with blaming_gear(gear):
                whole = interface_of(file, recipe, gear)
                for interface in _at_samples(whole, samples) if whole.open_sizes else [whole]:
                    plan = variants_of(file, recipe, interface, target).plain.plan
                    yield Build(plan, target, target.stamp, {}, {}, recipe, interface)

    def _failure(self, worst: Outcome) -> str:
        if worst.accuracy.max_error is None:
            return (
                "Nothing was checked: on these samples, the source model's outputs are empty or "
                "hold only NaNs and masks. Give other samples."
            )
        spread, tolerance = self._checker.spread, self.options.tolerance
        if spread > tolerance:
            cause = (
                f"ONNX Runtime's own outputs move by {spread:.3%} when its optimizations are on, "
                "so the model fixes them no better than that. Give a larger tolerance"
            )
        elif (sensitivity := self._checker.sensitivity) > tolerance:
            cause = (
                f"ONNX Runtime's own outputs move by {sensitivity:.3%} when the inputs move by a "
                "millionth, so no precision can fix them. Judge the outputs by what they are for"
            )
        elif self._has_choices:
            cause = "No set of nodes kept in float32 was found to reach it, and this is the best"
        else:
            cause = f"On {self._target.name} there are no precisions to choose. See `aoe verify`"
        return (
            f"The model is not within the tolerance of {tolerance * 100:g}%: on {worst.case.name}, "
            f"{worst.problem}. {cause}."
        )


def compile_checked(
    model: ModelSource,
    options: TuningOption,
    bank: Bank | None = None,
    graph_bank: Bank | None = None,
    on_progress: Callable[[str], None] = lambda text: None,
    *,
    measures: bool = True,
) -> CompiledModel:
    """Compile a model as `compile_model` does, and with `sample_input` also as a tuner does."""
    file = read_source(model, options)
    with collecting_for(len(file.proto.graph.node)):
        if not options.sample_input:
            return compile_model(file, options, bank, graph_bank, measures=measures)
        return PrecisionTuner(file, options, on_progress).compile(bank, graph_bank)


def cure_for(
    gear: Build,
    file: ModelFile,
    samples: Sequence[Mapping[str, Any]],
    accepts: Callable[[Build], bool],
    on_progress: Callable[[str], None],
) -> list[str] | None:
    """Return the nodes to keep so that `accepts` holds, or None if precision is not the cause."""
    named = [(f"input {number}", gear, each) for number, each in enumerate(samples, 1)]
    if gear.target.lowering.keeps_model_types:
        return None
    with without_warnings(), suppress(AoeError):
        subject = ModelSubject(file, Checker(file, named, on_progress), accepts)
        # If a fresh compile is right, the file is at fault, or it came from another model.
        if subject.is_accepted(frozenset()):
            return None
        kept = Search(subject, TuningOption().tolerance, lambda: False).cheapest()
        return list(subject.names_of(kept)) if subject.is_accepted(kept) else None
    return None


def _at_samples(interface: Interface, samples: Sequence[Sample]) -> list[Interface]:
    """Return a gear for each shape that the samples give to a model's open sizes."""
    gears = {}
    for sample in samples:
        with _blaming_sample(sample.name):
            exact = interface.at(sample.shapes)
        label = str(exact.source_shapes)
        gears[label] = exact.model_copy(update={"gear": label})
    return list(gears.values())


def _fitted(
    name: str, feeds: Mapping[str, Any], gears: list[Build]
) -> tuple[str, Build, Mapping[str, Any]]:
    with _blaming_sample(name):
        number, inputs = gear_and_inputs(gears, feeds, None)
    return name, gears[number], inputs


@contextmanager
def _blaming_sample(name: str) -> Iterator[None]:
    with blaming_option("sample_input"):
        try:
            yield
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
