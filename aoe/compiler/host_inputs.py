"""Chooses the inputs on which a model is run to find the sizes in its host regions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from aoe.artifact.build import Build
from aoe.artifact.interface import Interface
from aoe.compiler.open_plans import symbols_of
from aoe.compiler.variants import Variants
from aoe.errors import InputError
from aoe.kernels.ir.graph import Graph, Value
from aoe.kernels.ir.host_cost import Basis
from aoe.kernels.ir.primitives import Map
from aoe.kernels.ir.sizing import at_nominal
from aoe.kernels.packager import OpenPlan
from aoe.runtime.inputs import gear_and_inputs
from aoe.runtime.samples import Sample
from aoe.runtime.seeded_inputs import seeded_run

_LONGEST_SETTING = 8
"""A vector of up to this many numbers is taken for settings, and not for data."""


def stand_in_build(variants: Variants, interface: Interface) -> Build:
    """Return a build with no schedules or weights, which can say what inputs it takes."""
    plan = variants.plain.plan
    opened = OpenPlan(plan, symbols, {}, {}) if (symbols := symbols_of(plan)) else None
    return Build(plan, variants.layouts.target, "", {}, {}, interface=interface, opened=opened)


def inputs_to_try(
    build: Build, graph: Graph, samples: Sequence[Sample]
) -> Iterator[tuple[Basis, Mapping[str, Any]]]:
    """Yield the first sample that fits a gear, and then made-up inputs, the likeliest first."""
    for accepted in islice(fitting_samples(build, samples), 1):
        yield "samples", accepted
    with suppress(InputError):  # Strings and sequences cannot be made up.
        seeded = seeded_run(build, 0, None)
        own = {n: v for n, v in graph.inputs.items() if not build.interface.is_parameter(n)}
        if settings := _likely_settings(graph, own):
            yield "made-up inputs", seeded | settings
        yield "made-up inputs", seeded
        yield "made-up inputs", seeded | {name: np.zeros_like(seeded[name]) for name in own}


def fitting_samples(build: Build, samples: Sequence[Sample]) -> Iterator[Mapping[str, Any]]:
    """Yield the inputs of each sample that is for this gear."""
    for sample in samples:
        feeds = {name: x for name, x in sample.feeds.items() if name in build.plan.inputs}
        with suppress(InputError):
            yield gear_and_inputs([build], feeds, None)[1]


def _likely_settings(graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Any]:
    """Return values for the short inputs, on which sizes often depend: scales, lengths, modes."""
    readers, settings = graph.readers(), {}
    shapes = {name: at_nominal(value.shape) for name, value in inputs.items()}
    length = next((max(shape[1:]) for shape in shapes.values() if len(shape) > 1), 1)
    for name, value in inputs.items():
        if value.rank > 1 or prod(shape := shapes[name]) > _LONGEST_SETTING:
            continue
        tests = (node for node in readers[value] if node.operation == Map("equal"))
        modes = [each for node in tests for each in node.inputs if each.is_constant]
        if modes and modes[0].size == 1:
            settings[name] = np.full(shape, modes[0].elements().item(), value.dtype)
        elif "float" in value.dtype:
            settings[name] = np.ones(shape, value.dtype)
        elif "len" in name.lower():
            settings[name] = np.full(shape, length).astype(value.dtype)
    return settings
