"""Finds the open sizes of a run: in its inputs, and in mid-run in the host's results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aoe.artifact.build import Build
from aoe.artifact.interface import Interface
from aoe.errors import InputError
from aoe.kernels.errors import ShapeError
from aoe.kernels.ir.plan import HostStep
from aoe.kernels.ir.sizes import Sizes, symbols_in
from aoe.kernels.packager import OpenPlan


def describing(build: Build, inputs: Mapping[str, Any]) -> Build:
    """Return the build with the shapes of a run on these accepted inputs as its `plan`'s."""
    if (opened := build.opened) is None:
        return build
    accepted = {tensor: inputs[name] for name, tensor in opened.plan.inputs.items()}
    return replace(build, sizes=SizeFinder(opened, build.interface).of_inputs(accepted))


class SizeFinder:
    """Knows where each of a plan's symbols first appears. It raises `InputError` for bad sizes."""

    def __init__(self, opened: OpenPlan, interface: Interface) -> None:
        self._plan, self._interface = (plan := opened.plan), interface
        by_axes: dict[object, str] = {}
        self._firsts = {n: by_axes.setdefault(axes, n) for n, axes in interface.given_axes.items()}
        open_axes = {name: interface.open_axes[name] for name in by_axes.values()}
        self._of_firsts = Interface(**{**dict(interface), "open_axes": open_axes})
        late = set(opened.symbols).difference(interface.open_sizes, plan.sizing.flags)
        self._revealed: dict[int, list[tuple[str, int, int]]] = {}
        """For each host step that reveals sizes, their names with the result and axis of each."""
        for step in plan.host_steps if late else ():
            for position, tensor in enumerate(step.outputs):
                for axis, extent in enumerate(plan.tensors[tensor].type.shape):
                    for symbol in symbols_in(extent):
                        if symbol.size == extent and symbol.name in late:
                            late.remove(symbol.name)
                            found = symbol.name, position, axis
                            self._revealed.setdefault(id(step), []).append(found)
        self.has_late_sizes = bool(self._revealed)

    def of_inputs(self, accepted: Mapping[int, Any]) -> Sizes:
        """Return the sizes that the inputs give."""
        tensors, sizing = self._plan.inputs, self._plan.sizing
        shapes = {name: accepted[tensors[name]].shape for name in self._interface.open_axes}
        # A decoder has dozens of inputs of one shape, of which it is enough to check the first.
        are_alike = all(shapes[name] == shapes[first] for name, first in self._firsts.items())
        interface = self._of_firsts if are_alike else self._interface
        flags = {name: accepted[tensors[name]] for name in sizing.flags}
        try:
            return sizing.completed(interface.sizes_of(shapes), flags)
        except ShapeError as error:
            raise InputError(str(error)) from None

    def after(self, step: HostStep, results: Sequence[Any], sizes: Sizes) -> Sizes | None:
        """Return the sizes with those that a host step's results reveal, or None if it has none."""
        if not (revealed := self._revealed.get(id(step))):
            return None
        sizes = {**sizes, **{name: np.shape(results[at])[axis] for name, at, axis in revealed}}
        try:
            self._plan.sizing.check(sizes)
        except ShapeError as error:
            raise InputError(str(error)) from None
        return sizes
