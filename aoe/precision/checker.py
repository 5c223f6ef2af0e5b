"""Runs builds on real inputs, and compares their outputs with the source model's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from aoe.artifact.accuracy import Accuracy
from aoe.artifact.build import Build
from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.plan import PlanStep
from aoe.precision.host_steps import HostSteps
from aoe.precision.reference import Reference
from aoe.runtime.accuracy import (
    UNRELATED,
    accuracy_of,
    describe_error,
    is_rounded_output,
    is_unrelated,
    worst_of,
)
from aoe.runtime.model import executor_of


@dataclass(frozen=True, eq=False)
class Case:
    """One sample as its gear takes it, with the source model's results."""

    name: str
    gear: Build
    """The sample's gear, as it is planned with nothing added to `keep_dtype`."""
    inputs: Mapping[str, Any]
    expected: Mapping[str, Any]
    draws: Mapping[str, Any]
    """The random tensors that the source model drew, by name."""


class Outcome(NamedTuple):
    """How one build did on one case."""

    case: Case
    accuracy: Accuracy
    outputs: Mapping[str, Any]
    problem: str
    """What is worst, as a clause."""

    @property
    def error(self) -> float:
        """The error to search by, which is infinite for outputs that are unrelated."""
        return np.inf if is_unrelated(self.accuracy) else self.accuracy.max_error or 0


class Checker:
    """Checks builds of one model on the same samples. Equal builds run only once."""

    def __init__(
        self,
        file: ModelFile,
        samples: Sequence[tuple[str, Build, Mapping[str, Any]]],
        on_progress: Callable[[str], None],
    ) -> None:
        """Each sample is its name, its gear, and its inputs as that gear takes them."""
        self._file, self._on_progress = file, on_progress
        self._outcomes: dict[tuple[Case, Hashable], Outcome] = {}
        on_progress("Running the source model")
        drawn = {id(gear): HostSteps(gear).drawn_names for _, gear, _ in samples}
        reference = Reference(file, samples[0][1], set().union(*drawn.values()))
        self.cases = []
        for name, gear, inputs in samples:
            results = reference.run(gear.interface.source_inputs(inputs))
            draws = {tensor: results[tensor] for tensor in drawn[id(gear)] if tensor in results}
            self.cases.append(Case(name, gear, inputs, _as_outputs(gear, results), draws))

    @property
    def runs(self) -> int:
        """How many inferences the target has run."""
        return len(self._outcomes)

    def outcome(self, build: Build, case: Case) -> Outcome:
        """Run the build of the case's gear."""
        key = case, _numerics_of(build)
        if key not in self._outcomes:
            self._on_progress(f"Checking the precisions: run {self.runs + 1}, on {case.name}")
            self._outcomes[key] = _run(build, case)
        return self._outcomes[key]

    @cached_property
    def spread(self) -> float:
        """The error of ONNX Runtime with its optimizations on, against itself without them."""
        errors = self._own_errors(lambda x: x, optimize=True)
        return max((error for error in errors if error < np.inf), default=0.0)

    @cached_property
    def sensitivity(self) -> float:
        """The error of ONNX Runtime against itself, if float inputs grow by a millionth."""
        return min(max(self._own_errors(_nudged, optimize=False), default=0.0), 1.0)

    def _own_errors(self, change: Callable[[Any], Any], *, optimize: bool) -> list[float]:
        """Return the source model's error in each case that draws nothing, on changed inputs."""
        errors = []
        try:
            reference = Reference(self._file, self.cases[0].gear, (), optimize=optimize)
            for case in (case for case in self.cases if not case.draws):
                inputs = case.gear.interface.source_inputs(case.inputs)
                results = reference.run({name: change(x) for name, x in inputs.items()})
                errors.append(_judged(case, _as_outputs(case.gear, results)).error)
        except InputError:
            return []
        return errors


def _nudged(x: Any) -> Any:
    is_float = isinstance(x, np.ndarray) and x.dtype.kind == "f"
    return np.asarray(x * (1 + 1e-6), x.dtype) if is_float else x


def errors_of(outcome: Outcome) -> dict[str, Array]:
    """Return how far off each element of each output is, as a share of the output's largest.

    An output that cannot be compared element by element is wrong by 1 throughout.
    """
    errors = {}
    for name, expected in outcome.case.expected.items():
        if not isinstance(expected, np.ndarray) or expected.dtype.kind not in "biuf":
            continue
        actual, errors[name] = outcome.outputs.get(name), np.ones(expected.shape, np.float32)
        if actual is not None and np.shape(actual) == expected.shape:
            with np.errstate(all="ignore"):
                is_float = expected.dtype.kind == "f"
                off = np.abs(actual - expected) / largest_of(expected) if is_float else 1
                errors[name] *= np.where(
                    actual == expected, 0, np.nan_to_num(off, nan=1).clip(0, 1)
                )
    return errors


def largest_of(values: Array) -> float:
    """Return the largest finite magnitude, or 1 if there is none."""
    return float(np.abs(values).max(where=np.isfinite(values), initial=0)) or 1.0


def _as_outputs(gear: Build, results: Mapping[str, Any]) -> dict[str, Any]:
    return {name: gear.interface.as_output(name, results[name]) for name in gear.plan.outputs}


def _numerics_of(build: Build) -> Hashable:
    """Return what decides the numbers that a build of one gear computes."""
    schedules = {key: tuple(sorted(each.schedule.items())) for key, each in build.choices.items()}
    kernels = build.plan.kernels
    return tuple((k.origins, k.inputs, k.workload.key, schedules[k.workload.key]) for k in kernels)


def _run(build: Build, case: Case) -> Outcome:
    observe = partial(_with_draws, HostSteps(build), case.draws) if case.draws else None
    try:
        outputs = executor_of(build).run(case.inputs, observe)
    except InputError as error:  # The source model ran, so a spoiled number has become an index.
        return Outcome(case, UNRELATED, {}, f"the run fails ({str(error).rstrip('.')})")
    return _judged(case, outputs)


def _with_draws(
    host: HostSteps, draws: Mapping[str, Any], step: PlanStep, tensor: int, stored: Any
) -> Any:
    return host.with_same_draws(tensor, draws, stored)


def _judged(case: Case, outputs: Mapping[str, Any]) -> Outcome:
    accuracies = {
        name: accuracy_of(outputs[name], expected, is_rounded=is_rounded_output(case.gear, name))
        for name, expected in case.expected.items()
    }
    worst = max(accuracies, key=lambda name: accuracies[name].max_error or 0)
    problem = describe_error(outputs[worst], case.expected[worst], accuracies[worst])
    return Outcome(case, worst_of(accuracies.values()), outputs, f"output '{worst}' {problem}")
