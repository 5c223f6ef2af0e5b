"""The data points that a profiler's table gives: one for each operator that can be rebuilt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from aoe.artifact.recipe import Recipe
from aoe.calibration.data_points import DataPoint
from aoe.calibration.measurements import Measurement
from aoe.compiler.bind_options import interface_of
from aoe.compiler.pipeline import variants_of
from aoe.frontend.frameworks.profile.model import PRECISION_MODE, Rebuilt, by_operator, read_profile
from aoe.frontend.gears import Gear
from aoe.kernels.ir.plan import HostStep, Kernel, PlanStep
from aoe.kernels.target import Target
from aoe.options.precision import Precision


def profiled_points(path: str, target: Target) -> tuple[list[DataPoint], dict[int, str]]:
    """Return the data points, the costliest first, and by line why each other operator is none.

    A point has the median of its operator's runs, and the kernels that a tune sets beside them.
    """
    profile = read_profile(path, target.lowering.dtypes)
    profile.check_chip(target)
    recipe = Recipe(precision=Precision(mode=PRECISION_MODE))
    interface = interface_of(profile, recipe, Gear(None, {}))
    plan = variants_of(profile, recipe, interface, target).plain.plan
    points, skipped, steps = [], {}, by_operator(plan.steps)
    for each in profile.rebuilt:
        operator, name = each.operator, each.file.name if each.file else ""
        own = [step for step in steps[name] if each.counts(step.type)] if each.file else []
        if reason := _reason_to_skip(each, own):
            skipped[operator.line] = reason
        else:
            measurement = Measurement(operator.line, name, 1, (), operator.median_us)
            kernels = tuple(step for step in own if isinstance(step, Kernel))
            points.append(DataPoint(measurement, replace(plan, steps=kernels), is_inference=False))
    return points, skipped


def _reason_to_skip(rebuilt: Rebuilt, steps: Sequence[PlanStep]) -> str:
    if rebuilt.reason:
        return rebuilt.reason
    if rebuilt.operator.signature.is_on_a_cpu:
        return "it did not run on an AI Core"
    if not rebuilt.operator.median_us:
        return "most of its runs took no time"
    if any(isinstance(step, HostStep) for step in steps):
        return "we leave it to the host"
    return "" if any(isinstance(step, Kernel) for step in steps) else "we need no kernel for it"
