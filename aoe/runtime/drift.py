"""Finds out whether rounding to 16 bits moved the outputs of a run, with no source model.

The plan is run again with nothing rounded. How far the outputs *drift* estimates their error.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np

from aoe.artifact.accuracy import Accuracy
from aoe.artifact.build import Build
from aoe.errors import AoeError
from aoe.kernels.ir.formats import HALF_TYPES, is_float
from aoe.runtime.accuracy import accuracy_of, describe_error, is_rounded_output
from aoe.runtime.interpreter import Interpreter
from aoe.runtime.overflow_causes import KEEP_IN_FLOAT32
from aoe.runtime.unrounded import UnroundedInterpreter, rounded_weights

HEADLINE = "Rounding to 16 bits changes this model's results."

_LARGEST_DRIFT = 0.02
"""The share of its largest magnitude by which rounding may move an output."""


class DriftCheck:
    """Checks the first run of each gear of one model."""

    def __init__(self) -> None:
        self._settled: set[str | None] = set()
        self._warmed_up: set[str | None] = set()

    def skip(self, *gears: str | None) -> None:
        """Leave these gears unchecked from now on. A model without gears has only None."""
        self._settled.update(gears)

    def warning(
        self, build: Build, inputs: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> str | None:
        """Return a message that names the output, its error and the fix, if it drifts too far."""
        if (gear := build.interface.gear) in self._settled:
            return None
        checked = self._warmed_up if _is_warm_up(build, inputs) else self._settled
        if gear in checked:
            return None
        checked.add(gear)
        if not _rounds(build):
            return None
        try:
            problem = _problem(build, inputs, outputs)
        except MemoryError:
            return "There is too little memory to check this run's rounding. Use `aoe verify`."
        except AoeError as error:
            failure = str(error).rstrip(".")
            return f"{HEADLINE} A second run in float32 fails: {failure}. {KEEP_IN_FLOAT32}."
        return problem and (
            f"{HEADLINE} Against a second run in float32, {problem}. {KEEP_IN_FLOAT32}."
        )


def drift_of(
    build: Build, inputs: Mapping[str, Any], outputs: Mapping[str, Any], noise_sign: int = 1
) -> dict[str, tuple[Accuracy, str]]:
    """Return how far each output of a run is from its unrounded value, as figures and in words."""
    if build.plan.host_steps:
        from aoe.runtime.draws import seeded  # Most models need no ONNX to run.

        if first := seeded(build.running_plan, uuid4().hex):
            # The run's own draws cannot be had again, so both sides get new ones.
            outputs = Interpreter(replace(build, running_plan=first)).run(inputs)
            build = replace(build, running_plan=seeded(build.running_plan, uuid4().hex) or first)
    drifts = {}
    for name, unrounded in UnroundedInterpreter(build, noise_sign).run(inputs).items():
        accuracy = accuracy_of(outputs[name], unrounded, is_rounded=is_rounded_output(build, name))
        drifts[name] = accuracy, describe_error(outputs[name], unrounded, accuracy)
    return drifts


def _problem(build: Build, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> str | None:
    # Noise of one sign may leave a near tie as rounding left it. The other sign then turns it.
    for noise_sign in (1, -1) if _may_choose(build) and rounded_weights(build) else (1,):
        drifts = drift_of(build, inputs, outputs, noise_sign)
        errors = {name: accuracy.max_error or 0 for name, (accuracy, _) in drifts.items()}
        if max(errors.values(), default=0) > _LARGEST_DRIFT:
            worst = max(errors, key=errors.__getitem__)
            return f"output '{worst}' {drifts[worst][1]}"
    return None


def _may_choose(build: Build) -> bool:
    """Return whether an output may hang on a choice, as in a NonMaxSuppression or an ArgMax."""
    dtypes = (build.plan.tensors[tensor].type.dtype for tensor in build.plan.outputs.values())
    return bool(build.plan.host_steps) or not all(map(is_float, dtypes))


def _rounds(build: Build) -> bool:
    """Return whether the plan may round to 16 bits where its source model does not."""
    if build.recipe.precision.mode == "must_keep_origin_dtype":
        return False
    return any(kernel.workload.uses(dtype) for kernel in build.plan.kernels for dtype in HALF_TYPES)


def _is_warm_up(build: Build, inputs: Mapping[str, Any]) -> bool:
    """Return whether the inputs are all zeros, which say little about real ones."""
    given = [x for name, x in inputs.items() if not build.interface.is_parameter(name)]
    return bool(given) and all(isinstance(x, np.ndarray) and not x.any() for x in given)
